//! The runs that `sledger job` was asked for: as pages, as nested JSON, or as lists of their parts.

use std::{cmp::Reverse, collections::HashMap, io::Write};

use anyhow::Result;
use sledger_draw::{Style, write_json_object};
use sledger_model::{
    books, fields,
    inquiry::Inquiry,
    merge,
    query::JobSelector,
    run::{Run, RunDetail},
    table::{Column, human},
    totals::Totals,
};
use sledger_record::State;

use super::timeline::{Sample, samples};
use crate::{job, waits};

/// Beyond this many runs, people get a line for each instead of a page.
const MOST_PAGES: u64 = 8;

/// Passes each run to its argument.
pub type EachDetail<'a> = &'a dyn Fn(&mut dyn FnMut(RunDetail) -> Result<()>) -> Result<()>;

/// The jobs keep their order, and each begins with its last attempt, which says how it went.
fn last_attempts_first<T>(oldest_first: impl IntoIterator<Item = T>, run_of: fn(&T) -> &Run) -> Vec<T> {
    let mut first_places = HashMap::new();
    let mut placed = Vec::from_iter(oldest_first.into_iter().enumerate().map(|(place, item)| {
        let run = run_of(&item);
        let job = (run.association.cluster.clone(), JobSelector::from(&run.id));
        ((*first_places.entry(job).or_insert(place), Reverse(place)), item)
    }));
    placed.sort_by_key(|(place, _)| *place);
    placed.into_iter().map(|(_, item)| item).collect()
}

/// A page for each run, or a line if there are many, and their totals.
pub fn write_pages(
    mut out: impl Write,
    inquiry: Inquiry,
    each: EachDetail,
    runs: &[Run],
    style: &Style,
) -> Result<()> {
    if runs.len() as u64 > MOST_PAGES {
        let list = "job_id,state,elapsed_s,cpu_efficiency,peak_mem_bytes,mem_efficiency,gpu_utilization,cost,node_list,why";
        let columns = fields::with_values(fields::named(&job::columns(), list), runs);
        style.write(&mut out, &columns, last_attempts_first(runs, |run| run))?;
        writeln!(out, "\n`sledger job {}` shows one of them in full.", runs[0].id)?;
    } else {
        let (mut details, mut separator) = (Vec::new(), "");
        each(&mut |detail| {
            details.push(detail);
            Ok(())
        })?;
        for detail in last_attempts_first(details, |detail| &detail.run) {
            write!(out, "{}", std::mem::replace(&mut separator, "\n"))?;
            super::text::write(&mut out, &detail, &waits::lines(inquiry, &detail.run, &style.zone), style)?;
        }
    }
    if runs.len() > 1 && !runs.iter().all(has_not_run) {
        let mut totals = Totals::default();
        runs.iter().for_each(|run| totals.add(run));
        write_totals(&mut out, totals, style)?;
    }
    Ok(out.flush()?)
}

pub fn has_not_run(run: &Run) -> bool {
    run.never_started() || run.state() == Some(State::Pending)
}

pub fn write_totals(mut out: impl Write, totals: Totals, style: &Style) -> Result<()> {
    writeln!(out, "\nAll {} together:", human::count(totals.jobs, "run"))?;
    let totals = [totals];
    let columns = [Totals::columns(), fields::named(&books::columns(), "cost,energy_kwh")].concat();
    Ok(style.write(out, &fields::with_values(columns, &totals)[1..], &totals)?)
}

pub fn write_steps(out: impl Write, each: EachDetail, style: &Style) -> Result<()> {
    write_parts(out, each, style, "job_id", main_columns(style, fields::of_step()), merge::steps)
}

pub fn write_nodes(out: impl Write, each: EachDetail, style: &Style) -> Result<()> {
    write_parts(out, each, style, "job_id", main_columns(style, fields::of_node()), merge::nodes)
}

pub fn write_programs(out: impl Write, each: EachDetail, style: &Style) -> Result<()> {
    write_parts(out, each, style, "job_id", job::programs::columns(), |detail| {
        merge::programs(&detail.node_records)
    })
}

pub fn write_cards(out: impl Write, each: EachDetail, style: &Style) -> Result<()> {
    write_parts(out, each, style, "job_id", job::cards::columns(), |detail| {
        merge::cards(&detail.node_records)
    })
}

pub fn write_samples(out: impl Write, each: EachDetail, style: &Style) -> Result<()> {
    write_parts(out, each, style, "job_id,attempt", Sample::columns(), |detail| samples(&detail.node_records))
}

/// Those that a table has room for.
fn main_columns<R>(style: &Style, mut columns: Vec<Column<R>>) -> Vec<Column<R>> {
    let is_main =
        |name| ["step", "name", "node", "state"].contains(&name) || super::text::USAGE_FIELDS.contains(&name);
    columns.retain(|column| !style.is_table() || is_main(column.heading.name));
    columns
}

/// One row for each part, led by the run that it belongs to. A table names that by `in_table`.
fn write_parts<R>(
    out: impl Write,
    each: EachDetail,
    style: &Style,
    in_table: &str,
    columns: Vec<Column<R>>,
    parts: fn(&RunDetail) -> Vec<R>,
) -> Result<()> {
    let of_run =
        fields::named(&fields::of_run(), if style.is_table() { in_table } else { "cluster,job_id,attempt" });
    let headings =
        of_run.iter().map(|column| column.heading).chain(columns.iter().map(|column| column.heading));
    let mut rows = style.rows(out, headings)?;
    each(&mut |detail| {
        for part in parts(&detail) {
            rows.write(
                of_run
                    .iter()
                    .map(|column| column.of(&detail.run))
                    .chain(columns.iter().map(|column| column.of(&part))),
            )?;
        }
        Ok(())
    })?;
    Ok(rows.finish()?)
}

/// One object a run, with its `steps`, `programs` and `gpu_cards`, and with `node_records` for each step on each node.
pub fn write_nested(mut out: impl Write, each: EachDetail, style: &Style) -> Result<()> {
    let (of_run, of_step, of_node) = (job::columns(), fields::of_step(), fields::of_node());
    let mut separator = "";
    write!(out, "[")?;
    each(&mut |detail| {
        write!(out, "{}\n{{", std::mem::replace(&mut separator, ","))?;
        write_json_object(
            &mut out,
            of_run.iter().map(|column| (column.heading.name, column.of(&detail.run))),
            &style.zone,
        )?;
        write!(out, ",\n\"steps\":")?;
        style.write(&mut out, &of_step, &merge::steps(&detail))?;
        write!(out, ",\"node_records\":")?;
        style.write(&mut out, &of_node, &merge::nodes(&detail))?;
        write!(out, ",\"programs\":")?;
        style.write(&mut out, &job::programs::columns(), &merge::programs(&detail.node_records))?;
        write!(out, ",\"gpu_cards\":")?;
        style.write(&mut out, &job::cards::columns(), &merge::cards(&detail.node_records))?;
        Ok(write!(out, "}}")?)
    })?;
    writeln!(out, "\n]")?;
    Ok(out.flush()?)
}
