//! Turns the evidence about one job id into runs.
//!
//! The result depends only on the set of records: not on their order, nor on how often each came.
//! The store keeps the evidence and merges it anew whenever a record arrives.

mod curve;
mod gpus;
mod identity;
mod measured;
mod overlay;
mod owner;
pub mod partial;
mod steps;
mod timeline;

use sledger_record::{JobRecord, Millis, NodeRecord, Record, State, StepId, Text, Witness};

pub use self::{
    curve::Curve,
    identity::{conflict, may_go_on},
    measured::{Digest, life, nodes},
    steps::{by_step, reported, steps, sum},
    timeline::Quantity,
};
use self::{
    identity::HANDOVER_S,
    owner::{Clue, owner},
};
use crate::model::{
    failure::Failure,
    fields::measured::fill,
    run::{Mark, RunDetail},
};

/// Merges all of a job at once, which is what the store's piecemeal merging must come to.
#[cfg(test)]
pub fn merge(records: impl IntoIterator<Item = Record>) -> Vec<RunDetail> {
    let mut runs = sort_into_runs(records, |_| None);
    runs.iter_mut().for_each(|detail| add_up_usage(detail, &Digest::of(&detail.node_records)));
    runs
}

/// The run that a record makes if nothing else is known of its job.
pub fn alone(record: JobRecord) -> RunDetail {
    let mut detail = from_job_records(vec![record]);
    number_attempts(std::slice::from_mut(&mut detail), |_| None);
    add_up_usage(&mut detail, &Digest::default());
    detail
}

/// Takes records whose job ids are linked, and gives their runs oldest first, without usage.
///
/// Where a job's earliest runs are left out, `settled` says of the next ones' records which
/// attempt they are, and whether they were resized.
pub fn sort_into_runs(
    records: impl IntoIterator<Item = Record>,
    settled: impl Fn(&[JobRecord]) -> Option<(u32, bool)>,
) -> Vec<RunDetail> {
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
    number_attempts(&mut runs, settled);

    for node in distinct_node_records(nodes) {
        let owner = owner(&mut runs, &Clue::of_node(&node));
        owner.node_records.push(node);
    }
    profiles.sort();
    profiles.dedup();
    for profile in profiles {
        owner(&mut runs, &Clue::of_profile(&profile)).run.io_profiles.push(profile);
    }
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

fn number_attempts(runs: &mut [RunDetail], settled: impl Fn(&[JobRecord]) -> Option<(u32, bool)>) {
    let mut first_near = 0;
    for index in 0..runs.len() {
        let (earlier, later) = runs.split_at_mut(index);
        let RunDetail { run, job_records, .. } = &mut later[0];
        if let Some((attempt, is_resized)) = settled(job_records) {
            run.attempt = run.request.restarts.unwrap_or(attempt);
            run.marks.set(Mark::Resized, is_resized || run.state() == Some(State::Resizing));
            continue;
        }
        let is_long_over = |detail: &RunDetail| {
            detail
                .run
                .outcome
                .end
                .zip(run.submit)
                .is_some_and(|(end, submit)| submit.0.saturating_sub(end.0) > HANDOVER_S)
        };
        first_near += earlier[first_near..].iter().take_while(|detail| is_long_over(detail)).count();
        let previous = earlier[if run.submit.is_some() { first_near } else { 0 }..]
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
    nodes.sort_unstable_by(|a, b| node_key(a).cmp(&node_key(b)).then_with(|| b.cmp(a)));
    nodes.dedup_by(|a, b| node_key(a) == node_key(b));
    nodes
}

/// What tells a node record from all others. A run's are in this order, and of two with one key the greater counts.
pub fn node_key(node: &NodeRecord) -> (i64, StepId, &Text, u32, &Option<Text>) {
    (node.start_ms, node.step, &node.node, node.job, &node.cluster)
}

/// It goes by `measured`, and not by the detail's own node records.
pub fn add_up_usage(detail: &mut RunDetail, measured: &Digest) {
    let reported = steps::reported(&detail.job_records);
    let gpus = detail.run.gpus().zip(detail.run.elapsed());
    let gpu_time = gpus.map(|(gpus, elapsed)| Millis(elapsed.0.saturating_mul(1000 * u64::from(gpus))));
    let mut usage = measured.usage(gpu_time);
    fill(&mut usage, &detail.run.usage);
    fill(&mut usage, &steps::total(&reported, detail.run.elapsed()));
    if detail.run.nodes() == Some(1) {
        usage.peak_node_memory = usage.peak_node_memory.or(usage.peak_memory);
    }
    detail.run.usage = usage;
    let failures = reported.iter().filter_map(Failure::of_step).chain(measured.failures.iter().cloned());
    let is_exact = detail.run.marks.has(Mark::FromController);
    detail.run.failure = Failure::behind(&detail.run.outcome, is_exact, failures);

    if let Some((start, end)) = measured.life {
        let (run, is_incomplete) = (&mut detail.run, steps::lack_measurements(&reported, measured));
        run.measured_time = Some(Millis(end.abs_diff(start)));
        run.node_cpu = (run.nodes() > Some(1) && !is_incomplete).then(|| measured.cpu_by_node());
        run.marks.set(Mark::FromNodes, true);
        run.marks.set(Mark::Incomplete, is_incomplete);
    }
}
