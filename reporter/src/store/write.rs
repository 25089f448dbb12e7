//! Adds records: loads what is known of their job, merges it anew, and writes what changed.

use std::collections::BTreeMap;

use anyhow::Result;
use rusqlite::{Transaction, TransactionBehavior};
use sledger_record::{JobId, NodeRecord, Record};

use super::{
    EncodedRun, Store,
    associations::Associations,
    known_ids::KnownIds,
    monthly::Changes,
    rows::{self, Key, WHOLE},
};
use crate::{
    merge::{self, merge},
    model::{
        run::{Run, RunDetail},
        sums::Sums,
    },
};

/// What a record did to the runs that reports show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Added,
    Updated,
    Unchanged,
}

/// One transaction. It keeps other writers waiting, so commit it every second or so.
pub struct Batch<'a> {
    pub(super) transaction: Transaction<'a>,
    pub(super) associations: Associations,
    known_ids: KnownIds,
    sums: Changes,
    next_id: i64,
}

/// Everything stored under a job's ids.
#[derive(Default)]
struct Family {
    runs: Vec<(Key, RunDetail)>,
    /// Each node record's row, and the run that the row points to.
    node_rows: BTreeMap<NodeRecord, (i64, i64)>,
}

impl Store {
    pub fn batch(&self) -> Result<Batch<'_>> {
        let _waiting = self.queue_up();
        let transaction = Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
        let next_id = rows::last_id(&transaction)? + 1;
        let known_ids = KnownIds::read(&transaction)?;
        Ok(Batch {
            transaction,
            associations: Associations::default(),
            known_ids,
            sums: Changes::default(),
            next_id,
        })
    }
}

impl Batch<'_> {
    pub fn add(&mut self, record: Record) -> Result<Change> {
        self.add_to_job(&job_id(&record), [record])
    }

    /// Like `add` for the record that the run was made from.
    pub fn add_encoded(&mut self, encoded: &EncodedRun) -> Result<Change> {
        let mut known = Vec::new();
        self.keys_of(&encoded.id, &mut known)?;
        if !known.is_empty() {
            return self.add_to_job(&encoded.id, encoded.records()?);
        }
        let id = self.new_id();
        self.insert_run(id, encoded).map(|()| Change::Added)
    }

    /// Like `add` for each record, but merges each job once, however many steps it has.
    pub fn add_all(&mut self, records: Vec<Record>) -> Result<()> {
        let mut by_job = BTreeMap::<JobId, Vec<Record>>::new();
        for record in records {
            by_job.entry(job_id(&record)).or_default().push(record);
        }
        by_job.into_iter().try_for_each(|(id, records)| self.add_to_job(&id, records).map(drop))
    }

    pub fn commit(self) -> Result<()> {
        self.sums.write(&self.transaction)?;
        Ok(self.transaction.commit()?)
    }

    /// Adds records that are all of this job.
    pub fn add_to_job(&mut self, id: &JobId, records: impl IntoIterator<Item = Record>) -> Result<Change> {
        let Family { runs: mut old_runs, mut node_rows } = self.family(id)?;
        let known = old_runs.iter().flat_map(|(_, detail)| detail.clone().into_records());
        let new_runs = merge(known.chain(records));

        let shown_before = |new: &RunDetail| {
            old_runs
                .iter()
                .any(|(_, old)| old == new || (old.run == new.run && merge::steps(old) == merge::steps(new)))
        };
        let change = if new_runs.len() > old_runs.len() {
            Change::Added
        } else if new_runs.len() == old_runs.len() && new_runs.iter().all(shown_before) {
            Change::Unchanged
        } else {
            Change::Updated
        };

        let mut changed = Vec::new();
        for new in new_runs {
            match old_runs.iter().position(|(_, old)| *old == new) {
                Some(index) => {
                    for node in old_runs.remove(index).1.node_records {
                        node_rows.remove(&node);
                    }
                }
                None => changed.push(new),
            }
        }
        for (key, old) in &old_runs {
            self.delete_run(*key, &old.run)?;
        }
        // Reusing an id leaves the run's node records where they are.
        let mut free_ids = old_runs.iter().map(|(key, _)| key.id);
        for detail in changed {
            let id = free_ids.next().unwrap_or_else(|| self.new_id());
            self.insert(id, detail, &mut node_rows)?;
        }
        for (row, _) in node_rows.into_values() {
            self.transaction.prepare_cached("DELETE FROM node_records WHERE id = ?1")?.execute([row])?;
        }
        Ok(change)
    }

    fn new_id(&mut self) -> i64 {
        self.next_id += 1;
        self.next_id - 1
    }

    /// An array task is known by its own id and by its place, and a record may link the two.
    fn family(&mut self, id: &JobId) -> Result<Family> {
        let (mut family, mut keys) = (Family::default(), Vec::new());
        self.keys_of(id, &mut keys)?;
        while let Some(key) = keys.pop() {
            if family.runs.iter().any(|(known, _)| *known == key) {
                continue;
            }
            let run = rows::run(&self.transaction, key, &mut self.associations)?;
            if run.id != *id {
                self.keys_of(&run.id, &mut keys)?;
            }
            let job_records = rows::job_records(&self.transaction, key.id, &run)?;
            let mut node_records = Vec::new();
            for (node, row) in rows::node_records(&self.transaction, key.id, &run)? {
                family.node_rows.insert(node.clone(), (row, key.id));
                node_records.push(node);
            }
            family.runs.push((key, RunDetail { run, job_records, node_records }));
        }
        Ok(family)
    }

    fn keys_of(&self, id: &JobId, keys: &mut Vec<Key>) -> Result<()> {
        let own = (id.lead(), rows::member(id));
        let raw = id.raw.or((own.1 == WHOLE).then_some(own.0));
        for (lead, member) in
            [own].into_iter().chain(raw.map(|raw| (raw, WHOLE)).filter(|plain| *plain != own))
        {
            if self.known_ids.may_have_job(lead, member) {
                rows::keys_by_job(&self.transaction, lead, (member, member), keys)?;
            }
        }
        if let Some(raw) = raw.filter(|raw| self.known_ids.may_have_raw(*raw)) {
            rows::keys_by_raw(&self.transaction, raw, keys)?;
        }
        Ok(())
    }

    /// Leaves the run's node records.
    pub(super) fn delete_run(&mut self, key: Key, run: &Run) -> Result<()> {
        let association = self.associations.id_of(&self.transaction, &run.association)?;
        self.sums.note(run.credited_span(), &Sums::of(run), association, -1);
        let sql = "DELETE FROM runs WHERE first_seen = ?1 AND lead = ?2 AND member = ?3 AND id = ?4";
        self.transaction.prepare_cached(sql)?.execute(key.params())?;
        self.transaction.prepare_cached("DELETE FROM evidence WHERE run = ?1")?.execute([key.id])?;
        Ok(())
    }

    fn insert_run(&mut self, id: i64, encoded: &EncodedRun) -> Result<()> {
        let EncodedRun { id: job, first_seen, active_until, summary, job_records, .. } = encoded;
        let association = self.associations.id_of(&self.transaction, &encoded.association)?;
        let raw = job.raw.filter(|_| job.part.is_some());
        let is_loose = self.sums.note(encoded.credited_span, &encoded.sums, association, 1);
        self.known_ids.add(job);
        let row = (
            first_seen,
            job.lead(),
            rows::member(job),
            id,
            association,
            summary,
            active_until,
            raw,
            is_loose,
        );
        // OR FAIL spares SQLite a journal for each statement; after an error the whole batch is dropped anyway.
        self.transaction
            .prepare_cached("INSERT OR FAIL INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?
            .execute(row)?;
        self.transaction
            .prepare_cached("INSERT OR FAIL INTO evidence VALUES (?, ?)")?
            .execute((id, job_records))?;
        Ok(())
    }

    fn insert(
        &mut self,
        id: i64,
        detail: RunDetail,
        node_rows: &mut BTreeMap<NodeRecord, (i64, i64)>,
    ) -> Result<()> {
        let RunDetail { run, job_records, node_records } = detail;
        self.insert_run(id, &EncodedRun::new(&run, job_records))?;
        let prepare = |sql| self.transaction.prepare_cached(sql);
        for node in node_records {
            match node_rows.remove(&node) {
                Some((_, run)) if run == id => 0,
                Some((row, _)) => {
                    prepare("UPDATE node_records SET run = ?1 WHERE id = ?2")?.execute((id, row))?
                }
                None => prepare("INSERT INTO node_records (run, record) VALUES (?1, ?2)")?
                    .execute((id, rows::encode(&node)))?,
            };
        }
        Ok(())
    }
}

fn job_id(record: &Record) -> JobId {
    match record {
        Record::Job(job) => job.id.clone(),
        Record::Node(node) => JobId::plain(node.job),
        Record::Io(profile) => JobId::plain(profile.job),
    }
}
