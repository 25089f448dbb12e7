//! One run: how it ended, what it held and did not use, and what to change.

mod array;
pub mod cards;
pub mod compare;
pub mod lists;
pub mod news;
pub mod programs;
mod question;
pub mod text;
pub mod timeline;
pub mod timeline_html;
pub mod timeline_plot;
mod topic;

use sledger_model::{
    books, fields, interactive,
    run::Run,
    table::{Column, Heading},
    totals::{Term, Totals},
    verdict::{self, Verdict},
};
use sledger_record::{Bytes, Seconds, State};

pub use self::{
    array::NoFailedTask,
    question::{Named, NoSuchJob, Question},
    topic::Topic,
};

/// Hours of allocation that went unused; each is unknown unless the run's whole usage is known.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Unused {
    pub cpu_hours: Option<f64>,
    pub memory: Option<Bytes>,
    pub memory_gib_hours: Option<f64>,
    pub gpu_hours: Option<f64>,
}

pub fn unused(run: &Run) -> Unused {
    let mut totals = Totals::default();
    totals.add(run);
    let memory_gib_hours = totals.hours(Term::UnusedMemory);
    let memory = run.asked_memory().zip(run.usage.peak_memory).filter(|_| memory_gib_hours.is_some()).map(
        |(held, peak)| {
            match run.state() {
                // The peak that killed it was never recorded.
                Some(State::OutOfMemory) => Bytes(0),
                _ => Bytes(held.0.saturating_sub(peak.0)),
            }
        },
    );
    Unused {
        cpu_hours: totals.hours(Term::UnusedCpu),
        memory,
        memory_gib_hours,
        gpu_hours: totals.gpu_idle_hours(),
    }
}

/// Only what one run can show; `sledger advise` weighs many.
pub fn next_time(run: &Run) -> Option<&'static str> {
    let ran_long = run.elapsed() >= Some(Seconds(60)) && !interactive::is_session(&run.request);
    // Of what it asked for, and not of what Slurm made of that.
    let of_asked = |share: Option<f64>, held: Option<u64>, asked: Option<u64>| {
        Some(share? * held? as f64 / asked? as f64)
    };
    let cpu = of_asked(run.cpu_efficiency(), run.cpus().map(u64::from), run.asked_cpus().map(u64::from));
    let memory =
        of_asked(run.memory_efficiency(), run.memory().map(|it| it.0), run.asked_memory().map(|it| it.0));
    let below = |share: Option<f64>, limit| ran_long && share.is_some_and(|share| share < limit);
    let verdict = verdict::of(run);
    if run.ran_out_of_memory() || run.usage.oom_kills > Some(0) {
        return Some("it ran out of memory: ask for more with --mem");
    } else if run.state() == Some(State::Timeout) && verdict != Some(Verdict::HungGpu) {
        return Some("it ran out of time: ask for more with --time");
    }
    let hints = [
        (below(run.usage.gpu_utilization(), 0.01), "the GPUs were idle: check that the program uses them"),
        (
            below(cpu, 0.5) && run.asked_cpus() > Some(1),
            "more than half of the CPU time went unused: try fewer CPUs",
        ),
        (
            below(memory, 0.5) && unused(run).memory.is_some_and(|memory| memory.gib() > 1.0),
            "more than half of the memory went unused: try a smaller --mem",
        ),
    ];
    verdict.and_then(Verdict::hint).or(hints.iter().find(|(holds, _)| *holds).map(|(_, hint)| *hint))
}

/// The verdict in a sentence, if it names a cause.
pub fn cause_of_slowness(run: &Run) -> Option<String> {
    verdict::of(run).filter(|verdict| verdict.names_a_cause()).and_then(|_| verdict::sentence(run))
}

/// The CPU time that the allocation held, in seconds.
pub fn held_cpu_seconds(run: &Run) -> Option<f64> {
    Some(f64::from(run.cpus()?) * run.measured_elapsed()?)
}

/// The exit code and the signal, each only where it tells how the run ended.
pub fn exit_code_and_signal(run: &Run) -> (Option<u32>, Option<u32>) {
    let outcome = &run.outcome;
    let exited = matches!(outcome.state, Some(State::Completed | State::Failed));
    // Slurm keeps its own out-of-memory code where the signal goes.
    let signal = outcome.signal.filter(|signal| *signal > 0 && outcome.state != Some(State::OutOfMemory));
    (outcome.exit_code.filter(|code| *code > 0 || (exited && signal.is_none())), signal)
}

/// A run's fields, and its cost and energy. Each keeps the place that it was released in.
pub fn columns() -> Vec<Column<Run>> {
    const UNUSED: [Heading; 3] = [
        Heading { name: "unused_cpu_hours", title: "UNUSED CPU HOURS" },
        Heading { name: "unused_mem_gib_hours", title: "UNUSED GiB HOURS" },
        Heading { name: "unused_gpu_hours", title: "UNUSED GPU HOURS" },
    ];
    let mut columns = fields::of_run();
    let unused = Vec::from(UNUSED.map(|heading| fields::named(&columns, heading.name)[0].under(heading)));
    columns.retain(|column| UNUSED.iter().all(|heading| heading.name != column.heading.name));
    let newest = columns.split_off(columns.iter().take_while(|column| column.heading.name != "rule").count());
    let later = fields::split_off_later(&mut columns);
    let in_words = vec![Column::new("verdict", "VERDICT", |run: &Run| verdict::sentence(run).into())];
    [columns, unused, later, books::columns(), newest, in_words].concat()
}
