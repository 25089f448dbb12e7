//! Adds records: loads what they could change, merges it anew, and writes what did change.

mod known_ids;
mod many_steps;
mod queue_sync;
#[cfg(test)]
mod queue_sync_tests;
mod remerge;
mod stored_job;
mod tail;
#[cfg(test)]
mod tests;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::AddAssign,
};

use anyhow::Result;
use rusqlite::{Transaction, TransactionBehavior};
use rustc_hash::FxHashMap;
use sledger_model::merge::forgotten::Forgotten;
use sledger_record::{JobId, Record, Text};

use self::{known_ids::KnownIds, tail::Changed};
pub use self::{many_steps::has_right_spans, queue_sync::Scope};
use super::{
    Store,
    associations::Associations,
    checksums, disk_space, forget, packs,
    rows::{self, EncodedRun, JobKey, RunRow},
    sums::ChangedDays,
    twins::Returned,
};

/// A job that comes more often than this in one batch is merged once more, at its end.
const MERGES_OF_A_JOB: u64 = 8;

/// What the additions did to the runs that reports show. Each counts once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    pub added: u64,
    pub updated: u64,
    pub unchanged: u64,
    /// Finished runs of which something that was known has changed.
    pub corrected: Examples,
    /// Runs of which what was added is out of date, or cut short.
    pub outdated: Examples,
}

/// A count, and the first few in words.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Examples {
    pub count: u64,
    pub first: Vec<String>,
}

impl Examples {
    const MOST: usize = 20;

    fn push(&mut self, example: String) {
        *self += Self { count: 1, first: vec![example] };
    }
}

impl AddAssign for Examples {
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.first.extend(other.first.into_iter().take(Self::MOST - self.first.len()));
    }
}

impl AddAssign for Changes {
    fn add_assign(&mut self, other: Self) {
        self.added += other.added;
        self.updated += other.updated;
        self.unchanged += other.unchanged;
        self.corrected += other.corrected;
        self.outdated += other.outdated;
    }
}

/// One transaction. It keeps other writers waiting, so commit it every second or so.
pub struct Batch<'a> {
    pub(super) transaction: Transaction<'a>,
    pub(super) associations: Associations,
    pub(super) forgotten: RefCell<Forgotten>,
    /// The pseudonyms of those whom what is stored may still name.
    pub(super) newly_forgotten: RefCell<BTreeSet<Text>>,
    pub(super) known_ids: KnownIds,
    next_id: i64,
    /// New runs that wait for their pack to be full. No statement finds them.
    unwritten: Vec<(i64, RunRow)>,
    changed: Changed,
    pub(super) changed_days: ChangedDays,
    pub(super) returned: Returned,
    /// How often each known job has come, and the records that wait.
    repeats: FxHashMap<JobKey, (u64, Vec<Record>)>,
    changes: Changes,
}

impl Store {
    pub fn batch(&self) -> Result<Batch<'_>> {
        let _waiting = self.queue_up();
        self.bound_log()?;
        let begun = Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate);
        Batch::within(self.explained(begun.map_err(Into::into))?)
    }
}

impl<'a> Batch<'a> {
    pub(super) fn within(transaction: Transaction<'a>) -> Result<Self> {
        Ok(Self {
            associations: Associations::default(),
            forgotten: forget::read(&transaction)?.into(),
            newly_forgotten: RefCell::default(),
            known_ids: KnownIds::read(&transaction)?,
            next_id: rows::last_id(&transaction)? + 1,
            unwritten: Vec::new(),
            changed: Changed::default(),
            changed_days: ChangedDays::default(),
            returned: Returned::new(&transaction)?,
            repeats: FxHashMap::default(),
            changes: Changes::default(),
            transaction,
        })
    }

    pub fn add(&mut self, record: Record) -> Result<()> {
        self.add_to_job(&record.job_id(), vec![record])
    }

    /// Like `add` for the record that the run was made from.
    pub fn add_encoded(&mut self, encoded: EncodedRun) -> Result<()> {
        let job = JobKey::from(&encoded.run.id);
        if self.repeats.contains_key(&job)
            || self.unwritten.iter().any(|(_, row)| row.job.may_be(job))
            || self.forgotten.borrow().may_be_in(&encoded.run)
            || !self.known_ids.runs_of(&self.transaction, job, i64::MIN)?.is_empty()
        {
            return self
                .add_to_job(&encoded.run.id, encoded.job_records()?.into_iter().map(Record::Job).collect());
        }
        let association = self.associations.id_of(&self.transaction, &encoded.run.association)?;
        let ((row, run), id) = (encoded.into_row(association), self.new_id());
        self.changes.added += 1;
        self.note_run(id, true, &row, run)?;
        self.unwritten.push((id, row));
        if self.next_id % packs::RUNS == 0 {
            packs::insert(&self.transaction, mem::take(&mut self.unwritten))?;
        }
        self.begin_full_chunks()
    }

    pub(super) fn write_new_runs(&mut self) -> Result<()> {
        self.finish_begun_chunk()?;
        packs::insert(&self.transaction, mem::take(&mut self.unwritten))
    }

    /// Adds records that are all of this job, and count as one addition.
    pub fn add_to_job(&mut self, id: &JobId, records: Vec<Record>) -> Result<()> {
        let job = JobKey::from(id);
        let (times, waiting) = self.repeats.entry(job).or_default();
        *times += 1;
        if *times > MERGES_OF_A_JOB {
            waiting.extend(records);
            return Ok(());
        }
        self.add_counted(job, records, 1)
    }

    /// Merges each job once, however many records it has here, and counts nothing.
    pub fn add_all(&mut self, records: impl IntoIterator<Item = Record>) -> Result<()> {
        let mut by_job = BTreeMap::<JobId, Vec<Record>>::new();
        for record in records {
            by_job.entry(record.job_id()).or_default().push(record);
        }
        by_job.into_iter().try_for_each(|(id, records)| self.add_counted(JobKey::from(&id), records, 0))
    }

    fn add_counted(&mut self, job: JobKey, records: Vec<Record>, additions: u64) -> Result<()> {
        self.write_new_runs()?;
        // The merge would erase them in this job, and leave no sign that the files must be cleared.
        self.erase_the_newly_forgotten()?;
        let runs = self.merge_in(job, records)?;
        let added = runs.added.min(additions);
        let updated = runs.updated.min(additions - added);
        self.changes += Changes { added, updated, unchanged: additions - added - updated, ..runs };
        self.begin_full_chunks().and_then(|()| self.finish_begun_chunk())
    }

    pub fn commit(self) -> Result<Changes> {
        let dir = disk_space::folder_of(&self.transaction).map(ToOwned::to_owned);
        self.finish().map_err(|error| disk_space::explain(dir.as_deref(), error))
    }

    fn finish(mut self) -> Result<Changes> {
        self.write_new_runs()?;
        for (job, (times, waiting)) in mem::take(&mut self.repeats) {
            if times > MERGES_OF_A_JOB {
                self.add_counted(job, waiting, times - MERGES_OF_A_JOB)?;
            }
        }
        self.erase_the_newly_forgotten()?;
        self.take_back_returned_runs()?;
        self.write_tail()?;
        mem::take(&mut self.changed_days).delete_sums(&self.transaction)?;
        self.note_spellings()?;
        checksums::bring_up_to_date(&self.transaction)?;
        disk_space::ensure_room_to_commit(&self.transaction)?;
        self.transaction.commit()?;
        Ok(self.changes)
    }

    /// A run that was added, and is gone again.
    pub(super) fn count_as_outdated(&mut self, example: String) {
        let moved = self.changes.added.min(1);
        (self.changes.added, self.changes.unchanged) =
            (self.changes.added - moved, self.changes.unchanged + moved);
        self.changes.outdated.push(example);
    }

    fn new_id(&mut self) -> i64 {
        self.next_id += 1;
        self.next_id - 1
    }
}
