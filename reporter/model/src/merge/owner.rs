//! Decides which run a node's measurement or a Darshan log belongs to.

use std::sync::Arc;

use sledger_record::{Association, IoProfile, JobId, NodeRecord, Seconds, StepId, Timestamp};

use super::identity;
use crate::{
    query::Person,
    run::{Run, RunDetail},
};

/// How far a node's clock may be from the controller's.
pub const CLOCK_SKEW_S: i64 = 300;

/// How long after a run's end a step of it may still start, with the time that its snapshot is under way.
const LONGEST_LAUNCH: Seconds = Seconds(15);

/// What a measurement says about the run that it belongs to.
pub struct Clue {
    job: u32,
    association: Association,
    start: Timestamp,
    restarts: Option<u32>,
    /// A job has one batch step a run.
    is_batch: bool,
    /// Whether `start` is by the store's clock, as a snapshot's is.
    is_on_time: bool,
}

/// The records of a person who was forgotten have none.
fn known(uid: u32) -> Option<u32> {
    (uid != Person::NO_UID).then_some(uid)
}

impl Clue {
    pub fn of_node(node: &NodeRecord) -> Self {
        let (cluster, user) = (node.cluster.clone(), node.user.clone());
        let association = Association { cluster, user, uid: known(node.uid), ..Association::default() };
        let is_batch = node.step == StepId::BATCH;
        let (start, is_on_time) = (node.likely_start(), node.is_snapshot());
        Self { job: node.job, association, start, restarts: node.restarts, is_batch, is_on_time }
    }

    pub fn of_profile(profile: &IoProfile) -> Self {
        let cluster = profile.cluster.clone();
        let association = Association { cluster, uid: known(profile.uid), ..Association::default() };
        Self {
            job: profile.job,
            association,
            start: profile.start,
            restarts: None,
            is_batch: false,
            is_on_time: false,
        }
    }

    /// Seconds from the measurement's start to the run's time on the nodes; `None` if it is not this run's.
    fn distance(&self, detail: &RunDetail) -> Option<i64> {
        let run = &detail.run;
        if run.id.raw != Some(self.job) || identity::conflict(&run.association, &self.association) {
            return None;
        }
        if !run.is_from_slurm() {
            let has_batch = || detail.node_records.iter().any(|node| node.step == StepId::BATCH);
            let same_attempt = self.restarts.is_none_or(|restarts| restarts == run.attempt);
            return (same_attempt && !(self.is_batch && has_batch())).then_some(CLOCK_SKEW_S + 1);
        }
        let start = run.outcome.start.or_else(|| Some(run.span()?.0)).filter(|_| !run.never_started())?;
        let end = run.active_until()?;
        let distance = start.0.saturating_sub(self.start.0).max(self.start.0.saturating_sub(end.0)).max(0);
        // A step that starts well after a run's end belongs to a later attempt, not to a wrong clock.
        let later_attempt = self.start > end && self.restarts.is_some_and(|restarts| restarts > run.attempt);
        let later_attempt = later_attempt || (self.is_on_time && self.start > end + LONGEST_LAUNCH);
        (distance <= CLOCK_SKEW_S && !later_attempt).then_some(distance)
    }
}

/// The run that a measurement belongs to. If Slurm has reported none, it gets one of its own.
pub fn owner<'a>(runs: &'a mut Vec<RunDetail>, clue: &Clue) -> &'a mut RunDetail {
    let candidates = runs.iter().enumerate().filter_map(|(index, detail)| {
        let other_attempt = clue.restarts.is_some_and(|restarts| restarts != detail.run.attempt);
        let ended = detail.run.outcome.end.is_some_and(|end| end <= clue.start);
        Some(((clue.distance(detail)?, other_attempt, ended, std::cmp::Reverse(index)), index))
    });
    let index = candidates.min().map_or(runs.len(), |(_, index)| index);
    if index == runs.len() {
        let mut run = Run {
            association: Arc::new(clue.association.clone()),
            id: JobId::plain(clue.job),
            attempt: clue.restarts.unwrap_or(0),
            ..Run::default()
        };
        run.outcome.start = Some(clue.start);
        runs.push(RunDetail { run, ..RunDetail::default() });
    }
    &mut runs[index]
}
