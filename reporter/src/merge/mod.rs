//! Turns the evidence about one job id into runs.
//!
//! The result depends only on the set of records: not on their order, nor on how often each came.
//! The store keeps the evidence and merges it anew whenever a record arrives.

mod curve;
mod gpus;
mod identity;
mod measured;
mod overlay;
mod steps;
mod timeline;

use std::sync::Arc;

use sledger_record::{
    Association, IoProfile, JobId, JobRecord, Millis, NodeRecord, Record, State, StepId, Text, Timestamp,
    Witness,
};

pub use self::identity::conflict;
pub use self::{
    curve::Curve,
    measured::{life, nodes},
    steps::{by_step, steps, sum},
    timeline::Quantity,
};
use crate::model::{
    fields::measured::fill,
    run::{Mark, Run, RunDetail},
};

/// How far a node's clock may be from the controller's.
const CLOCK_SKEW_S: i64 = 300;

/// Merges records whose job ids are linked. The runs come oldest first.
pub fn merge(records: impl IntoIterator<Item = Record>) -> Vec<RunDetail> {
    let (mut jobs, mut nodes, mut profiles) = (Vec::new(), Vec::new(), Vec::new());
    for record in records {
        match record {
            Record::Job(job) => jobs.push(job),
            Record::Node(node) => nodes.push(node),
            Record::Io(profile) => profiles.push(profile),
        }
    }

    let mut runs: Vec<RunDetail> = identity::group(jobs).into_iter().map(from_job_records).collect();
    runs.sort_by(|a, b| (a.run.first_seen(), &a.job_records).cmp(&(b.run.first_seen(), &b.job_records)));
    number_attempts(&mut runs);

    for node in distinct_node_records(nodes) {
        let owner = owner(&mut runs, &Clue::of_node(&node));
        owner.node_records.push(node);
    }
    profiles.sort();
    profiles.dedup();
    for profile in profiles {
        owner(&mut runs, &Clue::of_profile(&profile)).run.io_profiles.push(profile);
    }
    runs.iter_mut().for_each(add_up_usage);
    runs
}

fn from_job_records(job_records: Vec<JobRecord>) -> RunDetail {
    let mut run = overlay::run(&job_records);
    for record in &job_records {
        let mark = match record.witness {
            Witness::Plugin => Mark::FromController,
            Witness::JobcompLog => Mark::FromJobcompLog,
            Witness::Swf => Mark::FromSwf,
            Witness::Sacct | Witness::SacctRounded | Witness::SacctTable => Mark::FromSacct,
        };
        run.marks.set(mark, true);
    }
    RunDetail { run, job_records, node_records: Vec::new() }
}

fn number_attempts(runs: &mut [RunDetail]) {
    for index in 0..runs.len() {
        let (earlier, later) = runs.split_at_mut(index);
        let run = &mut later[0].run;
        let previous = earlier
            .iter()
            .rev()
            .map(|detail| &detail.run)
            .find(|previous| identity::continues(previous, run));
        let resized = previous.is_some_and(|previous| previous.state() == Some(State::Resizing));
        let counted = previous.map_or(0, |previous| previous.attempt.saturating_add(u32::from(!resized)));
        run.attempt = run.request.restarts.unwrap_or(counted);
        run.marks.set(Mark::Resized, resized || run.state() == Some(State::Resizing));
    }
}

/// A record that was sent twice may have been given a user name only once.
fn distinct_node_records(mut nodes: Vec<NodeRecord>) -> Vec<NodeRecord> {
    fn key(node: &NodeRecord) -> (i64, StepId, &Text, u32, &Option<Text>) {
        (node.start_ms, node.step, &node.node, node.job, &node.cluster)
    }
    nodes.sort_by(|a, b| key(a).cmp(&key(b)).then_with(|| b.cmp(a)));
    nodes.dedup_by(|a, b| key(a) == key(b));
    nodes
}

/// What a measurement says about the run that it belongs to.
struct Clue {
    job: u32,
    association: Association,
    start: Timestamp,
    restarts: Option<u32>,
    /// A job has one batch step a run.
    is_batch: bool,
}

impl Clue {
    fn of_node(node: &NodeRecord) -> Self {
        let (cluster, user) = (node.cluster.clone(), node.user.clone());
        let association = Association { cluster, user, uid: Some(node.uid), ..Association::default() };
        let is_batch = node.step == StepId::BATCH;
        Self { job: node.job, association, start: node.start(), restarts: node.restarts, is_batch }
    }

    fn of_profile(profile: &IoProfile) -> Self {
        let cluster = profile.cluster.clone();
        let association = Association { cluster, uid: Some(profile.uid), ..Association::default() };
        Self { job: profile.job, association, start: profile.start, restarts: None, is_batch: false }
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
        (distance <= CLOCK_SKEW_S && !later_attempt).then_some(distance)
    }
}

/// The run that a measurement belongs to. If Slurm has reported none, it gets one of its own.
fn owner<'a>(runs: &'a mut Vec<RunDetail>, clue: &Clue) -> &'a mut RunDetail {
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

fn add_up_usage(detail: &mut RunDetail) {
    let reported = steps::reported(&detail.job_records);
    let gpus = detail.run.gpus().zip(detail.run.elapsed());
    let gpu_time = gpus.map(|(gpus, elapsed)| Millis(elapsed.0.saturating_mul(1000 * u64::from(gpus))));
    let mut usage = measured::total_of_allocation(&detail.node_records, gpu_time);
    fill(&mut usage, &detail.run.usage);
    fill(&mut usage, &steps::total(&reported, detail.run.elapsed()));
    if detail.run.nodes() == Some(1) {
        usage.peak_node_memory = usage.peak_node_memory.or(usage.peak_memory);
    }
    detail.run.usage = usage;

    if !detail.node_records.is_empty() {
        detail.run.measured_time =
            measured::life(&detail.node_records).map(|life| Millis(life.end.abs_diff(life.start)));
        detail.run.marks.set(Mark::FromNodes, true);
        detail.run.marks.set(Mark::Incomplete, steps::lack_measurements(&reported, &detail.node_records));
    }
}
