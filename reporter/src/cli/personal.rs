//! Keeps a personal store current: no plugin writes to it, so whoever reads it first asks Slurm for what is new.

use std::{cell::Cell, sync::Arc};

use anyhow::Result;
use sledger_import::Refresh;
use sledger_model::{
    accounts::{Tree, budget::Budgets},
    answer::{Answer, Caveat},
    books::{
        request::{Booked, BooksQuery},
        tariff::Tariff,
    },
    fact::{Fact, FactQuery},
    grouping::{Grouped, Groupings},
    inquiry::Inquiry,
    query::{Filter, Ledger, Query},
    run::{Run, RunDetail},
    waits::{WaitQuery, WaitRange},
};
use sledger_record::Timestamp;
use sledger_site::settings::Settings;
use sledger_store::Store;

use super::{source::SourceArgs, watching};

/// A longer list, such as a workflow's, is not looked through for missing jobs.
const MOST_NAMED: usize = 20;

const POLL_PAUSE_MS: i64 = 60_000;
/// For a question about jobs that may have been submitted a moment ago.
const SHORT_POLL_PAUSE_MS: i64 = 2000;

fn is_kept_current(source: &SourceArgs) -> Result<bool> {
    Ok(source.is_personal()? && Settings::load()?.imports_unasked())
}

fn unavailable(result: Result<()>) -> Option<Caveat> {
    let words = |error| format!("the newest jobs may be missing until `sledger import` succeeds: {error:#}");
    result.err().map(words).map(Caveat::Unavailable)
}

pub fn catch_up(source: &SourceArgs, store: &Store) -> Option<Caveat> {
    let work = || {
        let refresh = if is_kept_current(source)? { Refresh::of(store)? } else { None };
        let Some(refresh) = refresh else { return Ok(()) };
        // The queue comes second, or a job that ended long ago would seem forgotten.
        refresh.catch_up(store)?;
        match source.wants_newest {
            true => watching::poll_own_jobs(store, SHORT_POLL_PAUSE_MS),
            false if store.has_unfinished_runs()? => watching::poll_own_jobs(store, POLL_PAUSE_MS),
            false => Ok(()),
        }
    };
    unavailable(work())
}

/// The same ledger, which asks Slurm at once if a query names a job that a personal store lacks.
pub fn fetching_missing_jobs(source: &SourceArgs, ledger: Box<dyn Ledger>) -> Box<dyn Ledger> {
    match is_kept_current(source) {
        Ok(true) => Box::new(Fetching { source: source.clone(), ledger, has_looked: Cell::new(false) }),
        _ => ledger,
    }
}

struct Fetching {
    source: SourceArgs,
    ledger: Box<dyn Ledger>,
    /// Only the first ids are the user's own words.
    has_looked: Cell<bool>,
}

impl Fetching {
    fn fetch_missing(&self, filter: &Filter) -> Result<()> {
        if !(1..=MOST_NAMED).contains(&filter.jobs.len()) || self.has_looked.replace(true) {
            return Ok(());
        }
        let mut missing = Vec::new();
        for id in &filter.jobs {
            let query = Query { limit: Some(1), ..Filter { jobs: [*id].into(), ..Filter::default() }.into() };
            let runs = Inquiry::new(&*self.ledger, &Default::default()).runs(&query)?;
            missing.extend(runs.is_empty().then_some(*id));
        }
        if missing.is_empty() {
            return Ok(());
        }
        let store = Store::open(&self.source.store.existing_dir()?)?;
        let Some(refresh) = Refresh::of(&store)? else { return Ok(()) };
        // slurmdbd hears of a new job only after some seconds.
        if refresh.fetch(&store, &missing)? {
            watching::poll_own_jobs(&store, SHORT_POLL_PAUSE_MS)
        } else {
            Ok(())
        }
    }

    fn after_fetching<T>(
        &self,
        filter: &Filter,
        ask: impl FnOnce() -> Result<Answer<T>>,
    ) -> Result<Answer<T>> {
        let failure = unavailable(self.fetch_missing(filter));
        let (value, caveats) = ask()?.into_parts();
        Ok(Answer::new(value, caveats.into_iter().chain(failure).collect()))
    }
}

impl Ledger for Fetching {
    fn scan(&self, query: &Query, visit: &mut dyn FnMut(&Run) -> Result<()>) -> Result<Answer<()>> {
        self.after_fetching(&query.filter, || self.ledger.scan(query, visit))
    }

    fn scan_details(
        &self,
        query: &Query,
        visit: &mut dyn FnMut(RunDetail) -> Result<()>,
    ) -> Result<Answer<()>> {
        self.after_fetching(&query.filter, || self.ledger.scan_details(query, visit))
    }

    fn group(&self, filter: &Filter, groupings: &Groupings) -> Result<Answer<Grouped>> {
        self.after_fetching(filter, || self.ledger.group(filter, groupings))
    }

    fn facts(&self, query: &FactQuery) -> Result<Vec<Fact>> {
        self.ledger.facts(query)
    }

    fn tariff(&self) -> Result<Arc<Tariff>> {
        self.ledger.tariff()
    }

    fn tree(&self) -> Result<Arc<Tree>> {
        self.ledger.tree()
    }

    fn likely_wait(&self, query: &WaitQuery) -> Result<Answer<Option<WaitRange>>> {
        self.ledger.likely_wait(query)
    }

    fn budgets(&self) -> Result<Answer<Budgets>> {
        self.ledger.budgets()
    }

    fn books(&self, query: &BooksQuery) -> Result<Answer<Booked>> {
        self.ledger.books(query)
    }

    fn sees_everyone(&self) -> bool {
        self.ledger.sees_everyone()
    }

    fn queue_seen(&self) -> Option<Timestamp> {
        self.ledger.queue_seen()
    }
}
