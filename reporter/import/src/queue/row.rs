//! Reads one job of squeue's output.

use std::{os::unix::process::ExitStatusExt, process::ExitStatus};

use anyhow::{Context, Result};
use sledger_model::queue::{Sighting, Standing};
use sledger_record::{
    Association, HeldBy, JobId, JobRecord, Outcome, Request, Seconds, State, Text, Timestamp, Witness, tres,
};

use super::{known, live};
use crate::sacct::value;

const LONGEST_TEXT: usize = 4096;

macro_rules! line {
    ($($member:ident $field:literal,)*) => {
        pub(super) const FIELDS: &[&str] = &[$($field),*];

        pub(super) struct Line<'a> {
            $($member: &'a str,)*
        }

        impl<'a> Line<'a> {
            pub(super) fn of(mut cells: impl Iterator<Item = &'a str>) -> Option<Self> {
                Some(Self { $($member: cells.next()?,)* })
            }
        }
    };
}

line! {
    raw "JobID", id "JobArrayID", state "State", uid "UserID", gid "GroupID", account "Account",
    partition "Partition", qos "QOS", submit "SubmitTime", eligible "EligibleTime", start "StartTime",
    end "EndTime", used "TimeUsed", limit "TimeLimit", resized "ResizeTime", restarts "RestartCnt",
    status "exit_code", priority "PriorityLong", tres "tres-alloc", per_job "tres-per-job",
    per_node "tres-per-node", per_socket "tres-per-socket", per_task "tres-per-task", nodes "NumNodes",
    sockets "Sockets", tasks "NumTasks", node_list "NodeList", is_batch "BatchFlag", reason "Reason",
    reservation "Reservation", wckey "WCKey", constraints "Feature", name "Name", comment "Comment",
    work_dir "WorkDir", command "Command", stdout "StdOut", stderr "StdErr", dependency "Dependency",
}

impl Line<'_> {
    pub(super) fn sighting(&self, cluster: &str) -> Result<Sighting> {
        let (state, standing) = standing(self.state);
        let time = |cell: &str| cell.parse().ok().filter(|time| *time > 0).map(Timestamp);
        let id = JobId { raw: Some(number(self.raw).context("its id is no number")?), ..self.id.parse()? };
        let mut resources = tres::parse(known(self.tres).unwrap_or_default())?;
        let requests = [self.per_job, self.per_node, self.per_socket, self.per_task];
        live::add_gpus(&mut resources, requests, [self.nodes, self.sockets, self.tasks]);

        let mut outcome = Outcome { state, elapsed: Some(Seconds(0)), ..Outcome::default() };
        let is_pending = state == Some(State::Pending);
        if let Some(node_list) = known(self.node_list).filter(|_| !is_pending) {
            (outcome.start, outcome.node_list) = (time(self.start), Some(node_list.into()));
            outcome.elapsed = value::seconds(self.used).or(outcome.elapsed);
            outcome.allocated = std::mem::take(&mut resources);
        }
        if standing == Standing::Over {
            let status = exit_status(self.status);
            outcome.end = time(self.end);
            outcome.exit_code = status.map(|status| status.code().unwrap_or(0).cast_unsigned());
            outcome.signal = status.map(|status| status.signal().unwrap_or(0).cast_unsigned());
        }
        let reason = text(self.reason).filter(|reason| is_pending && reason.as_str() != "None");
        let dependency = text(&self.dependency.replace("(unfulfilled)", "")).filter(|_| is_pending);
        let held_by = HeldBy { reason: reason.clone(), limit: None, dependency };
        let request = Request {
            name: text(self.name).or_else(|| Text::non_empty(self.name)),
            time_limit: value::time_limit(self.limit, value::seconds).flatten(),
            resources,
            restarts: self.restarts.parse().ok(),
            comment: text(self.comment),
            work_dir: text(self.work_dir),
            eligible: time(self.eligible),
            priority: self.priority.parse().ok(),
            reason,
            layout: None,
            held_by: (held_by != HeldBy::default()).then(|| held_by.into()),
            script_path: text(self.command),
            stdout_path: self.stdout(&id),
            // Without --error, Slurm 22.05 repeats the output's name.
            stderr_path: Some(text(self.stderr).filter(|_| self.stderr != self.stdout).unwrap_or_default()),
            wckey: text(self.wckey),
            constraints: text(self.constraints),
            reservation: text(self.reservation),
            submit_line: None,
        };
        let association = Association {
            cluster: Some(cluster.into()),
            uid: Some(number(self.uid).context("its uid is no number")?),
            gid: number(self.gid),
            account: text(self.account),
            partition: text(self.partition),
            qos: text(self.qos),
            ..Association::default()
        };
        let submit = Some(time(self.submit).context("it has no submit time")?);
        let record = JobRecord {
            witness: Witness::Queue,
            id,
            submit,
            association,
            request,
            outcome,
            ..JobRecord::default()
        };
        Ok(Sighting {
            record,
            standing,
            is_resized: known(self.resized).is_some(),
            expected_start: time(self.start).filter(|_| is_pending),
        })
    }

    /// Where none was asked for, Slurm 22.05 prints a name that holds only for a plain batch job.
    fn stdout(&self, id: &JobId) -> Option<Text> {
        let is_default = self.stdout == format!("{}/slurm-{}.out", self.work_dir, self.raw);
        match id.part {
            _ if self.is_batch == "0" => None,
            Some(sledger_record::Part::Task { .. } | sledger_record::Part::Range { .. }) if is_default => {
                Some("slurm-%A_%a.out".into())
            }
            _ => text(self.stdout),
        }
    }
}

/// Older releases of squeue print a uid or gid from 2^31 on as negative.
fn number(cell: &str) -> Option<u32> {
    cell.parse().or_else(|_| cell.parse().map(i32::cast_unsigned)).ok()
}

/// Slurm 22.05 prints the wait status, and later releases `CODE:SIGNAL`.
fn exit_status(cell: &str) -> Option<ExitStatus> {
    let status = match cell.split_once(':') {
        Some((code, signal)) => i32::from_be_bytes([0, 0, code.parse().ok()?, signal.parse().ok()?]),
        None => cell.parse().ok().filter(|status| *status >= 0)?,
    };
    // Slurm's own "this job failed" is 1, and no SIGHUP.
    Some(ExitStatus::from_raw(if status == 1 { 1 << 8 } else { status }))
}

fn text(cell: &str) -> Option<Text> {
    let end = (0..=cell.len().min(LONGEST_TEXT)).rfind(|end| cell.is_char_boundary(*end))?;
    known(&cell[..end]).map(Text::from)
}

/// squeue shows some of a job's flags in place of its state.
fn standing(shown: &str) -> (Option<State>, Standing) {
    let state = match shown {
        "CONFIGURING" | "STOPPED" | "RESIZING" | "SIGNALING" => Some(State::Running),
        "REQUEUE_HOLD" | "REQUEUE_FED" | "RESV_DEL_HOLD" | "SPECIAL_EXIT" => Some(State::Pending),
        _ => shown.parse().ok().filter(|state| *state != State::Requeued),
    };
    let standing = state.map(|state| if state.is_finished() { Standing::Over } else { Standing::GoesOn });
    (state, standing.unwrap_or(Standing::InBetween))
}
