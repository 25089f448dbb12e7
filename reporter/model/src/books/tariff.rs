//! What a site charges, and what it assumes about energy.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use minicbor::{Decode, Encode};
use sledger_record::{State, Text, Timestamp};

use super::rates::{Conditions, Discount, Rate};
use crate::{
    accounts::Tree,
    calendar::Period,
    charging::TariffMemo,
    clock::Clock,
    money::{Price, Share},
};

#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Tariff {
    #[n(0)]
    pub rates: Vec<Rate>,
    #[n(1)]
    pub currency: Option<Text>,
    /// Who makes out the statements.
    #[n(2)]
    pub issuer: Option<Text>,
    #[n(3)]
    pub zone_name: Option<Text>,
    /// Of the site's zone, if there are rates.
    #[n(4)]
    pub clock: Clock,
    #[n(5)]
    pub power: Power,
    #[n(6)]
    pub discounts: Vec<Discount>,
    /// Runs that ended so are free.
    #[n(7)]
    pub waived: Vec<State>,
    /// Empty unless some price depends on it.
    #[n(8)]
    pub tree: Tree,
    /// When each account changed its place in the tree. Rounding begins anew there, so that subtrees add up.
    #[cbor(skip)]
    pub moves: BTreeMap<Text, Vec<i64>>,
    #[cbor(skip)]
    pub memo: TariffMemo,
}

#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Power {
    /// For each that is allocated.
    #[n(0)]
    pub cpu_watts: Option<f64>,
    #[n(1)]
    pub gpu_watts: Option<f64>,
    #[n(2)]
    pub pue: Option<f64>,
    #[n(3)]
    pub grams_per_kwh: Option<f64>,
    /// Where no two jobs share a node.
    #[n(4)]
    pub exclusive_partitions: Vec<Text>,
    /// A run with this many CPUs for each of its nodes has them to itself.
    #[n(5)]
    pub node_cpus: Option<u32>,
}

impl Power {
    pub fn is_exclusive(&self, partition: &str) -> bool {
        self.exclusive_partitions.iter().any(|name| name.eq_ignore_ascii_case(partition))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(index_only)]
pub enum Resource {
    #[n(0)]
    Cpu,
    #[n(1)]
    Gpu,
    #[n(2)]
    Memory,
    #[n(3)]
    Billing,
}

impl Resource {
    pub const ALL: [Self; 4] = [Self::Cpu, Self::Gpu, Self::Memory, Self::Billing];
    /// Of their prices in sledger.toml.
    pub const KEYS: [&str; 4] = ["cpu_hour", "gpu_hour", "mem_gib_hour", "billing_hour"];

    pub fn hours(self) -> &'static str {
        ["CPU hours", "GPU hours", "GiB hours", "billing hours"][self as usize]
    }
}

/// Under which rate hours are priced, or why they are not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(flat)]
pub enum Basis {
    /// Under any rates, where the question does not ask which.
    #[n(8)]
    SomeRate,
    /// By its place among the rates, with what the discounts leave of its prices.
    #[n(0)]
    Rate(#[n(0)] u32, #[n(1)] Share),
    #[n(6)]
    Waived,
    #[n(1)]
    NoRate,
    /// Their rate has a price for this, and the runs do not say how much they held. The rest is priced.
    #[n(2)]
    Lacking(#[n(0)] Resource),
    /// The rate depends on a partition, cluster or GPU type that the runs do not name.
    #[n(3)]
    NoPlace,
    #[n(4)]
    NoTime,
    /// They held GPUs, for which other rates have a price and theirs has none. The rest is priced.
    #[n(5)]
    NoGpuPrice,
    /// Two rates match, and neither is the narrower. Only the account tree shows that they overlap.
    #[n(7)]
    Ambiguous,
}

impl Tariff {
    pub fn has_rates(&self) -> bool {
        !self.rates.is_empty()
    }

    /// Whether this rate gives away GPUs that the site sells, without saying so by a price of 0.
    pub fn forgets_gpus(&self, rate: &Rate) -> bool {
        let prices = |rate: &Rate, resource| rate.prices[resource as usize].is_some();
        !prices(rate, Resource::Gpu)
            && !prices(rate, Resource::Billing)
            && *self
                .memo
                .sells_gpus
                .get_or_init(|| self.rates.iter().any(|other| prices(other, Resource::Gpu)))
    }

    pub fn has_watts(&self) -> bool {
        self.power.cpu_watts.or(self.power.gpu_watts).is_some()
    }

    /// The site's, if this host knows it.
    pub fn zone(&self) -> Option<TimeZone> {
        TimeZone::get(self.zone_name.as_ref()?).ok()
    }

    /// When the site's month around `time` begins and ends. Time outside the calendar is all one.
    pub fn month(&self, time: i64) -> (i64, i64) {
        let month = self.clock.period(Period::Month, Timestamp(time));
        let bounds = month.ok().map(|(_, from, to)| (from.0, to.0));
        bounds.filter(|(from, to)| (*from..*to).contains(&time)).unwrap_or((time, i64::MAX))
    }

    /// Like `month`, but it begins anew with each of an account's moves.
    pub fn rounding_period(&self, moves: &[i64], time: i64) -> (i64, i64) {
        cut_at_moves(self.month(time), moves, time)
    }

    /// Besides the beginnings of months, the moments at which some price may change or some rounding begins anew.
    pub fn changes(&self) -> impl Iterator<Item = i64> {
        let dates = self.rates.iter().map(|rate| rate.from).chain(self.discounts.iter().map(|it| it.from));
        dates.chain(self.tree.moves()).map(|date| date.0).chain(self.moves.values().flatten().copied())
    }

    pub fn moves_of(&self, account: Option<&Text>) -> &[i64] {
        account
            .and_then(|account| self.moves.get(account.to_ascii_lowercase().as_str()))
            .map_or(&[], Vec::as_slice)
    }

    pub fn conditions(&self) -> impl Iterator<Item = &Conditions> {
        self.rates.iter().map(|rate| &rate.conditions).chain(self.discounts.iter().map(|it| &it.conditions))
    }

    /// Whether some price depends on this one of [`Conditions::KEYS`].
    pub fn depends_on(&self, key: &str) -> bool {
        self.conditions().flat_map(Conditions::named).any(|(named, _)| named == key)
    }

    /// With the discounts taken off. `None` unless it is a rate of this tariff.
    #[inline]
    pub fn prices(&self, basis: Basis) -> Option<(&Rate, [Option<Price>; 4])> {
        let Basis::Rate(index, left) = basis else { return None };
        let rate = self.rates.get(index as usize)?;
        Some((
            rate,
            if left == Share::ALL { rate.prices } else { rate.prices.map(|price| Some(left.of(price?))) },
        ))
    }

    pub fn set_tree(&mut self, tree: &Tree) {
        (self.moves, self.memo) = (tree.moves_by_account(), TariffMemo::default());
        self.tree = if self.depends_on("under") { tree.clone() } else { Tree::default() };
    }
}

/// The part of a month around `time` that no move divides.
#[inline]
pub fn cut_at_moves(month: (i64, i64), moves: &[i64], time: i64) -> (i64, i64) {
    let cut = |(from, to): (i64, i64), &moved: &i64| {
        if moved <= time { (from.max(moved), to) } else { (from, to.min(moved)) }
    };
    moves.iter().fold(month, cut)
}
