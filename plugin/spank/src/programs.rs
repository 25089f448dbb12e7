//! The CPU time and memory of each program in the step. A program is all processes of one name.
//!
//! Samples find the processes, and glances follow them in between. What a process used after it was last seen shows
//! only in what its parent has reaped, or else in the step's total. Of that it gets no more than it could have used at
//! its last pace.

use std::{cmp::Reverse, collections::BTreeMap, iter, time::Duration};

use sledger_record::{Bytes, ProgramRecord, Seconds, Text};

use crate::{
    os,
    probe::{self, Pid, Process, Reading, millis},
};

/// Of more names, the least is forgotten.
const MOST_NAMES: usize = 64;
const MOST_RECORDED: usize = 8;

/// A glance reads the clocks of the busiest processes and of a few others in turn, and the memory of those that worked
/// most. With more, it would cost too much to come twice a second, and would miss spikes.
const BUSIEST_CLOCKS: usize = 8;
const OTHER_CLOCKS: usize = 8;
const MOST_SIZES: usize = 2;

/// How far up an ended process's living ancestor is looked for.
const MOST_GENERATIONS: usize = 8;

/// A task has this name until it has run `exec`.
const LAUNCHER: &str = "slurmstepd";

/// Times are milliseconds since the step's start.
#[derive(Debug, Default)]
pub struct Programs {
    living: BTreeMap<Pid, Living>,
    by_name: BTreeMap<Text, Program>,
    /// The step's CPU time at the latest sample, all of which has gone to some program or to none.
    settled: Duration,
}

#[derive(Debug, Default)]
struct Living {
    name: Text,
    /// In clock ticks since boot.
    started: u64,
    parent: Pid,
    /// The CPU time of the children that it had waited for, at the latest sample.
    reaped: Duration,
    /// Its CPU time when it was last seen, and the part of that which its program has been given.
    cpu: Duration,
    given: Duration,
    /// In cores, when it was last seen.
    pace: f64,
    seen_ms: u64,
    /// When a glance found it gone.
    gone_ms: Option<u64>,
    /// Its resident anonymous memory when that was last read.
    size: u64,
    largest_mapped_files: u64,
}

#[derive(Debug, Default)]
struct Program {
    cpu: Duration,
    /// Of its living processes together.
    level: u64,
    peak: u64,
    from_ms: u64,
    until_ms: u64,
}

/// One process between two samples.
pub struct Glimpse {
    pid: Pid,
    /// `None` if it is gone.
    cpu: Option<Duration>,
    name_and_size: Option<(Text, u64)>,
}

/// `watched` are from [`Programs::watched`].
pub fn glimpse(watched: Vec<(Pid, Duration)>) -> Vec<Glimpse> {
    let mut all = Vec::from_iter(watched.into_iter().map(|(pid, before)| {
        let cpu = os::process_cpu_time(pid);
        (cpu.unwrap_or_default().saturating_sub(before), Glimpse { pid, cpu, name_and_size: None })
    }));
    all.sort_unstable_by_key(|(worked, _)| Reverse(*worked));
    for (_, glimpse) in all.iter_mut().take(MOST_SIZES).filter(|(worked, _)| !worked.is_zero()) {
        glimpse.name_and_size = probe::name_and_size(glimpse.pid);
    }
    all.into_iter().map(|(_, glimpse)| glimpse).collect()
}

impl Living {
    fn see(&mut self, at_ms: u64, cpu: Duration) {
        // The clock is finer than `/proc`, so a pace needs some time behind it.
        if let Some(passed @ 50..) = at_ms.checked_sub(self.seen_ms) {
            self.pace = cpu.saturating_sub(self.cpu).as_secs_f64() * 1000.0 / passed as f64;
        }
        (self.cpu, self.seen_ms) = (self.cpu.max(cpu), self.seen_ms.max(at_ms));
    }

    /// The most that it can have used unseen, if it had ended by `at_ms`.
    fn unseen(&self, at_ms: u64) -> f64 {
        self.pace * self.gone_ms.unwrap_or(at_ms).saturating_sub(self.seen_ms) as f64 / 1000.0
    }
}

impl Programs {
    /// With their CPU times so far.
    pub fn watched(&self) -> Vec<(Pid, Duration)> {
        let mut all = Vec::from_iter(self.living.iter().filter(|(_, it)| it.gone_ms.is_none()));
        if all.len() > BUSIEST_CLOCKS + OTHER_CLOCKS {
            all.select_nth_unstable_by(BUSIEST_CLOCKS, |(_, a), (_, b)| b.pace.total_cmp(&a.pace));
            all[BUSIEST_CLOCKS..].select_nth_unstable_by_key(OTHER_CLOCKS, |(_, it)| it.seen_ms);
            all.truncate(BUSIEST_CLOCKS + OTHER_CLOCKS);
        }
        all.into_iter().map(|(pid, it)| (*pid, it.cpu)).collect()
    }

    pub fn glance(&mut self, at_ms: u64, mut glimpses: Vec<Glimpse>) {
        // Memory that was given up comes first, or it would count together with what was taken after it.
        glimpses.sort_by_key(|glimpse| glimpse.cpu.is_some());
        for Glimpse { pid, cpu, name_and_size } in glimpses {
            let Some(living) = self.living.get_mut(&pid).filter(|living| living.seen_ms <= at_ms) else {
                continue;
            };
            if let Some(program) =
                self.by_name.get_mut(&living.name).filter(|_| cpu.is_none() || name_and_size.is_some())
            {
                program.level = program.level.saturating_sub(living.size);
            }
            if let Some((name, size)) = name_and_size {
                let program = program(&mut self.by_name, &name, living.seen_ms);
                program.level = program.level.saturating_add(size);
                program.peak = program.peak.max(program.level);
                (living.name, living.size) = (name, size);
            }
            match cpu {
                Some(cpu) => living.see(at_ms, cpu),
                None => living.gone_ms = Some(at_ms),
            }
        }
        self.forget_the_least();
    }

    /// `cpu` is the step's so far.
    pub fn add(&mut self, at_ms: u64, reading: &Reading, cpu: Duration) {
        let (mut ended, mut given) = (std::mem::take(&mut self.living), Duration::ZERO);
        let (mut sizes, mut newly_reaped) = (BTreeMap::<&Text, Vec<u64>>::new(), BTreeMap::new());
        for (pid, process) in &reading.processes {
            let is_known = ended.get(pid).is_some_and(|known| known.started == process.started);
            let known = is_known.then(|| ended.remove(pid)).flatten();
            let mut living = known.unwrap_or_else(|| {
                let age = reading.since_boot.saturating_sub(os::clock_tick().mul_f64(process.started as f64));
                Living {
                    started: process.started,
                    seen_ms: at_ms.saturating_sub(millis(age).0),
                    ..Living::default()
                }
            });
            let reaped = process.cpu.total.saturating_sub(process.own_cpu);
            newly_reaped.insert(*pid, reaped.saturating_sub(living.reaped));
            (living.parent, living.reaped) = (process.parent, reaped);
            let program = program(&mut self.by_name, &process.name, living.seen_ms);
            living.see(at_ms, process.own_cpu);
            given += give(&mut living, program, Duration::ZERO);
            note_memory(&mut living, program, process);
            sizes.entry(&process.name).or_default().push(process.memory.saturating_add(process.huge_pages));
            self.living.insert(*pid, living);
        }
        self.settle(at_ms, ended, &newly_reaped, cpu.saturating_sub(self.settled + given));
        self.add_up_memory(
            &sizes,
            reading.memory.map(|memory| memory.saturating_add(reading.huge_pages.unwrap_or(0))),
        );
        self.settled = cpu;
        self.forget_the_least();
    }

    /// `left` is what the step used since the sample before, and its living processes did not.
    fn settle(
        &mut self,
        at_ms: u64,
        ended: BTreeMap<Pid, Living>,
        newly_reaped: &BTreeMap<Pid, Duration>,
        mut left: Duration,
    ) {
        let mut by_parent = BTreeMap::<Option<Pid>, Vec<Living>>::new();
        let ancestors = Vec::from_iter(ended.values().map(|living| {
            let ancestors = iter::successors(Some(living.parent), |pid| Some(ended.get(pid)?.parent));
            ancestors.take(MOST_GENERATIONS).find(|pid| newly_reaped.contains_key(pid))
        }));
        for (ancestor, living) in ancestors.into_iter().zip(ended.into_values()) {
            by_parent.entry(ancestor).or_default().push(living);
        }
        let mut others = by_parent.remove(&None).unwrap_or_default();
        for (parent, reaped) in newly_reaped {
            let children = by_parent.remove(&Some(*parent)).unwrap_or_default();
            let known: Duration = children.iter().map(|child| child.given + child.reaped).sum();
            match reaped.checked_sub(known) {
                Some(new) => {
                    self.share_out(at_ms, children, new.min(left));
                    left = left.saturating_sub(new);
                }
                // It has not waited for all of them.
                None => others.extend(children),
            }
        }
        self.share_out(at_ms, others, left);
    }

    /// `left` is what these used since the sample before, together with any that no sample saw.
    fn share_out(&mut self, at_ms: u64, mut ended: Vec<Living>, left: Duration) {
        let seen: Duration = ended.iter().map(|living| living.cpu - living.given).sum();
        let (left, most) =
            (left.saturating_sub(seen).as_secs_f64(), ended.iter().map(|it| it.unseen(at_ms)).sum::<f64>());
        // With more left than they can have used, others came and went unseen, and the middle is the best guess.
        let share = if left <= most * 1.1 + 0.05 { left / most.max(1e-9) } else { 0.5 };
        for living in &mut ended {
            let unseen =
                Duration::try_from_secs_f64(living.unseen(at_ms) * share.min(1.1)).unwrap_or_default();
            let program = program(&mut self.by_name, &living.name, living.seen_ms);
            give(living, program, unseen);
        }
    }

    /// Processes that share pages each count them all, so a program holds no more than the step has left for it.
    fn add_up_memory(&mut self, sizes: &BTreeMap<&Text, Vec<u64>>, of_step: Option<u64>) {
        let largest = |sizes: &Vec<u64>| sizes.iter().copied().max().unwrap_or(0);
        let of_all: u64 = sizes.values().map(largest).sum();
        let spare = of_step.unwrap_or(0).saturating_sub(of_all);
        for (name, program) in &mut self.by_name {
            program.level =
                sizes.get(name).map_or(0, |own| own.iter().sum::<u64>().min(largest(own) + spare));
            program.peak = program.peak.max(program.level);
        }
    }

    fn forget_the_least(&mut self) {
        if self.by_name.len() > MOST_NAMES {
            let kept =
                Vec::from_iter(self.ranked().into_iter().take(MOST_NAMES).map(|(name, _)| name.clone()));
            self.by_name.retain(|name, _| kept.contains(name));
        }
    }

    /// By their share of the most CPU time that any has, or of the most memory.
    fn ranked(&self) -> Vec<(&Text, &Program)> {
        let mut all = Vec::from_iter(&self.by_name);
        let cpu = all.iter().map(|(_, it)| it.cpu).fold(Duration::from_millis(100), Ord::max);
        let peak = all.iter().map(|(_, it)| it.peak).fold(64 << 20, Ord::max) as f64;
        let rank = |program: &Program| program.cpu.div_duration_f64(cpu).max(program.peak as f64 / peak);
        all.sort_by(|a, b| rank(b.1).total_cmp(&rank(a.1)));
        all
    }

    /// The most telling first. `peak` is the step's. Of an extern step, only what was adopted into it is of interest.
    pub fn record(&self, peak: Option<Bytes>, is_extern: bool) -> Vec<ProgramRecord> {
        let is_notable = |(name, program): &(&Text, &Program)| {
            let has_lasted = !is_extern && program.until_ms >= program.from_ms + 1000;
            name.as_str() != LAUNCHER
                && (has_lasted || program.cpu.as_millis() >= 100 || program.peak >= 16 << 20)
        };
        let record = |(name, program): (&Text, &Program)| ProgramRecord {
            // A byte that is no UTF-8 would take three.
            name: name.replace(char::REPLACEMENT_CHARACTER, "?").into(),
            cpu: millis(program.cpu),
            peak_memory: Bytes(program.peak).min(peak.unwrap_or(Bytes(u64::MAX))),
            from: Seconds((program.from_ms + 500) / 1000),
            until: Seconds((program.until_ms + 500) / 1000),
        };
        self.ranked().into_iter().filter(is_notable).take(MOST_RECORDED).map(record).collect()
    }
}

fn program<'a>(all: &'a mut BTreeMap<Text, Program>, name: &Text, since_ms: u64) -> &'a mut Program {
    let program = all.entry(name.clone()).or_insert(Program { from_ms: since_ms, ..Program::default() });
    program.from_ms = program.from_ms.min(since_ms);
    program
}

/// Says how much.
fn give(living: &mut Living, program: &mut Program, unseen: Duration) -> Duration {
    let due = living.cpu - std::mem::replace(&mut living.given, living.cpu) + unseen;
    program.cpu += due;
    program.until_ms = program.until_ms.max(living.seen_ms);
    due
}

/// The kernel's peak of a process includes the files that it has mapped.
fn note_memory(living: &mut Living, program: &mut Program, process: &Process) {
    living.largest_mapped_files = living.largest_mapped_files.max(process.mapped_files);
    living.size = process.memory.saturating_sub(process.shared_memory + process.swapped);
    living.name = process.name.clone();
    program.peak = program.peak.max(process.peak_resident.saturating_sub(living.largest_mapped_files));
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A process, its name, and its CPU time in milliseconds.
    fn sample(programs: &mut Programs, at_ms: u64, step_ms: u64, living: &[(Pid, &str, u64)]) {
        let process = |(pid, name, ms): &(Pid, &str, u64)| {
            (
                *pid,
                Process { name: (*name).into(), own_cpu: Duration::from_millis(*ms), ..Process::default() },
            )
        };
        let (processes, since_boot) = (living.iter().map(process).collect(), Duration::from_millis(at_ms));
        programs.add(
            at_ms,
            &Reading { processes, since_boot, ..Reading::default() },
            Duration::from_millis(step_ms),
        );
    }

    fn cpu_times(programs: &Programs) -> Vec<(String, u64)> {
        let all = programs.record(None, false).into_iter();
        all.filter(|it| it.cpu.0 > 0).map(|it| (it.name.to_string(), it.cpu.0)).collect()
    }

    #[test]
    fn what_a_program_used_after_its_last_sample_is_found_in_the_steps_total() {
        let mut programs = Programs::default();
        sample(&mut programs, 5000, 5000, &[(1, "sh", 0), (2, "gzip", 5000)]);
        sample(&mut programs, 10_000, 10_000, &[(1, "sh", 0), (3, "sort", 1000)]);
        assert_eq!(cpu_times(&programs), [("gzip".into(), 9000), ("sort".into(), 1000)]);
    }

    #[test]
    fn it_does_not_get_the_time_of_short_processes_that_followed_it() {
        let mut programs = Programs::default();
        sample(&mut programs, 10_000, 10_000, &[(2, "gzip", 10_000)]);
        programs.glance(10_500, vec![Glimpse { pid: 2, cpu: None, name_and_size: None }]);
        sample(&mut programs, 15_000, 15_000, &[]);
        assert_eq!(cpu_times(&programs), [("gzip".into(), 10_250)]);
    }

    #[test]
    fn what_its_parent_has_reaped_tells_it_from_short_processes_beside_it() {
        let mut programs = Programs::default();
        let process = |parent, name: &str, [own, reaped]: [u64; 2]| {
            let cpu = probe::Cpu { total: Duration::from_millis(own + reaped), ..probe::Cpu::default() };
            Process {
                name: name.into(),
                parent,
                own_cpu: Duration::from_millis(own),
                cpu,
                ..Process::default()
            }
        };
        for (at_ms, processes) in [
            (10_000, [(1, process(0, "sh", [0, 0])), (2, process(1, "gzip", [10_000, 0]))]),
            (15_000, [(1, process(0, "sh", [0, 10_100])), (3, process(1, "make", [0, 4900]))]),
        ] {
            let since_boot = Duration::from_millis(at_ms);
            programs.add(
                at_ms,
                &Reading { processes: processes.into(), since_boot, ..Reading::default() },
                since_boot,
            );
        }
        assert_eq!(cpu_times(&programs), [("gzip".into(), 10_100)]);
    }

    #[test]
    fn glances_take_a_crowd_in_turn_and_never_leave_out_the_busiest() {
        let mut programs = Programs::default();
        let crowd = Vec::from_iter((1..=72).map(|pid| (pid, "rank", if pid <= 8 { 1000 } else { 0 })));
        sample(&mut programs, 1000, 8000, &crowd);
        let mut glances = BTreeMap::<Pid, u32>::new();
        for at_ms in (1..=8).map(|turn| 1000 + 500 * turn) {
            let glimpse = |(pid, _)| {
                *glances.entry(pid).or_default() += 1;
                let cpu = Some(Duration::from_millis(if pid <= 8 { at_ms } else { 0 }));
                Glimpse { pid, cpu, name_and_size: None }
            };
            programs.glance(at_ms, programs.watched().into_iter().map(glimpse).collect());
        }
        assert!(glances.into_iter().eq((1..=72).map(|pid| (pid, if pid <= 8 { 8 } else { 1 }))));
    }

    #[test]
    fn ten_thousand_names_do_not_push_out_the_program_that_works() {
        let mut programs = Programs::default();
        for turn in 1..=10_000 {
            let living = [(1, "solver", turn * 100), (turn as Pid + 1, &*turn.to_string(), 10)];
            sample(&mut programs, turn * 100, turn * 110, &living);
        }
        assert_eq!(
            (programs.by_name.len(), &cpu_times(&programs)[0]),
            (MOST_NAMES, &("solver".into(), 1_000_000))
        );
    }
}
