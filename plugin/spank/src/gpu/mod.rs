//! The GPUs that a step holds, and what they did meanwhile.

mod mapping;
mod nvml;

use std::{ffi::CStr, ops::Range};

use sledger_record::{Bytes, GpuRecord, Millis, StepId};

pub use self::nvml::Devices;
use crate::track::{Kind, Track};

/// What Slurm gave the step on this node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Allocation {
    /// Counted over all of the node's GPUs, whichever of them the step may see.
    pub indices: Vec<u32>,
    /// Shards, MPS or MIG: the device's figures would include other jobs.
    pub is_shared: bool,
}

impl Allocation {
    /// slurmstepd has set or removed these variables, whatever the user put into them.
    pub fn of(step: StepId, variable: impl Fn(&CStr) -> Option<String>) -> Self {
        let list = match step {
            StepId::BATCH | StepId::INTERACTIVE => variable(c"SLURM_JOB_GPUS"),
            _ => variable(c"SLURM_STEP_GPUS"),
        };
        let indices = list.and_then(|list| list.split(',').map(|index| index.parse().ok()).collect());
        let is_shared = variable(c"SLURM_SHARDS_ON_NODE").is_some()
            || variable(c"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE").is_some()
            || variable(c"CUDA_VISIBLE_DEVICES").is_some_and(|devices| devices.contains("MIG-"));
        Self { indices: indices.unwrap_or_default(), is_shared }
    }

    pub fn can_be_measured(&self) -> bool {
        !self.indices.is_empty() && !self.is_shared
    }
}

/// One device at one moment. What it does not tell is `None`.
#[derive(Clone, Copy, Debug, Default)]
pub struct GpuReading {
    pub busy_percent: Option<u32>,
    pub memory: Option<u64>,
    /// Since the driver was loaded.
    pub millijoules: Option<u64>,
}

/// Turns one device's readings into its figures.
#[derive(Debug)]
pub struct GpuTally {
    index: u32,
    watched_ms: u64,
    /// The timeline ends here, so that a driver that hangs does not look like an idle device.
    watched_until_ms: u64,
    busy_us: u64,
    peak_memory: Option<u64>,
    latest_millijoules: Option<u64>,
    millijoules: Option<u64>,
    track: Track,
}

impl GpuTally {
    pub fn new(index: u32) -> Self {
        Self {
            index,
            watched_ms: 0,
            watched_until_ms: 0,
            busy_us: 0,
            peak_memory: None,
            latest_millijoules: None,
            millijoules: None,
            track: Track::new(Kind::Amount),
        }
    }

    /// The reading stands for `span`, in milliseconds since the step's start.
    pub fn add(&mut self, span: Range<u64>, reading: GpuReading) {
        if let Some(percent) = reading.busy_percent {
            let length = span.end.saturating_sub(span.start);
            let busy_us = length * u64::from(percent.min(100)) * 10;
            self.watched_ms += length;
            self.watched_until_ms = span.end;
            self.busy_us += busy_us;
            self.track.add(span, busy_us);
        }
        self.peak_memory = self.peak_memory.max(reading.memory);
        if let Some((before, now)) = self.latest_millijoules.zip(reading.millijoules) {
            self.millijoules = Some(self.millijoules.unwrap_or(0) + now.saturating_sub(before));
        }
        self.latest_millijoules = reading.millijoules.or(self.latest_millijoules);
    }

    pub fn record(&self) -> GpuRecord {
        let watched = (self.watched_ms > 0).then_some(Millis(self.watched_ms));
        GpuRecord {
            index: self.index,
            watched,
            busy: watched.and(Some(Millis(self.busy_us / 1000))),
            peak_memory: self.peak_memory.map(Bytes),
            energy_joules: self.millijoules.map(|millijoules| millijoules / 1000),
            timeline: self.track.series(self.watched_until_ms),
            recent_permille: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allocation(step: StepId, variables: &[(&CStr, &str)]) -> Allocation {
        Allocation::of(step, |name| {
            variables.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).into())
        })
    }

    #[test]
    fn a_step_holds_its_own_gpus_and_not_those_that_it_inherits_word_of() {
        let job = (c"SLURM_JOB_GPUS", "1,3");
        assert_eq!(allocation(StepId::BATCH, &[job]).indices, [1, 3]);
        assert_eq!(allocation(StepId::from_slurm(0), &[job, (c"SLURM_STEP_GPUS", "3")]).indices, [3]);
        assert!(!allocation(StepId::from_slurm(0), &[job]).can_be_measured());
    }

    #[test]
    fn a_part_of_a_device_is_not_measured() {
        for sign in [
            (c"SLURM_SHARDS_ON_NODE", "2"),
            (c"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "50"),
            (c"CUDA_VISIBLE_DEVICES", "MIG-4d2f"),
        ] {
            assert!(!allocation(StepId::BATCH, &[(c"SLURM_JOB_GPUS", "0"), sign]).can_be_measured());
        }
    }

    #[test]
    fn a_missed_reading_is_not_idle_time() {
        let mut tally = GpuTally::new(2);
        let reading = |percent, joules: u64| GpuReading {
            busy_percent: Some(percent),
            memory: None,
            millijoules: Some(joules * 1000),
        };
        tally.add(0..1000, reading(100, 500));
        tally.add(1000..2000, GpuReading::default());
        tally.add(2000..5000, reading(20, 900));
        let record = tally.record();
        assert_eq!((record.watched, record.busy), (Some(Millis(4000)), Some(Millis(1600))));
        assert_eq!((record.energy_joules, record.peak_memory), (Some(400), None));
    }
}
