//! Hours that were held and not used, and hours that went into runs that failed.

use sledger_model::{
    table::{Column, Value},
    totals::{Term, Totals},
};

use crate::usage::Row;

pub fn columns() -> Vec<Column<Row>> {
    fn hours(row: &Row, term: Term) -> Value<'static> {
        row.group.totals.hours(term).into()
    }
    let column = Column::<Row>::new;
    let of_usage = |name| Totals::columns().into_iter().filter(move |column| column.heading.name == name);
    let own = [
        column("unused_cpu_hours", "IDLE CPU H", |row| hours(row, Term::UnusedCpu)),
        column("unused_mem_gib_hours", "IDLE GiB H", |row| hours(row, Term::UnusedMemory)),
        column("unused_gpu_hours", "IDLE GPU H", |row| hours(row, Term::GpuIdle)),
        column("failed_jobs", "FAILED", |row| row.group.totals.failed_jobs.into()),
        column("failed_cpu_hours", "LOST CPU H", |row| hours(row, Term::FailedCpu)),
        column("failed_gpu_hours", "LOST GPU H", |row| hours(row, Term::FailedGpu)),
    ];
    of_usage("jobs")
        .chain(own)
        .chain(["cpu_efficiency", "mem_efficiency", "cpu_hours"].into_iter().flat_map(of_usage))
        .collect()
}

/// The most hours of this kind first.
pub fn sort(rows: &mut [Row], term: Term) {
    let hours = |row: &Row| row.group.totals.hours(term).unwrap_or(-1.0);
    rows.sort_by(|a, b| hours(b).total_cmp(&hours(a)));
}
