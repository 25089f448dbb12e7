//! How a run and its evidence lie in the tables.

use std::sync::Arc;

use anyhow::{Context, Result};
use minicbor::{Decode, Encode};
use rusqlite::{Connection, Row};
use sledger_record::{JobId, JobRecord, NodeRecord, StepRecord, Usage, Witness};

use super::associations::Associations;
use crate::model::run::{Mark, Run};

/// The primary key of `runs`, which is also the order of every report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub first_seen: i64,
    pub lead: u32,
    pub member: i64,
    pub id: i64,
}

const DAMAGED: &str = "the store is damaged; run `sledger doctor`";

pub const KEY: &str = "first_seen, lead, member, id";

/// The `member` of a job that is no single task or component.
pub const WHOLE: i64 = -1;

pub fn member(id: &JobId) -> i64 {
    id.member().map_or(WHOLE, i64::from)
}

impl Key {
    /// From a row that starts with the columns of `KEY`.
    pub fn read(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self { first_seen: row.get(0)?, lead: row.get(1)?, member: row.get(2)?, id: row.get(3)? })
    }

    pub fn params(self) -> (i64, u32, i64, i64) {
        (self.first_seen, self.lead, self.member, self.id)
    }
}

pub fn encode(value: &impl Encode<()>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(256);
    minicbor::encode(value, &mut bytes).expect("writing to a vector cannot fail");
    bytes
}

pub fn decode<T: for<'a> Decode<'a, ()>>(row: &Row, column: usize) -> Result<T> {
    minicbor::decode(row.get_ref(column)?.as_blob()?).context(DAMAGED)
}

/// A job record in the `evidence` table.
#[derive(Encode, Decode)]
#[cbor(flat)]
#[allow(clippy::large_enum_variant, reason = "most records are the larger kind")]
enum Stored {
    /// Most runs have one record, and all but this of it is in the run's summary already.
    #[n(0)]
    AsSummary(#[n(0)] Witness, #[n(1)] Usage, #[n(2)] Vec<StepRecord>),
    #[n(1)]
    Whole(#[n(0)] Box<JobRecord>),
}

/// Most steps start with their run, last as long, and have its nodes. In those fields the run's value and
/// "unknown" trade places, which saves a tenth of the store. Doing it twice gives the steps back.
fn relative_to(run: &Run, mut steps: Vec<StepRecord>) -> Vec<StepRecord> {
    fn trade<T: Clone + PartialEq>(own: &mut Option<T>, of_run: &Option<T>) {
        match own {
            None => own.clone_from(of_run),
            _ if own == of_run => *own = None,
            Some(_) => {}
        }
    }
    for step in &mut steps {
        trade(&mut step.start, &run.outcome.start);
        trade(&mut step.elapsed, &run.outcome.elapsed);
        trade(&mut step.node_list, &run.outcome.node_list);
    }
    steps
}

pub fn encode_job_records(records: Vec<JobRecord>, run: &Run) -> Vec<u8> {
    let stored = records.into_iter().map(|record| {
        let JobRecord { id, submit, association, request, outcome, .. } = &record;
        if (id, submit, association, request, outcome)
            == (&run.id, &run.submit, &run.association, &run.request, &run.outcome)
        {
            Stored::AsSummary(record.witness, record.usage, relative_to(run, record.steps))
        } else {
            Stored::Whole(Box::new(record))
        }
    });
    encode(&stored.collect::<Vec<_>>())
}

pub fn job_records(connection: &Connection, id: i64, run: &Run) -> Result<Vec<JobRecord>> {
    let mut select = connection.prepare_cached("SELECT job_records FROM evidence WHERE run = ?1")?;
    select.query_row([id], |row| Ok(decode_job_records(row.get_ref(0)?.as_blob()?, run)))?
}

pub fn decode_job_records(encoded: &[u8], run: &Run) -> Result<Vec<JobRecord>> {
    let stored: Vec<Stored> = minicbor::decode(encoded).context(DAMAGED)?;
    let records = stored.into_iter().map(|stored| match stored {
        Stored::Whole(record) => *record,
        Stored::AsSummary(witness, usage, steps) => JobRecord {
            witness,
            id: run.id.clone(),
            submit: run.submit,
            association: (*run.association).clone(),
            request: run.request.clone(),
            outcome: run.outcome.clone(),
            usage,
            steps: relative_to(run, steps),
        },
    });
    Ok(records.collect())
}

/// A run's node records in the order of their start, each with its row id.
pub fn node_records(connection: &Connection, id: i64, run: &Run) -> Result<Vec<(NodeRecord, i64)>> {
    if !run.marks.has(Mark::FromNodes) {
        return Ok(Vec::new());
    }
    let mut select = connection.prepare_cached("SELECT record, id FROM node_records WHERE run = ?1")?;
    let mut records: Vec<(NodeRecord, i64)> =
        select.query_and_then([id], |row| Ok((decode(row, 0)?, row.get(1)?)))?.collect::<Result<_>>()?;
    records.sort_by(|(a, _), (b, _)| (a.start_ms, a.step, &a.node).cmp(&(b.start_ms, b.step, &b.node)));
    Ok(records)
}

pub fn run(connection: &Connection, key: Key, associations: &mut Associations) -> Result<Run> {
    let mut select = connection.prepare_cached(
        "SELECT association, summary FROM runs WHERE first_seen = ?1 AND lead = ?2 AND member = ?3 AND id = ?4",
    )?;
    let (association, run) = select.query_row(key.params(), |row| Ok((row.get(0)?, decode(row, 1))))?;
    Ok(Run { association: Arc::clone(associations.get(connection, association)?), ..run? })
}

/// The highest id of any run.
pub fn last_id(connection: &Connection) -> rusqlite::Result<i64> {
    connection.query_row("SELECT coalesce(max(run), 0) FROM evidence", [], |row| row.get(0))
}

/// The runs with this lead, and a member in `members`.
pub fn keys_by_job(
    connection: &Connection,
    lead: u32,
    members: (i64, i64),
    keys: &mut Vec<Key>,
) -> Result<()> {
    let mut select = connection.prepare_cached(
        "SELECT first_seen, lead, member, id FROM runs INDEXED BY runs_by_job WHERE lead = ?1 AND member BETWEEN ?2 AND ?3",
    )?;
    for key in select.query_map((lead, members.0, members.1), Key::read)? {
        keys.push(key?);
    }
    Ok(())
}

/// The array tasks and components whose own job id is `raw`.
pub fn keys_by_raw(connection: &Connection, raw: u32, keys: &mut Vec<Key>) -> Result<()> {
    let mut select = connection.prepare_cached(
        "SELECT first_seen, lead, member, id FROM runs INDEXED BY runs_by_raw WHERE raw = ?1",
    )?;
    for key in select.query_map([raw], Key::read)? {
        keys.push(key?);
    }
    Ok(())
}
