//! How long a sampling thread rests: briefly while the step is young, and longer when samples are dear.

use std::time::Duration;

const SHORTEST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(5);

/// What a thread may spend beyond its share, so that short steps are watched closely.
const ALLOWANCE: Duration = Duration::from_millis(100);

/// A thread takes one part in this many of a core: 0.04%, which with the allowance stays under 0.1% of ten minutes.
const SHARE: u32 = 2500;

/// Tests run a debug build, also under emulation, where a sample costs up to a hundred times as much.
const SHARE_IN_TESTS: u32 = 50;

/// `spent` is the CPU time of all samples so far, and `last` that of the latest.
pub fn rest(age: Duration, spent: Duration, last: Duration) -> Duration {
    rest_within(if cfg!(debug_assertions) { SHARE_IN_TESTS } else { SHARE }, age, spent, last)
}

fn rest_within(share: u32, age: Duration, spent: Duration, last: Duration) -> Duration {
    let wanted = (age / 50).clamp(SHORTEST, LONGEST);
    if spent <= ALLOWANCE + age / share { wanted } else { wanted.max(last * share) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The samples taken in ten minutes, and their CPU time.
    fn ten_minutes(cost: Duration) -> (u32, Duration) {
        let (mut age, mut samples) = (Duration::ZERO, 0);
        while age < Duration::from_secs(600) {
            samples += 1;
            age += rest_within(SHARE, age, cost * samples, cost);
        }
        (samples, cost * samples)
    }

    #[test]
    fn cheap_samples_come_often_and_dear_ones_keep_to_the_budget() {
        assert!(ten_minutes(Duration::from_micros(200)).0 > 300);
        for milliseconds in [1, 5, 20, 100] {
            let (_, spent) = ten_minutes(Duration::from_millis(milliseconds));
            assert!(spent < Duration::from_millis(600), "{spent:?}");
        }
    }
}
