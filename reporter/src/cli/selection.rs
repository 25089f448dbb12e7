//! The options that every report has, and the runs that they select.

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_features::{
    question::Question,
    selection::{Selection, options::FilterArgs},
};
use sledger_model::{
    answer::{Answer, Caveats},
    inquiry::Inquiry,
    query::{Filter, Ledger, Viewer},
};
use sledger_site::diagnostics::show_caveats;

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

    /// Opens the source, and shows the caveats of whatever `work` asks of it.
    pub fn ask<T>(&self, work: impl FnOnce(&Selection) -> Result<T>) -> Result<T> {
        self.ask_in(|_| Ok(None), work)
    }

    pub fn pose<Q: Question, T>(
        &self,
        question: &Q,
        work: impl FnOnce(&Selection) -> Result<T>,
    ) -> Result<T> {
        question.check(&self.filter.filter(&self.zone())?)?;
        self.ask_in(|ledger| Q::zone(|| ledger.tariff()), work)
    }

    /// `preferred` gives the zone, unless one is named.
    pub fn ask_in<T>(
        &self,
        preferred: impl FnOnce(&dyn Ledger) -> Result<Option<TimeZone>>,
        work: impl FnOnce(&Selection) -> Result<T>,
    ) -> Result<T> {
        let usual = self.zone();
        self.filter.filter(&usual)?;
        let ledger = self.source.open(&self.filter.cluster, &usual)?;
        let preferred = preferred(&*ledger)?;
        let zone = self.zone.zone_or(|| preferred.or(Some(usual)));
        answer(&zone, |caveats| work(&self.select(Inquiry::new(&*ledger, caveats), &zone)?))
    }

    pub fn select<'a>(&self, inquiry: Inquiry<'a>, zone: &TimeZone) -> Result<Selection<'a>> {
        Selection::new(inquiry, self.filter.filter(zone)?, zone.clone())
    }

    /// A user with only a personal store gets their jobs from squeue.
    pub fn open_present(&self) -> Result<Box<dyn Ledger>> {
        match self.source.is_personal()? {
            true => Ok(Box::new(watching::own_jobs()?.view(Viewer::Admin))),
            false => self.source.open(&self.filter.cluster, &self.zone()),
        }
    }
}

/// Shows the caveats that `work` meets, also if it fails: they may be the cause.
pub fn answer<T>(zone: &TimeZone, work: impl FnOnce(&Caveats) -> Result<T>) -> Result<T> {
    show_caveats(Answer::of(work), zone)
}
