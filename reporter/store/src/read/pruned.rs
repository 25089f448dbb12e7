//! Whether an answer lacks runs that were pruned. Those that have been imported again are not lacking.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_model::{
    calendar::Period,
    condition::{Comparison, Condition},
    fact::{Body, FactQuery, Pruned, PrunedDay},
    fields::inner,
    grouping::{Group, Grouping, Groupings, Method, Split},
    key::Key,
    query::{Filter, Viewer, lets_through},
};
use sledger_record::{Text, Timestamp};

use super::{Snapshot, View, group};
use crate::facts;

/// By cluster, and by the day in UTC on which the runs ended.
pub type Days = BTreeMap<(Option<Text>, i64), PrunedDay>;

const DAY_S: i64 = 86_400;

/// What all prunings together have deleted.
#[derive(Default)]
pub struct Deleted {
    pub days: Days,
    /// Of the latest pruning, and of the latest that did not note its days.
    before: Option<Timestamp>,
    unnoted_before: Option<Timestamp>,
}

impl Deleted {
    pub fn is_empty(&self) -> bool {
        self.before.is_none()
    }
}

impl View {
    /// Only from the prunings that reach beyond `since`, and those that share a day with them.
    pub fn deleted(&self, since: Option<Timestamp>) -> Result<Deleted> {
        let since = since.map(|since| Timestamp(since.0.saturating_sub(DAY_S)));
        let query = FactQuery { since, ..FactQuery::of(&[Pruned::KIND]) };
        let mut deleted = Deleted::default();
        for fact in facts::read(&self.store().connection, &query)? {
            deleted.before = deleted.before.max(fact.until);
            let Some(days) = fact.read::<Pruned>()?.and_then(|pruned| pruned.days) else {
                deleted.unnoted_before = deleted.unnoted_before.max(fact.until);
                continue;
            };
            for day in days {
                deleted.days.entry(key(&day)).and_modify(|known| known.add(&day)).or_insert(day);
            }
        }
        Ok(deleted)
    }

    /// Of all users' runs in the store that ended in this time.
    pub fn days_of_runs(&self, since: Option<Timestamp>, before: Timestamp) -> Result<Days> {
        let is_over = Condition::compare(inner::ACTIVE_UNTIL, Comparison::Less, before.0 as f64);
        let filter = Filter { since, until: Some(before), ..Filter::default() }.and(is_over);
        let grouping = Grouping {
            splits: vec![Key::Cluster.split(), Split::Period(Period::Day)],
            whole_at: Some(inner::ACTIVE_UNTIL.into()),
            measures: vec![
                Method::Least.of(inner::FIRST_SEEN),
                Method::Most.of(inner::ACTIVE_UNTIL),
                Method::Sum.of(inner::FIRST_SEEN),
            ],
            ..Grouping::default()
        };
        let groupings = Groupings::new(vec![grouping], &TimeZone::UTC);
        let groups = group(&Snapshot::take_as(self, &Viewer::Admin, &filter)?, &groupings)?.groups.remove(0);
        let day = |group: Group| {
            Some(PrunedDay {
                cluster: group.labels[0].clone(),
                runs: group.totals.jobs,
                first_submit: Timestamp(group.whole(0)?),
                last_end: Timestamp(group.whole(1)?),
                sum_of_submits: group.whole(2)?,
            })
        };
        Ok(groups.into_iter().filter_map(day).map(|day| (key(&day), day)).collect())
    }

    /// If runs in the filter's period and clusters are gone, the time before which they ended.
    pub(crate) fn pruned_before(&self, filter: &Filter) -> Result<Option<Timestamp>> {
        let Deleted { mut days, before, unnoted_before } = self.deleted(filter.since.max(filter.at))?;
        let Some(before) = before else { return Ok(None) };
        let (since, until) = match filter.at {
            Some(at) => (at, Timestamp(at.0.saturating_add(1))),
            None => filter.window(),
        };
        days.retain(|(cluster, _), day| {
            day.first_submit < until
                && day.last_end >= since
                && lets_through(&filter.clusters, cluster.as_deref())
        });
        if let Some(first) = days.keys().map(|(_, day)| Timestamp(day * DAY_S - 1)).min() {
            let present = self.days_of_runs(Some(first), before)?;
            if days.iter().any(|(key, day)| !present.get(key).is_some_and(|now| now.has_same_runs(day))) {
                return Ok(Some(before));
            }
        }
        Ok(unnoted_before.filter(|before| *before > since))
    }
}

fn key(day: &PrunedDay) -> (Option<Text>, i64) {
    (day.cluster.clone(), day.last_end.0.div_euclid(DAY_S))
}
