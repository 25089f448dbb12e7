//! Advice on recurring jobs: `#SBATCH` lines to paste, and rows.

use std::io::{self, Write};

use sledger_draw::{Format, Style};
use sledger_model::table::{
    Column,
    human::{self, count, memory_request, printable, time_request},
};

use super::{Advice, Recommendation, most_pressing};

/// `Recommendation::columns` for people, who copy the requests into sbatch's options.
fn columns_to_copy() -> Vec<Column<Recommendation>> {
    let to_copy = |column: Column<Recommendation>| match (column.heading.name, column.heading.title) {
        (name @ "mem_bytes", title) => Column::new(name, title, |row: &Recommendation| {
            row.advice.memory.request().map(memory_request).into()
        }),
        (name @ "time_limit_s", title) => Column::new(name, title, |row: &Recommendation| {
            row.advice.time.request().map(time_request).into()
        }),
        _ => column,
    };
    Recommendation::columns().into_iter().map(to_copy).collect()
}

pub fn write_rows(
    out: impl Write,
    style: &Style,
    rows: impl Iterator<Item = Recommendation>,
) -> io::Result<()> {
    let columns =
        if style.format == Format::Markdown { columns_to_copy() } else { Recommendation::columns() };
    let mut out = style.rows(out, columns.iter().map(|column| column.heading))?;
    for row in rows {
        out.write(columns.iter().map(|column| column.of(&row)))?;
    }
    out.finish()
}

/// `#SBATCH` lines for the `limit` jobs that matter most.
pub fn write_most_pressing(
    mut out: impl Write,
    rows: impl Iterator<Item = Recommendation>,
    limit: usize,
) -> io::Result<()> {
    let (shown, advised, unadvised) = most_pressing(rows, limit);
    for (index, row) in shown.iter().enumerate() {
        write!(out, "{}", if index == 0 { "" } else { "\n" })?;
        write_sbatch(&mut out, row)?;
    }
    match advised + unadvised {
        0 => writeln!(out, "No finished job matches.")?,
        all if all > shown.len() as u64 => writeln!(
            out,
            "\n# These are {} of {all} jobs, {advised} of which have advice. --limit N shows more, --format csv all.",
            shown.len()
        )?,
        _ => {}
    }
    out.flush()
}

/// Over several nodes, the tasks decide how many CPUs there are.
fn cpus(advice: &Advice) -> Option<u64> {
    advice.cpus.request().filter(|_| !advice.spans_nodes).map(|cpus| cpus as u64)
}

pub(super) fn gpu_remark(advice: &Advice) -> Option<String> {
    let runs = count(advice.gpu_runs.into(), "run");
    Some(match advice.uses_gpus? {
        true => format!("GPUs: used, up to {} busy in {runs}", human::percent(advice.busiest_gpus)),
        false => {
            let hours = human::number(advice.idle_gpu_hours()?);
            format!("GPUs: idle in all {runs}; asking for none saves {hours} GPU hours")
        }
    })
}

fn write_sbatch(out: &mut impl Write, row: &Recommendation) -> io::Result<()> {
    let advice = &row.advice;
    let owner = row.user.as_ref().map_or(String::new(), |user| format!(" of {}", printable(user)));
    writeln!(out, "# Job {}{owner}: {}", printable(&row.name), count(advice.runs.into(), "recent run"))?;
    sbatch_lines(advice).into_iter().try_for_each(|(option, remark)| match option {
        Some(option) => writeln!(out, "#SBATCH {option:<20} # {remark}"),
        None => writeln!(out, "# {remark}"),
    })
}

/// Each option with its evidence. Where there is nothing to request, there is only a remark.
pub fn sbatch_lines(advice: &Advice) -> Vec<(Option<String>, String)> {
    let fewer_cpus = cpus(advice).filter(|_| advice.cpus.is_a_change());
    // Memory that goes by the CPU would shrink with them.
    let held = advice.memory_held.filter(|_| fewer_cpus.is_some());
    let memory = match advice.memory.request() {
        Some(bytes) => Some((format!("--mem={}", memory_request(bytes)), "")),
        None => held.map(|bytes| (format!("--mem={}", memory_request(bytes)), "as before; ")),
    };
    let time = advice.time.request().map(|seconds| (format!("--time={}", time_request(seconds)), ""));
    let cpus = fewer_cpus.map(|cpus| (format!("--cpus-per-task={cpus}"), "if the job has one task; "));
    let lines =
        [("Memory", memory, &advice.memory), ("Time", time, &advice.time), ("CPUs", cpus, &advice.cpus)];
    let lines = lines.map(|(label, option, finding)| match (option, finding.request()) {
        (Some((option, proviso)), _) => (Some(option), format!("{proviso}{finding}")),
        (None, Some(all)) => (None, format!("{label}: {all} in all; {finding}")),
        (None, None) => (None, format!("{label}: {finding}")),
    });
    lines.into_iter().chain(gpu_remark(advice).map(|remark| (None, remark))).collect()
}
