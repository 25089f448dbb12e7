//! What sledger.toml's tree opens: a subtree's jobs to its coordinator, and a budget's total to a member.

use serde_json::{Value, json};

use super::put;
use crate::harness::{Cluster, Slurm};

/// On 5 January, vision goes from cs to bio. Job 3 runs across that.
const SETTINGS: &str = r#"
[billing]
timezone = "UTC"
[[billing.rates]]
from = 2020-01-01
cpu_hour = 1
[accounts.cs]
parent = "science"
budget = 7000
[accounts.vision]
parent = "cs"
moves = [{ from = 2025-01-05, parent = "bio" }]
budget = 5000
[accounts.secret]
parent = "science"
budget = 9000
members = ["carol"]
[coordinators]
cs = ["bob"]
"#;

const JOBS: &str = "JobID|JobName|User|Account|Cluster|State|Submit|Start|End|AllocTRES
1|own|alice|vision|heron|COMPLETED|2025-01-01T00:00:00|2025-01-01T00:00:00|2025-01-01T01:00:00|cpu=1
2|hidden|dave|vision|heron|COMPLETED|2025-01-02T00:00:00|2025-01-02T00:00:00|2025-01-02T01:00:00|cpu=20
3|hidden|dave|vision|heron|COMPLETED|2025-01-04T23:00:00|2025-01-04T23:00:00|2025-01-05T02:00:00|cpu=100
4|hidden|dave|vision|heron|COMPLETED|2025-01-06T00:00:00|2025-01-06T00:00:00|2025-01-06T01:00:00|cpu=4000
5|hidden|dave|science|heron|COMPLETED|2025-01-02T00:00:00|2025-01-02T00:00:00|2025-01-02T01:00:00|cpu=7
6|own|alice|secret|heron|COMPLETED|2025-01-02T00:00:00|2025-01-02T00:00:00|2025-01-02T01:00:00|cpu=2
7|hidden|dave|secret|heron|COMPLETED|2025-01-02T00:00:00|2025-01-02T00:00:00|2025-01-02T01:00:00|cpu=9
";

#[test]
fn a_coordinator_sees_a_subtree_and_a_member_only_a_total() {
    let cluster = Cluster::start(Slurm::Host, &["--separate"]);
    put(&cluster, "jobs.psv", JOBS);
    put(&cluster, "more.toml", SETTINGS);
    cluster.run("cat /tmp/more.toml >>/etc/slurm/sledger.toml; sledger import --tz UTC /tmp/jobs.psv");
    let seen = |user: &str, arguments: &str, fields: &str| -> Value {
        let printed = cluster.run_as(&format!("{user}@login"), &format!("sledger {arguments} --format json"));
        let rows: Vec<Value> = serde_json::from_str(&printed).unwrap();
        rows.iter().map(|row| fields.split(',').map(|field| row[field].clone()).collect::<Value>()).collect()
    };

    assert_eq!(seen("bob", "jobs", "job_id"), json!([["1"], ["2"], ["3"]]));
    assert_eq!(seen("bob", "jobs -j 3,4,5", "job_id"), json!([["3"]]));
    assert_eq!(seen("bob", "usage --under science", "cpu_hours"), json!([[1], [120]]));
    assert_eq!(
        seen("bob", "accounts --under cs", "account,cpu_hours"),
        json!([["cs", 121], ["vision", 121]])
    );
    assert_eq!(seen("bob", "accounts --budgets", "account,budget_used"), json!([["cs", 121.0]]));
    for (user, is_partial) in [("bob@login", false), ("alice@login", true)] {
        let statement = cluster.run_as(user, "sledger statement --under cs");
        assert_eq!(statement.contains("Not the whole account"), is_partial, "{statement}");
    }

    // alice has charged both, but `members` leaves her out of secret.
    let fields = "account,cpu_hours,budget_used";
    assert_eq!(
        seen("alice", "accounts", fields),
        json!([["vision", 0, 4321.0], ["vision", 1, null], ["secret", 2, null]])
    );
    for filter in ["-j 2", "--name hidden", "-S 2025-01-06", "--where 'cpus > 50'", "-A vision -S 2025-01-02"]
    {
        let rows = seen("alice", &format!("accounts {filter}"), fields);
        assert_eq!(rows, json!([["vision", null, 4321.0]]), "{filter}");
    }
    assert_eq!(seen("alice", "jobs --under science,vision", "job_id"), json!([["1"], ["6"]]));
    assert_eq!(seen("carol", "accounts", "account,jobs,budget_used"), json!([["secret", 0, 11.0]]));
    let page = cluster.run_as("alice@login", "sledger report -o page.html; cat page.html");
    assert!(page.contains("4,321.00") && !page.contains("dave") && !page.contains("hidden</td>"));

    // Neither takes a restart. A tree that cannot be read opens nothing below an account.
    cluster.run("echo -e '[accounts.science]\nparent = \"cs\"' >>/etc/slurm/sledger.toml");
    let said = cluster.run_as("bob@login", "sledger jobs -o job_id --format csv 2>&1");
    assert!(said.contains("may be left out") && said.starts_with("job_id\nsledger: "), "{said}");
    cluster.run("sed -i '/^cs = /,$d' /etc/slurm/sledger.toml");
    assert_eq!(seen("bob", "jobs", "job_id"), json!([]));
}

#[test]
fn closed_statements_and_entries_are_seen_as_their_jobs_are() {
    let cluster = Cluster::start(Slurm::Host, &["--separate"]);
    put(&cluster, "jobs.psv", JOBS);
    put(&cluster, "more.toml", SETTINGS);
    cluster.run("cat /tmp/more.toml >>/etc/slurm/sledger.toml; sledger import --tz UTC /tmp/jobs.psv");
    cluster.run("sledger books refund 7 --reason hidden; sledger books refund 6 --reason own");
    let seen = |user: &str, command: &str, fields: &str| -> Value {
        let rows = cluster.run_as(&format!("{user}@login"), &format!("sledger {command} --format json"));
        let rows: Vec<Value> = serde_json::from_str(&rows).unwrap();
        rows.iter().map(|row| Value::from_iter(fields.split(',').map(|field| row[field].clone()))).collect()
    };
    for step in ["true", "sledger books close 2025-01 --yes", "sledger prune --before 2025-02 --yes"] {
        cluster.run(step);
        let jobs = |user| seen(user, "statement --all --month 2025-01 --itemize", "job_id,cost");
        assert_eq!(jobs("alice"), json!([["6", 2.0], ["6", -2.0], ["1", 1.0]]), "{step}");
        let of_bob = seen("bob", "statement --under cs --month 2025-01 --itemize", "job_id,cost");
        assert_eq!(of_bob, json!([["1", 1.0], ["2", 20.0], ["3", 100.0]]), "{step}");
        assert!(jobs("bob").as_array().unwrap().len() == 3, "{step}");
        assert_eq!(jobs("carol"), json!([]), "{step}");
        assert_eq!(seen("alice", "books log", "reason"), json!([["own"]]), "{step}");
        assert_eq!(seen("bob", "books log", "reason"), json!([]), "{step}");
        assert!(
            cluster
                .run_as("bob@login", "sledger statement -A vision --month 2025-01")
                .contains("Not the whole")
        );
    }
    // One that is hidden is refused as one that is mistyped.
    for account in ["secret", "secrte"] {
        let said =
            cluster.run_as("bob@login", &format!("! sledger statement -A {account} --month 2025-01 2>&1"));
        assert!(said.contains(&format!("there is no account \"{account}\" that you may see")), "{said}");
    }
    for who in ["bob@login", "bob"] {
        for command in ["credit vision 5 --reason mine", "undo 1", "close 2025-02 --yes"] {
            let said = cluster.run_as(who, &format!("! sledger books {command} 2>&1"));
            assert!(said.contains("only admins"), "{said}");
        }
    }
    // Her job is hers to see where it arrives, though she has never used that account.
    cluster.run("printf '[accounts.overseas]\\n' >>/etc/slurm/sledger.toml");
    cluster.run("sledger import --tz UTC /tmp/jobs.psv; sledger books move 1 --to overseas --reason away");
    let moved = |user| seen(user, "statement --under root --month 2025-02", "account,cost");
    assert_eq!(moved("alice"), json!([["overseas", 1.0], ["vision", -1.0]]));
    assert_eq!(moved("bob"), json!([]));
}
