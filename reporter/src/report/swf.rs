//! Runs as the jobs of a trace in the Standard Workload Format, where everything is a number.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use sledger_record::{Bytes, State, Text, Timestamp};

use crate::model::{
    key::Key,
    run::Run,
    swf::{Field, SwfJob, UNKNOWN},
};

/// What a simulated processor stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Processors {
    #[default]
    #[value(alias = "cpu")]
    Cpus,
    #[value(alias = "node")]
    Nodes,
}

/// Gives names the numbers from 1, in the order in which they appear.
#[derive(Default)]
pub struct Numbering(FxHashMap<Text, u32>);

impl Numbering {
    fn number(&mut self, name: Option<Text>) -> f64 {
        let next = self.0.len() as u32 + 1;
        name.map_or(UNKNOWN, |name| (*self.0.entry(name).or_insert(next)).into())
    }

    /// In the order of their numbers.
    pub fn names(&self) -> Vec<&Text> {
        let mut names: Vec<_> = self.0.iter().collect();
        names.sort_unstable_by_key(|(_, number)| **number);
        names.into_iter().map(|(name, _)| name).collect()
    }
}

/// Takes runs in the order of their submission.
#[derive(Default)]
pub struct Converter {
    pub processors: Processors,
    pub jobs: u64,
    /// Runs that are not over, or that have no time at all.
    pub left_out: u64,
    pub first_submit: Option<Timestamp>,
    pub last_end: Option<Timestamp>,
    pub users: Numbering,
    pub accounts: Numbering,
    pub names: Numbering,
    pub qos: Numbering,
    pub partitions: Numbering,
    load: Load,
}

impl Converter {
    pub fn new(processors: Processors) -> Self {
        Self { processors, ..Self::default() }
    }

    pub fn convert(&mut self, run: &Run) -> Option<SwfJob> {
        let Some(submit) = run.first_seen().filter(|_| run.is_from_slurm() && run.outcome.is_finished())
        else {
            self.left_out += 1;
            return None;
        };
        self.jobs += 1;
        self.last_end = self.last_end.max(run.last_seen());
        let (held, asked) = (&run.outcome.allocated, &run.request.resources);
        let (allocated, requested) = match self.processors {
            Processors::Cpus => (held.cpus, asked.cpus),
            Processors::Nodes => (held.nodes, asked.nodes),
        };
        self.load.add(
            submit,
            run.span().filter(|_| run.outcome.suspended.is_none_or(|s| s.0 == 0)),
            allocated,
        );

        let each = |total: Option<f64>| Some(total? / f64::from(allocated.or(requested).filter(|n| *n > 0)?));
        let kib_each = |size: Option<Bytes>| each(size.map(|size| size.0 as f64 / 1024.0)).map(f64::round);
        let status = run.state().map(|state| match state {
            State::Completed => 1.0,
            State::Cancelled => 5.0,
            _ => 0.0,
        });
        let mut job = SwfJob::default();
        for (field, value) in [
            (Field::Job, Some(self.jobs as f64)),
            (Field::Submit, Some((submit.0 - self.first_submit.get_or_insert(submit).0) as f64)),
            (Field::Wait, run.wait().map(|wait| wait.0 as f64)),
            (Field::Run, run.elapsed().filter(|_| !run.never_started()).map(|elapsed| elapsed.0 as f64)),
            (Field::Allocated, allocated.map(f64::from)),
            (Field::AverageCpuTime, each(run.usage.cpu.map(|cpu| cpu.seconds())).map(f64::round)),
            (Field::UsedMemory, kib_each(run.usage.peak_memory)),
            (Field::Requested, requested.map(f64::from)),
            (Field::RequestedTime, run.time_limit().map(|limit| limit.0 as f64)),
            (Field::RequestedMemory, kib_each(run.memory())),
            (Field::Status, status),
        ] {
            job[field] = value.unwrap_or(UNKNOWN);
        }
        job[Field::User] = self.users.number(Key::User.of_association(&run.association));
        job[Field::Group] = self.accounts.number(run.association.account.clone());
        job[Field::Executable] = self.names.number(run.request.name.clone());
        job[Field::Queue] = self.qos.number(run.association.qos.clone());
        job[Field::Partition] = self.partitions.number(run.association.partition.clone());
        Some(job)
    }

    /// The most processors that were held at once, which is the least that the machine can have had.
    /// Jobs that share a node would count it twice, so for nodes it is the largest job.
    pub fn machine_size(&mut self) -> u32 {
        self.load.advance(Timestamp(i64::MAX));
        let size = if self.processors == Processors::Cpus { self.load.peak } else { 0 };
        u32::try_from(size).unwrap_or(u32::MAX).max(self.load.largest_job)
    }
}

#[derive(Default)]
struct Load {
    /// No later run can start before the latest submission, so only changes after it are kept.
    changes: BTreeMap<Timestamp, i64>,
    level: i64,
    peak: i64,
    largest_job: u32,
}

impl Load {
    fn add(&mut self, submit: Timestamp, span: Option<(Timestamp, Timestamp)>, held: Option<u32>) {
        self.advance(submit);
        self.largest_job = self.largest_job.max(held.unwrap_or(0));
        if let Some(((start, end), held)) = span.zip(held) {
            *self.changes.entry(start).or_default() += i64::from(held);
            *self.changes.entry(end).or_default() -= i64::from(held);
        }
    }

    fn advance(&mut self, until: Timestamp) {
        while let Some(change) = self.changes.first_entry().filter(|change| *change.key() < until) {
            self.level += change.remove();
            self.peak = self.peak.max(self.level);
        }
    }
}
