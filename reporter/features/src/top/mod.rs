//! Running jobs, and which of them need a look.

mod question;
pub mod text;

use std::cmp::Ordering;

use anyhow::Result;
use sledger_model::{
    answer::Caveat,
    fields,
    inquiry::Inquiry,
    query::{Filter, Order, Query},
    run::Run,
    table::{Column, Value, human},
    verdict::{self, Verdict},
};
use sledger_record::{Seconds, State, Timestamp};

pub use self::question::Question;

/// In millionths of a core.
const IDLE_CPUS: u64 = 50_000;

/// Of the memory or the time that a job has.
const NEARLY_ALL: f64 = 0.9;

/// The server looks every half minute.
const OLD_LOOK: Seconds = Seconds(150);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alert {
    /// Its figures are this old, and say nothing of the present.
    Stale(Seconds),
    Idle,
    IdleGpus,
    HungGpu,
    MemoryLimit,
    TimeLimit,
}

impl Alert {
    pub fn words(self) -> String {
        match self {
            Self::Stale(age) => format!("{} old", human::duration(age.0 as f64)),
            Self::Idle => "idle".into(),
            Self::IdleGpus => "idle GPU".into(),
            Self::HungGpu => "hung GPU".into(),
            Self::MemoryLimit => "memory limit".into(),
            Self::TimeLimit => "time limit".into(),
        }
    }
}

/// What is unknown or stale accuses nobody.
pub fn alerts(run: &Run, now: Timestamp) -> Vec<Alert> {
    let mut alerts = Vec::new();
    match &run.sample {
        Some(sample) if run.is_running() && sample.is_stale(now) => {
            alerts.extend(now.since(sample.oldest).map(Alert::Stale));
        }
        Some(sample) if run.state() == Some(State::Running) => {
            // Until then, a step that does the work may not have sent its first snapshot.
            let has_settled = run.elapsed() > Some(sample.interval + Seconds(1));
            let gpus_rest = run.gpus().unwrap_or(0) == sample.idle_gpus && run.shards().unwrap_or(0) == 0;
            let is_idle = has_settled && gpus_rest && sample.cpus.is_some_and(|cpus| cpus < IDLE_CPUS);
            let memory = sample.memory.zip(run.memory());
            alerts.extend(is_idle.then_some(Alert::Idle));
            alerts.extend((has_settled && sample.idle_gpus > 0).then_some(Alert::IdleGpus));
            alerts.extend((verdict::of(run) == Some(Verdict::HungGpu)).then_some(Alert::HungGpu));
            let is_full = memory.is_some_and(|(used, held)| used.0 as f64 >= NEARLY_ALL * held.0 as f64);
            alerts.extend(is_full.then_some(Alert::MemoryLimit));
        }
        _ => {}
    }
    let is_late = run.state() == Some(State::Running) && run.time_efficiency() >= Some(NEARLY_ALL);
    alerts.extend(is_late.then_some(Alert::TimeLimit));
    alerts
}

/// `None` without any.
pub fn alert_words(run: &Run) -> Option<String> {
    alerts(run, Timestamp::now()).into_iter().map(Alert::words).reduce(|all, next| all + ", " + &next)
}

/// How old the figures are.
pub fn age(run: &Run) -> Option<Seconds> {
    Some(Timestamp::now().since(run.sample.as_ref()?.oldest).unwrap_or_default())
}

pub fn columns() -> Vec<Column<Run>> {
    let mut columns = fields::of_run();
    columns.extend([
        Column::new("age_s", "AGE", |run| age(run).into()),
        Column::new("alerts", "ALERTS", |run| alert_words(run).into()),
    ]);
    columns
}

/// Running and suspended runs, unless the filter names states. Without an order, the oldest come first.
pub(crate) fn running(
    inquiry: Inquiry,
    filter: &Filter,
    order: Option<(Column<Run>, bool)>,
    limit: Option<u64>,
) -> Result<Vec<Run>> {
    let mut filter = Filter { since: Some(Timestamp(i64::MAX)), states_in_window: false, ..filter.clone() };
    if filter.states.is_empty() {
        filter.states = vec![State::Running, State::Suspended];
    }
    let by_ledger = order
        .zip(limit)
        .and_then(|((column, descending), limit)| Order::of(column.heading.name, descending, limit));
    let ledgers_limit = limit.filter(|_| order.is_none() || by_ledger.is_some());
    let mut runs = inquiry.runs(&Query { order: by_ledger, limit: ledgers_limit, ..filter.into() })?;
    if let Some((column, is_descending)) = order {
        runs.sort_by(|a, b| compare(&column.of(a), &column.of(b), is_descending));
    }
    runs.truncate(limit.map_or(usize::MAX, |limit| limit as usize));
    let doubt = match inquiry.queue_seen().map(|seen| Timestamp::now().since(seen)) {
        None => Some(
            "this source does not watch Slurm's queue, so it has only the jobs that were imported".into(),
        ),
        Some(Some(age)) if age > OLD_LOOK => {
            Some(format!("Slurm's queue was last seen {} ago", human::duration(age.0 as f64)))
        }
        Some(_) => None,
    };
    inquiry.caveats.extend(doubt.map(Caveat::Unavailable));
    Ok(runs)
}

/// Unknown comes last either way.
fn compare(a: &Value, b: &Value, is_descending: bool) -> Ordering {
    let ascending = match (a, b) {
        (Value::Unknown, _) | (_, Value::Unknown) => {
            return (*a == Value::Unknown).cmp(&(*b == Value::Unknown));
        }
        (Value::Text(a), Value::Text(b)) => a.cmp(b),
        (Value::Time(a), Value::Time(b)) => a.cmp(b),
        (Value::Flag(a), Value::Flag(b)) => a.cmp(b),
        _ => a.number().unwrap_or(0.0).total_cmp(&b.number().unwrap_or(0.0)),
    };
    if is_descending { ascending.reverse() } else { ascending }
}
