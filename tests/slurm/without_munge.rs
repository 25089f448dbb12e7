//! A cluster with `auth/slurm`, where no munged runs.

use serde_json::Value;

use crate::{
    harness::{Cluster, Slurm},
    loads::settle,
};

const FORWARD: &str = "for try in $(seq 20); do sledger forward && exit; sleep 1; done; false";

/// The name of each job that the user sees, and whether a node measured it.
fn jobs_of(cluster: &Cluster, user: &str) -> Vec<(String, bool)> {
    let text = cluster.run_as(user, "sledger jobs --format json");
    let of_row = |job: Value| (job["name"].as_str().unwrap().into(), job["cpu_used_s"].is_number());
    serde_json::from_str::<Vec<Value>>(&text).unwrap().into_iter().map(of_row).collect()
}

#[test]
fn jobs_are_recorded_and_each_user_sees_only_their_own() {
    let cluster =
        Cluster::start(Slurm::Trixie, &["--separate", "--auth-slurm", "--conf", "AuthInfo=use_client_ids"]);
    cluster.run("! pgrep munged");
    // From here on, only a credential can tell the controller and the server who bob is.
    cluster
        .run("grep -v ^bob: /etc/passwd >/srv/passwd-of-head; mount --bind /srv/passwd-of-head /etc/passwd");
    cluster.run_as("alice@login", "srun -N2 -J hers true");
    cluster.run_as("bob@login", "srun -w node2 -J his true");
    settle(&cluster);
    ["root@node1", "root@node2"].into_iter().for_each(|node| drop(cluster.run_as(node, FORWARD)));

    let [hers, his] = ["hers", "his"].map(|name| vec![(name.to_owned(), true)]);
    for (user, due) in
        [("alice@login", &hers), ("alice@node1", &hers), ("alice@head", &hers), ("bob@login", &his)]
    {
        assert_eq!(&jobs_of(&cluster, user), due, "{user}");
    }
    assert_eq!(cluster.report("jobs -j 2")[0]["user"], "bob");
    assert_eq!(
        (jobs_of(&cluster, "carol@login"), jobs_of(&cluster, "root@login")),
        (vec![], [hers, his].concat())
    );
    let forged = "mkdir mine; echo x >mine/a.open; ! sledger forward --spool mine 2>&1";
    assert!(cluster.run_as("bob@node1", forged).contains("only root and SlurmUser"));
    for host in ["node1", "login"] {
        let found = cluster.run_as(&format!("root@{host}"), "sledger doctor");
        assert!(found.contains("auth/slurm") && !found.contains("munge"), "{found}");
    }

    // What a released version left in a spool.
    let fixture = std::fs::File::open(concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/spool-1.sealed"));
    let mut put = cluster.shell("root@node1", "cat >/var/spool/sledger/old.sealed");
    assert!(put.stdin(fixture.unwrap()).status().unwrap().success());
    cluster.run_as("root@node1", FORWARD);
    assert_eq!(cluster.report("jobs -u wren").len(), 1);

    cluster.run("kill $(</srv/log/sackd.pid)");
    cluster.wait_until("! pgrep -x sackd");
    assert!(cluster.run_as("alice@login", "! sledger jobs 2>&1").contains("neither sackd nor another"));
    assert!(cluster.run_as("root@login", "! sledger doctor 2>&1").contains("on a login host is sackd"));
    let other_key = "head -c 128 /dev/urandom | install -m 600 /dev/stdin /run/other.key
        SLURM_SACK_KEY=/run/other.key setsid --fork sackd -f /etc/slurm/slurm.conf &>/dev/null
        until sledger doctor 2>&1 | grep 'makes and accepts'; [[ ${PIPESTATUS[1]} == 0 ]]; do sleep 0.2; done";
    cluster.run_as("root@login", other_key);
    let refusal = cluster.run_as("root@login", "! sledger jobs 2>&1");
    assert!(
        refusal.contains("not made with this cluster's slurm.key") && !refusal.contains("hers"),
        "{refusal}"
    );
}
