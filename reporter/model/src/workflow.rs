//! What a workflow engine says of the jobs that it submitted.

use anyhow::Result;
use jiff::{
    ToSpan,
    civil::{Date, Time},
    tz::TimeZone,
};
use sledger_record::{JobId, Text, Timestamp};

use super::{calendar, definition::Echo, fact::Fact, query::Filter, run::Run};
use crate::answer::Caveat;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Snakemake,
    Nextflow,
}

pub struct Log {
    /// What messages call it.
    pub name: String,
    pub engine: Engine,
    pub submissions: Vec<Submission>,
    pub echo: Echo,
    /// What of it could not be read.
    pub caveats: Vec<Caveat>,
}

/// Slurm's accounting, for the jobs that a ledger lacks.
pub trait Accounting {
    /// Every run that has had one of these ids.
    fn runs_of(&self, submissions: &[&Submission], clusters: &[Text]) -> Result<Vec<Run>>;

    /// The runs with this name since then that pass the filter.
    fn runs_named(&self, name: &str, since: Timestamp, filter: &Filter) -> Result<Vec<Run>>;

    /// Of the partitions and QOS.
    fn limits(&self) -> Vec<Fact>;
}

/// A time as Nextflow logs it: without the year, and with the month in the user's language.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct YearlessTime {
    pub month: Option<i8>,
    pub day: i8,
    pub time: Time,
}

impl YearlessTime {
    /// Of the moments that it may mean, the one that is nearest to `anchor`.
    pub fn nearest(self, anchor: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let middle = calendar::local(anchor, zone).date().first_of_month();
        let months = (-12..=12).filter_map(|offset: i32| middle.checked_add(offset.months()).ok());
        let moment_in = |first: Date| {
            let day = Date::new(first.year(), first.month(), self.day).ok()?;
            Some(Timestamp(zone.to_timestamp(day.to_datetime(self.time)).ok()?.as_second()))
        };
        (months.filter(|first| self.month.is_none_or(|month| month == first.month())))
            .filter_map(moment_in)
            .min_by_key(|moment| moment.0.abs_diff(anchor.0))
    }
}

/// One job handed to Slurm. A retry is another submission.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Submission {
    pub job: JobId,
    /// Its id where that is not Slurm's, as in a trace of a run on Kubernetes. `job` is then the task's number.
    pub foreign_id: Option<Text>,
    /// By the engine's own figures.
    pub own_run: Option<Box<Run>>,
    pub cluster: Option<Text>,
    /// The UUID after which Snakemake's Slurm executor names the run's jobs.
    pub run_id: Option<Text>,
    /// The engine's own number for the job, or a group's UUID.
    pub workflow_job_id: Option<Text>,
    /// The rule's, the group's or the process's name.
    pub rule: Option<Text>,
    /// The rules that a group ran in this one job.
    pub group_rules: Vec<Text>,
    /// `sample=a, lane=1`, or Nextflow's tag.
    pub wildcards: Option<Text>,
    /// From 1.
    pub try_number: Option<u32>,
    /// When the log says that it was submitted. Its zone is a guess.
    pub time: Option<Timestamp>,
    /// In place of `time`, where nothing in the log tells the year.
    pub yearless_time: Option<YearlessTime>,
    /// An earlier run of the workflow submitted it, some time before `time`.
    pub is_resumed: bool,
    /// The engine reported an error, whatever Slurm says.
    pub has_failed: bool,
    /// And went on without the task.
    pub was_ignored: bool,
    pub logs: Vec<Text>,
    /// As the log lists them.
    pub inputs: Option<Text>,
    /// Only advice looks these up.
    pub input_size: Option<InputSize>,
    /// Among the logs that advice reads, from the oldest.
    pub log_number: u32,
}

/// Of all of a job's inputs, as they are now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct InputSize {
    pub bytes: u64,
    /// When the last of them was written.
    pub changed: Timestamp,
}
