//! What polls of a stand-in for squeue tell of a pending job's start.

use serde_json::{Value, json};
use sledger_record::Timestamp;

use super::polls::Site;
use crate::{support::*, web::Portal};

fn pending(priority: u32, reason: &str, more: Value) -> Value {
    let mut job = json!({"State": "PENDING", "PriorityLong": priority.to_string(), "Reason": reason, "StartTime": "N/A"});
    job.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    job
}

#[test]
#[ignore = "needs Python: scripts/test tools"]
fn places_follow_priority_in_each_partition_and_move_without_a_change_to_the_job() {
    let site = Site::new();
    let mut queue = vec![
        (1, pending(50, "Priority", json!({"StartTime": "4102444800"}))),
        (2, pending(90, "Resources", json!({"JobArrayID": "2_[1-3]"}))),
        (3, pending(0, "JobHeldUser", json!({}))),
        (4, pending(99, "Dependency", json!({"Dependency": "afterok:2_*(unfulfilled)"}))),
        (5, pending(10, "Priority", json!({"Partition": "gpu,cpu"}))),
        (6, pending(10, "Priority", json!({"Partition": "cpu"}))),
    ];
    site.queue(queue.clone());
    site.poll();
    let places = "job_id,queue_position,expected_start";
    let due = json!([
        ["1", 4, "2100-01-01T00:00:00+00:00"],
        ["2_[1-3]", 1, null],
        ["3", null, null],
        ["4", null, null],
        ["5", 1, null],
        ["6", 2, null]
    ]);
    assert_eq!(site.jobs(places), due);
    assert_eq!(pick(&site.sandbox.rows(&["top", "-s", "PD"]), places), due);
    let page = Portal::start(&site.sandbox, &[]).page("/jobs/1");
    for text in [page, site.sandbox.stdout(&["job", "1"])] {
        assert_contains(&text, "4 in its partition, by priority: behind 3 jobs");
        assert_contains(&text, "2100-01-01 00:00:00, by Slurm");
    }
    assert_contains(&site.sandbox.stdout(&["job", "4"]), "a job that it depends on (afterok:2_*).");

    // From here on the runs are read from a chunk.
    site.sandbox.record((10..5000).map(|id| job(&id.to_string(), "wren", 0, 1, "cpu=1")));
    site.sandbox.stdout(&["rebuild"]);
    queue.remove(1);
    site.queue(queue);
    site.poll();
    for (options, jobs) in [("--where queue_position=1", "1\n"), ("--sort -queue_position -n 1", "6\n")] {
        let listed =
            site.sandbox.typed(&format!("jobs -o job_id --format csv --where job_id_raw!=5 {options}"));
        assert_eq!(listed.stdout, format!("job_id\n{jobs}"), "{options}");
    }
}

#[test]
#[ignore = "needs Python: scripts/test tools"]
fn why_a_job_waited_outlasts_its_start_and_its_end() {
    let site = Site::new();
    let why = "It waited for a job that it depends on (afterok:7). It waited for resources to become free.";
    for state in [
        pending(9, "Dependency", json!({"Dependency": "afterok:7(unfulfilled)"})),
        pending(9, "Resources", json!({"Dependency": "(null)"})),
        json!({"Reason": "None"}),
    ] {
        site.queue([(1, state)]);
        site.poll();
    }
    assert_contains(&site.sandbox.stdout(&["job", "1"]), why);

    let mut ended = job("1", "wren", site.began - NEW_YEAR, 900, "cpu=1");
    ended.submit = Some(Timestamp(site.began));
    site.queue([]);
    site.sandbox.record([ended.clone(), ended]);
    site.sandbox.stdout(&["rebuild"]);
    let copy = Sandbox::new();
    copy.stdout(&["import", site.sandbox.path("store").to_str().unwrap()]);
    for sandbox in [&site.sandbox, &copy] {
        assert_contains(&sandbox.stdout(&["job", "1"]), why);
        assert_eq!(
            pick(&sandbox.rows(&["job", "1"]), "state,reason,source"),
            json!([["COMPLETED", "Resources", "plugin"]])
        );
    }
}
