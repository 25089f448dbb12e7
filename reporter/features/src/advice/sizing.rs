//! From evidence and a request to the next request. A job that dies costs more than one that asks for too much.

use sledger_model::job_limits::{PartitionLimits, SiteLimits};
use sledger_record::MemoryPer;

use super::{
    asked::{Asked, Origin},
    evidence::{Evidence, Need, SACCT_SAMPLING_S, SHORTEST_TIMED_S},
    finding::{Ceiling, Finding, Resource, Verdict},
    margins::{self, MIB, round_memory, round_time, round_up},
};

/// A GPU below this utilisation in every run was not used.
const IDLE_GPU: f64 = 0.01;

/// A request is lowered only to this much of itself, or less.
const WORTH_A_CHANGE: f64 = 0.95;
const WORTH_A_CHANGE_OF_TIME: f64 = 0.75;

/// In bytes.
const LEAST_GAIN: f64 = 100.0 * MIB;

/// For memory that the tasks may share out unevenly.
const UNEVEN: f64 = 1.5;

/// Times the longest run. A job that has had no limit gives no sign when it is about to take longer.
const WITHOUT_A_LIMIT: f64 = 10.0;

/// One may be the user's correction. With more, they choose a limit for each run, and know more than we do.
const MOST_RAISES_OF_LIMIT: u32 = 1;

#[derive(Clone, Debug)]
pub struct Advice {
    pub asked: Asked,
    pub evidence: Evidence,
    pub memory: Finding,
    pub time: Finding,
    pub cpus: Finding,
    /// For a job that keeps the CPUs that it has.
    pub time_on_same_cpus: Finding,
    pub uses_gpus: Option<bool>,
    pub limits: Option<PartitionLimits>,
    min_runs: u32,
}

impl Advice {
    pub(super) fn new(evidence: Evidence, asked: Asked, site: &SiteLimits, min_runs: u32) -> Self {
        let limits = site.of(&asked.association, asked.nodes.unwrap_or(1));
        Self::within(evidence, asked, limits, min_runs)
    }

    /// From the same runs.
    pub(super) fn for_request(&self, asked: Asked) -> Self {
        Self::within(self.evidence, asked, self.limits.clone(), self.min_runs)
    }

    fn within(evidence: Evidence, asked: Asked, limits: Option<PartitionLimits>, min_runs: u32) -> Self {
        let sizing = Sizing { evidence: &evidence, asked: &asked, limits: limits.as_ref(), min_runs };
        let (memory, time_on_same_cpus) = (sizing.memory(), sizing.time(asked.cpus));
        let cpus = sizing.cpus(&memory, &time_on_same_cpus);
        let time = cpus.change().map_or(time_on_same_cpus, |cpus| sizing.time(Some(cpus as u32)));
        let is_busy = evidence.busiest_gpus >= IDLE_GPU;
        let uses_gpus = (is_busy || (evidence.gpu_runs >= min_runs && !asked.is_session)).then_some(is_busy);
        Self { asked, evidence, memory, time, cpus, time_on_same_cpus, uses_gpus, limits, min_runs }
    }

    pub fn runs(&self) -> u32 {
        self.evidence.runs
    }

    pub fn findings(&self) -> [&Finding; 3] {
        [&self.memory, &self.time, &self.cpus]
    }

    pub fn idle_gpu_hours(&self) -> Option<f64> {
        self.uses_gpus.map(|is_used| if is_used { 0.0 } else { self.evidence.gpu_hours })
    }

    /// Whether there is something to do.
    pub fn has_any(&self) -> bool {
        self.uses_gpus == Some(false)
            || self.findings().iter().any(|it| it.change().is_some() || it.ran_out())
    }

    /// Whether there were enough runs to judge anything by.
    pub fn is_judged(&self) -> bool {
        self.findings().iter().any(|it| it.is_judged())
    }

    /// Only for ordering: jobs that die come first, and then those that leave the most unused.
    pub fn urgency(&self) -> f64 {
        let weighted = [
            (self.cpus.saved, 1.0),
            (self.memory.saved, 0.25),
            (self.time.saved, 0.01),
            (self.idle_gpu_hours(), 10.0),
        ];
        let hours: f64 = weighted.iter().map(|(saved, weight)| saved.unwrap_or(0.0).max(0.0) * weight).sum();
        match (self.has_any(), self.is_judged()) {
            (true, _) => hours + if self.memory.ran_out() || self.time.ran_out() { 1e12 } else { 0.0 },
            (false, true) => -1.0,
            (false, false) => -2.0,
        }
    }

    /// The memory to ask for, in the request's own unit. With fewer CPUs it keeps what they would take with them.
    pub fn memory_to_ask(&self, cpus: Option<f64>) -> Option<(MemoryPer, f64)> {
        let Asked { layout, memory, memory_units, .. } = &self.asked;
        let goes_by_cpus = matches!(layout.memory_per, None | Some(MemoryPer::Cpu));
        let bytes = self.memory.change().or(memory.filter(|_| cpus.is_some() && goes_by_cpus))?;
        let (unit, units) = match (layout.memory_per, cpus.zip(self.asked.cpus)) {
            (Some(MemoryPer::Cpu), Some((fewer, before))) if self.asked.counts_cores() => {
                (MemoryPer::Cpu, (*memory_units)? * fewer / f64::from(before))
            }
            (Some(MemoryPer::Cpu), Some((fewer, _))) => {
                (MemoryPer::Cpu, fewer / f64::from(self.asked.nodes.unwrap_or(1).max(1)))
            }
            (Some(unit @ (MemoryPer::Cpu | MemoryPer::Gpu)), _) => (unit, (*memory_units)?),
            _ => (MemoryPer::Node, 1.0),
        };
        // Rounding up must pass neither the limit nor, unless it ran out, what it had.
        let most = match self.memory.ran_out() {
            true => self.limits.as_ref().and_then(|limits| Some(limits.node_memory?.0 as f64)),
            false => *memory,
        };
        let each = round_up(bytes / units, MIB)
            .min(most.map_or(f64::MAX, |most| (most / units / MIB).floor() * MIB));
        Some((unit, each.max(MIB)))
    }
}

struct Sizing<'a> {
    evidence: &'a Evidence,
    asked: &'a Asked,
    limits: Option<&'a PartitionLimits>,
    min_runs: u32,
}

impl Sizing<'_> {
    fn memory(&self) -> Finding {
        let (Evidence { memory: need, cache_suspects, low_peaks, .. }, asked) = (self.evidence, self.asked);
        let goes_by_node = matches!(asked.layout.memory_per, None | Some(MemoryPer::Node));
        let has_fewer_nodes = asked.nodes.is_some_and(|nodes| nodes < self.evidence.most_nodes);
        let factor = match asked.may_move_tasks() {
            // Then one node may get them all.
            moves if has_fewer_nodes || (moves && goes_by_node) => {
                self.evidence.most_memory_in_all / need.most.max(1.0)
            }
            _ => 1.0,
        };
        let is_uneven = need.is_even_share || (asked.may_move_tasks() && !goes_by_node);
        let wanted =
            margins::memory(need.most, need.runs, &self.evidence.peaks, if is_uneven { UNEVEN } else { 1.0 });
        let wanted = round_memory(wanted * factor.max(1.0));
        let limit = self.limits.and_then(|limits| Some(limits.node_memory?.0 as f64));
        let doubt = match () {
            () if *cache_suspects > 0 && need.shortages == 0 => Some(Verdict::MayBeCache(*cache_suspects)),
            () if *low_peaks > 0 && need.runs < self.min_runs => Some(Verdict::MayBeLow(*low_peaks)),
            () => self.too_short(need, SACCT_SAMPLING_S),
        };
        let whole_nodes = asked.gets_whole_nodes(self.limits).then_some("it has its nodes to itself");
        let obstacle = whole_nodes.or(self.may_do_more());
        let verdict = self
            .raised(Resource::Memory, wanted, limit)
            .or(doubt)
            .unwrap_or_else(|| self.lowered(Resource::Memory, wanted, limit, obstacle));
        Finding::new(Resource::Memory, *need, asked.memory, verdict)
    }

    fn time(&self, cpus: Option<u32>) -> Finding {
        let (evidence, need) = (self.evidence, &self.evidence.time);
        let wanted = margins::time(need.most, need.runs, &evidence.times);
        let wanted = if self.asked.time.is_none() {
            wanted.max(round_time(WITHOUT_A_LIMIT * need.most))
        } else {
            wanted
        };
        let wanted = wanted.max(cpus.map_or(0.0, |cpus| round_time(self.slowest_on(cpus.into()))));
        let limit = self.limits.and_then(|limits| Some(limits.time?.0 as f64));
        let has_fewer_gpus = self.asked.gpus.is_some_and(|gpus| gpus < evidence.most_gpus)
            && !self.asked.gets_whole_nodes(self.limits);
        let verdict = self.raised(Resource::Time, wanted, limit).unwrap_or_else(|| {
            let is_open =
                self.asked.time.is_none() && !margins::are_alike(need.most, need.runs, &evidence.times);
            let obstacle = (has_fewer_gpus.then_some("it has fewer GPUs than its runs had"))
                .or(is_open.then_some("it has no known limit, and its times differ too much to choose one"));
            match self.lowered(Resource::Time, wanted, limit, obstacle) {
                Verdict::Lower(_) | Verdict::Fits if evidence.raises_of_limit > MOST_RAISES_OF_LIMIT => {
                    Verdict::Varies
                }
                verdict => verdict,
            }
        });
        Finding::new(Resource::Time, *need, self.asked.time, verdict)
    }

    /// On fewer CPUs a run is at worst slower by their factor, or by all its CPU time on those of one task.
    fn slowest_on(&self, cpus: f64) -> f64 {
        let Evidence { time, cores, most_cpu_seconds, .. } = self.evidence;
        if cpus >= cores.most_asked || cpus <= 0.0 {
            return 0.0;
        }
        let by_factor = time.most * cores.most_asked / cpus;
        let of_a_task = cpus / f64::from(self.asked.tasks().unwrap_or(1));
        1.25 * if cores.runs == 0 {
            by_factor
        } else {
            by_factor.min(time.most + most_cpu_seconds / of_a_task)
        }
    }

    fn cpus(&self, memory: &Finding, time: &Finding) -> Finding {
        let (need, asked) = (&self.evidence.cores, self.asked.cpus.map(f64::from));
        let verdict = self.too_short(need, SHORTEST_TIMED_S).unwrap_or_else(|| {
            let whole_nodes = self.asked.gets_whole_nodes(self.limits).then_some("it gets whole nodes");
            self.before_lowering(Resource::Cpus, whole_nodes.or(self.may_do_more()))
                .unwrap_or_else(|| self.fewer_cpus(asked.unwrap_or(need.most_asked), memory, time))
        });
        Finding::new(Resource::Cpus, *need, asked, verdict)
    }

    fn fewer_cpus(&self, asked: f64, memory: &Finding, time: &Finding) -> Verdict {
        let (tasks, nodes) =
            (f64::from(self.asked.tasks().unwrap_or(1)), f64::from(self.asked.nodes.unwrap_or(1)));
        // A thread that is busy needs a core, and not half of one.
        let threads =
            self.limits.and_then(|limits| limits.cpus_a_core).filter(|_| !self.asked.counts_cores());
        let threads = f64::from(threads.unwrap_or(1).max(1));
        // A tenth of a core is start-up and bookkeeping, and no reason for another.
        let busy = (self.evidence.cores.most - 0.1).ceil().max(1.0) * threads;
        let each = self.limits.and_then(|limits| Some(limits.cpu_memory?.0 as f64));
        let for_memory =
            memory.request().or(self.asked.memory).zip(each).map_or(0.0, |(all, each)| all * nodes / each);
        let fewer = round_up(busy.max(for_memory).max(nodes) / tasks, threads) * tasks;
        let limit = time.asked.or_else(|| Some(self.limits?.time?.0 as f64));
        match () {
            // A program that keeps most of its CPUs busy would mainly get slower.
            () if busy * 2.0 > asked => Verdict::Fits,
            () if for_memory * 2.0 > asked => Verdict::Unchanged("Slurm gives it so many for its memory"),
            () if fewer * 2.0 > asked => Verdict::Unchanged("each task needs its own; fewer tasks may do"),
            () if time.ran_out() || limit.is_some_and(|limit| self.slowest_on(fewer) > limit) => {
                Verdict::Unchanged("with fewer it might pass its time limit")
            }
            () if memory.verdict == Verdict::AtLimit => Verdict::Unchanged("it lacks memory"),
            () => Verdict::Lower(fewer),
        }
    }

    fn need_and_request(&self, resource: Resource) -> (&Need, Option<f64>) {
        match resource {
            Resource::Memory => (&self.evidence.memory, self.asked.memory),
            Resource::Time => (&self.evidence.time, self.asked.time),
            Resource::Cpus => (&self.evidence.cores, self.asked.cpus.map(f64::from)),
        }
    }

    /// Only where a run has hit the request. One such run is enough.
    fn raised(&self, resource: Resource, wanted: f64, limit: Option<f64>) -> Option<Verdict> {
        let (need, asked) = self.need_and_request(resource);
        let asked = asked.unwrap_or(need.too_little);
        let is_it = |level: f64| (0.99 * asked..=1.01 * asked).contains(&level);
        let is_exceeded = match resource {
            // Slurm checks the limits once in a while.
            Resource::Time => need.most > asked + 60.0,
            // The fullest of several nodes may have more than the mean.
            _ => need.most > asked && self.evidence.most_nodes <= 1,
        };
        let is_hit = match self.asked.origin {
            Origin::Written => need.too_little >= 0.99 * asked || is_exceeded,
            _ => is_it(need.too_little) || is_it(need.overrun),
        };
        if !is_hit || asked <= 0.0 {
            return None;
        }
        let (round, step): (fn(f64) -> f64, _) =
            if resource == Resource::Time { (round_time, 60.0) } else { (round_memory, MIB) };
        // A limit that was too low is doubled, unless a later run shows how much is needed.
        let doubled = round(2.0 * need.too_little.max(need.most));
        let raised = if need.too_little >= need.most { doubled } else { wanted.min(doubled) };
        Some(match limit.map(|limit| (limit / step).floor() * step) {
            Some(limit) if limit <= asked => Verdict::AtLimit,
            Some(limit) if limit <= raised => Verdict::Raise(limit, Ceiling::Reached),
            _ => {
                Verdict::Raise(raised, if self.limits.is_some() { Ceiling::Below } else { Ceiling::Unknown })
            }
        })
    }

    fn lowered(
        &self,
        resource: Resource,
        wanted: f64,
        limit: Option<f64>,
        obstacle: Option<&'static str>,
    ) -> Verdict {
        let (need, asked) = self.need_and_request(resource);
        let (worth, doubled) = match resource {
            Resource::Time => (WORTH_A_CHANGE_OF_TIME, round_time(2.0 * need.too_little)),
            _ => (WORTH_A_CHANGE, round_memory(2.0 * need.too_little)),
        };
        let wanted = if need.too_little >= need.most { wanted.max(doubled) } else { wanted };
        let is_each_sized = self.asked.origin != Origin::Written
            && need.has_mixed_requests()
            && need.shortages == 0
            && need.cost <= wanted * need.unit_cost;
        self.before_lowering(resource, obstacle).unwrap_or(match () {
            () if is_each_sized => Verdict::Varies,
            () if resource == Resource::Memory && asked.is_some_and(|asked| asked - wanted < LEAST_GAIN) => {
                Verdict::Fits
            }
            () if asked.map(|asked| worth * asked).or(limit).is_none_or(|most| wanted <= most) => {
                Verdict::Lower(wanted)
            }
            () => Verdict::Fits,
        })
    }

    /// What speaks against asking for less, whatever the runs used.
    fn before_lowering(&self, resource: Resource, obstacle: Option<&'static str>) -> Option<Verdict> {
        let Evidence { running, longest_running, time, .. } = *self.evidence;
        if self.need_and_request(resource).0.runs < self.min_runs {
            return Some(Verdict::TooFewRuns(self.min_runs));
        } else if longest_running > time.most {
            return Some(Verdict::StillRunning(running, longest_running));
        }
        let by_hand = self.asked.is_session.then_some("what a session needs depends on what you do in it");
        by_hand.or(self.asked.fixed[resource as usize]).or(obstacle).map(Verdict::Unchanged)
    }

    /// More tasks, or more threads of a program that uses them, may need more memory and keep more CPUs busy.
    fn may_do_more(&self) -> Option<&'static str> {
        let cores = &self.evidence.cores;
        let has_more = cores.most_asked > 0.0 && self.asked.cpus.map(f64::from) > Some(cores.most_asked);
        let is_parallel =
            self.asked.layout.tasks > Some(1) || cores.runs == 0 || cores.most * 2.0 > cores.most_asked;
        (has_more && is_parallel).then_some("it has more CPUs than its runs had")
    }

    fn too_short(&self, need: &Need, seconds: f64) -> Option<Verdict> {
        let time = &self.evidence.time;
        (need.runs + need.shortages == 0 && time.runs > 0 && time.most < seconds)
            .then_some(Verdict::TooShort(seconds))
    }
}
