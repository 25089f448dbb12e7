//! A run in the form in which it is stored. Making it needs no database, so another thread can.

use anyhow::Result;
use sledger_record::{JobRecord, Record};

use super::rows;
use crate::{merge::merge, run::Run, sums::Sums};

pub struct EncodedRun {
    pub(super) run: Run,
    pub(super) summary: Vec<u8>,
    pub(super) job_records: Vec<u8>,
    pub(super) sums: Sums,
}

impl EncodedRun {
    pub(super) fn new(run: Run, job_records: Vec<JobRecord>) -> Self {
        let job_records = rows::encode_job_records(job_records, &run);
        Self { summary: rows::encode(&run), job_records, sums: Sums::of(&run), run }
    }

    /// The run that the record makes if nothing else is known of its job, as is usual in an import.
    pub fn alone(record: JobRecord) -> Self {
        let only = merge([record.into()]).pop().expect("a job's record makes a run");
        Self::new(only.run, only.job_records)
    }

    pub(super) fn records(&self) -> Result<Vec<Record>> {
        let records = rows::decode_job_records(&self.job_records, &self.run)?;
        Ok(records.into_iter().map(Record::Job).collect())
    }
}
