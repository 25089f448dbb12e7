//! Advice on recurring jobs: `#SBATCH` lines to paste, and rows.

use std::io::{self, Write};

use sledger_draw::{Format, Style};
use sledger_model::table::{
    Column,
    human::{self, count, memory_request, printable, time_request},
};

use sledger_record::MemoryPer;

use super::{Advice, Finding, Recommendation, most_pressing};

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
    Recommendation::columns::<Recommendation>().into_iter().map(to_copy).collect()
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

pub(super) fn gpu_remark(advice: &Advice) -> Option<String> {
    let runs = count(advice.evidence.gpu_runs.into(), "run");
    Some(match advice.uses_gpus? {
        true => format!("GPUs: used, up to {} busy in {runs}", human::percent(advice.evidence.busiest_gpus)),
        false => {
            let hours = human::number(advice.idle_gpu_hours()?);
            format!("GPUs: idle in all {runs}; asking for none saves {hours} GPU hours")
        }
    })
}

fn write_sbatch(out: &mut impl Write, row: &Recommendation) -> io::Result<()> {
    let advice = &row.advice;
    let owner = row.user.as_ref().map_or(String::new(), |user| format!(" of {}", printable(user)));
    writeln!(out, "# Job {}{owner}: {}", printable(&row.title()), count(advice.runs().into(), "recent run"))?;
    sbatch_lines(advice).into_iter().try_for_each(|(option, remark)| match option {
        Some(option) => writeln!(out, "#SBATCH {option:<20} # {remark}"),
        None => writeln!(out, "# {remark}"),
    })
}

pub(super) fn memory_option(unit: MemoryPer) -> &'static str {
    match unit {
        MemoryPer::Node => "mem",
        MemoryPer::Cpu => "mem-per-cpu",
        MemoryPer::Gpu => "mem-per-gpu",
    }
}

/// A resource's new option and value, if it has one, and the evidence.
pub(super) struct Line {
    pub option: Option<(&'static str, String)>,
    pub remark: String,
}

/// For memory, time and CPUs. An option is given only in the form in which the job asks for that resource.
pub(super) fn lines(advice: &Advice) -> [Line; 3] {
    let fewer = advice.cpus.change().zip(advice.asked.tasks());
    let memory = advice.memory_to_ask(fewer.map(|(cpus, _)| cpus));
    let options = [
        memory.map(|(unit, bytes)| (memory_option(unit), memory_request(bytes))),
        advice.time.change().map(|seconds| ("time", time_request(seconds))),
        fewer.map(|(cpus, tasks)| ("cpus-per-task", (cpus as u32 / tasks).to_string())),
    ];
    let layout = &advice.asked.layout;
    let mut findings = ["Memory", "Time", "CPUs"].into_iter().zip(advice.findings());
    options.map(|option| {
        let (label, finding) = findings.next().expect("there are three of each");
        let remark = match (&option, finding.change()) {
            (Some(("mem", _)), _) if layout.memory_per.is_none() && layout.tasks.is_none() => {
                format!("{finding}; in place of any --mem-per-cpu or --mem-per-gpu")
            }
            (Some(_), None) => format!("as much in all as before; {finding}"),
            (Some(_), Some(_)) => finding.to_string(),
            // Only a script or the plugin tells how many tasks share the CPUs.
            (None, Some(all)) => {
                format!(
                    "{label}: {} in all would do, and `sledger advise SCRIPT` says how; {finding}",
                    finding.show(all)
                )
            }
            (None, None) => format!("{label}: {finding}"),
        };
        Line { option, remark }
    })
}

/// Each option with its evidence. Where there is nothing to change, there is only a remark.
pub fn sbatch_lines(advice: &Advice) -> Vec<(Option<String>, String)> {
    let spelt = |line: Line| (line.option.map(|(name, value)| format!("--{name}={value}")), line.remark);
    let lines = lines(advice);
    let lowers = |line: &Line, finding: &Finding| line.option.is_some() && !finding.ran_out();
    // No record tells what a step asked for.
    let steps = (lowers(&lines[0], &advice.memory) || lowers(&lines[2], &advice.cpus))
        .then(|| "Does an srun in the script name CPUs or memory? Then use `sledger advise SCRIPT`, which heeds that".to_owned());
    let remarks = gpu_remark(advice).into_iter().chain(steps).map(|remark| (None, remark));
    lines.into_iter().map(spelt).chain(remarks).collect()
}
