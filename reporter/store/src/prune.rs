//! Deletes old runs.

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashSet;
use sledger_columns::ColumnId;
use sledger_model::{
    fact::{Body, Pruned, PrunedDay},
    fields::inner,
    machine::Covered,
    merge,
    query::Filter,
    run::{Mark, Run},
};
use sledger_record::Timestamp;

use super::{
    Batch, Store, View, associations, blob, chunks,
    disk_space::{self, DiskFull},
    evidence::Evidence,
    read::Snapshot,
    rows::{self, JobKey, RunRow},
};

/// Runs in one transaction, which bounds how long other writers wait.
const RUNS_AT_ONCE: usize = 20_000;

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
    days: Vec<PrunedDay>,
    /// All that earlier prunings deleted has been imported again, so their notes go.
    earlier_are_undone: bool,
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
        let earlier_are_undone = self.lacks_nothing()?;
        let days = self.days_to_note(before, earlier_are_undone)?;
        let snapshot = Snapshot::take(self, &filter)?;
        let mut pruning = Pruning {
            before,
            total: self.store().count_runs()?,
            oldest: None,
            ids: Vec::new(),
            days,
            earlier_are_undone,
        };
        for part in &snapshot.parts {
            let (chunk, rows) = snapshot.open(part)?;
            let [ids, times] =
                [inner::ROW, inner::FIRST_SEEN].map(|name| chunk.numbers(ColumnId::named(name)?));
            let (ids, times) = (ids?, times?);
            pruning.ids.extend(rows.iter().map(|row| ids[*row as usize]));
            pruning.oldest =
                rows.iter().map(|row| Timestamp(times[*row as usize])).chain(pruning.oldest).min();
        }
        pruning.ids.sort_unstable();
        Ok(pruning)
    }

    fn lacks_nothing(&self) -> Result<bool> {
        Ok(self.pruned_before(&Filter::default())?.is_none())
    }

    /// A day that was pruned and then imported again has its note already.
    fn days_to_note(&self, before: Timestamp, earlier_are_undone: bool) -> Result<Vec<PrunedDay>> {
        let (noted, mut days) = (self.deleted(None)?.days, self.days_of_runs(None, before)?);
        days.retain(|key, day| {
            earlier_are_undone || !noted.get(key).is_some_and(|noted| noted.has_same_runs(day))
        });
        Ok(days.into_values().collect())
    }

    /// Says how many runs it deleted. When it is interrupted, each run is whole or gone.
    pub fn prune(&self, pruning: &Pruning) -> Result<u64> {
        // Another pruning may have run since the plan was made.
        let forgets = pruning.earlier_are_undone && self.lacks_nothing()?;
        ensure!(self.store().writable, "you may not write to the store");
        self.store().dir().map(disk_space::release_reserve).transpose()?;
        let _books =
            self.keep_what_was_billed(pruning.before).inspect_err(|_| self.store().keep_reserve())?;
        let store = self.store();
        let mut deleted = 0;
        let ended = store.explained(store.delete_all(pruning, forgets, &mut deleted));
        store.keep_reserve();
        ended.map(|()| deleted).with_context(|| format!("it stopped after deleting {deleted} run(s)"))
    }
}

impl Store {
    fn delete_all(&self, pruning: &Pruning, forgets_earlier: bool, deleted: &mut u64) -> Result<()> {
        self.connection.execute_batch("PRAGMA secure_delete = ON; PRAGMA wal_checkpoint(PASSIVE)")?;
        // Without its runs that time would seem idle, and cheap.
        let batch = self.batch()?;
        if forgets_earlier {
            batch.cut_facts(Pruned::KIND, Timestamp(i64::MAX))?;
        }
        batch.add_fact(&Pruned::before(pruning.before, pruning.days.clone()))?;
        batch.cut_facts(Covered::KIND, pruning.before).and_then(|()| batch.commit())?;
        let (mut left, mut at_once, mut room) = (&pruning.ids[..], RUNS_AT_ONCE, Room::Enough);
        while !left.is_empty() {
            // The log is then written from its beginning, and needs no more room than one batch.
            self.connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)")?;
            let (ids, rest) = left.split_at(at_once.min(left.len()));
            match self.explained(self.delete_some(pruning, ids, room)) {
                Err(error) if error.is::<DiskFull>() && (ids.len() > 1 || room == Room::Enough) => {
                    (at_once, room) = (ids.len().div_ceil(2), Room::Short);
                    self.give_back_unused_pages()?;
                }
                some => (left, *deleted) = (rest, *deleted + some?),
            }
            self.let_waiting_writers_in();
        }
        if room == Room::Short {
            self.make_chunks_one_by_one(&pruning.ids)?;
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

    fn delete_some(&self, pruning: &Pruning, ids: &[i64], room: Room) -> Result<u64> {
        let (mut batch, mut continued, mut deleted) = (self.batch()?, FxHashSet::default(), 0);
        for id in ids {
            let row = rows::row(&batch.transaction, *id, &mut batch.associations);
            // What is damaged goes as the plan says.
            let run = if row.as_ref().is_err_and(|error| error.is::<blob::Damaged>()) {
                None
            } else {
                row?.map(|row| row.run)
            };
            if run.as_ref().is_none_or(|run| pruning.takes(run)) {
                continued.extend(run.filter(merge::may_go_on).map(|run| JobKey::from(&run.id)));
                batch.delete_run(*id)?;
                batch.transaction.prepare_cached("DELETE FROM node_records WHERE run = ?1")?.execute([id])?;
                deleted += 1;
            }
        }
        continued.into_iter().try_for_each(|job| batch.keep_numbering(job))?;
        if room == Room::Enough {
            batch.make_changed_chunks()?;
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
