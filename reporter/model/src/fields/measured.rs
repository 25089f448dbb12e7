//! The table of measured fields: one entry for each member of [`Usage`]. A member without one does not compile.
//!
//! An entry gives the field of runs, steps and nodes, how the figure adds up over nodes and steps, and which
//! other figures it must share a source with.

use std::ops::Add;

use sledger_record::{NodeRecord, StepRecord, Usage};

use super::sacct;
use crate::{
    run::Run,
    table::{Field, Read},
};

macro_rules! measured {
    ($($member:ident: $adds:ident, $source:ident, $kind:ident, $name:literal, $title:literal, $help:literal $(.$alias:ident $its:tt)*;)*) => {
        fn declared<R: Measured>() -> Vec<Field<R>> {
            vec![$(
                Field::new($name, $title, Read::$kind(|row: &R| row.usage().$member.map(Into::into)), $help)$(.$alias $its)*,
            )*]
        }

        /// Two nodes' or two steps' use together. The figures that are added up `apart` are left unknown.
        pub fn together(a: &Usage, b: &Usage) -> Usage {
            Usage { $($member: $adds(a.$member, b.$member),)* }
        }

        /// Fills the gaps in `top` from a source that is less believed.
        pub fn fill(top: &mut Usage, under: &Usage) {
            let may_fill = Source::ALL.map(|source| source.may_fill(top, under));
            $(if may_fill[Source::$source as usize] {
                top.$member = top.$member.or(under.$member);
            })*
        }
    };
}

// member: adds up, source, type, name, title, help, and sacct's names
measured! {
    cpu: sum, Cpu, Millis, "cpu_used_s", "CPU USED", "CPU time used, user and system together".alias("TotalCPU");
    system_cpu: sum, Cpu, Millis, "cpu_system_s", "SYSTEM CPU", "CPU time in the kernel".alias("SystemCPU");
    peak_memory: apart, Memory, Bytes, "peak_mem_bytes", "PEAK MEM", "Most memory in use at once, over all nodes".alias("MaxRSS");
    peak_node_memory: apart, Memory, Bytes, "peak_node_mem_bytes", "NODE PEAK", "Most memory in use on one node";
    peak_memory_with_cache: apart, Any, Bytes, "peak_mem_with_cache_bytes", "WITH CACHE", "Peak memory with the file cache";
    oom_kills: count, Any, LargeCount, "oom_kills", "OOM KILLS", "Processes killed for lack of memory";
    read_bytes: sum, Io, Bytes, "read_bytes", "READ", "Data read"
        .alias_as("MaxDiskRead", |row| sacct::disk(row.usage().read_bytes));
    write_bytes: sum, Io, Bytes, "write_bytes", "WRITTEN", "Data written"
        .alias_as("MaxDiskWrite", |row| sacct::disk(row.usage().write_bytes));
    read_ops: count, Io, LargeCount, "read_ops", "READS", "Calls to read";
    write_ops: count, Io, LargeCount, "write_ops", "WRITES", "Calls to write";
    cpu_stall: sum, Any, Millis, "cpu_stall_s", "CPU STALL", "Time in which some process waited for a CPU";
    memory_stall: sum, Any, Millis, "mem_stall_s", "MEM STALL", "Time in which some process waited for memory";
    io_stall: sum, Any, Millis, "io_stall_s", "I/O STALL", "Time in which some process waited for I/O";
    energy_joules: apart, Any, Joules, "energy_j", "ENERGY J", "The nodes' energy, where Slurm gathers it"
        .alias_as("ConsumedEnergy", |row| sacct::energy(row.usage().energy_joules)).alias("ConsumedEnergyRaw");
    gpu_permille: apart, Gpu, Permille, "gpu_utilization", "GPU%", "Share of the GPUs' time in which they were busy";
    gpu_peak_memory: apart, Gpu, Bytes, "gpu_peak_mem_bytes", "GPU PEAK", "Peak memory, over all GPUs";
    gpu_energy_joules: apart, Gpu, Joules, "gpu_energy_j", "GPU ENERGY J", "The GPUs' energy";
    cpu_method: least, Cpu, Word, "cpu_method", "CPU METHOD", "How CPU time was measured";
    memory_method: least, Memory, Word, "mem_method", "MEM METHOD", "How memory was measured";
    io_method: least, Io, Word, "io_method", "I/O METHOD", "How I/O was measured";
    gpu_method: least, Gpu, Word, "gpu_method", "GPU METHOD", "How the GPUs were measured";
    memory_doubt: most, Memory, Bytes, "mem_doubt_bytes", "MEM DOUBT", "How much a spike between samples may have added on a node";
    cpu_energy: sum, Any, Joules, "cpu_energy_j", "CPU ENERGY J", "Its share of the processors' energy, by CPU time";
    runnable: sum, Any, Millis, "runnable_s", "RUNNABLE", "Time in which its threads ran or waited for a CPU, added up over them";
    one_thread: sum, Any, Millis, "one_thread_s", "ONE THREAD", "Time in which exactly one thread of a step did";
    blocked: sum, Any, Millis, "blocked_s", "BLOCKED", "Time in which more of a step's threads waited for I/O than could run";
    peak_swap: most, Any, Bytes, "peak_swap_bytes", "SWAP", "Most memory in swap, of one step on one node";
    storage_read_bytes: sum, Storage, Bytes, "storage_read_bytes", "FROM STORAGE", "Data that came from disks and file servers";
    storage_write_bytes: sum, Storage, Bytes, "storage_write_bytes", "TO STORAGE", "Data that went to them";
    storage_read_ops: count, Storage, LargeCount, "storage_read_ops", "STORAGE READS", "Requests to read that they got";
    storage_write_ops: count, Storage, LargeCount, "storage_write_ops", "STORAGE WRITES", "Requests to write that they got";
    storage_method: most, Storage, Word, "storage_method", "STORAGE METHOD", "How its use of storage was measured";
}

pub fn fields<R: Measured>() -> Vec<Field<R>> {
    let user_cpu = Read::Millis(|row: &R| row.usage().user_cpu());
    let mut fields = declared();
    fields.insert(
        1,
        Field::new("cpu_user_s", "USER CPU", user_cpu, "CPU time outside the kernel").alias("UserCPU"),
    );
    fields
}

/// Figures that share a method come from one source, so that each stays under its true method.
#[derive(Clone, Copy)]
enum Source {
    Cpu,
    Memory,
    Io,
    Gpu,
    Storage,
    Any,
}

impl Source {
    const ALL: [Self; 6] = [Self::Cpu, Self::Memory, Self::Io, Self::Gpu, Self::Storage, Self::Any];

    fn may_fill(self, top: &Usage, under: &Usage) -> bool {
        match self {
            Self::Cpu => top.cpu.is_none(),
            Self::Memory => top.peak_memory.is_none(),
            Self::Io => top.io_method.is_none() || top.io_method == under.io_method,
            Self::Gpu => top.gpu_method.is_none() || top.gpu_method == under.gpu_method,
            Self::Storage => top.storage_method.is_none(),
            Self::Any => true,
        }
    }
}

fn of_known<T>(a: Option<T>, b: Option<T>, join: fn(T, T) -> T) -> Option<T> {
    a.into_iter().chain(b).reduce(join)
}

fn sum<T: Add<Output = T>>(a: Option<T>, b: Option<T>) -> Option<T> {
    of_known(a, b, T::add)
}

fn count(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    of_known(a, b, u64::saturating_add)
}

fn least<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
    of_known(a, b, T::min)
}

fn most<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
    of_known(a, b, T::max)
}

/// Peaks and shared devices depend on what ran at the same time, which `merge` works out.
fn apart<T>(_: Option<T>, _: Option<T>) -> Option<T> {
    None
}

pub trait Measured {
    fn usage(&self) -> &Usage;
}

macro_rules! has_usage {
    ($($type:ty),*) => {
        $(impl Measured for $type {
            fn usage(&self) -> &Usage {
                &self.usage
            }
        })*
    };
}

has_usage!(Run, StepRecord, NodeRecord);
