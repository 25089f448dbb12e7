//! Adds up the memory of processes where no cgroup does, without counting a shared page twice.
//!
//! The kernel splits shared pages fairly in `smaps_rollup`, but walks every page to do so. So only
//! the processes that may share much are asked.

use std::collections::{BTreeMap, BTreeSet};

use super::{Pid, Process, file};

/// Sharing less than this is not worth the walk.
const NOTABLE: u64 = 1 << 20;

/// `None` if a process left meanwhile, since its share then passed to others that were read later.
pub fn count_shared_pages_once(processes: &BTreeMap<Pid, Process>) -> Option<u64> {
    let mut sharers = BTreeSet::new();
    let mut counted = BTreeMap::new();
    for (pid, process) in processes {
        let forked_from = processes.get(&process.parent).filter(|_| process.is_fork);
        // During `vfork` the child has no memory but its parent's.
        if forked_from
            .is_some_and(|parent| parent.is_blocked && parent.address_space == process.address_space)
        {
            continue;
        }
        if process.is_fork && process.memory > NOTABLE {
            sharers.extend([*pid, process.parent]);
        } else if process.shared_memory > NOTABLE.max(process.memory / 50) && processes.len() > 1 {
            sharers.insert(*pid);
        }
        counted.insert(*pid, process.memory);
    }
    sharers.retain(|pid| counted.contains_key(pid));
    for pid in &sharers {
        counted.insert(*pid, fair_share(*pid, &processes[pid])?);
    }
    let is_unchanged = |pid: &Pid| {
        Process::read_stat(*pid)
            .is_some_and(|now| now.address_space > 0 && now.is_fork == processes[pid].is_fork)
    };
    sharers.iter().all(is_unchanged).then(|| counted.values().sum())
}

fn fair_share(pid: Pid, process: &Process) -> Option<u64> {
    let rollup = file::read(format!("/proc/{pid}/smaps_rollup"))?;
    let size = |name| file::kib_field(&rollup, name);
    // Before Linux 5.3 there is only the total, mapped files included.
    let share = size("Pss_Anon:").zip(size("Pss_Shmem:")).map(|(anonymous, shared)| anonymous + shared);
    Some((share.or(size("Pss:"))? + size("SwapPss:").unwrap_or(0)).min(process.memory))
}

/// The kernel does not split shared huge pages, so the most that any one process shares stands for all of those.
/// `None` if a process mapped more meanwhile, since a page may then have been read as private and as shared.
pub fn count_huge_pages_once(processes: &BTreeMap<Pid, Process>) -> Option<u64> {
    let holders = Vec::from_iter(processes.iter().filter(|(_, process)| process.huge_pages > 0));
    if let [(_, only)] = holders[..] {
        return Some(only.huge_pages);
    }
    let (mut private, mut shared) = (0, 0);
    for (pid, _) in &holders {
        let rollup = file::read(format!("/proc/{pid}/smaps_rollup"))?;
        private += file::kib_field(&rollup, "Private_Hugetlb:")?;
        shared = file::kib_field(&rollup, "Shared_Hugetlb:")?.max(shared);
    }
    let is_unchanged = |(pid, before): (&Pid, &Process)| {
        Process::read(*pid).is_some_and(|now| now.huge_pages == before.huge_pages)
    };
    holders.into_iter().all(is_unchanged).then_some(private + shared)
}
