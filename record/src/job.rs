//! What Slurm says about one run of a job. Any field may be unknown, and unknown is never zero.

use minicbor::{Decode, Encode};

use crate::{Bytes, JobId, Seconds, State, StepId, Text, Timestamp, Usage};

/// One witness's account of one run.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct JobRecord {
    #[n(0)]
    pub witness: Witness,
    #[n(1)]
    pub id: JobId,
    /// With the cluster and the id, this names the run: a requeue or a resize gives a new one.
    #[n(2)]
    pub submit: Option<Timestamp>,
    #[n(3)]
    pub association: Association,
    #[n(4)]
    pub request: Request,
    #[n(5)]
    pub outcome: Outcome,
    /// What the witness gives for the job as a whole, apart from its steps.
    #[n(6)]
    pub usage: Usage,
    #[n(7)]
    pub steps: Vec<StepRecord>,
    /// When the queue showed this.
    #[n(8)]
    pub seen: Option<Timestamp>,
    /// How many more steps the witness listed than an import keeps.
    #[n(9)]
    pub steps_left_out: Option<u64>,
    /// Of what slurmdbd said, which it may later correct.
    #[n(10)]
    pub provenance: Option<Provenance>,
    /// The record as it came, if a newer version wrote it with fields that this one does not know.
    #[cbor(skip)]
    pub original: Option<Box<[u8]>>,
}

impl JobRecord {
    pub fn said_ms(&self) -> Option<i64> {
        Some(self.provenance?.said_ms)
    }

    pub fn forget_submit_line(&mut self) {
        if self.request.submit_line.take().is_some() {
            self.original = None;
        }
    }
}

/// When slurmdbd said what a record holds, and which of it may not be slurmdbd's own word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Provenance {
    /// The job has no association, so sacct gave the name that its uid had when it was asked.
    #[n(1)]
    pub name_is_looked_up: Option<bool>,
    /// The end is at midnight, where `sacct --truncate` cuts a run short and keeps its state.
    #[n(2)]
    pub end_may_be_cut: Option<bool>,
    /// We asked sacct ourselves, so the time is sure. A dump may be older than its file.
    #[n(3)]
    pub is_live: Option<bool>,
    /// In milliseconds since 1970. For a dump, when its file was written.
    #[n(0)]
    pub said_ms: i64,
    /// Where a dump has said the same before.
    #[n(4)]
    pub first_said_ms: Option<i64>,
}

/// Where a job record came from. Where two disagree, the later one in this list is believed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(index_only)]
pub enum Witness {
    /// squeue, which is believed before all others while a run goes on. A record of its that has an end
    /// and no state says that Slurm has forgotten the run.
    #[n(6)]
    Queue,
    /// A trace in the Standard Workload Format.
    #[n(5)]
    Swf,
    /// sacct's fixed-width table, which cuts values short.
    #[n(0)]
    SacctTable,
    #[n(1)]
    JobcompLog,
    /// sacct without `--noconvert`, which rounds sizes.
    #[n(2)]
    SacctRounded,
    #[default]
    #[n(3)]
    Sacct,
    #[n(4)]
    Plugin,
}

/// Whose job it was and where it was charged. Many jobs share one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Association {
    #[n(0)]
    pub cluster: Option<Text>,
    #[n(1)]
    pub user: Option<Text>,
    #[n(2)]
    pub uid: Option<u32>,
    #[n(3)]
    pub group: Option<Text>,
    #[n(4)]
    pub gid: Option<u32>,
    #[n(5)]
    pub account: Option<Text>,
    #[n(6)]
    pub partition: Option<Text>,
    #[n(7)]
    pub qos: Option<Text>,
}

/// What is known of a run before it starts.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Request {
    #[n(0)]
    pub name: Option<Text>,
    #[n(1)]
    pub time_limit: Option<TimeLimit>,
    #[n(2)]
    pub resources: Resources,
    /// How often the job had been requeued before this run.
    #[n(3)]
    pub restarts: Option<u32>,
    #[n(4)]
    pub comment: Option<Text>,
    #[n(5)]
    pub work_dir: Option<Text>,
    /// From when no hold, dependency or `--begin` kept the run back: sacct's `Eligible`.
    #[n(6)]
    pub eligible: Option<Timestamp>,
    #[n(7)]
    pub priority: Option<u32>,
    /// Slurm's word for why the run waits, or last waited, such as `Dependency`. Never its `None`.
    #[n(8)]
    pub reason: Option<Text>,
    /// It can hold secrets, so only the owner and admins may see it.
    #[n(9)]
    pub submit_line: Option<Text>,
    /// The batch script, or the command that srun was given.
    #[n(10)]
    pub script_path: Option<Text>,
    /// As Slurm holds it: it may have patterns such as `%j`, and be relative to `work_dir`.
    #[n(11)]
    pub stdout_path: Option<Text>,
    #[n(12)]
    pub wckey: Option<Text>,
    #[n(13)]
    pub constraints: Option<Text>,
    #[n(14)]
    pub reservation: Option<Text>,
    /// Like `stdout_path`. It is empty if the errors go where the output goes.
    #[n(15)]
    pub stderr_path: Option<Text>,
    #[n(16)]
    pub held_by: Option<Box<HeldBy>>,
    #[n(17)]
    pub layout: Option<Box<Layout>>,
}

/// How the options divide a request up. Its totals do not tell.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Layout {
    #[n(0)]
    pub tasks: Option<u32>,
    /// Absent also where the CPUs go by the GPUs.
    #[n(1)]
    pub cpus_per_task: Option<u32>,
    /// Absent if Slurm may spread the tasks as it likes.
    #[n(2)]
    pub tasks_per_node: Option<u32>,
    #[n(3)]
    pub memory_per: Option<MemoryPer>,
    #[n(4)]
    pub is_exclusive: bool,
}

impl From<MemoryPer> for Box<Layout> {
    fn from(unit: MemoryPer) -> Self {
        Self::new(Layout { memory_per: Some(unit), ..Layout::default() })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(index_only)]
pub enum MemoryPer {
    #[n(0)]
    Node,
    #[n(1)]
    Cpu,
    #[n(2)]
    Gpu,
}

/// What squeue last showed to keep a run waiting. It stays when the run starts.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct HeldBy {
    /// Slurm itself never saves `Priority` or `Resources`.
    #[n(0)]
    pub reason: Option<Text>,
    /// The limit that the reason names: `MaxJobsPerUser=2 of QOS normal`.
    #[n(1)]
    pub limit: Option<Text>,
    /// `afterok:12`, also once that has been met.
    #[n(2)]
    pub dependency: Option<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(flat)]
pub enum TimeLimit {
    #[n(0)]
    Limited(#[n(0)] Seconds),
    #[n(1)]
    Unlimited,
}

/// What happened to a run, or has happened so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Outcome {
    #[n(0)]
    pub state: Option<State>,
    /// Absent for a run that never started.
    #[n(1)]
    pub start: Option<Timestamp>,
    #[n(2)]
    pub end: Option<Timestamp>,
    /// Time spent running, without suspension.
    #[n(3)]
    pub elapsed: Option<Seconds>,
    /// Empty for a run that never started.
    #[n(4)]
    pub allocated: Resources,
    #[n(5)]
    pub node_list: Option<Text>,
    #[n(6)]
    pub exit_code: Option<u32>,
    #[n(7)]
    pub signal: Option<u32>,
    #[n(8)]
    pub suspended: Option<Seconds>,
    /// The uid that cancelled the run.
    #[n(9)]
    pub cancelled_by: Option<u32>,
    /// That user's name.
    #[n(10)]
    pub canceller: Option<Text>,
    /// The node whose failure ended the run.
    #[n(11)]
    pub failed_node: Option<Text>,
}

impl Outcome {
    /// A record without a state is taken at its end time's word.
    pub fn is_finished(&self) -> bool {
        self.state.map_or(self.end.is_some(), State::is_finished)
    }
}

/// Totals over all of a job's nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Resources {
    #[n(0)]
    pub cpus: Option<u32>,
    #[n(1)]
    pub nodes: Option<u32>,
    #[n(2)]
    pub memory: Option<Bytes>,
    /// An empty list means that there were none.
    #[n(3)]
    pub gpus: Option<Vec<Gpus>>,
    /// Shares of a GPU (`gres/shard`), which are not among `gpus`.
    #[n(4)]
    pub shards: Option<u32>,
    /// What the partition's TRESBillingWeights make of the rest, without the fraction.
    #[n(5)]
    pub billing: Option<u32>,
    /// The same with its fraction, if it has one. Only the controller knows it.
    #[n(6)]
    pub billing_millionths: Option<u64>,
    /// Every other TRES as Slurm lists it, sorted: `gres/fpga=1,license/matlab=2`.
    #[n(7)]
    pub other_tres: Option<Text>,
}

impl Resources {
    /// In millionths: with the fraction where that is known, else the whole number.
    pub fn exact_billing(&self) -> Option<u64> {
        self.billing_millionths.or_else(|| Some(u64::from(self.billing?) * 1_000_000))
    }

    pub fn gpu_count(&self) -> Option<u32> {
        let gpus = self.gpus.as_ref()?;
        Some(gpus.iter().fold(0, |sum, gpus| gpus.count.saturating_add(sum)))
    }
}

/// GPUs of one type.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Gpus {
    #[n(0)]
    pub count: u32,
    #[n(1)]
    pub kind: Option<Text>,
}

/// A step over all of its nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct StepRecord {
    #[n(0)]
    pub id: StepId,
    /// Absent when it only repeats the id, as `batch` and `extern` do.
    #[n(1)]
    pub name: Option<Text>,
    #[n(2)]
    pub state: Option<State>,
    #[n(3)]
    pub start: Option<Timestamp>,
    #[n(4)]
    pub elapsed: Option<Seconds>,
    #[n(5)]
    pub exit_code: Option<u32>,
    #[n(6)]
    pub signal: Option<u32>,
    #[n(7)]
    pub tasks: Option<u32>,
    #[n(8)]
    pub cpus: Option<u32>,
    #[n(9)]
    pub nodes: Option<u32>,
    #[n(10)]
    pub node_list: Option<Text>,
    #[n(11)]
    pub usage: Usage,
}
