//! Replays one partition's jobs, notes the situation that each met, and finds those that met one like a given job's.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
};

use rustc_hash::FxHashMap;
use sledger_record::{Seconds, Text, Timestamp};

use super::{
    Shape, WaitRange,
    load::{Load, Situation},
    range::{Wait, rounded},
};
use crate::run::Run;

/// Older ones are forgotten.
const MOST_EXAMPLES: usize = 3000;

/// A range rests on so many jobs that have started.
const LIKE_JOBS: usize = 30;

/// A burst is what one user brings within an hour, such as an array. Its jobs fare alike, so only so many count.
const MOST_OF_A_BURST: u32 = 5;
const BURST_S: i64 = 3600;

const OTHER_QOS: u32 = 2 * Situation::UNIT;

/// A run, as far as it bears on waits.
#[derive(Clone, Debug)]
pub struct Job {
    pub shape: Shape,
    pub(super) tasks: u32,
    /// From when no hold, dependency or `--begin` kept it back.
    pub arrival: Timestamp,
    pub start: Option<Timestamp>,
    /// When it ended or was cancelled.
    end: Timestamp,
}

impl Job {
    /// `None` if it is not known ever to have been free to start.
    pub fn new(
        shape: Shape,
        tasks: Option<u64>,
        [submit, eligible, start, active_until]: [Option<Timestamp>; 4],
    ) -> Option<Self> {
        let arrival = match start {
            Some(start) => eligible.max(submit)?.min(start),
            None => eligible?.max(submit?),
        };
        let (tasks, end) = (tasks.unwrap_or(1).try_into().ok()?, active_until?);
        (start.is_some() || end >= arrival).then_some(Self { shape, tasks, arrival, start, end })
    }

    pub fn of(run: &Run) -> Option<Self> {
        let times = [run.submit, run.request.eligible, run.outcome.start, run.active_until()];
        Self::new(Shape::of(run), run.id.tasks(), times)
    }
}

/// In their order within a second.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Arrival,
    Start,
    End,
}

struct Example {
    situation: Situation,
    qos: Option<usize>,
    burst: u64,
    arrival: Timestamp,
    /// `None` while it waits.
    wait: Option<Wait>,
}

struct Burst {
    hour: i64,
    number: u64,
    jobs: u64,
}

/// It knows only what has happened in the time that it has replayed.
#[derive(Default)]
pub struct History {
    events: BinaryHeap<Reverse<(Timestamp, Event, u64)>>,
    /// Those that have events to come, each with the number of its example.
    jobs: FxHashMap<u64, (Job, Option<usize>)>,
    added: u64,
    load: Load,
    examples: VecDeque<Example>,
    forgotten: usize,
    whole_from: Option<Timestamp>,
    /// Each user's latest.
    bursts: FxHashMap<Option<Text>, Burst>,
    qos: FxHashMap<Text, usize>,
}

impl History {
    /// Where jobs that ended before this time are missing. Those that arrived before it then only add to the load.
    pub fn whole_from(time: Option<Timestamp>) -> Self {
        Self { whole_from: time, ..Self::default() }
    }

    /// It must not arrive in the time that has been replayed.
    pub fn add(&mut self, job: Job) {
        self.added += 1;
        self.events.push(Reverse((job.arrival, Event::Arrival, self.added)));
        self.jobs.insert(self.added, (job, None));
    }

    /// Goes through all that happens before `time`. It visits each job just before that arrives.
    pub fn replay_until(&mut self, time: Timestamp, mut visit: impl FnMut(&Self, &Job)) {
        while let Some(&Reverse((at, event, number))) = self.events.peek().filter(|next| next.0.0 < time) {
            self.events.pop();
            let Some((job, mut example)) = self.jobs.remove(&number) else { continue };
            let next = match (event, job.start) {
                (Event::Arrival, start) => {
                    visit(self, &job);
                    example = self.note_example(number, &job);
                    self.load.arrive(number, &job);
                    Some(start.map_or((job.end, Event::End), |start| (start, Event::Start)))
                }
                (Event::End, Some(start)) => {
                    self.load.end(number, &job, start);
                    None
                }
                (Event::End, None) => {
                    self.end_wait(number, &job, example, at);
                    None
                }
                (Event::Start, _) => {
                    self.end_wait(number, &job, example, at);
                    self.load.start(number, &job, at);
                    Some((job.end.max(at), Event::End))
                }
            };
            if let Some((at, event)) = next {
                self.events.push(Reverse((at, event, number)));
                self.jobs.insert(number, (job, example));
            }
        }
    }

    fn end_wait(&mut self, number: u64, job: &Job, example: Option<usize>, at: Timestamp) {
        self.load.stop_waiting(number, job);
        if let Some(example) = example.and_then(|it| self.examples.get_mut(it.checked_sub(self.forgotten)?)) {
            let length = at.since(job.arrival).unwrap_or_default();
            example.wait = Some(Wait { length, is_open: job.start.is_none() });
        }
    }

    fn note_example(&mut self, number: u64, job: &Job) -> Option<usize> {
        let fresh = || Burst { hour: job.arrival.0.div_euclid(BURST_S), number, jobs: 0 };
        let burst = self.bursts.entry(job.shape.user.clone()).or_insert_with(fresh);
        if burst.hour != fresh().hour {
            *burst = fresh();
        }
        burst.jobs += 1;
        // Of a burst, eight are kept for each doubling of its size, so that one array does not push out all else.
        let is_kept = burst.jobs.is_multiple_of(1 << burst.jobs.ilog2().saturating_sub(3));
        if !is_kept || Some(job.arrival) < self.whole_from {
            return None;
        }
        let next_qos = self.qos.len();
        self.examples.push_back(Example {
            situation: self.load.situation(&job.shape, job.arrival),
            qos: job.shape.qos.clone().map(|name| *self.qos.entry(name).or_insert(next_qos)),
            burst: burst.number,
            arrival: job.arrival,
            wait: None,
        });
        if self.examples.len() > MOST_EXAMPLES {
            self.examples.pop_front();
            self.forgotten += 1;
        }
        Some(self.forgotten + self.examples.len() - 1)
    }

    /// Of a job that arrives now, at the end of the replayed time. `None` if too few jobs are known.
    pub fn likely_wait(&self, shape: &Shape, now: Timestamp) -> Option<WaitRange> {
        WaitRange::of(self.like_waits(&self.load.situation(shape, now), shape, None, now)?)
    }

    /// What is left for a job that has waited since `arrival`, by the like jobs that waited longer than it has.
    pub fn likely_rest(mut self, shape: &Shape, arrival: Timestamp, now: Timestamp) -> Option<WaitRange> {
        self.replay_until(arrival, |_, _| ());
        let situation = self.load.situation(shape, arrival);
        self.replay_until(now + Seconds(1), |_, _| ());
        // Else the second in which a like job stops counting would tell how long that one waited.
        let waited = now.since(arrival).map(|waited| rounded(waited.0 as f64));
        WaitRange::of(self.like_waits(&situation, shape, waited.filter(|it| it.0 > 0), now)?)
    }

    /// Each without the time that has been `waited`.
    fn like_waits(
        &self,
        situation: &Situation,
        shape: &Shape,
        waited: Option<Seconds>,
        now: Timestamp,
    ) -> Option<Vec<Wait>> {
        let qos = shape.qos.as_ref().map(|name| self.qos.get(name).copied());
        // The nearest comes first, and of equals the newest.
        let rank = |(place, example): (usize, &Example)| {
            let of_qos = if qos.is_some_and(|qos| qos != example.qos) { OTHER_QOS } else { 0 };
            u64::from(u32::MAX - situation.distance(&example.situation) - of_qos) << 32 | place as u64
        };
        let mut nearest = BinaryHeap::from_iter(self.examples.iter().enumerate().map(rank));
        let (mut waits, mut started, mut of_burst) = (Vec::new(), 0, FxHashMap::<_, u32>::default());
        while started < LIKE_JOBS {
            let example = &self.examples[nearest.pop()? as u32 as usize];
            let so_far = Wait { length: now.since(example.arrival).unwrap_or_default(), is_open: true };
            let (wait, taken) = (example.wait.unwrap_or(so_far), of_burst.entry(example.burst).or_default());
            if Some(wait.length) > waited && *taken < MOST_OF_A_BURST {
                waits.push(Wait { length: Seconds(wait.length.0 - waited.unwrap_or_default().0), ..wait });
                started += usize::from(!wait.is_open);
                *taken += 1;
            }
        }
        Some(waits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3600;

    fn job(cpus: u32, submit: i64, wait: i64) -> Job {
        let times = [submit, submit, submit + wait, submit + wait + 60].map(|time| Some(Timestamp(time)));
        Job::new(Shape { cpus: Some(cpus), ..Shape::default() }, None, times).unwrap()
    }

    #[test]
    fn one_burst_or_a_few_jobs_give_no_range() {
        for (jobs, apart, has_range) in [(29, HOUR, false), (30, HOUR, true), (3000, 1, false)] {
            let (mut history, now) = (History::default(), Timestamp(100 * HOUR));
            (0..jobs).for_each(|number| history.add(job(1, number * apart, 7)));
            history.replay_until(now, |_, _| ());
            assert_eq!(history.likely_wait(&Shape::default(), now).is_some(), has_range, "{jobs}");
        }
    }

    #[test]
    fn nothing_that_happens_later_changes_a_range() {
        let mut random = fastrand::Rng::with_seed(1);
        let jobs =
            Vec::from_iter((0..400).map(|number| (random.u32(1..64), number * 900, random.i64(0..9 * HOUR))));
        for now in [50 * HOUR, 70 * HOUR + 1, 99 * HOUR] {
            let range = |later_by: i64| {
                let mut history = History::default();
                for (cpus, submit, wait) in jobs.iter().copied() {
                    history.add(job(cpus, submit, wait + if submit + wait >= now { later_by } else { 0 }));
                }
                history.replay_until(Timestamp(now), |_, _| ());
                history.likely_wait(&job(8, now, 0).shape, Timestamp(now)).unwrap()
            };
            assert_eq!(range(0), range(500 * HOUR));
        }
    }
}
