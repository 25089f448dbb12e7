//! The database's format, and the way to it from earlier ones.

use std::{collections::BTreeMap, thread, time::Duration};

use anyhow::{Result, bail, ensure};
use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};

use super::{blob, checksums, from_format_1, from_format_2, resident};

pub const FORMAT: u32 = 3;

/// "SLDG", in the file's header.
const APPLICATION_ID: i32 = 0x534c_4447;

/// 0 for an empty database. One whose upgrade was interrupted is still of the earlier format.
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
    Ok(if format == FORMAT && from_format_2::is_under_way(connection)? { 2 } else { format })
}

/// It may be interrupted at any moment. The next call then goes on with it.
pub fn bring_up_to_date(connection: &Connection) -> Result<()> {
    let transaction = Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
    // Another process may have done it while this one waited.
    let format = format_of(&transaction)?;
    if format == FORMAT {
        return Ok(());
    }
    match format {
        1 => transaction.execute_batch(from_format_1::MAKE_ROOM)?,
        2 => from_format_2::make_room(&transaction)?,
        _ => {}
    }
    transaction.execute_batch(include_str!("schema.sql"))?;
    resident::make_triggers(&transaction)?;
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", FORMAT)?;
    checksums::bring_up_to_date(&transaction)?;
    if format == 1 {
        return from_format_1::migrate(transaction);
    }
    transaction.commit()?;
    if format == 2 { from_format_2::migrate(connection) } else { Ok(()) }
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

/// Of a table, an index or a trigger: its table's name, and its SQL without comments and spaces.
type Definition = (Vec<u8>, String);

fn definitions(connection: &Connection) -> Result<BTreeMap<Vec<u8>, Definition>> {
    let mut select = connection.prepare("SELECT name, tbl_name, sql FROM sqlite_schema")?;
    let all = select.query_map([], |row| {
        let sql = String::from_utf8_lossy(blob::bytes(row, 2));
        let code = sql.lines().filter_map(|line| line.split("--").next()).flat_map(str::split_whitespace);
        Ok((blob::bytes(row, 0).to_vec(), (blob::bytes(row, 1).to_vec(), code.collect())))
    })?;
    Ok(all.collect::<Result<_, _>>()?)
}

/// Compares the definitions with those of a new store that has all tables. A later version may have added more.
pub fn ensure_whole(connection: &Connection, model: &Connection) -> Result<()> {
    let found = definitions(connection)?;
    for (name, due) in definitions(model)? {
        let shown = String::from_utf8_lossy(&name);
        // The others are made when they are first needed.
        let is_always_there = include_str!("schema.sql").contains(&format!("EXISTS {shown} "));
        let is_right = found.get(&name).map_or(!is_always_there, |found| *found == due);
        ensure!(is_right, "the store is damaged: its definition of {shown} is not ours");
    }
    Ok(())
}
