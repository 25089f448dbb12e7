//! The database's format, and the way to it from earlier ones.

use std::{thread, time::Duration};

use anyhow::{Result, bail};
use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};

use super::from_format_1;

pub const FORMAT: u32 = 2;

/// "SLDG", in the file's header.
const APPLICATION_ID: i32 = 0x534c_4447;

/// 0 for an empty database.
pub fn format_of(connection: &Connection) -> Result<u32> {
    let (application, format, tables): (i32, u32, u32) = connection.query_row(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
         FROM pragma_application_id, pragma_user_version",
        [],
        |row| row.try_into(),
    )?;
    if application != APPLICATION_ID && (tables > 0 || format > 0) {
        bail!("its database belongs to another program");
    }
    if format > FORMAT {
        bail!(
            "it was written by a newer version of slurm-ledger (store format {format}; this one reads up to {FORMAT}). \
             Upgrade sledger; the store was left untouched"
        );
    }
    Ok(format)
}

/// It is one transaction, so after a crash the database is as it was.
pub fn bring_up_to_date(connection: &Connection) -> Result<()> {
    let transaction = Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
    // Another process may have done it while this one waited.
    let format = format_of(&transaction)?;
    if format == FORMAT {
        return Ok(());
    }
    transaction.execute_batch(if format == 1 { from_format_1::MAKE_ROOM } else { "" })?;
    transaction.execute_batch(include_str!("schema.sql"))?;
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", FORMAT)?;
    if format == 1 { from_format_1::migrate(transaction) } else { Ok(transaction.commit()?) }
}

/// `Ok(false)` if other processes keep it from happening. SQLite does not wait for them here.
pub fn set_journal(connection: &Connection, mode: &str, patience: Duration) -> rusqlite::Result<bool> {
    const PAUSE: Duration = Duration::from_millis(20);
    for _ in 0..=patience.as_millis() / PAUSE.as_millis() {
        match connection.execute_batch(&format!("PRAGMA journal_mode = {mode}")) {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => thread::sleep(PAUSE),
            other => return other.map(|()| true),
        }
    }
    Ok(false)
}
