//! Takes readings of the kernel's counters. Nothing here keeps a total, or holds a lock.

mod cgroup;
mod displaced;
pub mod file;
mod node;
mod process;
mod shared_pages;
mod slurmstepd;
mod storage;
mod threads;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Add,
    time::Duration,
};

use sledger_record::Millis;

pub use self::{
    cgroup::{Cgroup, CgroupMemory, CgroupReading, PeakWatch, counters},
    node::{Meter, NodeMemory, Packages},
    process::{Pid, Process, children, name_and_size},
    shared_pages::{count_huge_pages_once, count_shared_pages_once},
    slurmstepd::{StepdIo, stepd_peak_memory},
    storage::{BothWays, NodeStorage, Traffic},
    threads::{ThreadCount, ThreadCounter},
};
use crate::os::{self, ChildrenUsage};

/// To the nearest.
pub fn millis(time: Duration) -> Millis {
    Millis((time.as_micros() as u64 + 500) / 1000)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cpu {
    pub total: Duration,
    pub system: Duration,
}

impl Add for Cpu {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { total: self.total + other.total, system: self.system + other.system }
    }
}

/// The counters of `/proc/PID/io`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Io {
    pub read_bytes: u64,
    pub write_bytes: u64,
    pub read_ops: u64,
    pub write_ops: u64,
    /// The most that can have entered the page cache. Not all file systems count what they fetch: NFS may not.
    pub cached_bytes: u64,
    /// From storage; written to the cache or to storage; and deleted from the cache before it was written out.
    pub fetched: u64,
    pub dirtied: u64,
    pub cancelled: u64,
}

impl Io {
    fn read(path: String) -> Option<Self> {
        let text = file::read(path)?;
        let field = |name| file::field(&text, name);
        let (read_bytes, write_bytes) = (field("rchar:")?, field("wchar:")?);
        let [fetched, dirtied] = [field("read_bytes:")?, field("write_bytes:")?];
        Some(Self {
            read_bytes,
            write_bytes,
            read_ops: field("syscr:")?,
            write_ops: field("syscw:")?,
            cached_bytes: fetched.max(read_bytes).saturating_add(dirtied.max(write_bytes)),
            fetched,
            dirtied,
            cancelled: field("cancelled_write_bytes:")?,
        })
    }

    /// Applies `operation` to each pair of counters.
    pub fn zip(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            read_bytes: operation(self.read_bytes, other.read_bytes),
            write_bytes: operation(self.write_bytes, other.write_bytes),
            read_ops: operation(self.read_ops, other.read_ops),
            write_ops: operation(self.write_ops, other.write_ops),
            cached_bytes: operation(self.cached_bytes, other.cached_bytes),
            fetched: operation(self.fetched, other.fetched),
            dirtied: operation(self.dirtied, other.dirtied),
            cancelled: operation(self.cancelled, other.cancelled),
        }
    }
}

impl Add for Io {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

/// The step at one moment. What could not be read is `None`.
#[derive(Debug, Default)]
pub struct Reading {
    /// Of the tasks that have ended, and of the descendants that they waited for.
    pub reaped: Option<ChildrenUsage>,
    pub stepd_io: Option<StepdIo>,
    pub processes: BTreeMap<Pid, Process>,
    pub cgroup: CgroupReading,
    /// Only in a sample: what the step holds besides huge pages, what it holds of those, and the node's use.
    pub memory: Option<u64>,
    pub huge_pages: Option<u64>,
    pub node: Option<NodeMemory>,
    /// Only in some samples.
    pub threads: Option<ThreadCount>,
    pub since_boot: Duration,
}

/// Where to look for the step.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub stepd: Pid,
    pub cgroup: Option<Cgroup>,
    /// The processes known so far, with the start times that tell them from later ones of the same id.
    pub known: BTreeMap<Pid, Option<u64>>,
}

impl Target {
    /// Parents are read before their children: a child that is reaped in between is then missed
    /// once, where the other order would count it twice.
    pub fn read(&self) -> Reading {
        let reaped = self.reaped();
        let stepd_io = StepdIo::read(self.stepd);
        let processes = self.processes();
        let (cgroup, since_boot) = (self.read_cgroup(), os::time_since_boot());
        Reading { reaped, stepd_io, processes, cgroup, since_boot, ..Reading::default() }
    }

    /// A reading that also says what the step holds now.
    pub fn sample(&self, watch: Option<&PeakWatch>) -> Reading {
        let (node, recent_peak) = (NodeMemory::read(), watch.and_then(PeakWatch::take));
        let mut reading = self.read();
        let memory = match &mut reading.cgroup.memory {
            Some(memory) => {
                memory.recent_peak = recent_peak;
                Some(memory.needed)
            }
            None => count_shared_pages_once(&reading.processes),
        };
        Reading { memory, huge_pages: count_huge_pages_once(&reading.processes), node, ..reading }
    }

    /// For when the step's processes, and slurmstepd's own I/O threads, are gone.
    pub fn read_remains(&self) -> Reading {
        Reading { reaped: self.reaped(), cgroup: self.read_cgroup(), ..Reading::default() }
    }

    /// Under `contain_spank` some hooks run in a clone, whose children are not slurmstepd's.
    fn reaped(&self) -> Option<ChildrenUsage> {
        (std::process::id() == self.stepd).then(os::children_usage)
    }

    fn read_cgroup(&self) -> CgroupReading {
        self.cgroup.as_ref().map(Cgroup::read).unwrap_or_default()
    }

    fn processes(&self) -> BTreeMap<Pid, Process> {
        let members: BTreeSet<Pid> = self.cgroup.iter().flat_map(Cgroup::members).collect();
        let mut waiting: BTreeSet<Pid> = members.iter().chain(self.known.keys()).copied().collect();
        // Cgroup v1 may list slurmstepd, and its clones, among the step's processes.
        let mut tried = BTreeSet::from([self.stepd, std::process::id()]);
        let mut found = BTreeMap::new();
        while let Some(pid) = waiting.pop_first() {
            let Some(process) = tried.insert(pid).then(|| Process::read(pid)).flatten() else { continue };
            let is_successor =
                self.known.get(&pid).copied().flatten().is_some_and(|old| old != process.started);
            if is_successor && !members.contains(&pid) {
                continue;
            }
            if self.cgroup.is_none() {
                waiting.extend(children(pid, process.threads));
            }
            found.insert(pid, process);
        }
        // Ids wrap around, so a parent may have been read after all.
        found.retain(|pid, process| process.parent < *pid || process::exists(*pid));
        found
    }
}
