//! `sledger report`

use std::path::PathBuf;

use anyhow::{Result, bail};
use jiff::tz::TimeZone;
use sledger_draw::{
    file::write_whole,
    html::Page,
    plot::{ImageFormat, PlotOptions, Size},
};
use sledger_features::{overview::page, question::Question, usage};
use sledger_import::workflow::{Engine, read_logs};
use sledger_model::answer::{Answer, Caveat, Caveats};
use sledger_site::diagnostics::{WrongUsage, note};

use super::{selection::SelectionArgs, workflow::find};
use crate::cli::selection::answer;

/// Write one page with charts and tables, which needs no server and can be mailed
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sledger report --me -S 90d -o mine.html
  sledger report -A vision -S 2026-01-01 -o vision.html
  sledger report -S 2026-01 -E 2027-01 -o annual.html     A whole year adds growth, software, sizes and who waited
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
        let (zone, title) = (self.selection.zone(), self.title.as_deref());
        let write = |page, caveats: &Caveats, zone: &TimeZone| {
            write_whole(&self.output, |out| Page::write(Answer::new(page, caveats.so_far()), zone, out))
        };
        if self.logs.is_empty() {
            self.selection.ask_in(
                |ledger| usage::Question::zone(|| ledger.tariff()),
                |selection| {
                    write(
                        page::of_selection(selection, title, &look)?,
                        selection.inquiry.caveats,
                        &selection.zone,
                    )
                },
            )?;
        } else {
            answer(&zone, |caveats| {
                let logs = read_logs(&self.logs, &[Engine::Snakemake, Engine::Nextflow], &zone)?;
                let workflow = find::for_advice(&logs, &self.selection, caveats)?;
                // sacct may have stood in for a server that is down.
                let tariff = self
                    .selection
                    .source
                    .tariff()
                    .inspect_err(|error| caveats.add(Caveat::Unpriced(format!("{error:#}"))));
                let filter = self.selection.filter.filter(&zone)?;
                write(
                    page::of_workflow(workflow, (filter, &zone), tariff.unwrap_or_default(), title, &look)?,
                    caveats,
                    &zone,
                )
            })?;
        }
        note(format_args!("Wrote {}", self.output.display()));
        Ok(())
    }
}
