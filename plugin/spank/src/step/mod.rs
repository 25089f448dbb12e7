//! The life of the step in this slurmstepd.
//!
//! [`threads`] take the samples, and the hooks take the first and last readings themselves. Nobody holds
//! the lock while reading, so a slow sample delays no hook; it is dropped if it comes too late.

mod threads;

use std::{
    fmt, process,
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use sledger_gpu::Allocation;
use sledger_record::{NodeRecord, Timestamp};
use sledger_wire::Destination;

use crate::{
    gpu::GpuTally,
    probe::{self, Cgroup, Pid, Target},
    programs::Programs,
    spike_detector::Need,
    tally::Tally,
};

/// How long after the step's end its record waits for the energy counters, whose drivers may hang.
const LAST_READINGS: Duration = Duration::from_millis(20);

/// The same for the counters of storage, of which Lustre has a file for each of its servers.
const LAST_OF_STORAGE: Duration = Duration::from_millis(250);

pub struct Step {
    identity: NodeRecord,
    destination: Destination,
    gpus: Allocation,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    phase: Phase,
    tally: Tally,
    gpus: Vec<GpuTally>,
    forked: u32,
    ended: u32,
    first_failure: Option<u32>,
    start: Instant,
    start_ms: i64,
    length: Option<Duration>,
    need_of_sample: Need,
    /// The threads that read a counter once more when the step has ended, and have not yet.
    last_readers: u32,
    awaits_storage: bool,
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
    pub fn new(
        identity: NodeRecord,
        destination: Destination,
        gpus: Allocation,
        names_programs: bool,
    ) -> Self {
        let stepd = process::id();
        let mut tally = Tally::new(stepd, &Target { stepd, ..Target::default() }.read());
        tally.programs = names_programs.then(Programs::default);
        let state = State {
            phase: Phase::Forking,
            tally,
            gpus: gpus.held.iter().map(GpuTally::new).collect(),
            forked: 0,
            ended: 0,
            first_failure: None,
            start: Instant::now(),
            start_ms: 0,
            length: None,
            need_of_sample: Need::None,
            last_readers: 0,
            awaits_storage: false,
        };
        Self { identity, destination, gpus, state: Mutex::new(state), changed: Condvar::new() }
    }

    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    /// Slurm lets no task run before it has told us of the last one.
    pub fn task_forked(&self, task: Option<Pid>) {
        let mut state = self.state();
        let target = &mut state.tally.target;
        let stepd = target.stepd;
        // The extern step has no task, but may have a child that sleeps in its cgroup.
        let pids = task.map_or_else(|| probe::children(stepd, 1), |task| vec![task]);
        let pids: Vec<Pid> = pids.into_iter().filter(|pid| *pid != process::id()).collect();
        target.known.extend(pids.iter().map(|pid| (*pid, None)));
        state.forked += 1;
        if state.phase == Phase::Forking && state.forked >= self.identity.tasks.unwrap_or(1) {
            let NodeRecord { job, step, .. } = self.identity;
            let of_tasks = pids.iter().find_map(|pid| Cgroup::of_task(*pid, stepd, job, step));
            state.tally.target.cgroup = of_tasks.or_else(|| Cgroup::of_empty_step(stepd, job, step));
            state.tally.memory.tasks_inherit(probe::stepd_peak_memory(stepd));
            (state.start, state.start_ms) = (Instant::now(), Timestamp::now_ms());
            self.enter(&mut state, Phase::Running);
        }
    }

    /// After the last task, the cgroup is still there and the processes left behind still live.
    pub fn task_ended(&self, wait_status: Option<u32>) {
        let mut state = self.state();
        state.ended += 1;
        state.first_failure = state.first_failure.or(wait_status.filter(|status| *status != 0));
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
            self.state().tally.add(length.as_millis() as u64, reading);
        }
    }

    /// `None` if no task ever ran.
    pub fn finish(&self) -> Option<NodeRecord> {
        self.end(self.state());
        let state = self.state();
        let ended = state.start + state.length.unwrap_or_default();
        let left = |patience: Duration| patience.saturating_sub(ended.elapsed());
        let state = self.wait_at_most(state, left(LAST_READINGS), |state| state.last_readers > 0);
        let mut state = self.wait_at_most(state, left(LAST_OF_STORAGE), |state| state.awaits_storage);
        let length_ms =
            state.length.filter(|_| state.phase == Phase::Ending).map(|length| length.as_millis() as u64);
        self.enter(&mut state, Phase::Over);
        let length_ms = length_ms?;
        let remains = state.tally.target.read_remains();
        state.tally.add(length_ms, remains);
        Some(self.record(&state, length_ms))
    }

    fn record(&self, state: &State, length_ms: u64) -> NodeRecord {
        let gpus: Vec<_> = state.gpus.iter().map(|gpu| gpu.record(length_ms)).collect();
        let mut record = NodeRecord {
            start_ms: state.start_ms,
            end_ms: state.start_ms.saturating_add_unsigned(length_ms),
            usage: state.tally.usage(),
            wait_status: state.first_failure,
            timeline: state.tally.timeline(length_ms),
            gpus: (!gpus.is_empty()).then_some(gpus),
            ..self.identity.clone()
        };
        state.tally.explain(&mut record, length_ms);
        record
    }

    /// After a fault the figures cannot be trusted, so there will be no record.
    pub fn abandon(&self) {
        self.enter(&mut self.state(), Phase::Over);
    }

    fn wait_at_most<'a>(
        &self,
        state: MutexGuard<'a, State>,
        length: Duration,
        holds: impl FnMut(&mut State) -> bool,
    ) -> MutexGuard<'a, State> {
        self.changed.wait_timeout_while(state, length, holds).unwrap_or_else(PoisonError::into_inner).0
    }

    fn enter(&self, state: &mut State, phase: Phase) {
        state.phase = phase;
        self.changed.notify_all();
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
