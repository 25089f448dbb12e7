//! What a workflow's jobs add up to, for each rule and in all.

use std::collections::BTreeMap;

use sledger_model::{
    merge::sum,
    run::Run,
    table::{Column, Value},
    totals::Totals,
};
use sledger_record::{Bytes, Seconds, Text, Timestamp};

use super::WorkflowJob;
use crate::{job::unused, stats::Distribution};

pub struct RuleSummary {
    pub rule: Option<Text>,
    pub summary: Summary,
}

/// The rules with the most CPU hours first.
pub fn by_rule(jobs: &[WorkflowJob]) -> Vec<RuleSummary> {
    let mut rules = BTreeMap::<_, Vec<_>>::new();
    for job in jobs {
        rules.entry(job.submission.rule.clone()).or_default().push(job);
    }
    let mut rules: Vec<_> =
        rules.into_iter().map(|(rule, jobs)| RuleSummary { rule, summary: Summary::of(jobs) }).collect();
    let hours = |rule: &RuleSummary| rule.summary.totals.cpu_hours().unwrap_or(0.0);
    rules.sort_by(|a, b| hours(b).total_cmp(&hours(a)));
    rules
}

pub struct Summary {
    pub jobs: u64,
    pub failed: u64,
    pub unknown: u64,
    pub totals: Totals,
    pub first_submit: Option<Timestamp>,
    /// Or the last moment known, while jobs go on.
    pub last_end: Option<Timestamp>,
    pub total_wait: Option<Seconds>,
    pub wait: Option<Distribution>,
    pub elapsed: Option<Distribution>,
    pub peak_memory: Option<Distribution>,
    pub largest_request: Option<Bytes>,
    /// What the failed jobs held.
    pub lost: Totals,
    /// What the other jobs held and did not use.
    pub idle_cpu_hours: Option<f64>,
    pub idle_gpu_hours: Option<f64>,
    pub idle_memory_gib_hours: Option<f64>,
}

impl Summary {
    pub fn of<'a>(jobs: impl IntoIterator<Item = &'a WorkflowJob>) -> Self {
        let jobs: Vec<&WorkflowJob> = jobs.into_iter().collect();
        let runs = || jobs.iter().filter_map(|job| job.run.as_ref());
        let runs_where = |failed: bool| {
            jobs.iter().filter(move |job| job.has_failed() == failed).filter_map(|job| job.run.as_ref())
        };
        let totals = |runs: &mut dyn Iterator<Item = &Run>| {
            let mut totals = Totals::default();
            runs.for_each(|run| totals.add(run));
            totals
        };
        let distribution = |figure: fn(&Run) -> Option<u64>| {
            Distribution::of(
                &mut runs().filter(|run| !run.never_started()).filter_map(figure).collect::<Vec<_>>(),
            )
        };
        let idle = || runs_where(false).map(unused);
        Self {
            jobs: jobs.len() as u64,
            failed: jobs.iter().filter(|job| job.has_failed()).count() as u64,
            unknown: (jobs.len() - runs().count()) as u64,
            totals: totals(&mut runs()),
            first_submit: runs().filter_map(Run::first_seen).min(),
            last_end: runs().filter_map(Run::last_seen).max(),
            total_wait: sum(runs().map(Run::wait)),
            wait: distribution(|run| Some(run.wait()?.0)),
            elapsed: distribution(|run| Some(run.elapsed()?.0)),
            peak_memory: distribution(|run| Some(run.usage.peak_memory?.0)),
            largest_request: runs().filter_map(Run::memory).max(),
            lost: totals(&mut runs_where(true)),
            idle_cpu_hours: sum(idle().map(|idle| idle.cpu_hours)),
            idle_gpu_hours: sum(idle().map(|idle| idle.gpu_hours)),
            idle_memory_gib_hours: sum(idle().map(|idle| idle.memory_gib_hours)),
        }
    }

    pub fn wall_time(&self) -> Option<Seconds> {
        self.last_end?.since(self.first_submit?)
    }

    pub fn columns() -> Vec<Column<Self>> {
        let column = Column::<Self>::new;
        fn seconds(figure: Option<f64>) -> Value<'static> {
            figure.map_or(Value::Unknown, Value::Seconds)
        }
        fn bytes(figure: Option<f64>) -> Value<'static> {
            figure.map(|size| Bytes(size.round() as u64)).into()
        }
        vec![
            column("jobs", "JOBS", |all| all.jobs.into()),
            column("failed", "FAILED", |all| all.failed.into()),
            column("unknown", "UNKNOWN", |all| all.unknown.into()),
            column("cpu_hours", "CPU H", |all| all.totals.cpu_hours().into()),
            column("cpu_used_hours", "CPU H USED", |all| all.totals.cpu_used_hours().into()),
            column("gpu_hours", "GPU H", |all| all.totals.gpu_hours().into()),
            column("cpu_efficiency", "CPU%", |all| Value::fraction(all.totals.cpu_efficiency())),
            column("mem_efficiency", "MEM%", |all| Value::fraction(all.totals.memory_efficiency())),
            column("median_peak_mem_bytes", "MEDIAN MEM", |all| {
                bytes(all.peak_memory.map(|peak| peak.median))
            }),
            column("max_peak_mem_bytes", "MAX MEM", |all| bytes(all.peak_memory.map(|peak| peak.max))),
            column("max_mem_bytes", "ASKED", |all| all.largest_request.into()),
            column("median_elapsed_s", "MEDIAN TIME", |all| seconds(all.elapsed.map(|time| time.median))),
            column("max_elapsed_s", "MAX TIME", |all| seconds(all.elapsed.map(|time| time.max))),
            column("median_wait_s", "MEDIAN WAIT", |all| seconds(all.wait.map(|wait| wait.median))),
            column("wait_s", "QUEUED", |all| all.total_wait.into()),
            column("wall_s", "WALL TIME", |all| all.wall_time().into()),
            column("failed_cpu_hours", "FAILED CPU H", |all| all.lost_hours(Totals::cpu_hours).into()),
            column("failed_gpu_hours", "FAILED GPU H", |all| all.lost_hours(Totals::gpu_hours).into()),
            column("idle_cpu_hours", "IDLE CPU H", |all| all.idle_cpu_hours.into()),
            column("idle_gpu_hours", "IDLE GPU H", |all| all.idle_gpu_hours.into()),
            column("idle_mem_gib_hours", "IDLE GiB H", |all| all.idle_memory_gib_hours.into()),
        ]
    }

    /// Zero if no job failed.
    pub fn lost_hours(&self, hours: fn(&Totals) -> Option<f64>) -> Option<f64> {
        if self.failed == 0 { hours(&self.totals).map(|_| 0.0) } else { hours(&self.lost) }
    }
}
