//! One process, as `/proc` shows it.

use std::{fs, path::Path, time::Duration};

use sledger_record::Text;

use super::{Cpu, Io, file};
use crate::os;

pub type Pid = u32;

/// `PF_FORKNOEXEC` among the kernel's process flags.
const FORKED_WITHOUT_EXEC: u64 = 0x40;

/// CPU time and I/O include the children that the process has waited for. Sizes are in bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Process {
    pub name: Text,
    pub parent: Pid,
    /// In clock ticks since boot.
    pub started: u64,
    pub threads: u64,
    /// It has not run `exec`, so it may share pages with its parent.
    pub is_fork: bool,
    /// It sleeps uninterruptibly, as a parent does during `vfork`.
    pub is_blocked: bool,
    /// It runs, or waits for a CPU. Like `is_blocked`, this is of its first thread.
    pub is_runnable: bool,
    pub last_cpu: Option<u64>,
    /// Zero once it has begun to exit.
    pub address_space: u64,
    pub cpu: Cpu,
    /// Without its children.
    pub own_cpu: Duration,
    pub io: Io,
    /// The page faults of the children that it has waited for, which grow with each.
    pub faults_of_children: u64,
    /// Anonymous and shared memory, resident or in swap.
    pub memory: u64,
    /// From hugetlbfs, which is no part of `memory`.
    pub huge_pages: u64,
    /// The part of `memory` that is shared memory.
    pub shared_memory: u64,
    /// The part of `memory` that is in swap.
    pub swapped: u64,
    pub mapped_files: u64,
    /// The kernel's own peak of `mapped_files` and the resident `memory` together.
    pub peak_resident: u64,
}

impl Process {
    pub fn read(pid: Pid) -> Option<Self> {
        let process = Self::read_stat(pid)?;
        let status = file::read(format!("/proc/{pid}/status"))?;
        // A zombie has no memory, and no lines about it.
        let size = |name| file::kib_field(&status, name).unwrap_or(0);
        Some(Self {
            io: Io::read(format!("/proc/{pid}/io")).unwrap_or_default(),
            memory: size("RssAnon:") + size("RssShmem:") + size("VmSwap:"),
            huge_pages: size("HugetlbPages:"),
            shared_memory: size("RssShmem:"),
            swapped: size("VmSwap:"),
            mapped_files: size("RssFile:"),
            peak_resident: size("VmHWM:"),
            ..process
        })
    }

    /// Without the I/O and the resident sizes.
    pub(super) fn read_stat(pid: Pid) -> Option<Self> {
        Self::parse_stat(&file::read(format!("/proc/{pid}/stat"))?)
    }

    pub(super) fn parse_stat(stat: &str) -> Option<Self> {
        // The name comes second, in brackets, and may itself hold brackets and spaces.
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
        let words: Vec<&str> = rest.split_whitespace().collect();
        // Numbered as in proc_pid_stat(5).
        let field = |number: usize| words.get(number - 3)?.parse::<u64>().ok();
        let time = |own, children| Some(os::clock_tick().mul_f64((field(own)? + field(children)?) as f64));
        let (user, system) = (time(14, 16)?, time(15, 17)?);
        Some(Self {
            name: name.into(),
            parent: field(4)?.try_into().ok()?,
            started: field(22)?,
            threads: field(20)?,
            faults_of_children: field(11)?,
            is_fork: field(9)? & FORKED_WITHOUT_EXEC != 0,
            is_blocked: words[0] == "D",
            is_runnable: words[0] == "R",
            last_cpu: field(39),
            own_cpu: time(14, 15)?,
            address_space: field(23)?,
            cpu: Cpu { total: user + system, system },
            ..Self::default()
        })
    }
}

/// Its name, and its resident anonymous memory. This costs a third of [`Process::read`].
pub fn name_and_size(pid: Pid) -> Option<(Text, u64)> {
    let (name, pages) = (file::read(format!("/proc/{pid}/comm"))?, file::read(format!("/proc/{pid}/statm"))?);
    let mut pages = pages.split(' ').skip(1).map(|count| count.parse::<u64>().ok());
    let (resident, of_files) = (pages.next()??, pages.next()??);
    Some((name.strip_suffix('\n')?.into(), resident.saturating_sub(of_files).saturating_mul(os::page_size())))
}

pub(super) fn exists(pid: Pid) -> bool {
    Path::new(&format!("/proc/{pid}")).exists()
}

pub(super) fn thread_ids(pid: Pid) -> Vec<Pid> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// The kernel lists a child under the thread that made it.
pub fn children(pid: Pid, threads: u64) -> Vec<Pid> {
    let threads = if threads > 1 { thread_ids(pid) } else { vec![pid] };
    threads.iter().flat_map(|thread| file::pids(format!("/proc/{pid}/task/{thread}/children"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_other_fields() {
        let stat = "71 (a) R 9 (b) D 70 71 7 0 -1 4194368 90 6 0 0 100 20 300 40 20 0 3 0 5555 8192 2 99\n";
        let cpu = Cpu { total: Duration::from_millis(4600), system: Duration::from_millis(600) };
        let expected = Process {
            name: "a) R 9 (b".into(),
            own_cpu: Duration::from_millis(1200),
            parent: 70,
            started: 5555,
            threads: 3,
            faults_of_children: 6,
            is_fork: true,
            is_blocked: true,
            address_space: 8192,
            cpu,
            ..Process::default()
        };
        assert_eq!(Process::parse_stat(stat), Some(expected));
        assert_eq!(Process::parse_stat("71 (cut off) S 70"), None);
    }
}
