//! Adds up what the nodes measured: over the nodes of a step, or over all steps of a run.

use std::{collections::BTreeMap, ops::Range};

use sledger_record::{Bytes, Millis, NodeRecord, StepId, Usage};

use super::{curve::Curve, gpus, steps::sum, timeline::Quantity};
use crate::model::{
    fields::measured::{fill, together},
    run::RunDetail,
};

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
    let mut usage = Usage {
        // Both are upper bounds, and neither needs the nodes' clocks to agree closely.
        peak_memory: sum(node_peaks.iter().copied()).min(peak_of_steps(&records, |usage| usage.peak_memory)),
        peak_node_memory: node_peaks.iter().copied().max().flatten(),
        peak_memory_with_cache: knows_cache.then(|| peak_of_steps(&records, with_cache)).flatten(),
        ..each().fold(Usage::default(), |total, usage| together(&total, usage))
    };
    fill(&mut usage, &gpus::total(&records, gpu_time));
    usage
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
        fill(&mut node.usage, &gpus);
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
