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
    condition::{Condition, Step},
    fact::{Body, Pruned},
    fields::inner::*,
    grouping::{Grouping, Split},
    merge::forgotten::Forgotten,
    query::Filter,
    run::{Mark, Run},
};
use sledger_record::{Association, JobId, JobRecord, Text, Timestamp};

use super::{
    Batch, Store,
    associations::Catalog,
    blob::Damaged,
    chunks::{self, Chunks, Outline},
    rows::{self, JobKey, WHOLE},
};

#[rustfmt::skip]
const KEPT: &[&str] = &[
    ASSOCIATION, LEAD, MEMBER, "job_id_raw", TRAITS, UNSUMMED, "state", "reservation", "wckey",
    FIRST_SEEN, LAST_SEEN, ACTIVE_UNTIL, RAN_FROM, CREDITED_FROM, CREDITED_UNTIL, "submit", "start", "end",
    "elapsed_s", "wait_s", "queued_s", WAIT_CLASS,
    "nodes", "node_list", "cpus", "req_cpus", "mem_bytes", "req_mem_bytes", "billing",
    "gpus", "gpu_share", "gpu_type", GPU_MIX, "shards",
    "cpu_used_s", NODE_CPU, "peak_mem_bytes", "gpu_utilization", "energy_j", "cpu_energy_j", "gpu_energy_j",
];

static COLUMNS: LazyLock<Vec<ColumnId>> =
    LazyLock::new(|| KEPT.iter().map(|name| ColumnId::named(name).expect("a column")).collect());

fn is_kept(name: &str) -> bool {
    KEPT.contains(&name) || name == SIZE_CLASS || ColumnId::named(name).is_ok_and(ColumnId::is_of_association)
}

/// It lets through at least the same runs.
pub fn without_what_is_gone(filter: &Filter) -> Filter {
    let can_tell =
        |it: &&Condition| it.steps.iter().all(|step| !matches!(step, Step::Field(name) if !is_kept(name)));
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

/// What tells a run from all others.
struct Identity {
    cluster: Option<Text>,
    job: JobKey,
    first_seen: i64,
}

impl Identity {
    fn of(run: &Run) -> Option<Self> {
        let job = JobKey { raw: run.id.raw.map(i64::from), ..JobKey::from(&run.id) };
        Some(Self { cluster: run.association.cluster.clone(), job, first_seen: run.first_seen()?.0 })
    }

    fn of_rows(chunk: &Chunk, catalog: &Catalog) -> Result<Vec<Self>> {
        let cells = |name| chunk.cells(ColumnId::named(name)?);
        let (associations, times) = (&cells(ASSOCIATION)?.numbers, &cells(FIRST_SEEN)?.numbers);
        let (leads, members, raws) = (&cells(LEAD)?.numbers, cells(MEMBER)?, cells("job_id_raw")?);
        let of_row = |row: u32| Self {
            cluster: catalog.get(associations[row as usize]).ok().and_then(|it| it.cluster.clone()),
            job: JobKey {
                lead: leads[row as usize],
                member: members.number(row).unwrap_or(WHOLE),
                raw: raws.number(row),
            },
            first_seen: times[row as usize],
        };
        Ok(chunk.all_rows().into_iter().map(of_row).collect())
    }

    fn is(&self, other: &Self) -> bool {
        self.first_seen == other.first_seen
            && self.job.raw.zip(other.job.raw).map_or_else(|| self.job.may_be(other.job), |(a, b)| a == b)
            && self
                .cluster
                .as_ref()
                .zip(other.cluster.as_ref())
                .is_none_or(|(a, b)| a.eq_ignore_ascii_case(b))
    }
}

/// The runs of a batch that may have been pruned before, and must then count only once.
pub struct Returned {
    pruned_before: i64,
    /// Each with its id if it is still running, which is older news than its pruned twin.
    runs: Vec<(Identity, Option<i64>)>,
}

impl Returned {
    pub fn new(connection: &Connection) -> Result<Self> {
        let sql = "SELECT coalesce(max(until), -1 << 63) FROM facts WHERE kind = ?1";
        Ok(Self { pruned_before: rows::numbers(connection, sql, [Pruned::KIND])?[0], runs: Vec::new() })
    }

    pub fn see(&mut self, id: i64, is_new: bool, run: &Run) {
        // A stored run is new to Slurm's word only if the nodes told of it first.
        if run.first_seen().is_some_and(|time| time.0 < self.pruned_before)
            && run.is_from_slurm()
            && (is_new || run.marks.has(Mark::FromNodes))
            && (run.is_running() || !run.goes_on())
        {
            self.runs.extend(Identity::of(run).map(|identity| (identity, run.goes_on().then_some(id))));
        }
    }
}

/// Visits those that pass `test`, as they are stored. Gives the numbers of those in which damage was met.
fn each_chunk(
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

    /// They take the place of their pruned twins, and give way to twins that are whole.
    pub fn add_pruned(&mut self, PrunedRuns { associations, columns }: PrunedRuns) -> Result<()> {
        self.write_new_runs()?;
        let unpack =
            |name: &str| columns.get(name).map(|packed| packing::unpack(packed).ok_or(Damaged)).transpose();
        let mut ids = unpack(ASSOCIATION)?.ok_or(Damaged)?;
        for id in &mut ids.numbers {
            let association = Arc::new(associations.get(id).ok_or(Damaged)?.clone());
            *id = self.associations.id_of(&self.transaction, &association)?;
        }
        let read = |column: ColumnId, chunk: &Chunk| {
            Ok(unpack(column.name())?.unwrap_or_else(|| Cells::unknown(chunk.runs())))
        };
        let chunk = Chunk::new(ids.numbers.len(), read).with_column(ColumnId::named(ASSOCIATION)?, ids);
        let mut rows = Vec::new();
        for (row, identity) in (0..).zip(Identity::of_rows(&chunk, &*Catalog::read(&self.transaction)?)?) {
            self.returned.pruned_before =
                self.returned.pruned_before.max(identity.first_seen.saturating_add(1));
            if !self.has_finished_run(&identity)? {
                rows.push(row);
                self.returned.runs.push((identity, None));
            }
        }
        self.take_back_returned_runs()?;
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

    /// A twin that still runs is older news, and is deleted.
    fn has_finished_run(&mut self, identity: &Identity) -> Result<bool> {
        for id in self.known_ids.runs_of(&self.transaction, identity.job, i64::MIN)? {
            let Some(KeptRun { run, .. }) = rows::row(&self.transaction, id, &mut self.associations)? else {
                continue;
            };
            if run.is_from_slurm() && Identity::of(&run).is_some_and(|own| own.is(identity)) {
                if !run.goes_on() {
                    return Ok(true);
                }
                self.delete_with_node_records(id)?;
            }
        }
        Ok(false)
    }

    /// Deletes the pruned twins of the runs that are back.
    pub(super) fn take_back_returned_runs(&mut self) -> Result<()> {
        let mut runs = mem::take(&mut self.returned.runs);
        if runs.is_empty() {
            return Ok(());
        }
        runs.sort_by_key(|(identity, _)| identity.first_seen);
        let times = Vec::from_iter(runs.iter().map(|(identity, _)| identity.first_seen));
        let from = |time: i64| times.partition_point(|own| *own < time);
        let mut by_number = FxHashMap::<_, Vec<usize>>::default();
        for (place, (Identity { job, first_seen, .. }, _)) in runs.iter().enumerate() {
            job.names().for_each(|name| by_number.entry((*first_seen, name)).or_default().push(place));
        }
        let (connection, catalog) = (&self.transaction, Catalog::read(&self.transaction)?);
        let (mut is_found, mut outdated) = (vec![false; runs.len()], Vec::new());
        let may_have_one =
            |it: &Outline| times.get(from(it.times().0)).is_some_and(|time| *time <= it.times().1);
        each_chunk(connection, may_have_one, |number, chunk| {
            let mut rows = Vec::new();
            for (row, own) in (0..).zip(Identity::of_rows(&chunk, &catalog)?) {
                let mut places =
                    own.job.names().filter_map(|name| by_number.get(&(own.first_seen, name))).flatten();
                let twin = places.find(|place| !is_found[**place] && runs[**place].0.is(&own));
                twin.into_iter().for_each(|place| is_found[*place] = true);
                outdated.extend(twin.and_then(|place| runs[*place].1));
                rows.extend(twin.is_none_or(|place| runs[*place].1.is_some()).then_some(row));
            }
            if rows.len() < chunk.runs() {
                self.changed_days.add_chunk(&chunk)?;
                chunks::write(connection, number, &chunk.with_rows(rows), &COLUMNS)?;
            }
            Ok(())
        })?;
        outdated.into_iter().try_for_each(|id| self.delete_with_node_records(id))
    }

    /// Says how many runs have changed.
    pub(super) fn forget_in_pruned_runs(&mut self, forgotten: &Forgotten) -> Result<u64> {
        let (connection, catalog) = (&self.transaction, Catalog::read(&self.transaction)?);
        let (suspects, column, mut changed) =
            (catalog.ids_where(|it| forgotten.may_be(it)), ColumnId::named(ASSOCIATION)?, 0);
        each_chunk(
            connection,
            |_| !suspects.is_empty(),
            |number, chunk| {
                let (mut ids, before) = (chunk.cells(column)?.clone(), changed);
                for (row, id) in (0..).zip(&mut ids.numbers).filter(|(_, id)| suspects.contains(*id)) {
                    let time =
                        |name| anyhow::Ok(chunk.cells(ColumnId::named(name)?)?.number(row).map(Timestamp));
                    let association = catalog.get(*id)?.clone();
                    let mut job = JobRecord {
                        id: JobId::plain(1),
                        submit: time("submit")?,
                        association,
                        ..JobRecord::default()
                    };
                    (job.outcome.start, job.outcome.end) = (time("start")?, time("end")?);
                    let erased = forgotten.sort_into_runs([job.into()], |_| None).remove(0).run.association;
                    let new = self.associations.id_of(connection, &erased)?;
                    changed += u64::from(mem::replace(id, new) != new);
                }
                if changed > before {
                    self.changed_days.add_chunk(&chunk)?;
                    chunks::write(connection, number, &chunk.with_column(column, ids), &COLUMNS)?;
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
                chunks::index(connection, number, &chunk)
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
