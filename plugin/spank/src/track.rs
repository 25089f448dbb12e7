//! One quantity over a step's life, in a fixed number of slots. When they run out, each pair becomes one.

use std::ops::Range;

use sledger_record::Series;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A slot holds how much happened in it, such as bytes written.
    Amount,
    /// A slot holds the highest level in it, such as memory in use.
    Level,
}

/// Times are milliseconds since the step's start.
#[derive(Clone, Debug)]
pub struct Track {
    kind: Kind,
    slot_ms: u64,
    slots: Vec<u64>,
}

impl Track {
    pub fn new(kind: Kind) -> Self {
        Self { kind, slot_ms: 500, slots: Vec::new() }
    }

    /// Spreads an amount evenly over `span`, or raises the level in it.
    pub fn add(&mut self, span: Range<u64>, value: u64) {
        let span = span.start.min(span.end.saturating_sub(1))..span.end.max(1);
        self.reach(span.end);
        let share_until = |time: u64| {
            let part = time.clamp(span.start, span.end) - span.start;
            (u128::from(value) * u128::from(part) / u128::from(span.end - span.start)) as u64
        };
        for index in span.start / self.slot_ms..span.end.div_ceil(self.slot_ms) {
            let slot = &mut self.slots[index as usize];
            *slot = match self.kind {
                Kind::Amount => {
                    *slot + share_until((index + 1) * self.slot_ms) - share_until(index * self.slot_ms)
                }
                Kind::Level => value.max(*slot),
            };
        }
    }

    /// Amounts become rates a second. `None` for a step so short that its totals say it all.
    pub fn series(&self, length_ms: u64) -> Option<Series> {
        let mut track = self.clone();
        track.reach(length_ms);
        let rate = |(amount, index): (&u64, u64)| {
            let width = length_ms.saturating_sub(index * track.slot_ms).clamp(1, track.slot_ms);
            (u128::from(*amount) * 1000 / u128::from(width)) as u64
        };
        let values = match self.kind {
            Kind::Amount => track.slots.iter().zip(0..).map(rate).collect(),
            Kind::Level => track.slots.clone(),
        };
        (values.len() > 2).then(|| Series::new(track.slot_ms, &values))
    }

    fn reach(&mut self, time: u64) {
        while time > self.slot_ms * Series::MAX_SLOTS as u64 {
            let join = |pair: &[u64]| match self.kind {
                Kind::Amount => pair.iter().sum(),
                Kind::Level => pair.iter().copied().fold(0, u64::max),
            };
            self.slots = self.slots.chunks(2).map(join).collect();
            self.slot_ms *= 2;
        }
        self.slots.resize(self.slots.len().max(time.div_ceil(self.slot_ms) as usize), 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WEEK_MS: u64 = 7 * 86_400_000;

    #[test]
    fn a_week_fits_the_slots_and_keeps_its_rate_and_its_spike() {
        let (mut written, mut memory) = (Track::new(Kind::Amount), Track::new(Kind::Level));
        for start in (0..WEEK_MS).step_by(5000) {
            written.add(start..start + 5000, 5_000_000);
            memory.add(start..start + 5000, if start == WEEK_MS / 2 { 255_000 } else { 1000 });
        }
        let slots =
            |track: &Track| track.series(WEEK_MS).unwrap().slots(0..WEEK_MS as i64).collect::<Vec<_>>();
        assert!((32..=64).contains(&slots(&written).len()));
        assert!(slots(&written).iter().all(|(_, rate)| *rate == 1_000_000));
        let high: Vec<_> = slots(&memory).into_iter().filter(|(_, level)| *level != 1000).collect();
        assert!(matches!(&high[..], [(span, 255_000)] if span.contains(&(WEEK_MS as i64 / 2))), "{high:?}");
    }

    #[test]
    fn a_short_step_has_no_series() {
        let mut track = Track::new(Kind::Amount);
        track.add(0..0, 7);
        track.add(0..900, 7);
        assert_eq!(track.series(900), None);
    }
}
