//! What a pending job is told of its start, set beside what Slurm itself says.

use serde_json::json;

use crate::harness::{Cluster, Slurm, wait_for};

on_each_slurm!(a_pending_job_shows_its_place_and_what_holds_it);

/// Job 1 takes all of node2, and 2 and 3 wait for it.
const JOBS: &str = r#"
submit() { sbatch --quiet -t 60 --mem 100M -A vision "$@" --wrap 'until test -e go; do sleep 0.2; done'; }
submit -w node2 --exclusive -p gpu
submit -w node2 -p gpu
submit -w node2 -p gpu
submit -w node1 -d afterok:1
submit -w node1 --qos high
submit -w node1 --qos high
submit -w node1 -p short -t 20
"#;

fn a_pending_job_shows_its_place_and_what_holds_it(slurm: Slurm) {
    let cluster =
        Cluster::start(slurm, &["--accounting", "--conf", "PartitionName=short Nodes=node1 MaxTime=10"]);
    cluster.run("sacctmgr -i modify qos high set MaxJobsPerUser=1");
    cluster.run("sacctmgr -i modify account genomics set GrpTRES=cpu=1,mem=9G");
    cluster.run_as("alice", JOBS);
    cluster.wait_for_state("1", "RUNNING");
    cluster.run("scontrol update job=2 priority=5; scontrol update job=3 priority=9");
    cluster.sbatch("carol", "-w node1 -c 2 --mem 100M --wrap true");

    let says = |job: u32, words: &str| {
        wait_for(words, || cluster.run(&format!("sledger job {job}")).contains(words).then_some(()));
    };
    says(4, "It waits for a job that it depends on (afterok:1).");
    says(6, "(QOSMaxJobsPerUserLimit): MaxJobsPerUser=1 of QOS high.");
    says(7, "(MaxTime=00:10:00 of partition short).");
    says(8, "(AssocGrpCpuLimit): GrpTRES=cpu=1 of account genomics.");
    says(3, "by Slurm's own estimate");
    let rows = cluster.report("jobs -j 2,3,4 -o job_id,queue_position");
    assert_eq!(json!(rows.iter().map(|row| &row["queue_position"]).collect::<Vec<_>>()), json!([2, 1, null]));
    cluster.wait_until("[[ $(sledger jobs -nP -j 3 -o expected_start | xargs date +%s -d) == $(SLURM_TIME_FORMAT=%s squeue -hj 3 -o %S) ]]");

    cluster.run_as("alice", "touch go");
    for job in ["2", "4", "6"] {
        cluster
            .wait_until(&format!("[[ $(sledger jobs -nP -j {job} -o state,source) == 'COMPLETED|plugin' ]]"));
    }
    says(4, "It waited for a job that it depends on (afterok:1).");
    says(6, "It waited because of a limit on jobs that is set for its QOS");
    // Slurm's own record has no reason for a job that only waited its turn.
    assert!(cluster.report("jobs -j 2 -o reason")[0]["reason"].is_string());
}
