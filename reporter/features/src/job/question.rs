//! `sledger job`

use std::{collections::BTreeSet, io::Write, str::FromStr, sync::Arc};

use anyhow::{Result, bail, ensure};
use sledger_draw::{
    Format, Style,
    html::links::shell_word,
    plot::{Figure, PlotOptions},
};
use sledger_model::{
    answer::Caveat,
    books::tariff::Tariff,
    query::{Filter, JobSelector, Query},
    run::{Mark, Run, RunDetail},
    table::human,
};
use sledger_site::diagnostics::WrongUsage;

use super::{
    columns,
    lists::{self, EachDetail},
    timeline_plot,
};
use crate::{
    books::{priced, tariff_or_none},
    jobs::arrays::{self, Array},
    selection::Selection,
};

/// Show one job in full: its runs, steps and nodes, and what it left unused
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sledger job 1234
  sledger job last
  sbatch --array=$(sledger job 400 --failed-tasks) sweep.sh
  sledger job 1234 --plot use.png
  sledger job 400_1 --format json
  sledger job 1234 --steps --format csv
  sledger job 1234 --timeline --format csv")]
pub struct Question {
    /// The job: 1234, an array task such as 400_1, a component such as 500+1, or `last` for your newest
    /// [default: the job that this runs in]
    #[arg(value_name = "ID", value_delimiter = ',')]
    pub ids: Vec<Named>,
    /// Only print an array's failed tasks, as 3,17,40-42. If there are none, print a word that sbatch refuses, and fail
    #[arg(long, conflicts_with_all = ["steps", "nodes", "timeline"])]
    pub failed_tasks: bool,
    /// Only list the steps
    #[arg(long)]
    steps: bool,
    /// Only list what each node measured for each step
    #[arg(long, conflicts_with = "steps")]
    nodes: bool,
    /// Only list the samples: what each step used on each node, over time
    #[arg(long, conflicts_with_all = ["steps", "nodes"])]
    timeline: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Named {
    /// Every job that has had the id.
    Id(JobSelector),
    /// The newest job that the filter selects, of those with this id if there is one. The front end says who "me" is.
    Newest(Option<JobSelector>),
}

impl FromStr for Named {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("last") {
            return Ok(Self::Newest(None));
        }
        text.parse().map(Self::Id).map_err(|error| {
            format!("{error}. To find a job by its name, run: sledger jobs --search {}", shell_word(text))
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("no task of array {0} has failed")]
pub struct NoFailedTask(u32);

/// The same for a job that is hidden as for one that never was.
#[derive(Debug, thiserror::Error)]
#[error(
    "no job {0} is recorded that you may see. A new job shows within a minute, unless only `sledger import` fills \
     this store: then run that"
)]
pub struct NoSuchJob(pub String);

impl Question {
    /// Narrows the selection to the jobs that are named, and gives their ids.
    fn narrow(&self, selection: &mut Selection) -> Result<Vec<JobSelector>> {
        let [Named::Newest(id)] = self.ids[..] else {
            let ids =
                self.ids.iter().filter_map(|named| if let Named::Id(id) = named { Some(*id) } else { None });
            selection.filter.jobs.extend(ids.clone());
            return Ok(ids.collect());
        };
        selection.filter.jobs.extend(id);
        let newest = Query { newest_first: true, limit: Some(1), ..selection.filter.clone().into() };
        let Some(run) = selection.inquiry.runs(&newest)?.pop() else {
            bail!(NoSuchJob(id.map_or("of yours".into(), |id| id.to_string())));
        };
        let (own, filter) = (arrays::around(selection.inquiry, &run)?.filter(), &mut selection.filter);
        filter.jobs = id.map_or(own.jobs, |id| [id].into());
        (filter.clusters, filter.users) = (own.clusters, own.users);
        filter.conditions.extend(own.conditions);
        Ok(filter.jobs.iter().copied().collect())
    }

    /// Fails unless some job is found. With `keep`, it gives their runs.
    fn find<'a>(&self, selection: &Selection<'a>, keep: bool) -> Result<(Selection<'a>, Vec<Run>)> {
        let (mut selection, mut kept, mut unsampled) = (selection.clone(), Vec::new(), 0);
        let mut missing = self.narrow(&mut selection)?;
        let runs = selection.scan(|run| {
            missing.retain(|id| !id.selects(&run.id));
            unsampled += u64::from(self.timeline && !run.marks.has(Mark::FromNodes));
            kept.extend(keep.then(|| run.clone()));
            Ok(())
        })?;
        let missing = Vec::from_iter(missing.iter().map(ToString::to_string)).join(", ");
        ensure!(runs > 0, NoSuchJob(missing));
        ensure!(unsampled < runs, "there is no timeline: only the SPANK plugin records one");
        let caveats = [
            (!missing.is_empty()).then(|| format!("no job {missing} is recorded that you may see")),
            (unsampled > 0)
                .then(|| format!("{unsampled} of {runs} runs have no samples from the SPANK plugin")),
        ];
        selection.inquiry.caveats.extend(caveats.into_iter().flatten().map(Caveat::Unknown));
        Ok((selection, kept))
    }

    /// Of a requeued job, the last run.
    pub fn plot(&self, selection: &Selection, options: &PlotOptions) -> Result<Figure> {
        let (selection, runs) = self.find(selection, true)?;
        if runs.iter().any(|run| run.id != runs[0].id) {
            bail!(WrongUsage(format!("--plot draws one job, task or component, such as {}", runs[0].id)));
        }
        let mut last = RunDetail::default();
        selection.inquiry.scan_details(&selection.filter.clone().into(), &mut |detail| {
            last = detail;
            Ok(())
        })?;
        timeline_plot::figure(&last, &selection.zone, options)
    }
}

impl crate::question::Question for Question {
    const COMMAND: &str = "job";

    fn check(&self, _: &Filter) -> Result<()> {
        let mistake = match self.ids[..] {
            [] => "no job is named, and this does not run inside one: give an id, or try `sledger job last`",
            [_] => return Ok(()),
            _ if self.failed_tasks => "--failed-tasks takes one array",
            _ if self.ids.contains(&Named::Newest(None)) => "`last` cannot stand with other ids",
            _ => return Ok(()),
        };
        bail!(WrongUsage(mistake.into()))
    }

    fn write(&self, selection: &Selection, style: &Style, out: impl Write) -> Result<()> {
        let is_picky = picks_tasks(&selection.filter);
        let is_of_parts = self.steps || self.nodes || self.timeline;
        let tariff = if is_of_parts { Arc::default() } else { tariff_or_none(selection.inquiry) };
        let (selection, runs) =
            self.find(selection, self.failed_tasks || (style.is_table() && !is_of_parts))?;
        if self.failed_tasks {
            return write_failed_tasks(out, &selection, &runs, &tariff, style);
        }
        let query = Query::from(selection.filter.clone());
        let each: EachDetail = &|visit| {
            selection.inquiry.scan_details(&query, &mut |detail| {
                visit(RunDetail { run: priced(&detail.run, &tariff)?, ..detail })
            })
        };
        match style.format {
            _ if self.steps => lists::write_steps(out, each, style),
            _ if self.nodes => lists::write_nodes(out, each, style),
            _ if self.timeline => lists::write_samples(out, each, style),
            Format::Table => {
                if let Some(run) = of_whole_array(&selection.filter, &runs).filter(|_| !is_picky) {
                    let array = arrays::around(selection.inquiry, run)?;
                    remark_on_namesakes(&selection, &array, &runs);
                    return lists::write_array(out, selection.inquiry, (&array, run), &tariff, style);
                }
                let runs: Result<Vec<_>> = runs.into_iter().map(|run| priced(&run, &tariff)).collect();
                lists::write_pages(out, selection.inquiry, each, &runs?, style)
            }
            Format::Json => lists::write_nested(out, each, style),
            Format::Csv | Format::Tsv | Format::Markdown => {
                let columns = columns();
                let mut rows = style.rows(out, columns.iter().map(|column| column.heading))?;
                selection.scan(|run| {
                    let run = priced(run, &tariff)?;
                    Ok(rows.write(columns.iter().map(|column| column.of(&run)))?)
                })?;
                Ok(rows.finish()?)
            }
        }
    }
}

/// Whether it may select some of an array's tasks, and not others.
fn picks_tasks(filter: &Filter) -> bool {
    !(filter.states.is_empty()
        && filter.conditions.is_empty()
        && filter.nodes.is_empty()
        && filter.at.is_none())
}

/// The newest run, if the filter names its array and nothing else.
fn of_whole_array<'a>(filter: &Filter, runs: &'a [Run]) -> Option<&'a Run> {
    let whole = |run: &Run| JobSelector { lead: run.id.lead(), member: None };
    runs.last().filter(|run| arrays::is_task(run) && filter.jobs == [whole(run)].into())
}

/// `runs` are those selected. A task's last state is looked up without the filter, which could hide its last run.
fn write_failed_tasks(
    mut out: impl Write,
    selection: &Selection,
    runs: &[Run],
    tariff: &Tariff,
    style: &Style,
) -> Result<()> {
    let Some(newest) = runs.last().filter(|run| arrays::is_task(run)) else {
        bail!("--failed-tasks takes an array, and the newest job with this id is not one");
    };
    let array = arrays::around(selection.inquiry, newest)?;
    remark_on_namesakes(selection, &array, runs);
    if array.goes_on {
        selection.add_caveat(Caveat::Remark("the array has not ended, so more tasks may fail".into()));
    }
    let key = |run: &Run| (run.id.member(), run.first_seen());
    let selected = BTreeSet::from_iter(runs.iter().filter(|run| array.may_own(run)).map(key));
    let mut failed = array.last_runs_of_failed_tasks(selection.inquiry, &array.filter(), usize::MAX)?;
    failed.retain(|run| selected.contains(&key(run)));
    if !style.is_table() {
        let failed: Result<Vec<_>> = failed.iter().map(|run| priced(run, tariff)).collect();
        return Ok(style.write(out, &columns(), &failed?)?);
    }
    let tasks = BTreeSet::from_iter(failed.iter().flat_map(|run| array.failed_tasks_of(run)));
    ensure!(!tasks.is_empty(), NoFailedTask(newest.id.lead()));
    writeln!(out, "{}", arrays::task_list(&Vec::from_iter(tasks)))?;
    Ok(out.flush()?)
}

/// Slurm gives an id out again. An answer about one array says so if `runs` has others too.
fn remark_on_namesakes(selection: &Selection, array: &Array, runs: &[Run]) {
    if runs.iter().any(|run| !array.may_own(run) || run.first_seen() < array.first_seen) {
        let when = array
            .first_seen
            .map_or(String::new(), |time| format!(", of {}", human::time(time, &selection.zone)));
        selection.add_caveat(Caveat::Remark(format!(
            "several jobs have had this id, and this is the newest{when}; -E, -u or --cluster chooses another"
        )));
    }
}
