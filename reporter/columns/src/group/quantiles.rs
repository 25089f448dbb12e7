//! Finds the exact distribution of more values than can be held, in two passes.
//!
//! The first counts them in narrow classes. The second keeps only the few in the classes that have a quantile.

use std::{collections::BTreeMap, sync::Arc};

use rustc_hash::FxHashMap;
use sledger_model::distribution::{Distribution, Summary};

/// Each power of two is cut into 2 to the power of this many classes.
const FINENESS: u32 = 6;
const CLASSES: usize = 1 << FINENESS;

#[inline]
fn class_of(value: u64) -> usize {
    let shift = (value | 1).ilog2().saturating_sub(FINENESS);
    ((shift as usize) << FINENESS) + (value >> shift) as usize
}

#[derive(Default)]
pub struct FirstPass {
    summary: Summary,
    /// For each power of two that has any values. Most groups have few.
    counts: Vec<Option<Box<[u64; CLASSES]>>>,
}

impl FirstPass {
    #[inline]
    fn counts_of(&mut self, power: usize) -> &mut [u64; CLASSES] {
        if power >= self.counts.len() {
            self.counts.resize(power + 1, None);
        }
        self.counts[power].get_or_insert_with(|| [0; CLASSES].into())
    }

    #[inline]
    pub fn add(&mut self, value: u64) {
        let class = class_of(value);
        self.counts_of(class / CLASSES)[class % CLASSES] += 1;
        self.summary.add(value);
    }

    /// Each class that has any values, and how many.
    fn classes(&self) -> impl Iterator<Item = (usize, u64)> {
        let powers =
            self.counts.iter().enumerate().filter_map(|(power, counts)| Some((power, counts.as_deref()?)));
        powers.flat_map(|(power, counts)| (power * CLASSES..).zip(*counts)).filter(|(_, count)| *count > 0)
    }

    pub fn join(&mut self, other: &Self) {
        other.classes().for_each(|(class, count)| self.counts_of(class / CLASSES)[class % CLASSES] += count);
        self.summary.join(other.summary);
    }

    pub fn plan(&self) -> Plan {
        let ranks = self.summary.ranks().map(|(rank, hundredths)| [rank, rank + u64::from(hundredths > 0)]);
        let (mut below, mut wanted, mut is_wanted) = (0, Vec::new(), vec![0; self.counts.len()]);
        for (class, count) in self.classes() {
            if ranks.as_flattened().iter().any(|rank| (below..below + count).contains(rank)) {
                is_wanted[class / CLASSES] |= 1 << (class % CLASSES);
                wanted.push((class, below));
            }
            below += count;
        }
        Plan { summary: self.summary, near_mean: self.summary.near_mean(), is_wanted, wanted }
    }
}

pub struct Plan {
    summary: Summary,
    near_mean: u64,
    /// For each power of two, a bit for each class.
    is_wanted: Vec<u64>,
    /// Those classes, each with how many values lie below it.
    wanted: Vec<(usize, u64)>,
}

pub struct SecondPass {
    plan: Arc<Plan>,
    squares: u128,
    /// How often each wanted value has come.
    counts: FxHashMap<u64, u64>,
}

impl SecondPass {
    pub fn new(plan: Arc<Plan>) -> Self {
        Self { plan, squares: 0, counts: FxHashMap::default() }
    }

    /// Says whether it holds one more value now.
    #[inline]
    pub fn add(&mut self, value: u64) -> bool {
        self.squares = self.squares.saturating_add(u128::from(value.abs_diff(self.plan.near_mean)).pow(2));
        let class = class_of(value);
        self.plan.is_wanted.get(class / CLASSES).is_some_and(|bits| bits >> (class % CLASSES) & 1 == 1) && {
            let count = self.counts.entry(value).or_default();
            *count += 1;
            *count == 1
        }
    }

    pub fn join(&mut self, other: Self) {
        self.squares = self.squares.saturating_add(other.squares);
        other.counts.into_iter().for_each(|(value, count)| *self.counts.entry(value).or_default() += count);
    }

    pub fn distribution(self) -> Distribution {
        let (mut by_rank, mut rank) = (BTreeMap::new(), 0);
        for (value, count) in BTreeMap::from_iter(self.counts) {
            let own = self.plan.wanted.iter().find(|(class, _)| *class == class_of(value));
            rank = own.map_or(rank, |(_, below)| rank.max(*below));
            by_rank.insert(rank, value);
            rank += count;
        }
        let at = |rank: u64| by_rank.range(..=rank).next_back().map_or(0, |(_, value)| *value);
        self.plan
            .summary
            .distribution(self.squares, |rank, wants_next| (at(rank), wants_next.then(|| at(rank + 1))))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn two_passes_find_what_sorting_does(each in vec((any::<u64>(), 1..64_u32), 1..300), least in 1..64_u32) {
            let mut values = Vec::from_iter(each.iter().map(|(value, shift)| value >> least.max(*shift)));
            let (mut first, mut other) = (FirstPass::default(), FirstPass::default());
            let (some, rest) = values.split_at(values.len() / 3);
            some.iter().for_each(|value| first.add(*value));
            rest.iter().for_each(|value| other.add(*value));
            first.join(&other);
            let plan = Arc::new(first.plan());
            let [mut second, other] = [some, rest].map(|values| {
                let mut pass = SecondPass::new(Arc::clone(&plan));
                values.iter().for_each(|value| _ = pass.add(*value));
                pass
            });
            second.join(other);
            prop_assert_eq!(Some(second.distribution()), Distribution::of(&mut values));
        }
    }
}
