//! Answers queries. Every run and every group comes from a [`Snapshot`], which applies the viewer.

mod accounts;
mod add_up;
mod bookings;
mod books;
mod caveats;
mod groups;
mod node_gpus;
mod ordered;
mod places;
mod pruned;
mod readers;
mod secrets;
mod snapshot;
mod stream;
#[cfg(test)]
mod sums_tests;
#[cfg(test)]
mod tests;
mod waits;

use std::{
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, atomic::AtomicU64},
    thread,
    time::Instant,
};

use anyhow::Result;
use sledger_columns::{KeptRun, default_bytes_for_groups, group_priced};
use sledger_model::{
    accounts::{Tree, budget::Budgets, hold::Holds},
    answer::{Answer, Caveat},
    books::{
        request::{Booked, BooksQuery},
        tariff::Tariff,
    },
    fact::{Fact, FactQuery},
    grouping::{Grouped, Groupings},
    job_limits,
    node_gpus::NodeGpus,
    query::{Filter, Ledger, Query, Viewer},
    run::{Run, RunDetail},
    waits::{WaitQuery, WaitRange},
};
use sledger_record::Timestamp;

use self::groups::group;
pub use self::snapshot::{Snapshot, ids_of_jobs};
use super::{Store, facts, pruned_runs, resident::Resident, spellings::Spellings, unfinished::Looks};

const TRIES_BEFORE_SLEEPING: usize = 300;

/// A store as one viewer may see it.
pub struct View {
    /// All threads of a query share this connection's snapshot.
    store: Mutex<Store>,
    viewer: Viewer,
    deadline: Option<Instant>,
    /// For the groups of one question, where several are answered at once.
    most_bytes: Option<u64>,
    damaged: AtomicU64,
    /// Of every answer.
    caveats: Vec<Caveat>,
    tree: OnceLock<Arc<Tree>>,
    site: accounts::SiteAccounts,
    tariff: OnceLock<Arc<Tariff>>,
    spellings: Spellings,
    node_gpus: OnceLock<Arc<NodeGpus>>,
    holds: OnceLock<Holds>,
    limits_otherwise: fn() -> Vec<Fact>,
}

impl Store {
    pub fn view(self, viewer: Viewer) -> View {
        if self.dir.is_some() {
            // A query reads each page once, and fresh memory for a larger cache costs more than reading.
            let _ = self.connection.execute_batch("PRAGMA cache_size = -1000");
        }
        View {
            viewer: self.with_holdings(viewer),
            // A question will meet the same fault, and say so.
            spellings: Spellings::read(&self.connection).unwrap_or_default(),
            store: Mutex::new(self),
            deadline: None,
            most_bytes: None,
            damaged: AtomicU64::new(0),
            caveats: Vec::new(),
            tree: OnceLock::new(),
            site: accounts::SiteAccounts::default(),
            tariff: OnceLock::new(),
            node_gpus: OnceLock::new(),
            holds: OnceLock::new(),
            limits_otherwise: Vec::new,
        }
    }

    /// What cannot be read gives no rights.
    pub fn with_holdings(&self, mut viewer: Viewer) -> Viewer {
        if let Viewer::User { person, sole_holder, .. } = &mut viewer {
            *sole_holder = self.sole_holder(person).unwrap_or_default();
        }
        viewer
    }
}

impl Ledger for View {
    fn sees_everyone(&self) -> bool {
        self.viewer == Viewer::Admin
    }

    fn queue_seen(&self) -> Option<Timestamp> {
        Looks::read(&self.store().connection).ok()?.latest()
    }

    fn scan(&self, query: &Query, visit: &mut dyn FnMut(&Run) -> Result<()>) -> Result<Answer<()>> {
        self.listing(query, &mut |row: KeptRun| visit(&row.run))
    }

    fn scan_details(
        &self,
        query: &Query,
        visit: &mut dyn FnMut(RunDetail) -> Result<()>,
    ) -> Result<Answer<()>> {
        self.listing(query, visit)
    }

    fn group(&self, filter: &Filter, groupings: &Groupings) -> Result<Answer<Grouped>> {
        let ask = |filter: &Filter, groupings: &Groupings| group(&Snapshot::take(self, filter)?, groupings);
        self.answer(|caveats| {
            let grouped = group_priced(filter, groupings, || self.tariff(), ask)?;
            let is_whole = groupings.each.iter().all(|grouping| pruned_runs::serve(filter, grouping));
            let pruned = match is_whole && !groupings.each.is_empty() {
                true => self.totals_lost_before(filter)?,
                false => self.pruned_before(&*self.narrowed_to_jobs(filter)?)?,
            };
            caveats.extend(pruned.map(Caveat::Pruned));
            let is_of_accounts =
                filter.owner.is_none() && !(filter.accounts.is_empty() && filter.under.is_empty());
            if is_of_accounts && !self.coordinates_all(filter)? {
                caveats.add(Caveat::NotEveryones);
            }
            Ok(grouped)
        })
    }

    fn tariff(&self) -> Result<Arc<Tariff>> {
        let read = || self.read_tariff().map(|read| self.tariff.get_or_init(|| read.into()));
        self.tariff.get().map_or_else(read, Ok).cloned()
    }

    fn tree(&self) -> Result<Arc<Tree>> {
        let read = || self.known_tree().map(|read| self.tree.get_or_init(|| read));
        self.tree.get().map_or_else(read, Ok).cloned()
    }

    fn likely_wait(&self, query: &WaitQuery) -> Result<Answer<Option<WaitRange>>> {
        self.answer(|caveats| self.known_wait(query, caveats))
    }

    fn budgets(&self) -> Result<Answer<Budgets>> {
        self.budgets_by(|| self.known_budgets())
    }

    fn books(&self, query: &BooksQuery) -> Result<Answer<Booked>> {
        self.known_books(query)
    }

    fn facts(&self, query: &FactQuery) -> Result<Vec<Fact>> {
        let is_of_limits = !query.kinds.is_empty()
            && query.kinds.iter().all(|kind| job_limits::KINDS.contains(&kind.as_str()));
        if !(self.sees_everyone() || is_of_limits) {
            return Ok(Vec::new());
        }
        let stored = facts::read(&self.store().connection, query)?;
        Ok(if is_of_limits && stored.is_empty() { (self.limits_otherwise)() } else { stored })
    }
}

impl View {
    /// For a server, which must bound how long a reader keeps the write-ahead log from being emptied.
    pub fn until(self, deadline: Instant) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// For a server, which must outlast every question.
    pub fn within(self, most_bytes: u64) -> Self {
        Self { most_bytes: Some(most_bytes), ..self }
    }

    /// For a dump or a personal store, which lacks the limits of partitions and QOS.
    pub fn with_limits_from(self, limits_otherwise: fn() -> Vec<Fact>) -> Self {
        Self { limits_otherwise, ..self }
    }

    fn bytes_for_groups(&self) -> u64 {
        self.most_bytes.unwrap_or_else(default_bytes_for_groups)
    }

    /// The facts are the admins', but what follows from them for a run is for whoever may see that.
    pub(crate) fn node_gpus(&self) -> Result<&NodeGpus> {
        if let Some(known) = self.node_gpus.get() {
            return Ok(known);
        }
        static LAST: Resident<NodeGpus> = Resident::of("facts");
        let connection = &self.store().connection;
        let read = LAST
            .get(connection, || NodeGpus::new(facts::read(connection, &FactQuery::of(&NodeGpus::KINDS))?))?;
        Ok(self.node_gpus.get_or_init(|| read))
    }

    /// Slurm's own reason does not tell a spent budget from any other limit on jobs.
    fn note_hold(&self, run: &mut Run) -> Result<()> {
        if Holds::may_keep_back(run) {
            let read = || self.store().holds().map(|read| self.holds.get_or_init(|| read));
            run.spent_budget = self.holds.get().map_or_else(read, Ok)?.account_of(run);
        }
        Ok(())
    }

    /// Mail is made for one person after another.
    pub fn change_viewer(&mut self, viewer: Viewer) {
        let viewer = self.store().with_holdings(viewer);
        (self.viewer, self.tree) = (viewer, OnceLock::new());
    }

    pub(crate) fn into_store(self) -> Store {
        self.store.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    /// It hands out no runs: only a view does.
    pub fn store(&self) -> MutexGuard<'_, Store> {
        // A thread has it for some microseconds, and falling asleep and waking would take longer.
        for _ in 0..TRIES_BEFORE_SLEEPING {
            match self.store.try_lock() {
                Ok(store) => return store,
                Err(_) => thread::yield_now(),
            }
        }
        self.store.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
