//! How long each thread rests: briefly while the step is young, and longer when its work is dear.
//!
//! The shares of all four add up to 0.089% of a core.

use std::time::Duration;

use crate::spike_detector::Need;

const SHORTEST: Duration = Duration::from_millis(100);

pub struct Pace {
    /// The thread takes one part in this many of a core.
    share: u32,
    /// What it may spend beyond that, so that short steps are watched closely.
    allowance: Duration,
    /// The longest rest while it keeps to its share.
    usual: Duration,
    /// The longest rest, whatever its work costs.
    ceiling: Duration,
}

/// The samples that a thread has taken before their time.
#[derive(Default)]
pub struct Hurries {
    /// How many were beyond its means, for each [`Need`].
    overdrafts: [u32; 4],
    pub cost: Duration,
}

impl Pace {
    /// The walk of `/proc`.
    pub const WALK: Self = Self::new(3300, 15, 5000, 30);
    /// The look at the cgroup's or the node's memory, and at the busiest processes. More processes cost it little more.
    pub const GLANCE: Self = Self::new(3000, 5, 500, 2);
    pub const GPUS: Self = Self::new(5000, 20, 5000, 30);
    pub const ENERGY: Self = Self::new(20_000, 2, 5000, 60);

    /// Beyond the allowance, for walks that a glance asks for. A slight need leaves half of it to pressing ones.
    const RESERVE: Duration = Duration::from_millis(60);

    /// Beyond even that, so many are taken for each degree of need. A busy node's small rises cannot use up a spike's.
    const OVERDRAFTS: u32 = 3;

    const fn new(share: u32, allowance_ms: u64, usual_ms: u64, ceiling_s: u64) -> Self {
        Self {
            share,
            allowance: Duration::from_millis(allowance_ms),
            usual: Duration::from_millis(usual_ms),
            ceiling: Duration::from_secs(ceiling_s),
        }
    }

    /// `spent` is the thread's CPU time so far. The reserve is not repaid, or else other jobs' memory would delay
    /// this step's usual samples.
    pub fn rest(&self, age: Duration, spent: Duration, hurries: &Hurries) -> Duration {
        let owed = spent.saturating_sub(self.allowance + hurries.cost.min(Self::RESERVE));
        let until_repaid = owed.saturating_mul(self.share).saturating_sub(age);
        until_repaid.clamp((age / 50).clamp(SHORTEST, self.usual), self.ceiling)
    }

    /// Whether the thread may work before its rest is over.
    pub fn can_hurry(&self, need: Need, age: Duration, spent: Duration, hurries: &Hurries) -> bool {
        match need {
            Need::None => false,
            // They stop once the step grows by less than a twentieth a second.
            Need::FollowUp => true,
            Need::Slight | Need::Pressing => {
                self.has_means(need, age, spent) || hurries.overdrafts[need as usize] < Self::OVERDRAFTS
            }
        }
    }

    pub fn note_hurry(&self, need: Need, age: Duration, spent: Duration, hurries: &mut Hurries) {
        hurries.overdrafts[need as usize] += u32::from(!self.has_means(need, age, spent));
    }

    fn has_means(&self, need: Need, age: Duration, spent: Duration) -> bool {
        let reserve = if need == Need::Pressing { Self::RESERVE } else { Self::RESERVE / 2 };
        spent < self.allowance + reserve + age / self.share
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The longest rest in ten minutes, and the CPU time spent.
    fn ten_minutes(pace: &Pace, cost_us: u64) -> (Duration, Duration) {
        let [mut age, mut spent, mut longest] = [Duration::ZERO; 3];
        while age < Duration::from_secs(600) {
            let rest = pace.rest(age, spent, &Hurries::default());
            (age, spent, longest) = (age + rest, spent + Duration::from_micros(cost_us), longest.max(rest));
        }
        (longest, spent)
    }

    #[test]
    fn all_threads_together_keep_under_a_thousandth_of_a_core() {
        let costs = [(Pace::WALK, 8000), (Pace::GLANCE, 500), (Pace::GPUS, 5000), (Pace::ENERGY, 2000)];
        let spent: Duration = costs.iter().map(|(pace, cost)| ten_minutes(pace, *cost).1).sum();
        assert!(spent < Duration::from_millis(600), "{spent:?}");
    }

    #[test]
    fn a_busy_nodes_small_rises_leave_the_means_to_sample_a_spike() {
        let (age, cost) = (Duration::from_secs(4), Duration::from_millis(8));
        let (mut spent, mut drawn) = (Duration::ZERO, Hurries::default());
        let mut samples_for = |need| {
            let before = spent;
            while Pace::WALK.can_hurry(need, age, spent, &drawn) {
                Pace::WALK.note_hurry(need, age, spent, &mut drawn);
                spent += cost;
            }
            (spent - before).div_duration_f32(cost).round()
        };
        // 46 ms pay for six, and 76 ms for ten.
        assert_eq!([Need::Slight, Need::Pressing, Need::Slight].map(&mut samples_for), [9.0, 4.0, 0.0]);
    }

    #[test]
    fn samples_that_other_jobs_caused_do_not_delay_the_usual_ones() {
        let (age, cost) = (Duration::from_secs(2), Duration::from_millis(50));
        let hurries = Hurries { cost, ..Hurries::default() };
        assert_eq!(Pace::WALK.rest(age, cost + Duration::from_millis(5), &hurries), SHORTEST);
    }

    #[test]
    fn cheap_glances_come_twice_a_second_and_no_cost_stops_the_samples() {
        assert_eq!(ten_minutes(&Pace::GLANCE, 100).0, Duration::from_millis(500));
        assert_eq!(ten_minutes(&Pace::GLANCE, 100_000).0, Duration::from_secs(2));
        assert_eq!(ten_minutes(&Pace::WALK, 1_000_000).0, Duration::from_secs(30));
    }
}
