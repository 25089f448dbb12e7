//! The step's peak memory without page cache, from samples and from the kernel's own peaks.
//!
//! Samples miss spikes, and the kernel's peaks include cache. So a peak counts only for what is left
//! of it once all that could have been cache is taken off.

use std::ops::Range;

use sledger_record::{Bytes, Method, Series, Usage};

use crate::{
    probe::{CgroupMemory, Reading},
    track::{Kind, Track},
};

#[derive(Debug)]
pub struct Memory {
    /// A process's peak resident size up to this says nothing: it may date from before `exec`.
    inherited: u64,
    peak: u64,
    /// The latest sample, and the latest reading of the cgroup.
    level: Option<u64>,
    cgroup: Option<CgroupMemory>,
    /// [`CgroupMemory::faulted`] at the latest sample.
    faulted: u64,
    /// Of any one process.
    largest_resident: u64,
    largest_mapped_files: u64,
    track: Track,
}

impl Memory {
    pub fn new() -> Self {
        let track = Track::new(Kind::Level);
        Self {
            inherited: 0,
            peak: 0,
            level: None,
            cgroup: None,
            faulted: 0,
            largest_resident: 0,
            largest_mapped_files: 0,
            track,
        }
    }

    pub fn tasks_inherit(&mut self, bytes: u64) {
        self.inherited = bytes;
    }

    /// `span` is the time since the previous reading, in which at most `cached` bytes entered the
    /// cache. `level` is what is in use now; `None` keeps the previous one on the timeline.
    pub fn add(&mut self, span: Range<u64>, reading: &Reading, level: Option<u64>, cached: Option<u64>) {
        let (before, now) = (self.level.or(level).unwrap_or(0), level.or(self.level).unwrap_or(0));
        self.raise(span.clone(), before.min(now));
        self.raise(span.end..span.end, now);
        self.level = level.or(self.level);

        let of_group = reading.cgroup.memory.and_then(|cgroup| self.cgroup_spike(cgroup, cached));
        self.cgroup = reading.cgroup.memory.or(self.cgroup);
        let of_process = self.process_spike(reading, before).filter(|spike| *spike > self.peak);
        if level.is_some() {
            self.faulted = self.cgroup.and_then(|cgroup| cgroup.faulted).unwrap_or(0);
        }
        let spike = of_group.max(of_process).unwrap_or(0);
        // A peak that merely repeats a sample belongs to that moment, not to the whole span.
        let (sampled, moment) = if before > now { (before, span.start) } else { (now, span.end) };
        self.raise(if spike > sampled + sampled / 20 { span } else { moment..moment }, spike);
    }

    fn raise(&mut self, span: Range<u64>, bytes: u64) {
        self.peak = self.peak.max(bytes);
        self.track.add(span, bytes);
    }

    /// A file that was written and deleted between two samples shows in neither, but in `cached`.
    fn cgroup_spike(&self, now: CgroupMemory, cached: Option<u64>) -> Option<u64> {
        let before = self.cgroup.unwrap_or_default();
        let peak = now.recent_peak.max(now.peak.filter(|_| now.peak > before.peak))?;
        // The kernel's own records of cached pages take a few percent more.
        let cached = cached?.saturating_add(cached? / 20);
        Some(peak.saturating_sub(now.cache.max(before.cache.saturating_add(cached))))
    }

    /// This catches what the group's peak cannot: a spike that only pushed out cache.
    fn process_spike(&mut self, reading: &Reading, before: u64) -> Option<u64> {
        let known = self.largest_resident.max(self.inherited);
        for process in reading.processes.values() {
            self.largest_resident = self.largest_resident.max(process.peak_resident);
            self.largest_mapped_files = self.largest_mapped_files.max(process.mapped_files);
        }
        self.largest_resident = self.largest_resident.max(reading.reaped.map_or(0, |reaped| reaped.largest));
        // Files that were mapped and unmapped between two samples are in the peak too, but take few faults.
        let grown =
            |cgroup: CgroupMemory| Some(before.saturating_add(cgroup.faulted?.saturating_sub(self.faulted)));
        let limits = self.cgroup.into_iter().flat_map(|cgroup| [cgroup.peak, grown(cgroup)]).flatten();
        let spike = limits.fold(self.largest_resident.saturating_sub(self.largest_mapped_files), u64::min);
        (self.largest_resident > known).then_some(spike)
    }

    pub fn fill(&self, usage: &mut Usage, cgroup_method: Option<Method>) {
        let (peak, method) = match (self.cgroup, self.level) {
            (Some(CgroupMemory { peak: None, .. }), _) if cgroup_method == Some(Method::CgroupV2) => {
                (self.peak, Some(Method::CgroupSamples))
            }
            (Some(_), _) => (self.peak, cgroup_method),
            (None, Some(_)) if self.peak > 0 => (self.peak, Some(Method::ProcessSamples)),
            (None, _) => (self.largest_resident, Some(Method::Rusage)),
        };
        usage.peak_memory = (peak > 0).then_some(Bytes(peak));
        usage.memory_method = usage.peak_memory.and(method);
        usage.peak_memory_with_cache = self.cgroup.and_then(|cgroup| Some(Bytes(cgroup.peak?.max(peak))));
    }

    /// At the latest sample.
    pub fn level(&self) -> Option<u64> {
        self.level
    }

    pub fn series(&self, length_ms: u64) -> Option<Series> {
        self.level.and(self.track.series(length_ms))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{os::ChildrenUsage, probe::CgroupReading};

    const MIB: u64 = 1 << 20;

    /// One sample, in MiB: `[needed, cache, the kernel's peak, newly cached, faulted, the largest process]`.
    fn peak_of(samples: &[[u64; 6]]) -> u64 {
        let mut memory = Memory::new();
        memory.tasks_inherit(6 * MIB);
        for (sample, second) in samples.iter().zip(0..) {
            let [needed, cache, peak, cached, faulted, largest] = sample.map(|mib| mib * MIB);
            let cgroup =
                CgroupMemory { needed, cache, peak: Some(peak), recent_peak: None, faulted: Some(faulted) };
            let reading = Reading {
                reaped: Some(ChildrenUsage { largest, ..ChildrenUsage::default() }),
                cgroup: CgroupReading { memory: Some(cgroup), ..CgroupReading::default() },
                ..Reading::default()
            };
            memory.add(second * 1000..(second + 1) * 1000, &reading, Some(needed), Some(cached));
        }
        memory.peak / MIB
    }

    #[test]
    fn a_step_whose_only_sample_found_it_gone_has_the_kernels_peak() {
        let (mut memory, mut usage) = (Memory::new(), Usage::default());
        memory.tasks_inherit(6 * MIB);
        let reaped = Some(ChildrenUsage { largest: 4 * MIB, ..ChildrenUsage::default() });
        memory.add(0..100, &Reading { reaped, ..Reading::default() }, Some(0), None);
        memory.fill(&mut usage, None);
        assert_eq!((usage.peak_memory, usage.memory_method), (Some(Bytes(4 * MIB)), Some(Method::Rusage)));
    }

    #[test]
    fn a_spike_of_several_processes_between_samples_is_caught() {
        assert_eq!(peak_of(&[[1, 300, 301, 300, 1, 5], [1, 300, 501, 0, 201, 101]]), 201);
    }

    #[test]
    fn a_file_that_came_and_went_between_samples_is_no_spike() {
        assert_eq!(peak_of(&[[1, 0, 1, 0, 1, 5], [1, 0, 311, 300, 2, 5]]), 1);
    }

    #[test]
    fn a_spike_that_only_pushed_out_cache_is_caught() {
        assert_eq!(peak_of(&[[1, 499, 500, 900, 1, 5], [1, 300, 500, 0, 201, 200]]), 200);
    }

    #[test]
    fn a_mapped_file_is_no_spike_however_much_was_faulted_in_earlier() {
        assert_eq!(peak_of(&[[9, 900, 909, 900, 5000, 5], [9, 900, 909, 0, 5001, 900]]), 10);
    }
}
