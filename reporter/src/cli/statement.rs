//! `sledger statement`

use std::path::PathBuf;

use anyhow::{Result, bail};
use jiff::{ToSpan, civil::Date};
use sledger_draw::{Format, file::write_whole};
use sledger_features::statement::{
    Statement,
    sheet::{Sheet, write_rows},
};
use sledger_model::{
    calendar::{self, Period},
    query::Filter,
};
use sledger_record::Timestamp;
use sledger_site::diagnostics::{WrongUsage, note, stdout, warn};

use super::{
    output::{self, FormatArgs},
    selection::SelectionArgs,
};

/// Say what an account owes for a period, by user and by rate
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sledger statement -A vision --month last
  sledger statement -A vision --month 2026-03 -o vision.html
  sledger statement -A vision,speech -S 2026-01 -E 2026-04 --format csv

The period is in the site's zone: `timezone` in sledger.toml, unless --tz names another.
A dump is read in the system's zone, as sacct writes it, unless --tz names another.")]
pub struct Args {
    /// The period: 2026-03, `last` or `this` [default: from --since to --until, else all jobs so far]
    #[arg(long, value_name = "MONTH", value_parser = month, conflicts_with_all = ["since", "until"])]
    month: Option<Month>,
    /// Write a page to print or to mail, such as vision.html
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    selection: SelectionArgs,
}

#[derive(Clone, Copy)]
enum Month {
    Of(Date),
    Ago(i32),
}

fn month(typed: &str) -> Result<Month, &'static str> {
    match typed.trim().to_ascii_lowercase().as_str() {
        "this" => Ok(Month::Ago(0)),
        "last" => Ok(Month::Ago(1)),
        month => Date::strptime("%Y-%m-%d", format!("{month}-01"))
            .map(Month::Of)
            .map_err(|_| "expected a month such as 2026-03, `last` or `this`"),
    }
}

impl Args {
    pub fn run(self) -> Result<()> {
        let is_page = |path: &PathBuf| {
            path.extension()
                .is_some_and(|ending| ["html", "htm"].iter().any(|page| ending.eq_ignore_ascii_case(page)))
        };
        if self.output.as_ref().is_some_and(|path| !is_page(path) || self.format.format != Format::Table) {
            bail!(WrongUsage(
                "-o writes a page, FILE.html. For a PDF, print that from a browser; for rows, use --format csv > FILE".into()
            ));
        }
        let named = self.selection.filter.filter(&self.selection.zone())?;
        if named.accounts.is_empty() && named.under.is_empty() {
            bail!(WrongUsage("name the account with -A or --under; `sledger accounts` lists them".into()));
        }
        if named.at.is_some() {
            bail!(WrongUsage(
                "a statement is of a period: give --month, or -S and -E, in place of --at".into()
            ));
        }
        let mut selection = self.selection.open()?;
        let tariff = selection.ledger.tariff()?;
        let zone = self.selection.zone.zone_or(|| tariff.zone());
        selection.filter = Filter { under: selection.filter.under, ..self.selection.filter.filter(&zone)? };
        if let Some(month) = self.month {
            let day = match month {
                Month::Of(day) => day,
                Month::Ago(months) => {
                    calendar::local(Timestamp::now(), &zone).date().checked_sub(months.months())?
                }
            };
            let (_, since, until) =
                Period::Month.around(Timestamp(zone.to_timestamp(day.into())?.as_second()), &zone)?;
            let filter = &mut selection.filter;
            (filter.since, filter.until, filter.states_in_window) =
                (Some(since), Some(until), !filter.states.is_empty());
        }

        let statement = Statement::gather(&*selection.ledger, &selection.filter, &tariff, &zone)?;
        if statement.rows.is_empty() {
            selection.check_columns()?;
        }
        let (style, sheet) =
            (output::style(self.format.format, &zone), Sheet::new(&statement, &selection.filter, &zone));
        if self.output.is_none() && style.is_table() {
            return sheet.write_text(stdout());
        }
        statement.caveats.iter().chain(&statement.scope).for_each(warn);
        if statement.rows.is_empty() {
            warn("no job matches");
        }
        let Some(path) = self.output else {
            statement.gaps.iter().for_each(warn);
            return write_rows(stdout(), &statement, &style);
        };
        write_whole(&path, |out| sheet.write_page(out))?;
        note(format_args!("Wrote {}", path.display()));
        Ok(())
    }
}
