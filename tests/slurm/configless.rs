//! Users find their jobs on hosts that get their configuration from the controller.

use crate::{
    harness::{Cluster, Slurm},
    loads::settle,
};

on_each_slurm!(users_find_the_server, the_store_is_where_slurm_reads_it_to_be);

const NAMES: &str = "sledger jobs --name '*_own' --format csv -o name";
const ALICES: &str = "name\nalices_own";

fn users_find_the_server(slurm: Slurm) {
    let options =
        ["--separate", "--conf", "SlurmctldParameters=enable_configless", "--conf", "JobCompPort=6820"];
    let cluster = Cluster::start(slurm, &options);
    cluster.run_as("root@login", "mount -t tmpfs -o mode=755 none /etc/slurm");
    cluster.run_as(
        "root@node1",
        "pid=$(</srv/log/slurmd-node1.pid); kill $pid; while [[ -e /proc/$pid/exe ]]; do sleep 0.1; done
        mount -t tmpfs -o mode=755 none /etc/slurm
        slurmd -N node1 --conf-server head &>/dev/null
        timeout 60 sh -c 'until [ -e /run/slurm/conf/slurm.conf ]; do sleep 0.1; done'",
    );
    cluster.wait_until(": </dev/tcp/node1/17001");
    let on_login = |user: &str, text: &str| {
        cluster.run_as(&format!("{user}@login"), &format!("export SLURM_CONF_SERVER=head; {text}"))
    };
    on_login("alice", "srun -w node1 -J alices_own true");
    on_login("bob", "srun -w node1 -J bobs_own true");
    settle(&cluster);
    cluster.wait_until("[[ $(sledger jobs -o cpu_used_s --format csv | grep -c '^[0-9]') == 2 ]]");

    let everywhere = || {
        assert_eq!(on_login("alice", NAMES), ALICES, "with no file at all");
        assert_eq!(on_login("alice", &format!("salloc -Q {NAMES}")), ALICES, "in an allocation");
        assert_eq!(on_login("alice", &format!("srun -Q -w node1 {NAMES}")), ALICES, "in a job");
        assert_eq!(cluster.run_as("alice@node1", NAMES), ALICES, "with slurmd's copy");
        on_login("root", "sledger doctor");
        cluster.run_as("root@node1", "sledger doctor");
    };
    everywhere();

    // Without the port in slurm.conf, each host needs a sledger.toml.
    cluster.run("sed -i /^JobCompPort/d /etc/slurm/slurm.conf");
    cluster.stop_controller("TERM");
    cluster.start_controller();
    cluster.run_as("root@node1", "sed -i /^JobCompPort/d /run/slurm/conf/slurm.conf");
    assert!(on_login("root", "sledger doctor").contains("put JobCompPort=6820"));
    for host in ["root@login", "root@node1"] {
        cluster.run_as(host, "echo 'server = \"head:6820\"' >/etc/slurm/sledger.toml");
    }
    everywhere();
}

fn the_store_is_where_slurm_reads_it_to_be(slurm: Slurm) {
    let before = r#"cd /etc/slurm
        sed -i '/^JobComp/d; s/^ClusterName=lab/ClusterName=LAB/' slurm.conf
        echo 'INCLUDE %c.conf # by its name' >>slurm.conf
        printf '%s\r\n' 'jobcomptype = jobcomp/sledger' 'JOBCOMPLOC=\ # goes on' '"/srv/lib/our \#1"' >lab.conf"#;
    let cluster = Cluster::start(slurm, &["--plugstack", "", "--before", before]);
    cluster.run_as("alice", "srun -J alices_own true");
    cluster.run("scontrol show config | grep 'JobCompLoc *= /srv/lib/our #1$'");
    cluster.wait_until(&format!("SLEDGER_STORE= {NAMES} | grep alices_own"));
}
