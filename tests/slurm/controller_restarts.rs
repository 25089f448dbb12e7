//! Each run is recorded exactly once, though slurmctld is reconfigured and killed while jobs end.

use crate::harness::{Cluster, Slurm};

on_each_slurm!(five_hundred_jobs);

const JOBS: u64 = 500;

fn five_hundred_jobs(slurm: Slurm) {
    let cluster = Cluster::start(slurm, &["--conf", "BatchStartTimeout=1"]);
    // Slurm forgets the jobs that it had not saved before a crash, so they are all saved first.
    let job = "--no-requeue --output /dev/null --cpus-per-task 2 --wrap 'echo $SLURM_JOB_ID >>ran'";
    cluster.run_as("alice", &format!("touch ran; for job in $(seq {JOBS}); do sbatch --hold {job}; done"));
    cluster.stop_controller("TERM");
    cluster.start_controller();
    cluster.run(&format!("scontrol release $(seq -s, {JOBS})"));

    // The reports in between take the inbox away under the plugin's feet.
    let when_run = |count: u64| {
        cluster.wait_until(&format!("sledger jobs; (($(wc -l </home/alice/ran) >= {count}))"));
    };
    when_run(100);
    cluster.run("scontrol reconfigure");
    when_run(250);
    cluster.stop_controller("KILL");
    assert!(cluster.report("jobs").len() < JOBS as usize, "the crash came too late to test anything");
    cluster.start_controller();
    cluster.run("squeue -h -t pending -o %i | xargs -r scontrol release");

    // The new controller believes in jobs whose end it had not saved, until a reconfigure has it ask the nodes.
    cluster.wait_until("queue=$(squeue -h); [[ -z $queue ]] || { sleep 8; scontrol reconfigure; false; }");

    let runs = cluster.report("jobs --sort job_id");
    let ids: Vec<u64> = runs.iter().map(|run| run["job_id_raw"].as_u64().unwrap()).collect();
    assert_eq!(ids, (1..=JOBS).collect::<Vec<_>>());
    let ran = cluster.run("cat /home/alice/ran");
    for run in &runs {
        let has_run = ran.lines().any(|id| run["job_id"] == id);
        assert!(!run["end"].is_null() && (run["state"] == "COMPLETED") == has_run, "{run}");
    }
}
