//! A cluster full of running jobs: what its squeue prints, and its steps' snapshots.

use std::{
    env,
    io::Write,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use sledger_record::{Bytes, Live, Millis, NodeRecord, StepId, Timestamp, frame};
use sledger_wire::{Address, Munge, handshake::Server, send_snapshot};

use crate::senders;

/// Apart from those of the final records.
const FIRST_JOB: u32 = 60_000_000;

/// Each job has a batch step and one of srun's.
const STEPS_EACH: u32 = 2;
const USERS: u32 = 200;
const SENDERS: u32 = 16;
const INTERVAL: Duration = Duration::from_secs(60);

fn uid_of(job: u32) -> u32 {
    5001 + job % USERS
}

/// As squeue prints `SQUEUE_FORMAT2`, for jobs that all began at `start`.
pub fn queue(mut out: impl Write, steps: u32, start: i64) -> Result<()> {
    let (format, used) = (env::var("SQUEUE_FORMAT2")?, Timestamp::now().0 - start);
    for job in FIRST_JOB..FIRST_JOB + steps / STEPS_EACH {
        for field in format.split(',') {
            let (name, suffix) = field.split_once(":0").context("a field has no width")?;
            let value = match name {
                "JobID" | "JobArrayID" => job.to_string(),
                "State" => "RUNNING".into(),
                "UserID" | "GroupID" => uid_of(job).to_string(),
                "Account" | "Partition" | "QOS" => format!("{name}{}", uid_of(job) % 20),
                "SubmitTime" | "EligibleTime" | "StartTime" => start.to_string(),
                "TimeUsed" => format!("{}:{:02}:{:02}", used / 3600, used / 60 % 60, used % 60),
                "TimeLimit" => "2-00:00:00".into(),
                "tres-alloc" => "cpu=4,mem=8G,node=1,billing=4".into(),
                "NodeList" => format!("node{}", job % 1000),
                "Name" | "WorkDir" | "Command" | "StdOut" | "StdErr" => format!("/home/project/{name}/{job}"),
                _ => "N/A".into(),
            };
            write!(out, "{value}{suffix}")?;
        }
        writeln!(out)?;
    }
    Ok(out.flush()?)
}

/// Sends each step's snapshot once a minute, evenly. Prints how many were sent, and how many refused.
pub fn snapshots(address: Address, server_uid: u32, steps: u32, start: i64, minutes: u32) -> Result<()> {
    let (server, began) =
        (Server { address, munge: Munge::default(), trusted_uids: vec![server_uid] }, Instant::now());
    let send = |number: &u32| {
        thread::sleep((INTERVAL * *number / steps).saturating_sub(began.elapsed()));
        send_snapshot(&server, || frame::encode(&snapshot(number % steps, start).into()).unwrap_or_default())
            .is_err()
    };
    let refused: Result<usize> = thread::scope(|scope| {
        let share = |first| {
            scope.spawn(move || (first..steps * minutes).step_by(SENDERS as usize).filter(send).count())
        };
        let threads = Vec::from_iter((0..SENDERS).map(share));
        threads.into_iter().map(|thread| thread.join().map_err(|_| anyhow!("a sender panicked"))).sum()
    });
    println!("{} {}", steps * minutes, refused?);
    Ok(())
}

fn snapshot(number: u32, start: i64) -> NodeRecord {
    let (job, now) = (FIRST_JOB + number / STEPS_EACH, Timestamp::now_ms());
    let minute = Millis(INTERVAL.as_millis() as u64);
    let (cpu, memory) = (Some(u64::from(job % 2000) * 1000), Some(Bytes::from_mib(800)));
    NodeRecord {
        cluster: Some("lab".into()),
        job,
        uid: uid_of(job),
        step: if number.is_multiple_of(STEPS_EACH) { StepId::BATCH } else { StepId::from_slurm(0) },
        node: format!("node{}", job % 1000).into(),
        start_ms: start * 1000,
        end_ms: now,
        live: Some(Live { taken_ms: now, sent_ms: now, interval: minute, window: minute, cpu, memory }),
        ..senders::record(0)
    }
}
