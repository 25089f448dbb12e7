//! `sledger statement`

use std::{io::Write, sync::Arc};

use anyhow::{Result, ensure};
use jiff::{civil::Date, tz::TimeZone};
use sledger_draw::Style;
use sledger_model::{
    answer::{Answer, Caveat},
    books::tariff::Tariff,
    query::Filter,
};
use sledger_site::diagnostics::WrongUsage;

use super::{
    Statement,
    rows::{self, By},
    sheet::Sheet,
};
use crate::selection::Selection;

/// Say what an account owes for a period, by user and by rate
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sledger statement -A vision --month last
  sledger statement -A vision --month 2026-03 -o vision.html
  sledger statement -A vision,speech -S 2026-01 -E 2026-04 --format csv

The period is in the site's zone: `timezone` in sledger.toml, unless --tz names another.
A dump is read in the system's zone, as sacct writes it, unless --tz names another.")]
pub struct Question {
    /// The period: 2026-03, `last` or `this` [default: from --since to --until, else all jobs so far]
    #[arg(long, value_name = "MONTH", value_parser = month, conflicts_with_all = ["since", "until", "period"])]
    month: Option<String>,
    /// What a row stands for, in formats other than the table
    #[arg(long, value_name = "ROW", value_enum, default_value = "user", ignore_case = true)]
    by: By,
}

/// As `--period` takes it.
fn month(typed: &str) -> Result<String, &'static str> {
    match typed.trim().to_ascii_lowercase().as_str() {
        which @ ("this" | "last") => Ok(format!("{which}-month")),
        month if Date::strptime("%Y-%m-%d", format!("{month}-01")).is_ok() => Ok(month.into()),
        _ => Err("expected a month such as 2026-03, `last` or `this`"),
    }
}

impl Question {
    /// With `--month` as its period.
    pub fn narrow<'a>(&self, selection: &Selection<'a>) -> Result<Selection<'a>> {
        let mut selection = selection.clone();
        let Some(month) = &self.month else { return Ok(selection) };
        let (since, until) = crate::selection::options::named_period(month, &selection.zone)?;
        let filter = &mut selection.filter;
        (filter.since, filter.until, filter.states_in_window) =
            (Some(since), Some(until), !filter.states.is_empty());
        Ok(selection)
    }

    fn ask(&self, selection: &Selection) -> Result<Answer<Statement>> {
        selection.inquiry.apart(|inquiry| {
            let statement = Statement::gather(inquiry, &selection.filter, &selection.zone)?;
            if statement.rows.is_empty() {
                selection.check_columns()?;
            }
            Ok(statement)
        })
    }

    /// It shows the caveats itself.
    pub fn sheet(&self, selection: &Selection) -> Result<Sheet> {
        let selection = &self.narrow(selection)?;
        Ok(Sheet::new(self.ask(selection)?, selection))
    }
}

impl crate::question::Question for Question {
    const COMMAND: &str = "statement";

    fn zone(tariff: impl FnOnce() -> Result<Arc<Tariff>>) -> Result<Option<TimeZone>> {
        Ok(tariff()?.zone())
    }

    fn check(&self, filter: &Filter) -> Result<()> {
        ensure!(
            !(filter.accounts.is_empty() && filter.under.is_empty()),
            WrongUsage("name the account with -A or --under; `sledger accounts` lists them".into())
        );
        ensure!(
            filter.at.is_none(),
            WrongUsage("a statement is of a period: give --month, or -S and -E, in place of --at".into())
        );
        Ok(())
    }

    fn write(&self, selection: &Selection, style: &Style, out: impl Write) -> Result<()> {
        if style.is_table() {
            return self.sheet(selection)?.write_text(out);
        }
        let statement = self.ask(&self.narrow(selection)?)?.within(selection.inquiry.caveats);
        if statement.rows.is_empty() {
            selection.add_caveat(Caveat::Remark("no job matches".into()));
        }
        rows::write(out, &statement, self.by, style)
    }
}
