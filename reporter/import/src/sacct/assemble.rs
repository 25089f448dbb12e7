//! Puts each step with its job, which sacct prints above it.

use std::{collections::BTreeMap, ops::Add};

use anyhow::{Result, bail};
use sledger_record::{Association, JobRecord, StepId, StepRecord, Timestamp};

use super::{Entry, entry::Step};
use crate::sink::Sink;

/// Slurm's own limit, `MaxStepCount`, is 40,000 unless a site raises it.
const MAX_STEPS: usize = 50_000;
const MAX_STEP_BYTES: usize = 32 << 20;
/// Runs of one job id that are kept open for their steps.
const MAX_OPEN_RUNS: usize = 8;

pub fn step_weight(step: &StepRecord) -> usize {
    size_of::<StepRecord>()
        + [&step.name, &step.node_list].into_iter().flatten().map(|text| text.len()).sum::<usize>()
}

/// The steps of one run.
#[derive(Default)]
pub struct Steps {
    whole: Vec<StepRecord>,
    /// The parts of heterogeneous steps, such as `12.0+1`.
    components: BTreeMap<(StepId, u32), StepRecord>,
    bytes: usize,
    left_out: Option<u64>,
}

impl Steps {
    pub fn push(&mut self, step: StepRecord, component: Option<u32>) -> Result<()> {
        self.bytes += step_weight(&step);
        if self.whole.len() + self.components.len() >= MAX_STEPS || self.bytes >= MAX_STEP_BYTES {
            *self.left_out.get_or_insert(0) += 1;
            bail!("the job's steps are beyond the limit of {MAX_STEPS}, or of 32 MiB");
        }
        match component {
            Some(offset) => drop(self.components.insert((step.id, offset), step)),
            None => self.whole.push(step),
        }
        Ok(())
    }

    pub fn into_job(mut self, mut job: JobRecord) -> JobRecord {
        forget_placeholders(&mut job);
        let plain_steps = self.whole.len();
        for part in self.components.into_values() {
            match self.whole[plain_steps..].last_mut().filter(|step| step.id == part.id) {
                Some(step) => add_component(step, part),
                None => self.whole.push(part),
            }
        }
        self.whole.sort_unstable();
        self.whole.dedup();
        (job.steps, job.steps_left_out) = (self.whole, self.left_out);
        job
    }
}

/// When a job's end reaches slurmdbd before its start, as it does for some seconds in Slurm 22.05, slurmdbd
/// makes up the rest: the job is root's, is called `allocation`, and has no partition.
fn forget_placeholders(JobRecord { association, request, .. }: &mut JobRecord) {
    let is_roots = association.uid.map_or(association.user.as_deref() == Some("root"), |uid| uid == 0);
    if is_roots && association.partition.is_none() && request.name.as_deref() == Some("allocation") {
        *association = Association { cluster: association.cluster.take(), ..Association::default() };
        *request = Default::default();
    }
}

/// The components of a step run side by side on different nodes, so their figures add up.
fn add_component(step: &mut StepRecord, part: StepRecord) {
    fn add<T: Copy>(total: &mut Option<T>, part: Option<T>, plus: fn(T, T) -> T) {
        *total = total.iter().copied().chain(part).reduce(plus);
    }
    for (total, part) in
        [(&mut step.tasks, part.tasks), (&mut step.cpus, part.cpus), (&mut step.nodes, part.nodes)]
    {
        add(total, part, u32::saturating_add);
    }
    step.elapsed = step.elapsed.max(part.elapsed);
    step.node_list = step.node_list.as_ref().zip(part.node_list).map(|(a, b)| format!("{a},{b}").into());
    let (usage, part) = (&mut step.usage, part.usage);
    add(&mut usage.cpu, part.cpu, Add::add);
    add(&mut usage.system_cpu, part.system_cpu, Add::add);
    add(&mut usage.peak_memory, part.peak_memory, Add::add);
    add(&mut usage.read_bytes, part.read_bytes, Add::add);
    add(&mut usage.write_bytes, part.write_bytes, Add::add);
    add(&mut usage.cpu_method, part.cpu_method, Ord::min);
    add(&mut usage.memory_method, part.memory_method, Ord::min);
    add(&mut usage.io_method, part.io_method, Ord::min);
    usage.peak_node_memory = usage.peak_node_memory.zip(part.peak_node_memory).map(|(a, b)| a.max(b));
}

struct OpenRun {
    job: Box<JobRecord>,
    steps: Steps,
    /// False if it only collects steps whose job's row is elsewhere. Merging joins those to their run.
    has_row: bool,
}

impl OpenRun {
    /// In a dump that was sorted again, the row above may be another run of the job. Times tell.
    fn owns(&self, step: &Step) -> bool {
        let (job, start) = (&self.job, step.start.map(|start| start.not_before(self.job.submit)));
        let is_before = |a: Option<Timestamp>, b: Option<Timestamp>| a.zip(b).is_some_and(|(a, b)| a < b);
        let fits_times = if self.has_row {
            !is_before(start, job.submit) && !is_before(job.outcome.end, start)
        } else {
            self.steps
                .whole
                .last()
                .is_none_or(|last| last.id < step.record.id && !is_before(start, last.start))
        };
        job.id == step.job
            && (step.cluster.is_none() || step.cluster == job.association.cluster)
            && fits_times
    }
}

#[derive(Default)]
pub struct Assembler {
    /// The latest rows, all of one job id.
    open: Vec<OpenRun>,
}

impl Assembler {
    pub fn push(&mut self, entry: Entry, line: u64, sink: &mut Sink) -> Result<()> {
        let step = match entry {
            Entry::Job(job, _) => return self.open_run(job, true, sink),
            Entry::Step(step) => step,
        };
        let owner = self.open.iter().rposition(|run| run.has_row && run.owns(&step));
        let owner =
            owner.or_else(|| self.open.len().checked_sub(1).filter(|last| self.open[*last].owns(&step)));
        let Step { job: id, cluster, witness, start, component, mut record } = *step;
        if owner.is_none() {
            let association = Association { cluster, ..Association::default() };
            self.open_run(
                JobRecord { witness, id, association, ..JobRecord::default() }.into(),
                false,
                sink,
            )?;
        }
        let last = self.open.len() - 1;
        let run = &mut self.open[owner.unwrap_or(last)];
        record.start = start.map(|start| start.not_before(run.job.outcome.start));
        run.job.witness = run.job.witness.min(witness);
        sink.finds().add();
        if let Err(cause) = run.steps.push(record, component) {
            sink.skip(line, cause);
        }
        Ok(())
    }

    fn open_run(&mut self, job: Box<JobRecord>, has_row: bool, sink: &mut Sink) -> Result<()> {
        let is_full = self.open.len() == MAX_OPEN_RUNS
            || self.open.iter().map(|run| run.steps.bytes).sum::<usize>() > MAX_STEP_BYTES / 32;
        if is_full || self.open.last().is_some_and(|run| run.job.id != job.id) {
            self.flush(sink)?;
        }
        self.open.push(OpenRun { job, steps: Steps::default(), has_row });
        Ok(())
    }

    /// Hands on the runs that are being put together.
    pub fn flush(&mut self, sink: &mut Sink) -> Result<()> {
        self.open.drain(..).try_for_each(|run| sink.put(run.steps.into_job(*run.job).into()))
    }
}
