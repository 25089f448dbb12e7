//! `sledger job`

use std::{io::Write, str::FromStr, sync::Arc};

use anyhow::{Result, bail, ensure};
use sledger_draw::{
    Format, Style,
    html::links::shell_word,
    plot::{Figure, PlotOptions},
};
use sledger_model::{
    answer::Caveat,
    key::Key,
    query::{Filter, JobSelector, Query},
    run::{Mark, Run, RunDetail},
    table::human,
};
use sledger_record::Text;
use sledger_site::diagnostics::WrongUsage;

use super::{
    array, columns, compare,
    lists::{self, EachDetail},
    timeline_plot,
};
use crate::{
    books::{priced, tariff_or_none},
    jobs::arrays,
    question::NothingToShow,
    selection::Selection,
};

/// Show one job in full: its runs, steps and nodes, and what it left unused
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sledger job 1234
  sledger job last
  sbatch --array=$(sledger job 400 --failed-tasks) sweep.sh
  sledger job 1234 --plot use.png
  sledger job 1234 --programs
  sledger job 1234 --compare
  sledger job 400_1 --format json
  sledger job 1234 --steps --format csv
  sledger job 1234 --timeline --format csv")]
pub struct Question {
    /// The job: 1234, an array task such as 400_1, a component such as 500+1, or `last` for your newest
    /// [default: the job that this runs in]
    #[arg(value_name = "ID", value_delimiter = ',')]
    pub ids: Vec<Named>,
    /// Only print an array's failed tasks, as 3,17,40-42. If there are none, print a word that sbatch refuses, and fail
    #[arg(long, group = "part")]
    pub failed_tasks: bool,
    /// Only list the steps
    #[arg(long, group = "part")]
    steps: bool,
    /// Only list what each node measured for each step
    #[arg(long, group = "part")]
    nodes: bool,
    /// Only list the samples: what each step used on each node, over time
    #[arg(long, group = "part")]
    timeline: bool,
    /// Only list the programs that took the most CPU time or memory
    #[arg(long, group = "part")]
    programs: bool,
    /// Only list the GPUs, a row for each card
    #[arg(long, group = "part")]
    gpus: bool,
    /// Set it beside another job, or beside the usual earlier ones of its name, and say what differs
    #[arg(long, value_name = "OTHER", group = "part", num_args = 0..=1, default_missing_value = "usual")]
    compare: Option<Other>,
}

/// `None` for the usual runs.
#[derive(Clone, Copy)]
struct Other(Option<JobSelector>);

impl FromStr for Other {
    type Err = <JobSelector as FromStr>::Err;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        (text != "usual").then(|| text.parse()).transpose().map(Self)
    }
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
        let Some(run) = newest_run(selection)? else {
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
            unsampled +=
                u64::from((self.timeline || self.programs || self.gpus) && !run.marks.has(Mark::FromNodes));
            kept.extend(keep.then(|| run.clone()));
            Ok(())
        })?;
        let missing = Vec::from_iter(missing.iter().map(ToString::to_string)).join(", ");
        ensure!(runs > 0, NoSuchJob(missing));
        ensure!(
            unsampled < runs || !self.timeline,
            NothingToShow("there is no timeline: only the SPANK plugin records one".into())
        );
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
        last_of_one_job(&selection, &runs, "--plot draws")?;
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
        if let Some(Other(other)) = self.compare {
            let (selection, runs) = self.find(selection, true)?;
            return compare::write(
                out,
                selection.inquiry,
                last_of_one_job(&selection, &runs, "--compare takes")?,
                other,
                style,
            );
        }
        let is_picky = picks_tasks(&selection.filter);
        let is_of_parts = self.steps || self.nodes || self.timeline || self.programs || self.gpus;
        let tariff = if is_of_parts { Arc::default() } else { tariff_or_none(selection.inquiry) };
        if self.failed_tasks || (style.is_table() && !is_of_parts && !is_picky) {
            let mut selection = selection.clone();
            self.narrow(&mut selection)?;
            match newest_run(&selection)? {
                Some(run) if self.failed_tasks => {
                    return array::write_failed_tasks(out, &selection, &run, &tariff, style);
                }
                Some(run) if is_whole_array(&selection.filter, &run) => {
                    return array::write_summary(out, &selection, &run, &tariff, style);
                }
                _ => {}
            }
        }
        let (selection, runs) = self.find(selection, style.is_table() && !is_of_parts)?;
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
            _ if self.programs => lists::write_programs(out, each, style),
            _ if self.gpus => lists::write_cards(out, each, style),
            Format::Table => {
                if runs.iter().any(|run| run.id.lead() == runs[0].id.lead() && whose(run) != whose(&runs[0]))
                {
                    selection.add_caveat(Caveat::Remark(
                        "several jobs have had this id, and all are shown; -u or --cluster chooses one"
                            .into(),
                    ));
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

/// `runs` is not empty.
fn last_of_one_job<'a>(
    selection: &Selection,
    runs: &'a [Run],
    option_takes: &str,
) -> Result<&'a Run, WrongUsage> {
    let first = &runs[0].id;
    let last = runs.last().filter(|_| runs.iter().all(|run| run.id == *first));
    let last = last
        .ok_or_else(|| WrongUsage(format!("{option_takes} one job, task or component, such as {first}")))?;
    if runs.iter().any(|run| whose(run) != whose(last)) {
        let [user, cluster] = whose(last).map(|it| it.unwrap_or(human::UNKNOWN.into()));
        selection.add_caveat(Caveat::Remark(format!(
            "several jobs have had this id, and this is that of {user} on {cluster}; -u or --cluster chooses another"
        )));
    }
    Ok(last)
}

fn whose(run: &Run) -> [Option<Text>; 2] {
    [Key::User, Key::Cluster].map(|key| key.of_association(&run.association))
}

/// Whether it may select some of an array's tasks, and not others.
fn picks_tasks(filter: &Filter) -> bool {
    !(filter.states.is_empty()
        && filter.conditions.is_empty()
        && filter.nodes.is_empty()
        && filter.at.is_none())
}

/// Whether the filter names this run's array and nothing else.
fn is_whole_array(filter: &Filter, run: &Run) -> bool {
    arrays::is_task(run) && filter.jobs == [JobSelector { lead: run.id.lead(), member: None }].into()
}

fn newest_run(selection: &Selection) -> Result<Option<Run>> {
    let newest = Query { newest_first: true, limit: Some(1), ..selection.filter.clone().into() };
    Ok(selection.inquiry.runs(&newest)?.pop())
}
