//! When one recurring job was submitted, as far back as is needed to tell its recent batches.
//!
//! Where a batch begins depends on all earlier submissions, back to a pause as long as a batch. So those before enough
//! such pauses are forgotten.

use sledger_model::recurring::{BATCH, RECENT_BATCHES, start_of_recent_batches};

/// Submissions that come to light later may fill some of the pauses.
const PAUSES_KEPT: usize = RECENT_BATCHES + 12;

#[derive(Default)]
pub struct Submissions {
    /// Each one's time, and the place of the part that has it.
    each: Vec<(u32, u32)>,
    /// None of this time or before is kept.
    newest_forgotten: Option<u32>,
}

fn is_pause(earlier: u32, later: u32) -> bool {
    u64::from(later - earlier) >= BATCH.0
}

impl Submissions {
    pub fn count(&self) -> usize {
        self.each.len()
    }

    #[inline]
    pub fn add(&mut self, time: u32, part: u32) {
        if Some(time) > self.newest_forgotten && self.each.last() != Some(&(time, part)) {
            self.each.push((time, part));
            if self.each.len() > PAUSES_KEPT && self.each.len() == self.each.capacity() {
                self.forget_the_old();
                self.each.shrink_to_fit();
                self.each.reserve_exact(self.each.len());
            }
        }
    }

    pub fn join(&mut self, other: Self) {
        self.each.extend(other.each);
        self.newest_forgotten = self.newest_forgotten.max(other.newest_forgotten);
        self.each.retain(|(time, _)| Some(*time) > self.newest_forgotten);
    }

    fn forget_the_old(&mut self) {
        self.each.sort_unstable();
        self.each.dedup();
        let mut pauses = (1..self.each.len()).filter(|at| is_pause(self.each[at - 1].0, self.each[*at].0));
        if let Some(first) = pauses.nth_back(PAUSES_KEPT - 1) {
            self.newest_forgotten = self.each.drain(..first).next_back().map(|(time, _)| time);
        }
    }

    /// When the first of the recent batches began, and the parts that have those. `None` if too much was forgotten.
    pub fn recent(mut self) -> Option<(u32, Vec<u32>)> {
        self.each.sort_unstable();
        let mut times = Vec::from_iter(self.each.iter().map(|(time, _)| *time));
        if let Some(forgotten) = self.newest_forgotten {
            let earlier = [forgotten].into_iter().chain(times.iter().copied());
            let after_a_pause = earlier.zip(&times).position(|(earlier, later)| is_pause(earlier, *later))?;
            times.drain(..after_a_pause);
        }
        let first = start_of_recent_batches(times.iter().copied());
        let recent = self.each.iter().filter(|(time, _)| *time >= first).map(|(_, part)| *part);
        (self.newest_forgotten.is_none() || first > times[0]).then(|| (first, recent.collect()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    #[test]
    fn a_job_of_every_hour_keeps_few() {
        let mut submissions = Submissions::default();
        (0..100_000).rev().for_each(|hour| submissions.add(hour * 3600, hour));
        assert!(submissions.count() <= 2 * PAUSES_KEPT);
        assert_eq!(submissions.recent(), Some((99_980 * 3600, Vec::from_iter(99_980..100_000))));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn forgetting_never_gives_other_batches(
            times in (1_000..900_000_u32).prop_flat_map(|span| vec(0..span, 1..900)),
            cut in 0.0..1.0,
        ) {
            let (some, rest) = times.split_at((cut * times.len() as f64) as usize);
            let [mut all, others] = [some, rest].map(|times| {
                let mut own = Submissions::default();
                times.iter().for_each(|time| own.add(*time, *time));
                own
            });
            all.join(others);
            let times = std::collections::BTreeSet::from_iter(times);
            let first = start_of_recent_batches(times.iter().copied());
            if let Some((found, mut parts)) = all.recent() {
                parts.dedup();
                prop_assert_eq!((found, parts), (first, times.range(first..).copied().collect()));
            }
        }
    }
}
