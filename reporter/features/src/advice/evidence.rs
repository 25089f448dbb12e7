//! What some runs show about a job's needs, in a form that adds up.

use sledger_model::{gpu_share::CARD, run::Run};
use sledger_record::{Bytes, Method, State};

use crate::job::ran_out_of_memory;

/// A request that some run came closer to than this is raised; one further off is never.
pub(super) const TIGHT: f64 = 0.9;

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
    /// The highest request; 0 if none is known.
    pub asked: f64,
    /// Over the completed runs with a request: the hours that it cost, and the hours for one unit.
    pub cost: f64,
    pub unit_cost: f64,
}

impl Need {
    fn completed(used: f64, asked: Option<f64>, unit_cost: f64) -> Self {
        let (asked, unit_cost) = asked.map_or((0.0, 0.0), |asked| (asked, unit_cost));
        Self { runs: 1, most: used, asked, cost: asked * unit_cost, unit_cost, ..Self::default() }
    }

    /// A run that failed for another cause needed at least what it had used by then.
    fn at_least(used: f64) -> Self {
        Self { most: used, ..Self::default() }
    }

    fn ran_out(limit: f64) -> Self {
        Self { shortages: 1, too_little: limit, asked: limit, ..Self::default() }
    }

    fn add(&mut self, other: &Self) {
        self.runs += other.runs;
        self.most = self.most.max(other.most);
        self.is_even_share |= other.is_even_share;
        self.shortages += other.shortages;
        self.too_little = self.too_little.max(other.too_little);
        self.asked = self.asked.max(other.asked);
        self.cost += other.cost;
        self.unit_cost += other.unit_cost;
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    pub runs: u32,
    pub time: Need,
    pub memory: Need,
    pub cores: Need,
    /// The runs whose memory figure may be page cache.
    pub cache_suspects: u32,
    /// And those whose figure may be low.
    pub low_peaks: u32,
    /// Over the completed runs: the sum of the logarithms of their times, and of the squares of those.
    log_times: [f64; 2],
    pub most_cpu_seconds: f64,
    pub most_nodes: u32,
    /// In bytes a node, whether or not the run's use is known.
    pub most_memory_held: f64,
    /// The completed runs whose GPUs were watched, their GPU hours, and the highest utilisation.
    pub gpu_runs: u32,
    pub gpu_hours: f64,
    pub busiest_gpus: f64,
}

pub fn memory_per_node(run: &Run) -> Option<f64> {
    Some(run.memory()?.0 as f64 / f64::from(run.nodes().unwrap_or(1).max(1)))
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

impl Evidence {
    pub fn of(run: &Run) -> Self {
        let state = if ran_out_of_memory(run) { Some(State::OutOfMemory) } else { run.state() };
        let nodes = run.nodes().unwrap_or(1);
        let is_complete = state == Some(State::Completed);
        let elapsed = run.elapsed().map(|elapsed| elapsed.0 as f64);
        let (limit, hours) = (run.time_limit().map(|limit| limit.0 as f64), elapsed.unwrap_or(0.0) / 3600.0);
        let time = match state {
            Some(State::Completed) => elapsed.map(|elapsed| Need::completed(elapsed, limit, 1.0 / 3600.0)),
            Some(State::Timeout) => limit.or(elapsed).map(Need::ran_out),
            Some(State::Failed | State::OutOfMemory) => elapsed.map(Need::at_least),
            // A job that was cancelled may have been hanging.
            _ => None,
        };
        let log_time = elapsed.filter(|_| is_complete).map_or(0.0, |elapsed| elapsed.max(60.0).ln());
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
                Need::at_least(held.map_or(f64::MAX, |held| held * TIGHT).min(bytes as f64))
            })
        } else if is_complete {
            peak.map(|peak| Need::completed(peak, held, f64::from(nodes) * hours / f64::from(1 << 30)))
        } else {
            peak.map(Need::at_least)
        };

        let is_measured = is_complete && run.usage_is_whole();
        let cpu = run.usage.cpu.filter(|_| is_measured && !run.cpu_is_implausible()).map(|cpu| cpu.seconds());
        let seconds =
            run.exact_seconds().filter(|seconds| run.measured_time.is_some() || *seconds >= SHORTEST_TIMED_S);
        let cores = cpu.zip(seconds).zip(run.cpus());
        let cores =
            cores.map(|((cpu, seconds), cpus)| Need::completed(cpu / seconds, Some(cpus.into()), hours));
        let gpus = run
            .usage
            .gpu_utilization()
            .zip(run.gpu_millionths())
            .filter(|(_, gpus)| is_measured && *gpus > 0);
        Self {
            runs: 1,
            time: time.unwrap_or_default(),
            memory: Need { is_even_share, ..memory.unwrap_or_default() },
            cores: cores.unwrap_or_default(),
            cache_suspects: run.memory_may_be_cache().into(),
            low_peaks: run.memory_may_be_low().into(),
            log_times: [log_time, log_time * log_time],
            most_cpu_seconds: cpu.unwrap_or(0.0),
            most_nodes: nodes,
            most_memory_held: held.unwrap_or(0.0),
            gpu_runs: gpus.is_some().into(),
            gpu_hours: gpus.map_or(0.0, |(_, gpus)| gpus as f64 / CARD as f64 * hours),
            busiest_gpus: gpus.map_or(0.0, |(busy, _)| busy),
        }
    }

    /// A workflow's job that was cancelled will be run again, and needs at least the time that it had.
    pub fn of_workflow_job(run: &Run) -> Self {
        let mut evidence = Self::of(run);
        if let (Some(State::Cancelled), Some(elapsed)) = (run.state(), run.elapsed()) {
            evidence.time = Need::at_least(elapsed.0 as f64);
        }
        evidence
    }

    /// Run times spread by factors, so this is three standard deviations above the mean of their logarithms.
    pub fn time_for_the_spread(&self) -> f64 {
        let (runs, [sum, squares]) = (f64::from(self.time.runs), self.log_times);
        let variance = (squares - sum * sum / runs).max(0.0) / (runs - 1.0);
        if runs < 2.0 { 0.0 } else { (sum / runs + 3.0 * variance.sqrt()).exp() }
    }

    pub fn add(&mut self, other: &Self) {
        self.runs += other.runs;
        self.time.add(&other.time);
        self.memory.add(&other.memory);
        self.cores.add(&other.cores);
        self.cache_suspects += other.cache_suspects;
        self.low_peaks += other.low_peaks;
        self.log_times = [0, 1].map(|power| self.log_times[power] + other.log_times[power]);
        self.most_cpu_seconds = self.most_cpu_seconds.max(other.most_cpu_seconds);
        self.most_nodes = self.most_nodes.max(other.most_nodes);
        self.most_memory_held = self.most_memory_held.max(other.most_memory_held);
        self.gpu_runs += other.gpu_runs;
        self.gpu_hours += other.gpu_hours;
        self.busiest_gpus = self.busiest_gpus.max(other.busiest_gpus);
    }
}
