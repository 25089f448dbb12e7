//! Indexes, chunks and the server give the answers that reading every run gives.

use fastrand::Rng;
use serde_json::Value;
use sledger_record::{JobRecord, Record, State};

use crate::{serve::Serving, support::*};

/// A year of runs, many of them near the turn of a month. Later records change, move and complete earlier ones.
fn with_history() -> Sandbox {
    let (mut random, sandbox) = (Rng::with_seed(1), Sandbox::new());
    let mut draw = |id: u32| -> JobRecord {
        let turn = [31, 60, 91, 182, 305][random.usize(..5)] * 24 * HOUR + random.i64(-16 * HOUR..16 * HOUR);
        let start = if random.bool() { turn } else { random.i64(0..8760 * HOUR) };
        let (user, elapsed) = (format!("u{}", random.u32(..12).pow(2) / 8), random.i64(0..40).pow(4));
        let label =
            if id.is_multiple_of(3) { format!("{}_{}", id / 30 * 30, id % 30) } else { id.to_string() };
        let mut job = job(
            &label,
            &user,
            start,
            elapsed,
            ["cpu=3,mem=1000M", "cpu=1,gres/gpu=2", ""][random.usize(..3)],
        );
        (job.id.raw, job.association.account) = (Some(id), Some(["moss", "fern"][random.usize(..2)].into()));
        job
    };
    let jobs: Vec<_> = (1..=900).map(&mut draw).collect();
    let running = jobs.iter().step_by(2).cloned().map(|mut job| {
        (job.outcome.state, job.outcome.end) = (Some(State::Running), None);
        Record::from(job)
    });
    let nodes = jobs.iter().step_by(3).map(|job| measured(job, "batch", "n1", 7, 333).into());
    for records in
        [running.collect(), nodes.collect(), Vec::from_iter(jobs.iter().skip(40).cloned().map(Record::from))]
    {
        sandbox.record(records);
        sandbox.stdout(&["usage"]);
    }
    sandbox
}

#[track_caller]
fn assert_same(fast: &[Value], plain: &[Value]) {
    assert!(fast.len() == plain.len() && !plain.is_empty(), "{fast:?}\n{plain:?}");
    for (fast, plain) in fast.iter().zip(plain) {
        for (field, value) in plain.as_object().unwrap() {
            match value.as_f64() {
                Some(figure) => assert_close(&fast[field], figure, 1e-12),
                None => assert_eq!(&fast[field], value, "{field}"),
            }
        }
    }
}

#[test]
fn the_server_and_a_rebuilt_store_give_the_same_totals() {
    let sandbox = with_history();
    let _serving = Serving::start(&sandbox);
    let mut by_options = std::collections::BTreeMap::new();
    for change in ["usage", "prune --before 2024-03-10 --yes", "rebuild"] {
        sandbox.typed(change).succeeded();
        for options in [
            "--by user",
            "--by account,month --tz Pacific/Kiritimati",
            "--by month,year --tz Etc/GMT+12 -u u0,u3",
            "--by user -S 2024-04-01 -E 2024-11-01 --tz Asia/Kolkata",
            "--by month -S 2024-04-10 -A moss --tz Europe/Berlin",
            "--by gpu_type,week --where cpus>1 -s R -S 2024-04-10 -E 2024-09-01",
        ] {
            let usage = |more: &[&str]| {
                sandbox.rows(&[&["usage"], &Vec::from_iter(options.split(' '))[..], more].concat())
            };
            // With ids, each run is read from its row. Totals stay what they were when those are gone.
            let ids = Vec::from_iter((0..=900).map(|id| id.to_string())).join(",");
            let of_rows = by_options.entry(options).or_insert_with(|| usage(&["-j", &ids]));
            assert_same(&usage(&[]), of_rows);
            assert_eq!(usage(&["--server", "./socket"]), usage(&[]));
        }
    }
    assert_contains(&sandbox.typed("doctor").stdout, "its database is sound");
}

#[test]
fn indexes_find_the_runs_that_a_scan_finds() {
    let sandbox = with_history();
    let all = sandbox.rows(&["jobs"]);
    let check = |options: &str, keeps: &dyn Fn(&Value) -> bool| {
        let kept: Vec<_> = all.iter().filter(|job| keeps(job)).cloned().collect();
        assert_same(&sandbox.rows(&Vec::from_iter(["jobs"].into_iter().chain(options.split(' ')))), &kept);
        let newest = sandbox.rows(&Vec::from_iter(["jobs", "-n", "3"].into_iter().chain(options.split(' '))));
        assert_same(&newest, &kept[kept.len().saturating_sub(3)..]);
    };
    let is_active_since = |job: &Value, day: &str| {
        job["state"] == "RUNNING" || job["end"].as_str().or(job["start"].as_str()) >= Some(day)
    };
    check("-u u15", &|job| job["user"] == "u15");
    check("-u u0,u1,u2,u3", &|job| ["u0", "u1", "u2", "u3"].iter().any(|user| job["user"] == *user));
    check("-S 2024-12-20", &|job| is_active_since(job, "2024-12-20"));
    check("-u u0 -S 2024-07-01 -E 2024-08-01", &|job| {
        job["user"] == "u0"
            && is_active_since(job, "2024-07-01")
            && job["submit"].as_str().or(job["start"].as_str()) < Some("2024-08-01")
    });
    check("-j 90,121,153,180_6", &|job| {
        let id = job["job_id"].as_str().unwrap();
        id.starts_with("90_") || ["121", "150_3", "180_6"].contains(&id)
    });
}
