//! `--where`, nodes, moments, waits and comparisons, on jobs whose figures can be added up by hand.

use serde_json::{Value, json};
use sledger_record::{JobRecord, State, Timestamp};

use crate::support::*;

fn on(nodes: &str, mut job: JobRecord) -> JobRecord {
    job.outcome.node_list = Some(nodes.into());
    job
}

/// 1 was measured and used a quarter of its CPUs, all on n1. 3 failed.
fn sandbox() -> Sandbox {
    let first = on("n[1-2]", job("1", "wren", 0, 2 * HOUR, "cpu=4,mem=8G,node=2"));
    let mut third = on("n2", job("3", "pike", 31 * 24 * HOUR, HOUR / 2, "cpu=2,mem=500M,node=1"));
    third.outcome.state = Some(State::Failed);
    let sandbox =
        Sandbox::with([first.clone(), on("n2", job("2", "pike", HOUR, HOUR, "cpu=1,node=1")), third]);
    sandbox.record([measured(&first, "0", "n1", 7200, 100), measured(&first, "0", "n2", 0, 100)]);
    sandbox
}

fn ids(sandbox: &Sandbox, options: &[&str]) -> Value {
    sandbox
        .rows(&[&["jobs"], options].concat())
        .iter()
        .map(|job| job["job_id"].as_str().unwrap().parse::<u64>().unwrap())
        .collect()
}

#[test]
fn conditions_know_units_and_unknown_matches_none() {
    let sandbox = sandbox();
    for (condition, due) in [
        ("cpu_efficiency < 0.3 and elapsed_s > 1h", json!([1])),
        ("cpu_efficiency = 25% AND Elapsed >= 120m", json!([1])),
        ("cpu_efficiency >= 0.3", json!([])),
        ("not (cpu_efficiency < 0.3)", json!([])),
        ("cpu_efficiency != 0.25 or cpus = 1", json!([2])),
        ("mem_bytes < 0.5G", json!([3])),
        ("mem_bytes / cpus > 1024M", json!([1])),
        ("cpus + 1 * 2 = 3 or -cpus < -3", json!([1, 2])),
        ("cpus / (nodes - 1) > 0", json!([1])),
        ("elapsed_s = 0:30:00", json!([3])),
        ("mem_bytes is unknown", json!([2])),
        ("state not in ('cd', \"TIMEOUT\")", json!([3])),
        ("user ~ 'p*' && start < 2024-02-01", json!([2])),
        ("end > '2024-01-01 02:00' and submit < now - 1d", json!([3])),
        ("job_id in (1, 3) and user > name", json!([1])),
    ] {
        assert_eq!(ids(&sandbox, &["--where", condition]), due, "{condition}");
    }
    assert_eq!(ids(&sandbox, &["--where", "cpus > 1", "--where", "cpus < 4"]), json!([3]));
    assert_contains(
        &sandbox.run(&["jobs", "--where", "gpu_utilization < 0.1"]).stderr,
        "gpu_utilization is unknown",
    );
}

#[test]
fn a_mistake_in_a_condition_is_pointed_at() {
    let sandbox = sandbox();
    for (condition, marks, cause) in [
        ("elapsed_s > 4G", "            ^^", "is a size"),
        ("cpus > 1 and cpu_eficiency < 1", "             ^^^^^^^^^^^^^", "no field cpu_eficiency"),
        ("name = 'ä' and (cpus > 1", "                        ^", "expected `)`"),
        ("start > 2026", "        ^^^^", "compared with a time"),
        ("name = 'a", "       ^", "never closed"),
        ("cpu_efficiency < 20", "                 ^^", "did you mean 20%"),
        ("elapsed > 1h30m", "          ^^", "1h + 30m"),
        ("elapsed > 1:30", "          ^^^^", "expected 90m"),
        ("cpu_time_s > 1h", "^^^^^^^^^^", "only for -o and --sort"),
        ("cpus > 4x", "       ^^", "the units are"),
        ("cpus and nodes", "^^^^", "compare it with something"),
    ] {
        let ran = sandbox.run(&["usage", "--where", condition]).failed_with(2, cause);
        assert!(ran.stderr.ends_with(&format!("\n  {condition}\n  {marks}\n")), "{}", ran.stderr);
    }
    sandbox.run(&["jobs", "--where", &"(".repeat(33)]).failed_with(2, "nested 32 deep at most");
    sandbox.run(&["jobs", "--where", &"not ".repeat(30_000)]).failed_with(2, "2000 characters at most");
}

#[test]
fn days_and_hours_are_a_length_of_time_and_no_subtraction() {
    let sandbox = Sandbox::new();
    sandbox.write("a.psv", "JobID|State|Timelimit\n1|FAILED|1-11:59:00\n2|FAILED|1-12:00:00\n");
    for limit in ["1-12", "1-12:00", "1-12:00:00", "36h"] {
        let rows = sandbox.rows(&["jobs", "--data", "a.psv", "--where", &format!("time_limit >= {limit}")]);
        assert_eq!(pick(&rows, "job_id"), json!([["2"]]), "{limit}");
    }
}

#[test]
fn a_question_that_could_only_find_nothing_is_refused() {
    let sandbox = sandbox();
    sandbox.run(&["jobs", "-N", "n*"]).failed_with(2, "no patterns");
    sandbox.run(&["jobs", "--at", "2024-01-01", "-s", "PD"]).failed_with(2, "-S and -E");
    sandbox.run(&["usage", "--sort", "account"]).failed_with(2, "needs --by account");
    sandbox.run(&["usage", "--sort", "-cpu_hours_change"]).failed_with(2, "needs --compare");
}

#[test]
fn a_run_of_no_time_does_not_make_unknown_hours_zero() {
    let sandbox = Sandbox::new();
    sandbox.write("a.psv", "JobID|State|Elapsed|AllocCPUS\n1|FAILED|00:00:00|2\n");
    let rows = sandbox.rows(&["usage", "--data", "a.psv"]);
    assert_eq!(pick(&rows, "cpu_hours,mem_gib_hours,shard_hours"), json!([[0, null, null]]));
}

#[test]
fn nodes_and_moments_choose_runs() {
    let sandbox = sandbox();
    assert_eq!(ids(&sandbox, &["-N", "n[0-1],n7"]), json!([1]));
    assert_eq!(ids(&sandbox, &["-N", "n2", "--at", "2024-01-01T01:00"]), json!([1, 2]));
    // 2 is waiting at first, and both have just ended later.
    assert_eq!(ids(&sandbox, &["--at", "2024-01-01T00:59:30"]), json!([1]));
    assert_eq!(ids(&sandbox, &["--at", "2024-01-01T02:00"]), json!([]));
    sandbox.typed("jobs -N n[1-999999999]").failed_with(2, "100000 hosts at most");
}

#[test]
fn nodes_share_what_was_held_evenly_and_what_was_used_as_measured() {
    let sandbox = sandbox();
    sandbox.record([on("n[1-999999999]", job("4", "wren", 0, HOUR, "cpu=9"))]);
    assert_eq!(
        pick(
            &sandbox.rows(&["usage", "--by", "node"]),
            "node,jobs,failed_jobs,cpu_hours,cpu_used_hours,cpu_efficiency"
        ),
        json!([[null, 1, 0, 9, null, null], ["n1", 1, 0, 4, 2, 0.5], ["n2", 3, 1, 6, 0, 0]])
    );
    assert_eq!(
        pick(&sandbox.rows(&["waste", "--by", "node", "-N", "n1"]), "unused_cpu_hours"),
        json!([[4], [2]])
    );
    let table = sandbox.stdout(&["usage", "--by", "node"]);
    assert_eq!(
        Vec::from_iter(table.lines().last().unwrap().split_whitespace().take(4)),
        ["total", "4", "1", "19.0"]
    );
}

#[test]
fn waits_run_from_eligible_to_start() {
    // numpy.percentile([10, 20, 30, 60], [50, 90]) is 25 and 51.
    let sandbox =
        Sandbox::with([Some(10), Some(20), Some(30), None].into_iter().zip(1..).map(|(wait, id)| {
            let mut job = job(&id.to_string(), "wren", 0, 1, "cpu=1");
            job.request.eligible = wait.map(|wait| Timestamp(NEW_YEAR - wait));
            job
        }));
    assert_eq!(pick(&sandbox.rows(&["usage"]), "wait_median_s,wait_p90_s"), json!([[25, 51]]));
    assert_eq!(sandbox.rows(&["usage"])[0]["wait_hours"], 120.0 / 3600.0);
    assert_contains(&sandbox.stdout(&["usage", "--sort", "-wait_hours"]), "HOURS WAITED");
    assert_contains(&sandbox.stdout(&["usage", "--waits"]), "00:00:25  00:00:51");
}

#[test]
fn rows_are_sorted_and_limited_in_every_format() {
    let sandbox = sandbox();
    let users = |options: &str| pick(&sandbox.rows(&Vec::from_iter(options.split(' '))), "user");
    assert_eq!(users("usage"), json!([["pike"], ["wren"]]));
    assert_eq!(users("usage -n 1"), json!([["wren"]]));
    assert_eq!(users("waste -n 1"), json!([["wren"]]));
    assert_eq!(users("usage --sort -jobs -n 1"), json!([["pike"]]));
    assert_eq!(users("usage --sort -user"), json!([["wren"], ["pike"]]));
    assert_eq!(users("usage --sort cpu_efficiency"), json!([["wren"], ["pike"]]));
    sandbox.typed("usage --sort elapsed").failed_with(2, "no field \"elapsed\"");
}

#[test]
fn a_month_is_compared_with_the_whole_month_before() {
    let sandbox = sandbox();
    let rows = sandbox.rows(&["usage", "--compare", "-S", "2024-02", "-E", "2024-03"]);
    assert_eq!(
        pick(
            &rows,
            "user,jobs,previous_jobs,cpu_hours,previous_cpu_hours,cpu_hours_change,previous_cpu_efficiency"
        ),
        json!([["pike", 1, 1, 1, 1, 0, null], ["wren", 0, 1, 0, 8, -1, 0.25]])
    );
    let rows = sandbox.rows(&["usage", "--compare", "-S", "2024-01-01T01:00", "-E", "2024-01-01T02:30"]);
    assert_eq!(
        pick(&rows, "cpu_hours,previous_cpu_hours,cpu_hours_change"),
        json!([[1, 0, null], [4, 4, 0]])
    );
    sandbox.typed("usage --compare").failed_with(2, "--since");
    sandbox.typed("usage --compare -S 2024-02 --by month").failed_with(2, "cannot name a period");
}
