//! Damage to each thing that a store holds is found, and a store that has lost its database does not pass for a new one.

use std::{fs, process::Stdio, thread, time::Duration};

use serde_json::json;

use crate::{compatibility::fixture, flipped_bits::varied_store, mailbox::Mailbox, support::*};

/// Changes the first place in the database that has these bytes, or the last.
fn mangle(sandbox: &Sandbox, from: &[u8], to: &[u8], is_last: bool) {
    let mut database = fs::read(sandbox.path("store/ledger.db")).unwrap();
    let mut places = (0..database.len()).filter(|at| database[*at..].starts_with(from));
    let at = if is_last { places.next_back() } else { places.next() }.unwrap();
    database[at..at + to.len()].copy_from_slice(to);
    sandbox.write("store/ledger.db", database);
}

fn assert_found(sandbox: &Sandbox, words: &str) {
    assert_contains(&sandbox.typed("doctor").failed_with(1, "problem").stdout, words);
}

#[test]
fn a_database_that_is_cut_or_gone_does_not_pass_for_a_new_one() {
    for (length, words) in
        [(Some(0), "is empty"), (Some(1), "is empty"), (Some(8192), "malformed"), (None, "is gone")]
    {
        let sandbox = Sandbox::with([job("1", "wren", 0, 1, "cpu=1")]);
        sandbox.stdout(&["jobs"]);
        let database = sandbox.path("store/ledger.db");
        match length {
            Some(length) => fs::File::options().write(true).open(&database).unwrap().set_len(length).unwrap(),
            None => ["db", "db-wal", "db-shm"]
                .iter()
                .for_each(|it| fs::remove_file(database.with_extension(it)).unwrap()),
        }
        sandbox.record([job("2", "wren", 0, 1, "cpu=1")]);
        sandbox.write("dump", "JobID|State\n3|FAILED\n");
        for command in
            ["jobs", "import dump", "backup copy", "rebuild", "serve --socket ./socket", "jobs --data store"]
        {
            sandbox.typed(command).failed_with(1, words);
        }
        if words == "malformed" {
            sandbox.typed("jobs").failed_with(1, "`sledger doctor` says what to do");
        }
        assert_found(&sandbox, words);
        assert_eq!(fs::metadata(&database).ok().map(|file| file.len()), length);
        assert_eq!(sandbox.inbox().files().unwrap().len(), 1);
    }
}

#[test]
fn a_backup_without_its_database_does_not_pass_for_an_empty_one() {
    let sandbox = Sandbox::with([job("1", "wren", 0, 1, "cpu=1")]);
    sandbox.typed("backup copy").succeeded();
    fs::remove_file(sandbox.path("copy/ledger.db")).unwrap();
    for command in ["import copy", "usage --store copy"] {
        sandbox.typed(command).failed_with(1, "is gone");
    }
}

#[test]
fn a_damaged_run_is_not_just_called_unknown() {
    let sandbox = Sandbox::new();
    sandbox.write("dump", "JobID|JobName|State\n3|nightjar|FAILED\n");
    sandbox.typed("import dump").succeeded();
    let database = rusqlite::Connection::open(sandbox.path("store/ledger.db")).unwrap();
    database.execute("UPDATE runs SET records = x'00'", []).unwrap();
    sandbox.typed("job 3").failed_with(1, "damaged runs in the store were left out");
}

#[test]
fn a_damaged_owner_gives_no_job_to_another_and_is_mended() {
    for is_in_index in [false, true] {
        let sandbox = Sandbox::with([job("1", "wren", 0, 1, "cpu=1")]);
        sandbox.stdout(&["jobs"]);
        mangle(&sandbox, b"wren", b"vren", is_in_index);
        assert_found(&sandbox, "sledger rebuild");
        sandbox.typed("backup copy").failed_with(1, "is no sound backup");
        for command in ["usage", "rebuild"] {
            sandbox.stdout(&[command]);
            assert_eq!(
                pick(&sandbox.rows(&["jobs", "-u", "wren,vren"]), "job_id,user"),
                json!([["1", "wren"]])
            );
        }
        assert_contains(&sandbox.typed("doctor").stdout, "its database is sound, with 1 run\n");
    }
}

#[test]
#[ignore = "needs aiosmtpd: scripts/test tools"]
fn a_damaged_mail_is_not_sent() {
    let sandbox = varied_store();
    mangle(&sandbox, b"finch@example.org", b"pinch", true);
    let request = fs::read_to_string(sample("../fixtures/mail-request-1-checksum.json")).unwrap();
    sandbox.write("store/mail/1-1.json", request.replace("w@example", "v@example"));
    let mailbox = Mailbox::of(&sandbox, "");
    sandbox.typed("notify");
    assert_found(&sandbox, "1-1.json: it is damaged");
    assert_contains(&sandbox.typed("rebuild").stderr, "1 damaged record set aside");
    assert_contains(&sandbox.typed("doctor").stdout, "(a mail, on ");

    sandbox.write("store/mail/1-1.json", request);
    sandbox.stdout(&["notify"]);
    assert_eq!(mailbox.take_one()["to"], json!(["w@example.com"]));
}

#[test]
fn a_released_store_gets_checksums_with_its_next_write() {
    let sandbox = Sandbox::new();
    sandbox.write("store/ledger.db", zstd::decode_all(&fixture("store-2.db.zst")[..]).unwrap());
    let notices = String::from_utf8(fixture("notices-1.sql")).unwrap();
    rusqlite::Connection::open(sandbox.path("store/ledger.db")).unwrap().execute_batch(&notices).unwrap();
    sandbox.record([job("999", "wren", 0, 1, "cpu=1")]);
    // A backup fails on damage. This deletes the first of the two mails.
    for command in ["backup before", "prune --before 2024-01-12 --yes", "backup after"] {
        sandbox.typed(command).succeeded();
    }
    mangle(&sandbox, b"Your jobs: 1 job", b"Your jobs: 2", true);
    assert_found(&sandbox, "damaged in 1 place");
}

#[test]
fn a_backups_database_holds_what_was_in_the_inbox() {
    let sandbox = Sandbox::with([job("1", "wren", 0, 1, "cpu=1")]);
    sandbox.stdout(&["jobs"]);
    sandbox.record([job("2", "wren", 0, 1, "cpu=1")]);
    let writer = rusqlite::Connection::open(sandbox.path("store/ledger.db")).unwrap();
    writer.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_contains(&sandbox.stdout(&["backup", "copy"]), "backed up 2 run");
    assert_eq!(files_in(sandbox.path("copy/inbox")), [""; 0]);
    assert_eq!(files_in(sandbox.path("copy")).len(), 3);
}

fn of_a_newer_version() -> Vec<u8> {
    // COBS of a version byte and its CRC-32, none of which is zero.
    [&[0, 6, 9][..], &crc32fast::hash(&[9]).to_le_bytes(), &[0]].concat()
}

#[test]
fn the_next_backup_clears_away_what_a_killed_one_left() {
    let sandbox = Sandbox::with([job("1", "wren", 0, 1, "cpu=1")]);
    sandbox.stdout(&["jobs"]);
    // It stays in the inbox, and takes long enough to copy.
    sandbox.write("store/inbox/1.sealed", of_a_newer_version().repeat(100_000));
    fs::create_dir(sandbox.path("backups")).unwrap();
    let mut backup = sandbox.command(&["backup", "backups/a"]).stderr(Stdio::null()).spawn().unwrap();
    while files_in(sandbox.path("backups")).is_empty() {
        thread::sleep(Duration::from_millis(1));
    }
    backup.kill().and_then(|()| backup.wait()).unwrap();
    assert_contains(&files_in(sandbox.path("backups"))[0], "/.sledger-");
    fs::remove_file(sandbox.path("store/inbox/1.sealed")).unwrap();
    sandbox.stdout(&["backup", "backups/b"]);
    assert_eq!(files_in(sandbox.path("backups")), [sandbox.path("backups/b").to_str().unwrap()]);
}
