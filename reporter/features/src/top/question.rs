//! `sledger top`

use std::io::Write;

use anyhow::{Result, ensure};
use sledger_draw::Style;
use sledger_model::{fields, query::Filter, run::Run, table::Column};
use sledger_record::State;
use sledger_site::diagnostics::WrongUsage;

use super::{columns, running, text};
use crate::selection::Selection;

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
pub struct Question {
    /// Fields to show: those of `jobs`, age_s and alerts
    #[arg(short = 'o', long, value_name = "FIELDS", visible_alias = "output")]
    fields: Vec<String>,
    /// Sort by a field, largest first with a minus: -cpus_now [default: submit time]
    #[arg(long, value_name = "FIELD", allow_hyphen_values = true)]
    sort: Option<String>,
    /// Only the first N rows
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
}

impl Question {
    /// None for the usual ones.
    pub fn named(&self) -> Result<Vec<Column<Run>>, WrongUsage> {
        choose(&self.fields.join(","))
    }

    fn order(&self) -> Result<Option<(Column<Run>, bool)>, WrongUsage> {
        let Some(field) = &self.sort else { return Ok(None) };
        match choose(field.trim_start_matches(['-', '+']))?[..] {
            [only] => Ok(Some((only, field.starts_with('-')))),
            _ => Err(WrongUsage("--sort takes one field".into())),
        }
    }

    pub fn ask(&self, selection: &Selection) -> Result<Vec<Run>> {
        running(selection.inquiry, &selection.filter, self.order()?, self.limit.map(u64::from))
    }
}

fn choose(list: &str) -> Result<Vec<Column<Run>>, WrongUsage> {
    fields::select(&columns(), list).map_err(|error| WrongUsage(error.to_string()))
}

impl crate::question::Question for Question {
    const COMMAND: &str = "top";

    fn check(&self, filter: &Filter) -> Result<()> {
        self.named().and(self.order())?;
        ensure!(
            filter.since.or(filter.until).or(filter.at).is_none()
                && !filter.states.iter().copied().any(State::is_finished),
            WrongUsage("top shows the present: `sledger jobs` takes times, and states that are over".into())
        );
        Ok(())
    }

    fn write(&self, selection: &Selection, style: &Style, out: impl Write) -> Result<()> {
        Ok(text::write(out, style, &self.named()?, &self.ask(selection)?)?)
    }
}
