//! Advice on scripts, where it is used: sbatch runs each changed script, and shows the note.

use serde_json::Value;

use crate::{
    advice::{has_doubtful_peak, served, write},
    harness::Slurm,
    loads::settle,
};

/// node2 has two threads a core.
const SHAPES: [&str; 3] = [
    "NodeName=node2 NodeAddr=127.0.0.1 Port=17002 Sockets=1 CoresPerSocket=8 ThreadsPerCore=2 RealMemory=32000 Gres=gpu:v100:2",
    "PartitionName=threads Nodes=node2 MaxTime=2-00:00:00",
    "PartitionName=whole Nodes=node1 OverSubscribe=EXCLUSIVE",
];

/// Each with its options, its command, and the CPUs that it should get once it is changed.
const SCRIPTS: [(&str, &str, &str, u64); 8] = [
    ("per-cpu", "-w node1 -c 4 --mem-per-cpu=1000", "load hold 300 2", 2),
    ("per-gpu", "-w node1 --gres=gpu:1 --mem-per-gpu=4G", "load hold 300 2", 1),
    ("tasks", "-w node1 -N1 -n8 --mem-per-cpu=500", "srun load hold 40 2", 8),
    ("hybrid", "-w node1 -N1 -n2 -c4 --mem=4G", "srun load hold 150 2", 4),
    ("one-thread", "-p threads --mem-per-cpu=2G", "load hold 300 2", 2),
    ("threads", "-p threads -c8 --mem-per-cpu=500", "load hold 300 2", 2),
    ("whole", "-p whole -c2 --mem-per-cpu=100", "load hold 300 2", 16),
    ("array", "-p threads --array=1-2 --mem=4G", "load hold 300 2", 2),
];

on_each_slurm!(each_changed_script_succeeds_and_holds_no_more, sbatch_shows_the_note_only_to_a_person);

fn each_changed_script_succeeds_and_holds_no_more(slurm: Slurm) {
    let cluster = served(slurm, &SHAPES.map(|line| ["--conf", line]).concat());
    for (name, options, command, _) in SCRIPTS {
        write(
            &cluster,
            &format!("{name}.sh"),
            &format!("\n#!/bin/bash\n#SBATCH -t 10:00:00 {options}\n{command}\n"),
        );
    }
    cluster.run_as("alice", "for script in *.sh; do for run in 1 2 3; do sbatch $script; done; done");
    settle(&cluster);
    let before = cluster.report("jobs");
    // The lines that `advise` prints for pasting go below the script's own.
    let advise = "mkdir pasted; for script in *.sh; do sledger advise $script -o new/$script
        { head -n2 $script; sledger advise --name $script; tail -n1 $script; } >pasted/$script; done";
    println!(
        "{}",
        cluster.run_as("alice", &format!("{advise}; for script in new/* pasted/*; do sbatch $script; done"))
    );
    settle(&cluster);

    let all = cluster.report("jobs");
    for (name, .., cpus) in SCRIPTS {
        let is_named = |job: &&Value| job["name"] == format!("{name}.sh");
        let (was, after) = (
            before.iter().find(is_named).unwrap(),
            Vec::from_iter(all[before.len()..].iter().filter(is_named)),
        );
        assert!(after.len() >= 2, "{name} in {all:#?}");
        let is_doubtful = before.iter().filter(is_named).any(has_doubtful_peak);
        for job in after {
            let figure = |job: &Value, field: &str| job[field].as_u64().unwrap();
            let shrinks_by = if name == "whole" || is_doubtful { 1 } else { 2 };
            assert!(
                job["state"] == "COMPLETED"
                    && figure(job, "cpus") == cpus
                    && (figure(job, "peak_mem_bytes")..=figure(was, "mem_bytes") / shrinks_by)
                        .contains(&figure(job, "mem_bytes"))
                    && figure(job, "time_limit_s") <= 1800
                    && job["gpus"] == was["gpus"],
                "{was:#}\nbecame\n{job:#}"
            );
        }
    }
}

fn sbatch_shows_the_note_only_to_a_person(slurm: Slurm) {
    let cluster = served(slurm, &[]);
    write(&cluster, "job.sh", "\n#!/bin/bash\n#SBATCH --mem=20G -t 20 -A vision\nload hold 100 2\n");
    cluster.run_as("alice", "for run in 1 2 3; do sbatch --mem=8G job.sh; done");
    settle(&cluster);
    // A debug build on a busy machine needs longer than a site's.
    let filter = include_str!("../../packaging/cli_filter.lua").replace("LONGEST_S = 0.15", "LONGEST_S = 5");
    cluster.run(&format!("cat >/srv/etc/cli_filter.lua <<'END'\n{filter}END"));
    cluster.run("echo CliFilterPlugins=lua >>/srv/etc/slurm.conf");
    // What an interactive shell on a terminal shows.
    let typed = |line: &str| {
        cluster
            .run_as("alice", &format!("script -qec \"bash --norc -ic '{line}; true'\" /dev/null </dev/null"))
    };

    let shown = typed("sbatch -H job.sh >out");
    assert!(
        shown.contains("sledger: 3 completed runs of job.sh used at most ")
            && shown.contains("See: sledger advise job.sh"),
        "{shown}"
    );
    assert_eq!(cluster.run_as("alice", "cat out; squeue -h -o %m"), "Submitted batch job 4\n20G");
    assert!(typed("sbatch -H --mem=0 job.sh").contains(" of memory"));
    write(&cluster, "submit", "\n#!/bin/bash\nsbatch -H job.sh\ntrue\n");
    for quiet in [
        "sbatch -H --mem=300M job.sh",
        "sbatch -H --parsable job.sh",
        "bash submit",
        "sbatch -H --wrap true",
        "srun true",
    ] {
        assert!(!typed(quiet).contains("sledger"), "{quiet}");
    }
    assert!(!cluster.run_as("alice", "sbatch -H job.sh 2>&1").contains("sledger"));
    write(&cluster, "odd.sh", "\n#!/bin/bash\n#SBATCH -H -J \"a';touch ran;'$(touch ran)\"\ntrue\n");
    assert!(typed("sbatch odd.sh").contains("Submitted"));
    cluster.run_as("alice", "test ! -e ran");

    let settings = "[billing]\ncurrency = 'EUR'\n[[billing.rates]]\nfrom = 2020-01-01\ncpu_hour = 1\n[accounts.vision]\nbudget = 5";
    cluster.run(&format!("cat >>/srv/etc/sledger.toml <<'END'\n{settings}\nEND"));
    let shown = typed("sbatch -H -c4 -t 2:00:00 job.sh");
    assert!(shown.contains("this job can cost 8.00 EUR, and the budget of vision has "), "{shown}");

    cluster.run("kill -STOP $(pgrep -f '^sledger serve')");
    let shown = typed("sbatch -H job.sh");
    assert!(shown.starts_with("Submitted") && !shown.contains("sledger"), "{shown}");
}
