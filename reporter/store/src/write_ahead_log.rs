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
