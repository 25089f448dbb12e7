//! The life of the step in this slurmstepd: when readings are taken, and by whom.
//!
//! A thread takes the samples, and the hooks take the first and last readings themselves. Nobody holds
//! the lock while reading, so a slow sample delays no hook; it is dropped if it comes too late.

use std::{
    fmt,
    ops::Range,
    process,
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use sledger_plugin_common::catch;
use sledger_record::{NodeRecord, Timestamp};
use sledger_wire::Destination;

use crate::{
    complaints, deliver,
    gpu::{Allocation, Devices, GpuTally},
    os, pace,
    probe::{self, Cgroup, PeakWatch, Pid, Target},
    snapshots,
    tally::Tally,
};

/// Starting NVML takes the driver's time, which a step shorter than this would only lose.
const GPU_DELAY: Duration = Duration::from_millis(500);

pub struct Step {
    identity: NodeRecord,
    destination: Destination,
    gpus: Allocation,
    state: Mutex<State>,
    phase_changed: Condvar,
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
    pub fn new(identity: NodeRecord, destination: Destination, gpus: Allocation) -> Self {
        let stepd = process::id();
        let state = State {
            phase: Phase::Forking,
            tally: Tally::new(stepd, &Target { stepd, ..Target::default() }.read()),
            gpus: gpus.indices.iter().copied().map(GpuTally::new).collect(),
            forked: 0,
            ended: 0,
            first_failure: None,
            start: Instant::now(),
            start_ms: 0,
            length: None,
        };
        Self { identity, destination, gpus, state: Mutex::new(state), phase_changed: Condvar::new() }
    }

    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    /// Only `init` can do this: under `contain_spank` the later hooks run in short-lived clones.
    pub fn start_threads(&'static self, live: Option<Duration>) {
        self.start_thread("sledger-sample", "samples", Self::sample_processes);
        if self.gpus.can_be_measured() {
            self.start_thread("sledger-gpu", "GPU figures", Self::sample_gpus);
        }
        if let Some(interval) = live {
            self.start_thread("sledger-live", "snapshots", move |step| step.send_snapshots(interval));
        }
    }

    fn start_thread(
        &'static self,
        name: &'static str,
        gives: &'static str,
        body: impl FnOnce(&Self) -> Result<(), String> + Send + 'static,
    ) {
        let complain = move |cause: String| complaints::tell(name, &format!("{self} lacks {gives}"), &cause);
        let run = move || {
            self.wait_while(|phase| phase == Phase::Forking);
            body(self)
        };
        let guarded = move || {
            catch(name, run).unwrap_or_else(|panicked| Err(panicked.to_string())).unwrap_or_else(complain);
            // What a thread has read can be told from the tasks' I/O only while it lives.
            self.wait_while(|phase| phase != Phase::Over);
        };
        os::spawn(name, guarded).unwrap_or_else(|error| complain(format!("cannot start a thread: {error}")));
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
            state.tally.target.cgroup = of_tasks.or_else(|| Cgroup::of_empty_step(stepd, step));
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
        Some(self.record(&state, length_ms))
    }

    fn record(&self, state: &State, length_ms: u64) -> NodeRecord {
        let gpus: Vec<_> = state.gpus.iter().map(GpuTally::record).collect();
        NodeRecord {
            start_ms: state.start_ms,
            end_ms: state.start_ms.saturating_add_unsigned(length_ms),
            usage: state.tally.usage(),
            wait_status: state.first_failure,
            timeline: state.tally.timeline(length_ms),
            gpus: (!gpus.is_empty()).then_some(gpus),
            ..self.identity.clone()
        }
    }

    /// After a fault the figures cannot be trusted, so there will be no record.
    pub fn abandon(&self) {
        self.enter(&mut self.state(), Phase::Over);
    }

    fn sample_processes(&self) -> Result<(), String> {
        let mut watch = None;
        self.repeat_while_running(|rested| {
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
                state.tally.add(rested.end, reading, memory);
            }
        });
        Ok(())
    }

    /// A thread of its own, so that a driver that hangs costs only the GPU figures.
    fn sample_gpus(&self) -> Result<(), String> {
        if self.rest(GPU_DELAY) {
            let devices = Devices::open(&self.gpus.indices)?;
            self.repeat_while_running(|rested| {
                let readings = devices.read();
                for (gpu, reading) in self.state().gpus.iter_mut().zip(readings) {
                    gpu.add(rested.clone(), reading);
                }
            });
        }
        Ok(())
    }

    /// A thread of its own, so that neither the samples nor the step's end wait for a server.
    fn send_snapshots(&self, interval: Duration) -> Result<(), String> {
        let (mut pause, mut before) = (snapshots::first_delay(interval), None);
        while self.rest(pause) {
            pause = interval;
            let state = self.state();
            let (so_far, memory) = (self.record(&state, state.tally.latest_ms), state.tally.memory.level());
            let taken = state.start + Duration::from_millis(state.tally.latest_ms);
            drop(state);
            if let Some(snapshot) = snapshots::next(before.as_ref(), so_far, memory, interval) {
                deliver::offer_snapshot(&self.destination, snapshot.clone(), taken);
                before = Some(snapshot);
            }
        }
        Ok(())
    }

    fn wait_while(&self, holds: fn(Phase) -> bool) {
        drop(self.phase_changed.wait_while(self.state(), |state| holds(state.phase)));
    }

    /// Calls `sample` as often as its cost allows, until the last task ends. It is told from when
    /// to when the thread has just rested, in milliseconds since the step's start.
    fn repeat_while_running(&self, mut sample: impl FnMut(Range<u64>)) {
        let (start, spent_before) = (self.state().start, os::thread_cpu_time());
        let (mut spent, mut last) = (Duration::ZERO, Duration::ZERO);
        loop {
            let age = start.elapsed();
            if !self.rest(pace::rest(age, spent, last)) {
                return;
            }
            sample(age.as_millis() as u64..start.elapsed().as_millis() as u64);
            let total = os::thread_cpu_time() - spent_before;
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
