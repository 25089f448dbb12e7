//! Gets records into the store's inbox.
//!
//! The hook appends. All that is slow falls to [`Inbox::tend`], which holds no lock meanwhile: syncing,
//! making folders, logging, and writing the records that waited in memory while the store was unusable.

use std::{
    collections::VecDeque,
    fmt::Display,
    io::{self, ErrorKind},
    mem,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use sledger_plugin_common::log;
use sledger_record::{
    Timestamp,
    limiter::Limiter,
    spool::{Appender, INBOX, Spool, create_private_dir},
};

const WRITER: &str = "jobs";

/// Room for some 300,000 ordinary records.
const MAX_WAITING_BYTES: usize = 64 << 20;

static WARNINGS: Limiter = Limiter::new();

pub struct Inbox(Mutex<State>);

struct State {
    store: Option<PathBuf>,
    /// Open only while records keep coming, since the reporter cannot delete a file that we hold.
    appender: Option<Appender>,
    unsynced: bool,
    waiting: VecDeque<Vec<u8>>,
    waiting_bytes: usize,
    /// Whether the log's last word is that records are waiting.
    owes_all_clear: bool,
}

impl Inbox {
    pub const fn new() -> Self {
        Self(Mutex::new(State {
            store: None,
            appender: None,
            unsynced: false,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            owes_all_clear: false,
        }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn store(&self) -> Option<PathBuf> {
        self.state().store.clone()
    }

    /// Names the store and makes it, so that a mistake is logged at start-up and not with the first job.
    pub fn move_to(&self, location: Option<PathBuf>) {
        self.state().store = location.filter(|path| path.is_absolute());
        match self.open() {
            Ok((store, _)) => log::info(format_args!("recording jobs in {}", store.display())),
            Err(cause) => log::error(cause),
        }
    }

    /// Fails only when the record can be neither written nor kept.
    pub fn append(&self, frame: Vec<u8>) -> Result<(), &'static str> {
        let mut state = self.state();
        if state.waiting_bytes == 0 && state.write(&frame).is_some() {
            return Ok(());
        }
        if state.waiting_bytes + frame.len() > MAX_WAITING_BYTES {
            return Err("the store is unusable, and too many records wait for it already");
        }
        state.waiting_bytes += frame.len();
        state.waiting.push_back(frame);
        Ok(())
    }

    pub fn tend(&self) {
        if let Err(cause) = self.sync().and(self.write_waiting()) {
            self.warn(cause);
        }
    }

    /// The last chance for the records that wait.
    pub fn close(&self) {
        let result = self.sync().and(self.write_waiting());
        let mut state = self.state();
        let lost = mem::take(&mut state.waiting).len();
        (state.appender, state.waiting_bytes) = (None, 0);
        if let Err(cause) = result {
            log::error(format_args!("{cause}. Jobs not recorded: {lost}"));
        }
    }

    /// Logs trouble, but at most once a minute.
    pub fn warn(&self, cause: impl Display) {
        let waiting = self.state().waiting.len();
        let message = match waiting {
            0 => cause.to_string(),
            _ => format!(
                "{cause}. Jobs waiting in memory, to be lost if slurmctld stops or is reconfigured: {waiting}"
            ),
        };
        if let Some(line) = WARNINGS.admit("store", message, Timestamp::now()) {
            self.state().owes_all_clear = waiting > 0;
            log::error(line);
        }
    }

    /// Opens the next file ahead of need, so that a busy controller's hook never has to.
    fn sync(&self) -> Result<(), String> {
        let busy = self.state().unsynced;
        let (store, next) = busy.then(|| self.open().ok()).flatten().unzip();
        let mut state = self.state();
        let (written, unsynced) = (mem::replace(&mut state.appender, next), mem::take(&mut state.unsynced));
        let store = store.or_else(|| state.store.clone()).unwrap_or_default();
        drop(state);
        match written.filter(|_| unsynced) {
            Some(appender) => make_durable(&store, &appender).map_err(|error| describe(&store, &error)),
            None => Ok(()),
        }
    }

    fn write_waiting(&self) -> Result<(), String> {
        if self.state().waiting.is_empty() {
            return Ok(());
        }
        let (store, appender) = self.open()?;
        let oldest = || self.state().waiting.front().cloned();
        while let Some(frame) = oldest() {
            appender.append(&frame).map_err(|error| describe(&store, &error))?;
            let mut state = self.state();
            state.waiting.pop_front();
            state.waiting_bytes -= frame.len();
        }
        make_durable(&store, &appender).map_err(|error| describe(&store, &error))?;
        if mem::take(&mut self.state().owes_all_clear) {
            log::info("the store works again, and has the jobs that waited");
        }
        Ok(())
    }

    fn open(&self) -> Result<(PathBuf, Appender), String> {
        let store = self.store().ok_or("JobCompLoc must be an absolute path, such as /var/lib/sledger")?;
        let inbox = Spool::at(store.join(INBOX));
        match create_private_dir(&store).and_then(|()| inbox.create()).and_then(|()| inbox.appender(WRITER)) {
            Ok(appender) => Ok((store, appender)),
            Err(error) => Err(describe(&store, &error)),
        }
    }
}

impl State {
    /// Why it failed does not matter here: the next try will tell.
    fn write(&mut self, frame: &[u8]) -> Option<()> {
        if self.appender.is_none() {
            self.appender = Spool::at(self.store.as_ref()?.join(INBOX)).appender(WRITER).ok();
        }
        self.appender.as_ref()?.append(frame).ok()?;
        self.unsynced = true;
        Some(())
    }
}

/// The file may be new, so its folder is synced too.
fn make_durable(store: &Path, appender: &Appender) -> io::Result<()> {
    appender.sync()?;
    Spool::at(store.join(INBOX)).folder()?.sync()
}

fn describe(store: &Path, error: &io::Error) -> String {
    let cure = match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space there",
        _ => "JobCompLoc must name a folder that SlurmUser can write",
    };
    format!("cannot write to {}: {error}; {cure}", store.display())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use sledger_record::spool::Sealed;

    use super::*;

    #[test]
    fn the_file_is_let_go_once_records_stop_coming() {
        let (dir, inbox) = (tempfile::tempdir().unwrap(), Inbox::new());
        inbox.move_to(Some(dir.path().into()));
        inbox.append(b"one".into()).unwrap();
        inbox.tend();
        inbox.append(b"two".into()).unwrap();
        let sealed = Spool::at(dir.path().join(INBOX)).seal().unwrap().remove(0);
        let is_complete = || Sealed::open(&sealed).unwrap().unwrap().is_complete();
        assert!(!is_complete());
        inbox.tend();
        assert!(is_complete());
        assert_eq!(fs::read(&sealed).unwrap(), b"onetwo");
    }

    #[test]
    fn records_wait_for_a_usable_store_up_to_a_limit() {
        let (dir, inbox) = (tempfile::tempdir().unwrap(), Inbox::new());
        inbox.move_to(Some("relative".into()));
        let kept = (0..100).filter(|n| inbox.append(vec![*n; 1 << 20]).is_ok()).count();
        assert_eq!(kept, 64);
        inbox.tend();
        inbox.move_to(Some(dir.path().into()));
        inbox.tend();
        let written = fs::read(dir.path().join("inbox/jobs.open")).unwrap();
        assert!(written.iter().step_by(1 << 20).copied().eq(0..64));
        assert_eq!(inbox.append(vec![0; 1 << 20]), Ok(()));
    }
}
