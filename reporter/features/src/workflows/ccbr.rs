//! The ten tab-separated columns of `gather_cluster_stats.sh`.

use std::{
    fmt::Display,
    io::{self, Write},
};

use jiff::tz::TimeZone;
use sledger_draw::{Format, write_separated_text};
use sledger_model::{calendar, run::Run, table::human};
use sledger_record::{Bytes, Resources, Seconds, TimeLimit};

use super::WorkflowJob;

const HEADER: &str = "##SubmitTime\tHumanSubmitTime\tJobID:JobState:JobName\tNode;Partition:QOS\t\
    QueueTime;RunTime;Q+R;TimeLimit\tReqCPU;AllocCPU\tReqMEM:MaxMem\tUsername:UID:Group:GID:Account\tReqTRES\tWorkdir";

/// In the order of submit time, with unknown jobs last.
pub fn write(mut out: impl Write, zone: &TimeZone, jobs: &[WorkflowJob]) -> io::Result<()> {
    let mut jobs: Vec<&WorkflowJob> = jobs.iter().collect();
    jobs.sort_by_key(|job| job.run.as_ref().and_then(|run| run.submit).map_or(i64::MAX, |submit| submit.0));
    writeln!(out, "{HEADER}")?;
    for job in jobs {
        for (index, cell) in cells(job, zone).iter().enumerate() {
            out.write_all(if index == 0 { b"" } else { b"\t" })?;
            write_separated_text(&mut out, cell, Format::Tsv)?;
        }
        writeln!(out)?;
    }
    out.flush()
}

fn cells(job: &WorkflowJob, zone: &TimeZone) -> [String; 10] {
    let unknown = Run::default();
    let run = job.run.as_ref().unwrap_or(&unknown);
    let (who, request) = (&run.association, &run.request);
    let submitted = run.submit.map(|submit| calendar::instant(submit).to_zoned_datetime(zone.clone()));
    let length = |length: Option<Seconds>| text(length.map(|length| human::duration(length.0 as f64)));
    let since_submit = run.outcome.end.zip(run.submit).and_then(|(end, submit)| end.since(submit));
    let wait = if run.never_started() { since_submit } else { run.wait() };
    let limit = match request.time_limit {
        Some(TimeLimit::Unlimited) => "UNLIMITED".to_owned(),
        _ => length(run.time_limit()),
    };
    let allocated_cpus = if run.never_started() { Some(0) } else { run.outcome.allocated.cpus };
    let peak = run.usage.peak_memory.map(|peak| format!("{:.2}G", peak.gib()));
    [
        text(run.submit.map(|submit| submit.0)),
        text(submitted.map(|time| time.strftime("%a_%b_%-d_%H:%M:%S_%Z_%Y"))),
        [job.id(), run.state().map_or("UNKNOWN", |state| state.name()).to_owned(), text(run.name())]
            .join(";"),
        [&run.outcome.node_list, &who.partition, &who.qos].map(|part| text(part.as_ref())).join(";"),
        [length(wait), length(run.elapsed()), length(since_submit), limit].join(";"),
        [request.resources.cpus, allocated_cpus].map(text).join(";"),
        [request.resources.memory.or(run.memory()).map(size), peak].map(text).join(";"),
        [
            text(who.user.as_ref()),
            text(who.uid),
            text(who.group.as_ref()),
            text(who.gid),
            text(who.account.as_ref()),
        ]
        .join(";"),
        tres(&request.resources),
        text(request.work_dir.as_ref()),
    ]
}

fn text(known: Option<impl Display>) -> String {
    known.map(|known| known.to_string()).unwrap_or_default()
}

/// As Slurm prints a request: in the largest unit that divides it.
fn size(size: Bytes) -> String {
    let units = [(40, "T"), (30, "G"), (20, "M"), (10, "K")];
    let (shift, unit) =
        units.into_iter().find(|(shift, _)| size.0.trailing_zeros() >= *shift).unwrap_or((0, ""));
    format!("{}{unit}", size.0 >> shift)
}

/// Sorted by name, as sacct has it.
fn tres(request: &Resources) -> String {
    let entry = |name: &str, count: Option<u32>| count.map(|count| format!("{name}={count}"));
    let typed = request.gpus.iter().flatten();
    let typed = typed.map(|gpus| entry(&format!("gres/gpu:{}", gpus.kind.as_ref()?), Some(gpus.count)));
    let entries =
        [entry("billing", request.billing), entry("cpu", request.cpus)].into_iter().chain(typed).chain([
            entry("gres/gpu", request.gpu_count().filter(|gpus| *gpus > 0)),
            entry("gres/shard", request.shards),
            request.memory.map(|memory| format!("mem={}", size(memory))),
            entry("node", request.nodes),
        ]);
    entries.flatten().collect::<Vec<_>>().join(",")
}
