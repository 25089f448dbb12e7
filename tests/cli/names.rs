//! Finding and grouping jobs by what they are called.

use serde_json::json;
use sledger_record::JobRecord;

use crate::{running::running, serve::Serving, support::*};

fn named(id: &str, name: &str) -> JobRecord {
    let mut job = job(id, "wren", HOUR, HOUR, "cpu=2");
    job.request.name = Some(name.into());
    job
}

fn ids(sandbox: &Sandbox, options: &[&str]) -> String {
    let rows = sandbox.rows(&[&["jobs"], options].concat());
    Vec::from_iter(rows.iter().map(|row| row["job_id"].as_str().unwrap())).join(" ")
}

#[test]
fn a_search_finds_a_part_of_a_name_or_an_id() {
    let mut task = named("400_1", "fit");
    task.id.raw = Some(401);
    let sandbox = Sandbox::with([
        named("7", "Genome_Assembly_Zebrafish"),
        named("8", "sim_240"),
        named("9", "Ärger, [a.b]"),
        named("240", "fit"),
        named("400_[2-9]", "fit"),
        task,
        named("2400", "fit"),
    ]);
    // From the runs' rows, and then from a chunk.
    for change in ["usage", "rebuild"] {
        sandbox.stdout(&[change]);
        for (text, found) in [
            ("zebrafish", "7"),
            (" ASSEMBLY ", "7"),
            ("assembly*f?sh", "7"),
            ("zebra*genome", ""),
            ("äRGER, [a.", "9"),
            ("s.m", ""),
            ("240", "8 240"),
            ("400", "400_[2-9] 400_1"),
            ("401", "400_1"),
            ("400_1", "400_1"),
            ("400_5", "400_[2-9]"),
            ("400_10", ""),
        ] {
            assert_eq!(ids(&sandbox, &["--search", text]), found, "{text}");
        }
    }
    let _serving = Serving::start(&sandbox);
    assert_eq!(ids(&sandbox, &["--search", "240", "--name", "fit", "--server", "./socket"]), "240");
    assert_eq!(sandbox.rows(&["usage", "--search", "240"])[0]["cpu_hours"], 4);
}

const UUID: &str = "5c1b0e5e-7d1a-4f0b-9a53-2f4f6c1d8e90";

fn of_rule(mut job: JobRecord, comment: &str) -> JobRecord {
    (job.request.name, job.request.comment) = (Some(UUID.into()), Some(comment.into()));
    job
}

#[test]
fn snakemake_jobs_are_found_and_grouped_by_their_rule() {
    let aligns =
        (1..=6).map(|id| of_rule(named(&id.to_string(), ""), &format!("rule_align_wildcards_s{id}")));
    let mut others = [of_rule(named("7", ""), "rule_sort_bam"), named("8", UUID), named("9", "by_hand")];
    others[2].request.comment = Some("rule_of_thumb".into());
    let sandbox = Sandbox::with(aligns.chain(others));
    for change in ["usage", "rebuild"] {
        sandbox.stdout(&[change]);
        let of = |command: &str, fields| pick(&sandbox.rows(&Vec::from_iter(command.split(' '))), fields);
        assert_eq!(
            of("jobs -j 1,7,8,9 -o name,rule", "name,rule"),
            json!([[UUID, "align"], [UUID, "sort_bam"], [UUID, null], ["by_hand", null]])
        );
        assert_eq!(
            of("usage --by rule --sort -jobs", "rule,cpu_hours"),
            json!([["align", 12], [null, 4], ["sort_bam", 2]])
        );
        for command in ["usage --by name --sort name", "waste --by name --sort name"] {
            let due = json!([[UUID, 1], ["align", 6], ["by_hand", 1], ["sort_bam", 1]]);
            assert_eq!(of(command, "name,jobs"), due);
        }
        let mut groups = of("stats", "name").as_array().unwrap().clone();
        groups.dedup();
        assert_eq!(json!(groups), json!([[UUID], ["align"], ["by_hand"], ["sort_bam"]]));
        assert_eq!(of("advise --name align", "name,runs"), json!([["align", 6]]));
        assert_eq!(ids(&sandbox, &["--name", "sort*,of_thumb"]), "7");
        assert_eq!(ids(&sandbox, &["--search", "BAM"]), "7");
        assert_eq!(ids(&sandbox, &["--where", "rule != 'align'"]), "7");
        assert_eq!(ids(&sandbox, &["--name", UUID]), "1 2 3 4 5 6 7 8");
        assert_eq!(of(&format!("snakemake --run {UUID}"), "name"), json!(vec![[UUID]; 8]));
    }
}

#[test]
fn people_see_the_rule_and_programs_slurms_name() {
    let jobs = [named("7_1", ""), running("8", "cpu=1")];
    let sandbox = Sandbox::with(jobs.map(|job| of_rule(job, "rule_align_wildcards_s1")));
    for command in ["jobs", "jobs --arrays", "top --once"] {
        let table = sandbox.typed(command).succeeded().stdout;
        assert!(table.contains(" align ") && !table.contains(UUID), "{table}");
        assert_contains(&sandbox.typed(&format!("{command} --format csv")).stdout, UUID);
    }
    let page = sandbox.stdout(&["job", "7_1"]);
    assert_contains(&page, "Job 7_1  align\n");
    assert_contains(&page, &format!("Workflow   {UUID}\n"));
}
