//! The ledger agrees with `sacct -D`, run by run, on a workload with every kind of ending.
//!
//! The known differences are all in [`expected_from`].

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::harness::{Cluster, Slurm, wait_for};

on_each_slurm!(every_run_agrees);

const COLUMNS: &str = "JobID,JobIDRaw,JobName,User,Account,Partition,QOS,State,ExitCode,Submit,Eligible,Start,\
                       End,ElapsedRaw,TimelimitRaw,NodeList,ReqTRES,AllocTRES";

type SacctRow = BTreeMap<&'static str, String>;

fn every_run_agrees(slurm: Slurm) {
    let cluster = Cluster::start(slurm, &["--accounting"]);
    cluster.run(&format!("timeout 400 bash <<'END'\n{}\nEND", include_str!("workload.sh")));
    cluster.wait_for_empty_queue();
    let ledger = cluster.report("jobs");
    let rows = wait_for("slurmdbd to catch up", || {
        Some(sacct(&cluster)).filter(|rows| rows.iter().all(|row| row["End"] != "Unknown"))
    });

    let mut unmatched: BTreeMap<_, _> = ledger.iter().map(|run| (key(run), run)).collect();
    assert_eq!(unmatched.len(), ledger.len(), "a run is in the ledger twice");
    let mut differences = Vec::new();
    for expected in rows.iter().filter_map(|row| expected_from(row, &rows)) {
        let Some(run) = unmatched.remove(&key(&expected)) else {
            differences.push(format!("only in sacct: {expected}"));
            continue;
        };
        for (field, value) in
            expected.as_object().unwrap().iter().filter(|(field, value)| run[field] != **value)
        {
            differences
                .push(format!("{} {}: {field} is {}, not {value}", run["job_id"], run["name"], run[field]));
        }
    }
    differences.extend(unmatched.values().map(|run| format!("only in the ledger: {run}")));
    assert!(differences.is_empty(), "{}", differences.join("\n"));

    let named = |name: &str| ledger.iter().find(|run| run["name"] == name).unwrap();
    for run in ["begins_later", "dependent", "released"].map(named) {
        assert!(run["eligible"].as_str() > run["submit"].as_str(), "{run}");
    }
    assert_eq!(named("never")["eligible"], Value::Null);

    let states: BTreeSet<_> = ledger.iter().filter_map(|run| run["state"].as_str()).collect();
    let all = ["CANCELLED", "COMPLETED", "FAILED", "NODE_FAIL", "REQUEUED", "RESIZING", "TIMEOUT"];
    assert_eq!(states, all.into());
}

fn key(run: &Value) -> String {
    format!("{} {}", run["job_id_raw"], run["submit"])
}

/// Without `--jobs`, sacct leaves out jobs that were never eligible.
fn sacct(cluster: &Cluster) -> Vec<SacctRow> {
    let dump = cluster.run(&format!("sacct -DXPn --noconvert -o {COLUMNS} --jobs $(seq -s, 1 60)"));
    dump.lines().map(|line| COLUMNS.split(',').zip(line.split('|').map(str::to_owned)).collect()).collect()
}

/// The fields that the ledger must have for a row of sacct, or `None` if it cannot have the row.
fn expected_from(row: &SacctRow, all: &[SacctRow]) -> Option<Value> {
    // Slurm does not call the plugin for one task cancelled out of a pending range.
    if row["JobName"] == "array_held" && row["JobID"].ends_with("_7") {
        return None;
    }
    let number = |text: &str| text.parse::<u64>().unwrap();
    let time = |column| json!(format!("{}+00:00", row[column]));
    let started = !row["AllocTRES"].is_empty();
    let tres = &row[if started { "AllocTRES" } else { "ReqTRES" }];
    let resource = |name: &str| {
        let count = tres.split(',').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='));
        count.map_or(0, |count| number(count.trim_end_matches('M')))
    };
    let (exit_code, signal) = row["ExitCode"].split_once(':').unwrap();
    let mut expected = json!({
        "job_id": row["JobID"], "job_id_raw": number(&row["JobIDRaw"]), "name": row["JobName"],
        "user": row["User"], "account": row["Account"], "partition": row["Partition"], "qos": row["QOS"],
        "state": row["State"].split(' ').next(), "exit_code": number(exit_code), "signal": number(signal),
        "submit": time("Submit"), "start": time("Start"), "end": time("End"),
        "elapsed_s": number(&row["ElapsedRaw"]), "node_list": row["NodeList"],
        "cpus": resource("cpu"), "nodes": resource("node"), "mem_bytes": resource("mem") << 20,
        "gpus": resource("gres/gpu"),
    });
    expected["eligible"] = if row["Eligible"] == "Unknown" { Value::Null } else { time("Eligible") };
    if let Ok(minutes) = row["TimelimitRaw"].parse::<u64>() {
        expected["time_limit_s"] = json!(minutes * 60);
    }
    // For a run that never started, sacct sometimes gives the end as the start.
    if !started {
        (expected["start"], expected["node_list"]) = (Value::Null, Value::Null);
    }
    // After a resize, 22.05 keeps the job's first start, and so counts that time twice.
    let is_before = |other: &&SacctRow| other["JobIDRaw"] == row["JobIDRaw"] && other["End"] == row["Submit"];
    if let Some(before) = all.iter().filter(is_before).find(|other| other["State"] == "RESIZING")
        && before["Start"] == row["Start"]
    {
        expected["start"] = time("Submit");
        expected["elapsed_s"] = json!(number(&row["ElapsedRaw"]) - number(&before["ElapsedRaw"]));
    }
    Some(expected)
}
