//! Finds a workflow's jobs: in the store, server or dump, and what that lacks in sacct.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use jiff::tz::TimeZone;
use sledger_record::{JobRecord, Text, Timestamp};

use crate::{
    cli::{selection::SelectionArgs, source::NoStore},
    import::{
        self,
        workflow::{self, Engine, Log},
    },
    model::{
        query::{Filter, JobSelector, Ledger, Viewer},
        run::Run,
        workflow::Submission,
    },
    report::workflow::{Candidates, WorkflowJob, without_log},
    store::Store,
    system::{diagnostics::warn, input},
    table::human::count,
};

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

/// The jobs in these logs. A folder stands for its newest log of one of `engines`.
pub fn from_logs(paths: &[PathBuf], engines: &[Engine], selection: &SelectionArgs) -> Result<Workflow> {
    let zone = selection.zone.zone();
    let filter = selection.filter.filter(&zone)?;
    let paths = paths
        .iter()
        .map(|path| if path.is_dir() { workflow::newest_log(path, engines) } else { Ok(path.clone()) });
    let paths = paths.collect::<Result<Vec<_>>>()?;
    let logs = paths.iter().map(|path| read_log(path, &zone)).collect::<Result<Vec<_>>>()?;
    let submissions = || logs.iter().flat_map(|log| &log.submissions);
    let resolve = |candidates: &Candidates| -> Vec<_> {
        logs.iter().flat_map(|log| candidates.resolve(&log.submissions)).collect()
    };

    let by_id = Filter {
        jobs: submissions().map(|submission| JobSelector::from(&submission.job)).collect(),
        clusters: filter.clusters.clone(),
        ..Filter::default()
    };
    let stored = Candidates::from(runs_in(open(selection, &zone)?.as_deref(), &by_id)?);
    let (mut found, mut fetched) = (resolve(&stored), Candidates::default());
    let open: Vec<&Submission> =
        submissions().zip(&found).filter(|(_, jobs)| !is_settled(jobs)).map(|(open, _)| open).collect();
    if selection.source.data.is_empty() && !open.is_empty() {
        match fetch(&open, &filter).and_then(|records| runs_of(records, &Filter::default())) {
            Ok(runs) => fetched = runs.into(),
            Err(error) => {
                warn(format_args!("{} not looked up in Slurm: {error:#}", count(open.len() as u64, "job")))
            }
        }
        for (jobs, newer) in found.iter_mut().zip(resolve(&fetched)) {
            if !is_settled(jobs) && !newer.is_empty() {
                *jobs = newer;
            }
        }
    }

    let unknown = submissions().zip(&found).filter(|(_, jobs)| jobs.is_empty()).map(|(unknown, _)| unknown);
    let (reused, missing): (Vec<_>, Vec<_>) =
        unknown.partition(|job| stored.has_id_of(job) || fetched.has_id_of(job));
    warn_of_unknown(&missing, "there is no record that you may see");
    warn_of_unknown(&reused, "the only jobs with these ids are from another time than the log");

    let jobs = submissions().zip(found).flat_map(|(submission, jobs)| {
        if jobs.is_empty() { vec![WorkflowJob::new(submission.clone(), None)] } else { jobs }
    });
    let title = paths.iter().map(|path| input::name(path)).collect::<Vec<_>>().join(", ");
    Ok(Workflow {
        engine: logs.first().context("no log was named")?.engine,
        title,
        jobs: chosen(jobs, &filter)?,
    })
}

/// The jobs that Snakemake's Slurm executor named after this run.
pub fn from_run_id(id: &str, selection: &SelectionArgs) -> Result<Workflow> {
    let zone = selection.zone.zone();
    let filter = selection.filter.filter(&zone)?;
    // `--slurm-jobname-prefix` puts a word in front.
    let by_name =
        Filter { names: vec![id.into(), format!("*_{id}").into()], since: filter.since, ..Filter::default() };
    let mut runs = runs_in(open(selection, &zone)?.as_deref(), &by_name)?;
    let mut searched = String::new();
    if selection.source.data.is_empty() {
        let now = Timestamp::now().0;
        let since = filter.since.map_or(now - NAME_SEARCH_DAYS * 86_400, |since| since.0);
        let clusters = filter.clusters.iter().map(Text::as_str).collect::<Vec<_>>().join(",");
        let options = [format!("--name={id}"), format!("--starttime=now-{}", (now - since).max(0))];
        let options =
            options.into_iter().chain((!clusters.is_empty()).then(|| format!("--clusters={clusters}")));
        match import::fetch(options).and_then(|records| runs_of(records, &by_name)) {
            Ok(fetched) => runs = union(runs, fetched),
            Err(error) if runs.is_empty() => return Err(error),
            Err(error) => warn(format_args!("jobs that have not ended may be missing: {error:#}")),
        }
        searched =
            format!(". sacct was searched {} days back; --since sets another start", (now - since) / 86_400);
    }
    if runs.is_empty() {
        bail!("no job is named {id:?}, as those of a run with this \"SLURM run ID\" would be{searched}");
    }
    let jobs = chosen(without_log(runs).into_iter(), &filter)?;
    Ok(Workflow { engine: Engine::Snakemake, title: format!("run {id}"), jobs })
}

fn read_log(path: &Path, zone: &TimeZone) -> Result<Log> {
    let log = workflow::read(input::open_text(path)?, zone).with_context(|| input::name(path))?;
    if let Some(first) = log.unreadable.first() {
        warn(format_args!(
            "{}: {} left out; {first}",
            input::name(path),
            count(log.unreadable.len() as u64, "submission")
        ));
    }
    Ok(log)
}

/// sacct can stand in for any source but a dump.
fn open(selection: &SelectionArgs, zone: &TimeZone) -> Result<Option<Box<dyn Ledger>>> {
    match selection.source.open(&selection.filter.cluster, zone) {
        Err(error) if selection.source.data.is_empty() => {
            if !error.is::<NoStore>() {
                warn(format_args!("{error:#}\nAsking sacct instead"));
            }
            Ok(None)
        }
        opened => opened.map(Some),
    }
}

fn runs_in(ledger: Option<&dyn Ledger>, filter: &Filter) -> Result<Vec<Run>> {
    let mut runs = Vec::new();
    let mut keep = |run: &Run| {
        runs.push(run.clone());
        Ok(())
    };
    ledger.map_or(Ok(()), |ledger| ledger.scan(&filter.clone().into(), &mut keep))?;
    Ok(runs)
}

fn runs_of(records: Vec<JobRecord>, filter: &Filter) -> Result<Vec<Run>> {
    let store = Store::temporary()?;
    let mut batch = store.batch()?;
    batch.add_all(records.into_iter().map(Into::into).collect())?;
    batch.commit()?;
    runs_in(Some(&store.view(Viewer::Admin)), filter)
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

/// One call for each cluster.
fn fetch(submissions: &[&Submission], filter: &Filter) -> Result<Vec<JobRecord>> {
    let default = if let [only] = filter.clusters.as_slice() { Some(only.as_str()) } else { None };
    let mut clusters = BTreeMap::<_, BTreeSet<_>>::new();
    for submission in submissions {
        // An array's own id finds all its tasks, also those that have not started.
        let id = JobSelector { lead: submission.job.lead(), member: None };
        clusters.entry(submission.cluster.as_deref().or(default)).or_default().insert(id);
    }
    let mut records = Vec::new();
    for (cluster, ids) in clusters {
        records.extend(import::fetch_jobs(&Vec::from_iter(ids), cluster)?);
    }
    Ok(records)
}

/// The stored runs that are over, and sacct's account of all others.
fn union(stored: Vec<Run>, fetched: Vec<Run>) -> Vec<Run> {
    let keyed = |run: Run| ((run.submit, JobSelector::from(&run.id)), run);
    let mut runs: BTreeMap<_, _> = fetched.into_iter().map(keyed).collect();
    runs.extend(stored.into_iter().filter(is_over).map(keyed));
    runs.into_values().collect()
}

fn warn_of_unknown(submissions: &[&Submission], cause: &str) {
    let ids: Vec<String> =
        submissions.iter().take(IDS_LISTED).map(|submission| submission.job.to_string()).collect();
    if !ids.is_empty() {
        let more = if submissions.len() > ids.len() { ", ..." } else { "" };
        warn(format_args!(
            "{} unknown ({}{more}): {cause}",
            count(submissions.len() as u64, "job"),
            ids.join(", ")
        ));
    }
}

/// Applies the filters. A run that two logs name, as when it was resumed, counts once.
fn chosen(jobs: impl Iterator<Item = WorkflowJob>, filter: &Filter) -> Result<Vec<WorkflowJob>> {
    let filter = Filter { clusters: Vec::new(), ..filter.clone() };
    let (passes, mut seen) = (filter.run_test(), BTreeSet::new());
    let is_chosen = |job: &WorkflowJob| {
        let unknown = Run { id: job.submission.job.clone(), ..Run::default() };
        let run = job.run.as_ref().unwrap_or(&unknown);
        let cluster = run.association.cluster.as_ref().or(job.submission.cluster.as_ref());
        filter.admits(&run.association)
            && passes(run)
            && seen.insert((cluster.cloned(), run.id.clone(), run.submit))
    };
    let jobs: Vec<WorkflowJob> = jobs.filter(is_chosen).collect();
    if jobs.is_empty() {
        bail!("none of the workflow's jobs matches the filters");
    }
    Ok(jobs)
}
