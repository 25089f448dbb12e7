//! Polls of a stand-in for squeue, whose rows are known. `tests/slurm` polls real ones.

use std::{fs, process::Stdio, thread, time::Duration};

use serde_json::{Value, json};
use sledger_record::Timestamp;

use crate::support::*;

/// Prints the jobs of queue.json as squeue does, and notes its arguments.
const SQUEUE: &str = r#"
import json, os, sys, time
print(*sys.argv[1:], file=open("asked", "a"))
while time.process_time() < float(os.environ.get("COMPUTE", 0)):
    pass
for job in json.load(open("queue.json")):
    array, _, tasks = job["JobArrayID"].partition("_[1-")
    by_task = [f"{array}_{task + 1}" for task in range(int(tasks[:-1] or 0)) if "--array" in sys.argv]
    for job["JobArrayID"] in by_task or [job["JobArrayID"]]:
        fields = [field.split(":0", 1) for field in os.environ["SQUEUE_FORMAT2"].split(",")]
        print("".join(job.get(name, "N/A") + suffix for name, suffix in fields))
"#;

pub struct Site {
    pub sandbox: Sandbox,
    pub began: i64,
}

impl Site {
    pub fn new() -> Self {
        let sandbox = Sandbox::new();
        sandbox.write("squeue.py", SQUEUE);
        sandbox.program("squeue", r#"exec python3 squeue.py "$@""#);
        sandbox.write("slurm.conf", "ClusterName=lab");
        sandbox.write("sledger.toml", format!("store = {:?}\nqueue_interval = 1", sandbox.path("store")));
        sandbox.record([job("999999", "wren", 0, 1, "cpu=1")]);
        Self { sandbox, began: Timestamp::now().0 - 1000 }
    }

    /// Each job is running, but for the fields that are given.
    pub fn queue(&self, jobs: impl IntoIterator<Item = (u32, Value)>) {
        let job = |(id, changes): (u32, Value)| {
            let (id, began) = (id.to_string(), self.began.to_string());
            let mut job = json!({"JobID": id, "JobArrayID": id, "State": "RUNNING", "UserID": "64001",
                "Partition": "gpu", "SubmitTime": began, "StartTime": began, "TimeUsed": "16:40",
                "tres-alloc": "cpu=1", "NodeList": "n1"});
            job.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
            job
        };
        self.sandbox.write("queue.json", Value::from_iter(jobs.into_iter().map(job)).to_string());
    }

    /// Asks until a command has polled, and gives what it warned of. Each poll is in a later second.
    pub fn poll(&self) -> String {
        let _ = fs::remove_file(self.sandbox.path("asked"));
        loop {
            thread::sleep(Duration::from_millis(1100));
            let ran = self.sandbox.typed("jobs -n 1").succeeded();
            if self.sandbox.path("asked").exists() {
                return ran.stderr;
            }
        }
    }

    pub fn jobs(&self, fields: &str) -> Value {
        pick(&self.sandbox.rows(&["jobs", "-S", "1d", "-o", "all"]), fields)
    }
}

#[test]
#[ignore = "needs Python: scripts/test tools"]
fn a_row_that_cannot_be_read_costs_no_other_job_and_its_own_is_not_forgotten() {
    let site = Site::new();
    site.queue([1, 2, 3].map(|id| (id, json!({}))));
    site.poll();
    site.queue([(1, json!({"UserID": "who"})), (4, json!({"UserID": "-1294967296"}))]);
    assert_contains(
        &site.poll(),
        "1 row of squeue could not be read, so those jobs are not up to date; job 1",
    );
    let after = json!([
        ["1", 64_001, false],
        ["2", 64_001, true],
        ["3", 64_001, true],
        ["4", 3_000_000_000_u32, false]
    ]);
    assert_eq!(site.jobs("job_id,uid,runaway"), after);
    site.queue([(1, json!({"JobID": "?"}))]);
    site.poll();
    assert_eq!(site.jobs("job_id,uid,runaway"), after);
}

#[test]
#[ignore = "needs Python: scripts/test tools"]
fn a_failed_poll_postpones_no_other_process() {
    let site = Site::new();
    site.queue([(1, json!({}))]);
    site.sandbox
        .write("sledger.toml", format!("store = {:?}\nqueue_interval = 9999", site.sandbox.path("store")));
    site.sandbox.program("broken/squeue", "sleep 1.5; exit 1");
    for (path, fault) in [("nowhere", "not on the PATH"), ("bin/broken", "squeue failed")] {
        let ran = site.sandbox.command(&["top"]).env("PATH", site.sandbox.path(path)).output().unwrap();
        assert_contains(&Ran::from(ran).stderr, fault);
    }
    // Other commands do not wait for what may be a silent controller, but the server does.
    let mut server =
        site.sandbox.command(&["serve", "--socket", "./socket"]).stderr(Stdio::null()).spawn().unwrap();
    let is_seen = (0..600).any(|_| {
        thread::sleep(Duration::from_millis(100));
        !site.sandbox.rows(&["top"]).is_empty()
    });
    server.kill().and_then(|()| server.wait()).unwrap();
    assert!(is_seen);
}

#[test]
#[ignore = "needs Python: scripts/test tools"]
fn a_squeue_that_computes_is_waited_for() {
    let site = Site::new();
    site.queue([(1, json!({}))]);
    let mut top = site.sandbox.command(&["top", "-o", "job_id", "--format", "csv"]);
    let ran = top.env("SLEDGER_SLURM_TIMEOUT", "2").env("COMPUTE", "2.5").output().unwrap();
    assert_eq!(Ran::from(ran).stdout, "job_id\n1\n");
}

#[test]
#[ignore = "needs Python: scripts/test tools"]
fn many_pending_arrays_are_asked_for_task_by_task_and_stay_one_row_each() {
    let site = Site::new();
    let array = |id| (id, json!({"State": "PENDING", "JobArrayID": format!("{id}_[1-3]")}));
    site.queue((1..=3300).map(array));
    site.poll();
    assert!(!site.sandbox.read("asked").contains("--array"));
    // An import polls at its end, whenever the last poll was.
    site.sandbox.program("sacct", "case $* in *helpformat*) echo JobID State Submit Start End;; esac");
    site.sandbox.typed("import -a -S 1d");
    assert_contains(&site.sandbox.read("asked"), "--array");
    assert_eq!(site.jobs("job_id"), Value::from_iter((1..=3300).map(|id| json!([format!("{id}_[1-3]")]))));
}

#[test]
#[ignore = "needs Python: scripts/test tools"]
fn a_job_that_waits_for_several_partitions_is_in_each() {
    let site = Site::new();
    let waiting = |partitions| json!({"State": "PENDING", "Partition": partitions, "QOS": "normal,high"});
    site.queue([
        (1, waiting("short,gpu")),
        (2, waiting("gpu,short")),
        (3, waiting("gpu")),
        (4, waiting("gpu2")),
    ]);
    for report in ["top -s PD", "jobs"] {
        let ran = site.sandbox.typed(&format!("{report} -r gpu --qos high -o job_id --format csv"));
        assert_eq!(ran.stdout, "job_id\n1\n2\n3\n", "{}", ran.stderr);
    }
    for metric in ["sledger_pending_jobs", "sledger_jobs"] {
        let samples = |options: &str| {
            let all = site.sandbox.typed(&format!("metrics -S 1d {options}")).succeeded().stdout;
            Vec::from_iter(
                all.lines().filter_map(|line| line.strip_prefix(metric).filter(|it| it.starts_with('{'))),
            )
            .join(" ")
        };
        assert_eq!(
            samples("--by partition"),
            r#"{partition="gpu"} 3 {partition="gpu2"} 1 {partition="short"} 2"#
        );
        assert_eq!(samples("--by partition -r short"), r#"{partition="short"} 2"#);
        assert_eq!(samples("--by cluster"), r#"{cluster="lab"} 4"#);
    }
}
