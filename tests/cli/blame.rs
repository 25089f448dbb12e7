//! What is not the user's doing is neither their waste nor a reason for advice or a warning.

use serde_json::json;
use sledger_record::{JobRecord, Millis, Record, Seconds, State, TimeLimit, Timestamp, tres};

use crate::support::*;

fn ago(hours: i64) -> i64 {
    Timestamp::now().0 - NEW_YEAR - hours * HOUR
}

#[test]
fn the_cpus_that_slurm_added_are_nobodys_waste() {
    let (sandbox, dump) = (Sandbox::new(), sample("advice-cases/rounded_up.psv"));
    let rows = sandbox.rows(&["advise", "--data", &dump]);
    assert_eq!(
        pick(&rows, "user,cpus,saved_cpu_hours"),
        json!([["ann", 1, 0], ["ben", 16, 0], ["cat", 1, 0]])
    );
    assert!(!sandbox.stdout(&["advise", "--data", &dump]).contains("--cpus-per-task"));
    // Six runs of four hours each: 3:57:36 were used of one CPU, and 63:12:00 of 16.
    let waste = sandbox.rows(&["waste", "--data", &dump, "--sort", "user"]);
    for (row, unused) in waste.iter().zip([0.24, 4.8, 0.24]) {
        assert_close(&row["unused_cpu_hours"], unused, 1e-9);
    }
    assert!(!sandbox.stdout(&["job", "113", "--data", &dump]).contains("fewer CPUs"));
}

#[test]
fn time_is_not_cut_beside_longer_runs_nor_raised_before_it_is_hit() {
    let advised =
        |case: &str| Sandbox::new().rows(&["advise", "--data", &sample(&format!("advice-cases/{case}.psv"))]);
    let running = advised("still_running");
    assert_eq!(pick(&running, "time_limit_s"), json!([[12 * HOUR]]));
    assert_contains(running[0]["time_evidence"].as_str().unwrap(), "7 runs still going, for up to 05:00:00");
    let near = advised("near_the_limit");
    assert_eq!(pick(&near, "time_limit_s,saved_limit_hours"), json!([[48 * HOUR, 0]]));
    assert_contains(near[0]["time_evidence"].as_str().unwrap(), "nothing to gain");
}

/// Three runs of ten hours that held 32 CPUs and 900G, kept that much of a core busy, and peaked at 100M.
fn quiet(first_id: i64, user: &str, busy: f64, change: impl Fn(&mut JobRecord, &mut Millis)) -> Vec<Record> {
    let run = |id: i64| {
        let mut job = job(&id.to_string(), user, ago(12) + id, 10 * HOUR, "cpu=32,mem=900G,node=1");
        job.request.time_limit = Some(TimeLimit::Limited(Seconds(200 * 3600)));
        let (mut batch, mut stall) = (measured(&job, "batch", "n1", (busy * 36e3) as u64, 100), Millis(0));
        change(&mut job, &mut stall);
        batch.usage.io_stall = Some(stall);
        [batch.into(), job.into()]
    };
    (first_id..first_id + 3).flat_map(run).collect()
}

#[test]
fn sessions_stalls_and_whole_nodes_accuse_nobody() {
    let sandbox = Sandbox::with(
        [
            quiet(10, "serial", 1.0, |_, _| {}),
            quiet(20, "waiting", 0.2, |_, _| {}),
            quiet(30, "stalled", 0.3, |_, stall| *stall = Millis(25_000_000)),
            quiet(40, "notebook", 0.01, |job, _| {
                job.request.name = Some("sys/dashboard/sys/bc_Jupyter".into())
            }),
            quiet(50, "shell", 1.0, |job, _| job.request.submit_line = Some("srun -c32 --pty zsh -l".into())),
            quiet(60, "modest", 1.0, |job, _| job.request.resources = tres::parse("cpu=1,mem=200M").unwrap()),
        ]
        .concat(),
    );
    assert_eq!(
        pick(&sandbox.rows(&["notify", "--dry-run", "--preview", "mails"]), "user,rule"),
        json!([
            ["serial", "serial-code"],
            ["serial", "excess-memory"],
            ["stalled", "excess-memory"],
            ["waiting", "serial-code"],
            ["waiting", "excess-memory"],
        ])
    );
    assert_contains(&sandbox.read("mails/serial.txt"), "threads");
    assert!(!sandbox.read("mails/waiting.txt").contains("threads"));
    for user in ["notebook", "shell"] {
        assert!(!sandbox.stdout(&["advise", "-u", user]).contains("\n#SBATCH"), "{user}");
    }
}

#[test]
fn failures_that_a_node_causes_accuse_nobody() {
    let run = |id: i64, user: &str, node: &str, failure: Option<(u32, u32)>| {
        let mut job = job(&id.to_string(), user, ago(5) + id, 5, "cpu=1,node=1");
        job.outcome.node_list = Some(node.into());
        if let Some((code, signal)) = failure {
            (job.outcome.state, job.outcome.exit_code, job.outcome.signal) =
                (Some(State::Failed), Some(code), Some(signal));
        }
        job
    };
    let (users, nodes) = (["ann", "ben", "cat"], ["n1", "n2", "n3"]);
    let sandbox = Sandbox::with((1..=240).map(|id| {
        let node = if id > 180 { "n4" } else { nodes[id as usize / 3 % 3] };
        run(id, users[id as usize % 3], node, (node == "n4").then_some((127, 0)))
    }));
    sandbox.record((301..=312).map(|id| run(id, "dan", nodes[id as usize % 3], Some((0, 53)))));
    sandbox.record((401..=412).map(|id| run(id, "eve", nodes[id as usize % 3], Some((1, 0)))));
    assert_eq!(pick(&sandbox.rows(&["notify", "--dry-run"]), "user,rule"), json!([["eve", "failures"]]));
}

#[test]
fn a_node_that_failed_others_earlier_in_the_week_accuses_nobody() {
    let run = |id: i64, user: &str, hours_ago, node: &str, fails: bool| {
        let mut job = job(&id.to_string(), user, ago(hours_ago) + id, 5, "cpu=1,node=1");
        job.outcome.node_list = Some(node.into());
        job.outcome.state = Some(if fails { State::Failed } else { State::Completed });
        job
    };
    let users = ["ann", "ben", "cat"];
    let sandbox = Sandbox::with(
        (1..=240).map(|id| run(id, users[id as usize % 3], 72, if id > 180 { "n4" } else { "n1" }, id > 180)),
    );
    sandbox.record((301..=312).map(|id| run(id, "dan", 5, "n4", true)));
    sandbox.record((401..=412).map(|id| run(id, "eve", 5, "n1", true)));
    assert_eq!(pick(&sandbox.rows(&["notify", "--dry-run"]), "user,rule"), json!([["eve", "failures"]]));
}

#[test]
fn a_memory_kill_inside_snakemake_is_named_and_raises_the_request() {
    let sandbox = Sandbox::new();
    let dump = "JobID|JobName|State|ExitCode|Start|Elapsed|ReqMem|NNodes|MaxRSS\n\
                1|x|FAILED|1:0|2024-01-01T00:00:00|00:05:00|1G|1|\n\
                1.batch|batch|FAILED|1:0|2024-01-01T00:00:00|00:05:00||1|90M\n\
                1.0|python|OUT_OF_MEMORY|0:125|2024-01-01T00:00:00|00:05:00||1|500M\n";
    sandbox.write("dump", dump);
    sandbox.write("run.log", "Job 1 has been submitted with SLURM jobid 1 (log: rule_sort/1.log).\n");
    assert_contains(&sandbox.typed("snakemake run.log --data dump").stdout, "exit 1  out of memory");
    assert_contains(&sandbox.typed("job 1 --data dump").stdout, "ran out of memory");
    assert_eq!(
        pick(&sandbox.rows(&["advise", "run.log", "--data", "dump"]), "mem_bytes"),
        json!([[2_u64 << 30]])
    );
}
