//! Gives the database's unused space back to the disk.

use anyhow::{Result, bail};

use super::{
    Store,
    disk_space::{self, DiskFull, pages},
};

/// The value of `auto_vacuum` with which pages can be given back a few at a time.
const INCREMENTAL: u64 = 2;

impl Store {
    pub fn shrink(&self) -> Result<()> {
        let Some(dir) = self.dir() else { return Ok(()) };
        disk_space::release_reserve(dir)?;
        self.empty_log()?;
        let has_room = disk_space::has_room_to_rewrite(dir, &self.connection)?;
        let rewrite = || self.connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; VACUUM");
        let is_rewritten = has_room
            && match self.explained(rewrite().map_err(Into::into)) {
                Err(error) if error.is::<DiskFull>() => false,
                rewritten => rewritten.map(|()| true)?,
            };
        self.empty_log()?;
        if !is_rewritten && pages(&self.connection, "auto_vacuum")? != INCREMENTAL {
            bail!(
                "shrinking a store that an earlier version made takes {} MiB, which the disk of {} or TMPDIR lacks. \
                 New runs take the place of the deleted ones; to shrink it, back it up to another disk, \
                 shrink that copy, and restore it",
                disk_space::bytes_to_rewrite(&self.connection)?.div_ceil(1 << 20),
                dir.display()
            );
        }
        self.give_back_unused_pages()?;
        disk_space::keep_reserve(dir);
        Ok(())
    }

    /// It needs next to no room. A store that an earlier version made only has its log emptied.
    pub(super) fn give_back_unused_pages(&self) -> Result<()> {
        self.empty_log()?;
        let [mode, size] = ["auto_vacuum", "page_size"].map(|it| pages(&self.connection, it));
        let (mode, size) = (mode?, size?);
        while mode == INCREMENTAL && pages(&self.connection, "freelist_count")? > 0 {
            // Moving a page changes up to three others.
            let at_once = self.dir().and_then(disk_space::free_bytes).map_or(0, |free| free / size / 8);
            self.explained(self.give_back(at_once.clamp(4, 2048)))?;
            self.empty_log()?;
        }
        Ok(())
    }

    fn give_back(&self, pages: u64) -> Result<()> {
        Ok(self.connection.pragma(None, "incremental_vacuum", pages.cast_signed(), |_| Ok(()))?)
    }

    fn empty_log(&self) -> Result<()> {
        self.explained(self.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").map_err(Into::into))
    }
}
