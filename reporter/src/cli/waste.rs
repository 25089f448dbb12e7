//! `sledger waste`

use std::io::Write;

use anyhow::Result;
use sledger_features::{
    usage::{Row, Usage, Waits},
    waste,
};
use sledger_model::{
    grouping::{Hours, roll_up},
    key::Key,
    totals::Term,
};
use sledger_site::diagnostics::{stdout, warn};

use super::{
    output::{self, FormatArgs},
    selection::SelectionArgs,
    usage::distinct,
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
    /// Only the first N rows [default: 10 in each table on a terminal, else all]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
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
        let finest = groupings[groupings.len() - 1];
        let ask = |groupings: &_| selection.group(groupings);
        let mut usage = Usage::gather(&ask, finest, (Hours::UsageAndWaste, Waits::None), &selection.zone)?;
        let (mut out, total) = (stdout(), &usage.total.group.totals);
        if usage.rows.is_empty() && style.is_table() {
            writeln!(out, "No jobs match.")?;
            return Ok(out.flush()?);
        } else if !usage.rows.is_empty()
            && total.hours(Term::UnusedCpu).or(total.hours(Term::UnusedMemory)).is_none()
        {
            warn("no job's use is known: that needs the SPANK plugin, or TotalCPU and MaxRSS from sacct");
        }
        usage.warn_of_gaps(groupings[0]);

        let mut columns = waste::columns();
        columns.retain(|column| {
            !(style.is_table() && sledger_features::usage::text::says_nothing(column, &usage.total))
        });
        let limit = style.most_rows(self.limit, TABLE_ROWS);
        for (index, keys) in groupings.iter().enumerate() {
            let mut rows = match keys.len() < finest.len() {
                true => roll_up(usage.rows.iter().map(|row| &row.group), &[0])
                    .into_iter()
                    .map(Row::from)
                    .collect(),
                false => std::mem::take(&mut usage.rows),
            };
            waste::sort(&mut rows, self.sort.term());
            let all = rows.len();
            rows.truncate(limit);
            write!(out, "{}", if index == 0 { "" } else { "\n" })?;
            sledger_features::usage::text::write_rows(&mut out, &style, keys, &columns, &rows)?;
            if all > limit && style.is_table() {
                writeln!(
                    out,
                    "These are the first {limit} of {all}. --limit N shows more, --format csv all."
                )?;
            }
        }
        Ok(out.flush()?)
    }
}

impl Order {
    fn term(self) -> Term {
        match self {
            Self::Cpu => Term::UnusedCpu,
            Self::Memory => Term::UnusedMemory,
            Self::Gpu => Term::GpuIdle,
            Self::Failed => Term::FailedCpu,
        }
    }
}
