//! How much memory the process may use, and how much of it the groups of one question have taken.

use std::{
    fs,
    path::Path,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering},
    },
};

use anyhow::{Result, ensure};
use nix::sys::resource::{Resource, getrlimit};
use sledger_model::grouping::TooManyGroups;

/// In bytes: the least of the host's memory, the limits of the process's cgroups, and `ulimit -v` and `-d`.
pub fn memory_limit() -> u64 {
    static LIMIT: LazyLock<u64> = LazyLock::new(|| {
        let ulimits =
            [Resource::RLIMIT_AS, Resource::RLIMIT_DATA].map(|limit| Some(getrlimit(limit).ok()?.0));
        ulimits.into_iter().chain([of_host(), of_cgroups()]).flatten().min().unwrap_or(u64::MAX)
    });
    *LIMIT
}

/// For a process that answers one question at a time.
pub fn default_bytes_for_groups() -> u64 {
    memory_limit() / 2
}

fn of_host() -> Option<u64> {
    let all = fs::read_to_string("/proc/meminfo").ok()?;
    let total = all.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
    total.split_whitespace().next()?.parse::<u64>().ok()?.checked_mul(1024)
}

fn of_cgroups() -> Option<u64> {
    let of_line = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        let limit =
            |group| fs::read_to_string(Path::new(root).join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(path).ancestors().filter_map(limit).min()
    };
    fs::read_to_string("/proc/self/cgroup").ok()?.lines().filter_map(of_line).min()
}

/// All threads of one pass over the runs share it. Nothing is given back before the pass ends.
pub struct Allowance {
    most_bytes: u64,
    taken: AtomicU64,
}

impl Allowance {
    pub fn new(most_bytes: u64) -> Self {
        Self { most_bytes, taken: AtomicU64::new(0) }
    }

    /// Raises one holder's part to `needed`.
    pub fn raise(&self, held: &mut usize, needed: usize) -> Result<()> {
        if needed > *held {
            self.taken.fetch_add((needed - *held) as u64, Ordering::Relaxed);
            *held = needed;
        }
        ensure!(!self.is_exceeded(), TooManyGroups);
        Ok(())
    }

    pub fn is_exceeded(&self) -> bool {
        self.taken.load(Ordering::Relaxed) > self.most_bytes
    }
}
