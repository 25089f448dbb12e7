//! Applies [`NodeGpus`] to a chunk's columns, which hold what the runs' records say.

use anyhow::Result;
use sledger_columns::{Cells, ColumnId, UNKNOWN};
use sledger_model::{
    fields::inner,
    node_gpus::{Correction, Listed, NodeGpus},
};

pub fn may_change(column: ColumnId) -> bool {
    ["gpus", "req_gpus", "gpu_share", inner::FINGERPRINT].contains(&column.name())
}

/// A corrected run must not pass for the one that was exported before.
pub fn changed_fingerprint(stored: i64) -> i64 {
    stored ^ 1
}

/// By row. `read` gives the columns as they are stored.
pub fn corrections(
    known: &NodeGpus,
    read: impl Fn(ColumnId) -> Result<Cells>,
) -> Result<Vec<(usize, Correction)>> {
    let read = |name| read(ColumnId::named(name)?);
    let source = read("source")?;
    if !source.texts.iter().any(NodeGpus::may_fall_short) {
        return Ok(Vec::new());
    }
    let nodes = read("node_list")?;
    let has_gpus = Vec::from_iter(nodes.texts.iter().map(|list| known.has_any(list)));
    if !has_gpus.contains(&true) {
        return Ok(Vec::new());
    }
    let (cluster, start, gpus) = (read("cluster")?, read("start")?, read("gpus")?);
    let (types, method, shards) = (read("gpu_type")?, read("gpu_method")?, read("shards")?);
    let rows =
        [&source, &nodes, &cluster, &start, &gpus, &types, &method, &shards].map(|it| it.numbers.len());
    let correction = |row: u32| {
        has_gpus.get(nodes.number(row)? as usize).filter(|has_gpus| **has_gpus)?;
        let listed = Listed {
            source: source.text(row)?,
            cluster: cluster.text(row)?,
            nodes: nodes.text(row)?,
            start: start.number(row)?,
            gpus: gpus.number(row)?.try_into().ok()?,
            has_types: types.number(row).is_some(),
            has_measured_gpus: method.number(row).is_some() && shards.number(row).unwrap_or(0) == 0,
        };
        Some((row as usize, known.correction(&listed)?))
    };
    Ok((0..rows.into_iter().min().unwrap_or(0) as u32).filter_map(correction).collect())
}

/// As [`NodeGpus::correct`] does to a run.
pub fn apply(corrections: &[(usize, Correction)], column: ColumnId, cells: &mut Cells) {
    for (row, correction) in corrections {
        let Some(cell) = cells.numbers.get_mut(*row) else { continue };
        *cell = match (correction, column.name()) {
            (_, inner::FINGERPRINT) => changed_fingerprint(*cell),
            (Correction::UnknownGpus, _) | (Correction::UnknownShare, "gpu_share") => UNKNOWN,
            (Correction::Share(millionths), "gpu_share") => millionths.cast_signed(),
            _ => *cell,
        };
    }
}
