//! Turns a step's readings into its figures. No I/O happens here.
//!
//! A process's counters pass to its parent when it is reaped, and so in the end to slurmstepd. Those
//! of an orphan are lost, so its last reading stands in for them.

use std::{collections::BTreeMap, time::Duration};

use sledger_record::{Bytes, Method, NodeRecord, StepId, Timeline, Usage};

use crate::{
    energy::Energy,
    memory::Memory,
    os::ChildrenUsage,
    probe::{
        Cgroup, CgroupReading, Cpu, Io, NodeMemory, Pid, Process, Reading, StepdIo, Target, counters, millis,
    },
    programs::Programs,
    spike_detector::Need,
    stalls::Stalls,
    storage::Storage,
    thread_states::ThreadStates,
    track::{Kind, Track},
};

/// What the programs, stalls, threads and storage may add to a record. With its cores and swap, that is 200 bytes.
const MOST_ADDED_BYTES: usize = 175;

#[derive(Debug)]
pub struct Tally {
    pub target: Target,
    pub memory: Memory,
    pub energy: Energy,
    pub storage: Storage,
    /// `None` where the site wants no names.
    pub programs: Option<Programs>,
    threads: ThreadStates,
    stalls: Stalls,
    /// When CPU time was last read, in milliseconds since the step's start, and when the processes were.
    pub latest_ms: u64,
    pub walked_ms: u64,
    processes: BTreeMap<Pid, Process>,
    orphans: (Cpu, Io),
    reaped: Cpu,
    reaped_before_start: Cpu,
    reaped_io: ReapedIo,
    /// The highest counts so far, finer than a record has them, for the timeline and the cache's share.
    cpu: Option<(Cpu, Method)>,
    io: Option<Io>,
    /// The figures that are recorded as they are read.
    counters: Usage,
    cpu_track: Track,
    read_track: Track,
    write_track: Track,
}

impl Tally {
    /// `start` is a reading from before any task was forked.
    pub fn new(stepd: Pid, start: &Reading) -> Self {
        let reaped = start.reaped.map(cpu_of).unwrap_or_default();
        Self {
            target: Target { stepd, ..Target::default() },
            memory: Memory::new(),
            energy: Energy::default(),
            storage: Storage::default(),
            programs: None,
            threads: ThreadStates::default(),
            stalls: Stalls::default(),
            latest_ms: 0,
            walked_ms: 0,
            processes: BTreeMap::new(),
            orphans: Default::default(),
            reaped,
            reaped_before_start: reaped,
            reaped_io: ReapedIo::new(start.stepd_io.as_ref()),
            cpu: None,
            io: None,
            counters: Usage::default(),
            cpu_track: Track::new(Kind::Amount),
            read_track: Track::new(Kind::Amount),
            write_track: Track::new(Kind::Amount),
        }
    }

    pub fn glance(&mut self, at_ms: u64, cgroup: CgroupReading, node: Option<NodeMemory>) -> Need {
        if let Some(counted) = cgroup.cpu.zip(self.target.cgroup.as_ref().map(Cgroup::method)) {
            self.add_cpu(at_ms, Some(counted));
        }
        self.note_pressure(at_ms, &cgroup);
        self.note_swap(cgroup.memory.map(|memory| memory.swapped));
        self.memory.glance(at_ms, cgroup.memory, node)
    }

    fn note_pressure(&mut self, at_ms: u64, cgroup: &CgroupReading) {
        cgroup.counters.io_stall.into_iter().for_each(|pressure| self.stalls.add_pressure(at_ms, pressure));
    }

    fn note_swap(&mut self, bytes: Option<u64>) {
        self.counters.peak_swap = self.counters.peak_swap.max(bytes.map(Bytes));
    }

    pub fn add(&mut self, at_ms: u64, reading: Reading) {
        let span = self.walked_ms..at_ms.max(self.walked_ms);
        self.walked_ms = span.end;
        let is_same_crowd = self.is_same_crowd(&reading.processes);
        self.keep_ended_orphans(&reading.processes);
        let counted = self.count_cpu(&reading);
        self.add_cpu(at_ms, counted);

        let moved = self.add_io(&reading);
        self.read_track.add(span.clone(), moved.unwrap_or_default().read_bytes);
        self.write_track.add(span, moved.unwrap_or_default().write_bytes);
        self.memory.add(at_ms, &reading, moved.map(|io| io.cached_bytes), is_same_crowd);

        counters::keep_highest(&mut self.counters, &reading.cgroup.counters);
        self.note_swap(reading.processes.values().map(|process| process.swapped).max());
        self.storage.of_cgroup = reading.cgroup.disks.or(self.storage.of_cgroup);
        if let Some(threads) = reading.threads {
            self.threads.add(self.walked_ms, threads);
            self.stalls.add_threads(self.walked_ms, threads);
        }
        self.note_pressure(self.walked_ms, &reading.cgroup);
        let cpu = self.cpu_time();
        self.programs.iter_mut().for_each(|programs| programs.add(self.walked_ms, &reading, cpu));
        self.target.known =
            reading.processes.iter().map(|(pid, process)| (*pid, Some(process.started))).collect();
        self.processes = reading.processes;
    }

    /// Whether no process has ended since the last reading, not even one that began after it.
    fn is_same_crowd(&self, now: &BTreeMap<Pid, Process>) -> bool {
        let reaped = |all: &BTreeMap<Pid, Process>| all.values().map(|it| it.faults_of_children).sum::<u64>();
        self.processes.keys().all(|pid| now.contains_key(pid)) && reaped(&self.processes) == reaped(now)
    }

    fn keep_ended_orphans(&mut self, now: &BTreeMap<Pid, Process>) {
        let has_ended =
            |pid: &Pid, process: &Process| now.get(pid).is_none_or(|now| now.started != process.started);
        for (pid, process) in self.processes.iter().filter(|(pid, process)| has_ended(pid, process)) {
            // Whatever ended together with it has reached its counters or is lost, so either way it is due.
            let mut eldest = (pid, process);
            for _ in 0..self.processes.len() {
                match self.processes.get_key_value(&eldest.1.parent) {
                    Some((pid, parent)) if has_ended(pid, parent) => eldest = (pid, parent),
                    _ => break,
                }
            }
            if eldest.1.parent != self.target.stepd && !self.processes.contains_key(&eldest.1.parent) {
                self.orphans = (self.orphans.0 + process.cpu, self.orphans.1 + process.io);
            }
        }
    }

    /// `None` if the cgroup that has counted so far is gone.
    fn count_cpu(&mut self, reading: &Reading) -> Option<(Cpu, Method)> {
        self.reaped = reading.reaped.map_or(self.reaped, cpu_of);
        let reaped = Cpu {
            total: self.reaped.total.saturating_sub(self.reaped_before_start.total),
            system: self.reaped.system.saturating_sub(self.reaped_before_start.system),
        };
        Some(match (reading.cgroup.cpu, self.target.cgroup.as_ref().map(Cgroup::method)) {
            (Some(cpu), Some(method)) => (cpu, method),
            (None, method @ Some(_)) if self.cpu.map(|(_, method)| method) == method => return None,
            _ => {
                let seen = reading.processes.values().fold(self.orphans.0, |sum, process| sum + process.cpu);
                (reaped + seen, if seen.total.is_zero() { Method::Rusage } else { Method::ProcessSamples })
            }
        })
    }

    /// No source counts too much, so the highest figure so far is the best.
    fn add_cpu(&mut self, at_ms: u64, counted: Option<(Cpu, Method)>) {
        let (span, before) = (self.latest_ms..at_ms.max(self.latest_ms), self.cpu_time());
        self.latest_ms = span.end;
        self.cpu = counted.filter(|(cpu, _)| cpu.total >= before).or(self.cpu);
        self.cpu_track.add(span, (self.cpu_time() - before).as_micros() as u64);
    }

    pub fn cpu_time(&self) -> Duration {
        self.cpu.map_or(Duration::ZERO, |(cpu, _)| cpu.total)
    }

    /// Gives what was added.
    fn add_io(&mut self, reading: &Reading) -> Option<Io> {
        let reaped = self.reaped_io.update(reading.stepd_io.as_ref()?)?;
        let counted =
            reading.processes.values().fold(reaped + self.orphans.1, |sum, process| sum + process.io);
        let before = self.io.unwrap_or_default();
        self.io = Some(counted.zip(before, u64::max));
        Some(counted.zip(before, u64::saturating_sub))
    }

    pub fn usage(&self) -> Usage {
        let mut usage = Usage {
            cpu: self.cpu.map(|(cpu, _)| millis(cpu.total)),
            system_cpu: self.cpu.map(|(cpu, _)| millis(cpu.system)),
            // Version 1 makes no counter for an extern step that stays empty, and its job would take on that method.
            cpu_method: self.cpu.map(|(cpu, method)| {
                self.target.cgroup.as_ref().filter(|_| cpu.total.is_zero()).map_or(method, Cgroup::method)
            }),
            read_bytes: self.io.map(|io| Bytes(io.read_bytes)),
            write_bytes: self.io.map(|io| Bytes(io.write_bytes)),
            read_ops: self.io.map(|io| io.read_ops),
            write_ops: self.io.map(|io| io.write_ops),
            io_method: self.io.and(Some(Method::ProcIo)),
            cpu_energy: self.energy.total(self.cpu_time()),
            ..self.counters.clone()
        };
        self.memory.fill(&mut usage, self.target.cgroup.as_ref().map(Cgroup::method));
        usage
    }

    /// Adds what tells why the step was slow, and as many programs as there is room for.
    pub fn explain(&self, record: &mut NodeRecord, length_ms: u64) {
        let most_bytes = record.size() + MOST_ADDED_BYTES;
        self.threads.fill(&mut record.usage, length_ms);
        self.io.into_iter().for_each(|io| self.storage.fill(&mut record.usage, io));
        record.stalls = self.stalls.record();
        let (peak, is_extern) = (record.usage.peak_memory, record.step == StepId::EXTERN);
        record.programs = self.programs.as_ref().map(|programs| programs.record(peak, is_extern));
        while record.size() > most_bytes && record.programs.as_mut().and_then(Vec::pop).is_some() {}
    }

    pub fn timeline(&self, length_ms: u64) -> Option<Timeline> {
        Some(Timeline {
            cpu: Some(self.cpu_track.series(length_ms)?),
            memory: self.memory.series(length_ms),
            read: self.io.and(self.read_track.series(length_ms)),
            write: self.io.and(self.write_track.series(length_ms)),
        })
    }
}

fn cpu_of(usage: ChildrenUsage) -> Cpu {
    Cpu { total: usage.user + usage.system, system: usage.system }
}

/// The I/O of the tasks that slurmstepd has reaped: its total, less that of its own threads.
#[derive(Debug, Default)]
struct ReapedIo {
    threads: BTreeMap<Pid, Io>,
    /// What it did before the step, and in threads that have ended since. `None` without I/O accounting.
    own: Option<Io>,
}

impl ReapedIo {
    fn new(start: Option<&StepdIo>) -> Self {
        let mut reaped = Self { threads: BTreeMap::new(), own: Some(Io::default()) };
        reaped.own = start.and_then(|start| reaped.update(start));
        reaped
    }

    fn update(&mut self, now: &StepdIo) -> Option<Io> {
        let ended = self.threads.iter().filter(|(thread, _)| !now.threads.contains_key(thread));
        let own = ended.fold(self.own?, |sum, (_, io)| sum + *io);
        (self.own, self.threads) = (Some(own), now.threads.clone());
        Some(now.total.zip(now.threads.values().fold(own, |sum, io| sum + *io), u64::saturating_sub))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEPD: Pid = 10;

    /// A process, its parent, and its CPU seconds.
    type Living = (Pid, Pid, u64);

    /// Each reading is the CPU seconds that slurmstepd has reaped, and the living.
    fn cpu_seconds(readings: &[(u64, &[Living])]) -> u64 {
        let mut tally = Tally::new(STEPD, &Reading::default());
        for ((reaped, living), second) in readings.iter().zip(1..) {
            let process = |(pid, parent, seconds): &Living| {
                let cpu = Cpu { total: Duration::from_secs(*seconds), ..Cpu::default() };
                (*pid, Process { parent: *parent, cpu, ..Process::default() })
            };
            let reaped =
                Some(ChildrenUsage { user: Duration::from_secs(*reaped), ..ChildrenUsage::default() });
            let processes = living.iter().map(process).collect();
            tally.add(second * 1000, Reading { reaped, processes, ..Reading::default() });
        }
        tally.usage().cpu.unwrap().0 / 1000
    }

    #[test]
    fn a_counter_outlasts_its_cgroup() {
        let mut tally = Tally::new(STEPD, &Reading::default());
        for oom_kills in [Some(1), Some(3), None] {
            let mut reading = Reading::default();
            reading.cgroup.counters.oom_kills = oom_kills;
            tally.add(1000, reading);
        }
        assert_eq!((tally.usage().oom_kills, tally.usage().io_stall), (Some(3), None));
    }

    #[test]
    fn the_largest_figures_and_longest_names_add_at_most_200_bytes() {
        let mut tally = Tally::new(STEPD, &Reading::default());
        (tally.programs, tally.io) =
            (Some(Programs::default()), Some(Io { fetched: 1 << 50, dirtied: 1 << 50, ..Io::default() }));
        tally.storage.of_cgroup = Some([crate::probe::Traffic { bytes: 1 << 50, requests: 1 << 40 }; 2]);
        for day in 1..=60 {
            let process = |pid: Pid| Process {
                name: format!("{}{pid}", "\u{fffd}".repeat(14)).into(),
                own_cpu: Duration::from_secs(day << 20),
                memory: 1 << 40,
                swapped: 1 << 40,
                ..Process::default()
            };
            let threads =
                Some(crate::probe::ThreadCount { runnable: 1 + day % 2 * 99, blocked: day % 4 * 999 });
            let processes = (0..10).map(|pid| (pid, process(pid))).collect();
            tally.add(day * 86_400_000, Reading { processes, threads, ..Reading::default() });
        }
        let bare = NodeRecord {
            usage: Usage { peak_swap: None, ..tally.usage() },
            timeline: tally.timeline(1 << 32),
            ..NodeRecord::default()
        };
        let mut record = NodeRecord { usage: tally.usage(), cores: Some(512), ..bare.clone() };
        tally.explain(&mut record, 60 * 86_400_000);
        assert!(record.size() <= bare.size() + 200, "{} bytes more", record.size() - bare.size());
        assert!(record.stalls.is_some() && record.programs.is_some_and(|programs| !programs.is_empty()));
    }

    #[test]
    fn a_child_that_was_waited_for_counts_once() {
        assert_eq!(cpu_seconds(&[(0, &[(11, STEPD, 1), (12, 11, 5)]), (0, &[(11, STEPD, 7)]), (8, &[])]), 8);
    }

    #[test]
    fn a_killed_grandchild_keeps_its_last_reading() {
        assert_eq!(cpu_seconds(&[(0, &[(11, STEPD, 1), (12, 11, 0), (13, 12, 50)]), (1, &[])]), 51);
    }

    #[test]
    fn orphans_add_to_what_comes_after_them() {
        let living = [(11, STEPD, 1), (12, 1, 5), (13, 12, 3)];
        assert_eq!(cpu_seconds(&[(0, &living), (0, &[(11, STEPD, 2)]), (20, &[])]), 28);
    }
}
