//! Deletes old runs, and keeps what totals need of them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashSet;
use sledger_columns::ColumnId;
use sledger_model::{
    fact::Pruned,
    fields::inner,
    merge,
    node_gpus::NodeGpus,
    query::Filter,
    run::{Mark, Run},
};
use sledger_record::Timestamp;
use sledger_site::progress::Progress;

use super::{
    Batch, Store, View, associations, blob, chunks,
    disk_space::{self, DiskFull},
    evidence::Evidence,
    packs,
    read::{Snapshot, ids_of_jobs},
    rows::{self, JobKey, RunRow},
};

/// Runs in one transaction, which bounds how long other writers wait.
const RUNS_AT_ONCE: usize = 4 * chunks::RUNS as usize;

#[derive(Clone, Copy, PartialEq)]
enum Room {
    Enough,
    /// Making a chunk anew may take more than the reserve, so that waits until the deleted rows have made room.
    Short,
}

/// What a pruning will delete.
pub struct Pruning {
    pub before: Timestamp,
    pub total: u64,
    pub oldest: Option<Timestamp>,
    /// Runs that arrive after the plan was made are not part of it.
    ids: Vec<i64>,
}

impl Pruning {
    pub fn runs(&self) -> u64 {
        self.ids.len() as u64
    }

    /// A run with no time at all stays, and one that goes on is active until the end of time.
    fn takes(&self, run: &Run) -> bool {
        [run.first_seen(), run.active_until()].iter().all(|time| time.is_some_and(|time| time < self.before))
    }
}

impl View {
    pub fn plan_pruning(&self, before: Timestamp) -> Result<Pruning> {
        let filter = Filter { until: Some(before), ..Filter::default() }.ended_before(before);
        let snapshot = Snapshot::take(self, &filter)?;
        let mut pruning =
            Pruning { before, total: self.store().count_runs()?, oldest: None, ids: Vec::new() };
        for part in &snapshot.parts {
            let (chunk, rows) = snapshot.open(part)?;
            let [ids, times] =
                [inner::ROW, inner::FIRST_SEEN].map(|name| chunk.numbers(ColumnId::named(name)?));
            let (ids, times) = (ids?, times?);
            pruning.ids.extend(rows.iter().map(|row| ids[*row as usize]));
            pruning.oldest =
                rows.iter().map(|row| Timestamp(times[*row as usize])).chain(pruning.oldest).min();
        }
        drop(snapshot);
        pruning.ids.sort_unstable();
        pruning.ids = self.without_booked_runs(&pruning.ids)?;
        Ok(pruning)
    }

    /// What a refund or a move is worth follows from its job, which therefore stays.
    fn without_booked_runs(&self, ids: &[i64]) -> Result<Vec<i64>> {
        let store = self.store();
        let jobs = store.journal()?.in_force().flat_map(|entry| &entry.runs).map(|run| run.job).collect();
        let booked = ids_of_jobs(&store.connection, &Filter { jobs, ..Filter::default() })?;
        Ok(ids.iter().copied().filter(|id| booked.binary_search(id).is_err()).collect())
    }

    /// Says how many runs it deleted. When it is interrupted, each run is whole or gone.
    pub fn prune(&self, pruning: &Pruning) -> Result<u64> {
        ensure!(self.store().writable, "you may not write to the store");
        self.store().dir().map(disk_space::release_reserve).transpose()?;
        let _books = self.store().lock_books()?;
        let (ids, gpus) = (self.without_booked_runs(&pruning.ids)?, self.node_gpus()?);
        let (store, mut deleted) = (self.store(), 0);
        let ended = store.explained(store.delete_all((pruning, gpus), &ids, &mut deleted));
        store.keep_reserve();
        store.add_up(Duration::MAX);
        ended.map(|()| deleted).with_context(|| format!("it stopped after deleting {deleted} run(s)"))
    }
}

type Task<'a> = (&'a Pruning, &'a NodeGpus);

impl Store {
    fn delete_all(&self, task @ (pruning, _): Task, all_ids: &[i64], deleted: &mut u64) -> Result<()> {
        self.connection.execute_batch("PRAGMA secure_delete = ON; PRAGMA wal_checkpoint(PASSIVE)")?;
        let batch = self.batch()?;
        batch.add_fact(&Pruned::before(pruning.before, true)).and_then(|()| batch.commit())?;
        let (mut left, mut at_once, mut room) = (all_ids, RUNS_AT_ONCE, Room::Enough);
        let mut progress = Progress::new("pruning");
        while !left.is_empty() {
            // The log is then written from its beginning, and needs no more room than one batch.
            self.connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)")?;
            let (ids, rest) = left.split_at(at_once.min(left.len()));
            match self.explained(self.delete_some(task, ids, room)) {
                Err(error) if error.is::<DiskFull>() && (ids.len() > 1 || room == Room::Enough) => {
                    (at_once, room) = (ids.len().div_ceil(2), Room::Short);
                    self.give_back_unused_pages()?;
                }
                some => (left, *deleted) = (rest, *deleted + some?),
            }
            self.let_waiting_writers_in();
            progress.show((all_ids.len() - left.len()) as i64, all_ids.len() as i64);
        }
        if room == Room::Short {
            self.make_chunks_one_by_one(all_ids)?;
        }
        self.connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)")?;
        let batch = self.batch()?;
        associations::delete_unused(&batch.transaction)?;
        batch.transaction.execute("DELETE FROM set_aside WHERE found < ?1", [pruning.before.0])?;
        batch.commit()?;
        self.prune_notices(pruning.before)
    }

    fn make_chunks_one_by_one(&self, ids: &[i64]) -> Result<()> {
        for ids in ids.chunk_by(|one, next| chunks::of_run(*one) == chunks::of_run(*next)) {
            self.give_back_unused_pages()?;
            let mut batch = self.batch()?;
            batch.make_chunk(chunks::of_run(ids[0]))?;
            batch.commit()?;
            self.let_waiting_writers_in();
        }
        Ok(())
    }

    fn delete_some(&self, (pruning, gpus): Task, ids: &[i64], room: Room) -> Result<u64> {
        let (mut batch, mut continued, mut deleted) = (self.batch()?, FxHashSet::default(), 0);
        for ids in ids.chunks(chunks::RUNS as usize) {
            let (mut counted, mut has_damaged) = (Vec::new(), false);
            for id in ids {
                match batch.dated_run(*id) {
                    // What is damaged goes as the plan says.
                    Err(error) if error.is::<blob::Damaged>() => has_damaged = true,
                    row => {
                        let Some(mut row) = row?.filter(|row| pruning.takes(&row.run)) else { continue };
                        continued.extend(merge::may_go_on(&row.run).then(|| JobKey::from(&row.run.id)));
                        gpus.correct(&mut row.run);
                        counted.extend(row.run.is_from_slurm().then_some(row));
                    }
                }
                batch.delete_with_node_records(*id)?;
                deleted += 1;
            }
            batch.keep_totals_of(&counted)?;
            if has_damaged {
                batch.add_fact(&Pruned::before(pruning.before, false))?;
            }
        }
        continued.into_iter().try_for_each(|job| batch.keep_numbering(job))?;
        match room {
            Room::Enough => batch.make_changed_chunks()?,
            Room::Short => packs::clear(&batch.transaction, ids)?,
        }
        batch.commit().map(|_| deleted)
    }
}

impl Batch<'_> {
    /// A job's later runs know from the earlier ones which attempt they are. Now they must say so themselves.
    fn keep_numbering(&mut self, job: JobKey) -> Result<()> {
        for id in rows::ids_by_job(&self.transaction, (job.lead, job.member), i64::MIN)? {
            let Some(mut row) = RunRow::read(&self.transaction, id)? else { continue };
            let association = self.associations.get(&self.transaction, row.association)?;
            if let (Ok(run), Ok(evidence)) = (row.run(association), row.evidence(association))
                && run.is_from_slurm()
                && rows::depends_on_earlier_runs(&run)
            {
                let evidence =
                    Evidence { inherited: Some((run.attempt, run.marks.has(Mark::Resized))), ..evidence };
                row.records = blob::sealed(evidence.encode(association), row.association);
                self.rewrite_run(id, &row, run)?;
            }
        }
        Ok(())
    }
}

impl Store {
    pub fn count_runs(&self) -> Result<u64> {
        Ok(rows::numbers(&self.connection, "SELECT count(*) FROM runs", [])?[0].unsigned_abs())
    }
}
