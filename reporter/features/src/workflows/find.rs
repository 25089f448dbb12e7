//! Finds a workflow's jobs: in the store, server or dump, and what that lacks in sacct.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Context, Result, bail};
use sledger_columns::RunTest;
use sledger_model::{
    answer::{Caveat, Caveats},
    inquiry::Inquiry,
    job_limits::SiteLimits,
    query::{Filter, JobSelector},
    run::Run,
    table::human::count,
    workflow::{Accounting, Engine, Log, Submission},
};
use sledger_record::{Text, Timestamp};
use sledger_site::{diagnostics::remark, settings};

use super::{Candidates, WorkflowJob, without_log};
use crate::{advice::remark_on_hidden_runs, selection::with_tree};

/// How far back sacct is searched for a run's name, unless --since says.
const NAME_SEARCH_DAYS: i64 = 90;
const IDS_LISTED: usize = 10;

pub struct Workflow {
    pub engine: Engine,
    /// The logs that were read, or the run's id.
    pub title: String,
    /// In the order of submission. The filters have been applied.
    pub jobs: Vec<WorkflowJob>,
}

pub struct ForAdvice {
    pub workflow: Workflow,
    /// `None` if it is the workflow's jobs.
    evidence: Option<Vec<WorkflowJob>>,
    pub limits: SiteLimits,
}

impl ForAdvice {
    /// The jobs that the advice rests on.
    pub fn evidence(&self) -> &[WorkflowJob] {
        self.evidence.as_ref().unwrap_or(&self.workflow.jobs)
    }
}

pub struct Sources<'a> {
    pub inquiry: Option<Inquiry<'a>>,
    pub caveats: &'a Caveats,
    /// Absent if the ledger is a dump, which may be another cluster's.
    pub accounting: Option<&'a dyn Accounting>,
}

impl Sources<'_> {
    pub fn jobs_in(&self, logs: &[Log], filter: &Filter) -> Result<Workflow> {
        self.caveats.extend(logs.iter().flat_map(|log| log.caveats.clone()));
        let submissions = || logs.iter().flat_map(|log| &log.submissions);
        let resolve = |candidates: &Candidates| -> Vec<_> {
            logs.iter().flat_map(|log| candidates.resolve(&log.submissions)).collect()
        };

        let by_id = Filter {
            jobs: submissions()
                .filter(|it| it.foreign_id.is_none())
                .map(|it| JobSelector::from(&it.job))
                .collect(),
            clusters: filter.clusters.clone(),
            ..Filter::default()
        };
        let began = submissions().filter_map(|submission| submission.time).min();
        let stored = if by_id.jobs.is_empty() { Vec::new() } else { self.stored(&by_id, began)? };
        let stored = Candidates::from(stored);
        let (mut found, mut fetched) = (resolve(&stored), Candidates::default());
        let open: Vec<&Submission> = submissions()
            .zip(&found)
            .filter(|(it, jobs)| it.foreign_id.is_none() && !is_settled(jobs))
            .map(|(open, _)| open)
            .collect();
        if let Some(accounting) = self.accounting.filter(|_| !open.is_empty()) {
            let why = if self.inquiry.is_some() {
                "which the store lacks or has as unfinished"
            } else {
                "as there is no store to read"
            };
            remark(format_args!("asking sacct for {}, {why}", count(open.len() as u64, "job")));
            match accounting.runs_of(&open, &filter.clusters) {
                Ok(runs) => fetched = runs.into(),
                Err(error) => self.caveats.add(Caveat::Unavailable(format!(
                    "{} not looked up in Slurm: {error:#}",
                    count(open.len() as u64, "job")
                ))),
            }
            for (jobs, newer) in found.iter_mut().zip(resolve(&fetched)) {
                if !is_settled(jobs) && !newer.is_empty() {
                    *jobs = newer;
                }
            }
        }

        let unknown =
            submissions().zip(&found).filter(|(_, jobs)| jobs.is_empty()).map(|(unknown, _)| unknown);
        let (from_trace, unknown): (Vec<_>, Vec<_>) = unknown.partition(|job| job.own_run.is_some());
        if !from_trace.is_empty() {
            let jobs = count(from_trace.len() as u64, "job");
            self.caveats.add(Caveat::Remark(format!(
                "the figures of {jobs} are the trace's own, as Slurm has no record"
            )));
        }
        let (reused, missing): (Vec<_>, Vec<_>) =
            unknown.into_iter().partition(|job| stored.has_id_of(job) || fetched.has_id_of(job));
        note_ids(self.caveats, &missing, "unknown", "there is no record that you may see");
        note_ids(
            self.caveats,
            &reused,
            "unknown",
            "the only jobs with these ids are from another time than the log, or of another workflow run",
        );
        let guessed = submissions().zip(&found).filter(|(_, jobs)| jobs.iter().any(|job| job.is_guess));
        note_ids(
            self.caveats,
            &Vec::from_iter(guessed.map(|(submission, _)| submission)),
            "uncertain",
            "several jobs have had the id, and the log does not tell which is meant. The likeliest is shown",
        );

        let jobs = submissions().zip(found).flat_map(|(submission, jobs)| {
            if jobs.is_empty() { vec![WorkflowJob::new(submission.clone(), None)] } else { jobs }
        });
        let title = logs.iter().map(|log| log.name.as_str()).collect::<Vec<_>>().join(", ");
        Ok(Workflow {
            engine: logs.first().context("no log was named")?.engine,
            title,
            jobs: chosen(jobs, filter, self)?,
        })
    }

    /// The filter's start chooses the rules, and hides none of their earlier jobs. No filter hides a job that is
    /// unknown or not over, since that one may need the most.
    pub fn for_advice(&self, logs: &[Log], filter: &Filter) -> Result<ForAdvice> {
        let of_clusters = Filter { clusters: filter.clusters.clone(), ..Filter::default() };
        let (mut workflow, limits) = (self.jobs_in(logs, &of_clusters)?, self.limits()?);
        if *filter == of_clusters {
            return Ok(ForAdvice { workflow, evidence: None, limits });
        }
        remark_on_hidden_runs(self.caveats, filter);
        let (all, mut evidence) = (std::mem::take(&mut workflow.jobs), Vec::new());
        workflow.jobs = chosen(all.iter().cloned(), filter, self)?;
        let rules = BTreeSet::from_iter(workflow.jobs.iter().map(|job| job.submission.rule.clone()));
        let from_the_first = self.of_jobs(&Filter { since: None, ..filter.clone() })?;
        let test = RunTest::new(&from_the_first)?;
        for job in all.into_iter().filter(|job| rules.contains(&job.submission.rule)) {
            let ended = job.run.as_ref().filter(|run| run.outcome.is_finished());
            if ended.map_or(Ok(true), |run| test.passes(run))? {
                evidence.push(job);
            }
        }
        Ok(ForAdvice { workflow, evidence: Some(evidence), limits })
    }

    /// For the jobs that were found, which are of its clusters already.
    fn of_jobs(&self, filter: &Filter) -> Result<Filter> {
        with_tree(
            Filter { clusters: Vec::new(), ..filter.clone() },
            || self.inquiry.map_or_else(|| settings::tree().map(Arc::new), Inquiry::tree),
            self.caveats,
        )
    }

    /// The jobs that Snakemake's Slurm executor named after this run.
    pub fn jobs_of_run(&self, id: &str, filter: &Filter) -> Result<Workflow> {
        let by_name = Filter { names: named_after_run(id), since: filter.since, ..Filter::default() };
        let mut runs = self.stored(&by_name, None)?;
        let mut searched = String::new();
        if let Some(accounting) = self.accounting {
            let now = Timestamp::now().0;
            let since = filter.since.map_or(now - NAME_SEARCH_DAYS * 86_400, |since| since.0);
            remark("asking sacct for the run's jobs, as a store may lack some");
            match accounting.runs_named(
                id,
                Timestamp(since),
                &Filter { clusters: filter.clusters.clone(), ..by_name },
            ) {
                Ok(fetched) => runs = union(runs, fetched),
                Err(error) if runs.is_empty() => return Err(error),
                Err(error) => self
                    .caveats
                    .add(Caveat::Unavailable(format!("jobs that have not ended may be missing: {error:#}"))),
            }
            searched = format!(
                ". sacct was searched {} days back; --since sets another start",
                (now - since) / 86_400
            );
        }
        if runs.is_empty() {
            bail!("no job is named {id:?}, as those of a run with this \"SLURM run ID\" would be{searched}");
        }
        let jobs = chosen(without_log(runs).into_iter(), filter, self)?;
        Ok(Workflow { engine: Engine::Snakemake, title: format!("run {id}"), jobs })
    }

    pub fn limits(&self) -> Result<SiteLimits> {
        let of_slurm = || SiteLimits::read(&self.accounting.map_or(Vec::new(), Accounting::limits));
        self.inquiry.map_or_else(of_slurm, SiteLimits::ask)
    }

    fn stored(&self, filter: &Filter, logged: Option<Timestamp>) -> Result<Vec<Run>> {
        let Some(inquiry) = self.inquiry else { return Ok(Vec::new()) };
        let (runs, mut caveats) = inquiry.apart(|inquiry| inquiry.runs(&filter.clone().into()))?.into_parts();
        // No pruning took a part of a workflow that began after it.
        let began = runs.first().and_then(Run::first_seen).into_iter().chain(logged).min();
        caveats.retain(|caveat| !matches!(caveat, Caveat::Pruned(before) if began >= Some(*before)));
        self.caveats.extend(caveats);
        Ok(runs)
    }
}

/// The patterns for the names of a Snakemake run's jobs. `--slurm-jobname-prefix` puts a word in front.
pub fn named_after_run(id: &str) -> Vec<Text> {
    vec![id.into(), format!("*_{id}").into()]
}

fn is_over(run: &Run) -> bool {
    run.is_from_slurm() && run.outcome.is_finished()
}

/// Whether sacct could say no more of a submission.
fn is_settled(jobs: &[WorkflowJob]) -> bool {
    let last = jobs.last().and_then(|job| job.run.as_ref());
    last.is_some_and(|run| run.state() != Some(sledger_record::State::Requeued))
        && jobs.iter().all(|job| job.run.as_ref().is_some_and(is_over))
}

/// The stored runs that are over, and sacct's account of all others.
fn union(stored: Vec<Run>, fetched: Vec<Run>) -> Vec<Run> {
    let keyed = |run: Run| ((run.submit, JobSelector::from(&run.id)), run);
    let mut runs: BTreeMap<_, _> = fetched.into_iter().map(keyed).collect();
    runs.extend(stored.into_iter().filter(is_over).map(keyed));
    runs.into_values().collect()
}

fn note_ids(caveats: &Caveats, submissions: &[&Submission], what: &str, cause: &str) {
    let ids: Vec<String> =
        submissions.iter().take(IDS_LISTED).map(|submission| submission.job.to_string()).collect();
    if !ids.is_empty() {
        let more = if submissions.len() > ids.len() { ", ..." } else { "" };
        caveats.add(Caveat::Unknown(format!(
            "{} {what} ({}{more}): {cause}",
            count(submissions.len() as u64, "job"),
            ids.join(", ")
        )));
    }
}

/// Applies the filters. A run that two logs name, as when it was resumed, counts once.
fn chosen(
    jobs: impl Iterator<Item = WorkflowJob>,
    filter: &Filter,
    sources: &Sources,
) -> Result<Vec<WorkflowJob>> {
    let filter = sources.of_jobs(filter)?;
    let (test, mut seen, mut chosen) = (RunTest::new(&filter)?, BTreeSet::new(), Vec::new());
    for job in jobs {
        let unknown = Run { id: job.submission.job.clone(), ..Run::default() };
        let run = job.run.as_ref().unwrap_or(&unknown);
        let cluster = run.association.cluster.as_ref().or(job.submission.cluster.as_ref());
        if test.passes(run)? && seen.insert((cluster.cloned(), run.id.clone(), run.submit)) {
            chosen.push(job);
        }
    }
    if chosen.is_empty() {
        bail!(crate::question::NothingToShow("none of the workflow's jobs matches the filters".into()));
    }
    Ok(chosen)
}
