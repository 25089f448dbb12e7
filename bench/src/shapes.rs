//! Jobs that are large in one way: many steps, or many runs under one id.

use std::{io::Write, ops::Range};

use anyhow::Result;
use sledger_record::{
    Bytes, JobId, JobRecord, Method, Millis, NodeRecord, Record, Seconds, Series, State, StepId, Timeline,
    Timestamp, Usage, frame, tres,
};

/// 2025-01-01
const BEGINNING: i64 = 1_735_689_600;

fn job(state: State, submit: i64, elapsed: u64) -> Record {
    let mut job = JobRecord { id: JobId::plain(1), submit: Some(Timestamp(submit)), ..JobRecord::default() };
    let (outcome, start) = (&mut job.outcome, Timestamp(submit + 1));
    (outcome.state, outcome.start) = (Some(state), Some(start));
    (outcome.end, outcome.elapsed) = (Some(start + Seconds(elapsed)), Some(Seconds(elapsed)));
    outcome.allocated = tres::parse("cpu=8,mem=8G,node=1").unwrap_or_default();
    job.into()
}

/// Steps of eight seconds, two of which start every four. The first also brings the job's own record.
pub fn steps(mut out: impl Write, numbers: Range<u32>) -> Result<()> {
    if numbers.start == 0 {
        out.write_all(&frame::encode(&job(State::Completed, BEGINNING, 30 * 86_400))?)?;
    }
    for number in numbers {
        let (start_ms, peak) =
            ((BEGINNING + 1 + i64::from(number / 2 * 4)) * 1000, u64::from(number % 97 + 1) << 20);
        let record = NodeRecord {
            job: 1,
            step: StepId::from_slurm(number),
            node: "n1".into(),
            start_ms,
            end_ms: start_ms + 8000,
            step_nodes: Some(1),
            usage: Usage {
                cpu: Some(Millis(7000)),
                cpu_method: Some(Method::CgroupV2),
                peak_memory: Some(Bytes(peak)),
                memory_method: Some(Method::CgroupV2),
                ..Usage::default()
            },
            timeline: Some(Timeline { memory: Some(Series::new(1000, &[peak; 8])), ..Timeline::default() }),
            ..NodeRecord::default()
        };
        out.write_all(&frame::encode(&record.into())?)?;
    }
    Ok(out.flush()?)
}

/// Runs of a minute and a half, one every hundred seconds, as `sacct -P` prints them.
pub fn requeues(mut out: impl Write, numbers: Range<u32>) -> Result<()> {
    writeln!(out, "JobID|User|State|Submit|Start|End|AllocCPUS")?;
    for submit in numbers.map(|number| BEGINNING + 100 * i64::from(number)) {
        writeln!(out, "1|u000|REQUEUED|{submit}|{}|{}|1", submit + 10, submit + 100)?;
    }
    Ok(out.flush()?)
}
