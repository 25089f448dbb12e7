//! What an admin changes in slurmdbd or in the directory reaches the runs that the plugin recorded, and no others.

use serde_json::{Value, json};

use crate::harness::{Cluster, STORE, Slurm, wait_for};

on_each_slurm!(a_renamed_user_keeps_her_history_and_nobody_inherits_one);

const SERVE: &str = "
echo 'socket = \"/tmp/sledger.socket\"' >>/etc/slurm/sledger.toml
setpriv --reuid slurm --regid slurm --clear-groups setsid --fork sledger serve </dev/null &>/srv/log/server.log
";

/// The file is mounted, so it must be written in place.
fn edit_passwd(cluster: &Cluster, script: &str) {
    cluster.run(&format!("text=$(sed '{script}' /srv/passwd); echo \"$text\" >/srv/passwd"));
}

/// The names of the jobs that the server shows a uid, and its warnings.
fn seen_by(cluster: &Cluster, uid: u32) -> String {
    cluster.run(&format!(
        "cd /tmp; setpriv --reuid {uid} --regid {uid} --clear-groups sledger jobs --server /tmp/sledger.socket \
         -S 2023-06-01 -o name --format csv 2>&1 | sed '/^name$/d' | sort"
    ))
}

fn a_renamed_user_keeps_her_history_and_nobody_inherits_one(slurm: Slurm) {
    let cluster = Cluster::start(slurm, &["--accounting"]);
    for user in ["alice", "bob"] {
        cluster.sbatch(user, &format!("--wait -J of-{user} --wrap 'sleep 1'"));
        cluster.wait_until(&format!("sacct -nX -u {user} -o State | grep COMPLETED"));
    }
    // slurmdbd has purged these.
    cluster.run(
        "printf '%s\\n' 'JobID|JobName|Cluster|User|UID|State|Submit' '901|old|lab|alice|5001|COMPLETED|2024-01-01T10:00:00' \
         '902|by-name|lab|bob||COMPLETED|2024-01-01T10:00:00' | sledger import -",
    );
    cluster.run(
        "printf '%s\\n' 'JobID|Cluster|User|UID|State|Submit|Start|End|AllocCPUS' \
         '900|lab|alice|5001|COMPLETED|2022-01-01T10:00:00|2022-01-01T10:00:00|2022-01-01T12:00:00|3' | sledger import -; \
         sledger prune --before 2023-01-01 --yes",
    );
    cluster.run("sacctmgr -i modify user alice set NewName=alicia");
    edit_passwd(&cluster, "s/^alice:/alicia:/");
    cluster.run(SERVE);
    cluster.wait_until("test -S /tmp/sledger.socket");
    wait_for("her history", || (seen_by(&cluster, 5001) == "of-alice\nold").then_some(()));
    assert_eq!(seen_by(&cluster, 5002), "by-name\nof-bob");

    let pruned = || cluster.report(&format!("usage --store {STORE} -E 2023-01-01")).remove(0);
    wait_for("her pruned run", || (pruned()["user"] == "alicia").then_some(()));
    assert_eq!(pruned()["cpu_hours"].as_f64(), Some(6.0));

    cluster.run("sacctmgr -i modify job where jobid=2 set Comment=reviewed; sledger import");
    let told = |row: &Value| json!([row["user"], row["comment"]]);
    let rows = cluster.report(&format!("jobs --store {STORE} -j 1,2 -o user,comment"));
    assert_eq!(Vec::from_iter(rows.iter().map(told)), [json!(["alicia", null]), json!(["bob", "reviewed"])]);

    // bob leaves. His name goes to another uid, and his uid at first has no name.
    edit_passwd(&cluster, "s/^bob:x:5002:5002/bob:x:5012:5012/");
    assert!(!seen_by(&cluster, 5012).contains('-'));
    let nameless = seen_by(&cluster, 5002);
    assert!(!nameless.contains("of-bob") && nameless.contains("could not look up your name"), "{nameless}");
    edit_passwd(&cluster, "$a dora:x:5002:5002::/tmp:/bin/sh");
    cluster.run("sledger import --since 1d");
    assert!(!seen_by(&cluster, 5002).contains('-'));
}
