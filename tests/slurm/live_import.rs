//! What a user with no admin's help gets from sacct, sacctmgr and squeue.

use serde_json::{Value, json};

use crate::harness::{Cluster, Slurm};

on_each_slurm!(
    a_first_import_finds_where_history_begins,
    the_commands_in_the_help_of_lab_keep_long_names,
    a_personal_store_keeps_itself_current
);

const RUN: &str = "7f0c2a9e-5b1d-4c3e-9a47-0d6e8f1b2c35";

/// Runs `sledger` as alice with a new store. Gives all that it printed, and how often it called sacct.
fn counted(cluster: &Cluster, arguments: &str) -> (String, usize) {
    let printed = cluster.run_as(
        "alice",
        &format!(
            r#"mkdir -p bin; rm -rf home; : >calls
            printf '#!/bin/sh\necho >>%s/calls\nexec /usr/bin/sacct "$@"\n' "$PWD" >bin/sacct; chmod +x bin/sacct
            {{ time PATH=$PWD/bin:$PATH HOME=$PWD/home sledger {arguments}; }} 2>&1"#
        ),
    );
    let calls = cluster.run_as("alice", "wc -l <calls").parse().unwrap();
    println!("sledger {arguments}: {calls} calls\n{printed}");
    (printed, calls)
}

fn a_first_import_finds_where_history_begins(slurm: Slurm) {
    let cluster = Cluster::start(slurm, &["--accounting"]);
    let held = cluster.sbatch("alice", "--hold --wrap true");
    cluster.run(&format!("scancel {held}"));
    for _ in 0..3 {
        cluster.sbatch("alice", &format!("-J {RUN} --wrap true"));
    }
    // Slurm 22.05 tells slurmdbd whose a job is only every five seconds, which may be after its end.
    cluster
        .wait_until("[[ $(sacct -nX -u alice -j 1,2,3,4 -o State | grep -c 'COMPLETED\\|CANCELLED') == 4 ]]");
    let (printed, calls) = counted(&cluster, "import");
    assert!(printed.starts_with("4 added") && calls <= 14, "{calls} calls: {printed}");

    // Only the host's root has MariaDB's client.
    if slurm == Slurm::Host {
        let age_job_1 = |sign: char| {
            let times = ["submit", "end"].map(|time| format!("time_{time} = time_{time} {sign} 200 * 86400"));
            let update = format!("UPDATE lab_job_table SET {} WHERE id_job = 1", times.join(", "));
            cluster.run(&format!("mariadb --no-defaults -h 127.0.0.1 slurm_acct_db -e '{update}'"));
        };
        age_job_1('-');
        assert!(counted(&cluster, "import").0.starts_with("4 added"));
        age_job_1('+');
    }

    cluster.run("echo MaxQueryTimeRange=3-0 >>/srv/etc/slurmdbd.conf; kill -HUP $(</srv/log/slurmdbd.pid)");
    cluster.wait_until("sacctmgr show config | grep 'MaxQueryTimeRange *= 3-'");
    assert!(!cluster.shell("alice", "sacct -S now-4days").output().unwrap().status.success());
    let (printed, calls) = counted(&cluster, "import");
    assert!(printed.contains("\n4 added") && calls <= 17, "{calls} calls: {printed}");
    let (printed, calls) = counted(&cluster, &format!("snakemake --run {RUN} --format csv"));
    assert!(printed.matches("COMPLETED").count() == 3 && calls <= 10, "{calls} calls: {printed}");
    assert!(printed.contains("asking sacct"));
}

fn the_commands_in_the_help_of_lab_keep_long_names(slurm: Slurm) {
    const LAB: &str = "computational-biology-and-medicine-lab";
    let cluster = Cluster::start(slurm, &["--accounting"]);
    cluster.run(&format!(
        "sacctmgr -i add account {LAB} GrpTRES=gres/gpu=3; sacctmgr -i add user alice account={LAB}"
    ));
    let job = cluster.sbatch("alice", &format!("-A {LAB} --gres gpu:2 --wrap 'sleep 600'"));
    cluster.wait_for_state(&job, "RUNNING");
    cluster.sbatch("alice", &format!("-A {LAB} --hold -a 1-3 --gres gpu:1 --wrap true"));
    let rows = cluster.run_as(
        "alice",
        "sledger lab --help | sed '1,/^To save/d' | bash -e
        sledger lab --queue queue.txt --assoc assoc.txt --format json",
    );
    let row = &serde_json::from_str::<Value>(&rows).unwrap()[0];
    let found = ["lab", "quota_gpus", "normal_running", "normal_pending"].map(|field| &row[field]);
    assert_eq!(json!(found), json!([LAB, 3, 2, 3]));
}

#[test]
fn an_import_under_a_clock_that_is_ahead_leaves_no_hole() {
    let cluster = Cluster::start(Slurm::Host, &["--accounting"]);
    let run_and_import = |jobs: usize, clock: &str| {
        cluster.sbatch("alice", "--wrap true");
        cluster.wait_until(&format!("[[ $(sacct -nX -u alice -o State | grep -c COMPLETED) == {jobs} ]]"));
        let import = format!("DONT_FAKE_MONOTONIC=1 faketime -f {clock} sledger import --store own");
        let printed = cluster.run_as("alice", &import);
        assert!(printed.starts_with("1 added"), "{clock}: {printed}");
    };
    let clocks = ["+0", "+1d", "+3d", "+400d", "+0"];
    (1..).zip(clocks).for_each(|(jobs, clock)| run_and_import(jobs, clock));
}

#[test]
fn a_users_own_import_does_not_take_unaccounted_gpus_for_none() {
    let cluster = Cluster::start(Slurm::Host, &["--accounting", "--conf", "AccountingStorageTRES=cpu"]);
    cluster.sbatch("alice", "--gres gpu:2 --wrap true");
    cluster.wait_until("sacct -nX -u alice -o State | grep COMPLETED");
    let listed = cluster.run_as(
        "alice",
        "sledger import --store own >&2; sledger jobs --store own -o gpus,cpus --format csv",
    );
    assert_eq!(listed, "gpus,cpus\n,1");
}

fn a_personal_store_keeps_itself_current(slurm: Slurm) {
    let cluster = Cluster::start(slurm, &["--accounting"]);
    let finish = |user: &str, script: &str| {
        let job = cluster.sbatch(user, &format!("--wrap '{script}'"));
        cluster.wait_until(&format!("sacct -nX -u {user} -j {job} -o State | grep 'COMPLETED\\|FAILED'"));
        job
    };
    let sledger = |arguments: &str| cluster.run_as("alice", &format!("sledger {arguments} 2>&1 || true"));
    let first = finish("alice", "true");
    assert!(sledger("import").starts_with("1 added"));
    let (second, others) = (finish("alice", "exit 3"), finish("bob", "true"));
    assert_eq!(sledger("jobs -nP -o job_id,state"), format!("{first}|COMPLETED\n{second}|FAILED"));

    // Within the minute, for the command and for the portal.
    let third = finish("alice", "exit 4");
    let page = sledger(&format!("job {third},{others}"));
    assert!(page.contains("exited with code 4") && page.contains(&format!("no job {others}")), "{page}");
    let fourth = finish("alice", "sleep 3; exit 5");
    let page = cluster.run_as(
        "alice",
        &format!(
            r#"sledger web --listen 127.0.0.1:0 >url 2>log & portal=$!; trap 'kill $portal' EXIT
            until [[ -s url ]]; do sleep 0.1; done
            IFS=/ read -r _ _ address query <url
            exec 3<>/dev/tcp/127.0.0.1/${{address#*:}}
            printf 'GET /jobs/{fourth}%s HTTP/1.1\r\nHost: %s\r\nConnection: close\r\n\r\n' "$query" "$address" >&3
            cat <&3"#
        ),
    );
    assert!(page.contains("exited with code 5"), "{page}");

    let held = cluster.sbatch("alice", "--hold --wrap true");
    cluster.run("sleep 3");
    let shown = sledger("");
    assert!(shown.starts_with(&format!("Waiting\n  {held} ")) && shown.contains("code 3"), "{shown}");
}
