//! A controller, two nodes and a login host, each in a network namespace of its own and with no shared store.

use std::{collections::BTreeSet, thread, time::Duration};

use serde_json::Value;

use crate::{
    harness::{Cluster, STORE, Slurm},
    loads::{MIB, assert_near, cluster_with_load, settle},
};

on_each_slurm!(a_job_on_two_nodes_is_their_sum_and_only_its_owners);

fn forward(cluster: &Cluster) {
    for node in ["node1", "node2"] {
        cluster.run_as(
            &format!("root@{node}"),
            "for try in $(seq 20); do sledger forward && exit; sleep 1; done; false",
        );
    }
}

fn a_job_on_two_nodes_is_their_sum_and_only_its_owners(slurm: Slurm) {
    let cluster = cluster_with_load(slurm, &["--separate"]);
    let work = "n=$((SLURM_NODEID + 1)); dd if=/dev/zero of=/dev/null bs=1M count=${n}00; \
        load spin $n spun$n; load together ${n}00 2 2 met";
    cluster.run_as("alice@login", &format!("srun -N2 --mem 1G -J secret sh -c '{work}'"));
    cluster.run_as("bob@login", "srun -w node2 -J own true");
    settle(&cluster);
    // On a loaded machine a step may have stopped waiting for the server.
    forward(&cluster);

    let ask = |user: &str, arguments: &str| -> Vec<Value> {
        let text = cluster.run_as(&format!("{user}@login"), &format!("sledger {arguments} --format json"));
        serde_json::from_str(&text).unwrap()
    };
    let [job] = &ask("alice", "jobs")[..] else { panic!("alice has one job") };
    assert_near(job, "write_bytes", 300.0 * MIB, 3.0 * MIB);
    assert_near(job, "cpu_used_s", 3.4, 0.45);
    assert_near(job, "peak_mem_bytes", 300.0 * MIB, 9.0 * MIB);
    assert_near(job, "peak_node_mem_bytes", 200.0 * MIB, 6.0 * MIB);
    let nodes = ask("alice", "job 1 --nodes");
    for field in ["cpu_used_s", "read_bytes", "write_bytes", "read_ops", "write_ops"] {
        assert_near(job, field, nodes.iter().map(|node| node[field].as_f64().unwrap()).sum(), 1e-6);
    }
    assert_eq!((nodes.len(), &cluster.report("jobs -u alice")[0]), (2, job));
    assert_eq!(Vec::from_iter(ask("bob", "jobs").iter().map(|job| &job["name"])), ["own"]);
    assert_eq!(ask("root", "jobs").len(), 2);

    for (who, attempt, refusal) in [
        ("bob@login", format!("sledger jobs --store {STORE}"), "No such file"),
        ("bob@head", format!("sledger jobs --store {STORE}"), "Permission denied"),
        ("bob@head", format!("cat {STORE}/ledger.db"), "Permission denied"),
        ("bob@head", format!("touch {STORE}/inbox/forged.sealed"), "Permission denied"),
        ("bob@node1", "ls /var/spool/sledger".into(), "Permission denied"),
        ("bob@node1", "sledger forward".into(), "Permission denied"),
        (
            "bob@node1",
            "mkdir mine; echo x >mine/a.open; sledger forward --spool mine".into(),
            "only root and SlurmUser",
        ),
    ] {
        let said = cluster.run_as(who, &format!("! ({attempt}) 2>&1"));
        assert!(said.contains(refusal), "{who}: {attempt}: {said}");
    }
    for host in ["head", "node1", "login"] {
        cluster.run_as(&format!("root@{host}"), "sledger doctor");
    }
}

const JOBS: usize = 20;
const STEPS_EACH: usize = 100;

/// Slurm has its own munge, so that a job which fails here can only be our doing.
const OWN_MUNGE: &str = "munged --force --socket=/run/munge/own --pid-file=/run/munge/own.pid \
    --key-file=/srv/munge/key --seed-file=/run/munge/own.seed --log-file=/run/munge/own.log";
const KILL_SERVER: &str = "kill -KILL $(</srv/log/server.pid)";

#[test]
fn every_step_is_recorded_once_through_outages() {
    let small_disk = "mount -t tmpfs -o size=48M,uid=$(id -u slurm),mode=755 none /srv/lib; \
        echo 'munge_socket = \"/run/munge/own\"' >>/etc/slurm/sledger.toml";
    let plugstack = "optional spank_sledger.so server=head:6820 munge_socket=/run/munge/own";
    let options = [
        "--separate",
        "--before",
        small_disk,
        "--plugstack",
        plugstack,
        "--conf",
        "JobAcctGatherType=jobacct_gather/none",
    ];
    let cluster = Cluster::start(Slurm::Trixie, &options);
    let on_each_host =
        |text: &str| ["head", "node1", "node2"].map(|host| cluster.run_as(&format!("root@{host}"), text));
    on_each_host(OWN_MUNGE);

    // Each job waits at its gates, so that every outage meets steps, however fast the machine is.
    let script = format!(
        "for n in $(seq {STEPS_EACH}); do until [ -e gate$(((n - 1) / 20)) ]; do sleep 0.3; done; \
         srun true || exit; echo >>steps; done"
    );
    let submit = format!(
        "for n in $(seq {JOBS}); do sbatch -Q -o /dev/null -w node$((n % 2 + 1)) --wrap '{script}'; done"
    );
    cluster.run_as("alice@login", &format!("touch steps; {submit}"));
    let open_gate = |gate: usize| cluster.run(&format!("touch /home/alice/gate{gate}"));
    let reached = |steps: usize| cluster.run("wc -l </home/alice/steps").parse::<usize>().unwrap() >= steps;
    let wait_for_steps =
        |steps: usize| cluster.wait_until(&format!("(($(wc -l </home/alice/steps) >= {steps}))"));

    open_gate(0);
    let mut kills = 0;
    while kills < 5 || (kills < 200 && !reached(400)) {
        thread::sleep(Duration::from_millis(2500));
        cluster.run(&format!("{KILL_SERVER}; sleep 0.3; start-server"));
        kills += 1;
    }
    // The server's packets vanish, so node1 is left waiting.
    let cut = "to 10.9.0.2 ipproto tcp sport 6820 blackhole";
    type Action<'a> = &'a dyn Fn();
    let outages: [(Action, Action); 3] = [
        (&|| drop(cluster.run(&format!("ip rule add {cut}"))), &|| {
            drop(cluster.run(&format!("ip rule delete {cut}")))
        }),
        (&|| drop(on_each_host("munged --stop --socket=/run/munge/own")), &|| drop(on_each_host(OWN_MUNGE))),
        (&|| drop(cluster.run("cat /dev/zero >/srv/lib/filler || true")), &|| {
            drop(cluster.run("rm /srv/lib/filler"))
        }),
    ];
    for ((begin, end), gate) in outages.into_iter().zip(1..) {
        begin();
        open_gate(gate);
        wait_for_steps(400 * (gate + 1));
        assert_ne!(cluster.run_as("root@node1", "ls /var/spool/sledger | grep -E 'open|sealed'"), "");
        end();
        forward(&cluster);
    }
    open_gate(4);
    settle(&cluster);
    forward(&cluster);

    let jobs = cluster.report("jobs");
    assert!(jobs.len() == JOBS && jobs.iter().all(|job| job["state"] == "COMPLETED"), "{jobs:#?}");
    let records = cluster.report(&format!("job $(seq -s, {JOBS}) --nodes"));
    let steps: BTreeSet<_> =
        records.iter().map(|record| format!("{} {}", record["job_id"], record["step"])).collect();
    assert_eq!([records.len(), steps.len()], [JOBS * (STEPS_EACH + 1); 2]);
    let told = cluster.our_log_lines("slurmd-node1");
    assert!(
        (1..30).contains(&told.len()) && told.iter().all(|line| line.contains("records wait in")),
        "{told:#?}"
    );
    assert!(cluster.run("cat /srv/log/server.log").contains("the nodes keep their records meanwhile"));
}

#[test]
fn a_full_spool_says_what_it_costs_and_later_steps_send_the_rest() {
    let plugstack = "optional spank_sledger.so server=head:6820 spool_max=1K";
    let cluster = Cluster::start(Slurm::Host, &["--separate", "--plugstack", plugstack]);
    cluster.run(KILL_SERVER);
    let refusal = cluster.run_as("alice@login", "! sledger jobs 2>&1");
    assert!(refusal.contains("head:6820") && refusal.contains("Connection refused"), "{refusal}");
    cluster.run_as("alice@login", "for n in $(seq 20); do srun -w node1 -J early true; done");
    settle(&cluster);
    let told = cluster.our_log_lines("slurmd-node1").join("\n");
    assert!(told.contains("its cap of 1024 bytes (spool_max=); 1 lost so far"), "{told}");
    let lost: usize = cluster.run_as("root@node1", "wc -c </var/spool/sledger/lost").parse().unwrap();

    cluster.run("start-server");
    let is_empty = "srun -w node1 -J late true; sleep 1; ! ls /var/spool/sledger | grep -qE 'open|sealed'";
    crate::harness::wait_for("the spool to empty", || {
        cluster.shell("root@node1", is_empty).status().unwrap().success().then_some(())
    });
    let measured =
        cluster.report("jobs --name early").into_iter().filter(|job| job["cpu_used_s"].is_number()).count();
    assert!(lost > 0 && measured > 0 && lost + measured == 20, "{lost} lost, {measured} measured");
}
