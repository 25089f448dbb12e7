//! `sledger usage`

use std::io::Write;

use anyhow::Result;
use clap::ValueEnum;
use sledger_features::usage::{Order, Row, Usage, Waits, start_of_period_before};
use sledger_model::{
    fields,
    grouping::Hours,
    key::Key,
    query::Filter,
    table::{Column, human},
};
use sledger_record::Timestamp;
use sledger_site::diagnostics::{WrongUsage, stdout};

use super::{
    output::{self, FormatArgs},
    selection::{Selection, SelectionArgs},
};

const TABLE_ROWS: usize = 60;

/// Total the hours allocated and used, with their efficiency
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sledger usage --by user -S 2026-01-01
  sledger usage --by account,month --format csv
  sledger usage --by node --sort -failed_jobs -n 10
  sledger usage --by partition --waits
  sledger usage --by account --sort -cost
  sledger usage --by account -S 2026-03 -E 2026-04 --compare")]
pub struct Args {
    /// One row for each combination of these
    #[arg(
        long,
        value_name = "KEYS",
        value_enum,
        value_delimiter = ',',
        default_value = "user",
        ignore_case = true
    )]
    by: Vec<Key>,
    /// Sort by a key or a field, largest first with a minus: -gpu_hours
    #[arg(long, value_name = "FIELD", allow_hyphen_values = true)]
    sort: Option<String>,
    /// Only N rows: the largest, the newest periods, or the first by --sort [default: 60 on a terminal, else all]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// Show the median and the 90th percentile of the waits, from eligible to start. Other formats always have them
    #[arg(long)]
    waits: bool,
    /// Show billing hours, cost and energy. With rates or watts in sledger.toml, and in other formats, they are always there
    #[arg(long)]
    billing: bool,
    /// Set the period from --since to --until, or to now, beside the one of the same length before it
    #[arg(long, requires = "since", conflicts_with = "at")]
    compare: bool,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    selection: SelectionArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let keys = distinct(&self.by)?;
        let of_books = Row::book_columns(self.compare);
        let comparing = if self.compare { Row::comparing_columns() } else { Vec::new() };
        let columns = [&Row::columns()[..], &comparing, &of_books].concat();
        let order = self.sort.as_deref().map(|field| order(field, keys, &columns)).transpose()?;
        let mut wanted =
            Vec::from_iter(order.and_then(|order| order.by.ok()).map(|column| column.heading.name));
        wanted.extend(keys.contains(&Key::Node).then_some("failed_jobs"));
        let waits = Vec::from_iter(Row::wait_columns().iter().map(|column| column.heading.name));
        let shows_waits = self.waits || waits.iter().any(|name| wanted.contains(name));
        wanted.extend(waits.iter().filter(|_| shows_waits));
        wanted.extend(self.billing.then_some("billing_hours"));
        if self.compare && keys.iter().any(|key| key.period().is_some()) {
            return Err(WrongUsage(
                "--compare sets two periods side by side, so --by cannot name a period".into(),
            )
            .into());
        }

        let mut selection = self.selection.open()?;
        let style = output::style(self.format.format, &selection.zone);
        let waits = match (style.is_table(), shows_waits) {
            (false, _) => Waits::OfRows,
            (true, true) => Waits::OfTotalToo,
            (true, false) => Waits::None,
        };
        if self.compare {
            selection.filter.until.get_or_insert_with(Timestamp::now);
        }
        let tariff = selection.ledger.tariff()?;
        selection.remark_on_zone(&tariff, keys.iter().any(|key| key.period().is_some()));
        let has_books = !style.is_table()
            || tariff.has_rates()
            || tariff.has_watts()
            || of_books.iter().any(|column| wanted.contains(&column.heading.name));
        let hours = if has_books { Hours::Books } else { Hours::Usage };
        let mut usage =
            Usage::gather(&|groupings| selection.group(groupings), keys, (hours, waits), &selection.zone)?;
        let periods = self.compare.then(|| compare(&mut usage, (keys, hours), &selection)).transpose()?;
        usage.warn_of_gaps(keys);
        usage.warn_of_books(wanted.contains(&"billing_hours"));

        let (mut out, all, limit) = (stdout(), usage.rows.len(), style.most_rows(self.limit, TABLE_ROWS));
        let is_ranked = style.is_table() || order.is_some() || self.limit.is_some();
        let which = if is_ranked { usage.rank(keys, order, limit) } else { "" };
        if !style.is_table() {
            return sledger_features::usage::text::write_rows(out, &style, keys, &columns, &usage.rows);
        } else if all == 0 {
            writeln!(out, "No jobs match.")?;
            return Ok(out.flush()?);
        }
        let columns = sledger_features::usage::text::table_columns(&usage.total, &wanted);
        let currency = tariff.currency.as_ref().filter(|_| usage.total.as_ref().cost().is_some());
        sledger_features::usage::text::write_table(&mut out, &style, keys, &columns, (usage, all))?;
        currency
            .iter()
            .try_for_each(|currency| writeln!(out, "Costs are in {}.", human::printable(currency)))?;
        periods.iter().try_for_each(|periods| writeln!(out, "{periods}"))?;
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
    (keys, hours): (&[Key], Hours),
    Selection { ledger, filter, zone }: &Selection,
) -> Result<String> {
    let (since, until) = filter.window();
    let start = start_of_period_before(since, until, zone)?;
    let filter = Filter { since: Some(start), until: Some(since), ..filter.clone() };
    usage.set_beside(Usage::gather(
        &|groupings| ledger.group(&filter, groupings),
        keys,
        (hours, Waits::None),
        zone,
    )?);
    let [start, since, until] =
        [start, since, until].map(|time| human::time(time, zone).replace(" 00:00:00", ""));
    Ok(format!("From {since} until {until}. BEFORE is from {start} until {since}."))
}

fn order(field: &str, keys: &[Key], columns: &[Column<Row>]) -> Result<Order, WrongUsage> {
    let (name, descending) = (field.trim_start_matches(['-', '+']), field.starts_with('-'));
    if let Some(key) = keys.iter().position(|key| key.heading().name.eq_ignore_ascii_case(name)) {
        return Ok(Order { by: Err(key), descending });
    }
    let is_comparing = |column: &Column<Row>| column.heading.name == name;
    if name.contains(',') {
        return Err(WrongUsage("--sort takes one field".into()));
    } else if Key::from_str(name, true).is_ok() {
        return Err(WrongUsage(format!("--sort {name} needs --by {name}")));
    } else if !columns.iter().any(is_comparing)
        && [Row::comparing_columns(), Row::book_columns(true)].concat().iter().any(is_comparing)
    {
        return Err(WrongUsage(format!("--sort {name} needs --compare")));
    }
    match fields::select(columns, name).map_err(|error| WrongUsage(error.to_string()))?[..] {
        [column] => Ok(Order { by: Ok(column), descending }),
        _ => Err(WrongUsage("--sort takes one field".into())),
    }
}

pub fn distinct(keys: &[Key]) -> Result<&[Key], WrongUsage> {
    match keys.iter().enumerate().find(|(at, key)| keys[..*at].contains(key)) {
        Some((_, twice)) => Err(WrongUsage(format!("--by names {} twice", twice.heading().name))),
        None => Ok(keys),
    }
}
