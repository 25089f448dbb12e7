//! Tells what was not recorded and why, without flooding the log.

use std::fmt::Display;

use sledger_record::{Timestamp, limiter::Limiter};

use crate::log;

/// One process's count of lost records.
#[derive(Debug, Default)]
pub struct Losses(Limiter);

impl Losses {
    pub const fn new() -> Self {
        Self(Limiter::new())
    }

    /// `what` names the record, as in `job 7`. `cause` should not, since repeats are told by their wording.
    pub fn add(&self, what: impl Display, cause: impl Display) {
        let cause = cause.to_string();
        let line = self.0.admit(&cause, format_args!("{what} was not recorded: {cause}"), Timestamp::now());
        line.iter().for_each(log::error);
    }

    /// Tells the counts that have waited for a minute. Call it now and then.
    pub fn tell_due(&self) {
        self.0.due(Timestamp::now()).iter().for_each(log::error);
    }

    /// Tells all counts, for when the trouble or the process ends.
    pub fn tell_all(&self) {
        self.0.flush(Timestamp::now()).iter().for_each(log::error);
    }
}
