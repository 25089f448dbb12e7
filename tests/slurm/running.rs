//! Jobs are seen while they wait and run, with a server and without one. No cluster here has slurmdbd.

use serde_json::{Value, json};

use crate::{
    harness::{Cluster, STORE, Slurm, wait_for},
    loads::{MIB, assert_near, cluster_with_load, install, named, settle},
};

on_each_slurm!(
    a_server_follows_jobs_to_their_ends,
    one_host_needs_no_daemon_and_closes_forgotten_jobs,
    squeue_is_found_under_any_prefix_and_read_whole,
);

/// The last name would pass for a job of bob's, if squeue's lines and usual separators were trusted.
const JOBS: &str = r#"
submit() { sbatch --quiet -t 60 -w node1 -J "$1" "${@:3}" --wrap "$2"; }
submit idle-gpu 'load hold 300 9999' --gres gpu:1
submit busy 'srun load spin 9999 spun' -c 2
submit sleeping 'sleep 9999' -c 3
submit doomed 'load spin 1 doomed; load hold 200 9999' -w node2 --no-requeue
submit held true --hold -a 1-5
submit $'x\x1f\n77|77|RUNNING|5002\x1f$\n' true --hold
"#;

fn rows_of(cluster: &Cluster, user: &str, arguments: &str) -> Vec<Value> {
    serde_json::from_str(&cluster.run_as(user, &format!("sledger {arguments} --format json"))).unwrap()
}

fn job_when(cluster: &Cluster, arguments: &str, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
    wait_for(&format!("{name} in sledger {arguments}"), || {
        rows_of(cluster, "root", arguments).into_iter().find(|job| job["name"] == name && holds(job))
    })
}

fn a_server_follows_jobs_to_their_ends(slurm: Slurm) {
    let plugstack = "optional spank_sledger.so server=head:6820 live=3";
    let often = "echo 'queue_interval = 2' >>/etc/slurm/sledger.toml";
    let cluster = cluster_with_load(slurm, &["--separate", "--plugstack", plugstack, "--before", often]);
    install(&cluster, "nvml_stand_in.c", &["-shared", "-fPIC"], "libnvidia-ml.so.1");
    cluster.run("kill $(</srv/log/slurmd-node1.pid)");
    cluster.wait_until("! pgrep -f 'slurmd -N node1$'");
    let with_idle_gpus = "mkdir /run/nvml-stand-in; touch /run/nvml-stand-in/idle";
    cluster.run_as(
        "root@node1",
        &format!("{with_idle_gpus}; LD_LIBRARY_PATH=/srv/bin slurmd -N node1 &>/dev/null"),
    );
    cluster.run_as("alice@login", JOBS);

    let has_memory = |job: &Value, mib: f64| job["mem_now_bytes"].as_f64() > Some(mib * MIB);
    let gpu = job_when(&cluster, "top", "idle-gpu", |job| {
        job["alerts"] == "idle, idle GPU" && has_memory(job, 300.0)
    });
    assert_near(&gpu, "gpu_utilization_now", 0.0, 0.0);
    assert_near(&gpu, "mem_now_bytes", 305.0 * MIB, 5.0 * MIB);
    job_when(&cluster, "top", "sleeping", |job| job["alerts"] == "idle" && job["cpus"] == 3);
    let is_busy =
        |job: &Value| job["cpus_now"].as_f64() > Some(0.05) && job["cpu_used_s"].as_f64() > Some(1.0);
    let busy = job_when(&cluster, "top", "busy", |job| is_busy(job) && job["alerts"].is_null());
    let spun: f64 = wait_for("the load's count", || cluster.run("cat /home/alice/spun").parse().ok());
    assert!(busy["cpu_used_s"].as_f64() < Some(spun / 1000.0 + 0.5), "{spun} ms, but {busy}");
    assert_near(&busy, "time_left_s", 3600.0 - busy["elapsed_s"].as_f64().unwrap(), 0.0);
    let page = cluster.run_as("alice@login", "sledger job 2; sledger job 5");
    for due in ["cores busy", "RUNNING", "up to", "Array 5  held", "5 tasks: 5 pending"] {
        assert!(page.contains(due), "{due} is not in {page}");
    }
    let doomed = job_when(&cluster, "top", "doomed", |job| has_memory(job, 200.0));
    assert_eq!(rows_of(&cluster, "alice@login", "top").len(), 4);
    assert_eq!(rows_of(&cluster, "alice@login", "top -s PD")[1]["name"], "x\x1f\n77|77|RUNNING|5002\x1f$\n");
    assert!(
        ["top", "top -s PD", "jobs"].iter().all(|report| rows_of(&cluster, "bob@login", report).is_empty())
    );

    // The CPU seconds by Slurm's own times, up to the moment in $1 or the jobs' ends.
    let by_slurm = "held() { SLURM_TIME_FORMAT=%s squeue -h -t all -j 1,2,3,4 -o '%C %S %e' | \
        awk -v now=$1 '{ sum += $1 * (($3 < now ? $3 : now) - $2) } END { print sum }'; }";
    let by_ledger =
        "sledger usage -j 1,2,3,4 --format json | grep -o '\"cpu_hours\": *[0-9.e-]*' | cut -d: -f2";
    let figures = |text: String| Vec::from_iter(text.lines().map(|line| line.trim().parse::<f64>().unwrap()));
    let compare =
        || figures(cluster.run(&format!("{by_slurm}; held $(date +%s); {by_ledger}; held $(date +%s)")));
    assert!(
        matches!(compare()[..], [before, hours, after] if (before..=after).contains(&(hours * 3600.0).round()))
    );

    let on_node2 = "$(cat /srv/log/slurmd-node2.pid) $(pgrep -f '^slurmstepd: \\[4\\.')";
    cluster.run(&format!("kill -KILL {on_node2}; scontrol update node=node2 state=down reason=test"));
    let lost = job_when(&cluster, "jobs -o all", "doomed", |job| job["state"] == "NODE_FAIL");
    assert!(
        lost["partial"] == true && lost["cpu_efficiency"].is_null() && lost["cpus_now"].is_null(),
        "{lost}"
    );
    assert!(lost["cpu_used_s"].as_f64() >= doomed["cpu_used_s"].as_f64(), "{lost}");
    assert_near(&lost, "cpu_used_s", 1.3, 0.6);
    assert_near(&lost, "peak_mem_bytes", 203.0 * MIB, 5.0 * MIB);

    cluster.run("scancel -u alice");
    settle(&cluster);
    cluster.wait_until("[[ $(sledger jobs --where partial -o name --format csv | xargs) == 'name doomed' ]]");
    assert!(matches!(compare()[..], [due, hours, _] if due == (hours * 3600.0).round()));
    let jobs = cluster.report("jobs -o all");
    assert!(jobs.len() == 6 && jobs.iter().all(|job| job["source"] == "plugin"), "{jobs:#?}");
}

fn one_host_needs_no_daemon_and_closes_forgotten_jobs(slurm: Slurm) {
    let cluster =
        Cluster::start(slurm, &["--plugstack", &format!("optional spank_sledger.so store={STORE} live=2")]);
    cluster.run("echo 'queue_interval = 1' >/etc/slurm/sledger.toml");
    let [paused, shrunk, _] = [("paused", 1), ("shrunk", 2), ("forgotten", 1)]
        .map(|(name, nodes)| cluster.sbatch("alice", &format!("-J {name} -N {nodes} --wrap 'sleep 9999'")));
    // A listing may fall between a snapshot's removal and its successor.
    let one_each = format!("(($(ls {STORE}/live | wc -l) == 3))");
    cluster.wait_until(&one_each);
    cluster.run("sleep 5");
    cluster.wait_until(&one_each);
    assert_eq!(named(&rows_of(&cluster, "alice", "top"), "paused")["state"], "RUNNING");
    assert!(rows_of(&cluster, "bob", "top").is_empty());

    cluster.run(&format!("scontrol suspend {paused}; scontrol update job={shrunk} NumNodes=1"));
    let used = cluster.run(&format!("squeue -hj {paused} -o %M | awk -F: '{{ print $1 * 60 + $2 }}'"));
    let is_paused = |job: &Value| job["state"] == "SUSPENDED" && job["suspended_s"].as_u64() > Some(2);
    assert_eq!(job_when(&cluster, "top -o all", "paused", is_paused)["elapsed_s"].to_string(), used);
    let going_on = job_when(&cluster, "top", "shrunk", |job| job["nodes"] == 1);
    assert_eq!(
        going_on["start"],
        job_when(&cluster, "jobs", "shrunk", |job| job["state"] == "RESIZING")["end"]
    );
    cluster.run(&format!("scancel {paused} {shrunk}"));
    cluster.wait_until("(($(squeue -h | wc -l) == 1))");

    let alive = job_when(&cluster, "top", "forgotten", |job| job["cpu_used_s"].is_number());
    cluster.stop_controller("KILL");
    cluster.run(
        "kill -KILL $(pgrep -f '^slurmstepd: \\[3\\.'); rm /srv/state/job_state*; slurmctld -i &>/dev/null",
    );
    let closed = job_when(&cluster, "jobs -o all", "forgotten", |job| job["runaway"] == true);
    assert!(closed["state"].is_null() && closed["end"].as_str() >= alive["sampled_at"].as_str(), "{closed}");
    assert_eq!(cluster.report("jobs").len(), 4);
    assert!(cluster.report("top").is_empty());
    assert!(cluster.run("sledger doctor || true").contains("last sign of life, 1 job: 3"));
}

/// Moves Slurm's commands out of /usr/bin, and its controller too. Only our own PATH has them, in /srv/bin.
const ELSEWHERE: &str = "mkdir -p /srv/own/{bin,sbin}; cp /usr/sbin/slurmctld /srv/own/sbin/
for name in squeue scontrol; do
    cp /usr/bin/$name /srv/own/bin/; ln -s /srv/own/bin/$name /srv/bin/; mount --bind /dev/null /usr/bin/$name
done
ln -s /srv/own/sbin/slurmctld /srv/bin/
install -d -m 700 -o slurm /srv/lib/sledger{,/inbox}
echo 'queue_interval = 1
store = \"/srv/lib/sledger\"' >/etc/slurm/sledger.toml
echo large:x:3000000000:3000000001::/tmp:/bin/sh >>/etc/passwd; echo large:x:3000000001: >>/etc/group";

const WAITING: &str = "submit() { sbatch --quiet -o /dev/null -J $1 \"${@:2}\"; }
submit fails --wrap 'until [ -e end ]; do sleep 0.2; done; exit 3'
submit killed --wrap 'until [ -e end ]; do sleep 0.2; done; kill -9 $$'
submit either --hold -p cpu,gpu --wrap true
submit array --hold -a 1-3,7 --wrap true";

/// There is no job-completion plugin, so all comes from squeue.
fn squeue_is_found_under_any_prefix_and_read_whole(slurm: Slurm) {
    let cluster = Cluster::start(slurm, &["--before", ELSEWHERE, "--conf", "JobCompType=jobcomp/none"]);
    cluster.run_as("alice", WAITING);
    cluster.run("cd /tmp; setpriv --reuid large --regid large --clear-groups sbatch --quiet -J large --hold --wrap true");
    // As slurmctld runs MailProg.
    let without_path = "setpriv --reuid slurm --regid slurm --clear-groups env -i /srv/bin/sledger";
    cluster.wait_until(&format!("(($({without_path} top --format csv | grep -c RUNNING) == 2))"));
    let large = job_when(&cluster, "top -s PD -o all", "large", |_| true);
    assert_eq!(
        json!([large["uid"], large["user"], large["group"]]),
        json!([3_000_000_000_u32, "large", "large"])
    );
    assert_eq!(cluster.run("sledger top -s PD -r gpu -o name --format csv"), "name\neither");

    cluster.run("touch /home/alice/end");
    for (name, due) in [("fails", json!([3, 0])), ("killed", json!([0, 9]))] {
        let job = job_when(&cluster, "jobs -o all", name, |job| job["state"] == "FAILED");
        assert_eq!(json!([job["exit_code"], job["signal"]]), due, "{job}");
    }

    let verdict = "sledger doctor --format csv | grep '^Slurm commands' || true";
    assert!(cluster.run(verdict).contains("ok,the systemd units and job mail find /srv/own/bin/squeue"));
    cluster.run("chmod o+w /srv/own/bin");
    assert!(cluster.run(verdict).contains("warning,"));
    let said = cluster.run(&format!("{without_path} lab 2>&1 || true"));
    assert!(said.contains("another user can change /srv/own/bin"), "{said}");

    // The controller counts each kind of request by its sender. Slurm's own `--array` must give the same rows.
    cluster.run("rm /srv/bin/squeue; printf '#!/bin/sh\\nexec /srv/own/bin/squeue --array \"$@\"' >/srv/bin/squeue; chmod +x /srv/bin/squeue");
    assert!(!cluster.run("sdiag").contains("REQUEST_JOB_USER_INFO"));
    assert_eq!(
        cluster.run_as("alice", "sledger top -s PD -o job_id --format csv"),
        "job_id\n3\n\"4_[1-3,7]\""
    );
    assert!(cluster.run("sdiag").contains("REQUEST_JOB_USER_INFO"));
}
