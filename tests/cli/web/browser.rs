//! The portal in Chromium.

use std::{
    env, fs,
    io::{BufRead, BufReader, Write},
    path::PathBuf,
    process::{Command, Stdio},
};

use serde_json::{Value, json};
use sledger_record::State;

use super::{
    Portal, rankings,
    site::{pages, site},
};
use crate::{
    running::{running, snapshot},
    serve::Serving,
    support::*,
};

const AXE: &str = "axe-core@4.14.1";

fn axe() -> PathBuf {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(AXE);
    let script = folder.join("node_modules/axe-core/axe.min.js");
    if !script.exists() {
        fs::create_dir_all(&folder).unwrap();
        let mut npm = Command::new("npm");
        npm.args(["install", "--no-save", "--ignore-scripts", "--no-audit", "--no-fund", AXE, "--prefix"])
            .arg(&folder);
        Ran::from(npm.output().expect("axe-core is fetched with npm")).succeeded();
    }
    script
}

fn chromium(arguments: &[&str]) -> Command {
    let mut command = Command::new("/usr/bin/python3");
    command.args(["-B", &sample("../cli/web/browser.py")]).args(arguments);
    command
}

/// Runs a script of browser.py. `obey` does what a line asks for and gives the reply, or `None` for a line that only
/// tells what the browser saw. Those lines are the result.
fn converse(script: &str, url: &str, mut obey: impl FnMut(&str) -> Option<String>) -> Vec<String> {
    let mut browser = chromium(&[script, url]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut told = Vec::new();
    for line in BufReader::new(browser.stdout.take().unwrap()).lines().map(Result::unwrap) {
        match obey(&line) {
            Some(reply) => writeln!(browser.stdin.as_ref().unwrap(), "{reply}").unwrap(),
            None => told.push(line),
        }
    }
    assert!(browser.wait().unwrap().success(), "{told:?}");
    told
}

/// At the same address, and gives its new URL.
fn restart(portal: &mut Option<Portal>, sandbox: &Sandbox) -> String {
    let address = portal.take().unwrap().address().to_owned();
    portal.insert(Portal::start(sandbox, &["--listen", &address])).url.clone()
}

/// With `SLEDGER_SCREENSHOTS` set to a folder, it leaves a picture of each view there.
#[test]
#[ignore = "needs Chromium and npm: scripts/test browser"]
fn every_page_is_sound_on_a_desktop_and_on_a_phone_and_in_the_dark() {
    let sandbox = site();
    let portal = Portal::start(&sandbox, &[]);
    let mut paths = pages();
    paths.extend(["/", "/jobs?where=cpus+>&state=x", "/jobs/404"].map(String::from));
    let ran =
        Ran::from(chromium(&["look", &portal.url, axe().to_str().unwrap()]).args(&paths).output().unwrap());
    let seen: Value = serde_json::from_str(&ran.succeeded().stdout).unwrap();
    assert_eq!(seen, json!({"views": paths.len() * 3, "faults": []}));
}

#[test]
#[ignore = "needs Chromium: scripts/test browser"]
fn it_works_by_keyboard_updates_itself_and_outlasts_the_server() {
    let going = running("7", "cpu=4");
    let sandbox = Sandbox::with([going.clone(), job("5", "wren", 0, 60, "cpu=1")]);
    let mut serving = Some(Serving::start(&sandbox));
    let portal = Portal::start(&sandbox, &["--server", "./socket"]);
    let told = converse("use", &portal.url, |line| {
        match line {
            "stop the server" => drop(serving.take()),
            "start the server" => serving = Some(Serving::start(&sandbox)),
            "end the job" => {
                let start = going.outcome.start.unwrap().0 - NEW_YEAR;
                sandbox.record([job("7", "wren", start, 1000, "cpu=4")]);
            }
            _ => return None,
        }
        Some("done".into())
    });
    let due = [
        "address: /",
        "first stop: Skip to the content",
        "searched: Job 7 · work Running",
        "copied: sledger job 7",
        "banner: This may be out of date. The ledger is not answering",
        "reloaded: The ledger is not answering",
        "recovered: Job 7 · work Running",
        "updated: Job 7 · work Completed",
        "filtered: /jobs?period=all&state=CD 7 5",
        "without scripts: 7 5",
    ];
    assert_eq!(told, due);
}

#[test]
#[ignore = "needs Chromium: scripts/test browser"]
fn another_server_on_the_host_gets_nothing_that_lets_it_in() {
    let sandbox = Sandbox::with([job("1", "wren", 0, 60, "cpu=1")]);
    let portal = Portal::start(&sandbox, &[]);
    let (url, mut portal) = (portal.url.clone(), Some(portal));
    let told = converse("stray", &url, |line| {
        (line == "restart the portal").then(|| restart(&mut portal, &sandbox))
    });
    // Scripts are off. Each visit gives its address, that of a link, and a job there.
    let due = [
        "first: / /jobs 1",
        "again: /jobs/1?period=all /jobs?period=all 1",
        "tunnel: / /jobs 1",
        "neighbour: True False False",
        "restarted: / /jobs 1",
    ];
    assert_eq!(told, due);
}

#[test]
#[ignore = "needs Chromium: scripts/test browser"]
fn a_page_goes_on_updating_whatever_its_reader_does_and_says_when_it_cannot() {
    let mut failed = crate::books::placed(job("5", "wren", 0, 60, "cpu=1"), "vision", "batch");
    (failed.outcome.state, failed.outcome.exit_code) = (Some(State::Failed), Some(2));
    let (sandbox, going) = (Sandbox::with([failed.clone()]), running("7", "cpu=4"));
    let portal = Portal::start(&sandbox, &[]);
    let (url, mut portal) = (portal.url.clone(), Some(portal));
    let told = converse("stay", &url, |line| {
        match line {
            "start the job" => {
                sandbox.record([going.clone()]);
                sandbox.record(["0", "1"].map(|step| snapshot(&going, step, 990, 1)));
            }
            "cancel the job" => {
                let start = going.outcome.start.unwrap().0 - NEW_YEAR;
                let [mut cancelled, mut failed_now] =
                    ["7", "8"].map(|id| job(id, "wren", start, 1000, "cpu=4"));
                (cancelled.outcome.state, failed_now.outcome.state) =
                    (Some(State::Cancelled), Some(State::Failed));
                sandbox.record([cancelled, failed_now]);
            }
            "restart the portal" => drop(restart(&mut portal, &sandbox)),
            _ => return None,
        }
        Some("done".into())
    });
    let due = [
        "appeared: 7 half-typ",
        "after a copy and a sort: Job 7 · work Cancelled 1 0",
        "on a phone: Job Name Ended Why",
        "totals on paper: table-row-group",
        "restarted: This may be out of date. The portal was restarted, or your login has ended. \
         Open the URL that sledger web printed, or log in again.",
    ];
    assert_eq!(told, due);
}

#[test]
#[ignore = "needs Chromium: scripts/test browser"]
fn a_click_on_a_mailed_page_ranks_all_rows_and_not_only_those_that_it_showed() {
    let (sandbox, planted) = rankings::history();
    sandbox.typed("report").succeeded();
    let url = format!("file://{}", sandbox.path("report.html").display());
    let printed = Ran::from(chromium(&["sort", &url]).output().unwrap()).succeeded().stdout;
    let mut compared = 0;
    for (field, order, names) in serde_json::from_str::<Vec<(String, String, Vec<String>)>>(&printed).unwrap()
    {
        if field.ends_with("_hours") {
            let mut due =
                Vec::from_iter(rankings::totals(&planted, "user", &field).into_iter().map(|(user, _)| user));
            if order == "ascending" {
                due.reverse();
            }
            assert!(names.len() >= 15 && names.len() < 25);
            assert_eq!(names, due[..names.len()], "{field} {order}");
            compared += 1;
        }
    }
    assert_eq!(compared, 8);
}
