//! One account's statement of one month, and its lines.
//!
//! Closing stores these as evidence. So as in records, a number is never used again and a new member is optional.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use minicbor::{Decode, Encode};
use sledger_record::{Text, Timestamp};

use super::{
    Books, Charge, HasBooks,
    amount::{Amount, TooCostly},
    month::Month,
    tariff::{Basis, Resource, Tariff},
};
use crate::{
    money::{Money, Price, Share},
    totals::Totals,
};

#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Bill {
    /// In lower case. Empty for the jobs that have none.
    #[n(0)]
    pub account: Text,
    #[n(1)]
    pub month: Month,
    #[n(2)]
    pub since: Option<Timestamp>,
    #[n(3)]
    pub until: Timestamp,
    #[n(4)]
    pub reference: Option<Text>,
    #[n(5)]
    pub lines: Vec<Line>,
    #[n(6)]
    pub closed: Option<Closed>,
    /// Only where they are asked for. The store keeps them apart.
    #[n(7)]
    pub jobs: Vec<BilledJob>,
    /// Its entries or adjustments for these months leave out hours that have no price.
    #[n(8)]
    pub unpriced_months: Vec<Month>,
    /// Whether the question leaves out a part of it, since the account moved in that month.
    #[n(9)]
    pub is_cut: bool,
}

/// What closing adds to a statement, so that no later setting changes it.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Closed {
    #[n(0)]
    pub number: u32,
    #[n(1)]
    pub time: Timestamp,
    #[n(2)]
    pub currency: Option<Text>,
    #[n(3)]
    pub issuer: Option<Text>,
    #[n(4)]
    pub zone_name: Option<Text>,
    /// Runs of the month that ended before this had been pruned by then.
    #[n(5)]
    pub pruned_before: Option<Timestamp>,
}

/// What is charged. All lines with one key add up to what that costs today.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Key {
    /// In which the hours were used.
    #[n(0)]
    pub month: Month,
    #[n(1)]
    pub account: Text,
    #[n(2)]
    pub subject: Subject,
    #[n(3)]
    pub user: Option<Text>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(flat)]
pub enum Subject {
    #[default]
    #[n(0)]
    Use,
    #[n(1)]
    Entry(#[n(0)] u32),
    #[n(2)]
    FreeAmount,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum Kind {
    #[default]
    #[n(0)]
    Use,
    #[n(1)]
    Adjustment,
    #[n(2)]
    Refund,
    #[n(3)]
    Credit,
}

impl Kind {
    pub fn name(self) -> &'static str {
        ["use", "adjustment", "refund", "credit"][self as usize]
    }
}

#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Line {
    #[n(0)]
    pub key: Key,
    #[n(1)]
    pub kind: Kind,
    #[n(2)]
    pub cost: Option<Money>,
    /// Of use only.
    #[n(3)]
    pub figures: Figures,
    /// The seconds of each resource that it adds to those of its key.
    #[n(4)]
    pub held: [i64; 4],
    /// Of an adjustment: all of its key's, so that the next one can tell whether a price has changed.
    #[n(5)]
    pub items: Vec<Item>,
    /// It names no person.
    #[n(6)]
    pub cause: Option<String>,
    #[n(7)]
    pub job: Option<Text>,
    #[n(8)]
    pub scope: Scope,
}

/// When and where a line's hours were used. That decides who sees it, and under which accounts it counts.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Scope {
    #[n(0)]
    pub span: (i64, i64),
    /// From the top of the tree down to the account.
    #[n(1)]
    pub path: Vec<Text>,
    /// All on which the account has had jobs.
    #[n(2)]
    pub clusters: Vec<Option<Text>>,
}

#[derive(Clone, Copy, Debug, Default, Encode, Decode)]
pub struct Figures {
    #[n(0)]
    pub jobs: u64,
    /// Of each resource.
    #[n(1)]
    pub hours: [Option<f64>; 4],
    /// kWh, the estimated part of them, and kg of CO2e.
    #[n(2)]
    pub energy: [Option<f64>; 3],
    #[n(3)]
    pub provisional: Option<Money>,
    /// Of CPUs and of GPUs.
    #[n(4)]
    pub unpriced_hours: [Option<f64>; 2],
    #[n(5)]
    pub is_unpriced: bool,
    /// Whether the GPU hours, the billing hours or the energy are of only some of the runs.
    #[n(6)]
    pub has_gaps: bool,
}

/// The hours of one resource at one price.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Item {
    /// Which jobs its rate is for, and their discount.
    #[n(0)]
    pub rate: Text,
    #[n(1)]
    pub from: Option<Timestamp>,
    #[n(2)]
    pub resource: Resource,
    #[n(3)]
    pub price: Price,
    #[n(4)]
    pub held: Amount,
}

/// A run's part of a statement.
#[derive(Clone, Debug, Encode, Decode)]
pub struct BilledJob {
    #[n(0)]
    pub id: Text,
    #[n(1)]
    pub user: Option<Text>,
    #[n(2)]
    pub partition: Option<Text>,
    /// Of the part.
    #[n(3)]
    pub span: (Timestamp, Timestamp),
    /// Of CPUs and of GPUs.
    #[n(4)]
    pub hours: [Option<f64>; 2],
    #[n(5)]
    pub cost: Option<Money>,
}

/// Of those that are known. That they come to nothing does not make an unknown one zero.
fn total<T: Copy + Default + PartialEq + std::iter::Sum>(
    all: impl Iterator<Item = Option<T>> + Clone,
) -> Option<T> {
    let known: T = all.clone().flatten().chain([T::default()]).sum();
    (known != T::default() || all.into_iter().all(|one| one.is_some())).then_some(known)
}

pub fn cost_of<'a>(lines: impl Iterator<Item = &'a Line> + Clone) -> Option<Money> {
    total(lines.map(|line| line.cost))
}

/// By more than this, a statement's jobs differ from its lines only if some are missing.
const MOST_ROUNDING: i64 = 5;

impl Bill {
    /// Whether its jobs add up to its lines of use.
    pub fn has_all_jobs(&self) -> bool {
        let used: Money =
            self.lines.iter().filter(|line| line.kind == Kind::Use).filter_map(|line| line.cost).sum();
        (used - self.jobs.iter().filter_map(|job| job.cost).sum()).0.abs() <= MOST_ROUNDING
    }

    pub fn number(&self) -> Option<u32> {
        Some(self.closed.as_ref()?.number)
    }
}

impl Line {
    pub fn of_use(key: Key, totals: &Totals, tariff: &Tariff) -> Result<Self> {
        let books = totals.books().cloned().unwrap_or_default();
        let hours =
            [totals.cpu_hours(), totals.gpu_hours(), totals.memory_gib_hours(), books.billing_hours()];
        let lacks_energy = books.energy.lacks_cpus || books.energy.left_out_hours() != [0.0; 2];
        let figures = Figures {
            jobs: totals.jobs,
            hours,
            energy: [books.energy.kwh(), books.energy.estimated_kwh(), books.energy.carbon_kg()],
            provisional: books.provisional_cost(),
            unpriced_hours: [Resource::Cpu, Resource::Gpu].map(|resource| books.unpriced_hours(resource)),
            is_unpriced: !books.charges.iter().all(Charge::is_priced),
            has_gaps: (totals.knows_some_gpus() && totals.cpu_hours_with_unknown_gpus().is_some())
                || (books.lacks_billing && books.billing_hours().is_some())
                || (lacks_energy && books.energy.kwh().is_some()),
        };
        let held = hours.map(|hours| (hours.unwrap_or(0.0) * 3600.0).round() as i64);
        Ok(Self {
            key,
            cost: books.cost(),
            figures,
            held,
            items: Item::all_of(&books, tariff)?,
            ..Self::default()
        })
    }

    pub fn entry(&self) -> Option<u32> {
        if let Subject::Entry(number) = self.key.subject { Some(number) } else { None }
    }
}

impl Figures {
    /// Of the lines of use.
    pub fn of(lines: &[&Line]) -> Self {
        let all = || lines.iter().filter(|line| line.kind == Kind::Use).map(|line| &line.figures);
        Self {
            jobs: all().map(|it| it.jobs).sum(),
            hours: std::array::from_fn(|at| total(all().map(|it| it.hours[at]))),
            energy: std::array::from_fn(|at| total(all().map(|it| it.energy[at]))),
            provisional: cost_of(lines.iter().copied()).map(|_| all().filter_map(|it| it.provisional).sum()),
            unpriced_hours: std::array::from_fn(|at| total(all().map(|it| it.unpriced_hours[at]))),
            is_unpriced: all().any(|it| it.is_unpriced),
            has_gaps: all().any(|it| it.has_gaps),
        }
    }
}

impl Item {
    fn all_of(books: &Books, tariff: &Tariff) -> Result<Vec<Self>> {
        let mut items = Vec::new();
        for charge in &books.charges {
            let (rate, from, prices) = match charge.basis {
                Basis::Rate(_, left) => {
                    // A server's rates may have been edited between two questions.
                    let (rate, prices) =
                        tariff.prices(charge.basis).context("the rates have just changed; ask again")?;
                    let off = if left == Share::ALL {
                        String::new()
                    } else {
                        format!(", {}% off", left.percent_off())
                    };
                    (Text::from(rate.conditions.in_words() + &off), Some(rate.from), prices)
                }
                Basis::Waived => ("waived".into(), None, [Some(Price(0)), Some(Price(0)), None, None]),
                _ => continue,
            };
            for (resource, price) in Resource::ALL.into_iter().zip(prices) {
                let held = charge.amount(resource);
                let price = price.filter(|_| held.get() > 0);
                items.extend(price.map(|price| Self { rate: rate.clone(), from, resource, price, held }));
            }
        }
        Ok(items)
    }

    /// Those of the lines of use, with like ones added up, and the general rates first.
    pub fn of(lines: &[&Line]) -> Vec<Self> {
        let mut items = BTreeMap::<_, Self>::new();
        for item in lines.iter().filter(|line| line.kind == Kind::Use).flat_map(|line| &line.items) {
            let place = (!item.rate.starts_with("general"), &item.rate, item.from, item.resource, item.price);
            items.entry(place).and_modify(|all| all.held += item.held).or_insert_with(|| item.clone());
        }
        items.into_values().collect()
    }

    pub fn cost(&self) -> Result<Money, TooCostly> {
        self.held.at(self.price).rounded()
    }
}
