//! Remembers when a running job was last resized.
//!
//! A resize ends one run and begins the next, but Slurm overwrites the time of the last resize before
//! it tells us of a new one. So each resized job has a note in the store, which outlasts a restart.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use sledger_record::spool::{Access, Folder};

const FOLDER: &str = "resized";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resize {
    /// Seconds since 1970.
    pub time: i64,
    /// How long the job had run by then, without suspension.
    pub seconds_run: i64,
}

pub struct Note {
    folder: PathBuf,
    name: String,
}

impl Note {
    pub fn of(job_id: u32, store: &Path) -> Self {
        Self { folder: store.join(FOLDER), name: job_id.to_string() }
    }

    pub fn read(&self) -> Option<Resize> {
        let file = Folder::open(&self.folder).ok()?.file(&self.name, Access::Read).ok()?;
        let text = io::read_to_string(file).ok()?;
        let (time, seconds_run) = text.strip_suffix('\n')?.split_once(' ')?;
        Some(Resize { time: time.parse().ok()?, seconds_run: seconds_run.parse().ok()? })
    }

    pub fn write(&self, resize: Resize) -> io::Result<()> {
        let mut file = Folder::create(&self.folder)?.file(&self.name, Access::Overwrite)?;
        file.set_len(0)?;
        file.write_all(format!("{} {}\n", resize.time, resize.seconds_run).as_bytes())
    }

    /// A note that stays behind does no harm: it is older than any later job with that id.
    pub fn remove(&self) {
        let _ = Folder::open(&self.folder).and_then(|folder| folder.remove(&self.name));
    }
}
