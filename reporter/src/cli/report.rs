//! `sledger report`

use std::path::PathBuf;

use anyhow::{Result, bail};
use sledger_columns::{group_priced, group_runs};
use sledger_draw::{
    file::write_whole,
    html::links::Links,
    plot::{ImageFormat, PlotOptions, Size},
};
use sledger_features::{
    accounts::Accounts,
    advice::{Advisor, MIN_RUNS},
    jobs::browse,
    overview::{
        Overview,
        html::{Extras, JobLists, LISTED_JOBS},
    },
    statement::by_owner,
    utilization,
    workflows::WorkflowJob,
};
use sledger_import::workflow::Engine;
use sledger_model::{condition::Condition, fields::inner, grouping::Groupings, query::Filter, run::Run};
use sledger_site::diagnostics::{WrongUsage, note, warn};

use super::{selection::SelectionArgs, workflow::find};

/// Write one page with charts and tables, which needs no server and can be mailed
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sledger report --me -S 90d -o mine.html
  sledger report -A vision -S 2026-01-01 -o vision.html
  sledger report run.log -o workflow.html")]
pub struct Args {
    /// For a workflow run: logs of Snakemake or Nextflow, or a workflow's folder for its newest log
    #[arg(value_name = "LOG")]
    logs: Vec<PathBuf>,
    /// The page
    #[arg(short, long, value_name = "FILE", default_value = "report.html")]
    output: PathBuf,
    /// The page's heading [default: from the filters]
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    /// The width and height of the page's roofline and timeline, each from 300 to 5000. They fill the page's width
    #[arg(long, value_name = "WxH", default_value_t)]
    size: Size,
    #[command(flatten)]
    selection: SelectionArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        if ImageFormat::of(&self.output).is_ok() {
            bail!(WrongUsage("the report is an HTML page; for a PDF, print it from a browser".into()));
        }
        let look = PlotOptions { title: None, size: self.size };
        let zone = self.selection.zone();
        let filter = self.selection.filter.filter(&zone)?;
        let books = Groupings::new(vec![by_owner()], &zone);
        let charged;
        let (overview, advisor, title, names, timeline, roofline, accounts, lists);
        let mut utilization = None;
        if self.logs.is_empty() {
            let selection = self.selection.open()?;
            overview = Overview::gather(&|groupings| selection.group(groupings), &zone)?;
            if overview.runs == 0 {
                bail!("no job matches, so there is nothing to report");
            }
            charged = selection.group(&books)?;
            let filter = &selection.filter;
            accounts = Accounts::gather_if_any(&*selection.ledger, filter, &zone)?;
            advisor = Advisor::of_history(&*selection.ledger, filter)?;
            (title, names, timeline) =
                (sledger_features::selection::words::describe("Slurm jobs", filter), "Job names", None);
            utilization = utilization::Overview::gather(&*selection.ledger, filter, &zone)?;
            lists = JobLists::Runs {
                failed: browse::largest(&*selection.ledger, &browse::failed(filter), "end", LISTED_JOBS)?,
                longest: browse::largest(&*selection.ledger, filter, "elapsed_s", LISTED_JOBS)?,
            };
            let with_io = filter.clone().and(Condition::is_known(inner::IO_POINTS)).into();
            roofline = sledger_features::roofline::views::of_runs(
                &|visit| selection.ledger.scan(&with_io, visit),
                &look,
            )?;
        } else {
            let workflow =
                find::from_logs(&self.logs, &[Engine::Snakemake, Engine::Nextflow], &self.selection)?;
            let runs: Vec<Run> = workflow.jobs.iter().filter_map(WorkflowJob::named_after_rule).collect();
            // The filter has chosen them already, and under their own names.
            let window = Filter { since: filter.since, until: filter.until, ..Filter::default() };
            if runs.is_empty() {
                bail!("none of the workflow's jobs is known, so there is nothing to report");
            }
            overview = Overview::gather(
                &|groupings| group_runs(&window, groupings, |add| runs.iter().try_for_each(add)),
                &zone,
            )?;
            let ask = |window: &Filter, books: &Groupings| {
                group_runs(window, books, |add| runs.iter().try_for_each(add))
            };
            // sacct may have stood in for a server that is down.
            let tariff = self.selection.source.tariff().inspect_err(|error| warn(format_args!("{error:#}")));
            charged = group_priced(&window, &books, || Ok(tariff.unwrap_or_default()), ask)?;
            accounts = None;
            advisor = Advisor::of_workflow(&workflow.jobs);
            title =
                format!("{:?}: {}", workflow.engine, workflow.title.rsplit('/').next().unwrap_or_default());
            (names, timeline) = (
                "Rules",
                sledger_features::workflows::timeline::figure(&title, &workflow.jobs, &zone, &look).ok(),
            );
            roofline =
                sledger_features::roofline::views::of_runs(&|visit| runs.iter().try_for_each(visit), &look)?;
            lists = JobLists::Workflow(workflow.jobs);
        }
        let title = self.title.unwrap_or(title);
        let [timeline, roofline] =
            [timeline, roofline].map(|figure| figure.map(|it| it.to_svg()).transpose());
        let mut page = sledger_features::overview::html::page(
            overview,
            Extras {
                title,
                filter,
                names,
                timeline: timeline?,
                roofline: roofline?,
                accounts,
                advice: advisor.into_rows(MIN_RUNS),
                utilization: utilization
                    .map(|it| utilization::html::draw(&it, &look, &Links::default(), &zone))
                    .transpose()?,
                lists,
            },
            &zone,
        );
        sledger_features::books::html::add_books(&mut page, &charged.groups[0], &zone);
        write_whole(&self.output, |out| page.write(out))?;
        note(format_args!("Wrote {}", self.output.display()));
        Ok(())
    }
}
