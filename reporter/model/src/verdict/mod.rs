//! What held a run back. A verdict blames somebody, so each cause needs evidence of its own, and low use alone is none.

#[cfg(test)]
mod tests;
mod words;

use sledger_record::{Millis, State, Text};

pub use self::words::sentence;
use crate::{
    interactive,
    run::{Mark, Run},
    signs::Signs,
};

/// A shorter run has too few samples, and is mostly its start.
const LEAST_SECONDS: f64 = 10.0;

/// With this much of its CPUs in use, nothing else can have cost a run much; likewise of its GPUs.
const BUSY_CPUS: f64 = 0.75;
const BUSY_GPUS: f64 = 0.6;

/// Of a GPU's time, or of one core's on a node.
pub const IDLE: f64 = 0.01;

/// The share of its time for which a run must have waited for something, for that to be the cause.
const WAITING: f64 = 0.3;
const SWAPPING: f64 = 0.15;
const THROTTLED: f64 = 0.2;

/// A card that spins for this long, or for half of a shorter run, waits for something that is not coming.
const HUNG_SECONDS: f64 = 600.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It kept busy what it held.
    Nothing,
    Undecided,
    Swapping,
    /// It waited for memory without swapping.
    Memory,
    Io,
    UnusedNodes,
    UnequalNodes,
    TooManyThreads,
    OneThread,
    /// Its threads were no more than its CPUs, and yet waited for those.
    Contention,
    IdleGpu,
    StarvedGpu,
    ThrottledGpu,
    HungGpu,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nothing => "none",
            Self::Undecided => "undecided",
            Self::Swapping => "swapping",
            Self::Memory => "memory",
            Self::Io => "io",
            Self::UnusedNodes => "unused-nodes",
            Self::UnequalNodes => "unequal-nodes",
            Self::TooManyThreads => "too-many-threads",
            Self::OneThread => "one-thread",
            Self::Contention => "cpu-contention",
            Self::IdleGpu => "idle-gpu",
            Self::StarvedGpu => "starved-gpu",
            Self::ThrottledGpu => "throttled-gpu",
            Self::HungGpu => "hung-gpu",
        }
    }

    pub fn names_a_cause(self) -> bool {
        !matches!(self, Self::Nothing | Self::Undecided)
    }

    /// Whether the run could not have used more of its CPUs, whatever it had asked for.
    pub fn is_a_wait(self) -> bool {
        matches!(self, Self::Swapping | Self::Memory | Self::Io | Self::Contention)
    }
}

/// `None` for a run that the nodes did not measure, a short one, and a session, which waits for its user.
pub fn of(run: &Run) -> Option<Verdict> {
    let evidence = Evidence::of(run)?;
    Some(if evidence.is_whole() { evidence.verdict() } else { Verdict::Undecided })
}

/// Known only where all nodes measured the run.
pub fn unused_nodes(run: &Run) -> Option<u32> {
    let seconds = run.elapsed()?.0 as f64;
    let is_used = |(_, cpu): &&(Text, Millis)| cpu.seconds() >= IDLE * seconds;
    Some(run.nodes()?.saturating_sub(run.node_cpu.as_ref()?.iter().filter(is_used).count() as u32))
}

/// A run's figures as rates and shares.
struct Evidence<'a> {
    run: &'a Run,
    signs: &'a Signs,
    seconds: f64,
    /// How many steps worked side by side, on average. Each node's part of one counts.
    steps: f64,
    cpus: f64,
    /// CPUs, on average.
    busy: f64,
}

impl<'a> Evidence<'a> {
    fn of(run: &'a Run) -> Option<Self> {
        static NONE: Signs = Signs {
            stalled: None,
            step_time: None,
            unequal_nodes: None,
            idle_gpus: None,
            throttled: None,
            spinning: None,
            xids: None,
        };
        if !run.marks.has(Mark::FromNodes) || !run.is_from_slurm() || interactive::is_session(&run.request) {
            return None;
        }
        let seconds = if run.goes_on() { run.measured_elapsed() } else { run.exact_seconds() };
        let (seconds, signs) =
            (seconds.filter(|it| *it >= LEAST_SECONDS)?, run.signs.as_deref().unwrap_or(&NONE));
        let nodes = run.nodes().unwrap_or(1).saturating_sub(unused_nodes(run).unwrap_or(0)).max(1);
        Some(Self {
            run,
            signs,
            seconds,
            steps: signs.step_time.map_or(nodes.into(), |time| (time.seconds() / seconds).max(1.0)),
            cpus: run.cpus().filter(|cpus| *cpus > 0)?.into(),
            busy: run.usage.cpu?.seconds() / seconds,
        })
    }

    /// The samples go on while a job is suspended, and cgroup v1 then shows its threads as waiting for I/O.
    fn is_whole(&self) -> bool {
        let suspended = self.run.outcome.suspended.unwrap_or_default().0 as f64;
        self.run.cpu_efficiency().is_some() && suspended < self.seconds / 10.0
    }

    /// Of the time of the steps that worked.
    fn share(&self, time: Option<Millis>) -> Option<f64> {
        Some((time?.seconds() / self.seconds / self.steps).min(1.0))
    }

    /// Threads that ran or waited for a CPU, on average. Unknown if the samples missed much of the work.
    fn runnable(&self) -> Option<f64> {
        Some(self.run.usage.runnable?.seconds() / self.seconds).filter(|threads| *threads >= 0.7 * self.busy)
    }

    fn is_busy(&self) -> bool {
        self.busy >= BUSY_CPUS * self.run.asked_cpus().map_or(self.cpus, f64::from)
    }

    /// The kernel's own count is of the time in which any one thread waited, which says less of a run with many.
    fn io_wait(&self) -> Option<f64> {
        let by_kernel = || self.run.usage.io_stall.filter(|_| self.busy < self.steps);
        self.share(self.run.usage.blocked.or_else(by_kernel))
    }

    fn waits_for_io(&self) -> bool {
        self.io_wait() >= Some(WAITING)
    }

    fn has_too_many_threads(&self) -> bool {
        // A pipeline has a few more than its CPUs, and loses nothing by that.
        let least = (1.5 * self.cpus).max(self.cpus + 2.5).max(1.4 * self.busy);
        self.runnable() >= Some(least)
    }

    fn has_one_thread(&self) -> bool {
        self.share(self.run.usage.one_thread) >= Some(0.85) && self.busy <= 1.05 * self.steps
    }

    fn lacks_memory(&self) -> Option<Verdict> {
        let usage = &self.run.usage;
        let swapped =
            usage.peak_swap.zip(usage.peak_node_memory).is_some_and(|(swap, all)| swap.0 > all.0 / 20);
        match self.share(usage.memory_stall) {
            Some(share) if swapped && share >= SWAPPING => Some(Verdict::Swapping),
            Some(share) if share >= WAITING => Some(Verdict::Memory),
            // Without the kernel's count, nothing tells a wait for swap from one for files.
            None if swapped && self.waits_for_io() => Some(Verdict::Undecided),
            _ => None,
        }
    }

    fn has_gpus(&self) -> bool {
        self.run.gpus().max(self.run.shards()) > Some(0)
    }

    fn verdict(&self) -> Verdict {
        let unused = unused_nodes(self.run).filter(|unused| *unused > 0 && Some(*unused) < self.run.nodes());
        match self.lacks_memory() {
            // The kernel counts the time in which any one thread waited.
            Some(verdict) if !self.is_busy() || self.cpus <= 2.0 * self.steps => verdict,
            _ if self.has_gpus() => self.of_gpus(),
            _ if self.has_too_many_threads() => Verdict::TooManyThreads,
            // A node whose tasks only waited for a file server used no CPU either.
            _ if self.waits_for_io() && !self.is_busy() => Verdict::Io,
            _ if unused.is_some() => Verdict::UnusedNodes,
            _ if self.is_busy() => Verdict::Nothing,
            _ => self.of_idle_cpus(),
        }
    }

    fn of_idle_cpus(&self) -> Verdict {
        let asked = self.run.asked_cpus().map_or(self.cpus, f64::from);
        let is_loaded = |[_, most]: &[crate::signs::NodeLoad; 2]| {
            most.cpu.seconds() / self.seconds >= 0.25 * f64::from(most.cores)
        };
        match self.runnable() {
            _ if self.signs.unequal_nodes.as_ref().is_some_and(is_loaded) => Verdict::UnequalNodes,
            // One thread may also have waited for its CPU, and then what cost more is the cause.
            Some(threads)
                if self.has_one_thread() && asked / self.steps >= (threads / self.busy).max(1.9) =>
            {
                Verdict::OneThread
            }
            Some(threads)
                if (threads >= 0.5 * asked || self.has_one_thread())
                    && self.busy <= 0.6 * threads.min(self.cpus) =>
            {
                Verdict::Contention
            }
            _ => Verdict::Undecided,
        }
    }

    fn of_gpus(&self) -> Verdict {
        let lasted = |sign: &Option<(Millis, _)>| sign.as_ref().map_or(0.0, |(time, _)| time.seconds());
        let has_hung = lasted(&self.signs.spinning) >= HUNG_SECONDS.min(self.seconds / 2.0)
            && self.run.state() != Some(State::Completed);
        match self.run.usage.gpu_utilization() {
            _ if has_hung => Verdict::HungGpu,
            None => Verdict::Undecided,
            Some(busy) if busy < IDLE && self.waits_for_io() => Verdict::Io,
            Some(busy) if busy < IDLE || self.signs.idle_gpus.is_some() => Verdict::IdleGpu,
            Some(_) if lasted(&self.signs.throttled) >= THROTTLED * self.seconds => Verdict::ThrottledGpu,
            Some(busy) if busy >= BUSY_GPUS => Verdict::Nothing,
            // One thread for each card is busy in a healthy job too: CUDA spins while it waits.
            Some(busy) if self.waits_for_io() || (busy < 0.4 && self.busy >= 0.9 * self.cpus) => {
                Verdict::StarvedGpu
            }
            Some(_) => Verdict::Undecided,
        }
    }
}
