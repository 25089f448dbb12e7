//! The short forms of `scripts/soak`, in which each kind of fault comes at least once.

use std::{env, process::Command};

use crate::harness::{Slurm, script, stdout_of};

fn soak(arguments: &[&str]) {
    let dist = tempfile::tempdir().unwrap();
    let built = Slurm::Host.dist().join(".");
    let senders = env::current_exe().unwrap().parent().unwrap().with_file_name("sledger-bench");
    stdout_of(Command::new("cp").arg("--archive").args([&built, &senders]).arg(dist.path()));
    let told = stdout_of(script("soak").arg("--dist").arg(dist.path()).args(arguments));
    assert!(told.contains("the judge noticed") && told.contains(" 0 wrong"), "{told}");
}

#[test]
fn host_with_real_jobs() {
    soak(&["slurm", "--jobs", "300"]);
}

#[test]
fn host_with_simulated_runs() {
    soak(&["simulated", "--runs", "2000"]);
}
