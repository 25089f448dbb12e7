//! For how long the step's threads could run, or waited for I/O. Each count stands for the time since the one before.

use sledger_record::{Millis, Usage};

use crate::probe::ThreadCount;

/// Fewer would tell more of chance than of the step.
const LEAST_COUNTS: u32 = 10;

#[derive(Debug, Default)]
pub struct ThreadStates {
    counts: u32,
    /// In milliseconds since the step's start, as are the sums.
    counted_until: u64,
    runnable: u64,
    one_thread: u64,
    blocked: u64,
}

impl ThreadStates {
    pub fn add(&mut self, at_ms: u64, ThreadCount { runnable, blocked }: ThreadCount) {
        let length = at_ms.saturating_sub(self.counted_until);
        self.counts = self.counts.saturating_add(1);
        self.counted_until += length;
        self.runnable = self.runnable.saturating_add(length.saturating_mul(runnable));
        self.one_thread += length * u64::from(runnable == 1);
        self.blocked += length * u64::from(blocked > runnable);
    }

    /// The time after the last count is taken to be like the rest, unless it is over a fifth of the step.
    pub fn fill(&self, usage: &mut Usage, length_ms: u64) {
        let scale = length_ms as f64 / self.counted_until.max(1) as f64;
        if self.counts >= LEAST_COUNTS && scale <= 1.25 {
            [usage.runnable, usage.one_thread, usage.blocked] =
                [self.runnable, self.one_thread, self.blocked]
                    .map(|sum| Some(Millis((sum as f64 * scale) as u64)));
        }
    }
}
