//! `sledger advise` and `sledger waste`

use serde_json::json;
use sledger_record::{Layout, Record, Seconds, State, TimeLimit};

use crate::{import::XDMOD_COLUMNS, support::*};

const MIB: u64 = 1 << 20;

/// A run on the given day that held 8 CPUs, 16G and 10 hours, and kept one and a half CPUs busy.
pub fn run(day: i64, name: &str, state: State, elapsed: i64, peak_mib: u64) -> [Record; 2] {
    let mut job = job(&day.to_string(), "wren", day * 24 * HOUR, elapsed, "cpu=8,mem=16G,node=1");
    (job.request.name, job.outcome.state) = (Some(name.into()), Some(state));
    job.request.time_limit = Some(TimeLimit::Limited(Seconds(36_000)));
    job.request.layout = one_task(8);
    [measured(&job, "batch", "n1", elapsed.unsigned_abs() * 3 / 2, peak_mib).into(), job.into()]
}

pub fn one_task(cpus: u32) -> Option<Box<Layout>> {
    Some(Layout { tasks: Some(1), cpus_per_task: Some(cpus), ..Layout::default() }.into())
}

fn completed(days: std::ops::RangeInclusive<i64>, name: &str, elapsed: i64, peak_mib: u64) -> Vec<Record> {
    days.flat_map(|day| run(day, &format!("{name}_{day}"), State::Completed, elapsed, peak_mib)).collect()
}

#[test]
fn advice_has_a_margin_its_evidence_and_its_saving() {
    let sandbox =
        Sandbox::with([completed(1..=6, "sim", HOUR, 2048), completed(7..=8, "new", HOUR, 100)].concat());
    // 1.25 × 2G; two CPUs; 1.25 × (the hour, and 1.5 CPU hours on two CPUs), up to the half hour.
    let fields = "name,runs,mem_bytes,time_limit_s,cpus,saved_mem_gib_hours,saved_cpu_hours";
    assert_eq!(
        pick(&sandbox.rows(&["advise"]), fields),
        json!([["new", 2, null, null, null, null, null], ["sim", 6, 2560 * MIB, 9000, 2, 81, 36],])
    );
    let text = sandbox.stdout(&["advise"]);
    assert_contains(&text, "#SBATCH --mem=2560M          # peak 2G of 16G in 6 runs; saves 81.0 GiB hours\n");
    assert_contains(&text, "# Time: too few runs to say: 2 of 3\n");
}

#[test]
fn advice_goes_up_after_a_shortage_and_follows_recent_runs() {
    let mut records =
        [completed(1..=5, "grows", HOUR, 2048), completed(11..=30, "shrank", 8 * HOUR, 9000)].concat();
    records.extend(completed(31..=50, "shrank", 60, 400));
    records.extend(run(6, "grows", State::OutOfMemory, 60, 3000).into_iter().chain(run(
        7,
        "grows",
        State::Timeout,
        36_000,
        1,
    )));
    let rows = Sandbox::with(records).rows(&["advise"]);
    assert_eq!(
        pick(&rows, "name,mem_bytes,time_limit_s"),
        json!([["grows", 32_768 * MIB, 72_000], ["shrank", 500 * MIB, 900]])
    );
}

#[test]
fn advice_is_never_zero_which_slurm_takes_for_no_limit() {
    let sandbox = Sandbox::new();
    let rows = (1..=5).map(|id| format!("{id}|blink|COMPLETED|2024-01-01T00:00:00|00:00:00\n"));
    sandbox.write("dump", format!("JobID|JobName|State|Start|Elapsed\n{}", rows.collect::<String>()));
    assert_eq!(pick(&sandbox.rows(&["advise", "--data", "dump"]), "time_limit_s"), json!([[600]]));
}

#[test]
fn fewer_cpus_cost_a_job_neither_its_memory_nor_its_time() {
    let sandbox = Sandbox::new();
    let rows = (1..=6).map(|id| {
        let (name, time) = if id > 3 { ("long", "1-06:00:00") } else { ("short", "01:00:00") };
        format!("{id}|{name}|COMPLETED|{time}|{time}|2-00:00:00|8|1|1000Mc\n")
    });
    let header = "JobID|JobName|State|Elapsed|TotalCPU|Timelimit|AllocCPUS|NNodes|ReqMem";
    sandbox.write("dump", format!("{header}\n{}", rows.collect::<String>()));
    // On one CPU, 30 hours may become 75, which is more than the partition is known to allow.
    assert_eq!(
        pick(&sandbox.rows(&["advise", "--data", "dump"]), "name,cpus,time_limit_s"),
        json!([["long", 8, 48 * HOUR], ["short", 1, 3 * HOUR]])
    );
    let text = sandbox.stdout(&["advise", "--data", "dump", "--name", "short"]);
    // sacct does not tell how many tasks share them.
    assert_contains(&text, "# CPUs: 1 in all would do");
    assert!(!text.contains("--cpus-per-task") && !text.contains("--mem="), "{text}");
}

#[test]
fn a_peak_that_may_be_page_cache_gives_no_memory_advice() {
    let sandbox = Sandbox::new();
    let rows = (1..=5).map(|id| {
        format!("{id}|copy|COMPLETED|01:00:00|8G|1|\n{id}.batch|batch|COMPLETED|01:00:00||1|8386560K\n")
    });
    sandbox.write(
        "dump",
        format!("JobID|JobName|State|Elapsed|ReqMem|NNodes|MaxRSS\n{}", rows.collect::<String>()),
    );
    assert_eq!(
        pick(&sandbox.rows(&["advise", "--data", "dump"]), "mem_bytes,time_limit_s"),
        json!([[null, 10 * HOUR]])
    );
    assert_contains(&sandbox.stdout(&["advise", "--data", "dump"]), "may be page cache");
}

#[test]
fn a_backtest_knows_only_the_runs_that_had_ended() {
    // The fourth run is advised 3 hours and takes 9; the fifth, advised from four, gets its whole request.
    let mut records = completed(1..=3, "sim", HOUR, 2048);
    records.extend([completed(4..=4, "sim", 9 * HOUR - 1, 2048), completed(5..=5, "sim", 60, 2048)].concat());
    // Each of these is still running when the last is submitted.
    records.extend(completed(11..=16, "long", 200 * HOUR, 100));
    let scores = Sandbox::with(records).rows(&["advise", "--backtest"]);
    assert_eq!(
        pick(&scores, "resource,jobs_advised,would_fail_fraction"),
        json!([["time", 2, 0.5], ["memory", 2, 0]])
    );
    assert_close(&scores[1]["saved_fraction"], 1.0 - (3.0 + 2.75) / 32.0, 1e-12);
}

#[test]
fn limits_that_are_chosen_for_each_run_are_left_to_their_owner() {
    let limited = |day: i64| {
        let [batch, Record::Job(mut job)] = run(day, "sim", State::Completed, 600, 100) else { panic!() };
        job.request.time_limit = Some(TimeLimit::Limited(Seconds([7200, 36_000][day as usize % 2])));
        [batch, job.into()]
    };
    let rows = Sandbox::with((1..=7).flat_map(limited)).rows(&["advise"]);
    assert_eq!(pick(&rows, "time_limit_s"), json!([[null]]));
}

/// Only NASA's names the programs. In the others each user's jobs get one name, which is as hard as a history can be.
#[test]
#[ignore = "needs SLEDGER_CORPUS: scripts/test corpus"]
fn time_advice_on_public_histories_asks_for_no_more_and_loses_few_hours() {
    let sandbox = Sandbox::new();
    let mut scores = Vec::new();
    for trace in [
        "KTH-SP2.swf",
        "hpc2n-excerpt.swf",
        "wagap-2013.swf.gz",
        "LCG.swf.gz",
        "NASA-iPSC-1993-3.1-cln.swf.gz",
    ] {
        let text = sledger_site::input::open_text(corpus(&format!("swf/{trace}")).as_ref()).unwrap();
        let row = |line: String| {
            let cells = Option::<Vec<i64>>::from_iter(
                line.split_whitespace().take(14).map(|it| Some(it.parse::<f64>().ok()? as i64)),
            );
            let [id, submit, wait, elapsed @ 0..=i64::MAX, cpus, _, _, _, limit, _, status, user, _, program] =
                cells?[..]
            else {
                return None;
            };
            let (submit, state) =
                (1_000_000_000 + submit, if status.abs() == 1 { "COMPLETED" } else { "FAILED" });
            let limit = if limit > 0 { ((limit + 59) / 60).to_string() } else { String::new() };
            Some(format!(
                "{}|u{user}|p{program}x|{state}|{submit}|{}|{elapsed}|{limit}|{}\n",
                id + 1,
                submit + wait.max(0),
                cpus.max(1)
            ))
        };
        let rows = String::from_iter(
            std::io::BufRead::lines(text).filter_map(|line| row(line.unwrap())).take(40_000),
        );
        sandbox.write(
            "dump",
            format!("JobID|User|JobName|State|Submit|Start|ElapsedRaw|TimelimitRaw|AllocCPUS\n{rows}"),
        );
        scores.push((trace, sandbox.rows(&["advise", "--backtest", "--data", "dump"]).remove(0)));
    }
    let dump = corpus("sacct/xdmod-pozidriv.txt.gz");
    scores.push((
        "pozidriv",
        sandbox.rows(&["advise", "--backtest", "--data", &dump, "--columns", XDMOD_COLUMNS]).remove(0),
    ));
    scores.iter().for_each(|(history, time)| println!("{history}: {time}"));
    for (history, time) in &scores {
        let [saved, lost] = ["saved_fraction", "lost_hours_fraction"].map(|field| time[field].as_f64());
        assert!(saved.is_none_or(|saved| saved >= 0.0) && lost.unwrap() <= 0.01, "{history}: {time}");
    }
    assert!(scores[5].1["saved_fraction"].as_f64() > Some(0.1));
}

#[test]
#[ignore = "needs PyYAML: scripts/test tools"]
fn names_stay_text_in_what_is_pasted_or_loaded() {
    let name = "x\n#SBATCH --exclusive\x1b[2J\": [";
    let sandbox = Sandbox::with((1..=6).flat_map(|day| run(day, name, State::Completed, HOUR, 2048)));
    let text = sandbox.stdout(&["advise"]);
    assert!(
        text.lines().all(|line| line.starts_with('#'))
            && !text.contains("\n#SBATCH --ex")
            && !text.contains('\x1b')
    );

    let submitted = |id: u32, rule| {
        format!("Job {id} has been submitted with SLURM jobid {id} (log: a/rule_{rule}/{id}.log).\n")
    };
    sandbox.write(
        "run.log",
        (1..=6).map(|id| submitted(id, if id > 3 { "a\"b:c" } else { "sort" })).collect::<String>(),
    );
    sandbox.typed("advise run.log -o profile").succeeded();
    let load = "import json, sys, yaml; print(json.dumps(yaml.safe_load(open(sys.argv[1]))))";
    let expected =
        json!({"retries": 1, "set-resources": ["sort:runtime=180 if attempt == 1 else 600 * (attempt - 1)"]});
    assert_eq!(python(load, &[sandbox.path("profile/config.yaml").to_str().unwrap()]), expected);

    let submitted =
        |id, process| format!("[SLURM] submitted process {process} (s{id}) > jobId: {id}; workDir: /w\n");
    sandbox.write(
        "nf.log",
        (1..=6).map(|id| submitted(id, if id > 3 { "x'}" } else { "QC:TRIM" })).collect::<String>(),
    );
    let config = sandbox.stdout(&["advise", "nf.log"]);
    assert_contains(&config, "withName: 'QC:TRIM' {\n        memory = { task.attempt == 1 ? 3072.MB : ");
    assert_eq!(config.matches("withName").count(), 1);
}

#[test]
fn waste_counts_unused_and_lost_hours_and_knows_nothing_of_the_unmeasured() {
    let sandbox = Sandbox::with(
        [run(1, "a", State::Completed, HOUR, 4096), run(2, "b", State::Failed, 2 * HOUR, 8192)].concat(),
    );
    sandbox.record([job("3", "pike", 0, HOUR, "cpu=64")]);
    let fields = "user,jobs,unused_cpu_hours,unused_mem_gib_hours,failed_jobs,failed_cpu_hours";
    assert_eq!(
        pick(&sandbox.rows(&["waste"]), fields),
        json!([["wren", 2, 19.5, 28, 1, 16], ["pike", 1, null, null, 0, 0]])
    );
    assert_eq!(
        pick(&sandbox.rows(&["waste", "--by", "name", "--sort", "memory"]), "name"),
        json!([["b"], ["a"], ["work"]])
    );
}

#[test]
fn runs_that_are_too_short_for_sacct_are_named_as_the_cause() {
    let sandbox = Sandbox::new();
    let row = |id| format!("{id}|sim|wren|COMPLETED|1704067200|1704067200|1704067206|6|4|1G|00:01|10M\n");
    let header = "JobID|JobName|User|State|Submit|Start|End|ElapsedRaw|AllocCPUS|ReqMem|TotalCPU|MaxRSS\n";
    sandbox.write("dump", format!("{header}{}", (1..=3).map(row).collect::<String>()));
    let advice = sandbox.stdout(&["advise", "--data", "dump"]);
    assert_contains(&advice, "Memory: unknown, since sacct cannot measure runs under 30 s");
    assert_contains(&advice, "CPUs: unknown, since sacct cannot measure runs under 10 s");
}

/// One run a day. Those on `beta` need 12G, and the later ones on `alpha` 1G.
fn on_two_clusters() -> Sandbox {
    let on = |(day, cluster, peak_mib): (i64, &str, u64)| {
        run(day, "cfd.sh", State::Completed, HOUR, peak_mib).map(|mut record| {
            match &mut record {
                Record::Job(job) => job.association.cluster = Some(cluster.into()),
                Record::Node(node) => node.cluster = Some(cluster.into()),
                Record::Io(_) => {}
            }
            record
        })
    };
    let runs = (1..=31).map(|day| if day <= 6 { (day, "beta", 12 << 10) } else { (day, "alpha", 1 << 10) });
    Sandbox::with(runs.flat_map(on))
}

#[test]
fn each_cluster_has_its_own_advice_and_a_script_gets_what_fits_wherever_it_may_go() {
    let sandbox = on_two_clusters();
    let is_for_beta = |row: &serde_json::Value| row["mem_bytes"].as_u64().unwrap() > 12 << 30;
    let rows = sandbox.rows(&["advise"]);
    assert_eq!(pick(&rows, "cluster,runs"), json!([["alpha", 20], ["beta", 6]]));
    assert_eq!(Vec::from_iter(rows.iter().map(is_for_beta)), [false, true]);
    assert_contains(&sandbox.stdout(&["advise"]), "# Job cfd.sh on beta of wren");
    for (option, may_go_to_beta) in
        [("-M beta", true), ("-M alpha", false), ("-M alpha,beta", true), ("", true)]
    {
        sandbox.write("cfd.sh", format!("#!/bin/sh\n#SBATCH --mem=16G -c8 -t600 {option}\nsolve\n"));
        assert_eq!(
            is_for_beta(&sandbox.rows(&["advise", "cfd.sh", "-u", "wren"])[0]),
            may_go_to_beta,
            "{option}"
        );
    }
}

#[test]
fn a_period_chooses_the_jobs_and_hides_none_of_their_earlier_runs() {
    let records = [
        completed(1..=1, "pipe", HOUR, 12 << 10),
        completed(41..=45, "pipe", HOUR, 1 << 10),
        completed(2..=9, "old", HOUR, 1 << 10),
    ];
    let sandbox = Sandbox::with(records.concat());
    let rows = sandbox.rows(&["advise", "-S", "2024-02-01"]);
    assert_eq!(pick(&rows, "name,runs"), json!([["pipe", 6]]));
    assert!(rows[0]["mem_bytes"].as_u64() > Some(12 << 30), "{rows:?}");
    for (filter, may_hide) in [
        ("-s CD", true),
        ("--where peak_mem_bytes<2G", true),
        ("--where submit>'2024-02-01'", true),
        ("--name pipe* -S 2024-02-01", false),
    ] {
        let said = sandbox.typed(&format!("advise {filter}")).succeeded().stderr;
        assert_eq!(said.contains("the advice is too low"), may_hide, "{filter}: {said}");
    }
}

#[test]
fn waste_says_if_many_hours_were_not_measured() {
    let sandbox = Sandbox::with(completed(1..=6, "sim", HOUR, 2048));
    assert_eq!(sandbox.typed("waste").succeeded().stderr, "");
    sandbox.record([job("99", "pike", 0, 6 * HOUR, "cpu=8")]);
    assert_contains(&sandbox.typed("waste").stderr, "unknown for 50% of the CPU hours");
}

#[test]
fn waste_ranks_users_by_their_pruned_runs_too() {
    let sandbox = Sandbox::with(completed(1..=6, "sim", HOUR, 2048));
    let of_users = || Vec::from_iter(sandbox.stdout(&["waste"]).lines().take(2).map(String::from));
    let before = of_users();
    for day in ["2024-01-05", "2024-02-01"] {
        sandbox.stdout(&["prune", "--before", day, "--yes"]);
        assert_eq!(of_users(), before);
    }
}
