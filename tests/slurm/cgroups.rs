//! Under Slurm 24.11 on cgroup v2, in a virtual machine, the figures are the loads' true ones.

use std::fs;

use serde_json::Value;

use crate::{
    harness::{Slurm, script, stdout_of},
    loads::{MIB, assert_memory, assert_near, compile, named},
};

#[test]
fn known_loads_with_and_without_contain_spank() {
    let work = tempfile::tempdir().unwrap();
    let path = |name: &str| work.path().join(name);
    compile("load.c", &[], &path("load"));
    compile("nvml_stand_in.c", &["-shared", "-fPIC"], &path("libnvidia-ml.so.1"));
    fs::write(path("run.sh"), format!("PASSES='plain contain_spank'\n{}", include_str!("cgroup_loads.sh")))
        .unwrap();
    stdout_of(script("vm").arg("--dist").arg(Slurm::Trixie.dist()).arg(work.path()));

    let log = fs::read_to_string(path("log/slurmd.log")).unwrap();
    assert_eq!(Vec::from_iter(log.lines().filter(|line| line.contains("was not recorded"))), [""; 0]);
    let jobs: Vec<Value> = serde_json::from_slice(&fs::read(path("jobs.json")).unwrap()).unwrap();
    for pass in ["plain", "contain_spank"] {
        let job = |load: &str| named(&jobs, &format!("{load}.{pass}"));
        for (load, mib) in
            [("brief", 200.0), ("file", 4.0), ("tasks", 200.0), ("shared", 200.0), ("adopted", 150.0)]
        {
            assert_memory(job(load), mib);
            assert_eq!((&job(load)["mem_method"], &job(load)["oom_kills"]), (&"cgroup v2".into(), &0.into()));
        }
        assert_near(job("file"), "peak_mem_with_cache_bytes", 310.0 * MIB, 15.0 * MIB);
        // These include an srun or two.
        assert_near(job("in-turn"), "peak_mem_bytes", 205.0 * MIB, 8.0 * MIB);
        assert_near(job("at-once"), "peak_mem_bytes", 308.0 * MIB, 12.0 * MIB);

        let ms: f64 = fs::read_to_string(path(&format!("cpu-ms.{pass}"))).unwrap().trim().parse().unwrap();
        assert_near(job("cancelled"), "cpu_used_s", ms / 1000.0, ms / 1000.0 * 0.05);
        assert!(job("cancelled")["cpu_stall_s"].is_number());
        assert_eq!(job("child-oom")["oom_kills"], 1);
        for (load, who) in [("child-oom", "The batch script"), ("step-oom", "Step 0")] {
            let why = job(load)["why"].as_str().unwrap_or_default();
            let opening = format!("{who} ran out of memory on node1 (measured peak ");
            assert!(why.starts_with(&opening) && why.contains("job's limit 100M)"), "{}", job(load));
        }

        // Device N of the stand-in holds N + 1 GiB.
        for (load, gib) in [("one-gpu", 1.0), ("two-gpus", 5.0)] {
            assert_near(job(load), "gpu_peak_mem_bytes", gib * 1024.0 * MIB, 0.0);
        }
        let hung = job("hung-driver");
        assert!(
            hung["state"] == "COMPLETED"
                && hung["gpu_utilization"].is_null()
                && hung["cpu_used_s"].is_number()
        );
    }
}
