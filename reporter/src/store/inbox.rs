//! Folds the inbox into the database. A file is deleted only after its records are committed.

use std::{
    io::ErrorKind,
    mem,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use sledger_record::{
    Record,
    frame::Unreadable,
    spool::{INBOX, Sealed, Spool},
};

use super::{PATIENCE, Store};
use crate::system::names::Names;

/// Records in one transaction, which bounds memory and how long other writers wait.
const RECORDS_AT_ONCE: usize = 20_000;

/// The note that counts the records ever lost to damage.
const DAMAGED_RECORDS: &str = "damaged records";

#[derive(Debug, Default)]
pub struct Folded {
    pub records: u64,
    pub damaged: u64,
    /// Files that stay in the inbox until a later version reads them.
    pub from_newer_version: Vec<PathBuf>,
}

impl Folded {
    pub fn warnings(&self) -> Vec<String> {
        let damaged = (self.damaged > 0).then(|| {
            format!(
                "{} torn or damaged record(s) in the inbox were skipped; all others were kept",
                self.damaged
            )
        });
        let newer = self.from_newer_version.iter().map(|file| {
            format!(
                "{} holds records from a newer version of slurm-ledger; upgrade sledger to read them",
                file.display()
            )
        });
        damaged.into_iter().chain(newer).collect()
    }
}

impl Store {
    pub fn inbox(&self) -> Option<Spool> {
        self.dir.as_ref().map(|dir| Spool::at(dir.join(INBOX)))
    }

    pub fn damaged_records(&self) -> Result<u64> {
        Ok(self.note::<i64>(DAMAGED_RECORDS)?.map_or(0, i64::unsigned_abs))
    }

    /// Gives up with an error if another writer keeps the database for longer than `patience`.
    pub fn fold_inbox(&self, patience: Duration) -> Result<Folded> {
        let Some(inbox) = self.inbox() else { return Ok(Folded::default()) };
        let files = match inbox.seal() {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            files => files.with_context(|| format!("cannot read {}", inbox.dir().display()))?,
        };
        let (mut folded, mut names) = (Folded::default(), Names::default());
        self.connection.busy_timeout(patience)?;
        let result = files.iter().try_for_each(|path| {
            self.fold_file(path, &mut names, &mut folded)
                .with_context(|| format!("cannot take in {}", path.display()))
        });
        self.connection.busy_timeout(PATIENCE)?;
        result.map(|()| folded)
    }

    fn fold_file(&self, path: &Path, names: &mut Names, folded: &mut Folded) -> Result<()> {
        let Some(file) = Sealed::open(path)? else { return Ok(()) };
        let (mut records, mut damaged, mut newer) = (Vec::new(), 0, false);
        for record in file.records() {
            match record? {
                Ok(mut record) => {
                    names.complete(&mut record);
                    records.push(record);
                    folded.records += 1;
                }
                Err(Unreadable::Damaged) => damaged += 1,
                Err(Unreadable::Newer) => newer = true,
            }
            if records.len() == RECORDS_AT_ONCE {
                self.commit(mem::take(&mut records), 0)?;
            }
        }
        // A file that stays is read again, and its damage is counted then.
        let damaged = if file.is_complete() && !newer { damaged } else { 0 };
        self.commit(records, damaged)?;
        folded.damaged += damaged;
        if newer {
            folded.from_newer_version.push(path.to_owned());
            return Ok(());
        }
        Ok(file.remove()?)
    }

    fn commit(&self, records: Vec<Record>, damaged: u64) -> Result<()> {
        if records.is_empty() && damaged == 0 {
            return Ok(());
        }
        let mut batch = self.batch()?;
        batch.add_all(records)?;
        if damaged > 0 {
            batch.set_note(DAMAGED_RECORDS, (self.damaged_records()? + damaged).cast_signed())?;
        }
        batch.commit()
    }
}
