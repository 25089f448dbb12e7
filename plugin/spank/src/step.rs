//! The life of the step in this slurmstepd: when readings are taken, and by whom.
//!
//! A thread takes the samples, and the hooks take the first and last readings themselves. Nobody holds
//! the lock while reading, so a slow sample delays no hook; it is dropped if it comes too late.

use std::{
    fmt, process,
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use sledger_plugin_common::catch;
use sledger_record::NodeRecord;

use crate::{
    arguments::Arguments,
    complaints, os, pace,
    probe::{self, Cgroup, PeakWatch, Pid, Target},
    tally::Tally,
};

pub struct Step {
    identity: NodeRecord,
    arguments: Arguments,
    state: Mutex<State>,
    phase_changed: Condvar,
}

struct State {
    phase: Phase,
    tally: Tally,
    forked: u32,
    ended: u32,
    start: Instant,
    start_ms: i64,
    length: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Forking,
    Running,
    /// The last task has ended.
    Ending,
    Over,
}

impl Step {
    pub fn new(identity: NodeRecord, arguments: Arguments) -> Self {
        let stepd = process::id();
        let tally = Tally::new(stepd, &Target { stepd, ..Target::default() }.read());
        let start = Instant::now();
        let state =
            State { phase: Phase::Forking, tally, forked: 0, ended: 0, start, start_ms: 0, length: None };
        Self { identity, arguments, state: Mutex::new(state), phase_changed: Condvar::new() }
    }

    pub fn arguments(&self) -> &Arguments {
        &self.arguments
    }

    /// Only `init` can do this: under `contain_spank` the later hooks run in short-lived clones.
    pub fn start_threads(&'static self) {
        self.start_thread("sledger-sample", "samples", || self.sample_while_running());
    }

    fn start_thread(
        &'static self,
        name: &'static str,
        topic: &'static str,
        body: impl FnOnce() + Send + 'static,
    ) {
        let complain = move |cause: &dyn fmt::Display| {
            complaints::tell(topic, &format!("{self} lacks {topic}"), &cause.to_string());
        };
        let guarded = move || catch(name, body).unwrap_or_else(|panicked| complain(&panicked));
        os::spawn(name, guarded).unwrap_or_else(|error| complain(&format!("cannot start a thread: {error}")));
    }

    /// Slurm lets no task run before it has told us of the last one.
    pub fn task_forked(&self, task: Option<Pid>) {
        let mut state = self.state();
        let target = &mut state.tally.target;
        let stepd = target.stepd;
        // The extern step has no task, but a child that sleeps in its cgroup.
        let pids = task.map_or_else(|| probe::children(stepd, 1), |task| vec![task]);
        let pids: Vec<Pid> = pids.into_iter().filter(|pid| *pid != process::id()).collect();
        target.known.extend(pids.iter().map(|pid| (*pid, None)));
        state.forked += 1;
        if state.phase == Phase::Forking && state.forked >= self.identity.tasks.unwrap_or(1) {
            let cgroup_of = |pid: &Pid| Cgroup::of_task(*pid, stepd, self.identity.job, self.identity.step);
            state.tally.target.cgroup = pids.iter().find_map(cgroup_of);
            state.tally.memory.tasks_inherit(probe::stepd_peak_memory(stepd));
            let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            (state.start, state.start_ms) = (Instant::now(), since_epoch.as_millis() as i64);
            self.enter(&mut state, Phase::Running);
        }
    }

    /// After the last task, the cgroup is still there and the processes left behind still live.
    pub fn task_ended(&self) {
        let mut state = self.state();
        state.ended += 1;
        if state.ended >= state.forked {
            self.end(state);
        }
    }

    fn end(&self, mut state: MutexGuard<State>) {
        if state.phase == Phase::Running {
            let (length, target) = (state.start.elapsed(), state.tally.target.clone());
            state.length = Some(length);
            self.enter(&mut state, Phase::Ending);
            drop(state);
            let reading = target.read();
            self.state().tally.add(length.as_millis() as u64, reading, None);
        }
    }

    /// `None` if no task ever ran.
    pub fn finish(&self) -> Option<NodeRecord> {
        self.end(self.state());
        let mut state = self.state();
        let length_ms =
            state.length.filter(|_| state.phase == Phase::Ending).map(|length| length.as_millis() as u64);
        self.enter(&mut state, Phase::Over);
        let length_ms = length_ms?;
        let remains = state.tally.target.read_remains();
        state.tally.add(length_ms, remains, None);
        Some(NodeRecord {
            start_ms: state.start_ms,
            end_ms: state.start_ms.saturating_add_unsigned(length_ms),
            usage: state.tally.usage(),
            timeline: state.tally.timeline(length_ms),
            ..self.identity.clone()
        })
    }

    /// After a fault the figures cannot be trusted, so there will be no record.
    pub fn abandon(&self) {
        self.enter(&mut self.state(), Phase::Over);
    }

    fn sample_while_running(&self) {
        let mut watch = None;
        self.repeat_while_running(|age| {
            let target = self.state().tally.target.clone();
            let watch = watch.get_or_insert_with(|| target.cgroup.as_ref().and_then(PeakWatch::open));
            let recent_peak = watch.as_ref().and_then(PeakWatch::take);
            let mut reading = target.read();
            let memory = match &mut reading.cgroup.memory {
                Some(memory) => {
                    memory.recent_peak = recent_peak;
                    Some(memory.needed)
                }
                None => probe::count_shared_pages_once(&reading.processes),
            };
            let mut state = self.state();
            if state.phase == Phase::Running {
                state.tally.add(age.as_millis() as u64, reading, memory);
            }
        });
    }

    /// Calls `sample` with the step's age, as often as its cost allows, until the last task ends.
    fn repeat_while_running(&self, mut sample: impl FnMut(Duration)) {
        let forked = self.phase_changed.wait_while(self.state(), |state| state.phase == Phase::Forking);
        let start = forked.unwrap_or_else(PoisonError::into_inner).start;
        let (mut spent, mut last) = (os::thread_cpu_time(), Duration::ZERO);
        while self.rest(pace::rest(start.elapsed(), spent, last)) {
            sample(start.elapsed());
            let total = os::thread_cpu_time();
            (spent, last) = (total, total - spent);
        }
    }

    /// False as soon as the step no longer runs.
    fn rest(&self, length: Duration) -> bool {
        let rested = self
            .phase_changed
            .wait_timeout_while(self.state(), length, |state| state.phase == Phase::Running);
        rested.unwrap_or_else(PoisonError::into_inner).0.phase == Phase::Running
    }

    fn enter(&self, state: &mut State, phase: Phase) {
        state.phase = phase;
        self.phase_changed.notify_all();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "step {}.{}", self.identity.job, self.identity.step)
    }
}
