//! Answers queries. SQL only narrows the candidates: the filter and the viewer decide, in `Scan::offer`.

use std::{ops::ControlFlow, sync::Arc, time::Instant};

use anyhow::{Result, ensure};
use rusqlite::Connection;
use sledger_record::{Association, Timestamp};

use super::{
    Store,
    associations::{self, Associations},
    monthly::LOOSE,
    rows::{self, KEY, Key, WHOLE},
};
use crate::model::{
    query::{Filter, Ledger, Query, Summable, Summand, Viewer},
    run::{Run, RunDetail},
    sums::heart_of_month,
};

/// Going through an index costs about this many times more a run than reading the table in order.
const INDEX_COST: i64 = 6;

const MOST_KEYS: usize = 50_000;

/// A store as one viewer may see it.
pub struct View {
    store: Store,
    viewer: Viewer,
    deadline: Option<Instant>,
}

#[derive(Debug, thiserror::Error)]
#[error("the answer takes longer than the limit; ask for fewer jobs, or read it faster")]
pub struct OutOfTime;

impl Store {
    pub fn view(self, viewer: Viewer) -> View {
        View { store: self, viewer, deadline: None }
    }
}

impl Ledger for View {
    fn shows_everyone(&self) -> bool {
        self.viewer == Viewer::Admin
    }

    fn scan(&self, query: &Query, visit: &mut dyn FnMut(&Run) -> Result<()>) -> Result<()> {
        self.each_run(query, |_, run| visit(&run))
    }

    fn scan_summed(
        &self,
        filter: &Filter,
        summable: Summable,
        visit: &mut dyn FnMut(Summand) -> Result<()>,
    ) -> Result<()> {
        let query = Query::from(filter.clone());
        let cuts_a_month =
            |bound: Timestamp| heart_of_month(bound).is_none_or(|heart| heart.contains(&bound));
        let chooses_runs = filter.states.len() + filter.jobs.len() + filter.names.len() > 0;
        if chooses_runs || filter.since.into_iter().chain(filter.until).any(cuts_a_month) {
            return self.scan(&query, &mut |run| visit(Summand::Run(run)));
        }
        let snapshot = self.store.connection.unchecked_transaction()?;
        let takes_loose_sums = summable == Summable::ByAssociation && filter.since.or(filter.until).is_none();
        let first = filter.since.map_or(LOOSE + i64::from(!takes_loose_sums), |since| since.0);
        let mut select = snapshot
            .prepare("SELECT month, association, sums FROM monthly_sums WHERE month >= ?1 AND month < ?2")?;
        let mut found = select.query((first, filter.until.map_or(i64::MAX, |until| until.0)))?;
        let mut associations = Associations::default();
        while let Some(row) = found.next()? {
            let (month, association): (i64, _) = (row.get(0)?, associations.get(&snapshot, row.get(1)?)?);
            if self.admits(filter, association) {
                visit(Summand::Sums(
                    association,
                    (month != LOOSE).then_some(Timestamp(month)),
                    &rows::decode(row, 2)?,
                ))?;
            }
        }
        if takes_loose_sums {
            return Ok(());
        }
        self.start_scan(&query, |_, run| visit(Summand::Run(&run)))
            .in_order("INDEXED BY loose_runs WHERE is_loose AND")
    }

    fn scan_details(&self, query: &Query, visit: &mut dyn FnMut(RunDetail) -> Result<()>) -> Result<()> {
        let connection = &self.store.connection;
        self.each_run(query, |id, run| {
            let job_records = rows::job_records(connection, id, &run)?;
            let node_records =
                rows::node_records(connection, id, &run)?.into_iter().map(|(node, _)| node).collect();
            visit(RunDetail { run, job_records, node_records })
        })
    }
}

impl View {
    /// A reader keeps the write-ahead log from being emptied, so a server bounds its time.
    pub fn until(self, deadline: Instant) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// The one gate through which every run and every sum passes.
    fn admits(&self, filter: &Filter, association: &Association) -> bool {
        self.viewer.may_see(association) && filter.admits(association)
    }

    fn start_scan<'a, Visit>(
        &'a self,
        query: &'a Query,
        visit: Visit,
    ) -> Scan<'a, impl Fn(&Run) -> bool, Visit>
    where
        Visit: FnMut(i64, Run) -> Result<()>,
    {
        let (passes, left) = (query.filter.run_test(), query.limit.unwrap_or(u64::MAX));
        let connection = &self.store.connection;
        Scan { view: self, connection, query, passes, visit, associations: Associations::default(), left }
    }

    fn each_run(&self, query: &Query, visit: impl FnMut(i64, Run) -> Result<()>) -> Result<()> {
        // One snapshot for the whole answer, whatever is written meanwhile.
        let snapshot = self.store.connection.unchecked_transaction()?;
        let (filter, mut scan) = (&query.filter, self.start_scan(query, visit));
        if let Some(keys) = scan.keys_of_jobs()? {
            return scan.offer_each(keys.into_iter().map(Ok));
        }
        if self.viewer != Viewer::Admin || filter.restricts_associations() || filter.since.is_some() {
            let ids = serde_json::to_string(&associations::ids_where(&snapshot, |association| {
                self.admits(filter, association)
            })?)?;
            if scan.index_pays(&ids)? {
                return scan.by_association(&ids);
            }
        }
        scan.in_order("NOT INDEXED WHERE")
    }
}

struct Scan<'a, Passes, Visit> {
    connection: &'a Connection,
    query: &'a Query,
    view: &'a View,
    passes: Passes,
    visit: Visit,
    associations: Associations,
    left: u64,
}

const BY_ASSOCIATION: &str = "runs INDEXED BY runs_by_association
    WHERE association IN (SELECT value FROM json_each(?1)) AND active_until >= ?2 AND first_seen < ?3";

impl<Passes, Visit> Scan<'_, Passes, Visit>
where
    Passes: Fn(&Run) -> bool,
    Visit: FnMut(i64, Run) -> Result<()>,
{
    fn offer(&mut self, id: i64, run: Run) -> Result<ControlFlow<()>> {
        ensure!(self.view.deadline.is_none_or(|deadline| Instant::now() < deadline), OutOfTime);
        if self.left > 0 && self.view.admits(&self.query.filter, &run.association) && (self.passes)(&run) {
            self.left -= 1;
            (self.visit)(id, run)?;
        }
        Ok(if self.left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }

    fn offer_each(&mut self, keys: impl Iterator<Item = rusqlite::Result<Key>>) -> Result<()> {
        for key in keys {
            let key = key?;
            let run = rows::run(self.connection, key, &mut self.associations)?;
            if self.offer(key.id, run)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// `None` if the query names no jobs, or so many that their keys should not be held in memory.
    fn keys_of_jobs(&self) -> Result<Option<Vec<Key>>> {
        let mut keys = Vec::new();
        for selector in &self.query.filter.jobs {
            let lead = selector.lead;
            match selector.member.map(i64::from) {
                Some(member) => {
                    rows::keys_by_job(self.connection, lead, (member, member), &mut keys)?;
                    rows::keys_by_job(self.connection, lead, (WHOLE, WHOLE), &mut keys)?;
                }
                None => {
                    rows::keys_by_job(self.connection, lead, (WHOLE, i64::MAX), &mut keys)?;
                    rows::keys_by_raw(self.connection, lead, &mut keys)?;
                }
            }
            if keys.len() > MOST_KEYS {
                return Ok(None);
            }
        }
        keys.sort_unstable();
        keys.dedup();
        if self.query.newest_first {
            keys.reverse();
        }
        Ok((!self.query.filter.jobs.is_empty()).then_some(keys))
    }

    fn index_pays(&self, ids: &str) -> Result<bool> {
        // Pruning takes the oldest ids, so their range stays close to the number of runs.
        let range = "SELECT coalesce((SELECT max(run) FROM evidence) - (SELECT min(run) FROM evidence), 0)";
        let runs: i64 = self.connection.query_row(range, [], |row| row.get(0))?;
        let (most, (since, until)) = (runs / INDEX_COST, self.window());
        let sql = format!("SELECT count(*) FROM (SELECT 1 FROM {BY_ASSOCIATION} LIMIT ?4)");
        let candidates: i64 =
            self.connection.query_row(&sql, (ids, since, until, most + 1), |row| row.get(0))?;
        Ok(candidates <= most)
    }

    fn by_association(&mut self, ids: &str) -> Result<()> {
        let mut select =
            self.connection.prepare(&format!("SELECT {KEY} FROM {BY_ASSOCIATION} {}", self.order()))?;
        let (since, until) = self.window();
        let keys = select.query_map((ids, since, until), Key::read)?;
        self.offer_each(keys)
    }

    fn in_order(&mut self, source: &str) -> Result<()> {
        let mut select = self.connection.prepare(&format!(
            "SELECT id, association, summary FROM runs {source} +active_until >= ?1 AND first_seen < ?2 {}",
            self.order()
        ))?;
        let mut found = select.query(self.window())?;
        while let Some(row) = found.next()? {
            let association = self.associations.get(self.connection, row.get(1)?)?;
            if !self.view.admits(&self.query.filter, association) {
                continue;
            }
            let run = Run { association: Arc::clone(association), ..rows::decode(row, 2)? };
            if self.offer(row.get(0)?, run)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn window(&self) -> (i64, i64) {
        let filter = &self.query.filter;
        (filter.since.map_or(i64::MIN, |since| since.0), filter.until.map_or(i64::MAX, |until| until.0))
    }

    fn order(&self) -> String {
        let direction = if self.query.newest_first { "DESC" } else { "ASC" };
        format!("ORDER BY first_seen {direction}, lead {direction}, member {direction}, id {direction}")
    }
}
