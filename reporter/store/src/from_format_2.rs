//! Migrates a store of format 2 in place: packs its evidence and makes its columns anew, a few chunks at a time.
//!
//! The new take the pages that the old give up, so the file does not grow.

use std::time::Instant;

use anyhow::Result;
use rusqlite::{Connection, Transaction, TransactionBehavior};
use sledger_site::progress::Progress;

use super::{BATCH_TIME, Batch, checksums, chunks, rows};

/// While this table is there, some runs have no chunk yet.
const MARK: &str = "upgrade_under_way";

pub fn is_under_way(connection: &Connection) -> Result<bool> {
    checksums::exists(connection, MARK)
}

/// It comes before the new tables are made.
pub fn make_room(connection: &Connection) -> Result<()> {
    if !is_under_way(connection)? {
        let sql =
            format!("DROP TABLE chunks; DROP TABLE layouts; DROP TABLE cells; CREATE TABLE {MARK} (unused)");
        connection.execute_batch(&sql)?;
    }
    Ok(())
}

pub fn migrate(connection: &Connection) -> Result<()> {
    let mut progress = Progress::new("upgrading the store");
    let mut next = rows::numbers(connection, "SELECT coalesce(max(chunk) + 1, 0) FROM chunks", [])?[0];
    loop {
        let mut batch =
            Batch::within(Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?)?;
        let began = Instant::now();
        while began.elapsed() < BATCH_TIME {
            let sql = "SELECT id FROM runs WHERE id >= ?1 ORDER BY id LIMIT 1";
            let Some(first) = rows::numbers(connection, sql, [chunks::ids_in(next).start])?.pop() else {
                connection.execute_batch(&format!("DROP TABLE {MARK}"))?;
                return batch.commit().map(drop);
            };
            next = chunks::of_run(first) + 1;
            batch.make_chunk(next - 1)?;
        }
        batch.commit()?;
        progress.show(next, chunks::of_run(rows::last_id(connection)?) + 1);
    }
}
