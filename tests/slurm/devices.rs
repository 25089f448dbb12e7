//! Each job gets the figures of its own hardware: cards by their files, slices, shards, AMD's cards, and RAPL.
//! NVML and sysfs are stand-ins. NVML's device N is (N + 1) × 20% busy and holds N + 1 GiB.

use serde_json::Value;

use crate::{
    harness::{Cluster, Slurm, script, stdout_of, wait_for},
    loads::{MIB, assert_near, cluster_with_load, install, load_nvml_stand_in, named, settle},
};

on_each_slurm!(parts_of_cards_and_other_makers, cards_in_the_order_of_the_bus_and_cards_with_two_dies);

/// Slurm hands CUDA the UUID of a slice only with AutoDetect, so on node2 it leaves the variable to the test.
const GRES: &str = "mknod /srv/gpu/renderD128 c 226 128; mknod /srv/gpu/renderD129 c 226 129
cat >/etc/slurm/gres.conf <<END
NodeName=node1 Name=gpu Type=a100 File=/srv/gpu/gpu[2-3]
NodeName=node1 Name=shard Count=8
NodeName=node2 Name=gpu Type=small File=/srv/gpu/gpu0 Flags=amd_gpu_env
NodeName=node2 Name=gpu Type=amd File=/srv/gpu/renderD128 Flags=amd_gpu_env
NodeName=node2 Name=gpu Type=hung File=/srv/gpu/renderD129 Flags=amd_gpu_env
END";

/// One card is 70% busy, holds 3 GiB and draws 250 W. The other's file never answers.
const SYSFS: &str = "mount -t tmpfs none /sys/dev/char; cd /sys/dev/char
mkdir -p 226:128/device/hwmon/hwmon3 226:129/device; mkfifo 226:129/device/gpu_busy_percent; cd 226:128/device
echo 70 >gpu_busy_percent; echo $((3 << 30)) >mem_info_vram_used; echo 250000000 >hwmon/hwmon3/power1_average
touch /run/nvml-stand-in/mig; echo 1 900 >/run/nvml-stand-in/processes; chmod 666 /run/nvml-stand-in/processes";

const JOBS: &str = r#"
submit() { sbatch --quiet -J "$1" --gres "$2" --wrap "${3:-sleep 6}"; }
submit by-file gpu:a100:1
submit shards shard:3 'echo $$ 700 >>/run/nvml-stand-in/processes; sleep 6'
CUDA_VISIBLE_DEVICES=MIG-1 submit slice gpu:small:1
submit amd gpu:amd:1
submit hung gpu:hung:1
"#;

/// Slurm's whole seconds make a job up to a second longer than its steps, and that time is idle.
#[track_caller]
fn assert_busy(job: &Value, share: f64, seconds: f64) {
    let least = share * (seconds - 1.0) / job["elapsed_s"].as_f64().unwrap();
    assert_near(job, "gpu_utilization", (least + share) / 2.0, (share - least) / 2.0 + 0.001);
}

fn parts_of_cards_and_other_makers(slurm: Slurm) {
    let node = |number, gres| {
        format!(
            "NodeName=node{number} NodeAddr=127.0.0.1 Port=1700{number} CPUs=16 RealMemory=32000 Gres={gres}"
        )
    };
    let nodes = [node(1, "gpu:a100:2,shard:8"), node(2, "gpu:small:1,gpu:amd:1,gpu:hung:1")];
    let options =
        ["--before", GRES, "--conf", "GresTypes=gpu,shard", "--conf", &nodes[0], "--conf", &nodes[1]];
    let cluster = Cluster::start(slurm, &options);
    load_nvml_stand_in(&cluster, ["root"; 2]);
    cluster.run(SYSFS);
    cluster.run_as("alice", JOBS);
    settle(&cluster);
    cluster.run("touch /run/nvml-stand-in/{quarters,hopper}");
    cluster.run_as(
        "alice",
        "CUDA_VISIBLE_DEVICES=MIG-0 sbatch --quiet -J half --gres gpu:small:1 --wrap 'sleep 4'",
    );
    settle(&cluster);
    let jobs = cluster.report("jobs -o all");
    assert!(jobs.iter().all(|job| job["state"] == "COMPLETED" && job["cpu_used_s"].is_number()), "{jobs:#?}");

    for (name, share, mib) in
        [("by-file", 1.0, 3072.0), ("shards", 0.75, 700.0), ("slice", 3.0 / 7.0, 200.0), ("amd", 1.0, 3072.0)]
    {
        let job = named(&jobs, name);
        assert_near(job, "gpu_share", share, 1e-3);
        assert_near(job, "gpu_peak_mem_bytes", mib * MIB, 0.0);
        let hours = share * job["elapsed_s"].as_f64().unwrap() / 3600.0;
        assert_near(&cluster.report(&format!("usage --name {name}"))[0], "gpu_hours", hours, hours / 100.0);
    }
    assert_near(named(&jobs, "half"), "gpu_share", 0.5, 1e-3);
    assert_busy(named(&jobs, "half"), 0.55, 4.0);
    assert_busy(named(&jobs, "by-file"), 0.6, 6.0);
    assert_busy(named(&jobs, "amd"), 0.7, 6.0);
    assert_near(named(&jobs, "amd"), "gpu_energy_j", 250.0 * 5.5, 250.0 * 1.5);
    assert_eq!(named(&jobs, "amd")["gpu_method"], "amdgpu in sysfs");
    for name in ["shards", "slice", "hung"] {
        let (job, usage) = (named(&jobs, name), &cluster.report(&format!("usage --name {name}"))[0]);
        assert!(job["gpu_utilization"].is_null() && job["gpu_energy_j"].is_null(), "{job}");
        assert!(usage["gpu_idle_hours"].is_null(), "{usage}");
    }
}

/// node2 has two MI250s and the first partition of an MI300. The files' numbers do not follow the bus.
const AMD_GRES: &str = "for minor in {128..132}; do mknod /srv/gpu/renderD$minor c 226 $minor; done
sed -i /node2/d /etc/slurm/gres.conf; cat >>/etc/slurm/gres.conf <<END
NodeName=node2 Name=gpu Type=first File=/srv/gpu/renderD128
NodeName=node2 Name=gpu Type=both File=/srv/gpu/renderD[129-130]
NodeName=node2 Name=gpu Type=second File=/srv/gpu/renderD131
NodeName=node2 Name=gpu Type=part File=/srv/gpu/renderD132
END";

/// As in Linux's `aldebaran_ppt.c`, a card's first die gives the power of both, and its second gives 0.
const AMD_SYSFS: &str = "mount -t tmpfs none /sys/dev/char; cd /sys/dev/char
gpu() {
    mkdir -p 226:$1 0000:$2:00.0/hwmon/hwmon1; ln -s ../0000:$2:00.0 226:$1/device; echo $3 >226:$1/device/device
    echo 70 >226:$1/device/gpu_busy_percent; echo $(($4 * 1000000)) >226:$1/device/hwmon/hwmon1/power1_average
}
gpu 128 c1 0x740c 300; gpu 131 c6 0x740c 0; gpu 129 c9 0x740c 500; gpu 130 ce 0x740c 0; gpu 132 e1 0x74a1 600
echo CPX >226:132/device/current_compute_partition
mount -t tmpfs none /proc/driver; mkdir -p /proc/driver/nvidia/gpus/{0..3}; touch /run/nvml-stand-in/reversed";

fn cards_in_the_order_of_the_bus_and_cards_with_two_dies(slurm: Slurm) {
    let node2 = "NodeName=node2 NodeAddr=127.0.0.1 Port=17002 CPUs=16 RealMemory=32000 \
        Gres=gpu:first:1,gpu:both:2,gpu:second:1,gpu:part:1";
    let cluster = Cluster::start(slurm, &["--before", AMD_GRES, "--conf", node2]);
    load_nvml_stand_in(&cluster, ["root"; 2]);
    cluster.run(AMD_SYSFS);
    cluster.run_as(
        "alice",
        "for gres in a100:1 first:1 both:2 part:1; do sbatch --quiet -J ${gres%:*} --gres gpu:$gres --wrap 'sleep 6'; done",
    );
    settle(&cluster);
    let jobs = cluster.report("jobs -o all");
    // Nothing confines the job, so its CUDA device 0 is the first on the bus.
    assert_near(named(&jobs, "a100"), "gpu_peak_mem_bytes", 4096.0 * MIB, 0.0);
    let [first, both, part] = ["first", "both", "part"].map(|name| named(&jobs, name));
    assert!(first["gpu_utilization"].is_number() && first["gpu_energy_j"].is_null(), "{first}");
    assert_near(both, "gpu_energy_j", 500.0 * 5.5, 500.0 * 1.5);
    assert!(part["gpu_utilization"].is_null() && part["gpu_energy_j"].is_null(), "{part}");
}

/// Open MPI starts its daemon on the second node with `srun --external-launcher`, and the first rank itself.
#[test]
fn mpirun_and_heterogeneous_jobs_on_two_nodes() {
    stdout_of(script("cluster").args(["install", Slurm::Trixie.name(), "openmpi-bin"]));
    let cluster = cluster_with_load(Slurm::Trixie, &["--separate"]);
    load_nvml_stand_in(&cluster, ["root@node1", "root@node2"]);
    cluster.run_as(
        "alice",
        r#"echo 'load together 200 8 2 "$1" & load spin 1.5 "$1.$$"; wait' >rank
        sbatch --quiet -J mpi -N2 --ntasks-per-node 1 --gres gpu:2 --wrap 'mpirun -n 2 --bind-to none sh rank mpi'
        sbatch --quiet -J het -w node1 --gres gpu:1 : -J het -w node2 --gres gpu:2 --wrap 'srun sh rank het : sh rank het'"#,
    );
    settle(&cluster);
    let is_whole = |jobs: &Vec<Value>| jobs.len() == 3 && jobs.iter().all(|job| job["caveat"].is_null());
    let jobs = wait_for("all records", || Some(cluster.report("jobs -o all")).filter(is_whole));
    assert!(
        jobs.iter().all(|job| job["state"] == "COMPLETED"),
        "{}",
        cluster.run("cat /home/alice/slurm-*.out")
    );

    // Beside the ranks, there are mpirun, its daemon and srun.
    let mpi = named(&jobs, "mpi");
    assert_near(mpi, "cpu_used_s", 3.4, 0.4);
    assert_near(mpi, "peak_mem_bytes", 415.0 * MIB, 15.0 * MIB);
    assert_near(mpi, "gpu_peak_mem_bytes", 2.0 * 3072.0 * MIB, 0.0);
    assert_busy(mpi, 0.3, 8.0);
    for (id, gib, share) in [("2+0", 1.0, 0.2), ("2+1", 3.0, 0.3)] {
        let component = jobs.iter().find(|job| job["job_id"] == id).unwrap();
        assert_near(component, "cpu_used_s", 1.75, 0.25);
        assert_near(component, "peak_mem_bytes", 206.0 * MIB, 6.0 * MIB);
        assert_near(component, "gpu_peak_mem_bytes", gib * 1024.0 * MIB, 0.0);
        assert_busy(component, share, 8.0);
    }
}

#[test]
fn processor_energy_is_shared_by_cpu_time() {
    let cluster = cluster_with_load(Slurm::Host, &[]);
    install(&cluster, "meter_stand_in.c", &[], "meter");
    cluster.run(
        "mount -t tmpfs none /sys/class; mkdir -p /sys/class/powercap/intel-rapl:{0,0:0,1}; cd /sys/class/powercap
        echo package-0 >intel-rapl:0/name; echo core >intel-rapl:0:0/name; echo psys >intel-rapl:1/name
        cd intel-rapl:0; echo 1000000000 >max_energy_range_uj; touch energy_uj /run/stat
        setsid --fork meter energy_uj /run/stat &>/dev/null; until [[ -s /run/stat ]]; do sleep 0.1; done
        mount --bind /run/stat /proc/stat",
    );
    let run = |name: &str, seconds| format!("srun -J {name} load spin {seconds} {name}");
    cluster.run_as("alice", &format!("{} & {}; wait", run("short", 1), run("long", 3)));
    cluster.run("cd /sys/class/powercap/intel-rapl:0; rm energy_uj; mkfifo energy_uj");
    cluster.run_as("alice", &run("hung", 1));
    cluster.run("umount --lazy /proc/stat");
    settle(&cluster);

    // Each of the four busy cores answers for 25 W.
    let jobs = cluster.report("jobs -o all");
    assert_near(named(&jobs, "short"), "cpu_energy_j", 25.0, 3.0);
    assert_near(named(&jobs, "long"), "cpu_energy_j", 75.0, 5.0);
    let hung = named(&jobs, "hung");
    assert!(hung["state"] == "COMPLETED" && hung["cpu_used_s"].is_number() && hung["cpu_energy_j"].is_null());
    let page = cluster.run(&format!("sledger job {}", named(&jobs, "long")["job_id"]));
    assert!(page.contains("[RAPL, shared among the node's jobs by CPU time]"), "{page}");
    let usage = &cluster.report("usage --name long")[0];
    assert_near(usage, "energy_kwh", 75.0 / 3.6e6, 5.0 / 3.6e6);
}
