//! Decides whether a row of an earlier export and a run of this one are the same run.
//!
//! Much can change in between: pending tasks start, Slurm reports what only a node had seen, a dump gets its
//! cluster's name or is read in another zone.

use sledger_model::{run::Run, table::Value};
use sledger_record::{JobId, Part, State, Timestamp};

/// Zones differ by multiples of a quarter of an hour, and by 26 hours at most.
const ZONE_STEP_S: i64 = 900;
const LARGEST_ZONE_SHIFT_S: i64 = 26 * 3600;

/// How far a node's clock may be from the controller's. Munge refuses more.
const CLOCK_SKEW_S: i64 = 300;

/// In the column `source`.
const PLUGIN: &str = "plugin";

/// What names a run in the table of steps.
pub const OF_STEP: [&str; 4] = ["job_id", "job_id_raw", "attempt", "submit"];

pub struct RunKey {
    pub id: JobId,
    attempt: Option<u32>,
    submit: Option<Timestamp>,
    start: Option<Timestamp>,
    end: Option<Timestamp>,
    state: Option<State>,
    cpus: Option<u32>,
    is_from_plugin: bool,
}

impl RunKey {
    pub const COLUMNS: [&str; 9] =
        ["job_id", "job_id_raw", "attempt", "submit", "start", "end", "state", "cpus", "source"];

    pub fn of(run: &Run) -> Self {
        Self {
            id: run.id.clone(),
            attempt: Some(run.attempt),
            submit: run.submit,
            start: run.outcome.start,
            end: run.outcome.end,
            state: run.state(),
            cpus: run.cpus(),
            is_from_plugin: run.source().contains(PLUGIN),
        }
    }

    /// From the values of `COLUMNS`. `None` if they hold no job id.
    pub fn read(values: &[Value]) -> Option<Self> {
        let [Value::Text(id), raw, attempt, submit, start, end, state, cpus, source] = values else {
            return None;
        };
        let count = |value: &Value| value.number().map(|count| count as u32);
        let time = |value: &Value| if let Value::Time(time) = value { Some(*time) } else { None };
        Some(Self {
            id: JobId { raw: count(raw), ..id.parse().ok()? },
            attempt: count(attempt),
            submit: time(submit),
            start: time(start),
            end: time(end),
            state: if let Value::Text(state) = state { state.parse().ok() } else { None },
            cpus: count(cpus),
            is_from_plugin: matches!(source, Value::Text(source) if source.contains(PLUGIN)),
        })
    }

    fn is_finished(&self) -> bool {
        self.state.is_some_and(State::is_finished)
    }

    /// After a pruning or a restore, a source may know less of a run than was exported.
    pub fn knows_more_than(&self, other: &Self) -> bool {
        let knowledge =
            |key: &Self| (key.is_finished(), key.state.is_some(), key.submit.is_some(), key.is_from_plugin);
        knowledge(self) > knowledge(other)
    }

    /// From its first sign of life to its last.
    pub fn lifetime(&self) -> (Timestamp, Timestamp) {
        let first = self.submit.or(self.start).or(self.end);
        (first.unwrap_or(Timestamp(i64::MIN)), self.end.unwrap_or(Timestamp(i64::MAX)))
    }

    pub fn is_same_run(&self, newer: &Self) -> bool {
        self.is_same_job(newer) && self.is_same_time(newer)
    }

    fn is_same_job(&self, newer: &Self) -> bool {
        let is_pending_range =
            |key: &Self| matches!(key.id.part, Some(Part::Range { .. })) && !key.is_finished();
        if is_pending_range(self) {
            return self.id.lead() == newer.id.lead();
        } else if is_pending_range(newer) {
            return self.id.part == newer.id.part;
        }
        // An array may have several cancelled ranges, and Slurm spells the same one in several ways.
        let place = |id: &JobId| match id.part.as_ref()? {
            Part::Range { array, tasks } => Some((*array, None, tasks.indices().next())),
            _ => Some((id.lead(), id.member(), None)),
        };
        match (agree(self.id.raw, newer.id.raw), agree(place(&self.id), place(&newer.id))) {
            (Some(same_raw), same_place) => same_raw && same_place != Some(false),
            (None, same_place) => same_place == Some(true),
        }
    }

    fn is_same_time(&self, newer: &Self) -> bool {
        if let Some((own, its)) = self.submit.zip(newer.submit) {
            let was_resubmitted = self.state == Some(State::Pending) && own < its;
            return own == its
                || was_resubmitted
                || self.is_in_other_zone(newer, its.0.saturating_sub(own.0));
        }
        // A run that only nodes have reported has no state, and the times of its steps.
        let lies_in = |steps: &Self, run: &Self| {
            let ((first, last), (start, _)) = (run.lifetime(), steps.lifetime());
            let first = run.start.unwrap_or(first);
            steps.state.is_none()
                && (first.0.saturating_sub(CLOCK_SKEW_S)..=last.0.saturating_add(CLOCK_SKEW_S))
                    .contains(&start.0)
        };
        let same_times = agree(self.start, newer.start).or(agree(self.end, newer.end));
        same_times.unwrap_or(self.attempt == newer.attempt) || lies_in(self, newer) || lies_in(newer, self)
    }

    fn is_in_other_zone(&self, newer: &Self, shift: i64) -> bool {
        let shifted = |time: Option<Timestamp>| time.map(|time| Timestamp(time.0.saturating_add(shift)));
        // Daylight saving may begin or end while a job runs, in one of the zones.
        shift % ZONE_STEP_S == 0
            && shift.unsigned_abs() <= LARGEST_ZONE_SHIFT_S.unsigned_abs()
            && (self.attempt, self.state, self.cpus) == (newer.attempt, newer.state, newer.cpus)
            && [(self.start, newer.start), (self.end, newer.end)].into_iter().all(|(own, its)| {
                shifted(own)
                    .zip(its)
                    .map_or(own == its, |(own, its)| [0, 3600].contains(&own.0.abs_diff(its.0)))
            })
    }
}

/// `None` unless both are known.
fn agree<T: PartialEq>(a: Option<T>, b: Option<T>) -> Option<bool> {
    Some(a? == b?)
}
