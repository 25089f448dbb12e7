//! Adds up what the nodes measured: over the nodes of a step, or over all steps of a run.

use std::collections::BTreeMap;

use sledger_record::{Bytes, NodeRecord, Usage};

use super::steps::{least_exact, sum};

pub fn total<'a>(records: impl IntoIterator<Item = &'a NodeRecord>) -> Usage {
    let records: Vec<&NodeRecord> = records.into_iter().collect();
    if records.is_empty() {
        return Usage::default();
    }
    let mut by_node = BTreeMap::<&str, Vec<&NodeRecord>>::new();
    for record in &records {
        by_node.entry(&record.node).or_default().push(record);
    }
    let each = || records.iter().map(|record| &record.usage);
    Usage {
        cpu: sum(each().map(|usage| usage.cpu)),
        system_cpu: sum(each().map(|usage| usage.system_cpu)),
        cpu_method: least_exact(each().map(|usage| usage.cpu_method)),
        peak_memory: peak_at_once(&records),
        peak_node_memory: by_node.values().filter_map(|on_node| peak_at_once(on_node)).max(),
        memory_method: least_exact(each().map(|usage| usage.memory_method)),
        read_bytes: sum(each().map(|usage| usage.read_bytes)),
        write_bytes: sum(each().map(|usage| usage.write_bytes)),
        read_ops: sum(each().map(|usage| usage.read_ops)),
        write_ops: sum(each().map(|usage| usage.write_ops)),
        io_method: least_exact(each().map(|usage| usage.io_method)),
        ..Usage::default()
    }
}

/// Steps that overlap add up; steps that follow one another do not.
fn peak_at_once(records: &[&NodeRecord]) -> Option<Bytes> {
    let mut changes = Vec::new();
    for record in records {
        if let Some(Bytes(peak)) = record.usage.peak_memory {
            changes.push((record.start_ms, i128::from(peak)));
            changes.push((record.end_ms.max(record.start_ms.saturating_add(1)), -i128::from(peak)));
        }
    }
    changes.sort_unstable();
    let levels = changes.iter().scan(0, |level, (_, change)| {
        *level += change;
        Some(*level)
    });
    levels.max().map(|peak| Bytes(peak.try_into().unwrap_or(u64::MAX)))
}
