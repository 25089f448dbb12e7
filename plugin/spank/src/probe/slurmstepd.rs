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
    const MOST_TRIES: u32 = 4;

    /// Output that slurmstepd relays while this is read would be taken off the tasks' count, so it is then read again.
    /// The total comes first, so that it can never be added to theirs.
    pub fn read(stepd: Pid) -> Option<Self> {
        let read_total = || Io::read(format!("/proc/{stepd}/io"));
        let of_thread = |thread| Some((thread, Io::read(format!("/proc/{stepd}/task/{thread}/io"))?));
        let (mut total, mut tries) = (read_total()?, 1);
        loop {
            let threads = thread_ids(stepd).into_iter().filter_map(of_thread).collect();
            let afterwards = read_total()?;
            if afterwards.write_bytes == total.write_bytes || tries == Self::MOST_TRIES {
                return Some(Self { total, threads });
            }
            (total, tries) = (afterwards, tries + 1);
        }
    }
}

/// A task starts as a copy of slurmstepd, so its peak resident size is never much below this.
pub fn stepd_peak_memory(stepd: Pid) -> u64 {
    file::read(format!("/proc/{stepd}/status")).and_then(|text| file::kib_field(&text, "VmHWM:")).unwrap_or(0)
}
