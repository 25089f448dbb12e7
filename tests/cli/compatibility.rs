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
