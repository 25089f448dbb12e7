//! Checksums for the tables whose rows are plain SQL values, and have no blob that could end in one.
//!
//! Triggers mark the rows that change, and each commit sums those. So no statement has to think of checksums.

use anyhow::Result;
use rusqlite::{
    Connection, OptionalExtension, ToSql,
    types::{Assign, Value, ValueRef},
};

use super::Batch;

const TABLE: &str = "
CREATE TABLE checksums (
    of       TEXT NOT NULL,
    key      ANY NOT NULL,
    checksum INTEGER, -- NULL until it is worked out
    PRIMARY KEY (of, key)
) STRICT, WITHOUT ROWID;
CREATE INDEX missing_checksums ON checksums (of) WHERE checksum IS NULL";

/// The rows with one key have one checksum.
pub struct Summed {
    table: &'static str,
    key: &'static str,
    columns: &'static str,
    /// What people are told that a damaged one was.
    what: &'static str,
}

pub const NOTES: Summed =
    Summed { table: "notes", key: "name", columns: "value", what: "a note about the store" };
pub const LETTERS: Summed =
    Summed { table: "letters", key: "id", columns: "time, recipient, status, message", what: "a mail" };
const ALL: [Summed; 5] = [
    NOTES,
    LETTERS,
    Summed {
        table: "notices",
        key: "letter",
        columns: "user, rule, topic, job_ids, finding, cure",
        what: "a mail's notices",
    },
    Summed { table: "no_digests", key: "user", columns: "user", what: "a user's wish for no digests" },
    Summed {
        table: "set_aside",
        key: "id",
        columns: "found, what, bytes",
        what: "something that was set aside before",
    },
];

pub fn exists(connection: &Connection, name: &str) -> Result<bool> {
    Ok(connection.prepare_cached("SELECT 1 FROM sqlite_schema WHERE name = ?1")?.exists([name])?)
}

impl Summed {
    fn is_watched(&self, connection: &Connection) -> Result<bool> {
        exists(connection, &format!("{}_inserted", self.table))
    }

    fn watch(&self, connection: &Connection) -> Result<()> {
        let Self { table, key, .. } = self;
        let mark = format!("REPLACE INTO checksums VALUES ('{table}', new.{key}, NULL)");
        let index =
            if *table == "notices" { "CREATE INDEX notices_by_letter ON notices (letter);" } else { "" };
        Ok(connection.execute_batch(&format!(
            "CREATE TRIGGER {table}_inserted AFTER INSERT ON {table} BEGIN {mark}; END;
             CREATE TRIGGER {table}_updated AFTER UPDATE ON {table} BEGIN {mark}; END;
             CREATE TRIGGER {table}_deleted AFTER DELETE ON {table}
                 BEGIN DELETE FROM checksums WHERE of = '{table}' AND key = old.{key}; END;
             {index}
             REPLACE INTO checksums SELECT '{table}', {key}, NULL FROM {table}"
        ))?)
    }

    /// The rows' values, each with its type and length. Empty if there are none.
    fn bytes(&self, connection: &Connection, of: &dyn ToSql) -> Result<Vec<u8>> {
        let Self { table, key, columns, .. } = self;
        let mut select =
            connection.prepare_cached(&format!("SELECT {columns} FROM {table} WHERE {key} = ?1"))?;
        let (count, mut bytes) = (select.column_count(), Vec::new());
        let mut rows = select.query([of])?;
        while let Some(row) = rows.next()? {
            for column in 0..count {
                let (kind, value): (u8, &[u8]) = match row.get_ref(column)? {
                    ValueRef::Null => (0, &[]),
                    ValueRef::Integer(number) => (1, &number.to_le_bytes()),
                    ValueRef::Real(number) => (2, &number.to_le_bytes()),
                    ValueRef::Text(text) => (3, text),
                    ValueRef::Blob(blob) => (4, blob),
                };
                bytes.extend([&[kind], &(value.len() as u32).to_le_bytes()[..], value].concat());
            }
        }
        Ok(bytes)
    }

    /// Whether the rows with this key, or their absence, are as they were written.
    pub fn is_sound(&self, connection: &Connection, key: &dyn ToSql) -> Result<bool> {
        if !self.is_watched(connection)? {
            return Ok(true);
        }
        // Outside a transaction, a writer may come between the two reads; a statement that is still open prevents it.
        let mut holder = connection.prepare_cached("SELECT 1 FROM sqlite_schema")?;
        let mut held = holder.query([])?;
        held.next()?;
        let mut select =
            connection.prepare_cached("SELECT checksum FROM checksums WHERE of = ?1 AND key = ?2")?;
        let noted: Option<Value> = select.query_row((self.table, key), |row| row.get(0)).optional()?;
        let bytes = self.bytes(connection, key)?;
        Ok(match noted {
            None => bytes.is_empty(),
            // Written in this transaction.
            Some(Value::Null) => true,
            Some(noted) => !bytes.is_empty() && noted == Value::Integer(crc32fast::hash(&bytes).into()),
        })
    }

    fn damaged_keys(&self, connection: &Connection) -> Result<Vec<Key>> {
        let (Self { table, key, .. }, mut damaged) = (self, Vec::new());
        if self.is_watched(connection)? {
            let sql =
                format!("SELECT {key} FROM {table} UNION SELECT key FROM checksums WHERE of = '{table}'");
            for key in keys(connection, &sql)? {
                if !self.is_sound(connection, &key)? {
                    damaged.push(key);
                }
            }
        }
        Ok(damaged)
    }
}

/// A damaged text need not be UTF-8.
enum Key {
    Text(Vec<u8>),
    Other(Value),
}

impl ToSql for Key {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Text(text) => ValueRef::Text(text).to_sql(parameter),
            Self::Other(value) => value.to_sql(parameter),
        }
    }
}

fn keys(connection: &Connection, sql: &str) -> Result<Vec<Key>> {
    let key = |row: &rusqlite::Row| match row.get_ref(0)? {
        ValueRef::Text(text) => Ok(Key::Text(text.to_vec())),
        _ => row.get(0).map(Key::Other),
    };
    Ok(connection.prepare_cached(sql)?.query_map([], key)?.collect::<Result<_, _>>()?)
}

/// Makes what a store of an earlier version lacks, and sums what has changed.
pub fn bring_up_to_date(connection: &Connection) -> Result<()> {
    if !exists(connection, "checksums")? {
        connection.execute_batch(TABLE)?;
    }
    for summed @ Summed { table, .. } in &ALL {
        if !summed.is_watched(connection)? && exists(connection, table)? {
            summed.watch(connection)?;
        }
    }
    let mut select =
        connection.prepare_cached("SELECT 1 FROM checksums WHERE checksum IS NULL AND of = ?1")?;
    for summed @ Summed { table, .. } in &ALL {
        if !select.exists([table])? {
            continue;
        }
        let sql = format!("SELECT key FROM checksums WHERE checksum IS NULL AND of = '{table}'");
        for key in keys(connection, &sql)? {
            let checksum = crc32fast::hash(&summed.bytes(connection, &key)?);
            let sql = "UPDATE checksums SET checksum = ?3 WHERE of = ?1 AND key = ?2";
            connection.prepare_cached(sql)?.execute((table, key, checksum))?;
        }
    }
    Ok(())
}

pub fn count_damaged(connection: &Connection) -> Result<u64> {
    ALL.iter().map(|summed| Ok(summed.damaged_keys(connection)?.len() as u64)).sum()
}

impl Batch<'_> {
    pub(super) fn set_rows_aside(&self, summed: &Summed, of: &dyn ToSql) -> Result<()> {
        let (Summed { table, key, what, .. }, bytes) = (summed, summed.bytes(&self.transaction, of)?);
        self.transaction.execute(&format!("DELETE FROM {table} WHERE {key} = ?1"), [of])?;
        self.transaction.execute("DELETE FROM checksums WHERE of = ?1 AND key = ?2", (table, of))?;
        self.set_aside(what, &bytes)
    }

    pub(super) fn set_damaged_rows_aside(&self) -> Result<()> {
        for summed in &ALL {
            summed
                .damaged_keys(&self.transaction)?
                .iter()
                .try_for_each(|key| self.set_rows_aside(summed, key))?;
        }
        Ok(())
    }
}
