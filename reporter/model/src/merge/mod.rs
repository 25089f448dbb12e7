//! Turns the evidence about one job id into runs.
//!
//! The result depends only on the set of records: not on their order, nor on how often each came.
//! The store keeps the evidence and merges it anew whenever a record arrives.

pub mod corrections;
mod curve;
pub mod forgotten;
mod gpus;
mod identity;
mod live;
mod measured;
mod overlay;
mod owner;
pub mod partial;
mod programs;
pub mod queue;
mod recent;
mod relaunch;
mod signs;
mod steps;
mod timeline;

use std::borrow::Cow;

use sledger_record::{JobRecord, Millis, NodeRecord, Record, State, StepId, Text, Witness};

pub use self::{
    curve::Curve,
    gpus::{CardUse, cards},
    identity::{conflict, may_go_on},
    measured::{Digest, life, nodes, storage},
    programs::{OTHER, Program, programs},
    steps::{by_step, reported, steps, sum},
    timeline::Quantity,
};
use self::{
    identity::HANDOVER_S,
    owner::{Clue, owner},
};
use crate::{
    failure::Failure,
    fields::measured::fill,
    run::{Mark, Run, RunDetail},
    sample::Sample,
};

/// Up to this many final records of a run are simply all read again when one is added.
pub const FEW: u64 = 64;

/// Merges all of a job at once, which is what the store's piecemeal merging must come to.
pub fn merge(records: impl IntoIterator<Item = Record>) -> Vec<RunDetail> {
    let mut runs = sort_into_runs(records, |_| None);
    for detail in &mut runs {
        let (snapshots, ended): (Vec<_>, Vec<_>) =
            detail.node_records.iter().cloned().partition(NodeRecord::is_snapshot);
        add_up_usage(detail, (&Digest::of(&ended), &ended), &snapshots);
    }
    runs
}

/// The run that a record makes if nothing else is known of its job.
pub fn alone(record: JobRecord) -> RunDetail {
    let mut detail = from_job_records(vec![record]);
    number_attempts(std::slice::from_mut(&mut detail), |_| None);
    add_up_usage(&mut detail, (&Digest::default(), &[]), &[]);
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
    relaunch::part_forgotten_launches(&mut runs);
    profiles.sort();
    profiles.dedup();
    for profile in profiles {
        owner(&mut runs, &Clue::of_profile(&profile)).run.io_profiles.push(profile);
    }
    runs
}

fn from_job_records(job_records: Vec<JobRecord>) -> RunDetail {
    let mut run = corrections::run(&job_records);
    for record in job_records.iter().filter(|record| job_records.len() == 1 || !queue::is_remnant(record)) {
        let mark = match record.witness {
            Witness::Plugin => Mark::FromController,
            Witness::JobcompLog => Mark::FromJobcompLog,
            Witness::Swf => Mark::FromSwf,
            Witness::Queue => Mark::FromQueue,
            Witness::Sacct | Witness::SacctRounded | Witness::SacctTable => Mark::FromSacct,
        };
        run.marks.set(mark, true);
    }
    if queue::is_of_queue(&job_records[0]) {
        run.marks.set(Mark::Runaway, run.state().is_none());
        run.counted_at = job_records[0].seen.filter(|_| run.is_running());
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

/// A final record goes before its snapshots, and a later snapshot before an earlier one. A record that was sent
/// twice may have been given a user name only once.
fn distinct_node_records(mut nodes: Vec<NodeRecord>) -> Vec<NodeRecord> {
    let reach = |node: &NodeRecord| if node.is_snapshot() { node.end_ms } else { i64::MAX };
    nodes.sort_unstable_by(|a, b| {
        node_key(a).cmp(&node_key(b)).then_with(|| (reach(b), b).cmp(&(reach(a), a)))
    });
    nodes.dedup_by(|a, b| node_key(a) == node_key(b));
    nodes
}

/// What tells a node record from all others. A run's are in this order, and of two with one key the greater counts.
pub fn node_key(node: &NodeRecord) -> (i64, StepId, &Text, u32, &Option<Text>) {
    (node.start_ms, node.step, &node.node, node.job, &node.cluster)
}

/// It does not go by the detail's own node records. `ended` are the final ones: their digest, and they themselves
/// if they are [`FEW`]. Among more, the snapshots' peaks are not laid over theirs.
pub fn add_up_usage(detail: &mut RunDetail, ended: (&Digest, &[NodeRecord]), snapshots: &[NodeRecord]) {
    detail.run.forget_the_impossible();
    let (mut measured, are_few) = (Cow::Borrowed(ended.0), ended.0.records <= FEW);
    if !snapshots.is_empty() {
        measured
            .to_mut()
            .add(&Vec::from_iter(ended.1.iter().filter(|_| are_few)), &Vec::from_iter(snapshots));
    }
    let (measured, sample) = (&*measured, live::sample(&detail.run, [ended.0, &measured], snapshots));
    let reported = steps::reported(&detail.job_records);
    let lacks_steps = steps::are_cut_short(&detail.job_records, &reported);
    detail.run.marks.set(Mark::StepsLeftOut, lacks_steps && measured.life.is_none());
    let mut usage = measured.usage(gpu_time(&detail.run, sample.as_ref()));
    // A snapshot and an ended step may have held the same GPU at once.
    usage.gpu_energy_joules.take_if(|_| !are_few && snapshots.iter().any(|snapshot| snapshot.gpus.is_some()));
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
        let (run, is_incomplete) =
            (&mut detail.run, sample.is_some() || steps::lack_measurements(&reported, measured));
        run.sample = sample.map(Box::new);
        run.measured_gpu_share = measured.gpus.share(run.gpus().unwrap_or(0), run.shards().unwrap_or(0));
        run.measured_time = Some(Millis(end.abs_diff(start)));
        run.node_cpu = (run.nodes() > Some(1) && !is_incomplete).then(|| measured.cpu_by_node());
        run.marks.set(Mark::FromNodes, true);
        run.marks.set(Mark::Incomplete, is_incomplete);
        run.program = measured.programs.main(run.usage.cpu.unwrap_or_default());
        run.signs = signs::of(run, measured, snapshots);
    }
}

/// The time of all the run's GPUs, as far as the measurements reach. What follows a last snapshot is not idle.
fn gpu_time(run: &Run, sample: Option<&Sample>) -> Option<Millis> {
    let each = match sample {
        Some(sample) => live::elapsed_at(run, sample.oldest.0.saturating_mul(1000))?.0,
        None => run.elapsed()?.0.saturating_mul(1000),
    };
    Some(Millis(each.saturating_mul(run.gpus()?.into())))
}
