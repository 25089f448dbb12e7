//! The table of a run's fields. Every format, `-o`, `--sort`, `--where`, the store's columns and the reference
//! follow from it.

use std::borrow::Cow;

use sledger_record::{Association, State};

use super::{measured, text};
use crate::{
    model::run::Run,
    table::{Field, Read::*},
};

#[rustfmt::skip]
pub fn fields() -> Vec<Field<Run>> {
    let field = Field::<Run>::new;
    let mut fields = vec![
        field("cluster", "CLUSTER", Text(|run| text(&run.association.cluster)), "The cluster's name"),
        field("job_id", "JOB", Text(|run| Some(run.id.to_string().into())), "As Slurm shows it: 7, 400_1 or 500+1"),
        field("job_id_raw", "RAW ID", Count(|run| run.id.raw), "The job's own number; each array task has one"),
        field("attempt", "ATTEMPT", Count(|run| Some(run.attempt)), "How often the job had been requeued before"),
        field("tasks", "TASKS", LargeCount(|run| run.id.tasks()), "Array tasks that the row stands for"),
        field("name", "NAME", Text(|run| text(&run.request.name)), "The job's name"),
        field("user", "USER", Text(|run| user(&run.association)), "The owner's name, else their uid"),
        field("uid", "UID", Count(|run| run.association.uid), "The owner's uid"),
        field("group", "GROUP", Text(|run| text(&run.association.group)), "The owner's group"),
        field("gid", "GID", Count(|run| run.association.gid), "That group's id"),
        field("account", "ACCOUNT", Text(|run| text(&run.association.account)), "The account that was charged"),
        field("partition", "PARTITION", Text(|run| text(&run.association.partition)), "The partition"),
        field("qos", "QOS", Text(|run| text(&run.association.qos)), "The quality of service"),
        field("state", "STATE", Word(|run| run.state().map(State::name)), "The last known state"),
        field("exit_code", "EXIT", Count(|run| run.outcome.exit_code), "The exit status; 0 if a signal ended the job"),
        field("signal", "SIGNAL", Count(|run| run.outcome.signal), "The signal that ended it, or 0"),
        field("cancelled_by", "CANCELLED BY", Count(|run| run.outcome.cancelled_by), "The uid that cancelled it"),
        field("submit", "SUBMIT", Time(|run| run.submit), "When it was submitted or requeued"),
        field("start", "START", Time(|run| run.outcome.start), "When it started"),
        field("end", "END", Time(|run| run.outcome.end), "When it ended"),
        field("wait_s", "WAIT", Seconds(Run::wait), "From submit to start"),
        field("elapsed_s", "ELAPSED", Seconds(Run::elapsed), "Time spent running, without suspension"),
        field("suspended_s", "SUSPENDED", Seconds(|run| run.outcome.suspended), "Time spent suspended"),
        field("time_limit_s", "LIMIT", Seconds(Run::time_limit), "The time limit, unless it is unlimited"),
        field("nodes", "NODES", Count(Run::nodes), "Nodes allocated, else requested"),
        field("node_list", "NODE LIST", Text(|run| text(&run.outcome.node_list)), "The nodes allocated"),
        field("cpus", "CPUS", Count(Run::cpus), "CPUs allocated, else requested"),
        field("gpus", "GPUS", Count(Run::gpus), "GPUs allocated, else requested"),
        field("gpu_type", "GPU TYPE", Text(|run| run.gpu_type().map(Cow::Owned)), "Their types, with commas between"),
        field("shards", "SHARDS", Count(Run::shards), "GPU shards allocated, else requested"),
        field("mem_bytes", "MEM", Bytes(Run::memory), "Memory allocated, else requested, over all nodes"),
        field("req_nodes", "REQ NODES", Count(|run| run.request.resources.nodes), "Nodes requested"),
        field("req_cpus", "REQ CPUS", Count(|run| run.request.resources.cpus), "CPUs requested"),
        field("req_gpus", "REQ GPUS", Count(|run| run.request.resources.gpu_count()), "GPUs requested"),
        field("req_mem_bytes", "REQ MEM", Bytes(|run| run.request.resources.memory), "Memory requested, over all nodes"),
        field("cpu_efficiency", "CPU%", Fraction(Run::cpu_efficiency), "CPU time used, of that allocated"),
        field("mem_efficiency", "MEM%", Fraction(Run::memory_efficiency), "Peak memory, of that allocated"),
        field("time_efficiency", "TIME%", Fraction(Run::time_efficiency), "Elapsed time, of the limit"),
    ];
    fields.extend(measured::fields());
    fields.extend([
        field("comment", "COMMENT", Text(|run| text(&run.request.comment)), "The job's comment"),
        field("work_dir", "FOLDER", Text(|run| text(&run.request.work_dir)), "Its working directory"),
        field("source", "SOURCE", Text(|run| Some(run.source())), "Where its figures came from, joined by +"),
        field("caveat", "CAVEAT", Word(Run::caveat), "What to know before trusting its figures"),
        field("eligible", "ELIGIBLE", Time(|run| run.request.eligible), "From when no hold, dependency or --begin kept it back").generation(2),
        field("queued_s", "QUEUED", Seconds(Run::queued), "From eligible to start; from submit where eligible is unknown").generation(2),
    ]);
    fields
}

/// The user's name, or their uid where it has none.
pub fn user(association: &Association) -> Option<Cow<'_, str>> {
    text(&association.user).or_else(|| Some(association.uid?.to_string().into()))
}
