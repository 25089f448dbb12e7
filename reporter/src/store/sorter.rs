//! Sorts any number of runs in little memory, by way of a temporary database.

use std::sync::Arc;

use anyhow::Result;
use rusqlite::Connection;
pub use rusqlite::types::Value as SortKey;

use super::rows;
use crate::model::run::Run;

pub struct Sorter {
    connection: Connection,
}

impl Sorter {
    pub fn new() -> Result<Self> {
        let connection = Connection::open("")?;
        connection.execute_batch(
            "PRAGMA journal_mode = OFF; PRAGMA cache_size = -64000; CREATE TABLE runs (key, association, summary); BEGIN",
        )?;
        Ok(Self { connection })
    }

    pub fn push(&self, key: SortKey, run: &Run) -> Result<()> {
        let mut insert = self.connection.prepare_cached("INSERT INTO runs VALUES (?1, ?2, ?3)")?;
        insert.execute((key, rows::encode(&*run.association), rows::encode(run)))?;
        Ok(())
    }

    /// Runs with equal keys keep their order, and those with an unknown key come last.
    pub fn drain(
        self,
        descending: bool,
        limit: Option<u64>,
        mut visit: impl FnMut(&Run) -> Result<()>,
    ) -> Result<()> {
        let direction = if descending { "DESC" } else { "ASC" };
        let limit = limit
            .and_then(|limit| i64::try_from(limit).ok())
            .map_or(String::new(), |limit| format!("LIMIT {limit}"));
        let sql = format!(
            "SELECT association, summary FROM runs ORDER BY key {direction} NULLS LAST, rowid {limit}"
        );
        let mut select = self.connection.prepare(&sql)?;
        let mut sorted = select.query([])?;
        while let Some(row) = sorted.next()? {
            visit(&Run { association: Arc::new(rows::decode(row, 0)?), ..rows::decode(row, 1)? })?;
        }
        Ok(())
    }
}
