//! A run's programs: as rows, in words, and as the bars that label its timeline.

use std::ops::Range;

use sledger_model::{
    merge::{self, OTHER, Program},
    table::{Column, Value, human},
};
use sledger_record::{Millis, NodeRecord, Text, Timestamp};

pub const MOST_BARS: usize = 6;

pub fn columns() -> Vec<Column<Program>> {
    let column = Column::<Program>::new;
    vec![
        column("program", "PROGRAM", |row| (&row.name).into()),
        column("cpu_used_s", "CPU USED", |row| row.cpu.into()),
        column("peak_mem_bytes", "PEAK MEM", |row| row.peak_memory.into()),
        column("start", "START", |row| row.span.map(|(from, _)| Timestamp(from.div_euclid(1000))).into()),
        column("elapsed_s", "ELAPSED", |row| {
            row.span.map(|(from, until)| Millis(until.abs_diff(from))).into()
        }),
        column("steps", "STEPS", |row| match &row.steps[..] {
            [] => Value::Unknown,
            [first, _, _, _, _, .., last] => format!("{} from {first} to {last}", row.steps.len()).into(),
            few => Vec::from_iter(few.iter().map(ToString::to_string)).join(",").into(),
        }),
    ]
}

/// Those with a hundredth of the CPU time or a twentieth of the largest's memory, unless none did anything.
fn notable(records: &[NodeRecord]) -> Vec<Program> {
    let mut all = merge::programs(records);
    let cpu = all.iter().fold(Millis(0), |sum, program| sum + program.cpu).0;
    all.retain(|program| program.name.as_str() != OTHER);
    let peak = all.iter().filter_map(|program| program.peak_memory).max().unwrap_or_default().0;
    let is_notable = |program: &Program| {
        program.cpu.0 >= (cpu / 100).max(100)
            || program.peak_memory.unwrap_or_default().0 >= (peak / 20).max(16 << 20)
    };
    if all.iter().any(is_notable) {
        all.retain(is_notable);
    }
    all.truncate(MOST_BARS);
    all
}

/// `gzip (00:01:10 of CPU time, 1.2M)`, and so on.
pub fn in_words(records: &[NodeRecord]) -> Option<String> {
    let words = |Program { name, cpu, peak_memory, .. }: Program| {
        let (cpu, peak) =
            (human::duration(cpu.seconds()), human::bytes(peak_memory.unwrap_or_default().0 as f64));
        format!("{name} ({cpu} of CPU time, {peak})")
    };
    notable(records).into_iter().map(words).reduce(|all, next| all + ", " + &next)
}

/// When a program ran, in shares of the run's life.
pub struct Bar {
    pub name: Text,
    pub span: Range<f64>,
}

/// Those with the most CPU time, in the order of their starts.
pub fn bars(records: &[NodeRecord], most: usize) -> Vec<Bar> {
    let Some(life) = merge::life(records) else { return Vec::new() };
    let share = |time: i64| {
        time.clamp(life.start, life.end).abs_diff(life.start) as f64
            / life.end.abs_diff(life.start).max(1) as f64
    };
    let mut all = notable(records);
    all.truncate(most);
    all.sort_by_key(|program| program.span);
    let bar =
        |Program { name, span, .. }| span.map(|(from, until)| Bar { name, span: share(from)..share(until) });
    all.into_iter().filter_map(bar).collect()
}
