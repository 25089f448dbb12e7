//! Hours that were held and not used, and hours that went into runs that failed.

use sledger_record::State;

use super::{
    job::unused,
    totals::{Sum, Totals},
    usage::Tally,
};
use crate::{
    model::run::Run,
    table::{Column, Value},
};

#[derive(Clone, Copy, Debug, Default)]
pub struct Waste {
    pub totals: Totals,
    pub unused_cpu: Sum,
    pub unused_memory: Sum,
    pub unused_gpu: Sum,
    pub failed_jobs: u64,
    pub failed_cpu: Sum,
    pub failed_gpu: Sum,
}

impl Tally for Waste {
    fn add_part(&mut self, run: &Run, part: f64, is_counted: bool) {
        self.totals.add_part(run, part, is_counted);
        let unused = unused(run);
        self.unused_cpu.add(unused.cpu_hours.map(|hours| hours * part));
        self.unused_memory.add(unused.memory_gib_hours.map(|hours| hours * part));
        self.unused_gpu.add(unused.gpu_hours.map(|hours| hours * part));

        let Some(has_failed) = run.state().map(State::is_failure) else { return };
        self.failed_jobs += u64::from(has_failed && is_counted);
        let hours = if has_failed { run.elapsed().map(|elapsed| elapsed.hours() * part) } else { Some(0.0) };
        self.failed_cpu.add(hours.zip(run.cpus()).map(|(hours, cpus)| hours * f64::from(cpus)));
        self.failed_gpu.add(hours.zip(run.gpus()).map(|(hours, gpus)| hours * f64::from(gpus)));
    }
}

impl Waste {
    pub fn columns() -> Vec<Column<Self>> {
        let column = Column::<Self>::new;
        vec![
            column("jobs", "JOBS", |waste| waste.totals.jobs.into()),
            column("unused_cpu_hours", "IDLE CPU H", |waste| waste.unused_cpu.get().into()),
            column("unused_mem_gib_hours", "IDLE GiB H", |waste| waste.unused_memory.get().into()),
            column("unused_gpu_hours", "IDLE GPU H", |waste| waste.unused_gpu.get().into()),
            column("failed_jobs", "FAILED", |waste| waste.failed_jobs.into()),
            column("failed_cpu_hours", "LOST CPU H", |waste| waste.failed_cpu.get().into()),
            column("failed_gpu_hours", "LOST GPU H", |waste| waste.failed_gpu.get().into()),
            column("cpu_efficiency", "CPU%", |waste| Value::fraction(waste.totals.cpu_efficiency())),
            column("mem_efficiency", "MEM%", |waste| Value::fraction(waste.totals.memory_efficiency())),
            column("cpu_hours", "CPU HOURS", |waste| waste.totals.cpu_hours().into()),
        ]
    }
}
