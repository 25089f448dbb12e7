//! Advice, where it is used: Snakemake reruns a workflow under it, and sbatch takes every request.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    harness::{Cluster, Slurm, snakemake_9},
    loads::{cluster_with_load, settle},
};

const MANUAL: &str = include_str!("../../docs/guide/workflows.md");

/// Each job fails unless Slurm gave it what it needs, since these clusters enforce no limit on memory.
const SNAKEFILE: &str = r#"
rule all:
    input: expand("{rule}.{n}", rule=["per_cpu", "tasks", "sized", "second", "grows", "retried"], n=[1, 2, 3])
rule per_cpu:
    output: "per_cpu.{n}"
    threads: 4
    resources: mem_mb_per_cpu=1000
    shell: "load hold 300 3; test $((SLURM_MEM_PER_CPU * SLURM_CPUS_ON_NODE)) -ge 400; touch {output}"
rule tasks:
    output: "tasks.{n}"
    threads: 2
    resources: tasks=2, mem_mb=4000
    shell: "load hold 100 3; test $SLURM_CPUS_ON_NODE -ge 2; touch {output}"
rule grows:
    output: "grows.{n}"
    retries: 1
    resources: mem_mb=lambda wildcards, attempt: 1000 * attempt
    shell: "test {wildcards.n} != 1 -o $SLURM_MEM_PER_NODE -ge 2000; touch {output}"
rule retried:
    output: "retried.{n}"
    threads: 2
    resources: mem="3G"
    shell: "load hold $(<need) 3; test $SLURM_MEM_PER_NODE -ge $(($(<need) + 50)); touch {output}"
rule sized:
    input: "input.{n}"
    output: "sized.{n}"
    resources: mem_mb=4000
    shell: "mib=$(($(stat -c%s {input}) >> 18)); load hold $mib 3; test $SLURM_MEM_PER_NODE -ge $mib; touch {output}"
rule first:
    output: "first.{n}"
    group: "both"
    resources: mem_mb=4000
    shell: "load hold 100 3; touch {output}"
rule second:
    input: "first.{n}"
    output: "second.{n}"
    group: "both"
    resources: mem_mb=2000
    shell: "touch {output}"
"#;

const SITE_PROFILE: &str = "
executor: slurm
jobs: 16
scheduler: greedy
slurm-init-seconds-before-status-checks: 2
seconds-between-status-checks: 2
default-resources: {slurm_account: vision, slurm_partition: cpu, runtime: 600}
set-resources:
  tasks: {slurm_partition: gpu}
";

const WORKFLOW_PROFILE: &str = "
forceall: true
";

/// `text` begins with a line break, which is left out.
pub fn write(cluster: &Cluster, path: &str, text: &str) {
    cluster.run_as("alice", &format!("mkdir -p $(dirname {path}); cat >{path} <<'END'{text}END"));
}

/// The lines of the manual's first example after this heading.
fn commands_after(heading: &str) -> Vec<&'static str> {
    let (_, section) = MANUAL.split_once(heading).unwrap();
    section.split("```").nth(1).unwrap().lines().skip(1).collect()
}

/// Inputs of so many times the first size. `sized` needs four times its input, and `retried` what `need` says.
fn inputs(times: u32) -> String {
    format!(
        "echo {} >need; for n in 1 2 3; do truncate -s $((n * {times} * 25))M input.$n; done",
        250 * times
    )
}

/// Gives the jobs of the newest run.
fn type_in(cluster: &Cluster, path: &str, command: &str) -> Vec<Value> {
    let typed = format!("PATH={path}:$PATH; timeout 400 bash -c '{command}' &>typed.log");
    cluster.run_as("alice", &format!("{typed} || {{ tail -n 60 typed.log advised/*; false; }}"));
    settle(cluster);
    cluster.report("snakemake /home/alice")
}

/// Without cgroups, a busy machine can make a peak doubtful. Advice then rightly lowers less, or not at all.
pub fn has_doubtful_peak(job: &Value) -> bool {
    job["caveat"].as_str().is_some_and(|caveat| caveat.starts_with("peak memory may be low"))
}

/// Runs the manual's three commands, and gives the jobs of the run before the advice and of that under it.
fn follow(cluster: &Cluster, commands: &[&str], path: &str, larger_by: u32) -> [Vec<Value>; 2] {
    let [before, advise, after] = commands else { panic!("{commands:?}") };
    cluster.run_as("alice", &inputs(1));
    let afresh = |_| {
        cluster.run_as("alice", "rm -rf .snakemake/log");
        type_in(cluster, path, before)
    };
    let first =
        (0..5).map(afresh).find(|jobs| !jobs.iter().any(has_doubtful_peak)).expect("a run with sure peaks");
    type_in(cluster, path, advise);
    println!("{}", cluster.run_as("alice", &format!("cat advised/config.yaml; {}", inputs(larger_by))));
    [first, type_in(cluster, path, after)]
}

fn of_rule<'a>(jobs: &'a [Value], rule: &str, attempt: u64) -> Vec<&'a Value> {
    jobs.iter().filter(|job| job["rule"] == rule && job["try"] == attempt).collect()
}

/// The CPUs, MiB and minutes that all of these jobs asked for.
#[track_caller]
fn request(jobs: &[Value], rule: &str, attempt: u64) -> [u64; 3] {
    let of_job = |job: &Value| {
        [("cpus", 1), ("mem_bytes", 1 << 20), ("time_limit_s", 60)]
            .map(|(field, unit)| job[field].as_u64().unwrap() / unit)
    };
    let requests = BTreeSet::from_iter(of_rule(jobs, rule, attempt).into_iter().map(of_job));
    assert_eq!(requests.len(), 1, "{rule}: {requests:?}");
    requests.into_iter().next().unwrap()
}

/// A server answers the users, as at a site with the plugins.
pub fn served(slurm: Slurm, options: &[&str]) -> Cluster {
    let cluster = cluster_with_load(slurm, options);
    cluster.run("echo 'socket = \"/tmp/sledger.socket\"' >/srv/etc/sledger.toml; setsid sledger serve &>/srv/log/serve.log &");
    cluster.wait_until("test -S /tmp/sledger.socket");
    cluster
}

#[test]
fn snakemake_9_passes_under_the_advice_on_larger_inputs_and_the_next_advice_fits_them() {
    let cluster = served(Slurm::Trixie, &["--accounting"]);
    write(&cluster, "Snakefile", SNAKEFILE);
    write(&cluster, ".config/snakemake/site/config.yaml", SITE_PROFILE);
    write(&cluster, "profiles/default/config.yaml", WORKFLOW_PROFILE);
    let (commands, path) = (commands_after("## Requesting less"), format!("{}/bin", snakemake_9()));
    let [before, after] = follow(&cluster, &commands, &path, 3);

    for rule in ["per_cpu", "tasks", "both", "grows", "retried"] {
        let completed = after.iter().filter(|job| job["rule"] == rule && job["state"] == "COMPLETED");
        assert_eq!(completed.count(), 3, "{rule} in {after:#?}");
        let (was, is) = (request(&before, rule, 1), request(&after, rule, 1));
        assert!(is[0] <= was[0] && is[2] * 10 <= was[2], "{rule}: {was:?}, then {is:?}");
        assert!(rule == "grows" || is[1] * 4 <= was[1], "{rule}: {was:?}, then {is:?}");
    }
    assert_eq!(after.len(), 22, "only `retried` and one of `grows` need a second attempt: {after:#?}");
    assert!(request(&after, "per_cpu", 1)[0] < 4);
    assert_eq!(request(&after, "tasks", 1)[0], 4);
    assert!(of_rule(&after, "tasks", 1).iter().all(|job| job["partition"] == "gpu"));
    assert_eq!([1, 2].map(|attempt| request(&after, "grows", attempt)[1]), [1000, 2000]);
    assert_eq!(request(&after, "retried", 2), [2, 3000, 600]);
    let fits =
        |job: &Value| (job["peak_mem_bytes"].as_u64()..Some(3000 << 20)).contains(&job["mem_bytes"].as_u64());
    let by_size =
        BTreeSet::from_iter(of_rule(&after, "sized", 1).iter().map(|job| job["mem_bytes"].as_u64()));
    assert!(by_size.len() == 3 && of_rule(&after, "sized", 1).into_iter().all(fits), "{after:#?}");

    type_in(&cluster, &path, commands[1]);
    println!("{}", cluster.run_as("alice", "cat advised/config.yaml"));
    let next = type_in(&cluster, &path, &format!("{} -- retried.1 sized.3 second.1", commands[2]));
    assert!(next.len() == 3 && next.iter().all(|job| job["state"] == "COMPLETED"), "{next:#?}");
    assert!(next.iter().all(fits) || after.iter().any(has_doubtful_peak), "{next:#?}");
}

#[test]
fn snakemake_7_keeps_the_sites_profile_under_the_advice() {
    let cluster = served(Slurm::Host, &[]);
    write(
        &cluster,
        "Snakefile",
        &SNAKEFILE
            .replace("mem=\"3G\"", "mem_mb=3000")
            .replace("\"per_cpu\", \"tasks\", \"sized\", \"second\", ", ""),
    );
    let profile =
        "\ncluster: submit\njobs: 8\nretries: 1\nforceall: true\ndefault-resources: [runtime=600]\n";
    write(
        &cluster,
        ".config/snakemake/site/config.yaml",
        &profile.replace("submit", &format!("\"{SBATCH}\"")),
    );
    let [before, after] = follow(&cluster, &commands_after("### Snakemake 7"), "/usr/bin", 1);

    assert_eq!(after.iter().filter(|job| job["state"] == "COMPLETED").count(), 6, "{after:#?}");
    let (was, is) = (request(&before, "retried", 1), request(&after, "retried", 1));
    assert!(is[1] * 4 <= was[1] && is[2] * 10 <= was[2], "{was:?}, then {is:?}");
    assert_eq!([1, 2].map(|attempt| request(&after, "grows", attempt)[1]), [1000, 2000]);
}

const SBATCH: &str = "sbatch --parsable -c {threads} --mem {resources.mem_mb} -t {resources.runtime}";

/// Name, state, elapsed, CPU time, limit, TRES, peak, and the options that give a job its shape.
const HISTORIES: [[&str; 8]; 9] = [
    ["fraction", "COMPLETED", "00:41:07", "00:40:00", "04:00:00", "cpu=8,mem=30G,node=1", "6390M", ""],
    ["capped", "OUT_OF_MEMORY", "00:50:00", "00:49:00", "01:01:00", "cpu=1,mem=20G,node=1", "20G", ""],
    ["bytes", "COMPLETED", "00:10:00", "00:09:00", "01:00:00", "cpu=1,mem=1.37G,node=1", "1200000K", ""],
    [
        "nodes",
        "COMPLETED",
        "02:00:00",
        "08:00:00",
        "12:00:00",
        "cpu=32,mem=20001M,node=2",
        "8000M",
        "-N2 -n32",
    ],
    [
        "gpus",
        "COMPLETED",
        "03:00:00",
        "03:10:00",
        "1-00:00:00",
        "cpu=16,gres/gpu=4,mem=30G,node=1",
        "9G",
        "-G4",
    ],
    ["days", "COMPLETED", "1-06:00:00", "1-06:00:00", "2-00:00:00", "cpu=8,mem=8G,node=1", "1G", ""],
    ["tiny", "COMPLETED", "00:00:00", "00:00:00", "UNLIMITED", "cpu=1,mem=1M,node=1", "0", ""],
    ["killed", "OUT_OF_MEMORY", "00:05:00", "00:05:00", "00:30:00", "cpu=2,mem=3333M,node=1", "3333M", ""],
    ["late", "TIMEOUT", "1-13:07:20", "13:00:00", "1-13:07:00", "cpu=1,mem=2G,node=1", "700M", ""],
];

/// Three runs of each history as sacct prints them, and a Snakemake log that names them.
fn dump_and_log() -> [String; 2] {
    let mut dump =
        "\nJobID|JobName|User|State|Start|Elapsed|TotalCPU|Timelimit|AllocTRES|MaxRSS\n".to_owned();
    let mut log = "\n".to_owned();
    let runs = HISTORIES.iter().flat_map(|history| [history; 3]);
    for (id, [name, state, elapsed, cpu, limit, tres, peak, _]) in (1..).zip(runs) {
        let ran = format!("{state}|2024-01-{id:02}T00:00:00|{elapsed}|{cpu}");
        dump += &format!("{id}|{name}|alice|{ran}|{limit}|{tres}|\n{id}.batch|batch||{ran}||{tres}|{peak}\n");
        log += &format!("Job {id} has been submitted with SLURM jobid {id} (log: rule_{name}/{id}.log).\n");
    }
    [dump, log]
}

/// The options in a table's row, whose cells after the name are the runs, memory, time and CPUs.
fn options_in(row: &[String], are_base_units: bool) -> String {
    let cells = ["--mem", "--time", "--cpus-per-task"].into_iter().zip(&row[2..]);
    let option = |(option, cell): (&str, &String)| match option {
        // Programs get bytes and seconds, which must come out even in sbatch's units.
        "--mem" | "--time" if are_base_units => {
            let (amount, unit) = (cell.parse::<u64>().unwrap(), if option == "--mem" { 1 << 20 } else { 60 });
            assert_eq!(amount % unit, 0, "{row:?}");
            format!("{option}={} ", amount / unit)
        }
        // The column is the job's total.
        "--cpus-per-task" if row[0] == "nodes" => format!("--ntasks={cell} "),
        _ => format!("{option}={cell} "),
    };
    cells.filter(|(_, cell)| !["", "-", "null"].contains(&cell.as_str())).map(option).collect()
}

fn without_tags(html: &str) -> String {
    html.split('<').map(|part| part.split_once('>').map_or(part, |(_, text)| text)).collect()
}

on_each_slurm!(sbatch_takes_every_piece_of_advice);

fn sbatch_takes_every_piece_of_advice(slurm: Slurm) {
    let cluster = Cluster::start(slurm, &["--conf", "EnforcePartLimits=ALL"]);
    let [dump, log] = dump_and_log();
    write(&cluster, "dump", &dump);
    write(&cluster, "run.log", &log);
    let sledger = |arguments: &str| cluster.run_as("alice", &format!("sledger {arguments} --data dump"));
    let split = |text: String, separator: &str| -> Vec<Vec<String>> {
        text.lines().map(|line| line.split(separator).map(|cell| cell.trim().to_owned()).collect()).collect()
    };

    let mut tables = Vec::new();
    for source in ["", "run.log"] {
        for (format, separator) in [("csv", ","), ("tsv", "\t"), ("markdown", "|")] {
            let rows = split(sledger(&format!("advise {source} --format {format}")), separator);
            tables.push((rows, format != "markdown"));
        }
        let rows: Vec<Value> =
            serde_json::from_str(&sledger(&format!("advise {source} --format json"))).unwrap();
        let fields = ["name", "runs", "mem_bytes", "time_limit_s", "cpus"];
        let cells = |row: &Value| fields.map(|field| row[field].to_string().replace('"', "")).to_vec();
        tables.push((rows.iter().map(cells).collect(), true));
        let page = cluster
            .run_as("alice", &format!("sledger report {source} --data dump -o page.html; cat page.html"))
            .replace('\n', "");
        let (_, section) = page.split_once("id=\"advice\"").unwrap();
        tables.push((split(without_tags(&section.replace("</tr>", "\n").replace("</td>", "|")), "|"), false));
    }

    let mut scripts = BTreeSet::new();
    for [name, .., shape] in HISTORIES {
        let lines = sledger(&format!("advise --name {name}"));
        assert!(lines.contains("\n#SBATCH --") || name == "tiny", "{lines}");
        scripts.insert((shape, lines));
        for (rows, are_base_units) in &tables {
            let row = rows.iter().find_map(|row| Some(&row[row.iter().position(|cell| cell == name)?..]));
            let options = options_in(row.unwrap_or_else(|| panic!("no {name} in {rows:?}")), *are_base_units);
            assert!(!options.is_empty() && !options.contains("=0 "), "{name}: {options}");
            scripts.insert((shape, format!("#SBATCH {options}")));
        }
    }
    let submit = |(shape, lines): &(&str, String)| {
        format!("sbatch --test-only {shape} <<'END'\n#!/bin/sh\n{lines}\ntrue\nEND\n")
    };
    cluster.run_as("alice", &scripts.iter().map(submit).collect::<String>());
    let fractional = submit(&("", "#SBATCH --mem=7.8G".into()));
    assert!(!cluster.shell("alice", &fractional).output().unwrap().status.success());

    // These name options but give no amounts, so there is only the options' spelling to try.
    let hints = sledger("job 1 22 25") + &sledger("snakemake run.log --by run");
    let named = hints.split_whitespace().filter(|word| word.starts_with("--"));
    let named = BTreeSet::from_iter(named.map(|option| format!("{option}=1 ")));
    assert!(named.len() >= 2, "{hints}");
    cluster.run_as("alice", &submit(&("", format!("#SBATCH {}", String::from_iter(named)))));
}
