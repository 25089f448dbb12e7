//! What the step's threads are doing at one moment.

use std::collections::BTreeMap;

use super::{Pid, Process, displaced::Displaced, file, process::thread_ids};
use crate::os;

/// Each sample reads the files of this many threads, on average. A step with more is counted less often.
const FILES_A_SAMPLE: u64 = 32;

/// A step with more is not counted at all, since one count would delay the samples of its memory.
const MOST_THREADS: u64 = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ThreadCount {
    /// They run, or wait for a CPU.
    pub runnable: u64,
    /// They sleep uninterruptibly, which is how the kernel waits for a disk or a file server.
    pub blocked: u64,
}

#[derive(Default)]
pub struct ThreadCounter {
    /// The files that earlier samples have left unread.
    saved: u64,
    displaced: Displaced,
}

impl ThreadCounter {
    /// `None` if this sample cannot afford it.
    pub fn count(&mut self, processes: &BTreeMap<Pid, Process>) -> Option<ThreadCount> {
        let files: u64 =
            processes.values().map(|process| process.threads).filter(|threads| *threads > 1).sum();
        self.saved = (self.saved + FILES_A_SAMPLE).min(MOST_THREADS).min(files.max(FILES_A_SAMPLE));
        self.saved = self.saved.checked_sub(files)?;
        let (mut count, our_cpu, now) = (ThreadCount::default(), os::current_cpu(), os::time_since_boot());
        let mut add = |id: (Pid, Pid), thread: &Process| {
            let seen = ThreadCount { runnable: thread.is_runnable.into(), blocked: thread.is_blocked.into() };
            let is_on_our_cpu = our_cpu.is_some() && thread.last_cpu == our_cpu;
            let state = self.displaced.correct(id, (seen, is_on_our_cpu), now);
            count.runnable += state.runnable;
            count.blocked += state.blocked;
        };
        for (&pid, process) in processes {
            let read =
                |id| Some((id, Process::parse_stat(&file::read(format!("/proc/{pid}/task/{id}/stat"))?)?));
            match process.threads {
                0 | 1 => add((pid, pid), process),
                _ => thread_ids(pid).into_iter().filter_map(read).for_each(|(id, it)| add((pid, id), &it)),
            }
        }
        Some(count)
    }
}
