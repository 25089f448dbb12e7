//! Clears the store's files of what a forgetting took out of its tables.
//!
//! Old bytes lie in free pages, in the unused parts of others and in the write-ahead log. No transaction can reach them,
//! so a note says that this is still to be done.

use anyhow::{Context, Result, ensure};
use sledger_record::Text;

use crate::{Batch, MailQueue, Store, Token, Tokens, disk_space, notes};

/// It counts the forgettings since the files were last cleared.
const NOTE: &str = "forgettings that have left traces";

impl Batch<'_> {
    pub(crate) fn note_traces(&self) -> Result<()> {
        self.set_note(NOTE, notes::read::<i64>(&self.transaction, NOTE)?.unwrap_or(0) + 1)
    }
}

pub(super) fn ensure_room(store: &Store) -> Result<()> {
    let Some(dir) = store.dir() else { return Ok(()) };
    ensure!(
        disk_space::has_room_to_rewrite(dir, &store.connection)?,
        "nobody was forgotten: the database must be written anew, and the disk of {} lacks {} MiB for that",
        dir.display(),
        disk_space::bytes_to_rewrite(&store.connection)?.div_ceil(1 << 20)
    );
    Ok(())
}

impl Store {
    pub fn has_traces_of_the_forgotten(&self) -> Result<bool> {
        Ok(self.note::<i64>(NOTE)? > Some(0))
    }

    /// Does nothing unless a forgetting has left some.
    pub fn erase_traces(&self) -> Result<()> {
        let Some(forgettings @ 1..) = self.note::<i64>(NOTE)?.filter(|_| self.dir.is_some()) else {
            return Ok(());
        };
        let erase = || {
            self.erase_in_mail_queue()?;
            self.erase_tokens()?;
            self.connection.execute_batch("VACUUM")?;
            let sql = "PRAGMA wal_checkpoint(TRUNCATE)";
            let is_busy: bool = self.connection.query_row(sql, [], |row| row.get(0))?;
            ensure!(!is_busy, "another program goes on reading the store as it was");
            let batch = self.batch()?;
            if self.note::<i64>(NOTE)? == Some(forgettings) {
                batch.set_note(NOTE, 0)?;
            }
            batch.commit().map(drop)
        };
        self.explained(erase()).context(
            "no report shows the forgotten person, but the store's files still hold their bytes. \
             `sledger rebuild` tries again to erase those",
        )
    }

    fn erase_tokens(&self) -> Result<()> {
        let forgotten = super::read(&self.connection)?;
        let is_theirs = |it: &Token| {
            forgotten.find(&(Some(it.user.clone()), Some(it.uid)), None, Some(it.created)).is_some()
        };
        self.dir().into_iter().try_for_each(|dir| Tokens(dir).remove_where(is_theirs).map(drop))
    }

    fn erase_in_mail_queue(&self) -> Result<()> {
        let Some(queue) = self.dir().map(MailQueue::open).transpose()?.flatten() else { return Ok(()) };
        let forgotten = super::read(&self.connection)?;
        for name in queue.names()? {
            // One that cannot be read is never sent, and `doctor` names it.
            let Ok(request) = queue.read(&name) else { continue };
            let (owner, time) = ((request.user.as_deref().map(Text::from), request.uid), request.asked());
            if forgotten.find(&owner, request.cluster.as_deref(), Some(time)).is_some() {
                // The sender may have been quicker.
                queue
                    .remove(&name)
                    .or_else(|error| if queue.names()?.contains(&name) { Err(error) } else { Ok(()) })?;
            }
        }
        // It may quote an address.
        queue.forget_last_fault()
    }
}
