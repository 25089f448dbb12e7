//! The store: a folder with an inbox of appended records and a SQLite database. All SQL is here.

mod associations;
mod backup;
mod encoded;
mod inbox;
mod known_ids;
mod monthly;
mod notes;
mod prune;
mod read;
mod rows;
mod schema;
mod sorter;
mod turns;
mod verify;
mod write;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use nix::unistd::{AccessFlags, eaccess};
use rusqlite::{Connection, OpenFlags};
use sledger_record::spool::{self, INBOX, Spool};

pub use self::{
    encoded::EncodedRun,
    prune::Pruning,
    read::{OutOfTime, View},
    sorter::{SortKey, Sorter},
    write::{Batch, Change},
};

pub const DATABASE: &str = "ledger.db";

/// How long a writer waits for another one.
const PATIENCE: Duration = Duration::from_secs(600);

pub struct Store {
    connection: Connection,
    /// `None` for a temporary store.
    dir: Option<PathBuf>,
    writable: bool,
}

impl Store {
    /// Opens a store, making it first if there is none.
    pub fn create(dir: &Path) -> Result<Self> {
        if !dir.join(DATABASE).exists() {
            let make = || {
                spool::create_private_dir(dir)?;
                Spool::provide_inbox(dir)
            };
            make().with_context(|| format!("cannot create the store {}", dir.display()))?;
        }
        let store = Self::open(dir)?;
        if !store.writable {
            bail!("cannot write to the store {}; name another with --store", dir.display());
        }
        Ok(store)
    }

    /// Opens a store that exists, for reading only if this user may not write it.
    pub fn open(dir: &Path) -> Result<Self> {
        Self::try_open(dir).with_context(|| format!("cannot open the store {}", dir.display()))
    }

    pub fn exists(dir: &Path) -> bool {
        dir.join(DATABASE).exists() || dir.join(INBOX).is_dir()
    }

    /// With a small cache, for a server that answers many queries at once.
    pub fn open_among_many(dir: &Path) -> Result<Self> {
        let store = Self::open(dir)?;
        store.connection.execute_batch("PRAGMA cache_size = -2000")?;
        Ok(store)
    }

    fn try_open(dir: &Path) -> Result<Self> {
        let dir = dir.canonicalize()?;
        let path = dir.join(DATABASE);
        let exists = path.try_exists()?;
        if !exists && !dir.join(INBOX).is_dir() {
            bail!("it holds neither {DATABASE} nor an {INBOX} folder");
        }
        let may_write = |path: &Path| eaccess(path, AccessFlags::W_OK).is_ok();
        let writable = may_write(&dir) && (!exists || may_write(&path));
        if !exists {
            // SQLite would make the file readable by all, and gives its side files the same owner.
            let file = spool::private_file().write(true).create(true).truncate(false).open(&path)?;
            spool::give_to_owner_of(&dir, &file)?;
        }
        eaccess(&path, AccessFlags::R_OK)?;

        let mut connection = if writable {
            connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?
        } else {
            connect_to_read(&path)?
        };
        connection.busy_timeout(PATIENCE)?;
        schema::bring_up_to_date(&mut connection, writable)?;
        // A record leaves the inbox once it is committed, so a commit must survive a power cut.
        connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 67108864")?;
        Self::tuned(connection, Some(dir), writable)
    }

    /// A store that lives in memory, spills to an unnamed file, and ends with the process.
    pub fn temporary() -> Result<Self> {
        let mut connection = Connection::open("")?;
        schema::bring_up_to_date(&mut connection, true)?;
        Self::tuned(connection, None, true)
    }

    fn tuned(connection: Connection, dir: Option<PathBuf>, writable: bool) -> Result<Self> {
        connection.execute_batch("PRAGMA cache_size = -32000")?;
        connection.set_prepared_statement_cache_capacity(32);
        Ok(Self { connection, dir, writable })
    }

    /// For work that can be done again: a power cut may undo its last batches, each of them whole.
    pub fn in_bulk<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 6000")?;
        let result = work();
        self.connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA wal_checkpoint(PASSIVE)")?;
        result
    }

    pub fn dir(&self) -> Option<&Path> {
        self.dir.as_deref()
    }

    pub fn is_writable(&self) -> bool {
        self.writable
    }
}

fn connect(path: impl AsRef<Path>, flags: OpenFlags) -> rusqlite::Result<Connection> {
    Connection::open_with_flags(
        path,
        flags | OpenFlags::SQLITE_OPEN_NO_MUTEX | OpenFlags::SQLITE_OPEN_NOFOLLOW,
    )
}

/// A reader cannot make the write-ahead log's files. When there are none, nobody is writing.
fn connect_to_read(path: &Path) -> rusqlite::Result<Connection> {
    if path.with_extension("db-wal").exists() {
        return connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY);
    }
    let escaped: String =
        path.as_os_str().as_encoded_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
    connect(
        format!("file:{escaped}?immutable=1"),
        OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI,
    )
}
