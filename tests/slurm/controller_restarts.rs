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
    cluster.run(&format!("scontrol release $(seq -s, {})", JOBS - 100));

    // The reports in between take the inbox away under the plugin's feet.
    cluster.run(
        "when_run() { timeout 240 sh -c \"until [ \\$(wc -l </home/alice/ran) -ge $1 ]; do $2; done\"; }
        when_run 100 'sledger jobs >/dev/null'; scontrol reconfigure
        when_run 250 'sleep 0.02'; kill -KILL $(</srv/log/slurmctld.pid)",
    );
    cluster.wait_until("! pgrep slurmctld");
    let ended_before = cluster.report("jobs --state COMPLETED");
    assert!((100..JOBS as usize).contains(&ended_before.len()), "{}", ended_before.len());
    cluster.start_controller();

    // The new controller believes in jobs whose end it had not saved, until the nodes register anew.
    // It starts again those whose start it had not saved, for which slurmd may have its node drained.
    cluster.wait_until(
        "queue=$(squeue -h); [[ $queue ]] || exit 0
        set +e
        squeue -h -t pending -o %i | paste -sd, | xargs -r scontrol release
        scontrol update NodeName=node[1-2] State=RESUME
        sleep 6; kill -HUP $(cat /srv/log/slurmd-*.pid); false",
    );

    let (forgotten, runs): (Vec<_>, Vec<_>) =
        cluster.report("jobs --sort job_id").into_iter().partition(|run| run["state"].is_null());
    let ids: Vec<u64> = runs.iter().map(|run| run["job_id_raw"].as_u64().unwrap()).collect();
    assert_eq!(ids, (1..=JOBS).collect::<Vec<_>>());
    let ran = cluster.run("cat /home/alice/ran");
    for launch in &forgotten {
        let again = runs.iter().find(|run| run["job_id"] == launch["job_id"]).unwrap();
        assert!(again["caveat"].as_str().is_some_and(|it| it.contains("launched twice")), "{launch} {again}");
    }
    for run in &runs {
        let has_run = ran.lines().any(|id| run["job_id"] == id);
        let had_ended =
            ended_before.iter().any(|before| ["job_id", "start"].iter().all(|key| before[key] == run[key]));
        assert!(
            !run["end"].is_null() && if run["state"] == "COMPLETED" { has_run } else { !had_ended },
            "{run}"
        );
    }
}
