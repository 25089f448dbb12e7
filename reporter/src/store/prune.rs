//! Deletes old runs.

use anyhow::{Result, ensure};
use sledger_record::Timestamp;

use super::{
    Store,
    rows::{KEY, Key},
};

/// Runs in one transaction, which bounds how long other writers wait.
const RUNS_AT_ONCE: usize = 20_000;

/// A run with no time at all has `first_seen` 0, and one that goes on is active until the end of time.
const OLD: &str = "runs WHERE first_seen < ?1 AND first_seen != 0 AND active_until < ?1 AND id <= ?2";

/// What a pruning will delete.
pub struct Pruning {
    pub before: Timestamp,
    pub runs: u64,
    pub total: u64,
    pub oldest: Option<Timestamp>,
    /// Runs that arrive after the plan was made are not part of it.
    last_id: i64,
}

impl Store {
    pub fn count_runs(&self) -> Result<u64> {
        let count: i64 = self.connection.query_row("SELECT count(*) FROM runs", [], |row| row.get(0))?;
        Ok(count.unsigned_abs())
    }

    pub fn plan_pruning(&self, before: Timestamp) -> Result<Pruning> {
        let snapshot = self.connection.unchecked_transaction()?;
        let last_id = super::rows::last_id(&snapshot)?;
        let sql = format!("SELECT count(*), min(first_seen) FROM {OLD}");
        let (runs, oldest): (i64, Option<i64>) =
            snapshot.query_row(&sql, (before.0, last_id), |row| row.try_into())?;
        Ok(Pruning {
            before,
            runs: runs.unsigned_abs(),
            total: self.count_runs()?,
            oldest: oldest.map(Timestamp),
            last_id,
        })
    }

    /// Says how many runs it deleted. When it is interrupted, each run is whole or gone.
    pub fn prune(&self, pruning: &Pruning) -> Result<u64> {
        ensure!(self.writable, "you may not write to the store");
        self.connection.execute_batch("PRAGMA secure_delete = ON")?;
        let (sql, mut deleted) = (format!("SELECT {KEY} FROM {OLD} LIMIT {RUNS_AT_ONCE}"), 0);
        loop {
            let mut batch = self.batch()?;
            let keys: Vec<Key> = (batch.transaction.prepare(&sql)?)
                .query_map((pruning.before.0, pruning.last_id), Key::read)?
                .collect::<Result<_, _>>()?;
            for key in &keys {
                let run = super::rows::run(&batch.transaction, *key, &mut batch.associations)?;
                batch.delete_run(*key, &run)?;
                batch
                    .transaction
                    .prepare_cached("DELETE FROM node_records WHERE run = ?1")?
                    .execute([key.id])?;
            }
            deleted += keys.len() as u64;
            if keys.len() < RUNS_AT_ONCE {
                batch.transaction.execute_batch(
                    "DELETE FROM associations WHERE NOT EXISTS (SELECT 1 FROM runs WHERE association = associations.id)",
                )?;
                return batch.commit().map(|()| deleted);
            }
            batch.commit()?;
            self.let_waiting_writers_in();
        }
    }

    pub fn shrink(&self) -> Result<()> {
        Ok(self.connection.execute_batch("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")?)
    }
}
