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
mod secrets;
mod snapshot;
#[cfg(test)]
mod sums_tests;
#[cfg(test)]
mod tests;
mod waits;

use std::{
    mem, panic,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicU64, Ordering},
        mpsc,
    },
    thread,
    time::Instant,
};

use anyhow::{Result, anyhow, bail};
use rusqlite::Connection;
use sledger_columns::{RecentRuns, default_bytes_for_groups, group_priced};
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
    limits::TooManyRecords,
    node_gpus::NodeGpus,
    query::{Filter, Ledger, Query, Viewer},
    run::{Run, RunDetail},
    waits::{WaitQuery, WaitRange},
};
use sledger_record::{NodeRecord, Timestamp};

pub use self::snapshot::{Snapshot, ids_of_jobs};
use self::{groups::group, secrets::Loaded};
use super::{
    Store, associations::Associations, blob::Damaged, facts, pruned_runs, resident::Resident, rows,
    spellings::Spellings, unfinished::Looks,
};

/// About how many records cross between the threads of a scan at once.
const RECORDS_AT_ONCE: usize = 256;

/// So many batches wait between those threads, unless one of them has more than `MANY_RECORDS`.
const BATCHES_WAITING: usize = 4;
const MANY_RECORDS: usize = 8192;

/// A server has more scans than totals under way at once, so each gets this much less memory.
const SCANS_FOR_A_TOTAL: u64 = 4;

const TRIES_BEFORE_SLEEPING: usize = 300;

/// A store as one viewer may see it.
pub struct View {
    /// All threads of a query share one connection, and so one snapshot.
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

type Load<'a, T> = &'a (dyn Fn(&Connection, i64, &mut Associations) -> Result<Option<T>> + Sync);

impl Ledger for View {
    fn sees_everyone(&self) -> bool {
        self.viewer == Viewer::Admin
    }

    fn queue_seen(&self) -> Option<Timestamp> {
        Looks::read(&self.store().connection).ok()?.latest()
    }

    fn scan(&self, query: &Query, visit: &mut dyn FnMut(&Run) -> Result<()>) -> Result<Answer<()>> {
        self.listing(query, &rows::row, |row| (&mut row.run, 1), &mut |row| visit(&row.run))
    }

    fn scan_details(
        &self,
        query: &Query,
        visit: &mut dyn FnMut(RunDetail) -> Result<()>,
    ) -> Result<Answer<()>> {
        fn weigh(detail: &mut RunDetail) -> (&mut Run, usize) {
            let steps: usize = detail.job_records.iter().map(|record| record.steps.len()).sum();
            (&mut detail.run, 1 + detail.node_records.len() + steps / 4)
        }
        let load = |connection: &Connection, id, associations: &mut Associations| {
            self.most_bytes
                .map_or(Ok(()), |most| ensure_records_fit(connection, id, most / SCANS_FOR_A_TOTAL))?;
            rows::detail(connection, id, associations)
        };
        self.listing(query, &load, weigh, visit)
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

/// A run's node records are loaded together, and then encoded as one message.
fn ensure_records_fit(connection: &Connection, run: i64, most_bytes: u64) -> Result<()> {
    const BYTES_A_RECORD: i64 = 2 * size_of::<NodeRecord>() as i64;
    const BYTES_A_STORED_BYTE: i64 = 6;
    let sql = "SELECT count(*), coalesce(sum(length(record)), 0) FROM node_records WHERE run = ?1";
    let (records, stored): (i64, i64) =
        connection.prepare_cached(sql)?.query_row([run], |row| row.try_into())?;
    if (records * BYTES_A_RECORD + stored * BYTES_A_STORED_BYTE).unsigned_abs() > most_bytes {
        let job =
            connection
                .query_row("SELECT coalesce(raw, lead) FROM runs WHERE id = ?1", [run], |row| row.get(0))?;
        bail!(TooManyRecords { job, records });
    }
    Ok(())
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

    /// A damaged run is noted and left out, so that the others can still be reported.
    fn load<T: Loaded>(&self, load: Load<T>, id: i64, associations: &mut Associations) -> Result<Option<T>> {
        match load(&self.store().connection, id, associations) {
            Err(error) if error.is::<Damaged>() => {
                self.damaged.fetch_add(1, Ordering::Relaxed);

                Ok(None)
            }
            Ok(Some(mut loaded)) => {
                loaded.hide_from(&self.viewer);
                self.spellings.apply(&mut loaded.run_mut().association);
                Ok(Some(loaded))
            }
            nothing => nothing,
        }
    }

    /// One thread finds and decodes the runs while this one visits them.
    fn stream<T: Loaded + Send>(
        &self,
        query: &Query,
        load: Load<T>,
        weigh: fn(&mut T) -> (&mut Run, usize),
        visit: &mut dyn FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let mut snapshot = Snapshot::take(self, &query.filter)?;
        if query.for_advice {
            let most_bytes = self.bytes_for_groups() / SCANS_FOR_A_TOTAL;
            let open = |part| snapshot.open(part);
            if let Some((recent, parts)) =
                RecentRuns::find(&snapshot.parts, open, query.least_runs, most_bytes)?
            {
                let mut has_any = parts.into_iter();
                snapshot.parts.retain(|_| has_any.next() == Some(true));
                snapshot.selector.keep_recent(recent);
            }
        }
        let (sender, loaded) = mpsc::sync_channel(BATCHES_WAITING);
        let snapshot = &snapshot;
        let find = move || {
            let (mut associations, mut waiting, mut weight) = (Associations::default(), Vec::new(), 0);
            let send = |items| sender.send(items).map_err(|_| anyhow!("the scan was stopped"));
            ordered::each_id(snapshot, query, self.bytes_for_groups() / SCANS_FOR_A_TOTAL, &mut |id| {
                let Some(mut item) = self.load(load, id, &mut associations)? else { return Ok(()) };
                let (run, own_weight) = weigh(&mut item);
                snapshot.count_up_to_now(run);
                snapshot.correct_gpus(run)?;
                self.note_hold(run)?;
                // The columns have said so, but they are only derived.
                if snapshot.admits(run) {
                    weight += own_weight;
                    waiting.push(item);
                }
                if weight >= RECORDS_AT_ONCE {
                    snapshot.check_time()?;
                    send(mem::replace(&mut waiting, Vec::with_capacity(RECORDS_AT_ONCE)))?;
                    if mem::take(&mut weight) > MANY_RECORDS {
                        // The last of these is taken only once that batch has been visited and freed.
                        (0..=BATCHES_WAITING).try_for_each(|_| send(Vec::new()))?;
                    }
                }
                Ok(())
            })?;
            send(waiting)
        };
        thread::scope(|scope| {
            let finder = thread::Builder::new().spawn_scoped(scope, find)?;
            let visited = loaded.into_iter().flatten().try_for_each(visit);
            visited.and(finder.join().unwrap_or_else(|panic| panic::resume_unwind(panic)))
        })
    }
}
