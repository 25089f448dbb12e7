//! The store's inbox, as the writer's thread uses it. An error is the cause and its cure, for the log.

use std::{
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use sledger_record::spool::{Appender, INBOX, Spool, create_private_dir};

const WRITER: &str = "jobs";

#[derive(Default)]
pub struct Inbox {
    store: Option<PathBuf>,
    /// Open only until the next sync, since the reporter cannot delete a file that we hold.
    appender: Option<Appender>,
}

impl Inbox {
    pub fn of(location: PathBuf) -> Self {
        Self { store: location.is_absolute().then_some(location), appender: None }
    }

    pub fn store(&self) -> Option<&Path> {
        self.store.as_deref()
    }

    /// Makes the store if need be.
    pub fn open(&self) -> Result<Appender, String> {
        self.in_store(|store, inbox| {
            create_private_dir(store).and_then(|()| inbox.create()).and_then(|()| inbox.appender(WRITER))
        })
    }

    pub fn append(&mut self, frames: &[u8]) -> Result<(), String> {
        let appender = self.appender.take().map_or_else(|| self.open(), Ok)?;
        let appended = self.in_store(|_, _| appender.append(frames));
        self.appender = Some(appender);
        appended
    }

    /// The file may be new, so its folder is synced too.
    pub fn sync(&mut self) -> Result<(), String> {
        let Some(appender) = self.appender.take() else { return Ok(()) };
        self.in_store(|_, inbox| appender.sync().and_then(|()| inbox.folder()?.sync()))
    }

    pub fn count_losses(&self, records: u64) -> Result<u64, String> {
        self.in_store(|_, inbox| inbox.count_losses(records))
    }

    fn in_store<T>(&self, work: impl FnOnce(&Path, Spool) -> io::Result<T>) -> Result<T, String> {
        let store = self.store().ok_or("JobCompLoc must be an absolute path, such as /var/lib/sledger")?;
        work(store, Spool::at(store.join(INBOX))).map_err(|error| {
            let cure = match error.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space there",
                _ => "JobCompLoc must name a folder that SlurmUser can write",
            };
            format!("cannot write to {}: {error}; {cure}", store.display())
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use sledger_record::spool::Sealed;

    use super::*;

    #[test]
    fn the_file_is_let_go_at_each_sync() {
        let dir = tempfile::tempdir().unwrap();
        let mut inbox = Inbox::of(dir.path().into());
        inbox.append(b"one").unwrap();
        let sealed = Spool::at(dir.path().join(INBOX)).seal().unwrap().remove(0);
        inbox.append(b"two").unwrap();
        let is_complete = || Sealed::open(&sealed).unwrap().unwrap().is_complete();
        assert!(!is_complete());
        inbox.sync().unwrap();
        assert!(is_complete());
        assert_eq!(fs::read(&sealed).unwrap(), b"onetwo");
    }
}
