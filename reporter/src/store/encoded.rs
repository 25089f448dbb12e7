//! A run in the form in which it is stored. Making it needs no database, so another thread can.

use std::sync::Arc;

use anyhow::Result;
use sledger_record::{Association, JobId, JobRecord, Record, Timestamp};

use super::rows;
use crate::{
    merge::merge,
    model::{run::Run, sums::Sums},
};

pub struct EncodedRun {
    pub(super) id: JobId,
    pub(super) association: Arc<Association>,
    /// These two are 0 when no time is known.
    pub(super) first_seen: i64,
    pub(super) active_until: i64,
    pub(super) credited_span: Option<(Timestamp, Timestamp)>,
    pub(super) summary: Vec<u8>,
    pub(super) job_records: Vec<u8>,
    pub(super) sums: Sums,
}

impl EncodedRun {
    pub(super) fn new(run: &Run, job_records: Vec<JobRecord>) -> Self {
        Self {
            id: run.id.clone(),
            association: Arc::clone(&run.association),
            first_seen: run.first_seen().map_or(0, |first| first.0),
            active_until: run.active_until().map_or(0, |until| until.0),
            credited_span: run.credited_span(),
            summary: rows::encode(run),
            job_records: rows::encode_job_records(job_records, run),
            sums: Sums::of(run),
        }
    }

    /// The run that the record makes if nothing else is known of its job, as is usual in an import.
    pub fn alone(record: JobRecord) -> Self {
        let only = merge([record.into()]).pop().expect("a job's record makes a run");
        Self::new(&only.run, only.job_records)
    }

    pub(super) fn records(&self) -> Result<Vec<Record>> {
        let run = Run { association: Arc::clone(&self.association), ..minicbor::decode(&self.summary)? };
        let records = rows::decode_job_records(&self.job_records, &run)?;
        Ok(records.into_iter().map(Record::Job).collect())
    }
}
