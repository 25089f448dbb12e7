//! The cgroup's counters that go into the record as they are read.

use std::{path::Path, time::Duration};

use sledger_record::{Millis, Usage};

use super::{Cgroup, with_subgroups};
use crate::probe::{file, millis};

/// Every field of `Usage` must be named, so a new one does not compile until it has a place here.
macro_rules! counters {
    ($($counter:ident: $probe:expr,)+ ; $($other:ident),+ $(,)?) => {
        pub(super) fn read(cgroup: &Cgroup) -> Usage {
            Usage { $($counter: ($probe)(cgroup),)+ $($other: None,)+ }
        }

        /// A counter never falls, but a late reading may find its group gone.
        pub fn keep_highest(kept: &mut Usage, read: &Usage) {
            $(kept.$counter = kept.$counter.max(read.$counter);)+
        }
    };
}

counters! {
    oom_kills: oom_kills,
    cpu_stall: |cgroup| stall(cgroup, "cpu"),
    memory_stall: |cgroup| stall(cgroup, "memory"),
    io_stall: |cgroup| stall(cgroup, "io"),
    ;
    // `Tally` works these out from several sources.
    cpu, system_cpu, cpu_method, read_bytes, write_bytes, read_ops, write_ops, io_method,
    peak_memory, peak_memory_with_cache, memory_method, memory_doubt, cpu_energy,
    runnable, one_thread, blocked, storage_read_bytes, storage_write_bytes, storage_read_ops, storage_write_ops,
    storage_method, peak_swap,
    // The reporter takes these from all nodes' records, or from sacct.
    peak_node_memory, energy_joules, gpu_permille, gpu_peak_memory, gpu_energy_joules, gpu_method,
}

fn oom_kills(cgroup: &Cgroup) -> Option<u64> {
    let kills = |path: &Path| file::field(&file::read(path)?, "oom_kill");
    match cgroup {
        Cgroup::V2(user) => kills(&user.join("memory.events")),
        // Version 1 counts a kill only in the victim's own group.
        Cgroup::V1 { memory, .. } => {
            let groups = with_subgroups(memory);
            groups
                .iter()
                .filter_map(|group| kills(&group.join("memory.oom_control")))
                .reduce(u64::saturating_add)
        }
    }
}

/// The first line, `some`, is the time in which at least one process waited.
pub fn stall(cgroup: &Cgroup, resource: &str) -> Option<Millis> {
    let Cgroup::V2(user) = cgroup else { return None };
    let pressure = file::read(user.join(format!("{resource}.pressure")))?;
    let micros = pressure.lines().next()?.rsplit_once("total=")?.1.parse().ok()?;
    Some(millis(Duration::from_micros(micros)))
}
