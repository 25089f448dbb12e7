//! `sledger snakemake` and `sledger nextflow`

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

fn submissions(command: &str, log: &str) -> Vec<Value> {
    Sandbox::new().rows(&[command, log, "--data", &sample("workflow/edge.sacct.psv")])
}

#[test]
fn every_form_of_log_gives_its_ids_and_rules() {
    // In each, Snakemake's jobs 1 and 2 are align for s1 and s_2, 5 is flaky, and the group is grp.
    for (log, expected) in [
        ("v5-cluster-submitted", "5001 grp,5002 s_2,5003 s1,5004 flaky,5005 flaky"),
        ("v7-cluster-on-cluster", "5001 grp,5002 s_2,5003 flaky,5004 s1,5005 flaky"),
        ("v7-cluster-parsable-multicluster", "5001 s_2,5002 flaky,5003 grp,5004 s1,5005 flaky"),
        ("v7-slurm", "5001 s_2,5002 grp,5003 flaky,5004 s1,5005 flaky"),
        ("v9-generic-submitted", "5001 s1,5002 grp,5003 flaky,5004 s_2,5005 flaky"),
        ("v9-slurm-array", "5001 grp,5002 flaky,5004 flaky,5003_1 s_2,5003_2 s1,5006 s1,5005 s_2"),
    ] {
        let row = |(id, what): (&str, &str)| match what {
            "grp" | "flaky" => json!([id, what, null]),
            sample => json!([id, "align", format!("sample={sample}")]),
        };
        let expected: Value = expected.split(',').filter_map(|job| job.split_once(' ')).map(row).collect();
        let jobs = submissions("snakemake", &sample(&format!("workflow/{log}.log")));
        assert_eq!(pick(&jobs, "job_id,rule,wildcards"), expected, "{log}");
        let flaky = Vec::from_iter(jobs.into_iter().filter(|job| job["rule"] == "flaky"));
        assert_eq!(pick(&flaky, "try"), json!([[1], [2]]), "{log}");
    }
}

#[test]
#[ignore = "needs SLEDGER_CORPUS and Python: scripts/test corpus"]
fn another_sites_logs_give_their_ids_and_rules() {
    let folder = corpus("workflow");
    let search = r#"
import json, re, sys
text = open(sys.argv[1]).read()
rules = {job: rule for rule, job in re.findall(r"^rule (\w+):\n(?:    .*\n)*?    jobid: (\d+)", text, re.M)}
jobs = [[id, rules[job]] for job, id in re.findall(r"Submitted job (\d+) with external jobid '(\d+)'", text)]
print(json.dumps(jobs or [[id, name] for name, id in re.findall(r"submitted process (\S+) .*jobId: (\d+)", text)]))
"#;
    for engine in ["snakemake", "nextflow"] {
        let log = format!("{folder}/ccbr.{engine}.log");
        assert_eq!(pick(&submissions(engine, &log), "job_id,rule"), python(search, &[&log]));
    }
}

#[test]
fn the_old_ten_columns_are_right_for_awkward_jobs() {
    let (log, dump) = (sample("workflow/edge.log"), sample("workflow/edge.sacct.psv"));
    let ran = Sandbox::new().run(&[
        "snakemake",
        &log,
        "--data",
        &dump,
        "--format",
        "ccbr",
        "--tz",
        "America/New_York",
    ]);
    assert_contains(&ran.stderr, "1 job unknown (106)");
    let rest = ran.stdout.strip_prefix(&fs::read_to_string(sample("layouts/ccbr.tsv")).unwrap()).unwrap();
    let some = |line: &str| [2, 4, 6, 9].map(|column| line.split('\t').nth(column).unwrap()).join(" | ");
    assert_eq!(
        Vec::from_iter(rest.lines().map(some)),
        [
            "102;CANCELLED;star align | 00:00:10;00:10:00;00:10:10;01:00:00 | 8G;7.90G | /data/my run",
            "103;COMPLETED;batch_correct | 00:00:09;00:10:00;00:10:09;01:00:00 | 8G;3.00G | /data/run",
            "104;CANCELLED;never_ran | 00:01:48;00:00:00;00:01:48;01:00:00 | 8G; | /data/run",
            "105;RUNNING;running | 00:00:07;00:05:00;;01:00:00 | 8G; | /data/run",
            "106;UNKNOWN; | ;;; | ; | ",
        ]
    );
}

#[test]
fn a_reused_id_is_the_job_of_the_logs_time_and_the_folders_newest_log_is_read() {
    let sandbox =
        Sandbox::with([job("7", "wren", 60, 10, "cpu=1"), job("7", "wren", 9000 * HOUR, 20, "cpu=1")]);
    let log = |time: &str| {
        format!(
            "[{time}]\n\x1b[32mrule sort:\x1b[0m\n    jobid: 1\n\nSubmitted job 1 with external jobid '7'.\n"
        )
    };
    sandbox.write(".snakemake/log/2025-01-10T000000.0.snakemake.log", log("Thu Jan  9 23:59:00 2025"));
    let old =
        sandbox.write(".snakemake/log/2024-01-01T000000.0.snakemake.log", log("Mon Jan  1 00:00:00 2024"));
    assert_eq!(pick(&sandbox.rows(&["snakemake"]), "rule,elapsed_s"), json!([["sort", 20]]));
    assert_eq!(
        pick(&sandbox.rows(&["snakemake", old.to_str().unwrap(), "--plot", "run.svg"]), "elapsed_s"),
        json!([[10]])
    );
    assert_contains(&sandbox.read("run.svg"), "7 sort");
}

#[test]
fn sacct_is_asked_once_and_its_failure_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "run.log",
        (1..=3000).map(|id| format!("Submitted job {id} with external jobid '{id}'.\n")).collect::<String>(),
    );
    sandbox.program("sacct", "echo called >>calls; echo 'sacct: error: slurmdbd is away' >&2; exit 1");
    assert_contains(&sandbox.typed("snakemake run.log").stderr, "slurmdbd is away");
    assert_eq!(sandbox.read("calls"), "called\n");
    sandbox.write("dry.log", "Nothing to be done.\n");
    sandbox.typed("snakemake dry.log --plot").failed_with(1, "no job submitted to Slurm");
    assert!(!sandbox.path("timeline.png").exists());
}

#[test]
fn any_prefix_is_found_from_the_lines_themselves() {
    let (sandbox, jobs) = (Sandbox::new(), sample("site-cases/smk.psv"));
    let log = fs::read_to_string(sample("site-cases/smk_prefix_container.log")).unwrap();
    let prefixes: [fn(usize) -> String; 8] = [
        |_| "flow-1  | ".into(),
        |line| format!("Mar  4 09:00:{line:02} login1 snakemake[{}]: ", 995 + line),
        |line| format!("2025-03-04T09:00:00.{line}Z stderr F "),
        |line| format!("build\tRun the workflow\t2025-03-04T09:00:{line:02}.1234567Z "),
        |_| "[pod/flow-7d9f/main] ".into(),
        |_| "0: ".into(),
        |_| "flow ".into(),
        |line| format!("{:<8}", ["WARNING", "INFO", "ERROR"][line % 3]),
    ];
    for (prefix, is_indented) in prefixes.into_iter().flat_map(|prefix| [(prefix, true), (prefix, false)]) {
        let messages = log.lines().map(|line| &line["flow-1  | ".len()..]);
        let line = |(number, message): (usize, &str)| {
            format!("{}{}\n", prefix(number), if is_indented { message } else { message.trim() })
        };
        sandbox.write("log", String::from_iter(messages.enumerate().map(line)));
        assert_eq!(
            pick(&sandbox.rows(&["snakemake", "log", "--data", &jobs]), "job_id,rule,wildcards"),
            json!([["5501", "trim", "sample=a"], ["5502", "align", "sample=a"]]),
            "{}",
            prefix(0)
        );
    }
}

#[test]
fn another_clusters_or_another_runs_jobs_are_not_taken_for_the_logs() {
    const RUN: &str = "eb4ad5c1-2d25-4300-b7ab-164f58fd6e59";
    const OTHER: &str = "00000000-2d25-4300-b7ab-164f58fd6e59";
    // The log's clock is hours ahead, so the jobs on `beta` lie nearer to it.
    let found = |heading: &str, jobs: &[(u32, &str, &str)]| {
        let sandbox = Sandbox::new();
        let row = |(id, cluster, name): &(u32, &str, &str)| {
            let time = if *cluster == "alpha" { "2024-01-01T01:00:00" } else { "2024-01-01T07:00:00" };
            format!("{id}|{cluster}|{name}|COMPLETED|{time}|{time}|{time}\n")
        };
        let rows = String::from_iter(jobs.iter().map(row));
        sandbox.write("dump", format!("JobID|Cluster|JobName|State|Submit|Start|End\n{rows}"));
        let submit =
            |id| format!("Job {id} has been submitted with SLURM jobid {id} (log: /w/rule_a/{id}.log).\n");
        let (start, submitted) = ("[Mon Jan  1 06:00:00 2024]", [7, 8].map(submit).concat());
        sandbox.write("run.log", format!("Building DAG of jobs...\n{heading}\n{start}\n{submitted}"));
        let said = sandbox.typed("snakemake run.log --data dump").stderr;
        (pick(&sandbox.rows(&["snakemake", "run.log", "--data", "dump"]), "cluster"), said)
    };
    let (named, on_alpha) = (&format!("SLURM run ID: {RUN}"), json!([["alpha"], ["alpha"]]));
    let both = [(7, "alpha", RUN), (8, "alpha", RUN), (7, "beta", OTHER), (8, "beta", "mine")];
    assert_eq!(found(named, &both).0, on_alpha);
    let (clusters, said) = found(named, &both[1..3]);
    assert_eq!(clusters, json!([[null], ["alpha"]]));
    assert_contains(&said, "or of another workflow run");
    assert_eq!(found("", &both[..3]).0, on_alpha);
    assert_contains(&found("", &both).1, "2 jobs uncertain");
}
