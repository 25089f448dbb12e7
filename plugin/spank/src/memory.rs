//! The step's peak memory without page cache, from samples and from the kernel's own peaks.
//!
//! Samples miss spikes, and the kernel's peaks include cache. So a peak counts only for what is left
//! of it once all that could have been cache is taken off.

use std::ops::Range;

use sledger_record::{Bytes, Method, Series, Usage};

use crate::{
    probe::{CgroupMemory, NodeMemory, Reading},
    spike_detector::{Need, SpikeDetector},
    track::{Kind, Track},
};

/// A spike shorter than this may come and go between any two glances.
const SHORTEST_SPIKE_MS: u64 = 1000;

#[derive(Debug)]
pub struct Memory {
    /// A process's peak resident size up to this says nothing: it may date from before `exec`.
    inherited: u64,
    peak: u64,
    /// By the latest sample or glance, and when that was.
    level: Option<u64>,
    level_ms: u64,
    /// Of the latest reading: its time, the cgroup, and the level.
    read_ms: u64,
    cgroup: Option<CgroupMemory>,
    read_level: u64,
    /// The highest level from that reading on, and its time.
    highest: (u64, u64),
    /// [`CgroupMemory::faulted`] at the latest sample.
    faulted: u64,
    /// The cgroup at the latest glance.
    glanced: Option<CgroupMemory>,
    /// At the latest sample: the step's, which no cgroup counts, and the node's.
    huge_pages: u64,
    node_huge_pages: u64,
    /// Of any one process.
    largest_resident: u64,
    largest_mapped_files: u64,
    spike_detector: SpikeDetector,
    track: Track,
}

impl Memory {
    pub fn new() -> Self {
        Self {
            inherited: 0,
            peak: 0,
            level: None,
            level_ms: 0,
            read_ms: 0,
            cgroup: None,
            read_level: 0,
            highest: (0, 0),
            faulted: 0,
            glanced: None,
            huge_pages: 0,
            node_huge_pages: 0,
            largest_resident: 0,
            largest_mapped_files: 0,
            spike_detector: SpikeDetector::default(),
            track: Track::new(Kind::Level),
        }
    }

    pub fn tasks_inherit(&mut self, bytes: u64) {
        self.inherited = bytes;
    }

    /// A sample may be needed, for what only the processes can tell.
    pub fn glance(&mut self, at_ms: u64, cgroup: Option<CgroupMemory>, node: Option<NodeMemory>) -> Need {
        let Some(now) = cgroup else {
            let node = node.filter(|_| self.glanced.or(self.cgroup).is_none());
            return node.map_or(Need::None, |node| {
                self.spike_detector.look(at_ms, node.total(), self.read_level, self.peak)
            });
        };
        if now.peak.is_none() && at_ms.saturating_sub(self.level_ms) > SHORTEST_SPIKE_MS {
            let before = self.glanced.unwrap_or_default();
            let faulted = now.faulted.unwrap_or(0).saturating_sub(before.faulted.unwrap_or(0));
            self.spike_detector.suspect(before.needed.saturating_add(faulted));
        }
        self.glanced = Some(now);
        let of_node = node.and_then(|node| node.huge_pages);
        self.move_to(at_ms, Some(now.needed + self.huge_pages.min(of_node.unwrap_or(u64::MAX))));
        if of_node.is_some_and(|of_node| of_node > self.node_huge_pages) {
            Need::Pressing
        } else {
            Need::None
        }
    }

    /// At most `cached` bytes have entered the cache since the previous reading. `is_same_crowd` says that no process
    /// has ended since then.
    pub fn add(&mut self, at_ms: u64, reading: &Reading, cached: Option<u64>, is_same_crowd: bool) {
        let span = self.read_ms..at_ms.max(self.read_ms);
        self.huge_pages = reading.huge_pages.unwrap_or(self.huge_pages);
        let level = reading.memory.map(|memory| memory + self.huge_pages);
        self.move_to(span.end, level);

        let of_group = reading.cgroup.memory.and_then(|cgroup| self.cgroup_spike(cgroup, cached));
        self.cgroup = reading.cgroup.memory.or(self.cgroup);
        let of_process = self.process_spike(reading).filter(|spike| *spike > self.peak);
        let spike = of_group.max(of_process).unwrap_or(0);
        // A peak that merely repeats a sample belongs to that moment, not to the whole span.
        let (sampled, moment) = self.highest;
        self.raise(if spike > sampled + sampled / 20 { span.clone() } else { moment..moment }, spike);

        if let Some(level) = level {
            self.faulted = self.cgroup.and_then(|cgroup| cgroup.faulted).unwrap_or(0);
            self.node_huge_pages =
                reading.huge_pages.and(reading.node).and_then(|node| node.huge_pages).unwrap_or(0);
            let fallen = reading
                .processes
                .values()
                .map(|it| it.peak_resident.saturating_sub(it.memory + it.mapped_files));
            let at_most = is_same_crowd.then(|| level.max(self.read_level) + fallen.sum::<u64>());
            self.spike_detector.sampled(span.end, level, reading.node.map(NodeMemory::total), at_most);
            self.read_level = level;
        }
        (self.read_ms, self.highest) = (span.end, (self.level.unwrap_or(0), span.end));
    }

    /// `None` keeps the previous level on the timeline.
    fn move_to(&mut self, at_ms: u64, level: Option<u64>) {
        let span = self.level_ms..at_ms.max(self.level_ms);
        let (before, now) = (self.level.or(level).unwrap_or(0), level.or(self.level).unwrap_or(0));
        self.raise(span.clone(), before.min(now));
        self.raise(span.end..span.end, now);
        (self.level, self.level_ms) = (level.or(self.level), span.end);
        self.highest = self.highest.max((now, span.end));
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
        let spike = peak.saturating_sub(now.cache.max(before.cache.saturating_add(cached)));
        Some(spike.min(self.most_by_faults(now).unwrap_or(u64::MAX)))
    }

    /// Files that were mapped and unmapped between two samples are in the kernel's peaks, but take few faults.
    fn most_by_faults(&self, now: CgroupMemory) -> Option<u64> {
        Some(self.read_level.saturating_add(now.faulted?.saturating_sub(self.faulted)))
    }

    /// This catches what the group's peak cannot: a spike that only pushed out cache.
    fn process_spike(&mut self, reading: &Reading) -> Option<u64> {
        let known = self.largest_resident.max(self.inherited);
        for process in reading.processes.values() {
            self.largest_resident = self.largest_resident.max(process.peak_resident);
            self.largest_mapped_files = self.largest_mapped_files.max(process.mapped_files);
        }
        self.largest_resident = self.largest_resident.max(reading.reaped.map_or(0, |reaped| reaped.largest));
        let limits =
            self.cgroup.into_iter().flat_map(|cgroup| [cgroup.peak, self.most_by_faults(cgroup)]).flatten();
        let spike = limits.fold(self.largest_resident.saturating_sub(self.largest_mapped_files), u64::min);
        (self.largest_resident > known).then_some(spike)
    }

    pub fn fill(&self, usage: &mut Usage, cgroup_method: Option<Method>) {
        let (peak, method) = match (self.cgroup.or(self.glanced), self.level) {
            (Some(CgroupMemory { peak: None, .. }), _) if cgroup_method == Some(Method::CgroupV2) => {
                (self.peak, Some(Method::CgroupSamples))
            }
            (Some(_), _) => (self.peak, cgroup_method),
            (None, Some(_)) if self.peak > 0 => (self.peak, Some(Method::ProcessSamples)),
            (None, _) => (self.largest_resident, Some(Method::Rusage)),
        };
        usage.peak_memory = (peak > 0).then_some(Bytes(peak));
        usage.memory_method = usage.peak_memory.and(method);
        usage.memory_doubt = self.spike_detector.doubt(peak).map(Bytes);
        let with_cache = [self.cgroup, self.glanced].into_iter().filter_map(|cgroup| cgroup?.peak).max();
        usage.peak_memory_with_cache = with_cache.map(|with_cache| Bytes(with_cache.max(peak)));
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
            let cgroup = CgroupMemory {
                needed,
                cache,
                peak: Some(peak),
                faulted: Some(faulted),
                ..CgroupMemory::default()
            };
            let reading = Reading {
                reaped: Some(ChildrenUsage { largest, ..ChildrenUsage::default() }),
                cgroup: CgroupReading { memory: Some(cgroup), ..CgroupReading::default() },
                memory: Some(needed),
                ..Reading::default()
            };
            memory.add((second + 1) * 1000, &reading, Some(cached), false);
        }
        memory.peak / MIB
    }

    #[test]
    fn a_step_whose_only_sample_found_it_gone_has_the_kernels_peak() {
        let (mut memory, mut usage) = (Memory::new(), Usage::default());
        memory.tasks_inherit(6 * MIB);
        let reaped = Some(ChildrenUsage { largest: 4 * MIB, ..ChildrenUsage::default() });
        memory.add(100, &Reading { reaped, memory: Some(0), ..Reading::default() }, None, false);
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
    fn a_mapped_file_that_nothing_accounts_for_is_no_spike() {
        assert_eq!(peak_of(&[[1, 0, 1, 0, 1, 5], [1, 0, 311, 0, 3, 5]]), 3);
    }

    #[test]
    fn without_the_kernels_peak_glances_catch_a_spike_and_a_long_gap_is_a_doubt() {
        let usage = |glances: &[[u64; 3]]| {
            let (mut memory, mut usage) = (Memory::new(), Usage::default());
            for [at_ms, needed, faulted] in glances {
                let cgroup = CgroupMemory {
                    needed: needed * MIB,
                    faulted: Some(faulted * MIB),
                    ..CgroupMemory::default()
                };
                memory.glance(*at_ms, Some(cgroup), None);
            }
            memory.fill(&mut usage, Some(Method::CgroupV2));
            [usage.peak_memory, usage.memory_doubt].map(|bytes| Some(bytes?.0 / MIB))
        };
        assert_eq!(usage(&[[500, 10, 10], [1000, 310, 310], [1500, 10, 310]]), [Some(310), None]);
        assert_eq!(usage(&[[500, 10, 10], [2500, 10, 310]]), [Some(10), Some(300)]);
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
