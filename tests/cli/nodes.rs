//! Only a node that is at fault is called suspect.

use fastrand::Rng;
use serde_json::json;
use sledger_record::{JobRecord, State};

use crate::support::*;

struct History {
    random: Rng,
    jobs: Vec<JobRecord>,
}

impl History {
    /// Forty nodes and a month. Each of ten users has a rate of failures, up to a half, and keeps to a few nodes.
    fn of_sound_nodes(seed: u64) -> Self {
        let mut history = Self { random: Rng::with_seed(seed), jobs: Vec::new() };
        for _ in 0..3000 {
            let user = history.random.u32(0..10);
            let (node, day) = (user * 3 + history.random.u32(0..13), history.random.i64(0..30));
            let fails = history.random.f64() < f64::from(user * user) / 162.0;
            history.add(&format!("u{user}"), "work", &format!("n{node}"), day, fails);
        }
        history
    }

    fn add(&mut self, user: &str, name: &str, nodes: &str, day: i64, fails: bool) {
        let mut job = job(&(self.jobs.len() + 1).to_string(), user, (day * 24 + 12) * HOUR, 60, "cpu=1");
        (job.request.name, job.outcome.node_list) = (Some(name.into()), Some(nodes.into()));
        job.outcome.state = Some(if fails { State::Failed } else { State::Completed });
        self.jobs.push(job);
    }

    fn suspects(self) -> Vec<String> {
        let rows = Sandbox::with(self.jobs).rows(&["nodes"]);
        rows.iter()
            .filter(|row| row["suspect"] == true)
            .map(|row| row["node"].as_str().unwrap().into())
            .collect()
    }
}

#[test]
fn chance_and_careless_users_accuse_no_node() {
    for seed in 0..5 {
        assert_eq!(History::of_sound_nodes(seed).suspects(), [""; 0], "{seed}");
    }
}

#[test]
fn a_node_that_failed_its_only_four_jobs_is_named() {
    let mut history = History::of_sound_nodes(1);
    (0..4).for_each(|user| history.add(&format!("u{user}"), "work", "new", user, true));
    assert_eq!(history.suspects(), ["new"]);
}

#[test]
fn a_broken_script_does_not_accuse_the_node_that_ran_all_its_tasks() {
    let mut history = History::of_sound_nodes(1);
    (0..64).for_each(|_| history.add("u1", "typo", "n5", 3, true));
    assert_eq!(history.suspects(), [""; 0]);
}

#[test]
fn a_node_that_fails_its_share_of_an_array_is_named() {
    let mut history = History::of_sound_nodes(1);
    (0..128).for_each(|task| history.add("u1", "sweep", &format!("n{}", 5 + task % 2), 3, task % 2 == 0));
    assert_eq!(history.suspects(), ["n5"]);
}

#[test]
fn a_broken_node_does_not_accuse_those_that_shared_its_jobs() {
    let mut history = History::of_sound_nodes(1);
    for day in 0..30 {
        history.add("u0", "wide", "broken,n1,n2", day, true);
        history.add("u1", "work", "broken", day, true);
    }
    assert_eq!(history.suspects(), ["broken"]);
}

#[test]
fn the_expected_failures_are_those_at_each_users_rate_elsewhere() {
    let mut history = History { random: Rng::new(), jobs: Vec::new() };
    // Elsewhere a tenth of wren's jobs fail, and half of pike's.
    for (user, node, jobs, failed) in
        [("wren", "a", 100, 10), ("pike", "a", 10, 5), ("wren", "b", 20, 20), ("pike", "b", 4, 4)]
    {
        (0..jobs).for_each(|job| history.add(user, "work", node, job, job < failed));
    }
    let sandbox = Sandbox::with(history.jobs);
    let first = &sandbox.rows(&["nodes"])[..1];
    assert_eq!(
        pick(first, "node,jobs,failed_jobs,expected_failed_jobs,suspect"),
        json!([["b", 24, 24, 4, true]])
    );
    let table = sandbox.stdout(&["nodes"]);
    assert!(
        table.contains("\nb ") && !table.contains("\na ") && table.contains("on 1 of 2 nodes"),
        "{table}"
    );
}

#[test]
fn pruning_clears_no_broken_node_and_accuses_no_sound_one() {
    let mut history = History::of_sound_nodes(1);
    (0..12).for_each(|day| history.add("u1", "work", "broken", day, true));
    (0..64).for_each(|_| history.add("u1", "typo", "n5", 3, true));
    let sandbox = Sandbox::with(history.jobs);
    // The first cut goes through the broken node's time.
    for before in ["2024-01-07", "2024-01-20"] {
        sandbox.stdout(&["prune", "--before", before, "--yes"]);
        assert_eq!(
            pick(&sandbox.rows(&["nodes", "-N", "broken,n5"]), "node,suspect"),
            json!([["broken", true], ["n5", false]])
        );
    }
}

#[test]
fn a_node_that_is_asked_about_is_compared_with_all_others_or_not_judged() {
    let mut history = History::of_sound_nodes(1);
    (0..4).for_each(|user| history.add(&format!("u{user}"), "work", "new", user, true));
    (0..9).for_each(|day| history.add("owner", "work", "private", day, true));
    let sandbox = Sandbox::with(history.jobs);
    let of = |node| pick(&sandbox.rows(&["nodes", "-N", node]), "node,failed_jobs,suspect");
    assert_eq!([of("new"), of("private")], [json!([["new", 4, true]]), json!([["private", 9, null]])]);
    let said = sandbox.stdout(&["nodes", "-N", "private"]);
    assert!(said.starts_with("1 node cannot be judged"), "{said}");
}
