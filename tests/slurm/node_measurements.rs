//! Without cgroups, the node plugin's figures match loads of known size.

use sledger_record::StepId;

use crate::{
    harness::{Cluster, Slurm},
    loads::{MIB, assert_memory, assert_near, cluster_with_load, named, node_records, settle},
};

on_each_slurm!(known_loads, a_record_says_whose_it_is);

#[test]
fn known_loads_with_contain_spank() {
    measure_known_loads(&cluster_with_load(
        Slurm::Trixie,
        &["--conf", "SlurmdParameters=config_overrides,contain_spank"],
    ));
}

fn known_loads(slurm: Slurm) {
    measure_known_loads(&cluster_with_load(slurm, &[]));
}

const LOADS: &str = r#"
submit() { sbatch --quiet --mem=2G -N1 -J "$1" "${@:3}" --wrap "$2"; }
submit dd 'dd if=/dev/zero of=file bs=8k count=25600 status=none; rm file'
submit relayed 'srun dd if=/dev/zero bs=8k count=2560 status=none >/dev/null'
submit brief 'load hold 500 0.3'
submit instant 'sleep 0.05'
submit at-once 'for n in 1 2 3 4; do load together 200 3 4 at-once & done; wait'
submit shared 'load share 200 3 5'
submit mapped 'head -c 200M /dev/zero >mapped; load map mapped 3; rm mapped'
submit tasks 'srun load together 20 3 16 tasks' -n16 -O
submit in-turn 'srun load hold 300 0; srun load hold 200 0'
submit spin 'load spin 1 spin'
submit orphan '(load spin 1 orphan && sleep 3 && touch spun & sleep 2); until [ -e spun ]; do sleep 1; done'
submit two-nodes 'srun load hold 200 0' -N2
"#;

fn measure_known_loads(cluster: &Cluster) {
    cluster.run_as("alice", LOADS);
    settle(cluster);
    cluster.run_as("alice", "srun -J spike load spike 300 1 128 4");
    settle(cluster);
    let records = node_records(cluster);
    let jobs = cluster.report("jobs");
    assert!(jobs.iter().all(|job| job["state"] == "COMPLETED"), "{jobs:#?}");

    let dd = named(&jobs, "dd");
    for (bytes, operations) in [("read_bytes", "read_ops"), ("write_bytes", "write_ops")] {
        assert_near(dd, bytes, 200.0 * MIB, 2.0 * MIB);
        assert_near(dd, operations, 25600.0, 256.0);
    }
    // slurmstepd reads this step's output and sends it on, which is not the step's doing.
    let relayed = records.iter().find(|record| record.job == 2 && record.step != StepId::BATCH).unwrap();
    assert!(relayed.usage.write_bytes.unwrap().0.abs_diff(20 << 20) < (20 << 20) / 100, "{relayed:?}");

    assert_memory(named(&jobs, "brief"), 500.0);
    assert_memory(named(&jobs, "at-once"), 800.0);
    assert_memory(named(&jobs, "shared"), 200.0);
    assert_near(named(&jobs, "mapped"), "peak_mem_bytes", 0.0, 100.0 * MIB);
    // Others on the machine can use up the samples that the spike asks for. Then the run must say so.
    let spike = named(&jobs, "spike");
    if !spike["caveat"].as_str().is_some_and(|caveat| caveat.contains("may be low")) {
        assert_near(spike, "peak_mem_bytes", 308.0 * MIB, 9.0 * MIB);
    }
    // These include srun, which is in the batch step.
    assert_near(named(&jobs, "tasks"), "peak_mem_bytes", 325.0 * MIB, 10.0 * MIB);
    assert_near(named(&jobs, "in-turn"), "peak_mem_bytes", 305.0 * MIB, 10.0 * MIB);
    assert_near(named(&jobs, "two-nodes"), "peak_mem_bytes", 405.0 * MIB, 12.0 * MIB);
    assert_near(named(&jobs, "two-nodes"), "peak_node_mem_bytes", 205.0 * MIB, 10.0 * MIB);

    let instant = named(&jobs, "instant");
    assert_near(instant, "cpu_used_s", 0.0, 0.2);
    assert_near(instant, "peak_mem_bytes", 0.0, 20.0 * MIB);
    assert_near(instant, "read_bytes", 0.0, 0.1 * MIB);
    assert_near(named(&jobs, "spin"), "cpu_used_s", 1.05, 0.1);
    assert_near(named(&jobs, "orphan"), "cpu_used_s", 1.1, 0.15);
}

fn a_record_says_whose_it_is(slurm: Slurm) {
    let cluster = Cluster::start(slurm, &[]);
    let script = "SLURM_CLUSTER_NAME=other SLURMD_NODENAME=other srun -n3 true; \
                  [ $SLURM_RESTART_COUNT ] || { touch ran; sleep 600; }";
    let job = cluster.sbatch("bob", &format!("-N2 -n3 --wrap '{script}'"));
    cluster.wait_until("test -e /home/bob/ran");
    cluster.run(&format!("scontrol requeue {job}"));
    cluster.wait_for_state(&job, "PENDING");
    // slurmd refuses a launch in the very second in which it revoked the job.
    cluster.run(&format!("sleep 2; scontrol update job={job} StartTime=now"));
    settle(&cluster);

    let mut found: Vec<String> = node_records(&cluster)
        .iter()
        .map(|record| {
            assert_eq!(
                (record.cluster.as_deref(), record.job.to_string(), record.uid),
                (Some("lab"), job.clone(), 5002)
            );
            let step = if record.step == StepId::BATCH { "batch" } else { "srun" };
            let (tasks, nodes) = (record.tasks.unwrap(), record.step_nodes.unwrap());
            format!("run {} {step} {}: {tasks} of {nodes}", record.restarts.unwrap_or(0), record.node)
        })
        .collect();
    found.sort();
    let each_run = ["batch node1: 1 of 1", "srun node1: 2 of 2", "srun node2: 1 of 2"];
    assert_eq!(found, [0, 1].map(|run| each_run.map(|step| format!("run {run} {step}"))).concat());
    let runs = cluster.report("jobs");
    assert!(runs.len() == 2 && runs.iter().all(|run| run["cpu_used_s"].is_number()), "{runs:#?}");
}
