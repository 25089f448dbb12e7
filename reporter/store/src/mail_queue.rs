//! The job mail that waits: a file for each, so that Slurm's call never waits for the database.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read, Write},
    path::Path,
    process,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use sledger_model::notice::MailRequest;
use sledger_record::spool::{Access, Folder, Spool};
use sledger_site::temp_files;
use tempfile::NamedTempFile;

const FOLDER: &str = "mail";
const ENDING: &str = ".json";
const CHECKSUM: &str = "checksum";
const FAULT: &str = "last-fault";

/// A job's name and address are at most 1,024 bytes each, in Slurm.
const LARGEST_FILE: u64 = 1 << 16;

pub struct MailQueue(Folder);

/// Each is held by one process at a time, until the file is closed.
#[derive(Clone, Copy)]
pub enum Duty {
    /// Staying until all job mail has gone.
    JobMailSender,
    SendingJobMail,
    Notifying,
}

/// Of the members in the order of their names, however the file has them.
fn checksum_of(request: &serde_json::Value) -> u32 {
    let mut sorted = request.clone();
    sorted.sort_all_objects();
    crc32fast::hash(sorted.to_string().as_bytes())
}

impl MailQueue {
    pub fn provide(store: &Path) -> Result<Self> {
        let open = || Spool::provide(store, FOLDER)?.folder();
        Ok(Self(open().with_context(|| format!("cannot open {}", store.join(FOLDER).display()))?))
    }

    /// `None` if nothing was ever queued.
    pub fn open(store: &Path) -> Result<Option<Self>> {
        match Folder::open(&store.join(FOLDER)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            folder => Ok(Some(Self(
                folder.with_context(|| format!("cannot open {}", store.join(FOLDER).display()))?,
            ))),
        }
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Gives its name.
    pub fn add(&self, request: &MailRequest) -> Result<String> {
        let name = format!("{}-{}{ENDING}", request.asked_ms, process::id());
        let added = self.draft(request).and_then(|it| Ok(it.persist_noclobber(self.path().join(&name))?));
        added.with_context(|| format!("cannot write in {}", self.path().display()))?;
        Ok(name)
    }

    pub fn replace(&self, name: &str, request: &MailRequest) -> Result<()> {
        let replaced = self.draft(request).and_then(|draft| Ok(draft.persist(self.path().join(name))?));
        replaced.map(drop).with_context(|| format!("cannot write in {}", self.path().display()))
    }

    fn draft(&self, request: &MailRequest) -> io::Result<NamedTempFile> {
        let mut draft = temp_files::file_in(self.path(), 0o600)?;
        let mut stored = serde_json::to_value(request)?;
        stored[CHECKSUM] = checksum_of(&stored).into();
        draft.write_all(&serde_json::to_vec(&stored)?)?;
        self.0.give_to_owner(draft.as_file())?;
        draft.as_file().sync_data().map(|()| draft)
    }

    /// The oldest first.
    pub fn names(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in
            fs::read_dir(self.path()).with_context(|| format!("cannot read {}", self.path().display()))?
        {
            names.extend(entry?.file_name().into_string().ok().filter(|name| name.ends_with(ENDING)));
        }
        names.sort();
        Ok(names)
    }

    pub fn read(&self, name: &str) -> Result<MailRequest> {
        let read = || {
            let mut stored: serde_json::Value = serde_json::from_str(&self.text_of(name)?)?;
            // An earlier version wrote none.
            let noted = stored.as_object_mut().and_then(|members| members.remove(CHECKSUM));
            ensure!(noted.is_none_or(|noted| noted == checksum_of(&stored)), "it is damaged; remove it");
            let is_known = stored["format"].as_u64() <= Some(MailRequest::FORMAT.into());
            ensure!(is_known, "it is from a newer version of slurm-ledger; upgrade sledger");
            Ok(serde_json::from_value(stored)?)
        };
        read().with_context(|| format!("cannot read {}", self.path().join(name).display()))
    }

    /// Why each of those that cannot be read cannot.
    pub fn faults(&self) -> Result<Vec<anyhow::Error>> {
        let fault = |name: &String| self.read(name).err().filter(|_| self.0.metadata(name).is_ok());
        Ok(self.names()?.iter().filter_map(fault).collect())
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        self.0.remove(name).with_context(|| format!("cannot remove {}", self.path().join(name).display()))
    }

    /// How many wait, and for how long the oldest has.
    pub fn backlog(&self) -> Result<(u64, Duration)> {
        let names = self.names()?;
        let age = |name: &String| self.0.metadata(name).ok()?.modified().ok()?.elapsed().ok();
        Ok((names.len() as u64, names.iter().find_map(age).unwrap_or_default()))
    }

    pub fn take_on(&self, duty: Duty) -> Result<File> {
        let file = self.lock_file(duty)?;
        file.lock()?;
        Ok(file)
    }

    /// `None` if another has it.
    pub fn try_to_take_on(&self, duty: Duty) -> Result<Option<File>> {
        let file = self.lock_file(duty)?;
        match file.try_lock() {
            Err(fs::TryLockError::WouldBlock) => Ok(None),
            locked => Ok(locked.map(|()| Some(file))?),
        }
    }

    /// The sender has no terminal and no log, so `doctor` says this for it.
    pub fn note_fault(&self, fault: &str) {
        // On a full disk, the mail that waits is sign enough.
        let _ = self.writable(FAULT).and_then(|mut file| {
            file.set_len(0)?;
            file.write_all(fault.as_bytes())
        });
    }

    pub(super) fn forget_last_fault(&self) -> Result<()> {
        if self.0.metadata(FAULT).is_ok() { self.remove(FAULT) } else { Ok(()) }
    }

    /// With its age.
    pub fn last_fault(&self) -> Option<(String, Duration)> {
        let age = self.0.metadata(FAULT).ok()?.modified().ok()?.elapsed().unwrap_or_default();
        Some((self.text_of(FAULT).ok()?, age))
    }

    fn lock_file(&self, duty: Duty) -> Result<File> {
        let name = ["courier.lock", "job-mail.lock", "notify.lock"][duty as usize];
        self.writable(name).with_context(|| format!("cannot open {}", self.path().join(name).display()))
    }

    fn writable(&self, name: &str) -> io::Result<File> {
        let file = self.0.file(name, Access::Overwrite)?;
        self.0.give_to_owner(&file).map(|()| file)
    }

    fn text_of(&self, name: &str) -> io::Result<String> {
        let mut text = String::new();
        self.0.file(name, Access::Read)?.take(LARGEST_FILE).read_to_string(&mut text).map(|_| text)
    }
}
