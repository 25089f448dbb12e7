//! slurmstepd itself. The kernel adds a reaped task's I/O to it, which is the only trace of a short task.

use std::collections::BTreeMap;

use super::{Io, Pid, file, process::thread_ids};

#[derive(Clone, Debug, Default)]
pub struct StepdIo {
    /// Its threads, live and ended, and the children that it has reaped.
    pub total: Io,
    pub threads: BTreeMap<Pid, Io>,
}

impl StepdIo {
    /// The total comes first, so that what the threads do meanwhile is not taken for a task's.
    pub fn read(stepd: Pid) -> Option<Self> {
        let total = Io::read(format!("/proc/{stepd}/io"))?;
        let of_thread = |thread| Some((thread, Io::read(format!("/proc/{stepd}/task/{thread}/io"))?));
        Some(Self { total, threads: thread_ids(stepd).into_iter().filter_map(of_thread).collect() })
    }
}

/// A task starts as a copy of slurmstepd, so its peak resident size is never much below this.
pub fn stepd_peak_memory(stepd: Pid) -> u64 {
    file::read(format!("/proc/{stepd}/status")).and_then(|text| file::kib_field(&text, "VmHWM:")).unwrap_or(0)
}
