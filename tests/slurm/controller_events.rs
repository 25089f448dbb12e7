//! What the controller's plugin records of known jobs, mostly with no slurmdbd to lean on.

use sledger_record::{Bytes, Gpus, JobRecord, Resources, Seconds, State, TimeLimit};

use crate::harness::{Cluster, Slurm};

on_each_slurm!(
    a_job_is_recorded_in_full,
    pending_ranges,
    each_resize_opens_a_run,
    suspension_is_not_run_time,
    requeuing_a_finished_job_leaves_its_run_alone,
);

fn runs_of(cluster: &Cluster, job: &str) -> Vec<JobRecord> {
    cluster.job_records().into_iter().filter(|run| run.id.lead().to_string() == job).collect()
}

fn gpus(list: &[(u32, Option<&str>)]) -> Option<Vec<Gpus>> {
    Some(list.iter().map(|&(count, kind)| Gpus { count, kind: kind.map(Into::into) }).collect())
}

fn a_job_is_recorded_in_full(slurm: Slurm) {
    let cluster = Cluster::start(slurm, &[]);
    let options = "-J '%s%n größe' --comment $'a|b\\nc' -A optics -p gpu,cpu -t 90 -N2 -c3 --mem 1500M";
    let job = cluster.sbatch("bob", &format!("{options} --gpus-per-node 2 --wrap 'exit 3'"));
    let typed = cluster.sbatch("bob", "--gres gpu:v100:1 --wrap 'kill -SEGV $$'");
    cluster.wait_for_empty_queue();

    let [JobRecord { association, request, outcome, .. }] = &runs_of(&cluster, &job)[..] else { panic!() };
    assert_eq!((association.uid, association.gid), (Some(5002), Some(5002)));
    assert_eq!(association.cluster.as_deref(), Some("lab"));
    assert_eq!(association.account.as_deref(), Some("optics"));
    assert!(matches!(association.partition.as_deref(), Some("gpu" | "cpu")));
    assert_eq!(request.name.as_deref(), Some("%s%n größe"));
    assert_eq!(request.comment.as_deref(), Some("a|b\nc"));
    assert_eq!(request.work_dir.as_deref(), Some("/home/bob"));
    assert_eq!(request.time_limit, Some(TimeLimit::Limited(Seconds(5400))));
    assert_eq!((outcome.state, outcome.exit_code, outcome.signal), (Some(State::Failed), Some(3), Some(0)));
    assert_eq!(outcome.node_list.as_deref(), Some("node[1-2]"));
    let (cpus, nodes, memory) = (Some(6), Some(2), Some(Bytes::from_mib(3000)));
    let asked =
        Resources { cpus, nodes, memory, gpus: gpus(&[(4, None)]), billing: Some(6), ..Resources::default() };
    assert_eq!(request.resources, asked);
    assert_eq!(outcome.allocated, Resources { gpus: gpus(&[(2, Some("a100")), (2, Some("v100"))]), ..asked });

    let [JobRecord { request, outcome, .. }] = &runs_of(&cluster, &typed)[..] else { panic!() };
    assert_eq!(request.resources.gpus, gpus(&[(1, Some("v100"))]));
    assert_eq!(outcome.allocated.gpus, request.resources.gpus);
    assert_eq!(outcome.signal, Some(11));

    let latin1 = cluster.sbatch("bob", "--hold --comment $'\\xe9' --wrap true");
    cluster.run_as("bob", &format!("scancel {latin1}"));
    assert_eq!(runs_of(&cluster, &latin1)[0].request.comment.as_deref(), Some("\u{fffd}"));
    assert_eq!(cluster.report(&format!("jobs -j {job}"))[0]["user"], "bob");
}

fn pending_ranges(slurm: Slurm) {
    let cluster = Cluster::start(slurm, &[]);
    let holed = cluster.sbatch("bob", "--hold -a 1-100%5 -G 3 --wrap true");
    let strided = cluster.sbatch("bob", "--hold -a 0-96:4 --wrap true");
    let named = cluster.sbatch("bob", "--hold -a 1-9 --wrap true");
    cluster.run_as(
        "bob",
        &format!("scancel {holed}_7; scancel {holed}; scancel {strided}; scancel {named}_[1-9]"),
    );

    let runs = cluster.job_records();
    let ids: Vec<String> = runs.iter().map(|run| run.id.to_string()).collect();
    assert_eq!(ids, ["1_[1-6,8-100%5]", "2_[0-96:4]", "3_[...]"]);
    assert_eq!(runs[0].request.resources.gpus, gpus(&[(3, None)]));
    for JobRecord { outcome, .. } in runs {
        assert_eq!((outcome.state, outcome.cancelled_by), (Some(State::Cancelled), Some(5002)));
        assert_eq!((outcome.start, outcome.node_list, outcome.allocated), (None, None, Resources::default()));
    }
}

/// Slurm forgets the first resize at the second, and the restart makes the plugin forget too.
fn each_resize_opens_a_run(slurm: Slurm) {
    let node3 = "NodeName=node3 NodeAddr=127.0.0.1 Port=17003 CPUs=16 RealMemory=32000 State=DOWN";
    let cluster =
        Cluster::start(slurm, &["--accounting", "--conf", node3, "--conf", "PartitionName=all Nodes=ALL"]);
    cluster.run(
        "mkdir /srv/spool/node3; slurmd -N node3 &>/dev/null; scontrol update node=node3 state=resume || :",
    );
    let job = cluster.sbatch("carol", "-p all -N3 --mem 1G --wrap 'sleep 600'");
    cluster.wait_for_state(&job, "RUNNING");
    // 22.05 refuses a resize until slurmdbd has heard of the last one.
    let shrink = |nodes| cluster.wait_until(&format!("sleep 2; scontrol update job={job} NumNodes={nodes}"));
    shrink(2);
    cluster.stop_controller("TERM");
    cluster.start_controller();
    shrink(1);
    cluster.run(&format!("sleep 2; scancel {job}"));

    let runs = runs_of(&cluster, &job);
    let shapes: Vec<_> = runs.iter().map(|run| (run.outcome.state, run.outcome.allocated.nodes)).collect();
    let (resizing, cancelled) = (Some(State::Resizing), Some(State::Cancelled));
    assert_eq!(shapes, [(resizing, Some(3)), (resizing, Some(2)), (cancelled, Some(1))]);
    for pair in runs.windows(2) {
        assert_eq!((pair[1].submit, pair[1].outcome.start), (pair[0].outcome.end, pair[0].outcome.end));
    }
    for JobRecord { outcome, .. } in runs {
        assert_eq!(outcome.elapsed, outcome.end.unwrap().since(outcome.start.unwrap()));
        assert!(outcome.elapsed >= Some(Seconds(2)));
    }
    assert_eq!(cluster.run("ls $SLEDGER_STORE/resized"), "");
}

fn suspension_is_not_run_time(slurm: Slurm) {
    let cluster = Cluster::start(slurm, &[]);
    let job = cluster.sbatch("alice", "--wrap 'sleep 600'");
    cluster.wait_for_state(&job, "RUNNING");
    let pause = format!("sleep 2; scontrol suspend {job}; sleep 3");
    let run_time = format!("squeue -h -j {job} -o %M");
    let shown = cluster.run(&format!("{pause}; scontrol resume {job}; {pause}; {run_time}; scancel {job}"));

    let outcome = &runs_of(&cluster, &job)[0].outcome;
    let Seconds(elapsed) = outcome.elapsed.unwrap();
    assert_eq!(format!("{}:{:02}", elapsed / 60, elapsed % 60), shown);
    assert!(outcome.suspended >= Some(Seconds(3)), "{outcome:?}");
}

fn requeuing_a_finished_job_leaves_its_run_alone(slurm: Slurm) {
    let cluster = Cluster::start(slurm, &[]);
    let job = cluster.sbatch("alice", "--requeue --wrap 'exit 3'");
    cluster.wait_for_state(&job, "FAILED");
    let finished = cluster.report("jobs -o state,end,elapsed_s,exit_code").remove(0);
    cluster.run(&format!("sleep 2; scontrol requeuehold {job}"));
    cluster.wait_for_state(&job, "PENDING");
    cluster.run(&format!("scancel {job}"));

    let runs = cluster.report("jobs -o state,end,elapsed_s,exit_code --sort submit");
    assert_eq!((runs.len(), &runs[0]), (2, &finished));
    assert_eq!((&runs[0]["state"], &runs[1]["state"]), (&"FAILED".into(), &"CANCELLED".into()));
}
