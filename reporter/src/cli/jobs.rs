//! `sledger jobs`

use std::io::Write;

use anyhow::Result;

use super::{
    output::{self, FormatArgs},
    selection::{Selection, SelectionArgs},
};
use crate::{
    model::{fields, run::Run},
    render::Style,
    system::diagnostics::{WrongUsage, stdout, warn},
    table::Column,
};

const TABLE_ROWS: u64 = 40;

/// The most that a table may hold, since it is laid out in memory.
const MAX_TABLE_ROWS: u64 = 100_000;

/// The most telling first, since a narrow terminal loses the last ones.
const TABLE_FIELDS: &str = "job_id,name,user,state,elapsed_s,cpus,cpu_efficiency,mem_bytes,mem_efficiency,gpus,gpu_utilization,start";

/// List jobs, one row a run, with their efficiency
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sledger jobs --me -S 7d
  sledger jobs -s FAILED,OOM -o job_id,name,peak_mem_bytes,mem_bytes
  sledger jobs --sort -cpu_used_s --limit 10
  sledger jobs -o all --format csv")]
pub struct Args {
    /// Fields to show, or `all`
    #[arg(short = 'o', long, value_name = "FIELDS", visible_alias = "output")]
    fields: Vec<String>,
    /// Sort by a field, largest first with a minus: -elapsed_s [default: submit time]
    #[arg(long, value_name = "FIELD", allow_hyphen_values = true)]
    sort: Option<String>,
    /// Only the newest N runs, or the first N by --sort [default: 40 in a table, else all]
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    selection: SelectionArgs,
}

/// A column, and whether it descends.
type Order = (Column<Run>, bool);

impl Args {
    pub fn run(self) -> Result<()> {
        let named = select(&self.fields.join(","))?;
        let order = self.sort.as_deref().map(order).transpose()?;
        let selection = self.selection.open()?;
        let style = output::style(self.format.format, &selection.zone);
        if style.is_table() {
            return write_table(&selection, &style, named, order, self.limit.unwrap_or(TABLE_ROWS));
        }
        let columns = if named.is_empty() { select(fields::STANDARD)? } else { named };
        let mut rows = style.rows(stdout(), columns.iter().map(|column| column.heading))?;
        selection
            .list(order, self.limit, |run| Ok(rows.write(columns.iter().map(|column| column.of(run)))?))?;
        Ok(rows.finish()?)
    }
}

fn select(list: &str) -> Result<Vec<Column<Run>>> {
    Ok(fields::select(&fields::of_run(), list).map_err(|error| WrongUsage(error.to_string()))?)
}

fn order(field: &str) -> Result<Order> {
    match select(field.trim_start_matches(['-', '+']))?.as_slice() {
        [column] => Ok((*column, field.starts_with('-'))),
        _ => Err(WrongUsage("--sort takes one field".into()).into()),
    }
}

fn write_table(
    selection: &Selection,
    style: &Style,
    named: Vec<Column<Run>>,
    order: Option<Order>,
    limit: u64,
) -> Result<()> {
    if limit > MAX_TABLE_ROWS {
        return Err(WrongUsage(format!(
            "a table holds at most {MAX_TABLE_ROWS} rows; --format csv gives all"
        ))
        .into());
    }
    let sorted_by = order.map(|(column, _)| column);
    let mut runs = Vec::new();
    selection.list(order, Some(limit + 1), |run| {
        runs.push(run.clone());
        Ok(())
    })?;
    let mut out = stdout();
    if runs.is_empty() {
        writeln!(out, "No jobs match.")?;
        return Ok(out.flush()?);
    }
    let is_cut = runs.len() as u64 > limit;
    if is_cut {
        runs.remove(if sorted_by.is_some() { runs.len() - 1 } else { 0 });
    }
    let columns = if named.is_empty() { telling_columns(&runs, sorted_by) } else { named };
    style.write(&mut out, &columns, &runs)?;
    if is_cut {
        let which = if sorted_by.is_some() { "first" } else { "newest" };
        writeln!(out, "These are the {which} {limit} runs. --limit N shows more, --format csv all.")?;
    }
    out.flush()?;
    for run in runs.iter().filter(|run| run.cpu_is_implausible()) {
        warn(format_args!(
            "job {}: sacct gives it more CPU time than it was allocated, which is implausible",
            run.id
        ));
    }
    Ok(())
}

/// The usual columns, without those that would say nothing about these runs.
fn telling_columns(runs: &[Run], sorted_by: Option<Column<Run>>) -> Vec<Column<Run>> {
    let all = fields::of_run();
    let varies = |column: &Column<Run>| runs.iter().any(|run| column.of(run) != column.of(&runs[0]));
    let mut columns = fields::with_values(fields::named(&all, &format!("cluster,{TABLE_FIELDS}")), runs);
    columns.retain(|column| match column.heading.name {
        "cluster" | "user" => varies(column),
        "gpus" => runs.iter().any(|run| run.gpus() > Some(0)),
        _ => true,
    });
    if let Some(sorted_by) =
        sorted_by.filter(|sorted_by| columns.iter().all(|column| column.heading != sorted_by.heading))
    {
        columns.insert(columns.len().min(2), sorted_by);
    }
    columns
}
