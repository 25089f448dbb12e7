//! What the commands that write files replace, and what they do not.

use std::{
    fs::{self, File},
    os::unix::fs::symlink,
};

use sledger_record::{Record, Series, State, Timeline};

use crate::{advise::run, support::*};

const DUMP: &str = "in/history.psv";
const DARSHAN: &str = "peak_lab_ior_n4.posix";

/// A store whose jobs 1 to 3 every command can report, a dump, and each engine's log of those jobs.
fn with_inputs() -> Sandbox {
    let mut records: Vec<_> = (1..=3).flat_map(|id| run(id, "sim", State::Completed, HOUR, 100)).collect();
    for record in &mut records {
        if let Record::Node(node) = record {
            let cpu = Some(Series::new(60_000, &[1_000_000; 60]));
            node.timeline = Some(Timeline { cpu, ..Timeline::default() });
        }
    }
    let sandbox = Sandbox::with(records);
    sandbox.write(DUMP, fs::read(sample("manual/history.psv")).unwrap());
    let totals = "total_POSIX_OPENS: 1\ntotal_POSIX_WRITES: 10\ntotal_POSIX_BYTES_READ: 0\ntotal_POSIX_BYTES_WRITTEN: 1000\n";
    sandbox.write(DARSHAN, format!("# darshan log version: 3.21\n# nprocs: 4\n# run time: 10\n{totals}"));
    let log = |line: fn(u32) -> String| (1..=3).map(line).collect::<String>();
    sandbox.write(
        "run.log",
        log(|id| format!("Job {id} has been submitted with SLURM jobid {id} (log: rule_sim/{id}.log).\n")),
    );
    sandbox.write("nf.log", log(|id| format!("[SLURM] submitted process SIM > jobId: {id}; workDir: /w\n")));
    sandbox
}

#[track_caller]
fn assert_kept(sandbox: &Sandbox, line: &str, kept: &str, message: &str) {
    let before = fs::read(sandbox.path(kept)).unwrap();
    let ran = sandbox.typed(line);
    assert!(ran.code == Some(1) && ran.stderr.contains(message), "{line}: {ran:?}");
    assert!(fs::read(sandbox.path(kept)).unwrap() == before, "{line}");
}

#[test]
fn no_command_replaces_its_input_or_a_link_to_it() {
    for (line, input, output) in [
        ("advise run.log -o out --force", "run.log", "out/config.yaml"),
        ("advise nf.log -o out.config --force", "nf.log", "out.config"),
        ("snakemake run.log --plot out.png", "run.log", "out.png"),
        ("nextflow nf.log --plot out.png", "nf.log", "out.png"),
        ("roofline -p . -o out.png", DARSHAN, "out.png"),
        ("report run.log -o out.html", "run.log", "out.html"),
        ("report --data in -o out.html", DUMP, "out.html"),
        ("batsim --data in -o out.json", DUMP, "out.json"),
        ("batsim --data in -o other.json --platform out.xml", DUMP, "out.xml"),
        ("stats --data in -r -o out", DUMP, "out/completed_job_statistics.csv"),
        ("export --data in --to swf -o out.swf", DUMP, "out.swf"),
        ("export --data in --to sacct -o out.psv", DUMP, "out.psv"),
    ] {
        for link in [symlink, fs::hard_link] {
            let sandbox = with_inputs();
            fs::create_dir(sandbox.path("out")).unwrap();
            link(sandbox.path(input), sandbox.path(output)).unwrap();
            assert_kept(&sandbox, line, output, "one of this command's inputs");
        }
    }
}

#[test]
fn an_input_is_known_by_any_spelling_and_on_standard_input() {
    let sandbox = with_inputs();
    symlink("in", sandbox.path("alias")).unwrap();
    for output in [DUMP, "./in//history.psv", "alias/history.psv", "new/../in/history.psv"] {
        assert_kept(&sandbox, &format!("report --data in -o {output}"), DUMP, "inputs");
    }
    let mut piped = sandbox.command(&["report", "--data", "-", "-o", DUMP]);
    let ran = Ran::from(piped.stdin(File::open(sandbox.path(DUMP)).unwrap()).output().unwrap());
    ran.failed_with(1, "inputs");

    sandbox.typed("export --data in --to swf -o trace.swf").succeeded();
    assert_kept(&sandbox, "batsim trace.swf -o trace.swf", "trace.swf", "inputs");
}

fn first_file_in(path: &str) -> String {
    if fs::metadata(path).unwrap().is_file() { path.into() } else { first_file_in(&files_in(path)[0]) }
}

#[test]
fn every_command_replaces_its_own_output_but_not_the_store() {
    for line in [
        "advise run.log -o out",
        "advise nf.log -o out",
        "snakemake run.log --plot out/a.png",
        "nextflow nf.log --plot out/a.svg",
        "report -o out/a.html",
        "batsim -o out/a.json",
        "batsim out",
        "roofline peak_lab_ior_n4.posix -o out/a.svg",
        "stats -r -o out",
        "export --to swf -o out/a.swf",
        "export --to sacct -o out/a.psv",
        "export --to parquet -o out",
        "job 1 --plot out/a.svg",
        "man-pages out",
    ] {
        let sandbox = with_inputs();
        sandbox.typed("jobs").succeeded();
        sandbox.typed(line).succeeded();
        sandbox.typed(line).succeeded();
        let output = first_file_in(sandbox.path("out").to_str().unwrap());
        fs::remove_file(&output).unwrap();
        symlink(sandbox.path("store/ledger.db"), &output).unwrap();
        sandbox.typed(line).failed_with(1, "belongs to a store");
        assert_eq!(sandbox.rows(&["jobs"]).len(), 3, "{line}");
    }
}

#[test]
fn a_store_is_kept_even_when_it_is_not_the_source() {
    let sandbox = with_inputs();
    assert_kept(&sandbox, "report --data in -o store/inbox/jobs.open", "store/inbox/jobs.open", "a store");
    sandbox.typed("jobs").succeeded();
    assert_kept(&sandbox, "report --data in -o store/ledger.db", "store/ledger.db", "a store");
    sandbox.typed("report -o store/ledger.db-wal").failed_with(1, "a store");
    sandbox.typed("report -o store/page.html").succeeded();
}

#[test]
fn a_profile_is_replaced_only_while_it_is_ours_or_by_force() {
    for (log, file) in [
        ("run.log", "out/config.yaml"),
        ("run.log", "out/profile.v9+.yaml"),
        ("nf.log", "out/sledger.config"),
    ] {
        let (sandbox, line) = (with_inputs(), format!("advise {log} -o out"));
        sandbox.write(file, "jobs: 5\n");
        assert_kept(&sandbox, &line, file, "--force");
        assert_kept(&sandbox, &format!("report -o {file}"), file, "a profile or configuration");
        sandbox.typed(&format!("{line} --force")).succeeded();
        let ours = sandbox.read(file);
        sandbox.typed(&format!("{line} --min-runs 4")).succeeded();
        assert_ne!(sandbox.read(file), ours);
        for edited in [format!("{ours}jobs: 5\n"), ours.replacen("3 jobs", "4 jobs", 1)] {
            sandbox.write(file, edited);
            assert_kept(&sandbox, &line, file, "edited since");
        }
    }
}

#[test]
fn no_command_replaces_a_workflows_source() {
    let sandbox = with_inputs();
    for file in ["Snakefile", "rules/align.smk", "main.nf"] {
        sandbox.write(file, "# months of work\n");
        for command in ["report run.log", "batsim", "advise nf.log --force"] {
            assert_kept(&sandbox, &format!("{command} -o {file}"), file, "a workflow's source");
        }
    }
}

#[test]
fn the_platform_does_not_replace_the_workload() {
    let sandbox = with_inputs();
    sandbox.typed("batsim -o out.json --platform in/../out.json").failed_with(2, "the same file");
    assert!(!sandbox.path("out.json").exists());
}
