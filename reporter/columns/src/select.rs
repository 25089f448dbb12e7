//! Applies a filter to a chunk: all of it but its associations and job ids, which the caller has seen to.

use std::ops::RangeInclusive;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use sledger_model::{
    accounts::Subtree,
    condition::{Comparison, Condition, Step},
    fields::inner,
    grouping::Group,
    hosts,
    query::Filter,
    table::Kind,
    totals::Traits,
};
use sledger_record::{State, Text};
use wildmatch::WildMatch;

use crate::{catalog::ColumnId, cells::UNKNOWN, chunk::Chunk, evaluate::evaluate, under::charged_to};

const KNOWN: RangeInclusive<i64> = UNKNOWN + 1..=i64::MAX;

pub struct Selector(Vec<Test>);

enum Test {
    Within(ColumnId, RangeInclusive<i64>),
    Text(ColumnId, Box<dyn Fn(&str) -> bool + Send + Sync>),
    /// One of the states at some time in the window, whose end is not part of it.
    StatesDuring(Vec<State>, i64, i64),
    RunningAt(i64),
    Under(Subtree),
    Holds(Condition),
    /// For each recurring name and number of a user, the first submission that is wanted.
    Recent {
        users: FxHashMap<Text, usize>,
        firsts: FxHashMap<Text, FxHashMap<Option<usize>, i64>>,
    },
}

impl Selector {
    pub fn new(filter: &Filter) -> Result<Self> {
        let Filter {
            users: _,
            accounts: _,
            partitions: _,
            qos: _,
            clusters: _,
            owner: _,
            jobs: _,
            states,
            states_in_window,
            names,
            since,
            until,
            nodes,
            at,
            conditions,
            under,
        } = filter;
        let within = |name, range| Ok::<_, anyhow::Error>(Test::Within(ColumnId::named(name)?, range));
        let mut tests = Vec::new();
        if let Some(since) = since.max(at) {
            tests.push(within(inner::ACTIVE_UNTIL, since.0.max(UNKNOWN + 1)..=i64::MAX)?);
        }
        if let Some(until) = until {
            tests.push(within(inner::FIRST_SEEN, UNKNOWN + 1..=until.0.saturating_sub(1))?);
        }
        if let Some(at) = at {
            tests.extend([within(inner::RAN_FROM, UNKNOWN + 1..=at.0)?, Test::RunningAt(at.0)]);
        }
        tests.extend(under.has_moves().then(|| Test::Under(under.clone())));
        if !names.is_empty() {
            let (patterns, plain): (Vec<_>, Vec<_>) =
                names.iter().cloned().partition(|name| name.contains(['*', '?']));
            let patterns: Vec<_> = patterns.iter().map(|pattern| WildMatch::new(pattern)).collect();
            let is_named = move |name: &str| {
                plain.iter().any(|plain| plain.as_str() == name)
                    || patterns.iter().any(|pattern| pattern.matches(name))
            };
            tests.push(Test::Text(ColumnId::named("name")?, Box::new(is_named)));
        }
        if *states_in_window && !states.is_empty() {
            let (since, until) = filter.window();
            tests.push(Test::StatesDuring(states.clone(), since.0, until.0));
        } else if !states.is_empty() {
            let names: Vec<_> = states.iter().map(|state| state.name()).collect();
            tests.push(Test::Text(ColumnId::named("state")?, Box::new(move |state| names.contains(&state))));
        }
        for condition in conditions {
            tests.push(match &condition.steps[..] {
                [Step::Field(name), Step::IsKnown] => within(name, KNOWN)?,
                [Step::Field(name), Step::Number(number), Step::Compare(comparison)] => {
                    let range = whole_range(ColumnId::named(name)?, *comparison, *number);
                    range.map_or_else(|| Ok(Test::Holds(condition.clone())), |range| within(name, range))?
                }
                _ => Test::Holds(condition.clone()),
            });
        }
        if !nodes.is_empty() {
            let wanted = FxHashSet::from_iter(hosts::expand(&nodes.join(","))?);
            let holds_one = move |list: &str| {
                let mut is_found = false;
                hosts::each(list, |host| is_found |= wanted.contains(host)).is_ok() && is_found
            };
            tests.push(Test::Text(ColumnId::named("node_list")?, Box::new(holds_one)));
        }
        Ok(Self(tests))
    }

    /// Each group has a recurring name, a user, and the time from which their runs are wanted.
    pub fn keep_recent(&mut self, groups: Vec<Group>) {
        let (mut users, mut firsts) = (FxHashMap::default(), FxHashMap::<_, FxHashMap<_, _>>::default());
        for group in groups {
            if let ([Some(name), user], Some(first)) = (&group.labels[..], group.whole(0)) {
                let next = users.len();
                let user = user.clone().map(|user| *users.entry(user).or_insert(next));
                firsts.entry(name.clone()).or_default().insert(user, first);
            }
        }
        self.0.push(Test::Recent { users, firsts });
    }

    /// False if no row can pass, going by the range of each column.
    pub fn may_select(&self, range_of: impl Fn(ColumnId) -> Option<RangeInclusive<i64>>) -> bool {
        self.0.iter().all(|test| match test {
            Test::Within(column, wanted) => range_of(*column)
                .is_none_or(|found| found.start().max(wanted.start()) <= found.end().min(wanted.end())),
            _ => true,
        })
    }

    pub fn select(&self, chunk: &Chunk, rows: &mut Vec<u32>) -> Result<()> {
        self.0.iter().try_for_each(|test| if rows.is_empty() { Ok(()) } else { test.apply(chunk, rows) })
    }
}

/// The cells that pass a comparison, where that is plain to see. Chunks outside such a range need not be read.
fn whole_range(column: ColumnId, comparison: Comparison, number: f64) -> Option<RangeInclusive<i64>> {
    let is_whole =
        matches!(column.kind(), Kind::Count | Kind::Joules | Kind::Bytes | Kind::Seconds | Kind::Time);
    let [less, equal, greater] = comparison.outcomes();
    let number = (is_whole && number.fract() == 0.0 && number.abs() < 1e15 && !(less && greater))
        .then_some(number as i64)?;
    let least = if less { UNKNOWN + 1 } else { number + i64::from(!equal) };
    Some(least..=if greater { i64::MAX } else { number - i64::from(!equal) })
}

impl Test {
    fn apply(&self, chunk: &Chunk, rows: &mut Vec<u32>) -> Result<()> {
        let cells = |name| chunk.cells(ColumnId::named(name)?);
        match self {
            Self::Within(column, range) => {
                let (numbers, least, most) = (chunk.numbers(*column)?, *range.start(), *range.end());
                keep(rows, |row| (least..=most).contains(&numbers[row as usize]));
            }
            Self::Text(column, passes) => {
                let cells = chunk.cells(*column)?;
                let passed: Vec<bool> = cells.texts.iter().map(passes).collect();
                match passed.contains(&true) {
                    true => keep(rows, |row| passed.get(cells.numbers[row as usize] as usize) == Some(&true)),
                    false => rows.clear(),
                }
            }
            // As with `since`, a run that ends just as its account enters is counted there.
            Self::Under(subtree) => keep(rows, charged_to(subtree, chunk, 1)?),
            Self::RunningAt(at) => {
                let (from, until) = (cells(inner::RAN_FROM)?, cells(inner::ACTIVE_UNTIL)?);
                keep(rows, |row| until.number(row) > Some(*at) || from.number(row) == Some(*at));
            }
            Self::StatesDuring(states, since, until) => {
                let (last_state, submit) = (cells("state")?, cells("submit")?);
                let (ran_from, active_until) = (cells(inner::RAN_FROM)?, cells(inner::ACTIVE_UNTIL)?);
                let is_before_end = |time: Option<i64>| time.is_some_and(|time| time < *until);
                // The other tests have made sure that the run lasted into the window.
                let was_in = |state: &State, row| match state {
                    State::Running => is_before_end(ran_from.number(row)),
                    State::Pending => {
                        let waited_until = ran_from.number(row).or(active_until.number(row));
                        is_before_end(submit.number(row))
                            && waited_until > submit.number(row).max(Some(*since))
                    }
                    State::Suspended => last_state.text(row) == Some(state.name()),
                    _ => {
                        last_state.text(row) == Some(state.name()) && is_before_end(active_until.number(row))
                    }
                };
                keep(rows, |row| states.iter().any(|state| was_in(state, row)));
            }
            Self::Holds(condition) => {
                let mut truths = evaluate(condition, chunk, rows)?.into_iter();
                keep(rows, |_| truths.next() == Some(1.0));
            }
            Self::Recent { users, firsts } => {
                let (recurring, user) = (cells(inner::RECURRING_NAME)?, cells("user")?);
                let (first_seen, name, traits) =
                    (cells(inner::FIRST_SEEN)?, cells("name")?, cells(inner::TRAITS)?);
                let of_name: Vec<_> = recurring.texts.iter().map(|name| firsts.get(name)).collect();
                let of_user: Vec<_> =
                    user.texts.iter().map(|user| users.get(user).copied().unwrap_or(usize::MAX)).collect();
                keep(rows, |row| {
                    let Some(number) = recurring.number(row) else {
                        // Advice says how many runs it left out for lack of a name.
                        let from_slurm = Traits(traits.numbers[row as usize] as u32).has(Traits::FROM_SLURM);
                        return from_slurm && name.number(row).is_none();
                    };
                    let user = user.number(row).and_then(|code| of_user.get(code as usize).copied());
                    let first = of_name.get(number as usize).and_then(|firsts| (*firsts)?.get(&user));
                    first.is_none_or(|first| first_seen.number(row).unwrap_or(0) >= *first)
                });
            }
        }
        Ok(())
    }
}

/// Like `retain`, without a branch that could be mispredicted.
pub fn keep(rows: &mut Vec<u32>, mut passes: impl FnMut(u32) -> bool) {
    let mut kept = 0;
    for index in 0..rows.len() {
        let row = rows[index];
        rows[kept] = row;
        kept += usize::from(passes(row));
    }
    rows.truncate(kept);
}
