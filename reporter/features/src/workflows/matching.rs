//! Tells which of the runs with a submitted id are the workflow's. Slurm hands ids out again.

use std::collections::{BTreeMap, BTreeSet};

use jiff::tz::TimeZone;
use rustc_hash::FxHashMap;
use sledger_model::{query::JobSelector, recurring::workflow_run, run::Run, workflow::Submission};
use sledger_record::{JobId, Part, State, Text, Timestamp};

use super::WorkflowJob;

/// How far Slurm's submit time may lie from the log's, whose time zone is unknown.
const SLACK_SECONDS: i64 = 2 * 86_400;

/// A job that was submitted so near to the log's time is the log's, whatever other clusters have.
const NEAR_SECONDS: u64 = 300;

/// Runs under each id that selects them, oldest first.
#[derive(Default)]
pub struct Candidates {
    runs: Vec<Run>,
    by_id: FxHashMap<JobSelector, Vec<usize>>,
    /// Array tasks that had not started, by their array.
    ranges: FxHashMap<u32, Vec<usize>>,
}

impl From<Vec<Run>> for Candidates {
    fn from(runs: Vec<Run>) -> Self {
        let mut candidates = Self::default();
        runs.into_iter().for_each(|run| candidates.add(run));
        candidates
    }
}

impl Candidates {
    fn add(&mut self, run: Run) {
        let (index, lead) = (self.runs.len(), run.id.lead());
        let whole = |lead| JobSelector { lead, member: None };
        let mut ids = vec![whole(run.id.raw.unwrap_or(lead)), whole(lead), JobSelector::from(&run.id)];
        ids.dedup();
        ids.into_iter().for_each(|id| self.by_id.entry(id).or_default().push(index));
        if matches!(run.id.part, Some(Part::Range { .. })) {
            self.ranges.entry(lead).or_default().push(index);
        }
        self.runs.push(run);
    }

    /// Whether some job, of whatever time, has this id.
    pub fn has_id_of(&self, submission: &Submission) -> bool {
        !self.jobs_with_id_of(submission).is_empty()
    }

    /// For each submission of one log, its runs; none if it is unknown.
    pub fn resolve(&self, submissions: &[Submission]) -> Vec<Vec<WorkflowJob>> {
        let log_end = submissions.iter().filter_map(|submission| submission.time).max();
        let of_its_time = |submission| {
            let mut jobs = self.jobs_with_id_of(submission);
            jobs.retain(|job| is_of_its_time(job[0], submission, log_end));
            keep_of_its_run(&mut jobs, submission);
            jobs
        };
        let mut candidates: Vec<_> = submissions.iter().map(of_its_time).collect();
        keep_of_its_cluster(&mut candidates);
        // Where a log has no times, the ids that were used once tell when it ran.
        let mut certain: Vec<Timestamp> = candidates
            .iter()
            .filter(|jobs| jobs.len() == 1)
            .filter_map(|jobs| jobs[0][0].first_seen())
            .collect();
        certain.sort_unstable();
        let guess = certain.get(certain.len() / 2).copied().unwrap_or_else(Timestamp::now);

        let resolve = |(submission, jobs): (&Submission, Vec<Vec<&Run>>)| {
            let around = submission.time.unwrap_or(guess);
            let distance =
                |run: &&Run| run.first_seen().map_or(u64::MAX, |submit| submit.0.abs_diff(around.0));
            let Some(nearest) = jobs.iter().map(|job| job[0]).min_by_key(distance) else { return Vec::new() };
            // An array's tasks and a heterogeneous job's parts were submitted together.
            let is_part = |run: &Run| {
                run.association.cluster == nearest.association.cluster
                    && run.first_seen() == nearest.first_seen()
            };
            let runs = jobs
                .iter()
                .filter(|job| is_part(job[0]))
                .flat_map(|job| job.iter().zip((0..job.len()).rev()));
            let is_guess = match submission.time {
                Some(_) => distance(&nearest) > NEAR_SECONDS && only_cluster(&jobs).is_none(),
                None => certain.is_empty() && !jobs.iter().all(|job| is_part(job[0])),
            };
            let job_of =
                |run: &&Run| WorkflowJob::new(submission.clone(), Some(as_submitted(run, &submission.job)));
            // Room for more than the usual single one would be most of what a workflow takes.
            let mut found = Vec::with_capacity(runs.clone().count());
            found.extend(runs.map(|(run, later_runs)| WorkflowJob {
                is_guess,
                was_requeued: later_runs > 0,
                ..job_of(run)
            }));
            found
        };
        submissions.iter().zip(candidates).map(resolve).collect()
    }

    /// The jobs that have had this id, each as its runs.
    fn jobs_with_id_of(&self, submission: &Submission) -> Vec<Vec<&Run>> {
        if submission.foreign_id.is_some() {
            return Vec::new();
        }
        let id = JobSelector::from(&submission.job);
        let ranges = self.ranges.get(&id.lead).filter(|_| id.member.is_some());
        let is_candidate = |run: &&Run| {
            let clusters = submission.cluster.as_ref().zip(run.association.cluster.as_ref());
            id.selects(&run.id) && clusters.is_none_or(|(named, own)| named.eq_ignore_ascii_case(own))
        };
        let mut by_id = BTreeMap::<_, Vec<&Run>>::new();
        let indices = self.by_id.get(&id).into_iter().chain(ranges).flatten();
        for run in indices.map(|index| &self.runs[*index]).filter(is_candidate) {
            let is_range = matches!(run.id.part, Some(Part::Range { .. }));
            by_id
                .entry((is_range, &run.association.cluster, JobSelector::from(&run.id)))
                .or_default()
                .push(run);
        }
        let mut jobs: Vec<Vec<&Run>> = by_id
            .values()
            .flat_map(|runs| runs.chunk_by(|a, b| goes_on_in(a, b)))
            .map(<[_]>::to_vec)
            .collect();
        // A task's own record is newer than that of the range in which it waited.
        if id.member.is_some() {
            jobs.dedup_by(|range, task| range[0].id.member().is_none() && range[0].submit == task[0].submit);
        }
        jobs
    }
}

/// A job that is named after another run is not this one's. One that is named after no run may have been renamed.
fn keep_of_its_run(jobs: &mut Vec<Vec<&Run>>, submission: &Submission) {
    let Some(own) = submission.run_id.as_deref().filter(|_| !submission.is_resumed) else { return };
    let is_named = jobs.iter().any(|job| job[0].name().and_then(workflow_run) == Some(own));
    jobs.retain(|job| job[0].name().and_then(workflow_run) == is_named.then_some(own));
}

/// Where the ids that only one cluster has are all of the same, the workflow ran there.
fn keep_of_its_cluster(candidates: &mut [Vec<Vec<&Run>>]) {
    let mut certain = BTreeSet::from_iter(candidates.iter().filter_map(|jobs| only_cluster(jobs)));
    if let Some(own) = certain.pop_first().filter(|_| certain.is_empty()) {
        let is_there = |job: &Vec<&Run>| job[0].association.cluster == *own;
        for jobs in candidates.iter_mut().filter(|jobs| jobs.iter().any(is_there)) {
            jobs.retain(is_there);
        }
    }
}

fn only_cluster<'a>(jobs: &[Vec<&'a Run>]) -> Option<&'a Option<Text>> {
    let first = &jobs.first()?[0].association.cluster;
    jobs.iter().all(|job| job[0].association.cluster == *first).then_some(first)
}

fn goes_on_in(earlier: &Run, later: &Run) -> bool {
    later.attempt > earlier.attempt || matches!(earlier.state(), Some(State::Requeued | State::Resizing))
}

/// A requeue gives a job a later submit time, and the source may hold only its last run.
fn is_of_its_time(run: &Run, submission: &Submission, log_end: Option<Timestamp>) -> bool {
    if let Some((submit, logged)) = run.submit.zip(submission.yearless_time) {
        let nearest = logged.nearest(submit, &TimeZone::UTC);
        return nearest.is_some_and(|logged| (submit.0 - logged.0).abs() <= SLACK_SECONDS);
    }
    let (Some(submit), Some(logged), Some(log_end)) = (run.submit, submission.time, log_end) else {
        return true;
    };
    let earliest = if submission.is_resumed { run.active_until().unwrap_or(submit) } else { submit };
    let slack = if submission.is_resumed { 15 * SLACK_SECONDS } else { SLACK_SECONDS };
    earliest.0 >= logged.0 - slack && submit.0 <= log_end.0 + SLACK_SECONDS
}

/// A task that waits in a range is shown under its own id.
fn as_submitted(run: &Run, id: &JobId) -> Run {
    let waits_in_range = id.member().is_some() && run.id.member().is_none();
    Run { id: if waits_in_range { id } else { &run.id }.clone(), ..run.clone() }
}
