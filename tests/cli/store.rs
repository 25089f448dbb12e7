use std::{fs, io::Read, os::unix::fs::PermissionsExt, process::Stdio};

use serde_json::json;
use sledger_record::frame;

use crate::support::*;

#[test]
fn a_torn_record_costs_only_itself_and_is_reported_once() {
    let frame_of = |id| frame::encode(&job(id, "wren", 0, 1, "cpu=1").into()).unwrap();
    let sandbox = Sandbox::new();
    sandbox.append_to_inbox(&[&frame_of("1")[..], &frame_of("2")[..30], &frame_of("3")].concat());
    let list = || sandbox.run(&["jobs", "-o", "job_id", "--format", "csv"]).succeeded();
    let (first, second) = (list(), list());
    assert_contains(&first.stderr, "1 torn or damaged record");
    assert_eq!(
        (first.stdout.as_str(), second.stdout.as_str(), second.stderr.as_str()),
        ("job_id\n1\n3\n", "job_id\n1\n3\n", "")
    );
    assert!(sandbox.inbox().files().unwrap().is_empty());
}

#[test]
fn a_store_from_a_newer_version_is_refused_untouched() {
    let sandbox = Sandbox::with([job("1", "wren", 0, 1, "cpu=1")]);
    sandbox.stdout(&["jobs"]);
    let database = sandbox.path("store/ledger.db");
    rusqlite::Connection::open(&database).unwrap().pragma_update(None, "user_version", 999).unwrap();
    sandbox.record([job("2", "wren", 0, 1, "cpu=1")]);
    let state = || (fs::read(&database).unwrap(), sandbox.inbox().files().unwrap());
    let before = state();
    sandbox.run(&["jobs"]).failed_with(1, "written by a newer version");
    assert!(state() == before);
}

#[test]
fn many_first_readers_at_once_all_see_every_run() {
    let sandbox = Sandbox::with((1..=300).map(|id| job(&id.to_string(), "wren", id, 1, "cpu=1")));
    let spawn = |_| sandbox.command(&["usage", "--format", "json"]).stdout(Stdio::piped()).spawn().unwrap();
    for reader in (0..6).map(spawn).collect::<Vec<_>>() {
        let rows: Vec<_> =
            serde_json::from_str(&Ran::from(reader.wait_with_output().unwrap()).succeeded().stdout).unwrap();
        assert_eq!(pick(&rows, "jobs"), json!([[300]]));
    }
    assert_eq!(fs::metadata(sandbox.path("store/ledger.db")).unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn the_store_is_found_through_the_settings_and_slurm_conf() {
    let sandbox = Sandbox::with([job("1", "wren", 0, 1, "cpu=1")]);
    let unnamed = || Ran::from(sandbox.command(&["jobs"]).env_remove("SLEDGER_STORE").output().unwrap());
    let store = sandbox.path("store").display().to_string();
    unnamed().failed_with(1, "Run `sledger import`");
    sandbox.write("slurm.conf", "include more.conf\n");
    sandbox.write("more.conf", format!("JobCompType=jobcomp/sledger\njobcomploc = {store} # here\n"));
    assert_contains(&unnamed().succeeded().stdout, "COMPLETED");
    sandbox.write("slurm.conf", "");
    sandbox.write("sledger.toml", format!("store = {store:?}"));
    assert_contains(&unnamed().succeeded().stdout, "COMPLETED");
    sandbox.run(&["jobs", "--store", "elsewhere"]).failed_with(1, "cannot open the store elsewhere");
}

#[test]
fn prune_says_what_it_will_delete_and_deletes_only_that() {
    let (old, mut running) = (job("1", "wren", 0, 100, "cpu=1"), job("3", "wren", 0, 100, "cpu=1"));
    (running.outcome.state, running.outcome.end) = (Some(sledger_record::State::Running), None);
    let sandbox = Sandbox::with([old.clone(), job("2", "pike", 0, 48 * HOUR, "cpu=1"), running]);
    sandbox.record([measured(&old, "batch", "secret-node", 1, 1)]);
    let refused = sandbox.typed("prune --before 2024-01-02").failed_with(1, "nothing was deleted");
    assert_contains(&refused.stdout, "1 of its 3 run(s) ended before 2024-01-02 00:00:00 UTC");
    assert_eq!(sandbox.rows(&["jobs"]).len(), 3);
    assert_contains(
        &sandbox.typed("prune --before 2024-01-02 --yes --shrink").succeeded().stdout,
        "deleted 1 run(s)",
    );
    assert_eq!(pick(&sandbox.rows(&["jobs"]), "job_id"), json!([["2"], ["3"]]));
    assert!(
        !String::from_utf8_lossy(&fs::read(sandbox.path("store/ledger.db")).unwrap()).contains("secret-node")
    );
}

#[test]
fn a_stalled_reader_keeps_nothing_from_being_recorded() {
    let sandbox = Sandbox::with((1..=2000).map(|id| job(&id.to_string(), "wren", id, 1, "cpu=1")));
    let mut reader = sandbox.command(&["jobs", "--format", "json"]).stdout(Stdio::piped()).spawn().unwrap();
    let (mut out, mut listed) = (reader.stdout.take().unwrap(), vec![0]);
    out.read_exact(&mut listed).unwrap();

    sandbox.record([job("2001", "wren", 2001, 1, "cpu=1")]);
    sandbox.write("dump", "JobID|State|Elapsed\n2002|FAILED|00:00:01\n");
    sandbox.stdout(&["import", "dump"]);
    assert_eq!(sandbox.rows(&["jobs", "-o", "job_id"]).len(), 2002);

    assert!(reader.try_wait().unwrap().is_none(), "the pipe took the whole list");
    out.read_to_end(&mut listed).unwrap();
    assert!(reader.wait().unwrap().success());
    assert_eq!(serde_json::from_slice::<Vec<serde_json::Value>>(&listed).unwrap().len(), 2000);
}
