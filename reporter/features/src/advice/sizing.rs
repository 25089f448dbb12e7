//! From evidence to requests. A job that dies costs more than one that asks for too much.

use std::fmt;

use sledger_model::table::human::{self, count};

use super::evidence::{Evidence, Need, SACCT_SAMPLING_S, SHORTEST_TIMED_S, TIGHT};

/// With fewer runs than this the margins are wider.
const SETTLED_RUNS: u32 = 5;

/// A GPU below this utilisation in every run was not used.
const IDLE_GPU: f64 = 0.01;

const MIB: f64 = 1024.0 * 1024.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Resource {
    Memory,
    Time,
    Cpus,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Request(f64),
    /// This many are needed.
    TooFewRuns(u32),
    /// No run has a figure, and none lasted the seconds that sacct needs for one.
    TooShort(f64),
    /// In this many runs.
    MayBeCache(u32),
    MayBeLow(u32),
}

/// The verdict on one resource. Displayed, it gives the evidence.
#[derive(Clone, Copy, Debug)]
pub struct Finding {
    resource: Resource,
    need: Need,
    pub verdict: Verdict,
    /// In GiB hours, hours of time limit, or CPU hours. Below zero if the advice is to ask for more.
    pub saved: Option<f64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Advice {
    pub runs: u32,
    pub memory: Finding,
    pub time: Finding,
    pub cpus: Finding,
    /// For a job that keeps the CPUs that it has.
    pub time_on_same_cpus: Finding,
    /// The most memory that a run held on a node, in bytes.
    pub memory_held: Option<f64>,
    pub uses_gpus: Option<bool>,
    pub spans_nodes: bool,
    pub gpu_runs: u32,
    pub busiest_gpus: f64,
    gpu_hours: f64,
}

impl Advice {
    pub(super) fn from(evidence: &Evidence, min_runs: u32) -> Self {
        let find = |resource, need: Need, size: &dyn Fn(&Need) -> f64| {
            let are_too_short = |seconds| {
                need.runs + need.shortages == 0 && evidence.time.runs > 0 && evidence.time.most < seconds
            };
            let verdict = match resource {
                Resource::Memory if evidence.cache_suspects > 0 && need.shortages == 0 => {
                    Verdict::MayBeCache(evidence.cache_suspects)
                }
                Resource::Memory if evidence.low_peaks > 0 && need.runs + need.shortages < min_runs => {
                    Verdict::MayBeLow(evidence.low_peaks)
                }
                Resource::Memory if are_too_short(SACCT_SAMPLING_S) => Verdict::TooShort(SACCT_SAMPLING_S),
                Resource::Cpus if are_too_short(SHORTEST_TIMED_S) => Verdict::TooShort(SHORTEST_TIMED_S),
                _ if need.runs + need.shortages < min_runs => Verdict::TooFewRuns(min_runs),
                _ => Verdict::Request(size(&need)),
            };
            let mut finding = Finding { resource, need, verdict, saved: None };
            let saved = |request| need.cost - request * need.unit_cost;
            finding.saved = finding.request().filter(|_| need.unit_cost > 0.0).map(saved);
            finding
        };
        let time_on_same_cpus = find(Resource::Time, evidence.time, &|need| {
            let wanted =
                (need.most * if need.runs < SETTLED_RUNS { 3.0 } else { 2.0 }).max(need.most + 600.0);
            let wanted = wanted.max(evidence.time_for_the_spread().min(10.0 * need.most));
            round_up(bounded(need, wanted, round_time), 60.0)
        });
        // On fewer CPUs a run takes at worst its old time, and its CPU time shared out among them.
        let slowest = |cpus: f64| 1.25 * (evidence.time.most + evidence.most_cpu_seconds / cpus);
        // The partition may allow no longer a limit than the job has had.
        let longest_limit = match evidence.time.asked {
            0.0 => f64::INFINITY,
            asked => asked.max(time_on_same_cpus.request().unwrap_or(0.0)),
        };
        let cpus = find(Resource::Cpus, evidence.cores, &|need| {
            // A tenth of a core is start-up and bookkeeping, and no reason for another.
            let busy = (need.most - 0.1).ceil().max(1.0);
            // A program that keeps most of its CPUs busy would mainly get slower.
            if busy * 2.0 <= need.asked && slowest(busy) <= longest_limit { busy } else { need.asked }
        });
        let slowest = cpus.request().filter(|cpus| *cpus < evidence.cores.asked).map_or(0.0, slowest);
        let time = find(Resource::Time, evidence.time, &|_| {
            let request = time_on_same_cpus.request().unwrap_or(0.0);
            if slowest > request { round_up(round_time(slowest).min(longest_limit), 60.0) } else { request }
        });
        let memory = find(Resource::Memory, evidence.memory, &|need| {
            let wanted = need.most * if need.runs < SETTLED_RUNS || need.is_even_share { 1.5 } else { 1.25 };
            round_up(bounded(need, wanted.max(need.most + 100.0 * MIB), round_memory), MIB)
        });
        let is_busy = evidence.busiest_gpus >= IDLE_GPU;
        Self {
            runs: evidence.runs,
            memory,
            time,
            cpus,
            time_on_same_cpus,
            memory_held: Some(evidence.most_memory_held).filter(|held| *held > 0.0),
            uses_gpus: (is_busy || evidence.gpu_runs >= min_runs).then_some(is_busy),
            spans_nodes: evidence.most_nodes > 1,
            gpu_runs: evidence.gpu_runs,
            busiest_gpus: evidence.busiest_gpus,
            gpu_hours: evidence.gpu_hours,
        }
    }

    pub fn idle_gpu_hours(&self) -> Option<f64> {
        self.uses_gpus.map(|is_used| if is_used { 0.0 } else { self.gpu_hours })
    }

    pub fn has_any(&self) -> bool {
        self.uses_gpus == Some(false)
            || [self.memory, self.time, self.cpus].iter().any(|it| it.request().is_some())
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
        let dies = [self.memory, self.time]
            .iter()
            .any(|it| it.need.too_little > it.need.most && it.request().is_some());
        if self.has_any() { hours + if dies { 1e12 } else { 0.0 } } else { -1.0 }
    }
}

/// A limit that was too low is doubled, unless a later run shows how much is needed.
fn bounded(need: &Need, wanted: f64, round: fn(f64) -> f64) -> f64 {
    match need.shortages {
        0 if need.asked > 0.0 && need.most <= TIGHT * need.asked => round(wanted).min(need.asked),
        _ if need.too_little >= need.most => round(wanted.max(2.0 * need.too_little)),
        _ => round(wanted),
    }
}

fn round_time(seconds: f64) -> f64 {
    round_up(seconds, if seconds <= 7200.0 { 300.0 } else { 1800.0 })
}

fn round_memory(bytes: f64) -> f64 {
    round_up(
        bytes,
        MIB * if bytes <= 1000.0 * MIB {
            50.0
        } else if bytes <= 8192.0 * MIB {
            256.0
        } else {
            1024.0
        },
    )
}

fn round_up(figure: f64, step: f64) -> f64 {
    (figure / step).ceil() * step
}

impl Finding {
    pub fn request(&self) -> Option<f64> {
        if let Verdict::Request(request) = self.verdict { Some(request) } else { None }
    }

    pub fn without_saving(self) -> Self {
        Self { saved: None, ..self }
    }

    pub fn is_a_change(&self) -> bool {
        self.request().is_some_and(|request| request != self.need.asked)
    }

    fn show(&self, figure: f64) -> String {
        match self.resource {
            Resource::Memory => human::bytes(figure),
            Resource::Time => human::duration(figure),
            Resource::Cpus if figure.fract() == 0.0 => figure.to_string(),
            Resource::Cpus => format!("{figure:.2}"),
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (need, runs) = (&self.need, |runs: u32| count(runs.into(), "run"));
        let (most, unit) = match self.resource {
            Resource::Memory if need.is_even_share => ("peak, averaged over the nodes,", "GiB hours"),
            Resource::Memory => ("peak", "GiB hours"),
            Resource::Time => ("longest", "hours of limit"),
            Resource::Cpus => ("busiest", "CPU hours"),
        };
        let mut parts = Vec::new();
        if need.shortages > 0 {
            parts.push(format!("{} ran out at up to {}", runs(need.shortages), self.show(need.too_little)));
        }
        parts.push(match self.verdict {
            Verdict::MayBeCache(suspects) => {
                format!("in {} sacct's peak is at the limit, and may be page cache", runs(suspects))
            }
            Verdict::MayBeLow(suspects) => {
                format!(
                    "in {} the peak may be low, since a spike may have come between samples",
                    runs(suspects)
                )
            }
            Verdict::TooShort(seconds) => {
                format!("unknown, since sacct cannot measure runs under {seconds} s")
            }
            Verdict::TooFewRuns(_) if need.runs + need.shortages == 0 => {
                "no completed run has a usable figure".into()
            }
            Verdict::TooFewRuns(due) => {
                format!("too few runs to say: {} of {due}", need.runs + need.shortages)
            }
            Verdict::Request(_) if need.runs == 0 => "it may need more still".into(),
            Verdict::Request(_) => {
                let asked = Some(need.asked)
                    .filter(|asked| *asked > 0.0)
                    .map(|asked| format!(" of {}", self.show(asked)));
                format!("{most} {}{} in {}", self.show(need.most), asked.unwrap_or_default(), runs(need.runs))
            }
        });
        parts.extend(
            self.saved
                .filter(|saved| *saved > 1e-6)
                .map(|saved| format!("saves {} {unit}", human::number(saved))),
        );
        f.write_str(&parts.join("; "))
    }
}
