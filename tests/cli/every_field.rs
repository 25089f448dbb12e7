//! A record with every member set comes whole through merging, the store, the server, another store and Parquet.
//! The literals have no `..`, so a new member must be added here, and then fails until all of those carry it.

use std::fs::File;

use parquet::{file::reader::SerializedFileReader, record::Field};
use serde_json::Value;
use sledger_record::*;

use crate::{serve::Serving, support::*};

/// Only a running job has these. `running.rs` carries them along the same ways.
pub const OF_RUNNING: [&str; 5] =
    ["sampled_at", "cpus_now", "mem_now_bytes", "gpu_utilization_now", "time_left_s"];

/// Only a pending job has these, from the last poll: see `running/starts.rs`.
const OF_PENDING: [&str; 2] = ["expected_start", "queue_position"];

/// Only a node's record gives these: see `verdicts.rs`.
pub const OF_NODES: [&str; 2] = ["program", "bottleneck"];

fn is_from_elsewhere(field: &str) -> bool {
    OF_RUNNING.contains(&field) || OF_PENDING.contains(&field) || OF_NODES.contains(&field)
}

fn usage() -> Usage {
    Usage {
        cpu: Some(Millis(700_000)),
        system_cpu: Some(Millis(2)),
        cpu_method: Some(Method::CgroupV2),
        peak_memory: Some(Bytes(300)),
        peak_node_memory: Some(Bytes(300)),
        memory_method: Some(Method::CgroupV2),
        read_bytes: Some(Bytes(5)),
        write_bytes: Some(Bytes(6)),
        io_method: Some(Method::ProcIo),
        gpu_permille: Some(7),
        gpu_peak_memory: Some(Bytes(8)),
        gpu_method: Some(Method::Nvml),
        energy_joules: Some(9),
        read_ops: Some(10),
        write_ops: Some(11),
        peak_memory_with_cache: Some(Bytes(12)),
        oom_kills: Some(13),
        cpu_stall: Some(Millis(14)),
        memory_stall: Some(Millis(15)),
        io_stall: Some(Millis(16)),
        gpu_energy_joules: Some(17),
        memory_doubt: Some(Bytes(18)),
        cpu_energy: Some(sledger_record::Millijoules(19_000)),
        runnable: Some(Millis(20)),
        one_thread: Some(Millis(21)),
        blocked: Some(Millis(22)),
        peak_swap: Some(Bytes(23)),
        storage_read_bytes: Some(Bytes(24)),
        storage_write_bytes: Some(Bytes(25)),
        storage_read_ops: Some(26),
        storage_write_ops: Some(27),
        storage_method: Some(Method::NodeCounters),
    }
}

fn record() -> JobRecord {
    let (text, time) = (|text: &str| Some(Text::from(text)), |second| Some(Timestamp(NEW_YEAR + second)));
    let gpus = Some(vec![Gpus { count: 1, kind: text("kite") }]);
    let resources = Resources {
        cpus: Some(2),
        nodes: Some(1),
        memory: Some(Bytes(99)),
        gpus,
        shards: Some(3),
        billing: Some(4),
        billing_millionths: Some(4_250_000),
        other_tres: text("license/matlab=2"),
    };
    let step = StepRecord {
        id: StepId::from_slurm(0),
        name: text("step"),
        state: Some(State::Cancelled),
        start: time(61),
        elapsed: Some(Seconds(100)),
        exit_code: Some(1),
        signal: Some(2),
        tasks: Some(3),
        cpus: Some(2),
        nodes: Some(1),
        node_list: text("n1"),
        usage: usage(),
    };
    JobRecord {
        witness: Witness::Sacct,
        id: JobId { raw: Some(9), part: Some(Part::Task { array: 7, index: Some(2) }) },
        submit: time(0),
        association: Association {
            cluster: text("lab"),
            user: text("wren"),
            uid: Some(64_001),
            group: text("birds"),
            gid: Some(64_002),
            account: text("moss"),
            partition: text("long"),
            qos: text("high"),
        },
        request: Request {
            name: text("5c1b0e5e-7d1a-4f0b-9a53-2f4f6c1d8e90"),
            time_limit: Some(TimeLimit::Limited(Seconds(600))),
            resources: resources.clone(),
            restarts: Some(1),
            comment: text("rule_align"),
            work_dir: text("/work"),
            eligible: time(30),
            priority: Some(1000),
            reason: text("Dependency"),
            layout: Some(sledger_record::MemoryPer::Cpu.into()),
            held_by: Some(Box::new(HeldBy {
                reason: text("AssocMaxJobsLimit"),
                limit: text("MaxJobs=1 of account moss"),
                dependency: text("afterok:3"),
            })),
            submit_line: text("sbatch work.sh"),
            script_path: text("/work/work.sh"),
            stdout_path: text("%x.out"),
            stderr_path: text("%j.err"),
            wckey: text("key"),
            constraints: text("fast"),
            reservation: text("course"),
        },
        outcome: Outcome {
            state: Some(State::Cancelled),
            start: time(60),
            end: time(165),
            elapsed: Some(Seconds(100)),
            allocated: resources,
            node_list: text("n1"),
            exit_code: Some(0),
            signal: Some(15),
            suspended: Some(Seconds(5)),
            cancelled_by: Some(0),
            canceller: text("root"),
            failed_node: text("n1"),
        },
        usage: usage(),
        steps: vec![step],
        seen: None,
        steps_left_out: None,
        provenance: None,
        original: None,
    }
}

#[test]
fn no_field_is_lost_on_any_way() {
    let full = record();
    // The more believed record says next to nothing, so that every member must be filled in from the other.
    let mut bare = JobRecord {
        witness: Witness::Plugin,
        id: JobId::plain(9),
        submit: full.submit,
        ..JobRecord::default()
    };
    // Without a start, the controller would be saying that the job never ran.
    (bare.outcome.state, bare.outcome.start) = (full.outcome.state, full.outcome.start);
    bare.steps.push(StepRecord::default());
    let (alone, merged, copy) = (Sandbox::with([full.clone()]), Sandbox::with([full, bare]), Sandbox::new());
    copy.stdout(&["import", merged.path("store").to_str().unwrap()]);
    let _serving = Serving::start(&merged);
    for sandbox in [&alone, &merged, &copy] {
        sandbox.write("sledger.toml", "[[billing.rates]]\nfrom = 1970-01-01\ncpu_hour = 1");
    }

    for command in [&["jobs", "-o", "all"][..], &["job", "9", "--steps"]] {
        let row = |sandbox: &Sandbox, more: &[&str]| {
            let mut row = sandbox.rows(&[command, more].concat()).remove(0);
            row.as_object_mut().unwrap().retain(|name, _| name != "source" && !is_from_elsewhere(name));
            row
        };
        let expected = row(&alone, &[]);
        assert!(expected.as_object().unwrap().values().all(|value| *value != Value::Null), "{expected}");
        assert_eq!(
            [row(&merged, &[]), row(&merged, &["--server", "./socket"]), row(&copy, &[])],
            [(); 3].map(|()| expected.clone())
        );
    }

    merged.stdout(&["rebuild"]);
    for field in merged.rows(&["fields"]).iter().filter(|field| field["of"].as_str().unwrap().contains("run"))
    {
        let is_known = format!("{} is known", field["field"].as_str().unwrap());
        let due = usize::from(!is_from_elsewhere(field["field"].as_str().unwrap()));
        assert_eq!(merged.rows(&["jobs", "--where", &is_known]).len(), due, "{is_known}");
    }
    merged.stdout(&["export", "--to", "parquet", "-o", "out", "--submit-lines"]);
    for table in ["jobs", "steps"] {
        let file =
            File::open(merged.path(format!("out/{table}/cluster=lab/month=2024-01/data.parquet"))).unwrap();
        let row = SerializedFileReader::new(file).unwrap().into_iter().next().unwrap().unwrap();
        assert!(
            row.get_column_iter()
                .all(|(name, cell)| *cell != Field::Null || is_from_elsewhere(name) || name == "cost"),
            "{row}"
        );
    }
}
