//! `sledger advise`

use std::{
    io::{Read, Write},
    path::PathBuf,
};

use anyhow::{Result, bail, ensure};
use sledger_draw::{
    Style,
    file::{write_config, write_script},
};
use sledger_features::{
    advice::{
        Backtest, Score,
        script::{self, Script, ScriptAdvice, ScriptQuestion},
        text,
        workflow::{of_rules, plans, profile},
    },
    question::Question,
    selection::Selection,
    waits,
};
use sledger_import::workflow::{
    definition::{self, NamedProfiles},
    read_past_runs,
};
use sledger_model::{
    answer::Caveats,
    definition::Dialect,
    inquiry::Inquiry,
    job_limits::SiteLimits,
    query::{Ledger, Viewer},
    table::human::printable,
};
use sledger_site::{
    diagnostics::{WrongUsage, note, stdout},
    input, names,
};
use sledger_store::Store;

use super::{
    output::{self, FormatArgs},
    selection::SelectionArgs,
    workflow::find,
};
use crate::cli::selection::answer;

/// Slurm's own default for `max_script_size`.
const LARGEST_SCRIPT: u64 = 4 << 20;

/// Say what a batch script, each recurring job or each workflow rule should request next time
#[derive(clap::Args)]
#[command(after_help = "Memory is for each node, and CPUs are the job's total.

Examples:
  sledger advise job.sh -o new.sh         The script with better #SBATCH lines, its cost and its likely wait
  sledger advise --me                     #SBATCH lines for your recurring jobs
  sledger advise . -o advised             From the runs here, for snakemake --workflow-profile advised
  sledger advise --backtest               How the advice would have done")]
pub struct Args {
    /// A batch script; logs of Snakemake or Nextflow; or a workflow's folder, for all of its logs
    #[arg(value_name = "FILE")]
    logs: Vec<PathBuf>,
    /// Write the changed script, or the workflow's profile or configuration, to this file or folder
    #[arg(short, long, value_name = "PATH", requires = "logs")]
    output: Option<PathBuf>,
    /// Replace another script, or a profile or configuration that is not ours or has been edited
    #[arg(long, requires = "output")]
    force: bool,
    /// The --profile that Snakemake runs with, or none [default: as in the log, or $SNAKEMAKE_PROFILE]
    #[arg(long, value_name = "PROFILE", requires = "logs")]
    profile: Vec<String>,
    /// The --workflow-profile that Snakemake runs with, or none [default: as in the log, or profiles/default]
    #[arg(long, value_name = "PROFILE", requires = "logs")]
    workflow_profile: Option<String>,
    /// Replay the history, advising each job only from what was known when it was submitted
    #[arg(long, conflicts_with = "logs")]
    backtest: bool,
    /// Replay the ranges of likely waits, in place of the advice
    #[arg(long, requires = "backtest")]
    waits: bool,
    /// For cli_filter.lua: sbatch's options, and its script
    #[arg(long, hide = true, num_args = 1.., allow_hyphen_values = true)]
    at_sbatch: Vec<String>,
    #[command(flatten)]
    question: sledger_features::advice::Question,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    selection: SelectionArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        if !self.at_sbatch.is_empty() {
            return self.note_at_sbatch();
        }
        let style = output::style(self.format.format, &self.selection.zone.zone());
        match (self.backtest, self.script()?) {
            (true, _) if self.waits => {
                self.selection.ask(|selection| waits::write_backtest(stdout(), selection, &style))
            }
            (true, _) => self.selection.ask(|selection| self.run_backtest(selection, &style)),
            (_, Some(script)) => {
                self.selection.ask(|selection| self.advise_script(&script, selection, &style))
            }
            _ if self.logs.is_empty() => {
                self.selection.ask(|selection| self.question.write(selection, &style, stdout()))
            }
            _ => answer(&style.zone, |caveats| self.advise_workflow(&style, caveats)),
        }
    }

    /// `None` if the files are logs. What comes through a pipe is taken for one, since it cannot be read twice.
    fn script(&self) -> Result<Option<Script>> {
        for path in self.logs.iter().filter(|path| path.is_file()) {
            let (head, rest) = input::peek(input::open_bytes(path)?, 4096)?;
            if Script::begins(&head) {
                ensure!(
                    self.logs.len() == 1,
                    WrongUsage("name one script at a time, and no logs beside it".into())
                );
                let mut bytes = Vec::new();
                rest.take(LARGEST_SCRIPT + 1).read_to_end(&mut bytes)?;
                ensure!(
                    bytes.len() as u64 <= LARGEST_SCRIPT,
                    "{} is longer than the limit of 4 MiB",
                    path.display()
                );
                return Ok(Some(Script::new(&bytes)));
            }
        }
        Ok(None)
    }

    fn advise_script(&self, script: &Script, selection: &Selection, style: &Style) -> Result<()> {
        let (path, min_runs) = (&self.logs[0], self.question.min_runs);
        let file_name = &path.file_name().unwrap_or_default().to_string_lossy();
        let is_renamed = self.output.as_ref().is_some_and(|output| output.file_name() != path.file_name());
        let advised =
            ScriptQuestion { script, file_name, me: &names::me(), min_runs, is_renamed }.ask(selection)?;
        match style.is_table() {
            true => script::text::write(stdout(), &input::name(path), &advised)?,
            false => style.write(stdout(), &ScriptAdvice::columns(), std::slice::from_ref(&advised))?,
        }
        match (&self.output, advised.rewritten) {
            (Some(output), Ok((bytes, _))) => {
                write_script(output, &bytes, path, self.force)?;
                note(format_args!("Wrote {}", output.display()));
            }
            (Some(output), Err(cause)) => bail!("{} is not written, since {cause}", output.display()),
            (None, _) => {}
        }
        Ok(())
    }

    /// sbatch waits for this, so it neither takes in new records nor asks Slurm.
    fn note_at_sbatch(&self) -> Result<()> {
        let source = &self.selection.source;
        let ledger: Box<dyn Ledger> = match source.client()? {
            Some(server) => Box::new(server.content_with_recent_budgets()),
            None => Box::new(Store::open(&source.store.existing_dir()?)?.view(Viewer::Admin)),
        };
        let found =
            script::note::note(Inquiry::new(&*ledger, &Caveats::default()), &names::me(), &self.at_sbatch)?;
        let mut out = stdout();
        found.iter().try_for_each(|found| writeln!(out, "sledger: {}", printable(found)))?;
        Ok(out.flush()?)
    }

    fn run_backtest(&self, selection: &Selection, style: &Style) -> Result<()> {
        let mut backtest = Backtest::new(self.question.min_runs, SiteLimits::ask(selection.inquiry)?);
        selection.scan(|run| {
            backtest.add(run);
            Ok(())
        })?;
        Ok(style.write(stdout(), &Score::columns(), &backtest.into_scores(selection.inquiry.caveats)?)?)
    }

    fn advise_workflow(&self, style: &Style, caveats: &Caveats) -> Result<()> {
        let logs = read_past_runs(&self.logs, &style.zone)?;
        let found = find::for_advice(&logs, &self.selection, caveats)?;
        let rows = of_rules(found.evidence(), &found.limits, self.question.min_runs, caveats)?;
        if style.is_table() || self.output.is_some() {
            let named = NamedProfiles { site: &self.profile, workflow: self.workflow_profile.as_deref() };
            let definition = definition::read(&logs, named)?;
            let text = profile::text(&plans(&rows, found.evidence(), &definition, caveats), &definition)?;
            self.write_profile(&text, definition.dialect)?;
        }
        if !style.is_table() {
            text::write_rows(stdout(), style, rows.into_iter())?;
        }
        Ok(())
    }

    fn write_profile(&self, text: &str, dialect: Dialect) -> Result<()> {
        let Some(output) = &self.output else {
            let mut out = stdout();
            return Ok(out.write_all(text.as_bytes()).and_then(|()| out.flush())?);
        };
        let path =
            definition::profile_in(output, dialect).unwrap_or_else(|| profile::file_at(output, dialect));
        write_config(&path, text, self.force)?;
        note(format_args!("Wrote {}. Its first lines say how to use it", path.display()));
        Ok(())
    }
}
