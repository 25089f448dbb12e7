//! Each card's own row, the verdicts on GPUs, and `doctor --gpu`. NVML, sysfs and the makers' tools are stand-ins.

use serde_json::{Value, json};

use crate::{
    harness::{Cluster, Slurm},
    loads::{assert_near, load_nvml_stand_in, settle},
};

fn switch(cluster: &Cluster, switches: &str) {
    cluster.run(&format!("cd /run/nvml-stand-in; rm -f ./*; touch {switches}"));
}

#[test]
fn each_card_tells_what_held_the_job_back() {
    let cluster = Cluster::start(Slurm::Host, &[]);
    load_nvml_stand_in(&cluster, ["root"; 2]);
    let run = |switches: &str, script: &str| {
        switch(&cluster, switches);
        cluster.run("chmod 777 /run/nvml-stand-in");
        let id = cluster.sbatch("alice", &format!("-J train -w node1 --gres gpu:4 --wrap '{script}'"));
        settle(&cluster);
        (cluster.report(&format!("job {id}")).remove(0), cluster.report(&format!("job {id} --gpus")))
    };
    let each = |cards: &[Value], field: &str| Value::from_iter(cards.iter().map(|card| card[field].clone()));

    let (job, cards) = run("healthy hopper", "srun sleep 11");
    assert_eq!(
        (&job["bottleneck"], each(&cards, "throttled_s")),
        (&json!("none"), json!([0, 0, 0, 0])),
        "{job:#}"
    );
    for (field, truth) in [("sm_activity", 0.45), ("tensor_activity", 0.25), ("mem_activity", 0.15)] {
        assert_near(&cards[3], field, truth, 0.001);
    }
    // Two steps held the card, and it counts once.
    assert_near(&cards[0], "power_capped_s", job["elapsed_s"].as_f64().unwrap() - 1.0, 2.0);

    let (job, cards) = run("healthy one-idle", "sleep 11");
    assert_eq!(each(&cards, "gpu_utilization"), json!([1, 0, 1, 1]));
    assert_eq!(job["verdict"], "It left GPUs unused: 1 of its 4 did nothing.");
    assert!(cards[0]["sm_activity"].is_null());

    let (job, _) = run("hot", "sleep 11");
    assert_eq!(job["bottleneck"], "throttled-gpu");

    let (job, cards) = run("deadlock", "sleep 10; echo 79 >/run/nvml-stand-in/xid; sleep 1; exit 1");
    assert_eq!((&job["bottleneck"], &cards[0]["xids"]), (&json!("hung-gpu"), &json!("79")));
    assert!(
        job["why"].as_str().unwrap().contains("GPU 0 of node1 reported Xid 79 (it fell off the bus)"),
        "{job}"
    );
}

const NVIDIA_SMI: &str = r#"cat >/srv/bin/nvidia-smi <<'END'
#!/bin/sh
[ "$*" = "--query-gpu=uuid,utilization.gpu,memory.used,power.draw --format=csv,noheader,nounits" ] && cat /run/smi
END
chmod +x /srv/bin/nvidia-smi
printf '%s\n' 'GPU-3, 80, 4096, 400.12' 'GPU-2, 60, 3072, [N/A]' 'GPU-1, 40, 2048, 199.5' 'GPU-0, 20, 1024, 100.0' >/run/smi"#;

const AMD: &str = r#"mount -t tmpfs none /sys/dev/char; cd /sys/dev/char; mkdir -p 226:128 0000:c1:00.0/hwmon/hwmon3
ln -s ../0000:c1:00.0 226:128/device; cd 226:128/device
echo 70 >gpu_busy_percent; echo $((3 << 30)) >mem_info_vram_used; echo 250000000 >hwmon/hwmon3/power1_average
cat >/srv/bin/amd-smi <<'END'
#!/bin/sh
echo 'WARNING: [user] lacks a group'
[ "$1" = list ] && exec echo '[{"gpu": 0, "bdf": "0000:C1:00.0"}]'
echo '{"gpu_data": [{"gpu": 0, "usage": {"gfx_activity": {"value": 70, "unit": "%"}},
    "mem_usage": {"used_vram": {"value": 3072, "unit": "MB"}}, "power": {"socket_power": {"value": 251, "unit": "W"}}}]}'
END
chmod +x /srv/bin/amd-smi"#;

#[test]
fn doctor_compares_each_card_with_its_makers_tool() {
    let cluster = Cluster::start(Slurm::Host, &[]);
    let doctor = |library: &str| {
        let printed =
            cluster.run(&format!("LD_LIBRARY_PATH={library} sledger doctor --gpu --format json || true"));
        let rows: Vec<Value> = serde_json::from_str(&printed).unwrap();
        (Vec::from_iter(rows.iter().map(|row| row["status"].as_str().unwrap())).join(" "), printed)
    };
    let assert_finds = |library, statuses: &str, words: &str| {
        let (found, printed) = doctor(library);
        assert!(found == statuses && printed.contains(words), "{printed}");
    };
    assert_finds("/", "problem", "shows no GPU");
    load_nvml_stand_in(&cluster, ["root"; 2]);
    assert_finds("/srv/bin", "skipped skipped skipped skipped warning", "cannot run nvidia-smi");
    cluster.run(NVIDIA_SMI);
    assert_finds(
        "/",
        "problem",
        "nvidia-smi shows 4 GPUs, and the plugin would find 0: cannot use libnvidia-ml",
    );
    cluster.run(AMD);
    assert_finds(
        "/srv/bin",
        "ok ok ok ok ok",
        "0000:c1:00.0: utilisation 70% (amd-smi: 70%), memory 3072 MiB",
    );
    cluster.run("sed -i 's/GPU-1, 40, 2048/GPU-1, 90, 512/' /run/smi");
    assert_finds("/srv/bin", "ok problem ok ok ok", "They differ in utilisation and memory");
    switch(&cluster, "mig hopper");
    assert_finds(
        "/srv/bin",
        "skipped skipped problem ok ok ok",
        "MIG-1: utilisation 55% (nvidia-smi: unknown)",
    );
}
