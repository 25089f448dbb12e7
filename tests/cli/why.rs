//! Why a job ended, and its details from each kind of import. Real deaths are in `tests/slurm/endings.rs`.

use serde_json::{Value, json};
use sledger_record::{JobRecord, NodeRecord, Record, State};

use crate::support::*;

fn why(sandbox: &Sandbox) -> Value {
    sandbox.rows(&["jobs", "-o", "why"]).remove(0)["why"].take()
}

fn failed(code: u32) -> JobRecord {
    let mut job = job("7", "wren", 0, 600, "cpu=2,mem=8G,node=2");
    (job.outcome.state, job.outcome.exit_code) = (Some(State::Failed), Some(code));
    job.outcome.node_list = Some("n[1-2]".into());
    job
}

#[test]
fn the_first_node_of_the_last_step_that_ended_as_the_job_did_is_named() {
    let job = failed(139);
    let ended = |step: u32, node, second: i64, status| {
        let record = measured(&job, &step.to_string(), node, 1, 1);
        NodeRecord { end_ms: record.start_ms + 1000 * second, wait_status: Some(status), ..record }
    };
    // So many that the store adds them up piecemeal.
    let harmless = (0..70).map(|step| ended(step, "n1", 1, 11));
    let last = [ended(70, "n1", 9, 11), ended(70, "n2", 8, 0x80 | 11), ended(71, "n1", 10, 1 << 8)];
    let mut records = Vec::from_iter(harmless.chain(last).map(Record::from).chain([job.clone().into()]));
    for _ in 0..2 {
        let sandbox = Sandbox::with(records[..70].to_vec());
        sandbox.stdout(&["jobs"]);
        sandbox.record(records[70..].to_vec());
        assert_eq!(why(&sandbox), "Step 70 was killed by SIGSEGV on n2, and the job exited with code 139.");
        records.reverse();
    }
}

#[test]
fn a_step_that_the_kernel_killed_for_memory_explains_sruns_exit_code() {
    let job = failed(1);
    let mut step = NodeRecord { wait_status: Some(9), ..measured(&job, "0", "n2", 1, 4000) };
    step.usage.oom_kills = Some(1);
    let sandbox = Sandbox::with([Record::from(step), job.into()]);
    assert_eq!(
        why(&sandbox),
        "Step 0 ran out of memory on n2 (measured peak 3.9G on one node, job's limit 8G over 2 nodes), \
         and the job exited with code 1."
    );
}

#[test]
fn no_more_is_said_than_a_dump_shows() {
    for (row, sentence) in [
        ("FAILED|137:0|n[1-2]|00:10:00|", "It exited with code 137, which is how a shell reports SIGKILL."),
        (
            "FAILED|9:0|n1|00:10:00|",
            "It exited with code 9 on n1, which sacct also prints for 137, a shell's code for SIGKILL.",
        ),
        ("FAILED|0:0|n1|00:10:00|", "It failed, and no exit code tells why."),
        ("OUT_OF_MEMORY|0:125|n1|00:10:00|", "It ran out of memory on n1."),
        ("NODE_FAIL|1:0|n[1-2]|00:10:00|", "One of its nodes, n[1-2], failed."),
        ("TIMEOUT|0:0|n1|00:10:00|", "Slurm timed it out before its limit of 01:00:00."),
        // This host's name for the uid need not be the other site's.
        ("CANCELLED by 1|0:0|n1|00:10:00|", "It was cancelled by uid 1."),
        ("PENDING|0:0||00:00:00|Dependency", "It waits for a job that it depends on."),
        (
            "PENDING|0:0||00:00:00|AssocGrpCPUMinutesLimit",
            "It waits because of a limit on CPUs over time that is set for its account or user (AssocGrpCPUMinutesLimit).",
        ),
        (
            "PENDING|0:0||00:00:00|QOSMaxMemoryPerNode",
            "It waits because of a limit on memory that is set for its QOS (QOSMaxMemoryPerNode).",
        ),
        ("PENDING|0:0||00:00:00|FedJobLock", "It waits, and Slurm's reason is: FedJobLock."),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write(
            "dump",
            format!("JobID|Timelimit|State|ExitCode|NodeList|Elapsed|Reason\n7|01:00:00|{row}\n"),
        );
        sandbox.stdout(&["import", "dump"]);
        assert_eq!(why(&sandbox), sentence);
        assert_eq!(sandbox.stdout(&["job", "7"]).lines().next(), Some(sentence));
    }
    assert_eq!(why(&Sandbox::with([job("7", "wren", 0, 1, "cpu=1")])), Value::Null);
}

#[test]
fn text_and_json_give_the_same_details() {
    for dump in ["sacct-aP-ALL-D.psv", "sacct.json"] {
        let dump = sample(&format!("slurm/24.11.5/{dump}"));
        let rows = Sandbox::new().rows(&["jobs", "--data", &dump, "-j", "6_3,9_1,26", "-o", "all"]);
        let array = "sbatch --parsable -J array -a 1-4 -t 5 --wrap sleep 2; exit $((SLURM_ARRAY_TASK_ID==3))";
        assert_eq!(
            pick(&rows[..1], "priority,billing,submit_line,stdout_path"),
            json!([[1, 1, array, "/home/bob/slurm-6_3.out"]])
        );
        assert_eq!(pick(&rows, "reason"), json!([[null], [null], ["Dependency"]]));
        assert_eq!(rows[1]["why"], "It was cancelled by bob.");
    }
}

#[test]
fn a_job_completion_log_has_the_reservation_and_the_wckey() {
    let (sandbox, log) =
        (Sandbox::new(), std::fs::read(sample("slurm/24.11.5/jobcomp-filetxt.log")).unwrap());
    let log = String::from_utf8_lossy(&log);
    sandbox.write(
        "log",
        log.replace("ReservationName=", "ReservationName=course").replace("WcKey=", "WcKey=*moss"),
    );
    let rows = sandbox.rows(&["jobs", "--data", "log", "-j", "2", "-o", "all"]);
    // Its `Tres` is the request.
    assert_eq!(pick(&rows, "reservation,wckey,billing"), json!([["course", "*moss", null]]));
}

const DUMP: &str = "JobID|Cluster|State|Submit|AllocTRES|SubmitLine
7|lab|COMPLETED|2023-12-31T23:59:00|billing=5,cpu=1,license/solver=2|sbatch fit.sh hunter2\n";

#[test]
fn an_import_fills_in_what_the_released_plugin_left_out() {
    let sandbox = Sandbox::with([job("7", "wren", 0, 60, "cpu=1")]);
    let row = || pick(&sandbox.rows(&["jobs", "-o", "billing,alloc_tres"]), "billing,alloc_tres");
    assert_eq!(row(), json!([[null, "cpu=1"]]));
    sandbox.write("dump", DUMP);
    sandbox.stdout(&["import", "dump"]);
    assert_eq!(row(), json!([[5, "billing=5,cpu=1,license/solver=2"]]));
}

#[test]
fn either_setting_keeps_submit_lines_out_of_the_store() {
    for (file, text, is_kept) in [
        ("sledger.toml", "submit_lines = true", true),
        ("sledger.toml", "submit_lines = false", false),
        ("slurm.conf", "JobCompParams=other,No_Submit_Line", false),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("dump", DUMP);
        sandbox.stdout(&["import", "dump", "--store", "other"]);
        sandbox.write(file, text);
        sandbox.stdout(&["import", "dump", "other"]);
        assert_eq!(sandbox.stdout(&["job", "7"]).contains("hunter2"), is_kept, "{text}");
        let holds = |path: &String| {
            std::fs::read(path).is_ok_and(|bytes| bytes.windows(7).any(|part| part == b"hunter2"))
        };
        assert_eq!(files_in(sandbox.path("store")).iter().any(holds), is_kept, "{text}");
    }
}

#[test]
fn the_error_file_is_named_where_it_is_not_the_output_file() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "jobs.psv",
        "JobID|JobIDRaw|State|ExitCode|Start|End|WorkDir|StdOut|StdErr
7_3|8|FAILED|1:0|1700000000|1700000009|/w|%j.out|logs/%A_%a-%j.err
9|9|FAILED|1:0|1700000000|1700000009|/w|%j.out|
10+0|10|COMPLETED|0:0|1700000000|1700000009|/w|%j.out|/w/10.out
11|11|COMPLETED|0:0|1700000000|1700000009|/w|%j.out|/e/%j
",
    );
    sandbox.write("without.psv", "JobID|State|Start|End|StdOut\n12|FAILED|1700000000|1700000009|/w/%j.out\n");
    sandbox.stdout(&["import", "jobs.psv", "without.psv"]);
    assert_eq!(
        pick(&sandbox.rows(&["jobs", "-o", "array_task,stderr_path"]), "array_task,stderr_path"),
        json!([
            [3, "/w/logs/7_3-8.err"],
            [null, "/w/9.out"],
            [null, "/w/10.out"],
            [null, "/e/11"],
            [null, null]
        ])
    );
    assert_eq!(pick(&sandbox.rows(&["jobs", "--where", "array_task >= 0"]), "job_id"), json!([["7_3"]]));
    let page = |id| sandbox.stdout(&["job", id]);
    assert_contains(&page("7_3"), "Its output: /w/8.out\nIts errors: /w/logs/7_3-8.err\n");
    assert_contains(&page("11"), "  Output     /w/11.out\n  Errors     /e/11\n");
    assert!(["9", "10", "12"].into_iter().all(|id| !page(id).to_lowercase().contains("errors")));
}

#[test]
fn doctor_counts_the_inbox_and_blames_no_node_for_a_script_that_never_started() {
    let ended = |id: &str, signal| {
        let mut job = job(id, "wren", 0, 60, "cpu=1");
        (job.outcome.state, job.outcome.signal) = (Some(State::Failed), Some(signal));
        job.outcome.node_list = Some(format!("n{id}").into());
        job
    };
    let found = Sandbox::with([ended("1", 53), ended("2", 9)]).typed("doctor -S 2024-01-01").stdout;
    assert_contains(&found, "jobs lack records from 1 node: n2 (1 of 1)");
    assert_contains(&found, "its database is sound, with 2 runs");
}
