//! Nextflow's `.nextflow.log`.

use std::sync::LazyLock;

use jiff::tz::TimeZone;
use regex::{Captures, Regex};
use rustc_hash::{FxHashMap, FxHashSet};
use sledger_model::workflow::YearlessTime;
use sledger_record::{JobId, Part, Text, Timestamp};

use super::{
    NoJobId, Submission,
    memory_limit::{Kept, weight},
    pattern,
};

static STAMP: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\s*(\S+)-(\d\d) (\d\d:\d\d:\d\d)"));
static USES_SLURM: LazyLock<Regex> = LazyLock::new(|| pattern(r"\[SLURM\]|[Ee]xecutor[ :>']+slurm\b"));
static SUBMITTED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\[SLURM\] submitted process (.+) > jobId: ([^;]*); workDir: (.*)$"));
static ANNOUNCED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\[(\w\w/\w{6})\] (Re-s|S)ubmitted process > (.+)$"));
static GIVEN_UP: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\[(\w\w/\w{6})\] NOTE: .* -- (?:Execution is retried|(Error is ignored))"));
static TASK: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"TaskHandler\[jobId: (?<job>[\d_]+); id: (?<number>\d+); name: (?<name>.+); status: (?<status>\w+); ",
        r"exit: (?<exit>[^;]*); (?:error: .*; )?workDir: (?<folder>.*) started: (?<started>\d+|-)"
    ))
});

const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

struct Task {
    submission: Submission,
    /// The beginning of its folder's name, such as `3f/a01b2c`.
    hash: Option<Text>,
    /// Stamps lack the year, but a task's start is logged in full.
    started: Option<Timestamp>,
}

#[derive(Default)]
pub struct Reader {
    stamp: Option<YearlessTime>,
    uses_slurm: bool,
    tasks: Vec<Task>,
    by_id: FxHashMap<JobId, usize>,
    tries: FxHashMap<Text, u32>,
    /// When each task was announced, and which try it is, by its hash.
    announced: FxHashMap<Text, (Option<YearlessTime>, u32)>,
    /// With whether the error was ignored.
    failed_hashes: FxHashMap<Text, bool>,
    /// The job that was submitted last, and the names and hashes of the tasks that were announced for it.
    latest: Option<(usize, Vec<(Text, Text)>)>,
    bytes: usize,
}

impl Reader {
    pub fn read(&mut self, line: &str) -> Result<(), NoJobId> {
        let line = line.trim_end();
        self.stamp = STAMP.captures(line).and_then(|stamp| yearless(&stamp)).or(self.stamp);
        self.uses_slurm = self.uses_slurm || USES_SLURM.is_match(line);
        if let Some(found) = SUBMITTED.captures(line) {
            self.close_submission();
            let id = found[2].parse().map_err(|_| NoJobId(found[2].to_owned()))?;
            let index = self.submit(id, self.stamp);
            self.tasks[index].describe(&found[1], &found[3]);
            self.latest = Some((index, Vec::new()));
            self.bytes += weight(&found[1]) + weight(&found[3]);
        } else if let Some(found) = ANNOUNCED.captures(line) {
            self.announce(&found[1], &found[3], &found[2] != "S");
            self.bytes += 2 * weight(&found[3]) + weight(&found[1]);
        } else if let Some(found) = GIVEN_UP.captures(line) {
            self.failed_hashes.insert(found[1].into(), found.get(2).is_some());
            self.bytes += weight(&found[1]);
        } else if let Some(found) = TASK.captures(line).filter(|_| self.uses_slurm)
            && let Ok(id) = found["job"].parse::<JobId>()
        {
            // Releases before 2018 name the job only here.
            let array = self.by_id.get(&JobId::plain(id.lead()));
            let stamp = array.and_then(|index| self.tasks[*index].submission.yearless_time);
            let index = self.submit(id, stamp.or(self.stamp));
            let task = &mut self.tasks[index];
            if task.submission.workflow_job_id.is_none() {
                self.bytes += weight(&found["name"]) + weight(&found["folder"]);
            }
            task.describe(&found["name"], &found["folder"]);
            task.started = found["started"].parse::<i64>().ok().map(|millis| Timestamp(millis / 1000));
            task.submission.workflow_job_id = Some(found["number"].into());
            // Nextflow takes a task that ended without an exit status for failed.
            task.submission.has_failed |= match &found["exit"] {
                "-" => &found["status"] == "COMPLETED",
                exit => exit != "0",
            };
        }
        Ok(())
    }

    pub fn kept(&self) -> Kept {
        let announced = self.latest.as_ref().map_or(0, |(_, members)| members.len().saturating_sub(1));
        Kept { jobs: self.tasks.len() + announced, bytes: self.bytes }
    }

    fn submit(&mut self, id: JobId, yearless_time: Option<YearlessTime>) -> usize {
        *self.by_id.entry(id).or_insert_with_key(|id| {
            let submission =
                Submission { job: id.clone(), yearless_time, try_number: Some(1), ..Submission::default() };
            self.tasks.push(Task { submission, hash: None, started: None });
            self.tasks.len() - 1
        })
    }

    fn announce(&mut self, hash: &str, name: &str, is_retry: bool) {
        if self.announced.contains_key(hash) && !is_retry {
            return;
        }
        let tries = self.tries.entry(name.into()).or_insert(1);
        *tries += u32::from(is_retry);
        self.announced.insert(hash.into(), (self.stamp, if is_retry { *tries } else { 1 }));
        if let Some((index, members)) = &mut self.latest
            && self.tasks[*index].submission.rule == process_and_tag(name).0
        {
            members.push((name.into(), hash.into()));
        }
    }

    /// An array is logged as one job, and then its tasks are announced in the order of their indices.
    fn close_submission(&mut self) {
        let Some((index, members)) = self.latest.take() else { return };
        if let [(_, hash)] = &members[..] {
            self.tasks[index].hash = Some(hash.clone());
            return;
        }
        let Submission { job, yearless_time, .. } = self.tasks[index].submission.clone();
        for ((name, hash), place) in members.into_iter().zip(0..) {
            let part = Some(Part::Task { array: job.lead(), index: Some(place) });
            let index = self.submit(JobId { raw: None, part }, yearless_time);
            let Task { submission, hash: own_hash, .. } = &mut self.tasks[index];
            if own_hash.is_none() {
                (submission.rule, submission.wildcards) = process_and_tag(&name);
                *own_hash = Some(hash);
            }
        }
    }

    pub fn finish(mut self, zone: &TimeZone) -> Vec<Submission> {
        self.close_submission();
        let arrays: FxHashSet<u32> =
            self.by_id.keys().filter(|id| id.part.is_some()).map(JobId::lead).collect();
        let mut anchor = self.tasks.iter().find_map(|task| task.started);
        self.tasks.retain(|task| task.submission.job.raw.is_none_or(|id| !arrays.contains(&id)));
        let complete = |Task { mut submission, hash, started }| {
            if let Some((stamp, try_number)) = hash.as_ref().and_then(|hash| self.announced.get(hash)) {
                submission.yearless_time = stamp.or(submission.yearless_time);
                submission.try_number = Some(*try_number);
            }
            let was_ignored = hash.and_then(|hash| self.failed_hashes.get(&hash).copied());
            submission.has_failed |= was_ignored.is_some();
            submission.was_ignored = was_ignored == Some(true);
            if let Some(near) = anchor.or(started) {
                submission.time = submission.yearless_time.take().and_then(|stamp| stamp.nearest(near, zone));
                anchor = submission.time.or(anchor);
            }
            submission
        };
        self.tasks.into_iter().map(complete).collect()
    }
}

impl Task {
    fn describe(&mut self, name: &str, work_dir: &str) {
        (self.submission.rule, self.submission.wildcards) = process_and_tag(name);
        self.submission.logs = vec![log_in(work_dir)];
        let mut folders = work_dir.rsplit('/');
        let hash = folders.next().zip(folders.next()).map(|(rest, first)| format!("{first}/{rest:.6}"));
        self.hash = self.hash.take().or(hash.map(Text::from));
    }
}

/// The month follows Java's locale. Where it does not begin as in English, the day and the time must do.
fn yearless(stamp: &Captures) -> Option<YearlessTime> {
    let name = stamp[1].to_lowercase();
    // Finnish for November is "marraskuuta".
    let is_short = name.trim_end_matches('.').len() <= 4 && !name.starts_with("marr");
    let month = MONTHS.iter().zip(1..).find(|(month, _)| is_short && name.starts_with(**month));
    Some(YearlessTime {
        month: month.map(|(_, number)| number),
        day: stamp[2].parse().ok()?,
        time: stamp[3].parse().ok()?,
    })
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
