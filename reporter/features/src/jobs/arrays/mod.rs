//! A row for each job array.
//!
//! An array's tasks share its submit time, but a requeued one comes again with a later one. So an array stays open
//! until a week after its last task was seen, and a later job with its id begins another array.

mod failures;
mod summary;
pub mod text;

use std::{
    cell::RefCell,
    cmp::Ordering,
    collections::{HashMap, HashSet, VecDeque},
};

use anyhow::Result;
use sledger_model::{
    condition::{Comparison, Condition},
    fields::inner,
    inquiry::Inquiry,
    query::{Filter, JobSelector, Query},
    run::Run,
    table::{Column, Value},
};
use sledger_record::{Part, Timestamp};

pub use self::{
    failures::{Causes, Failures},
    summary::{Array, Gathering},
};

const DAY_S: i64 = 86_400;

/// Long, since a dump made without `sacct -D` lacks the run that led to a requeue.
const OPEN_AFTERWARDS_S: i64 = 7 * DAY_S;

/// An end that is far in the future would otherwise keep all later arrays in memory.
const LONGEST_RUN_S: i64 = 300 * DAY_S;

/// How many of the newest runs are looked through at first for the newest arrays.
const FIRST_LOOK: u64 = 4096;

/// Visits the runs that a query selects.
pub type Scan<'a> = &'a dyn Fn(&Query, &mut dyn FnMut(&Run) -> Result<()>) -> Result<()>;

/// Visits the first arrays by a column, largest first if its flag is set; without one, the newest, oldest first.
pub fn list(
    scan: Scan,
    filter: &Filter,
    order: Option<(Column<Array>, bool)>,
    limit: Option<u64>,
    visit: &mut dyn FnMut(&Array) -> Result<()>,
) -> Result<()> {
    let filter = &filter.clone().and(Condition::is_known(inner::IN_ARRAY));
    let limit = limit.map(|limit| usize::try_from(limit).unwrap_or(usize::MAX));
    match (order, limit) {
        (None, None) => each(scan, filter.clone(), |array| visit(&array)),
        (None, Some(limit)) => newest(scan, filter, limit)?.iter().try_for_each(visit),
        (Some(order), _) => {
            first_by(scan, filter, order, limit.unwrap_or(usize::MAX))?.iter().try_for_each(visit)
        }
    }
}

pub fn is_task(run: &Run) -> bool {
    matches!(run.id.part, Some(Part::Task { .. } | Part::Range { .. }))
}

/// All of the array that `run` is part of, and nothing of others that have had its id. A plain job is gathered likewise.
pub fn around(inquiry: Inquiry, run: &Run) -> Result<Array> {
    around_while(inquiry, run, |_| Ok(()))
}

/// Like `around`. Meanwhile `see` is shown every run that has had the id, also those of other jobs.
pub fn around_while(inquiry: Inquiry, run: &Run, see: impl FnMut(&Run) -> Result<()>) -> Result<Array> {
    let (lead, see) = (run.id.lead(), RefCell::new(see));
    let scan: Scan = &|query, visit| {
        inquiry.scan(query, &mut |other| {
            see.borrow_mut()(other)?;
            if other.id.lead() == lead && is_task(other) == is_task(run) { visit(other) } else { Ok(()) }
        })
    };
    let mut found = None;
    each(scan, Filter { jobs: [JobSelector { lead, member: None }].into(), ..Filter::default() }, |array| {
        if array.may_own(run) && array.first_seen <= run.first_seen() {
            found = Some(array);
        }
        Ok(())
    })?;
    Ok(found.unwrap_or_else(|| Gathering::with(run).finish()))
}

/// The newest later array of the same name and folder, if that seems to be this one's failed tasks submitted again.
pub fn rerun(inquiry: Inquiry, array: &Array, run: &Run) -> Result<Option<Array>> {
    let Some((name, since)) =
        run.request.name.clone().zip(array.first_seen).filter(|_| !array.failed_tasks.is_empty())
    else {
        return Ok(None);
    };
    let Filter { clusters, users, .. } = array.filter();
    let later = Filter { clusters, users, names: vec![name], since: Some(since), ..Filter::default() }
        .and(Condition::is_known(inner::IN_ARRAY));
    let newest = inquiry
        .aside(|inquiry| inquiry.runs(&Query { newest_first: true, limit: Some(1), ..later.into() }))?
        .pop();
    let is_again = |other: &Run| {
        other.id.lead() != run.id.lead()
            && other.request.work_dir == run.request.work_dir
            && !array.failed_tasks_of(other).is_empty()
    };
    let again = newest.filter(is_again).map(|other| around(inquiry, &other)).transpose()?;
    Ok(again.filter(|again| again.tasks.is_some_and(|tasks| tasks <= array.failed_tasks.len() as u64)))
}

/// Leaves out the runs after which Slurm requeued their job: a job counts in its last state.
pub fn last_attempts(inquiry: Inquiry, mut runs: Vec<Run>) -> Result<Vec<Run>> {
    let jobs = runs.iter().map(|run| JobSelector::from(&run.id)).collect();
    if !runs.is_empty() {
        let again =
            Filter { jobs, ..Filter::default() }.and(Condition::compare("attempt", Comparison::AtLeast, 1.0));
        inquiry.scan(&again.into(), &mut |later| {
            runs.retain(|run| !is_attempt_after(later, run));
            Ok(())
        })?;
    }
    Ok(runs)
}

pub fn is_attempt_after(later: &Run, run: &Run) -> bool {
    let latest = run.last_seen().map(|time| Timestamp(time.0.saturating_add(OPEN_AFTERWARDS_S)));
    later.attempt > run.attempt
        && JobSelector::from(&later.id) == JobSelector::from(&run.id)
        && later.association.cluster == run.association.cluster
        && (run.first_seen()..=latest).contains(&later.first_seen())
}

/// `3,17,40-42`, as `sbatch --array` takes it. The tasks are in order.
pub fn task_list(tasks: &[u32]) -> String {
    let range = |tasks: &[u32]| match tasks {
        [first, .., last] => format!("{first}-{last}"),
        _ => tasks[0].to_string(),
    };
    Vec::from_iter(tasks.chunk_by(|one, next| one + 1 == *next).map(range)).join(",")
}

struct Open {
    id: u32,
    until: i64,
    gathering: Gathering,
}

/// Visits the arrays in the order in which they were submitted.
fn each(scan: Scan, filter: Filter, mut visit: impl FnMut(Array) -> Result<()>) -> Result<()> {
    // The arrays are numbered in their order; `closed` is the number of the first in `open`.
    let (mut open, mut closed) = (VecDeque::<Open>::new(), 0);
    let mut numbers = HashMap::<u32, Vec<usize>>::new();
    scan(&filter.into(), &mut |run| {
        let (id, now) = (run.id.lead(), run.first_seen().map_or(i64::MIN, |time| time.0));
        while open.front().is_some_and(|array| array.until < now)
            && let Some(over) = open.pop_front()
        {
            if let Some(namesakes) = numbers.remove(&over.id).filter(|namesakes| namesakes.len() > 1) {
                numbers.insert(over.id, namesakes[1..].to_vec());
            }
            closed += 1;
            visit(over.gathering.finish())?;
        }
        let namesakes = numbers.entry(id).or_default();
        let mut places = namesakes.iter().map(|number| number - closed);
        let place =
            places.find(|place| open[*place].until >= now && open[*place].gathering.array.may_own(run));
        let place = place.unwrap_or_else(|| {
            namesakes.push(closed + open.len());
            open.push_back(Open { id, until: now, gathering: Gathering::of(run) });
            open.len() - 1
        });
        let last = run.last_seen().map_or(now, |time| time.0).clamp(now, now.saturating_add(LONGEST_RUN_S));
        open[place].until = open[place].until.max(last.saturating_add(OPEN_AFTERWARDS_S));
        open[place].gathering.add(run);
        Ok(())
    })?;
    open.into_iter().try_for_each(|array| visit(array.gathering.finish()))
}

/// Reads the history only from a little before the first of them.
fn newest(scan: Scan, filter: &Filter, limit: usize) -> Result<VecDeque<Array>> {
    let mut ids = limit;
    loop {
        let from = time_of_newest_ids(scan, filter, ids)?;
        // An older array with a task that was requeued after `from` shows its age by a run in this margin.
        // The filter's own `since` would change what its states mean.
        let mut recent = filter.clone();
        recent.conditions.extend(from.map(|from| {
            Condition::compare(
                inner::ACTIVE_UNTIL,
                Comparison::AtLeast,
                from.0.saturating_sub(OPEN_AFTERWARDS_S) as f64,
            )
        }));
        let mut arrays = VecDeque::new();
        each(scan, recent, |array| {
            if array.first_seen >= from {
                arrays.push_back(array);
                arrays.drain(..arrays.len().saturating_sub(limit));
            }
            Ok(())
        })?;
        if arrays.len() == limit || from.is_none() {
            return Ok(arrays);
        }
        ids = ids.saturating_mul(2);
    }
}

/// From when on the runs have this many array ids. `None` if all of them have fewer.
fn time_of_newest_ids(scan: Scan, filter: &Filter, wanted: usize) -> Result<Option<Timestamp>> {
    let mut look = FIRST_LOOK;
    loop {
        let (mut ids, mut time, mut runs) = (HashSet::new(), None, 0);
        scan(&Query { newest_first: true, limit: Some(look), ..filter.clone().into() }, &mut |run| {
            runs += 1;
            if ids.len() < wanted && ids.insert(run.id.lead()) {
                time = run.first_seen();
            }
            Ok(())
        })?;
        if ids.len() == wanted || runs < look {
            return Ok(time.filter(|_| ids.len() == wanted));
        }
        look *= 8;
    }
}

/// Arrays with equal values keep their order, and those with an unknown one come last.
fn first_by(
    scan: Scan,
    filter: &Filter,
    (column, descending): (Column<Array>, bool),
    limit: usize,
) -> Result<Vec<Array>> {
    let compare = |a: &Array, b: &Array| {
        let ascending = match (column.of(a), column.of(b)) {
            _ if column.heading.name == "job_id" => a.id.cmp(&b.id),
            (Value::Text(a), Value::Text(b)) => a.cmp(&b),
            (Value::Time(a), Value::Time(b)) => a.cmp(&b),
            (a, b) if a == Value::Unknown || b == Value::Unknown => {
                return (a == Value::Unknown).cmp(&(b == Value::Unknown));
            }
            (a, b) => a.number().partial_cmp(&b.number()).unwrap_or(Ordering::Equal),
        };
        if descending { ascending.reverse() } else { ascending }
    };
    let trim = |arrays: &mut Vec<Array>| {
        arrays.sort_by(compare);
        arrays.truncate(limit);
    };
    let mut arrays = Vec::new();
    each(scan, filter.clone(), |array| {
        arrays.push(array);
        if arrays.len() / 2 > limit {
            trim(&mut arrays);
        }
        Ok(())
    })?;
    trim(&mut arrays);
    Ok(arrays)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use sledger_model::condition::Step;
    use sledger_record::Part;

    use super::*;

    /// An array of two tasks is submitted every day. On the last day, a task of each of the five before is requeued.
    fn history(days: u32) -> Vec<Run> {
        let run = |array, index, day: u32| {
            let mut run = Run { submit: Some(Timestamp(i64::from(day) * DAY_S)), ..Run::default() };
            run.id.part = Some(Part::Task { array, index: Some(index) });
            run
        };
        let requeued = (days - 5..days).map(|array| run(array, 0, days));
        (0..days).flat_map(|day| [run(day, 0, day), run(day, 1, day)]).chain(requeued).collect()
    }

    #[test]
    fn arrays_are_given_while_the_scan_goes_on_and_the_newest_need_little_of_it() {
        let (runs, read) = (history(20_000), Cell::new(0));
        let scan: Scan = &|query, visit| {
            let mut steps = query.filter.conditions.iter().flat_map(|condition| &condition.steps);
            let since =
                steps.find_map(
                    |step| if let Step::Number(at) = step { Some(Timestamp(*at as i64)) } else { None },
                );
            let mut selected = Vec::from_iter(runs.iter().filter(|run| run.submit >= since));
            if query.newest_first {
                selected.reverse();
            }
            selected.truncate(query.limit.map_or(usize::MAX, |limit| limit as usize));
            selected.into_iter().inspect(|_| read.set(read.get() + 1)).try_for_each(visit)
        };
        let mut given = 0;
        let in_time = &mut |array: &Array| {
            assert!(array.id == given && read.get() <= 2 * given + 30);
            given += 1;
            Ok(())
        };
        list(scan, &Filter::default(), None, None, in_time).unwrap();
        assert_eq!(given, 20_000);

        read.set(0);
        let ids = Vec::from_iter(newest(scan, &Filter::default(), 3).unwrap().iter().map(|array| array.id));
        assert_eq!(ids, [19_997, 19_998, 19_999]);
        assert!(read.get() < 10_000, "{read:?}");
    }
}
