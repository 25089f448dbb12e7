//! Finds a job's runs. It tells that an id is new without asking the database, which spares an import most lookups.

use anyhow::Result;
use rusqlite::Connection;
use rustc_hash::FxHashSet;

use crate::rows::{self, JobKey};

/// Valid for one transaction.
pub struct KnownIds {
    /// The highest lead or raw id when it began.
    highest: i64,
    added_jobs: FxHashSet<(i64, i64)>,
    added_raws: FxHashSet<i64>,
}

impl KnownIds {
    pub fn read(connection: &Connection) -> Result<Self> {
        let sql = "SELECT max(coalesce((SELECT max(lead) FROM runs), -1),
            coalesce((SELECT max(raw) FROM runs WHERE raw IS NOT NULL), -1))";
        let highest = connection.prepare_cached(sql)?.query_row([], |row| row.get(0))?;
        Ok(Self { highest, added_jobs: FxHashSet::default(), added_raws: FxHashSet::default() })
    }

    pub fn add(&mut self, job: JobKey) {
        self.added_jobs.insert((job.lead, job.member));
        self.added_raws.extend(job.raw);
    }

    /// Those that reach to `hour`. An array task is known by its own id and by its place.
    pub fn runs_of(&self, connection: &Connection, job: JobKey, hour: i64) -> Result<Vec<i64>> {
        let (raw, mut ids) = (job.own_number(), Vec::new());
        for key in job.names() {
            if key.0 <= self.highest || self.added_jobs.contains(&key) {
                ids.extend(rows::ids_by_job(connection, key, hour)?);
            }
        }
        if let Some(raw) = raw.filter(|raw| *raw <= self.highest || self.added_raws.contains(raw)) {
            ids.extend(rows::ids_by_raw(connection, raw, hour)?);
        }
        Ok(ids)
    }
}
