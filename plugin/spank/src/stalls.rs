//! When the step waited for I/O, as a few stretches of time however long it runs.

use std::ops::Range;

use sledger_record::{Millis, Seconds, Stall};

use crate::probe::ThreadCount;

const MOST: usize = 3;
const SHORTEST_MS: u64 = 10_000;

#[derive(Clone, Debug, Default)]
pub struct Stalls {
    /// Of the latest reading: its time, the kernel's count of the wait, and whether some thread was blocked.
    read_ms: u64,
    pressure: Millis,
    was_blocked: bool,
    /// The stall that goes on, in milliseconds since the step's start.
    open: Option<Range<u64>>,
    ended: Vec<Stall>,
}

impl Stalls {
    /// The kernel's count misses waits for a file server's answer about a file, which the threads' states show.
    pub fn add(&mut self, at_ms: u64, threads: Option<ThreadCount>, pressure: Option<Millis>) {
        let span = self.read_ms..at_ms.max(self.read_ms);
        if span.is_empty() {
            return;
        }
        let is_blocked = threads.map_or(self.was_blocked, |threads| threads.blocked > 0);
        let waited = pressure.unwrap_or_default().0.saturating_sub(self.pressure.0);
        if (is_blocked && self.was_blocked) || waited > (span.end - span.start) / 2 {
            self.open.get_or_insert(span.clone()).end = span.end;
        } else {
            self.close();
        }
        (self.read_ms, self.pressure, self.was_blocked) =
            (span.end, pressure.unwrap_or(self.pressure), is_blocked);
    }

    fn close(&mut self) {
        let Some(span) = self.open.take().filter(|span| span.end - span.start >= SHORTEST_MS) else { return };
        let [from, until] = [span.start, span.end].map(|ms| (ms + 500) / 1000);
        self.ended.push(Stall { from: Seconds(from), until: Seconds(until), stalled: Seconds(until - from) });
        if self.ended.len() > MOST {
            self.shrink();
        }
    }

    /// Drops one, or joins two, whichever puts fewer of the stalled seconds in a wrong place.
    fn shrink(&mut self) {
        let joined = |pair: &[Stall]| Stall {
            until: pair[1].until,
            stalled: pair[0].stalled + pair[1].stalled,
            ..pair[0]
        };
        let drops = self.ended.iter().enumerate().map(|(place, stall)| (stall.stalled.0, place, None));
        let joins = self.ended.windows(2).enumerate().map(|(place, pair)| {
            let (both, gap) = (joined(pair), pair[1].from.0.saturating_sub(pair[0].until.0));
            (both.stalled.0.saturating_mul(gap) / (both.until.0 - both.from.0).max(1), place, Some(both))
        });
        if let Some((_, place, both)) = drops.chain(joins).min() {
            self.ended.splice(place..=place + usize::from(both.is_some()), both);
        }
    }

    pub fn record(&self) -> Option<Vec<Stall>> {
        let mut stalls = self.clone();
        stalls.close();
        Some(stalls.ended).filter(|all| !all.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_hour_keeps_its_place_among_a_days_short_waits() {
        let mut stalls = Stalls::default();
        for second in (0..86_400).step_by(5) {
            let is_blocked = (7200..=10_800).contains(&second) || second % 1000 < 20;
            stalls.add(second * 1000, Some(ThreadCount { runnable: 0, blocked: is_blocked.into() }), None);
        }
        let hour = Stall { from: Seconds(7200), until: Seconds(10_800), stalled: Seconds(3600) };
        assert!(stalls.record().is_some_and(|kept| kept.len() == MOST && kept.contains(&hour)), "{stalls:?}");
    }
}
