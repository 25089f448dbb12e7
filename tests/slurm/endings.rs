//! Each way in which a job can die is brought about, and named: from the plugins alone, and from sacct alone.

use regex::Regex;

use crate::{
    harness::{Cluster, Slurm, wait_for},
    loads::install,
};

on_each_slurm!(each_cause_is_named);

const SETTINGS: [&str; 5] = [
    "JobAcctGatherParams=OverMemoryKill",
    "JobAcctGatherFrequency=task=1",
    "PreemptType=preempt/partition_prio",
    "PreemptMode=CANCEL",
    "PartitionName=urgent Nodes=node2 PriorityTier=10",
];

const SEGV_ON_NODE2: &str = "[ $SLURMD_NODENAME = node1 ] || kill -SEGV $$";

/// A job's name, and a pattern for its sentence.
const CAUSES: &[(&str, &str)] = &[
    ("slow", "It reached its time limit of 00:01:00"),
    ("code", "The batch script exited with code 3 on node1"),
    ("step_code", "Step 1 exited with code 4 on node2"),
    ("harmless_step", "The batch script exited with code 5 on node1"),
    ("signal", "The batch script was killed by SIGABRT on node1"),
    ("step_signal", "Step 0 was killed by SIGSEGV( on node2, and the job exited with code 139)?"),
    (
        "typo",
        "The batch script exited with code 127 on node1, which is how a shell reports a command that it cannot find",
    ),
    (
        "greedy",
        // slurmstepd and slurmd both watch the limit. With cgroups it is the kernel, as in `cgroups.rs`.
        "(Step 0 was killed by SIGKILL on node1|It was cancelled by root) after going over the memory limit \
         [(]measured peak [0-9.]+M, job's limit 100M[)](, and the job exited with code 137)?",
    ),
    ("mute", "(It|The batch script) ended with signal 53 on node1, .* output file that it cannot open"),
    ("by_admin", "It was cancelled by carol"),
    ("by_owner", "It was cancelled by alice before it started"),
    ("late", "It could not finish by its deadline, so Slurm ended it before it started"),
    ("unbooted", "Its node node1 failed to boot"),
    ("preempted", "It was preempted, to make room for another job"),
    ("stranded", "Its node node2 failed"),
];

fn each_cause_is_named(slurm: Slurm) {
    let settings = SETTINGS.iter().flat_map(|line| ["--conf", line]);
    let cluster = Cluster::start(slurm, &Vec::from_iter(settings.chain(["--accounting"])));
    bring_about(&cluster);

    let from_plugins = sentences(&cluster, "");
    assert!(from_plugins.contains("SIGSEGV on node2"), "{from_plugins}");
    cluster.wait_until(&format!("[[ $(sacct -anXj $(seq -s, 20) | wc -l) == {} ]]", CAUSES.len()));
    cluster.wait_until("[[ $(sacct -anj $(seq -s, 20) -o State) != *@(RUNNING|PENDING)* ]]");
    cluster.run("sledger import --store /tmp/imported");
    for found in [from_plugins, sentences(&cluster, "--store /tmp/imported")] {
        for (name, sentence) in CAUSES {
            let line = Regex::new(&format!("(?m)^{name}\t{sentence}\\.$")).unwrap();
            assert!(line.is_match(&found), "{name} is not \"{sentence}\" in:\n{found}");
        }
    }
    let page = cluster.run("sledger job 2");
    assert!(
        page.starts_with(
            "The batch script exited with code 3 on node1.\nIts output: /home/alice/slurm-2.out\n"
        ),
        "{page}"
    );
}

/// A node's record may come after the controller's.
fn sentences(cluster: &Cluster, source: &str) -> String {
    cluster.wait_until("! pgrep slurmstepd");
    cluster.run(&format!("sledger jobs {source} -o name,why --format tsv"))
}

fn bring_about(cluster: &Cluster) {
    let submit = |name: &str, options: &str, script: &str| {
        cluster.sbatch("alice", &format!("--no-requeue -J {name} {options} --wrap '{script}'"))
    };
    let running = |name: &str, options: &str| {
        let job = submit(name, options, &format!("touch {name}; until [ -e stop ]; do sleep 1; done"));
        cluster.wait_until(&format!("test -e /home/alice/{name}"));
        job
    };
    install(cluster, "load.c", &[], "load");
    install(cluster, "fail_to_boot.c", &[], "fail-to-boot");
    cluster.run(&format!("echo '{SEGV_ON_NODE2}' >/srv/bin/segv-on-node2"));
    cluster.run("sacctmgr -i modify user carol set AdminLevel=Operator");

    running("slow", "-w node1 -t 1");
    submit("code", "-w node1", "exit 3");
    let on_both = [
        submit("step_code", "-N2", r#"srun true; srun -N1 -w node2 sh -c "exit 4""#),
        submit("step_signal", "-N2", "srun sh /srv/bin/segv-on-node2"),
    ];
    submit("harmless_step", "-w node1", "srun false; exit 5");
    submit("signal", "-w node1", "kill -ABRT $$");
    submit("typo", "-w node1", "no-such-program");
    submit("mute", "-w node1 -o /etc/passwd", "true");
    submit("greedy", "-w node1 --mem 100M", "srun load hold 300 600");
    let held = submit("by_owner", "--hold", "true");
    cluster.run_as("alice", &format!("scancel {held}"));
    let job = running("by_admin", "-w node1");
    // The controller hears of her rights from slurmdbd.
    wait_for("carol's scancel", || {
        cluster
            .shell("carol", &format!("scancel {job}; squeue -h -t all -j {job} -o %T | grep -v RUNNING"))
            .output()
            .unwrap()
            .status
            .success()
            .then_some(())
    });
    let job = running("unbooted", "-w node1");
    cluster.run(&format!("fail-to-boot /usr/lib/*/slurm-wlm/libslurmfull.so {job}"));

    on_both.iter().for_each(|job| cluster.wait_for_state(job, "FAILED"));
    running("preempted", "-w node2 --exclusive");
    running("stranded", "-p urgent --exclusive");
    // `stranded` holds the node for as long as this needs it.
    let late = submit("late", "-w node2 -t 1 --deadline now+90", "true");
    cluster.wait_for_state(&late, "DEADLINE");
    cluster.run("scontrol update node=node2 state=down reason=test");
    cluster.wait_for_empty_queue();
    // The controller does not tell a node that is down to end its job.
    cluster.run("touch /home/alice/stop");
}
