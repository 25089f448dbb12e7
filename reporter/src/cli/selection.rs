//! The options that every report has, and the runs that they select.

use anyhow::{Result, bail};
use jiff::tz::TimeZone;

use super::{filter::FilterArgs, output::ZoneArgs, source::SourceArgs};
use crate::model::{
    query::{Filter, Ledger, Query, Summable, Summand},
    run::Run,
};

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
            .zone_or(|| self.source.data.iter().find_map(|path| crate::import::swf::header_of(path)?.zone))
    }

    pub fn open(&self) -> Result<Selection> {
        let zone = self.zone();
        let filter = self.filter.filter(&zone)?;
        Ok(Selection { ledger: self.source.open(&self.filter.cluster, &zone)?, filter, zone })
    }
}

impl Selection {
    /// Visits the runs, oldest first, and says how many there were.
    pub fn scan(&self, visit: impl FnMut(&Run) -> Result<()>) -> Result<u64> {
        self.scan_query(&self.filter.clone().into(), visit)
    }

    /// Finding nothing is an error if the filter needs a column that the source lacks.
    pub fn scan_query(&self, query: &Query, mut visit: impl FnMut(&Run) -> Result<()>) -> Result<u64> {
        let mut found = 0;
        self.ledger.scan(query, &mut |run| {
            found += 1;
            visit(run)
        })?;
        if found == 0 {
            self.check_columns(&query.filter)?;
        }
        Ok(found)
    }

    pub fn scan_summed(
        &self,
        summable: Option<Summable>,
        mut visit: impl FnMut(Summand) -> Result<()>,
    ) -> Result<()> {
        let Some(summable) = summable else { return self.scan(|run| visit(Summand::Run(run))).map(drop) };
        let mut is_empty = true;
        self.ledger.scan_summed(&self.filter, summable, &mut |summand| {
            is_empty = false;
            visit(summand)
        })?;
        if is_empty { self.check_columns(&self.filter) } else { Ok(()) }
    }

    fn check_columns(&self, filter: &Filter) -> Result<()> {
        let mut lacking: Option<Vec<&str>> = None;
        let sample = Query { newest_first: true, limit: Some(1000), ..Query::default() };
        self.ledger.scan(&sample, &mut |run| {
            if run.is_from_slurm() {
                let here = filter.columns_lacking_in(run);
                lacking.get_or_insert_with(|| here.clone()).retain(|column| here.contains(column));
            }
            Ok(())
        })?;
        match lacking.unwrap_or_default().as_slice() {
            [] => Ok(()),
            columns => bail!("the filter needs a column that these jobs lack: {}", columns.join("; ")),
        }
    }
}
