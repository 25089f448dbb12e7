//! What a site charges, and what it assumes about energy.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use minicbor::{Decode, Encode};
use sledger_record::{Text, Timestamp};

use crate::{calendar::Period, clock::Clock, money::Price};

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
    /// When each account changed its place in the tree. Rounding begins anew there, so that subtrees add up.
    #[cbor(skip)]
    pub moves: BTreeMap<Text, Vec<i64>>,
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

/// A partition, a QOS and a cluster.
pub type RateScope = [Option<Text>; 3];

#[derive(Clone, Debug, Encode, Decode)]
pub struct Rate {
    #[n(0)]
    pub from: Timestamp,
    #[n(1)]
    pub conditions: RateScope,
    /// For each resource.
    #[n(2)]
    pub prices: [Option<Price>; 4],
}

impl Rate {
    pub const CONDITIONS: [&str; 3] = ["partition", "qos", "cluster"];

    /// Of the rates that match, the highest applies.
    fn rank(&self) -> (usize, Timestamp) {
        (self.conditions.iter().flatten().count(), self.from)
    }

    /// Whether no condition is contradicted, and whether all are known to hold.
    fn fit(&self, place: &RateScope) -> (bool, bool) {
        let pairs = || self.conditions.iter().zip(place).filter_map(|(own, its)| Some((own.as_ref()?, its)));
        let may = pairs().all(|(own, its)| its.as_ref().is_none_or(|its| its.eq_ignore_ascii_case(own)));
        (may, may && pairs().all(|(_, its)| its.is_some()))
    }

    /// Whether some run would have the choice between the two, with none of `all` to settle it.
    pub fn ties_with(&self, other: &Self, all: &[Self]) -> bool {
        if self.rank() != other.rank() || !self.fit(&other.conditions).0 {
            return false;
        }
        let both = [0, 1, 2].map(|at| self.conditions[at].clone().or_else(|| other.conditions[at].clone()));
        !all.iter().any(|rate| rate.rank().0 > self.rank().0 && rate.from <= self.from && rate.fit(&both).1)
    }
}

/// Under which rate hours are priced, or why they are not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(flat)]
pub enum Basis {
    /// By its place among the rates.
    #[n(0)]
    Rate(#[n(0)] u32),
    #[n(1)]
    NoRate,
    /// Their rate has a price for this, and the runs do not say how much they held. The rest is priced.
    #[n(2)]
    Lacking(#[n(0)] Resource),
    /// The rate depends on a partition or cluster that the runs do not name.
    #[n(3)]
    NoPlace,
    #[n(4)]
    NoTime,
    /// They held GPUs, for which other rates have a price and theirs has none. The rest is priced.
    #[n(5)]
    NoGpuPrice,
}

/// For the runs of one place: each moment from which a basis holds, in order. It is empty if nothing is priced.
#[derive(Clone, Debug, Default)]
pub struct Schedule(Vec<(i64, Basis)>);

impl Schedule {
    /// The basis at `time`, and until when it holds.
    #[inline]
    pub fn at(&self, time: i64) -> Option<(Basis, i64)> {
        let next = self.0.partition_point(|(from, _)| *from <= time);
        Some((self.0.get(next.checked_sub(1)?)?.1, self.0.get(next).map_or(i64::MAX, |(from, _)| *from)))
    }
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
            && self.rates.iter().any(|other| prices(other, Resource::Gpu))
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

    pub fn moves_of(&self, account: Option<&Text>) -> &[i64] {
        account
            .and_then(|account| self.moves.get(account.to_ascii_lowercase().as_str()))
            .map_or(&[], Vec::as_slice)
    }

    pub fn schedule(&self, place: &RateScope) -> Schedule {
        // Every job has a partition and a cluster, but none has a QOS without slurmdbd.
        let may_apply =
            |rate: &Rate| rate.fit(place).0 && (rate.conditions[1].is_none() || place[1].is_some());
        let mut rates = Vec::from_iter(self.rates.iter().zip(0..).filter(|(rate, _)| may_apply(rate)));
        rates.sort_by_key(|(rate, _)| rate.from);
        let (mut steps, mut best) =
            (Vec::from_iter(self.has_rates().then_some((i64::MIN, Basis::NoRate))), None);
        for (rate, index) in rates {
            if best < Some(rate.rank()) {
                best = Some(rate.rank());
                steps
                    .push((rate.from.0, if rate.fit(place).1 { Basis::Rate(index) } else { Basis::NoPlace }));
            }
        }
        Schedule(steps)
    }
}
