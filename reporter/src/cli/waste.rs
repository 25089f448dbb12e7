//! `sledger waste`

use std::io::Write;

use anyhow::Result;

use super::{
    output::{self, FormatArgs},
    selection::SelectionArgs,
    usage::{distinct, warn_of_gaps, write_rows},
};
use crate::{
    model::key::Key,
    report::{usage::Usage, waste::Waste},
    system::diagnostics::{stdout, warn},
    table::Value,
};

const TABLE_ROWS: usize = 10;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Order {
    Cpu,
    #[value(alias = "mem")]
    Memory,
    Gpu,
    #[value(alias = "failures")]
    Failed,
}

/// Show who and what holds the most unused CPU, memory and GPU hours, and the hours lost to failures
#[derive(clap::Args)]
#[command(after_help = "Unused hours are those of the jobs that were measured. \
Lost hours are all that failed jobs held.

Examples:
  sledger waste -S 30d
  sledger waste --sort gpu --by account,user --format csv")]
pub struct Args {
    /// One row for each combination of these [default: user; a table also shows user,name]
    #[arg(long, value_name = "KEYS", value_enum, value_delimiter = ',', ignore_case = true)]
    by: Vec<Key>,
    /// Whose hours come first
    #[arg(long, value_name = "KIND", value_enum, default_value = "cpu", ignore_case = true)]
    sort: Order,
    /// Rows in each table
    #[arg(short = 'n', long, value_name = "N", default_value_t = TABLE_ROWS)]
    limit: usize,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    selection: SelectionArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let style = output::style(self.format.format, &self.selection.zone());
        let groupings: &[&[Key]] = match (distinct(&self.by)?, style.is_table()) {
            ([], true) => &[&[Key::User], &[Key::User, Key::Name]],
            ([], false) => &[&[Key::User]],
            (keys, _) => &[keys],
        };
        let selection = self.selection.open()?;
        let tally = |keys: &&[Key]| Usage::<Waste>::new(keys, &selection.filter, &selection.zone);
        let mut usages: Vec<_> = groupings.iter().map(tally).collect();
        let found = selection.scan(|run| usages.iter_mut().try_for_each(|usage| usage.add(run)))?;
        let (total, gaps, mut out) = (usages[0].total, usages[0].gaps, stdout());
        if found == 0 && style.is_table() {
            writeln!(out, "No jobs match.")?;
            return Ok(out.flush()?);
        } else if found > 0 && total.unused_cpu.get().or(total.unused_memory.get()).is_none() {
            warn("no job's use is known: that needs the SPANK plugin, or TotalCPU and MaxRSS from sacct");
        }

        let mut columns = Waste::columns();
        let is_empty = |value: Value| [Value::Unknown, Value::Number(0.0)].contains(&value);
        columns.retain(|column| !(style.is_table() && is_empty(column.of(&total))));
        for (index, (keys, usage)) in groupings.iter().zip(usages).enumerate() {
            let mut rows = usage.into_rows();
            if index == 0 {
                warn_of_gaps(gaps, keys, &rows);
            }
            rows.sort_by(|a, b| self.hours(&b.1).total_cmp(&self.hours(&a.1)));
            let all = rows.len();
            if style.is_table() {
                write!(out, "{}", if index == 0 { "" } else { "\n" })?;
                rows.truncate(self.limit);
            }
            write_rows(&mut out, &style, keys, &columns, &rows)?;
            if all > rows.len() {
                writeln!(
                    out,
                    "These are the first {} of {all}. --limit N shows more, --format csv all.",
                    rows.len()
                )?;
            }
        }
        Ok(out.flush()?)
    }

    fn hours(&self, waste: &Waste) -> f64 {
        let sum = match self.sort {
            Order::Cpu => waste.unused_cpu,
            Order::Memory => waste.unused_memory,
            Order::Gpu => waste.unused_gpu,
            Order::Failed => waste.failed_cpu,
        };
        sum.get().unwrap_or(-1.0)
    }
}
