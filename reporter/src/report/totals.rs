//! Hours and efficiencies over many runs. A sum of nothing known is unknown, not zero.

use super::usage::Tally;
use crate::{
    render::{Column, Value},
    run::Run,
};

/// A sum that stays unknown until something is added to it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sum(Option<f64>);

impl Sum {
    pub fn get(self) -> Option<f64> {
        self.0
    }

    pub fn add(&mut self, term: Option<f64>) {
        if let Some(term) = term {
            *self.0.get_or_insert(0.0) += term;
        }
    }

    fn hours(self) -> Option<f64> {
        self.0.map(|seconds| seconds / 3600.0)
    }
}

/// Used over held, among the runs for which both are known.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Share {
    used: Sum,
    held: Sum,
}

impl Share {
    fn add(&mut self, share: Option<f64>, held: Option<f64>) {
        if let Some((share, held)) = share.zip(held) {
            self.used.add(Some(share * held));
            self.held.add(Some(held));
        }
    }

    fn get(self) -> Option<f64> {
        self.used.0.zip(self.held.0.filter(|held| *held > 0.0)).map(|(used, held)| used / held)
    }
}

/// Sums are kept in seconds, in which most are whole numbers and so exact.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub jobs: u64,
    cpu: Sum,
    cpu_used: Sum,
    gpu: Sum,
    shard: Sum,
    memory_gib: Sum,
    cpu_share: Share,
    memory_share: Share,
    gpu_share: Share,
}

impl Totals {
    pub fn cpu_hours(&self) -> Option<f64> {
        self.cpu.hours()
    }

    pub fn cpu_used_hours(&self) -> Option<f64> {
        self.cpu_used.hours()
    }

    pub fn gpu_hours(&self) -> Option<f64> {
        self.gpu.hours()
    }

    pub fn gpu_used_hours(&self) -> Option<f64> {
        self.gpu_share.used.hours()
    }

    pub fn gpu_idle_hours(&self) -> Option<f64> {
        Some(self.gpu_share.held.hours()? - self.gpu_used_hours()?)
    }

    pub fn memory_gib_hours(&self) -> Option<f64> {
        self.memory_gib.hours()
    }

    pub fn cpu_efficiency(&self) -> Option<f64> {
        self.cpu_share.get()
    }

    pub fn memory_efficiency(&self) -> Option<f64> {
        self.memory_share.get()
    }

    /// Adds a whole run.
    pub fn add(&mut self, run: &Run) {
        self.add_part(run, 1.0, true);
    }

    pub fn columns() -> Vec<Column<Self>> {
        let column = Column::<Self>::new;
        vec![
            column("jobs", "JOBS", |totals| totals.jobs.into()),
            column("cpu_hours", "CPU HOURS", |totals| totals.cpu_hours().into()),
            column("cpu_used_hours", "USED", |totals| totals.cpu_used_hours().into()),
            column("gpu_hours", "GPU HOURS", |totals| totals.gpu_hours().into()),
            column("mem_gib_hours", "GiB HOURS", |totals| totals.memory_gib_hours().into()),
            column("cpu_efficiency", "CPU%", |totals| Value::fraction(totals.cpu_efficiency())),
            column("mem_efficiency", "MEM%", |totals| Value::fraction(totals.memory_efficiency())),
            column("gpu_used_hours", "GPU USED", |totals| totals.gpu_used_hours().into()),
            column("gpu_idle_hours", "GPU IDLE", |totals| totals.gpu_idle_hours().into()),
            column("shard_hours", "SHARD HOURS", |totals| totals.shard.hours().into()),
        ]
    }
}

impl Tally for Totals {
    fn add_part(&mut self, run: &Run, part: f64, is_counted: bool) {
        self.jobs += u64::from(is_counted);
        let seconds = run.elapsed().map(|elapsed| elapsed.0 as f64 * part);
        let held =
            |amount: Option<f64>| seconds.filter(|seconds| *seconds == 0.0).or(Some(amount? * seconds?));
        let (cpu, gpu) = (held(run.cpus().map(f64::from)), held(run.gpus().map(f64::from)));
        let memory = held(run.memory().map(|memory| memory.gib()));
        self.cpu.add(cpu);
        self.gpu.add(gpu);
        self.memory_gib.add(memory);
        self.shard.add(held(run.shards().map(f64::from)));
        self.cpu_used.add(run.usage.cpu.map(|used| used.seconds() * part));
        self.cpu_share.add(run.cpu_efficiency().filter(|_| !run.cpu_is_implausible()), cpu);
        self.memory_share.add(run.memory_efficiency(), memory);
        self.gpu_share.add(run.usage.gpu_utilization().filter(|_| run.usage_is_whole()), gpu);
    }
}
