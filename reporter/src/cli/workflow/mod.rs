//! `sledger snakemake` and `sledger nextflow`

mod compare;
pub mod find;

use std::path::PathBuf;

use anyhow::Result;
use clap::{ValueEnum, builder::PossibleValue};
use sledger_draw::{Format, plot::ImageFormat};
use sledger_features::workflows::RowKind;
use sledger_import::workflow::Engine;
use sledger_model::answer::Caveats;
use sledger_site::diagnostics::{WrongUsage, note, stdout};

use self::find::Workflow;
use super::{output, plot_args::PlotArgs, selection::SelectionArgs};
use crate::cli::selection::answer;

const TABLE_ROWS: usize = 60;

/// Show what each job of a Snakemake run asked for and used
#[derive(clap::Args)]
#[command(after_help = "Jobs that the store lacks are fetched from sacct, so nothing has to be set up.

Examples:
  sledger snakemake                      The newest run in this folder
  sledger snakemake run.log --by rule
  sledger snakemake run.log --format ccbr")]
pub struct SnakemakeArgs {
    /// Logs, or a workflow's folder for its newest log; - is standard input
    #[arg(value_name = "LOG", default_value = ".")]
    logs: Vec<PathBuf>,
    /// With no log: the "SLURM run ID", which the Slurm executor gives every job as its name
    #[arg(long, value_name = "UUID", conflicts_with = "logs")]
    run: Option<String>,
    #[command(flatten)]
    report: ReportArgs,
}

impl SnakemakeArgs {
    pub fn run(self) -> Result<()> {
        self.report.run(|selection, caveats| match &self.run {
            Some(id) => find::from_run_id(id.trim(), selection, caveats),
            None => find::from_logs(&self.logs, &[Engine::Snakemake], selection, caveats),
        })
    }
}

/// Show what each task of a Nextflow run asked for and used
#[derive(clap::Args)]
#[command(after_help = "Jobs that the store lacks are fetched from sacct, so nothing has to be set up.

Examples:
  sledger nextflow                       The newest run in this folder
  sledger nextflow trace.txt --by rule   One row for each process")]
pub struct NextflowArgs {
    /// .nextflow.log files, traces with native_id, or the folder that Nextflow ran in; - is standard input
    #[arg(value_name = "LOG", default_value = ".")]
    logs: Vec<PathBuf>,
    #[command(flatten)]
    report: ReportArgs,
}

impl NextflowArgs {
    pub fn run(self) -> Result<()> {
        self.report
            .run(|selection, caveats| find::from_logs(&self.logs, &[Engine::Nextflow], selection, caveats))
    }
}

/// The common formats, and the old script's.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    Rows(Format),
    Ccbr,
}

impl ValueEnum for Layout {
    fn value_variants<'a>() -> &'a [Self] {
        use Format::*;
        &[
            Self::Rows(Table),
            Self::Rows(Csv),
            Self::Rows(Tsv),
            Self::Rows(Json),
            Self::Rows(Markdown),
            Self::Ccbr,
        ]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        match self {
            Self::Rows(format) => format.to_possible_value(),
            Self::Ccbr => Some(PossibleValue::new("ccbr")),
        }
    }
}

#[derive(clap::Args)]
#[command(mut_arg("title", |title| title.requires("plot")), mut_arg("size", |size| size.requires("plot")))]
struct ReportArgs {
    #[command(flatten)]
    question: sledger_features::workflows::Question,
    /// Also draw the run's timeline, as PNG, SVG or PDF [default: timeline.png]
    #[arg(long, value_name = "IMAGE", num_args = 0..=1, default_missing_value = "timeline.png")]
    plot: Option<PathBuf>,
    /// Show each rule beside another run: its log or folder, or for Snakemake its "SLURM run ID"
    #[arg(long, value_name = "OTHER", conflicts_with_all = ["plot", "limit"])]
    compare: Option<PathBuf>,
    #[command(flatten)]
    look: PlotArgs,
    /// Jobs in the table: the last ones [default: 60 on a terminal, else all]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// A table for people, every row in base units for programs, or gather_cluster_stats.sh's columns
    #[arg(long, value_enum, default_value = "table", ignore_case = true)]
    format: Layout,
    #[command(flatten)]
    selection: SelectionArgs,
}

impl ReportArgs {
    fn run(&self, find: impl FnOnce(&SelectionArgs, &Caveats) -> Result<Workflow>) -> Result<()> {
        if self.format == Layout::Ccbr && self.question.by != RowKind::Job {
            return Err(WrongUsage("--format ccbr has one row a job, so it takes no --by".into()).into());
        }
        self.plot.as_deref().map(ImageFormat::of).transpose()?;
        let workflow = self
            .question
            .narrow(answer(&self.selection.zone.zone(), |caveats| find(&self.selection, caveats))?);
        if let Some(other) = &self.compare {
            let format = if let Layout::Rows(format) = self.format { Some(format) } else { None };
            return compare::run(&workflow, other, &self.question, format, &self.selection);
        }
        let (zone, jobs, out) = (self.selection.zone.zone(), &workflow.jobs, stdout());
        if let Some(path) = &self.plot {
            let name = workflow.title.rsplit('/').next().unwrap_or_default();
            sledger_features::workflows::timeline::figure(
                &format!("{:?}: {name}", workflow.engine),
                jobs,
                &zone,
                &self.look.look(),
            )?
            .save(path)?;
            note(format_args!("Wrote {}", path.display()));
        }
        let Layout::Rows(format) = self.format else {
            return Ok(sledger_features::workflows::ccbr::write(out, &zone, jobs)?);
        };
        let style = output::style(format, &zone);
        Ok(sledger_features::workflows::text::write(
            out,
            &style,
            &workflow,
            self.question.by,
            style.most_rows(self.limit, TABLE_ROWS),
        )?)
    }
}
