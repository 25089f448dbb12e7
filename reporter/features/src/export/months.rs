//! The history by cluster and month of submission, with a sign of whether each month has changed.

use anyhow::{Context, Result};
use jiff::tz::TimeZone;
use sledger_model::{
    calendar::Period,
    condition::{Comparison, Condition, Step},
    fields::inner,
    grouping::{Group, Grouping, Groupings, Hours, Method},
    inquiry::Inquiry,
    key::Key,
    query::Filter,
};
use sledger_record::{Text, Timestamp};

pub struct Month {
    pub cluster: Option<Text>,
    /// `2026-03`; unknown for runs without any time.
    pub label: Option<Text>,
    pub runs: u64,
    /// It changes when any of the runs does.
    pub fingerprint: Option<i64>,
    first: Option<Timestamp>,
}

/// A month is exported whole, so a part of one must not stand in for it.
pub fn widen_to_whole_months(mut filter: Filter, zone: &TimeZone) -> Result<Filter> {
    let month = |time: Option<Timestamp>| time.map(|time| Period::Month.around(time, zone)).transpose();
    filter.since = month(filter.since)?.map(|(_, first, _)| first);
    filter.until = month(filter.until.map(|until| Timestamp(until.0 - 1)))?.map(|(.., next)| next);
    Ok(filter
        .since
        .into_iter()
        .fold(filter, |filter, since| filter.and(submitted(Comparison::AtLeast, since))))
}

fn submitted(comparison: Comparison, time: Timestamp) -> Condition {
    Condition::compare(inner::FIRST_SEEN, comparison, time.0 as f64)
}

/// In the order of their labels.
pub fn of(inquiry: Inquiry, filter: &Filter, zone: &TimeZone) -> Result<Vec<Month>> {
    let grouping = Grouping {
        splits: vec![Key::Month.split(), Key::Cluster.split()],
        whole_at: Some(inner::FIRST_SEEN.into()),
        hours: Hours::None,
        measures: vec![Method::Sum.of(inner::FINGERPRINT), Method::Least.of(inner::FIRST_SEEN)],
    };
    let month = |group: Group| Month {
        cluster: group.labels[1].clone(),
        label: group.labels[0].clone(),
        runs: group.totals.jobs,
        fingerprint: group.whole(0),
        first: group.whole(1).map(Timestamp),
    };
    let groups = inquiry.group(filter, &Groupings::new(vec![grouping], zone))?.groups.pop();
    Ok(groups.context("the answer has no groups")?.into_iter().map(month).collect())
}

impl Month {
    /// Narrows the filter to this month, of all clusters.
    pub fn narrow(&self, filter: Filter, zone: &TimeZone) -> Result<Filter> {
        let Some(first) = self.first else {
            let mut has_no_time = Condition::is_known(inner::FIRST_SEEN);
            has_no_time.steps.push(Step::Not);
            return Ok(filter.and(has_no_time));
        };
        let (_, first, next) = Period::Month.around(first, zone)?;
        Ok(filter.and(submitted(Comparison::AtLeast, first)).and(submitted(Comparison::Less, next)))
    }
}
