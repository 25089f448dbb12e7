//! Gives each result of a view its caveats.

use std::{borrow::Cow, sync::atomic::Ordering};

use anyhow::Result;
use sledger_model::{
    accounts::budget::{Budgets, Unit},
    answer::{Answer, Caveat, Caveats},
    fields::inner,
    grouping::{Grouping, Groupings, Method},
    query::{Filter, Query},
};
use sledger_record::Timestamp;

use super::{Snapshot, View, group, stream::Listed};

impl View {
    /// For what was met while the store was opened.
    pub fn with_caveats(self, caveats: Vec<Caveat>) -> Self {
        Self { caveats, ..self }
    }

    pub(super) fn answer<T>(&self, work: impl FnOnce(&Caveats) -> Result<T>) -> Result<Answer<T>> {
        let damaged = self.damaged.load(Ordering::Relaxed);
        let work = |caveats: &Caveats| {
            caveats.extend(self.caveats.clone());
            let value = work(caveats);
            caveats.extend((self.damaged.load(Ordering::Relaxed) > damaged).then_some(Caveat::Damaged));
            value
        };
        Answer::of(work).transpose()
    }

    /// With their caveats, however they are added up.
    pub fn budgets_by(&self, add_up: impl FnOnce() -> Result<Budgets>) -> Result<Answer<Budgets>> {
        self.answer(|caveats| {
            let budgets = add_up()?;
            let in_money = budgets.each.iter().filter(|budget| matches!(budget.unit, Unit::Cents(_)));
            if let Some(since) = in_money.map(|budget| budget.from).min() {
                let counted = Filter { since, ..Filter::default() };
                caveats.extend(self.totals_lost_before(&counted)?.map(Caveat::PrunedFromBudget));
            }
            Ok(budgets)
        })
    }

    /// No pruning took a part of a job that was submitted after it.
    pub(super) fn narrowed_to_jobs<'a>(&self, filter: &'a Filter) -> Result<Cow<'a, Filter>> {
        if filter.jobs.is_empty() || self.prunings(filter)?.is_empty() {
            return Ok(Cow::Borrowed(filter));
        }
        let first = Grouping {
            whole_at: Some(inner::FIRST_SEEN.into()),
            measures: vec![Method::Least.of(inner::FIRST_SEEN)],
            ..Grouping::default()
        };
        let groupings = Groupings { each: vec![first], ..Groupings::default() };
        let found = group(&Snapshot::take(self, filter)?, &groupings)?.groups.remove(0);
        let submitted = found.first().and_then(|all| all.whole(0)).map(Timestamp);
        Ok(Cow::Owned(Filter { since: filter.since.max(submitted), ..filter.clone() }))
    }

    pub(super) fn listing<T: Listed>(
        &self,
        query: &Query,
        visit: &mut dyn FnMut(T) -> Result<()>,
    ) -> Result<Answer<()>> {
        self.answer(|caveats| {
            let (mut runs, mut last_submit) = (0, None);
            self.stream(query, &mut |mut item: T| {
                (runs, last_submit) = (runs + 1, item.run_mut().first_seen());
                visit(item)
            })?;
            let mut filter = self.narrowed_to_jobs(&query.filter)?;
            // A list of the newest that is full lacks nothing older.
            if query.newest_first && query.order.is_none() && query.limit == Some(runs) {
                filter.to_mut().since = query.filter.since.max(last_submit);
            }
            caveats.extend(self.pruned_before(&filter)?.map(Caveat::Pruned));
            Ok(())
        })
    }
}
