//! Keeps the chunks in step with the runs. A changed run is listed in the tail until its chunk is made anew.

use std::{
    collections::BTreeSet,
    mem, panic,
    thread::{self, JoinHandle},
    time::Instant,
};

use anyhow::Result;
use sledger_columns::{Chunk, KeptRun};
use sledger_model::{accounts::time_of, run::Run};

use super::Batch;
use crate::{
    BATCH_TIME, Store,
    blob::Damaged,
    chunks::{self, Packed},
    packs, rows,
    rows::RunRow,
    sums::ChangedDays,
    unfinished,
};

/// Each query reads the runs in the tail one by one.
const LONGEST_TAIL: i64 = 1000;

/// What a batch has changed, and no chunk has yet.
#[derive(Default)]
pub struct Changed {
    /// The new runs, by id. An import makes its chunks from these, without reading them back.
    new: Vec<KeptRun>,
    others: BTreeSet<i64>,
    /// The chunk that another thread is packing, by its number.
    packing: Option<(i64, JoinHandle<Result<MadeChunk>>)>,
}

type MadeChunk = (Packed, ChangedDays);

fn pack(rows: Vec<KeptRun>) -> Result<MadeChunk> {
    let (chunk, mut days) = (Chunk::of(rows), ChangedDays::default());
    days.add_chunk(&chunk)?;
    Ok((Packed::of(&chunk, &chunks::STORED)?, days))
}

impl Batch<'_> {
    pub(super) fn write_run(&mut self, id: i64, is_new: bool, row: &RunRow, run: Run) -> Result<()> {
        if !is_new {
            self.note_days_of(id)?;
        }
        row.write(&self.transaction, id, is_new)?;
        self.note_run(id, is_new, row, run)
    }

    /// Before a run changes that sums may have counted.
    fn note_days_of(&mut self, id: i64) -> Result<()> {
        let sql = "SELECT 1 FROM tail WHERE run = ?1 UNION ALL SELECT 1 FROM unfinished WHERE run = ?1";
        if !self.changed.others.contains(&id) && !self.transaction.prepare_cached(sql)?.exists([id])? {
            match rows::row(&self.transaction, id, &mut self.associations) {
                Err(error) if error.is::<Damaged>() => self.changed_days.add((i64::MIN, i64::MAX)),
                row => row?
                    .and_then(|row| time_of(&row.run))
                    .into_iter()
                    .for_each(|it| self.changed_days.add(it)),
            }
        }
        Ok(())
    }

    /// All that goes with writing its row.
    pub(super) fn note_run(&mut self, id: i64, is_new: bool, row: &RunRow, run: Run) -> Result<()> {
        self.returned.see(id, is_new, &run);
        self.list_if_unfinished(id, is_new, row, &run)?;
        self.known_ids.add(row.job);
        match is_new {
            true => self.changed.new.push(row.as_row(id, run)),
            false => drop(self.changed.others.insert(id)),
        }
        Ok(())
    }

    pub(super) fn list_if_unfinished(&self, id: i64, is_new: bool, row: &RunRow, run: &Run) -> Result<()> {
        match (run.goes_on(), is_new) {
            (true, _) => unfinished::list(&self.transaction, id, row.association, run),
            (false, false) => unfinished::unlist(&self.transaction, id),
            (false, true) => Ok(()),
        }
    }

    /// Leaves the run's node records.
    pub(crate) fn delete_run(&mut self, id: i64) -> Result<()> {
        self.note_days_of(id)?;
        self.transaction.prepare_cached("DELETE FROM runs WHERE id = ?1")?.execute([id])?;
        self.changed.others.insert(id);
        unfinished::unlist(&self.transaction, id)?;
        self.forget_step_spans(id)
    }

    pub(crate) fn delete_with_node_records(&mut self, id: i64) -> Result<()> {
        self.transaction.prepare_cached("DELETE FROM node_records WHERE run = ?1")?.execute([id])?;
        self.delete_run(id)
    }

    pub(crate) fn rewrite_run(&mut self, id: i64, row: &RunRow, run: Run) -> Result<()> {
        self.write_run(id, false, row, run)
    }

    /// The last of them is left to another thread, since packing would take a third of the writer's time.
    pub(super) fn begin_full_chunks(&mut self) -> Result<()> {
        while let Some(chunk) = self.changed.new.first().and_then(|row| row.id).map(chunks::of_run)
            && chunk < chunks::of_run(self.next_id)
        {
            let rows = self.rows_of_chunk(chunk)?;
            self.changed.packing = Some((chunk, thread::Builder::new().spawn(|| pack(rows))?));
        }
        Ok(())
    }

    pub(super) fn finish_begun_chunk(&mut self) -> Result<()> {
        let Some((chunk, packing)) = self.changed.packing.take() else { return Ok(()) };
        self.write_chunk(chunk, packing.join().unwrap_or_else(|panic| panic::resume_unwind(panic))?)
    }

    fn write_chunk(&mut self, chunk: i64, (packed, days): MadeChunk) -> Result<()> {
        self.changed_days.join(days);
        packed.write(&self.transaction, chunk)
    }

    pub(crate) fn make_changed_chunks(&mut self) -> Result<()> {
        self.finish_begun_chunk()?;
        while let Some(id) = self.changed.others.first().copied().or_else(|| self.changed.new.first()?.id) {
            self.make_chunk(chunks::of_run(id))?;
        }
        Ok(())
    }

    /// Also those packs that no change is known of.
    pub(crate) fn make_chunk_and_packs(&mut self, chunk: i64) -> Result<()> {
        self.make_chunk(chunk)?;
        packs::tidy(&self.transaction, chunks::ids_in(chunk), chunks::ids_in(chunk))
    }

    pub(crate) fn make_chunk(&mut self, chunk: i64) -> Result<()> {
        let made = pack(self.rows_of_chunk(chunk)?)?;
        self.write_chunk(chunk, made)
    }

    /// They leave the tail, so the chunk must be written next.
    fn rows_of_chunk(&mut self, chunk: i64) -> Result<Vec<KeptRun>> {
        self.finish_begun_chunk()?;
        let ids = chunks::ids_in(chunk);
        let [first, end] =
            [ids.start, ids.end].map(|id| self.changed.new.partition_point(|row| row.id < Some(id)));
        let mut rows = match (first, end) {
            (0, end) if end == self.changed.new.len() => {
                mem::replace(&mut self.changed.new, Vec::with_capacity(end))
            }
            _ => self.changed.new.drain(first..end).collect(),
        };
        if self.changed.others.range(ids.clone()).next().is_some() {
            rows.clear();
        }
        let (earlier, mut stored) =
            (ids.start..rows.first().and_then(|row| row.id).unwrap_or(ids.end), Vec::new());
        for id in rows::numbers(
            &self.transaction,
            "SELECT id FROM runs WHERE id >= ?1 AND id < ?2",
            (earlier.start, earlier.end),
        )? {
            match rows::row(&self.transaction, id, &mut self.associations) {
                Err(error) if error.is::<Damaged>() => {
                    // With the chunk marked as changed, the next try reads every row.
                    self.changed.others.insert(id);
                    self.derive_anew(id)?;
                    rows::row(&self.transaction, id, &mut self.associations)?;
                    return self.rows_of_chunk(chunk);
                }
                row => stored.extend(row?),
            }
        }
        rows.splice(..0, stored);
        let sql = "DELETE FROM tail WHERE run >= ?1 AND run < ?2 RETURNING run";
        let mut changed = rows::numbers(&self.transaction, sql, (ids.start, ids.end))?;
        while let Some(id) = self.changed.others.range(ids.clone()).next().copied() {
            changed.extend(self.changed.others.take(&id));
        }
        packs::tidy(&self.transaction, ids, changed.into_iter()).map(|()| rows)
    }

    pub(super) fn write_tail(&mut self) -> Result<()> {
        self.finish_begun_chunk()?;
        let Changed { new, others, .. } = mem::take(&mut self.changed);
        // A run that is counted up to now is read from its row anyway, and changes with each snapshot.
        let mut insert = self.transaction.prepare_cached(
            "INSERT OR IGNORE INTO tail SELECT ?1
             WHERE NOT EXISTS (SELECT 1 FROM unfinished WHERE run = ?1 AND ticking_since IS NOT NULL)",
        )?;
        others
            .into_iter()
            .chain(new.iter().filter_map(|row| row.id))
            .try_for_each(|id| insert.execute([id]).map(drop))?;
        Ok(())
    }
}

impl Store {
    /// A long tail only slows queries down, so a failure is left to the next call.
    pub(crate) fn tidy_tail(&self) {
        let changes = self.connection.total_changes();
        if self.shorten_tail(LONGEST_TAIL).is_ok() && self.connection.total_changes() > changes {
            self.add_up(BATCH_TIME);
        }
    }

    /// Makes chunks anew, for a second at most, until no more than `most` runs are in the tail. Says whether it came to that.
    pub fn shorten_tail(&self, most: i64) -> Result<bool> {
        let mut left = rows::numbers(&self.connection, "SELECT count(*) FROM tail", [])?[0];
        if left <= most {
            return Ok(true);
        }
        let (mut batch, began) = (self.batch()?, Instant::now());
        let sql = "SELECT run / ?1, count(*) FROM tail GROUP BY 1 ORDER BY 2 DESC";
        let fullest: Vec<(i64, i64)> = batch
            .transaction
            .prepare_cached(sql)?
            .query_map([chunks::RUNS], |row| row.try_into())?
            .collect::<Result<_, _>>()?;
        left = fullest.iter().map(|(_, runs)| runs).sum();
        for (chunk, runs) in fullest {
            if left <= most || began.elapsed() > BATCH_TIME {
                break;
            }
            batch.make_chunk(chunk)?;
            left -= runs;
        }
        batch.commit().map(|_| left <= most)
    }
}
