//! A job's details and billing, from the controller's plugin and from sacct, and who sees its submit line.

use serde_json::{Value, json};

use crate::harness::{Cluster, Slurm};

on_each_slurm!(without_slurmdbd, sacct_agrees_but_cuts_the_fraction);

const WEIGHTED: &str = "PartitionName=cpu Nodes=node[1-2] Default=YES TRESBillingWeights=CPU=0.75,Mem=0.125G";
const NODE1: &str =
    "NodeName=node1 NodeAddr=127.0.0.1 Port=17001 CPUs=16 RealMemory=32000 Gres=gpu:a100:4 Features=fast";

/// 3 × 0.75 + 2 × 0.125
const FULL: &str = "-J fit -A vision -c3 --mem 2G -C fast --reservation course --wckey moss -o %x-%u-%5j.out -e %x-%j.err fit.sh hunter2";

/// Submits the jobs 1 to 3 as alice, and waits for them.
fn start(slurm: Slurm, options: &[&str]) -> Cluster {
    let cluster = Cluster::start(slurm, &[&["--conf", WEIGHTED, "--conf", NODE1], options].concat());
    cluster.run("scontrol create reservation=course users=alice nodes=node1 starttime=now duration=60");
    // slurmdbd finds a job's reservation only if that began in an earlier second.
    cluster.run("sleep 2");
    cluster.run_as("alice", "printf '#!/bin/sh\\n' >fit.sh");
    cluster.sbatch("alice", &format!("--hold {FULL}"));
    cluster.sbatch("alice", "-a 7 -d afterany:1 --mem 1G --wrap true");
    // Only squeue knows of them so far.
    cluster.wait_until("[[ $(sledger jobs -nP -j 1,2 -o stderr_path | xargs) == *fit-1.err*slurm-2_*.out ]]");
    cluster.run_as("alice", "scontrol release 1; srun -L solver:2 -p gpu -c2 /bin/true");
    cluster.wait_for_empty_queue();
    cluster
}

fn column(rows: &[Value], field: &str) -> Value {
    rows.iter().map(|row| row[field].clone()).collect()
}

fn without_slurmdbd(slurm: Slurm) {
    let cluster = start(slurm, &["--conf", "Licenses=solver:4"]);
    let runs = cluster.report("jobs -o all");
    assert_eq!(column(&runs, "billing"), json!([2.5, 0.875, 2]));
    assert_eq!(column(&runs, "script_path"), json!(["/home/alice/fit.sh", null, "/bin/true"]));
    let written = cluster.run("ls /home/alice/*.out");
    let (named, default) = written.split_once('\n').unwrap();
    assert_eq!(column(&runs, "stdout_path"), json!([named, default, null]));
    let errors = cluster.run("ls /home/alice/*.err");
    assert_eq!(column(&runs, "stderr_path"), json!([errors, default, null]));
    assert_eq!(column(&runs, "array_task"), json!([null, 7, null]));
    let details = ["reservation", "constraints", "wckey", "submit_line"].map(|field| &runs[0][field]);
    assert_eq!(json!(details), json!(["course", "fast", "moss", format!("sbatch --parsable --hold {FULL}")]));
    assert_eq!(runs[0]["priority"].to_string(), cluster.run("squeue -h -t all -j 1 -o %Q"));

    cluster.run(
        r#"printf 'socket = "/tmp/ledger"\n[coordinators]\nvision = ["bob"]\n' >/etc/slurm/sledger.toml"#,
    );
    cluster.run("setsid sledger serve &>/dev/null </dev/null &");
    cluster.wait_until("sledger jobs --server /tmp/ledger");
    for question in [
        "job 1",
        "job 1 --format json",
        "jobs -o all",
        "jobs --where \"submit_line ~ '*hunter*'\" -o submit_line",
    ] {
        let [owner, coordinator] =
            ["alice", "bob"].map(|user| cluster.run_as(user, &format!("sledger {question}")));
        assert!(
            owner.contains("hunter2") && !coordinator.contains("hunter2"),
            "{question}:\n{owner}\n{coordinator}"
        );
        assert_eq!(coordinator.contains("fit.sh"), !question.contains("--where"), "{coordinator}");
    }

    cluster.stop_controller("TERM");
    cluster.run("echo JobCompParams=no_submit_line >>/etc/slurm/slurm.conf");
    cluster.start_controller();
    let job = cluster.sbatch("alice", "fit.sh swordfish");
    cluster.wait_for_empty_queue();
    let runs = cluster.report(&format!("jobs -j {job} -o script_path,submit_line"));
    assert_eq!(runs, [json!({"script_path": "/home/alice/fit.sh", "submit_line": null})]);
    cluster.run("! grep -r swordfish $SLEDGER_STORE");
}

fn sacct_agrees_but_cuts_the_fraction(slurm: Slurm) {
    let licences = ["--conf", "Licenses=solver:4", "--conf", "AccountingStorageTRES=gres/gpu,license/solver"];
    let cluster = start(slurm, &[&["--accounting"], &licences[..]].concat());
    // By its id, sacct finds a short job some seconds before slurmdbd has heard of its start.
    cluster.wait_until("[[ $(sacct -anX -S now-1hour -o State | grep -c COMPLETED) == 3 ]]");
    let recorded = cluster.report("jobs -o all");
    cluster.run("sledger import --store /tmp/imported");
    let imported = cluster.report("jobs -o all --store /tmp/imported");
    assert_eq!(column(&imported, "billing"), json!([2, null, 2]));
    for field in ["reservation", "constraints", "submit_line"] {
        assert_eq!(column(&imported, field), column(&recorded, field), "{field}");
    }
    assert_eq!(recorded[0]["stderr_path"], "/home/alice/fit-1.err");
    // sacct has these from 24.05 on.
    for field in ["stdout_path", "stderr_path"] {
        let due = if slurm == Slurm::Host { &Value::Null } else { &recorded[0][field] };
        assert_eq!(&imported[0][field], due);
    }

    let asked = "-XnP -j 1,3 -o JobID,ReqTRES,AllocTRES,Reservation,Constraints,Reason,SubmitLine";
    let of_sacct = cluster.run(&format!("sacct -a {asked}"));
    assert!(of_sacct.contains("license/solver=2"), "{of_sacct}");
    assert_eq!(cluster.run(&format!("sledger jobs {asked}")), of_sacct);
    cluster.run("sledger import");
    assert_eq!(column(&cluster.report("jobs -o billing"), "billing"), json!([2.5, 0.875, 2]));
}

#[test]
fn sbatch_resubmits_the_failed_tasks_and_nothing_if_there_are_none() {
    let cluster = Cluster::start(Slurm::Host, &["--accounting"]);
    cluster.run_as(
        "alice",
        r#"printf '#!/bin/bash\necho "task $SLURM_ARRAY_TASK_ID$1" >>ran\n[[ -e mended || $SLURM_ARRAY_TASK_ID != [134] ]]\n' >sweep.sh"#,
    );
    let finish = |array: &str, tasks: u32| {
        cluster.wait_until(&format!(
            "[[ $(sacct -nX -u alice -j {array} -o State | grep -c 'COMPLETED\\|FAILED') == {tasks} ]]"
        ));
        cluster.run_as("alice", "sledger import --store own; sort ran; rm ran")
    };
    let again = |array: &str| {
        format!("sbatch --parsable --array=$(sledger job {array} --failed-tasks --store own) sweep.sh")
    };
    let first = cluster.sbatch("alice", "--array=0-4%3 -J again --mem 100M sweep.sh 'a;b'");
    finish(&first, 5);
    // The line that `job` prints works as it stands, from any folder.
    cluster.wait_until(&format!("sledger job {first} | grep -q 'FAILED, 3 tasks'"));
    let page = cluster.run(&format!("sledger job {first}"));
    let line = page.lines().skip_while(|line| *line != "To run them again:").nth(1).unwrap();
    let submitted = cluster.run_as("alice", &format!("cd /\n{line}"));
    let pasted = submitted.rsplit(' ').next().unwrap();
    assert!(finish(pasted, 3).ends_with("skipped\ntask 1a;b\ntask 3a;b\ntask 4a;b"), "{line}");
    let kept = cluster.run(&format!("sacct -anXP -j {pasted} -o JobName,ReqMem | sort -u"));
    assert_eq!(kept, "again|100M");
    let second = cluster.run_as("alice", &format!("touch mended; {}", again("last")));
    assert!(finish(&second, 3).ends_with("skipped\ntask 1\ntask 3\ntask 4"));
    for array in [second.as_str(), "999"] {
        let said = cluster.run_as("alice", &format!("! {} 2>&1", again(array)));
        assert!(said.contains("Invalid job array specification"), "{said}");
    }
    // An empty list would have run the script.
    finish(&cluster.sbatch("alice", "--array= sweep.sh"), 1);
}
