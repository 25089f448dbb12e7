//! One small dump for each way in which sacct's output has been misread, with its right reading.

use serde_json::{Value, json};

use crate::support::*;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// Makes a test for each file: these fields of its jobs have these values.
macro_rules! cases {
    ($($case:ident: $fields:literal => $rows:tt;)*) => {
        $(#[test]
        fn $case() {
            assert_eq!(pick(&report(stringify!($case), "jobs -o all"), $fields), json!($rows));
        })*

        #[test]
        fn every_file_has_its_test() {
            let mut tested = [$(stringify!($case)),*].map(path);
            tested.sort();
            assert_eq!(files_in(sample("sacct-cases")), tested);
        }
    };
}

fn path(case: &str) -> String {
    sample(&format!("sacct-cases/{case}.txt"))
}

fn report(case: &str, command: &str) -> Vec<Value> {
    let file = path(case);
    Sandbox::new().rows(&Vec::from_iter(command.split(' ').chain(["--tz", "Europe/Berlin", "--data", &file])))
}

cases! {
    array_ranges: "job_id,job_id_raw,tasks,elapsed_s" => [
        ["400_[2-6%2]", 400, 5, 0], ["400_1", 403, 1, 600], ["410_[1,4-5,9]", 410, 4, 0],
        ["420_[0-12:4]", 420, 4, 0], ["430_[1,3,4,8,9,1...]", 430, null, 0]
    ];
    cancelled_by: "state,cancelled_by,elapsed_s,cpus" => [
        ["CANCELLED", 7001, 1200, 2], ["CANCELLED", 0, 60, 1], ["CANCELLED", 3_000_000_001_u32, 60, 1]
    ];
    cpu_over_100: "cpu_used_s,cpu_efficiency,caveat" => [[108_000, 30, "implausible: more CPU time than was allocated"]];
    cpu_time_formats: "cpu_used_s,cpu_efficiency" => [[750.5, 750.5 / 1200.0], [750, 0.625], [45_000, 0.625], [216_000, 0.625]];
    dst: "job_id,start,end,elapsed_s" => [
        ["922", "2024-03-31T01:30:00+01:00", "2024-03-31T03:30:00+02:00", 3600],
        ["921", "2024-10-27T02:50:00+02:00", "2024-10-27T02:10:00+01:00", 1200]
    ];
    fixed_width_cut: "job_id,name,state" => [["95100200_?", "long_name+", "CANCELLED"], ["95100300", "my job", "OUT_OF_MEMORY"]];
    het_job: "job_id,job_id_raw,cpus,gpus" => [["500+0", 500, 2, 0], ["500+1", 501, 8, 1]];
    idle_nodes: "cpu_used_s,cpu_efficiency" => [[36_000, 0.25]];
    interactive_step: "user,group,elapsed_s,cpus" => [["wren", "moss", 1800, 2]];
    jobid_reuse: "user,elapsed_s" => [["wren", 3600], ["pike", 7200], ["pike", 10_800]];
    month_boundary: "elapsed_s,cpus" => [[21_600, 10]];
    multistep_memory: "name,comment,peak_mem_bytes,mem_efficiency" => [["batch_merge", "rule_merge", 4 * GIB, 0.4]];
    multitask_memory: "peak_mem_bytes,mem_efficiency" => [[8 * GIB, 0.5]];
    never_started: "state,start,node_list,wait_s,cpu_used_s" => [
        ["CANCELLED", null, null, null, null], ["PENDING", null, null, null, null],
        ["RUNNING", "2024-03-04T09:05:00+01:00", "n01", 300, null]
    ];
    newline_in_field: "name,elapsed_s" => [["first\nsecond", 120], ["wrap", 180], ["last", 10]];
    old_gres: "gpus,gpu_type" => [[4, "k9000"], [2, null]];
    page_cache: "peak_mem_bytes,caveat" => [[8190 * MIB, "peak memory may be mostly file cache"]];
    pipe_ambiguous: "state,elapsed_s,cpus" => [["COMPLETED", 60, 1]];
    pipe_in_constraints: "state,elapsed_s,cpus" => [["COMPLETED", 3600, 4]];
    pipe_in_jobname: "name,user,elapsed_s,cpus" => [["trim|sort", "wren", 600, 2], ["plain", "wren", 300, 1]];
    reqmem_flag_bit: "mem_bytes,req_mem_bytes" => [[6000 * MIB, 6000 * MIB]];
    reqmem_per_cpu_node: "mem_bytes,mem_efficiency" => [[12_000 * MIB, null], [12_288 * MIB, null], [6144 * MIB, 0.5]];
    reqmem_total: "mem_bytes,mem_efficiency" => [[20 * GIB, 0.25], [16 * GIB, null]];
    reqmem_zero_unknown: "mem_bytes,mem_efficiency" => [[64 * GIB, 0.25], [null, null], [null, null], [null, null], [null, null]];
    requeued: "attempt,state,elapsed_s,peak_mem_bytes" => [[0, "REQUEUED", 3600, GIB], [1, "COMPLETED", 7200, 3 * GIB]];
    suspended: "elapsed_s,suspended_s" => [[7200, 10_800]];
    timelimit_words: "time_limit_s,elapsed_s,time_efficiency" => [
        [null, 3600, null], [null, 0, null], [172_800, 43_200, 0.25], [1800, null, null]
    ];
    totalcpu_zero: "cpu_used_s,cpu_efficiency" => [[5400, 0.75]];
    trailing_delimiter: "name" => [["tidy"]];
    tres_mem_no_suffix: "mem_bytes" => [[12_000 * MIB]];
    typed_gpus: "gpus,shards" => [[2, null], [1, null], [4, null], [1, null], [0, 3]];
    units: "job_id,peak_mem_bytes,gpu_peak_mem_bytes" => [["831", 3 * 1024 * GIB, 2 * GIB]];
    usage_not_gathered: "cpu_efficiency,mem_efficiency,cpu_used_s" => [[null, null, null]];
}

#[test]
fn totals_and_steps_are_right_too() {
    for (case, command, fields, expected) in [
        ("het_job", "usage", "cpu_hours,gpu_hours", json!([[10, 1]])),
        ("requeued", "usage", "cpu_hours", json!([[12]])),
        ("jobid_reuse", "usage", "user,cpu_hours", json!([["pike", 5], ["wren", 1]])),
        ("suspended", "usage", "cpu_hours", json!([[8]])),
        ("usage_not_gathered", "usage", "cpu_hours,cpu_efficiency", json!([[8, null]])),
        ("cpu_over_100", "usage", "cpu_efficiency", json!([[null]])),
        ("month_boundary", "usage --by month", "month,cpu_hours", json!([["2024-01", 20], ["2024-02", 40]])),
        (
            "typed_gpus",
            "usage --by gpu_type",
            "gpu_type,gpu_hours,shard_hours",
            json!([[null, null, 3], ["1g.10gb", 0.142_857, null], ["kite", 4, null], ["lark", 3, null]]),
        ),
        ("page_cache", "advise --min-runs 1", "mem_bytes", json!([])),
        (
            "units",
            "job 831 --steps",
            "peak_mem_bytes,read_bytes,energy_j,step_tasks",
            json!([
                [MIB, 524_288, 1500, 1],
                [MIB, 1_610_874_880, 2_000_000, 1],
                [3 * 1024 * GIB, 0, null, 2048]
            ]),
        ),
    ] {
        assert_eq!(pick(&report(case, command), fields), expected, "{case}");
    }
}

#[test]
fn what_cannot_be_known_is_warned_of() {
    for (case, warning) in
        [("pipe_ambiguous", "ambiguous: JobName, Comment"), ("fixed_width_cut", "`sacct -P`")]
    {
        assert_contains(&Sandbox::new().run(&["import", &path(case)]).succeeded().stderr, warning);
    }
}

/// As Slurm 22.05 shows a job of which slurmdbd has heard the end, and not yet the start.
#[test]
fn a_placeholder_is_not_a_job_of_roots() {
    let sandbox = Sandbox::new();
    let header = "JobID|User|UID|Partition|JobName|State|Submit|Start|End|AllocTRES";
    let rest = "COMPLETED|1700000000|1700000001|1700000003|cpu=1";
    for row in ["7|root|0||allocation", "7|wren|64001|cpu|work"] {
        sandbox.write("jobs.psv", format!("{header}\n{row}|{rest}\n"));
        sandbox.stdout(&["import", "jobs.psv"]);
    }
    assert_eq!(pick(&sandbox.rows(&["jobs"]), "user,name"), serde_json::json!([["wren", "work"]]));
}
