//! The step's part of its node's processor energy: in each stretch of time, its part of the node's CPU time.

use std::time::Duration;

use sledger_record::Millijoules;

use crate::probe::Meter;

/// No package draws this much, so a counter that says so is wrong.
const MOST_WATTS: f64 = 2000.0;

/// In a longer time, a counter may have gone all the way round.
const LONGEST_GAP_MS: u64 = 300_000;

/// A running processor's counter moves many times in this.
const FROZEN_MS: u64 = 1000;

/// The node's CPU time comes in ticks, so a stretch with less than this is joined to the next.
const LEAST_BUSY: Duration = Duration::from_millis(200);

#[derive(Debug, Default)]
pub struct Energy {
    /// With its time, in milliseconds since the step's start.
    latest: Option<(u64, Meter)>,
    /// Not yet shared out: the node's joules, and its CPU time.
    open: (f64, Duration),
    /// The step's joules, and the CPU time that they are for.
    settled: (f64, Duration),
    /// The step's CPU time at the latest reading. `None` if that was after the step's end.
    read_until: Option<Duration>,
    is_spoilt: bool,
}

impl Energy {
    /// `cpu` is the step's so far, and `None` once it has ended.
    pub fn add(&mut self, at_ms: u64, meter: Meter, cpu: Option<Duration>) {
        if let Some((then, before)) = &self.latest {
            let joules = joules_between(before, &meter, at_ms.saturating_sub(*then));
            self.is_spoilt |= joules.is_none();
            self.open =
                (self.open.0 + joules.unwrap_or(0.0), self.open.1 + meter.busy.saturating_sub(before.busy));
        }
        (self.latest, self.read_until) = (Some((at_ms, meter)), cpu);
        if let Some(cpu) = cpu.filter(|_| self.open.1 >= LEAST_BUSY) {
            (self.settled, self.open) = ((self.joules(cpu), cpu), Default::default());
        }
    }

    fn joules(&self, cpu: Duration) -> f64 {
        let own = cpu.saturating_sub(self.settled.1);
        let share = if own.is_zero() { 0.0 } else { own.div_duration_f64(self.open.1.max(own)) };
        self.settled.0 + self.open.0 * share
    }

    /// Unknown unless the readings cover nearly all of the step's `cpu`.
    pub fn total(&self, cpu: Duration) -> Option<Millijoules> {
        let covered = self.read_until.unwrap_or(cpu);
        let is_known = self.latest.is_some() && !self.is_spoilt && cpu.saturating_sub(covered) <= cpu / 50;
        is_known.then(|| Millijoules((self.joules(covered) * 1000.0).round() as u64))
    }
}

/// `None` if the counters cannot be right.
fn joules_between(before: &Meter, now: &Meter, gap_ms: u64) -> Option<f64> {
    let of_package = |((before, _), (now, range)): (&(u64, u64), &(u64, u64))| {
        let microjoules =
            now.checked_sub(*before).or_else(|| range.checked_sub(*before)?.checked_add(*now))?;
        let joules = microjoules as f64 / 1e6;
        let is_frozen = microjoules == 0 && gap_ms >= FROZEN_MS;
        (!is_frozen && joules <= MOST_WATTS * (gap_ms + 100) as f64 / 1000.0).then_some(joules)
    };
    let each = before.packages.iter().zip(&now.packages).map(of_package);
    each.sum::<Option<f64>>().filter(|_| gap_ms <= LONGEST_GAP_MS)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each reading is `[seconds, the package's joules, the node's CPU seconds, the step's]`. The counter wraps at 9000 J.
    fn joules(readings: &[[u64; 4]], cpu_at_end: u64) -> Option<u64> {
        let mut energy = Energy::default();
        for [seconds, joules, busy, own] in readings {
            let meter = Meter {
                packages: vec![(joules * 1_000_000, 9_000_000_000)],
                busy: Duration::from_secs(*busy),
            };
            energy.add(seconds * 1000, meter, Some(Duration::from_secs(*own)));
        }
        energy.total(Duration::from_secs(cpu_at_end)).map(u64::from)
    }

    #[test]
    fn each_stretch_is_shared_by_its_own_cpu_time_and_the_counter_may_wrap() {
        // A quarter of 1000 J, and then all of 500.
        assert_eq!(joules(&[[0, 8500, 70, 0], [10, 500, 110, 10], [20, 1000, 120, 20]], 20), Some(750));
    }

    #[test]
    fn a_counter_that_jumps_freezes_or_stops_answering_gives_nothing() {
        assert_eq!(joules(&[[0, 0, 0, 0], [1, 5000, 1, 1]], 1), None);
        assert_eq!(joules(&[[0, 500, 0, 0], [1, 400, 1, 1]], 1), None);
        assert_eq!(joules(&[[0, 500, 0, 0], [5, 500, 5, 5]], 5), None);
        assert_eq!(joules(&[[0, 0, 0, 0], [5, 500, 5, 5]], 60), None);
        assert_eq!(joules(&[], 0), None);
    }
}
