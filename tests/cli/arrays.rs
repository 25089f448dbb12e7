//! Arrays as a whole, in `jobs --arrays` and in `job`.

use serde_json::json;
use sledger_record::{JobRecord, Seconds, State, TimeLimit};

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

/// 207 tasks of ten minutes. 3 and 40 to 42 exit with 1, 9 with 2, and 17 runs out of time. 5 loses its node, and then completes.
pub fn sweep(start: i64) -> Vec<JobRecord> {
    let task = |index: u32, start, state, exit_code| {
        let minutes = if index == 17 { 60 } else { 10 };
        let mut task = job(&format!("400_{index}"), "wren", start, minutes * 60, "cpu=1,mem=1G");
        task.id.raw = Some(if index == 206 { 400 } else { 401 + index });
        task.request.script_path = Some("/home/wren/my sweep.sh".into());
        task.request.time_limit = Some(TimeLimit::Limited(Seconds(3600)));
        (task.outcome.state, task.outcome.exit_code) = (Some(state), Some(exit_code));
        task
    };
    let first = |index| match index {
        3 | 40..=42 => task(index, start, State::Failed, 1),
        9 => task(index, start, State::Failed, 2),
        17 => task(index, start, State::Timeout, 0),
        5 => task(index, start, State::NodeFail, 0),
        _ => task(index, start, State::Completed, 0),
    };
    (0..207).map(first).chain([task(5, start + 700, State::Completed, 0)]).collect()
}

#[test]
fn job_sums_an_array_up_and_groups_its_failed_tasks_by_cause() {
    let (tasks, sandbox) = (sweep(0), Sandbox::new());
    sandbox.record(
        [100, 200, 600].iter().zip(&tasks).map(|(mib, task)| measured(task, "batch", "n1", 60, *mib)),
    );
    sandbox.record(tasks);
    let page = sandbox.stdout(&["job", "400"]);
    assert!(
        page.starts_with("Array 400  work\n207 tasks: 201 completed, 5 failed, 1 out of time.\n"),
        "{page}"
    );
    for part in [
        "least 00:10:00, median 00:10:00, most 01:00:00, of 01:00:00",
        "least 100M, median 200M, most 600M",
        "FAILED, 4 tasks: 3,40-42\n  400_3: It exited with code 1",
        "FAILED, 1 task: 9\n  400_9: It exited with code 2",
        "TIMEOUT, 1 task: 17\n  400_17: It reached its time limit",
        "  sbatch --array=3,9,17,40-42 OPTIONS '/home/wren/my sweep.sh' ARGUMENTS\n",
        "All 208 runs together",
        "`sledger jobs -j 400 | less` lists every task",
    ] {
        assert_contains(&page, part);
    }
    assert!(page.lines().count() < 30 && !page.contains("NODE_FAIL"), "{page}");
    assert_eq!(sandbox.rows(&["job", "400"]).len(), 208);
    for one_task in ["job 400_17", "job 418", "job 400 -s TIMEOUT"] {
        assert_contains(&sandbox.typed(one_task).succeeded().stdout, "Job 400_17 (id 418)");
    }
}

#[test]
fn job_sums_up_only_the_newest_array_with_an_id() {
    let sandbox = history();
    let newest = sandbox.typed("job 10").succeeded();
    assert_contains(&newest.stdout, "Array 10  later\n100 tasks: 100 pending.");
    assert_contains(&newest.stderr, "several jobs have had this id");
    let first = sandbox.typed("job 10 -u wren --cluster a -E 2025-01-01").succeeded();
    assert_contains(&first.stdout, "8 tasks: 2 completed, 1 failed, 5 cancelled.");
    assert_eq!(first.stderr, "");
}

#[test]
fn a_task_that_was_requeued_and_completed_has_not_failed_in_a_report_or_a_workflow() {
    let sandbox = history();
    sandbox.stdout(&["report", "-o", "page.html"]);
    let page = sandbox.read("page.html");
    let failed = page.split_once("The last jobs that failed").unwrap().1.split("</table>").next().unwrap();
    assert!(failed.contains("10_2") && !failed.contains("10_3"), "{failed}");

    let submitted = |task| {
        format!(
            "[Fri Mar  1 10:00:00 2024]\nrule fit:\n    jobid: {task}\n\nSubmitted job {task} with external jobid '10_{task}'.\n"
        )
    };
    sandbox.write("run.log", submitted(2) + &submitted(3));
    assert_eq!(
        pick(&sandbox.rows(&["snakemake", "run.log", "--by", "job"]), "job_id,state,failed"),
        json!([["10_2", "FAILED", true], ["10_3", "NODE_FAIL", false], ["10_3", "COMPLETED", false]])
    );
}

#[test]
fn failed_tasks_are_those_whose_last_run_failed() {
    let sandbox = Sandbox::with(sweep(0));
    let listed =
        |options: &str| sandbox.typed(&format!("job 400 --failed-tasks{options}")).succeeded().stdout;
    assert_eq!(listed(""), "3,9,17,40-42\n");
    assert_eq!(listed(" -s TIMEOUT,NODE_FAIL"), "17\n");
    let rows = sandbox.rows(&["job", "400", "--failed-tasks", "--where", "exit_code = 2"]);
    assert_eq!(pick(&rows, "job_id"), json!([["400_9"]]));

    let mut again = job("400_8", "wren", 9000 * HOUR, 60, "cpu=1");
    (again.id.raw, again.outcome.state) = (Some(400), Some(State::OutOfMemory));
    sandbox.record([again]);
    assert_eq!([listed(""), listed(" -E 2024-02-01")], ["8\n", "3,9,17,40-42\n"]);
}

#[test]
fn without_a_list_of_failed_tasks_there_is_a_word_that_sbatch_refuses() {
    let sandbox = history();
    for (options, word, status, message) in [
        ("10", "none", 1, "the array has not ended"),
        ("10 -u pike", "none", 1, "no task of array 10 has failed"),
        ("11", "error", 1, "is not one"),
        ("12", "error", 1, "no job 12"),
        ("10,11", "error", 2, "takes one array"),
        ("ten", "error", 2, "ten"),
        ("10 --store nowhere", "error", 1, "nowhere"),
    ] {
        let ran = sandbox.typed(&format!("job --failed-tasks {options}")).failed_with(status, message);
        assert_eq!(ran.stdout.trim(), word, "{options}");
    }
}

#[test]
fn the_line_that_resubmits_keeps_the_folder_the_options_and_the_arguments() {
    for (typed, again) in [
        ("sbatch -a 0-9%2 --mem=1G ./fit.sh -a x;y", "--mem=1G --array=3%2 ./fit.sh -a 'x;y'"),
        ("/usr/bin/sbatch --array=0-9 fit.sh", "--array=3 fit.sh"),
    ] {
        let mut task = job("7_3", "wren", 0, 60, "cpu=1");
        task.id.raw = Some(7);
        task.outcome.state = Some(sledger_record::State::Failed);
        task.request.work_dir = Some("/home/wren/my fits".into());
        task.request.script_path = Some("/home/wren/my fits/fit.sh".into());
        task.request.submit_line = Some(typed.into());
        let told = Sandbox::with([task]).typed("job 7").succeeded().stdout;
        assert_contains(&told, &format!("  cd '/home/wren/my fits' && sbatch {again}\n"));
    }
}

#[test]
fn a_waiting_array_says_why_it_waits_and_has_no_totals() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "dump",
        "JobID|User|State|Elapsed|AllocCPUS|Reason\n5_[1-9]|wren|PENDING|00:00:00|0|JobHeldUser\n",
    );
    let page = sandbox.stdout(&["job", "5", "--data", "dump"]);
    assert_contains(&page, "9 tasks: 9 pending. It is held, and its owner can release it");
    assert!(!page.contains("together"), "{page}");
}

#[test]
fn a_name_in_place_of_an_id_leads_to_the_search() {
    history().run(&["job", "my fit"]).failed_with(2, "run: sledger jobs --search 'my fit'");
}

#[test]
fn an_arrays_summary_names_the_error_file_and_a_rerun_of_its_failed_tasks() {
    let task = |id: &str, hour: i64, state| {
        let mut task = job(id, "wren", hour * HOUR, 60, "cpu=1");
        (task.request.stdout_path, task.request.stderr_path) =
            (Some("/w/%A_%a.out".into()), Some("/w/%A_%a.err".into()));
        task.outcome.state = Some(state);
        task
    };
    let sandbox = Sandbox::with([task("7_1", 1, State::Completed), task("7_2", 1, State::Failed)]);
    assert_contains(&sandbox.stdout(&["job", "7"]), "  Its output: /w/7_2.out\n  Its errors: /w/7_2.err\n");
    sandbox.record([task("8_2", 2, State::Completed)]);
    assert_contains(&sandbox.stdout(&["job", "7"]), "submitted again as array 8, with 1 task: 1 completed.");
    sandbox.record([task("9_1", 3, State::Completed), task("9_2", 3, State::Completed)]);
    assert!(!sandbox.stdout(&["job", "7"]).contains("submitted again"), "the whole array is a new run");
}
