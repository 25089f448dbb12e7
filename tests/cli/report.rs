//! `sledger report`

use serde_json::json;
use sledger_record::{Bytes, Record, State};

use crate::{advise::run, support::*};

const MARKUP: &str = "</script></td><img src=x onerror=alert(1)>\"'<b>";

#[test]
#[ignore = "needs Chromium: scripts/test browser"]
fn the_page_works_in_chromium_at_desktop_and_phone_width() {
    let name = |day| {
        if day <= 10 {
            MARKUP
        } else if day == 11 {
            "once"
        } else {
            "twice"
        }
    };
    let mut records: Vec<Record> =
        (1..=13).flat_map(|day| run(day, name(day), State::Completed, HOUR, 2048)).collect();
    for record in &mut records {
        if let Record::Node(node) = record {
            let usage = &mut node.usage;
            (usage.read_ops, usage.write_ops, usage.read_bytes) =
                (Some(node.job.into()), Some(0), Some(Bytes(4096)));
        }
    }
    let sandbox = Sandbox::with(records);
    sandbox.stdout(&["report", "-o", "page.html", "--title", MARKUP]);
    let seen = json!({
        "tip": "0–10%: 0 jobs",
        "orders": [[MARKUP, "twice", "once"], ["once", "twice", MARKUP]],
        "overflow": 0, "requests": 0, "foreign_elements": 0, "console": [],
    });
    assert_eq!(
        python(include_str!("page.py"), &[sandbox.path("page.html").to_str().unwrap()]),
        json!([seen, seen])
    );
    let page = sandbox.read("page.html");
    // Thirteen hours on eight CPUs, of which one and a half were busy.
    for part in [
        "<dt>CPU hours</dt><dd>104</dd>",
        "<dt>CPU efficiency</dt><dd>19%</dd>",
        "I/O roofline of 13 points",
        "No job held a GPU.",
    ] {
        assert_contains(&page, part);
    }
}

#[test]
fn a_section_without_data_says_why() {
    let sandbox = Sandbox::new();
    sandbox.stdout(&["report", "--data", &sample("sacct-cases/trailing_delimiter.txt")]);
    let page = sandbox.read("report.html");
    for why in [
        "needs AllocCPUS",
        "Unknown for every job",
        "both a submit time and a start",
        "needs AllocTRES",
        "sacct keeps none",
        "often enough",
    ] {
        assert_contains(&page, why);
    }
    sandbox
        .run(&["report", "-u", "nobody", "-o", "none.html", "--data", &sample("manual/history.psv")])
        .failed_with(1, "no job matches");
}

#[test]
fn a_workflows_page_has_its_timeline() {
    let sandbox = Sandbox::new();
    sandbox.stdout(&["report", &sample("workflow/edge.log"), "--data", &sample("workflow/edge.sacct.psv")]);
    assert_contains(&sandbox.read("report.html"), "<h1>Snakemake: edge.log</h1>");
    assert_contains(&sandbox.read("report.html"), "data-tip=\"101: waited 00:03:10, ran 00:25:27\"");
}

#[test]
fn the_subtitle_has_the_period_and_the_filters_that_were_asked_for() {
    // It runs from 1 January to 20 March.
    let sandbox = Sandbox::with([job("7", "wren", HOUR, 79 * 24 * HOUR, "cpu=1")]);
    for (options, subtitle) in [
        ("--title T", "Jobs from 2024-01-01 to 2024-03-20."),
        ("-S 2024-02-01 -E 2024-03-01", "Jobs from 2024-02-01 to 2024-02-29."),
        ("-S 2024-02-01T14:30", "Jobs from 2024-02-01 14:30 to 2024-03-20."),
        (
            "--title T -u wren --name work,w* -j 7 -s CD --cluster lab",
            "Jobs of wren on lab named work or w* with id 7 in state COMPLETED from 2024-01-01 to 2024-03-20.",
        ),
    ] {
        sandbox.typed(&format!("report {options}")).succeeded();
        assert_contains(&sandbox.read("report.html"), &format!("<p>{subtitle} Made"));
    }
}

#[test]
fn the_page_advises_what_the_sbatch_lines_do() {
    let sandbox = Sandbox::with((1..=6).flat_map(|day| run(day, "align", State::Completed, HOUR, 6200)));
    sandbox.stdout(&["report"]);
    let (page, script) = (sandbox.read("report.html"), sandbox.stdout(&["advise"]));
    // A quarter more than 6200 MiB, rounded up to 128.
    assert_contains(&script, "--mem=7808M");
    for line in script.lines().filter(|line| line.starts_with("#SBATCH")) {
        assert_contains(&page, &format!(">{}<", line.split(['=', ' ']).nth(2).unwrap()));
    }
}

#[test]
fn whoever_leads_in_gpus_or_in_waste_or_has_no_hours_is_named() {
    let with = |id: i64, user: &str, hours: i64, allocated: &str, cpu_seconds: i64| {
        let job = job(&id.to_string(), user, id * HOUR, hours * HOUR, allocated);
        [Record::from(measured(&job, "batch", "n1", cpu_seconds.unsigned_abs(), 1)), job.into()]
    };
    let busy = (1..=20).flat_map(|id| with(id, &format!("busy{id}"), 10, "cpu=10", 100 * HOUR));
    let others = [with(21, "trainer", 1, "cpu=1,gres/gpu=8", HOUR), with(22, "sleeper", 5, "cpu=10", 0)];
    let sandbox = Sandbox::with(busy.chain(others.concat()));
    let mut cancelled = job("23", "busy1", 0, 0, "cpu=1");
    (cancelled.request.name, cancelled.outcome.start) = (Some("withdrawn".into()), None);
    cancelled.outcome.state = Some(State::Cancelled);
    let mut failed = job("24", "busy1", 0, 5, "cpu=1");
    (failed.outcome.state, failed.outcome.exit_code) = (Some(State::Failed), Some(3));
    sandbox.record([cancelled, failed]);
    sandbox.stdout(&["report"]);
    let page = sandbox.read("report.html");
    let section = |id: &str| {
        page.split(&format!("<section id=\"{id}\"")).nth(1).unwrap().split("</section>").next().unwrap()
    };
    for part in ["Users: 17 of 22", ">trainer<", ">sleeper<", ">withdrawn<"] {
        assert_contains(section("consumers"), part);
    }
    assert_contains(section("failures"), r#"<td class="job_id">24<"#);
    assert_contains(section("longest"), r#"<td class="job_id">1<"#);
    assert!(!page.contains("href=\"/"));
}

#[test]
fn a_workflows_page_marks_cancelled_jobs_and_counts_the_errors_of_its_log() {
    let mut cancelled = job("2", "wren", 60, 60, "cpu=1");
    cancelled.outcome.state = Some(State::Cancelled);
    let sandbox = Sandbox::with([job("1", "wren", 0, 60, "cpu=1"), cancelled]);
    let submitted = |id| {
        format!(
            "[Mon Jan  1 00:00:00 2024]\nrule step{id}:\n    jobid: {id}\n\nSubmitted job {id} with external jobid '{id}'.\n"
        )
    };
    sandbox.write("run.log", submitted(1) + &submitted(2) + "Error in rule step1:\n    jobid: 1\n\n");
    sandbox.stdout(&["report", "run.log"]);
    let page = sandbox.read("report.html");
    for part in [
        "1 failed, 1 cancelled",
        ">cancelled<",
        "<dt>Failed</dt><dd>50%</dd>",
        "The workflow reported an error for 1 job",
    ] {
        assert_contains(&page, part);
    }
    assert!(!page.contains("No job failed"));
}
