//! How long jobs have waited lately, and how long the oldest in the queue has.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_model::{
    condition::{Comparison, Condition},
    distribution::Distribution,
    grouping::{Group, Grouping, Groupings, Method},
    inquiry::Inquiry,
    key::Key,
    query::Filter,
    table::metric::Metric,
    why,
};
use sledger_record::{Seconds, State, Timestamp};

use super::{OLD_QUEUE, labels};
use crate::usage::several_partitions;

const DAY: i64 = 86_400;

/// Quantiles cannot be added up, so they have only the labels by which the scheduler tells queues apart.
const LABELS: [Key; 3] = [Key::Cluster, Key::Partition, Key::Qos];

/// How Slurm's reasons begin for a job that does not wait for the scheduler.
const KEPT_BACK: [&str; 3] = ["JobHeld", "Dependency", "BeginTime"];

/// As of now, whatever the filter's period.
pub fn of_waits(inquiry: Inquiry, filter: &Filter, keys: &[Key]) -> Result<Vec<Metric>> {
    let (keys, now) =
        (Vec::from_iter(keys.iter().copied().filter(|key| LABELS.contains(key))), Timestamp::now());
    let timeless = Filter { since: None, until: None, at: None, states_in_window: false, ..filter.clone() };
    let since = now.0 - DAY;
    let started = Filter { since: Some(Timestamp(since)), ..timeless.clone() }.and(Condition::compare(
        "start",
        Comparison::Greater,
        since as f64,
    ));
    let splits = keys.iter().map(|key| key.split()).collect();
    let grouping =
        Grouping { splits, measures: vec![Method::Distribution.of("queued_s")], ..Grouping::default() };
    let groups = inquiry.group(&started, &Groupings::new(vec![grouping], &TimeZone::UTC))?.groups.remove(0);
    let metric = |name, help, figure: fn(&Distribution) -> f64| {
        let sample =
            |group: &Group| (labels(&keys, &group.labels), group.distribution(0).map(|it| figure(&it)));
        Metric::new(name, help, groups.iter().map(sample))
    };
    Ok(vec![
        metric(
            "sledger_wait_median_seconds",
            "The median wait of the runs that started in the last day.",
            |it| it.median,
        ),
        metric("sledger_wait_p90_seconds", "The 90th percentile of those waits.", |it| it.ninth_decile),
        of_longest(inquiry, timeless, &keys, now)?,
    ])
}

fn of_longest(inquiry: Inquiry, filter: Filter, keys: &[Key], now: Timestamp) -> Result<Metric> {
    let mut longest = BTreeMap::<_, Seconds>::new();
    let pending = Filter { states: vec![State::Pending], ..filter };
    inquiry.aside(|inquiry| {
        inquiry.scan(&pending.clone().into(), &mut |run| {
            let reason = why::reason(run).unwrap_or_default();
            let waited = run.request.eligible.and_then(|eligible| now.since(eligible));
            let Some(waited) = waited.filter(|_| !KEPT_BACK.iter().any(|start| reason.starts_with(start)))
            else {
                return Ok(());
            };
            let values = keys.iter().map(|key| key.of_association(&run.association)).collect();
            for values in several_partitions::each_alone(keys, values, &pending) {
                let most = longest.entry(values).or_default();
                *most = waited.max(*most);
            }
            Ok(())
        })
    })?;
    let is_current = inquiry.queue_seen().is_some_and(|seen| now.since(seen) <= Some(OLD_QUEUE));
    let samples =
        longest.iter().map(|(values, waited)| (labels(keys, values), is_current.then_some(waited.0 as f64)));
    Ok(Metric::new(
        "sledger_longest_wait_seconds",
        "How long the oldest job that could start has been pending.",
        samples,
    ))
}
