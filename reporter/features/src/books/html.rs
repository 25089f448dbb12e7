//! The page's section on cost and energy.

use jiff::tz::TimeZone;
use sledger_draw::html::{
    Page, Section,
    table::{Table, largest},
};
use sledger_model::{
    books::{self, HasBooks},
    fields,
    grouping::{Group, roll_up},
    table::Column,
};

use super::{energy_gaps, energy_in_words, gpu_gap, unpriced};

const TABLE_ROWS: usize = 15;

/// The groups are by account and user. With neither a cost nor an energy, the page stays as it is.
pub fn add_books(page: &mut Page, groups: &[Group], zone: &TimeZone) {
    let totals = roll_up(groups, &[]).pop().unwrap_or_default().totals;
    let Some(all) = totals.books() else { return };
    let cost = all.cost().map(|cost| cost.in_currency(all.currency.as_ref()));
    let lead = [
        cost.map(|cost| format!("Cost: {cost}")),
        energy_in_words(all).map(|words| format!("Energy: {words}")),
    ];
    let sentences = Vec::from_iter(
        lead.into_iter().flatten().chain(unpriced(all)).chain(energy_gaps(all)).chain(gpu_gap(&totals)),
    );
    if sentences.is_empty() {
        return;
    }
    let tables =
        [("Accounts", 0), ("Users", 1)].map(|(kind, place)| ranking(kind, roll_up(groups, &[place]), zone));
    let section = Section { tables: tables.into(), ..Section::new("books", "Cost and energy") };
    let after_consumers =
        page.sections.iter().position(|section| section.id == "consumers").map_or(0, |place| place + 1);
    page.sections.insert(after_consumers, section.saying(sentences.join(". ") + "."));
}

fn ranking(kind: &str, mut groups: Vec<Group>, zone: &TimeZone) -> Table {
    let titles = [
        ("cost", "Cost"),
        ("provisional_cost", "Provisional"),
        ("unpriced_cpu_hours", "Unpriced CPU hours"),
        ("billing_hours", "Billing hours"),
        ("energy_kwh", "kWh"),
        ("estimated_energy_kwh", "Estimated kWh"),
        ("carbon_kg", "kg CO2e"),
    ];
    let mut columns = vec![Column::<Group>::new("name", "Name", |group| group.labels[0].as_ref().into())];
    for (name, title) in titles {
        let mut column = fields::named(&books::columns(), name)[0];
        column.heading.title = title;
        columns.extend(groups.iter().any(|group| column.of(group).number() > Some(0.0)).then_some(column));
    }
    let kwh = |group: &Group| group.books().and_then(|books| books.energy.kwh()).unwrap_or(0.0);
    groups.sort_by(|a, b| b.totals.cost().cmp(&a.totals.cost()).then(kwh(b).total_cmp(&kwh(a))));
    let caption = largest(kind, TABLE_ROWS, &mut groups);
    Table::new(caption, &columns, &groups, zone)
}
