//! `jobs --arrays`

use serde_json::json;

use crate::support::*;

/// Task 10_3 was requeued, and ran again for 40 minutes. The id 10 is used by four arrays.
const DUMP: &str = "JobID|Cluster|User|JobName|State|Submit|Start|End|Elapsed|Timelimit|AllocCPUS|ReqCPUS|ReqMem|MaxRSS
10_1|a|wren|fit|COMPLETED|2024-03-01T10:00:00|2024-03-01T10:05:00|2024-03-01T10:15:00|00:10:00|01:00:00|2|2|4G|
10_1.batch|a||batch|COMPLETED|2024-03-01T10:05:00|2024-03-01T10:05:00|2024-03-01T10:15:00|00:10:00||2|2||1000K
10_2|a|wren|fit|FAILED|2024-03-01T10:00:00|2024-03-01T10:10:00|2024-03-01T10:30:00|00:20:00|01:00:00|2|2|4G|
10_2.batch|a||batch|FAILED|2024-03-01T10:10:00|2024-03-01T10:10:00|2024-03-01T10:30:00|00:20:00||2|2||2000K
10_3|a|wren|fit|NODE_FAIL|2024-03-01T10:00:00|2024-03-01T10:10:00|2024-03-01T11:00:00|00:50:00|01:00:00|2|2|4G|
10_[4-12:2%2]|a|wren|fit|CANCELLED by 0|2024-03-01T10:00:00|None|2024-03-01T11:00:00|00:00:00|01:00:00|0|2|4G|
11|a|wren|plain|COMPLETED|2024-03-01T10:01:00|2024-03-01T10:05:00|2024-03-01T10:15:00|00:10:00|01:00:00|2|2|4G|
10_1|b|wren|elsewhere|TIMEOUT|2024-03-01T10:02:00|2024-03-01T10:05:00|2024-03-01T11:05:00|01:00:00|01:00:00|8|8|4G|
10_3|a|wren|fit|COMPLETED|2024-03-01T11:00:00|2024-03-01T12:00:00|2024-03-01T12:40:00|00:40:00|01:00:00|2|2|4G|
10_7|a|pike|other|COMPLETED|2024-03-02T10:00:00|2024-03-02T10:00:00|2024-03-02T10:30:00|00:30:00|01:00:00|1|1|4G|
10_[1-100]|a|wren|later|PENDING|2025-03-01T10:00:00|Unknown|Unknown|00:00:00|01:00:00|0|1|4G|
";

fn history() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("dump", DUMP);
    sandbox.stdout(&["import", "dump"]);
    sandbox
}

#[test]
fn an_array_counts_each_task_once_in_its_last_state() {
    let rows = history().rows(&["jobs", "--arrays"]);
    assert_eq!(
        pick(
            &rows,
            "job_id,name,tasks,pending,completed,failed,timeout,cancelled,other,cpu_hours,elapsed_max_s"
        ),
        json!([
            ["10", "fit", 8, 0, 2, 1, 0, 5, 0, 4, 2400],
            ["10", "elsewhere", 1, 0, 0, 0, 1, 0, 0, 8, 3600],
            ["10", "other", 1, 0, 1, 0, 0, 0, 0, 0.5, 1800],
            ["10", "later", 100, 100, 0, 0, 0, 0, 0, 0, null],
        ])
    );
    assert_eq!(
        pick(
            &rows[..1],
            "first_start,last_end,elapsed_min_s,elapsed_median_s,elapsed_p90_s,time_limit_s,req_cpus"
        ),
        json!([["2024-03-01T10:05:00+00:00", "2024-03-01T12:40:00+00:00", 600, 1200, 2160, 3600, 2]])
    );
    assert_eq!(
        pick(
            &rows[..1],
            "peak_mem_min_bytes,peak_mem_median_bytes,peak_mem_p90_bytes,peak_mem_max_bytes,req_mem_bytes"
        ),
        json!([[1000 << 10, 1500 << 10, 1900 << 10, 2000 << 10, 4_u64 << 30]])
    );
}

#[test]
fn filters_sorting_and_limits_choose_arrays() {
    let sandbox = history();
    for (options, expected) in [
        ("-n 1", "later|100"),
        ("-n 3", "elsewhere|1 other|1 later|100"),
        ("-n 9", "fit|8 elsewhere|1 other|1 later|100"),
        ("--sort -tasks -n 2", "later|100 fit|8"),
        ("--sort elapsed_max", "other|1 fit|8 elsewhere|1 later|100"),
        ("--sort -elapsed_max -n 1", "elsewhere|1"),
        ("-s CD", "fit|2 other|1"),
        ("-s R -n 1", ""),
        ("-s R -S 2024-03-01T11:30 -E 2024-03-01T13:00 -n 1", "fit|1"),
        ("--where NCPUS>2", "elsewhere|1"),
        ("-u pike", "other|1"),
        ("-j 11", ""),
    ] {
        let listed =
            sandbox.typed(&format!("jobs --arrays -nP -o JobName,tasks {options}")).succeeded().stdout;
        assert_eq!(Vec::from_iter(listed.lines()).join(" "), expected, "{options}");
    }
}

#[test]
fn a_list_of_tasks_that_slurm_cut_short_has_no_count() {
    let sandbox = Sandbox::new();
    sandbox.write("dump", "JobID|User|State\n5_2|wren|FAILED\n5_[1,3,5,7...]|wren|PENDING\n");
    let rows = sandbox.rows(&["jobs", "--arrays", "--data", "dump"]);
    assert_eq!(pick(&rows, "tasks,pending,failed,cpu_hours"), json!([[null, null, 1, null]]));
}
