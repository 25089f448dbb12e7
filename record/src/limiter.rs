//! Keeps a lasting fault, or a caller, from flooding a log.
//!
//! A topic is told when it first appears, and then at most once a minute, with the number of its repeats.

use std::{
    fmt::Display,
    io::{self, Read, Write},
    mem,
    path::Path,
    sync::{Mutex, MutexGuard, PoisonError},
};

use crate::{Seconds, Timestamp, spool::private_file};

const QUIET_PERIOD: Seconds = Seconds(60);

/// Further topics are counted with the last one, in case their wording differs every time.
const MAX_TOPICS: usize = 8;

/// Gives the lines to log, and does no I/O itself.
#[derive(Debug, Default)]
pub struct Limiter(Mutex<Vec<Topic>>);

#[derive(Debug, Default)]
struct Topic {
    name: String,
    told: Option<Timestamp>,
    held_back: usize,
    latest: String,
}

impl Limiter {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// The line to log, unless this message is held back.
    pub fn admit(&self, topic: &str, message: impl Display, now: Timestamp) -> Option<String> {
        let message = message.to_string();
        let mut topics = self.topics();
        topics.retain(|known| known.held_back > 0 || known.is_quiet(now));
        let known = topics.iter().position(|known| known.name == topic);
        if known.is_none() && topics.len() < MAX_TOPICS {
            topics.push(Topic::default());
        }
        let index = known.or(topics.len().checked_sub(1))?;
        let known = topics.get_mut(index)?;
        topic.clone_into(&mut known.name);
        known.admit(message, now)
    }

    /// The latest message of each topic that has been held back for a minute.
    pub fn due(&self, now: Timestamp) -> Vec<String> {
        self.topics()
            .iter_mut()
            .filter(|topic| !topic.is_quiet(now))
            .filter_map(|topic| topic.flush(now))
            .collect()
    }

    /// All that is held back, for when the process ends.
    pub fn flush(&self, now: Timestamp) -> Vec<String> {
        self.topics().iter_mut().filter_map(|topic| topic.flush(now)).collect()
    }

    fn topics(&self) -> MutexGuard<'_, Vec<Topic>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// [`Limiter::admit`] for a topic that many short processes share.
///
/// The file has the time of the last line, and then a dot for each message held back since.
pub fn admit_through(file: &Path, message: impl Display, now: Timestamp) -> io::Result<Option<String>> {
    let mut file = private_file().read(true).append(true).create(true).open(file)?;
    let mut text = String::new();
    file.read_to_string(&mut text)?;
    let (told, dots) = text.split_once(' ').unwrap_or_default();
    let (told, held_back) = (told.parse().ok().map(Timestamp), dots.matches('.').count());
    let line = Topic { told, held_back, ..Topic::default() }.admit(message.to_string(), now);
    if line.is_some() {
        file.set_len(0)?;
        file.write_all(format!("{} ", now.0).as_bytes())?;
    } else {
        file.write_all(b".")?;
    }
    Ok(line)
}

impl Topic {
    /// A clock that was set back ends the quiet.
    fn is_quiet(&self, now: Timestamp) -> bool {
        self.told.and_then(|told| now.since(told)).is_some_and(|quiet_for| quiet_for < QUIET_PERIOD)
    }

    fn admit(&mut self, message: String, now: Timestamp) -> Option<String> {
        (self.latest, self.held_back) = (message, self.held_back.saturating_add(1));
        if self.is_quiet(now) { None } else { self.flush(now) }
    }

    fn flush(&mut self, now: Timestamp) -> Option<String> {
        let others = mem::take(&mut self.held_back).checked_sub(1)?;
        self.told = Some(now);
        let message = mem::take(&mut self.latest);
        Some(match others {
            0 => message,
            _ => format!("{message} ({others} more like this since the last message)"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EACH_MINUTE: [&str; 3] = [
        "job 0",
        "job 60 (59 more like this since the last message)",
        "job 120 (59 more like this since the last message)",
    ];

    #[test]
    fn repeats_are_counted_and_told_once_a_minute() {
        let limiter = Limiter::new();
        let fail = |job| limiter.admit("disk full", format_args!("job {job}"), Timestamp(job));
        assert_eq!(Vec::from_iter((0..130).filter_map(fail)), EACH_MINUTE);
        assert!(limiter.due(Timestamp(179)).is_empty());
        assert_eq!(limiter.due(Timestamp(180)), ["job 129 (8 more like this since the last message)"]);
        assert!(limiter.flush(Timestamp(181)).is_empty());
        assert_eq!(fail(5).as_deref(), Some("job 5"), "the clock was set back");
    }

    #[test]
    fn processes_share_a_topic_through_a_file() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("topic");
        let fail = |job| admit_through(&file, format_args!("job {job}"), Timestamp(job)).unwrap();
        assert_eq!(Vec::from_iter((0..130).filter_map(fail)), EACH_MINUTE);
    }

    #[test]
    fn ever_new_topics_do_not_flood_either() {
        let limiter = Limiter::new();
        let lines = (0..100).filter_map(|n| limiter.admit(&n.to_string(), n, Timestamp(0))).count();
        assert_eq!(lines, MAX_TOPICS);
        assert_eq!(limiter.flush(Timestamp(1)), ["99 (91 more like this since the last message)"]);
        assert_eq!(limiter.admit("new", "told at once", Timestamp(60)).as_deref(), Some("told at once"));
    }
}
