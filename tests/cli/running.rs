//! Running jobs whose snapshots are made up, so that what they use is known. `tests/slurm` has real ones.

mod polls;
mod starts;

use std::process::Command;

use serde_json::json;
use sledger_record::*;
use sledger_wire::send_snapshot;

use crate::{every_field::OF_RUNNING, serve::Serving, support::*};

/// The queue has just shown it, 1000 seconds after its start.
pub fn running(id: &str, allocated: &str) -> JobRecord {
    let now = Timestamp::now();
    let mut job = job(id, "wren", now.0 - NEW_YEAR - 1000, 1000, allocated);
    (job.witness, job.seen, job.request.time_limit) =
        (Witness::Queue, Some(now), Some(TimeLimit::Limited(Seconds(36_000))));
    job.outcome =
        Outcome { state: Some(State::Running), end: None, exit_code: None, signal: None, ..job.outcome };
    job
}

/// Of a step that has kept that many cores busy since the job's start, and holds 100 MiB.
pub fn snapshot(job: &JobRecord, step: &str, at_second: u64, cores: u64) -> NodeRecord {
    let mut ended = job.clone();
    ended.outcome.end = Some(job.outcome.start.unwrap() + Seconds(at_second));
    let record = measured(&ended, step, "n1", at_second * cores, 200);
    let live = Live {
        taken_ms: record.end_ms,
        sent_ms: record.end_ms,
        interval: Millis(600_000),
        window: Millis(60_000),
        cpu: Some(cores * 1_000_000),
        memory: Some(Bytes::from_mib(100)),
    };
    NodeRecord { live: Some(live), ..record }
}

fn with_gpus(record: NodeRecord, permilles: &[Option<u16>]) -> NodeRecord {
    let gpu = |(recent_permille, index): (&Option<u16>, u32)| GpuRecord {
        index,
        recent_permille: *recent_permille,
        ..GpuRecord::default()
    };
    NodeRecord { gpus: Some(permilles.iter().zip(0..).map(gpu).collect()), ..record }
}

#[test]
fn top_marks_what_is_idle_or_near_a_limit_and_nothing_that_is_unknown() {
    let sandbox = Sandbox::new();
    let add = |id: &str, allocated: &str, change: &dyn Fn(&mut JobRecord) -> Vec<NodeRecord>| {
        let mut job = running(id, allocated);
        sandbox.record(change(&mut job));
        sandbox.record([job]);
    };
    add("1", "cpu=4,mem=1G", &|job| vec![snapshot(job, "batch", 990, 0), snapshot(job, "0", 950, 3)]);
    add("2", "cpu=4,mem=1G", &|job| vec![snapshot(job, "batch", 990, 0)]);
    add("3", "cpu=1,gres/gpu=2", &|job| {
        vec![with_gpus(snapshot(job, "batch", 990, 0), &[Some(800), Some(0)])]
    });
    add("4", "cpu=1,gres/gpu=1", &|job| vec![with_gpus(snapshot(job, "batch", 990, 0), &[None])]);
    add("5", "cpu=1,mem=105M", &|job| {
        job.request.time_limit = Some(TimeLimit::Limited(Seconds(1080)));
        vec![snapshot(job, "batch", 990, 1)]
    });
    add("6", "cpu=1", &|_| Vec::new());
    // Its work is done by steps that are too short for a snapshot.
    add("7", "cpu=2", &|job| {
        let step = |number: i64| {
            let whole = snapshot(job, &number.to_string(), 10, 2);
            let [start_ms, end_ms] = [whole.start_ms, whole.end_ms].map(|time| time + number * 10_000);
            NodeRecord { start_ms, end_ms, live: None, ..whole }
        };
        (0..99).map(step).chain([snapshot(job, "batch", 950, 0)]).collect()
    });
    sandbox.record([job("8", "wren", 0, 10, "cpu=1")]);

    let mut rows = sandbox.rows(&["top"]);
    rows.sort_by_key(|row| row["job_id"].to_string());
    assert_eq!(
        pick(&rows, "job_id,cpus_now,cpu_efficiency,mem_now_bytes,gpu_utilization_now,alerts"),
        json!([
            ["1", 3, 0.75, 200 << 20, null, null],
            ["2", 0, 0, 100 << 20, null, "idle"],
            ["3", 0, 0, 100 << 20, 0.4, "idle GPU"],
            ["4", 0, 0, 100 << 20, null, null],
            ["5", 1, 1, 100 << 20, null, "memory limit, time limit"],
            ["6", null, null, null, null, null],
            ["7", 2, 1, 100 << 20, null, null],
        ])
    );
    assert_eq!(sandbox.typed("top --sort -cpus_now -n 2 -o job_id --format csv").stdout, "job_id\n1\n7\n");
    assert_eq!(
        pick(&sandbox.rows(&["top", "--where", "gpu_utilization_now < 50% and not partial"]), "job_id"),
        json!([["3"]])
    );
    assert_contains(&sandbox.stdout(&["job", "1"]), "3.00 cores busy, 200M of memory");
    sandbox.typed("top -S 1d").failed_with(2, "top shows the present");

    let copy = Sandbox::new();
    copy.stdout(&["import", sandbox.path("store").to_str().unwrap()]);
    sandbox.stdout(&["rebuild"]);
    let _serving = Serving::start(&sandbox);
    for rows in [copy.rows(&["top", "-j", "3"]), sandbox.rows(&["top", "-j", "3", "--server", "./socket"])] {
        assert!(OF_RUNNING.iter().all(|field| !rows[0][field].is_null()), "{rows:?}");
    }
}

#[test]
fn a_step_that_has_ended_is_spread_over_the_time_since() {
    let job = running("1", "cpu=1");
    let ended = NodeRecord { live: None, ..snapshot(&job, "0", 10, 1) };
    let sandbox = Sandbox::with([Record::from(snapshot(&job, "batch", 40, 0)), ended.into(), job.into()]);
    // 10 s of work in the first 40.
    assert_eq!(pick(&sandbox.rows(&["top", "--sort", "busy"]), "cpu_efficiency"), json!([[0.25]]));
}

#[test]
fn a_stale_figure_shows_its_age_and_accuses_nobody() {
    let job = running("1", "cpu=1");
    let mut old = snapshot(&job, "batch", 100, 0);
    old.live.as_mut().unwrap().interval = Millis(60_000);
    let row = Sandbox::with([Record::from(job), old.into()]).rows(&["top"]).remove(0);
    let alerts = row["alerts"].as_str().unwrap();
    assert!(
        row["age_s"].as_u64() >= Some(900) && alerts.ends_with(" old") && !alerts.contains("idle"),
        "{row}"
    );
}

#[test]
fn the_final_record_replaces_snapshots_in_any_order_and_without_it_the_last_stands() {
    let ended = job("1", "wren", 0, 1000, "cpu=2");
    let [early, late] = [300, 900].map(|second| snapshot(&ended, "batch", second, 1));
    let last = measured(&ended, "batch", "n1", 1000, 200);
    let fields = "cpu_used_s,cpu_efficiency,partial,cpus_now";
    for order in [[&early, &late, &last], [&last, &late, &early], [&late, &last, &early]] {
        let sandbox = Sandbox::with([ended.clone()]);
        for record in order {
            sandbox.record([record.clone()]);
            assert_eq!(sandbox.rows(&["job", "1", "--nodes"]).len(), 1);
        }
        assert_eq!(pick(&sandbox.rows(&["jobs", "-o", "all"]), fields), json!([[1000, 0.5, false, null]]));
    }
    let sandbox = Sandbox::with([Record::from(late), ended.into(), early.into()]);
    assert_eq!(
        pick(&sandbox.rows(&["jobs", "-o", "all", "--where", "partial"]), fields),
        json!([[900, null, true, null]])
    );
}

#[test]
fn the_server_dates_a_snapshot_by_its_own_clock() {
    let (job, sandbox) = (running("1", "cpu=2"), Sandbox::new());
    let serving = Serving::start(&sandbox);
    let mut record = snapshot(&job, "batch", 1000, 1);
    let live = record.live.as_mut().unwrap();
    [&mut record.start_ms, &mut record.end_ms, &mut live.taken_ms, &mut live.sent_ms]
        .into_iter()
        .for_each(|time| *time += 600_000);
    let began = job.seen.unwrap().0;
    sandbox.record([job]);
    send_snapshot(&serving.server, || frame::encode(&record.into()).unwrap()).unwrap();
    let mut tries =
        std::iter::repeat_with(|| sandbox.rows(&["top", "--server", "./socket"]).remove(0)).take(2000);
    let row = tries.find(|row| row["cpus_now"] == 1).unwrap();
    let sampled: jiff::Timestamp = row["sampled_at"].as_str().unwrap().parse().unwrap();
    let now = Timestamp::now().0;
    assert!(
        (began..=now).contains(&sampled.as_second()) && row["elapsed_s"].as_i64() <= Some(1000 + now - began),
        "{row}"
    );
}

#[test]
#[ignore = "needs Python: scripts/test tools"]
fn top_refreshes_in_a_terminal_and_gives_it_back() {
    const IN_A_TERMINAL: &str = r#"
import json, os, pty, signal, subprocess, sys, termios
ours, theirs = pty.openpty()
usual, shown = termios.tcgetattr(theirs), b""
top = subprocess.Popen([sys.argv[1], "top", "--interval", "1"], stdin=theirs, stdout=theirs)
while shown.count(b"q quits") < 2:
    shown += os.read(ours, 9999)
os.write(ours, b"q") if sys.argv[2] == "key" else top.send_signal(signal.SIGTERM)
while not shown.endswith(b"\x1b[?1049l"):
    shown += os.read(ours, 9999)
print(json.dumps([top.wait(), termios.tcgetattr(theirs) == usual, b"\x1b[31m" not in shown]))
"#;
    let mut job = running("1", "cpu=1");
    job.request.name = Some("\x1b[31m".into());
    let sandbox = Sandbox::with([job]);
    for ending in ["key", "signal"] {
        let sledger = sandbox.command(&[]);
        let mut python = Command::new("/usr/bin/python3");
        python.args(["-c", IN_A_TERMINAL]).arg(sledger.get_program()).arg(ending);
        python.envs(sledger.get_envs().filter_map(|(name, value)| Some((name, value?))));
        assert_eq!(Ran::from(python.output().unwrap()).succeeded().stdout, "[0, true, true]\n");
    }
}
