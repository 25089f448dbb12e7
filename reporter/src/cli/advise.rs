//! `sledger advise`

use std::{io::Write, path::PathBuf};

use anyhow::Result;
use sledger_draw::{Style, file::write_config};
use sledger_features::advice::{Advisor, Backtest, MIN_RUNS, Score, of_rules, plans};
use sledger_import::workflow::{
    Engine,
    definition::{self, NamedProfiles},
    read_logs,
};
use sledger_model::{definition::Dialect, table::human::count};
use sledger_site::diagnostics::{note, stdout, warn};

use super::{
    output::{self, FormatArgs},
    selection::SelectionArgs,
    workflow::find,
};

const SHOWN_JOBS: usize = 10;

/// Say what each recurring job or workflow rule should request next time
#[derive(clap::Args)]
#[command(
    after_help = "Memory is for each node. CPUs are the job's total: with several tasks, share them out.

Examples:
  sledger advise --me                     #SBATCH lines for your recurring jobs
  sledger advise . -o advised             From the newest run here, for snakemake --workflow-profile advised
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
    /// The --profile that Snakemake runs with, or none [default: as in the log, or $SNAKEMAKE_PROFILE]
    #[arg(long, value_name = "PROFILE", requires = "logs")]
    profile: Vec<String>,
    /// The --workflow-profile that Snakemake runs with, or none [default: as in the log, or profiles/default]
    #[arg(long, value_name = "PROFILE", requires = "logs")]
    workflow_profile: Option<String>,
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
        Ok(style.write(stdout(), &Score::columns(), &backtest.into_scores()?)?)
    }

    fn advise_jobs(&self, style: &Style) -> Result<()> {
        let selection = self.selection.open()?;
        let advisor = Advisor::of_history(&*selection.ledger, &selection.filter)?;
        if advisor.is_empty() {
            selection.check_columns()?;
        }
        if advisor.unnamed > 0 {
            warn(format_args!("{} left out, for lack of the column JobName", count(advisor.unnamed, "run")));
        }
        let rows = advisor.into_rows(self.min_runs);
        match style.is_table() {
            true => Ok(sledger_features::advice::text::write_most_pressing(stdout(), rows, self.limit)?),
            false => Ok(sledger_features::advice::text::write_rows(stdout(), style, rows)?),
        }
    }

    fn advise_workflow(&self, style: &Style) -> Result<()> {
        let filter = self.selection.filter.filter(&style.zone)?;
        let logs = read_logs(&self.logs, &[Engine::Snakemake, Engine::Nextflow], &style.zone)?;
        let jobs = find::open(&self.selection, &style.zone)?.jobs_in(&logs, &filter)?.jobs;
        let rows = of_rules(&jobs, self.min_runs)?;
        if style.is_table() || self.output.is_some() {
            let named = NamedProfiles { site: &self.profile, workflow: self.workflow_profile.as_deref() };
            let definition = definition::read(&logs, named)?;
            let text =
                sledger_features::advice::profile::text(&plans(&rows, &jobs, &definition), &definition)?;
            self.write_profile(&text, definition.dialect)?;
        }
        if !style.is_table() {
            sledger_features::advice::text::write_rows(stdout(), style, rows.into_iter())?;
        }
        Ok(())
    }

    fn write_profile(&self, text: &str, dialect: Dialect) -> Result<()> {
        let Some(output) = &self.output else {
            let mut out = stdout();
            return Ok(out.write_all(text.as_bytes()).and_then(|()| out.flush())?);
        };
        let path = definition::profile_in(output, dialect)
            .unwrap_or_else(|| sledger_features::advice::profile::file_at(output, dialect));
        write_config(&path, text, self.force)?;
        note(format_args!("Wrote {}. Its first lines say how to use it", path.display()));
        Ok(())
    }
}
