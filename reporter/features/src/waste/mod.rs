//! `sledger waste`: hours that were held and not used, and hours that went into runs that failed.

use std::io::Write;

use anyhow::Result;
use sledger_draw::Style;
use sledger_model::{
    answer::Caveat,
    fields,
    grouping::Hours,
    key::Key,
    query::Filter,
    table::{Column, Value, human},
    totals::{Term, Totals},
};
use sledger_site::diagnostics::WrongUsage;

use crate::{
    selection::Selection,
    usage::{Breakdown, Sort, Usage, UsageRow, Waits, distinct, text},
};

const TABLE_ROWS: usize = 10;

/// Of the CPU hours. Some always are, such as those of running jobs.
const NOTABLY_UNMEASURED: f64 = 0.2;

/// Show who and what holds the most unused CPU, memory and GPU hours, and the hours lost to failures
#[derive(clap::Args)]
#[command(
    after_help = "Unused hours are those that measured jobs asked for, without what Slurm added to fill a core or node. \
Lost hours are all that failed jobs held.

Examples:
  sledger waste -S 30d
  sledger waste --sort gpu --by account,user --format csv"
)]
pub struct Question {
    /// One row for each combination of these [default: user; a table also shows user,name]
    #[arg(long, value_name = "KEYS", value_enum, value_delimiter = ',', ignore_case = true)]
    by: Vec<Key>,
    /// Whose hours come first: cpu, memory, gpu or failed. Or a field, largest first with a minus: -jobs
    #[arg(long, value_name = "KIND", default_value = "cpu", allow_hyphen_values = true)]
    sort: String,
    /// Only the first N rows [default: 10 in each table on a terminal, else all]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
}

/// Those that need `Hours::UsageAndWaste`.
pub fn hours_columns() -> Vec<Column<UsageRow>> {
    fn hours(row: &UsageRow, term: Term) -> Value<'static> {
        row.group.totals.hours(term).into()
    }
    let column = Column::<UsageRow>::new;
    vec![
        column("unused_cpu_hours", "IDLE CPU H", |row| hours(row, Term::UnusedCpu)),
        column("unused_mem_gib_hours", "IDLE GiB H", |row| hours(row, Term::UnusedMemory)),
        column("unused_gpu_hours", "IDLE GPU H", |row| hours(row, Term::GpuIdle)),
        column("failed_cpu_hours", "LOST CPU H", |row| hours(row, Term::FailedCpu)),
        column("failed_gpu_hours", "LOST GPU H", |row| hours(row, Term::FailedGpu)),
    ]
}

pub fn columns() -> Vec<Column<UsageRow>> {
    fields::named(
        &[UsageRow::columns(), hours_columns()].concat(),
        "jobs,unused_cpu_hours,unused_mem_gib_hours,unused_gpu_hours,failed_jobs,failed_cpu_hours,failed_gpu_hours,\
         cpu_efficiency,mem_efficiency,cpu_hours,gpu_hours,gpu_used_hours",
    )
}

fn unmeasured_share(totals: &Totals) -> Option<f64> {
    Some(1.0 - totals.hours(Term::MeasuredCpu)? / totals.cpu_hours().filter(|hours| *hours > 0.0)?)
}

impl Question {
    pub fn keys(&self) -> &[Key] {
        if self.by.is_empty() { &[Key::User] } else { &self.by }
    }

    pub fn sort(&self) -> Result<Sort, WrongUsage> {
        let field = match self.sort.to_ascii_lowercase().as_str() {
            "cpu" => "-unused_cpu_hours",
            "memory" | "mem" => "-unused_mem_gib_hours",
            "gpu" => "-unused_gpu_hours",
            "failed" | "failures" => "-failed_cpu_hours",
            _ => &self.sort,
        };
        Sort::parse(field, self.keys(), &columns())
    }
}

impl crate::question::Question for Question {
    const COMMAND: &str = "waste";

    fn check(&self, _: &Filter) -> Result<()> {
        Ok(distinct(&self.by).and(self.sort()).map(drop)?)
    }

    fn write(&self, selection: &Selection, style: &Style, mut out: impl Write) -> Result<()> {
        let adds_names = self.by.is_empty() && style.is_table();
        let gather = |keys: &[Key]| {
            let breakdown = Breakdown { keys: keys.into(), hours: Hours::UsageAndWaste, waits: Waits::None };
            Usage::gather(&|groupings| selection.group(groupings), [breakdown], &selection.zone)
                .map(|[usage]| usage)
        };
        // Pruned runs have no names, so the first table does not follow from the second.
        let (usage, by_name) =
            (gather(self.keys())?, adds_names.then(|| gather(&[Key::User, Key::Name])).transpose()?);
        let total = usage.totals();
        if usage.rows.is_empty() && style.is_table() {
            writeln!(out, "No jobs match.")?;
            return Ok(out.flush()?);
        } else if !usage.rows.is_empty()
            && total.hours(Term::UnusedCpu).or(total.hours(Term::UnusedMemory)).is_none()
        {
            let cause =
                "no job's use is known: that needs the SPANK plugin, or TotalCPU and MaxRSS from sacct";
            selection.add_caveat(Caveat::Unknown(cause.into()));
        } else if let Some(share) = unmeasured_share(total).filter(|share| *share >= NOTABLY_UNMEASURED) {
            let share = human::percent(share);
            selection.add_caveat(Caveat::Unknown(format!(
                "idle hours are unknown for {share} of the CPU hours, whose use was not measured"
            )));
        }
        let (mut columns, sort) = (columns(), self.sort()?);
        let is_sorted_by = |column: &Column<UsageRow>| sort.by.is_ok_and(|by| by.heading == column.heading);
        let is_minor =
            |column: &Column<UsageRow>| column.heading.name.starts_with("gpu_") && !is_sorted_by(column);
        columns.retain(|column| {
            !(style.is_table() && (text::says_nothing(column, &usage.total) || is_minor(column)))
        });
        let limit = style.most_rows(self.limit, TABLE_ROWS);
        for (index, mut usage) in
            [usage].into_iter().chain(by_name.filter(|it| !it.rows.is_empty())).enumerate()
        {
            match index {
                0 => selection.inquiry.caveats.extend(usage.caveats(false)),
                _ => writeln!(out)?,
            }
            let all = usage.rows.len();
            usage.rank(Some(sort), limit);
            text::write_rows(&mut out, style, &usage.keys, &columns, &usage.rows)?;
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
