//! Migrates a store of format 1: copies its evidence, and rebuilds the rest.
//!
//! There, `runs.summary` held the merged run, and `evidence.job_records` left out what that had too.

use std::sync::Arc;

use anyhow::Result;
use minicbor::Decode;
use rusqlite::{Connection, Transaction};
use sledger_model::run::{Mark, Run};
use sledger_record::{JobRecord, NodeRecord, State, StepRecord, Usage, Witness};
use sledger_site::progress::Progress;

use super::{
    Batch,
    blob::{self, Damaged},
    evidence::{Evidence, encode_node, trade},
    rebuild::Place,
    rows::{self, JobKey, RunRow},
};

/// It comes before the new tables are made.
pub const MAKE_ROOM: &str = "
    DROP INDEX runs_by_job; DROP INDEX runs_by_raw; DROP INDEX runs_by_association; DROP INDEX loose_runs;
    DROP INDEX node_records_by_run; DROP TABLE monthly_sums;
    ALTER TABLE runs RENAME TO runs_1; ALTER TABLE node_records RENAME TO node_records_1";

#[derive(Decode)]
#[cbor(flat)]
#[allow(clippy::large_enum_variant, reason = "most records are the larger kind")]
enum Stored {
    #[n(0)]
    AsSummary(#[n(0)] Witness, #[n(1)] Usage, #[n(2)] Vec<StepRecord>),
    #[n(1)]
    Whole(#[n(0)] Box<JobRecord>),
}

pub fn migrate(transaction: Transaction) -> Result<()> {
    let mut batch = Batch::within(transaction)?;
    copy_runs(&mut batch)?;
    copy_node_records(&batch)?;
    batch.transaction.execute_batch("DROP TABLE runs_1; DROP TABLE evidence; DROP TABLE node_records_1")?;
    let (mut batch, mut place) = (Batch::within(batch.transaction)?, Place::default());
    let mut progress = Progress::new("upgrading the store");
    while !batch.rebuild_next(&mut place)? {
        place.show(&batch.transaction, &mut progress)?;
    }
    batch.make_changed_chunks()?;
    batch.commit().map(drop)
}

/// Runs come in the order of their submission, and are numbered anew in it.
fn copy_runs(batch: &mut Batch) -> Result<()> {
    let connection: &Connection = &batch.transaction;
    connection.execute_batch("CREATE TEMP TABLE new_ids (old INTEGER PRIMARY KEY, new INTEGER NOT NULL)")?;
    let mut select = connection.prepare(
        "SELECT id, association, lead, summary, job_records FROM runs_1 LEFT JOIN evidence ON run = id
         ORDER BY first_seen, lead, member, id",
    )?;
    let (mut found, mut id) = (select.query([])?, 0);
    while let Some(old) = found.next()? {
        let (association, summary, records) = (old.get(1)?, blob::bytes(old, 3), blob::bytes(old, 4));
        let read = batch.associations.get(connection, association).and_then(|association| {
            let run = Run { association: Arc::clone(association), ..blob::decode(summary)? };
            Ok((job_records(records, &run)?, run))
        });
        let (jobs, run) = match read {
            Err(error) if error.is::<Damaged>() => {
                let what = format!("Slurm's record of job {}", old.get::<_, i64>(2)?);
                batch.set_aside(&what, &[summary, records].concat())?;
                continue;
            }
            read => read?,
        };
        let (job, reach) = (JobKey::from(&run.id), rows::reach_of(&run, &jobs));
        let has_lost_its_past = rows::depends_on_earlier_runs(&run)
            && rows::ids_by_job(connection, (job.lead, job.member), i64::MIN)?.is_empty()
            && (run.attempt > 0 || run.state() != Some(State::Resizing));
        let inherited = has_lost_its_past
            .then_some((run.attempt, run.marks.has(Mark::Resized)))
            .filter(|_| !jobs.is_empty());
        let records = blob::sealed(
            Evidence { jobs, profiles: run.io_profiles, inherited }.encode(&run.association),
            association,
        );
        id += 1;
        RunRow { association, job, reach, summary: None, records, digest: None }
            .write(connection, id, true)?;
        if run.marks.has(Mark::FromNodes) {
            connection
                .prepare_cached("INSERT INTO new_ids VALUES (?1, ?2)")?
                .execute((old.get::<_, i64>(0)?, id))?;
        }
    }
    Ok(())
}

/// Those of a run that was set aside belong to none, until the rebuild adopts them.
fn copy_node_records(batch: &Batch) -> Result<()> {
    let connection: &Connection = &batch.transaction;
    let mut select = connection
        .prepare("SELECT coalesce(new, 0), record FROM node_records_1 LEFT JOIN new_ids ON old = run")?;
    let mut found = select.query([])?;
    while let Some(old) = found.next()? {
        match blob::decode::<NodeRecord>(blob::bytes(old, 1)) {
            Ok(node) => {
                let mut insert = connection
                    .prepare_cached("INSERT INTO node_records (run, step, record) VALUES (?1, ?2, ?3)")?;
                insert.execute((old.get::<_, i64>(0)?, node.step.number(), encode_node(&node)))?;
            }
            Err(Damaged) => batch.set_aside("a node's record of an unknown job", blob::bytes(old, 1))?,
        }
    }
    Ok(())
}

fn job_records(bytes: &[u8], run: &Run) -> Result<Vec<JobRecord>, Damaged> {
    let record = |stored| match stored {
        Stored::Whole(record) => *record,
        Stored::AsSummary(witness, usage, mut steps) => {
            for step in &mut steps {
                trade(&mut step.start, &run.outcome.start);
                trade(&mut step.elapsed, &run.outcome.elapsed);
                trade(&mut step.node_list, &run.outcome.node_list);
            }
            let (id, request, outcome) = (run.id.clone(), run.request.clone(), run.outcome.clone());
            let association = (*run.association).clone();
            JobRecord {
                witness,
                id,
                submit: run.submit,
                association,
                request,
                outcome,
                usage,
                steps,
                seen: None,
                steps_left_out: None,
                provenance: None,
                original: None,
            }
        }
    };
    Ok(blob::decode::<Vec<Stored>>(bytes)?.into_iter().map(record).collect())
}
