//! When the step waited for I/O, as a few stretches of time however long it runs.

use std::ops::Range;

use sledger_record::{Millis, Seconds, Stall};

use crate::probe::ThreadCount;

const MOST: usize = 3;
const SHORTEST_MS: u64 = 10_000;

/// Over less time, the share that it waited says little.
const LEAST_PRESSURE_MS: u64 = 1000;

/// Times are milliseconds since the step's start.
#[derive(Clone, Debug, Default)]
pub struct Stalls {
    /// The kernel's latest count of the wait, with its time.
    pressure: (u64, Millis),
    /// When the threads were last counted, if some were blocked then.
    blocked_ms: Option<u64>,
    /// The latest stall, which may go on.
    open: Option<Range<u64>>,
    ended: Vec<Stall>,
}

impl Stalls {
    pub fn add_pressure(&mut self, at_ms: u64, pressure: Millis) {
        let (then, before) = self.pressure;
        if at_ms >= then + LEAST_PRESSURE_MS {
            self.pressure = (at_ms, pressure);
            if pressure.0.saturating_sub(before.0) > (at_ms - then) / 2 {
                self.add(then..at_ms);
            }
        }
    }

    /// The kernel's count misses waits for a file server's answer about a file, which these show.
    pub fn add_threads(&mut self, at_ms: u64, threads: ThreadCount) {
        let now = (threads.blocked > 0).then_some(at_ms);
        if let Some((then, now)) = std::mem::replace(&mut self.blocked_ms, now).zip(now) {
            self.add(then..now.max(then));
        }
    }

    fn add(&mut self, span: Range<u64>) {
        if self.open.as_ref().is_some_and(|open| open.end < span.start) {
            self.close();
        }
        let open = self.open.get_or_insert(span.clone());
        let earliest = self.ended.last().map_or(0, |last| last.until.0 * 1000);
        open.start = open.start.min(span.start).max(earliest);
        open.end = open.end.max(span.end).max(open.start);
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
            stalls.add_threads(second * 1000, ThreadCount { runnable: 0, blocked: is_blocked.into() });
        }
        let hour = Stall { from: Seconds(7200), until: Seconds(10_800), stalled: Seconds(3600) };
        assert!(stalls.record().is_some_and(|kept| kept.len() == MOST && kept.contains(&hour)), "{stalls:?}");
    }

    #[test]
    fn one_blocked_thread_at_one_sample_is_no_stall_and_two_sources_count_once() {
        let mut stalls = Stalls::default();
        for second in 1..=200 {
            stalls.add_pressure(second * 1000, Millis((second.clamp(100, 140) - 100) * 1000));
            if second % 30 == 0 {
                let blocked = [30, 120, 150].contains(&second).into();
                stalls.add_threads(second * 1000, ThreadCount { runnable: 0, blocked });
            }
        }
        let both = Stall { from: Seconds(100), until: Seconds(150), stalled: Seconds(50) };
        assert_eq!(stalls.record(), Some(vec![both]));
    }
}
