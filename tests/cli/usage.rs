use serde_json::json;

use crate::support::*;

/// 10 CPUs from January 31, 22:00 UTC, to February 1, 04:00, at half load.
fn across_months() -> Sandbox {
    let job =
        job("1", "wren", (30 * 24 + 22) * HOUR, 6 * HOUR, "cpu=10,mem=4G,gres/gpu:kite=1,gres/gpu:lark=3");
    let sandbox = Sandbox::with([measured(&job, "batch", "n1", 30 * 3600, 1024)]);
    sandbox.record([job]);
    sandbox
}

#[test]
fn hours_are_split_across_periods_and_the_run_counts_where_it_ends() {
    let sandbox = across_months();
    let by = |args: &[&str], fields| pick(&sandbox.rows(&[&["usage", "--by"], args].concat()), fields);
    assert_eq!(
        by(
            &["user,month"],
            "user,month,jobs,cpu_hours,cpu_used_hours,gpu_hours,mem_gib_hours,cpu_efficiency,mem_efficiency"
        ),
        json!([
            ["wren", "2024-01", 0, 20, 10, 8, 8, 0.5, 0.25],
            ["wren", "2024-02", 1, 40, 20, 16, 16, 0.5, 0.25]
        ])
    );
    assert_eq!(
        by(&["month", "--tz", "Europe/Berlin"], "month,cpu_hours"),
        json!([["2024-01", 10], ["2024-02", 50]])
    );
    assert_eq!(
        by(&["week,month"], "week,month,cpu_hours"),
        json!([["2024-W05", "2024-01", 20], ["2024-W05", "2024-02", 40]])
    );
    assert_eq!(
        by(&["year,day"], "year,day,jobs"),
        json!([["2024", "2024-01-31", 0], ["2024", "2024-02-01", 1]])
    );
    assert_eq!(
        by(&["gpu_type"], "gpu_type,jobs,gpu_hours,cpu_hours"),
        json!([["kite", 1, 6, 15], ["lark", 0, 18, 45]])
    );
}

#[test]
fn hours_are_clipped_to_the_window() {
    let sandbox = across_months();
    let within = |since, until| pick(&sandbox.rows(&["usage", "-S", since, "-E", until]), "jobs,cpu_hours");
    assert_eq!(within("2024-01-01", "2024-02-01"), json!([[0, 20]]));
    assert_eq!(within("2024-02-01", "2024-03-01"), json!([[1, 40]]));
    assert_eq!(within("2024-02-01T01:00", "2024-02-01T02:00"), json!([[0, 10]]));
    assert_eq!(within("2024-03-01", "2024-04-01"), json!([]));
}

#[test]
fn unmeasured_runs_do_not_dilute_the_efficiency() {
    let sandbox = across_months();
    sandbox.record([job("2", "wren", 0, HOUR, "cpu=40"), job("3", "pike", 0, HOUR, "cpu=1")]);
    assert_eq!(
        pick(&sandbox.rows(&["usage"]), "user,jobs,cpu_hours,cpu_used_hours,cpu_efficiency"),
        json!([["pike", 1, 1, null, null], ["wren", 2, 100, 30, 0.5]])
    );
    let table = sandbox.stdout(&["usage"]);
    assert_eq!(
        table.lines().map(|line| line.split(' ').next().unwrap()).collect::<Vec<_>>(),
        ["USER", "wren", "pike", "total"]
    );
}
