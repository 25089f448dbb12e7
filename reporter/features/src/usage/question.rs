//! `sledger usage`

use std::{io::Write, sync::Arc};

use anyhow::{Result, ensure};
use jiff::tz::TimeZone;
use sledger_draw::Style;
use sledger_model::{
    answer::Caveat,
    books::tariff::Tariff,
    grouping::{Hours, TooManyGroups},
    key::Key,
    query::Filter,
    table::{Column, human},
};
use sledger_record::Timestamp;
use sledger_site::diagnostics::WrongUsage;

use super::{Breakdown, Sort, Usage, UsageRow, Users, Waits, start_of_period_before, text};
use crate::selection::Selection;

const TABLE_ROWS: usize = 60;

/// Each row's users count apart.
const USERS_COUNTED_UNASKED: u64 = 150_000;

/// Total the hours allocated and used, with their efficiency
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sledger usage --by user -S 2026-01-01
  sledger usage --by account,month --format csv
  sledger usage --by node --sort -failed_jobs -n 10
  sledger usage --by size --waits
  sledger usage --by month --users
  sledger usage --by account --sort -cost
  sledger usage --by account -S 2026-03 -E 2026-04 --compare")]
pub struct Question {
    /// One row for each combination of these
    #[arg(
        long,
        value_name = "KEYS",
        value_enum,
        value_delimiter = ',',
        default_value = "user",
        ignore_case = true
    )]
    pub by: Vec<Key>,
    /// Sort by a key or a field, largest first with a minus: -gpu_hours
    #[arg(long, value_name = "FIELD", allow_hyphen_values = true)]
    sort: Option<String>,
    /// Only N rows: the largest, the newest periods, or the first by --sort [default: 60 on a terminal, else all]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// Show the median and the 90th percentile of the waits, from eligible to start. Other formats always have them
    #[arg(long)]
    waits: bool,
    /// Show how many users there were, and how many of them were new. Other formats always have them
    #[arg(long)]
    users: bool,
    /// Show billing hours, cost and energy. With rates or watts in sledger.toml, and in other formats, they are always there
    #[arg(long)]
    billing: bool,
    /// Set the period from --since to --until, or to now, beside the one of the same length before it
    #[arg(long, requires = "since", conflicts_with = "at")]
    compare: bool,
}

impl Question {
    pub fn columns(&self) -> Vec<Column<UsageRow>> {
        let comparing = if self.compare { UsageRow::comparing_columns() } else { Vec::new() };
        [UsageRow::columns(), comparing, UsageRow::book_columns(self.compare), UsageRow::later_columns()]
            .concat()
    }

    pub fn sort(&self) -> Result<Option<Sort>, WrongUsage> {
        self.sort.as_deref().map(|field| Sort::parse(field, &self.by, &self.columns())).transpose()
    }

    /// The fields that a table shows whether or not they say much.
    fn wanted(&self) -> Result<Vec<&'static str>> {
        let mut wanted =
            Vec::from_iter(self.sort()?.and_then(|sort| sort.by.ok()).map(|column| column.heading.name));
        wanted.extend(self.by.contains(&Key::Node).then_some("failed_jobs"));
        let waits = Vec::from_iter(UsageRow::wait_columns().iter().map(|column| column.heading.name));
        if self.waits || waits.iter().chain(&["wait_hours"]).any(|name| wanted.contains(name)) {
            wanted.extend(waits);
        }
        wanted.extend(["users", "new_users"].into_iter().filter(|_| self.users));
        wanted.extend(self.billing.then_some("billing_hours"));
        Ok(wanted)
    }

    fn has_periods(&self) -> bool {
        self.by.iter().any(|key| key.period().is_some())
    }

    fn goes_by_the_clock(&self) -> bool {
        self.by.iter().any(|key| key.split().cuts_time())
    }
}

impl crate::question::Question for Question {
    const COMMAND: &str = "usage";

    fn zone(tariff: impl FnOnce() -> Result<Arc<Tariff>>) -> Result<Option<TimeZone>> {
        Ok(Some(tariff()?).filter(|tariff| tariff.has_rates()).and_then(|tariff| tariff.zone()))
    }

    fn check(&self, _: &Filter) -> Result<()> {
        distinct(&self.by)?;
        self.sort()?;
        ensure!(
            !(self.compare && self.has_periods()),
            WrongUsage("--compare sets two periods side by side, so --by cannot name a period".into())
        );
        Ok(())
    }

    fn write(&self, selection: &Selection, style: &Style, mut out: impl Write) -> Result<()> {
        let (mut selection, sort, wanted) = (selection.clone(), self.sort()?, self.wanted()?);
        if self.compare {
            selection.filter.until.get_or_insert_with(Timestamp::now);
        }
        let tariff = selection.inquiry.tariff()?;
        selection.remark_on_zone(&tariff, self.goes_by_the_clock());
        let is_wanted =
            |columns: Vec<Column<UsageRow>>| columns.iter().any(|it| wanted.contains(&it.heading.name));
        let waits = match style.is_table() {
            false => Waits::OfRows,
            true if is_wanted(UsageRow::wait_columns()) => Waits::OfTotalToo,
            true => Waits::None,
        };
        let has_books = !style.is_table()
            || tariff.has_rates()
            || tariff.has_watts()
            || is_wanted(UsageRow::book_columns(true));
        let breakdown = Breakdown {
            keys: self.by.clone(),
            hours: if has_books { Hours::Books } else { Hours::Usage },
            waits,
        };
        let [mut usage] =
            Usage::gather(&|groupings| selection.group(groupings), [breakdown.clone()], &selection.zone)?;
        let periods = self.compare.then(|| compare(&mut usage, breakdown, &selection)).transpose()?;
        if is_wanted(Users::columns()) {
            usage.count_users(&selection, None)?;
        } else if !style.is_table() {
            match usage.count_users(&selection, Some(USERS_COUNTED_UNASKED)) {
                Err(error) if error.is::<TooManyGroups>() => selection.add_caveat(Caveat::Remark(
                    "with so many rows, their users are counted only with --users".into(),
                )),
                counted => counted?,
            }
        }
        selection.inquiry.caveats.extend(usage.caveats(wanted.contains(&"billing_hours")));

        let (all, limit) = (usage.rows.len(), style.most_rows(self.limit, TABLE_ROWS));
        let is_ranked = style.is_table() || sort.is_some() || self.limit.is_some();
        let which = if is_ranked { usage.rank(sort, limit) } else { "" };
        if !style.is_table() {
            return text::write_rows(out, style, &self.by, &self.columns(), &usage.rows);
        } else if all == 0 {
            writeln!(out, "No jobs match.")?;
            return Ok(out.flush()?);
        }
        let columns = text::table_columns(&usage.total, &wanted);
        let currency = tariff.currency.as_ref().filter(|_| usage.totals().cost().is_some());
        text::write_table(&mut out, style, &self.by, &columns, (usage, all))?;
        currency
            .iter()
            .try_for_each(|currency| writeln!(out, "Costs are in {}.", human::printable(currency)))?;
        periods.iter().try_for_each(|periods| writeln!(out, "{periods}"))?;
        if self.goes_by_the_clock() || selection.filter.since.or(selection.filter.until).is_some() {
            writeln!(out, "Times are in {}.", human::zone(&selection.zone))?;
        }
        if all > limit {
            writeln!(
                out,
                "These are the {which} {limit} of {all} rows; the total is of all. --limit N shows more."
            )?;
        }
        Ok(out.flush()?)
    }
}

/// Says which periods those are.
fn compare(
    usage: &mut Usage,
    breakdown: Breakdown,
    Selection { inquiry, filter, zone }: &Selection,
) -> Result<String> {
    let (since, until) = filter.window();
    let start = start_of_period_before(since, until, zone)?;
    let filter = Filter { since: Some(start), until: Some(since), ..filter.clone() };
    let breakdown = Breakdown { waits: Waits::None, ..breakdown };
    let [before] = Usage::gather(&|groupings| inquiry.group(&filter, groupings), [breakdown], zone)?;
    usage.set_beside(before);
    let [start, since, until] =
        [start, since, until].map(|time| human::time(time, zone).replace(" 00:00:00", ""));
    Ok(format!("From {since} until {until}. BEFORE is from {start} until {since}."))
}

pub fn distinct(keys: &[Key]) -> Result<&[Key], WrongUsage> {
    match keys.iter().enumerate().find(|(at, key)| keys[..*at].contains(key)) {
        Some((_, twice)) => Err(WrongUsage(format!("--by names {} twice", twice.heading().name))),
        None => Ok(keys),
    }
}
