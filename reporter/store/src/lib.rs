//! The store: a folder with an inbox of appended records and a SQLite database. All SQL is here.

mod association_index;
mod associations;
mod backup;
mod blob;
mod books;
mod checksums;
mod chunks;
mod disk_space;
mod evidence;
mod facts;
mod forget;
mod from_format_1;
mod from_format_2;
mod inbox;
mod mail_queue;
mod name_holders;
mod notes;
mod notices;
mod open;
mod packs;
mod pool;
mod prune;
mod pruned_runs;
mod read;
mod rebuild;
mod resident;
mod rows;
mod schema;
mod shrink;
mod spellings;
mod sums;
mod tokens;
mod tree_copy;
mod twins;
mod unfinished;
mod verify;
mod write;
mod write_ahead_log;
mod writer_lock;

use std::{
    cell::Cell,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use rusqlite::Connection;
use sledger_record::spool::INBOX;
use sledger_site::diagnostics::warn;

pub use self::{
    disk_space::{CURE_FOR_FULL_DISK, DiskFull, explain, is_full, is_nearly_full},
    evidence::{records_in, with_originals},
    forget::Forgetting,
    mail_queue::{Duty, MailQueue},
    notes::CACHED,
    open::has_had_database,
    pool::Pool,
    prune::Pruning,
    pruned_runs::PrunedRuns,
    read::View,
    rows::EncodedRun,
    tokens::{Token, TokenAnswer, TokenRefusal, TokenRequest, Tokens},
    verify::{Verdict, with_cure_for_damage},
    write::{Batch, Changes, Examples, Scope},
};

pub const DATABASE: &str = "ledger.db";

/// How long a writer waits for another one.
const PATIENCE: Duration = Duration::from_secs(600);

/// How long a task that has many batches keeps other writers waiting.
const BATCH_TIME: Duration = Duration::from_secs(1);

pub struct Store {
    connection: Connection,
    /// `None` for a temporary store.
    dir: Option<PathBuf>,
    writable: bool,
    /// Of the database that was opened for writing.
    inode: Option<u64>,
    /// The length of the write-ahead log when readers last kept it from being emptied.
    stuck_log_bytes: Cell<u64>,
}

impl Store {
    fn of(connection: Connection, dir: Option<PathBuf>, writable: bool) -> Self {
        Self { connection, dir, writable, inode: None, stuck_log_bytes: Cell::new(0) }
    }

    pub fn exists(dir: &Path) -> bool {
        dir.join(DATABASE).exists() || dir.join(INBOX).is_dir()
    }

    /// For work that can be done again: a power cut may undo its last batches, each of them whole.
    pub fn in_bulk<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 6000")?;
        let result = work().and_then(|result| {
            // What a server adds meanwhile must not keep this going for ever.
            let mut most_left = 0;
            while !self.shorten_tail(most_left)? {
                most_left += 1;
                self.let_waiting_writers_in();
            }
            self.add_up(Duration::MAX);
            Ok(result)
        });
        let ended =
            self.connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA wal_checkpoint(PASSIVE)");
        // Another store may have told of a person whom it has forgotten.
        self.erase_traces().unwrap_or_else(|error| warn(format_args!("{error:#}")));
        self.keep_reserve();
        self.explained(result.and_then(|result| Ok(ended.map(|()| result)?)))
    }

    /// Names a full disk as the cause, if it is.
    fn explained<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| disk_space::explain(self.dir(), error))
    }

    fn keep_reserve(&self) {
        self.dir().into_iter().for_each(disk_space::keep_reserve);
    }

    pub fn dir(&self) -> Option<&Path> {
        self.dir.as_deref()
    }

    pub fn is_writable(&self) -> bool {
        self.writable
    }
}

impl Drop for Store {
    /// Unless others are at work, this leaves everything in the database's own file.
    fn drop(&mut self) {
        if self.writable && self.dir.is_some() && self.connection.total_changes() > 0 {
            // What stays in the log is as safe there.
            let _ = self.connection.execute_batch("PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE)");
        }
    }
}
