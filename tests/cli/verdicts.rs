//! What the reports make of a run's programs, stalls and verdict. `tests/slurm` checks the measurements themselves.

use fastrand::Rng;
use serde_json::json;
use sledger_record::*;

use crate::{serve::Serving, support::*};

fn program(name: &str, cpu_seconds: u64, mib: u64, [from, until]: [u64; 2]) -> ProgramRecord {
    let (cpu, peak_memory) = (Millis(cpu_seconds * 1000), Bytes::from_mib(mib));
    ProgramRecord { name: name.into(), cpu, peak_memory, from: Seconds(from), until: Seconds(until) }
}

/// An hour on eight CPUs, with one thread at work all the time.
fn serial(id: u32, name: &str, programs: Vec<ProgramRecord>) -> [Record; 2] {
    let mut job = job(&id.to_string(), "wren", i64::from(id) * HOUR, HOUR, "cpu=8,node=1,mem=8G");
    job.request.name = Some(name.into());
    let mut batch = NodeRecord { programs: Some(programs), ..measured(&job, "batch", "n1", 3600, 900) };
    [batch.usage.runnable, batch.usage.one_thread] = [Some(Millis(3_600_000)); 2];
    [job.into(), batch.into()]
}

fn two_programs() -> Vec<ProgramRecord> {
    vec![program("gzip", 1000, 2, [0, 1000]), program("<python>", 2500, 900, [1000, 3600])]
}

#[test]
fn a_runs_programs_add_up_to_its_cpu_time_and_reach_every_source() {
    let (sandbox, copy) = (Sandbox::with(serial(1, "work", two_programs())), Sandbox::new());
    copy.stdout(&["import", sandbox.path("store").to_str().unwrap()]);
    let _serving = Serving::start(&sandbox);
    for (sandbox, source) in [(&sandbox, &[][..]), (&sandbox, &["--server", "./socket"]), (&copy, &[])] {
        assert_eq!(
            pick(
                &sandbox.rows(&[&["job", "1", "--programs"], source].concat()),
                "program,cpu_used_s,peak_mem_bytes"
            ),
            json!([["<python>", 2500, 900 << 20], ["gzip", 1000, 2 << 20], ["other", 100, null]])
        );
        let chosen = ["jobs", "-o", "program", "--where", "bottleneck = 'one-thread'"];
        assert_eq!(pick(&sandbox.rows(&[&chosen, source].concat()), "program"), json!([["<python>"]]));
    }
    let page = sandbox.stdout(&["job", "1"]);
    assert_contains(
        &page,
        "One busy thread held it back: for 100% of the time only one had work, so it kept 1.0 of its 8",
    );
    assert_contains(
        &page,
        "Next time  one thread did the work: tell the program to start $SLURM_CPUS_PER_TASK threads",
    );
}

#[test]
fn a_job_that_hardly_worked_is_not_named_after_its_shell() {
    let main_of = |own_ms, id| {
        let own = ProgramRecord { cpu: Millis(own_ms), ..program("dd", 0, 1, [0, 9]) };
        let mut records =
            serial(id, "idle", vec![own, program("slurm_script", 0, 3, [0, 9]), program("vi", 0, 2, [0, 9])]);
        let Record::Node(batch) = &mut records[1] else { unreachable!() };
        batch.usage.cpu = Some(Millis(own_ms));
        records
    };
    let sandbox = Sandbox::with([main_of(700, 1), main_of(2, 2)].concat());
    assert_eq!(pick(&sandbox.rows(&["jobs", "-o", "program"]), "program"), json!([["dd"], ["vi"]]));
}

#[test]
fn jobs_are_totalled_by_program_and_those_without_a_name_are_advised_by_it() {
    let only = |name: &str, cpu| vec![program(name, cpu, 900, [0, 3600])];
    let jobs = (1..=8).flat_map(|id| match id {
        ..=3 => serial(id, "wrap", only("bwa", 3600)),
        4..=7 => serial(id, "wrap", only("gmx", 3000)),
        _ => serial(id, "build", only("make", 10)),
    });
    let sandbox = Sandbox::with(jobs);
    assert_eq!(
        pick(&sandbox.rows(&["usage", "--by", "program"]), "program,jobs,cpu_hours"),
        json!([["bwa", 3, 24], ["gmx", 4, 32], ["other", 1, 8]])
    );
    let advice = pick(&sandbox.rows(&["advise", "--name", "wrap"]), "name,runs");
    assert_eq!(advice, json!([["wrap: bwa", 3], ["wrap: gmx", 4]]));
}

#[test]
fn programs_are_gone_from_an_anonymous_export_and_with_a_forgotten_person() {
    let sandbox = Sandbox::with(serial(1, "work", vec![program("secret-drug", 3600, 9, [0, 3600])]));
    sandbox.typed("export --to parquet -o out --anonymise").succeeded();
    let file = std::fs::File::open(sandbox.path("out/jobs/cluster=lab/month=2024-01/data.parquet")).unwrap();
    let row =
        parquet::file::reader::SerializedFileReader::new(file).unwrap().into_iter().next().unwrap().unwrap();
    assert_contains(&row.to_string(), "program: \"program1\"");
    sandbox.typed("forget wren --yes").succeeded();
    assert!(!sandbox.stdout(&["job", "1", "--format", "json"]).contains("secret"));
    assert_eq!(
        pick(&sandbox.rows(&["usage", "--by", "program"]), "program,cpu_used_hours"),
        json!([[null, 1]])
    );
}

#[test]
fn a_warning_has_the_verdicts_cure_and_spares_a_job_that_had_to_wait() {
    let mails = |blocked: u64| {
        let waiting = |record| match record {
            Record::Node(mut batch) => {
                let running = Some(Millis(3_600_000 - blocked));
                [batch.usage.cpu, batch.usage.runnable, batch.usage.one_thread] = [running; 3];
                batch.usage.blocked = Some(Millis(blocked));
                batch.into()
            }
            job => job,
        };
        let sandbox = Sandbox::with((1..=20).flat_map(|id| serial(id, "work", two_programs())).map(waiting));
        sandbox.typed("notify --dry-run -E 2024-01-03 --preview mails").succeeded();
        std::fs::read_to_string(sandbox.path("mails/wren.txt")).unwrap_or_default()
    };
    assert_contains(&mails(0), "of its 8 CPUs busy. Tell the program to start $SLURM_CPUS_PER_TASK threads");
    assert_eq!(mails(2_000_000), "");
}

/// A run of `name` that took `seconds` on a node, in the hour `id`.
fn run_on(id: u32, name: &str, node: &str, seconds: i64) -> JobRecord {
    let mut job = job(&id.to_string(), "wren", i64::from(id) * HOUR, seconds, "cpu=4,node=1");
    (job.request.name, job.outcome.node_list) = (Some(name.into()), Some(node.into()));
    job
}

#[test]
fn a_comparison_names_only_what_is_unusual() {
    let sandbox = Sandbox::new();
    for (id, node, seconds, mib_read, blocked) in [
        (1, "n1", 600, 100, 5),
        (2, "n2", 640, 104, 9),
        (3, "n1", 620, 99, 2),
        (4, "n7", 1900, 105, 1300),
        (5, "n1", 9, 1, 0),
    ] {
        let job = run_on(id, &format!("sim_{id}"), node, seconds);
        let mut batch = measured(&job, "batch", node, 2300, 500);
        (batch.usage.read_bytes, batch.usage.blocked) =
            (Some(Bytes::from_mib(mib_read)), Some(Millis(blocked * 1000)));
        sandbox.record([Record::from(job), batch.into()]);
    }
    let differing = |line: &str| {
        let mut rows = sandbox.rows(&Vec::from_iter(line.split(' ')));
        rows.retain(|row| row["differs"] == true);
        pick(&rows, "field,value,other_value")
    };
    assert_eq!(
        differing("job 4 --compare"),
        json!([
            ["elapsed_s", 1900, 620],
            ["bottleneck", "io", "none"],
            ["node_list", "n7", "n1"],
            ["blocked_s", 1300, 5]
        ])
    );
    assert_eq!(differing("job 3 --compare 1"), json!([]));
    assert_contains(
        &sandbox.stdout(&["job", "4", "--compare"]),
        "Job 4 took 00:31:40, against 00:10:20 for the median of 3 other runs of its name. What differs: bottleneck",
    );
    sandbox.typed("job 1 --compare").failed_with(1, "no earlier job of this user and name");
    sandbox.typed("job 1 --compare 99").failed_with(1, "no job 99 is recorded");
}

#[test]
fn only_the_node_that_is_slow_is_named() {
    for (seed, factor, due) in [(1, 1.0, json!([])), (2, 1.0, json!([])), (3, 1.6, json!([["n3"]]))] {
        let mut random = Rng::with_seed(seed);
        let mut jobs = Vec::from_iter((1..=600).map(|id| {
            // The long job keeps to a few nodes, which does not make them slow.
            let (name, seconds, node) = if id % 2 == 0 {
                ("long", 3000.0, random.u32(0..4))
            } else {
                ("short", 200.0, random.u32(0..12))
            };
            let seconds = seconds * (0.7 + 0.6 * random.f64()) * if node == 3 { factor } else { 1.0 };
            run_on(id, name, &format!("n{node}"), seconds as i64)
        }));
        // Nor do an array's largest inputs, which all began together on one node.
        jobs.extend((0..128).map(|task| {
            let job = run_on(700, "sweep", &format!("n{}", 8 + task / 32), if task < 32 { 900 } else { 300 });
            JobRecord { id: JobId::plain(700 + task), ..job }
        }));
        let mut rows = Sandbox::with(jobs).rows(&["nodes"]);
        rows.retain(|row| row["slow"] == true);
        assert_eq!(pick(&rows, "node"), due);
        rows.iter().for_each(|row| assert_close(&row["slowdown"], factor, 0.1));
    }
}

#[test]
fn the_jobs_that_stalled_in_an_hour_are_listed_with_that_hours_part() {
    let sandbox = Sandbox::new();
    for (id, minutes) in [(1, &[[100, 150]][..]), (2, &[[0, 30], [200, 230]]), (3, &[[130, 140]]), (4, &[])] {
        let job = job(&id.to_string(), "wren", 0, 5 * HOUR, "cpu=2,node=1");
        let stall = |[from, until]: &[u64; 2]| {
            let [from, until, stalled] = [*from, *until, until - from].map(|minutes| Seconds(minutes * 60));
            Stall { from, until, stalled }
        };
        // Two steps that wait together do not make it twice as long.
        let stalls = Some(Vec::from_iter(minutes.iter().map(stall)));
        sandbox.record(
            ["0", "1"].map(|step| NodeRecord { stalls: stalls.clone(), ..measured(&job, step, "n1", 9, 9) }),
        );
        sandbox.record([job]);
    }
    let rows = sandbox.rows(&["jobs", "--stalled", "-S", "2024-01-01T02:00", "-E", "2024-01-01T03:00"]);
    assert_eq!(pick(&rows, "job_id,stalled_s"), json!([["1", 1800], ["3", 600]]));
    assert_eq!(rows[0]["stalled_fraction"], 0.5);
    let since = sandbox.rows(&["jobs", "--stalled", "-S", "2024-01-01T03:00"]);
    assert_eq!(pick(&since, "job_id,stalled_s"), json!([["2", 1800]]));
    assert_contains(
        &sandbox.stdout(&["jobs", "--stalled", "-S", "2024-01-01T04:00"]),
        "No job is known to have stalled",
    );
}

#[test]
fn the_roofline_is_of_storage_unless_no_job_has_that_count() {
    let sandbox = Sandbox::new();
    let add = |id: &str, stored: u64, requests: Option<u64>| {
        let job = job(id, "wren", 0, 10, "cpu=1,node=1");
        let mut batch = measured(&job, "batch", "n1", 1, 1);
        let usage = &mut batch.usage;
        (usage.read_bytes, usage.read_ops, usage.write_ops) = (Some(Bytes(1 << 30)), Some(9000), Some(0));
        (usage.storage_read_bytes, usage.storage_read_ops) = (Some(Bytes(stored)), requests);
        (usage.storage_write_bytes, usage.storage_write_ops) = (Some(Bytes(0)), Some(0));
        sandbox.record([Record::from(job), batch.into()]);
    };
    let points = |line: &str| {
        let ran = sandbox.typed(&format!("roofline --no-plot --format json{line}")).succeeded();
        (pick(&serde_json::from_str::<Vec<_>>(&ran.stdout).unwrap(), "job_id,interface,ops"), ran.stderr)
    };
    add("1", 4096, None);
    let (rows, said) = points("");
    assert_eq!(rows, json!([["1", "syscall", 9000]]));
    assert_contains(&said, "so these are system calls");
    add("2", 1 << 20, Some(16));
    let (rows, said) = points("");
    assert_eq!(rows, json!([["2", "storage", 16]]));
    assert_eq!(said.matches("1 job left out").count(), 1, "{said}");
    for line in ["roofline -o plot.svg", "report -o plot.html"] {
        sandbox.typed(line).succeeded();
        assert_contains(&sandbox.read(line.rsplit(' ').next().unwrap()), ">work (2)<");
    }
    assert_eq!(points(" --counts syscall").0, json!([["1", "syscall", 9000], ["2", "syscall", 9000]]));
}

#[test]
fn a_comparison_says_whose_jobs_it_has_taken() {
    let on = |(id, user, cluster, day): (&str, &str, &str, i64)| {
        let mut job = job(id, user, day * 24 * HOUR, HOUR, "cpu=1");
        job.association.cluster = Some(cluster.into());
        job
    };
    let jobs = [("1", "wren", "alpha", 1), ("2", "ilse", "beta", 2), ("1", "pike", "beta", 3)];
    let ran = Sandbox::with(jobs.map(on)).typed("job 1 --compare 2").succeeded();
    assert_contains(&ran.stderr, "this is that of pike on beta");
    assert_contains(&ran.stdout, "for job 2 of ilse");
}
