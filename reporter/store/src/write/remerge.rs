//! Merges new records with those that are stored, and writes the runs that come out differently.

use std::{collections::VecDeque, mem};

use anyhow::Result;
use rustc_hash::FxHashMap;
use sledger_model::{
    merge::{self, FEW, corrections, forgotten::is_pseudonym, partial},
    run::{Mark, Run, RunDetail},
};
use sledger_record::{JobRecord, NodeRecord, Record, Timestamp};

use super::{
    Batch, Changes, Examples,
    many_steps::Growth,
    stored_job::{Extent, Known, NodeKey, NodeRow, StoredJob, owned_key},
};
use crate::{
    blob,
    evidence::encode_node,
    rows::{EncodedRun, JobKey},
};

const THOROUGH: Extent = Extent { since: None, is_thorough: true };

/// A run as it is to be.
struct Merged {
    detail: RunDetail,
    nodes: Growth,
    snapshots: Vec<NodeRecord>,
    /// The place among the known runs of the one whose node records it keeps, unseen.
    continues: Option<usize>,
}

impl Batch<'_> {
    /// Says how many runs were added and how many updated.
    pub(super) fn merge_in(&mut self, job: JobKey, records: Vec<Record>) -> Result<Changes> {
        let since = records.iter().map(partial::earliest_effect).min().flatten();
        let mut extent = Extent { since, is_thorough: false };
        loop {
            let mut stored_job = self.stored_job(Some(job), Vec::new(), extent)?;
            let is_doubtful = |known: &Known| known.run.is_none() || partial::is_vague(&known.evidence.jobs);
            if extent.since.is_some() && stored_job.runs.iter().any(is_doubtful) {
                extent.since = None;
            } else if let Some(merged) = self.merged(&mut stored_job, records.clone(), extent)? {
                let outdated = outdated(&records, &merged);
                return self.write(stored_job, merged).map(|changes| Changes { outdated, ..changes });
            } else {
                extent = THOROUGH;
            }
        }
    }

    /// Derives a run and the others of its job from their evidence alone, and gives the ids that they had.
    pub(crate) fn derive_anew(&mut self, id: i64) -> Result<Vec<i64>> {
        let mut stored_job = self.stored_job(None, vec![id], THOROUGH)?;
        let ids = stored_job.runs.iter().map(|known| known.id).collect();
        let merged = self
            .merged(&mut stored_job, Vec::new(), THOROUGH)?
            .expect("without digests, a merge needs nothing more");
        self.write(stored_job, merged).map(|_| ids)
    }

    /// `None` if more must be loaded.
    fn merged(
        &self,
        stored_job: &mut StoredJob,
        mut records: Vec<Record>,
        extent: Extent,
    ) -> Result<Option<Vec<Merged>>> {
        for known in stored_job.runs.iter().filter(|known| known.many_steps.is_some()) {
            self.drop_late_snapshots(known.id, &mut records)?;
        }
        let mut settled = FxHashMap::<_, Vec<_>>::default();
        for known in &stored_job.runs {
            let is_earlier = |run: &&Run| run.first_seen().map(|first| first.0) < extent.since;
            let shown =
                known.run.as_ref().filter(is_earlier).map(|run| (run.attempt, run.marks.has(Mark::Resized)));
            if let Some((record, numbering)) =
                known.evidence.jobs.first().zip(known.evidence.inherited.or(shown))
            {
                settled.entry(record.submit).or_default().push((record, numbering));
            }
        }
        let stored = stored_job.runs.iter().flat_map(|Known { evidence, many_steps, .. }| {
            let stand_ins = many_steps.iter().flat_map(|many| &many.stand_ins).cloned().map(Record::Node);
            (evidence.jobs.iter().cloned().map(Record::Job))
                .chain(evidence.profiles.iter().cloned().map(Record::Io))
                .chain(stand_ins)
        });
        let all = stored.chain(mem::take(&mut stored_job.nodes).into_iter().map(Record::Node)).chain(records);
        let numbering = |own: &[JobRecord]| {
            let mut candidates = own.iter().filter_map(|record| settled.get(&record.submit)).flatten();
            candidates
                .find(|(record, _)| own.iter().any(|own| is_same_run(own, record)))
                .map(|(_, numbering)| *numbering)
        };
        let runs = self.forgotten.borrow().sort_into_runs(all, numbering);

        let mut continued = vec![None; runs.len()];
        for (place, known) in stored_job.runs.iter().enumerate() {
            let Some(many) = &known.many_steps else { continue };
            match partial::heir(&runs, &many.stand_ins) {
                Some(heir) if continued[heir].is_none() => continued[heir] = Some((place, known.id, many)),
                _ => return Ok(None),
            }
        }
        let mut merged = Vec::with_capacity(runs.len());
        for (mut detail, continued) in runs.into_iter().zip(continued) {
            let (snapshots, records): (Vec<_>, _) =
                mem::take(&mut detail.node_records).into_iter().partition(NodeRecord::is_snapshot);
            let growth = match continued {
                Some((_, id, many)) => self.growth(id, many, records)?,
                None => Some(Growth::from_nothing(records)),
            };
            let Some(nodes) = growth else { return Ok(None) };
            merge::add_up_usage(&mut detail, (&nodes.grown.digest, &nodes.records), &snapshots);
            merged.push(Merged { detail, nodes, snapshots, continues: continued.map(|(place, ..)| place) });
        }
        Ok(Some(merged))
    }

    fn write(&mut self, mut stored_job: StoredJob, merged: Vec<Merged>) -> Result<Changes> {
        let mut changes = Changes {
            added: merged.len().saturating_sub(stored_job.runs.len()) as u64,
            ..Changes::default()
        };
        let mut unused = vec![true; stored_job.runs.len()];
        for (place, Merged { detail, nodes, snapshots, continues }) in
            predecessors(&stored_job.runs, &merged).into_iter().zip(merged)
        {
            place.into_iter().for_each(|place| unused[place] = false);
            let known = place.map(|place| &stored_job.runs[place]);
            let id = known.map_or_else(|| self.new_id(), |known| known.id);
            let nodes_changed = self.write_node_records(id, &nodes.records, &mut stored_job.node_rows)?
                | self.write_node_records(id, &snapshots, &mut stored_job.node_rows)?;
            if continues.is_none() && known.is_some_and(|known| known.row.digest.is_some()) {
                self.forget_step_spans(id)?;
            }
            self.write_step_spans(id, &nodes)?;

            let looks_alike = |known: &Known| {
                known.run.as_ref() == Some(&detail.run)
                    && merge::reported(&known.evidence.jobs) == merge::reported(&detail.job_records)
            };
            let was =
                known.and_then(|known| known.run.as_ref()).filter(|was| was.submit == detail.run.submit);
            if let Some(differences) = was.and_then(|was| corrections::differences(was, &detail.run)) {
                changes.corrected.push(format!("job {}: {differences}", detail.run.id));
            }
            let is_updated = known.is_some_and(|known| nodes_changed || !looks_alike(known));
            let is_same = |known: &&Known| {
                known
                    .evidence
                    .jobs
                    .iter()
                    .any(|old| detail.job_records.iter().any(|new| is_same_run(old, new)))
            };
            let inherited = known
                .filter(|known| known.evidence.inherited.is_some())
                .filter(is_same)
                .and_then(|known| known.evidence.inherited);
            let association = self.associations.id_of(&self.transaction, &detail.run.association)?;
            let (mut row, run) =
                EncodedRun::new(detail, nodes.grown.digest.records + snapshots.len() as u64, inherited)
                    .into_row(association);
            row.digest = (nodes.grown.digest.records > FEW).then(|| nodes.grown.encode());
            if known.is_none_or(|known| known.row != row) {
                self.write_run(id, known.is_none(), &row, run)?;
                changes.updated += u64::from(is_updated);
            } else if known.is_some_and(|known| known.run.is_none()) {
                self.list_if_unfinished(id, false, &row, &run)?;
            }
        }
        for (known, _) in stored_job.runs.iter().zip(unused).filter(|(_, is_unused)| *is_unused) {
            self.delete_run(known.id)?;
            changes.updated += 1;
        }
        for id in stored_job.node_rows.into_values().map(|row| row.id).chain(stored_job.useless_rows) {
            self.transaction.prepare_cached("DELETE FROM node_records WHERE id = ?1")?.execute([id])?;
        }
        stored_job.damaged.iter().try_for_each(|(what, bytes)| self.set_aside(what, bytes)).map(|()| changes)
    }

    pub(crate) fn set_aside(&self, what: &str, bytes: &[u8]) -> Result<()> {
        let sql = "INSERT INTO set_aside (found, what, bytes) VALUES (?1, ?2, ?3)";
        Ok(self.transaction.execute(sql, (Timestamp::now().0, what, bytes)).map(drop)?)
    }

    /// Takes the rows that it keeps out of `rows`, and says whether anything changed.
    fn write_node_records(
        &self,
        run: i64,
        records: &[NodeRecord],
        rows: &mut FxHashMap<NodeKey, NodeRow>,
    ) -> Result<bool> {
        let mut has_changed = false;
        for record in records {
            let (bytes, row) = (encode_node(record), rows.remove(&owned_key(record)));
            if row.as_ref().is_none_or(|row| (row.run, row.checksum) != (run, Some(blob::checksum(&bytes)))) {
                let mut replace = self
                    .transaction
                    .prepare_cached("REPLACE INTO node_records VALUES (?1, ?2, ?3, ?4, ?5)")?;
                let live = record.is_snapshot().then_some(1);
                replace.execute((row.map(|row| row.id), run, record.step.number(), bytes, live))?;
                has_changed = true;
            }
        }
        Ok(has_changed)
    }
}

/// The new records that a later or a fuller one of their run contradicts.
fn outdated(new: &[Record], merged: &[Merged]) -> Examples {
    let mut outdated = Examples::default();
    for RunDetail { run, job_records, .. } in merged.iter().map(|merged| &merged.detail) {
        // The plugin and slurmdbd differ in small ways that are nobody's correction.
        let has_several = job_records.iter().filter(|record| record.provenance.is_some()).count() > 1;
        let may_be_overruled = |record: &&JobRecord| {
            job_records.len() > 1
                && record.provenance.is_some_and(|it| has_several || it.end_may_be_cut.is_some())
        };
        let is_new = |record: &&JobRecord| {
            new.iter().any(|new| matches!(new, Record::Job(new) if is_repeated_by(record, new)))
        };
        // Another store brings a correction together with what it corrects.
        let has_all = || job_records.iter().all(|record| is_new(&record));
        let mut earlier = job_records.iter().filter(may_be_overruled).filter(|it| is_new(it) && !has_all());
        if let Some(differences) =
            earlier.find_map(|record| corrections::differences(&merge::alone(record.clone()).run, run))
        {
            outdated.push(format!("job {}: {differences}", run.id));
        }
    }
    outdated
}

fn is_repeated_by(stored: &JobRecord, new: &JobRecord) -> bool {
    new.said_ms() <= stored.said_ms()
        && (new.submit, &new.association, &new.outcome)
            == (stored.submit, &stored.association, &stored.outcome)
}

fn is_same_run(a: &JobRecord, b: &JobRecord) -> bool {
    let is_erased = |record: &JobRecord| record.association.user.as_deref().is_some_and(is_pseudonym);
    (&a.id, a.submit, &a.association.cluster) == (&b.id, b.submit, &b.association.cluster)
        && (a.association == b.association || is_erased(a) != is_erased(b))
        && (a.submit.is_some() || (a.outcome.start, a.outcome.end) == (b.outcome.start, b.outcome.end))
}

/// For each merged run, the known one whose row it takes. A run that stays as it is keeps its own, and is not written.
fn predecessors(known: &[Known], merged: &[Merged]) -> Vec<Option<usize>> {
    let name = |jobs: &[JobRecord]| {
        let JobRecord { submit, association, outcome, .. } = jobs.first()?;
        let times = submit.is_none().then_some((outcome.start, outcome.end, outcome.elapsed));
        Some((*submit, times, association.cluster.clone(), association.uid, association.user.clone()))
    };
    let mut free = FxHashMap::<_, VecDeque<usize>>::default();
    for (place, known) in known.iter().enumerate().filter(|(_, known)| known.many_steps.is_none()) {
        free.entry(name(&known.evidence.jobs)).or_default().push_back(place);
    }
    let own =
        |run: &Merged| run.continues.or_else(|| free.get_mut(&name(&run.detail.job_records))?.pop_front());
    let places: Vec<_> = merged.iter().map(own).collect();
    let mut others = Vec::from_iter(free.into_values().flatten());
    others.sort_unstable();
    let mut others = others.into_iter();
    places.into_iter().map(|place| place.or_else(|| others.next())).collect()
}
