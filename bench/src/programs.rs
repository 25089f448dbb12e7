//! Jobs whose programs the SPANK plugin has recorded, in the years of the history. sacct knows of none.

use std::io::Write;

use anyhow::Result;
use sledger_record::{
    JobId, JobRecord, Method, Millis, NodeRecord, ProgramRecord, Seconds, State, StepId, Timestamp, Usage,
    frame, tres,
};

use crate::{
    history::{BEGINNING, SPAN},
    population::Random,
};

const NAMES: [&str; 8] = ["vasp_std", "gmx_mpi", "python3", "lmp", "cp2k.psmp", "R", "bwa", "wrf.exe"];

/// As an inbox holds them. Their users join one by one.
pub fn write(mut out: impl Write, jobs: u32) -> Result<()> {
    let mut random = Random(fastrand::Rng::with_seed(4));
    for number in 1..=jobs {
        let (user, program) = (random.0.u32(..=number * 90 / jobs), random.0.usize(..NAMES.len()));
        let submit = Timestamp((BEGINNING + SPAN * u64::from(number - 1) / u64::from(jobs)) as i64);
        let (start, elapsed) = (submit + Seconds(random.0.u64(..9000)), Seconds(random.0.u64(60..90_000)));
        let (end, cpus) = (start + elapsed, random.0.u64(1..=64 >> (program / 2)));
        let mut job = JobRecord { id: JobId::plain(number), submit: Some(submit), ..JobRecord::default() };
        let (owner, outcome) = (&mut job.association, &mut job.outcome);
        (owner.user, owner.uid) = (Some(format!("m{user:02}").into()), Some(30_000 + user));
        owner.cluster = Some("bench".into());
        owner.account = Some(format!("lab{:02}", user % 40).into());
        (outcome.state, outcome.elapsed) = (Some(State::Completed), Some(elapsed));
        (outcome.start, outcome.end) = (Some(start), Some(end));
        outcome.allocated = tres::parse(&format!("cpu={cpus},mem=8G,node=1"))?;
        let cpu = Millis(elapsed.0 * cpus * random.0.u64(300..1000));
        let step = NodeRecord {
            job: number,
            uid: 30_000 + user,
            step: StepId::BATCH,
            node: "n1".into(),
            start_ms: start.0 * 1000,
            end_ms: end.0 * 1000,
            usage: Usage { cpu: Some(cpu), cpu_method: Some(Method::CgroupV2), ..Usage::default() },
            programs: Some(vec![ProgramRecord {
                name: NAMES[program].into(),
                cpu,
                until: elapsed,
                ..ProgramRecord::default()
            }]),
            ..NodeRecord::default()
        };
        out.write_all(&[frame::encode(&job.into())?, frame::encode(&step.into())?].concat())?;
    }
    Ok(out.flush()?)
}
