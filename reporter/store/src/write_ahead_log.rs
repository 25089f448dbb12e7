//! Bounds the write-ahead log. SQLite starts it anew only when nobody reads it, which never happens while readers overlap.

use std::{fs, time::Duration};

use anyhow::Result;

use super::{DATABASE, Store};

/// Twice the length to which SQLite cuts it back.
const USUAL_BYTES: u64 = 128 << 20;

/// For each of those, writing pauses this long for the readers of the log. Those that begin meanwhile do not need it.
const PAUSE: Duration = Duration::from_secs(2);

impl Store {
    /// Call this before a batch. If a reader outlasts the pause, the next and longer one comes when the log has doubled.
    pub(super) fn bound_log(&self) -> Result<()> {
        let log = self.dir().and_then(|dir| fs::metadata(dir.join(DATABASE).with_extension("db-wal")).ok());
        let bytes = log.map_or(0, |log| log.len());
        if bytes <= USUAL_BYTES {
            self.stuck_log_bytes.set(0);
        } else if bytes > 2 * self.stuck_log_bytes.get() {
            let patience = self.patience()?;
            self.connection.busy_timeout(PAUSE * (bytes / USUAL_BYTES).min(300) as u32)?;
            let is_busy = self.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0));
            self.connection.busy_timeout(patience)?;
            self.stuck_log_bytes.set(if is_busy.unwrap_or(true) { bytes } else { 0 });
        }
        Ok(())
    }

    /// How long it now waits for another writer.
    pub(super) fn patience(&self) -> Result<Duration> {
        let millis: u32 = self.connection.pragma_query_value(None, "busy_timeout", |row| row.get(0))?;
        Ok(Duration::from_millis(millis.into()))
    }
}

#[cfg(test)]
mod tests {
    use std::{
        sync::atomic::{AtomicBool, Ordering},
        thread,
    };

    use super::*;

    #[test]
    fn the_log_stays_short_while_readers_overlap() {
        let (dir, is_done) = (tempfile::tempdir().unwrap(), AtomicBool::new(false));
        let store = Store::create(dir.path()).unwrap();
        store
            .connection
            .execute_batch("PRAGMA synchronous = OFF; CREATE TABLE load (id INTEGER PRIMARY KEY, bytes)")
            .unwrap();
        let read = || {
            let readers = [(); 2].map(|()| Store::open(dir.path()).unwrap());
            let begin =
                |reader: &Store| reader.connection.execute_batch("BEGIN; SELECT count(*) FROM load").unwrap();
            begin(&readers[0]);
            // Each begins before the other ends.
            for turn in (0..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                begin(&readers[1 - turn % 2]);
                readers[turn % 2].connection.execute_batch("COMMIT").unwrap();
                thread::sleep(Duration::from_millis(20));
            }
        };
        let longest = thread::scope(|scope| {
            scope.spawn(read);
            let write = |_| {
                let batch = store.batch().unwrap();
                batch.transaction.execute("REPLACE INTO load VALUES (1, zeroblob(4 << 20))", []).unwrap();
                batch.commit().unwrap();
                fs::metadata(dir.path().join("ledger.db-wal")).unwrap().len()
            };
            let longest = (0..100).map(write).max();
            is_done.store(true, Ordering::Relaxed);
            longest
        });
        assert!(longest < Some(2 * USUAL_BYTES + (16 << 20)), "{longest:?}");
    }
}
