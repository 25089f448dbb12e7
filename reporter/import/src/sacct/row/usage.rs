//! Reads the columns that say what a job or a step used.

use sledger_record::{Millis, StepRecord, Usage, cut};

use super::{DURATION, Reading, SacctRow};
use crate::sacct::{
    Column::{self, *},
    usage::{Figures, Samples, is_energy, set_cpu},
    value,
};

const SIZE: &str = "a size like 1024K";

fn figures(row: &SacctRow, column: Column) -> Reading<Figures> {
    let read = |list: &str| {
        let mut figures = Figures::default();
        for entry in cut::pieces(list, b',') {
            match cut::once(entry, b'=')? {
                ("cpu", time) if !value::is_blank(time) => figures.cpu = Some(value::millis(time)?),
                ("mem", size) => {
                    row.note_rounding(size);
                    figures.memory = Some(value::size(size)?);
                }
                ("fs/disk", size) => figures.disk = Some(value::size(size)?),
                ("gres/gpumem", size) => figures.gpu_memory = Some(value::size(size)?),
                ("gres/gpuutil", percent) => figures.gpu_percent = Some(value::count(percent)?.into()),
                _ => {}
            }
        }
        Some(figures)
    };
    Ok(row.get(column, "a list like cpu=00:01:00,mem=8G", read)?.unwrap_or_default())
}

/// The job's row sums its steps' CPU time. Zero there means that nothing was gathered.
pub fn of_job(row: &SacctRow) -> Reading<Usage> {
    let mut usage = Usage { energy_joules: energy(row)?, ..Usage::default() };
    let (cpu, system) = cpu_times(row)?;
    set_cpu(&mut usage, cpu, system);
    Ok(usage)
}

fn cpu_times(row: &SacctRow) -> Reading<(Option<Millis>, Option<Millis>)> {
    let time = |column| row.get(column, DURATION, value::millis);
    let system = time(SystemCpu)?;
    let total = match time(TotalCpu)? {
        None => time(UserCpu)?.zip(system).map(|(user, system)| user + system),
        total => total,
    };
    Ok((total, system))
}

fn energy(row: &SacctRow) -> Reading<Option<u64>> {
    let column = if row.has(EnergyRaw) { EnergyRaw } else { Energy };
    let joules = row.get(column, "an energy like 1.50K", value::joules)?;
    Ok(joules.filter(is_energy))
}

pub fn of_step(row: &SacctRow, step: &StepRecord) -> Reading<Usage> {
    let size = |column| row.get(column, SIZE, value::size);
    let mut tasks = Samples { total: figures(row, UsageIn)?, ..Default::default() };
    if tasks.total.memory.is_none() || tasks.total.disk.is_none() {
        (tasks.average, tasks.largest) = (figures(row, UsageInAve)?, figures(row, UsageInMax)?);
        tasks.average.cpu = tasks.average.cpu.or(row.get(AveCpu, DURATION, value::millis)?);
        tasks.average.memory = tasks.average.memory.or(size(AveRss)?);
        tasks.average.disk = tasks.average.disk.or(size(AveDiskRead)?);
        tasks.largest.memory = tasks.largest.memory.or(size(MaxRss)?);
        tasks.largest.disk = tasks.largest.disk.or(size(MaxDiskRead)?);
        [AveRss, MaxRss].into_iter().for_each(|column| row.note_rounding(row.raw(column)));
    }
    tasks.written = match figures(row, UsageOut)?.disk {
        None => [None, size(AveDiskWrite)?, size(MaxDiskWrite)?],
        total => [total, None, None],
    };
    if tasks.total.gpu_percent.is_some() {
        tasks.gpus = sledger_record::tres::parse(row.raw(AllocTres)).ok().and_then(|held| held.gpu_count());
    }
    let mut usage = Usage { energy_joules: energy(row)?, ..Usage::default() };
    let (cpu, system) = cpu_times(row)?;
    set_cpu(&mut usage, cpu, system);
    tasks.add_to(&mut usage, step);
    Ok(usage)
}
