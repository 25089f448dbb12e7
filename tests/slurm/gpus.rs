//! GPU figures through a stand-in for NVML, whose device N is (N + 1) × 20% busy, and draws (N + 1) × 100 W.

use crate::{
    harness::{Cluster, Slurm},
    loads::{MIB, assert_near, load_nvml_stand_in, named, settle},
};

#[test]
fn a_job_gets_its_own_devices_figures_or_none() {
    let cluster = Cluster::start(Slurm::Host, &[]);
    let run = |name: &str, options: &str| {
        cluster.sbatch("alice", &format!("-J {name} -w node1 {options}"));
        settle(&cluster);
    };
    run("no-driver", "--gres gpu:1 --wrap 'sleep 2'");
    load_nvml_stand_in(&cluster, ["root"; 2]);

    run("no-gpu", "--wrap 'sleep 2'");
    assert_eq!(cluster.run("ls /run/nvml-stand-in"), "", "NVML was loaded for a job without GPUs");
    run("two", "--gres gpu:2 --wrap 'srun sleep 12'");
    for switch in ["hang-in-init", "hang-in-reading", "lie", "mig"] {
        cluster.run(&format!("rm -f /run/nvml-stand-in/*; touch /run/nvml-stand-in/{switch}"));
        run(switch, "--gres gpu:1 --wrap 'sleep 2'");
    }

    let jobs = cluster.report("jobs -o all");
    let two = named(&jobs, "two");
    // The batch step and srun's both held the devices, which count once. Slurm's time is a little longer than theirs.
    assert_near(two, "gpu_utilization", 0.26, 0.041);
    assert_near(two, "gpu_peak_mem_bytes", 3072.0 * MIB, 0.0);
    let seconds = two["elapsed_s"].as_f64().unwrap();
    assert_near(two, "gpu_energy_j", 300.0 * (seconds + 9.0) / 2.0, 300.0 * (seconds - 7.0) / 2.0);
    let samples = cluster.report(&format!("job {} --timeline", two["job_id"]));
    let busiest = samples.iter().filter_map(|sample| sample["gpus_busy"].as_f64()).fold(0.0, f64::max);
    assert!((busiest - 0.6).abs() < 0.02, "one device is 20% busy and the other 40%, not {busiest}");
    for name in ["no-driver", "hang-in-init", "hang-in-reading", "lie", "mig"] {
        let job = named(&jobs, name);
        assert!(
            job["state"] == "COMPLETED" && job["cpu_used_s"].is_number() && job["gpu_utilization"].is_null(),
            "{job}"
        );
    }
    let lie = named(&jobs, "lie");
    assert!(lie["gpu_peak_mem_bytes"].is_null() && lie["gpu_energy_j"].is_null(), "{lie}");
    let usage = &cluster.report("usage --name two")[0];
    let hours = usage["gpu_hours"].as_f64().unwrap();
    assert_near(usage, "gpu_used_hours", hours * 0.26, hours * 0.041);
    assert_near(usage, "gpu_idle_hours", hours * 0.74, hours * 0.041);
    let page = cluster.run(&format!("sledger job {} --plot /tmp/use.svg && cat /tmp/use.svg", two["job_id"]));
    assert!(page.contains("[NVML]") && page.matches("GPUs busy").count() == 2, "{page}");
}
