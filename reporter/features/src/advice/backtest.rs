//! Replays the history: each job is advised only from what was known when it was submitted.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;
use sledger_model::{
    answer::{Caveat, Caveats},
    job_limits::SiteLimits,
    run::Run,
    table::{Column, Value, human::count},
};
use sledger_record::{State, Timestamp};

use super::{
    Finding,
    asked::Asked,
    evidence::{Evidence, peak_per_node},
    history::{History, Owner, owner},
};

/// Takes runs in the order of their submission.
pub struct Backtest {
    min_runs: u32,
    limits: SiteLimits,
    jobs: FxHashMap<Owner, Recurring>,
    /// By their end and their number: the runs that had not ended at the latest submission.
    under_way: BTreeMap<(Timestamp, u64), UnderWay>,
    runs: u64,
    /// Runs that cannot be placed in time.
    untimed: u64,
    scores: [Score; 2],
}

#[derive(Default)]
struct Recurring {
    history: History,
    /// Of its runs that are under way, with their numbers.
    starts: BTreeSet<(Timestamp, u64)>,
}

struct UnderWay {
    owner: Owner,
    submit: Timestamp,
    start: Timestamp,
    evidence: Evidence,
    asked: Asked,
}

/// Only a job that completed shows what it needed, so only those are counted.
#[derive(Default)]
pub struct Score {
    resource: &'static str,
    completed: u64,
    advised: u64,
    would_fail: u64,
    requested: f64,
    advised_instead: f64,
    /// CPU hours of all completed jobs, and of those that would fail.
    hours: f64,
    lost_hours: f64,
}

impl Backtest {
    pub fn new(min_runs: u32, limits: SiteLimits) -> Self {
        let scores = ["time", "memory"].map(|resource| Score { resource, ..Score::default() });
        Self {
            min_runs,
            limits,
            jobs: FxHashMap::default(),
            under_way: BTreeMap::new(),
            runs: 0,
            untimed: 0,
            scores,
        }
    }

    pub fn add(&mut self, run: &Run) {
        let Some(owner) = owner(run) else { return };
        let Some((submit, (start, end))) = run.submit.zip(run.span()) else { return self.untimed += 1 };
        while let Some(ended) = self.under_way.first_entry().filter(|first| first.key().0 < submit) {
            let ((_, number), ended) = ended.remove_entry();
            let job = self.jobs.entry(ended.owner).or_default();
            job.starts.remove(&(ended.start, number));
            job.history.add(ended.submit, &ended.evidence, ended.asked);
        }
        let (job, asked) = (self.jobs.entry(owner.clone()).or_default(), Asked::of(run));
        if run.state() == Some(State::Completed) {
            let longest = job.starts.first().and_then(|(start, _)| submit.since(*start));
            let running = longest.map(|elapsed| Evidence::of_running(elapsed.0 as f64, None));
            let advice = job.history.advice(running.as_ref(), &self.limits, self.min_runs);
            let elapsed = run.elapsed().map(|time| time.0 as f64);
            let hours = elapsed.unwrap_or(0.0) / 3600.0 * f64::from(run.cpus().unwrap_or(1));
            let [time, memory] = &mut self.scores;
            time.add(&advice.time_on_same_cpus, elapsed, asked.time, hours);
            memory.add(&advice.memory, peak_per_node(run), asked.memory, hours);
        }
        self.runs += 1;
        job.starts.insert((start, self.runs));
        self.under_way
            .insert((end, self.runs), UnderWay { owner, submit, start, evidence: Evidence::of(run), asked });
    }

    pub fn into_scores(self, caveats: &Caveats) -> Result<[Score; 2]> {
        if self.runs == 0 {
            bail!(
                "no finished job matches, or none has all of JobName, Submit, and Start or End, which a replay needs"
            );
        } else if self.untimed > 0 {
            caveats.add(Caveat::Unknown(format!(
                "{} left out, for lack of Submit, or of Start and End",
                count(self.untimed, "run")
            )));
        }
        Ok(self.scores)
    }
}

impl Score {
    fn add(&mut self, finding: &Finding, used: Option<f64>, requested: Option<f64>, hours: f64) {
        let Some(used) = used else { return };
        self.completed += 1;
        self.hours += hours;
        // Advice is on a request. Whoever asks for something else has seen a reason to.
        let Some(advised) = finding.request().filter(|_| finding.asked == requested) else { return };
        self.advised += 1;
        if used > advised && finding.change().is_some() {
            self.would_fail += 1;
            self.lost_hours += hours;
        }
        if let Some(requested) = requested {
            self.requested += requested;
            self.advised_instead += advised;
        }
    }

    pub fn columns() -> Vec<Column<Self>> {
        let column = Column::<Self>::new;
        fn share(part: f64, whole: f64) -> Value<'static> {
            Value::fraction((whole > 0.0).then(|| part / whole))
        }
        vec![
            column("resource", "RESOURCE", |score| score.resource.into()),
            column("jobs_advised", "ADVISED", |score| score.advised.into()),
            column("would_fail_fraction", "WOULD FAIL", |score| {
                share(score.would_fail as f64, score.advised as f64)
            }),
            column("saved_fraction", "SAVED", |score| {
                share(score.requested - score.advised_instead, score.requested)
            }),
            column("jobs_would_fail", "FAILING JOBS", |score| score.would_fail.into()),
            column("jobs_completed", "COMPLETED JOBS", |score| score.completed.into()),
            column("lost_hours_fraction", "HOURS LOST", |score| share(score.lost_hours, score.hours)),
        ]
    }
}
