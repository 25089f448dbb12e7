//! Small named facts about the store itself.

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, ToSql, types::FromSql};
use sledger_record::Timestamp;

use super::{Batch, Store, checksums::NOTES};

/// What the names of notes begin with that only spare a question to Slurm. They may hold uids, so a forgetting drops them.
pub const CACHED: &str = "cached: ";

/// A damaged one is unknown: without a note, work is done again and rights lapse.
pub(super) fn read<T: FromSql>(connection: &Connection, name: &str) -> Result<Option<T>> {
    if !NOTES.is_sound(connection, &name)? {
        return Ok(None);
    }
    let mut select = connection.prepare_cached("SELECT value FROM notes WHERE name = ?1")?;
    Ok(select.query_row([name], |row| row.get(0)).optional()?)
}

impl Store {
    pub fn note<T: FromSql>(&self, name: &str) -> Result<Option<T>> {
        read(&self.connection, name)
    }

    /// Whether what is noted under this name was last begun `pause_s` ago or more. If so, it is noted as begun now.
    pub fn begin_if_due(&self, name: &str, pause_s: i64) -> Result<bool> {
        let now = Timestamp::now().0;
        if self.note::<i64>(name)?.is_some_and(|last| (0..pause_s).contains(&(now - last))) {
            return Ok(false);
        }
        let batch = self.batch()?;
        batch.set_note(name, now).and_then(|()| batch.commit()).map(|_| true)
    }
}

impl Batch<'_> {
    pub(super) fn drop_cached_notes(&self) -> Result<()> {
        Ok(self.transaction.execute("DELETE FROM notes WHERE instr(name, ?1) = 1", [CACHED]).map(drop)?)
    }

    /// The note is committed with the batch's records, or not at all.
    pub fn set_note(&self, name: &str, value: impl ToSql) -> Result<()> {
        if !NOTES.is_sound(&self.transaction, &name)? {
            self.set_rows_aside(&NOTES, &name)?;
        }
        self.transaction.execute("INSERT OR REPLACE INTO notes VALUES (?1, ?2)", (name, value))?;
        Ok(())
    }
}
