//! Turns the jobs of a trace into those of a Batsim workload.

mod expression;

use std::fmt;

use anyhow::{Context, Result, bail};
use rustc_hash::FxHashMap;
use sledger_record::{JobId, Part, Text};

pub use self::expression::Expression;
use self::expression::Value;
use crate::model::swf::{Field, SwfJob};

/// In the order of the values in `Workload::add`.
pub const VARIABLES: [&str; 7] =
    ["job_id", "nb_res", "run_time", "submit_time", "walltime", "user_id", "partition_id"];

pub struct Rules {
    /// Empty for all.
    pub partitions: Vec<i64>,
    pub size: Option<Expression>,
    pub keep_only: Option<Expression>,
    pub walltime_factor: f64,
    pub given_walltime_only: bool,
    pub grain: u32,
}

/// Ten million of these must fit into memory. A job's id is its place in the workload.
#[derive(Clone, Copy)]
pub struct Job {
    pub submit: f64,
    pub walltime: f64,
    pub delay: u32,
    pub resources: u32,
    pub origin: Origin,
}

/// The job's id in the trace or in Slurm.
#[derive(Clone, Copy)]
pub struct Origin {
    lead: u32,
    /// One more than an array task's index, or the negative of that for a component; else 0.
    member: i32,
}

impl From<&JobId> for Origin {
    fn from(id: &JobId) -> Self {
        let member = id.member().and_then(|member| i32::try_from(member).ok()?.checked_add(1)).unwrap_or(0);
        let sign = if matches!(id.part, Some(Part::Component { .. })) { -1 } else { 1 };
        Self { lead: id.lead(), member: sign * member }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(itoa::Buffer::new().format(self.lead))?;
        match self.member {
            0 => Ok(()),
            task @ 1.. => write!(f, "_{}", task - 1),
            component => write!(f, "+{}", -component - 1),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Count {
    pub jobs: u64,
    pub core_hours: f64,
}

#[derive(Default)]
pub struct Workload {
    pub jobs: Vec<Job>,
    /// The ids of each user's jobs.
    pub by_user: FxHashMap<Text, Vec<u32>>,
    pub selected: Count,
    pub unselected: Count,
    pub invalid: Count,
}

impl Workload {
    /// `user` and `id` stand in for the trace's numbers.
    pub fn add(&mut self, rules: &Rules, job: &SwfJob, user: Option<&str>, id: Option<&JobId>) -> Result<()> {
        let mut number = itoa::Buffer::new();
        let user = user.unwrap_or_else(|| number.format(job[Field::User] as i64));
        let origin = id.map_or(Origin { lead: job[Field::Job] as u32, member: 0 }, Origin::from);
        let (run, submit) = (job[Field::Run], job[Field::Submit].max(0.0));
        let partition = job[Field::Partition] as i64;
        let walltime = match rules.given_walltime_only {
            true => job[Field::RequestedTime],
            false => job[Field::RequestedTime].max(rules.walltime_factor * run),
        };
        let evaluate = |expression: &Expression, size: f64| {
            let values = [
                Value::Int(origin.lead.into()),
                Value::Int(size as i64),
                Value::Float(run),
                Value::Float(submit),
                Value::Float(walltime),
                Value::Text(user.into()),
                Value::Int(partition),
            ];
            expression.evaluate(&values).with_context(|| format!("for job {origin}"))
        };

        let mut size =
            job[if job[Field::Requested] < 0.0 { Field::Allocated } else { Field::Requested }].ceil();
        let has_times = walltime > run && run > 0.0;
        if let Some(function) = rules.size.as_ref().filter(|_| has_times && size > 0.0) {
            size = evaluate(function, size)?.number().context("the size function gives no number")?.ceil();
        }
        let count = if !has_times || size <= 0.0 {
            &mut self.invalid
        } else if !(rules.partitions.is_empty() || rules.partitions.contains(&partition))
            || rules
                .keep_only
                .as_ref()
                .map(|test| evaluate(test, size))
                .transpose()?
                .is_some_and(|v| !v.is_true())
        {
            &mut self.unselected
        } else {
            let grain = f64::from(rules.grain);
            let delay = ((run / grain).floor() + 1.0) * grain;
            if size.max(delay) > f64::from(i32::MAX) {
                bail!("job {origin} needs {size} resources for {delay} s; Batsim counts to {}", i32::MAX);
            }
            // Batsim kills a job whose walltime is up at the very moment at which it ends.
            let walltime = if walltime > delay { walltime } else { delay + 1.0 };
            self.by_user.entry(user.into()).or_default().push(self.jobs.len().try_into()?);
            self.jobs.push(Job { submit, walltime, delay: delay as u32, resources: size as u32, origin });
            &mut self.selected
        };
        count.jobs += 1;
        count.core_hours += size.max(0.0) * run.max(0.0) / 3600.0;
        Ok(())
    }

    /// Counts submit times from `start`, or from the earliest. Says how many then lie before 0.
    pub fn start_at(&mut self, start: Option<f64>) -> u64 {
        let start = start.unwrap_or_else(|| self.jobs.iter().map(|job| job.submit).fold(f64::MAX, f64::min));
        self.jobs.iter_mut().for_each(|job| job.submit -= start);
        self.jobs.iter().filter(|job| job.submit < 0.0).count() as u64
    }
}
