//! Replays the history: each job gets its range only from what had happened before it was free to start.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap, VecDeque},
    io::Write,
};

use anyhow::{Result, ensure};
use sledger_draw::Style;
use sledger_model::{
    answer::{Caveat, Caveats},
    run::Run,
    table::{Column, Value, human::count},
    waits::{History, Job, QUANTILES},
};
use sledger_record::{Text, Timestamp};

use crate::selection::Selection;

/// The ranges are measured against the quantiles of so many of the partition's latest waits.
const LATEST: usize = 300;

/// After so many jobs only every second is scored, with twice the weight; then every third, and so on.
const SCORED_IN_FULL: u64 = 50_000;

/// A row for our ranges, and one for those that they are measured against.
pub fn write_backtest(out: impl Write, selection: &Selection, style: &Style) -> Result<()> {
    let mut backtest = Backtest::default();
    selection.scan(|run| {
        backtest.add(run);
        Ok(())
    })?;
    Ok(style.write(out, &Score::columns(), &backtest.into_scores(selection.inquiry.caveats)?)?)
}

/// Takes runs in the order of their submission.
#[derive(Default)]
struct Backtest {
    partitions: BTreeMap<(Option<Text>, Option<Text>), (History, LatestWaits)>,
    tally: Tally,
}

#[derive(Default)]
struct LatestWaits {
    /// By their start, the waits that are not over.
    to_come: BinaryHeap<Reverse<(Timestamp, u64)>>,
    known: VecDeque<u64>,
}

#[derive(Default)]
struct Tally {
    started: u64,
    unforeseen: u64,
    scores: [Score; 2],
}

#[derive(Default)]
struct Score {
    method: &'static str,
    jobs: u64,
    covered: u64,
    loss: f64,
    /// Of the simple method, on the same jobs.
    simple_loss: f64,
}

impl Backtest {
    fn add(&mut self, run: &Run) {
        let Some((job, submit)) = Job::of(run).zip(run.submit) else { return };
        let name = (job.shape.cluster.clone(), job.shape.partition.clone());
        let (history, latest) = self.partitions.entry(name).or_default();
        history.replay_until(submit.min(job.arrival), |history, job| self.tally.add(history, latest, job));
        history.add(job);
    }

    fn into_scores(self, caveats: &Caveats) -> Result<[Score; 2]> {
        let Self { partitions, mut tally } = self;
        for (mut history, mut latest) in partitions.into_values() {
            history.replay_until(Timestamp(i64::MAX), |history, job| tally.add(history, &mut latest, job));
        }
        let Tally { started, unforeseen, scores: [own, simple] } = tally;
        ensure!(started > 0, "no job that matches has both Submit and Start, which a replay of waits needs");
        if unforeseen > 0 {
            let left_out = count(unforeseen, "job");
            caveats
                .add(Caveat::Unknown(format!("{left_out} got no range, since too few had started before")));
        }
        let simple_loss = simple.loss;
        Ok([
            Score { method: "like jobs", simple_loss, ..own },
            Score { method: "last 300", simple_loss, ..simple },
        ])
    }
}

impl Tally {
    fn add(&mut self, history: &History, latest: &mut LatestWaits, job: &Job) {
        let Some((start, wait)) = job.start.and_then(|start| Some((start, start.since(job.arrival)?.0)))
        else {
            return;
        };
        latest.catch_up(job.arrival);
        latest.to_come.push(Reverse((start, wait)));
        self.started += 1;
        let weight = 1 + self.started / SCORED_IN_FULL;
        if !self.started.is_multiple_of(weight) {
            return;
        }
        match history.likely_wait(&job.shape, job.arrival).zip(latest.range()) {
            Some((own, simple)) => {
                self.scores[0].add([own.low.0, own.high.0], wait, weight);
                self.scores[1].add(simple, wait, weight);
            }
            None => self.unforeseen += weight,
        }
    }
}

impl LatestWaits {
    fn catch_up(&mut self, now: Timestamp) {
        while let Some(&Reverse((_, wait))) = self.to_come.peek().filter(|next| next.0.0 < now) {
            self.to_come.pop();
            self.known.push_back(wait);
        }
        self.known.drain(..self.known.len().saturating_sub(LATEST));
    }

    fn range(&self) -> Option<[u64; 2]> {
        let (mut waits, last) = (Vec::from(self.known.clone()), self.known.len().checked_sub(1)?);
        Some(
            QUANTILES.map(|quantile| *waits.select_nth_unstable((quantile * last as f64).round() as usize).1),
        )
    }
}

impl Score {
    fn add(&mut self, [low, high]: [u64; 2], wait: u64, weight: u64) {
        let pinball = |(end, quantile): (u64, f64)| {
            let error = wait as f64 - end as f64;
            (quantile * error).max((quantile - 1.0) * error)
        };
        self.jobs += weight;
        self.covered += if (low..=high).contains(&wait) { weight } else { 0 };
        self.loss += weight as f64 * [low, high].into_iter().zip(QUANTILES).map(pinball).sum::<f64>() / 2.0;
    }

    fn columns() -> Vec<Column<Self>> {
        let column = Column::<Self>::new;
        fn ratio(part: f64, whole: f64) -> Option<f64> {
            (whole > 0.0).then(|| part / whole)
        }
        vec![
            column("method", "RANGE FROM", |score| score.method.into()),
            column("jobs", "JOBS", |score| score.jobs.into()),
            column("covered_fraction", "IN RANGE", |score| {
                Value::fraction(ratio(score.covered as f64, score.jobs as f64))
            }),
            column("pinball_loss_s", "PINBALL LOSS", |score| {
                ratio(score.loss, score.jobs as f64).map_or(Value::Unknown, Value::Seconds)
            }),
            column("loss_saved_fraction", "LESS LOSS", |score| {
                Value::fraction(ratio(score.simple_loss - score.loss, score.simple_loss))
            }),
        ]
    }
}
