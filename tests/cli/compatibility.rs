//! What earlier releases stored, from `tests/fixtures`. Those files never change.
//!
//! All hold one job: 7 of wren, which ran for 100 s on 2 CPUs and a GPU, used 150 s of CPU time and 512 MiB,
//! and has a Darshan log.

use std::fs;

use serde_json::json;

use crate::support::*;

pub fn fixture(name: &str) -> Vec<u8> {
    fs::read(sample(&format!("../fixtures/{name}"))).unwrap()
}

pub fn assert_holds_the_job(sandbox: &Sandbox) {
    let fields = "job_id,user,elapsed_s,gpu_type,cpu_efficiency,peak_mem_bytes,gpu_utilization,source";
    assert_eq!(
        pick(&sandbox.rows(&["jobs"]), fields),
        json!([["7", "wren", 100, "a100", 0.75, 512 << 20, 0.4, "plugin+darshan"]])
    );
    assert_eq!(
        pick(&sandbox.rows(&["usage", "--by", "month"]), "month,cpu_efficiency"),
        json!([["2024-01", 0.75]])
    );
    assert_eq!(
        pick(&sandbox.rows(&["job", "7", "--steps"]), "step,state,elapsed_s"),
        json!([["batch", "COMPLETED", 100]])
    );
    assert_eq!(pick(&sandbox.rows(&["roofline", "--no-plot"]), "interface,ops"), json!([["posix", 24]]));
    assert_contains(&sandbox.stdout(&["job", "7"]), "▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁████████████████████  up to 2");
    assert_contains(&sandbox.typed("doctor").stdout, "its database is sound, with 1 run");
}

#[test]
fn spool_format_1_is_read() {
    let sandbox = Sandbox::new();
    sandbox.append_to_inbox(&fixture("spool-1.sealed"));
    assert_holds_the_job(&sandbox);
}

#[test]
fn store_format_1_is_read_and_written() {
    is_read_and_written("store-1.db.zst");
}

#[test]
fn store_format_2_is_read_and_written() {
    is_read_and_written("store-2.db.zst");
}

#[test]
fn store_format_3_is_read_and_written() {
    is_read_and_written("store-3.db.zst");
}

#[test]
fn what_format_3_keeps_of_a_pruned_run_is_read() {
    let sandbox = Sandbox::new();
    sandbox.write("store/ledger.db", zstd::decode_all(&fixture("store-3-pruned.db.zst")[..]).unwrap());
    let usage = sandbox.rows(&["usage", "--by", "user,gpu_type,month"]);
    assert_eq!(
        pick(&usage, "user,gpu_type,month,jobs,cpu_efficiency"),
        json!([["wren", "a100", "2024-01", 1, 0.75]])
    );
    assert_close(&usage[0]["gpu_used_hours"], 40.0 / 3600.0, 1e-5);
    sandbox.append_to_inbox(&fixture("spool-1.sealed"));
    assert_holds_the_job(&sandbox);
}

#[test]
fn an_interrupted_migration_goes_on_and_a_rebuild_adds_the_columns_of_later_fields() {
    let sandbox = Sandbox::with((1..9000).map(|id| job(&id.to_string(), "wren", id * 60, 60, "cpu=60")));
    let change = |sql| {
        rusqlite::Connection::open(sandbox.path("store/ledger.db")).unwrap().execute_batch(sql).unwrap()
    };
    let assert_is_whole = |lacks_columns| {
        assert_eq!(
            pick(&sandbox.rows(&["usage", "--where", "cpus = 60"]), "jobs,cpu_hours"),
            json!([[8999, 8999]])
        );
        let said = sandbox.typed("doctor").stdout;
        assert_contains(&said, "its database is sound, with 8999 runs");
        assert_eq!(said.contains("lacks this version's columns"), lacks_columns);
    };
    sandbox.stdout(&["rebuild"]);
    change("CREATE TABLE upgrade_under_way (unused); DELETE FROM sums; DELETE FROM chunks WHERE chunk > 0");
    assert_contains(&sandbox.typed("usage").succeeded().stderr, "upgrading the store");
    assert_is_whole(false);

    // This gives the chunks a layout that names another field in place of one of ours.
    let database = rusqlite::Connection::open(sandbox.path("store/ledger.db")).unwrap();
    let names: String = database
        .query_row("SELECT names FROM layouts WHERE names LIKE '%priority%'", [], |row| row.get(0))
        .unwrap();
    let older = names.replace(" priority ", " pri0rity ");
    let [from, to] = [&names, &older].map(|names| crc32fast::hash(names.as_bytes()).to_be_bytes());
    database.execute("INSERT INTO layouts VALUES (0, ?1)", [older]).unwrap();
    let mut outline: Vec<u8> =
        database.query_row("SELECT outline FROM chunks WHERE chunk = 0", [], |row| row.get(0)).unwrap();
    let (at, end) = (outline.windows(4).position(|bytes| bytes == from).unwrap(), outline.len() - 4);
    outline[at..at + 4].copy_from_slice(&to);
    let checksum = crc32fast::hash(&outline[..end]);
    outline[end..].copy_from_slice(&checksum.to_le_bytes());
    database.execute("UPDATE chunks SET outline = ?1 WHERE chunk = 0", [outline]).unwrap();
    assert_is_whole(true);
    assert_eq!(sandbox.rows(&["usage", "--where", "priority is unknown"])[0]["jobs"], 8999);
    sandbox.stdout(&["rebuild"]);
    assert_is_whole(false);
}

fn is_read_and_written(store: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("store/ledger.db", zstd::decode_all(&fixture(store)[..]).unwrap());
    assert_holds_the_job(&sandbox);
    sandbox.append_to_inbox(&fixture("spool-1.sealed"));
    assert_holds_the_job(&sandbox);
    sandbox.typed("prune --before 2025-01-01 --yes").succeeded();
    assert!(sandbox.rows(&["jobs"]).is_empty());
    assert_eq!(pick(&sandbox.rows(&["usage"]), "user,cpu_efficiency"), json!([["wren", 0.75]]));
}
