//! In a virtual machine with a disk and a real NFS, what reached storage is the loads' truth, and waits are named.

use std::fs;

use serde_json::Value;

use crate::{
    harness::{Slurm, script, stdout_of},
    loads::{MIB, assert_near, compile, named},
};

const FIELDS: [[&str; 2]; 2] =
    [["storage_read_bytes", "storage_read_ops"], ["storage_write_bytes", "storage_write_ops"]];

/// For reading and for writing: the requests that 32 MiB took, if there was any. Within 5%.
#[track_caller]
fn assert_traffic(job: &Value, requests: [Option<f64>; 2]) {
    for ([bytes, operations], requests) in FIELDS.into_iter().zip(requests) {
        assert_near(job, bytes, requests.map_or(0.0, |_| 32.0 * MIB), requests.map_or(0.3, |_| 1.6) * MIB);
        requests.into_iter().for_each(|requests| assert_near(job, operations, requests, requests * 0.05));
    }
}

#[test]
fn known_loads_on_a_disk_and_on_nfs() {
    let work = tempfile::tempdir().unwrap();
    let read = |name: &str| fs::read_to_string(work.path().join(name)).unwrap();
    compile("load.c", &[], &work.path().join("load"));
    fs::write(work.path().join("run.sh"), include_str!("storage_loads.sh")).unwrap();
    let machine = ["--slurm", Slurm::Trixie.name(), "--nfs", "--dist"];
    stdout_of(script("vm").args(machine).arg(Slurm::Trixie.dist()).arg(work.path()));
    let [jobs, stalled, points] = ["jobs.json", "stalled.json", "roofline.json"]
        .map(|name| serde_json::from_str::<Vec<Value>>(&read(name)).unwrap());
    let job = |name| named(&jobs, name);

    for (name, requests) in [
        ("direct.disk", [Some(512.0); 2]),
        ("direct.nfs", [Some(512.0); 2]),
        ("direct.cgroup", [Some(512.0); 2]),
        ("buffered.disk", [None, Some(512.0)]),
        ("buffered.nfs", [None, Some(512.0)]),
        ("cold.disk", [Some(512.0), None]),
        ("cold.nfs", [Some(512.0), None]),
        ("cached.disk", [None; 2]),
        ("cached.nfs", [None; 2]),
        ("piped", [None; 2]),
        ("lustre", [None, Some(8.0)]),
    ] {
        assert_traffic(job(name), requests);
    }
    assert_eq!(job("direct.cgroup")["storage_method"], "cgroup v2");
    assert_near(job("shared"), "storage_write_bytes", 32.0 * MIB, 1.6 * MIB);
    assert!(job("shared")["storage_write_ops"].is_null());
    assert_near(named(&points, "direct.nfs"), "intensity", 1.0 / 65_536.0, 0.05 / 65_536.0);
    assert!(points.iter().all(|point| point["name"] != "piped" || point["bytes"].as_f64() < Some(MIB)));

    let verdicts = ["swapping", "outage", "bystander"].map(|name| job(name)["bottleneck"].as_str());
    assert_eq!(verdicts, [Some("swapping"), Some("io"), Some("undecided")], "{jobs:#?}");
    assert!(named(&stalled, "outage")["stalled_s"].as_f64() >= Some(18.0));
    assert!(stalled.iter().all(|job| job["name"] != "bystander"));
}
