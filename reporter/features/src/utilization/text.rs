//! Use against capacity, as rows.

use std::io::Write;

use anyhow::Result;
use sledger_draw::Style;
use sledger_model::{
    fields,
    key::Key,
    machine::Resource,
    table::{Column, human},
};

use super::{Hours, Utilization, UtilizationRow};

/// The most telling first, since a narrow terminal loses the last ones. Some are shown only where they are not zero.
pub fn table_columns(rows: &[UtilizationRow]) -> Vec<Column<UtilizationRow>> {
    let mut columns = fields::named(
        &Hours::columns(),
        "capacity_hours,allocated_hours,allocated_share,used_hours,other_hours,reserved_hours,down_hours,idle_hours,excess_hours,measured_hours,unknown_s",
    );
    columns.retain(|column| {
        !["other_hours", "excess_hours", "unknown_s"].contains(&column.heading.name)
            || rows.iter().any(|row| column.of(row).number() > Some(0.0))
    });
    columns
}

pub fn write(
    mut out: impl Write,
    style: &Style,
    keys: &[Key],
    resource: Resource,
    answer: &Utilization,
) -> Result<()> {
    let doubts = answer.doubts(&style.zone);
    if !style.is_table() {
        return write_rows(out, style, keys, &Hours::columns(), answer.rows.iter());
    }
    if answer.rows.is_empty() {
        writeln!(out, "No nodes and no jobs match.")?;
    } else {
        let labels =
            (0..keys.len()).map(|index| Some(if index == 0 { "total" } else { "" }.into())).collect();
        let total = (answer.rows.len() > 1).then_some(UtilizationRow { labels, hours: answer.total });
        write_rows(&mut out, style, keys, &table_columns(&answer.rows), answer.rows.iter().chain(&total))?;
        let summary = answer.summary(resource, &style.zone);
        writeln!(out, "{summary} Times are in {}.", human::zone(&style.zone))?;
    }
    doubts.iter().try_for_each(|doubt| writeln!(out, "{doubt}"))?;
    Ok(out.flush()?)
}

fn write_rows<'a>(
    out: impl Write,
    style: &Style,
    keys: &[Key],
    columns: &[Column<UtilizationRow>],
    rows: impl Iterator<Item = &'a UtilizationRow>,
) -> Result<()> {
    let headings = keys.iter().map(|key| key.heading()).chain(columns.iter().map(|column| column.heading));
    let mut writer = style.rows(out, headings)?;
    for row in rows {
        let labels = row.labels.iter().map(|label| label.as_ref().into());
        writer.write(labels.chain(columns.iter().map(|column| column.of(row))))?;
    }
    Ok(writer.finish()?)
}
