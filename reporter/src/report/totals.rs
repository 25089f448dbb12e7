//! Hours and efficiencies over many runs. A sum of nothing known is unknown, not zero.

use super::usage::Tally;
use crate::{
    model::{
        run::Run,
        sums::{TERMS, Term, Terms, terms},
    },
    table::{Column, Value},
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
}

/// Sums are kept in seconds, in which most are whole numbers and so exact.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub jobs: u64,
    sums: [Sum; TERMS],
}

impl Totals {
    fn hours(&self, term: Term) -> Option<f64> {
        Some(self.sums[term as usize].0? / 3600.0)
    }

    fn share(&self, used: Term, held: Term) -> Option<f64> {
        Some(self.sums[used as usize].0? / self.sums[held as usize].0.filter(|held| *held > 0.0)?)
    }

    pub fn cpu_hours(&self) -> Option<f64> {
        self.hours(Term::Cpu)
    }

    pub fn cpu_used_hours(&self) -> Option<f64> {
        self.hours(Term::CpuUsed)
    }

    pub fn gpu_hours(&self) -> Option<f64> {
        self.hours(Term::Gpu)
    }

    pub fn gpu_used_hours(&self) -> Option<f64> {
        self.hours(Term::MeasuredGpuUsed)
    }

    pub fn gpu_idle_hours(&self) -> Option<f64> {
        Some(self.hours(Term::MeasuredGpu)? - self.gpu_used_hours()?)
    }

    pub fn memory_gib_hours(&self) -> Option<f64> {
        self.hours(Term::Memory)
    }

    pub fn cpu_efficiency(&self) -> Option<f64> {
        self.share(Term::MeasuredCpuUsed, Term::MeasuredCpu)
    }

    pub fn memory_efficiency(&self) -> Option<f64> {
        self.share(Term::MeasuredMemoryUsed, Term::MeasuredMemory)
    }

    /// Adds a whole run.
    pub fn add(&mut self, run: &Run) {
        self.add_part(run, 1.0, true);
    }

    pub fn add_terms(&mut self, jobs: u64, terms: Terms) {
        self.jobs += jobs;
        self.sums.iter_mut().zip(terms).for_each(|(sum, term)| sum.add(term));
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
            column("shard_hours", "SHARD HOURS", |totals| totals.hours(Term::Shard).into()),
        ]
    }
}

impl Tally for Totals {
    fn add_part(&mut self, run: &Run, part: f64, is_counted: bool) {
        self.add_terms(is_counted.into(), terms(run, part));
    }
}
