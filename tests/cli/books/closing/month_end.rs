//! Follows docs/admin/month-end.md.

use std::fs;

use serde_json::json;

use crate::{
    mailbox::{Mailbox, assert_says},
    support::*,
};

/// Each job holds 10 CPUs.
const JOBS: &str = "JobID|User|Account|Partition|State|Start|End|AllocTRES
4711|alice|vision|batch|COMPLETED|2026-03-03T00:00:00|2026-03-03T10:00:00|cpu=10
4712|alice|vision|batch|COMPLETED|2026-03-04T00:00:00|2026-03-04T20:00:00|cpu=10
4713|alice|vision|batch|COMPLETED|2026-03-05T00:00:00|2026-03-06T06:00:00|cpu=10
4714|bob|vision|condo|COMPLETED|2026-03-05T00:00:00|2026-03-06T16:00:00|cpu=10
4715|carol|physics|condo|COMPLETED|2026-03-07T00:00:00|2026-03-09T02:00:00|cpu=10
4716|dave|acme|condo|COMPLETED|2026-03-10T00:00:00|2026-03-12T12:00:00|cpu=10
4717|carol|physics|batch|COMPLETED|2026-03-10T00:00:00|2026-03-12T22:00:00|cpu=10
";

fn blocks(language: &str) -> Vec<String> {
    let page = fs::read_to_string(sample("../../docs/admin/month-end.md")).unwrap();
    page.split(&format!("```{language}\n"))
        .skip(1)
        .map(|block| block.split("```").next().unwrap().into())
        .collect()
}

/// Runs the page's commands that mail, or those that do not.
fn follow(sandbox: &Sandbox, mails: bool) -> String {
    let commands = blocks("sh").concat();
    let run = |line: &str| {
        let words = shlex::split(line).unwrap();
        let ran = sandbox.run(&Vec::from_iter(words[1..].iter().map(String::as_str))).succeeded();
        ran.stdout + &ran.stderr
    };
    commands.lines().filter(|line| line.contains("--mail") == mails).map(run).collect()
}

fn closed_site() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("billing.toml", &blocks("toml")[0]);
    sandbox.write("jobs", JOBS);
    sandbox.stdout(&["import", "jobs"]);
    assert_contains(&follow(&sandbox, false), "Closed 2026-03: statements 1 to 3, 46.00 EUR");
    sandbox
}

#[test]
fn the_page_gives_finance_its_file() {
    let sandbox = closed_site();
    let file = sandbox.read("statements/statements-2026-03.csv");
    let mut lines = file.lines().map(|line| Vec::from_iter(line.split(',')));
    let header = lines.next().unwrap();
    let cells = |line: Vec<&str>| {
        let names = ["number", "account", "reference", "cost"];
        names.map(|name| line[header.iter().position(|own| *own == name).unwrap()]).join(",")
    };
    // acme: 600 hours in the condo and job 4712's 200, at 0.04. physics: 700 at 0.01, and its condo. vision: 300 and 400.
    let due = ["1,acme,Order 2026-17,32.00", "2,physics,,7.00", "3,vision,Grant 4711,7.00"];
    assert_eq!(Vec::from_iter(lines.map(cells)), due);
    assert_contains(&sandbox.read("statements/acme-2026-03.html"), "hours: Work for Acme");
    assert_eq!(files_in(sandbox.path("statements")).len(), 4);
}

#[test]
#[ignore = "needs aiosmtpd: scripts/test tools"]
fn each_coordinator_gets_their_statement_once() {
    let sandbox = closed_site();
    let mailbox = Mailbox::of(&sandbox, "[coordinators]\nexternal = ['erin']\nvision = ['bob']");
    assert_contains(&follow(&sandbox, true), "nobody gets the statement of physics");
    let mails = mailbox.take();
    assert_eq!(
        pick(&mails, "subject"),
        json!([["Statement of acme for 2026-03, number 1"], ["Statement of vision for 2026-03, number 3"]])
    );
    assert_says(&mails[0], &["32.00 EUR", "Order 2026-17", "dave", "Work for Acme"]);
    assert_says(&mails[1], &["7.00 EUR", "The file system was down"]);
    assert!(!mails[1].to_string().contains("dave") && !mails[1].to_string().contains("Not the whole"));
    assert_contains(&mails[0].to_string(), "erin@example.org");
    assert_contains(&follow(&sandbox, true), "Nobody has a new statement");
    assert!(mailbox.take().is_empty());
}
