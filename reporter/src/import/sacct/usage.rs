//! What a job or a step used, from the most exact of the columns that a dump has.

use sledger_record::{Bytes, Method, Millis, StepId, StepRecord, Usage, cut};

use super::{
    Column::{self, *},
    Row,
    row::{DURATION, Reading},
    value,
};

const SIZE: &str = "a size like 1024K";

/// The figures in one of the TRESUsage columns.
#[derive(Clone, Copy, Default)]
pub struct Figures {
    pub cpu: Option<Millis>,
    pub memory: Option<Bytes>,
    pub disk: Option<Bytes>,
    pub gpu_memory: Option<Bytes>,
    /// Summed over the GPUs.
    pub gpu_percent: Option<u64>,
}

fn figures(row: &Row, column: Column) -> Reading<Figures> {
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
pub fn of_job(row: &Row) -> Reading<Usage> {
    let mut usage = Usage { energy_joules: energy(row)?, ..Usage::default() };
    let (cpu, system) = cpu_times(row)?;
    set_cpu(&mut usage, cpu, system);
    Ok(usage)
}

pub fn set_cpu(usage: &mut Usage, total: Option<Millis>, system: Option<Millis>) {
    if total > Some(Millis(0)) {
        (usage.cpu, usage.system_cpu, usage.cpu_method) = (total, system, Some(Method::SacctTotal));
    }
}

fn cpu_times(row: &Row) -> Reading<(Option<Millis>, Option<Millis>)> {
    let time = |column| row.get(column, DURATION, value::millis);
    let system = time(SystemCpu)?;
    let total = match time(TotalCpu)? {
        None => time(UserCpu)?.zip(system).map(|(user, system)| user + system),
        total => total,
    };
    Ok((total, system))
}

fn energy(row: &Row) -> Reading<Option<u64>> {
    let column = if row.has(EnergyRaw) { EnergyRaw } else { Energy };
    let joules = row.get(column, "an energy like 1.50K", value::joules)?;
    Ok(joules.filter(is_energy))
}

/// Slurm gives zero where it gathers no energy, and its largest numbers where it has no value.
pub fn is_energy(joules: &u64) -> bool {
    (1..1 << 60).contains(joules) && *joules != 0xffff_fffe
}

/// What sacct knows of a step's tasks.
#[derive(Default)]
pub struct Samples {
    pub total: Figures,
    pub average: Figures,
    pub largest: Figures,
    /// In total, on average, and by the task that wrote most.
    pub written: [Option<Bytes>; 3],
    pub gpus: Option<u32>,
}

pub fn of_step(row: &Row, step: &StepRecord) -> Reading<Usage> {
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

impl Samples {
    pub fn add_to(&self, usage: &mut Usage, step: &StepRecord) {
        let Self { total, average, largest, .. } = self;
        let best = |[total, average, largest]: [Option<u64>; 3]| {
            let all = |each: u64| each.saturating_mul(step.tasks.unwrap_or(1).into());
            (total.map(|total| (total, Method::SacctTotal)))
                // Without NTasks, the largest task may exceed the estimate for all.
                .or(average.map(|average| (all(average).max(largest.unwrap_or(0)), Method::SacctAverage)))
                .or(largest.map(|largest| (all(largest), Method::SacctMax)))
        };
        let best_size = |sizes: [Option<Bytes>; 3]| {
            best(sizes.map(|size| size.map(|size| size.0))).map(|(size, method)| (Bytes(size), method))
        };

        // A process has memory, so a step without any was never sampled.
        let memory = best_size([total.memory, average.memory, largest.memory]).filter(|(peak, _)| peak.0 > 0);
        (usage.peak_memory, usage.memory_method) = memory.unzip();
        if step.nodes == Some(1) || step.tasks == Some(1) || step.id == StepId::BATCH {
            usage.peak_node_memory = usage.peak_memory;
        }
        let was_sampled = |figure: u64| figure > 0 || memory.is_some();

        if usage.cpu.is_none() {
            let sampled = best([total.cpu, average.cpu, None].map(|time| time.map(|time| time.0)));
            (usage.cpu, usage.cpu_method) = sampled
                .filter(|(time, _)| was_sampled(*time))
                .map(|(time, method)| (Millis(time), method))
                .unzip();
        }
        let (read, written) = (best_size([total.disk, average.disk, largest.disk]), best_size(self.written));
        if [read, written].iter().flatten().any(|(bytes, _)| was_sampled(bytes.0)) {
            (usage.read_bytes, usage.write_bytes) = (read.unzip().0, written.unzip().0);
            usage.io_method = [read, written].iter().flatten().map(|(_, method)| *method).min();
        }
        // The extern step holds every GPU and runs nothing.
        if self.gpus != Some(0) && step.id != StepId::EXTERN {
            let permille =
                total.gpu_percent.zip(self.gpus).map(|(sum, gpus)| sum.saturating_mul(10) / u64::from(gpus));
            usage.gpu_permille = permille.map(|permille| permille.min(1000) as u16);
            usage.gpu_peak_memory = total.gpu_memory.filter(|bytes| bytes.0 > 0 || permille.is_some());
            usage.gpu_method =
                (permille.is_some() || usage.gpu_peak_memory.is_some()).then_some(Method::SacctTotal);
        }
    }
}
