//! Writes the Standard Workload Format, version 2.2.

use std::io::{self, Write};

use jiff::tz::TimeZone;
use sledger_model::{calendar, swf::SwfJob, table::human::printable};
use sledger_record::Timestamp;

use crate::batsim::swf::{Converter, Processors};

/// Every figure that comes from a run is whole.
pub fn write_job(out: &mut impl Write, job: &SwfJob) -> io::Result<()> {
    for (index, field) in job.0.iter().enumerate() {
        out.write_all(itoa::Buffer::new().format(*field as i64).as_bytes())?;
        out.write_all(if index + 1 == job.0.len() { b"\n" } else { b" " })?;
    }
    Ok(())
}

/// Unless the trace is anonymous, notes say which name each number stands for.
pub fn write_header(
    out: &mut impl Write,
    trace: &mut Converter,
    zone: &TimeZone,
    is_anonymous: bool,
) -> io::Result<()> {
    let (start, jobs) = (trace.first_submit.unwrap_or_default(), trace.jobs);
    let date = |time: Timestamp| {
        calendar::instant(time).to_zoned_datetime(zone.clone()).strftime("%a %b %d %T %Z %Y")
    };
    writeln!(out, "; Version: 2.2\n; Computer: a Slurm cluster")?;
    writeln!(out, "; Conversion: sledger {}", env!("CARGO_PKG_VERSION"))?;
    writeln!(out, "; MaxJobs: {jobs}\n; MaxRecords: {jobs}\n; Preemption: No\n; UnixStartTime: {}", start.0)?;
    writeln!(out, "; TimeZone: {}", zone.to_offset(calendar::instant(start)).seconds())?;
    zone.iana_name().map_or(Ok(()), |name| writeln!(out, "; TimeZoneString: {name}"))?;
    writeln!(out, "; StartTime: {}\n; EndTime: {}", date(start), date(trace.last_end.unwrap_or(start)))?;
    writeln!(out, "; MaxProcs: {}", trace.machine_size())?;
    writeln!(
        out,
        "; Note: {}",
        match trace.processors {
            Processors::Cpus => "a processor is a CPU, and MaxProcs the most that these jobs held at once",
            Processors::Nodes => "a processor is a node, and MaxProcs the nodes that these jobs ran on",
            Processors::Gpus => "a processor is a GPU, and MaxProcs the most that these jobs held at once",
        }
    )?;
    for caveat in trace.caveats() {
        writeln!(out, "; Note: {}", caveat.words(zone))?;
    }
    writeln!(out, "; Note: a group is an account, an executable a job name, and a queue a QOS")?;
    writeln!(out, "; Note: each run of a requeued job is a job of its own")?;
    writeln!(out, "; MaxQueues: {}", trace.qos.names().len())?;
    writeln!(out, "; MaxPartitions: {}", trace.partitions.names().len())?;
    let legends = [
        ("Queue:", &trace.qos),
        ("Partition:", &trace.partitions),
        ("Note: user", &trace.users),
        ("Note: group", &trace.accounts),
        ("Note: executable", &trace.names),
    ];
    for (label, numbering) in legends.into_iter().filter(|_| !is_anonymous) {
        for (name, number) in numbering.names().into_iter().zip(1_u32..) {
            writeln!(out, "; {label} {number} {}", printable(name))?;
        }
    }
    writeln!(out, ";")
}
