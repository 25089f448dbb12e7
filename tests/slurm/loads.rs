//! What the tests of the node plugin share: loads of known size, and the records that they leave.

use std::{path::Path, process::Command};

use serde_json::Value;
use sledger_record::{NodeRecord, Record, frame::Frames};

use crate::harness::{Cluster, STORE, Slurm, stdout_of};

pub const MIB: f64 = 1024.0 * 1024.0;

/// Compiles a C file from this folder.
pub fn compile(source: &str, flags: &[&str], output: &Path) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(source);
    stdout_of(
        Command::new("cc").args(["-O1", "-Wall", "-Werror"]).args(flags).arg(source).arg("-o").arg(output),
    );
}

/// Compiles a C file from this folder into the cluster's `/srv/bin`, which is on its `PATH`.
pub fn install(cluster: &Cluster, source: &str, flags: &[&str], name: &str) {
    let built = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    compile(source, flags, &built);
    let mut copy = cluster.shell("root", &format!("cat >/srv/bin/{name}; chmod 755 /srv/bin/{name}"));
    stdout_of(copy.stdin(std::fs::File::open(&built).unwrap()));
}

pub fn cluster_with_load(slurm: Slurm, options: &[&str]) -> Cluster {
    let cluster = Cluster::start(slurm, options);
    install(&cluster, "load.c", &[], "load");
    cluster
}

/// Starts both slurmds anew with the stand-in for NVML. `places` say where each runs, as for [`Cluster::shell`].
pub fn load_nvml_stand_in(cluster: &Cluster, places: [&str; 2]) {
    install(cluster, "nvml_stand_in.c", &["-shared", "-fPIC"], "libnvidia-ml.so.1");
    for (place, node) in places.into_iter().zip(["node1", "node2"]) {
        cluster.run(&format!("kill $(</srv/log/slurmd-{node}.pid)"));
        cluster.wait_until(&format!("! pgrep -f 'slurmd -N {node}$'"));
        let start =
            format!("mkdir -p /run/nvml-stand-in; LD_LIBRARY_PATH=/srv/bin slurmd -N {node} &>/dev/null");
        cluster.run_as(place, &start);
    }
}

/// Waits for every job's end and every step's record.
pub fn settle(cluster: &Cluster) {
    cluster.wait_for_empty_queue();
    cluster.wait_until("! pgrep slurmstepd");
}

/// What the nodes have appended to the inbox since `sledger` last ran.
pub fn node_records(cluster: &Cluster) -> Vec<NodeRecord> {
    let inbox = cluster.shell("root", &format!("cat {STORE}/inbox/steps.open")).output().unwrap().stdout;
    let records = Frames::new(&inbox[..]).map(|record| match record.unwrap().unwrap() {
        Record::Node(node) => node,
        other => panic!("{other:?}"),
    });
    records.collect()
}

/// The row of `sledger jobs` for the job of that name.
#[track_caller]
pub fn named<'a>(jobs: &'a [Value], name: &str) -> &'a Value {
    jobs.iter().find(|job| job["name"] == name).unwrap_or_else(|| panic!("no job {name} in {jobs:#?}"))
}

#[track_caller]
pub fn assert_near(job: &Value, field: &str, truth: f64, tolerance: f64) {
    let is_near = job[field].as_f64().is_some_and(|found| (found - truth).abs() <= tolerance);
    assert!(is_near, "{field} should be {truth} ± {tolerance} in {job:#}");
}

/// Within 3% or 5 MiB.
#[track_caller]
pub fn assert_memory(job: &Value, mib: f64) {
    assert_near(job, "peak_mem_bytes", mib * MIB, (mib * 0.03).max(5.0) * MIB);
}
