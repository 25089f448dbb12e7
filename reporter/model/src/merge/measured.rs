//! Adds up what the nodes measured: over the nodes of a step, or over all steps of a run.

use std::{collections::BTreeMap, ops::Range};

use minicbor::{Decode, Encode};
use sledger_record::{Bytes, Millis, NodeRecord, StepId, Text, Usage};

use super::{
    curve::Curve, gpus::GpuSums, programs::ProgramSums, recent::RecentCpu, signs::SignSums,
    timeline::Quantity,
};
use crate::{
    failure::Failure,
    fields::measured::{fill, together},
    run::RunDetail,
    signs::NodeLoad,
};

/// Node records added up, in a form that takes more of them without a look at most of the earlier ones.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Digest {
    #[n(0)]
    pub records: u64,
    #[n(1)]
    counters: Usage,
    #[n(2)]
    nodes: BTreeMap<Text, OnNode>,
    #[n(3)]
    peak_of_steps: Option<Bytes>,
    #[n(4)]
    peak_with_cache: Option<Bytes>,
    #[n(5)]
    knows_cache: bool,
    #[n(6)]
    pub(super) gpus: GpuSums,
    /// From the first start to the last end, in milliseconds.
    #[n(7)]
    pub life: Option<(i64, i64)>,
    /// The first and last of each row of step numbers.
    #[n(8)]
    steps: BTreeMap<i32, i32>,
    /// The steps from some of whose nodes no record has come.
    #[n(9)]
    short_steps: i64,
    #[n(10)]
    #[cbor(default)]
    pub failures: Vec<Failure>,
    #[n(11)]
    #[cbor(default)]
    pub(super) recent: RecentCpu,
    /// The CPU time of the records that have energy for it.
    #[n(12)]
    #[cbor(default)]
    metered_cpu: Millis,
    #[n(13)]
    #[cbor(default)]
    pub(super) programs: ProgramSums,
    #[n(14)]
    #[cbor(default)]
    pub(super) signs: SignSums,
    /// What was read from storage, and written to it, by the records that have no count of requests for that.
    #[n(15)]
    #[cbor(default)]
    uncounted: [Bytes; 2],
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
struct OnNode {
    #[n(0)]
    records: u64,
    #[n(1)]
    cpu: Option<Millis>,
    #[n(2)]
    largest_step: Option<Bytes>,
    /// Steps add up by what each held at the same moment.
    #[n(3)]
    steps_together: Option<Bytes>,
    #[n(4)]
    cores: Option<u32>,
    /// The CPU time, and the time for which threads waited for a CPU.
    #[n(5)]
    wanted: Option<Millis>,
}

impl Digest {
    pub fn of<'a>(records: impl IntoIterator<Item = &'a NodeRecord>) -> Self {
        let mut digest = Self::default();
        digest.add(&[], &Vec::from_iter(records));
        digest
    }

    /// `around` has, of the records added before, at least those of each step that ran while a step in `new` did,
    /// and of those steps themselves. Only there can a peak have grown, or a GPU have been shared.
    pub fn add(&mut self, around: &[&NodeRecord], new: &[&NodeRecord]) {
        for record in new {
            self.records += 1;
            self.counters = together(&self.counters, &record.usage);
            self.metered_cpu =
                self.metered_cpu + record.usage.cpu_energy.and(record.usage.cpu).unwrap_or_default();
            self.programs.add(record);
            self.signs.add(record);
            for (sum, (bytes, requests)) in self.uncounted.iter_mut().zip(storage(&record.usage)) {
                *sum = *sum + bytes.filter(|_| requests.is_none()).unwrap_or_default();
            }
            self.knows_cache |= record.usage.peak_memory_with_cache.is_some();
            let Range { start, end } = record.life();
            self.life = Some(self.life.map_or((start, end), |life| (life.0.min(start), life.1.max(end))));
            self.note_step(record.step);
            Failure::on_node(record).into_iter().for_each(|failure| failure.add_to(&mut self.failures));
            if !record.is_snapshot() {
                self.recent.add(record);
            }
            let node = self.nodes.entry(record.node.clone()).or_default();
            node.records += 1;
            node.cores = node.cores.max(record.cores);
            node.cpu = node.cpu.into_iter().chain(record.usage.cpu).reduce(|a, b| a + b);
            let wanted = record.usage.cpu.max(record.usage.runnable);
            node.wanted = node.wanted.into_iter().chain(wanted).reduce(|a, b| a + b);
            node.largest_step = node.largest_step.max(record.usage.peak_memory);
        }

        let (mut around, mut all) = (around.to_vec(), [around, new].concat());
        for records in [&mut around, &mut all] {
            records.sort_by_key(|record| (&record.node, record.start_ms, record.step));
        }
        for records in all.chunk_by(|a, b| a.node == b.node) {
            let peak = Quantity::Memory.over_time(records).map(|curve| Bytes(curve.peak()));
            let node = self.nodes.entry(records[0].node.clone()).or_default();
            node.steps_together = node.steps_together.max(peak);
        }
        let with_cache = |usage: &Usage| usage.peak_memory_with_cache.max(usage.peak_memory);
        self.peak_of_steps = self.peak_of_steps.max(peak_of_steps(&all, |usage| usage.peak_memory));
        self.peak_with_cache = self.peak_with_cache.max(peak_of_steps(&all, with_cache));
        self.short_steps += short_steps(&all) - short_steps(&around);
        self.gpus.replace(&around, &all);
    }

    fn note_step(&mut self, step: StepId) {
        if !self.has_step(step) {
            let number = step.number();
            let last = number.checked_add(1).and_then(|next| self.steps.remove(&next)).unwrap_or(number);
            let before = self.steps.range(..number).next_back().filter(|(_, end)| **end + 1 == number);
            self.steps.insert(before.map_or(number, |(first, _)| *first), last);
        }
    }

    pub fn has_step(&self, step: StepId) -> bool {
        self.steps.range(..=step.number()).next_back().is_some_and(|(_, last)| *last >= step.number())
    }

    pub fn lacks_nodes(&self) -> bool {
        self.short_steps > 0
    }

    /// `gpu_time` is the number of GPUs allocated, times how long.
    pub fn usage(&self, gpu_time: Option<Millis>) -> Usage {
        let node_peaks = self.nodes.values().filter_map(|node| {
            Some(node.largest_step?.max(node.steps_together.filter(|_| node.records > 1).unwrap_or_default()))
        });
        // As for energy, a fiftieth may be left out.
        let [storage_read_ops, storage_write_ops] = [0, 1].map(|way| {
            let (bytes, requests) = storage(&self.counters)[way];
            requests.filter(|_| self.uncounted[way].0 <= bytes.unwrap_or_default().0 / 50)
        });
        let mut usage = Usage {
            storage_read_ops,
            storage_write_ops,
            // Both are upper bounds, and neither needs the nodes' clocks to agree closely.
            peak_memory: node_peaks.clone().reduce(|a, b| a + b).min(self.peak_of_steps),
            peak_node_memory: node_peaks.max(),
            peak_memory_with_cache: self.peak_with_cache.filter(|_| self.knows_cache),
            cpu_energy: self.counters.cpu_energy.filter(|_| self.is_metered()),
            ..self.counters.clone()
        };
        fill(&mut usage, &self.gpus.usage(gpu_time));
        usage
    }

    /// A sum that leaves out more than a fiftieth of the CPU time is not the run's energy.
    fn is_metered(&self) -> bool {
        let Millis(all) = self.counters.cpu.unwrap_or_default();
        self.metered_cpu.0 >= all - all / 50
    }

    /// Each with the CPU time that its threads wanted.
    pub(super) fn loads(&self) -> Vec<(NodeLoad, Millis)> {
        let load = |(name, node): (&Text, &OnNode)| {
            Some((NodeLoad { node: name.clone(), cpu: node.cpu?, cores: node.cores? }, node.wanted?))
        };
        self.nodes.iter().filter_map(load).collect()
    }

    pub fn cpu_by_node(&self) -> Vec<(Text, Millis)> {
        self.nodes.iter().filter_map(|(name, node)| Some((name.clone(), node.cpu?))).collect()
    }
}

/// The bytes and the requests of reading, and those of writing.
pub fn storage(usage: &Usage) -> [(Option<Bytes>, Option<u64>); 2] {
    [(usage.storage_read_bytes, usage.storage_read_ops), (usage.storage_write_bytes, usage.storage_write_ops)]
}

/// From the first start to the last end, in milliseconds.
pub fn life(records: &[NodeRecord]) -> Option<Range<i64>> {
    records.iter().map(NodeRecord::life).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
}

/// A run's node records, each with its GPUs added up in its `usage`.
pub fn nodes(detail: &RunDetail) -> Vec<NodeRecord> {
    let mut nodes = detail.node_records.clone();
    for node in &mut nodes {
        let mut gpus = GpuSums::default();
        gpus.replace(&[], &[node]);
        fill(&mut node.usage, &gpus.usage(None));
    }
    nodes
}

/// As if each step had held its peak, on all of its nodes, from its first start to its last end.
fn peak_of_steps(records: &[&NodeRecord], peak: impl Fn(&Usage) -> Option<Bytes>) -> Option<Bytes> {
    let mut steps = BTreeMap::<StepId, (Range<i64>, u64)>::new();
    for (record, Bytes(peak)) in records.iter().filter_map(|record| Some((record, peak(&record.usage)?))) {
        let life = record.life();
        let (span, bytes) = steps.entry(record.step).or_insert((life.clone(), 0));
        *span = span.start.min(life.start)..span.end.max(life.end);
        *bytes = bytes.saturating_add(peak);
    }
    Curve::sum(steps.into_values()).map(|curve| Bytes(curve.peak()))
}

/// The first of a step's records says how many are due.
fn short_steps(records: &[&NodeRecord]) -> i64 {
    let mut missing = BTreeMap::<StepId, u32>::new();
    for record in records.iter().filter(|record| record.step != StepId::EXTERN) {
        let due = missing.entry(record.step).or_insert(record.step_nodes.unwrap_or(0));
        *due = due.saturating_sub(1);
    }
    missing.values().filter(|due| **due > 0).count() as i64
}
