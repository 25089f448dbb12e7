//! Copies a store while it is in use.

use std::{
    fs::{self, File},
    io::{BufRead, BufWriter, IntoInnerError, Write},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use rusqlite::{
    Connection,
    backup::{Backup, StepResult},
};
use sledger_record::spool::{self, INBOX, Sealed, Spool};
use sledger_site::temp_files;

use super::{
    DATABASE, PATIENCE, Store,
    disk_space::{self, DiskFull},
    schema::{self, FORMAT},
};

impl Store {
    /// The folder appears whole or not at all.
    pub fn back_up(&self, destination: &Path) -> Result<()> {
        if fs::read_dir(destination).map_or(destination.exists(), |mut entries| entries.next().is_some()) {
            bail!("it exists and is not an empty folder");
        }
        let destination = std::path::absolute(destination)?;
        let parent = destination.parent().context("it has no parent folder")?;
        match self.copy_to(&destination, parent).map_err(|error| disk_space::explain(Some(parent), error)) {
            Err(error) if error.is::<DiskFull>() => bail!("its disk is full, or its quota is used up"),
            copied => copied,
        }
    }

    fn copy_to(&self, destination: &Path, parent: &Path) -> Result<()> {
        let work = temp_files::folder_in(parent)?;
        let copy = work.path().join("store");
        spool::create_private_dir(&copy)?;

        // Records move from the inbox to the database, so in this order none can slip between the copies.
        self.copy_inbox(&Spool::at(copy.join(INBOX)))?;
        self.copy_database(&copy)?;
        File::open(&copy)?.sync_all()?;
        fs::rename(&copy, destination)?;
        Ok(File::open(parent)?.sync_all()?)
    }

    fn copy_inbox(&self, copy: &Spool) -> Result<()> {
        copy.create()?;
        let Some(inbox) = self.inbox().filter(|inbox| inbox.dir().exists()) else { return Ok(()) };
        let paths = if self.writable { inbox.seal()? } else { inbox.files()? };
        for path in paths {
            let (Some(file), Some(name)) = (Sealed::open(&path)?, path.file_name()) else { continue };
            let mut output = BufWriter::new(
                spool::private_file().write(true).create_new(true).open(copy.dir().join(name))?,
            );
            let (mut input, mut frame) = (file.bytes(), Vec::new());
            // A last frame without its end is still being written, and belongs to the next backup.
            while input.read_until(0, &mut frame)? > 0 && (frame.ends_with(&[0]) || file.is_complete()) {
                output.write_all(&frame)?;
                frame.clear();
            }
            output.into_inner().map_err(IntoInnerError::into_error)?.sync_all()?;
        }
        Ok(File::open(copy.dir())?.sync_all()?)
    }

    fn copy_database(&self, dir: &Path) -> Result<()> {
        let path = &dir.join(DATABASE);
        spool::private_file().write(true).create_new(true).open(path)?;
        let mut copy = Connection::open(path)?;
        // All pages in one step are one snapshot, which keeps no writer waiting.
        let step = Backup::new(&self.connection, &mut copy)?.step(-1)?;
        ensure!(step == StepResult::Done, "the database was locked; try again");
        // Without a write-ahead log it is one file, which can be read where nothing can be written.
        copy.execute_batch("PRAGMA journal_mode = DELETE")?;
        if schema::format_of(&copy).is_ok_and(|format| format == FORMAT) {
            // That file is then all that must be restored. What cannot be taken in stays in the copy's inbox.
            let _ = Self::of(copy, Some(dir.into()), true).fold_inbox(PATIENCE);
        }
        Ok(disk_space::empty_reserve(dir)?)
    }
}
