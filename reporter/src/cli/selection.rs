//! The options that every report has, and the runs that they select.

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_columns::sort_runs;
use sledger_features::{
    accounts::with_tree,
    selection::{missing_columns, options::FilterArgs},
};
use sledger_model::{
    books::tariff::Tariff,
    grouping::{Grouped, Groupings},
    query::{Filter, Ledger, Order, Query, Viewer},
    run::Run,
    table::Column,
};
use sledger_site::diagnostics::warn;

use super::{output::ZoneArgs, source::SourceArgs, watching};

#[derive(clap::Args, Clone, Default)]
pub struct SelectionArgs {
    #[command(flatten)]
    pub zone: ZoneArgs,
    #[command(flatten)]
    pub filter: FilterArgs,
    #[command(flatten)]
    pub source: SourceArgs,
}

pub struct Selection {
    pub ledger: Box<dyn Ledger>,
    pub filter: Filter,
    pub zone: TimeZone,
}

impl SelectionArgs {
    /// Whether the command line has a filter, or names a dump. A store may come from an alias.
    pub fn is_given(&self) -> Result<bool> {
        Ok(!self.source.data.is_empty() || self.filter.filter(&self.zone.zone())? != Filter::default())
    }

    /// An SWF trace brings its own.
    pub fn zone(&self) -> TimeZone {
        self.zone
            .zone_or(|| self.source.data.iter().find_map(|path| sledger_import::swf::header_of(path)?.zone))
    }

    pub fn open(&self) -> Result<Selection> {
        let zone = self.zone();
        let filter = self.filter.filter(&zone)?;
        let ledger = self.source.open(&self.filter.cluster, &zone)?;
        Ok(Selection { filter: with_tree(filter, Some(&*ledger))?, ledger, zone })
    }

    /// Like `open`, but a user with only a personal store gets their jobs from squeue.
    pub fn open_present(&self) -> Result<Selection> {
        if !self.source.is_personal()? {
            return self.open();
        }
        let zone = self.zone();
        let ledger = Box::new(watching::own_jobs()?.view(Viewer::Admin));
        Ok(Selection { ledger, filter: self.filter.filter(&zone)?, zone })
    }
}

impl Selection {
    /// Visits the runs, oldest first, and says how many there were.
    pub fn scan(&self, visit: impl FnMut(&Run) -> Result<()>) -> Result<u64> {
        self.scan_query(&self.filter.clone().into(), visit)
    }

    pub fn scan_query(&self, query: &Query, mut visit: impl FnMut(&Run) -> Result<()>) -> Result<u64> {
        let mut found = 0;
        self.ledger.scan(query, &mut |run| {
            found += 1;
            visit(run)
        })?;
        if found == 0 {
            missing_columns::check(&*self.ledger, &query.filter)?;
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
        let grouped = self.ledger.group(&self.filter, groupings)?;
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
            warn(format_args!(
                "these times are not in the site's zone, as statements are; --tz {name} makes them agree"
            ));
        }
    }

    /// Finding nothing is an error if the filter needs a column that the source lacks.
    pub fn check_columns(&self) -> Result<()> {
        missing_columns::check(&*self.ledger, &self.filter)
    }
}
