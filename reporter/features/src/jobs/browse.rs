//! A list of any length, a page at a time.

use std::{collections::BTreeSet, fmt, str::FromStr};

use anyhow::Result;
use sledger_model::{
    condition::{Comparison, Condition, Step},
    fields::inner,
    inquiry::Inquiry,
    query::{Filter, JobSelector, Order, Query},
    run::Run,
};
use sledger_record::{Part, State};

use super::arrays::{Array, Gathering};

/// So many runs are asked for at first. Where arrays take them up, more are.
const FIRST_LOOK: u64 = 256;

/// A place in the list from the newest run to the oldest, which later submissions do not move: after so many runs of
/// one second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    time: i64,
    passed: u32,
}

impl fmt::Display for Cursor {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}.{}", self.time, self.passed)
    }
}

impl FromStr for Cursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (time, passed) = text.split_once('.').ok_or(())?;
        Ok(Self { time: time.parse().map_err(drop)?, passed: passed.parse().map_err(drop)? })
    }
}

/// A run, or the tasks of an array that were submitted together.
pub struct Entry {
    /// Of an array, its last.
    pub run: Run,
    pub folded: Option<Box<Array>>,
}

/// The first by a field that is no text, largest first.
pub fn largest(inquiry: Inquiry, filter: &Filter, field: &str, limit: u64) -> Result<Vec<Run>> {
    let filter = filter.clone().and(Condition::is_known(field));
    inquiry.runs(&Query { order: Order::of(field, true, limit), limit: Some(limit), ..filter.into() })
}

/// Those whose last state is a failure.
pub fn failed(filter: &Filter) -> Filter {
    let failures = State::all().filter(|state| state.is_failure());
    let is = |state: State| {
        [Step::Field("state".into()), Step::Text(state.name().into()), Step::Compare(Comparison::Equal)]
    };
    let mut steps = Vec::from_iter(failures.flat_map(is));
    steps.extend(vec![Step::Or; steps.len() / 3 - 1]);
    filter.clone().and(Condition { text: String::new(), steps })
}

/// The newest `rows` entries from a place on, and where the next page begins if there is one.
pub fn newest(
    inquiry: Inquiry,
    filter: &Filter,
    (from, rows): (Option<Cursor>, usize),
    folds_arrays: bool,
) -> Result<(Vec<Entry>, Option<Cursor>)> {
    let older = from.iter().fold(filter.clone(), |filter, from| not_after(filter, from.time));
    let mut limit = FIRST_LOOK + from.map_or(0, |from| from.passed.into());
    loop {
        let (mut entries, mut seen) = (Vec::<(Run, Option<Gathering>)>::new(), 0);
        let (mut last, mut next) = (None::<Cursor>, None);
        inquiry.scan(
            &Query { newest_first: true, limit: Some(limit), ..older.clone().into() },
            &mut |run| {
                let time = run.first_seen().unwrap_or_default().0;
                let passed =
                    last.filter(|last| last.time == time).map_or(0, |last| last.passed.saturating_add(1));
                (seen, last) = (seen + 1, Some(Cursor { time, passed }));
                if next.is_some() || from.is_some_and(|from| from.time == time && passed < from.passed) {
                    return Ok(());
                }
                let is_full = entries.len() == rows;
                match entries.last_mut().filter(|(first, _)| folds_arrays && are_of_one_array(first, run)) {
                    Some((first, folding)) => folding.get_or_insert_with(|| Gathering::with(first)).add(run),
                    None if is_full => next = last,
                    None => entries.push((run.clone(), None)),
                }
                Ok(())
            },
        )?;
        if next.is_some() || seen < limit {
            add_requeued(inquiry, filter, &mut entries)?;
            let entry = |(run, folding): (_, Option<Gathering>)| Entry {
                run,
                folded: folding.map(|it| it.finish().into()),
            };
            return Ok((entries.into_iter().map(entry).collect(), next));
        }
        limit = limit.saturating_mul(4);
    }
}

/// A task's later runs have their own rows, but its array's row goes by how the task ended in the end.
fn add_requeued(inquiry: Inquiry, filter: &Filter, entries: &mut [(Run, Option<Gathering>)]) -> Result<()> {
    let mut arrays =
        Vec::from_iter(entries.iter_mut().filter_map(|(first, tasks)| Some((&*first, tasks.as_mut()?))));
    arrays.retain(|(first, tasks)| first.attempt == 0 && tasks.so_far().totals.failed_jobs > 0);
    let jobs = BTreeSet::from_iter(
        arrays.iter().map(|(first, _)| JobSelector { lead: first.id.lead(), member: None }),
    );
    if jobs.is_empty() {
        return Ok(());
    }
    let again =
        Filter { jobs, ..filter.clone() }.and(Condition::compare("attempt", Comparison::AtLeast, 1.0));
    inquiry.scan(&again.into(), &mut |run| {
        let is_its = |(first, tasks): &&mut (&Run, &mut Gathering)| {
            first.id.lead() == run.id.lead()
                && first.first_seen() < run.first_seen()
                && tasks.so_far().may_own(run)
        };
        arrays.iter_mut().find(is_its).into_iter().for_each(|(_, tasks)| tasks.add(run));
        Ok(())
    })
}

fn not_after(filter: Filter, time: i64) -> Filter {
    let mut condition = Condition::compare(inner::FIRST_SEEN, Comparison::AtMost, time as f64);
    // A run without any time comes last, and only a list without a period has it.
    if filter.since.or(filter.until).is_none() {
        condition.steps.extend([Step::Field(inner::FIRST_SEEN.into()), Step::IsKnown, Step::Not, Step::Or]);
    }
    filter.and(condition)
}

fn are_of_one_array(first: &Run, run: &Run) -> bool {
    [first, run].iter().all(|run| matches!(run.id.part, Some(Part::Task { .. } | Part::Range { .. })))
        && (first.id.lead(), first.first_seen()) == (run.id.lead(), run.first_seen())
        && (&first.association.cluster, &first.association.user)
            == (&run.association.cluster, &run.association.user)
}
