//! Reading changes nothing, damage costs only itself, and what is derived can be derived again.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::{lchown, symlink},
    path::{Path, PathBuf},
    process::Stdio,
    thread,
    time::Duration,
};

use rusqlite::Connection;
use serde_json::json;
use sledger_record::{JobRecord, Millis, Record, State, frame};

use crate::{serve::Serving, support::*};

fn tree(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let content = |path: PathBuf| {
        if path.is_dir() { tree(&path) } else { [(path.clone(), fs::read(path).unwrap())].into() }
    };
    fs::read_dir(folder).unwrap().flat_map(|entry| content(entry.unwrap().path())).collect()
}

fn sql(sandbox: &Sandbox, statements: &str) {
    Connection::open(sandbox.path("store/ledger.db")).unwrap().execute_batch(statements).unwrap();
}

fn of_format_1() -> Sandbox {
    let sandbox = Sandbox::new();
    let packed = fs::read(sample("../fixtures/store-1.db.zst")).unwrap();
    sandbox.write("store/ledger.db", zstd::decode_all(&packed[..]).unwrap());
    sandbox
}

#[test]
fn reading_a_store_as_a_source_changes_nothing_in_it() {
    let (current, unopened) =
        (Sandbox::with([job("7", "wren", 0, 1, "cpu=1")]), Sandbox::with([job("7", "wren", 0, 1, "cpu=1")]));
    current.stdout(&["backup", "backup"]);
    let backup = Sandbox::new();
    fs::rename(current.path("backup"), backup.path("store")).unwrap();
    for source in [current, unopened, backup, of_format_1()] {
        source.record([job("8", "pike", HOUR, 1, "cpu=1")]);
        let (reader, store) = (Sandbox::new(), source.path("store"));
        let (before, named) = (tree(&store), store.to_str().unwrap());
        assert_eq!(
            pick(&reader.rows(&["jobs", "--data", named, "--sort", "job_id_raw"]), "job_id"),
            json!([["7"], ["8"]])
        );
        assert_contains(&reader.stdout(&["import", named]), "2 added, 0 updated");
        source.stdout(&["import", "--dry-run", reader.path("store").to_str().unwrap()]);
        assert!(tree(&store) == before, "{:?}", tree(&store).keys());
    }
}

#[test]
fn neither_a_backup_nor_a_dry_run_upgrades_a_store() {
    let sandbox = of_format_1();
    assert_contains(&sandbox.stdout(&["backup", "copy"]), "backed up 1 run");
    assert_contains(&sandbox.stdout(&["prune", "--before", "now", "--dry-run"]), "1 of its 1 run");
    for store in ["store", "copy"] {
        let database = Connection::open(sandbox.path(store).join("ledger.db")).unwrap();
        assert_eq!(database.query_row("PRAGMA user_version", [], |row| row.get(0)), Ok(1), "{store}");
    }
}

#[test]
fn a_folder_of_dumps_may_have_an_inbox() {
    let sandbox = Sandbox::new();
    sandbox.write("dumps/a.psv", "JobID|State\n1|FAILED\n");
    sandbox.write("dumps/inbox/b.psv", "JobID|State\n2|FAILED\n");
    let before = tree(&sandbox.path("dumps"));
    assert_eq!(pick(&sandbox.rows(&["jobs", "--data", "dumps"]), "job_id"), json!([["1"], ["2"]]));
    assert!(tree(&sandbox.path("dumps")) == before);
}

#[test]
#[ignore = "needs root: scripts/test root"]
fn root_follows_no_link_of_another_user() {
    assert!(nix::unistd::Uid::effective().is_root(), "only root can make another user's link");
    let (victim, sandbox) =
        (Sandbox::with([job("1", "wren", 0, 1, "cpu=1")]), Sandbox::with([job("2", "pike", 0, 1, "cpu=1")]));
    sandbox.stdout(&["jobs"]);
    fs::remove_dir(sandbox.path("store/inbox")).unwrap();
    for (target, link) in [("store/inbox", "store/inbox"), ("store", "linked")] {
        symlink(victim.path(target), sandbox.path(link)).unwrap();
        lchown(sandbox.path(link), Some(64_001), None).unwrap();
    }
    let before = tree(&victim.path("store"));
    for command in
        ["jobs", "jobs --data store", "import --store copy store", "jobs --store linked", "backup b"]
    {
        let ran = sandbox.typed(command);
        assert!(ran.stderr.contains("64001") && !ran.stdout.contains("wren"), "{command}: {ran:?}");
    }
    assert!(tree(&victim.path("store")) == before);
}

#[test]
fn a_store_that_an_older_server_has_open_is_not_upgraded() {
    let sandbox = of_format_1();
    let older = Connection::open(sandbox.path("store/ledger.db")).unwrap();
    let format = |connection: &Connection| {
        connection.query_row("PRAGMA user_version", [], |row| row.get::<_, i64>(0)).unwrap()
    };
    assert_eq!(format(&older), 1);
    let ran = sandbox.typed("jobs").succeeded();
    assert!(ran.stdout.contains("COMPLETED") && ran.stderr.contains("restart `sledger serve`"), "{ran:?}");
    assert_eq!(format(&older), 1);
    drop(older);
    assert_contains(&sandbox.typed("jobs").succeeded().stderr, "upgrading the store");
}

/// As a later version would send it: with one more field after the last that this version knows.
fn with_new_field(record: Record, known_fields: u8) -> (Vec<u8>, Vec<u8>) {
    // The record's kind is followed by an array with one element, which is the array of its fields.
    let mut cbor = minicbor::to_vec(&record).unwrap();
    let present = std::mem::replace(&mut cbor[3], 0x80 + known_fields + 1) - 0x80;
    cbor.extend((present..known_fields).map(|_| 0xf6).chain(minicbor::to_vec("from the future").unwrap()));
    (frame::encode(&Record::keeping_all_of(&cbor).unwrap()).unwrap(), cbor)
}

#[test]
fn fields_of_a_newer_version_are_kept_as_they_came() {
    let (sandbox, copy, job) = (Sandbox::new(), Sandbox::new(), job("1", "wren", 0, 100, "cpu=1"));
    let newer = [
        with_new_field(measured(&job, "batch", "n1", 50, 1).into(), 19),
        with_new_field(job.clone().into(), 11),
    ];
    let serving = Serving::start(&sandbox);
    let mut sender = sledger_wire::Sender::connect(&serving.server, Duration::from_secs(60)).unwrap();
    newer.iter().for_each(|(frame, _)| sender.deliver(frame).unwrap());
    assert_eq!(pick(&sandbox.rows(&["jobs", "--server", "./socket"]), "cpu_efficiency"), json!([[0.5]]));
    drop(serving);
    sandbox.record([measured(&job, "0", "n1", 25, 1)]);
    sandbox.stdout(&["rebuild"]);
    copy.stdout(&["import", "--strict", sandbox.path("store").to_str().unwrap()]);
    for store in [sandbox, copy] {
        assert_eq!(pick(&store.rows(&["jobs"]), "cpu_efficiency"), json!([[0.75]]));
        let database = Connection::open(store.path("store/ledger.db")).unwrap();
        let blobs = |sql| {
            Vec::from_iter(
                database
                    .prepare(sql)
                    .unwrap()
                    .query_map([], |row| row.get::<_, Vec<u8>>(0))
                    .unwrap()
                    .flatten(),
            )
        };
        let packs = blobs("SELECT packed FROM packs")
            .into_iter()
            .map(|it| zstd::decode_all(&it[..it.len() - 4]).unwrap());
        let all = Vec::from_iter(packs.chain(blobs("SELECT record FROM node_records")).flatten());
        assert!(newer.iter().all(|(_, cbor)| all.windows(cbor.len()).filter(|it| it == cbor).count() == 1));
    }
}

#[test]
fn a_damaged_row_is_set_aside_and_holds_nothing_up() {
    let jobs = ["1", "2", "3"].map(|id| job(id, "wren", 0, 100, "cpu=1"));
    let sandbox = Sandbox::with(jobs.clone());
    sandbox.record([measured(&jobs[1], "batch", "n1", 10, 1), measured(&jobs[1], "0", "n1", 20, 1)]);
    sandbox.stdout(&["rebuild"]);
    sql(
        &sandbox,
        "UPDATE runs SET records = x'0badf00d' WHERE lead != 2; UPDATE node_records SET record = x'00' WHERE step = 0",
    );
    let ran = sandbox
        .typed("jobs -o job_id --format csv")
        .failed_with(1, "damaged runs in the store were left out");
    assert_eq!(ran.stdout, "job_id\n2\n");
    assert_contains(&sandbox.typed("doctor").stdout, "sledger rebuild");

    for record in [
        jobs[0].clone().into(),
        Record::from(measured(&jobs[1], "1", "n1", 40, 1)),
        job("4", "wren", 0, 1, "cpu=1").into(),
    ] {
        sandbox.record([record]);
        sandbox.inbox().seal().unwrap();
    }
    let rows = sandbox.rows(&["jobs", "-j", "1,2,4"]);
    assert_eq!(pick(&rows, "job_id,cpu_used_s"), json!([["1", null], ["2", 50], ["4", null]]));
    assert!(sandbox.inbox().files().unwrap().is_empty());
    assert_contains(&sandbox.typed("rebuild").succeeded().stderr, "1 damaged record set aside");
    let found = sandbox.typed("doctor --format json").stdout;
    for what in ["is sound", "Slurm's record of job 1", "a node's record of job 2", "Slurm's record of job 3"]
    {
        assert_contains(&found, what);
    }
}

#[test]
fn rebuild_restores_all_that_is_derived_also_after_being_killed() {
    let sandbox = Sandbox::with(
        (1..=9000).map(|id| job(&id.to_string(), ["wren", "pike"][id as usize % 2], id * 999, id, "cpu=2")),
    );
    let long = job("5000", "wren", 5000 * 999, 5000, "cpu=2");
    sandbox.record((0..100).map(|step| measured(&long, &step.to_string(), "n1", 1, 2)));
    let reports = || {
        ["usage --by user,month --format csv", "jobs --sort -cpu_used_s -n 3", "job 5000"]
            .map(|line| sandbox.typed(line).succeeded().stdout)
    };
    let before = reports();
    for pause in [100, 1200] {
        let mut rebuild = sandbox.command(&["rebuild"]).stdout(Stdio::null()).spawn().unwrap();
        thread::sleep(Duration::from_millis(pause));
        assert_eq!(reports(), before);
        rebuild.kill().and_then(|()| rebuild.wait()).unwrap();
        assert_eq!(reports(), before);
    }
    // One column's bytes are gone, and its runs stand in.
    sql(&sandbox, "UPDATE cells SET packed = x'' WHERE id = 1024 + 4");
    assert_eq!(reports(), before);
    assert_contains(&sandbox.typed("doctor").stdout, "damaged in 1 place");

    sql(&sandbox, "DELETE FROM chunks; DELETE FROM cells; DELETE FROM tail; DELETE FROM step_spans; DELETE FROM layouts;
        UPDATE runs SET summary = NULL, digest = NULL, reach = 0, lead = id + 1; UPDATE node_records SET run = 0 WHERE step = 7");
    assert_eq!(sandbox.stdout(&["rebuild"]), "rebuilt 9000 runs\n");
    assert_eq!(reports(), before);
    assert_contains(&sandbox.typed("doctor").stdout, "its database is sound, with 9000 runs");
}

#[test]
fn a_run_keeps_its_attempt_when_the_earlier_ones_are_pruned() {
    let ended = |state, start, elapsed| {
        let mut run: JobRecord = job("1", "wren", start, elapsed, "cpu=1");
        (run.outcome.state, run.usage.cpu) = (Some(state), Some(Millis(1)));
        run
    };
    let last = ended(State::Completed, 2 * HOUR, 99 * HOUR);
    let sandbox =
        Sandbox::with([ended(State::Requeued, 0, HOUR), ended(State::Resizing, HOUR, HOUR), last.clone()]);
    let expected = json!([[1, null, "resized: its steps span several runs"]]);
    sandbox.typed("prune --before 2024-01-02 --yes").succeeded();
    for command in ["usage", "rebuild"] {
        sandbox.record([measured(&last, "0", "n1", 1, 1)]);
        sandbox.stdout(&[command]);
        assert_eq!(pick(&sandbox.rows(&["jobs"]), "attempt,cpu_efficiency,caveat"), expected);
    }
}
