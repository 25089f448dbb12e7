//! After an upgrade of Slurm the plugins are those of another version. Jobs must run, and none may be lost.

use std::fs::File;

use serde_json::Value;

use crate::{
    harness::{Cluster, STORE, Slurm, stdout_of},
    loads::{self, named, settle},
};

const PLUGINS: [&str; 2] = ["jobcomp_sledger.so", "spank_sledger.so"];

/// As a package does: in new files.
fn install_plugins_for(slurm: Slurm, cluster: &Cluster) {
    for plugin in PLUGINS {
        let mut copy = cluster.shell("root", &format!("install -m 644 /dev/stdin /srv/plugins/{plugin}"));
        stdout_of(copy.stdin(File::open(slurm.dist().join(plugin)).unwrap()));
    }
}

fn restart_controller(cluster: &Cluster) {
    cluster.stop_controller("TERM");
    cluster.start_controller();
}

fn wait_for_log(cluster: &Cluster, daemon: &str, words: &str) {
    cluster.wait_until(&format!("grep '{words}' /srv/log/{daemon}.log"));
}

/// The one finding of `sledger doctor --before DAEMON`.
fn finding_before(cluster: &Cluster, daemon: &str) -> Value {
    let ran =
        cluster.shell("root", &format!("sledger doctor --before {daemon} --format json")).output().unwrap();
    let findings: Vec<Value> = serde_json::from_slice(&ran.stdout).unwrap();
    let [finding] = &findings[..] else { panic!("{findings:#?}") };
    assert_eq!(ran.status.success(), finding["status"] != "problem");
    finding.clone()
}

/// A user's job must neither fail nor print anything of ours.
fn run_quietly(cluster: &Cluster, user: &str, name: &str) {
    assert_eq!(cluster.run_as(user, &format!("srun --quiet -N2 -J {name} echo ran 2>&1")), "ran\nran");
    settle(cluster);
}

#[test]
fn the_controller_outlives_a_stale_plugin_and_sacct_fills_the_gap() {
    let often = "echo 'queue_interval = 1' >>/etc/slurm/sledger.toml";
    let required = "required spank_sledger.so server=head:6820";
    let options = ["--separate", "--accounting", "--conf", "MinJobAge=2", "--before", often];
    let cluster = Cluster::start(Slurm::Trixie, &[&options[..], &["--plugstack", required]].concat());
    let wait_for_source = |name: &str, source: &str| {
        cluster.wait_until(&format!(
            "sledger jobs --server head:6820 --name {name} --state COMPLETED -o source --format csv | grep {source}"
        ));
    };
    run_quietly(&cluster, "alice@login", "before");
    wait_for_source("before", "plugin");

    // What Slurm does with a plugin that does not stand down.
    cluster.stop_controller("TERM");
    loads::install(&cluster, "refused_plugin.c", &["-shared", "-fPIC"], "refused");
    cluster.run("install /srv/bin/refused /srv/plugins/jobcomp_sledger.so; slurmctld &>/dev/null");
    wait_for_log(&cluster, "slurmctld", "fatal: Failed to initialize jobcomp plugin");
    cluster.wait_until("! pgrep slurmctld");

    install_plugins_for(Slurm::Host, &cluster);
    for (daemon, words) in [("slurmctld", "slurmctld will run"), ("slurmd", "jobs run")] {
        let finding = finding_before(&cluster, daemon);
        assert!(
            finding["status"] == "problem" && finding["finding"].to_string().contains(words),
            "{finding}"
        );
    }
    cluster.start_controller();
    // This starts a new slurmctld and new slurmds, with no systemd in between.
    cluster.run("scontrol reconfigure");
    cluster.wait_until(
        "[[ $(grep -c 'sledger: jobcomp_sledger.so was built for' /srv/log/slurmctld.log) == 2 ]]",
    );
    wait_for_log(&cluster, "slurmd-node1", "sledger: spank_sledger.so was built for Slurm");
    run_quietly(&cluster, "alice@login", "during");
    wait_for_source("during", "sacct");

    // Nobody sees this one in the queue.
    cluster.run("kill $(</srv/log/server.pid)");
    run_quietly(&cluster, "bob@login", "unwatched");
    cluster.wait_until("queue=$(squeue -h -t all); [[ -z $queue ]]");
    install_plugins_for(Slurm::Trixie, &cluster);
    assert_eq!(finding_before(&cluster, "slurmctld")["status"], "ok");
    restart_controller(&cluster);
    cluster.run("start-server");
    run_quietly(&cluster, "alice@login", "after");
    wait_for_source("unwatched", "sacct");
    wait_for_source("after", "plugin");
    // Before any report on the store itself, which might do it first.
    wait_for_log(&cluster, "server", "the gap is filled");

    let jobs = cluster.report("jobs");
    assert_eq!(jobs.len(), 4, "{jobs:#?}");
    for name in ["during", "unwatched"] {
        // Only our SPANK plugin counts reads.
        assert!(!named(&jobs, name)["source"].to_string().contains("plugin"), "{jobs:#?}");
        assert!(named(&jobs, name)["read_ops"].is_null(), "{jobs:#?}");
    }
    for node in ["node1", "node2"] {
        cluster.run_as(&format!("root@{node}"), "sledger forward");
    }
    cluster.wait_until("sledger jobs --name after -o read_ops --format csv | grep '^[0-9]'");
    // A first import by hand still looks for the beginning of history.
    cluster.run(&format!("! grep -a 'imported all jobs' {STORE}/ledger.db*"));
}

/// Here the plugins are newer than Slurm, and refer to functions that it lacks.
#[test]
fn plugins_that_come_before_their_slurm_stand_down_too() {
    let cluster = Cluster::start_on(Slurm::Host, &[]);
    install_plugins_for(Slurm::Trixie, &cluster);
    restart_controller(&cluster);
    cluster.run_as("alice", "sbatch --wait --wrap 'srun true'");
    let lines = cluster.our_log_lines("slurmctld");
    assert!(lines.last().unwrap().contains("so it records no jobs"), "{lines:?}");
    assert_eq!(cluster.job_records(), []);
    assert!(loads::node_records(&cluster).is_empty());
}
