//! The runs that waited for I/O in some period, such as a file system's bad night.

use std::{collections::BTreeMap, io::Write};

use anyhow::Result;
use sledger_draw::Style;
use sledger_model::{
    answer::Caveat,
    condition::{Comparison, Condition},
    fields::{self, inner},
    run::{Run, RunDetail},
    table::{Column, Value},
};
use sledger_record::{Seconds, Timestamp};

use crate::selection::Selection;

const TABLE_ROWS: usize = 40;
const MOST_ROWS: usize = 20_000;

struct Stalled {
    run: Run,
    /// Within the period, on the node that waited longest.
    stalled: Seconds,
    /// From its first stall in the period to its last.
    span: (Timestamp, Timestamp),
    /// How long it ran in the period.
    ran: Option<Seconds>,
}

impl Stalled {
    fn of(
        RunDetail { run, node_records, .. }: RunDetail,
        (since, until): (Timestamp, Timestamp),
    ) -> Option<Self> {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for record in &node_records {
            for stall in record.stalls.iter().flatten() {
                let [from, to] = [stall.from, stall.until].map(|after| record.moment(after));
                let density =
                    stall.stalled.0 as f64 / stall.until.0.saturating_sub(stall.from.0).max(1) as f64;
                let within = (from.max(since), to.min(until), density.min(1.0));
                by_node.entry(&record.node).or_default().extend((within.0 < within.1).then_some(within));
            }
        }
        // Steps on one node may wait at the same time.
        let seconds = |stalls: &mut Vec<(Timestamp, Timestamp, f64)>| {
            stalls.sort_by_key(|(from, ..)| *from);
            let add = |(sum, covered): (f64, Timestamp),
                       (from, to, density): &(Timestamp, Timestamp, f64)| {
                (sum + to.since(covered.max(*from)).unwrap_or_default().0 as f64 * density, covered.max(*to))
            };
            Seconds(stalls.iter().fold((0.0, since), add).0.round() as u64)
        };
        let stalled = by_node.values_mut().map(seconds).max().filter(|stalled| stalled.0 > 0)?;
        let spans = by_node.values().flatten().map(|(from, to, _)| (*from, *to));
        let span = spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
        let ran = run.span().and_then(|(start, end)| end.min(until).since(start.max(since)));
        Some(Self { run, stalled, span, ran })
    }

    fn columns() -> Vec<Column<Self>> {
        let column = Column::<Self>::new;
        vec![
            column("stalled_s", "STALLED", |row| row.stalled.into()),
            column("stalled_fraction", "OF ITS TIME", |row| {
                Value::fraction(row.ran.map(|ran| row.stalled.0 as f64 / ran.0.max(row.stalled.0) as f64))
            }),
            column("stalled_from", "FROM", |row| row.span.0.into()),
            column("stalled_until", "UNTIL", |row| row.span.1.into()),
        ]
    }
}

/// The longest stalled first.
pub fn write(selection: &Selection, limit: Option<u64>, style: &Style, mut out: impl Write) -> Result<()> {
    let (since, until) = match selection.filter.at {
        Some(at) => (at, at + Seconds(1)),
        None => selection.filter.window(),
    };
    let filter = (selection.filter.clone())
        .and(Condition::compare(inner::STALLED_FROM, Comparison::Less, until.0 as f64))
        .and(Condition::compare(inner::STALLED_UNTIL, Comparison::Greater, since.0 as f64));
    let (mut found, mut all) = (Vec::new(), 0);
    let keep_longest = |found: &mut Vec<Stalled>| {
        found.sort_by_key(|row| std::cmp::Reverse(row.stalled));
        found.truncate(MOST_ROWS);
    };
    selection.inquiry.scan_details(&filter.into(), &mut |detail| {
        found.extend(Stalled::of(detail, (since, until)).inspect(|_| all += 1));
        if found.len() >= 2 * MOST_ROWS {
            keep_longest(&mut found);
        }
        Ok(())
    })?;
    if found.is_empty() && style.is_table() {
        writeln!(
            out,
            "No job is known to have stalled then, for ten seconds on end. Only the SPANK plugin records stalls."
        )?;
        writeln!(
            out,
            "--where \"bottleneck = 'io'\" lists the jobs that I/O held back, also by many short waits."
        )?;
        return Ok(out.flush()?);
    }
    keep_longest(&mut found);
    if all > MOST_ROWS {
        let remark = format!(
            "{all} runs stalled, and only the {MOST_ROWS} longest are listed; choose a shorter period"
        );
        selection.add_caveat(Caveat::Remark(remark));
    }
    let most = style.most_rows(limit.map(|limit| limit as usize), TABLE_ROWS);
    let of_run = |list| fields::named(&fields::of_run(), list);
    let (before, own) = (of_run("job_id,user,name"), Stalled::columns());
    let after =
        of_run(if style.is_table() { "state,node_list" } else { "state,node_list,cluster,attempt,work_dir" });
    let headings = |columns: &[Column<Run>]| Vec::from_iter(columns.iter().map(|column| column.heading));
    let headings = [headings(&before), own.iter().map(|column| column.heading).collect(), headings(&after)];
    let mut rows = style.rows(&mut out, headings.concat())?;
    for row in found.iter().take(most) {
        let [before, after] =
            [&before, &after].map(|columns| columns.iter().map(|column| column.of(&row.run)));
        rows.write(before.chain(own.iter().map(|column| column.of(row))).chain(after))?;
    }
    rows.finish()?;
    if style.is_table() && found.len() > most {
        writeln!(out, "These {most} of {all} stalled longest. --limit N shows more.")?;
    }
    Ok(out.flush()?)
}
