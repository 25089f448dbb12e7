//! The account tree and the budgets as rows.

use std::io::Write;

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_draw::Style;
use sledger_model::{
    accounts::budget::RECENT_DAYS,
    calendar, fields,
    table::{Column, Heading, Value, human},
};

use super::{AccountRow, Accounts, budgets, budgets::Standing};
use crate::usage::{UsageRow, text::table_columns};

const NO_ACCOUNT: &str = "(none)";

/// Its name, set in by `step` for each level.
pub fn label(row: &AccountRow, step: &str, zone: &TimeZone) -> String {
    let moved = row.moved.map(|moved| format!(" (until {})", calendar::local(moved, zone).date()));
    let name = row.path.last().map_or(NO_ACCOUNT, |name| name);
    format!("{}{name}{}", step.repeat(row.indent), moved.unwrap_or_default())
}

/// How to read the figures, in whole sentences.
pub fn notes(accounts: &Accounts) -> Vec<String> {
    let has_budgets = !accounts.budgets.each.is_empty();
    let notes = [
        (!accounts.has_tree).then(|| "There is no tree: `sledger import` reads Slurm's, or [accounts] in sledger.toml gives one.".into()),
        has_budgets.then(|| {
            format!("Budgets are as of today and of everyone's jobs, and run out at the rate of the last {RECENT_DAYS} days.")
        }),
    ];
    notes.into_iter().flatten().collect()
}

pub fn write_tree(mut out: impl Write, style: &Style, accounts: &Accounts, with_waits: bool) -> Result<()> {
    if !style.is_table() {
        let of_usage = [UsageRow::columns(), UsageRow::book_columns(false)].concat();
        let (names, of_budget, moved) =
            (AccountRow::columns(), Standing::columns(), [AccountRow::moved_column()]);
        let headings = [headings(&names), headings(&of_usage), headings(&of_budget), headings(&moved)];
        let mut writer = style.rows(out, headings.concat())?;
        for row in &accounts.rows {
            let figures = cells(&of_usage, &row.usage).chain(cells(&of_budget, &row.budget));
            writer.write(cells(&names, row).chain(figures).chain(cells(&moved, row)))?;
        }
        return Ok(writer.finish()?);
    } else if accounts.rows.is_empty() {
        writeln!(out, "No accounts match.")?;
        return Ok(out.flush()?);
    }
    let waits = UsageRow::wait_columns();
    let mut first = table_columns(
        &accounts.usage.total,
        &Vec::from_iter(waits.iter().filter(|_| with_waits).map(|it| it.heading.name)),
    );
    let standings = Vec::from_iter(accounts.rows.iter().map(|row| row.budget.clone()));
    let mut of_budget =
        Standing::columns_to_read("budget,budget_used,budget_left,budget_state,budget_unit,runs_out");
    of_budget = fields::with_values(of_budget, &standings);
    // A narrow terminal loses the last columns, and those should not be the budget's.
    let is_first = |column: &Column<UsageRow>| {
        let name = column.heading.name;
        ["jobs", "cost", "cpu_hours", "gpu_hours"].contains(&name)
            || name.starts_with("wait_")
            || name.starts_with("unpriced_")
    };
    first.retain(|column| of_budget.is_empty() || is_first(column));
    let mut writer = style.rows(
        &mut out,
        [headings(&AccountRow::columns()[..1]), headings(&first), headings(&of_budget)].concat(),
    )?;
    for row in &accounts.rows {
        let name = Value::from(label(row, "  ", &style.zone));
        writer.write(
            [name].into_iter().chain(cells(&first, &row.usage)).chain(cells(&of_budget, &row.budget)),
        )?;
    }
    writer.finish()?;
    notes(accounts).iter().try_for_each(|note| writeln!(out, "{}", human::printable(note)))?;
    if accounts.budgets.each.len() > budgets::most_telling(&accounts.budgets).len() {
        writeln!(out, "Some accounts have several budgets; --budgets lists them all.")?;
    }
    Ok(out.flush()?)
}

pub fn write_budgets(mut out: impl Write, style: &Style, accounts: &Accounts) -> Result<()> {
    let rows = budgets::in_order(&accounts.budgets);
    let columns = [&Standing::names()[..], &Standing::columns()].concat();
    match (style.is_table(), rows.is_empty()) {
        (false, _) => style.write(&mut out, &[columns, Standing::later_columns()].concat(), &rows)?,
        (true, false) => {
            let list = "account,cluster,budget_state,budget,budget_used,budget_left,runs_out,\
                        budget_unit,budget_from,budget_until";
            style.write(&mut out, &fields::with_values(Standing::columns_to_read(list), &rows), &rows)?
        }
        (true, true) => writeln!(out, "None of these accounts has a budget that you may see.")?,
    }
    Ok(out.flush()?)
}

fn headings<R>(columns: &[Column<R>]) -> Vec<Heading> {
    columns.iter().map(|column| column.heading).collect()
}

fn cells<'a, R>(columns: &'a [Column<R>], row: &'a R) -> impl Iterator<Item = Value<'a>> {
    columns.iter().map(move |column| column.of(row))
}
