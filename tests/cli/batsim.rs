//! `sledger batsim` and `sledger export --to swf`

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::*;

/// Job, submit, run, allocated, requested, requested time, user and partition.
const JOBS: [[f64; 8]; 6] = [
    [11.0, 100.0, 50.0, 4.0, 8.0, 60.0, 1.0, 1.0],
    [12.0, 130.0, 0.5, 6.0, -1.0, -1.0, 2.0, 1.0],
    [13.0, 140.0, 0.0, 2.0, 2.0, 60.0, 1.0, 1.0],
    [14.0, 150.0, 3600.0, 3.0, 3.0, 90_000.0, 1.0, 2.0],
    [15.0, 160.0, 10.0, -1.0, -1.0, 60.0, 3.0, 1.0],
    [16.0, 170.0, 99.0, 1.0, 1.0, 100.0, 2.0, 3.0],
];

fn with_trace() -> Sandbox {
    let line = |[id, submit, run, held, asked, limit, user, partition]: [f64; 8]| {
        format!("{id} {submit} -1 {run} {held} -1 -1 {asked} {limit} -1 1 {user} 1 -1 -1 {partition} -1 -1\n")
    };
    let sandbox = Sandbox::new();
    sandbox.write("in.swf", format!("; MaxProcs: 16\n\n{}not a job\n", JOBS.map(line).concat()));
    sandbox
}

fn workload(sandbox: &Sandbox, name: &str) -> Value {
    serde_json::from_str(&sandbox.read(name)).unwrap()
}

fn jobs(workload: &Value, fields: &str) -> Value {
    pick(workload["jobs"].as_array().unwrap(), fields)
}

/// What Batsim refuses, or kills a job for.
#[track_caller]
fn assert_runnable(workload: &Value, profile_type: &str) -> usize {
    let (machine, mut ids) = (workload["nb_res"].as_u64().unwrap(), BTreeSet::new());
    for job in workload["jobs"].as_array().unwrap() {
        let profile = &workload["profiles"][job["profile"].as_str().unwrap()];
        let delay = profile["delay"].as_f64().unwrap();
        assert!(
            profile["type"] == profile_type && delay > 0.0 && job["walltime"].as_f64().unwrap() > delay,
            "{job}"
        );
        assert!(
            (1..=machine).contains(&job["res"].as_u64().unwrap()) && job["subtime"].as_f64().unwrap() >= 0.0,
            "{job}"
        );
        assert!(ids.insert(job["id"].as_u64().unwrap()));
    }
    ids.len()
}

#[test]
fn each_user_gets_a_file_of_the_valid_jobs() {
    let sandbox = with_trace();
    let ran = sandbox.typed("batsim in.swf out").succeeded();
    assert_contains(&ran.stderr, "in.swf:9: malformed: it has 3 of the 18 fields");
    for said in ["Total 4 jobs and 2 users", "core-hours: 3\n", "1 out of 9 lines", "2 jobs were not valid"] {
        assert_contains(&ran.stdout, said);
    }
    let [first, second] = ["out/user1.json", "out/user2.json"].map(|name| workload(&sandbox, name));
    assert_eq!(
        Vec::from_iter(first.as_object().unwrap().keys()),
        ["command", "date", "description", "jobs", "nb_res", "version"]
    );
    assert_eq!(pick(&[first.clone(), second.clone()], "nb_res,version"), json!([[8, 0], [6, 0]]));
    let fields = "id,profile,res,subtime,walltime";
    assert_eq!(jobs(&first, fields), json!([[0, "51", 8, 0.0, 100.0], [2, "3601", 3, 50.0, 90_000.0]]));
    assert_eq!(jobs(&second, fields), json!([[1, "1", 6, 30.0, 2.0], [3, "100", 1, 70.0, 198.0]]));
    assert_eq!(first["jobs"][1]["extra_data"], json!({"job_id": "14"}));
}

#[test]
fn the_old_flags_work_as_typed() {
    let sandbox = with_trace();
    for (flags, fields, expected) in [
        ("-sp 2 3", "id,subtime", json!([[0, 0.0], [1, 20.0]])),
        ("-jsf nb_res/4", "res", json!([[2], [2], [1], [1]])),
        ("-gwo", "walltime", json!([[60.0], [90_000.0], [101.0]])),
        (
            "-jwf=3 -jg 60 -i 2 -q",
            "profile,walltime",
            json!([["60", 150.0], ["60", 61.0], ["3660", 90_000.0], ["120", 297.0]]),
        ),
        ("--keep_only user_id=='2'and(1<run_time<=99) --start_time 20", "subtime", json!([[150.0]])),
    ] {
        sandbox.typed(&format!("batsim in.swf -o out.json {flags}")).succeeded();
        assert_runnable(&workload(&sandbox, "out.json"), "delay");
        assert_eq!(jobs(&workload(&sandbox, "out.json"), fields), expected, "{flags}");
    }
    sandbox.typed("batsim in.swf none --keep_only open('x')").failed_with(2, "open is unknown");
    sandbox
        .typed("batsim in.swf none --keep_only 1/(nb_res-3)")
        .failed_with(1, "for job 14: division by zero");
    sandbox.typed("batsim in.swf none -sp 9").failed_with(1, "4 not selected, 2 not valid");
    assert!(!sandbox.path("none").exists());
}

#[test]
#[ignore = "needs SimGrid: scripts/test tools"]
fn the_platform_loads_in_simgrid_and_meets_batsims_rules_for_roles() {
    let sandbox = with_trace();
    sandbox.typed("batsim in.swf out --profiles --batsim-version 5 --platform platform.xml").succeeded();
    assert_runnable(&workload(&sandbox, "out/user2.json"), "DelayProfile");
    let load = r#"
import json, sys, simgrid, xml.etree.ElementTree as xml
# SimGrid's Python module does not show properties. A cluster hands its own to its hosts.
parts = [part for part in xml.parse(sys.argv[1]).iter() if part.tag in ("host", "cluster")]
stated = {part.get("id"): next((p.get("value") for p in part.findall("prop[@id='role']")), None) for part in parts}
engine = simgrid.Engine(["test"])
engine.load_platform(sys.argv[1])
roles = {}
for host in engine.all_hosts:
    # Batsim 4 and 5 add "master" to the role of master_host, and take no role for a compute node.
    given = [stated.get(host.name if host.name in stated else "compute")]
    role = ",".join(filter(None, given + ["master"] * (host.name == "master_host")))
    roles.setdefault(role or "compute_node", []).append(host)
master = roles["master"][0]
routed = all(host.route_to(master)[0] and master.route_to(host)[0] for host in roles["compute_node"])
print(json.dumps([{role: len(hosts) for role, hosts in roles.items()}, routed]))
"#;
    assert_eq!(
        python(load, &[sandbox.path("platform.xml").to_str().unwrap()]),
        json!([{"master": 1, "compute_node": 16}, true])
    );
}

#[test]
fn the_history_gives_one_workload_directly_and_by_way_of_swf() {
    let sandbox = Sandbox::new();
    sandbox.stdout(&["import", &sample("manual/history.psv")]);
    for resources in ["cpus", "nodes"] {
        sandbox.typed(&format!("batsim -o direct.json --resources {resources}")).succeeded();
        sandbox.typed(&format!("export --to swf -o trace.swf --resources {resources}")).succeeded();
        sandbox.typed("batsim trace.swf -o indirect.json").succeeded();
        let [direct, indirect] = ["direct.json", "indirect.json"].map(|name| workload(&sandbox, name));
        assert!(assert_runnable(&direct, "delay") > 100);
        let fields = "id,profile,res,subtime,walltime";
        assert_eq!(
            (jobs(&direct, fields), &direct["nb_res"]),
            (jobs(&indirect, fields), &indirect["nb_res"])
        );
    }
    sandbox.typed("batsim users --anonymise -u alice,bob").succeeded();
    let texts = sandbox.read("users/user1.json")
        + &sandbox.stdout(&["export", "--to", "swf", "--anonymise", "-o", "-"]);
    assert!(["alice", "bob", "align", "genomics", "heron"].iter().all(|name| !texts.contains(name)));
}

#[test]
fn a_workload_says_whose_each_job_was_and_how_long_it_waited() {
    let mut charged = job("7", "wren", 0, 100, "cpu=4");
    charged.association.account = Some("birds".into());
    let sandbox = Sandbox::with([charged, job("8", "pike", 50, 10, "cpu=2")]);
    sandbox.write("in.swf", "5 0 -1 10 1 -1 -1 1 -1 -1 1 -1 3 -1 -1 -1 -1 -1\n");
    for (source, expected) in [
        (
            "-q",
            json!([
                [{"account": "birds", "job_id": "7", "original_wait": 60, "user": "wren"}],
                [{"job_id": "8", "original_wait": 60, "user": "pike"}]
            ]),
        ),
        (
            "--anonymise",
            json!([
                [{"account": "1", "job_id": "1", "original_wait": 60, "user": "1"}],
                [{"job_id": "2", "original_wait": 60, "user": "2"}]
            ]),
        ),
        ("in.swf", json!([[{"account": "3", "job_id": "5"}]])),
    ] {
        sandbox.typed(&format!("batsim {source} -o out.json")).succeeded();
        assert_eq!(jobs(&workload(&sandbox, "out.json"), "extra_data"), expected);
    }
}

fn machine(sandbox: &Sandbox, arguments: &str) -> Value {
    sandbox.typed(&format!("batsim {arguments} -o out.json")).succeeded();
    workload(sandbox, "out.json")["nb_res"].clone()
}

#[test]
fn the_machine_has_room_for_the_history_as_it_ran() {
    let on = |id, start, nodes, list: Option<&str>| {
        let mut job = job(id, "wren", start, 100, &format!("cpu=8,node={nodes}"));
        job.outcome.node_list = list.map(Into::into);
        job
    };
    // Two jobs share n4, and the third runs later.
    let named =
        [on("1", 0, 4, Some("n[1-4]")), on("2", 0, 2, Some("n[4-5]")), on("3", 500, 2, Some("g1,n1"))];
    let sandbox = Sandbox::with(named);
    assert_eq!(machine(&sandbox, "--resources nodes"), 6);
    assert_eq!(machine(&sandbox, "--resources cpus"), 16);
    assert_eq!(machine(&sandbox, "-jsf nb_res/4"), 4);
    let unnamed = [on("1", 0, 4, None), on("2", 50, 3, Some("n[1-4000000000]")), on("3", 100, 2, None)];
    assert_eq!(machine(&Sandbox::with(unnamed), "--resources nodes"), 7);
}

#[test]
fn the_machine_is_the_traces_in_the_unit_of_the_size_function() {
    // 40 and 20 processors at once, though not in the order of the lines; later 48 alone.
    let lines = [(1, 0, 40), (3, 900, 48), (2, 50, 20)]
        .map(|(id, submit, size)| {
            format!("{id} {submit} 5 100 {size} -1 -1 {size} -1 -1 1 1 1 -1 -1 -1 -1 -1\n")
        })
        .concat();
    let sandbox = Sandbox::new();
    for (header, arguments, expected) in [
        ("; MaxProcs: 100", "in.swf", 100),
        ("; MaxProcs: 100 (60 40)", "--data in.swf", 100),
        ("; MaxProcs: 100", "in.swf -jsf nb_res", 100),
        ("; MaxProcs: 100", "in.swf -jsf min(nb_res,42)", 100),
        ("; MaxProcs: 100", "in.swf -jsf nb_res/4 --keep_only job_id==2", 25),
        ("; MaxProcs: 100", "in.swf -jsf 2*nb_res", 200),
        ("; MaxNodes: 80", "in.swf", 80),
        ("; MaxNodes: 8", "in.swf", 60),
        ("", "in.swf -jsf nb_res/16", 5),
    ] {
        sandbox.write("in.swf", format!("{header}\n{lines}"));
        assert_eq!(machine(&sandbox, arguments), expected, "{header}: {arguments}");
    }
}

#[test]
fn a_preempted_job_counts_once() {
    let sandbox = Sandbox::new();
    let said = sandbox.stdout(&["batsim", &sample("field-cases/preempted.swf"), "-o", "out.json"]);
    assert_contains(&said, "Total 2 jobs and 2 users have been created.\nTotal number of core-hours: 10\n");
    assert_eq!(jobs(&workload(&sandbox, "out.json"), "profile,res"), json!([["7201", 4], ["3601", 2]]));
}

#[test]
fn an_exported_trace_has_the_standards_header_and_fields() {
    let mut first = job("7", "wren", 0, 100, "cpu=4,mem=4G,node=1");
    first.request.time_limit = Some(sledger_record::TimeLimit::Limited(sledger_record::Seconds(600)));
    let sandbox =
        Sandbox::with([first.clone(), job("8", "pike", 50, 10, "cpu=2"), job("9", "wren", 100, 10, "cpu=5")]);
    sandbox.record([measured(&first, "batch", "n1", 200, 1024)]);
    let trace = sandbox.stdout(&["export", "--to", "swf", "-o", "-"]);
    for line in [
        "; Version: 2.2\n",
        "; MaxJobs: 3\n",
        "; UnixStartTime: 1704067140\n",
        "; MaxProcs: 6\n",
        "; Note: user 2 pike\n",
    ] {
        assert_contains(&trace, line);
    }
    assert_contains(&trace, "\n1 0 60 100 4 50 262144 -1 600 1048576 1 1 -1 1 -1 -1 -1 -1\n2 50 60 10 2 -1 ");
}

#[test]
#[ignore = "needs SLEDGER_CORPUS and Python: scripts/test corpus"]
fn every_public_trace_converts() {
    let folder = corpus("swf");
    let count_valid = r#"
import gzip, sys
lines = (gzip.open if sys.argv[1].endswith(".gz") else open)(sys.argv[1], "rt", errors="replace")
jobs = ([float(word) for word in line.split()[:18]] for line in lines if line.strip() and line[0] != ";")
print(sum((job[4] if job[7] == -1 else job[7]) > 0 and job[3] > 0 for job in jobs))
"#;
    for trace in files_in(folder) {
        let sandbox = Sandbox::new();
        assert_contains(&sandbox.stdout(&["batsim", &trace, "-o", "out.json"]), "\n0 out of ");
        let jobs = assert_runnable(&workload(&sandbox, "out.json"), "delay");
        assert!(
            jobs == python(count_valid, &[&trace]) && (jobs == 18_066 || !trace.contains("NASA")),
            "{trace}: {jobs}"
        );
    }
}

#[test]
fn nodes_are_counted_in_node_hours_and_a_trace_has_none() {
    let sandbox = with_trace();
    let dump =
        "JobID|State|Submit|Start|End|AllocCPUS|NNodes\n7|COMPLETED|1704067200|1704067200|1704078000|64|2\n";
    sandbox.write("dump", dump);
    let said = sandbox.typed("batsim --data dump --resources nodes -o out.json").succeeded().stdout;
    assert_contains(&said, "Total 1 job and 1 user have been created.\nTotal number of node-hours: 6\n");
    assert!(!said.contains("SWF") && !said.contains("core-hours"), "{said}");
    sandbox.write("trace.swf", "1 0 0 60 4 -1 -1 4 600 -1 1 1 1 1 1 1 -1 -1\n");
    let ran = sandbox.typed("batsim --data trace.swf --resources nodes -o out.json");
    ran.failed_with(1, "leave out --resources nodes");
}

#[test]
fn the_summary_says_which_requested_times_were_replaced() {
    // Of the four valid jobs, 11 and 16 ran for over half of their time, and 12 requested none.
    let sandbox = with_trace();
    assert_contains(
        &sandbox.typed("batsim in.swf -o out.json").succeeded().stdout,
        "Requested time replaced in 2 jobs (50.0%): it was below 2 times the run time (--job_walltime_factor)\n\
         --given_walltime_only keeps the requested times\nNo requested time in 1 job (25.0%)",
    );
    let said = sandbox.typed("batsim in.swf -o out.json -gwo").succeeded().stdout;
    assert_contains(&said, "Requested time raised to the delay + 1 s in 1 job (33.3%)");
    assert!(!said.contains("replaced"), "{said}");
    sandbox.write("late.swf", "1 0 0 60 4 -1 -1 4 60 -1 1 1 1 1 1 1 -1 -1\n");
    let said = sandbox.typed("batsim late.swf -o out.json").succeeded().stdout;
    assert_contains(&said, "but leaves out 1 job that reached the limit");
}

#[test]
fn gpus_can_be_the_resource() {
    let mut unknown = job("5", "wren", 0, 60, "cpu=4");
    unknown.outcome.allocated.gpus = None;
    let sandbox = Sandbox::with([
        job("1", "wren", 0, 3600, "cpu=32,gres/gpu=4"),
        job("2", "pike", 600, 7200, "cpu=8,gres/gpu=2,gres/gpu:a100=2"),
        job("3", "wren", 0, 60, "cpu=64"),
        job("4", "wren", 0, 60, "cpu=1"),
        unknown,
        job("6", "wren", 0, 60, "cpu=1,gres/shard=2"),
    ]);
    let ran = sandbox.typed("batsim --resources gpus -o out.json").succeeded();
    assert_contains(&ran.stdout, "Total number of GPU-hours: 8\n");
    let written = workload(&sandbox, "out.json");
    assert_eq!((jobs(&written, "res"), &written["nb_res"]), (json!([[4], [2]]), &json!(6)));
    let exported = sandbox.typed("export --to swf --resources gpus -o -").succeeded();
    for text in [&ran.stderr, &exported.stderr, &exported.stdout] {
        assert_contains(text, "2 runs left out: no GPUs");
        assert_contains(text, "2 runs left out: the number of GPUs is unknown");
    }
    for part in ["; MaxProcs: 6\n; Note: a processor is a GPU", "\n1 0 60 3600 4 ", "\n2 600 60 7200 2 "] {
        assert_contains(&exported.stdout, part);
    }
    sandbox.typed("batsim --resources gpus -j 3 -o out.json").failed_with(1, "no finished job with GPUs");
}

#[test]
fn an_anonymous_workload_is_not_put_among_named_files() {
    let sandbox = Sandbox::with([job("1", "wren", 0, 60, "cpu=1"), job("2", "pike", 0, 60, "cpu=1")]);
    sandbox.typed("batsim out").succeeded();
    assert_eq!(sandbox.typed("batsim out").succeeded().stderr, "");
    assert_contains(&sandbox.typed("batsim out -u wren").succeeded().stderr, "such as userpike.json");
    sandbox.typed("batsim out --anonymise").failed_with(1, "out has 2 files of another workload");
}

#[test]
fn two_clusters_nodes_of_one_name_are_two_nodes() {
    let sandbox = Sandbox::new();
    let row = |(cluster, day)| {
        format!(
            "7|{cluster}|COMPLETED|2024-01-0{day}T00:00:00|2024-01-0{day}T00:00:00|2024-01-0{day}T01:00:00|8|2|n[1-2]\n"
        )
    };
    let rows = [("alpha", 1), ("beta", 2)].map(row).concat();
    sandbox.write("dump", format!("JobID|Cluster|State|Submit|Start|End|AllocCPUS|NNodes|NodeList\n{rows}"));
    assert_eq!(machine(&sandbox, "--data dump --resources nodes"), 4);
    assert_eq!(machine(&sandbox, "--data dump --resources nodes --cluster beta"), 2);
    assert_contains(
        &sandbox.typed("export --to swf --data dump -o out.swf").stderr,
        "the jobs of 2 clusters",
    );
}
