//! Rates and discounts, and which of them apply to a run at each moment.

use std::collections::BTreeSet;

use minicbor::{Decode, Encode};
use sledger_record::{Text, Timestamp};

use super::tariff::{Basis, Tariff};
use crate::{
    accounts::{ALWAYS, Place, ROOT, lower_case},
    money::{Price, Share},
    table::human,
};

/// A run's values of [`SCOPE`].
pub type RateScope = [Option<Text>; 4];

pub const SCOPE: [&str; 4] = ["partition", "qos", "cluster", "account"];

/// What a rate calls the type of GPUs that have none on record.
const UNKNOWN_TYPE: &str = "unknown";

/// Of one share of a run.
#[derive(Clone, Copy)]
pub enum GpuType<'a> {
    NoGpus,
    Unknown,
    Named(&'a str),
}

/// Which runs a rate or a discount is for: a name for each of [`Self::KEYS`]. None has both of the last two.
#[derive(Clone, Debug, Default, Encode, Decode)]
#[cbor(transparent)]
pub struct Conditions(#[n(0)] pub [Option<Text>; 6]);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    No,
    /// The run does not say.
    Maybe,
    Yes,
}

fn is_same(a: &Option<Text>, b: &Option<Text>) -> bool {
    a.as_ref().zip(b.as_ref()).map_or(a == b, |(a, b)| a.eq_ignore_ascii_case(b))
}

impl Conditions {
    pub const KEYS: [&str; 6] = ["partition", "qos", "cluster", "gpu_type", "account", "under"];

    pub fn gpu_type(&self) -> Option<&Text> {
        self.0[3].as_ref()
    }

    pub fn account(&self) -> Option<&Text> {
        self.0[4].as_ref()
    }

    pub fn under(&self) -> Option<&Text> {
        self.0[5].as_ref()
    }

    pub fn named(&self) -> impl Iterator<Item = (&'static str, &Text)> {
        Self::KEYS.into_iter().zip(&self.0).filter_map(|(key, name)| Some((key, name.as_ref()?)))
    }

    pub fn in_words(&self) -> String {
        let each = self.named().map(|(key, name)| format!("{key} {}", human::printable(name)));
        each.reduce(|a, b| a + ", " + &b).unwrap_or("general".into())
    }

    pub fn are_those_of(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|(a, b)| is_same(a, b))
    }

    fn count(&self) -> usize {
        self.0.iter().flatten().count()
    }

    /// What they ask about. `account` and `under` are one subject.
    fn subjects(&self) -> [bool; 5] {
        let [partition, qos, cluster, gpu_type, account, under] = self.0.each_ref().map(Option::is_some);
        [partition, qos, cluster, gpu_type, account || under]
    }

    /// Higher for a narrower choice among the accounts of `path`.
    fn depth(&self, path: &[Text]) -> usize {
        let below = |top: &Text| path.iter().position(|name| name.eq_ignore_ascii_case(top));
        if self.account().is_some() {
            usize::MAX
        } else {
            self.under().and_then(below).map_or(0, |at| at + 1)
        }
    }

    fn fit(&self, [partition, qos, cluster, account]: &RateScope, gpus: GpuType, path: &[Text]) -> Fit {
        let fit = |due: &Option<Text>, its: Option<&str>, if_unknown| match (due, its) {
            (Some(_), None) => if_unknown,
            (Some(due), Some(its)) if !due.eq_ignore_ascii_case(its) => Fit::No,
            _ => Fit::Yes,
        };
        let is_below =
            |top: &Text| account.is_some() && (top.eq_ignore_ascii_case(ROOT) || self.depth(path) > 0);
        // Every job has a partition and a cluster, but without slurmdbd none needs a QOS or an account.
        let each = [
            fit(&self.0[0], partition.as_deref(), Fit::Maybe),
            fit(&self.0[1], qos.as_deref(), Fit::No),
            fit(&self.0[2], cluster.as_deref(), Fit::Maybe),
            match gpus {
                GpuType::NoGpus => fit(&self.0[3], None, Fit::No),
                GpuType::Unknown => fit(&self.0[3], None, Fit::Maybe),
                GpuType::Named(name) => fit(&self.0[3], Some(name), Fit::No),
            },
            fit(&self.0[4], account.as_deref(), Fit::No),
            if self.under().is_none_or(is_below) { Fit::Yes } else { Fit::No },
        ];
        each.into_iter().fold(Fit::Yes, Fit::min)
    }

    /// Those of both, if some run can be known to meet them without a look at the tree.
    fn with(&self, other: &Self) -> Option<Self> {
        let pairs = || self.0.iter().zip(&other.0);
        pairs().all(|(own, its)| own.is_none() || its.is_none() || is_same(own, its)).then_some(())?;
        let both = Self(std::array::from_fn(|key| other.0[key].as_ref().or(self.0[key].as_ref()).cloned()));
        (both.account().is_none() || both.under().is_none()).then_some(both)
    }
}

#[derive(Clone, Debug, Encode, Decode)]
pub struct Rate {
    #[n(0)]
    pub from: Timestamp,
    #[n(1)]
    pub conditions: Conditions,
    /// For each resource.
    #[n(2)]
    pub prices: [Option<Price>; 4],
}

impl Rate {
    /// Where both match. A date decides only between rates for the same runs.
    fn overrides(&self, other: &Self, path: &[Text]) -> bool {
        let (own, its) = (&self.conditions, &other.conditions);
        own.count() > its.count()
            || own.subjects() == its.subjects()
                && (own.depth(path), self.from) >= (its.depth(path), other.from)
    }

    /// The conditions of the runs that would have the choice between the two, with none of `all` to settle it.
    pub fn tie_with(&self, other: &Self, all: &[Self]) -> Option<Conditions> {
        let count = self.conditions.count();
        let both = (count == other.conditions.count()).then(|| self.conditions.with(&other.conditions))??;
        let settles = |rate: &Self| {
            rate.conditions.count() > count
                && rate.from <= self.from.max(other.from)
                && both.with(&rate.conditions).is_some_and(|all| all.count() == both.count())
        };
        let is_tie = if both.count() == count { self.from == other.from } else { !all.iter().any(settles) };
        is_tie.then_some(both)
    }
}

#[derive(Clone, Debug, Encode, Decode)]
pub struct Discount {
    #[n(0)]
    pub from: Timestamp,
    #[n(1)]
    pub conditions: Conditions,
    /// What is left of a price.
    #[n(2)]
    pub left: Share,
}

/// For the runs of one scope: each moment from which a basis holds, in order. It is empty if nothing is priced.
#[derive(Clone, Debug, Default)]
pub struct Schedule(Vec<(i64, Basis)>);

impl Schedule {
    pub fn new(tariff: &Tariff, scope: &RateScope, gpus: GpuType) -> Self {
        let is_for_unknown = |name: &Text| name.eq_ignore_ascii_case(UNKNOWN_TYPE);
        let gpus = match gpus {
            GpuType::Unknown if tariff.conditions().filter_map(Conditions::gpu_type).any(is_for_unknown) => {
                GpuType::Named(UNKNOWN_TYPE)
            }
            known => known,
        };
        let places = match scope {
            _ if !tariff.has_rates() => Vec::new(),
            [_, _, cluster, Some(account)] if !tariff.tree.is_empty() => {
                tariff.tree.places(cluster.as_deref(), account, ALWAYS)
            }
            [.., account] => {
                vec![Place { span: ALWAYS, path: account.iter().map(|it| lower_case(it)).collect() }]
            }
        };
        let mut schedule = Self::default();
        for place in &places {
            schedule.add(tariff, place, |conditions| conditions.fit(scope, gpus, &place.path));
        }
        schedule.0.dedup_by_key(|(_, basis)| *basis);
        schedule
    }

    fn add(&mut self, tariff: &Tariff, Place { span, path }: &Place, fit: impl Fn(&Conditions) -> Fit) {
        let mut rates =
            Vec::from_iter(tariff.rates.iter().zip(0..).filter(|it| fit(&it.0.conditions) > Fit::No));
        let mut discounts =
            Vec::from_iter(tariff.discounts.iter().filter(|it| fit(&it.conditions) > Fit::No));
        rates.sort_by_key(|(rate, _)| rate.from);
        discounts.sort_by_key(|discount| discount.from);
        let dates = rates.iter().map(|(rate, _)| rate.from.0).chain(discounts.iter().map(|it| it.from.0));
        let moments = BTreeSet::from_iter(dates.filter(|date| span.contains(date)).chain([span.start]));
        let (mut rates, mut discounts) = (rates.into_iter().peekable(), discounts.into_iter().peekable());
        let (mut best, mut given) = (Vec::<(&Rate, u32)>::new(), Vec::<&Discount>::new());
        for moment in moments {
            while let Some((rate, index)) = rates.next_if(|(rate, _)| rate.from.0 <= moment) {
                best.retain(|(earlier, _)| !rate.overrides(earlier, path));
                if !best.iter().any(|(earlier, _)| earlier.overrides(rate, path)) {
                    best.push((rate, index));
                }
            }
            while let Some(discount) = discounts.next_if(|discount| discount.from.0 <= moment) {
                given.retain(|earlier| !earlier.conditions.are_those_of(&discount.conditions));
                given.extend((discount.left != Share::ALL).then_some(discount));
            }
            let mut applied =
                best.iter().map(|it| &it.0.conditions).chain(given.iter().map(|it| &it.conditions));
            let basis = match best[..] {
                [] => Basis::NoRate,
                _ if applied.any(|conditions| fit(conditions) == Fit::Maybe) => Basis::NoPlace,
                [(_, index)] => Basis::Rate(index, given.iter().fold(Share::ALL, |left, it| left * it.left)),
                _ => Basis::Ambiguous,
            };
            self.0.push((moment, basis));
        }
    }

    pub fn always(basis: Basis) -> Self {
        Self(vec![(i64::MIN, basis)])
    }

    /// The basis at `time`, and until when it holds.
    #[inline]
    pub fn at(&self, time: i64) -> Option<(Basis, i64)> {
        let next = self.0.partition_point(|(from, _)| *from <= time);
        Some((self.0.get(next.checked_sub(1)?)?.1, self.0.get(next).map_or(i64::MAX, |(from, _)| *from)))
    }
}
