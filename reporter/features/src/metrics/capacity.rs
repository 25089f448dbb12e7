//! What the cluster has, and what became of it, on average over the last hour.

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_model::{inquiry::Inquiry, key::Key, machine::Resource, query::Filter, table::metric::Metric};
use sledger_record::Timestamp;

use super::{GIB, labels, without_residue};
use crate::utilization::{Calculation, Hours, Machine};

const HOUR: i64 = 3600;

const RESOURCES: [(Resource, &str, f64); 3] =
    [(Resource::Cpu, "cpu", 1.0), (Resource::Gpu, "gpu", 1.0), (Resource::Mem, "memory", GIB)];

type Part = fn(&Hours) -> Option<f64>;
const STATES: [(&str, Part); 4] = [
    ("allocated", Hours::allocated),
    ("reserved", Hours::reserved),
    ("down", Hours::down),
    ("idle", Hours::idle),
];

/// Partitions may share nodes, so their sum is not the cluster's, and each level has names of its own.
#[rustfmt::skip]
const LEVELS: [(&[Key], [&str; 3], &str); 2] = [
    (
        &[Key::Cluster],
        ["sledger_capacity_cpus", "sledger_capacity_gpus", "sledger_capacity_memory_bytes"],
        "sledger_capacity_ratio",
    ),
    (
        &[Key::Cluster, Key::Partition],
        ["sledger_partition_capacity_cpus", "sledger_partition_capacity_gpus", "sledger_partition_capacity_memory_bytes"],
        "sledger_partition_capacity_ratio",
    ),
];

/// Nothing for a viewer who does not see everyone's jobs. Of the filter, only the clusters count.
pub fn of_capacity(inquiry: Inquiry, filter: &Filter) -> Result<Vec<Metric>> {
    let (now, zone, mut metrics) = (Timestamp::now(), TimeZone::UTC, Vec::new());
    let last_hour = Filter {
        since: Some(Timestamp(now.0 - HOUR)),
        clusters: filter.clusters.clone(),
        ..Filter::default()
    };
    if !inquiry.sees_everyone() {
        return Ok(metrics);
    }
    let machine = inquiry.aside(|inquiry| Machine::read(inquiry, &last_hour))?;
    for (keys, names, name_of_ratio) in LEVELS {
        let mut ratios = Vec::new();
        for ((resource, word, unit), name) in RESOURCES.into_iter().zip(names) {
            let calculation = Calculation::new(keys, resource, &last_hour, &zone)?;
            let answer = inquiry.aside(|inquiry| calculation.ask_of(inquiry, &machine, now))?;
            let mut amounts = Vec::new();
            for row in &answer.rows {
                // Where a part of the hour is unknown, so is the share of its jobs' hours that had a capacity.
                let Some(capacity) =
                    row.hours.capacity().filter(|hours| *hours > 0.0 && row.hours.unknown_s == 0)
                else {
                    continue;
                };
                let (own, length) =
                    (labels(keys, &row.labels), (answer.window.end - answer.window.start) as f64);
                amounts.push((own.clone(), Some(without_residue(capacity * HOUR as f64 / length) * unit)));
                ratios.extend(STATES.map(|(state, part)| {
                    let own =
                        [own.clone(), vec![("resource", word.into()), ("state", state.into())]].concat();
                    (own, part(&row.hours).map(|hours| (hours / capacity * 1e6).round() / 1e6))
                }));
            }
            metrics.push(Metric::new(name, "What the nodes had, on average over the last hour.", amounts));
        }
        metrics.push(Metric::new(
            name_of_ratio,
            "The share of the last hour's capacity that was in this state.",
            ratios,
        ));
    }
    Ok(metrics)
}
