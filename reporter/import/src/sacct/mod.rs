//! What sacct's columns mean, whichever way its output was laid out.

mod assemble;
mod column;
mod entry;
mod row;
pub mod time;
pub mod usage;
pub mod value;

use sledger_record::{Outcome, Resources, Seconds, StepId, Timestamp};

pub use self::{
    assemble::{Assembler, Steps, step_weight},
    column::{Column, Columns, Shape},
    entry::Entry,
    row::{BadValue, SacctRow},
};

/// The figures that a record takes from sacct, in columns that every release has.
pub const BEST_COLUMNS: &str = "JobID,JobIDRaw,Cluster,User,UID,Group,GID,Account,Partition,QOS,JobName,State,\
ExitCode,Submit,Eligible,Start,End,ElapsedRaw,Suspended,Comment,TimelimitRaw,ReqCPUS,ReqMem,ReqTRES,AllocTRES,\
NNodes,NodeList,NTasks,TotalCPU,SystemCPU,TRESUsageInTot,TRESUsageOutTot,ConsumedEnergyRaw,WorkDir";

/// A job's details. Releases differ in which of them they have.
pub const DETAIL_COLUMNS: [Column; 10] = [
    Column::AssocId,
    Column::Priority,
    Column::Reservation,
    Column::Reason,
    Column::WcKey,
    Column::Constraints,
    Column::FailedNode,
    Column::StdOut,
    Column::StdErr,
    Column::SubmitLine,
];

/// How to make a dump that can be read.
pub fn advice() -> String {
    format!("Make a dump with:\n  sacct -a -D -P --noconvert -S 2020-01-01 -o {BEST_COLUMNS} > jobs.psv")
}

/// Brings what Slurm says of a run into the record's conventions.
pub fn tidy(outcome: &mut Outcome, submit: Option<Timestamp>, never_started: bool) {
    if outcome.state.is_some_and(|state| !state.is_finished()) {
        (outcome.end, outcome.exit_code, outcome.signal) = (None, None, None);
    }
    if never_started {
        (outcome.start, outcome.elapsed) = (None, Some(Seconds(0)));
        (outcome.allocated, outcome.node_list) = (Resources::default(), None);
    }
    // Some releases give the run after a resize the start of the run before it.
    let goes_on_after = |submit: &Timestamp| outcome.end.is_none_or(|end| end >= *submit);
    if let Some(early) =
        submit.filter(goes_on_after).zip(outcome.start).and_then(|(submit, start)| submit.since(start))
    {
        outcome.start = submit;
        outcome.elapsed =
            outcome.elapsed.map(|elapsed| Seconds(elapsed.0.checked_sub(early.0).unwrap_or(elapsed.0)));
    }
}

/// Whether a step's name says no more than its id, as `batch` does.
pub fn repeats_id(name: &str, id: StepId) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphabetic()) && StepId::parse(name) == Some(id)
}
