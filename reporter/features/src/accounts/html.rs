//! The page's account tree and budgets.

use jiff::tz::TimeZone;
use sledger_draw::html::{
    Section,
    links::Links,
    table,
    table::{Cell, Table, largest},
};
use sledger_model::{
    accounts::{
        ALWAYS,
        budget::{Budget, Budgets, Unit},
    },
    books, fields,
    key::Key,
    table::{Column, Heading, Value, human},
    totals::Totals,
};
use sledger_record::{Text, Timestamp};

use super::{
    AccountRow, Accounts, budgets,
    budgets::Standing,
    text::{label, notes},
};
use crate::accounts::budgets::BudgetState;

const MOST_ROWS: usize = 300;

/// A browser would drop plain spaces.
const STEP: &str = "\u{2003}";

pub fn section(mut accounts: Accounts, links: &Links, zone: &TimeZone) -> Section {
    let remark = ["Each account's figures include those of all below it.".into()].into_iter();
    let remark = Vec::from_iter(remark.chain(notes(&accounts))).join(" ");
    let of_budgets = links.export("accounts", "budgets=1").filter(|_| !accounts.budgets.each.is_empty());
    // The lowest levels go first, so that the tree keeps its shape.
    let mut levels = Vec::from_iter(accounts.rows.iter().map(|row| row.indent));
    levels.sort_unstable();
    let left_out = levels.get(MOST_ROWS).map(|level| (*level).max(1));
    accounts.rows.retain(|row| left_out.is_none_or(|level| row.indent < level));
    let kind = left_out.map_or("The tree".into(), |level| {
        format!("The tree's first {}", human::count(level as u64, "level"))
    });
    let caption = largest(&kind, MOST_ROWS, &mut accounts.rows);
    let all = [Totals::columns(), books::columns()].concat();
    let titles = [
        ("jobs", "Jobs"),
        ("cpu_hours", "CPU hours"),
        ("gpu_hours", "GPU hours"),
        ("cpu_efficiency", "CPU efficiency"),
        ("cost", "Cost"),
    ];
    let name = |row: &AccountRow| Cell {
        link: row.path.last().and_then(|name| links.account(name)),
        ..Cell::plain(&label(row, STEP, zone))
    };
    let has_several_rows =
        |name: &Text| accounts.rows.iter().filter(|row| row.path.last() == Some(name)).count() > 1;
    let jobs = |row: &AccountRow| match row.path.last() {
        Some(name) if has_several_rows(name) => while_in_place(&links.with("under", name), row, zone).jobs(),
        Some(name) => links.with("under", name).jobs(),
        None => links.labelled(Key::Account, None).jobs(),
    };
    let tree = Table::new(caption, &titled(&all, &titles), &accounts.rows, zone)
        .led_by("Account", accounts.rows.iter().map(name))
        .linking("jobs", accounts.rows.iter().map(jobs));
    let section = Section::new("accounts", "Accounts").saying(human::printable(&remark));
    section
        .with_table(Table { is_fixed: true, ..tree.on_phones("name,jobs,cpu_hours,cost") })
        .with_table(budgets("Budgets", &accounts.budgets, links, zone))
        .exported(links.export("accounts", ""))
        .exported_as("budgets", of_budgets)
}

/// A job counts where its account stood when it ended.
fn while_in_place(links: &Links, AccountRow { stay, .. }: &AccountRow, zone: &TimeZone) -> Links {
    let moment = |time| human::time(Timestamp(time), zone);
    let bounds = [
        (stay.start > ALWAYS.start).then(|| format!("end > '{}' or end is unknown", moment(stay.start))),
        (stay.end < ALWAYS.end).then(|| format!("end <= '{}'", moment(stay.end))),
    ];
    bounds.iter().flatten().fold(links.clone(), |links, bound| links.such_that(bound))
}

pub fn budgets(caption: &str, budgets: &Budgets, links: &Links, zone: &TimeZone) -> Table {
    let mut rows = budgets::in_order(budgets);
    let caption = largest(if rows.len() > MOST_ROWS { "Budgets" } else { caption }, MOST_ROWS, &mut rows);
    let titles = [
        ("account", "Account"),
        ("cluster", "Cluster"),
        ("budget_state", "State"),
        ("budget_unit", "Unit"),
        ("budget", "Budget"),
        ("budget_used", "Spent"),
        ("budget_share_used", "Share spent"),
        ("budget_left", "Left"),
        ("runs_out", "Runs out"),
        ("budget_from", "From"),
        ("budget_until", "Until"),
    ];
    let columns = titled(&Standing::columns_to_read(&titles.map(|(name, _)| name).join(",")), &titles);
    let spell = |_: &str, value: &Value| table::text(value, zone).replace(" 00:00:00", "");
    let spending = |row: &Standing| {
        let Budget { account, unit, from, until, .. } = row.0.as_ref()?;
        let moment = |time: &Option<Timestamp>| {
            time.map_or(String::new(), |time| human::time(time, zone).replace(" 00:00:00", ""))
        };
        let own = links
            .only(&[])
            .with("under", &account.name)
            .with("since", moment(from))
            .with("until", moment(until));
        let own = own.with("cluster", account.cluster.as_deref().unwrap_or_default());
        let own = if from.or(*until).is_none() { own.with("period", "all") } else { own };
        if matches!(unit, Unit::Cents(_)) { own.page("statement") } else { own.jobs() }
    };
    let mut table = Table::spelt(caption, &columns, &rows, spell)
        .linking("account", rows.iter().map(|row| links.account(&row.0.as_ref()?.account.name)))
        .linking("budget_used", rows.iter().map(spending));
    for (cell, row) in table.cells("budget_state").zip(&rows) {
        match row.state() {
            Some(BudgetState::Open) | None => {}
            Some(state) => cell.tone = Some(if state == BudgetState::Overspent { "bad" } else { "plain" }),
        }
    }
    table.on_phones("account,budget_state,budget_unit,budget_share_used,budget_left")
}

/// The columns of these names, under these titles.
fn titled<R>(all: &[Column<R>], titles: &[(&'static str, &'static str)]) -> Vec<Column<R>> {
    titles.iter().map(|&(name, title)| fields::named(all, name)[0].under(Heading { name, title })).collect()
}
