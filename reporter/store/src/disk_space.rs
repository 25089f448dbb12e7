//! A full disk: telling it from other trouble, stopping short of it, and the room that is held back for a pruning.

use std::{
    env,
    fs::{self, File},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use nix::{fcntl::posix_fallocate, sys::statvfs::statvfs, unistd::Uid};
use rusqlite::{Connection, ErrorCode};
use sledger_record::spool;

use super::DATABASE;

/// A file that only takes up space.
pub const RESERVE: &str = "reserve";

/// Enough to open a database, and to make a small change.
const LEAST_ROOM: usize = 128 << 10;

#[derive(Debug, thiserror::Error)]
pub enum DiskFull {
    #[error("the disk of {} is full, or its quota is used up; {CURE_FOR_FULL_DISK}", .0.display())]
    Store(PathBuf),
    #[error("there is no room for temporary files in {}; name another folder in TMPDIR", .0.display())]
    Temporary(PathBuf),
}

pub const CURE_FOR_FULL_DISK: &str =
    "free some space there, or delete old runs with `sledger prune --before DATE --shrink`";

/// Only trying shows a quota.
pub fn is_full(dir: &Path) -> bool {
    let tried = tempfile::tempfile_in(dir).and_then(|mut file| file.write_all(&vec![1; LEAST_ROOM]));
    tried.is_err_and(|error| is_for_lack_of_room(&error))
}

/// Whether there is less room than the reserve is worth holding back from.
pub fn is_nearly_full(dir: &Path) -> bool {
    free_bytes(dir).is_some_and(|free| free < 2 * due_reserve(dir))
}

fn is_for_lack_of_room(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// SQLite mostly calls a full disk an I/O error. `dir` is `None` for a temporary store.
pub fn explain(dir: Option<&Path>, error: anyhow::Error) -> anyhow::Error {
    let temporary = || env::var_os("TMPDIR").map_or("/var/tmp".into(), PathBuf::from);
    let place = dir.map_or_else(temporary, Path::to_owned);
    let is_cause = match error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code) {
        Some(ErrorCode::DiskFull) => true,
        Some(ErrorCode::SystemIoFailure | ErrorCode::CannotOpen) => is_full(&place),
        _ => error.downcast_ref().is_some_and(is_for_lack_of_room),
    };
    match (is_cause, dir) {
        (false, _) => error,
        (true, Some(_)) => DiskFull::Store(place).into(),
        (true, None) => DiskFull::Temporary(place).into(),
    }
}

/// `None` if the file system does not say.
pub fn free_bytes(dir: &Path) -> Option<u64> {
    let disk = statvfs(dir).ok().filter(|disk| disk.blocks() > 0)?;
    let blocks = if Uid::effective().is_root() { disk.blocks_free() } else { disk.blocks_available() };
    Some(blocks.saturating_mul(disk.fragment_size()))
}

/// `None` for a temporary store.
pub fn folder_of(connection: &Connection) -> Option<&Path> {
    Path::new(connection.path()?).parent()
}

/// New pages go to the log, and from there to the database. A log that cannot be emptied would take all room that
/// is freed later, so nothing is committed unless both have it.
pub fn ensure_room_to_commit(connection: &Connection) -> Result<()> {
    let Some(dir) = folder_of(connection) else { return Ok(()) };
    let growth = (pages(connection, "page_count")? * pages(connection, "page_size")?)
        .saturating_sub(length(&dir.join(DATABASE)));
    ensure!(
        growth == 0 || free_bytes(dir).is_none_or(|free| free >= 2 * growth),
        DiskFull::Store(dir.into())
    );
    Ok(())
}

/// Writing the database anew takes a temporary copy, and another in the log.
pub fn bytes_to_rewrite(connection: &Connection) -> Result<u64> {
    let [all, unused, size] = ["page_count", "freelist_count", "page_size"].map(|it| pages(connection, it));
    Ok(2 * all?.saturating_sub(unused?) * size?)
}

pub fn has_room_to_rewrite(dir: &Path, connection: &Connection) -> Result<bool> {
    let needed = bytes_to_rewrite(connection)?;
    Ok(free_bytes(dir).is_none_or(|free| free > needed))
}

/// One of SQLite's figures about the database's pages.
pub fn pages(connection: &Connection, pragma: &str) -> Result<u64> {
    Ok(connection.pragma_query_value(None, pragma, |row| row.get::<_, i64>(0))?.unsigned_abs())
}

fn length(file: &Path) -> u64 {
    fs::metadata(file).map_or(0, |file| file.len())
}

fn due_reserve(dir: &Path) -> u64 {
    (length(&dir.join(DATABASE)) >> 24 << 20).clamp(1 << 20, 32 << 20)
}

/// Without it only a pruning on a full disk is harder, so a failure is left to the next call.
pub fn keep_reserve(dir: &Path) {
    let (held, due) = (length(&dir.join(RESERVE)), due_reserve(dir));
    if held < due
        && !is_nearly_full(dir)
        && let Ok(file) = reserve(dir)
        && posix_fallocate(&file, 0, due.cast_signed()).is_err()
    {
        let _ = file.set_len(held);
    }
}

/// Gives up enough of the reserve to open the database.
pub fn draw_on_reserve(dir: &Path) {
    let left = length(&dir.join(RESERVE)).saturating_sub(LEAST_ROOM as u64);
    // The next try to open it tells whether this has helped.
    let _ = reserve(dir).and_then(|file| file.set_len(left));
}

pub fn release_reserve(dir: &Path) -> io::Result<()> {
    match fs::remove_file(dir.join(RESERVE)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

/// An empty reserve takes no room, and still shows that the folder has had a database.
pub fn empty_reserve(dir: &Path) -> io::Result<()> {
    reserve(dir)?.set_len(0)
}

fn reserve(dir: &Path) -> io::Result<File> {
    let file = spool::private_file().write(true).create(true).truncate(false).open(dir.join(RESERVE))?;
    spool::give_to_owner_of(dir, &file).map(|()| file)
}
