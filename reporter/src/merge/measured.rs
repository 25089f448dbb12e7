//! Adds up what the nodes measured: over the nodes of a step, or over all steps of a run.

use std::{collections::BTreeMap, ops::Range};

use sledger_record::{Bytes, Millis, NodeRecord, StepId, Usage};

use super::{
    curve::Curve,
    gpus,
    steps::{least_exact, sum},
    timeline::Quantity,
};
use crate::model::run::RunDetail;

pub fn total<'a>(records: impl IntoIterator<Item = &'a NodeRecord>) -> Usage {
    total_of_allocation(records, None)
}

/// `gpu_time` is the number of GPUs allocated, times how long.
pub fn total_of_allocation<'a>(
    records: impl IntoIterator<Item = &'a NodeRecord>,
    gpu_time: Option<Millis>,
) -> Usage {
    let mut records: Vec<&NodeRecord> = records.into_iter().collect();
    if records.is_empty() {
        return Usage::default();
    }
    records.sort_by_key(|record| &record.node);
    let node_peaks: Vec<_> = records.chunk_by(|a, b| a.node == b.node).map(peak_on_node).collect();
    let each = || records.iter().map(|record| &record.usage);
    let knows_cache = each().any(|usage| usage.peak_memory_with_cache.is_some());
    let with_cache = |usage: &Usage| usage.peak_memory_with_cache.max(usage.peak_memory);
    Usage {
        cpu: sum(each().map(|usage| usage.cpu)),
        system_cpu: sum(each().map(|usage| usage.system_cpu)),
        cpu_method: least_exact(each().map(|usage| usage.cpu_method)),
        // Both are upper bounds, and neither needs the nodes' clocks to agree closely.
        peak_memory: sum(node_peaks.iter().copied()).min(peak_of_steps(&records, |usage| usage.peak_memory)),
        peak_node_memory: node_peaks.iter().copied().max().flatten(),
        peak_memory_with_cache: knows_cache.then(|| peak_of_steps(&records, with_cache)).flatten(),
        memory_method: least_exact(each().map(|usage| usage.memory_method)),
        oom_kills: each().filter_map(|usage| usage.oom_kills).reduce(u64::saturating_add),
        read_bytes: sum(each().map(|usage| usage.read_bytes)),
        write_bytes: sum(each().map(|usage| usage.write_bytes)),
        read_ops: each().filter_map(|usage| usage.read_ops).reduce(u64::saturating_add),
        write_ops: each().filter_map(|usage| usage.write_ops).reduce(u64::saturating_add),
        io_method: least_exact(each().map(|usage| usage.io_method)),
        cpu_stall: sum(each().map(|usage| usage.cpu_stall)),
        memory_stall: sum(each().map(|usage| usage.memory_stall)),
        io_stall: sum(each().map(|usage| usage.io_stall)),
        ..gpus::total(&records, gpu_time)
    }
}

/// From the first start to the last end, in milliseconds.
pub fn life(records: &[NodeRecord]) -> Option<Range<i64>> {
    records.iter().map(NodeRecord::life).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
}

/// A run's node records, each with its GPUs added up in its `usage`.
pub fn nodes(detail: &RunDetail) -> Vec<NodeRecord> {
    let mut nodes = detail.node_records.clone();
    for node in &mut nodes {
        let gpus = gpus::total(&[node], None);
        super::overlay::fill_usage(&mut node.usage, &gpus);
    }
    nodes
}

/// Steps add up by what each held at the same moment.
fn peak_on_node(records: &[&NodeRecord]) -> Option<Bytes> {
    let largest = records.iter().filter_map(|record| record.usage.peak_memory).max()?;
    let together = (records.len() > 1).then(|| Quantity::Memory.over_time(records)).flatten();
    Some(together.map_or(largest, |curve| largest.max(Bytes(curve.peak()))))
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
