//! The page's section on cost and energy.

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_draw::html::{Page, Section, table::Table};
use sledger_model::{
    books::HasBooks,
    fields,
    grouping::{Group, Hours, roll_up},
    key::Key,
    table::Heading,
};

use super::energy_in_words;
use crate::{
    books::caveats_of,
    usage::{Ask, Breakdown, Sort, Usage, UsageRow, Waits, html::Ranking},
};

const TABLE_ROWS: usize = 15;

/// The groups are by cluster and account. With neither a cost nor an energy, the page stays as it is.
pub fn add_books(page: &mut Page, groups: &[Group], ask: Ask, zone: &TimeZone) -> Result<()> {
    let totals = roll_up(groups, &[]).pop().unwrap_or_default().totals;
    let Some(all) = totals.books() else { return Ok(()) };
    let cost = all.cost().map(|cost| cost.in_currency(all.currency.as_ref()));
    let lead = [
        cost.map(|cost| format!("Cost: {cost}")),
        energy_in_words(all).map(|words| format!("Energy: {words}")),
    ];
    let gaps = caveats_of(&totals, false).into_iter().map(|caveat| caveat.words(zone));
    let sentences = Vec::from_iter(lead.into_iter().flatten().chain(gaps));
    if sentences.is_empty() {
        return Ok(());
    }
    let by_user = Breakdown { keys: vec![Key::User], hours: Hours::Books, waits: Waits::None };
    let [users] = Usage::gather(ask, [by_user], zone)?;
    let tables =
        [ranking("Accounts", Usage::of_groups(Key::Account, roll_up(groups, &[1]))), ranking("Users", users)];
    let section = tables.into_iter().fold(Section::new("books", "Cost and energy"), Section::with_table);
    let after_consumers =
        page.sections.iter().position(|section| section.id == "consumers").map_or(0, |place| place + 1);
    page.sections.insert(after_consumers, section.saying(sentences.join(". ") + "."));
    Ok(())
}

fn ranking(kind: &str, usage: Usage) -> Table {
    let titles = [
        ("cost", "Cost"),
        ("provisional_cost", "Provisional"),
        ("unpriced_cpu_hours", "Unpriced CPU hours"),
        ("billing_hours", "Billing hours"),
        ("energy_kwh", "kWh"),
        ("estimated_energy_kwh", "Estimated kWh"),
        ("carbon_kg", "kg CO2e"),
    ];
    let all = UsageRow::book_columns(false);
    let mut columns =
        Vec::from(titles.map(|(name, title)| fields::named(&all, name)[0].under(Heading { name, title })));
    columns.retain(|column| column.of(&usage.total).number() > Some(0.0));
    let by = fields::named(&all, if usage.totals().cost().is_some() { "cost" } else { "energy_kwh" })[0];
    Ranking { usage, columns, sort: Sort { by: Ok(by), descending: true } }
        .table_for_any_order(kind, TABLE_ROWS, false)
}
