//! A pruned run that comes again must count once. The newcomer takes its place, unless it is older news.

use std::{collections::BTreeSet, hash::BuildHasher, mem};

use anyhow::Result;
use rusqlite::Connection;
use rustc_hash::{FxBuildHasher, FxHashMap};
use sledger_columns::{Chunk, ColumnId, KeptRun};
use sledger_model::{
    fact::{Body, Pruned},
    fields::inner,
    run::{Mark, Run},
};
use sledger_record::Text;

use super::{
    Batch,
    associations::Catalog,
    chunks::{self, Outline},
    pruned_runs::{COLUMNS, each_chunk},
    rows::{self, JobKey, WHOLE},
};

/// What a bill for a run depends on, besides its state and its GPUs.
const CHARGED: [&str; 6] =
    [inner::ASSOCIATION, inner::CREDITED_FROM, inner::ACTIVE_UNTIL, "cpus", "mem_bytes", "billing"];

/// What tells a run from all others, and one account of it from another.
pub struct Identity {
    cluster: Option<Text>,
    pub job: JobKey,
    first_seen: i64,
    goes_on: bool,
    said_ms: Option<i64>,
    /// A hash of its state and of `CHARGED`.
    charged: u64,
}

impl Identity {
    pub fn of_rows(chunk: &Chunk, catalog: &Catalog) -> Result<Vec<Self>> {
        let cells = |name| chunk.cells(ColumnId::named(name)?);
        let (charged, states) =
            (CHARGED.map(cells).into_iter().collect::<Result<Vec<_>>>()?, cells("state")?);
        let (leads, members, raws) =
            (&cells(inner::LEAD)?.numbers, cells(inner::MEMBER)?, cells("job_id_raw")?);
        let (times, said) = (&cells(inner::FIRST_SEEN)?.numbers, cells(inner::SAID)?);
        let of_row = |row: u32| {
            let charged @ [association, _, end, ..]: [i64; 6] =
                std::array::from_fn(|at| charged[at].numbers[row as usize]);
            Self {
                cluster: catalog.get(association).ok().and_then(|it| it.cluster.clone()),
                job: JobKey {
                    lead: leads[row as usize],
                    member: members.number(row).unwrap_or(WHOLE),
                    raw: raws.number(row),
                },
                first_seen: times[row as usize],
                goes_on: end == i64::MAX,
                said_ms: said.number(row),
                charged: FxBuildHasher.hash_one((charged, states.text(row))),
            }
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

    fn outdates(&self, other: &Self) -> bool {
        other.goes_on || (self.said_ms > other.said_ms && self.charged != other.charged)
    }
}

/// The runs of a batch that may have been pruned before.
pub struct Returned {
    pub pruned_before: i64,
    pub ids: BTreeSet<i64>,
}

impl Returned {
    pub fn new(connection: &Connection) -> Result<Self> {
        let sql = "SELECT coalesce(max(until), -1 << 63) FROM facts WHERE kind = ?1";
        Ok(Self { pruned_before: rows::numbers(connection, sql, [Pruned::KIND])?[0], ids: BTreeSet::new() })
    }

    pub fn see(&mut self, id: i64, is_new: bool, run: &Run) {
        let is_old = run.first_seen().is_some_and(|time| time.0 < self.pruned_before);
        // Slurm's word on a stored run is new only if the nodes told of it first.
        self.ids.extend((is_old && (is_new || run.marks.has(Mark::FromNodes))).then_some(id));
    }
}

impl Batch<'_> {
    /// With when Slurm last spoke of it.
    pub(super) fn dated_run(&mut self, id: i64) -> Result<Option<KeptRun>> {
        let Some(row) = rows::RunRow::read(&self.transaction, id)? else { return Ok(None) };
        let association = self.associations.get(&self.transaction, row.association)?;
        let said_ms = row.evidence(association)?.jobs.iter().filter_map(|job| job.said_ms()).max();
        Ok(Some(KeptRun { said_ms, ..row.as_row(id, row.run(association)?) }))
    }

    pub(super) fn take_back_returned_runs(&mut self) -> Result<()> {
        for ids in Vec::from_iter(mem::take(&mut self.returned.ids)).chunks(4 * chunks::RUNS as usize) {
            let mut runs = Vec::new();
            for id in ids {
                // A waiting array has the number of its tasks that were cancelled.
                let counts = |KeptRun { run, .. }: &KeptRun| {
                    run.is_from_slurm() && (run.is_running() || !run.goes_on())
                };
                runs.extend(self.dated_run(*id)?.filter(counts));
            }
            let identities = Identity::of_rows(&Chunk::of(&runs), &*Catalog::read(&self.transaction)?)?;
            for KeptRun { run, id, .. } in
                self.replace_pruned_twins(&identities)?.into_iter().map(|place| &runs[place])
            {
                id.iter().try_for_each(|id| self.delete_with_node_records(*id))?;
                self.count_as_outdated(format!("job {}: it was pruned, and its totals stay", run.id));
            }
        }
        Ok(())
    }

    /// Deletes the pruned twins of these runs. Gives the places of those whose twins outdate them, and stay.
    pub(super) fn replace_pruned_twins(&mut self, runs: &[Identity]) -> Result<BTreeSet<usize>> {
        let (connection, catalog) = (&self.transaction, Catalog::read(&self.transaction)?);
        let mut by_name = FxHashMap::<_, Vec<usize>>::default();
        for (place, Identity { job, first_seen, .. }) in runs.iter().enumerate() {
            job.names().for_each(|name| by_name.entry((*first_seen, name)).or_default().push(place));
        }
        let times = BTreeSet::from_iter(runs.iter().map(|run| run.first_seen));
        let may_have_one =
            |it: &Outline| times.range(it.times().0..).next().is_some_and(|time| *time <= it.times().1);
        let (mut is_found, mut outdated) = (vec![false; runs.len()], BTreeSet::new());
        each_chunk(connection, may_have_one, |number, chunk| {
            let mut staying = Vec::new();
            for (row, own) in (0..).zip(Identity::of_rows(&chunk, &catalog)?) {
                let places =
                    own.job.names().filter_map(|name| by_name.get(&(own.first_seen, name))).flatten();
                let twin = places.copied().find(|place| !is_found[*place] && runs[*place].is(&own));
                twin.into_iter().for_each(|place| is_found[place] = true);
                if twin.is_none_or(|place| own.outdates(&runs[place])) {
                    staying.push(row);
                    outdated.extend(twin);
                }
            }
            if staying.len() < chunk.runs() {
                self.changed_days.add_chunk(&chunk)?;
                chunks::write(connection, number, &chunk.with_rows(staying), &COLUMNS)?;
            }
            Ok(())
        })?;
        Ok(outdated)
    }
}
