//! The threads that watch a step. Each source has its own, so that one that is slow or hangs costs only its figures.

use std::{ops::Range, sync::MutexGuard, time::Duration};

use sledger_gpu::{Device, GpuReading};
use sledger_plugin_common::catch;

use super::{Phase, State, Step};
use crate::{
    deliver, error_log, os,
    pace::{Hurries, Pace},
    probe::{Cgroup, NodeMemory, NodeStorage, Packages, PeakWatch, ThreadCounter, counters},
    programs::{self, Programs},
    snapshots,
    spike_detector::Need,
};

/// Starting NVML takes the driver's time, which a step shorter than this would only lose.
const GPU_DELAY: Duration = Duration::from_millis(500);

/// The kernel's counts of stalls hold 4.3 s between two updates. While a lone process is stuck, only a reading updates them.
const PRESSURE_INTERVAL_MS: u64 = 2000;

impl Step {
    /// Only `init` can do this: under `contain_spank` the later hooks run in short-lived clones.
    pub fn start_threads(&'static self, live: Option<Duration>) {
        self.start_thread("sledger-sample", "samples", Self::sample_processes);
        self.start_thread("sledger-glance", "samples", Self::glance_at_memory);
        self.start_thread("sledger-storage", "requests to storage", Self::count_storage);
        if !self.gpus.held.is_empty() {
            self.start_thread("sledger-gpu", "GPU figures", Self::sample_gpus);
        }
        if Packages::may_exist() {
            self.start_thread("sledger-energy", "CPU energy", Self::sample_energy);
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
        let log_error = move |cause: String| error_log::tell(name, &format!("{self} lacks {gives}"), &cause);
        let run = move || {
            self.wait_while(|state| state.phase == Phase::Forking);
            body(self)
        };
        let guarded = move || {
            catch(name, run).unwrap_or_else(|panicked| Err(panicked.to_string())).unwrap_or_else(log_error);
            // What a thread has read can be told from the tasks' I/O only while it lives.
            self.wait_while(|state| state.phase != Phase::Over);
        };
        os::spawn(name, guarded).unwrap_or_else(|error| log_error(format!("cannot start a thread: {error}")));
    }

    fn sample_processes(&self) -> Result<(), String> {
        let (mut watch, mut counter) = (None, ThreadCounter::default());
        self.repeat_while_running(
            &Pace::WALK,
            |state| state.need_of_sample,
            |rested| {
                let target = self.state().tally.target.clone();
                let watch = watch.get_or_insert_with(|| target.cgroup.as_ref().and_then(PeakWatch::open));
                let mut reading = target.sample(watch.as_ref());
                reading.threads = counter.count(&reading.processes);
                if let Some(mut state) = self.state_while_running() {
                    state.tally.add(rested.end, reading);
                    state.need_of_sample = Need::None;
                    self.changed.notify_all();
                }
            },
        );
        Ok(())
    }

    fn glance_at_memory(&self) -> Result<(), String> {
        let cgroup = self.state().tally.target.cgroup.clone();
        let (mut has_huge_pages, mut pressure_read_ms) = (true, 0);
        let glance = |rested: Range<u64>| {
            let mut reading = cgroup.as_ref().map(Cgroup::glance).unwrap_or_default();
            if rested.end >= pressure_read_ms + PRESSURE_INTERVAL_MS {
                reading.counters.io_stall = cgroup.as_ref().and_then(|cgroup| counters::stall(cgroup, "io"));
                pressure_read_ms = rested.end;
            }
            let node = (reading.memory.is_none() || has_huge_pages).then(NodeMemory::read).flatten();
            has_huge_pages = node.is_some_and(|node| node.huge_pages.is_some());
            let watched = self.state().tally.programs.as_ref().map(Programs::watched);
            let glimpses = programs::glimpse(watched.unwrap_or_default());
            if let Some(mut state) = self.state_while_running() {
                if let Some(programs) = &mut state.tally.programs {
                    programs.glance(rested.end, glimpses);
                }
                let before = state.need_of_sample;
                state.need_of_sample = state.tally.glance(rested.end, reading, node);
                if state.need_of_sample > before {
                    self.changed.notify_all();
                }
            }
        };
        self.repeat_while_running(&Pace::GLANCE, |_| Need::None, glance);
        Ok(())
    }

    /// Only at the step's two ends.
    fn count_storage(&self) -> Result<(), String> {
        let before = NodeStorage::read();
        self.state().awaits_storage = true;
        self.wait_while(|state| state.phase == Phase::Running);
        let growth = NodeStorage::read().since(&before);
        let mut state = self.state();
        (state.tally.storage.of_node, state.awaits_storage) = (Some(growth), false);
        self.changed.notify_all();
        Ok(())
    }

    fn sample_gpus(&self) -> Result<(), String> {
        if !self.rest(GPU_DELAY) {
            return Ok(());
        }
        let mut devices = sledger_gpu::open(&self.gpus)?;
        let mut add = |span: Range<u64>, read: fn(&mut dyn Device, &[u32]) -> GpuReading| {
            let processes = Vec::from_iter(self.state().tally.target.known.keys().copied());
            for (place, device) in devices.iter_mut().enumerate() {
                let reading = read(device.as_mut(), &processes);
                self.state().gpus[place].add(span.clone(), reading);
            }
        };
        self.with_last_reading(|| {
            add(self.now()..self.now(), |device, _| device.read_counters());
            self.repeat_while_running(
                &Pace::GPUS,
                |_| Need::None,
                |rested| add(rested, |device, all| device.read(all)),
            );
            add(self.now()..self.now(), |device, _| device.read_counters());
        });
        Ok(())
    }

    fn sample_energy(&self) -> Result<(), String> {
        let packages = Packages::find().ok_or("cannot read the packages' zones in /sys/class/powercap")?;
        let first = packages.read().ok_or("cannot read energy_uj in /sys/class/powercap")?;
        let now = self.now();
        self.state().tally.energy.add(now, first, Some(Duration::ZERO));
        let add = || {
            if let Some(meter) = packages.read() {
                let (now, mut state) = (self.now(), self.state());
                let cpu = (state.phase == Phase::Running).then(|| state.tally.cpu_time());
                state.tally.energy.add(now, meter, cpu);
            }
        };
        // Just after a sample, the step's CPU time and the node's are of the same moment.
        let after_next_sample = |_| {
            let seen = self.state().tally.walked_ms;
            self.wait_while(|state| state.phase == Phase::Running && state.tally.walked_ms == seen);
            add();
        };
        self.with_last_reading(|| {
            self.repeat_while_running(&Pace::ENERGY, |_| Need::None, after_next_sample);
            add();
        });
        Ok(())
    }

    /// Neither the samples nor the step's end wait for a server.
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

    /// Calls `sample` as often as its cost allows, and sooner at `need`, until the last task ends.
    /// It is told from when to when the thread has just rested, in milliseconds since the step's start.
    fn repeat_while_running(
        &self,
        pace: &Pace,
        need: fn(&State) -> Need,
        mut sample: impl FnMut(Range<u64>),
    ) {
        let (start, spent_before) = (self.state().start, os::thread_cpu_time());
        let mut hurried = Hurries::default();
        loop {
            let (age, spent) = (start.elapsed(), os::thread_cpu_time() - spent_before);
            let hurries = |state: &State| pace.can_hurry(need(state), start.elapsed(), spent, &hurried);
            let goes_on_resting = |state: &mut State| state.phase == Phase::Running && !hurries(state);
            let state = self.wait_at_most(self.state(), pace.rest(age, spent, &hurried), goes_on_resting);
            if state.phase != Phase::Running {
                return;
            }
            let is_hurried = hurries(&state);
            if is_hurried {
                pace.note_hurry(need(&state), start.elapsed(), spent, &mut hurried);
            }
            drop(state);
            sample(age.as_millis() as u64..start.elapsed().as_millis() as u64);
            if is_hurried {
                hurried.cost += os::thread_cpu_time() - spent_before - spent;
            }
        }
    }

    /// The step's record briefly waits for `body` to return.
    fn with_last_reading(&self, body: impl FnOnce()) {
        self.state().last_readers += 1;
        body();
        self.state().last_readers -= 1;
        self.changed.notify_all();
    }

    /// False as soon as the step no longer runs.
    fn rest(&self, length: Duration) -> bool {
        self.wait_at_most(self.state(), length, |state| state.phase == Phase::Running).phase == Phase::Running
    }

    fn wait_while(&self, holds: impl FnMut(&mut State) -> bool) {
        drop(self.changed.wait_while(self.state(), holds));
    }

    fn state_while_running(&self) -> Option<MutexGuard<'_, State>> {
        Some(self.state()).filter(|state| state.phase == Phase::Running)
    }

    /// In milliseconds since the step's start.
    fn now(&self) -> u64 {
        self.state().start.elapsed().as_millis() as u64
    }
}
