//! What a job, a step or a step on one node really used, and how each figure was obtained.

use minicbor::{Decode, Encode};

use crate::{Bytes, Millijoules, Millis};

/// The fields that most records have come first: absent ones at the end take no space.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Usage {
    /// User and system time together.
    #[n(0)]
    pub cpu: Option<Millis>,
    /// The part of `cpu` spent in the kernel.
    #[n(1)]
    pub system_cpu: Option<Millis>,
    #[n(2)]
    pub cpu_method: Option<Method>,
    /// Over all nodes.
    #[n(3)]
    pub peak_memory: Option<Bytes>,
    /// On the fullest node.
    #[n(4)]
    pub peak_node_memory: Option<Bytes>,
    #[n(5)]
    pub memory_method: Option<Method>,
    #[n(6)]
    pub read_bytes: Option<Bytes>,
    #[n(7)]
    pub write_bytes: Option<Bytes>,
    #[n(8)]
    pub io_method: Option<Method>,
    /// Mean over the GPUs and over time, in thousandths.
    #[n(9)]
    pub gpu_permille: Option<u16>,
    /// Over all GPUs.
    #[n(10)]
    pub gpu_peak_memory: Option<Bytes>,
    #[n(11)]
    pub gpu_method: Option<Method>,
    /// The nodes' energy, where Slurm gathers it.
    #[n(12)]
    pub energy_joules: Option<u64>,
    #[n(13)]
    pub read_ops: Option<u64>,
    #[n(14)]
    pub write_ops: Option<u64>,
    #[n(15)]
    pub peak_memory_with_cache: Option<Bytes>,
    #[n(16)]
    pub oom_kills: Option<u64>,
    /// Time in which some process waited for a CPU.
    #[n(17)]
    pub cpu_stall: Option<Millis>,
    #[n(18)]
    pub memory_stall: Option<Millis>,
    #[n(19)]
    pub io_stall: Option<Millis>,
    #[n(20)]
    pub gpu_energy_joules: Option<u64>,
    /// How much higher a node's peak may have been between two samples, where there is reason to think so.
    #[n(21)]
    pub memory_doubt: Option<Bytes>,
    /// The processors' energy, in proportion to the CPU time among all that ran on the node.
    #[n(22)]
    pub cpu_energy: Option<Millijoules>,
    /// The time for which its threads ran or waited for a CPU, added up over them.
    #[n(23)]
    pub runnable: Option<Millis>,
    /// Time in which exactly one thread did.
    #[n(24)]
    pub one_thread: Option<Millis>,
    /// Time in which more threads slept uninterruptibly, as they do for a disk or a file server, than could run.
    #[n(25)]
    pub blocked: Option<Millis>,
    #[n(26)]
    pub peak_swap: Option<Bytes>,
    /// What came from disks and file servers, and so not from the cache or a pipe.
    #[n(27)]
    pub storage_read_bytes: Option<Bytes>,
    #[n(28)]
    pub storage_write_bytes: Option<Bytes>,
    /// The requests that those got for it.
    #[n(29)]
    pub storage_read_ops: Option<u64>,
    #[n(30)]
    pub storage_write_ops: Option<u64>,
    #[n(31)]
    pub storage_method: Option<Method>,
}

impl Usage {
    pub fn user_cpu(&self) -> Option<Millis> {
        Some(Millis(self.cpu?.0.saturating_sub(self.system_cpu?.0)))
    }

    pub fn gpu_utilization(&self) -> Option<f64> {
        self.gpu_permille.map(|permille| f64::from(permille) / 1000.0)
    }
}

/// How a figure was obtained, from the least exact to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(index_only)]
pub enum Method {
    /// sacct's largest task, times the number of tasks.
    #[n(0)]
    SacctMax,
    /// sacct's average task, times the number of tasks.
    #[n(1)]
    SacctAverage,
    /// sacct's total over tasks.
    #[n(2)]
    SacctTotal,
    #[n(3)]
    Rusage,
    #[n(4)]
    ProcessSamples,
    #[n(5)]
    ProcIo,
    #[n(6)]
    CgroupV1,
    #[n(7)]
    CgroupSamples,
    #[n(8)]
    CgroupV2,
    #[n(9)]
    Nvml,
    /// AMD's driver.
    #[n(10)]
    Sysfs,
    /// Those of the node's disks and file systems, which agreed with the step's own count of bytes.
    #[n(11)]
    NodeCounters,
}

impl From<Method> for &'static str {
    fn from(method: Method) -> Self {
        method.describe()
    }
}

impl Method {
    pub fn is_from_sacct(self) -> bool {
        self <= Self::SacctTotal
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::SacctMax => "sacct, largest task × tasks",
            Self::SacctAverage => "sacct, average task × tasks",
            Self::SacctTotal => "sacct",
            Self::Rusage => "getrusage",
            Self::ProcessSamples => "sampled from /proc",
            Self::ProcIo => "/proc/PID/io",
            Self::CgroupV1 => "cgroup v1",
            Self::CgroupSamples => "sampled from cgroup v2",
            Self::CgroupV2 => "cgroup v2",
            Self::Nvml => "NVML",
            Self::Sysfs => "amdgpu in sysfs",
            Self::NodeCounters => "the node's counters",
        }
    }
}
