//! Remembers when a running job was last resized.
//!
//! A resize ends one run and begins the next, but Slurm overwrites the time of the last resize before
//! it tells us of a new one. So each resized job has a note in the store, which outlasts a restart.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use sledger_record::spool::{create_private_dir, private_file};

const FOLDER: &str = "resized";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resize {
    /// Seconds since 1970.
    pub time: i64,
    /// How long the job had run by then, without suspension.
    pub seconds_run: i64,
}

pub struct Note(PathBuf);

impl Note {
    pub fn of(job_id: u32, store: &Path) -> Self {
        Self(store.join(FOLDER).join(job_id.to_string()))
    }

    pub fn read(&self) -> Option<Resize> {
        let text = io::read_to_string(private_file().read(true).open(&self.0).ok()?).ok()?;
        let (time, seconds_run) = text.strip_suffix('\n')?.split_once(' ')?;
        Some(Resize { time: time.parse().ok()?, seconds_run: seconds_run.parse().ok()? })
    }

    pub fn write(&self, resize: Resize) -> io::Result<()> {
        self.0.parent().map_or(Ok(()), create_private_dir)?;
        let mut file = private_file().write(true).create(true).truncate(true).open(&self.0)?;
        file.write_all(format!("{} {}\n", resize.time, resize.seconds_run).as_bytes())
    }

    /// A note that stays behind does no harm: it is older than any later job with that id.
    pub fn remove(&self) {
        let _ = fs::remove_file(&self.0);
    }
}
