//! Each report, and what it must show. A new command or option is one more line in [`REPORTS`].

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::history::Job;

pub struct Report {
    pub command: &'static str,
    /// Which of the viewer's jobs it is about.
    pub selects: fn(&Job) -> bool,
    pub shows: Shows,
    /// Its refusal when there is no such job. Without one, it must always succeed.
    pub if_none: Option<&'static str>,
}

/// From a command's stdout and the selected jobs: what was shown, and what is due, in any order.
pub type Shows = fn(&str, &[&Job]) -> [Vec<String>; 2];

const fn report(command: &'static str, selects: fn(&Job) -> bool, shows: Shows) -> Report {
    Report { command, selects, shows, if_none: None }
}

impl Report {
    const fn or_says(self, refusal: &'static str) -> Self {
        Self { if_none: Some(refusal), ..self }
    }
}

const NO_JOB: &str = "that you may see";

#[rustfmt::skip]
pub const REPORTS: &[Report] = &[
    report("jobs -o all --format csv", all, ids),
    report("jobs -u bob,5002 --format csv", |job| job.get("User") == "bob", ids),
    report("jobs -n 5 --sort -elapsed --format csv", all, five_longest),
    report("jobs --qos none --format csv", |_| false, ids),
    report("jobs -XnP -o JobID", all, |out, jobs| [out.lines().map(String::from).collect(), ids_of(jobs)]),
    report("jobs --arrays --format csv", in_array, tasks_by_array),
    report("jobs --arrays -n 40 --format csv", in_array, tasks_by_array),
    report("job 9001 --format csv", |job| job.id() == "9001", ids).or_says(NO_JOB),
    report("job 9002 --format csv", |job| job.id() == "9002", ids).or_says(NO_JOB),
    report("job 1002 --steps --format csv", |job| job.id().starts_with("1002_"), ids).or_says(NO_JOB),
    report("usage --by user,account,month --format csv", all, jobs_by_user),
    report("jobs --where 'job_id_raw > 0 or user is unknown' --format csv", all, ids),
    report("jobs --where \"user = 'bob'\" --sort -cpus -n 9999 --format csv", |job| job.get("User") == "bob", ids),
    report("usage --by user --sort -wait_p90_s -S 2000-01-01 --compare --format csv", all, jobs_by_user),
    report("usage --by user,node -N gpu01 --format csv", |job| job.get("NodeList") == "gpu01", jobs_by_user),
    report("jobs --at 2026-03-25T14:00 --tz UTC --format csv", |job| (job.get("Start")..job.get("End")).contains(&"2026-03-25T14:00:00"), ids),
    report("statement --under root -E 2026-06 --format csv 2>said && sed -i '/may see/d' said", |job| !job.get("Account").is_empty(), jobs_by_user),
    report("accounts --format csv 2>said && sed -i '/may see/d' said", all, |out, jobs| {
        [vec![rows(out).map(|row| row["jobs"].parse::<usize>().unwrap()).sum::<usize>().to_string()], count(jobs)]
    }),
    report("jobs --under physics --format csv", |job| job.get("Account") == "physics", ids),
    // The lines of the ledger's health differ between a server and a store.
    report("metrics --by user -E 2026-06-01 >all && sed -i '/_jobs{\\|pu_.*_seconds{/!d' all && cat all", all, |out, jobs| {
        let counts = out.lines().filter_map(|line| line.strip_prefix("sledger_jobs{user=\""));
        [counts.map(|line| line.replace("\"}", "")).collect(), counts_by_user(jobs)]
    }),
    report("nodes -N gpu01 --format csv", |job| job.get("NodeList") == "gpu01", |out, jobs| {
        [vec![rows(out).map(|row| row["jobs"].parse::<usize>().unwrap()).sum::<usize>().to_string()], count(jobs)]
    }),
    report("waste --format csv", all, jobs_by_user),
    report("stats --by user --format csv", completed, |out, jobs| {
        [sums_by_user(rows(out).filter(|row| row["metric"] == "cpus"), "count"), counts_by_user(jobs)]
    }),
    report("stats --by user -r -p --image svg --format csv", completed, |out, jobs| {
        let pair = rows(out).filter(|row| (row["x"], row["y"]) == ("cpus", "elapsed_s"));
        [pair.map(|row| row["jobs"].into()).collect(), count(jobs)]
    }),
    report("snakemake /tmp/run.log --plot run.svg --format csv", in_workflow, ids),
    report("nextflow /tmp/nextflow.log --format csv", in_workflow, ids),
    report("batsim -o all.json >&2 && sed 's/\"date\":\"[^\"]*\",//' all.json", ran, |out, jobs| {
        let workload: Value = serde_json::from_str(out).unwrap();
        let id = |job: &Value| job["extra_data"]["job_id"].as_str().unwrap().to_owned();
        [workload["jobs"].as_array().unwrap().iter().map(id).collect(), ids_of(jobs)]
    }),
    report("batsim users 2>&1", ran, |out, jobs| [word_after(out, "Total "), count(jobs)]),
    report("roofline -o roofline.svg --format csv", profiled, ids).or_says("has counts of operations"),
    report("roofline --peak 9002 -u bob --format csv", |job| job.id() == "9002", ids).or_says("9002"),
    report("advise --format csv", completed, |out, jobs| {
        let due = BTreeSet::from_iter(jobs.iter().map(|job| format!("{} {}", job.get("User"), job.get("JobName"))));
        [rows(out).map(|row| format!("{} {}", row["user"], row["name"])).collect(), Vec::from_iter(due)]
    }),
    report("advise --backtest --format csv", completed, |out, jobs| {
        let time = rows(out).filter(|row| row["resource"] == "time");
        [time.map(|row| row["jobs_completed"].into()).collect(), count(jobs)]
    }),
    report("advise /tmp/run.log --format csv", in_workflow, |out, jobs| {
        [rows(out).map(|row| row["name"].replace("rule_", "")).collect(), ids_of(jobs)]
    }),
    // It ends before the server began to watch the nodes, which a store of some jobs knows nothing of.
    report("report -E 2026-06-01 -o page.html && cat page.html", all, |out, jobs| [word_after(out, "<dt>Jobs</dt><dd>"), count(jobs)]),
    report("export --to sacct -o -", all, |out, jobs| {
        let ids = out.lines().skip(1).filter_map(|line| line.split('|').next());
        [ids.filter(|id| !id.contains('.')).map(String::from).collect(), ids_of(jobs)]
    }),
    report("export --to xdmod -o -", for_xdmod, |out, jobs| [vec![out.lines().count().to_string()], count(jobs)])
        .or_says("no finished job matches"),
    report("export --to swf -o -", all, |out, jobs| {
        [vec![out.lines().filter(|line| !line.starts_with(';')).count().to_string()], count(jobs)]
    }),
    report("export --to parquet -o out 2>&1", all, |out, jobs| [word_after(out, "Exported "), count(jobs)]),
];

fn all(_: &Job) -> bool {
    true
}

fn completed(job: &Job) -> bool {
    job.get("State") == "COMPLETED"
}

fn ran(job: &Job) -> bool {
    job.get("Start") != "None"
}

fn in_array(job: &Job) -> bool {
    job.id().contains('_')
}

fn in_workflow(job: &Job) -> bool {
    ("9001"..="9005").contains(&job.id())
}

fn profiled(job: &Job) -> bool {
    ["9001", "9002"].contains(&job.id())
}

/// A workflow's log names hidden jobs too, and their rows have no state.
fn ids(out: &str, jobs: &[&Job]) -> [Vec<String>; 2] {
    let known = rows(out).filter(|row| row.get("state") != Some(&""));
    [known.map(|row| row["job_id"].into()).collect(), ids_of(jobs)]
}

fn five_longest(out: &str, jobs: &[&Job]) -> [Vec<String>; 2] {
    let mut jobs = jobs.to_vec();
    jobs.sort_by_key(|job| (job.get("Elapsed").len(), job.get("Elapsed")));
    ids(out, &jobs[jobs.len() - 5..])
}

fn tasks_by_array(out: &str, jobs: &[&Job]) -> [Vec<String>; 2] {
    let tasks = BTreeSet::from_iter(jobs.iter().map(|job| job.id()));
    let shown = rows(out).flat_map(|row| vec![row["job_id"].to_owned(); row["tasks"].parse().unwrap()]);
    [shown.collect(), tasks.iter().filter_map(|id| Some(id.split_once('_')?.0.to_owned())).collect()]
}

fn jobs_by_user(out: &str, jobs: &[&Job]) -> [Vec<String>; 2] {
    [sums_by_user(rows(out), "jobs"), counts_by_user(jobs)]
}

fn ids_of(jobs: &[&Job]) -> Vec<String> {
    jobs.iter().map(|job| job.id().into()).collect()
}

fn count(jobs: &[&Job]) -> Vec<String> {
    vec![jobs.len().to_string()]
}

fn counts_by_user(jobs: &[&Job]) -> Vec<String> {
    sums_by_user(jobs.iter().map(|job| [("user", job.get("User")), ("jobs", "1")].into()), "jobs")
}

type Row<'a> = BTreeMap<&'a str, &'a str>;

fn sums_by_user<'a>(rows: impl Iterator<Item = Row<'a>>, column: &str) -> Vec<String> {
    let mut sums = BTreeMap::<&str, u64>::new();
    rows.for_each(|row| *sums.entry(row["user"]).or_default() += row[column].parse::<u64>().unwrap());
    sums.iter().map(|(user, sum)| format!("{user} {sum}")).collect()
}

/// Good for the columns before the first quoted comma.
fn rows(csv: &str) -> impl Iterator<Item = Row<'_>> {
    let header = csv.lines().next().unwrap_or_default();
    csv.lines().skip(1).map(move |line| header.split(',').zip(line.split(',')).collect())
}

fn word_after(text: &str, label: &str) -> Vec<String> {
    Vec::from_iter(
        text.split_once(label).and_then(|(_, rest)| rest.split([' ', '<']).next()).map(String::from),
    )
}

fn for_xdmod(job: &Job) -> bool {
    !["REQUEUED", "RESIZING", "RUNNING"].contains(&job.get("State"))
        && !["", "None assigned"].contains(&job.get("NodeList"))
}
