//! `sledger advise`

use std::{io::Write, path::PathBuf};

use anyhow::{Result, bail};

use super::{
    output::{self, FormatArgs},
    selection::SelectionArgs,
    workflow::find,
};
use crate::{
    import::workflow::Engine,
    render::{self, Style, file::write_config},
    report::advice::{Advisor, Backtest, Row, Score},
    system::diagnostics::{note, stdout, warn},
    table::human::count,
};

pub const MIN_RUNS: u32 = 3;
const SHOWN_JOBS: usize = 10;

/// Say what each recurring job or workflow rule should request next time
#[derive(clap::Args)]
#[command(
    after_help = "Memory is for each node. CPUs are the job's total: with several tasks, share them out.

Examples:
  sledger advise --me                     #SBATCH lines for your recurring jobs
  sledger advise . -o profile/            A Snakemake profile from the newest run in this folder
  sledger advise --backtest               How the advice would have done"
)]
pub struct Args {
    /// Logs of Snakemake or Nextflow, or a workflow's folder for its newest log
    #[arg(value_name = "LOG")]
    logs: Vec<PathBuf>,
    /// Write the workflow's profile or configuration to this file or folder [default: print it]
    #[arg(short, long, value_name = "PATH", requires = "logs")]
    output: Option<PathBuf>,
    /// Replace a profile or configuration that sledger did not write, or that has been edited since
    #[arg(long, requires = "output")]
    force: bool,
    /// Replay the history, advising each job only from the runs that had ended before it was submitted
    #[arg(long, conflicts_with = "logs")]
    backtest: bool,
    /// Give no advice from fewer runs
    #[arg(long, value_name = "N", default_value_t = MIN_RUNS, value_parser = clap::value_parser!(u32).range(1..))]
    min_runs: u32,
    /// Jobs to show: those that ran out of something, and then those that would save most
    #[arg(short = 'n', long, value_name = "N", default_value_t = SHOWN_JOBS)]
    limit: usize,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    selection: SelectionArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let style = output::style(self.format.format, &self.selection.zone.zone());
        match (self.backtest, self.logs.is_empty()) {
            (true, _) => self.run_backtest(&style),
            (false, true) => self.advise_jobs(&style),
            (false, false) => self.advise_workflow(&style),
        }
    }

    fn run_backtest(&self, style: &Style) -> Result<()> {
        let mut backtest = Backtest::new(self.min_runs);
        self.selection.open()?.scan(|run| {
            backtest.add(run);
            Ok(())
        })?;
        if backtest.runs == 0 {
            bail!(
                "no finished job that matches has all of JobName, Submit, and Start or End, which a replay needs"
            );
        } else if backtest.untimed > 0 {
            warn(format_args!(
                "{} left out, for lack of Submit, or of Start and End",
                count(backtest.untimed, "run")
            ));
        }
        Ok(style.write(stdout(), &Score::columns(), &backtest.scores)?)
    }

    fn advise_jobs(&self, style: &Style) -> Result<()> {
        let mut advisor = Advisor::default();
        self.selection.open()?.scan(|run| {
            advisor.add(run);
            Ok(())
        })?;
        if advisor.unnamed > 0 {
            warn(format_args!("{} left out, for lack of the column JobName", count(advisor.unnamed, "run")));
        }
        let rows = advisor.into_rows(self.min_runs);
        match style.is_table() {
            true => Ok(render::advice::write_most_pressing(stdout(), rows, self.limit)?),
            false => Ok(render::advice::write_rows(stdout(), style, rows)?),
        }
    }

    fn advise_workflow(&self, style: &Style) -> Result<()> {
        let workflow = find::from_logs(&self.logs, &[Engine::Snakemake, Engine::Nextflow], &self.selection)?;
        let advisor = Advisor::of_workflow(&workflow.jobs);
        if advisor.unnamed > 0 {
            warn(format_args!("{} left out: a group's, or of no known rule", count(advisor.unnamed, "job")));
        }
        let rows: Vec<Row> = advisor.into_rows(self.min_runs).collect();
        if rows.is_empty() {
            bail!("no job of any rule is known to have run to its end");
        } else if !rows.iter().any(|row| row.advice.has_any()) {
            warn(format_args!(
                "no rule has {} finished jobs: add earlier logs, or lower --min-runs",
                self.min_runs
            ));
        }
        let write = |mut out: &mut dyn Write| {
            match workflow.engine {
                Engine::Snakemake => render::advice::write_snakemake_profile(&mut out, &rows)?,
                Engine::Nextflow => render::advice::write_nextflow_config(&mut out, &rows)?,
            }
            anyhow::Ok(out.flush()?)
        };
        if let Some(path) = &self.output {
            let name = if workflow.engine == Engine::Snakemake { "config.yaml" } else { "sledger.config" };
            let is_folder = path.is_dir() || (path.extension().is_none() && !path.exists());
            let path = if is_folder { path.join(name) } else { path.clone() };
            let mut text = Vec::new();
            write(&mut text)?;
            let comment = if workflow.engine == Engine::Snakemake { "#" } else { "//" };
            write_config(&path, &render::file::signed(&String::from_utf8(text)?, comment), self.force)?;
            note(format_args!("Wrote {}", path.display()));
        }
        match (style.is_table(), &self.output) {
            (false, _) => Ok(render::advice::write_rows(stdout(), style, rows.into_iter())?),
            (true, None) => write(&mut stdout()),
            (true, Some(_)) => Ok(()),
        }
    }
}
