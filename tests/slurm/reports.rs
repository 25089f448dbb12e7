//! The reports on real jobs: workflows, labs, rooflines, and importing on top of the plugins.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    harness::{Cluster, Slurm, wait_for},
    loads::{MIB, assert_near, cluster_with_load, named, settle},
};

on_each_slurm!(importing_while_jobs_run_leaves_one_row_a_run, the_lab_table_matches_a_known_queue);

fn pick(rows: &[Value], fields: &[&str]) -> Value {
    rows.iter().map(|row| fields.iter().map(|field| row[field].clone()).collect::<Value>()).collect()
}

fn importing_while_jobs_run_leaves_one_row_a_run(slurm: Slurm) {
    let cluster = Cluster::start(slurm, &["--accounting"]);
    let waiting =
        "--wrap 'until [ -e /tmp/go ]; do sleep 0.5; done; dd if=/dev/zero of=/dev/null bs=1M count=50'";
    cluster.sbatch("alice", "-J $'a|b\\nc' --wrap true");
    let running = cluster.sbatch("alice", &format!("-J running {waiting}"));
    cluster.sbatch("bob", &format!("-J array -a 1-4%2 {waiting}"));
    let requeued = cluster.sbatch("carol", &format!("-J requeued {waiting}"));
    cluster.wait_for_state(&requeued, "RUNNING");
    cluster.wait_until(&format!("sacct -Xnj {running} -o State | grep RUNNING"));
    cluster.run("sledger import");
    assert_eq!(named(&cluster.report("jobs"), "running")["state"], "RUNNING");
    cluster.run(&format!("scontrol requeue {requeued}; sledger import"));
    cluster.wait_for_state(&requeued, "PENDING");
    cluster.run(&format!(
        "sleep 2; scontrol update job={requeued} StartTime=now; touch /tmp/go; sledger import"
    ));
    settle(&cluster);
    cluster.wait_until("[[ $(sacct -aXDn -o State | grep -cE 'COMPLETED|REQUEUED') == 8 ]]");
    cluster.run("sledger import");

    let (jobs, sacct) = (cluster.report("jobs"), cluster.run("sacct -aXDnP -o JobID,Submit,State"));
    let key = |job: &Value| {
        format!("{}|{}|{}", job["job_id"], job["submit"], job["state"]).replace('"', "").replace("+00:00", "")
    };
    assert_eq!(
        (jobs.len(), jobs.iter().map(key).collect::<BTreeSet<_>>()),
        (8, sacct.lines().map(String::from).collect())
    );
    assert!(jobs.iter().all(|job| job["source"] == "plugin+sacct"), "{jobs:#?}");
    assert_near(named(&jobs, "running"), "write_bytes", 50.0 * MIB, MIB);
    named(&jobs, "a|b\nc");
    assert!(cluster.run("sledger import").starts_with("0 added, 0 updated"));

    let own: Vec<Value> =
        serde_json::from_str(&cluster.run_as("bob", "sledger import >&2; sledger jobs --format json"))
            .unwrap();
    assert_eq!(pick(&own, &["user", "source"]), json!(vec![["bob", "sacct"]; 4]));
}

fn the_lab_table_matches_a_known_queue(slurm: Slurm) {
    let cluster = Cluster::start(slurm, &["--accounting"]);
    cluster.run("sacctmgr -i modify account vision set GrpTRES=gres/gpu=4");
    for (user, options) in [
        ("alice", "--gres gpu:a100:2"),
        ("carol", "--gres gpu:v100:1"),
        ("bob", "-A overcap -w node1 --gres gpu:1"),
    ] {
        let job = cluster.sbatch(user, &format!("{options} --wrap 'sleep 600'"));
        cluster.wait_for_state(&job, "RUNNING");
    }
    cluster.sbatch("bob", "-H -a 1-5 --gres gpu:2 --wrap true");
    cluster.sbatch("carol", "--wrap 'sleep 600'");
    let fields =
        ["lab", "user", "quota_gpus", "free_gpus", "normal_running", "normal_pending", "overcap_running"];
    let expected = json!([
        ["genomics", "carol", null, null, 1, 0, 0],
        ["vision", "alice", 4, 2, 2, 0, 0],
        ["vision", "bob", 4, 2, 0, 10, 1],
    ]);
    assert_eq!(pick(&cluster.report("lab"), &fields), expected);
    assert!(
        cluster
            .run_as("alice", "sledger lab")
            .contains("vision = [ 2 / 10 / 4 (Run/Sched/Total) GPUS] 2 free")
    );

    let moment = cluster.run("sleep 1; date +%FT%T; sleep 2; scancel $(squeue -ho %F)");
    settle(&cluster);
    assert_eq!(pick(&cluster.report(&format!("lab --at {moment}")), &fields), expected);
}

#[test]
fn dd_lands_on_the_roofline_where_its_block_size_puts_it() {
    let cluster = Cluster::start(Slurm::Host, &[]);
    for (name, sizes) in
        [("small", "bs=512 count=400000"), ("large", "bs=1M count=20000"), ("middle", "bs=16k count=100000")]
    {
        cluster.sbatch("alice", &format!("-J {name} --wrap 'dd if=/dev/zero of=/dev/null {sizes}'"));
    }
    settle(&cluster);
    let points = cluster.report("roofline --counts syscall --peak 3 -o /tmp/roofline.png");
    for (name, block, bound) in [("small", 512.0, "operations"), ("large", MIB, "bandwidth")] {
        assert_near(named(&points, name), "intensity", 1.0 / block, 0.01 / block);
        assert_eq!(
            pick(&[named(&points, name).clone()], &["interface", "bound"]),
            json!([["syscall", bound]])
        );
    }
}

const SNAKEFILE: &str = r#"
rule all:
    input: expand("{sample}.out", sample=["a", "b", "c"]), "flaky.out"
rule align:
    output: "{sample,[abc]}.out"
    threads: 4
    resources: mem_mb=4000, runtime=120
    shell: "load hold 200 1; touch {output}"
rule flaky:
    output: "flaky.out"
    resources: mem_mb=500, runtime=10, attempt_no=lambda wildcards, attempt: attempt
    shell: "test {resources.attempt_no} -gt 1 && touch {output}"
"#;

#[test]
fn snakemake_7_is_summarised() {
    let sbatch = "sbatch --parsable -c {threads} --mem {resources.mem_mb} -t {resources.runtime}";
    summarise(&cluster_with_load(Slurm::Host, &[]), &format!("snakemake --cluster '{sbatch}'"));
}

#[test]
fn snakemake_9_is_summarised() {
    let cluster = cluster_with_load(Slurm::Trixie, &["--accounting"]);
    let options = "--executor slurm --slurm-init-seconds-before-status-checks 2 --seconds-between-status-checks 2 \
        --default-resources slurm_account=vision slurm_partition=cpu";
    summarise(&cluster, &format!("{}/bin/snakemake {options}", crate::harness::snakemake_9()));

    // With no log and nothing set up, sacct has it all.
    let find = "sledger snakemake --run $(sed -n 's/.*SLURM run ID: //p' first.log) --format json";
    let rules = |jobs: Vec<Value>| {
        jobs.iter().filter(|job| job["rule"] == "align" && job["state"] == "COMPLETED").count() == 3
    };
    wait_for("sacct to know the run", || {
        rules(serde_json::from_str(&cluster.run_as("alice", find)).unwrap()).then_some(())
    });
}

fn summarise(cluster: &Cluster, snakemake: &str) {
    cluster.run_as("alice", &format!("cat >Snakefile <<'END'{SNAKEFILE}END"));
    let command = format!("timeout 400 {snakemake} --jobs 8 --cores 8 --retries 1");
    cluster.run_as("alice", &format!("{command} &>first.log || {{ tail -n 40 first.log; false; }}"));
    settle(cluster);
    let mut first = cluster.report("snakemake /home/alice");
    first.sort_by_key(|job| (job["rule"].to_string(), job["wildcards"].to_string(), job["try"].to_string()));
    let expected = json!([
        ["align", "sample=a", 1, "COMPLETED", 4, 4000_u64 << 20, 7200],
        ["align", "sample=b", 1, "COMPLETED", 4, 4000_u64 << 20, 7200],
        ["align", "sample=c", 1, "COMPLETED", 4, 4000_u64 << 20, 7200],
        ["flaky", null, 1, "FAILED", 1, 500 << 20, 600],
        ["flaky", null, 2, "COMPLETED", 1, 500 << 20, 600],
    ]);
    assert_eq!(
        pick(&first, &["rule", "wildcards", "try", "state", "cpus", "mem_bytes", "time_limit_s"]),
        expected
    );
    // Snakemake itself runs in each job too.
    assert_near(&first[0], "peak_mem_bytes", 350.0 * MIB, 150.0 * MIB);
    assert_eq!(
        pick(&cluster.report("snakemake /home/alice --by rule"), &["rule", "jobs", "failed"])
            .as_array()
            .unwrap()
            .len(),
        2
    );
}
