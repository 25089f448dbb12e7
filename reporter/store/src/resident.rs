//! Keeps in memory what was read of a table, until a trigger shows that the table has changed.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension};

/// Each table, with the rows that count. Of the facts, those are the ones that tell of GPUs.
const WATCHED: [(&str, &str); 3] =
    [("associations", "true"), ("chunks", "true"), ("facts", "ROW.kind IN ('node', 'roster')")];

pub fn make_triggers(connection: &Connection) -> Result<()> {
    for (table, condition) in WATCHED {
        connection.execute("REPLACE INTO stamps VALUES (?1, random())", [table])?;
        for (change, row) in [("insert", "new"), ("update", "new"), ("delete", "old")] {
            let condition = condition.replace("ROW", row);
            connection.execute_batch(&format!(
                "CREATE TRIGGER IF NOT EXISTS {table}_{change} AFTER {change} ON {table} WHEN {condition}
                 BEGIN UPDATE stamps SET stamp = random() WHERE name = '{table}'; END"
            ))?;
        }
    }
    Ok(())
}

/// Stamps are random, so they also tell one store from another.
pub fn stamp(connection: &Connection, table: &str) -> Result<Option<i64>> {
    let mut select = connection.prepare_cached("SELECT stamp FROM stamps WHERE name = ?1")?;
    Ok(select.query_row([table], |row| Ok(row.get(0).ok())).optional()?.flatten())
}

pub struct Resident<T> {
    table: &'static str,
    last: Mutex<Option<(i64, Arc<T>)>>,
}

impl<T> Resident<T> {
    pub const fn of(table: &'static str) -> Self {
        Self { table, last: Mutex::new(None) }
    }

    pub fn get(&self, connection: &Connection, read: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let stamp = || stamp(connection, self.table);
        let (before, last) = (stamp()?, || self.last.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some((_, known)) = last().as_ref().filter(|(stamp, _)| Some(*stamp) == before) {
            return Ok(Arc::clone(known));
        }
        let read = Arc::new(read()?);
        // Outside a transaction, a writer may have come in between.
        if stamp()? == before {
            *last() = before.map(|stamp| (stamp, Arc::clone(&read)));
        }
        Ok(read)
    }
}
