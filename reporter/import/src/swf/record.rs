//! A trace's job as a record, so that every report can take it.

use sledger_model::swf::{Field, Status, SwfJob};
use sledger_record::{
    Association, Bytes, JobId, JobRecord, Millis, Outcome, Request, Resources, Seconds, State, TimeLimit,
    Timestamp, Usage, Witness,
};

use super::Header;

/// 9999-01-01, near the end of the calendar.
const LAST_SECOND: f64 = 253_370_764_800.0;

/// `origin` is the moment from which submit times count.
pub fn of(job: &SwfJob, header: &Header, origin: Timestamp) -> Result<JobRecord, String> {
    let seconds = |field| job.known(field).map(f64::round);
    let times = [Field::Submit, Field::Wait, Field::Run].map(seconds);
    if origin.0 as f64 + times.iter().flatten().sum::<f64>() > LAST_SECOND {
        return Err("its times reach past the year 9998; they must be in seconds".into());
    }
    let [submit, wait, elapsed] = times.map(|time| time.map(|time| Seconds(time as u64)));
    let processors = |field| match job.known(field).map(f64::ceil) {
        Some(count) if count > u32::MAX.into() => Err(format!("{count} processors are too many")),
        count => Ok(count.map(|count| count as u32).filter(|count| *count > 0)),
    };
    let (held, asked) = (processors(Field::Allocated)?, processors(Field::Requested)?);
    let total = |field, processors: Option<u32>| Some(job.known(field)? * f64::from(processors?));
    let bytes = |kib: f64| Bytes((kib * 1024.0).round() as u64);
    let name = |field| job.known(field).map(|number| header.name(field, number));

    let state = match job.status() {
        Some(Status::Completed) => Some(State::Completed),
        Some(Status::Failed) => Some(State::Failed),
        Some(Status::Cancelled) => Some(State::Cancelled),
        _ => None,
    };
    let submit = submit.map(|since| origin + since);
    let waited_until = submit.zip(wait).map(|(submit, wait)| submit + wait);
    let has_run = held.is_some() || elapsed > Some(Seconds(0));
    let outcome = Outcome {
        state,
        start: waited_until.filter(|_| has_run),
        end: waited_until.zip(elapsed).map(|(start, elapsed)| start + elapsed),
        elapsed,
        allocated: Resources { cpus: held, ..Resources::default() },
        ..Outcome::default()
    };
    let request = Request {
        name: name(Field::Executable),
        time_limit: seconds(Field::RequestedTime)
            .filter(|limit| *limit > 0.0)
            .map(|limit| TimeLimit::Limited(Seconds(limit as u64))),
        resources: Resources {
            cpus: asked,
            memory: total(Field::RequestedMemory, held.or(asked)).filter(|kib| *kib > 0.0).map(bytes),
            ..Resources::default()
        },
        ..Request::default()
    };
    let usage = Usage {
        cpu: total(Field::AverageCpuTime, held.or(asked)).map(|cpu| Millis((cpu * 1000.0).round() as u64)),
        peak_memory: total(Field::UsedMemory, held.or(asked)).map(bytes),
        ..Usage::default()
    };
    let association = Association {
        user: name(Field::User),
        account: name(Field::Group),
        qos: name(Field::Queue),
        partition: name(Field::Partition),
        ..Association::default()
    };
    let id = JobId::plain(job[Field::Job] as u32);
    Ok(JobRecord {
        witness: Witness::Swf,
        id,
        submit,
        association,
        request,
        outcome,
        usage,
        ..JobRecord::default()
    })
}
