//! Tells what was not recorded and why, without flooding the log.
//!
//! A cause is told when it first appears. Its repeats are counted, and told in one line a minute.

use std::{
    fmt::Display,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use crate::log;

const QUIET_PERIOD: Duration = Duration::from_secs(60);

/// Further causes are counted with the last one, in case their wording differs every time.
const MAX_CAUSES: usize = 8;

/// One process's count of lost records.
#[derive(Debug, Default)]
pub struct Losses(Mutex<Causes>);

impl Losses {
    pub const fn new() -> Self {
        Self(Mutex::new(Causes(Vec::new())))
    }

    /// `what` names the record, as in `job 7`. `cause` should not, since repeats are told by their wording.
    pub fn add(&self, what: impl Display, cause: impl Display) {
        self.tell(|causes| causes.add(what.to_string(), cause.to_string(), Instant::now()));
    }

    /// Tells the counts that have waited for a minute. Call it now and then.
    pub fn tell_due(&self) {
        self.tell(|causes| causes.due(Instant::now()));
    }

    /// Tells all counts, for when the trouble or the process ends.
    pub fn tell_all(&self) {
        self.tell(|causes| causes.0.iter_mut().filter_map(Cause::summary).collect());
    }

    fn tell(&self, lines: impl FnOnce(&mut Causes) -> Vec<String>) {
        let lines = lines(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner));
        lines.iter().for_each(log::error);
    }
}

#[derive(Debug, Default)]
struct Causes(Vec<Cause>);

#[derive(Debug)]
struct Cause {
    text: String,
    told: Instant,
    untold: u64,
    latest: String,
}

impl Causes {
    fn add(&mut self, what: String, text: String, now: Instant) -> Vec<String> {
        let mut lines = self.due(now);
        let known = self.0.iter().position(|cause| cause.text == text);
        if let Some(cause) = self.0.get_mut(known.unwrap_or(MAX_CAUSES - 1)) {
            (cause.untold, cause.latest, cause.text) = (cause.untold + 1, what, text);
        } else {
            lines.push(format!("{what} was not recorded: {text}"));
            self.0.push(Cause { text, told: now, untold: 0, latest: what });
        }
        lines
    }

    /// A cause that stayed away for a whole period is forgotten, so that its return is told at once.
    fn due(&mut self, now: Instant) -> Vec<String> {
        let mut lines = Vec::new();
        self.0.retain_mut(|cause| {
            if now.duration_since(cause.told) < QUIET_PERIOD {
                return true;
            }
            cause.told = now;
            cause.summary().map(|line| lines.push(line)).is_some()
        });
        lines
    }
}

impl Cause {
    fn summary(&mut self) -> Option<String> {
        let count = std::mem::take(&mut self.untold);
        (count > 0)
            .then(|| format!("{count} more not recorded, the last being {}: {}", self.latest, self.text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_are_counted_and_told_once_a_minute() {
        let (mut causes, start) = (Causes::default(), Instant::now());
        let mut fail =
            |job: u64| causes.add(format!("job {job}"), "disk full".into(), start + Duration::from_secs(job));
        let lines: Vec<String> = (0..70).flat_map(&mut fail).collect();
        assert_eq!(
            lines,
            ["job 0 was not recorded: disk full", "59 more not recorded, the last being job 59: disk full"]
        );
        assert_eq!(
            causes.due(start + 2 * QUIET_PERIOD),
            ["10 more not recorded, the last being job 69: disk full"]
        );
        assert!(causes.due(start + 3 * QUIET_PERIOD).is_empty());
        assert!(causes.0.is_empty());
    }

    #[test]
    fn ever_new_causes_do_not_flood_either() {
        let (mut causes, now) = (Causes::default(), Instant::now());
        let lines = (0..100).flat_map(|n| causes.add(format!("job {n}"), format!("cause {n}"), now)).count();
        assert_eq!(lines, MAX_CAUSES);
        assert_eq!(causes.due(now + QUIET_PERIOD), ["92 more not recorded, the last being job 99: cause 99"]);
    }
}
