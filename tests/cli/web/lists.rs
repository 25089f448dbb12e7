//! Searching, filtering, sorting and paging.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use sledger_record::{JobRecord, State};

use super::{Portal, caveats, found, headline, job_ids, link};
use crate::support::*;

/// Each page's ids, by way of the link with this text.
fn pages_from(portal: &Portal, first: &str, onward: &str) -> Vec<Vec<String>> {
    let pages =
        std::iter::successors(Some(portal.page(first)), |page| Some(portal.page(&link(page, onward)?)));
    pages.map(|page| job_ids(&page)).collect()
}

/// Jobs 1 to 130, of which the first 120 were submitted in one second, and between the two an array of 700 tasks.
fn jobs() -> Vec<JobRecord> {
    let single =
        |id: i64| job(&id.to_string(), "wren", if id <= 120 { 0 } else { id * 60 }, 1000 - id, "cpu=1");
    let task = |task: u32| {
        let mut job = job(&format!("500_{task}"), "wren", 30, 10, "cpu=2");
        job.id.raw = Some(500 + task);
        job.outcome.state = Some(if task < 3 { State::Failed } else { State::Completed });
        job.request.name = Some("sweep".into());
        job
    };
    (1..=130).map(single).chain((0..700).map(task)).collect()
}

#[test]
fn every_job_is_on_exactly_one_page_and_an_array_is_one_row() {
    let sandbox = Sandbox::with(jobs());
    let portal = Portal::start(&sandbox, &[]);
    let ids = |ids: std::ops::RangeInclusive<u32>| Vec::from_iter(ids.rev().map(|id| id.to_string()));
    let due = [ids(121..=130), vec!["500_*".into()], ids(1..=120)].concat();
    for first in ["/jobs", "/jobs?period=all"] {
        assert_eq!(pages_from(&portal, first, "Older ›"), Vec::from_iter(due.chunks(50)));
    }
    let first = portal.page("/jobs");
    assert_contains(&first, ">3 of 700 failed<");
    assert_eq!(headline(&first, "Jobs"), "830");
    // What is submitted meanwhile does not move the next page.
    sandbox.record([job("2000", "wren", 9000, 1, "cpu=1")]);
    assert_eq!(job_ids(&portal.page(&link(&first, "Older ›").unwrap())), due[50..100]);

    let array = portal.page(&link(&first, "500_*").unwrap());
    assert_eq!(job_ids(&portal.page(&link(&array, "Failed: 3").unwrap())), ["500_2", "500_1", "500_0"]);
    assert_eq!(pages_from(&portal, "/jobs?jobs=500", "Older ›").concat().len(), 700);
}

#[test]
fn jobs_that_have_had_one_id_are_kept_apart() {
    let task = |id: &str, raw: u32, user: &str, day: i64| {
        let mut job = job(id, user, day * 24 * HOUR, 60, "cpu=1");
        job.id.raw = Some(raw);
        job
    };
    let arrays = [("9_0", 9, 0), ("9_1", 10, 0), ("9_0", 9, 400), ("9_1", 10, 400), ("9_2", 11, 400)];
    let sandbox = Sandbox::with(arrays.map(|(id, raw, day)| task(id, raw, "wren", day)));
    sandbox.record([task("20", 20, "wren", 1), task("20", 20, "lark", 401)]);
    let portal = Portal::start(&sandbox, &[]);
    let list = portal.page("/jobs?period=all");
    assert_eq!(job_ids(&list), ["20", "9_*", "20", "9_*"]);
    let pages = Vec::from_iter(
        found(&list, r#"<td class="job_id"><a href="([^"]*)"#).iter().map(|url| portal.page(url)),
    );
    assert_eq!([&pages[1], &pages[3]].map(|page| headline(page, "Runs")), ["3", "2"]);
    assert_eq!([&pages[0], &pages[2]].map(|page| found(page, ">User (\\w+)<").concat()), ["lark", "wren"]);
    assert_eq!(job_ids(&pages[0]), ["20", "20"]);
}

#[test]
fn lists_are_sorted_by_figures_and_by_texts_and_searched() {
    let sandbox = Sandbox::with(jobs());
    let portal = Portal::start(&sandbox, &[]);
    let longest = link(&portal.page("/jobs?name=work"), "Elapsed").unwrap();
    assert_eq!(
        pages_from(&portal, &longest, "Next ›").concat(),
        Vec::from_iter((1..=130).map(|id| id.to_string()))
    );
    let shortest = link(&portal.page(&longest), "Elapsed").unwrap();
    assert_eq!(job_ids(&portal.page(&shortest))[..2], ["130", "129"]);
    assert_eq!(job_ids(&portal.page("/jobs?sort=name"))[0], "500_0");
    assert_eq!(job_ids(&portal.page("/jobs?sort=-name"))[0], "1");

    let search = |typed: &str| {
        portal.page(&found(&portal.get(&format!("/search?q={typed}")).head, "location: (.*)\r")[0])
    };
    assert_eq!(job_ids(&search("wee")), ["500_*"]);
    assert_contains(&search("500_7"), "<h1>Job 500_7 · sweep");
    assert_contains(&search("nothing"), "No job matches");
}

#[test]
fn a_wrong_filter_gets_a_message_beside_its_field() {
    let sandbox = Sandbox::with([job("1", "wren", 0, 60, "cpu=1")]);
    let portal = Portal::start(&sandbox, &[]);
    for (query, field, message) in [
        ("state=DONE", "state", "\"DONE\" is not a valid job state"),
        ("since=soon", "since", "\"soon\" is not a valid time"),
        ("since=2024-02&until=2024-01", "since", "From is later than To"),
        ("jobs=x", "jobs", "not a valid job id"),
        ("nodelist=n[1-", "nodelist", "expected hosts as Slurm lists them"),
        ("where=cpus+%3E+%3Cb%3E", "where", "cpus > <b>\n         ^"),
    ] {
        for page in ["", "jobs", "accounts", "cluster"] {
            let answer = portal.get(&format!("/{page}?partition=kept&{query}"));
            assert_eq!(answer.status, 400, "{page} {query}");
            assert_eq!(found(&answer.body, r#"class="error" id="(\w+)-error""#), [field]);
            assert_contains(&found(&answer.body, r#"class="error"[^>]*>([^<]*)"#)[0], message);
            assert_contains(&answer.body, r#"name="partition" value="kept""#);
        }
    }
}

#[test]
fn a_dump_and_a_missing_store_have_pages_too() {
    let sandbox = Sandbox::new();
    let portal = Portal::start(&sandbox, &["--data", &sample("workflow/edge.sacct.psv")]);
    let run = portal.page(&format!("/workflows?log={}", sample("workflow/edge.log")));
    assert_contains(&run, "<h1>Snakemake: edge.log");
    assert!(job_ids(&run).contains(&"101".into()));
    assert_contains(&portal.page("/jobs/101"), "edge.sacct.psv</pre>");

    let portal = Portal::start(&sandbox, &["--store", "missing"]);
    assert_contains(&portal.get("/").body, "Cannot open the store missing");
    assert_eq!(portal.get("/csv/jobs.csv").status, 503);
}

#[test]
fn jobs_that_outlast_the_period_have_their_hours_and_all_their_pages() {
    let sandbox = Sandbox::with((1..=60).map(|id| job(&id.to_string(), "wren", 0, 72 * HOUR + id, "cpu=1")));
    let portal = Portal::start(&sandbox, &[]);
    let day = "user=wren&since=2024-01-02&until=2024-01-03";
    for page in ["", "jobs", "accounts"] {
        assert_eq!(headline(&portal.page(&format!("/{page}?{day}")), "CPU hours"), "1,440");
    }
    let pages = pages_from(&portal, &format!("/jobs?{day}&sort=elapsed_s"), "Next ›");
    assert_eq!(pages.concat(), Vec::from_iter((1..=60).map(|id| id.to_string())));
}

#[test]
fn an_address_as_people_type_it_is_followed_or_gets_a_remark() {
    let sandbox = Sandbox::with(jobs());
    let portal = Portal::start(&sandbox, &[]);
    assert_eq!(headline(&portal.page("/jobs?me=0"), "Jobs"), "830");
    for (path, unknown) in
        [("/jobs?usr=pike", "usr"), ("/accounts?rule=a", "rule"), ("/jobs/500_1?user=pike", "user")]
    {
        let said = format!("\"{unknown}\" in the address means nothing to this page, and was left out.");
        assert_eq!(caveats(&portal.page(path)).last(), Some(&said));
    }
    let refused = portal.get("/csv/usage.csv?by=user&output=/dev/null");
    assert_eq!((refused.status, refused.body.trim()), (400, "Unexpected argument '--output' found."));
    assert_eq!(headline(&portal.page("/jobs/500_*"), "Runs"), "700");
}

#[test]
fn a_long_file_that_would_lack_a_damaged_run_breaks_off() {
    let sandbox = Sandbox::with((1..=1500).map(|id| job(&id.to_string(), "wren", id, 60, "cpu=1")));
    let portal = Portal::start(&sandbox, &[]);
    let has_last_chunk = || {
        let (mut stream, mut answer) = (TcpStream::connect(portal.address()).unwrap(), Vec::new());
        write!(stream, "GET /csv/jobs.csv HTTP/1.1\r\nConnection: close\r\n{}\r\n", portal.credentials())
            .unwrap();
        stream.read_to_end(&mut answer).is_ok() && answer.ends_with(b"\r\n0\r\n\r\n")
    };
    assert!(has_last_chunk());
    let database = rusqlite::Connection::open(sandbox.path("store/ledger.db")).unwrap();
    database.execute("UPDATE runs SET records = x'00' WHERE lead = 1", []).unwrap();
    assert!(!has_last_chunk());
}

#[test]
fn a_task_that_was_requeued_and_completed_is_no_failure_of_its_array() {
    let task = |(index, start, attempt, state): (u32, i64, u32, State)| {
        let mut task = job(&format!("9_{index}"), "wren", start, 60, "cpu=1");
        (task.id.raw, task.outcome.state, task.request.restarts) =
            (Some(9 + index), Some(state), Some(attempt));
        task
    };
    let runs = [
        (0, 0, 0, State::Completed),
        (1, 0, 0, State::NodeFail),
        (2, 0, 0, State::Failed),
        (1, HOUR, 1, State::Completed),
    ];
    let sandbox = Sandbox::with(runs.map(task));
    let portal = Portal::start(&sandbox, &[]);
    assert_contains(&portal.page("/jobs"), "1 of 3 failed");
    let page = portal.page("/jobs/9");
    assert_eq!(job_ids(super::tables::section(&page, "failed")), ["9_2"]);
    assert_contains(&page, "sbatch --array=2 ");
}

#[test]
fn the_search_takes_any_letter_case_a_rule_and_a_number_as_an_id_or_a_name() {
    let named = |(id, name): (&str, &str)| {
        let mut job = job(id, "wren", 0, 60, "cpu=1");
        (job.request.name, job.request.comment) = (Some(name.into()), Some("rule_align".into()));
        job
    };
    let jobs = [
        ("240", "Genome_Assembly_Zebrafish"),
        ("7", "sim_240"),
        ("8", "sim_555"),
        ("9", super::site::RUN_ID),
    ];
    let sandbox = Sandbox::with(jobs.map(named));
    let portal = Portal::start(&sandbox, &[]);
    let search = |typed: &str| {
        portal.page(&found(&portal.get(&format!("/search?q={typed}")).head, r"location: (\S+)")[0])
    };
    assert_eq!(["zebrafish", "555", "ALIGN"].map(|typed| job_ids(&search(typed))), [["240"], ["8"], ["9"]]);
    assert_contains(&search("ALIGN"), r#"<td class="name">align<"#);
    assert_contains(&search("9"), "<h1>Job 9 · align");
    let by_id = search("240");
    assert_contains(&by_id, "<h1>Job 240");
    assert_eq!(job_ids(&portal.page(&link(&by_id, "Jobs with 240 in their names").unwrap())), ["240", "7"]);
}

#[test]
fn a_job_counts_in_its_last_attempt_in_links_on_the_first_page_and_on_its_own() {
    let task = |(index, start, attempt, state): (u32, i64, u32, State)| {
        let mut task = job(&format!("9_{index}"), "wren", start, 60, "cpu=1");
        (task.id.raw, task.outcome.state, task.request.restarts) =
            (Some(9 + index), Some(state), Some(attempt));
        (task.request.stdout_path, task.request.stderr_path) = (Some("/out".into()), Some("/errors".into()));
        task
    };
    let runs = [
        (0, 0, 0, State::NodeFail),
        (1, 0, 0, State::Failed),
        (2, 0, 0, State::Failed),
        (3, 0, 0, State::Failed),
        (4, 0, 0, State::NodeFail),
        (1, HOUR, 1, State::Completed),
        (3, HOUR, 1, State::Failed),
        (4, HOUR, 1, State::Completed),
    ];
    let sandbox = Sandbox::with(runs.map(task));
    let portal = Portal::start(&sandbox, &[]);
    let array = portal.page("/jobs/9");
    assert_eq!(headline(&array, "Failed runs"), "6");
    for (text, tasks) in [("Failed: 2", "9_2 9_3"), ("Completed: 2", "9_1 9_4"), ("Other: 1", "9_0")] {
        let mut listed = job_ids(&portal.page(&link(&array, text).unwrap()));
        listed.sort();
        assert_eq!(listed.join(" "), tasks);
    }
    let mut failed = job_ids(super::tables::section(&portal.page("/?user=wren&period=all"), "failed"));
    failed.sort();
    assert_eq!(failed, ["9_0", "9_2", "9_3"]);

    let earlier = portal.page(&format!("/jobs/9_1?run={}", NEW_YEAR - 60));
    assert_contains(
        &earlier,
        "Slurm ran this job again. It completed in 00:01:00. This page is of an earlier",
    );
    assert_contains(
        &portal.page(&link(&earlier, "Its last attempt").unwrap()),
        ">It completed in 00:01:00.<",
    );
    let (first, files) = super::tables::sections(&earlier)[0];
    assert!(first == "files" && files.contains("/errors"), "{earlier}");
    assert!(sandbox.stdout(&["job", "9_1"]).starts_with("Job 9_1 (id 10, attempt 1)"));
}
