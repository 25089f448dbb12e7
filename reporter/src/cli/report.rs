//! `sledger report`

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::{advise::MIN_RUNS, selection::SelectionArgs, workflow::find};
use crate::{
    import::workflow::Engine,
    model::run::Run,
    render::{
        self,
        file::write_whole,
        filter_words,
        html::{self, Extras},
        plot::{ImageFormat, Look, Size},
    },
    report::{advice::Advisor, overview::Overview, workflow::WorkflowJob},
    system::diagnostics::{WrongUsage, note},
};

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
        let look = Look { title: None, size: self.size };
        let zone = self.selection.zone();
        let filter = self.selection.filter.filter(&zone)?;
        let (mut overview, mut advisor) = (Overview::new(&filter, &zone), Advisor::default());
        let (title, names, timeline, roofline);
        if self.logs.is_empty() {
            let selection = self.selection.open()?;
            let found = selection.scan(|run| {
                advisor.add(run);
                overview.add(run)
            })?;
            if found == 0 {
                bail!("no job matches, so there is nothing to report");
            }
            (title, names, timeline) = (filter_words::describe("Slurm jobs", &filter), "Job names", None);
            roofline = render::roofline::of_runs(
                &overview.roofline,
                &|visit| selection.scan(visit).map(drop),
                &look,
            )?;
        } else {
            let workflow =
                find::from_logs(&self.logs, &[Engine::Snakemake, Engine::Nextflow], &self.selection)?;
            let runs: Vec<Run> = workflow.jobs.iter().filter_map(WorkflowJob::named_after_rule).collect();
            if runs.is_empty() {
                bail!("none of the workflow's jobs is known, so there is nothing to report");
            }
            runs.iter().try_for_each(|run| overview.add(run))?;
            advisor = Advisor::of_workflow(&workflow.jobs);
            title =
                format!("{:?}: {}", workflow.engine, workflow.title.rsplit('/').next().unwrap_or_default());
            (names, timeline) =
                ("Rules", render::timeline::figure(&title, &workflow.jobs, &zone, &look).ok());
            roofline = render::roofline::of_runs(
                &overview.roofline,
                &|visit| runs.iter().try_for_each(visit),
                &look,
            )?;
        }
        let title = self.title.unwrap_or(title);
        let [timeline, roofline] =
            [timeline, roofline].map(|figure| figure.map(|it| it.to_svg()).transpose());
        let page = html::page(
            overview,
            Extras {
                title,
                filter,
                names,
                timeline: timeline?,
                roofline: roofline?,
                advice: advisor.into_rows(MIN_RUNS),
            },
            &zone,
        );
        write_whole(&self.output, |out| page.write(out))?;
        note(format_args!("Wrote {}", self.output.display()));
        Ok(())
    }
}
