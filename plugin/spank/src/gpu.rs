//! Turns one GPU's readings into its figures. A reading that cannot be true counts as none.

use std::ops::Range;

use sledger_gpu::{GpuReading, Held};
use sledger_record::{Bytes, GpuRecord, Method, Millis};

use crate::track::{Kind, Track};

/// Far beyond any card.
const MOST_WATTS: u64 = 5000;
const MOST_MEMORY: u64 = 1 << 42;

/// Energy is unknown if more of the step than this, and a tenth, lies outside its readings.
const UNREAD_MS: u64 = 5000;

const MOST_XIDS: usize = 4;

/// A share of time or of a part's capacity, over the milliseconds for which it was read.
#[derive(Clone, Copy, Debug, Default)]
struct Mean {
    area: f64,
    read_ms: u64,
}

impl Mean {
    fn add(&mut self, length_ms: u64, share: Option<f64>) {
        if let Some(share) = share.filter(|share| (0.0..=1.0).contains(share)) {
            (self.area, self.read_ms) = (self.area + share * length_ms as f64, self.read_ms + length_ms);
        }
    }

    fn time(self) -> Option<Millis> {
        (self.read_ms > 0).then_some(Millis(self.area as u64))
    }

    fn permille(self) -> Option<u16> {
        (self.read_ms > 0).then(|| (self.area * 1000.0 / self.read_ms as f64).round() as u16)
    }
}

#[derive(Debug)]
pub struct GpuTally {
    index: u32,
    shards: Option<u64>,
    slice: Option<[u32; 2]>,
    method: Option<Method>,
    watched_ms: u64,
    /// The timeline ends here, so that a driver that hangs does not look like an idle device.
    watched_until_ms: u64,
    busy_us: u64,
    peak_memory: Option<u64>,
    /// The time and the value of the latest reading of energy.
    counter: Option<(u64, u64)>,
    /// Between readings that agree, and how long that was.
    millijoules: u64,
    metered_ms: u64,
    /// Between readings that cannot be true. Where that is most of the time, those that agree did so by chance.
    disbelieved_ms: u64,
    track: Track,
    throttled: Mean,
    power_capped: Mean,
    /// Of its multiprocessors, its tensor cores and its memory.
    activity: [Mean; 3],
    spinning_ms: Option<u64>,
    xids: Option<Vec<u16>>,
}

impl GpuTally {
    pub fn new(held: &Held) -> Self {
        Self {
            index: held.index,
            shards: held.shards,
            slice: None,
            method: None,
            watched_ms: 0,
            watched_until_ms: 0,
            busy_us: 0,
            peak_memory: None,
            counter: None,
            millijoules: 0,
            metered_ms: 0,
            disbelieved_ms: 0,
            track: Track::new(Kind::Amount),
            throttled: Mean::default(),
            power_capped: Mean::default(),
            activity: Default::default(),
            spinning_ms: None,
            xids: None,
        }
    }

    /// The reading stands for `span`, in milliseconds since the step's start.
    pub fn add(&mut self, span: Range<u64>, reading: GpuReading) {
        let length = span.end.saturating_sub(span.start);
        self.add_health(length, &reading);
        if let Some(now) = reading.millijoules {
            self.count_energy(span.end, now);
        }
        if let Some(percent) = reading.busy_percent.filter(|percent| *percent <= 100) {
            let busy_us = length * u64::from(percent) * 10;
            self.watched_ms += length;
            self.watched_until_ms = span.end;
            self.busy_us += busy_us;
            self.track.add(span, busy_us);
        }
        self.peak_memory = self.peak_memory.max(reading.memory.filter(|memory| *memory <= MOST_MEMORY));
        self.slice = reading.slice.filter(|[held, all]| (1..=*all).contains(held));
        self.method = reading.method;
    }

    fn add_health(&mut self, length_ms: u64, reading: &GpuReading) {
        // An idle card may report that its clock is held down, which costs the job nothing.
        let has_work = reading.busy_percent > Some(0);
        let share = |holds: Option<bool>| holds.map(|holds| f64::from(holds && has_work));
        self.throttled.add(length_ms, share(reading.is_throttled));
        self.power_capped.add(length_ms, share(reading.is_power_capped));
        let percents = [reading.sm_activity, reading.tensor_activity, reading.memory_activity];
        for (mean, percent) in self.activity.iter_mut().zip(percents) {
            mean.add(length_ms, percent.map(|percent| percent / 100.0));
        }
        // The idle moments after a hung job is killed do not wipe out that it hung.
        self.spinning_ms = match reading.is_spinning {
            Some(true) => Some(self.spinning_ms.unwrap_or(0) + length_ms),
            Some(false) if has_work => Some(0),
            _ => self.spinning_ms,
        };
        if let Some(new) = &reading.xids {
            let kept = self.xids.get_or_insert_default();
            for xid in new {
                kept.extend((kept.len() < MOST_XIDS && !kept.contains(xid)).then_some(xid));
            }
        }
    }

    fn count_energy(&mut self, at_ms: u64, now: u64) {
        let Some((then, before)) = self.counter.replace((at_ms, now)) else { return };
        let length = at_ms.saturating_sub(then);
        // A counter moves some ten times a second.
        let plausible = u64::from(length >= 1000)..=MOST_WATTS * (length + 200);
        if let Some(used) = now.checked_sub(before).filter(|used| plausible.contains(used)) {
            (self.millijoules, self.metered_ms) = (self.millijoules + used, self.metered_ms + length);
        } else {
            self.disbelieved_ms += length;
        }
    }

    pub fn record(&self, length_ms: u64) -> GpuRecord {
        let watched = (self.watched_ms > 0).then_some(Millis(self.watched_ms));
        let is_metered = self.millijoules > 0
            && self.metered_ms > self.disbelieved_ms
            && self.metered_ms + UNREAD_MS + length_ms / 10 >= length_ms;
        let [held, all] = self.slice.unwrap_or([1, 1]).map(u64::from);
        let part = (u64::from(GpuRecord::WHOLE_CARD) * held)
            .checked_div(all.saturating_mul(self.shards.unwrap_or(1)));
        GpuRecord {
            index: self.index,
            watched,
            busy: watched.and(Some(Millis(self.busy_us / 1000))),
            peak_memory: self.peak_memory.map(Bytes),
            energy_joules: is_metered.then_some(self.millijoules / 1000),
            timeline: self.track.series(self.watched_until_ms),
            recent_permille: None,
            part: part.filter(|_| self.slice.is_some() || self.shards.is_some()).map(|part| part as u32),
            method: self.method,
            throttled: self.throttled.time(),
            power_capped: self.power_capped.time(),
            sm_permille: self.activity[0].permille(),
            tensor_permille: self.activity[1].permille(),
            memory_permille: self.activity[2].permille(),
            spinning: self.spinning_ms.map(Millis),
            xids: self.xids.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each reading is `[seconds, percent, joules]`.
    fn record(readings: &[[u64; 3]], seconds: u64) -> GpuRecord {
        let (mut tally, mut since) = (GpuTally::new(&Held::default()), 0);
        for [second, percent, joules] in readings {
            let (busy_percent, millijoules) = (Some(*percent as u32), Some(joules * 1000));
            tally
                .add(since..second * 1000, GpuReading { busy_percent, millijoules, ..GpuReading::default() });
            since = second * 1000;
        }
        tally.record(seconds * 1000)
    }

    #[test]
    fn an_impossible_reading_is_neither_idle_nor_busy_time() {
        let record = record(&[[1, 100, 500], [2, 4000, 600], [5, 20, 900]], 5);
        assert_eq!((record.watched, record.busy), (Some(Millis(4000)), Some(Millis(1600))));
        assert_eq!((record.energy_joules, record.peak_memory), (Some(400), None));
    }

    #[test]
    fn a_counter_that_jumps_freezes_or_stops_answering_gives_no_energy() {
        assert_eq!(record(&[[0, 0, 0], [30, 0, 3000], [60, 0, 6000]], 60).energy_joules, Some(6000));
        for last in [[60, 0, 9_000_000], [60, 0, 3000], [60, 0, 7], [31, 0, 3100]] {
            assert_eq!(record(&[[0, 0, 0], [30, 0, 3000], last], 60).energy_joules, None, "{last:?}");
        }
        assert_eq!(record(&[[0, 0, 0], [0, 0, 100], [2, 0, 200_000]], 2).energy_joules, None);
    }
}
