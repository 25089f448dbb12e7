//! What a run adds to the totals, and the sums of that which the store keeps for each association and month.
//!
//! The stored sums are of `terms`, so a change to it, or to `Gaps::of`, needs a migration that makes them anew.

use std::ops::Range;

use jiff::tz::TimeZone;
use minicbor::{Decode, Encode};
use sledger_record::Timestamp;

use crate::model::{calendar::Period, run::Run};

/// In seconds times CPUs, GPUs or GiB. The last six are pairs over the runs for which both are known.
#[derive(Clone, Copy)]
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
    MeasuredGpu,
    MeasuredGpuUsed,
}

pub const TERMS: usize = 11;
pub type Terms = [Option<f64>; TERMS];

/// Of a part of a run, from 0 to 1.
pub fn terms(run: &Run, part: f64) -> Terms {
    let seconds = run.elapsed().map(|elapsed| elapsed.0 as f64 * part);
    let held = |amount: Option<f64>| seconds.filter(|seconds| *seconds == 0.0).or(Some(amount? * seconds?));
    let (cpu, gpu) = (held(run.cpus().map(f64::from)), held(run.gpus().map(f64::from)));
    let memory = held(run.memory().map(|memory| memory.gib()));
    let pair = |held: Option<f64>, share: Option<f64>| {
        held.zip(share).map(|(held, share)| (held, held * share)).unzip()
    };
    let of_cpu = pair(cpu, run.cpu_efficiency().filter(|_| !run.cpu_is_implausible()));
    let of_memory = pair(memory, run.memory_efficiency());
    let of_gpu = pair(gpu, run.usage.gpu_utilization().filter(|_| run.usage_is_whole()));
    let (used, shard) = (run.usage.cpu.map(|used| used.seconds() * part), held(run.shards().map(f64::from)));
    [cpu, used, gpu, shard, memory, of_cpu.0, of_cpu.1, of_memory.0, of_memory.1, of_gpu.0, of_gpu.1]
}

/// The runs that the totals cannot take in whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Gaps {
    #[n(0)]
    pub without_elapsed: i64,
    #[n(1)]
    pub without_cpus: i64,
    #[n(2)]
    pub implausible_cpu: i64,
    #[n(3)]
    pub only_from_nodes: i64,
}

impl Gaps {
    pub fn of(run: &Run) -> Self {
        if !run.is_from_slurm() {
            return Self { only_from_nodes: 1, ..Self::default() };
        }
        Self {
            without_elapsed: run.elapsed().is_none().into(),
            without_cpus: (run.cpus().is_none() && !run.never_started()).into(),
            implausible_cpu: run.cpu_is_implausible().into(),
            only_from_nodes: 0,
        }
    }

    pub fn add(&mut self, other: Self, times: i64) {
        self.without_elapsed += times * other.without_elapsed;
        self.without_cpus += times * other.without_cpus;
        self.implausible_cpu += times * other.implausible_cpu;
        self.only_from_nodes += times * other.only_from_nodes;
    }
}

/// Whole runs added up without rounding, so that taking one out again leaves no trace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Sums {
    #[n(0)]
    pub jobs: i64,
    #[n(1)]
    pub gaps: Gaps,
    /// For each term: how many runs had it, and its whole and fractional part, the latter in 2^-64ths.
    #[n(2)]
    terms: [(i64, i64, u64); TERMS],
}

const ONE: f64 = (1_u128 << 64) as f64;

/// A billion CPU years, which only absurd input reaches.
const LARGEST_TERM: f64 = (1_u64 << 55) as f64;

impl Sums {
    pub fn of(run: &Run) -> Self {
        let mut sums = Self { jobs: run.is_from_slurm().into(), gaps: Gaps::of(run), ..Self::default() };
        if run.is_from_slurm() {
            let fixed = |term: f64| (1, term as i64, ((term - (term as i64) as f64) * ONE) as u64);
            sums.terms = terms(run, 1.0)
                .map(|term| term.map(|term| fixed(term.min(LARGEST_TERM))).unwrap_or_default());
        }
        sums
    }

    /// `times` is 1, or -1 to take them out.
    pub fn add(&mut self, other: &Self, times: i64) {
        self.jobs += times * other.jobs;
        self.gaps.add(other.gaps, times);
        let joined = |(_, whole, fraction): (i64, i64, u64)| i128::from(whole) << 64 | i128::from(fraction);
        for (own, other) in self.terms.iter_mut().zip(other.terms) {
            let sum = joined(*own).wrapping_add(joined(other).wrapping_mul(times.into()));
            *own = (own.0 + times * other.0, (sum >> 64) as i64, sum as u64);
        }
    }

    pub fn terms(&self) -> Terms {
        self.terms.map(|(runs, whole, fraction)| (runs > 0).then(|| whole as f64 + fraction as f64 / ONE))
    }
}

/// The part of a month that is in that month in every time zone, for the month around `time` in UTC.
pub fn heart_of_month(time: Timestamp) -> Option<Range<Timestamp>> {
    let (_, first, next) = Period::Month.around(time, &TimeZone::UTC).ok()?;
    Some(Timestamp(first.0 + 12 * 3600)..Timestamp(next.0 - 14 * 3600))
}
