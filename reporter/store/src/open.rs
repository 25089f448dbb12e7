//! Opens a store: to write it if this user may, or so that nothing in its folder changes.

use std::{
    env,
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{AccessFlags, eaccess};
use rusqlite::{Connection, OpenFlags, backup::Backup, config::DbConfig};
use sledger_record::spool::{self, INBOX, Spool};
use sledger_site::{
    diagnostics::{remark, warn},
    temp_files,
};
use tempfile::TempPath;

use super::{
    DATABASE, PATIENCE, Store,
    disk_space::{self, DiskFull, RESERVE},
    schema::{self, FORMAT},
};

/// How long an upgrade waits for other programs to close the store.
const UPGRADE_PATIENCE: Duration = Duration::from_secs(3);

/// SQLite's smallest page. It takes a shorter file for a new database, and deletes its log.
const SHORTEST_DATABASE: u64 = 512;

#[derive(Debug, thiserror::Error)]
#[error(
    "its {DATABASE} {0}, so it has lost what it held. Restore a backup; \
     to begin anew instead, move {DATABASE}* and {RESERVE} out of the folder"
)]
struct Emptied(&'static str);

#[derive(Debug, thiserror::Error)]
#[error("it needs an upgrade, and an older sledger has it open: restart `sledger serve` with this version")]
struct InUse;

impl Store {
    /// Opens a store to write it, making it first if there is none.
    pub fn create(dir: &Path) -> Result<Self> {
        if !dir.join(DATABASE).exists() {
            let make = || {
                spool::create_private_dir(dir)?;
                Spool::provide_inbox(dir)
            };
            make().with_context(|| format!("cannot create the store {}", dir.display()))?;
        }
        Self::open_to_change(dir)
    }

    /// For those who must get in on a full disk: `open` is tried again with some of the reserve given up.
    pub fn even_if_full(dir: &Path, open: fn(&Path) -> Result<Self>) -> Result<Self> {
        match open(dir) {
            Err(error) if error.is::<DiskFull>() => {
                disk_space::draw_on_reserve(&spool::resolve(dir)?);
                open(dir)
            }
            opened => opened,
        }
    }

    /// Opens a store that exists, or says why it cannot be written.
    pub fn open_to_change(dir: &Path) -> Result<Self> {
        let store = opening(dir, |dir| may_write(&dir).then(|| Self::open_to_write(dir)).transpose())?;
        store.with_context(|| {
            format!("cannot write to the store {}; name another with --store", dir.display())
        })
    }

    /// Opens a store that exists, for reading only if this user may not write it or its disk is full.
    pub fn open(dir: &Path) -> Result<Self> {
        opening(dir, |dir| match may_write(&dir).then(|| Self::open_to_write(dir.clone())) {
            Some(Err(error)) if error.is::<InUse>() => {
                warn(format_args!("reading a copy of the store, which is slow: {error}"));
                Self::open_to_read(dir)
            }
            Some(Err(error)) => match disk_space::explain(Some(&dir), error) {
                error if error.is::<DiskFull>() => Self::open_to_read(dir),
                error => Err(error),
            },
            Some(opened) => opened,
            None => Self::open_to_read(dir),
        })
    }

    /// Changes nothing in the folder, even to upgrade it.
    pub fn open_untouched(dir: &Path) -> Result<Self> {
        opening(dir, Self::open_to_read)
    }

    /// A store that still awaits its upgrade, as it is: it can only be counted and backed up.
    pub fn open_if_older(dir: &Path) -> Result<Option<Self>> {
        let opened = opening(dir, |dir| {
            let path = dir.join(DATABASE);
            if !may_write(&dir) || !path.exists() {
                return Ok(None);
            }
            let connection = connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            let is_older = (1..FORMAT).contains(&schema::format_of(&connection)?);
            Ok(is_older.then_some(Self::of(connection, Some(dir), false)))
        });
        // On a full disk it can be read only as a copy, which upgrades nothing either.
        opened.or_else(|error| if error.is::<DiskFull>() { Ok(None) } else { Err(error) })
    }

    /// A store that lives in memory, spills to an unnamed file, and ends with the process.
    pub fn temporary() -> Result<Self> {
        let connection =
            connect(Path::new(""), OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE)?;
        schema::bring_up_to_date(&connection)?;
        Ok(Self::of(connection, None, true))
    }

    pub(super) fn open_to_write(dir: PathBuf) -> Result<Self> {
        let path = dir.join(DATABASE);
        if !path.try_exists()? {
            make_database(&dir)?;
        }
        let open = || connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE);
        let (inode, mut connection) = (fs::metadata(&path)?.ino(), open()?);
        let is_older = written_format(&connection)? < FORMAT;
        if is_older {
            drop(connection);
            upgrade(&dir, open)?;
            connection = open()?;
        }
        ensure!(
            schema::set_journal(&connection, "WAL", Duration::from_secs(10))?,
            "another program keeps it locked"
        );
        // A record leaves the inbox once it is committed, so a commit must survive a power cut.
        connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 67108864")?;
        // This keeps the log's two files, without which those who may only read cannot take SQLite's locks.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        let mut store = Self::of(connection, Some(dir), true);
        store.inode = Some(inode);
        if is_older {
            store.add_up(Duration::MAX);
        }
        Ok(store)
    }

    /// For reading only. `None` unless this connection is to the store's own file, and not to a copy.
    pub(super) fn connect_again(&self) -> Option<Connection> {
        let path = self.inode.and(self.dir())?.join(DATABASE);
        let connection = connect(&path, OpenFlags::SQLITE_OPEN_READ_ONLY).ok()?;
        connection.busy_timeout(Duration::ZERO).ok().and(Some(connection))
    }

    /// SQLite goes on committing to a file that has been deleted, emptied or moved away.
    pub(super) fn ensure_still_there(&self) -> Result<()> {
        let Some((dir, inode)) = self.dir().zip(self.inode) else { return Ok(()) };
        ensure_not_emptied(dir)?;
        ensure!(
            fs::metadata(dir.join(DATABASE))?.ino() == inode,
            "its {DATABASE} was replaced; restart `sledger serve`"
        );
        Ok(())
    }

    fn open_to_read(dir: PathBuf) -> Result<Self> {
        let path = dir.join(DATABASE);
        let connection = match (0..5).find_map(|_| connect_to_read(&path).transpose()) {
            Some(connection) => connection?,
            None => bail!("it kept changing while it was being copied; try again"),
        };
        Ok(Self::of(connection, Some(dir), false))
    }
}

fn opening<T>(dir: &Path, open: impl FnOnce(PathBuf) -> Result<T>) -> Result<T> {
    let checked = || {
        let dir = spool::resolve(dir)?;
        // `exists` would hide that the folder is closed to this user.
        ensure!(
            dir.join(DATABASE).try_exists()? || Store::exists(&dir),
            "it holds neither {DATABASE} nor an {INBOX} folder"
        );
        ensure_not_emptied(&dir)?;
        open(dir.clone()).map_err(|error| disk_space::explain(Some(&dir), error))
    };
    checked().with_context(|| format!("cannot open the store {}", dir.display()))
}

/// The file appears with its tables, so that an empty one can only be a damaged one.
fn make_database(dir: &Path) -> Result<()> {
    let draft = temp_files::folder_in(dir)?;
    let path = draft.path().join(DATABASE);
    // SQLite would make the file readable by all, and gives its side files the same owner.
    spool::give_to_owner_of(dir, &spool::private_file().write(true).create_new(true).open(&path)?)?;
    let connection = connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.execute_batch("PRAGMA journal_mode = MEMORY; PRAGMA auto_vacuum = INCREMENTAL")?;
    schema::bring_up_to_date(&connection)?;
    connection.close().map_err(|(_, error)| error)?;
    match TempPath::try_from_path(path)?.persist_noclobber(dir.join(DATABASE)) {
        Err(failed) if failed.error.kind() != ErrorKind::AlreadyExists => Err(failed.error.into()),
        _ => Ok(File::open(dir)?.sync_all()?),
    }
}

pub fn has_had_database(dir: &Path) -> bool {
    dir.join(DATABASE).with_extension("db-wal").exists() || dir.join(RESERVE).exists()
}

fn ensure_not_emptied(dir: &Path) -> Result<()> {
    let path = dir.join(DATABASE);
    // Its traces are made after the database, so they are looked for first.
    let had_one = has_had_database(dir);
    match fs::metadata(&path) {
        Ok(file) => ensure!(file.len() >= SHORTEST_DATABASE, Emptied("is empty")),
        Err(error) => ensure!(!had_one || error.kind() != ErrorKind::NotFound, Emptied("is gone")),
    }
    Ok(())
}

/// Of a database that is there.
fn written_format(connection: &Connection) -> Result<u32> {
    let format = schema::format_of(connection)?;
    ensure!(format > 0, Emptied("names no format"));
    Ok(format)
}

fn may_write(dir: &Path) -> bool {
    let (may, database) = (|path: &Path| eaccess(path, AccessFlags::W_OK).is_ok(), dir.join(DATABASE));
    may(dir) && (!database.exists() || may(&database))
}

fn connect(path: &Path, flags: OpenFlags) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(
        path,
        flags | OpenFlags::SQLITE_OPEN_NO_MUTEX | OpenFlags::SQLITE_OPEN_NOFOLLOW,
    )?;
    connection.busy_timeout(PATIENCE)?;
    connection.set_prepared_statement_cache_capacity(48);
    connection.execute_batch("PRAGMA page_size = 8192; PRAGMA cache_size = -32000")?;
    Ok(connection)
}

/// An older server would go on with tables that are gone. Leaving the write-ahead log works only while nobody else has
/// the database open, and also spares the disk a second copy.
fn upgrade(dir: &Path, open: impl Fn() -> rusqlite::Result<Connection>) -> Result<()> {
    // Others who would upgrade it wait here, with the database closed.
    let turn = File::open(dir)?;
    turn.lock()?;
    let connection = open()?;
    if schema::format_of(&connection)? == FORMAT {
        return Ok(());
    }
    connection.busy_timeout(Duration::ZERO)?;
    ensure!(schema::set_journal(&connection, "DELETE", UPGRADE_PATIENCE)?, InUse);
    connection.busy_timeout(PATIENCE)?;
    connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
    remark(format_args!(
        "upgrading the store {} to format {FORMAT}, which older versions cannot read",
        dir.display()
    ));
    schema::bring_up_to_date(&connection)
        .context("cannot upgrade it; nothing is lost, and the next try goes on")?;
    // Where writing it anew would fill the disk, new runs take the space that was freed.
    if disk_space::has_room_to_rewrite(dir, &connection)?
        && let Err(error) = connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
    {
        warn(format_args!("the space of the old tables was not given back, and will be used again: {error}"));
    }
    Ok(())
}

/// `None` if the database was written while it was being copied.
fn connect_to_read(path: &Path) -> Result<Option<Connection>> {
    let sides = ["db-wal", "db-shm"].map(|ending| path.with_extension(ending));
    let state = || {
        [path, &sides[0], &sides[1]].map(|path| {
            fs::symlink_metadata(path).ok().map(|file| (file.ino(), file.len(), file.modified().ok()))
        })
    };
    let before = state();
    if before[0].is_none() {
        return in_private(None).map(Some);
    }
    eaccess(path, AccessFlags::R_OK)?;
    if before.iter().all(Option::is_some) || !uses_write_ahead_log(path)? {
        let escaped: String =
            path.as_os_str().as_encoded_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        let connection = connect(Path::new(&format!("file:{escaped}?readonly_shm=1")), flags)?;
        return if written_format(&connection)? == FORMAT {
            Ok(Some(connection))
        } else {
            in_private(Some(&connection)).map(Some)
        };
    }
    // Without the log's files there is no lock to take, and a writer could come at any moment.
    let folder =
        temp_files::folder_in(&env::temp_dir()).map_err(|error| disk_space::explain(None, error.into()))?;
    let copy = folder.path().canonicalize()?.join(DATABASE);
    for (from, to) in [(path, copy.clone()), (&sides[0], copy.with_extension("db-wal"))] {
        match spool::private_file().read(true).open(from) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            file => {
                let copied = io::copy(&mut file?, &mut File::create(to)?).context("cannot copy it to TMPDIR");
                copied.map_err(|error| disk_space::explain(None, error))?;
            }
        }
    }
    (state() == before)
        .then(|| in_private(Some(&connect(&copy, OpenFlags::SQLITE_OPEN_READ_WRITE)?)))
        .transpose()
}

fn uses_write_ahead_log(path: &Path) -> io::Result<bool> {
    const READ_VERSION: u64 = 19;
    let mut version = [0];
    spool::private_file().read(true).open(path)?.read_at(&mut version, READ_VERSION)?;
    Ok(version == [2])
}

/// A copy in today's format, which ends with the process.
fn in_private(original: Option<&Connection>) -> Result<Connection> {
    let mut copy = connect(Path::new(""), OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE)?;
    if let Some(original) = original {
        written_format(original)?;
        let copied =
            Backup::new(original, &mut copy)?.run_to_completion(i32::MAX, Duration::from_millis(20), None);
        copied.map_err(|error| disk_space::explain(None, error.into()))?;
    }
    schema::bring_up_to_date(&copy).map(|()| copy).map_err(|error| disk_space::explain(None, error))
}
