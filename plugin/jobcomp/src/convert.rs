//! The one conversion from Slurm's job to our record. Ids, states and times follow `sacct -D`.

use std::{os::unix::process::ExitStatusExt, process::ExitStatus};

use sledger_record::{
    Association, JobId, JobRecord, Outcome, Part, Request, Seconds, State, TimeLimit, Timestamp, Witness,
};

use crate::{
    job::Job,
    resizes::Resize,
    resources,
    slurm::{INFINITE, NO_VALUE},
};

/// The resize that is being reported.
pub fn resize(job: &Job) -> Resize {
    Resize { time: job.last_resize, seconds_run: seconds_run(job, job.last_resize) }
}

pub fn record(job: &Job) -> JobRecord {
    let node_list = job.node_list.text().filter(|_| job.start > 0);
    let mut outcome = ending(job);
    let (mut submit, mut eligible) = (job.submit, time(job.eligible));
    if node_list.is_some() {
        let resize = opening_resize(job);
        let (start, end) = (resize.map_or(job.start, |resize| resize.time), end(job));
        let span = (end - start).max(0);
        let elapsed = (seconds_run(job, end) - resize.map_or(0, |resize| resize.seconds_run)).clamp(0, span);
        submit = resize.map_or(submit, |resize| resize.time);
        // When a launch fails, Slurm has already put the next run's time there.
        eligible = resize.map_or(eligible.filter(|eligible| eligible.0 <= start), |resize| time(resize.time));
        outcome = Outcome {
            start: time(start),
            elapsed: Some(Seconds(elapsed.unsigned_abs())),
            suspended: Some(Seconds(span.abs_diff(elapsed))),
            allocated: resources::allocated(job),
            node_list,
            ..outcome
        };
    }
    JobRecord {
        witness: Witness::Plugin,
        id: id(job),
        submit: time(submit),
        association: association(job),
        request: request(job, eligible),
        outcome,
        ..JobRecord::default()
    }
}

fn id(job: &Job) -> JobId {
    let part = match (job.het_job_id, job.array_job_id, job.pending_tasks.clone()) {
        (1.., ..) => Some(Part::Component { leader: job.het_job_id, offset: job.het_job_offset }),
        (_, 0, _) => None,
        (_, array, Some(tasks)) => Some(Part::Range { array, tasks }),
        (_, array, None) => Some(Part::Task { array, index: Some(job.array_task_id) }),
    };
    JobId { raw: Some(job.job_id), part }
}

fn association(job: &Job) -> Association {
    Association {
        cluster: job.cluster.text(),
        user: job.user.text(),
        uid: Some(job.uid),
        group: None,
        gid: Some(job.gid),
        account: job.account.text(),
        partition: job.partition.text(),
        qos: job.qos.text(),
    }
}

fn request(job: &Job, eligible: Option<Timestamp>) -> Request {
    Request {
        name: job.name.text(),
        time_limit: match job.time_limit_minutes {
            NO_VALUE => None,
            INFINITE => Some(TimeLimit::Unlimited),
            minutes => Some(TimeLimit::Limited(Seconds(u64::from(minutes) * 60))),
        },
        resources: resources::requested(job),
        restarts: Some(job.restarts),
        comment: job.comment.text(),
        work_dir: job.work_dir.text(),
        eligible,
        priority: Some(job.priority).filter(|priority| *priority < NO_VALUE),
        reason: job.reason.text(),
        held_by: None,
        layout: job.layout.clone().map(Box::new),
        submit_line: job.submit_line.text(),
        script_path: job.command.text(),
        stdout_path: job.stdout_path.text().or_else(|| default_output(job).map(Into::into)),
        stderr_path: job.stderr_path.as_ref().map(|path| path.text().unwrap_or_default()),
        wckey: job.wckey.text(),
        constraints: job.constraints.text(),
        reservation: job.reservation.text(),
    }
}

/// Without a script, the output goes to srun or salloc, of whose files the controller knows nothing.
fn default_output(job: &Job) -> Option<&'static str> {
    job.is_batch.then_some(if job.array_job_id > 0 { "slurm-%A_%a.out" } else { "slurm-%j.out" })
}

/// The whole outcome of a run that never started.
fn ending(job: &Job) -> Outcome {
    let state = state(job);
    let (exit_code, signal) = exit(job.wait_status).unzip();
    Outcome {
        state,
        end: time(end(job)),
        elapsed: Some(Seconds(0)),
        exit_code,
        signal,
        cancelled_by: (state == Some(State::Cancelled) && job.cancelled_by < NO_VALUE)
            .then_some(job.cancelled_by),
        failed_node: job.failed_node.text(),
        ..Outcome::default()
    }
}

fn base_state(job: &Job) -> Option<State> {
    State::all().take_while(|state| *state != State::Requeued).nth(job.base_state as usize)
}

fn state(job: &Job) -> Option<State> {
    let flagged =
        [(job.resizing, State::Resizing), (job.requeued, State::Requeued), (job.revoked, State::Revoked)];
    flagged.into_iter().find_map(|(set, state)| set.then_some(state)).or_else(|| base_state(job))
}

/// The exit code and the signal.
fn exit(wait_status: u32) -> Option<(u32, u32)> {
    match wait_status {
        NO_VALUE.. => None,
        // Slurm's own "this job failed", and no SIGHUP.
        1 => Some((1, 0)),
        _ => {
            let status = ExitStatus::from_raw(wait_status.cast_signed());
            Some((status.code().unwrap_or(0).cast_unsigned(), status.signal().unwrap_or(0).cast_unsigned()))
        }
    }
}

/// During a resize, Slurm's end time is still the time limit.
fn end(job: &Job) -> i64 {
    if job.resizing { job.last_resize } else { job.end }
}

/// The resize with which this run began. One from before the start belongs to a requeued run.
fn opening_resize(job: &Job) -> Option<Resize> {
    let noted = job.noted_resize;
    let resize = if job.resizing {
        noted.filter(|noted| noted.time <= job.last_resize)
    } else {
        let never_suspended = Resize { time: job.last_resize, seconds_run: job.last_resize - job.start };
        Some(noted.filter(|noted| noted.time == job.last_resize).unwrap_or(never_suspended))
    };
    resize.filter(|resize| resize.time >= job.start)
}

/// Since the job's start. Slurm's own total of suspended time also counts what follows the end.
fn seconds_run(job: &Job, until: i64) -> i64 {
    if job.last_suspend_or_resume < job.start {
        until - job.start
    } else if base_state(job) == Some(State::Suspended) {
        job.seconds_run_before_suspend
    } else {
        job.seconds_run_before_suspend + (until - job.last_suspend_or_resume)
    }
}

fn time(seconds: i64) -> Option<Timestamp> {
    (seconds > 0).then_some(Timestamp(seconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_status_gives_a_code_or_a_signal() {
        assert_eq!(exit(3 << 8), Some((3, 0)));
        assert_eq!(exit(0x80 | 11), Some((0, 11)));
        assert_eq!(exit(1), Some((1, 0)));
        assert_eq!(exit(NO_VALUE), None);
    }
}
