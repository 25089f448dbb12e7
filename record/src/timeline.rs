//! How a step's use changed over its life, in a few hundred bytes however long it ran.

use std::ops::Range;

use minicbor::{Decode, Encode};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Timeline {
    /// Microseconds of CPU time a second: a million is one busy core.
    #[n(0)]
    pub cpu: Option<Series>,
    /// The most bytes in use in each slot, without page cache.
    #[n(1)]
    pub memory: Option<Series>,
    /// Bytes a second.
    #[n(2)]
    pub read: Option<Series>,
    #[n(3)]
    pub write: Option<Series>,
}

/// A value for each of some equal slots of time, from the step's start. The step's end cuts the last short.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Series {
    #[n(0)]
    slot_ms: u64,
    /// The highest value, which is exact.
    #[n(1)]
    top: u64,
    /// In 255ths of `top`.
    #[cbor(n(2), with = "minicbor::bytes")]
    levels: Vec<u8>,
}

impl Series {
    pub const MAX_SLOTS: usize = 64;

    pub fn new(slot_ms: u64, values: &[u64]) -> Self {
        let top = values.iter().copied().max().unwrap_or(0);
        let level = |value: &u64| (*value as f64 / top.max(1) as f64 * 255.0).round() as u8;
        Self { slot_ms, top, levels: values.iter().map(level).collect() }
    }

    /// Each slot's time and value, for a step that ran during `life`, in milliseconds.
    pub fn slots(&self, life: Range<i64>) -> impl Iterator<Item = (Range<i64>, u64)> {
        let edge = move |index: u64| {
            life.start.saturating_add_unsigned(self.slot_ms.saturating_mul(index)).min(life.end)
        };
        let slots = self.levels.iter().take(Self::MAX_SLOTS).zip(0..).map(move |(level, index)| {
            (edge(index)..edge(index + 1), (u128::from(self.top) * u128::from(*level) / 255) as u64)
        });
        slots.filter(|(span, _)| !span.is_empty())
    }
}
