//! `sledger usage`

use std::io::Write;

use anyhow::Result;

use super::{
    output::{self, FormatArgs},
    selection::SelectionArgs,
};
use crate::{
    model::{key::Key, query::Summand, sums::Gaps},
    render::Style,
    report::{
        totals::Totals,
        usage::{Row, Usage},
    },
    system::diagnostics::{WrongUsage, stdout, warn},
    table::{Column, Value, human::count},
};

const TABLE_ROWS: usize = 60;

/// Total the hours allocated and used, with their efficiency
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sledger usage --by user -S 2026-01-01
  sledger usage --by account,month --format csv")]
pub struct Args {
    /// One row for each combination of these
    #[arg(
        long,
        value_name = "KEYS",
        value_enum,
        value_delimiter = ',',
        default_value = "user",
        ignore_case = true
    )]
    by: Vec<Key>,
    /// Rows in the table: the largest, or the newest periods
    #[arg(short = 'n', long, value_name = "N", default_value_t = TABLE_ROWS)]
    limit: usize,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    selection: SelectionArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        distinct(&self.by)?;
        let selection = self.selection.open()?;
        let mut usage = Usage::new(&self.by, &selection.filter, &selection.zone);
        selection.scan_summed(usage.summable(), |summand| match summand {
            Summand::Run(run) => usage.add(run),
            Summand::Sums(association, month, sums) => usage.add_sums(association, month, sums),
        })?;
        let (total, gaps) = (usage.total, usage.gaps);
        let rows = usage.into_rows();
        warn_of_gaps(gaps, &self.by, &rows);

        let style = output::style(self.format.format, &selection.zone);
        if style.is_table() {
            return self.write_table(&style, rows, total);
        }
        write_rows(stdout(), &style, &self.by, &Totals::columns(), &rows)
    }

    fn write_table(&self, style: &Style, mut rows: Vec<Row<Totals>>, total: Totals) -> Result<()> {
        let (mut out, all) = (stdout(), rows.len());
        if rows.is_empty() {
            writeln!(out, "No jobs match.")?;
            return Ok(out.flush()?);
        }
        let period = self.by.iter().position(|key| key.period().is_some());
        match period {
            Some(period) => rows.sort_by(|a, b| b.0[period].cmp(&a.0[period])),
            None => {
                rows.sort_by(|a, b| b.1.cpu_hours().unwrap_or(0.0).total_cmp(&a.1.cpu_hours().unwrap_or(0.0)))
            }
        }
        rows.truncate(self.limit);
        if period.is_some() {
            rows.sort_by(|a, b| a.0.cmp(&b.0));
        }
        if all > 1 {
            let label = |index| Some(if index == 0 { "total" } else { "" }.into());
            rows.push(((0..self.by.len()).map(label).collect(), total));
        }
        let mut columns = Totals::columns();
        columns.retain(|column| {
            ![Value::Unknown, Value::Number(0.0)].contains(&column.of(&total))
                || column.heading.name == "cpu_hours"
        });
        write_rows(&mut out, style, &self.by, &columns, &rows)?;
        if all > self.limit {
            let which = if period.is_some() { "newest" } else { "largest" };
            writeln!(
                out,
                "These are the {which} {} of {all} rows; the total is of all. --limit N shows more, --format csv all.",
                self.limit
            )?;
        }
        Ok(out.flush()?)
    }
}

pub fn distinct(keys: &[Key]) -> Result<&[Key], WrongUsage> {
    match keys.iter().enumerate().find(|(at, key)| keys[..*at].contains(key)) {
        Some((_, twice)) => Err(WrongUsage(format!("--by names {} twice", twice.heading().name))),
        None => Ok(keys),
    }
}

pub fn write_rows<T>(
    out: impl Write,
    style: &Style,
    keys: &[Key],
    columns: &[Column<T>],
    rows: &[Row<T>],
) -> Result<()> {
    let headings = keys.iter().map(|key| key.heading()).chain(columns.iter().map(|column| column.heading));
    let mut writer = style.rows(out, headings)?;
    for (values, sums) in rows {
        let values = values.iter().map(|value| value.as_ref().into());
        writer.write(values.chain(columns.iter().map(|column| column.of(sums))))?;
    }
    Ok(writer.finish()?)
}

pub fn warn_of_gaps<T>(gaps: Gaps, keys: &[Key], rows: &[Row<T>]) {
    let left_out = [
        (gaps.without_elapsed, "the hours", "their Elapsed is unknown"),
        (gaps.without_cpus, "the CPU hours", "their AllocCPUS is unknown"),
        (gaps.implausible_cpu, "the CPU efficiency", "implausible, with more CPU time than was allocated"),
        (gaps.only_from_nodes, "the totals", "measured on nodes, but not yet reported by Slurm"),
    ];
    for (runs, figures, cause) in left_out.into_iter().filter(|(runs, ..)| *runs > 0) {
        warn(format_args!("{} left out of {figures}: {cause}", count(runs.unsigned_abs(), "run")));
    }
    for (index, key) in keys.iter().enumerate() {
        if !rows.is_empty() && rows.iter().all(|(values, _)| values[index].is_none()) {
            warn(format_args!(
                "no run has a {}: that needs the column {}",
                key.heading().name,
                key.sacct_column()
            ));
        }
    }
}
