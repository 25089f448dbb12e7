//! Runs as the jobs of a trace in the Standard Workload Format, where everything is a number.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use sledger_model::{
    answer::Caveat,
    hosts,
    key::Key,
    run::{Mark, Run},
    swf::{Field, Status, SwfJob, UNKNOWN},
    table::human::count,
};
use sledger_record::{Bytes, State, Text, Timestamp};

/// Most runs repeat the node list of an earlier one.
const REMEMBERED_NODE_LISTS: usize = 100_000;

/// What a simulated processor stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Processors {
    #[default]
    #[value(alias = "cpu")]
    Cpus,
    #[value(alias = "node")]
    Nodes,
    #[value(alias = "gpu")]
    Gpus,
}

/// Gives names the numbers from 1, in the order in which they appear.
#[derive(Default)]
pub struct Numbering(FxHashMap<Text, u32>);

impl Numbering {
    pub fn of(&mut self, name: Text) -> u32 {
        let next = self.0.len() as u32 + 1;
        *self.0.entry(name).or_insert(next)
    }

    fn number(&mut self, name: Option<Text>) -> f64 {
        name.map_or(UNKNOWN, |name| self.of(name).into())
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
    left_out: u64,
    /// Those left out because a processor is a GPU.
    without_gpus: u64,
    unknown_gpus: u64,
    pub first_submit: Option<Timestamp>,
    pub last_end: Option<Timestamp>,
    pub users: Numbering,
    pub accounts: Numbering,
    pub names: Numbering,
    pub qos: Numbering,
    pub partitions: Numbering,
    /// Of nodes, only those of the runs that do not say which they held.
    load: Load,
    /// Two clusters may give their nodes the same names.
    clusters: FxHashMap<Option<Text>, Nodes>,
}

#[derive(Default)]
struct Nodes {
    lists: FxHashSet<Text>,
    names: FxHashSet<String>,
}

impl Converter {
    pub fn new(processors: Processors) -> Self {
        Self { processors, ..Self::default() }
    }

    pub fn convert(&mut self, run: &Run) -> Option<SwfJob> {
        // A trace holds only jobs that are over, but may give neither their state nor their end.
        let is_over = run.outcome.is_finished() || run.marks.has(Mark::FromSwf);
        let Some(submit) = run.first_seen().filter(|_| run.is_from_slurm() && is_over) else {
            self.left_out += 1;
            return None;
        };
        if self.processors == Processors::Gpus && run.gpus().unwrap_or(0) == 0 {
            // Shards are an unknown part of a card.
            let has_none = run.gpus().is_some() && run.shards().unwrap_or(0) == 0;
            *if has_none { &mut self.without_gpus } else { &mut self.unknown_gpus } += 1;
            return None;
        }
        self.jobs += 1;
        self.last_end = self.last_end.max(run.last_seen());
        let (held, asked) = (&run.outcome.allocated, &run.request.resources);
        let (allocated, requested) = match self.processors {
            Processors::Cpus => (held.cpus, asked.cpus),
            Processors::Nodes => (held.nodes, asked.nodes),
            Processors::Gpus => (held.gpu_count(), asked.gpu_count().filter(|gpus| *gpus > 0)),
        };
        let nodes = self.clusters.entry(run.association.cluster.clone()).or_default();
        let has_named_nodes = self.processors == Processors::Nodes && nodes.add(run);
        let is_suspended = run.outcome.suspended.is_some_and(|length| length.0 > 0);
        self.load.advance(submit);
        self.load.add(run.span().filter(|_| !(is_suspended || has_named_nodes)), allocated);

        let each = |total: Option<f64>| Some(total? / f64::from(allocated.or(requested).filter(|n| *n > 0)?));
        let kib_each = |size: Option<Bytes>| each(size.map(|size| size.0 as f64 / 1024.0)).map(f64::round);
        let status = run.state().map(|state| match state {
            State::Completed => Status::Completed,
            State::Cancelled => Status::Cancelled,
            _ => Status::Failed,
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
            (Field::Status, status.map(f64::from)),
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

    /// What the trace lacks.
    pub fn caveats(&self) -> impl Iterator<Item = Caveat> {
        let say = |runs, why| (runs > 0).then(|| format!("{} left out: {why}", count(runs, "run")));
        let clusters = self.clusters.keys().flatten().count();
        [
            (clusters > 1).then(|| {
                Caveat::Remark(format!(
                    "the jobs of {clusters} clusters are put on one machine; --cluster chooses one"
                ))
            }),
            say(self.left_out, "not over, or without Submit, Start and End").map(Caveat::Remark),
            say(self.without_gpus, "no GPUs").map(Caveat::Remark),
            say(self.unknown_gpus, "the number of GPUs is unknown").map(Caveat::Unknown),
        ]
        .into_iter()
        .flatten()
    }

    /// The least that the machine can have had: the nodes that were seen, or what was held at once.
    pub fn machine_size(&mut self) -> u32 {
        let named = || self.clusters.iter().filter(|(name, _)| name.is_some()).map(|(_, nodes)| &nodes.names);
        // A run that names no cluster may be of any.
        let others = self.clusters.get(&None).into_iter().flat_map(|nodes| &nodes.names);
        let others = others.filter(|node| named().all(|nodes| !nodes.contains(*node))).count();
        self.load.peak().max((named().map(FxHashSet::len).sum::<usize>() + others) as u32)
    }
}

impl Nodes {
    /// Whether the run says which nodes it held.
    fn add(&mut self, run: &Run) -> bool {
        let Some(list) = &run.outcome.node_list else { return false };
        if self.lists.contains(list) {
            return true;
        }
        // A list that sacct cut short, or a wild range, does not agree with the count.
        let expected = run.outcome.allocated.nodes.map(u64::from);
        let fits = |names: &Vec<String>| {
            !list.ends_with('+') && expected.is_none_or(|expected| expected == names.len() as u64)
        };
        let Some(names) = hosts::expand(list).ok().filter(fits) else { return false };
        self.names.extend(names);
        if self.lists.len() < REMEMBERED_NODE_LISTS {
            self.lists.insert(list.clone());
        }
        true
    }
}

/// What jobs hold over time.
#[derive(Default)]
pub struct Load {
    changes: BTreeMap<Timestamp, i64>,
    level: i64,
    peak: i64,
}

impl Load {
    pub fn add(&mut self, span: Option<(Timestamp, Timestamp)>, held: Option<u32>) {
        let held = i64::from(held.unwrap_or(0));
        self.peak = self.peak.max(held);
        if let Some((start, end)) = span {
            *self.changes.entry(start).or_default() += held;
            *self.changes.entry(end).or_default() -= held;
        }
    }

    /// How many starts and ends it holds in memory.
    pub fn moments(&self) -> usize {
        self.changes.len()
    }

    /// Frees memory, when no job that is still to be added starts before `until`.
    fn advance(&mut self, until: Timestamp) {
        while let Some(change) = self.changes.first_entry().filter(|change| *change.key() < until) {
            self.level += change.remove();
            self.peak = self.peak.max(self.level);
        }
    }

    /// The most that was held at once, after the last job has been added.
    pub fn peak(&mut self) -> u32 {
        self.advance(Timestamp(i64::MAX));
        u32::try_from(self.peak).unwrap_or(u32::MAX)
    }
}
