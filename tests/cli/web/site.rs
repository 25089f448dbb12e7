//! A small site that has something for every page.

use std::fs;

use sledger_record::*;

use crate::{
    running::{running, snapshot},
    support::*,
    utilization::{Told, import_history},
};

pub const MARKUP: &str = "</script></td><img src=x onerror=alert(1)>\"'<b>$(id)";
pub const RUN_ID: &str = "0f0e7a52-6a51-4c0b-9d5e-3b1f6f1c2a77";
/// 2026-03-20, in seconds since 2024.
const MARCH_20: i64 = 809 * 24 * HOUR;

/// A page of each kind, in the period that the samples have.
pub fn pages() -> Vec<String> {
    let march = "since=2026-03-01&until=2026-04-01";
    vec![
        format!("/?user=alice&{march}"),
        "/?user=wren".into(),
        format!("/jobs?{march}"),
        format!("/jobs?{march}&sort=-elapsed_s&state=FAILED,TIMEOUT"),
        "/jobs/7001".into(),
        "/jobs/7002".into(),
        "/jobs/7100".into(),
        "/jobs/1002".into(),
        format!("/workflows?{march}"),
        format!("/workflows?run={RUN_ID}"),
        format!("/accounts?{march}"),
        format!("/accounts?under=science&{march}"),
        "/statement?under=science&month=2026-03".into(),
        format!("/cluster?{march}"),
    ]
}

fn of_alice(id: u32, name: &str, (start, elapsed): (i64, i64), allocated: &str) -> JobRecord {
    let mut job = job(&id.to_string(), "alice", MARCH_20 + start, elapsed, allocated);
    (job.association.cluster, job.association.uid) = (Some("heron".into()), Some(5001));
    (job.association.account, job.association.partition) = (Some("vision".into()), Some("batch".into()));
    (job.request.name, job.outcome.node_list) = (Some(name.into()), Some("node01".into()));
    job.request.time_limit = Some(TimeLimit::Limited(Seconds(7200)));
    job
}

/// An hour on two nodes. The second falls idle halfway, and the first one's memory grows to 6 GiB.
fn on_two_nodes() -> Vec<Record> {
    let mut job = of_alice(7001, "solve", (0, HOUR), "cpu=16,mem=32G,node=2");
    job.outcome.node_list = Some("node[01-02]".into());
    let on = |(node, busy_slots): (&str, u64)| {
        let series =
            |level: &dyn Fn(u64) -> u64| Some(Series::new(60_000, &Vec::from_iter((0..60).map(level))));
        let mut record = measured(&job, "0", node, busy_slots * 60 * 7, 6144 * busy_slots / 60);
        record.timeline = Some(Timeline {
            cpu: series(&|slot| if slot < busy_slots { 7_000_000 } else { 0 }),
            memory: series(&|slot| ((slot + 1).min(busy_slots) * (6 << 30)) / 60),
            read: series(&|slot| if slot < 5 { 80 << 20 } else { 0 }),
            write: series(&|slot| if slot % 15 == 14 { 30 << 20 } else { 0 }),
        });
        let usage = &mut record.usage;
        (usage.read_bytes, usage.write_bytes) = (Some(Bytes(24_000 << 20)), Some(Bytes(7200 << 20)));
        (usage.read_ops, usage.write_ops, record.step_nodes) = (Some(24_000), Some(7200), Some(2));
        record.into()
    };
    let mut records = Vec::from([("node01", 60), ("node02", 30)].map(on));
    records.push(job.into());
    records
}

/// Six alignments, of which the third ran out of memory and was tried again, and a merge that was cancelled.
fn workflow() -> Vec<Record> {
    let samples = ["a", "b", "c", "d", "e", "c"].map(|sample| format!("rule_align_wildcards_{sample}"));
    let records = |(comment, id): (String, u32)| {
        let mut job = of_alice(id, RUN_ID, (HOUR + i64::from(id - 7200) * 300, 900), "cpu=4,mem=8G,node=1");
        job.request.comment = Some(comment.into());
        job.outcome.state = Some(match id {
            7202 => State::OutOfMemory,
            7206 => State::Cancelled,
            _ => State::Completed,
        });
        [measured(&job, "batch", "node01", 2700, 3000).into(), job.into()]
    };
    samples.into_iter().chain(["rule_merge".into()]).zip(7200..).flat_map(records).collect()
}

pub fn site() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("sledger.toml", fs::read(sample("manual/sledger.toml")).unwrap());
    sandbox.stdout(&["import", &sample("manual/history.psv")]);
    import_history(&sandbox, "heron", "2026-01-01", &Told::from_files(&sample("manual/nodes")));
    let mut hostile = of_alice(7002, MARKUP, (10 * 24 * HOUR, 60), "cpu=1,mem=1G,node=1");
    (hostile.outcome.state, hostile.outcome.exit_code) = (Some(State::Failed), Some(3));
    (hostile.request.comment, hostile.request.work_dir) = (Some(MARKUP.into()), Some(MARKUP.into()));
    let going = running("7100", "cpu=4,mem=1G,node=1");
    sandbox.record(
        [on_two_nodes(), workflow(), vec![hostile.into(), snapshot(&going, "batch", 990, 3).into()]].concat(),
    );
    sandbox.record([going]);
    sandbox
}
