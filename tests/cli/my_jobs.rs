//! `sledger` with no arguments.

use sledger_record::{State, Timestamp};

use crate::{arrays::sweep, running::running, support::*};

fn hours_ago(hours: i64) -> i64 {
    Timestamp::now().0 - NEW_YEAR - hours * HOUR
}

fn ended(id: &str, hours: i64, state: State) -> sledger_record::JobRecord {
    let mut job = job(id, "wren", hours_ago(hours), 60, "cpu=1");
    (job.outcome.state, job.outcome.exit_code) =
        (Some(state), Some(if state == State::Failed { 3 } else { 0 }));
    job
}

#[test]
fn it_shows_my_jobs_that_run_wait_or_have_lately_failed() {
    let mut waiting = running("2", "cpu=1");
    waiting.outcome = sledger_record::Outcome { state: Some(State::Pending), ..Default::default() };
    waiting.request.reason = Some("Priority".into());
    let own = [
        running("1", "cpu=1"),
        waiting,
        ended("3", 2, State::Failed),
        ended("4", 8 * 24, State::Failed),
        ended("5", 3, State::Completed),
        ended("6", 5, State::NodeFail),
        ended("6", 4, State::Completed),
    ];
    let sandbox = Sandbox::with(own.into_iter().chain(sweep(hours_ago(24))).map(mine));
    sandbox.record([ended("7", 1, State::Failed), running("8", "cpu=1")]);
    let shown = regex::Regex::new(r"00:1\d:\d\d").unwrap().replace(&sandbox.stdout(&[]), "TIME").into_owned();
    assert_eq!(
        shown,
        "Running
  1    work  TIME of 10:00:00

Waiting
  2    work  It waits behind jobs of higher priority.

Failed in the last 7 days
  3    work  It exited with code 3.
  400  work  207 tasks: 201 completed, 5 failed, 1 out of time. 400_3: It exited with code 1.

`sledger job 3` tells more, and `sledger jobs --me` lists your jobs.
`sledger --help` lists the commands.
"
    );
}

#[test]
fn it_stays_short_and_names_the_command_for_the_rest() {
    let sandbox = Sandbox::with((1..=50).map(|id| mine(ended(&id.to_string(), id, State::Failed))));
    let shown = sandbox.stdout(&[]);
    assert_eq!(shown.lines().count(), 10, "{shown}");
    let rest = shown.lines().find_map(|line| line.strip_prefix("  And more: sledger ")).unwrap();
    assert_eq!(sandbox.rows(&Vec::from_iter(rest.split(' '))).len(), 50);
}

#[test]
fn without_jobs_or_a_store_it_says_what_to_do() {
    let sandbox = Sandbox::new();
    let personal = Ran::from(sandbox.command(&[]).env_remove("SLEDGER_STORE").output().unwrap());
    for shown in [personal.succeeded().stdout, sandbox.stdout(&[])] {
        assert_contains(&shown, "`sledger import` copies your history from sacct.\n`sledger --help`");
    }
    sandbox.record([ended("1", 1, State::Failed)]);
    assert_contains(&sandbox.stdout(&[]), "No job of yours is running or waiting");
}

#[test]
fn a_site_store_that_nobody_serves_is_named_as_the_cause() {
    let sandbox = Sandbox::new();
    sandbox.write("sledger.toml", format!("store = {:?}", sandbox.path("on/the/controller")));
    for command in [&[][..], &["jobs"]] {
        let ran = Ran::from(sandbox.command(command).env_remove("SLEDGER_STORE").output().unwrap());
        let said = ran.stdout + &ran.stderr;
        assert_contains(&said, "on/the/controller, which you cannot open, and names no server");
        assert!(!said.contains("no store"), "{said}");
    }
}
