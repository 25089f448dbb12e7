//! `sledger advise`

use std::{io::Write, path::PathBuf};

use anyhow::Result;
use sledger_draw::{Style, file::write_config};
use sledger_features::{
    advice::{Backtest, Score, of_rules, plans},
    question::Question,
    selection::Selection,
};
use sledger_import::workflow::{
    Engine,
    definition::{self, NamedProfiles},
    read_logs,
};
use sledger_model::{answer::Caveats, definition::Dialect};
use sledger_site::diagnostics::{note, stdout};

use super::{
    output::{self, FormatArgs},
    selection::SelectionArgs,
    workflow::find,
};
use crate::cli::selection::answer;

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
    #[command(flatten)]
    question: sledger_features::advice::Question,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    selection: SelectionArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let style = output::style(self.format.format, &self.selection.zone.zone());
        match (self.backtest, self.logs.is_empty()) {
            (true, _) => self.selection.ask(|selection| self.run_backtest(selection, &style)),
            (false, true) => self.selection.ask(|selection| self.question.write(selection, &style, stdout())),
            (false, false) => answer(&style.zone, |caveats| self.advise_workflow(&style, caveats)),
        }
    }

    fn run_backtest(&self, selection: &Selection, style: &Style) -> Result<()> {
        let mut backtest = Backtest::new(self.question.min_runs);
        selection.scan(|run| {
            backtest.add(run);
            Ok(())
        })?;
        Ok(style.write(stdout(), &Score::columns(), &backtest.into_scores(selection.inquiry.caveats)?)?)
    }

    fn advise_workflow(&self, style: &Style, caveats: &Caveats) -> Result<()> {
        let logs = read_logs(&self.logs, &[Engine::Snakemake, Engine::Nextflow], &style.zone)?;
        let jobs =
            find::among_sources(&self.selection, caveats, |sources, filter| sources.jobs_in(&logs, filter))?
                .jobs;
        let rows = of_rules(&jobs, self.question.min_runs, caveats)?;
        if style.is_table() || self.output.is_some() {
            let named = NamedProfiles { site: &self.profile, workflow: self.workflow_profile.as_deref() };
            let definition = definition::read(&logs, named)?;
            let text = sledger_features::advice::profile::text(
                &plans(&rows, &jobs, &definition, caveats),
                &definition,
            )?;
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
