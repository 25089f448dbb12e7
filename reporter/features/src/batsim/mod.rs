//! Turns the jobs of a trace into those of a Batsim workload.

mod expression;
pub mod files;
mod machine;
pub mod swf;

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;
use sledger_model::{
    key::Key,
    run::Run,
    swf::{Field, Machine, SwfJob},
};
use sledger_record::{JobId, Part, Text};

pub use self::expression::{Expression, Value};
use self::machine::Sizing;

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

/// Together these keep a workload under 2 GiB.
const MOST_JOBS: usize = 16_000_000;
const MOST_MOMENTS: usize = 20_000_000;
const MOST_OWNERS: usize = 1_000_000;

/// `MOST_JOBS` of these must fit into memory. A job's id is its place in the workload.
#[derive(Clone, Copy)]
pub struct Job {
    pub submit: f64,
    pub walltime: f64,
    pub delay: u32,
    pub resources: u32,
    pub origin: Origin,
    /// Its place in `Workload::owners`.
    pub owner: u32,
    /// `u32::MAX` if unknown.
    wait: u32,
}

impl Job {
    /// Seconds from its submission to its start, when it really ran.
    pub fn wait(&self) -> Option<u32> {
        Some(self.wait).filter(|wait| *wait != u32::MAX)
    }
}

/// Names from the history, or a trace's numbers.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Owner {
    pub user: Option<Text>,
    pub account: Option<Text>,
}

impl Owner {
    fn of(job: &SwfJob, run: Option<&Run>) -> Self {
        let number = |field| Some(itoa::Buffer::new().format(job.known(field)? as u64).into());
        match run.map(|run| &run.association) {
            Some(of) => Self { user: Key::User.of_association(of), account: of.account.clone() },
            None => Self { user: number(Field::User), account: number(Field::Group) },
        }
    }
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

/// The selected jobs whose walltime is not a time that they requested.
#[derive(Default)]
pub struct Walltimes {
    /// By the factor.
    pub raised: u64,
    /// Of those raised, the ones that their requested time would make invalid.
    pub overran: u64,
    pub not_requested: u64,
    /// Only so far that Batsim does not kill the job.
    pub past_delay: u64,
}

#[derive(Default)]
pub struct Workload {
    pub jobs: Vec<Job>,
    /// The ids of each user's jobs.
    pub by_user: FxHashMap<Text, Vec<u32>>,
    pub selected: Count,
    pub unselected: Count,
    pub invalid: Count,
    pub walltimes: Walltimes,
    pub owners: Vec<Owner>,
    owner_places: FxHashMap<Owner, u32>,
    sizing: Sizing,
}

impl Workload {
    /// For a trace's job. `machine` is what its header says.
    pub fn add_from_trace(&mut self, rules: &Rules, job: &SwfJob, machine: Machine) -> Result<()> {
        if machine.processors.is_none() {
            self.sizing.add_held(job);
        }
        self.add(rules, job, None)
    }

    /// The id and names of `named` stand in for the trace's numbers.
    pub fn add(&mut self, rules: &Rules, job: &SwfJob, named: Option<&Run>) -> Result<()> {
        ensure!(
            self.jobs.len() < MOST_JOBS && self.owners.len() < MOST_OWNERS,
            "it is beyond the limit of 16 million jobs or a million users; choose some with --keep_only"
        );
        ensure!(
            self.sizing.moments() < MOST_MOMENTS,
            "the machine's size cannot be worked out from over 20 million starts and ends; convert a part at a time"
        );
        let owner = Owner::of(job, named);
        let user = owner.user.as_deref().unwrap_or("-1");
        let origin = named.map_or(Origin { lead: job[Field::Job] as u32, member: 0 }, |run| (&run.id).into());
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
            let resized =
                evaluate(function, size)?.number().context("the size function gives no number")?.ceil();
            if resized > 0.0 {
                self.sizing.add_resized(job, size, resized);
            }
            size = resized;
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
            match job[Field::RequestedTime] {
                ..=0.0 => self.walltimes.not_requested += 1,
                requested if requested < walltime => {
                    self.walltimes.raised += 1;
                    self.walltimes.overran += u64::from(requested <= run);
                }
                _ => self.walltimes.past_delay += u64::from(walltime <= delay),
            }
            // Batsim kills a job whose walltime is up at the very moment at which it ends.
            let walltime = if walltime > delay { walltime } else { delay + 1.0 };
            self.by_user.entry(user.into()).or_default().push(self.jobs.len().try_into()?);
            let owner = *self.owner_places.entry(owner).or_insert_with_key(|owner| {
                self.owners.push(owner.clone());
                self.owners.len() as u32 - 1
            });
            let wait = job.known(Field::Wait).map_or(u32::MAX, |wait| wait.round() as u32);
            let (delay, resources) = (delay as u32, size as u32);
            self.jobs.push(Job { submit, walltime, delay, resources, origin, owner, wait });
            &mut self.selected
        };
        count.jobs += 1;
        count.core_hours += size.max(0.0) * run.max(0.0) / 3600.0;
        Ok(())
    }

    /// The workload's `nb_res`: `given`, or else enough for the history as it ran on `machine`.
    pub fn resources(&mut self, machine: Machine, given: Option<u32>) -> Result<u32> {
        let Some(largest) = self.jobs.iter().map(|job| job.resources).max() else {
            bail!(
                "no job is left to write: {} not selected, {} not valid. \
                 A valid job has resources, a run time above 0, and a walltime above its run time",
                self.unselected.jobs,
                self.invalid.jobs
            );
        };
        match given {
            Some(given) if given < largest => {
                bail!("the largest job needs {largest} resources: raise --platform-size, or use --keep_only")
            }
            Some(given) => Ok(given),
            None => Ok((self.sizing.resources(machine).min(i32::MAX as u64) as u32).max(largest)),
        }
    }

    /// Counts submit times from `start`, or from the earliest. Says how many then lie before 0.
    pub fn start_at(&mut self, start: Option<f64>) -> u64 {
        let start = start.unwrap_or_else(|| self.jobs.iter().map(|job| job.submit).fold(f64::MAX, f64::min));
        self.jobs.iter_mut().for_each(|job| job.submit -= start);
        self.jobs.iter().filter(|job| job.submit < 0.0).count() as u64
    }
}
