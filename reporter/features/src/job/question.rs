//! `sledger job`

use std::{io::Write, sync::Arc};

use anyhow::{Result, bail, ensure};
use sledger_draw::{
    Format, Style,
    plot::{Figure, PlotOptions},
};
use sledger_model::{
    answer::Caveat,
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
  sledger job 1234 --plot use.png
  sledger job 400_1 --format json
  sledger job 1234 --steps --format csv
  sledger job 1234 --timeline --format csv")]
pub struct Question {
    /// The job: 1234, an array task such as 400_1, or a component such as 500+1
    #[arg(value_name = "ID", required = true, value_delimiter = ',')]
    ids: Vec<JobSelector>,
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

/// The same for a job that is hidden as for one that never was.
#[derive(Debug, thiserror::Error)]
#[error(
    "no job {0} is recorded that you may see. One that was just submitted shows within a minute; without the plugins, \
     run `sledger import`"
)]
pub struct NoSuchJob(pub String);

impl Question {
    /// Fails unless some job is found. With `keep`, it gives their runs.
    fn find<'a>(&self, selection: &Selection<'a>, keep: bool) -> Result<(Selection<'a>, Vec<Run>)> {
        let (mut selection, mut missing, mut kept, mut unsampled) =
            (selection.clone(), self.ids.clone(), Vec::new(), 0);
        selection.filter.jobs.extend(&self.ids);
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

    fn write(&self, selection: &Selection, style: &Style, out: impl Write) -> Result<()> {
        let is_of_parts = self.steps || self.nodes || self.timeline;
        let tariff = if is_of_parts { Arc::default() } else { tariff_or_none(selection.inquiry) };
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
            Format::Table => {
                if let Some(run) = of_whole_array(&selection.filter, &runs) {
                    let array = arrays::around(selection.inquiry, run)?;
                    remark_on_namesakes(&selection, &array, &runs);
                    return lists::write_array(out, selection.inquiry, (&array, run), &tariff, style);
                }
                let runs: Result<Vec<_>> = runs.into_iter().map(|run| priced(&run, &tariff)).collect();
                lists::write_pages(out, each, &runs?, style)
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

/// The newest run, if one array is asked for as a whole. A filter that picks some of its tasks asks for those.
fn of_whole_array<'a>(filter: &Filter, runs: &'a [Run]) -> Option<&'a Run> {
    let picks = !(filter.states.is_empty() && filter.conditions.is_empty() && filter.nodes.is_empty())
        || filter.at.is_some()
        || filter.jobs.len() > 1;
    let whole = |run: &Run| JobSelector { lead: run.id.lead(), member: None };
    runs.last().filter(|run| !picks && arrays::is_task(run) && filter.jobs.contains(&whole(run)))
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
