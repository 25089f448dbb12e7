//! Finds the exact distribution of more values than can be held, in two passes.
//!
//! The first counts them in narrow classes. The second keeps only the few in the classes that have a quantile.

use std::{collections::BTreeMap, sync::Arc};

use rustc_hash::FxHashMap;
use sledger_model::distribution::{Distribution, Summary};

/// Each power of two is cut into 2 to the power of this many classes.
const FINENESS: u32 = 5;

#[inline]
fn class_of(value: u64) -> usize {
    let shift = (value | 1).ilog2().saturating_sub(FINENESS);
    ((shift as usize) << FINENESS) + (value >> shift) as usize
}

#[derive(Default)]
pub struct FirstPass {
    summary: Summary,
    counts: Vec<u64>,
}

impl FirstPass {
    #[inline]
    pub fn add(&mut self, value: u64) {
        let class = class_of(value);
        self.counts.resize(self.counts.len().max(class + 1), 0);
        self.counts[class] += 1;
        self.summary.add(value);
    }

    pub fn join(&mut self, other: &Self) {
        self.counts.resize(self.counts.len().max(other.counts.len()), 0);
        self.counts.iter_mut().zip(&other.counts).for_each(|(all, own)| *all += own);
        self.summary.join(other.summary);
    }

    pub fn plan(&self) -> Plan {
        let ranks = self.summary.ranks().map(|(rank, hundredths)| [rank, rank + u64::from(hundredths > 0)]);
        let (mut below, mut wanted, mut is_wanted) = (0, Vec::new(), vec![false; self.counts.len()]);
        for (class, count) in self.counts.iter().enumerate() {
            is_wanted[class] = ranks.as_flattened().iter().any(|rank| (below..below + count).contains(rank));
            wanted.extend(is_wanted[class].then_some((class, below)));
            below += count;
        }
        Plan { summary: self.summary, near_mean: self.summary.near_mean(), is_wanted, wanted }
    }
}

pub struct Plan {
    summary: Summary,
    near_mean: u64,
    /// By class.
    is_wanted: Vec<bool>,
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
        self.plan.is_wanted.get(class_of(value)) == Some(&true) && {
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
