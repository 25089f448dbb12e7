//! The senders of `scripts/soak`, which play a plan. Killed and started again, they go on where they were.
//!
//! A plan's line begins: job, uid, start, end, nodes. For a run it goes on: submit, user, state, exit code, CPUs, node
//! list. For a step: step, node, bytes written.

use std::{
    fs::{self, File},
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use sledger_record::{
    Bytes, JobRecord, NodeRecord, Record, Seconds, StepId, Timestamp, Witness, frame,
    spool::{INBOX, Spool},
};
use sledger_wire::{Backlog, Sender, handshake::Server};

const PATIENCE: Duration = Duration::from_millis(360);
const DELIVERY: usize = 20;

fn framed(line: &str) -> Result<Vec<u8>> {
    let words = Vec::from_iter(line.split(' '));
    let [job, uid, start, end, nodes, ref rest @ ..] = words[..] else { bail!("too short: {line}") };
    let (uid, start, end): (u32, i64, i64) = (uid.parse()?, start.parse()?, end.parse()?);
    let record: Record = match *rest {
        [submit, user, state, exit_code, cpus, node_list] => {
            let mut run = JobRecord { witness: Witness::Plugin, ..JobRecord::default() };
            (run.id, run.submit) = (job.parse().ok().context("a bad id")?, Some(Timestamp(submit.parse()?)));
            let (whose, outcome) = (&mut run.association, &mut run.outcome);
            (whose.cluster, whose.user, whose.uid) = (Some("sim".into()), Some(user.into()), Some(uid));
            run.request.name = Some("work".into());
            (outcome.state, outcome.exit_code) = (state.parse().ok(), Some(exit_code.parse()?));
            (outcome.start, outcome.end) = (Some(Timestamp(start)), Some(Timestamp(end)));
            (outcome.elapsed, outcome.node_list) =
                (Some(Seconds(end.abs_diff(start))), Some(node_list.into()));
            (outcome.allocated.cpus, outcome.allocated.nodes) = (Some(cpus.parse()?), Some(nodes.parse()?));
            run.into()
        }
        [step, node, written] => {
            let mut record = NodeRecord {
                cluster: Some("sim".into()),
                job: job.parse()?,
                uid,
                step: StepId::parse(step).context("a bad step")?,
                node: node.into(),
                start_ms: start * 1000,
                end_ms: end * 1000,
                step_nodes: Some(nodes.parse()?),
                ..NodeRecord::default()
            };
            record.usage.write_bytes = Some(Bytes(written.parse()?));
            record.into()
        }
        _ => bail!("neither a run nor a step: {line}"),
    };
    Ok(frame::encode(&record)?)
}

/// The length of PLAN.done is the number of lines played. It never returns but with an error.
fn play(plan: &str, per_second: f64, mut hand_on: impl FnMut(usize, &str) -> Result<()>) -> Result<()> {
    let progress = File::options().append(true).create(true).open(format!("{plan}.done"))?;
    let (first, began) = (usize::try_from(progress.metadata()?.len())?, Instant::now());
    for (number, line) in fs::read_to_string(plan)?.lines().enumerate().skip(first) {
        let due = Duration::from_secs_f64((number - first) as f64 / per_second);
        thread::sleep(due.saturating_sub(began.elapsed()));
        hand_on(number, line)?;
        progress.set_len(number as u64 + 1)?;
    }
    loop {
        thread::park();
    }
}

/// Like the controller's plugin, it waits for room.
pub fn controller(store: &Path, plan: &str, per_second: f64) -> Result<()> {
    let inbox = Spool::at(store.join(INBOX));
    play(plan, per_second, |_, line| {
        let frame = framed(line)?;
        while inbox.appender("played").and_then(|appender| appender.append(&frame)).is_err() {
            thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    })
}

pub fn node(spool: &Path, server: &Server, plan: &str, per_second: f64) -> Result<()> {
    let (backlog, mut next_try) = (Backlog::at(spool), Instant::now());
    play(plan, per_second, |number, line| {
        if backlog.keep(&framed(line)?, u64::MAX).is_err() {
            println!("{line}: {} lost so far", backlog.count_loss()?);
        }
        let forward = |mut sender| backlog.forward(&mut sender, None);
        if number % DELIVERY == 0
            && Instant::now() >= next_try
            && Sender::connect(server, PATIENCE).and_then(forward).is_err()
        {
            next_try = Instant::now() + PATIENCE;
        }
        Ok(())
    })
}

/// Prints the jobs of each delivery once it has its receipt.
pub fn confirm(server: &Server, plan: &str) -> Result<()> {
    let mut sender = Sender::connect(server, Duration::from_secs(60))?;
    for lines in Vec::from_iter(fs::read_to_string(plan)?.lines()).chunks(DELIVERY) {
        sender.deliver(&lines.iter().map(|line| framed(line)).collect::<Result<Vec<_>>>()?.concat())?;
        let jobs = Vec::from_iter(lines.iter().filter_map(|line| line.split(' ').next()));
        println!("confirmed {} to {}.", jobs[0], jobs[jobs.len() - 1]);
    }
    Ok(())
}
