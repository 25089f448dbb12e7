//! What waits and runs in a partition at one moment, and what that means for a job that arrives then.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use sledger_record::{Seconds, Text, Timestamp};

use super::{Job, Shape};

/// Stands in for a time limit that is unknown or unlimited.
const USUAL_LIMIT: Seconds = Seconds(86_400);

/// So many of the oldest waiting jobs are looked through for one that is no larger.
const OLDEST_LOOKED_AT: usize = 1000;

const FIGURES: usize = 17;

/// A job's request and the load that it met. Each figure is scaled, so that a step in one matters as much as a step in
/// any other.
#[derive(Clone, Copy)]
pub struct Situation([i16; FIGURES]);

impl Situation {
    const UNKNOWN: i16 = i16::MIN;
    /// A job that asks for e times as many CPUs is this far away.
    pub const UNIT: u32 = 32;

    fn of(figures: [Option<f64>; FIGURES]) -> Self {
        let scaled = |figure: f64| (figure * f64::from(Self::UNIT)).clamp(-9999.0, 9999.0) as i16;
        Self(figures.map(|figure| figure.map_or(Self::UNKNOWN, scaled)))
    }

    /// By the figures that both have.
    pub fn distance(&self, other: &Self) -> u32 {
        // A backtest spends its time here, and an iterator would make it ten times slower in a debug build.
        let (mut sum, mut place) = (0, 0);
        while place < FIGURES {
            let (a, b) = (self.0[place], other.0[place]);
            if a != Self::UNKNOWN && b != Self::UNKNOWN {
                sum += if a < b { b - a } else { a - b } as u32;
            }
            place += 1;
        }
        sum
    }
}

#[derive(Default)]
struct Waiting {
    tasks: u64,
    /// CPUs times time limits.
    cpu_seconds: u128,
}

impl Waiting {
    fn add(&mut self, job: &Job) {
        self.tasks += u64::from(job.tasks);
        self.cpu_seconds += cpu_seconds(job);
    }

    fn remove(&mut self, job: &Job) {
        self.tasks -= u64::from(job.tasks);
        self.cpu_seconds -= cpu_seconds(job);
    }
}

#[derive(Default)]
struct User {
    waiting: Waiting,
    arrivals: BTreeSet<(Timestamp, u64)>,
    running: u64,
    last_wait: Seconds,
}

/// CPUs or GPUs. The most that were ever busy stands for the partition's size, which a history may not tell.
#[derive(Default)]
struct Pool {
    busy: u64,
    size: u64,
}

impl Pool {
    /// How many more than are free. Below zero if some are left over.
    fn shortage(&self, wanted: u64) -> f64 {
        wanted as f64 - self.size.saturating_sub(self.busy) as f64
    }

    fn share(&self, amount: f64) -> f64 {
        amount / self.size.max(self.busy).max(1) as f64
    }
}

/// Jobs are known by numbers that the caller gives them.
#[derive(Default)]
pub struct Load {
    waiting: Waiting,
    /// The CPUs and the time limit of each waiting job, by its arrival.
    arrivals: BTreeMap<(Timestamp, u64), (u64, Seconds)>,
    /// The CPUs of each running job, by the end of its time limit.
    running: BTreeMap<(Timestamp, u64), u64>,
    cpus: Pool,
    gpus: Pool,
    users: FxHashMap<Option<Text>, User>,
}

fn cpus(shape: &Shape) -> u64 {
    shape.cpus.unwrap_or(1).max(1).into()
}

fn gpus(shape: &Shape) -> u64 {
    shape.gpus.unwrap_or(0).into()
}

fn limit(shape: &Shape) -> Seconds {
    shape.time_limit.map_or(USUAL_LIMIT, |limit| limit.min(Seconds(u32::MAX.into())))
}

fn cpu_seconds(job: &Job) -> u128 {
    u128::from(job.tasks) * u128::from(cpus(&job.shape)) * u128::from(limit(&job.shape).0)
}

impl Load {
    fn user(&mut self, job: &Job) -> &mut User {
        self.users.entry(job.shape.user.clone()).or_default()
    }

    pub fn arrive(&mut self, number: u64, job: &Job) {
        // Not at a start, since the job that made room for it may end in the same second.
        for pool in [&mut self.cpus, &mut self.gpus] {
            pool.size = pool.size.max(pool.busy);
        }
        self.waiting.add(job);
        self.arrivals.insert((job.arrival, number), (cpus(&job.shape), limit(&job.shape)));
        let user = self.user(job);
        user.waiting.add(job);
        user.arrivals.insert((job.arrival, number));
    }

    pub fn stop_waiting(&mut self, number: u64, job: &Job) {
        self.waiting.remove(job);
        self.arrivals.remove(&(job.arrival, number));
        let user = self.user(job);
        user.waiting.remove(job);
        user.arrivals.remove(&(job.arrival, number));
    }

    pub fn start(&mut self, number: u64, job: &Job, start: Timestamp) {
        self.running.insert((start + limit(&job.shape), number), cpus(&job.shape));
        self.cpus.busy += cpus(&job.shape);
        self.gpus.busy += gpus(&job.shape);
        let user = self.user(job);
        (user.running, user.last_wait) = (user.running + 1, start.since(job.arrival).unwrap_or_default());
    }

    pub fn end(&mut self, number: u64, job: &Job, start: Timestamp) {
        self.running.remove(&(start + limit(&job.shape), number));
        self.cpus.busy -= cpus(&job.shape);
        self.gpus.busy -= gpus(&job.shape);
        self.user(job).running -= 1;
    }

    /// By the running jobs' time limits.
    fn time_until_free(&self, wanted: u64, now: Timestamp) -> Seconds {
        let (mut shortage, mut free_at) = (self.cpus.shortage(wanted), now);
        for ((end, _), cpus) in &self.running {
            if shortage <= 0.0 {
                break;
            }
            (shortage, free_at) = (shortage - *cpus as f64, *end);
        }
        free_at.since(now).unwrap_or_default()
    }

    pub fn situation(&self, shape: &Shape, now: Timestamp) -> Situation {
        let (stranger, size) = (User::default(), (cpus(shape), limit(shape)));
        let user = self.users.get(&shape.user).unwrap_or(&stranger);
        let count = |count: u64| (count as f64).ln_1p();
        let minutes = |seconds: f64| (seconds / 60.0).ln_1p();
        let age = |arrival: Option<&(Timestamp, u64)>| {
            minutes(arrival.and_then(|(arrival, _)| now.since(*arrival)).unwrap_or_default().0 as f64)
        };
        let backlog = |waiting: &Waiting| minutes(self.cpus.share(waiting.cpu_seconds as f64));
        let mut oldest = self.arrivals.iter().take(OLDEST_LOOKED_AT);
        let no_larger = oldest.find(|(_, (cpus, limit))| *cpus <= size.0 && *limit <= size.1);
        let shortage = |pool: &Pool, wanted| 3.0 * pool.share(pool.shortage(wanted));
        // The CPUs, the GPUs and the time that a job asks for count most.
        let half = |figure: f64| Some(figure / 2.0);
        Situation::of([
            shape.cpus.map(|cpus| count(cpus.into())),
            shape.time_limit.map(|limit| minutes(limit.0 as f64)),
            shape.gpus.map(|gpus| 2.0 * count(gpus.into())),
            shape.nodes.and_then(|nodes| half(count(nodes.into()))),
            shape.memory.map(|memory| memory.gib().ln_1p() / 4.0),
            half(minutes(size.0 as f64 * size.1.0 as f64)),
            Some(shortage(&self.cpus, size.0)),
            shape.gpus.filter(|gpus| *gpus > 0).map(|gpus| shortage(&self.gpus, gpus.into())),
            half(minutes(self.time_until_free(size.0, now).0 as f64)),
            half(count(self.waiting.tasks)),
            half(backlog(&self.waiting)),
            half(age(no_larger.map(|(arrival, _)| arrival))),
            half(count(user.waiting.tasks)),
            half(backlog(&user.waiting)),
            half(age(user.arrivals.first())),
            half(count(user.running)),
            half(minutes(user.last_wait.0 as f64)),
        ])
    }
}
