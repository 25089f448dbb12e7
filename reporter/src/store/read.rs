//! Answers queries. SQL only narrows the candidates: the filter and the viewer decide, in `Scan::offer`.

use std::{ops::ControlFlow, sync::Arc};

use anyhow::Result;
use rusqlite::Connection;
use sledger_record::Association;

use super::{
    Store,
    associations::{self, Associations},
    rows::{self, KEY, Key, WHOLE},
};
use crate::{
    query::{Ledger, Query, Viewer},
    run::{Run, RunDetail},
};

/// Going through an index costs about this many times more a run than reading the table in order.
const INDEX_COST: i64 = 6;

/// A store as one viewer may see it.
pub struct View {
    store: Store,
    viewer: Viewer,
}

impl Store {
    pub fn view(self, viewer: Viewer) -> View {
        View { store: self, viewer }
    }
}

impl Ledger for View {
    fn shows_everyone(&self) -> bool {
        self.viewer == Viewer::Admin
    }

    fn scan(&self, query: &Query, visit: &mut dyn FnMut(&Run) -> Result<()>) -> Result<()> {
        self.each_run(query, |_, run| visit(&run))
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
    fn each_run(&self, query: &Query, visit: impl FnMut(i64, Run) -> Result<()>) -> Result<()> {
        // One snapshot for the whole answer, whatever is written meanwhile.
        let snapshot = self.store.connection.unchecked_transaction()?;
        let filter = &query.filter;
        let mut scan = Scan {
            connection: &snapshot,
            query,
            admits: |association: &Association| {
                self.viewer.may_see(association) && filter.admits(association)
            },
            passes: filter.run_test(),
            visit,
            associations: Associations::default(),
            left: query.limit.unwrap_or(u64::MAX),
        };
        if !filter.jobs.is_empty() {
            return scan.by_job();
        }
        if self.viewer != Viewer::Admin || filter.restricts_associations() || filter.since.is_some() {
            let ids = serde_json::to_string(&associations::ids_where(&snapshot, scan.admits)?)?;
            if scan.index_pays(&ids)? {
                return scan.by_association(&ids);
            }
        }
        scan.in_order()
    }
}

struct Scan<'a, Admits, Passes, Visit> {
    connection: &'a Connection,
    query: &'a Query,
    admits: Admits,
    passes: Passes,
    visit: Visit,
    associations: Associations,
    left: u64,
}

const BY_ASSOCIATION: &str = "runs INDEXED BY runs_by_association
    WHERE association IN (SELECT value FROM json_each(?1)) AND active_until >= ?2 AND first_seen < ?3";

impl<Admits, Passes, Visit> Scan<'_, Admits, Passes, Visit>
where
    Admits: Fn(&Association) -> bool,
    Passes: Fn(&Run) -> bool,
    Visit: FnMut(i64, Run) -> Result<()>,
{
    fn offer(&mut self, id: i64, run: Run) -> Result<ControlFlow<()>> {
        if self.left > 0 && (self.admits)(&run.association) && (self.passes)(&run) {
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

    fn by_job(&mut self) -> Result<()> {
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
        }
        keys.sort_unstable();
        keys.dedup();
        if self.query.newest_first {
            keys.reverse();
        }
        self.offer_each(keys.into_iter().map(Ok))
    }

    fn index_pays(&self, ids: &str) -> Result<bool> {
        let runs: i64 =
            self.connection.query_row("SELECT coalesce(max(run), 0) FROM evidence", [], |row| row.get(0))?;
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

    fn in_order(&mut self) -> Result<()> {
        let mut select = self.connection.prepare(&format!(
            "SELECT id, association, summary FROM runs NOT INDEXED WHERE +active_until >= ?1 AND first_seen < ?2 {}",
            self.order()
        ))?;
        let mut found = select.query(self.window())?;
        while let Some(row) = found.next()? {
            let association = self.associations.get(self.connection, row.get(1)?)?;
            if !(self.admits)(association) {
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
