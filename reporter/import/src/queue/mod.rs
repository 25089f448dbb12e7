//! The queue and the accounts, from `squeue` and `sacctmgr` or from their saved output.

mod accounts;
mod limits;
mod live;
mod row;
mod rows;
mod saved;
mod watch;

use anyhow::{Result, bail};
use sledger_model::queue::{Accounts, Phase, QueuedJob};
use sledger_record::{Association, Resources, State, Text};

pub use self::{
    live::{ask_accounts, ask_default_accounts, ask_queue, is_private},
    saved::{ACCOUNTS_COMMAND, QUEUE_COMMAND, read_accounts, read_queue},
    watch::look,
};

/// As a line of either call of squeue, with `|` between its cells.
pub fn read_as_any_line(line: &str) -> Option<sledger_record::Record> {
    let _ = Vec::from_iter(line.split('|')).try_into().map(live::job);
    Some(row::Line::of(line.split('|'))?.sighting("lab").ok()?.record.into())
}

/// From squeue's state, short or long. `None` for a job that is over and holds nothing.
fn phase_of(state: &str) -> Result<Option<Phase>> {
    // A job that is suspended or stopped keeps its GPUs.
    const HOLDING: &str = "R RUNNING CF CONFIGURING S SUSPENDED ST STOPPED RS RESIZING SI SIGNALING";
    const WAITING: &str =
        "PD PENDING RQ REQUEUED RH REQUEUE_HOLD RF REQUEUE_FED RD RESV_DEL_HOLD SE SPECIAL_EXIT";
    const ENDING: &str = "CG COMPLETING SO STAGE_OUT";
    let phases = [(HOLDING, Phase::Running), (WAITING, Phase::Pending), (ENDING, Phase::Completing)];
    match phases.iter().find(|(names, _)| names.split(' ').any(|name| name.eq_ignore_ascii_case(state))) {
        Some((_, phase)) => Ok(Some(*phase)),
        None => match state.parse() {
            Ok(State::Pending) => Ok(Some(Phase::Pending)),
            Ok(_) => Ok(None),
            Err(_) => bail!("{state:?} is not a valid job state"),
        },
    }
}

/// What squeue says of a job, whichever way it was asked.
struct Cells<'a> {
    user: &'a str,
    state: &'a str,
    qos: &'a str,
    tres: &'a str,
    account: &'a str,
    partition: &'a str,
    id: Option<&'a str>,
}

impl Cells<'_> {
    fn job(&self) -> Result<Option<QueuedJob>> {
        let Some(phase) = phase_of(self.state)? else { return Ok(None) };
        let association = Association {
            user: known(self.user).map(Text::from),
            account: known(self.account).map(Text::from),
            partition: known(self.partition).map(Text::from),
            qos: known(self.qos).map(Text::from),
            ..Association::default()
        };
        let tasks = match self.id {
            Some(id) => id.parse::<sledger_record::JobId>()?.tasks(),
            None => Some(1),
        };
        let Some(tasks) = tasks else {
            bail!("an array's list of tasks is cut short: save the queue with squeue -r")
        };
        Ok(Some(QueuedJob { association, phase, resources: resources(self.tres)?, tasks }))
    }
}

fn known(cell: &str) -> Option<&str> {
    Some(cell).filter(|cell| !["", "(null)", "N/A"].iter().any(|absent| absent.eq_ignore_ascii_case(cell)))
}

fn resources(list: &str) -> Result<Resources> {
    Ok(sledger_record::tres::parse(&known(list).unwrap_or_default().to_ascii_lowercase())?)
}
