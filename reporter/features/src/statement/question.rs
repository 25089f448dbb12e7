//! `sledger statement`

use std::{io::Write, sync::Arc};

use anyhow::{Result, ensure};
use jiff::tz::TimeZone;
use sledger_draw::Style;
use sledger_model::{
    answer::Caveat,
    books::{month::TypedMonth, tariff::Tariff},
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
  sledger statement -A vision --month last --itemize
  sledger statement --all --month last -o statements --mail

The period is in the site's zone: `timezone` in sledger.toml, unless --tz names another.
A dump is read in the system's zone, as sacct writes it, unless --tz names another.")]
pub struct Question {
    /// The period: 2026-03, `last` or `this` [default: from --since to --until, else all jobs so far]
    #[arg(long, value_name = "MONTH", conflicts_with_all = ["since", "until", "period"])]
    month: Option<TypedMonth>,
    /// What a row stands for, in formats other than the table
    #[arg(long, value_name = "ROW", value_enum, default_value = "user", ignore_case = true)]
    by: By,
    /// A row for each job
    #[arg(long, alias = "itemise", conflicts_with = "by")]
    itemize: bool,
    /// Whether each account gets a statement of its own, and none needs to be named.
    #[arg(skip)]
    pub is_of_each: bool,
}

impl Question {
    /// With `--month` as its period.
    pub fn narrow<'a>(&self, selection: &Selection<'a>) -> Result<Selection<'a>> {
        let mut selection = selection.clone();
        let Some(month) = self.month.map(|it| it.in_zone(&selection.zone)) else { return Ok(selection) };
        let [since, until] = [month, month.plus(1)].map(|month| month.start_in(&selection.zone));
        let filter = &mut selection.filter;
        (filter.since, filter.until, filter.states_in_window) =
            (Some(since), Some(until), !filter.states.is_empty());
        Ok(selection)
    }

    pub fn is_itemized(&self) -> bool {
        self.itemize || self.by == By::Job
    }

    /// It holds its caveats itself.
    pub fn ask(&self, selection: &Selection) -> Result<Statement> {
        Statement::gather(&self.narrow(selection)?, self.is_itemized())
    }

    pub fn sheet(&self, selection: &Selection) -> Result<Sheet> {
        Sheet::new(&self.ask(selection)?, &selection.filter)
    }

    /// As a table, it shows its caveats itself.
    pub fn write_answer(
        &self,
        statement: Statement,
        selection: &Selection,
        style: &Style,
        mut out: impl Write,
    ) -> Result<()> {
        if style.is_table() && (!self.is_of_each || statement.bills.is_empty()) {
            return Sheet::new(&statement, &selection.filter)?.write_text(out);
        } else if style.is_table() {
            return statement.split().iter().enumerate().try_for_each(|(place, own)| {
                write!(out, "{}", if place > 0 { "\n\n" } else { "" })?;
                Sheet::of_account(own)?.write_text(&mut out)
            });
        }
        selection.inquiry.caveats.extend(statement.caveats());
        if statement.bills.is_empty() {
            selection.add_caveat(Caveat::Remark("no job matches".into()));
        }
        let statements = if self.is_of_each { statement.split() } else { vec![statement] };
        rows::write(out, &statements, if self.itemize { By::Job } else { self.by }, style)
    }
}

impl crate::question::Question for Question {
    const COMMAND: &str = "statement";

    fn zone(tariff: impl FnOnce() -> Result<Arc<Tariff>>) -> Result<Option<TimeZone>> {
        Ok(tariff()?.zone())
    }

    fn check(&self, filter: &Filter) -> Result<()> {
        ensure!(
            self.is_of_each || !(filter.accounts.is_empty() && filter.under.is_empty()),
            WrongUsage(
                "name the account with -A or --under, or give --all; `sledger accounts` lists them".into()
            )
        );
        ensure!(
            filter.at.is_none(),
            WrongUsage("a statement is of a period: give --month, or -S and -E, in place of --at".into())
        );
        Ok(())
    }

    fn write(&self, selection: &Selection, style: &Style, out: impl Write) -> Result<()> {
        self.write_answer(self.ask(selection)?, selection, style, out)
    }
}
