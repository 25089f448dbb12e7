//! Which runs are the same job again.

use std::borrow::Cow;

use sledger_record::{Seconds, Text};

use super::run::Run;

/// Runs that were submitted this close together are one batch, so that a single large array
/// does not push all else out of the recent past.
pub const BATCH: Seconds = Seconds(600);
pub const RECENT_BATCHES: usize = 20;

/// What Slurm calls a job of `sbatch --wrap`, and one whose script came on standard input.
const NAMELESS: [&str; 2] = ["wrap", "sbatch"];

/// A job's name without its numbers, or its rule's. Only runs that ran and are over have one.
pub fn name_if_over(run: &Run) -> Option<Cow<'_, str>> {
    (run.is_from_slurm() && run.outcome.is_finished() && !run.never_started()).then(|| name(run))?
}

/// Jobs that nobody named are told apart by their programs: `wrap: python3`.
pub fn name(run: &Run) -> Option<Cow<'_, str>> {
    let name = run.name()?;
    if let Some(program) = run.program.as_ref().filter(|_| NAMELESS.contains(&name)) {
        return Some(format!("{name}: {program}").into());
    }
    Some(run.rule().map_or_else(|| without_numbers(name), Cow::Borrowed))
}

/// The job's own name and its program, if [`name`] has joined them.
pub fn split_nameless(name: &str) -> Option<(&str, &str)> {
    name.split_once(": ").filter(|(own, _)| NAMELESS.contains(own))
}

/// Snakemake's Slurm executor names every job after the run, and has the rule in the comment.
pub fn rule<'a>(name: &str, comment: &'a str) -> Option<&'a str> {
    Some(split_comment(comment).filter(|_| ends_in_uuid(name))?.0)
}

/// When the first of a recurring job's recent batches began. The times of its submissions are in order.
pub fn start_of_recent_batches(submissions: impl Iterator<Item = u32>) -> u32 {
    let mut starts = Vec::from_iter(submissions);
    starts.dedup_by(|later, began| u64::from(*later - *began) < BATCH.0);
    starts.get(starts.len().saturating_sub(RECENT_BATCHES)).copied().unwrap_or(0)
}

/// The rule and the wildcards' values in a comment of the Slurm executor: `rule_NAME[_wildcards_VALUES]`.
pub fn from_comment(comment: &str) -> Option<(Text, Option<Text>)> {
    split_comment(comment).map(|(rule, wildcards)| (rule.into(), Text::non_empty(wildcards)))
}

fn split_comment(comment: &str) -> Option<(&str, &str)> {
    let rest = comment.strip_prefix("rule_")?;
    Some(rest.split_once("_wildcards_").unwrap_or((rest, "")))
}

/// The "SLURM run ID" in the name of a job of Snakemake's Slurm executor.
pub fn workflow_run(name: &str) -> Option<&str> {
    ends_in_uuid(name).then(|| &name[name.len() - 36..])
}

fn ends_in_uuid(name: &str) -> bool {
    let fits = |(at, byte): (usize, &u8)| {
        if [8, 13, 18, 23].contains(&at) { *byte == b'-' } else { byte.is_ascii_hexdigit() }
    };
    name.as_bytes().last_chunk::<36>().is_some_and(|end| end.iter().enumerate().all(fits))
}

/// `sim_12`, `sim-3.4` and `sim[7]` are all `sim`, and `job_12.sh` is `job.sh`.
pub fn without_numbers(name: &str) -> Cow<'_, str> {
    let is_suffix =
        |suffix: &str| (2..=7).contains(&suffix.len()) && suffix[1..].chars().all(char::is_alphabetic);
    let (stem, suffix) = name
        .rfind('.')
        .map(|at| name.split_at(at))
        .filter(|(_, suffix)| is_suffix(suffix))
        .unwrap_or((name, ""));
    let bare = stem.trim_end_matches(|last: char| last.is_ascii_digit() || " _-.:#,+()[]".contains(last));
    match (bare, suffix) {
        _ if !stem[bare.len()..].contains(|digit: char| digit.is_ascii_digit()) => name.into(),
        ("", _) => format!("#{suffix}").into(),
        (_, "") => bare.into(),
        _ => format!("{bare}{suffix}").into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trailing_numbers_and_indices_are_folded() {
        for (names, folded) in [
            ("sim|sim7|sim_12|sim-3.4|sim[7]|sim_2024-01-05_3|sim (12)", "sim"),
            ("job.sh|job_12.sh", "job.sh"),
            ("snakejob.align.7.sh", "snakejob.align.sh"),
            ("12|7_1", "#"),
            ("h2o", "h2o"),
            ("c++", "c++"),
        ] {
            names.split('|').for_each(|name| assert_eq!(without_numbers(name), folded, "{name}"));
        }
    }
}
