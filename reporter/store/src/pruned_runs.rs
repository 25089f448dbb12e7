//! What is left of pruned runs: the few columns that totals are made of, in chunks with numbers below 0.
//!
//! Sums by day would not do. They could not be cut in another zone, priced from noon on, or told from a run that is
//! imported again.

use std::{
    collections::BTreeSet,
    mem,
    sync::{Arc, LazyLock},
};

use anyhow::Result;
use minicbor::{Decode, Encode, bytes::ByteVec};
use rusqlite::Connection;
use rustc_hash::FxHashMap;
use sledger_columns::{Cells, Chunk, ColumnId, KeptRun, packing};
use sledger_model::{
    condition::Condition,
    fact::Pruned,
    fields::inner::*,
    grouping::{Grouping, Split},
    merge::forgotten::Forgotten,
    query::Filter,
};
use sledger_record::{Association, JobId, JobRecord, Outcome, Part, Provenance, Seconds, Text, Timestamp};

use super::{
    Batch, Store,
    associations::Catalog,
    blob::Damaged,
    chunks::{self, Chunks, Outline},
    rows,
    twins::Identity,
};

#[rustfmt::skip]
const KEPT: &[&str] = &[
    ASSOCIATION, LEAD, MEMBER, "job_id_raw", SAID, TRAITS, UNSUMMED, "state", "reservation", "wckey",
    FIRST_SEEN, LAST_SEEN, ACTIVE_UNTIL, RAN_FROM, CREDITED_FROM, CREDITED_UNTIL, "submit", "start", "end",
    "elapsed_s", "wait_s", "queued_s", WAIT_CLASS,
    "nodes", "node_list", "cpus", "req_cpus", "mem_bytes", "req_mem_bytes", "billing",
    "gpus", "gpu_share", "gpu_type", GPU_MIX, "shards",
    "cpu_used_s", NODE_CPU, "peak_mem_bytes", "gpu_utilization", "energy_j", "cpu_energy_j", "gpu_energy_j",
];

pub static COLUMNS: LazyLock<Vec<ColumnId>> =
    LazyLock::new(|| KEPT.iter().map(|name| ColumnId::named(name).expect("a column")).collect());

fn is_kept(name: &str) -> bool {
    KEPT.contains(&name) || name == SIZE_CLASS || ColumnId::named(name).is_ok_and(ColumnId::is_of_association)
}

/// It lets through at least the same runs.
pub fn without_what_is_gone(filter: &Filter) -> Filter {
    let can_tell = |it: &&Condition| it.fields().all(|name| is_kept(name));
    let conditions = filter.conditions.iter().filter(can_tell).cloned().collect();
    Filter { jobs: BTreeSet::new(), names: Vec::new(), search: None, conditions, ..filter.clone() }
}

/// Whether enough is left of them for this question.
pub fn serve(filter: &Filter, Grouping { splits, whole_at, measures, .. }: &Grouping) -> bool {
    let of_splits =
        splits.iter().filter_map(|split| if let Split::Field(name) = split { Some(name) } else { None });
    of_splits.chain(whole_at).chain(measures.iter().map(|it| &it.field)).all(|name| is_kept(name))
        && without_what_is_gone(filter) == *filter
}

/// One chunk of them, on its way to another store.
#[derive(Encode, Decode)]
pub struct PrunedRuns {
    /// By the ids that the columns have.
    #[n(0)]
    associations: FxHashMap<i64, Association>,
    #[n(1)]
    columns: FxHashMap<Text, ByteVec>,
}

impl PrunedRuns {
    /// Its association column has the ids of `associations`.
    fn chunk(&self) -> Result<Chunk<'_>> {
        let unpack = |name: &str| {
            self.columns.get(name).map(|packed| packing::unpack(packed).ok_or(Damaged)).transpose()
        };
        let runs = unpack(ASSOCIATION)?.ok_or(Damaged)?.numbers.len();
        Ok(Chunk::new(runs, move |column, _| {
            Ok(unpack(column.name())?.unwrap_or_else(|| Cells::unknown(runs)))
        }))
    }

    /// As [`as_record`] gives them.
    pub fn records(&self) -> Result<Vec<JobRecord>> {
        let chunk = self.chunk()?;
        let record = |(row, id)| as_record(&chunk, row, self.associations.get(id).ok_or(Damaged)?);
        (0..).zip(chunk.numbers(ColumnId::named(ASSOCIATION)?)?).map(record).collect()
    }
}

/// Which job it was, whose, when it ran and how it ended. A heterogeneous job's component passes for a task.
pub fn as_record(chunk: &Chunk, row: u32, association: &Association) -> Result<JobRecord> {
    let cells = |name| chunk.cells(ColumnId::named(name)?);
    let number = |name| anyhow::Ok(cells(name)?.number(row));
    let id = |name| anyhow::Ok(number(name)?.and_then(|number| u32::try_from(number).ok()));
    let (lead, index) = (id(LEAD)?.unwrap_or(0), id(MEMBER)?);
    let task = JobId { raw: id("job_id_raw")?, part: Some(Part::Task { array: lead, index }) };
    Ok(JobRecord {
        id: if index.is_some() { task } else { JobId::plain(lead) },
        submit: number("submit")?.map(Timestamp),
        association: association.clone(),
        outcome: Outcome {
            state: cells("state")?.text(row).and_then(|state| state.parse().ok()),
            start: number("start")?.map(Timestamp),
            end: number("end")?.map(Timestamp),
            elapsed: number("elapsed_s")?.map(|seconds| Seconds(seconds.unsigned_abs())),
            ..Outcome::default()
        },
        provenance: number(SAID)?.map(|said_ms| Provenance { said_ms, ..Provenance::default() }),
        ..JobRecord::default()
    })
}

/// Visits those that pass `test`, as they are stored. Gives the numbers of those in which damage was met.
pub fn each_chunk(
    connection: &Connection,
    test: impl Fn(&Outline) -> bool,
    mut visit: impl FnMut(i64, Chunk) -> Result<()>,
) -> Result<Vec<i64>> {
    let all = Chunks::read(connection, 0)?;
    let mut damaged = all.damaged.clone();
    for outline in all.outlines.iter().filter(|outline| test(outline)) {
        let directory = all.directory(connection, outline)?.ok_or(Damaged.into());
        match directory.and_then(|directory| visit(outline.chunk, directory.open(connection))) {
            Err(error) if error.is::<Damaged>() => damaged.push(outline.chunk),
            visited => visited?,
        }
    }
    Ok(damaged)
}

fn read_whole(chunk: &Chunk, catalog: &Catalog) -> Result<()> {
    chunk.numbers(ColumnId::named(ASSOCIATION)?)?.iter().try_for_each(|id| catalog.get(*id).map(drop))?;
    COLUMNS.iter().try_for_each(|column| chunk.cells(*column).map(drop))
}

pub fn count_faults(connection: &Connection) -> Result<u64> {
    let (catalog, mut faults) = (Catalog::read(connection)?, 0);
    let check = |number, chunk: Chunk| {
        read_whole(&chunk, &catalog)?;
        faults += u64::from(!chunks::is_indexed(connection, number, &chunk)?);
        Ok(())
    };
    Ok(each_chunk(connection, |_| true, check)?.len() as u64 + faults)
}

/// The ids of those that they have.
pub fn associations_as_json(connection: &Connection) -> Result<String> {
    let mut ids = BTreeSet::<i64>::new();
    each_chunk(
        connection,
        |_| true,
        |_, chunk| chunk.numbers(ColumnId::named(ASSOCIATION)?).map(|own| ids.extend(own)),
    )?;
    Ok(serde_json::to_string(&ids)?)
}

impl Store {
    /// Says whether all could be read.
    pub fn each_pruned(&self, mut visit: impl FnMut(PrunedRuns) -> Result<()>) -> Result<bool> {
        let (_snapshot, catalog) =
            (self.connection.unchecked_transaction()?, Catalog::read(&self.connection)?);
        let damaged = each_chunk(
            &self.connection,
            |_| true,
            |_, chunk| {
                let ids = BTreeSet::from_iter(chunk.numbers(ColumnId::named(ASSOCIATION)?)?.iter().copied());
                let associations =
                    ids.into_iter().map(|id| Ok((id, catalog.get(id)?.clone()))).collect::<Result<_>>()?;
                let pack = |column: &ColumnId| {
                    Ok((column.name().into(), packing::pack(chunk.cells(*column)?).into()))
                };
                visit(PrunedRuns { associations, columns: COLUMNS.iter().map(pack).collect::<Result<_>>()? })
            },
        )?;
        Ok(damaged.is_empty())
    }
}

impl Batch<'_> {
    /// Of at most a chunk's worth of runs, which are being pruned.
    pub(super) fn keep_totals_of(&mut self, runs: &[KeptRun]) -> Result<()> {
        self.add_pruned_chunk(&Chunk::of(runs))
    }

    fn add_pruned_chunk(&mut self, chunk: &Chunk) -> Result<()> {
        let sql = "SELECT coalesce(min(chunk), 0) - 1 FROM chunks WHERE chunk < 0";
        self.changed_days.add_chunk(chunk)?;
        chunks::write(&self.transaction, rows::numbers(&self.transaction, sql, [])?[0], chunk, &COLUMNS)
    }

    /// Of each and its twin here, only one stays.
    pub fn add_pruned(&mut self, pruned: PrunedRuns) -> Result<()> {
        self.write_new_runs()?;
        let (chunk, column) = (pruned.chunk()?, ColumnId::named(ASSOCIATION)?);
        let mut ids = chunk.cells(column)?.clone();
        for id in &mut ids.numbers {
            let association = Arc::new(pruned.associations.get(id).ok_or(Damaged)?.clone());
            *id = self.associations.id_of(&self.transaction, &association)?;
        }
        let chunk = chunk.with_column(column, ids);
        let identities = Identity::of_rows(&chunk, &*Catalog::read(&self.transaction)?)?;
        let outdated = self.replace_pruned_twins(&identities)?;
        for Identity { job, .. } in identities {
            self.returned.ids.extend(self.known_ids.runs_of(&self.transaction, job, i64::MIN)?);
        }
        let rows = chunk.all_rows().into_iter().filter(|row| !outdated.contains(&(*row as usize))).collect();
        self.add_pruned_chunk(&chunk.with_rows(rows))?;
        // The other store may not have forgotten whom this one has.
        let forgotten = Forgotten::new(self.forgotten.borrow().people().to_vec());
        if !forgotten.people().is_empty() && self.forget_in_pruned_runs(&forgotten)? > 0 {
            super::associations::delete_unused(&self.transaction)?;
            self.associations = Default::default();
            self.note_traces()?;
        }
        Ok(())
    }

    /// Visits those whose association passes `test`, each with its first and its last moment.
    pub(super) fn each_pruned_where(
        &self,
        test: impl FnMut(&Association) -> bool,
        mut visit: impl FnMut(&Association, [Option<Timestamp>; 2]),
    ) -> Result<()> {
        let catalog = Catalog::read(&self.transaction)?;
        let wanted = catalog.ids_where(test);
        let of_chunk = |_, chunk: Chunk| {
            let [ids, first, last] =
                [ASSOCIATION, FIRST_SEEN, ACTIVE_UNTIL].map(|name| chunk.cells(ColumnId::named(name)?));
            let times = [first?, last?];
            for (row, id) in (0..).zip(&ids?.numbers).filter(|(_, id)| wanted.contains(*id)) {
                visit(catalog.get(*id)?, times.map(|times| times.number(row).map(Timestamp)));
            }
            Ok(())
        };
        each_chunk(&self.transaction, |_| !wanted.is_empty(), of_chunk).map(drop)
    }

    /// Says how many runs have changed.
    pub(super) fn forget_in_pruned_runs(&mut self, forgotten: &Forgotten) -> Result<u64> {
        self.change_pruned_owners(
            |association| forgotten.may_be(association),
            |job| {
                let erased = forgotten.sort_into_runs([job.clone().into()], |_| None).remove(0).run;
                job.association = (*erased.association).clone();
            },
        )
    }

    /// `change` gets each run that `may_change`, and may set its association and when that was said.
    /// Says how many runs have another association.
    pub fn change_pruned_owners(
        &mut self,
        may_change: impl Fn(&Association) -> bool,
        mut change: impl FnMut(&mut JobRecord),
    ) -> Result<u64> {
        let (connection, catalog) = (&self.transaction, Catalog::read(&self.transaction)?);
        let (suspects, mut changed) = (catalog.ids_where(may_change), 0);
        let (of_ids, of_said) = (ColumnId::named(ASSOCIATION)?, ColumnId::named(SAID)?);
        each_chunk(
            connection,
            |_| !suspects.is_empty(),
            |number, chunk| {
                let (mut ids, mut said, before) =
                    (chunk.cells(of_ids)?.clone(), chunk.cells(of_said)?.clone(), changed);
                for (row, id) in (0..).zip(&mut ids.numbers).filter(|(_, id)| suspects.contains(*id)) {
                    let mut job = as_record(&chunk, row, catalog.get(*id)?)?;
                    change(&mut job);
                    let new = self.associations.id_of(connection, &Arc::new(job.association))?;
                    changed += u64::from(mem::replace(id, new) != new);
                    job.provenance.into_iter().for_each(|it| said.numbers[row as usize] = it.said_ms);
                }
                if changed > before {
                    self.changed_days.add_chunk(&chunk)?;
                    let chunk = chunk.with_column(of_ids, ids).with_column(of_said, said);
                    chunks::write(connection, number, &chunk, &COLUMNS)?;
                }
                Ok(())
            },
        )?;
        Ok(changed)
    }

    /// For a rebuild. Nothing else holds what they do, so the totals lack those that cannot be read.
    pub(super) fn mend_pruned_runs(&mut self) -> Result<()> {
        let connection = &self.transaction;
        chunks::write_layout(connection, &COLUMNS)?;
        let catalog = Catalog::read(connection)?;
        let damaged = each_chunk(
            connection,
            |_| true,
            |number, chunk| {
                read_whole(&chunk, &catalog)?;
                chunks::index(connection, number, chunks::associations_in(&chunk)?)
            },
        )?;
        for number in damaged.into_iter().chain(chunks::without_outline(connection)?) {
            let bytes = chunks::take_out(connection, number)?;
            if number < 0 {
                self.set_aside("the totals of some pruned jobs", &bytes)?;
                self.add_fact(&Pruned::before(Timestamp(self.returned.pruned_before.max(1)), false))?;
            }
        }
        Ok(())
    }
}
