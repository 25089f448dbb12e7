//! Rates by account and GPU type, discounts, waivers, and billing.toml. Each job holds 10 CPUs for 10 hours.

use serde_json::{Value, json};
use sledger_record::{JobRecord, State};

use crate::{books::placed, serve::Serving, support::*};

const DAY: i64 = 24 * HOUR;

fn on(id: &str, day: i64, account: &str, partition: &str) -> JobRecord {
    placed(job(id, "wren", day * DAY, 10 * HOUR, "cpu=10,mem=1G"), account, partition)
}

fn with_qos(mut job: JobRecord, qos: &str) -> JobRecord {
    job.association.qos = Some(qos.into());
    job
}

/// `keys` are separated by semicolons.
fn section(name: &str, from: &str, keys: &str) -> String {
    format!("[[billing.{name}]]\nfrom = 2024-{from}\n{}\n", keys.replace(';', "\n"))
}

/// Of each job, in the order of their ids. Listing, sorting and grouping each price runs, and must agree.
fn costs(sandbox: &Sandbox) -> Value {
    let _serving = Serving::start(sandbox);
    let by_id = |mut rows: Vec<Value>| {
        rows.sort_by_key(|row| row["job_id"].to_string());
        Vec::from_iter(rows.iter().map(|row| row["cost"].clone()))
    };
    let sorted = sandbox.rows(&["jobs", "-o", "job_id,cost", "--sort", "-cost", "-n", "99"]);
    assert!(sorted.is_sorted_by(|a, b| a["cost"].as_f64() >= b["cost"].as_f64()), "{sorted:?}");
    let listed = by_id(sandbox.rows(&["jobs", "-o", "job_id,cost", "--server", "./socket"]));
    assert_eq!(listed, by_id(sorted));
    for (id, cost) in (1..).zip(&listed) {
        assert_eq!(sandbox.rows(&["usage", "-j", &format!("{id}")])[0]["cost"], *cost);
    }
    listed.into()
}

#[test]
fn no_date_settles_an_overlap() {
    let sandbox =
        Sandbox::with([with_qos(on("1", 70, "vision", "batch"), "low"), on("2", 70, "vision", "batch")]);
    let (low, batch) = ("qos = 'low'; cpu_hour = 0.1", "partition = 'batch'; cpu_hour = 0.5");
    for dates in [["01-01", "02-01"], ["02-01", "01-01"]] {
        let rates = section("rates", dates[0], low) + &section("rates", dates[1], batch);
        sandbox.write("sledger.toml", &rates);
        sandbox.typed("usage").failed_with(1, "ambiguous: both match the jobs of partition batch, qos low");
        let both = |from| {
            rates.clone() + &section("rates", from, "qos = 'low'; partition = 'batch'; cpu_hour = 0.2")
        };
        sandbox.write("sledger.toml", both("02-02"));
        sandbox.typed("usage").failed_with(1, "ambiguous");
        sandbox.write("sledger.toml", both("02-01"));
        assert_eq!(costs(&sandbox), json!([20.0, 50.0]));
    }
}

#[test]
fn discounts_outlast_a_new_rate_multiply_and_end() {
    let low = |id, day, account| with_qos(on(id, day, account, "batch"), "low");
    let sandbox = Sandbox::with([
        low("1", 5, "vision"),
        low("2", 40, "vision"),
        low("3", 40, "class"),
        low("4", 70, "vision"),
    ]);
    let settings = [
        section("rates", "01-01", "cpu_hour = 0.1"),
        section("rates", "02-01", "partition = 'batch'; cpu_hour = 0.4"),
        section("discounts", "01-01", "qos = 'low'; percent = 75"),
        section("discounts", "01-01", "account = 'class'; percent = 12.5"),
        section("discounts", "03-01", "qos = 'LOW'; percent = 0"),
    ];
    sandbox.write("sledger.toml", settings.concat());
    assert_eq!(costs(&sandbox), json!([2.5, 10.0, 8.75, 40.0]));
    let items = sandbox.rows(&["statement", "-A", "vision", "--month", "2024-02", "--by", "rate"]);
    assert_eq!(
        pick(&items, "rate,quantity,price,cost"),
        json!([["partition batch, 75% off", 100, 0.1, 10.0]])
    );
    for (keys, said) in [
        ("percent = 101", "too large"),
        ("qos = 'x'", "needs `percent`"),
        ("qos = 'low'; percent = 1", "the same jobs"),
    ] {
        sandbox.write("sledger.toml", settings.concat() + &section("discounts", "01-01", keys));
        sandbox.typed("usage").failed_with(1, said);
    }
}

#[test]
fn the_narrower_account_wins_and_a_subtree_follows_its_moves() {
    let accounts = ["vision", "acme", "startup", "friend", "mover"];
    let sandbox =
        Sandbox::with((1..).zip(accounts).map(|(id, account)| on(&format!("{id}"), 5, account, "batch")));
    let settings = [
        section("rates", "01-03", "cpu_hour = 0.1"),
        section("rates", "01-02", "under = 'external'; cpu_hour = 0.5"),
        section("rates", "01-01", "under = 'small'; cpu_hour = 0.3"),
        section("rates", "01-01", "account = 'Friend'; cpu_hour = 0.2"),
        "[accounts]\nacme.parent = 'external'\nsmall.parent = 'external'\nstartup.parent = 'small'\n\
         friend.parent = 'small'\nmover.moves = [{ from = 2024-01-06T04:00:00, parent = 'external' }]\n"
            .into(),
    ];
    sandbox.write("sledger.toml", settings.concat());
    // The last has 40 hours at 0.1, and 60 at 0.5.
    assert_eq!(costs(&sandbox), json!([10.0, 50.0, 30.0, 20.0, 34.0]));

    // Only the tree shows that these two overlap.
    sandbox.record([with_qos(on("6", 5, "startup", "batch"), "low")]);
    let overlapping = section("rates", "01-01", "under = 'external'; qos = 'low'; cpu_hour = 1")
        + &section("rates", "01-02", "under = 'small'; partition = 'batch'; cpu_hour = 2");
    sandbox.write("sledger.toml", overlapping + &settings.concat());
    assert_eq!(costs(&sandbox)[5], Value::Null);
    assert_contains(&sandbox.typed("usage").stderr, "100 CPU hours are not priced: two rates");
}

#[test]
fn each_type_of_gpu_has_its_price_and_an_unknown_one_has_none() {
    let held =
        ["", ",gres/gpu=2,gres/gpu:a100=2", ",gres/gpu=4,gres/gpu:a100=1,gres/gpu:v100=3", ",gres/gpu=1"];
    let sandbox = Sandbox::with(
        (1..)
            .zip(held)
            .map(|(id, gpus)| job(&format!("{id}"), "wren", 0, 10 * HOUR, &format!("cpu=10,mem=1G{gpus}"))),
    );
    let rates = section("rates", "01-01", "cpu_hour = 0.1; gpu_hour = 1")
        + &section("rates", "01-01", "gpu_type = 'A100'; cpu_hour = 0.1; gpu_hour = 3");
    sandbox.write("sledger.toml", &rates);
    // 10 for the CPUs, and 2 × 30, or 30 + 3 × 10.
    assert_eq!(costs(&sandbox), json!([10.0, 70.0, 70.0, null]));
    let by_type = sandbox.rows(&["usage", "--by", "gpu_type", "-j", "3"]);
    assert_eq!(pick(&by_type, "gpu_type,cost"), json!([["a100", 32.5], ["v100", 37.5]]));
    sandbox.write("sledger.toml", rates + &section("rates", "01-01", "gpu_type = 'unknown'; gpu_hour = 2"));
    assert_eq!(costs(&sandbox)[3], 20.0);
}

#[test]
fn a_waived_end_is_free_and_shown() {
    let mut lost = on("2", 5, "vision", "batch");
    lost.outcome.state = Some(State::NodeFail);
    let sandbox = Sandbox::with([on("1", 5, "vision", "batch"), lost]);
    let settings =
        |states| format!("[billing]\nwaive = [{states}]\n{}", section("rates", "01-01", "cpu_hour = 0.1"));
    sandbox.write("sledger.toml", settings("'NODE_FAIL', 'BOOT_FAIL'"));
    assert_eq!(costs(&sandbox), json!([10.0, 0.0]));
    let items = sandbox.rows(&["statement", "-A", "vision", "--by", "rate"]);
    assert_eq!(pick(&items, "rate,quantity,cost"), json!([["general", 100, 10.0], ["waived", 100, 0.0]]));
    sandbox.write("sledger.toml", settings("'NODE_FIAL'"));
    sandbox.typed("usage").failed_with(1, "line 2");
}

#[test]
fn jobs_cost_what_they_held_within_the_period() {
    let crossing = placed(job("1", "wren", 31 * DAY - 8 * HOUR, 10 * HOUR, "cpu=10"), "vision", "batch");
    let sandbox =
        Sandbox::with([crossing, placed(job("2", "wren", 40 * DAY, 5 * HOUR, "cpu=10"), "vision", "batch")]);
    sandbox.write("sledger.toml", section("rates", "01-01", "cpu_hour = 0.1"));
    let listed =
        sandbox.typed("jobs --period 2024-02 -o job_id,cost --sort -cost -n 2 --format csv").succeeded();
    assert_eq!(listed.stdout, "job_id,cost\n2,5.00\n1,2.00\n");
    assert_contains(&listed.stderr, "of 1 run are only those within the period");
    assert_eq!(sandbox.rows(&["statement", "-A", "vision", "--month", "2024-02"])[0]["cost"], 7.0);
}

#[test]
fn root_has_the_accounts_that_no_tree_has() {
    let sandbox = Sandbox::with([on("1", 5, "vision", "batch"), on("2", 5, "deleted", "batch")]);
    let rate = section("rates", "01-01", "cpu_hour = 0.1");
    sandbox.write("sledger.toml", rate + "[accounts]\nvision.parent = 'root'\nroot.budget = 100");
    let rows = sandbox.rows(&["statement", "--under", "root"]);
    assert_eq!(pick(&rows, "account,cost"), json!([["deleted", 10.0], ["vision", 10.0]]));
    assert_eq!(sandbox.rows(&["accounts", "--budgets"])[0]["budget_used"], 20.0);
}

#[test]
fn a_mistyped_price_stops_nothing_but_prices_in_either_file() {
    let sandbox = Sandbox::with([on("1", 5, "vision", "batch")]);
    let settings = |price| section("rates", "01-01", price) + "[accounts.vision]\nparent = 'cs'\n";
    for (file, other) in [("sledger.toml", "billing.toml"), ("billing.toml", "sledger.toml")] {
        sandbox.write(other, "");
        sandbox.write(file, settings("cpu_hour = 0,1"));
        let _serving = Serving::start(&sandbox);
        for source in [&[][..], &["--server", "./socket"]] {
            assert_eq!(sandbox.rows(&[&["jobs", "--under", "cs"], source].concat()).len(), 1);
            sandbox.stdout(&[&["top", "--once"], source].concat());
            sandbox
                .run(&[&["usage"], source].concat())
                .failed_with(1, &format!("{file} is corrected: line 3"));
        }
        assert_contains(&sandbox.run(&["doctor"]).stdout, &format!("{file} is corrected: line 3"));
        sandbox.write(file, settings("cpu_hour = 0.1"));
        assert_eq!(sandbox.rows(&["usage", "--under", "cs", "--server", "./socket"])[0]["cost"], 10.0);
    }
    sandbox.write("sledger.toml", "[billing]\ncurrency = 'EUR'");
    sandbox.typed("usage").failed_with(1, "[billing] is in sledger.toml too");
    sandbox.write("billing.toml", "admins = ['wren']");
    sandbox.typed("usage").failed_with(1, "this file takes only");
}

#[test]
fn doctor_asks_for_a_restart_only_when_one_is_needed() {
    let sandbox = Sandbox::with([on("1", 5, "vision", "batch")]);
    let settings = format!("store = {:?}\nsocket = {:?}\n", sandbox.path("store"), sandbox.path("socket"));
    sandbox.write("sledger.toml", &settings);
    let _serving = Serving::start(&sandbox);
    sandbox.write("sledger.toml", settings.clone() + &section("rates", "01-01", "cpu_hour = 0.1"));
    assert!(!sandbox.run(&["doctor"]).stdout.contains("has changed since"));
    sandbox.write("sledger.toml", settings + "queue_interval = 0");
    assert_contains(
        &sandbox.run(&["doctor"]).stdout,
        "has changed since the server read it: `queue_interval`",
    );
}
