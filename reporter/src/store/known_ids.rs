//! Tells that a job id is new without asking the database, which spares an import most of its lookups.

use anyhow::Result;
use rusqlite::Connection;
use rustc_hash::FxHashSet;
use sledger_record::JobId;

use super::rows;

/// Valid for one transaction.
pub struct KnownIds {
    /// The highest lead or raw id when it began.
    highest: i64,
    added_jobs: FxHashSet<(u32, i64)>,
    added_raws: FxHashSet<u32>,
}

impl KnownIds {
    pub fn read(connection: &Connection) -> Result<Self> {
        let sql = "SELECT max(coalesce((SELECT max(lead) FROM runs INDEXED BY runs_by_job), -1),
            coalesce((SELECT max(raw) FROM runs INDEXED BY runs_by_raw WHERE raw IS NOT NULL), -1))";
        let highest = connection.prepare_cached(sql)?.query_row([], |row| row.get(0))?;
        Ok(Self { highest, added_jobs: FxHashSet::default(), added_raws: FxHashSet::default() })
    }

    pub fn add(&mut self, id: &JobId) {
        self.added_jobs.insert((id.lead(), rows::member(id)));
        self.added_raws.extend(id.raw.filter(|_| id.part.is_some()));
    }

    pub fn may_have_job(&self, lead: u32, member: i64) -> bool {
        i64::from(lead) <= self.highest || self.added_jobs.contains(&(lead, member))
    }

    pub fn may_have_raw(&self, raw: u32) -> bool {
        i64::from(raw) <= self.highest || self.added_raws.contains(&raw)
    }
}
