//! Job mail and warnings from a real slurmctld, to a real SMTP server inside the cluster.

use std::fs::File;

use serde_json::Value;

use crate::{
    harness::{Cluster, STORE, Slurm, script, stdout_of, wait_for},
    loads::{cluster_with_load, install, settle},
};

on_each_slurm!(each_event_gives_one_right_mail);

const SETTINGS: &str = r#"
queue_interval = 1
[mail]
from = "hpc@example.org"
domain = "example.org"
smtp = "smtp://127.0.0.1:2525"
wait = 600
addresses.alice = "alice.smith@example.org"
[billing]
currency = "EUR"
[[billing.rates]]
from = 2020-01-01
cpu_hour = 36
[[notify.rules]]
name = "idle-gpu"
grace = "6s"
quiet = "0s"
"#;

const JOBS: &str = r#"
submit() { sbatch --quiet -t 60 -J "$1" --mail-type "$2" "${@:4}" --wrap "$3"; }
submit whole END 'load spin 2 spun; load hold 200 6' -c 2 --mem 1G --mail-user a.smith@example.com
submit greedy FAIL 'load hold 300 600' --mem 100M
submit many END,FAIL 'exit $((SLURM_ARRAY_TASK_ID == 7))' -a 1-100 --mem 50M -o /dev/null
submit fine FAIL true
submit tasks END,ARRAY_TASKS true -a 1-2
submit again BEGIN,END,REQUEUE '[ "$SLURM_RESTART_COUNT" ] || sleep 600' --requeue
submit parts END 'sleep 1' -n 1 : -n 1
salloc --quiet -J bare --mail-type END sleep 1
"#;

fn start(slurm: Slurm) -> Cluster {
    let plugstack = format!("optional spank_sledger.so store={STORE} live=2");
    let settings = format!("echo '{SETTINGS}' >/etc/slurm/sledger.toml");
    let mut options = vec!["--plugstack", &plugstack, "--before", &settings];
    for setting in [
        "MailProg=/srv/bin/sledger-mail",
        "MailDomain=slurm.example.org",
        "JobAcctGatherParams=OverMemoryKill",
        "JobAcctGatherFrequency=task=1",
    ] {
        options.extend(["--conf", setting]);
    }
    assert!(
        script("cluster").args(["install", slurm.name(), "python3-aiosmtpd"]).status().unwrap().success()
    );
    let cluster = cluster_with_load(slurm, &options);
    let server = File::open(concat!(env!("CARGO_MANIFEST_DIR"), "/../cli/mail_server.py")).unwrap();
    stdout_of(cluster.shell("root", "cat >/srv/bin/mail_server.py").stdin(server));
    cluster.run("setsid --fork python3 /srv/bin/mail_server.py /srv/mails 2525 &>/srv/log/smtp.log");
    cluster.wait_until("grep -x 2525 /srv/log/smtp.log");
    cluster
}

fn mails(cluster: &Cluster) -> Vec<Value> {
    let all = cluster.run("find /srv/mails -name '*.json' | sort | xargs -r cat");
    all.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn each_event_gives_one_right_mail(slurm: Slurm) {
    let cluster = start(slurm);
    // Only the controller's command line tells where the settings are.
    cluster.stop_controller("TERM");
    cluster.run("mkdir /srv/moved; cp /etc/slurm/*.conf /srv/moved; mv /etc/slurm/sledger.toml /srv/moved");
    cluster.run("slurmctld -f /srv/moved/slurm.conf &>/dev/null");
    cluster.wait_until("scontrol ping | grep UP");
    cluster.run_as("alice", JOBS);
    let again = "$(squeue -h -n again -o %i)";
    cluster.wait_until("grep -l 'Name=again Began' /srv/mails/*.json");
    // A node refuses a job that starts again in the second in which it was killed.
    cluster.run(&format!("scontrol requeue {again}; sleep 3"));
    cluster.wait_until(&format!("scontrol update job={again} StartTime=now; ! squeue -h -n again | grep ."));
    settle(&cluster);

    let due: [(&str, &[&str]); 11] = [
        ("Name=whole Ended", &["(whole) completed", "of 1G", "Timeline", "CPUs busy"]),
        (
            "Name=greedy Failed",
            &["(greedy) ran out of memory", "job's limit 100M", "ask for more with --mem"],
        ),
        ("Name=many Failed", &["100 tasks: 99 completed, 1 failed", "_7 ", "code 1", "#SBATCH --time"]),
        ("Name=tasks Ended", &["_1 (tasks) completed"]),
        ("Name=tasks Ended", &["_2 (tasks) completed"]),
        ("Name=again Began", &["(again) has started"]),
        ("Name=again Requeued", &["(again) was requeued"]),
        ("Name=again Began", &["(again) has started"]),
        ("Name=again Ended", &["(again) completed"]),
        ("Name=parts Ended", &["(parts) completed", "+0 used", "No step was recorded for", "+1, and"]),
        ("Name=bare Ended", &["(bare) completed", "No step was recorded for it"]),
    ];
    // A mail that waited for measurements where no step ran would come too late for this.
    wait_for("the mails", || (mails(&cluster).len() >= due.len()).then_some(()));
    cluster.wait_until("! pgrep -f 'notify --job-mai[l]'");
    let mut left = mails(&cluster);
    let whole = left.iter().find(|mail| mail["subject"].as_str().unwrap().contains("whole")).unwrap().clone();
    for (subject, parts) in due {
        let fits = |mail: &Value| {
            let text = mail["text"].as_str().unwrap();
            mail["subject"].as_str().unwrap().contains(subject)
                && parts.iter().all(|part| text.contains(part))
                && !text.contains("are missing")
                && !text.contains("since sacct")
                && (subject.contains("whole") || mail["to"][0] == "alice.smith@example.org")
        };
        left.remove(
            left.iter().position(fits).unwrap_or_else(|| panic!("no {subject} with {parts:?}: {left:#?}")),
        );
    }
    assert!(left.is_empty(), "{left:#?}");
    // Two CPUs cost a cent each, every second.
    let seconds = cluster.report("jobs --name whole")[0]["elapsed_s"].as_f64().unwrap();
    assert!(whole["text"].as_str().unwrap().contains(&format!("{:.2} EUR", seconds * 0.02)), "{whole}");
    assert_eq!(whole["to"][0], "a.smith@example.com");
}

#[test]
fn only_an_idle_gpu_is_warned_of_and_only_once() {
    let cluster = start(Slurm::Host);
    let submit =
        |user: &str, node: &str| cluster.sbatch(user, &format!("-w {node} --gres gpu:1 --wrap 'sleep 9999'"));
    install(&cluster, "nvml_stand_in.c", &["-shared", "-fPIC"], "libnvidia-ml.so.1");
    cluster.run("mkdir /run/nvml-stand-in; kill $(</srv/log/slurmd-node1.pid)");
    cluster.wait_until("! pgrep -f 'slurmd -N node1$'");
    cluster.run("LD_LIBRARY_PATH=/srv/bin slurmd -N node1 &>/dev/null");
    let (busy, _without_driver) = (submit("bob", "node1"), submit("carol", "node2"));
    cluster.wait_until(
        "(($(sledger top --where 'elapsed_s > 10 and sampled_at is known' --format csv | wc -l) == 3))",
    );
    assert!(cluster.report("top -u bob")[0]["gpu_utilization_now"].as_f64() > Some(0.1));
    assert!(cluster.report("notify").is_empty());

    cluster.run(&format!("scancel {busy}; touch /run/nvml-stand-in/idle"));
    let idle = submit("alice", "node1");
    cluster.wait_until("sledger notify --dry-run | grep idle-gpu");
    let metrics = cluster.run("sledger metrics --by user");
    for line in ["idle_gpus{user=\"alice\"} 1", "running_gpus{user=\"carol\"} 1"] {
        assert!(metrics.contains(line), "{line} is not in {metrics}");
    }
    assert!(!metrics.contains("idle_gpus{user=\"carol\"}"), "{metrics}");
    cluster.run("sledger notify & runuser -u slurm -- sledger notify; wait $!; sleep 3; sledger notify");
    let [mail] = &mails(&cluster)[..] else { panic!("{:#?}", mails(&cluster)) };
    assert!(
        mail["to"][0] == "alice.smith@example.org"
            && mail["text"].as_str().unwrap().contains(&format!("Job {idle} "))
    );

    // The script keeps node1's GPU busy, and starts nothing on node2.
    cluster.run(&format!("scancel {idle}; rm /run/nvml-stand-in/idle"));
    cluster.sbatch("bob", "-N 2 --gres gpu:1 --wrap 'sleep 9999'");
    cluster.wait_until("sledger notify --dry-run -u bob --preview /srv/previews | grep idle-gpu");
    assert!(cluster.run("cat /srv/previews/bob.txt").contains("1 of its 2 GPUs has been idle"));
    assert_eq!(cluster.report("top -u bob")[0]["alerts"], "idle GPU");
    assert!(cluster.run("sledger metrics --by user").contains("idle_gpus{user=\"bob\"} 1"));
}
