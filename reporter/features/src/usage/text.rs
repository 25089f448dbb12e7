//! Rows of totals under their keys.

use std::io::Write;

use anyhow::Result;
use sledger_draw::Style;
use sledger_model::{
    fields,
    key::Key,
    table::{Column, Value},
};

use super::{Usage, UsageRow};

pub fn write_rows(
    out: impl Write,
    style: &Style,
    keys: &[Key],
    columns: &[Column<UsageRow>],
    rows: &[UsageRow],
) -> Result<()> {
    let headings = keys.iter().map(|key| key.heading()).chain(columns.iter().map(|column| column.heading));
    let mut writer = style.rows(out, headings)?;
    for row in rows {
        let labels = keys.iter().zip(&row.group.labels).map(|(key, label)| key.value(label.as_ref()));
        writer.write(labels.chain(columns.iter().map(|column| column.of(row))))?;
    }
    Ok(writer.finish()?)
}

pub fn says_nothing(column: &Column<UsageRow>, total: &UsageRow) -> bool {
    [Value::Unknown, Value::Number(0.0)].contains(&column.of(total))
}

/// The most telling first, since a narrow terminal loses the last ones. `wanted` are the fields that were asked about.
pub fn table_columns(total: &UsageRow, wanted: &[&str]) -> Vec<Column<UsageRow>> {
    let all = [
        UsageRow::columns(),
        UsageRow::comparing_columns(),
        UsageRow::book_columns(true),
        UsageRow::later_columns(),
    ]
    .concat();
    let mut columns = match total.before {
        None => fields::named(
            &all,
            "jobs,cost,unpriced_cpu_hours,unpriced_gpu_hours,cpu_hours,cpu_used_hours,gpu_hours,mem_gib_hours,billing_hours,\
             cpu_efficiency,mem_efficiency,energy_kwh,estimated_energy_kwh,carbon_kg,gpu_used_hours,gpu_idle_hours,shard_hours",
        ),
        Some(_) => fields::named(
            &all,
            "jobs,previous_jobs,cost,previous_cost,cost_change,cpu_hours,previous_cpu_hours,cpu_hours_change,gpu_hours,previous_gpu_hours,gpu_hours_change,cpu_efficiency,previous_cpu_efficiency",
        ),
    };
    // A figure is shown with its counterparts, or not at all.
    let is_of = |column: &Column<UsageRow>, figure: &str| {
        column.heading.name.trim_start_matches("previous_").trim_end_matches("_change") == figure
    };
    let is_telling = |column: &Column<UsageRow>| {
        let figure = column.heading.name.trim_start_matches("previous_").trim_end_matches("_change");
        figure == "cpu_hours"
            || wanted.contains(&column.heading.name)
            || all.iter().any(|other| is_of(other, figure) && !says_nothing(other, total))
    };
    columns.retain(is_telling);
    let is_missing = |column: &&Column<UsageRow>| {
        wanted.contains(&column.heading.name) && columns.iter().all(|shown| shown.heading != column.heading)
    };
    let missing: Vec<_> = all.iter().filter(is_missing).copied().collect();
    let after_jobs = 1 + usize::from(total.before.is_some());
    columns.splice(after_jobs..after_jobs, missing);
    columns
}

/// With a row for the total, unless there was only one.
pub fn write_table(
    out: impl Write,
    style: &Style,
    keys: &[Key],
    columns: &[Column<UsageRow>],
    (usage, all): (Usage, usize),
) -> Result<()> {
    let Usage { mut rows, mut total, .. } = usage;
    total.group.labels =
        (0..keys.len()).map(|index| Some(if index == 0 { "total" } else { "" }.into())).collect();
    rows.extend((all > 1).then_some(total));
    write_rows(out, style, keys, columns, &rows)
}
