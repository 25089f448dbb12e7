//! What an account owes for a period: by user, and by the rates that were applied.

mod question;
mod rows;
pub mod sheet;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use jiff::tz::TimeZone;
use sledger_model::{
    accounts::{Place, Tree, lower_case},
    answer::Caveat,
    books::{
        Books, HasBooks,
        tariff::{Basis, Resource, Tariff},
    },
    fields::inner,
    grouping::{Group, Grouped, Grouping, Groupings, Hours, Method, roll_up},
    inquiry::Inquiry,
    key::Key,
    money::{Money, Price, Share},
    query::Filter,
    table::{human, human::count},
    totals::{Gaps, Totals},
};
use sledger_record::{Text, Timestamp};

pub use self::question::Question;
use crate::books::{caveats_of, provisional};

pub struct Statement {
    /// Labelled by account and user.
    pub rows: Vec<Group>,
    pub total: Totals,
    /// Where no beginning was asked for, the first run's.
    pub since: Option<Timestamp>,
    pub until: Timestamp,
    pub made: Timestamp,
    pub currency: Option<Text>,
    pub issuer: Option<Text>,
    pub items: Vec<Item>,
    /// By how much the users' costs exceed the items', since each is rounded by itself.
    pub rounding: Money,
}

/// The hours of one resource at one price.
pub struct Item {
    pub rate: String,
    pub from: Option<Timestamp>,
    pub resource: Resource,
    pub hours: f64,
    pub price: Price,
    pub amount: Money,
}

/// With books, by account and user.
pub fn by_owner() -> Grouping {
    Grouping {
        splits: [Key::Account, Key::User].map(Key::split).into(),
        hours: Hours::Books,
        ..Grouping::default()
    }
}

impl Statement {
    fn gather(inquiry: Inquiry, filter: &Filter, zone: &TimeZone) -> Result<Self> {
        let tariff = &*inquiry.tariff()?;
        let measures = Vec::from_iter(filter.since.is_none().then(|| Method::Least.of(inner::CREDITED_FROM)));
        let grouping = Grouping { measures, ..by_owner() };
        let Grouped { mut groups, gaps, .. } =
            inquiry.group(filter, &Groupings::new(vec![grouping], zone))?;
        let (rows, made) = (groups.remove(0), Timestamp::now());
        let mut total = roll_up(&rows, &[]).pop().unwrap_or_default().totals;
        total.books.get_or_insert_default().close(tariff);
        let books = total.books().cloned().unwrap_or_default();
        let items = items(&books, tariff)?;
        let ends_later = filter.until.is_some_and(|until| until > made);
        inquiry.caveats.extend(caveats(&books, gaps, (tariff.has_rates(), ends_later)));
        inquiry.caveats.extend(caveats_of(&total, false));
        inquiry.caveats.extend(scope(&*inquiry.tree()?, filter, zone).into_iter().map(Caveat::Remark));
        Ok(Self {
            since: filter.since.or_else(|| rows.iter().filter_map(|row| row.whole(0)).min().map(Timestamp)),
            until: filter.until.unwrap_or(made),
            made,
            currency: tariff.currency.clone(),
            issuer: tariff.issuer.clone(),
            rounding: books.cost().unwrap_or_default() - items.iter().map(|item| item.amount).sum(),
            items,
            rows,
            total,
        })
    }
}

/// Which accounts it is of, where that may surprise.
fn scope(tree: &Tree, filter: &Filter, zone: &TimeZone) -> Vec<String> {
    let (since, until) = filter.window();
    let named = Vec::from_iter(filter.accounts.iter().map(|name| lower_case(name)));
    let tops = Vec::from_iter(filter.under.tops().iter().map(|top| &top.name));
    let mut sentences = BTreeSet::new();
    for (id, _) in tree.entries() {
        let places = tree.places(id.cluster.as_deref(), &id.name, since.0..until.0);
        let above = places.iter().flat_map(|place| &place.path).filter(|_| !named.contains(&id.name));
        sentences.extend(
            above
                .filter(|name| named.contains(name))
                .map(|name| format!("The accounts below {name} are not included; --under {name} has them")),
        );
        let is_inside = |place: &Place| place.path.iter().any(|name| tops.contains(&name));
        for pair in places.windows(2).filter(|pair| is_inside(&pair[0]) != is_inside(&pair[1])) {
            let word = if is_inside(&pair[0]) { "until" } else { "from" };
            let moved = human::time(Timestamp(pair[1].span.start), zone);
            let entries = pair[1].path.iter().filter_map(|name| tree.find(id.cluster.as_deref(), name));
            let mut undated = entries.flat_map(|(_, entry)| &entry.undated);
            let when = match undated.find(|(found, _)| found.0 == pair[1].span.start) {
                Some((_, earliest)) => format!(
                    "its move was found. That may have been as early as {}; `moves` in sledger.toml can date it",
                    human::time(*earliest, zone)
                ),
                None => "it moved".into(),
            };
            sentences.insert(format!("Account {} counts {word} {moved}, when {when}", id.name));
        }
    }
    sentences.into_iter().collect()
}

fn items(books: &Books, tariff: &Tariff) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    for charge in &books.charges {
        let (rate, from, prices) = match charge.basis {
            Basis::Rate(_, left) => {
                // A server's rates may have been edited between two questions.
                let (rate, prices) =
                    tariff.prices(charge.basis).context("the rates have just changed; ask again")?;
                let off =
                    if left == Share::ALL { String::new() } else { format!(", {}% off", left.percent_off()) };
                (rate.conditions.in_words() + &off, Some(rate.from), prices)
            }
            Basis::Waived => ("waived".into(), None, [Some(Price(0)), Some(Price(0)), None, None]),
            _ => continue,
        };
        for (resource, price) in Resource::ALL.into_iter().zip(prices) {
            let held = charge.amount(resource);
            if let Some(price) = price.filter(|_| held.get() > 0) {
                let amount = held.at(price).rounded()?;
                items.push(Item { rate: rate.clone(), from, resource, hours: held.hours(), price, amount });
            }
        }
    }
    items.sort_by_key(|item| (!item.rate.starts_with("general"), item.rate.clone(), item.from));
    Ok(items)
}

fn caveats(books: &Books, gaps: Gaps, (has_rates, ends_later): (bool, bool)) -> impl Iterator<Item = Caveat> {
    let no_rates = "Nothing is priced: the site's sledger.toml has no [[billing.rates]]";
    let unreported = count(gaps.only_from_nodes, "run");
    let all = [
        (!has_rates).then(|| Caveat::Unpriced(no_rates.into())),
        provisional(books),
        ends_later.then(|| Caveat::Provisional("Provisional: the period is not over".into())),
        (gaps.only_from_nodes > 0).then(|| {
            Caveat::Unavailable(format!(
                "Left out: {unreported} that nodes have measured, and Slurm has not yet reported"
            ))
        }),
    ];
    all.into_iter().flatten()
}
