//! Jobs in the queue, and the accounts that they are charged to.

use std::collections::{BTreeMap, BTreeSet};

use sledger_record::{Association, JobRecord, Resources, Text, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Running,
    Pending,
    Completing,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueuedJob {
    pub association: Association,
    pub phase: Phase,
    /// Of one task.
    pub resources: Resources,
    /// More than one for an array's waiting tasks.
    pub tasks: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Account {
    pub cpus: Option<u64>,
    /// GrpTRES's GPUs by type, and under `None` its limit on all together.
    pub gpus: BTreeMap<Option<Text>, u64>,
    pub parent: Option<Text>,
}

#[derive(Clone, Debug, Default)]
pub struct Accounts {
    pub by_name: BTreeMap<Text, Account>,
    pub of_user: BTreeMap<Text, BTreeSet<Text>>,
    pub default_of_user: BTreeMap<Text, Text>,
}

impl Accounts {
    /// The account, then its parent, and so on up to the root.
    pub fn lineage<'a>(&'a self, name: &'a Text) -> impl Iterator<Item = (&'a Text, &'a Account)> {
        const DEEPEST: usize = 100;
        let entry = |name: &Text| self.by_name.get_key_value(name);
        std::iter::successors(entry(name), move |(_, account)| entry(account.parent.as_ref()?)).take(DEEPEST)
    }
}

/// The queue as the store has it before a look.
#[derive(Clone, Copy, Default)]
pub struct QueueSize {
    pub rows: u64,
    /// The rows that stand for an array's pending tasks, and those tasks.
    pub ranges: u64,
    pub tasks_in_ranges: u64,
    /// Whether some are of another person than the one who is wanted.
    pub has_others: bool,
}

/// A job as squeue shows it.
pub struct Sighting {
    pub record: JobRecord,
    pub standing: Standing,
    pub is_resized: bool,
    pub expected_start: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    GoesOn,
    Over,
    /// Slurm knows the job, but a flag such as COMPLETING hides its state.
    InBetween,
}
