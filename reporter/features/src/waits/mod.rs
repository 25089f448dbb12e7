//! When a pending job will start, and how well that can be told.

mod backtest;

use jiff::tz::TimeZone;
use sledger_model::{
    answer::Caveat,
    inquiry::Inquiry,
    run::Run,
    table::human::{self, count},
    waits::{Job, WaitRange},
};
use sledger_record::{Seconds, State, Timestamp};

pub use self::backtest::write_backtest;
use crate::job::Topic;

pub type Lines = [(Topic, Option<String>); 3];

/// All are unknown unless the run is pending. A range that cannot be had is no reason to keep a job from its owner.
pub fn lines(inquiry: Inquiry, run: &Run, zone: &TimeZone) -> Lines {
    let may_start = run.state() == Some(State::Pending) && !sledger_model::why::cannot_start(run);
    let range = may_start.then(|| inquiry.wait_left(run)).transpose().unwrap_or_else(|error| {
        inquiry.caveats.add(Caveat::Unknown(format!("the likely wait is unknown: {error:#}")));
        None
    });
    let place = run.place.unwrap_or_default();
    let expected = |time| format!("{}, by Slurm's own estimate", human::time(time, zone));
    [
        (Topic::Place, place.position.map(position_in_words)),
        (Topic::Expected, place.expected_start.map(expected)),
        (Topic::Likely, range.flatten().map(|range| range_in_words(range, run))),
    ]
}

fn position_in_words(position: u32) -> String {
    match position.saturating_sub(1) {
        0 => "1 in its partition, by priority".into(),
        ahead => format!("{position} in its partition, by priority: behind {}", count(ahead.into(), "job")),
    }
}

fn range_in_words(WaitRange { low, high }: WaitRange, run: &Run) -> String {
    let length = |seconds: Seconds| human::duration(seconds.0 as f64);
    let is_free = Job::of(run).is_some_and(|job| job.arrival <= Timestamp::now());
    let from = if is_free { "from now" } else { "after it is free to start" };
    format!("{} to {} {from}, as for 80% of like jobs lately", length(low), length(high))
}
