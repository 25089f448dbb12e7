//! Small named facts about the store itself.

use anyhow::Result;
use rusqlite::{OptionalExtension, ToSql, types::FromSql};

use super::{Batch, Store};

impl Store {
    pub fn note<T: FromSql>(&self, name: &str) -> Result<Option<T>> {
        let sql = "SELECT value FROM notes WHERE name = ?1";
        Ok(self.connection.query_row(sql, [name], |row| row.get(0)).optional()?)
    }
}

impl Batch<'_> {
    /// The note is committed with the batch's records, or not at all.
    pub fn set_note(&self, name: &str, value: impl ToSql) -> Result<()> {
        self.transaction.execute("INSERT OR REPLACE INTO notes VALUES (?1, ?2)", (name, value))?;
        Ok(())
    }
}
