//! What some runs show about a job's needs, in a form that adds up.

use sledger_model::{
    failure::{SIGKILL, SIGNALLED},
    gpu_share::CARD,
    run::{Mark, Run},
};
use sledger_record::{Bytes, Method, State};

use super::margins::{Highest, Spread};

/// A peak that may be too low is taken for at most this much of what the run had.
const DOUBTED_SHARE: f64 = 0.9;

/// sacct samples memory every 30 s unless a site says otherwise, so it may miss all of a shorter run.
pub(super) const SACCT_SAMPLING_S: f64 = 30.0;

/// Slurm's whole seconds say too little about the cores that a shorter run kept busy.
pub(super) const SHORTEST_TIMED_S: f64 = 10.0;

/// Of one resource, in seconds, bytes a node, or cores.
#[derive(Clone, Copy, Debug, Default)]
pub struct Need {
    /// The runs that completed, and whose use is known.
    pub runs: u32,
    /// The most that any run used without running out.
    pub most: f64,
    /// For some run over several nodes, only their total is known.
    pub is_even_share: bool,
    pub shortages: u32,
    /// The highest limit that a run ran into.
    pub too_little: f64,
    /// The highest request that a run went over and was let be.
    pub overrun: f64,
    /// The lowest and the highest request; 0 if none is known.
    pub least_asked: f64,
    pub most_asked: f64,
    /// Over the completed runs with a request: the hours that it cost, and the hours for one unit.
    pub cost: f64,
    pub unit_cost: f64,
}

impl Need {
    fn completed(used: f64, asked: Option<f64>, unit_cost: f64) -> Self {
        let unit_cost = asked.map_or(0.0, |_| unit_cost);
        Self { runs: 1, most: used, cost: asked.unwrap_or(0.0) * unit_cost, unit_cost, ..Self::default() }
    }

    /// A run that failed for another cause, or that goes on, needs at least what it had used by then.
    fn at_least(used: f64) -> Self {
        Self { most: used, ..Self::default() }
    }

    fn ran_out(limit: f64) -> Self {
        Self { shortages: 1, too_little: limit, ..Self::default() }
    }

    fn of(need: Option<Self>, asked: Option<f64>) -> Self {
        let asked = asked.unwrap_or(0.0);
        Self { least_asked: asked, most_asked: asked, ..need.unwrap_or_default() }
    }

    /// Whether this request is above all that the runs are known to have made.
    pub fn is_outgrown_by(&self, asked: Option<f64>) -> bool {
        self.most_asked > 0.0 && asked > Some(1.01 * self.most_asked)
    }

    pub fn has_mixed_requests(&self) -> bool {
        self.least_asked < 0.99 * self.most_asked
    }

    fn add(&mut self, other: &Self) {
        self.runs += other.runs;
        self.most = self.most.max(other.most);
        self.is_even_share |= other.is_even_share;
        self.shortages += other.shortages;
        self.too_little = self.too_little.max(other.too_little);
        self.overrun = self.overrun.max(other.overrun);
        if other.least_asked > 0.0 && (self.least_asked == 0.0 || other.least_asked < self.least_asked) {
            self.least_asked = other.least_asked;
        }
        self.most_asked = self.most_asked.max(other.most_asked);
        self.cost += other.cost;
        self.unit_cost += other.unit_cost;
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    /// Those that are over.
    pub runs: u32,
    pub time: Need,
    pub memory: Need,
    pub cores: Need,
    /// The runs whose memory figure may be page cache.
    pub cache_suspects: u32,
    /// And those whose figure may be low.
    pub low_peaks: u32,
    /// Of the completed runs.
    pub times: Spread,
    pub peaks: Highest,
    /// In bytes, over all of a run's nodes.
    pub most_memory_in_all: f64,
    pub most_cpu_seconds: f64,
    pub most_nodes: u32,
    pub most_gpus: u32,
    /// How many go on, and the seconds of the one that has gone on longest.
    pub running: u32,
    pub longest_running: f64,
    /// How often a run had a longer time limit than the one before it.
    pub raises_of_limit: u32,
    /// The completed runs whose GPUs were watched, their GPU hours, and the highest utilisation.
    pub gpu_runs: u32,
    pub gpu_hours: f64,
    pub busiest_gpus: f64,
}

pub fn memory_per_node(run: &Run) -> Option<f64> {
    Some(run.memory()?.0 as f64 / f64::from(run.nodes().unwrap_or(1).max(1)))
}

/// A job with whole nodes gets their GPUs unasked.
pub fn asked_gpus(run: &Run) -> Option<u32> {
    run.request.resources.gpu_count().or(run.gpus())
}

/// Only where it can be trusted.
pub fn peak_per_node(run: &Run) -> Option<f64> {
    trusted(run, run.usage.peak_node_memory.or(run.usage.peak_memory.filter(|_| run.nodes().is_none()))?)
}

fn trusted(run: &Run, peak: Bytes) -> Option<f64> {
    let is_brief = run.exact_seconds().is_some_and(|seconds| seconds < SACCT_SAMPLING_S);
    let is_missed = is_brief && run.usage.memory_method.is_some_and(Method::is_from_sacct);
    (run.usage_is_whole() && !is_missed && !run.memory_may_be_cache() && !run.memory_may_be_low())
        .then_some(peak.0 as f64)
}

/// Nextflow has no peak of such a task, and takes it to have run out of memory.
fn was_killed_in_trace(run: &Run) -> bool {
    run.marks.has(Mark::FromTrace) && run.outcome.exit_code == Some(SIGNALLED + SIGKILL)
}

/// Nextflow has Slurm send SIGUSR2 shortly before the limit, and the job then fails.
fn was_warned_of_its_limit(run: &Run) -> bool {
    const SIGUSR2: u32 = 12;
    let is_near =
        run.elapsed().zip(run.time_limit()).is_some_and(|(elapsed, limit)| elapsed.0 + 120 >= limit.0);
    let signal = run.outcome.exit_code.map(|code| code % SIGNALLED).max(run.outcome.signal);
    run.state() == Some(State::Failed) && signal == Some(SIGUSR2) && is_near
}

impl Evidence {
    /// Of a run that is over.
    pub fn of(run: &Run) -> Self {
        let state = match () {
            () if run.ran_out_of_memory() || was_killed_in_trace(run) => Some(State::OutOfMemory),
            () if was_warned_of_its_limit(run) => Some(State::Timeout),
            () => run.state(),
        };
        let nodes = run.nodes().unwrap_or(1);
        let is_complete = state == Some(State::Completed);
        let elapsed = run.elapsed().map(|elapsed| elapsed.0 as f64);
        let (limit, hours) = (run.time_limit().map(|limit| limit.0 as f64), elapsed.unwrap_or(0.0) / 3600.0);
        let time = match state {
            Some(State::Completed) => elapsed.map(|elapsed| Need::completed(elapsed, limit, 1.0 / 3600.0)),
            Some(State::Timeout) => limit.or(elapsed).map(Need::ran_out),
            // Whatever stopped it, the next may have as much to do.
            _ => elapsed.map(Need::at_least),
        };
        let even_share = || Some(trusted(run, run.usage.peak_memory?)? / f64::from(nodes.max(1)));
        let (peak, held) = (peak_per_node(run).or_else(even_share), memory_per_node(run));
        let is_even_share = peak.is_some() && peak_per_node(run).is_none();
        let memory = if state == Some(State::OutOfMemory) || run.usage.oom_kills > Some(0) {
            held.or(peak).map(Need::ran_out)
        } else if run.memory_may_be_low() {
            // It fitted into what it had, so a doubt is no reason to ask for more.
            let at_most =
                run.usage.peak_node_memory.zip(run.usage.memory_doubt).map(|(peak, doubt)| peak + doubt);
            at_most.map(|Bytes(bytes)| {
                Need::at_least(held.map_or(f64::MAX, |held| held * DOUBTED_SHARE).min(bytes as f64))
            })
        } else if is_complete {
            peak.map(|peak| Need::completed(peak, held, f64::from(nodes) * hours / f64::from(1 << 30)))
        } else {
            peak.map(Need::at_least)
        };
        // Slurm may give the fullest of several nodes more than the mean.
        let overrun = held.filter(|held| peak > Some(*held) && nodes <= 1).unwrap_or(0.0);
        let memory = Need { is_even_share, overrun, ..Need::of(memory, held) };

        let is_measured = is_complete && run.usage_is_whole();
        let cpu = run.usage.cpu.filter(|_| is_measured && !run.cpu_is_implausible()).map(|cpu| cpu.seconds());
        let seconds =
            run.exact_seconds().filter(|seconds| run.measured_time.is_some() || *seconds >= SHORTEST_TIMED_S);
        let cpus = run.asked_cpus().map(f64::from);
        let cores = cpu.zip(seconds.filter(|seconds| *seconds > 0.0 && cpus.is_some()));
        let cores = cores.map(|(cpu, seconds)| Need::completed(cpu / seconds, cpus, hours));
        let gpus = run
            .usage
            .gpu_utilization()
            .zip(run.gpu_millionths())
            .filter(|(_, gpus)| is_measured && *gpus > 0);
        Self {
            runs: 1,
            time: Need::of(time, limit),
            memory,
            cores: Need::of(cores, cpus),
            cache_suspects: run.memory_may_be_cache().into(),
            low_peaks: run.memory_may_be_low().into(),
            times: elapsed.filter(|_| is_complete).map(Spread::of).unwrap_or_default(),
            peaks: peak.filter(|_| memory.runs > 0).map(Highest::of).unwrap_or_default(),
            most_memory_in_all: run
                .usage
                .peak_memory
                .filter(|_| memory.most > 0.0)
                .map_or(0.0, |it| it.0 as f64),
            most_cpu_seconds: cpu.unwrap_or(0.0),
            most_nodes: nodes,
            most_gpus: asked_gpus(run).unwrap_or(0),
            gpu_runs: gpus.is_some().into(),
            gpu_hours: gpus.map_or(0.0, |(_, gpus)| gpus as f64 / CARD as f64 * hours),
            busiest_gpus: gpus.map_or(0.0, |(busy, _)| busy),
            ..Self::default()
        }
    }

    /// Of a run that has gone on for so long, and has used so much of a node's memory.
    pub fn of_running(elapsed: f64, peak: Option<Bytes>) -> Self {
        let memory = Need::at_least(peak.map_or(0.0, |peak| peak.0 as f64));
        Self { running: 1, longest_running: elapsed, memory, ..Self::default() }
    }

    pub fn add(&mut self, other: &Self) {
        self.runs += other.runs;
        self.time.add(&other.time);
        self.memory.add(&other.memory);
        self.cores.add(&other.cores);
        self.cache_suspects += other.cache_suspects;
        self.low_peaks += other.low_peaks;
        self.times.add(&other.times);
        self.peaks.add(&other.peaks);
        self.most_memory_in_all = self.most_memory_in_all.max(other.most_memory_in_all);
        self.most_cpu_seconds = self.most_cpu_seconds.max(other.most_cpu_seconds);
        self.most_nodes = self.most_nodes.max(other.most_nodes);
        self.most_gpus = self.most_gpus.max(other.most_gpus);
        self.raises_of_limit += other.raises_of_limit;
        self.running += other.running;
        self.longest_running = self.longest_running.max(other.longest_running);
        self.gpu_runs += other.gpu_runs;
        self.gpu_hours += other.gpu_hours;
        self.busiest_gpus = self.busiest_gpus.max(other.busiest_gpus);
    }
}
