//! Derives everything anew from the evidence, a chunk at a time. Between any two the store is whole.

use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use rusqlite::{Connection, ErrorCode};
use rustc_hash::FxHashSet;
use sledger_site::progress::Progress;

use super::{BATCH_TIME, Batch, Store, associations, chunks, evidence::decode_node, resident, rows};

/// How far a rebuild has come.
#[derive(Default)]
pub struct Place {
    next_chunk: i64,
    /// Runs that were derived with an earlier one of their job.
    done_ahead: FxHashSet<i64>,
}

impl Place {
    pub fn show(&self, connection: &Connection, progress: &mut Progress) -> Result<()> {
        progress.show(self.next_chunk, chunks::of_run(rows::last_id(connection)?) + 1);
        Ok(())
    }
}

impl Store {
    pub fn rebuild(&self) -> Result<()> {
        ensure!(self.writable, "you may not write to the store");
        self.in_bulk(|| {
            let mut batch = self.batch()?;
            batch.transaction.execute_batch("DELETE FROM sums NOT INDEXED; DELETE FROM stamps")?;
            resident::make_triggers(&batch.transaction)?;
            batch.mend_pruned_runs()?;
            // This needs their index as it is.
            let lost = associations::mend(&batch.transaction)?;
            batch
                .transaction
                .execute_batch("REINDEX; DELETE FROM unfinished WHERE run NOT IN (SELECT id FROM runs)")?;
            lost.iter().try_for_each(|bytes| batch.set_aside("the user and account of some jobs", bytes))?;
            batch.set_damaged_rows_aside()?;
            batch.mend_facts()?;
            batch.commit()?;
            let (mut place, mut progress, mut is_done) =
                (Place::default(), Progress::new("rebuilding"), false);
            while !is_done {
                self.let_waiting_writers_in();
                let (mut batch, began) = (self.batch()?, Instant::now());
                while !is_done && began.elapsed() < BATCH_TIME {
                    is_done = batch.rebuild_next(&mut place)?;
                }
                batch.commit()?;
                place.show(&self.connection, &mut progress)?;
            }
            Ok(())
        })
        .map_err(advise_backup_for_damage)
    }
}

/// `doctor` cannot tell all damaged keys from a damaged index, and has then advised this rebuild.
fn advise_backup_for_damage(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code) {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::ConstraintViolation) => {
            anyhow!("a rebuild cannot mend this damage, so restore a backup: {error}")
        }
        _ => error,
    }
}

impl Batch<'_> {
    /// Says whether all is done.
    pub(super) fn rebuild_next(&mut self, place: &mut Place) -> Result<bool> {
        // Also chunks whose runs are all gone.
        let sql = "SELECT min(chunk) FROM (SELECT min(id) / ?2 AS chunk FROM runs WHERE id >= ?1 * ?2
            UNION ALL SELECT min(chunk) FROM chunks WHERE chunk >= ?1)";
        let next: Option<i64> =
            self.transaction.query_row(sql, (place.next_chunk, chunks::RUNS), |row| row.get(0))?;
        let Some(chunk) = next else { return self.adopt_orphans().map(|()| true) };
        let ids = chunks::ids_in(chunk);
        for id in rows::numbers(
            &self.transaction,
            "SELECT id FROM runs WHERE id >= ?1 AND id < ?2",
            (ids.start, ids.end),
        )? {
            if !place.done_ahead.remove(&id) {
                place.done_ahead.extend(self.derive_anew(id)?.into_iter().filter(|other| *other > id));
            }
        }
        place.next_chunk = chunk + 1;
        self.make_chunk_and_packs(chunk).map(|()| false)
    }

    /// Node records whose run is gone, as after damage to its row.
    fn adopt_orphans(&mut self) -> Result<()> {
        let sql = "SELECT DISTINCT run FROM node_records WHERE run NOT IN (SELECT id FROM runs)";
        let mut records = Vec::new();
        for run in rows::numbers(&self.transaction, sql, [])? {
            rows::each_node_record(&self.transaction, run, None, |_, bytes| match decode_node(bytes) {
                Ok(node) => {
                    records.push(node.into());
                    Ok(())
                }
                Err(_) => self.set_aside("a node's record of an unknown job", bytes),
            })?;
            self.delete_with_node_records(run)?;
        }
        self.add_all(records)
    }
}
