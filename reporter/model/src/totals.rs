//! What a run adds to the totals of hours, and those totals. A sum of nothing known is unknown, not zero.

use minicbor::{Decode, Encode};
use sledger_record::State;

use super::{
    books::{Books, HasBooks},
    gpu_share::CARD,
    money::Money,
    run::{Run, as_asked},
};
use crate::table::{Column, Value};

/// Those called `Measured` are pairs, over the runs for which both are known. The protocol sends them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Term {
    Cpu,
    CpuUsed,
    Gpu,
    Shard,
    Memory,
    MeasuredCpu,
    MeasuredCpuUsed,
    MeasuredMemory,
    MeasuredMemoryUsed,
    GpuIdle,
    GpuUsed,
    UnusedCpu,
    UnusedMemory,
    FailedCpu,
    FailedGpu,
    /// The CPU time of the runs whose GPUs are unknown.
    CpuWithUnknownGpus,
}

pub const TERMS: usize = Term::CpuWithUnknownGpus as usize + 1;

/// Terms are whole numbers, so that they add up alike in any order. This many make a second of a CPU, GPU or GiB.
const SCALES: [f64; TERMS] = {
    const GIB: f64 = (1 << 30) as f64;
    [1.0, 1e3, 1.0, 1.0, GIB, 1.0, 1e3, GIB, GIB, 1e3, 1e3, 1e3, GIB, 1.0, 1.0, 1.0]
};

/// A run's terms of GPUs are in millionths of a card, and those of totals in cards, as the protocol has them.
pub fn in_cards(term: usize, amount: f64) -> f64 {
    let of_gpus = [Term::Gpu, Term::GpuIdle, Term::GpuUsed, Term::FailedGpu].map(|term| term as usize);
    if of_gpus.contains(&term) { amount / CARD as f64 } else { amount }
}

/// What the terms depend on besides figures.
#[derive(Clone, Copy, Debug)]
pub struct Traits(pub u32);

impl Traits {
    pub const FROM_SLURM: u32 = 1;
    pub const WHOLE_USAGE: u32 = 1 << 1;
    pub const IMPLAUSIBLE_CPU: u32 = 1 << 2;
    pub const NEVER_STARTED: u32 = 1 << 3;
    const HAS_STATE: u32 = 1 << 4;
    pub const FAILED: u32 = 1 << 5;
    const OUT_OF_MEMORY: u32 = 1 << 6;
    const LOW_MEMORY_PEAK: u32 = 1 << 7;

    pub fn of(run: &Run) -> Self {
        let traits = [
            (Self::FROM_SLURM, run.is_from_slurm()),
            (Self::WHOLE_USAGE, run.usage_is_whole()),
            (Self::IMPLAUSIBLE_CPU, run.cpu_is_implausible()),
            (Self::NEVER_STARTED, run.never_started()),
            (Self::HAS_STATE, run.state().is_some()),
            (Self::FAILED, run.state().is_some_and(State::is_failure)),
            (Self::OUT_OF_MEMORY, run.state() == Some(State::OutOfMemory)),
            (Self::LOW_MEMORY_PEAK, run.memory_may_be_low()),
        ];
        Self(traits.into_iter().map(|(bit, holds)| bit * u32::from(holds)).sum())
    }

    #[inline]
    pub fn has(self, bit: u32) -> bool {
        self.0 & bit != 0
    }
}

/// All that the totals need of a run.
#[derive(Clone, Copy)]
pub struct Facts {
    pub traits: Traits,
    pub elapsed: Option<u64>,
    pub cpus: Option<u64>,
    /// In millionths of a card.
    pub gpus: Option<u64>,
    pub shards: Option<u64>,
    pub memory: Option<u64>,
    pub cpu_millis: Option<u64>,
    pub peak_memory: Option<u64>,
    pub gpu_permille: Option<u64>,
    /// Only the terms of waste need these.
    pub requested_cpus: Option<u64>,
    pub requested_memory: Option<u64>,
}

impl Facts {
    pub fn of(run: &Run) -> Self {
        Self {
            traits: Traits::of(run),
            elapsed: run.elapsed().map(|elapsed| elapsed.0),
            cpus: run.cpus().map(u64::from),
            gpus: run.gpu_millionths(),
            shards: run.shards().map(u64::from),
            memory: run.memory().map(|memory| memory.0),
            cpu_millis: run.usage.cpu.map(|cpu| cpu.0),
            peak_memory: run.usage.peak_memory.map(|peak| peak.0),
            gpu_permille: run.usage.gpu_permille.map(u64::from),
            requested_cpus: run.request.resources.cpus.map(u64::from),
            requested_memory: run.request.resources.memory.map(|memory| memory.0),
        }
    }

    /// What the whole run adds to a total.
    #[inline]
    pub fn hours(&self, wanted: Term) -> Option<f64> {
        let mut found = None;
        self.terms(true, |term, amount| found = found.or((term == wanted).then_some(amount)));
        Some(in_cards(wanted as usize, found? as f64) / SCALES[wanted as usize] / 3600.0)
    }

    /// Gives each term that is known. Those of waste are left out unless they are asked for.
    #[inline(always)]
    pub fn terms(&self, with_waste: bool, mut add: impl FnMut(Term, u128)) {
        let mut add = |term, amount: Option<u128>| amount.into_iter().for_each(|amount| add(term, amount));
        let Self { traits, elapsed, .. } = *self;
        let over_time = |amount: Option<u64>| Some(u128::from(amount?) * u128::from(elapsed?));
        let (cpu, gpu, memory) = (over_time(self.cpus), over_time(self.gpus), over_time(self.memory));
        let used = self.cpu_millis.map(u128::from);
        add(Term::Cpu, cpu);
        add(Term::CpuUsed, used);
        add(Term::Gpu, gpu);
        add(Term::CpuWithUnknownGpus, cpu.filter(|_| gpu.is_none()));
        add(Term::Shard, over_time(self.shards));
        add(Term::Memory, memory);
        if traits.has(Traits::WHOLE_USAGE) {
            if let (Some(cpu @ 1..), Some(used), false) = (cpu, used, traits.has(Traits::IMPLAUSIBLE_CPU)) {
                add(Term::MeasuredCpu, Some(cpu));
                add(Term::MeasuredCpuUsed, Some(used));
                // What Slurm added to fill a core or a node is not the user's waste.
                let asked = over_time(as_asked(self.cpus, self.requested_cpus)).filter(|_| with_waste);
                add(Term::UnusedCpu, asked.map(|asked| asked.wrapping_mul(1000).saturating_sub(used)));
            }
            if let (Some(1..), Some(memory), Some(peak)) = (self.memory, memory, over_time(self.peak_memory))
            {
                add(Term::MeasuredMemory, Some(memory));
                add(Term::MeasuredMemoryUsed, Some(peak));
                // The peak that killed it was never recorded.
                let asked = over_time(as_asked(self.memory, self.requested_memory)).unwrap_or(memory);
                let unused = if traits.has(Traits::OUT_OF_MEMORY) { 0 } else { asked.saturating_sub(peak) };
                add(
                    Term::UnusedMemory,
                    (with_waste && !traits.has(Traits::LOW_MEMORY_PEAK)).then_some(unused),
                );
            }
            if let (Some(gpu), Some(permille)) = (gpu, self.gpu_permille) {
                add(Term::GpuUsed, Some(gpu.wrapping_mul(permille.into())));
                add(Term::GpuIdle, Some(gpu.wrapping_mul(1000_u64.saturating_sub(permille).into())));
            }
        }
        if with_waste && traits.has(Traits::HAS_STATE) {
            let lost = |amount: Option<u64>| {
                if traits.has(Traits::FAILED) { over_time(amount) } else { amount.and(Some(0)) }
            };
            add(Term::FailedCpu, lost(self.cpus));
            add(Term::FailedGpu, lost(self.gpus));
        }
    }
}

/// The runs that the totals cannot take in whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Gaps {
    #[n(0)]
    pub without_elapsed: u64,
    #[n(1)]
    pub without_cpus: u64,
    #[n(2)]
    pub implausible_cpu: u64,
    #[n(3)]
    pub only_from_nodes: u64,
}

impl Gaps {
    #[inline]
    pub fn count(&mut self, traits: Traits, has_elapsed: bool, has_cpus: bool) {
        let from_slurm = traits.has(Traits::FROM_SLURM);
        self.without_elapsed += u64::from(from_slurm & !has_elapsed);
        self.without_cpus += u64::from(from_slurm & !has_cpus & !traits.has(Traits::NEVER_STARTED));
        self.implausible_cpu += u64::from(from_slurm & traits.has(Traits::IMPLAUSIBLE_CPU));
        self.only_from_nodes += u64::from(!from_slurm);
    }

    pub fn add(&mut self, other: Self) {
        let Self { without_elapsed, without_cpus, implausible_cpu, only_from_nodes } = other;
        self.without_elapsed += without_elapsed;
        self.without_cpus += without_cpus;
        self.implausible_cpu += implausible_cpu;
        self.only_from_nodes += only_from_nodes;
    }
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Totals {
    #[n(0)]
    pub jobs: u64,
    #[n(1)]
    pub failed_jobs: u64,
    /// Of each term.
    #[n(2)]
    sums: Vec<Option<f64>>,
    /// Where they were asked for.
    #[n(3)]
    pub books: Option<Box<Books>>,
}

impl Totals {
    /// Zero for each figure that this has.
    pub fn nothing_like_it(&self) -> Self {
        let books = self.books.as_ref().map(|books| Box::new(books.nothing_like_it()));
        Self { sums: self.sums.iter().map(|sum| sum.and(Some(0.0))).collect(), books, ..Self::default() }
    }

    pub fn add_term(&mut self, term: usize, amount: f64) {
        self.sums.resize(self.sums.len().max(TERMS), None);
        *self.sums[term].get_or_insert(0.0) += amount;
    }

    /// Adds a whole run.
    pub fn add(&mut self, run: &Run) {
        let facts = Facts::of(run);
        self.jobs += 1;
        self.failed_jobs += u64::from(facts.traits.has(Traits::FAILED));
        facts
            .terms(true, |term, amount| self.add_term(term as usize, in_cards(term as usize, amount as f64)));
        run.books.iter().for_each(|books| self.books.get_or_insert_default().add(books));
    }

    pub fn add_all(&mut self, other: &Self) {
        self.jobs += other.jobs;
        self.failed_jobs += other.failed_jobs;
        for (term, sum) in other.sums.iter().take(TERMS).enumerate() {
            sum.iter().for_each(|sum| self.add_term(term, *sum));
        }
        other.books.iter().for_each(|books| self.books.get_or_insert_default().add(books));
    }

    fn seconds(&self, term: Term) -> Option<f64> {
        let seconds = (*self.sums.get(term as usize)?)? / SCALES[term as usize];
        // That the other runs held no GPUs does not make the total zero.
        (term != Term::Gpu || seconds > 0.0 || self.cpu_hours_with_unknown_gpus().is_none())
            .then_some(seconds)
    }

    /// `None` unless there are any.
    pub fn cpu_hours_with_unknown_gpus(&self) -> Option<f64> {
        self.hours(Term::CpuWithUnknownGpus).filter(|hours| *hours > 0.0)
    }

    /// Whether some run says how many GPUs it held, which may be none.
    pub fn knows_some_gpus(&self) -> bool {
        self.sums.get(Term::Gpu as usize).is_some_and(Option::is_some)
    }

    pub fn hours(&self, term: Term) -> Option<f64> {
        Some(self.seconds(term)? / 3600.0)
    }

    fn share(&self, used: Term, held: Term) -> Option<f64> {
        Some(self.seconds(used)? / self.seconds(held).filter(|held| *held > 0.0)?)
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
        self.hours(Term::GpuUsed)
    }

    pub fn gpu_idle_hours(&self) -> Option<f64> {
        self.hours(Term::GpuIdle)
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

    /// Of the GPUs that were measured.
    pub fn gpu_utilization(&self) -> Option<f64> {
        let (used, idle) = self.gpu_used_hours().zip(self.gpu_idle_hours())?;
        (used + idle > 0.0).then(|| used / (used + idle))
    }

    pub fn billing_hours(&self) -> Option<f64> {
        self.books.as_ref()?.billing_hours()
    }

    pub fn cost(&self) -> Option<Money> {
        self.books.as_ref()?.cost()
    }

    /// Of any row that has totals.
    pub fn columns<R: AsRef<Self>>() -> Vec<Column<R>> {
        let column = Column::<R>::new;
        vec![
            column("jobs", "JOBS", |row| row.as_ref().jobs.into()),
            column("cpu_hours", "CPU HOURS", |row| row.as_ref().cpu_hours().into()),
            column("cpu_used_hours", "USED", |row| row.as_ref().cpu_used_hours().into()),
            column("gpu_hours", "GPU HOURS", |row| row.as_ref().gpu_hours().into()),
            column("mem_gib_hours", "GiB HOURS", |row| row.as_ref().memory_gib_hours().into()),
            column("cpu_efficiency", "CPU%", |row| Value::fraction(row.as_ref().cpu_efficiency())),
            column("mem_efficiency", "MEM%", |row| Value::fraction(row.as_ref().memory_efficiency())),
            column("gpu_used_hours", "GPU USED", |row| row.as_ref().gpu_used_hours().into()),
            column("gpu_idle_hours", "GPU IDLE", |row| row.as_ref().gpu_idle_hours().into()),
            column("shard_hours", "SHARD HOURS", |row| row.as_ref().hours(Term::Shard).into()),
        ]
    }
}

impl<R: AsRef<Totals>> HasBooks for R {
    fn books(&self) -> Option<&Books> {
        self.as_ref().books.as_deref()
    }
}

impl AsRef<Self> for Totals {
    fn as_ref(&self) -> &Self {
        self
    }
}
