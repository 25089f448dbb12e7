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

/// Wednesday, January 31, 22:00 UTC is 03:30 on Thursday in India.
#[test]
fn hours_are_split_among_the_hours_of_the_day_and_the_weekdays() {
    let sandbox = across_months();
    sandbox.record([job("2", "wren", (6 * 24 + 22) * HOUR, HOUR / 2, "cpu=2")]);
    let by = |args: &[&str], fields| pick(&sandbox.rows(&[&["usage", "--by"], args].concat()), fields);
    assert_eq!(
        by(&["hour"], "hour,jobs,cpu_hours"),
        json!([[0, 0, 10], [1, 0, 10], [2, 0, 10], [3, 0, 10], [4, 1, 0], [22, 1, 11], [23, 0, 10]])
    );
    assert_eq!(
        by(&["weekday"], "weekday,jobs,cpu_hours"),
        json!([["Wednesday", 0, 20], ["Thursday", 1, 40], ["Sunday", 1, 1]])
    );
    assert_eq!(
        by(
            &["weekday,month,hour", "--tz", "Asia/Kolkata", "-n", "2", "--sort", "hour"],
            "weekday,month,hour,cpu_hours"
        ),
        json!([["Monday", "2024-01", 3, 1], ["Thursday", "2024-02", 3, 5]])
    );
}

#[test]
fn sizes_end_at_powers_of_two_and_have_their_waits() {
    let sized = |(id, cpus): (i64, i64)| {
        let mut job = job(&id.to_string(), "wren", 0, HOUR, &format!("cpu={cpus}"));
        job.submit = Some(sledger_record::Timestamp(NEW_YEAR - cpus));
        (job.association.group, job.request.wckey) =
            (Some("staff".into()), (cpus > 4).then(|| "climate".into()));
        job.request.reservation = (cpus == 1).then(|| "course".into());
        job
    };
    let sandbox = Sandbox::with((1..).zip([1025, 1, 2, 3, 4, 5, 1024]).map(sized));
    let by = |key, fields: &str| pick(&sandbox.rows(&["usage", "--by", key]), &format!("{key},{fields}"));
    assert_eq!(
        by("size", "jobs,wait_median_s"),
        json!([
            ["1", 1, 1],
            ["2", 1, 2],
            ["3 to 4", 2, 3.5],
            ["5 to 8", 1, 5],
            ["513 to 1024", 1, 1024],
            ["1025 to 2048", 1, 1025]
        ])
    );
    assert_contains(sandbox.stdout(&["usage", "--by", "size"]).lines().nth(3).unwrap(), "3 to 4");
    assert_eq!(by("group", "jobs"), json!([["staff", 7]]));
    assert_eq!(by("wckey", "cpu_hours"), json!([[null, 10], ["climate", 2054]]));
    assert_eq!(by("reservation", "jobs"), json!([[null, 6], ["course", 1]]));
}

#[test]
fn a_user_counts_once_in_a_row_and_is_new_in_the_period_of_their_first_job() {
    let on = |(id, (user, day, account)): (u32, (&str, i64, &str))| {
        let mut job = job(&id.to_string(), user, day * 24 * HOUR, HOUR, "cpu=1");
        job.association.account = Some(account.into());
        job
    };
    let jobs = [
        ("wren", 1, "cs"),
        ("wren", 2, "cs"),
        ("wren", 40, "bio"),
        ("pike", 41, "bio"),
        ("pike", 70, "cs"),
        ("lark", 71, "cs"),
    ];
    let sandbox = Sandbox::with((1..).zip(jobs).map(on));
    let users = |line: &str| pick(&sandbox.rows(&Vec::from_iter(line.split(' '))), "users,new_users");
    assert_eq!(users("usage --by month"), json!([[1, 1], [2, 1], [2, 1]]));
    assert_eq!(users("usage --by account -S 2024-02"), json!([[2, 1], [2, 2]]));
    assert_eq!(users("usage --by month -A bio -S 2024-02"), json!([[2, 2]]));
    assert_eq!(users("usage --by user -S 2024-03 -E 2024-04 --compare"), json!([[1, 1], [1, 0], [0, 0]]));
    let table = sandbox.typed("usage --by month --users -S 2024-02").succeeded().stdout;
    let total = table.lines().find(|line| line.starts_with("total")).unwrap();
    assert_eq!(Vec::from_iter(total.split_whitespace().take(4)), ["total", "4", "3", "2"]);
}
