//! Finding and grouping jobs by what they are called.

use sledger_record::JobRecord;

use crate::{serve::Serving, support::*};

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
