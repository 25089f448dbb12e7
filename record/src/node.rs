//! What the SPANK plugin measured for one step on one node.

use std::ops::Range;

use minicbor::{Decode, Encode};

use crate::{Bytes, Live, Method, Millis, Seconds, Series, StepId, Text, Timeline, Timestamp, Usage};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct NodeRecord {
    #[n(0)]
    pub cluster: Option<Text>,
    /// The job's raw id.
    #[n(1)]
    pub job: u32,
    /// From the job's environment, which a user can set: times decide which run this belongs to.
    #[n(2)]
    pub restarts: Option<u32>,
    #[n(3)]
    pub uid: u32,
    #[n(4)]
    pub step: StepId,
    #[n(5)]
    pub node: Text,
    /// Milliseconds since 1970, by the node's clock.
    #[n(6)]
    pub start_ms: i64,
    #[n(7)]
    pub end_ms: i64,
    /// The step's tasks on this node.
    #[n(8)]
    pub tasks: Option<u32>,
    #[n(9)]
    pub usage: Usage,
    /// The name of `uid`. The reporter fills it in, since a plugin looks up no names.
    #[n(10)]
    pub user: Option<Text>,
    /// How many nodes the step ran on, and so how many records like this one are due.
    #[n(11)]
    pub step_nodes: Option<u32>,
    /// Left out for a step of a second or less.
    #[n(12)]
    pub timeline: Option<Timeline>,
    /// The GPUs that the step held. Steps may hold the same one, so `usage` has no GPU figures.
    #[n(13)]
    pub gpus: Option<Vec<GpuRecord>>,
    /// Of the first task here that did not succeed, as `wait` gives it.
    #[n(15)]
    pub wait_status: Option<u32>,
    /// Present in a snapshot, whose figures reach to `end_ms`. A later one or the final record replaces it.
    #[n(14)]
    pub live: Option<Live>,
    /// How many cores the job holds on this node.
    #[n(16)]
    pub cores: Option<u32>,
    /// Those that took the most CPU time or memory. What is left of `usage.cpu` is that of all others.
    #[n(17)]
    pub programs: Option<Vec<ProgramRecord>>,
    /// In order of time.
    #[n(18)]
    pub stalls: Option<Vec<Stall>>,
    /// The record as it came, if a newer version wrote it with fields that this one does not know.
    #[cbor(skip)]
    pub original: Option<Box<[u8]>>,
}

/// All of a step's processes of one name. Times count from the step's start.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct ProgramRecord {
    /// As the kernel has it: at most 15 bytes, which a process may choose itself.
    #[n(0)]
    pub name: Text,
    #[n(1)]
    pub cpu: Millis,
    #[n(2)]
    pub peak_memory: Bytes,
    #[n(3)]
    pub from: Seconds,
    #[n(4)]
    pub until: Seconds,
}

/// A stretch of time in which a step waited for I/O. Times count from the step's start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Stall {
    #[n(0)]
    pub from: Seconds,
    #[n(1)]
    pub until: Seconds,
    /// Less than its length where several stretches were joined to save room.
    #[n(2)]
    pub stalled: Seconds,
}

/// One GPU, or one part of it, while a step held it. A figure is absent if the driver does not have it for that part.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct GpuRecord {
    /// Slurm's number for it on this node.
    #[n(0)]
    pub index: u32,
    /// How much of the step's life the readings of `busy` cover.
    #[n(1)]
    pub watched: Option<Millis>,
    /// The part of `watched` in which a kernel ran.
    #[n(2)]
    pub busy: Option<Millis>,
    #[n(3)]
    pub peak_memory: Option<Bytes>,
    #[n(4)]
    pub energy_joules: Option<u64>,
    /// Busy microseconds a second.
    #[n(5)]
    pub timeline: Option<Series>,
    /// In a snapshot: how busy it was since the one before, in thousandths.
    #[n(6)]
    pub recent_permille: Option<u16>,
    /// Of a MIG slice, or of each one of the step's shards: its part of a card, of [`Self::WHOLE_CARD`].
    #[n(7)]
    pub part: Option<u32>,
    /// Absent for NVML.
    #[n(8)]
    pub method: Option<Method>,
    /// Time in which heat or the power supply slowed its clock.
    #[n(9)]
    pub throttled: Option<Millis>,
    /// Time in which its power limit did, as it does for most cards under full load.
    #[n(10)]
    pub power_capped: Option<Millis>,
    /// Means over time, in thousandths: how busy its multiprocessors, its tensor cores and its memory were.
    #[n(11)]
    pub sm_permille: Option<u16>,
    #[n(12)]
    pub tensor_permille: Option<u16>,
    #[n(13)]
    pub memory_permille: Option<u16>,
    /// For how long, since it last did any work, it has read as fully busy with an idle memory and at low power.
    #[n(14)]
    pub spinning: Option<Millis>,
    /// The first few different Xid errors that NVIDIA's driver reported for it.
    #[n(15)]
    pub xids: Option<Vec<u16>>,
}

impl GpuRecord {
    pub const WHOLE_CARD: u32 = 1_000_000_000;
}

impl NodeRecord {
    /// In milliseconds, and never empty.
    pub fn life(&self) -> Range<i64> {
        self.start_ms..self.end_ms.max(self.start_ms.saturating_add(1))
    }

    /// Of a time that counts from the step's start.
    pub fn moment(&self, after: Seconds) -> Timestamp {
        (self.start() + after).min(Timestamp(self.end().0.saturating_add(1)))
    }

    /// In bytes, without a frame.
    pub fn size(&self) -> usize {
        minicbor::to_vec(self).map_or(0, |bytes| bytes.len())
    }

    pub fn start(&self) -> Timestamp {
        Timestamp(self.start_ms.div_euclid(1000))
    }

    pub fn is_snapshot(&self) -> bool {
        self.live.is_some()
    }

    /// The start by the store's clock where a snapshot tells it, and else by the node's.
    pub fn likely_start(&self) -> Timestamp {
        let by_store =
            |live: &Live| live.taken_ms.saturating_sub_unsigned(self.end_ms.abs_diff(self.start_ms));
        Timestamp(self.live.as_ref().map_or(self.start_ms, by_store).div_euclid(1000))
    }

    pub fn end(&self) -> Timestamp {
        Timestamp(self.end_ms.div_euclid(1000))
    }
}
