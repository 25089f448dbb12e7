//! How a run and its evidence lie in the tables `runs` and `node_records`.

use std::sync::Arc;

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension};
use sledger_columns::KeptRun;
use sledger_model::{
    merge::{self, partial},
    run::{Mark, Run, RunDetail},
};
use sledger_record::{Association, JobId, JobRecord, NodeRecord};

use super::{
    associations::Associations,
    blob::{self, Damaged},
    evidence::{Evidence, decode_node},
    packs::{self, Reading},
};

/// The `member` of a job that is no single task or component.
pub const WHOLE: i64 = -1;

/// With more steps, decoding a record takes so long that its run is stored too.
const QUICK_STEPS: usize = 32;

/// A job id as the indexes have it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct JobKey {
    pub lead: i64,
    pub member: i64,
    /// Only an array task's or a component's.
    pub raw: Option<i64>,
}

impl From<&JobId> for JobKey {
    fn from(id: &JobId) -> Self {
        let raw = id.raw.filter(|_| id.part.is_some()).map(i64::from);
        Self { lead: id.lead().into(), member: id.member().map_or(WHOLE, i64::from), raw }
    }
}

impl JobKey {
    /// The number by which the nodes know it.
    pub fn own_number(self) -> Option<i64> {
        self.raw.or((self.member == WHOLE).then_some(self.lead))
    }

    /// As leads and members: its place in its array, and its own number.
    pub fn names(self) -> impl Iterator<Item = (i64, i64)> {
        let own =
            self.own_number().map(|number| (number, WHOLE)).filter(|own| *own != (self.lead, self.member));
        [(self.lead, self.member)].into_iter().chain(own)
    }

    pub fn may_be(self, other: Self) -> bool {
        self.names().any(|name| other.names().any(|its| its == name))
    }
}

/// As the column `reach` has a time.
pub fn hour_of(time: i64) -> i64 {
    time.div_euclid(3600)
}

pub fn reach_of(run: &Run, records: &[JobRecord]) -> i64 {
    partial::reach(run, records).map_or(i64::MAX, hour_of)
}

/// A run, and its evidence as it is stored. Making it needs no database, so another thread can.
pub struct EncodedRun {
    pub(super) run: Run,
    records: Vec<u8>,
    summary: Option<Vec<u8>>,
    reach: i64,
}

impl EncodedRun {
    pub(super) fn new(detail: RunDetail, node_records: u64, inherited: Option<(u32, bool)>) -> Self {
        let reach = reach_of(&detail.run, &detail.job_records);
        let RunDetail { run, job_records: jobs, .. } = detail;
        let is_quick =
            matches!(&jobs[..], [only] if only.steps.len() <= QUICK_STEPS && only.original.is_none());
        let stands_alone = node_records == 0 && run.io_profiles.is_empty() && !depends_on_earlier_runs(&run);
        // The count makes the checksum change with each record.
        let summary =
            (!is_quick || !stands_alone).then(|| blob::sealed(blob::encode(&(&run, node_records)), 0));
        let records =
            Evidence { jobs, profiles: run.io_profiles.clone(), inherited }.encode(&run.association);
        Self { run, records, summary, reach }
    }

    /// The run that the record makes if nothing else is known of its job, as is usual in an import.
    pub fn alone(record: JobRecord) -> Self {
        Self::new(merge::alone(record), 0, None)
    }

    pub(super) fn job_records(&self) -> Result<Vec<JobRecord>> {
        Ok(Evidence::decode(&self.records, &self.run.association)?.jobs)
    }

    pub(super) fn into_row(self, association: i64) -> (RunRow, Run) {
        let Self { run, records, summary, reach } = self;
        let records = blob::sealed(records, association);
        (RunRow { association, job: JobKey::from(&run.id), reach, summary, records, digest: None }, run)
    }
}

pub fn depends_on_earlier_runs(run: &Run) -> bool {
    run.marks.has(Mark::Resized) || run.attempt != run.request.restarts.unwrap_or(0)
}

/// A row of `runs`, undecoded.
#[derive(Clone, PartialEq)]
pub struct RunRow {
    pub association: i64,
    pub job: JobKey,
    pub reach: i64,
    pub summary: Option<Vec<u8>>,
    pub records: Vec<u8>,
    pub digest: Option<Vec<u8>>,
}

impl RunRow {
    pub fn read(connection: &Connection, id: i64) -> Result<Option<Self>> {
        Self::read_during(connection, id, None)
    }

    /// Within a `reading`, neighbours take less time.
    pub fn read_during(connection: &Connection, id: i64, reading: Option<Reading>) -> Result<Option<Self>> {
        let sql =
            "SELECT association, lead, member, raw, reach, summary, records, digest FROM runs WHERE id = ?1";
        let read = |row: &rusqlite::Row| {
            let number = |column| row.get_ref_unwrap(column).as_i64().ok();
            let [summary, digest] = [5, 7].map(|column| optional(row, column).map(<[u8]>::to_vec));
            let [association, lead, member, reach] = [0, 1, 2, 4].map(|column| number(column).unwrap_or(0));
            let job = JobKey { lead, member, raw: number(3) };
            Ok(Self { association, job, reach, summary, records: blob::bytes(row, 6).to_vec(), digest })
        };
        let mut row = connection.prepare_cached(sql)?.query_row([id], read).optional()?;
        if let Some(row) = row.as_mut().filter(|row| row.records.is_empty()) {
            packs::fill(connection, id, row, reading)?;
        }
        Ok(row)
    }

    pub fn write(&self, connection: &Connection, id: i64, is_new: bool) -> Result<()> {
        let Self { association, job, reach, summary, records, digest } = self;
        // OR FAIL spares SQLite a journal for each statement; after an error the whole batch is dropped anyway.
        let sql = match is_new {
            true => "INSERT OR FAIL INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            false => "REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        };
        let row = (id, association, job.lead, job.member, job.raw, reach, summary, records, digest);
        Ok(connection.prepare_cached(sql)?.execute(row).map(drop)?)
    }

    pub fn evidence(&self, association: &Association) -> Result<Evidence, Damaged> {
        Evidence::decode(blob::unsealed(&self.records, self.association)?, association)
    }

    pub fn run(&self, association: &Arc<Association>) -> Result<Run, Damaged> {
        run_in(self.summary.as_deref(), &self.records, (self.association, association))
    }

    pub fn as_row(&self, id: i64, run: Run) -> KeptRun {
        let fingerprint = Some(fingerprint(self.summary.as_deref(), &self.records));
        KeptRun { run, id: Some(id), association: Some(self.association), fingerprint, said_ms: None }
    }
}

fn optional<'a>(row: &'a rusqlite::Row, column: usize) -> Option<&'a [u8]> {
    (row.get_ref_unwrap(column) != rusqlite::types::ValueRef::Null).then(|| blob::bytes(row, column))
}

fn fingerprint(summary: Option<&[u8]>, records: &[u8]) -> i64 {
    (blob::checksum(records) ^ summary.map_or(0, blob::checksum).rotate_left(16)).into()
}

fn run_in(
    summary: Option<&[u8]>,
    records: &[u8],
    (id, association): (i64, &Arc<Association>),
) -> Result<Run, Damaged> {
    // This checksum also vouches for whose run it is.
    let records = blob::unsealed(records, id)?;
    let run = match summary {
        Some(summary) => {
            let (mut run, _): (Run, u64) = blob::decode(blob::unsealed(summary, 0)?)?;
            // An earlier version may have merged it.
            run.forget_the_impossible();
            run
        }
        None => {
            let [only] = Evidence::decode(records, association)?.jobs.try_into().map_err(|_| Damaged)?;
            merge::alone(only).run
        }
    };
    Ok(Run { association: Arc::clone(association), ..run })
}

/// A row with its association. Decoding it needs no database, so another thread can.
pub struct FetchedRow {
    id: i64,
    row: RunRow,
    association: Arc<Association>,
}

impl FetchedRow {
    pub fn of(
        connection: &Connection,
        (id, row): (i64, RunRow),
        associations: &mut Associations,
    ) -> Result<Self> {
        let association = Arc::clone(associations.get(connection, row.association)?);
        Ok(Self { id, row, association })
    }

    pub fn decode(self) -> Result<KeptRun, Damaged> {
        Ok(self.row.as_row(self.id, self.row.run(&self.association)?))
    }
}

/// `None` if there is no such run.
pub fn row(connection: &Connection, id: i64, associations: &mut Associations) -> Result<Option<KeptRun>> {
    let decode = |row| Ok(FetchedRow::of(connection, (id, row), associations)?.decode()?);
    RunRow::read(connection, id)?.map(decode).transpose()
}

pub fn detail(
    connection: &Connection,
    id: i64,
    associations: &mut Associations,
) -> Result<Option<RunDetail>> {
    RunRow::read(connection, id)?.map(|row| detail_of(connection, (id, row), associations)).transpose()
}

pub fn detail_of(
    connection: &Connection,
    (id, row): (i64, RunRow),
    associations: &mut Associations,
) -> Result<RunDetail> {
    let association = associations.get(connection, row.association)?;
    let mut job_records = row.evidence(association)?.jobs;
    let mut detail = match (&row.summary, job_records.len()) {
        (None, 1) => merge::alone(job_records.remove(0)),
        _ => RunDetail { run: row.run(association)?, job_records, node_records: Vec::new() },
    };
    detail.run.association = Arc::clone(association);
    if detail.run.marks.has(Mark::FromNodes) {
        each_node_record(connection, id, None, |_, bytes| {
            decode_node(bytes).map(|node| detail.node_records.push(node)).map_err(Into::into)
        })?;
        detail.node_records.sort_by(|a: &NodeRecord, b| merge::node_key(a).cmp(&merge::node_key(b)));
    }
    Ok(detail)
}

/// Gives the row's id and its bytes, for all of a run's steps or for one.
pub fn each_node_record(
    connection: &Connection,
    run: i64,
    step: Option<i32>,
    visit: impl FnMut(i64, &[u8]) -> Result<()>,
) -> Result<()> {
    let sql = "SELECT id, record FROM node_records WHERE run = ?1 AND step BETWEEN ?2 AND ?3";
    each_blob(
        connection,
        sql,
        (run, step.map_or(i64::MIN, i64::from), step.map_or(i64::MAX, i64::from)),
        visit,
    )
}

/// Whether a row of `node_records` has this record's step, and knows whether it is a snapshot.
pub fn has_columns_of(connection: &Connection, row: i64, node: &NodeRecord) -> Result<bool> {
    let mut select =
        connection.prepare_cached("SELECT 1 FROM node_records WHERE id = ?1 AND step = ?2 AND live IS ?3")?;
    Ok(select.exists((row, node.step.number(), node.is_snapshot().then_some(1)))?)
}

pub fn each_snapshot(
    connection: &Connection,
    run: i64,
    visit: impl FnMut(i64, &[u8]) -> Result<()>,
) -> Result<()> {
    let sql = "SELECT id, record FROM node_records INDEXED BY snapshots_by_run WHERE run = ?1 AND live";
    each_blob(connection, sql, [run], visit)
}

fn each_blob(
    connection: &Connection,
    sql: &str,
    params: impl rusqlite::Params,
    mut visit: impl FnMut(i64, &[u8]) -> Result<()>,
) -> Result<()> {
    let mut select = connection.prepare_cached(sql)?;
    let mut found = select.query(params)?;
    while let Some(row) = found.next()? {
        visit(row.get(0)?, blob::bytes(row, 1))?;
    }
    Ok(())
}

/// The highest id of any run.
pub fn last_id(connection: &Connection) -> rusqlite::Result<i64> {
    connection.prepare_cached("SELECT coalesce(max(id), 0) FROM runs")?.query_row([], |row| row.get(0))
}

/// The first column of a query's rows.
pub fn numbers(connection: &Connection, sql: &str, params: impl rusqlite::Params) -> Result<Vec<i64>> {
    Ok(connection.prepare_cached(sql)?.query_map(params, |row| row.get(0))?.collect::<Result<_, _>>()?)
}

/// The runs with this lead and member that reach to `hour`.
pub fn ids_by_job(connection: &Connection, (lead, member): (i64, i64), hour: i64) -> Result<Vec<i64>> {
    numbers(
        connection,
        "SELECT id FROM runs WHERE lead = ?1 AND member = ?2 AND reach >= ?3",
        (lead, member, hour),
    )
}

/// The array tasks and components whose own job id is `raw`.
pub fn ids_by_raw(connection: &Connection, raw: i64, hour: i64) -> Result<Vec<i64>> {
    numbers(connection, "SELECT id FROM runs WHERE raw = ?1 AND reach >= ?2", (raw, hour))
}
