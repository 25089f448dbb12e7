//! `sledger snakemake --compare` and `sledger nextflow --compare`

use serde_json::json;
use sledger_record::{Record, State};

use crate::support::*;

const OLD: &str = "0a6f2c1e-5b7d-4e0a-9c3b-1d2e3f4a5b6c";
const NEW: &str = "9b8c7d6e-1a2b-4c3d-8e9f-0a1b2c3d4e5f";
const GIB: i64 = 1 << 30;

/// Run, Slurm's id, rule, CPUs, GiB asked, hours, CPU hours used and peak GiB.
type Load = (&'static str, u32, &'static str, u32, u32, i64, u64, u64);

/// Job 2 fails.
const JOBS: [Load; 5] = [
    (OLD, 1, "align", 8, 16, 2, 4, 3),
    (OLD, 2, "align", 8, 16, 1, 2, 2),
    (OLD, 3, "index", 1, 1, 1, 1, 1),
    (NEW, 11, "align", 2, 4, 3, 5, 3),
    (NEW, 12, "plot", 1, 2, 1, 1, 1),
];

/// With `old.log` and `new.log` as Snakemake writes them, and `old.txt` and `new.txt` as Nextflow's traces.
fn two_runs() -> Sandbox {
    let sandbox = Sandbox::with(JOBS.iter().flat_map(|&(run, id, rule, cpus, asked, hours, used, peak)| {
        let mut job =
            job(&id.to_string(), "wren", 0, hours * HOUR, &format!("cpu={cpus},mem={asked}G,node=1"));
        (job.request.name, job.request.comment) = (Some(run.into()), Some(format!("rule_{rule}").into()));
        job.outcome.state = Some(if id == 2 { State::Failed } else { State::Completed });
        [Record::from(measured(&job, "batch", "n1", used * 3600, peak * 1024)), job.into()]
    }));
    for (name, run) in [("old", OLD), ("new", NEW)] {
        let (mut log, mut trace) = (String::new(), "task_id\tnative_id\tname\tstatus\n".to_owned());
        for (_, id, rule, ..) in JOBS.iter().filter(|job| job.0 == run) {
            log +=
                &format!("rule {rule}:\n    jobid: {id}\n\nSubmitted job {id} with external jobid '{id}'.\n");
            trace += &format!("{id}\t{id}\t{rule} ({id})\tCOMPLETED\n");
        }
        sandbox.write(&format!("{name}.log"), log);
        sandbox.write(&format!("{name}.txt"), trace);
    }
    sandbox
}

#[test]
fn each_rule_has_both_runs_figures_and_the_change() {
    let sandbox = two_runs();
    for command in [
        &["snakemake", "new.log", "--compare", "old.log"][..],
        &["snakemake", "new.log", "--compare", OLD],
        &["snakemake", "--run", NEW, "--compare", OLD],
        &["nextflow", "new.txt", "--compare", "old.txt"],
    ] {
        let rules = sandbox.rows(command);
        assert_eq!(
            pick(&rules, "rule,only_in,jobs,other_jobs,change_jobs"),
            json!([
                ["align", null, 1, 2, -1],
                ["plot", "this", 1, null, null],
                ["index", "other", null, 1, null]
            ]),
            "{command:?}"
        );
        for (figure, this, other) in [
            ("failed", 0, 1),
            ("cpu_hours", 6, 24),
            ("cpu_used_hours", 5, 6),
            ("median_elapsed_s", 3 * HOUR, 3 * HOUR / 2),
            ("max_elapsed_s", 3 * HOUR, 2 * HOUR),
            ("max_peak_mem_bytes", 3 * GIB, 3 * GIB),
            ("max_mem_bytes", 4 * GIB, 16 * GIB),
        ] {
            let found = pick(&rules[..1], &format!("{figure},other_{figure},change_{figure}"));
            assert_eq!(found, json!([[this, other, this - other]]), "{command:?}: {figure}");
        }
    }
    let whole = sandbox.rows(&["snakemake", "new.log", "--compare", "old.log", "--by", "run"]);
    assert_eq!(pick(&whole, "cpu_hours,other_cpu_hours,change_cpu_hours"), json!([[7, 25, -18]]));
}

#[test]
fn every_format_shows_the_comparison() {
    let sandbox = two_runs();
    let shown =
        |format| sandbox.stdout(&["snakemake", "new.log", "--compare", "old.log", "--format", format]);
    let table = Vec::from_iter(shown("table").split_whitespace().map(str::to_owned)).join(" ");
    for part in
        ["change -1 -1 -75% -17% +100% +50% 0 -75%", "plot only this 1 0", "this new.log other old.log"]
    {
        assert_contains(&table, part);
    }
    assert_contains(&shown("csv"), "\nalign,,1,2,-1,0,1,-1,");
    assert_contains(&shown("tsv"), "\nindex\tother\t\t1\t\t");
    assert_contains(&shown("markdown"), "| plot | this |");
    sandbox.typed("snakemake new.log --compare old.log --format ccbr").failed_with(2, "takes no --compare");
    sandbox.typed("snakemake new.log --compare olf.log").failed_with(1, "cannot read olf.log");
}

#[test]
fn a_job_without_a_record_is_no_saving() {
    let sandbox = two_runs();
    let lost = "rule align:\n    jobid: 13\n\nSubmitted job 13 with external jobid '13'.\n";
    sandbox.write("new.log", sandbox.read("new.log") + lost);
    let rules = sandbox.rows(&["snakemake", "new.log", "--compare", "old.log"]);
    assert_eq!(pick(&rules[..1], "unknown,change_jobs,cpu_hours,change_cpu_hours"), json!([[1, 0, 6, null]]));
}
