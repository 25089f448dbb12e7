//! Nextflow's `.nextflow.log`.

use std::sync::LazyLock;

use jiff::{civil::DateTime, tz::TimeZone};
use regex::Regex;
use rustc_hash::{FxHashMap, FxHashSet};
use sledger_record::{JobId, Text, Timestamp};

use super::{NoJobId, Submission, pattern};
use crate::model::calendar;

static STAMP: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\w{3}-\d\d \d\d:\d\d:\d\d"));
static SUBMITTED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\[SLURM\] submitted process (.+) > jobId: ([^;]*); workDir: (.*)$"));
static RETRIED: LazyLock<Regex> = LazyLock::new(|| pattern(r"\] Re-submitted process > (.+)$"));
static TASK: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"TaskHandler\[jobId: ([\d_]+); id: (\d+); name: (.+); status: \w+; exit: ([^;]*); ",
        r"error: .*; workDir: (.*) started: (\d+|-)"
    ))
});

#[derive(Default)]
pub struct Reader {
    stamp: String,
    /// Each with the stamp of its line.
    submissions: Vec<(Submission, String)>,
    by_id: FxHashMap<JobId, usize>,
    tries: FxHashMap<Text, u32>,
    /// Stamps lack the year, but a task's start is logged in full.
    some_start: Option<Timestamp>,
}

impl Reader {
    pub fn read(&mut self, line: &str) -> Result<(), NoJobId> {
        if let Some(stamp) = STAMP.find(line) {
            stamp.as_str().clone_into(&mut self.stamp);
        }
        if let Some(found) = SUBMITTED.captures(line.trim_end()) {
            let id = found[2].parse().map_err(|_| NoJobId(found[2].to_owned()))?;
            self.submit(id, &found[1], &found[3], self.stamp.clone());
        } else if let Some(found) = RETRIED.captures(line.trim_end()) {
            let tries = self.tries.entry(found[1].into()).or_insert(1);
            *tries += 1;
            let (rule, wildcards) = process_and_tag(&found[1]);
            if let Some((last, _)) = self.submissions.last_mut()
                && (&last.rule, &last.wildcards) == (&rule, &wildcards)
            {
                last.try_number = Some(*tries);
            }
        } else if let Some(task) = TASK.captures(line)
            && let Ok(id) = task[1].parse::<JobId>()
        {
            let started = task[6].parse::<i64>().ok().map(|millis| Timestamp(millis / 1000));
            self.some_start = self.some_start.or(started);
            // Only an array as a whole is logged as submitted.
            if let Some(&array) = self.by_id.get(&JobId::plain(id.lead())) {
                let submission = self.submit(id, &task[3], &task[5], self.submissions[array].1.clone());
                submission.workflow_job_id = Some(task[2].into());
                submission.has_failed |= !["-", "0"].contains(&&task[4]);
            }
        }
        Ok(())
    }

    fn submit(&mut self, id: JobId, name: &str, work_dir: &str, stamp: String) -> &mut Submission {
        let index = *self.by_id.entry(id).or_insert_with_key(|id| {
            let (rule, wildcards) = process_and_tag(name);
            let logs = vec![log_in(work_dir)];
            let submission = Submission {
                job: id.clone(),
                rule,
                wildcards,
                logs,
                try_number: Some(1),
                ..Submission::default()
            };
            self.submissions.push((submission, stamp));
            self.submissions.len() - 1
        });
        &mut self.submissions[index].0
    }

    pub fn finish(self, zone: &TimeZone) -> Vec<Submission> {
        let arrays: FxHashSet<u32> =
            self.by_id.keys().filter(|id| id.part.is_some()).map(JobId::lead).collect();
        (self.submissions.into_iter())
            .filter(|(submission, _)| submission.job.raw.is_none_or(|id| !arrays.contains(&id)))
            .map(|(submission, stamp)| Submission {
                time: self.some_start.and_then(|start| nearest(&stamp, start, zone)),
                ..submission
            })
            .collect()
    }
}

/// The moment with this stamp that is nearest to `anchor`.
fn nearest(stamp: &str, anchor: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
    let year = calendar::local(anchor, zone).year();
    let in_year = |year| {
        let time = DateTime::strptime("%Y %b-%d %H:%M:%S", format!("{year} {stamp}")).ok()?;
        Some(Timestamp(zone.to_timestamp(time).ok()?.as_second()))
    };
    (year - 1..=year + 1).filter_map(in_year).min_by_key(|time| time.0.abs_diff(anchor.0))
}

/// Splits `ALIGN:BWA (sample 1)`.
pub fn process_and_tag(name: &str) -> (Option<Text>, Option<Text>) {
    let tagged = name.strip_suffix(')').and_then(|name| name.split_once(" ("));
    let (process, tag) = tagged.unwrap_or((name, ""));
    (Text::non_empty(process), Text::non_empty(tag))
}

pub fn log_in(work_dir: &str) -> Text {
    format!("{work_dir}/.command.log").into()
}
