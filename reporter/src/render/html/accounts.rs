//! The page's account tree and budgets.

use jiff::tz::TimeZone;

use super::{Cell, Section, Table, largest, shortened};
use crate::{
    model::{books, fields, totals::Totals},
    render::accounts::{label, notes},
    report::{
        accounts::Accounts,
        budgets::{self, Standing},
    },
    table::{Column, Heading, Value, human},
};

const MOST_ROWS: usize = 300;

/// A browser would drop plain spaces.
const STEP: &str = "\u{2003}";

pub fn section(mut accounts: Accounts, zone: &TimeZone) -> Section {
    let remarks = accounts.budget_remarks(zone).into_iter().map(|remark| format!("{remark}."));
    let remark = ["Each account's figures include those of all below it.".into()].into_iter();
    let remark = Vec::from_iter(remark.chain(notes(&accounts)).chain(remarks)).join(" ");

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
    let mut tree = Table::new(caption, &titled(&all, &titles), &accounts.rows, zone);
    tree.headings.insert(0, ("Account", false));
    for (cells, row) in tree.rows.iter_mut().zip(&accounts.rows) {
        let text = shortened(human::printable(&label(row, STEP, zone)).into_owned());
        cells.insert(0, Cell { text, order: None });
    }

    let mut rows = budgets::in_order(&accounts.budgets);
    let caption = largest("Budgets", MOST_ROWS, &mut rows);
    let share = Column::<Standing>::new("share", "", |it| {
        Value::fraction(it.0.as_ref().and_then(|it| it.share_used()))
    });
    let titles = [
        ("account", "Account"),
        ("cluster", "Cluster"),
        ("budget_unit", "Unit"),
        ("budget", "Budget"),
        ("budget_used", "Spent"),
        ("share", "Share spent"),
        ("budget_left", "Left"),
        ("runs_out", "Runs out"),
        ("budget_from", "From"),
        ("budget_until", "Until"),
    ];
    let columns = titled(&[&Standing::names()[..], &Standing::columns(), &[share]].concat(), &titles);
    let spell = |_: &str, value: &Value| super::text(value, zone).replace(" 00:00:00", "");
    let budgets = (!rows.is_empty()).then(|| Table::spelt(caption, &columns, &rows, spell));
    let tables = [tree].into_iter().chain(budgets).collect();
    Section { tables, ..Section::new("accounts", "Accounts") }.saying(human::printable(&remark))
}

/// The columns of these names, under these titles.
fn titled<R>(all: &[Column<R>], titles: &[(&'static str, &'static str)]) -> Vec<Column<R>> {
    titles.iter().map(|&(name, title)| fields::named(all, name)[0].under(Heading { name, title })).collect()
}
