//! Puts each step with its job, which sacct prints above it.

use anyhow::Result;
use sledger_record::{Association, JobRecord};

use super::{Entry, row::Step};
use crate::import::sink::Sink;

/// Slurm's own limit, `MaxStepCount`, is 40,000 unless a site raises it.
pub const MAX_STEPS: usize = 100_000;

#[derive(Default)]
pub struct Assembler {
    job: Option<JobRecord>,
}

impl Assembler {
    pub fn push(&mut self, entry: Entry, line: u64, sink: &mut Sink) -> Result<()> {
        let step = match entry {
            Entry::Job(job) => {
                self.flush(sink)?;
                self.job = Some(job);
                return Ok(());
            }
            Entry::Step(step) => step,
        };
        if !self.job.as_ref().is_some_and(|job| owns(job, &step)) {
            self.flush(sink)?;
        }
        let Step { job: id, cluster, witness, start, mut record } = step;
        // A step without its job's row makes a record of its own, which merging joins to the run.
        let job = self.job.get_or_insert_with(|| JobRecord {
            witness,
            id,
            association: Association { cluster, ..Association::default() },
            ..JobRecord::default()
        });
        if job.steps.len() == MAX_STEPS {
            sink.skip(line, format_args!("job {} has more than the limit of {MAX_STEPS} steps", job.id));
            return Ok(());
        }
        record.start = start.map(|start| start.not_before(job.outcome.start));
        job.witness = job.witness.min(witness);
        job.steps.push(record);
        Ok(())
    }

    /// Hands on the job that is being put together.
    pub fn flush(&mut self, sink: &mut Sink) -> Result<()> {
        let Some(mut job) = self.job.take() else { return Ok(()) };
        job.steps.sort();
        job.steps.dedup();
        sink.put(job.into())
    }
}

fn owns(job: &JobRecord, step: &Step) -> bool {
    job.id == step.job && (step.cluster.is_none() || step.cluster == job.association.cluster)
}
