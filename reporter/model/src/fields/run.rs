//! The table of a run's fields. Every format, `-o`, `--sort`, `--where`, the store's columns and the reference
//! follow from it. The aliases are sacct's names.

use std::borrow::Cow;

use sledger_record::{Association, Part, Resources, State};

use super::{measured, sacct, text};
use crate::{
    output_path,
    run::{Mark, Run},
    table::{Field, Read::*, Value},
    totals::{Facts, Term},
    verdict, why,
};

#[rustfmt::skip]
pub fn fields() -> Vec<Field<Run>> {
    let field = Field::<Run>::new;
    let mut fields = vec![
        field("cluster", "CLUSTER", Text(|run| text(&run.association.cluster)), "The cluster's name").alias("Cluster"),
        field("job_id", "JOB", Text(|run| Some(run.id.to_string().into())), "As Slurm shows it: 7, 400_1 or 500+1").alias("JobID"),
        field("job_id_raw", "RAW ID", Count(|run| run.id.raw), "The job's own number; each array task has one").alias("JobIDRaw"),
        field("attempt", "ATTEMPT", Count(|run| Some(run.attempt)), "How often the job had been requeued before").alias("Restarts"),
        field("tasks", "TASKS", LargeCount(|run| run.id.tasks()), "Array tasks that the row stands for"),
        field("name", "NAME", Text(|run| text(&run.request.name)), "The job's name").alias("JobName"),
        field("user", "USER", Text(|run| user(&run.association)), "The owner's name, else their uid").alias("User"),
        field("uid", "UID", Count(|run| run.association.uid), "The owner's uid").alias("UID"),
        field("group", "GROUP", Text(|run| text(&run.association.group)), "The owner's group").alias("Group"),
        field("gid", "GID", Count(|run| run.association.gid), "That group's id").alias("GID"),
        field("account", "ACCOUNT", Text(|run| text(&run.association.account)), "The account that was charged").alias("Account"),
        field("partition", "PARTITION", Text(|run| text(&run.association.partition)), "The partition").alias("Partition"),
        field("qos", "QOS", Text(|run| text(&run.association.qos)), "The quality of service").alias("QOS"),
        field("state", "STATE", Word(|run| run.state().map(State::name)), "The last known state")
            .alias_as("State", sacct::state),
        field("exit_code", "EXIT", Count(|run| run.outcome.exit_code), "The exit status; 0 if a signal ended the job")
            .alias_as("ExitCode", sacct::exit_code),
        field("signal", "SIGNAL", Count(|run| run.outcome.signal), "The signal that ended it, or 0"),
        field("cancelled_by", "CANCELLED BY", Count(|run| run.outcome.cancelled_by), "The uid that cancelled it"),
        field("submit", "SUBMIT", Time(|run| run.submit), "When it was submitted or requeued")
            .alias_as("Submit", |run| sacct::time(run.submit)),
        field("start", "START", Time(|run| run.outcome.start), "When it started")
            .alias_as("Start", sacct::start),
        field("end", "END", Time(|run| run.outcome.end), "When it ended")
            .alias_as("End", |run| sacct::time(run.outcome.end)),
        field("wait_s", "WAIT", Seconds(Run::wait), "From submit to start"),
        field("elapsed_s", "ELAPSED", Seconds(Run::elapsed), "Time spent running, without suspension").alias("Elapsed")
            .alias_as("ElapsedRaw", |run| sacct::raw(run.elapsed())),
        field("suspended_s", "SUSPENDED", Seconds(|run| run.outcome.suspended), "Time spent suspended").alias("Suspended"),
        field("time_limit_s", "LIMIT", Seconds(Run::time_limit), "The time limit, unless it is unlimited")
            .alias_as("Timelimit", |run| sacct::or_unlimited(run, run.time_limit().into())),
        field("nodes", "NODES", Count(Run::nodes), "Nodes allocated, else requested").alias("NNodes"),
        field("node_list", "NODE LIST", Text(|run| text(&run.outcome.node_list)), "The nodes allocated")
            .alias_as("NodeList", sacct::node_list),
        field("cpus", "CPUS", Count(Run::cpus), "CPUs allocated, else requested")
            .alias_as("AllocCPUS", allocated_cpus)
            .alias_as("NCPUS", allocated_cpus),
        field("gpus", "GPUS", Count(Run::gpus), "GPUs allocated, else requested"),
        field("gpu_type", "GPU TYPE", Text(|run| run.gpu_type().map(Cow::Owned)), "Their types, with commas between"),
        field("shards", "SHARDS", Count(Run::shards), "GPU shards allocated, else requested"),
        field("mem_bytes", "MEM", Bytes(Run::memory), "Memory allocated, else requested, over all nodes"),
        field("req_nodes", "REQ NODES", Count(|run| run.request.resources.nodes), "Nodes requested").alias("ReqNodes"),
        field("req_cpus", "REQ CPUS", Count(|run| run.request.resources.cpus), "CPUs requested").alias("ReqCPUS"),
        field("req_gpus", "REQ GPUS", Count(|run| run.request.resources.gpu_count()), "GPUs requested"),
        field("req_mem_bytes", "REQ MEM", Bytes(|run| run.request.resources.memory), "Memory requested, over all nodes").alias("ReqMem"),
        field("cpu_efficiency", "CPU%", Fraction(Run::cpu_efficiency), "CPU time used, of that allocated"),
        field("mem_efficiency", "MEM%", Fraction(Run::memory_efficiency), "Peak memory, of that allocated"),
        field("time_efficiency", "TIME%", Fraction(Run::time_efficiency), "Elapsed time, of the limit"),
    ];
    fields.extend(measured::fields());
    fields.extend([
        field("comment", "COMMENT", Text(|run| text(&run.request.comment)), "The job's comment").alias("Comment"),
        field("work_dir", "FOLDER", Text(|run| text(&run.request.work_dir)), "Its working directory").alias("WorkDir"),
        field("source", "SOURCE", Text(|run| Some(run.source())), "Where its figures came from, joined by +"),
        field("caveat", "CAVEAT", Word(Run::caveat), "What to know before trusting its figures"),
        field("eligible", "ELIGIBLE", Time(|run| run.request.eligible), "From when no hold, dependency or --begin kept it back")
            .alias_as("Eligible", |run| sacct::time(run.request.eligible)),
        field("queued_s", "QUEUED", Seconds(Run::queued), "From eligible to start; from submit where eligible is unknown").alias("Planned").alias("Reserved"),
        field("priority", "PRIORITY", Count(|run| run.request.priority), "Its priority, as Slurm last computed it").alias("Priority"),
        field("reservation", "RESERVATION", Text(|run| text(&run.request.reservation)), "The reservation that it ran in, or asked for").alias("Reservation"),
        field("constraints", "CONSTRAINTS", Text(|run| text(&run.request.constraints)), "The node features that it asked for").alias("Constraints"),
        field("wckey", "WCKEY", Text(|run| text(&run.request.wckey)), "Its workload characterization key; a star marks a default").alias("WCKey"),
        field("reason", "REASON", Text(|run| why::reason(run).map(Cow::Borrowed)), "Slurm's word for why it waits, or last waited")
            .alias_as("Reason", |run| run.request.reason.as_deref().unwrap_or("None").into()),
        field("why", "WHY", Text(|run| why::sentence(run).map(Cow::Owned)), "One sentence on why it did not complete, or why it waits"),
        field("submit_line", "SUBMIT LINE", Text(|run| text(&run.request.submit_line)), "The command line that submitted it; only for its owner and admins").alias("SubmitLine"),
        field("script_path", "SCRIPT", Text(|run| text(&run.request.script_path)), "The script or command that was submitted"),
        field("stdout_path", "OUTPUT", Text(|run| output_path::resolve(run).map(Cow::Owned)), "The file of its standard output")
            .alias_as("StdOut", |run| run.request.stdout_path.as_ref().into()),
        field("billing", "BILLING", Millionths(Run::billing_millionths), "The billing TRES; only the plugin knows its fraction"),
        field("partial", "PARTIAL", Flag(Run::is_partial), "It is over, and some node's final record is missing"),
        field("runaway", "RUNAWAY", Flag(|run| run.marks.has(Mark::Runaway)), "Slurm forgot it without reporting its end"),
        field("sampled_at", "SAMPLED", Time(|run| Some(run.sample.as_ref()?.oldest)), "The oldest snapshot that its figures rest on"),
        field("cpus_now", "BUSY", Millionths(|run| run.sample.as_ref()?.cpus), "Busy cores, between its last two snapshots"),
        field("mem_now_bytes", "MEM NOW", Bytes(|run| run.sample.as_ref()?.memory), "Memory in use at its last snapshots"),
        field("gpu_utilization_now", "GPU NOW", Permille(|run| run.sample.as_ref()?.gpu_permille), "How busy its GPUs were, between its last two snapshots"),
        field("time_left_s", "LEFT", Seconds(Run::time_left), "Until a running job's time limit"),
        field("gpu_share", "GPU SHARE", Millionths(Run::gpu_millionths), "Its GPUs in whole cards: a MIG slice or a shard is a part of one"),
        field("rule", "RULE", Text(|run| run.rule().map(Cow::Borrowed)), "Its rule, if Snakemake's Slurm executor submitted it"),
        field("cpu_hours", "CPU HOURS", Hours(|run| hours(run, Term::Cpu)), "CPU hours allocated"),
        field("gpu_hours", "GPU HOURS", Hours(|run| hours(run, Term::Gpu)), "GPU hours allocated"),
        field("unused_cpu_hours", "IDLE CPU H", Hours(|run| hours(run, Term::UnusedCpu)), "CPU hours requested and not used"),
        field("unused_gpu_hours", "IDLE GPU H", Hours(|run| hours(run, Term::GpuIdle)), "GPU hours allocated and not used"),
        field("unused_mem_gib_hours", "IDLE GiB H", Hours(|run| hours(run, Term::UnusedMemory)), "GiB hours requested beyond its peak"),
        field("array_task", "TASK", Count(array_task), "Its index in its array"),
        field("stderr_path", "ERRORS", Text(|run| output_path::of_errors(run).map(Cow::Owned)), "The file of its standard error")
            .alias_as("StdErr", |run| run.request.stderr_path.as_ref().into()),
        field("expected_start", "EXPECTED", Time(|run| run.place?.expected_start), "When Slurm expects a pending job to start"),
        field("queue_position", "PLACE", Count(|run| run.place?.position), "A pending job's place in its partition, by priority; 1 is the next"),
        field("program", "PROGRAM", Text(|run| text(&run.program)), "The program that took most of its CPU time"),
        field("bottleneck", "BOTTLENECK", Word(|run| Some(verdict::of(run)?.name())), "What held it back, in a word"),
    ]);
    fields
}

/// Fields of sacct's that follow from those above. Only `jobs` lists them and sorts by them, and no store has them.
#[rustfmt::skip]
pub fn derived() -> Vec<Field<Run>> {
    let field = Field::<Run>::new;
    vec![
        field("cpu_time_s", "CPU TIME", Seconds(cpu_time), "CPUs times elapsed time").alias("CPUTime")
            .alias_as("CPUTimeRAW", |run| sacct::raw(cpu_time(run))),
        field("queued_cpu_s", "QUEUED CPU", Seconds(queued_cpu), "CPUs requested times queued time").alias("PlannedCPU").alias("ResvCPU")
            .alias_as("PlannedCPURAW", |run| sacct::raw(queued_cpu(run)))
            .alias_as("ResvCPURAW", |run| sacct::raw(queued_cpu(run))),
        field("time_limit_minutes", "MINUTES", LargeCount(limit_minutes), "The time limit in minutes")
            .alias_as("TimelimitRaw", |run| sacct::or_unlimited(run, limit_minutes(run).into())),
        field("alloc_nodes", "ALLOC NODES", Count(|run| sacct::allocated(run, run.nodes())), "Nodes allocated").alias("AllocNodes"),
        field("alloc_tres", "ALLOC TRES", Text(|run| tres(&run.outcome.allocated)), "Every TRES allocated").alias("AllocTRES"),
        field("req_tres", "REQ TRES", Text(|run| tres(&run.request.resources)), "The same, as requested").alias("ReqTRES"),
    ]
}

fn array_task(run: &Run) -> Option<u32> {
    run.id.member().filter(|_| matches!(run.id.part, Some(Part::Task { .. })))
}

fn hours(run: &Run, term: Term) -> Option<f64> {
    Facts::of(run).hours(term)
}

fn allocated_cpus(run: &Run) -> Value<'_> {
    sacct::allocated(run, run.cpus()).into()
}

fn cpu_time(run: &Run) -> Option<sledger_record::Seconds> {
    Some(sledger_record::Seconds(run.elapsed()?.0.checked_mul(sacct::allocated(run, run.cpus())?.into())?))
}

fn queued_cpu(run: &Run) -> Option<sledger_record::Seconds> {
    Some(sledger_record::Seconds(run.queued()?.0.checked_mul(run.request.resources.cpus?.into())?))
}

fn limit_minutes(run: &Run) -> Option<u64> {
    Some(run.time_limit()?.0.div_ceil(60))
}

fn tres(resources: &Resources) -> Option<Cow<'static, str>> {
    sacct::tres(resources, sacct::size).map(Cow::Owned)
}

/// The user's name, or their uid where it has none.
pub fn user(association: &Association) -> Option<Cow<'_, str>> {
    text(&association.user).or_else(|| Some(association.uid?.to_string().into()))
}
