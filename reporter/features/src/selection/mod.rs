//! The runs that a question is about.

pub mod missing_columns;
pub mod options;
pub mod words;

use std::sync::Arc;

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_columns::sort_runs;
use sledger_model::{
    accounts::{ROOT, Tree},
    answer::{Caveat, Caveats},
    books::tariff::Tariff,
    grouping::{Grouped, Groupings},
    inquiry::Inquiry,
    query::{Filter, Order, Query},
    run::Run,
    table::Column,
};
use sledger_record::Text;

#[derive(Clone)]
pub struct Selection<'a> {
    pub inquiry: Inquiry<'a>,
    pub filter: Filter,
    pub zone: TimeZone,
}

/// Lays `--under` over the account tree.
pub fn with_tree(
    mut filter: Filter,
    tree: impl FnOnce() -> Result<Arc<Tree>>,
    caveats: &Caveats,
) -> Result<Filter> {
    if filter.under.is_empty() {
        return Ok(filter);
    }
    let tree = tree()?;
    let is_unknown = |name: &&Text| name.as_str() != ROOT && tree.entries().all(|(id, _)| id.name != **name);
    for name in filter.under.tops().iter().map(|top| &top.name).filter(is_unknown) {
        caveats.add(Caveat::Remark(format!(
            "no account tree that you may see has {name}, so nothing counts as below it"
        )));
    }
    filter.under = filter.under.in_tree(&tree);
    Ok(filter)
}

impl<'a> Selection<'a> {
    pub fn new(inquiry: Inquiry<'a>, filter: Filter, zone: TimeZone) -> Result<Self> {
        Ok(Self { filter: with_tree(filter, || inquiry.tree(), inquiry.caveats)?, inquiry, zone })
    }

    pub fn add_caveat(&self, caveat: Caveat) {
        self.inquiry.caveats.add(caveat);
    }

    /// Visits the runs, oldest first, and says how many there were.
    pub fn scan(&self, visit: impl FnMut(&Run) -> Result<()>) -> Result<u64> {
        self.scan_query(&self.filter.clone().into(), visit)
    }

    pub fn scan_query(&self, query: &Query, mut visit: impl FnMut(&Run) -> Result<()>) -> Result<u64> {
        let mut found = 0;
        self.inquiry.scan(query, &mut |run| {
            found += 1;
            visit(run)
        })?;
        if found == 0 {
            missing_columns::check(self.inquiry, &query.filter)?;
        }
        Ok(found)
    }

    /// The first `limit` runs by a column, descending or not. Without one, the newest `limit`, oldest first.
    pub fn list(
        &self,
        order: Option<(Column<Run>, bool)>,
        limit: Option<u64>,
        mut visit: impl FnMut(&Run) -> Result<()>,
    ) -> Result<()> {
        let all = Query::from(self.filter.clone());
        let by_ledger = order
            .zip(limit)
            .and_then(|((column, descending), limit)| Order::of(column.heading.name, descending, limit));
        match (order, limit, by_ledger) {
            (None, None, _) => self.scan(visit).map(drop),
            (_, _, Some(order)) => {
                self.scan_query(&Query { order: Some(order), limit, ..all }, visit).map(drop)
            }
            (Some(_), ..) => sort_runs(order, limit, |sort| self.scan(sort).map(drop), &mut visit),
            (None, Some(_), _) => {
                let newest = Query { newest_first: true, limit, ..all };
                sort_runs(None, None, |sort| self.scan_query(&newest, sort).map(drop), &mut visit)
            }
        }
    }

    pub fn group(&self, groupings: &Groupings) -> Result<Grouped> {
        let grouped = self.inquiry.group(&self.filter, groupings)?;
        if grouped.runs == 0 {
            self.check_columns()?;
        }
        Ok(grouped)
    }

    /// A month's cost differs from its statement's if the month begins at another moment.
    pub fn remark_on_zone(&self, tariff: &Tariff, shows_times: bool) {
        let offset = |zone: &TimeZone| zone.to_offset(jiff::Timestamp::now());
        if let Some((name, site)) = tariff.zone_name.as_ref().zip(tariff.zone())
            && tariff.has_rates()
            && (shows_times || self.filter.since.or(self.filter.until).is_some())
            && offset(&site) != offset(&self.zone)
        {
            self.add_caveat(Caveat::Remark(format!(
                "these times are not in the site's zone, as statements are; --tz {name} makes them agree"
            )));
        }
    }

    /// Finding nothing is an error if the filter needs a column that the source lacks.
    pub fn check_columns(&self) -> Result<()> {
        missing_columns::check(self.inquiry, &self.filter)
    }
}
