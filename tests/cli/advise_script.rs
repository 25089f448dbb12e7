//! `sledger advise SCRIPT`

use serde_json::json;
use sledger_record::{Record, Seconds, State, TimeLimit, tres};

use crate::support::*;

/// Six runs of `job.sh` with a limit of ten hours. Each took an hour, kept so many cores busy, and peaked at 2G.
fn ran(requested: &str, allocated: &str, busy: u64) -> Sandbox {
    Sandbox::with((1..=6).flat_map(|day| run(day, requested, allocated, busy, State::Completed)))
}

fn run(day: i64, requested: &str, allocated: &str, busy: u64, state: State) -> [Record; 2] {
    let mut job = mine(job(&day.to_string(), "", day * 24 * HOUR, HOUR, allocated));
    (job.request.name, job.request.resources) = (Some("job.sh".into()), tres::parse(requested).unwrap());
    (job.request.time_limit, job.outcome.state) = (Some(TimeLimit::Limited(Seconds(36_000))), Some(state));
    (job.association.account, job.association.partition) = (Some("moss".into()), Some("cpu".into()));
    [measured(&job, "batch", "n1", busy * 3600, 2048).into(), job.into()]
}

/// The options of the new script, but for its name.
fn rewritten(sandbox: &Sandbox, options: &str, commands: &str) -> String {
    sandbox.write("job.sh", format!("#!/bin/bash\n#SBATCH {options}\n{commands}\n"));
    sandbox.typed("advise job.sh -o new/job.sh --force").succeeded();
    let new = sandbox.read("new/job.sh");
    assert!(new.ends_with(&format!("\n{commands}\n")), "{new}");
    Vec::from_iter(new.lines().filter_map(|line| line.strip_prefix("#SBATCH "))).join(" ")
}

#[test]
fn each_request_is_changed_in_the_form_in_which_it_was_made() {
    // 1.25 × 2G is 2560M. 2.25 × the hour is 02:30:00 once rounded, and so is 1.25 × (the hour and its CPU hour).
    let eight = "cpu=8,mem=16G,node=1";
    for (requested, allocated, busy, options, commands, expected) in [
        (eight, eight, 1, "-c8 --mem 16G -t 600", "work", "-c1 --mem 2560M -t 02:30:00"),
        (eight, eight, 1, "-c 8 --mem-per-cpu=2G", "work", "-c 1 --mem-per-cpu=2560M --time=02:30:00"),
        (eight, eight, 8, "-c 8 --mem-per-cpu=2G -t 600", "work", "-c 8 --mem-per-cpu=320M -t 02:30:00"),
        (
            eight,
            eight,
            1,
            "-N1 -n8 --mem-per-cpu=2G -t600",
            "srun a",
            "-N1 -n8 --mem-per-cpu=320M -t02:30:00",
        ),
        // The tasks may be spread over nodes, and not evenly.
        (eight, eight, 1, "-n8 --mem-per-cpu=2G -t600", "srun a", "-n8 --mem-per-cpu=384M -t02:30:00"),
        (eight, eight, 2, "-N1 -n2 -c4 --mem=16G -t600", "srun a", "-N1 -n2 -c1 --mem=2560M -t04:00:00"),
        (eight, eight, 1, "-c8 --mem=16G -t600", "srun -c 8 --mem=9G a", "-c8 --mem=16G -t02:30:00"),
        (
            eight,
            eight,
            1,
            "-c8 --mem=16G -t600",
            "srun -c$SLURM_CPUS_PER_TASK a",
            "-c1 --mem=2560M -t02:30:00",
        ),
        (eight, eight, 1, "-c8 --mem=16G -t600", "O='-c8'\nsrun -l ${O} a", "-c8 --mem=16G -t02:30:00"),
        (eight, eight, 1, "-c8 --mem=16G -t600", "A=./a\nsrun \"$A\"", "-c1 --mem=2560M -t02:30:00"),
        // These are not the job that has run.
        (eight, eight, 1, "-c8 --mem=16G -t600 -G1", "work", "-c8 --mem=16G -t600 -G1"),
        (eight, eight, 1, "-c8 --mem=30G -t2-0", "work", "-c8 --mem=30G -t2-0"),
        (eight, "cpu=128,mem=16G,node=1", 1, "-c8 --mem=16G -t600", "work", "-c8 --mem=16G -t02:30:00"),
        (
            "cpu=1,mem=8G,node=1",
            "cpu=2,mem=16G,node=1",
            1,
            "--mem-per-cpu=8G -t600",
            "a",
            "--mem-per-cpu=1280M -t02:30:00",
        ),
        (
            "cpu=1,gres/gpu=2,node=1",
            "cpu=1,mem=16G,gres/gpu=2,node=1",
            1,
            "--gres=gpu:a100:2 --mem-per-gpu=8G -t600",
            "work",
            "--gres=gpu:a100:2 --mem-per-gpu=1280M -t02:30:00",
        ),
    ] {
        let sandbox = ran(requested, allocated, busy);
        assert_eq!(rewritten(&sandbox, options, commands), expected, "{options}; {commands}");
        assert_eq!(rewritten(&sandbox, expected, commands), expected, "advice on the advised script");
    }
}

#[test]
fn a_script_gets_its_changed_lines_its_cost_and_what_is_left_of_the_budget() {
    let sandbox = ran("cpu=8,mem=16G,node=1", "cpu=8,mem=16G,node=1", 1);
    let settings = "[billing]\ncurrency = 'EUR'\n[[billing.rates]]\nfrom = 2020-01-01\ncpu_hour = 0.10\ngpu_hour = 0\n\
                    [accounts.moss]\nparent = 'life'\nbudget = 100\n[accounts.life]\nbudget = 6\n";
    sandbox.write("sledger.toml", settings);
    let script =
        "#!/bin/sh\r\n#SBATCH -c 8 --array=1-19:2%3  # many\r\n#SBATCH --time=10:00:00\r\ntouch ran\r\n";
    sandbox.write("job.sh", script);
    let ran = sandbox.typed("advise job.sh -o new.sh").succeeded();
    assert_contains(
        &ran.stdout,
        "- #SBATCH -c 8 --array=1-19:2%3  # many\n+ #SBATCH -c 1 --array=1-19:2%3  # many\n",
    );
    // Ten tasks, of 2.5 CPU hours and of 80. The six runs have cost 4.80.
    assert_contains(&ran.stdout, "at most 2.50 EUR for its 10 tasks; 80.00 EUR without the change");
    assert_contains(&ran.stdout, "life has 1.20 EUR left, which may not cover it");
    assert_contains(&ran.stderr, "saved for Windows");
    let new = "#!/bin/sh\n#SBATCH -c 1 --array=1-19:2%3  # many\n#SBATCH --time=02:30:00\n\
               #SBATCH --mem=2560M\n#SBATCH --job-name=job.sh\ntouch ran\n";
    assert_eq!(sandbox.read("new.sh"), new);
    assert_eq!(
        pick(&sandbox.rows(&["advise", "job.sh"]), "name,cpus,cost_at_most,budget_left,wait_low_s"),
        json!([["job.sh", 1, 2.5, 1.2, null]])
    );

    // A new job is taken to be for the account of its owner's last. Two GPUs bring six CPUs.
    sandbox.write("first.sh", "#!/bin/sh\n#SBATCH -t 60 --gres=gpu:2 --cpus-per-gpu=3\n");
    assert_eq!(pick(&sandbox.rows(&["advise", "first.sh"]), "cost_at_most,budget_left"), json!([[0.6, 1.2]]));

    sandbox.typed("advise job.sh -o job.sh --force").failed_with(1, "one of this command's inputs");
    sandbox.write("other.sh", "#!/bin/sh\nother work\n");
    sandbox.typed("advise job.sh -o other.sh").failed_with(1, "add --force");
    sandbox.typed("advise job.sh -o new.sh").succeeded();
    assert!(sandbox.read("job.sh") == script && !sandbox.path("ran").exists());
}

#[test]
fn a_script_that_cannot_be_read_safely_gets_only_words() {
    let sandbox = ran("cpu=8,mem=16G,node=1", "cpu=8,mem=16G,node=1", 1);
    for (lines, cause) in [
        ("#SBATCH -c8\n#SBATCH hetjob\n#SBATCH -n4", "it is a heterogeneous job"),
        ("#SBATCH --tim=5", "--tim could be --time or --time-min"),
        ("#PBS -l mem=4gb", "it has #PBS lines"),
        ("#SBATCH --mem=$SIZE", "--mem cannot be \"$SIZE\""),
        ("#SBATCH --mem=4G --mem-per-cpu=1G", "which sbatch refuses"),
        ("#SBATCH --time=1:00:00 hours", "\"hours\" is no option"),
    ] {
        sandbox.write("job.sh", format!("#!/bin/bash\n{lines}\nwork\n"));
        let ran = sandbox.typed("advise job.sh -o new.sh").failed_with(1, cause);
        assert_contains(&ran.stdout, "Memory  2.5G a node: peak 2G of 16G in 6 runs");
        assert!(!sandbox.path("new.sh").exists());
    }
    sandbox.write("never.sh", "#!/bin/bash\n#SBATCH --mem=4G\n");
    assert_contains(&sandbox.stdout(&["advise", "never.sh"]), "has ended yet");
    assert_contains(&sandbox.stdout(&["advise", "never.sh", "--name", "job.sh"]), "+ #SBATCH --mem=2560M");
}

#[test]
fn a_request_that_ran_out_is_raised_as_far_as_the_partition_and_the_qos_allow() {
    let size = "cpu=1,mem=20G,node=1";
    let sandbox = Sandbox::with(
        [run(1, size, size, 1, State::OutOfMemory), run(2, size, size, 1, State::Timeout)].concat(),
    );
    assert_eq!(rewritten(&sandbox, "--mem=20G -t600", "work"), "--mem=40G -t20:00:00");
    assert_contains(&sandbox.stdout(&["advise"]), "check that the partition allows this");

    sandbox.write("slurm.conf", "ClusterName=lab\nAccountingStorageType=accounting_storage/slurmdbd\n");
    let node = "NodeName=n1 CoresPerSocket=4 CPUTot=8 Gres=(null) Sockets=1 MemSpecLimit=2048 State=IDLE Partitions=cpu CfgTRES=cpu=8,mem=32G";
    let partition = "PartitionName=cpu Default=YES QoS=short MaxTime=16:00:00 Nodes=n1 OverSubscribe=NO";
    sandbox.program(
        "scontrol",
        &format!("case $* in *nodes) echo '{node}' ;; *partitions) echo '{partition}' ;; *) exit 1 ;; esac"),
    );
    sandbox.program(
        "sacctmgr",
        "echo 'short|12:00:00|||'; echo 'long|5-00:00:00|mem=20G||PartitionTimeLimit,OverPartQOS'",
    );
    assert_eq!(rewritten(&sandbox, "--mem=20G -t600", "work"), "--mem=30G -t12:00:00");
    sandbox.write("new.sh", "#!/bin/sh\n#SBATCH -t 1-0\n");
    sandbox
        .typed("advise new.sh -o copy.sh")
        .failed_with(1, "cannot start where its partition and QOS allow 12:00:00");
    assert_eq!(rewritten(&sandbox, "--mem=20G -t600 -q long", "work"), "--mem=20G -t20:00:00 -q long");
    assert_contains(&sandbox.stdout(&["advise", "job.sh"]), "use a partition with larger nodes");
    assert_eq!(
        pick(&sandbox.rows(&["advise"]), "mem_bytes,time_limit_s"),
        json!([[30_u64 << 30, 12 * HOUR]])
    );
}

#[test]
fn trying_the_advice_and_going_back_leaves_the_advice_as_it_was() {
    let size = "cpu=8,mem=16G,node=1";
    let sandbox = ran(size, size, 8);
    let [batch, Record::Job(mut tried)] = run(7, size, size, 8, State::Completed) else { panic!() };
    tried.request.time_limit = Some(TimeLimit::Limited(Seconds(9000)));
    sandbox.record([batch, tried.into()].into_iter().chain(run(8, size, size, 8, State::Completed)));
    assert_eq!(rewritten(&sandbox, "-c8 --mem=2500M -t600", "work"), "-c8 --mem=2500M -t02:30:00");
}
