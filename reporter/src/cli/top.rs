//! `sledger top`

use std::{thread, time::Duration};

use anyhow::{Result, bail};
use sledger_draw::Format;
use sledger_features::{top, top::Top};
use sledger_model::{
    fields,
    run::Run,
    table::{Column, human::printable},
};
use sledger_record::State;
use sledger_site::{
    diagnostics::{WrongUsage, be_quiet, stdout, warn},
    terminal::Screen,
};

use super::{output, selection::SelectionArgs};

/// Watch running jobs: what they use now, and which are idle or near a limit
#[derive(clap::Args)]
#[command(
    after_help = "It refreshes in a terminal until you press q, and prints once for a pipe or --format.

Examples:
  sledger top --me
  sledger top -r gpu --sort gpu_utilization_now
  sledger top --where 'gpu_utilization < 5% and elapsed_s > 1h' --format csv
  sledger top -s PENDING --once"
)]
pub struct Args {
    /// Fields to show: those of `jobs`, age_s and alerts
    #[arg(short = 'o', long, value_name = "FIELDS", visible_alias = "output")]
    fields: Vec<String>,
    /// Sort by a field, largest first with a minus: -cpus_now [default: submit time]
    #[arg(long, value_name = "FIELD", allow_hyphen_values = true)]
    sort: Option<String>,
    /// Only the first N rows
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// Seconds between two refreshes
    #[arg(long, value_name = "SECONDS", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    interval: u32,
    /// Print once, even in a terminal
    #[arg(long)]
    once: bool,
    /// A table for people, or every row in base units for programs [default: table]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    selection: SelectionArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let choose =
            |list: &str| fields::select(&top::columns(), list).map_err(|error| WrongUsage(error.to_string()));
        let named = choose(&self.fields.join(","))?;
        let order =
            match self.sort.as_ref().map(|field| (choose(field.trim_start_matches(['-', '+'])), field)) {
                Some((chosen, field)) => match chosen?[..] {
                    [only] => Some((only, field.starts_with('-'))),
                    _ => bail!(WrongUsage("--sort takes one field".into())),
                },
                None => None,
            };
        let zone = self.selection.zone();
        let filter = self.selection.filter.filter(&zone)?;
        if filter.since.or(filter.until).or(filter.at).is_some()
            || filter.states.iter().copied().any(State::is_finished)
        {
            bail!(WrongUsage(
                "top shows the present: `sledger jobs` takes times, and states that are over".into()
            ));
        }

        let style = || output::style(self.format.unwrap_or_default(), &zone);
        if self.once
            || self.format.is_some()
            || !style().is_terminal
            || !self.selection.source.data.is_empty()
        {
            let Top { runs, doubt } = self.ask(order)?;
            doubt.into_iter().for_each(warn);
            return Ok(sledger_features::top::text::write(stdout(), &style(), &named, &runs)?);
        }
        let screen = Screen::enter()?;
        be_quiet();
        let mut answer = Ok(self.ask(order)?);
        loop {
            screen.draw(&match &answer {
                Ok(top) => sledger_features::top::text::screen(top, &style(), &named, screen.height()),
                Err(error) => format!("{}\nTrying again. q quits.", printable(&format!("{error:#}"))),
            })?;
            thread::sleep(Duration::from_secs(self.interval.into()));
            answer = self.ask(order);
        }
    }

    fn ask(&self, order: Option<(Column<Run>, bool)>) -> Result<Top> {
        let selection = self.selection.open_present()?;
        top::running(&*selection.ledger, &selection.filter, order, self.limit.map(u64::from))
    }
}
