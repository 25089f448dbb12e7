//! Whatever goes wrong in the node plugin, jobs run undisturbed, and slurmd's log says why, briefly.

use crate::{
    harness::{Cluster, STORE, Slurm},
    loads::{install, node_records, settle},
};

on_each_slurm!(
    an_unusable_store,
    a_wrong_argument,
    a_panic_in_each_hook,
    what_root_makes_belongs_to_the_store
);

/// Runs jobs that must succeed with nothing of ours in their output, and gives what the log has gained.
fn complaints_about_jobs(cluster: &Cluster, count: usize) -> Vec<String> {
    let before = cluster.our_log_lines("slurmd-node1").len();
    cluster.run("rm -f /run/sledger-*.complaints");
    let jobs = format!("for n in $(seq {count}); do srun -w node1 sh -c 'sleep 0.2; echo done' 2>&1; done");
    let output = cluster.run_as("alice", &jobs);
    assert_eq!(
        output.lines().filter(|line| !line.starts_with("srun: job")).collect::<Vec<_>>(),
        vec!["done"; count]
    );
    settle(cluster);
    cluster.our_log_lines("slurmd-node1").split_off(before)
}

/// A slow machine may reach a second minute, and so a second line.
#[track_caller]
fn assert_told_once(lines: &[String], words: &str) {
    assert!(
        matches!(lines.len(), 1 | 2) && lines.iter().all(|line| line.contains(words)),
        "{words}: {lines:#?}"
    );
}

fn an_unusable_store(slurm: Slurm) {
    let cluster = Cluster::start(slurm, &["--plugstack", "optional spank_sledger.so store=/srv/other"]);
    let missing = complaints_about_jobs(&cluster, 5);
    assert_told_once(&missing, "was not recorded: cannot write to /srv/other: No such file or directory");
    cluster.run("mkdir /srv/other; mount -t tmpfs -o ro,size=1M none /srv/other");
    assert_told_once(&complaints_about_jobs(&cluster, 3), "Read-only file system");
    cluster.run("mount -o remount,rw /srv/other; fallocate -l 1M /srv/other/filler");
    assert_told_once(&complaints_about_jobs(&cluster, 3), "free some space there");
    cluster.run("rm /srv/other/filler");
    assert_eq!(complaints_about_jobs(&cluster, 2), [""; 0]);
    assert_eq!(cluster.report("jobs --store /srv/other").len(), 2);
}

fn a_wrong_argument(slurm: Slurm) {
    let cluster = Cluster::start(slurm, &["--plugstack", &format!("required spank_sledger.so stor={STORE}")]);
    let at_start = cluster.our_log_lines("slurmd-node1");
    assert!(at_start.iter().any(|line| line.contains("unknown argument \"stor=")), "{at_start:?}");
    assert_told_once(&complaints_about_jobs(&cluster, 5), "store= needs an absolute path");
}

fn a_panic_in_each_hook(slurm: Slurm) {
    let cluster =
        Cluster::start(slurm, &["--plugstack", &format!("required spank_sledger.so store={STORE}")]);
    for hook in ["spank_init", "spank_task_post_fork", "spank_task_exit", "spank_exit", "sledger-sample"] {
        cluster.run(&format!(
            "rm -rf /run/sledger-panic; mkdir /run/sledger-panic; touch /run/sledger-panic/{hook}"
        ));
        assert_told_once(&complaints_about_jobs(&cluster, 3), &format!("panic in {hook}"));
    }
    // Only the steps that lost no more than their sampler have a record.
    assert_eq!(node_records(&cluster).iter().map(|record| record.job).collect::<Vec<_>>(), [13, 14, 15]);
}

fn what_root_makes_belongs_to_the_store(slurm: Slurm) {
    let cluster = Cluster::start(slurm, &["--conf", "JobCompType=jobcomp/none"]);
    cluster.run(&format!("install -d -o slurm -m 700 {STORE}"));
    assert_eq!(complaints_about_jobs(&cluster, 1), [""; 0]);
    let made = cluster.run(&format!("find {STORE} -mindepth 1 -printf '%P %u %m\\n'"));
    assert_eq!(made, "inbox slurm 700\ninbox/steps.open slurm 600");
}

#[test]
fn a_record_outlasts_slurms_change_of_identity() {
    let cluster = Cluster::start(Slurm::Trixie, &[]);
    let version = format!("-DSLURM_VERSION={}", Slurm::Trixie.version());
    // Its thread may outlive its unloading.
    install(&cluster, "borrow_identity.c", &["-shared", "-fPIC", "-Wl,-z,nodelete", &version], "borrow.so");
    cluster.run("sed -i '1i required /srv/bin/borrow.so' /etc/slurm/plugstack.conf; scontrol reconfigure");
    cluster.wait_until("[[ $(grep -c 'slurmd started' /srv/log/slurmd-node1.log) == 2 ]]");
    assert_eq!(complaints_about_jobs(&cluster, 3), [""; 0]);
    assert_eq!(node_records(&cluster).len(), 3);
}
