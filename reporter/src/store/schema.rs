//! The database's version, and the migrations that lead to it.

use std::{thread, time::Duration};

use anyhow::{Result, bail};
use rusqlite::{Connection, ErrorCode, TransactionBehavior};

/// Entry N takes a database from version N to N + 1. A released entry never changes.
const MIGRATIONS: &[&str] = &[include_str!("migrations/1.sql")];

/// "SLDG", in the file's header.
const APPLICATION_ID: i32 = 0x534c_4447;

pub fn bring_up_to_date(connection: &mut Connection, writable: bool) -> Result<()> {
    if checked_version(connection)? == MIGRATIONS.len() {
        return Ok(());
    }
    if !writable {
        bail!("it needs an upgrade: run any sledger report on it once as a user who may write it");
    }
    use_write_ahead_log(connection)?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Another process may have migrated while this one waited.
    for migration in &MIGRATIONS[checked_version(&transaction)?..] {
        transaction.execute_batch(migration)?;
    }
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", MIGRATIONS.len() as i64)?;
    Ok(transaction.commit()?)
}

fn checked_version(connection: &Connection) -> Result<usize> {
    let (application, version, tables): (i32, u32, u32) = connection.query_row(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
         FROM pragma_application_id, pragma_user_version",
        [],
        |row| row.try_into(),
    )?;
    if application != APPLICATION_ID && (tables > 0 || version > 0) {
        bail!("its database belongs to another program");
    }
    if version as usize > MIGRATIONS.len() {
        bail!(
            "it was written by a newer version of slurm-ledger (store format {version}; this one reads up to {}). \
             Upgrade sledger; the store was left untouched",
            MIGRATIONS.len()
        );
    }
    Ok(version as usize)
}

/// SQLite does not wait for a lock here, and two first readers of a new store may meet.
fn use_write_ahead_log(connection: &Connection) -> rusqlite::Result<()> {
    let switch = || connection.execute_batch("PRAGMA page_size = 8192; PRAGMA journal_mode = WAL");
    for _ in 0..500 {
        match switch() {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => {
                thread::sleep(Duration::from_millis(20))
            }
            other => return other,
        }
    }
    switch()
}
