//! One record with absurd figures breaks no report, and a run says what its figures lack.

use std::{fs, process::Command};

use serde_json::json;
use sledger_record::*;

use crate::{
    support::*,
    utilization::{Told, import_history},
};

const YEAR_9999: i64 = 253_402_214_400 - 86_400;
const IMPOSSIBLE: &str = "impossible: its record has times or nodes that cannot be";

const REPORTS: [&str; 20] = [
    "jobs",
    "jobs --format json",
    "usage --by day,user",
    "usage --by node",
    "usage --by account,month",
    "report -o report.html",
    "stats",
    "waste",
    "advise",
    "accounts",
    "statement -A physics -S 2024-01-01 -E 2024-02-01",
    "utilization -S 2024-01-01 -E 2024-02-01",
    "utilization --by day",
    "lab --at 2024-01-01T00:30",
    "export --to swf -o jobs.swf",
    "export --to sacct -o jobs.psv",
    "export --to xdmod -o jobs.xdmod",
    "export --to parquet -o parquet",
    "metrics",
    "notify --dry-run",
];

/// It may take a GiB and a minute, which is far more than it needs.
fn within_limits(sandbox: &Sandbox, line: &str) -> Ran {
    let (sledger, mut limited) = (sandbox.command(&[]), Command::new("/bin/sh"));
    limited.env_clear().envs(sledger.get_envs().filter_map(|(name, value)| Some((name, value?))));
    limited.args(["-ec", "ulimit -d 1048576; ulimit -t 60; exec \"$@\"", "sh"]);
    limited.arg(sledger.get_program()).args(line.split(' '));
    limited.current_dir(sandbox.path("")).output().unwrap().into()
}

fn assert_all_reports_work(sandbox: &Sandbox, also: &[String]) {
    let failed = |line: &str| {
        let ran = within_limits(sandbox, line);
        (ran.code != Some(0)).then(|| format!("{line}: {:?} {}", ran.code, ran.stderr))
    };
    let failures =
        Vec::from_iter(REPORTS.into_iter().chain(also.iter().map(String::as_str)).filter_map(failed));
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn impossible_times_and_nodes_are_flagged_where_they_enter() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "dump",
        "JobID|State|Submit|Start|End|NCPUS|NodeList\n\
         1|COMPLETED|2024-01-01T00:00:00|2024-01-01T00:00:00|2024-01-01T01:00:00|2|n1\n\
         2|COMPLETED|2024-01-01T00:00:00|2024-01-01T00:00:00|9999-01-01T00:00:00|2|n1\n\
         3|COMPLETED|2024-01-01T00:00:00|2024-01-01T00:00:00|2024-01-01T01:00:00|4|n[1-999999999]\n",
    );
    assert_contains(&sandbox.typed("import dump").succeeded().stderr, "unknown in 2 runs, first in job 2");
    assert_holds_the_impossible(&sandbox);
}

/// The fixture is of that dump, and was made by a version that took it at its word.
#[test]
fn impossible_runs_that_an_earlier_version_stored_are_survived() {
    let (sandbox, packed) =
        (Sandbox::new(), fs::read(sample("../fixtures/store-2-impossible.db.zst")).unwrap());
    sandbox.write("store/ledger.db", zstd::decode_all(&packed[..]).unwrap());
    assert_holds_the_impossible(&sandbox);
    assert!(!sandbox.typed("doctor").stdout.contains("sledger rebuild"));
    sandbox.stdout(&["backup", "copy"]);
    sandbox.stdout(&["rebuild"]);
    assert_holds_the_impossible(&sandbox);
}

fn assert_holds_the_impossible(sandbox: &Sandbox) {
    assert_eq!(
        pick(&sandbox.rows(&["jobs"]), "job_id,elapsed_s,node_list,caveat"),
        json!([["1", 3600, "n1", null], ["2", null, "n1", IMPOSSIBLE], ["3", 3600, null, IMPOSSIBLE]])
    );
    for line in ["usage --by day --format csv", "report -o report.html"] {
        within_limits(sandbox, line).succeeded();
    }
    let days = sandbox.rows(&["usage", "--by", "day"]);
    assert_eq!(pick(&days, "day,cpu_hours"), json!([[null, null], ["2024-01-01", 6]]));
    let found = within_limits(sandbox, "doctor -S 2020-01-01").stdout;
    assert!(found.contains("taken as unknown in 2 runs: 2, 3") && found.contains("is sound"), "{found}");
}

#[test]
fn no_extreme_figure_in_a_record_breaks_a_report() {
    type Change = fn(&mut JobRecord, &mut NodeRecord);
    let changes: [Change; 20] = [
        |_, _| {},
        |job, _| job.outcome.end = Some(Timestamp(YEAR_9999)),
        |job, _| job.outcome.end = Some(Timestamp(i64::MAX)),
        |job, _| job.outcome.start = Some(Timestamp(i64::MIN)),
        |job, _| job.outcome.start = Some(Timestamp(1)),
        |job, _| job.submit = Some(Timestamp(-YEAR_9999)),
        |job, _| job.request.eligible = Some(Timestamp(i64::MIN)),
        |job, _| (job.outcome.end, job.outcome.elapsed) = (None, Some(Seconds(u64::MAX))),
        |job, _| (job.outcome.start, job.outcome.suspended) = (None, Some(Seconds(u64::MAX))),
        |job, _| job.request.time_limit = Some(TimeLimit::Limited(Seconds(u64::MAX))),
        |job, _| job.outcome.node_list = Some("n[1-9999][1-9999][1-9999]".into()),
        |job, _| {
            job.outcome.allocated = tres::parse("cpu=4294967295,node=4294967295,gres/gpu=4294967295").unwrap()
        },
        |job, _| job.outcome.allocated.memory = Some(Bytes(u64::MAX)),
        |job, _| job.outcome.allocated.billing_millionths = Some(u64::MAX),
        |job, _| job.id = format!("{}_[0-4000000000]", job.id).parse().unwrap(),
        |job, _| (job.outcome.state, job.outcome.start) = (Some(State::Running), Some(Timestamp(YEAR_9999))),
        |_, node| node.end_ms = i64::MAX,
        |_, node| node.start_ms = YEAR_9999 * 1000,
        |_, node| node.start_ms = i64::MIN,
        |_, node| (node.usage.cpu, node.usage.peak_memory) = (Some(Millis(u64::MAX)), Some(Bytes(u64::MAX))),
    ];
    let sandbox = Sandbox::new();
    for (change, id) in changes.iter().zip(1..) {
        let mut job = job(&id.to_string(), "wren", id, HOUR, "cpu=2,mem=1G,node=1,gres/gpu=1");
        (job.association.account, job.outcome.node_list) = (Some("physics".into()), Some("node01".into()));
        let mut node = measured(&job, "batch", "node01", 60, 100);
        change(&mut job, &mut node);
        sandbox.record([Record::from(job), node.into()]);
    }
    sandbox.write("told/nodes.txt", fs::read(sample("manual/nodes/nodes.txt")).unwrap());
    sandbox.write(
        "told/events.txt",
        format!("1|{YEAR_9999}|0|cpu=992|node[01-27]|\n1|{YEAR_9999}|1|cpu=32||node27\n"),
    );
    sandbox.write("told/reservations.txt", format!("1|{YEAR_9999}|MAINT|cpu=64|node[25-26]|for ever\n"));
    import_history(&sandbox, "lab", "2024-01-01", &Told::from_files(sandbox.path("told").to_str().unwrap()));
    fs::remove_dir_all(sandbox.path("bin")).unwrap();
    sandbox.write(
        "sledger.toml",
        fs::read_to_string(sample("manual/sledger.toml")).unwrap().replace("2026", "2023"),
    );
    let each = Vec::from_iter((1..=changes.len()).map(|id| id.to_string())).join(" ");
    assert_all_reports_work(&sandbox, &[format!("job {each}")]);
    assert_contains(&within_limits(&sandbox, "doctor -S 2020-01-01").stdout, "its database is sound");
}

/// Both launches hold 100 MiB in each of two steps. The first began a minute early, and went on beside the second.
#[test]
fn a_launch_that_slurm_forgot_is_not_added_to_the_rerun() {
    let launch = |start, node| {
        let job = job("1", "wren", start, 100, "cpu=2,mem=1G");
        ["batch", "0"].map(|step| Record::from(measured(&job, step, node, 50, 100)))
    };
    let mut records =
        [&[job("1", "wren", 60, 100, "cpu=2,mem=1G").into()][..], &launch(0, "n1"), &launch(60, "n2")]
            .concat();
    for _ in 0..2 {
        let sandbox = Sandbox::new();
        for record in &records {
            sandbox.record([record.clone()]);
            sandbox.stdout(&["jobs"]);
        }
        assert_eq!(
            pick(&sandbox.rows(&["jobs", "--sort", "start"]), "state,cpu_used_s,peak_mem_bytes,caveat"),
            json!([
                [null, 100, 200 << 20, "Slurm has not reported this run yet"],
                [
                    "COMPLETED",
                    100,
                    200 << 20,
                    "launched twice: the launch that Slurm forgot is a run of its own"
                ],
            ])
        );
        assert_eq!(pick(&sandbox.rows(&["usage"]), "jobs,cpu_efficiency"), json!([[1, 0.5]]));
        records.reverse();
    }
}

#[test]
fn a_job_that_ended_while_waiting_does_not_get_the_start_of_a_forgotten_launch() {
    let mut in_slurmdbd =
        JobRecord { witness: Witness::Sacct, ..job("1", "wren", 0, 86_400, "cpu=2,mem=1G") };
    (in_slurmdbd.outcome.state, in_slurmdbd.outcome.node_list) = (Some(State::Cancelled), Some("n1".into()));
    let Outcome { state, end, .. } = in_slurmdbd.outcome;
    let outcome = Outcome { state, end, elapsed: Some(Seconds(0)), ..Outcome::default() };
    let told = JobRecord { witness: Witness::Plugin, outcome, ..in_slurmdbd.clone() };
    let launched = measured(&job("1", "wren", 0, 100, "cpu=2,mem=1G"), "batch", "n1", 50, 100);
    let sandbox = Sandbox::with([Record::from(told), in_slurmdbd.into(), launched.into()]);
    assert_eq!(
        pick(&sandbox.rows(&["jobs", "-s", "CANCELLED"]), "start,elapsed_s,node_list,cpu_used_s"),
        json!([[null, 0, null, null]])
    );
    assert_eq!(pick(&sandbox.rows(&["jobs", "--where", "state is unknown"]), "cpu_used_s"), json!([[50]]));
}

#[test]
fn a_job_with_more_steps_than_are_kept_says_so_afterwards() {
    let sandbox = Sandbox::new();
    let steps = (0..50_002).map(|step| format!("1.{step}|COMPLETED|00:00:01|1|00:01\n"));
    let dump = "JobID|State|Elapsed|NCPUS|TotalCPU\n1|COMPLETED|1-00:00:00|1|\n".to_owned()
        + &String::from_iter(steps);
    sandbox.write("dump", dump);
    sandbox.typed("import dump").failed_with(1, "2 rows could not be read");
    assert_eq!(
        pick(&sandbox.rows(&["jobs"]), "cpu_used_s,cpu_efficiency,caveat"),
        json!([[50_000, null, "too many steps: its usage is that of the first ones"]])
    );
}

#[test]
fn a_dumps_last_second_of_9999_is_marked_like_any_impossible_time() {
    let sandbox = Sandbox::new();
    sandbox.write("dump", "JobID|State|Start|End\n3|FAILED|2024-01-01T00:00:00|9999-12-31T23:59:59\n");
    sandbox.typed("import dump").succeeded();
    assert_eq!(pick(&sandbox.rows(&["jobs"]), "job_id,end,caveat"), json!([["3", null, IMPOSSIBLE]]));
}

/// sacct prints 2^64 MiB where slurmdbd has no memory in a job's request, as after a crash of the controller.
#[test]
fn a_job_without_a_memory_request_is_kept_in_any_of_saccts_units() {
    let sandbox = Sandbox::new();
    let sizes = ["18446744073709551616.00M", "18014398509481984G", "17179869184P", "16777216?"];
    let rows = sizes.iter().zip(1..).map(|(size, job)| format!("{job}|FAILED|{size}\n"));
    sandbox.write("dump", "JobID|State|ReqMem\n".to_owned() + &String::from_iter(rows));
    assert_contains(&sandbox.typed("import dump").succeeded().stdout, "4 added");
    assert_eq!(
        pick(&sandbox.rows(&["jobs", "-o", "all"]), "req_mem_bytes"),
        json!([[null], [null], [null], [null]])
    );
}
