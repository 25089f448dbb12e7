//! Applies a filter to a chunk: all of it but its associations and job ids, which the caller has seen to.

use std::ops::RangeInclusive;

use anyhow::Result;
use rustc_hash::FxHashSet;
use sledger_model::{
    accounts::Subtree,
    condition::{Comparison, Condition, Step},
    fields::inner,
    hosts,
    query::{Filter, JobSelector},
    table::Kind,
};
use sledger_record::{JobId, State};
use wildmatch::WildMatch;

use crate::{
    catalog::ColumnId,
    cells::{UNKNOWN, range_of},
    chunk::Chunk,
    evaluate::evaluate,
    recent::RecentRuns,
    under::charged_to,
};

const KNOWN: RangeInclusive<i64> = UNKNOWN + 1..=i64::MAX;

const NAMES: &[&str] = &["name", "rule"];

pub struct Selector(Vec<Test>);

enum Test {
    Within(ColumnId, RangeInclusive<i64>),
    WithinAny(Vec<(ColumnId, RangeInclusive<i64>)>),
    /// The text in one of the columns passes, or else the run is of that job.
    Text(Vec<ColumnId>, Box<dyn Fn(&str) -> bool + Send + Sync>, Option<JobSelector>),
    /// One of the states at some time in the window, whose end is not part of it.
    StatesDuring(Vec<State>, i64, i64),
    RunningAt(i64),
    Under(Subtree),
    Holds(Condition),
    Recent(RecentRuns),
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
            search,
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
            tests.push(Test::text(NAMES, is_named, None)?);
        }
        if let Some(text) = search {
            let part = text.to_lowercase();
            let pattern = part.contains(['*', '?']).then(|| WildMatch::new(&format!("*{part}*")));
            let has_it = move |name: &str| {
                let name = name.to_lowercase();
                pattern.as_ref().map_or_else(|| name.contains(&part), |pattern| pattern.matches(&name))
            };
            tests.push(Test::text(NAMES, has_it, text.parse::<JobId>().ok().as_ref().map(Into::into))?);
        }
        if *states_in_window && !states.is_empty() {
            let (since, until) = filter.window();
            tests.push(Test::StatesDuring(states.clone(), since.0, until.0));
        } else if !states.is_empty() {
            let names: Vec<_> = states.iter().map(|state| state.name()).collect();
            tests.push(Test::text(&["state"], move |state| names.contains(&state), None)?);
        }
        for steps in conditions.iter().flat_map(Condition::conjuncts) {
            tests.push(match (steps, ranges_of(steps)) {
                ([Step::Field(name), Step::IsKnown], _) => within(name, KNOWN)?,
                (_, Some(mut ranges)) if ranges.len() == 1 => {
                    let (column, range) = ranges.remove(0);
                    Test::Within(column, range)
                }
                (_, Some(ranges)) => Test::WithinAny(ranges),
                _ => Test::Holds(Condition { text: String::new(), steps: steps.to_vec() }),
            });
        }
        if !nodes.is_empty() {
            let wanted = FxHashSet::from_iter(hosts::expand(&nodes.join(","))?);
            let holds_one = move |list: &str| {
                let mut is_found = false;
                hosts::each(list, |host| is_found |= wanted.contains(host)).is_ok() && is_found
            };
            tests.push(Test::text(&["node_list"], holds_one, None)?);
        }
        // They spare the others most rows, and cost least.
        tests.sort_by_key(|test| !matches!(test, Test::Within(..) | Test::WithinAny(_)));
        Ok(Self(tests))
    }

    pub fn keep_job(&mut self, job: JobSelector) {
        self.0.push(Test::Text(Vec::new(), Box::new(|_| false), Some(job)));
    }

    pub fn keep_recent(&mut self, recent: RecentRuns) {
        self.0.push(Test::Recent(recent));
    }

    /// False if no row can pass, going by the range of each column.
    pub fn may_select(&self, range_of: impl Fn(ColumnId) -> Option<RangeInclusive<i64>>) -> bool {
        let meets = |found: &Option<RangeInclusive<i64>>, wanted: &RangeInclusive<i64>| {
            found
                .as_ref()
                .is_none_or(|found| found.start().max(wanted.start()) <= found.end().min(wanted.end()))
        };
        self.0.iter().all(|test| match test {
            Test::Within(column, wanted) => meets(&range_of(*column), wanted),
            Test::WithinAny(ranges) => ranges.chunk_by(|a, b| a.0 == b.0).any(|alike| {
                let found = range_of(alike[0].0);
                alike.iter().any(|(_, wanted)| meets(&found, wanted))
            }),
            _ => true,
        })
    }

    pub fn select(&self, chunk: &Chunk, rows: &mut Vec<u32>) -> Result<()> {
        self.0.iter().try_for_each(|test| if rows.is_empty() { Ok(()) } else { test.apply(chunk, rows) })
    }

    /// A column is not read if `bounds` of all its cells show that they pass. The chunk may be narrowed.
    pub fn select_knowing(
        &self,
        chunk: &mut Chunk,
        rows: &mut Vec<u32>,
        bounds: impl Fn(ColumnId) -> Option<RangeInclusive<i64>>,
    ) -> Result<()> {
        for test in &self.0 {
            let all_pass = matches!(test, Test::Within(column, wanted)
                if bounds(*column).is_some_and(|it| wanted.contains(it.start()) && wanted.contains(it.end())));
            if !(all_pass || rows.is_empty()) {
                test.apply(chunk, rows)?;
                chunk.narrow(rows);
            }
        }
        Ok(())
    }
}

/// Of `a > 1 or b == 2 or ...`, if each comparison is one of a field with a number, and has a range.
fn ranges_of(steps: &[Step]) -> Option<Vec<(ColumnId, RangeInclusive<i64>)>> {
    let range = |steps: &[Step]| {
        let [Step::Field(name), Step::Number(number), Step::Compare(comparison)] = steps else { return None };
        let column = ColumnId::named(name).ok()?;
        Some((column, whole_range(column, *comparison, *number)?))
    };
    let (first, others) = steps.split_at_checked(3)?;
    let others =
        others.chunks(4).map(|steps| if let [own @ .., Step::Or] = steps { range(own) } else { None });
    [range(first)].into_iter().chain(others).collect()
}

/// The cells that pass a comparison, where that is plain to see. Chunks outside such a range need not be read.
fn whole_range(column: ColumnId, comparison: Comparison, number: f64) -> Option<RangeInclusive<i64>> {
    let [less, equal, greater] = comparison.outcomes();
    let number = match column.kind() {
        _ if less && greater => None,
        Kind::Count | Kind::Joules | Kind::Bytes | Kind::Seconds | Kind::Time => {
            (number.fract() == 0.0 && number.abs() < 1e15).then_some(number as i64)
        }
        Kind::Fraction | Kind::Hours => {
            (number.is_sign_positive() && number.is_finite()).then(|| number.to_bits().cast_signed())
        }
        _ => None,
    }?;
    let least = if less { UNKNOWN + 1 } else { number + i64::from(!equal) };
    Some(least..=if greater { i64::MAX } else { number - i64::from(!equal) })
}

/// Whether each row is of this job, as [`JobSelector::selects`] tells from an id.
fn rows_of_job(job: &JobSelector, chunk: &Chunk) -> Result<Vec<bool>> {
    let cells = |name| chunk.cells(ColumnId::named(name)?);
    let (leads, members, raws) = (cells(inner::LEAD)?, cells(inner::MEMBER)?, cells("job_id_raw")?);
    let lead = Some(job.lead.into());
    let is_of_job = |row| {
        Ok(match (job.member, members.number(row)) {
            (None, _) => leads.number(row) == lead || raws.number(row) == lead,
            _ if leads.number(row) != lead => false,
            (Some(wanted), Some(member)) => member == i64::from(wanted),
            // Only the id lists the tasks that have not started, and it is slow to read.
            _ => cells("job_id")?.text(row).and_then(|id| id.parse().ok()).is_some_and(|id| job.selects(&id)),
        })
    };
    chunk.all_rows().into_iter().map(is_of_job).collect()
}

impl Test {
    fn text(
        fields: &[&str],
        passes: impl Fn(&str) -> bool + Send + Sync + 'static,
        or_job: Option<JobSelector>,
    ) -> Result<Self> {
        let columns = fields.iter().map(|field| ColumnId::named(field)).collect::<Result<_>>()?;
        Ok(Self::Text(columns, Box::new(passes), or_job))
    }

    fn apply(&self, chunk: &Chunk, rows: &mut Vec<u32>) -> Result<()> {
        let cells = |name| chunk.cells(ColumnId::named(name)?);
        match self {
            Self::Within(column, range) => {
                let (numbers, least, most) = (chunk.numbers(*column)?, *range.start(), *range.end());
                keep(rows, |row| (least..=most).contains(&numbers[row as usize]));
            }
            Self::WithinAny(ranges) => {
                let mut found = vec![false; chunk.runs()];
                for alike in ranges.chunk_by(|a, b| a.0 == b.0) {
                    let numbers = chunk.numbers(alike[0].0)?;
                    let (least, most) = range_of(numbers).0.into_inner();
                    for (_, range) in alike.iter().filter(|(_, it)| *it.start() <= most && least <= *it.end())
                    {
                        found
                            .iter_mut()
                            .zip(numbers)
                            .for_each(|(found, number)| *found |= range.contains(number));
                    }
                }
                keep(rows, |row| found[row as usize]);
            }
            Self::Text(columns, passes, or_job) => {
                let mut found = or_job.as_ref().map(|job| rows_of_job(job, chunk)).transpose()?;
                for column in columns {
                    let cells = chunk.cells(*column)?;
                    let passed: Vec<bool> = cells.texts.iter().map(passes).collect();
                    if passed.contains(&true) {
                        let found = found.get_or_insert_with(|| vec![false; cells.numbers.len()]);
                        for (is_found, number) in found.iter_mut().zip(&cells.numbers) {
                            *is_found |= passed.get(*number as usize) == Some(&true);
                        }
                    }
                }
                match found {
                    Some(found) => keep(rows, |row| found[row as usize]),
                    None => rows.clear(),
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
            Self::Recent(recent) => recent.select(chunk, rows)?,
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
