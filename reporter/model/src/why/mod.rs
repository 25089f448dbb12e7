//! One sentence on why a run did not complete, or why it waits. It says only what the evidence shows.

pub mod limit;
mod waiting;

use nix::sys::signal::Signal;
use sledger_record::{Bytes, State, StepId};

pub use self::waiting::{cannot_start, is_lasting, reason, waited};
use super::{
    failure::{Ending, SIGKILL, SIGNALLED},
    hosts,
    run::{Mark, Run},
};
use crate::table::human;

/// What is left of `ESLURMD_IO_ERROR` when Slurm takes that error for a wait status.
const CANNOT_OPEN_OUTPUT: u32 = 53;

/// `None` for a run that has completed or is running.
pub fn sentence(run: &Run) -> Option<String> {
    if run.marks.has(Mark::Runaway) {
        return Some(
            "Slurm forgot it without reporting its end, so it is closed at its last sign of life.".into(),
        );
    }
    let before_start = if run.never_started() { " before it started" } else { "" };
    let mut sentence = match run.state()? {
        State::Completed | State::Running | State::Suspended | State::Resizing => return None,
        State::Pending if run.spent_budget.is_some() => {
            format!("It waits because the budget of the account {} is spent", run.spent_budget.as_ref()?)
        }
        State::Pending => waiting::in_words(run.request.reason.as_ref()?, run.request.held_by.as_deref()),
        State::Failed if run.never_started() => "It failed before it started".to_owned(),
        State::Failed => failed(run),
        State::OutOfMemory => out_of_memory(run),
        State::Timeout => timed_out(run),
        State::Cancelled if run.outcome.cancelled_by == Some(0) => {
            format!("It was cancelled by root{before_start}{}", over_memory_limit(run))
        }
        State::Cancelled => format!("It was cancelled{}{before_start}", phrase(" by ", canceller(run))),
        State::NodeFail => format!("{} failed", failed_node(run)),
        State::BootFail => format!("{} failed to boot", failed_node(run)),
        State::Preempted => "It was preempted, to make room for another job".to_owned(),
        State::Deadline => "It could not finish by its deadline, so Slurm ended it".to_owned() + before_start,
        State::Requeued => "It was requeued".to_owned(),
        State::Revoked => "It was revoked, since another cluster of the federation took it".to_owned(),
    };
    sentence.push_str(&phrase("; ", xids(run)));
    sentence.push('.');
    Some(sentence)
}

/// The errors that NVIDIA's driver reported while the run held the card, which need not be what ended it.
pub fn xids(run: &Run) -> Option<String> {
    let each = run.signs.as_ref()?.xids.iter().flatten().map(|(card, xid)| {
        // From NVIDIA's catalogue of Xid errors.
        let meaning = match xid {
            13 => " (an exception in the graphics engine, often the program's)",
            31 => " (a page fault on the GPU, often the program's)",
            43 => " (the GPU stopped a faulty program)",
            48 | 94 | 95 => " (an uncorrectable error in its memory)",
            74 => " (an NVLink error)",
            79 => " (it fell off the bus)",
            119 | 120 => " (an error in its firmware's processor)",
            _ => "",
        };
        format!("{card} reported Xid {xid}{meaning}")
    });
    each.reduce(|all, next| all + ", and " + &next)
}

/// Such a run's script was never started.
pub fn could_not_open_output(run: &Run) -> bool {
    run.outcome.signal == Some(CANNOT_OPEN_OUTPUT)
}

/// A name where the evidence gives one, else the uid.
pub fn canceller(run: &Run) -> Option<String> {
    let (uid, owner) = (run.outcome.cancelled_by, &run.association);
    let as_owner = owner.user.as_deref().filter(|_| uid.is_some() && uid == owner.uid);
    let name = run.outcome.canceller.as_deref().or(as_owner).or((uid == Some(0)).then_some("root"));
    name.map(str::to_owned).or_else(|| Some(format!("uid {}", uid?)))
}

fn phrase(lead: &str, rest: Option<impl AsRef<str>>) -> String {
    rest.map_or(String::new(), |rest| format!("{lead}{}", rest.as_ref()))
}

/// Who failed, and " on" which node.
fn culprit(run: &Run) -> (String, String) {
    let who = match run.failure.as_ref().map(|failure| failure.step) {
        None => "It".to_owned(),
        Some(StepId::BATCH) => "The batch script".to_owned(),
        Some(StepId::INTERACTIVE) => "The interactive step".to_owned(),
        Some(step) => format!("Step {step}"),
    };
    let node = run.failure.as_ref().and_then(|failure| failure.node.as_deref()).or_else(|| only_node(run));
    (who, phrase(" on ", node))
}

fn only_node(run: &Run) -> Option<&str> {
    run.outcome.node_list.as_deref().filter(|list| hosts::is_one(list))
}

fn failed(run: &Run) -> String {
    let Some(of_run) = Ending::of(run.outcome.exit_code, run.outcome.signal) else {
        return "It failed, and no exit code tells why".to_owned();
    };
    let (ending, (who, place)) =
        (run.failure.as_ref().map_or(of_run, |failure| failure.ending), culprit(run));
    let is_exact = run.marks.has(Mark::FromController);
    let event = match ending {
        Ending::OutOfMemory => out_of_memory(run),
        // Snakemake, srun and most scripts exit with 1 when something that they started is killed.
        Ending::Code(code) if run.usage.oom_kills > Some(0) => {
            format!(
                "{who} exited with code {code}{place}, after a process ran out of memory{}",
                memory_figures(run)
            )
        }
        Ending::Code(1) => format!("{who} exited with code 1{place}{}", over_memory_limit(run)),
        Ending::Code(code) => format!("{who} exited with code {code}{place}{}", meaning(code, is_exact)),
        Ending::Signal(CANNOT_OPEN_OUTPUT) => {
            format!(
                "{who} ended with signal 53{place}, which is how Slurm reports an output file that it cannot open"
            )
        }
        Ending::Signal(signal) => {
            let name = signal_name(signal).map_or_else(|| format!("signal {signal}"), str::to_owned);
            let memory = if signal == SIGKILL { over_memory_limit(run) } else { String::new() };
            format!("{who} was killed by {name}{place}{memory}")
        }
    };
    match of_run {
        Ending::Code(code) if ending != of_run && is_exact => {
            format!("{event}, and the job exited with code {code}")
        }
        _ => event,
    }
}

fn signal_name(signal: u32) -> Option<&'static str> {
    Some(Signal::try_from(i32::try_from(signal).ok()?).ok()?.as_str())
}

fn meaning(code: u32, is_exact: bool) -> String {
    let in_a_shell = match code {
        126 => Some("a command that it cannot run"),
        127 => Some("a command that it cannot find"),
        // sacct takes 128 off any code, but these are seldom a program's own.
        6 | 9 | 11 | 15 if !is_exact => {
            let lead = format!(", which sacct also prints for {}, a shell's code for ", code + SIGNALLED);
            return phrase(&lead, signal_name(code));
        }
        _ => code.checked_sub(SIGNALLED).and_then(signal_name),
    };
    phrase(", which is how a shell reports ", in_a_shell)
}

fn out_of_memory(run: &Run) -> String {
    let (who, place) = culprit(run);
    format!("{who} ran out of memory{place}{}", memory_figures(run))
}

/// Without cgroups, `OverMemoryKill` leaves no trace but a SIGKILL, or a cancellation by root.
fn over_memory_limit(run: &Run) -> String {
    let is_over = run.usage.peak_memory.zip(run.memory()).is_some_and(|(peak, limit)| peak > limit);
    match is_over && !run.marks.has(Mark::Resized) {
        true => format!(" after going over the memory limit{}", memory_figures(run)),
        false => String::new(),
    }
}

/// Slurm limits memory on each node, so the peak of all together would hide how close one came.
fn memory_figures(run: &Run) -> String {
    let (nodes, size) = (run.nodes().filter(|nodes| *nodes > 1), |size: Bytes| human::bytes(size.0 as f64));
    let peak = match (nodes, run.usage.peak_node_memory) {
        (Some(_), Some(peak)) => Some(size(peak) + " on one node"),
        _ => run.usage.peak_memory.map(size),
    };
    let over = phrase(" over ", nodes.map(|nodes| format!("{nodes} nodes")));
    let figures = [
        peak.map(|peak| format!("measured peak {peak}")),
        run.memory().map(|limit| format!("job's limit {}{over}", size(limit))),
    ];
    let figures = figures.into_iter().flatten().reduce(|peak, limit| format!("{peak}, {limit}"));
    figures.map_or(String::new(), |figures| format!(" ({figures})"))
}

/// Slurm also times out a job whose reservation ends, or whose srun stops answering.
fn timed_out(run: &Run) -> String {
    const SLACK_S: u64 = 60;
    let Some(limit) = run.time_limit() else { return "It timed out".to_owned() };
    let shown = human::duration(limit.0 as f64);
    let is_early = run.elapsed().is_some_and(|elapsed| elapsed.0.saturating_add(SLACK_S) < limit.0);
    match is_early && !run.marks.has(Mark::Resized) {
        true => format!("Slurm timed it out before its limit of {shown}"),
        false => format!("It reached its time limit of {shown}"),
    }
}

fn failed_node(run: &Run) -> String {
    match run.outcome.failed_node.as_deref().or_else(|| only_node(run)) {
        Some(node) => format!("Its node {node}"),
        None => format!(
            "One of its nodes{}",
            phrase(", ", run.outcome.node_list.as_ref().map(|list| format!("{list},")))
        ),
    }
}
