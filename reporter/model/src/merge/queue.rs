//! What the queue's records add to a run. They are state: each replaces the one before, and the run's end replaces all
//! but why it waited.

use std::{cmp::Reverse, ops::RangeInclusive};

use rustc_hash::FxHashSet;
use sledger_record::{
    Association, HeldBy, JobId, JobRecord, Outcome, Part, Request, Seconds, State, Timestamp, Witness,
};

use crate::run::{Run, RunDetail};

pub fn is_of_queue(record: &JobRecord) -> bool {
    record.witness == Witness::Queue
}

pub fn keep_latest_sightings(records: &mut Vec<JobRecord>) {
    if !records.iter().any(is_of_queue) {
        return;
    }
    records.sort_by(|a, b| (Reverse(a.seen), b).cmp(&(Reverse(b.seen), a)));
    let mut seen = FxHashSet::default();
    records.retain(|record @ JobRecord { id, submit, association, .. }| {
        let job = id.raw.map_or((id.lead(), id.member()), |raw| (raw, None));
        !is_of_queue(record) || seen.insert((job, *submit, association.cluster.clone()))
    });
}

/// `run` has the records of one run, the most believed first.
pub fn drop_sightings_if_reported(run: &mut Vec<JobRecord>) {
    if !is_of_queue(&run[0]) && run[0].outcome.is_finished() && run[0].outcome.state.is_some() {
        run.retain(|record| !is_of_queue(record) || record.request.held_by.is_some());
        run.iter_mut().filter(|record| is_of_queue(record)).for_each(|record| *record = remnant(record));
    }
}

/// Only what names the run, and why it waited.
fn remnant(sighting: &JobRecord) -> JobRecord {
    let Association { cluster, user, uid, .. } = sighting.association.clone();
    // An array's last task takes over the id of its pending tasks.
    let part = sighting.id.part.clone().filter(|part| !matches!(part, Part::Range { .. }));
    JobRecord {
        witness: Witness::Queue,
        id: JobId { raw: sighting.id.raw, part },
        submit: sighting.submit,
        association: Association { cluster, user, uid, ..Association::default() },
        request: Request { held_by: sighting.request.held_by.clone(), ..Request::default() },
        seen: sighting.seen,
        ..JobRecord::default()
    }
}

/// Such a record gives a run no figure, so it is none of its sources.
pub fn is_remnant(record: &JobRecord) -> bool {
    is_of_queue(record) && record.outcome.state.is_none() && record.outcome.end.is_none()
}

/// squeue forgets a job's reason when that starts, and a dependency when that is met.
pub fn keep_why_it_waited(record: &mut JobRecord, earlier: &HeldBy) {
    let own = record.request.held_by.get_or_insert_default();
    if own.reason.is_none() {
        (own.reason, own.limit) = (earlier.reason.clone(), earlier.limit.clone());
    }
    own.dependency = own.dependency.take().or_else(|| earlier.dependency.clone());
}

/// squeue gives a resized job its first submit and start time, but each size is a run.
pub fn open_after_resizes(record: &mut JobRecord, of_job: &[Run]) {
    let Some(start) = record.outcome.start else { return };
    let is_earlier_size =
        |run: &&Run| run.state() == Some(State::Resizing) && run.outcome.start >= Some(start);
    let earlier = of_job.iter().filter(is_earlier_size);
    if let resize @ Some(_) = earlier.clone().filter_map(|run| run.outcome.end).max() {
        let spent: u64 = earlier.filter_map(|run| Some(run.elapsed()?.0)).sum();
        (record.submit, record.request.eligible, record.outcome.start) = (resize, resize, resize);
        record.outcome.elapsed = record.outcome.elapsed.map(|all| Seconds(all.0.saturating_sub(spent)));
    }
}

/// squeue printed the record at some time in `during`. What its elapsed time lacks until then was suspension.
pub fn date(record: &mut JobRecord, during: RangeInclusive<Timestamp>) {
    let outcome = &mut record.outcome;
    let mut seen = *during.end();
    if let Some(reached) = outcome.start.zip(outcome.elapsed).map(|(start, elapsed)| start + elapsed) {
        if outcome.state == Some(State::Running) && reached >= *during.start() {
            seen = reached;
        }
        outcome.suspended = Some(outcome.end.unwrap_or(seen).since(reached).unwrap_or_default());
    }
    record.seen = Some(seen);
}

/// A record in brief, without what changes merely because time passes.
pub struct Gist(Vec<u8>, Option<Seconds>);

impl Gist {
    /// Two looks may differ by this much on how long a run was suspended.
    const DOUBT_S: u64 = 5;

    pub fn of(record: &JobRecord) -> Self {
        let mut record = JobRecord { seen: None, ..record.clone() };
        (record.association.user, record.association.group) = (None, None);
        let is_running = record.outcome.state == Some(State::Running);
        record.outcome.elapsed.take_if(|_| is_running);
        let suspended = record.outcome.suspended.take().filter(|_| is_running);
        Self(minicbor::to_vec(record).unwrap_or_default(), suspended)
    }

    pub fn is_like(&self, other: &Self) -> bool {
        let [own, others] = [self.1, other.1].map(|suspended| suspended.unwrap_or_default().0);
        self.0 == other.0 && own.abs_diff(others) <= Self::DOUBT_S
    }
}

/// The record that closes a run at its last sign of life. `last_look` is the one before the run was missed.
pub fn forgotten(detail: RunDetail, last_look: Option<Timestamp>, now: Timestamp) -> JobRecord {
    let RunDetail { mut run, job_records, node_records } = detail;
    let imported = job_records.into_iter().find(|record| !is_of_queue(record)).unwrap_or_default();
    let steps = imported.steps.iter().filter_map(|step| {
        // sacct counts on for ever for what slurmdbd holds as running.
        Some(
            step.start?
                + step.elapsed.filter(|_| step.state.is_some_and(State::is_finished)).unwrap_or_default(),
        )
    });
    // A step's length owes nothing to its node's clock.
    let longest_step =
        node_records.iter().map(|node| Seconds(node.end_ms.abs_diff(node.start_ms) / 1000)).max();
    let signs = [
        run.outcome.start.map(|start| start + longest_step.unwrap_or_default()),
        run.sample.as_ref().map(|sample| sample.newest),
        run.counted_at.map(|seen| seen.max(last_look.unwrap_or(seen))),
        run.submit,
    ];
    let end = signs.into_iter().flatten().chain(steps).max().unwrap_or(now).min(now);
    if run.counted_at.is_some() {
        run.count_until(end);
    } else if let Some(start) = run.outcome.start {
        let since_start = end.since(start + run.outcome.suspended.unwrap_or_default());
        run.outcome.elapsed = Some(since_start.unwrap_or_default());
    }
    JobRecord {
        witness: Witness::Queue,
        id: run.id,
        submit: run.submit,
        association: (*run.association).clone(),
        request: run.request,
        outcome: Outcome { state: None, end: Some(end), ..run.outcome },
        seen: Some(now),
        provenance: None,
        original: None,
        ..imported
    }
}
