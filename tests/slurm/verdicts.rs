//! Each cause of slowness is produced on purpose and named, and healthy jobs get no blame.
//! Swapping and waiting for a file server are in `storage.rs`, and GPUs in `gpu_health.rs`.

use std::process::Stdio;

use serde_json::Value;

use crate::{
    harness::{Cluster, Slurm, script, stdout_of, wait_for},
    loads::{cluster_with_load, settle},
};

/// Runs jobs side by side, and gives their rows.
fn run<const N: usize>(cluster: &Cluster, jobs: [&str; N]) -> [Value; N] {
    let ids = jobs.map(|job| cluster.sbatch("alice", &format!("-J work {job}")));
    settle(cluster);
    let whole = |id: &str| cluster.report(&format!("job {id}")).pop().filter(|job| job["caveat"].is_null());
    let rows = ids.map(|id| wait_for("all of a job's records", || whole(&id)));
    rows.iter().for_each(|job| println!("{}", job["verdict"]));
    rows
}

/// Likewise. On a busy machine samples cost more, and so short a job may get too few to count its threads.
fn run_until_counted<const N: usize>(cluster: &Cluster, jobs: [&str; N]) -> [Value; N] {
    let mut rows = run(cluster, jobs);
    for (job, row) in jobs.into_iter().zip(&mut rows) {
        for _ in 0..5 {
            if row["runnable_s"].is_null() {
                [*row] = run(cluster, [job]);
            }
        }
    }
    rows
}

#[track_caller]
fn assert_verdict(job: &Value, word: &str, evidence: &str) {
    let sentence = job["verdict"].as_str().unwrap_or_default();
    assert!(job["bottleneck"] == word && sentence.contains(evidence), "{job:#}");
}

#[test]
fn causes_are_named_and_healthy_jobs_are_not_blamed() {
    stdout_of(script("cluster").args(["install", Slurm::Trixie.name(), "openmpi-bin", "netpipe-openmpi"]));
    let cluster = cluster_with_load(Slurm::Trixie, &["--separate"]);
    let [serial, crowded, unused, asleep] = run_until_counted(
        &cluster,
        [
            "-c12 --wrap 'load work 1 11 1'",
            "-c1 --wrap 'taskset --cpu-list 0 load work 1 11 8'",
            "-N2 --wrap 'load work 1 11 1'",
            "-c4 --wrap 'sleep 11'",
        ],
    );
    assert_verdict(&serial, "one-thread", "of its 12 CPUs busy");
    assert_verdict(&crowded, "too-many-threads", "wanted to run on its 1 CPU.");
    assert_verdict(&unused, "unused-nodes", "no step worked on 1 of its 2 nodes");
    assert_verdict(&asleep, "undecided", "The measurements do not show what held it back");

    // On a busy machine it would wait for a CPU after each write, for longer than the write took.
    let hasten = "timeout 200 sh -c 'until pgrep -x dd; do sleep 0.1; done' | xargs renice -n -20";
    let mut hastener = cluster.shell("root@node1", hasten).stdout(Stdio::null()).spawn().unwrap();
    let syncing = "-c2 -w node1 --wrap 'timeout 13 dd if=/dev/zero of=file bs=16k oflag=dsync; rm file'";
    let [syncing] = run_until_counted(&cluster, [syncing]);
    assert!(hastener.wait().unwrap().success());
    assert_verdict(&syncing, "io", "I/O held it back: it waited for that ");

    // Other tests may leave the busy node so little that it does not stand out.
    let unequal = "-N2 --wrap 'srun sh -c \"load work 1 \\$((11 - 10 * SLURM_PROCID)) 1\"'";
    let has_had_a_core = |job: &Value| job["cpu_used_s"].as_f64() > Some(6.0);
    let unequal = wait_for("a free core", || run(&cluster, [unequal]).into_iter().find(has_had_a_core));
    assert_verdict(&unequal, "unequal-nodes", "node1 kept ");

    // The nodes' CPUs are pretended, so other tests may well take the real ones. That is not put down to the job.
    for healthy in [
        "-N2 --wrap 'timeout 13 mpirun -n 2 --bind-to none NPopenmpi -n 100000000 -u 8; true'",
        "-c3 --wrap 'timeout 11 gzip -1 </dev/urandom | gzip -1 | sha256sum'",
    ] {
        let [job] = run_until_counted(&cluster, [healthy]);
        let is_unblamed =
            ["none", "undecided", "cpu-contention"].map(Value::from).contains(&job["bottleneck"]);
        assert!(is_unblamed && job["runnable_s"].as_f64() > Some(10.0), "{job:#}");
    }
}
