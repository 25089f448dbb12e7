//! What goes another way where a site has very many budgets, or an array very many tasks.

use serde_json::json;
use sledger_record::{State, Timestamp};

use crate::support::*;

/// Each job costs 10. Those of `vision` run every tenth day from 1 January 2024, and those of `speech` five days later.
#[test]
fn budgets_within_each_other_each_have_their_own_period_and_last_day() {
    let sandbox = Sandbox::with((0..40).map(|number| {
        let mut job = job(&(number + 1).to_string(), "wren", number * 5 * 24 * HOUR, HOUR, "cpu=10");
        job.association.account = Some(["vision", "speech"][number as usize % 2].into());
        job
    }));
    sandbox.write(
        "sledger.toml",
        "[[billing.rates]]\nfrom = 2020-01-01\ncpu_hour = 1
        [accounts.root]\nbudget = 395
        [accounts.cs]\nbudget = 45\nfrom = 2024-02-07\nuntil = 2024-04-03
        [accounts.vision]\nparent = 'cs'\nbudget = 100\nfrom = 2024-01-15
        [accounts.speech]\nparent = 'cs'\nbudget = 500\nuntil = 2024-03-20",
    );
    assert_eq!(
        pick(&sandbox.rows(&["accounts", "--budgets"]), "account,budget_used,runs_out"),
        json!([
            ["cs", 110.0, "2024-03-01"],
            ["root", 400.0, "2024-07-14"],
            ["speech", 80.0, null],
            ["vision", 180.0, "2024-04-20"]
        ])
    );
}

/// More tasks than a chunk has, among other jobs.
#[test]
fn a_large_array_is_summed_up_without_its_neighbours() {
    let run = |number: i64| {
        let id = if number % 10 == 0 { (number + 20_000).to_string() } else { format!("7_{number}") };
        let mut job = job(&id, "wren", number, HOUR, "cpu=2");
        job.submit = Some(Timestamp(NEW_YEAR - 60));
        if number % 1000 < 2 {
            (job.outcome.state, job.outcome.exit_code) = (Some(State::Failed), Some(3));
        }
        job
    };
    let sandbox = Sandbox::with((0..5000).map(run));
    sandbox.write("sledger.toml", "[[billing.rates]]\nfrom = 2020-01-01\ncpu_hour = 0.25");
    let page = sandbox.stdout(&["job", "7"]);
    for part in [
        "4500 tasks: 4495 completed, 5 failed",
        "FAILED, 5 tasks: 1,1001,2001,3001,4001\n  7_1: ",
        "9,000",
        "2,250.00",
    ] {
        assert_contains(&page, part);
    }
    assert_eq!(pick(&sandbox.rows(&["usage", "-j", "7"]), "jobs,failed_jobs"), json!([[4500, 5]]));
}
