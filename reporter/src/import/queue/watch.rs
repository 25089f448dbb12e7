//! Takes the whole queue from squeue into a store.

use std::{
    hash::{BuildHasher, RandomState},
    io::{BufRead, Read},
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::unistd::Uid;
use sledger_record::{
    Association, JobId, JobRecord, Outcome, Request, Seconds, State, Text, Timestamp, Witness, tres,
};

use super::{known, live};
use crate::{
    import::sacct::value,
    model::{
        query::Person,
        queue::{Sighting, Standing},
    },
    store::{Scope, Store},
    system::{names, settings, slurm_command::SlurmCommand},
};

/// A command must not wait long for a controller that is down.
const PATIENCE: Duration = Duration::from_secs(10);

/// Slurm takes a comment of any length.
const LONGEST_JOB: usize = 64 << 20;
const LONGEST_TEXT: usize = 4096;

macro_rules! line {
    ($($member:ident $field:literal,)*) => {
        const FIELDS: &[&str] = &[$($field),*];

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
    work_dir "WorkDir", command "Command", stdout "StdOut",
}

/// `wanted` is whose jobs are added to the store; `None` for everyone's. A failure is noted in the store too.
pub fn look(store: &Store, cluster: &str, wanted: Option<Person>) -> Result<()> {
    let began_ms = Timestamp::now_ms();
    let is_slurm_user = settings::slurm_user() == Some(Uid::effective().as_raw());
    let scope = Scope { shown: (live::is_private() && !is_slurm_user).then(names::me), wanted };
    let take_in = || {
        let mut look = store.look(cluster, scope)?;
        each_sighting(cluster, |sighting| look.see(sighting))?;
        look.finish()
    };
    take_in().inspect_err(|_| {
        let note =
            || store.batch().and_then(|batch| batch.note_look(cluster, began_ms, None).and(batch.commit()));
        // The error that is given says more than this one could.
        let _ = note();
    })
}

fn each_sighting(cluster: &str, mut visit: impl FnMut(Sighting) -> Result<()>) -> Result<()> {
    // Users' texts may hold any byte, but not a mark that they cannot know. `ps` would show an argument.
    let mark = format!("\x1f{:016x}", RandomState::new().hash_one(()));
    let (last, others) = FIELDS.split_last().context("no fields")?;
    let format =
        String::from_iter(others.iter().map(|field| format!("{field}:0{mark},"))) + last + ":0" + &mark + "$";
    let ending = format!("{mark}$\n");
    let options = ["--noheader", "--all", "--local", "--noconvert", "--states=all", "--sort=i"];
    let mut output =
        SlurmCommand::new("squeue", options).with("SQUEUE_FORMAT2", &format).timeout(PATIENCE).stream()?;
    let mut job = String::new();
    while output.by_ref().take(LONGEST_JOB as u64).read_line(&mut job)? > 0 {
        ensure!(job.len() < LONGEST_JOB, "squeue printed over 64 MiB for one job");
        if let Some(cells) = job.strip_suffix(&ending) {
            let line = Line::of(cells.split(&mark)).context("squeue printed too few fields")?;
            visit(
                line.sighting(cluster)
                    .with_context(|| format!("cannot read squeue's job {:.20}", line.raw))?,
            )?;
            job.clear();
        }
    }
    ensure!(job.is_empty(), "squeue did not print the fields that it was asked for");
    Ok(())
}

impl Line<'_> {
    pub(super) fn sighting(&self, cluster: &str) -> Result<Sighting> {
        let (state, standing) = standing(self.state);
        let number = |cell: &str| cell.parse::<u32>().with_context(|| format!("{cell:.20} is no number"));
        let time = |cell: &str| cell.parse().ok().filter(|time| *time > 0).map(Timestamp);
        let id = JobId { raw: Some(number(self.raw)?), ..self.id.parse()? };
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
            let status = self.status.parse().ok().filter(|status| *status >= 0).map(ExitStatus::from_raw);
            // Slurm's own "this job failed" is 1, and no SIGHUP.
            let status = status
                .map(|status| if status.into_raw() == 1 { ExitStatus::from_raw(1 << 8) } else { status });
            outcome.end = time(self.end);
            outcome.exit_code = status.map(|status| status.code().unwrap_or(0).cast_unsigned());
            outcome.signal = status.map(|status| status.signal().unwrap_or(0).cast_unsigned());
        }
        let request = Request {
            name: text(self.name).or_else(|| Text::non_empty(self.name)),
            time_limit: value::time_limit(self.limit, value::seconds).flatten(),
            resources,
            restarts: self.restarts.parse().ok(),
            comment: text(self.comment),
            work_dir: text(self.work_dir),
            eligible: time(self.eligible),
            priority: self.priority.parse().ok(),
            reason: text(self.reason).filter(|reason| is_pending && reason.as_str() != "None"),
            script_path: text(self.command),
            stdout_path: self.stdout(&id),
            wckey: text(self.wckey),
            constraints: text(self.constraints),
            reservation: text(self.reservation),
            submit_line: None,
        };
        let association = Association {
            cluster: Some(cluster.into()),
            uid: Some(number(self.uid)?),
            gid: self.gid.parse().ok(),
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
        Ok(Sighting { record, standing, is_resized: known(self.resized).is_some() })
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
