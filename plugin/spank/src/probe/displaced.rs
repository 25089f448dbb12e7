//! Corrects for the sampler's own use of a CPU.
//!
//! A thread whose short wait ends during a sample may queue up behind the sampler, and so seem never to wait. For the
//! threads on the sampler's CPU, the scheduler's exact count therefore limits how often they are taken to be runnable.

use std::time::Duration;

use super::{Pid, ThreadCount, file};

const MOST_THREADS: usize = 4;

/// Runnable time that no sample has seen is forgotten beyond so many intervals.
const MOST_CREDIT: u32 = 4;

/// The threads that were lately active on the sampler's CPU, the latest last.
#[derive(Default)]
pub struct Displaced(Vec<(Pid, RunnableTime)>);

#[derive(Default)]
struct RunnableTime {
    /// When it was last seen, and for how long it had been runnable by then.
    seen: Option<(Duration, Duration)>,
    /// How much of that time samples have not yet stood for, in seconds.
    credit: f64,
    /// How it slept when it was last seen asleep.
    asleep: Option<ThreadCount>,
}

impl Displaced {
    /// What the thread would be doing without the sampler. `now` is on any steady clock.
    pub fn correct(
        &mut self,
        (process, thread): (Pid, Pid),
        (state, is_on_our_cpu): (ThreadCount, bool),
        now: Duration,
    ) -> ThreadCount {
        let mut place = self.0.iter().position(|(id, _)| *id == thread);
        if is_on_our_cpu && state != ThreadCount::default() {
            let own = place.map_or_else(|| (thread, RunnableTime::default()), |place| self.0.remove(place));
            self.0.drain(..self.0.len().saturating_sub(MOST_THREADS - 1));
            place = Some(self.0.len());
            self.0.push(own);
        }
        let exact = place.and_then(|place| Some((place, runnable_time(process, thread)?)));
        exact.map_or(state, |(place, time)| self.0[place].1.correct((state, is_on_our_cpu), (now, time)))
    }
}

/// How long it has run, or waited for a CPU. Some kernels do not count that.
fn runnable_time(process: Pid, thread: Pid) -> Option<Duration> {
    let text = file::read(format!("/proc/{process}/task/{thread}/schedstat"))?;
    let mut nanos = text.split(' ').map(|word| word.parse::<u64>().ok());
    let (ran, waited) = (nanos.next()??, nanos.next()??);
    (ran > 0).then(|| Duration::from_nanos(ran.saturating_add(waited)))
}

impl RunnableTime {
    fn correct(
        &mut self,
        (state, is_on_our_cpu): (ThreadCount, bool),
        (now, runnable): (Duration, Duration),
    ) -> ThreadCount {
        if state.runnable == 0 {
            self.asleep = Some(state);
        }
        let Some((then, before)) = self.seen.replace((now, runnable)) else { return state };
        let interval = now.saturating_sub(then).as_secs_f64();
        let earned = self.credit + runnable.saturating_sub(before).as_secs_f64();
        self.credit = earned.min(f64::from(MOST_CREDIT) * interval);
        match self.asleep {
            _ if state.runnable == 0 => state,
            Some(asleep) if is_on_our_cpu && self.credit < interval / 2.0 => asleep,
            _ => {
                self.credit = (self.credit - interval).max(-interval);
                state
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of 100 samples that find it runnable nine times in ten, how many are taken for runnable and for blocked.
    fn counted(runnable_ms_a_second: u64, is_on_our_cpu: bool) -> [u64; 2] {
        let (mut account, mut all) = (RunnableTime::default(), [0; 2]);
        for second in 0..100 {
            let seen = ThreadCount { runnable: (second % 10 > 0).into(), blocked: (second % 10 == 0).into() };
            let times = (Duration::from_secs(second), Duration::from_millis(second * runnable_ms_a_second));
            let state = account.correct((seen, is_on_our_cpu), times);
            all = [all[0] + state.runnable, all[1] + state.blocked];
        }
        all
    }

    #[test]
    fn only_a_thread_behind_the_sampler_is_held_to_the_schedulers_count() {
        assert_eq!([counted(300, true), counted(300, false)], [[30, 70], [90, 10]]);
        // Its first sample has nothing to go by.
        assert!((89..=90).contains(&counted(900, true)[0]));
    }
}
