//! Slurm's reasons for a pending job, in plain words. squeue(1) lists them.

use sledger_record::HeldBy;

use super::limit::{Limit, Owner};
use crate::run::Run;

#[rustfmt::skip]
const REASONS: &[(&str, &str)] = &[
    ("Priority", "It waits behind jobs of higher priority"),
    ("Resources", "It waits for resources to become free"),
    ("Dependency", "It waits for a job that it depends on"),
    ("DependencyNeverSatisfied", "It will never start, since its dependency can no longer be met"),
    ("BeginTime", "It waits for its earliest start time"),
    ("JobHeldUser", "It is held, and its owner can release it with `scontrol release`"),
    ("JobHeldAdmin", "It is held, and only an admin can release it"),
    ("JobHoldMaxRequeue", "It is held, since it was requeued too often"),
    ("JobArrayTaskLimit", "It waits because its array runs as many tasks as it may"),
    ("Licenses", "It waits for a licence"),
    ("Reservation", "It waits for its reservation"),
    ("ReservationDeleted", "It is held, since its reservation was deleted"),
    ("ReqNodeNotAvail", "It waits for nodes that are down, drained, reserved or in use"),
    ("NodeDown", "It waits for a node that is down"),
    ("BadConstraints", "It cannot start, since no nodes meet its constraints"),
    ("PartitionDown", "It waits because its partition is down"),
    ("PartitionInactive", "It waits because its partition is inactive"),
    ("PartitionTimeLimit", "It cannot start, since it asks for more time than its partition allows"),
    ("PartitionNodeLimit", "It cannot start, since it asks for a number of nodes that its partition cannot give"),
    ("PartitionConfig", "It cannot start, since it asks for what its partition does not allow"),
    ("InvalidAccount", "It cannot start, since its account is not valid"),
    ("InvalidQOS", "It cannot start, since its QOS is not valid"),
    ("AccountNotAllowed", "It cannot start, since its partition does not allow its account"),
    ("QOSNotAllowed", "It cannot start, since its QOS is not allowed there"),
    ("Cleaning", "It waits until its last run has been cleaned up"),
    ("Prolog", "It waits for its prolog to finish"),
];

#[rustfmt::skip]
const LIMITED: &[(&str, &str)] = &[
    ("cpu", "CPUs"), ("mem", "memory"), ("gres", "GPUs or other GRES"), ("billing", "billing"), ("license", "licences"),
    ("energy", "energy"), ("bb", "burst buffers"), ("wall", "run time"), ("jobs", "jobs"), ("submitjob", "jobs"),
];

/// Slurm's own word, or else the last that squeue showed.
pub fn reason(run: &Run) -> Option<&str> {
    run.request.reason.as_deref().or(run.request.held_by.as_ref().and_then(|it| it.reason.as_deref()))
}

/// Whether a pending run will wait until someone changes it, or a limit.
pub fn cannot_start(run: &Run) -> bool {
    run.request.reason.as_deref().is_some_and(|reason| run.spent_budget.is_some() || is_lasting(reason))
}

/// Whether no job gets past this reason by waiting.
pub fn is_lasting(reason: &str) -> bool {
    let is_of_each_job =
        |limit: Limit| ["PerJob", "PerNode", "MaxWall"].iter().any(|ending| limit.setting.ends_with(ending));
    let words = in_words(reason, None);
    words.starts_with("It cannot start")
        || words.starts_with("It will never")
        || Limit::of(reason).is_some_and(is_of_each_job)
}

/// Why a run that is no longer pending has waited.
pub fn waited(run: &Run) -> Option<String> {
    let held_by = run.request.held_by.as_deref();
    let of_dependency = held_by.and_then(|it| it.dependency.as_ref()).map(|_| "Dependency");
    let reasons = [of_dependency, run.request.reason.as_deref(), held_by.and_then(|it| it.reason.as_deref())];
    let mut sentences = Vec::new();
    for reason in reasons.into_iter().flatten() {
        let sentence = in_the_past(&in_words(reason, held_by)) + ".";
        sentences.extend((!sentences.contains(&sentence)).then_some(sentence));
    }
    (!sentences.is_empty() && !run.never_started()).then(|| sentences.join(" "))
}

fn in_the_past(words: &str) -> String {
    // Who can release a job no longer matters.
    let words = words.strip_prefix("It is held, and").map_or(words, |_| "It is held");
    let tenses = [
        ("It waits", "It waited"),
        ("It is", "It was"),
        ("It cannot", "It could not"),
        ("It will never", "It could not"),
    ];
    let changed =
        tenses.iter().find_map(|(present, past)| Some(format!("{past}{}", words.strip_prefix(present)?)));
    changed.unwrap_or_else(|| words.into())
}

/// With the run's dependency or limit, if that is what the reason is about.
pub fn in_words(reason: &str, held_by: Option<&HeldBy>) -> String {
    // squeue may go on, as in `ReqNodeNotAvail, UnavailableNodes:n1`.
    let (word, detail) = reason.split_once(',').map_or((reason, ""), |(word, detail)| (word, detail.trim()));
    let named = held_by.and_then(|held_by| match word.starts_with("Dependency") {
        true => held_by.dependency.as_deref(),
        false => held_by.limit.as_deref().filter(|_| held_by.reason.as_deref() == Some(reason)),
    });
    match (REASONS.iter().find(|(known, _)| *known == word), named.unwrap_or(detail)) {
        (Some((_, words)), "") => (*words).to_owned(),
        (Some((_, words)), detail) => format!("{words} ({detail})"),
        (None, _) => match (limit(word), named) {
            (Some(words), Some(limit)) => format!("{words}: {limit}"),
            (Some(words), None) => words,
            (None, _) => format!("It waits, and Slurm's reason is: {}", reason.trim_end_matches('.')),
        },
    }
}

fn limit(word: &str) -> Option<String> {
    let whose = if Owner::of(word)? == Owner::Qos { "its QOS" } else { "its account or user" };
    let lower = word.to_ascii_lowercase();
    let of_nodes = lower.replace("pernode", "").contains("node").then_some("nodes");
    let what = LIMITED.iter().find(|(part, _)| lower.contains(part)).map(|(_, what)| *what).or(of_nodes);
    let over_time = if word.contains("Minutes") || word.contains("Mins") { " over time" } else { "" };
    let what = what.map_or(String::new(), |what| format!(" on {what}{over_time}"));
    Some(format!("It waits because of a limit{what} that is set for {whose} ({word})"))
}
