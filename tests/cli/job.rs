use serde_json::json;
use sledger_record::{GpuRecord, Millis, NodeRecord, Series, State, Timeline, Timestamp};

use crate::support::*;

fn two_node_job() -> Sandbox {
    let job = job("7", "wren", 0, HOUR, "cpu=8,mem=16G,node=2");
    let on = |node, cpu, peak| NodeRecord { step_nodes: Some(2), ..measured(&job, "0", node, cpu, peak) };
    let sandbox =
        Sandbox::with([measured(&job, "batch", "n1", 0, 1024), on("n1", 3600, 1024), on("n2", 3600, 2048)]);
    sandbox.record([job]);
    sandbox
}

#[test]
fn the_page_says_what_was_used_and_what_was_not() {
    let page = two_node_job().stdout(&["job", "7"]);
    for part in [
        "COMPLETED, exit code 0",
        "02:00:00 of 08:00:00 (25%)  [cgroup v2]",
        "peak 4G of 16G (25%), 2G on the fullest node",
        "6.00 CPU hours, 12G of memory",
        "I/O        not measured",
    ] {
        assert_contains(&page, part);
    }
}

#[test]
fn steps_and_nodes_come_nested_or_as_lists() {
    let sandbox = two_node_job();
    let nested = &sandbox.rows(&["job", "7"])[0];
    assert_eq!(nested["unused_cpu_hours"], 6);
    let steps = json!([["batch", 0, 1_u64 << 30], ["0", 7200, 3_u64 << 30]]);
    assert_eq!(pick(nested["steps"].as_array().unwrap(), "step,cpu_used_s,peak_mem_bytes"), steps);
    assert_eq!(pick(&sandbox.rows(&["job", "7", "--steps"]), "step,cpu_used_s,peak_mem_bytes"), steps);
    assert_eq!(
        pick(&sandbox.rows(&["job", "7", "--nodes"]), "step,node"),
        json!([["batch", "n1"], ["0", "n1"], ["0", "n2"]])
    );
    assert_eq!(sandbox.stdout(&["job", "7", "--format", "tsv"]).lines().count(), 2);
}

#[test]
fn a_silent_node_makes_the_efficiency_unknown() {
    let job = job("7", "wren", 0, HOUR, "cpu=8,mem=16G,node=2");
    let sandbox =
        Sandbox::with([NodeRecord { step_nodes: Some(2), ..measured(&job, "0", "n1", 3600, 1024) }]);
    sandbox.record([job]);
    assert_eq!(
        pick(&sandbox.rows(&["job", "7"]), "cpu_used_s,cpu_efficiency,caveat"),
        json!([[3600, null, "some nodes or steps have not reported"]])
    );
}

#[test]
fn each_attempt_has_its_own_measurements() {
    let (mut first, mut second) = (job("7", "wren", 0, 10, "cpu=1"), job("7", "wren", 15, 20, "cpu=1"));
    first.outcome.state = Some(State::Requeued);
    second.submit = Some(Timestamp(NEW_YEAR + 10));
    // The user has set SLURM_RESTART_COUNT, so both records claim to be of the first attempt.
    let claimed = |job, cpu| NodeRecord { restarts: Some(0), ..measured(job, "batch", "n1", cpu, 1) };
    let sandbox = Sandbox::with([claimed(&second, 7), claimed(&first, 3)]);
    assert_eq!(pick(&sandbox.rows(&["job", "7"]), "state,cpu_used_s"), json!([[null, 3], [null, 7]]));
    sandbox.record([second, first]);
    assert_eq!(
        pick(&sandbox.rows(&["job", "7"]), "attempt,state,cpu_used_s"),
        json!([[0, "REQUEUED", 3], [1, "COMPLETED", 7]])
    );
}

#[test]
fn an_unknown_job_is_a_failure() {
    two_node_job().run(&["job", "8"]).failed_with(1, "no job 8 is recorded");
}

/// A minute in samples of a second. In the 31st, five cores are busy in place of one.
pub fn job_with_a_burst() -> Sandbox {
    let job = job("7", "wren", 0, 60, "cpu=8,mem=16G,gres/gpu=1");
    let series = |usual, burst| Some(Series::new(1000, &[&[usual; 30][..], &[burst], &[usual; 29]].concat()));
    let timeline =
        Timeline { cpu: series(1_000_000, 5_000_000), read: series(0, 4096), ..Timeline::default() };
    let gpu = GpuRecord {
        watched: Some(Millis(60_000)),
        busy: Some(Millis(500)),
        timeline: series(0, 500_000),
        ..GpuRecord::default()
    };
    let batch = NodeRecord {
        timeline: Some(timeline),
        gpus: Some(vec![gpu]),
        ..measured(&job, "batch", "n1", 64, 1)
    };
    let short = measured(&job, "0", "n1", 1, 2);
    let short = NodeRecord { start_ms: short.start_ms + 250, end_ms: short.start_ms + 750, ..short };
    let sandbox = Sandbox::with([batch, short]);
    sandbox.record([job]);
    sandbox
}

#[test]
fn the_sparkline_keeps_a_short_peak() {
    let page = job_with_a_burst().stdout(&["job", "7"]);
    let cpus = page.lines().find(|line| line.contains("CPUs busy")).unwrap();
    assert!(cpus.contains('█') && cpus.ends_with("up to 5"), "{cpus}");
}

#[test]
fn the_timeline_has_a_row_for_each_sample() {
    let sandbox = job_with_a_burst();
    let rows = sandbox.rows(&["job", "7", "--timeline"]);
    assert_eq!(rows.len(), 61);
    let fields = "attempt,step,node,offset_s,length_s,cpus_busy,mem_used_bytes,read_bytes_per_s,gpus_busy";
    assert_eq!(
        pick(&[29, 30, 60].map(|row| rows[row].clone()), fields),
        json!([
            [0, "batch", "n1", 29, 1, 1, null, 0, 0],
            [0, "batch", "n1", 30, 1, 5, null, 4096, 0.5],
            [0, "0", "n1", 0.25, 0.5, 2, 2 << 20, null, null],
        ])
    );
    assert_contains(rows[30]["time"].as_str().unwrap(), "2024-01-01T00:00:30");
    for (format, headings) in [("table", 1), ("csv", 1), ("tsv", 1), ("markdown", 2)] {
        let text = sandbox.stdout(&["job", "7", "--timeline", "--format", format]);
        assert_eq!(text.lines().count(), headings + 61);
    }
    sandbox.record([job("8", "wren", 0, 60, "cpu=1")]);
    sandbox.typed("job 8 --timeline").failed_with(1, "only the SPANK plugin records one");
    assert_contains(&sandbox.typed("job 7,8 --timeline").succeeded().stderr, "1 of 2 runs have no samples");
}

#[test]
fn steps_that_overlap_on_a_gpu_count_its_busy_time_once() {
    let job = job("7", "wren", 0, 60, "cpu=8,gres/gpu=1");
    let quarter_busy = GpuRecord {
        watched: Some(Millis(40_000)),
        busy: Some(Millis(10_000)),
        timeline: Some(Series::new(1000, &[250_000; 40])),
        ..GpuRecord::default()
    };
    let sandbox = Sandbox::with([("0", 0), ("1", 20_000)].map(|(step, delay)| {
        let record = measured(&job, step, "n1", 1, 1);
        let start_ms = record.start_ms + delay;
        NodeRecord { start_ms, end_ms: start_ms + 40_000, gpus: Some(vec![quarter_busy.clone()]), ..record }
    }));
    sandbox.record([job]);
    assert_eq!(pick(&sandbox.rows(&["jobs", "-o", "all"]), "gpu_utilization"), json!([[0.25]]));
}

#[test]
fn last_is_my_newest_job_with_all_its_attempts_and_no_older_one_with_its_id() {
    let sandbox = Sandbox::with([job("9", "wren", 900 * HOUR, 60, "cpu=9")]);
    sandbox.typed("job last").failed_with(1, "no job of yours is recorded");
    let mut requeued = job("7", "", 800 * HOUR, 60, "cpu=3");
    requeued.outcome.state = Some(State::Requeued);
    sandbox.record(
        [
            job("7", "", 0, 60, "cpu=1"),
            job("8", "", HOUR, 60, "cpu=2"),
            requeued,
            job("7", "", 801 * HOUR, 60, "cpu=4"),
        ]
        .map(mine),
    );
    assert_eq!(pick(&sandbox.rows(&["job", "last"]), "job_id,cpus"), json!([["7", 3], ["7", 4]]));
    assert_eq!(pick(&sandbox.rows(&["job", "last", "-u", "wren"]), "job_id"), json!([["9"]]));
    assert_eq!(pick(&sandbox.rows(&["job", "last", "-a"]), "job_id"), json!([["9"]]));
    sandbox.typed("job last,8").failed_with(2, "cannot stand with other ids");

    sandbox.record(crate::arrays::sweep(1000 * HOUR).into_iter().map(mine));
    assert!(sandbox.stdout(&["job", "last"]).starts_with("Array 400"));
    assert_eq!(sandbox.stdout(&["job", "last", "--failed-tasks"]), "3,9,17,40-42\n");
}

#[test]
fn without_an_id_it_is_the_job_that_it_runs_in() {
    let sandbox = Sandbox::with(crate::arrays::sweep(0));
    sandbox.record([job("7", "finch", 0, 60, "cpu=1"), job("7", "wren", 900 * HOUR, 60, "cpu=2")]);
    let inside = |variables: &[(&str, &str)]| {
        let ran = Ran::from(
            sandbox.command(&["job", "--format", "json"]).envs(variables.to_vec()).output().unwrap(),
        );
        pick(&serde_json::from_str::<Vec<_>>(&ran.succeeded().stdout).unwrap(), "job_id,user")
    };
    assert_eq!(inside(&[("SLURM_JOB_ID", "7")]), json!([["7", "wren"]]));
    let last_task = [("SLURM_JOB_ID", "400"), ("SLURM_ARRAY_JOB_ID", "400"), ("SLURM_ARRAY_TASK_ID", "206")];
    assert_eq!(inside(&last_task), json!([["400_206", "wren"]]));
    sandbox.typed("job").failed_with(2, "`sledger job last`");
}
