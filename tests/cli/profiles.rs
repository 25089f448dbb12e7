//! `sledger advise LOG`: what a workflow's profile sets, what it leaves alone, and what it repeats.

use serde_json::{Value, json};
use sledger_record::{Record, Seconds, State, TimeLimit};

use crate::support::*;

const ONE_NODE: &str = "cpu=4,mem=4000M,node=1";

/// Jobs 1 and up, each of which kept one CPU busy for ten minutes of ten hours, and peaked at 400M.
/// So they need 600M and one CPU, and 30 minutes on any number of CPUs.
fn with_jobs(allocations: &[&str]) -> Sandbox {
    let run = |(id, allocated): (i64, &&str)| -> [Record; 2] {
        let mut job = job(&id.to_string(), "wren", id * HOUR, 600, allocated);
        job.request.time_limit = Some(TimeLimit::Limited(Seconds(36_000)));
        job.outcome.state = Some(State::Completed);
        [measured(&job, "batch", "n1", 600, 400).into(), job.into()]
    };
    Sandbox::with((1..).zip(allocations).flat_map(run))
}

/// Snakemake's log of the rule `sort`. Jobs after the third are retries of it.
fn log(heading: &str, resources: &str, jobs: u32) -> String {
    let job = |id: u32| {
        let number = id.min(3);
        format!(
            "rule sort:\n    jobid: {number}\n    threads: 4\n    resources: tmpdir=<TBD>, {resources}\n\n\
             Job {number} has been submitted with SLURM jobid {id} (log: /w/rule_sort/{id}.log).\n"
        )
    };
    format!("{heading}\nBuilding DAG of jobs...\n{}", (1..=jobs).map(job).collect::<String>())
}

fn workflow(allocations: &[&str], resources: &str, written: &str) -> Sandbox {
    let sandbox = with_jobs(allocations);
    sandbox.write("run.log", log("", resources, allocations.len() as u32));
    sandbox.write("Snakefile", "include: 'rules/sort.smk'\n");
    sandbox.write("rules/sort.smk", format!("rule sort:\n    threads: 4\n    resources: {written}\n"));
    sandbox
}

/// As PyYAML reads it.
fn profile(sandbox: &Sandbox, options: &str) -> Value {
    sandbox.typed(format!("advise run.log -o advised {options}").trim()).succeeded();
    let load = "import json, sys, yaml; print(json.dumps(yaml.safe_load(open(sys.argv[1]))))";
    python(load, &[sandbox.path("advised/config.yaml").to_str().unwrap()])
}

const THREADS: &str = "sort=1 if attempt == 1 else 4";
const MEMORY: &str = "sort:mem_mb=600 if attempt == 1 else 4000";
const TIME: &str = "sort:runtime=30 if attempt == 1 else 600";

#[test]
#[ignore = "needs PyYAML: scripts/test tools"]
fn each_resource_is_set_only_where_it_decides_the_request() {
    let per_cpu = |first, before| format!("sort:mem_mb_per_cpu={first} if attempt == 1 else {before}");
    for (allocated, resources, threads, settings) in [
        (ONE_NODE, "mem_mb=4000", json!([THREADS]), json!([MEMORY, TIME])),
        (ONE_NODE, "mem_mb_per_cpu=1000", json!([THREADS]), json!([per_cpu(600, 1000), TIME])),
        ("cpu=8,mem=4000M,node=1", "mem_mb=4000, tasks=2", json!(null), json!([MEMORY, TIME])),
        (
            "cpu=8,mem=4000M,node=1",
            "mem_mb_per_cpu=500, tasks=2",
            json!(null),
            json!([per_cpu(150, 500), TIME]),
        ),
        ("cpu=32,mem=3200M,node=1", "mem_mb_per_cpu=100, tasks=8", json!(null), json!([TIME])),
        (
            "cpu=2,mem=4000M,node=1",
            "mem_mb_per_cpu=2000, cpus_per_task=2",
            json!(null),
            json!([per_cpu(300, 2000), TIME]),
        ),
        (ONE_NODE, "mem_mb=4000, gpu=1, cpus_per_gpu=4", json!(null), json!([MEMORY, TIME])),
        ("cpu=8,mem=8000M,node=2", "mem_mb=4000, nodes=2, tasks=2, mpi='srun'", json!(null), json!([TIME])),
        (ONE_NODE, "mem_mb=4000, slurm_extra='--mem=4000 --nice=1'", json!(null), json!([TIME])),
        (ONE_NODE, "mem_mb=1000", json!(null), json!([TIME])),
        // Slurm's default for each CPU gave the memory.
        (ONE_NODE, "disk_mb=1", json!([THREADS]), json!([MEMORY, TIME])),
    ] {
        let resources = format!("{resources}, runtime=600");
        let found = profile(&workflow(&[allocated; 3], &resources, &resources), "");
        assert_eq!((&found["set-threads"], &found["set-resources"]), (&threads, &settings), "{resources}");
    }
}

#[test]
#[ignore = "needs PyYAML: scripts/test tools"]
fn what_may_follow_the_input_or_the_attempt_is_left_alone() {
    let (shown, larger) = ("mem_mb=4000, runtime=600", "cpu=4,mem=8000M,node=1");
    for (allocations, written, why) in [
        (&[ONE_NODE; 3][..], "runtime=600, mem_mb=lambda w, attempt: 4000 * attempt", "it is computed"),
        (&[ONE_NODE; 3], "runtime=600", "it is computed"),
        (&[ONE_NODE, ONE_NODE, larger], shown, "its jobs' requests differ"),
        (&[ONE_NODE, ONE_NODE, ONE_NODE, larger], shown, "it grows with each attempt"),
    ] {
        let sandbox = workflow(allocations, shown, written);
        assert_eq!(profile(&sandbox, ""), json!({"retries": 1, "set-resources": [TIME]}), "{written}");
        assert_contains(&sandbox.read("advised/config.yaml"), &format!("Left alone: {why}"));
    }
}

#[test]
#[ignore = "needs PyYAML: scripts/test tools"]
fn without_its_source_a_rule_is_taken_to_grow_unless_a_retry_shows_otherwise() {
    let settings = |jobs: u32, heading| {
        let sandbox = with_jobs(&[ONE_NODE; 4]);
        sandbox.write("run.log", log(heading, "mem_mb=4000, runtime=600", jobs));
        profile(&sandbox, "")["set-resources"].clone()
    };
    assert_eq!(
        settings(3, ""),
        json!([format!("{MEMORY} * (attempt - 1)"), format!("{TIME} * (attempt - 1)")])
    );
    // A fourth job narrows the margin to 1.375.
    assert_eq!(settings(4, ""), json!([MEMORY.replace("=600", "=550"), TIME]));
    assert_eq!(settings(3, "Provided cluster nodes: 4"), json!(null));
    assert_eq!(settings(4, "Provided cluster nodes: 4"), json!(["sort:mem_mb=550", "sort:runtime=30"]));
    // The fifth job is unknown.
    assert_eq!(settings(5, ""), json!(null));
    assert_eq!(settings(4, "  Command: snakemake --set-resources a:b=1"), json!(null));
}

#[test]
fn real_logs_get_the_kind_of_profile_that_their_snakemake_takes() {
    for (log, option) in [
        ("v5-cluster-submitted", "--profile"),
        ("v7-cluster-on-cluster", "--profile"),
        ("v7-slurm", "--profile"),
        ("v9-generic-submitted", "--workflow-profile"),
        ("v9-slurm-array", "--workflow-profile"),
    ] {
        let sandbox = with_jobs(&[ONE_NODE]);
        let real = std::fs::read_to_string(sample(&format!("workflow/{log}.log"))).unwrap();
        let start = real.split("\n[").next().unwrap();
        sandbox.write(
            "run.log",
            format!("{start}\nJob 1 has been submitted with SLURM jobid 1 (log: rule_a/1.log).\n"),
        );
        assert_contains(&sandbox.stdout(&["advise", "run.log"]), &format!("\n# {option} FOLDER"));
    }
}

#[test]
#[ignore = "needs PyYAML: scripts/test tools"]
fn the_profile_repeats_what_it_hides_of_others() {
    let resources = "mem_mb=4000, runtime=600";
    let sandbox = workflow(&[ONE_NODE; 3], resources, "runtime=600");
    let run_with =
        |options| sandbox.write("run.log", log(&format!("  Command: snakemake {options}"), resources, 3));
    run_with("--profile site all");
    sandbox.typed("advise run.log").failed_with(1, "cannot find the profile \"site\"");
    sandbox.write(
        ".config/snakemake/site/config.v8+.yaml",
        "executor: slurm\r\nset-resources:\r\n  plot: &gpu {slurm_extra: \"'--gres=gpu:1'\", qos: '7'}\r\n  \
         sort: {<<: *gpu, qos: high, mem: 4G}\r\n",
    );
    sandbox.write(
        "profiles/default/config.yaml",
        "\u{feff}retries: 2\njobscript: job.sh\nset-threads: [plot=3]\n",
    );
    let script = sandbox.write("profiles/default/job.sh", "");
    let expected = json!({
        "retries": 3,
        "jobscript": script,
        "set-threads": ["plot=3", THREADS],
        "set-resources": [
            "plot:qos='7'", "plot:slurm_extra='--gres=gpu:1'",
            MEMORY, "sort:qos=high", TIME, "sort:slurm_extra='--gres=gpu:1'",
        ],
    });
    assert_eq!(profile(&sandbox, ""), expected);
    run_with("--profile=site --workflow-profile advised");
    assert_eq!(profile(&sandbox, ""), expected);

    sandbox.write("templated/config.yaml", "__use_yte__: true\njobs: ?1 + 1\n");
    sandbox.typed("advise run.log --workflow-profile templated").failed_with(1, "YTE template");
    assert_eq!(sandbox.rows(&["advise", "run.log", "--workflow-profile", "templated"]).len(), 1);
}

#[test]
#[ignore = "needs PyYAML: scripts/test tools"]
fn advice_on_an_advised_run_keeps_the_workflows_own_values_for_retries() {
    let sandbox = with_jobs(&["cpu=1,mem=600M,node=1"; 3]);
    let heading = "  Command: snakemake --workflow-profile advised";
    sandbox.write("run.log", log(heading, "mem_mb=600, runtime=600", 3).replace("    threads: 4\n", ""));
    let advised = json!({"set-threads": [THREADS], "set-resources": [MEMORY, format!("{TIME} * attempt")]});
    sandbox.write("advised/config.yaml", advised.to_string());
    let again = json!({"retries": 1, "set-threads": [THREADS], "set-resources": [MEMORY, format!("{TIME} * (attempt - 1)")]});
    assert_eq!(profile(&sandbox, "--force"), again);
    assert_eq!(profile(&sandbox, ""), again);
}

#[test]
#[ignore = "needs PyYAML: scripts/test tools"]
fn advice_learns_from_every_run_in_the_folder_and_never_repeats_a_limit_that_killed() {
    let resources = "mem_mb=4000, runtime=600";
    let sandbox = workflow(&[ONE_NODE; 3], resources, resources);
    sandbox.write(".snakemake/log/2024-01-01T000000.0.snakemake.log", sandbox.read("run.log"));
    sandbox.typed("advise . -o advised").succeeded();
    let mut killed = job("4", "wren", 9 * HOUR, 60, "cpu=1,mem=600M,node=1");
    killed.outcome.state = Some(State::OutOfMemory);
    let retried = job("5", "wren", 10 * HOUR, 600, ONE_NODE);
    sandbox.record([
        measured(&retried, "batch", "n1", 600, 1200).into(),
        retried.into(),
        Record::from(killed),
    ]);
    let advised_run = log("  Command: snakemake --workflow-profile advised", "mem_mb=600, runtime=30", 1);
    let retry = "Job 1 has been submitted with SLURM jobid 5 (log: /w/rule_sort/5.log).\n";
    sandbox.write(
        ".snakemake/log/2024-01-02T000000.0.snakemake.log",
        advised_run.replace("jobid 1 ", "jobid 4 ") + retry,
    );
    sandbox.write(
        ".snakemake/log/2024-01-03T000000.0.snakemake.log",
        "Building DAG of jobs...\nThis was a dry-run\n",
    );

    // The highest of four peaks is three times the others, so it gets twice that.
    sandbox.typed("advise . -o advised").succeeded();
    assert_contains(&sandbox.read("advised/config.yaml"), "sort:mem_mb=2432 if attempt == 1 else 4000");
    // Too few runs are left to go by, so the rule's own request returns.
    sandbox.typed("advise . -o advised --min-runs 9").succeeded();
    assert!(!sandbox.read("advised/config.yaml").contains("sort:mem_mb"));
}

#[test]
fn nothing_is_lowered_where_a_job_would_get_no_second_attempt() {
    let resources = "mem_mb=4000, runtime=600";
    let sandbox = workflow(&[ONE_NODE; 3], resources, &format!("{resources}\n    retries: 0"));
    assert_contains(&sandbox.stdout(&["advise", "run.log"]), "Left alone: its retries are turned off");
    let sandbox = workflow(&[ONE_NODE; 3], resources, resources);
    sandbox.write("run.log", log("  Command: snakemake --retries 0", resources, 3));
    assert!(!sandbox.stdout(&["advise", "run.log"]).contains("set-resources"));
}

#[test]
fn nextflows_retries_keep_growing_and_its_cluster_options_are_respected() {
    let sandbox = with_jobs(&[ONE_NODE; 3]);
    let work = sandbox.path("work").display().to_string();
    let submitted =
        |id| format!("[SLURM] submitted process QC:TRIM (s{id}) > jobId: {id}; workDir: {work}\n");
    sandbox.write("nf.log", (1..=3).map(submitted).collect::<String>());
    let directives = || {
        let config = sandbox.stdout(&["advise", "nf.log"]);
        let mut lines =
            Vec::from_iter(config.lines().filter_map(|line| line.strip_prefix("        ")).map(String::from));
        let retries = ["errorStrategy = { task.attempt <= 3 ? 'retry' : 'finish' }", "maxRetries = 3"];
        assert_eq!(lines.split_off(lines.len() - 2), retries);
        lines
    };
    let memory = "memory = { task.attempt == 1 ? 600.MB : 4000.MB * (task.attempt - 1) }";
    let time = "time = { task.attempt == 1 ? 30.m : 600.m * (task.attempt - 1) }";
    assert_eq!(directives(), [memory, time]);
    for (options, expected) in [
        ("-c 4\n#SBATCH --mem 4000M", &[memory, time, "cpus = { task.attempt == 1 ? 1 : 4 }"][..]),
        ("--mem 4000M\n#SBATCH --ntasks=4", &[memory, time]),
        ("-c 4\n#SBATCH --qos=high --mem-per-cpu=1000", &[time]),
    ] {
        sandbox.write("work/.command.run", format!("#!/bin/bash\n#SBATCH -t 10:00:00\n#SBATCH {options}\n"));
        assert_eq!(directives(), expected, "{options}");
    }
}

#[test]
fn a_filter_hides_neither_a_rules_earlier_jobs_nor_its_unknown_ones() {
    let resources = "mem_mb=4000, runtime=600";
    let sandbox = workflow(&[ONE_NODE; 3], resources, resources);
    let rows = sandbox.rows(&["advise", "run.log", "-S", "2024-01-01T02:30"]);
    assert_eq!(pick(&rows, "name,runs"), json!([["sort", 3]]));
    assert_contains(&sandbox.typed("advise run.log -s CD").stderr, "the advice is too low");
    sandbox.write("run.log", log("", resources, 4));
    for filter in ["-S 2024-01-01", "-u wren", "-s CD"] {
        assert_contains(
            &sandbox.typed(&format!("advise run.log {filter}")).stdout,
            "have not ended or are unknown",
        );
    }
}
