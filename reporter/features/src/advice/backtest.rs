//! Replays the history: each job is advised only from the runs that had ended before it was submitted.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;
use sledger_model::{
    answer::{Caveat, Caveats},
    run::Run,
    table::{Column, Value, human::count},
};
use sledger_record::{State, Timestamp};

use super::{
    History, Owner,
    evidence::{Evidence, memory_per_node, peak_per_node},
    owner,
};

/// Takes runs in the order of their submission.
pub struct Backtest {
    min_runs: u32,
    histories: FxHashMap<Owner, History>,
    /// By their end: the runs that had not ended at the latest submission.
    under_way: BTreeMap<(Timestamp, u64), (Owner, Timestamp, Evidence)>,
    runs: u64,
    /// Runs that cannot be placed in time.
    untimed: u64,
    scores: [Score; 2],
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
}

impl Backtest {
    pub fn new(min_runs: u32) -> Self {
        let scores = ["time", "memory"].map(|resource| Score { resource, ..Score::default() });
        Self {
            min_runs,
            histories: FxHashMap::default(),
            under_way: BTreeMap::new(),
            runs: 0,
            untimed: 0,
            scores,
        }
    }

    pub fn add(&mut self, run: &Run) {
        let Some(owner) = owner(run) else { return };
        let Some((submit, (_, end))) = run.submit.zip(run.span()) else { return self.untimed += 1 };
        while let Some(ended) = self.under_way.first_entry().filter(|first| first.key().0 < submit) {
            let (owner, submit, evidence) = ended.remove();
            self.histories.entry(owner).or_default().add(submit, &evidence);
        }
        if run.state() == Some(State::Completed) {
            let advice = self.histories.get(&owner).map(|history| history.advice(self.min_runs));
            let [time, memory] = &mut self.scores;
            let [elapsed, limit] =
                [run.elapsed(), run.time_limit()].map(|time| time.map(|time| time.0 as f64));
            time.add(advice.and_then(|advice| advice.time.request()), elapsed, limit);
            memory.add(
                advice.and_then(|advice| advice.memory.request()),
                peak_per_node(run),
                memory_per_node(run),
            );
        }
        self.runs += 1;
        self.under_way.insert((end, self.runs), (owner, submit, Evidence::of(run)));
    }

    pub fn into_scores(self, caveats: &Caveats) -> Result<[Score; 2]> {
        if self.runs == 0 {
            bail!(
                "no finished job that matches has all of JobName, Submit, and Start or End, which a replay needs"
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
    fn add(&mut self, advised: Option<f64>, used: Option<f64>, requested: Option<f64>) {
        self.completed += u64::from(used.is_some());
        let Some((advised, used)) = advised.zip(used) else { return };
        self.advised += 1;
        self.would_fail += u64::from(used > advised);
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
        ]
    }
}
