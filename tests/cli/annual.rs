//! `sledger report` for a year. `scripts/bench annual` compares a large one with DuckDB.

use sledger_record::{JobRecord, ProgramRecord, Timestamp};

use crate::support::*;

/// On a day counted from the beginning of 2024, for ten hours.
fn waiting(id: u32, user: &str, day: i64, cpus: u32, hours_waited: i64) -> JobRecord {
    let mut job = job(&id.to_string(), user, day * 24 * HOUR, 10 * HOUR, &format!("cpu={cpus}"));
    job.submit = Some(Timestamp(NEW_YEAR + (day * 24 - hours_waited) * HOUR));
    job.association.account = Some(if user == "wren" { "cs" } else { "bio" }.into());
    job
}

/// The rows of a section's tables, with a bar between their cells.
pub fn rows(page: &str, section: &str) -> Vec<String> {
    let section =
        page.split(&format!("<section id=\"{section}\"")).nth(1).unwrap().split("</section>").next().unwrap();
    let text = |cell: &str| cell.split(['>', '<']).nth(1).unwrap().to_owned();
    section.split("<tr>").map(|row| Vec::from_iter(row.split("<td").skip(1).map(text)).join("|")).collect()
}

#[test]
fn a_year_stands_beside_the_one_before() {
    let sandbox = Sandbox::with([
        waiting(1, "wren", -300, 4, 1),
        waiting(2, "finch", -290, 4, 3),
        waiting(3, "wren", 70, 4, 2),
        waiting(4, "pike", 71, 16, 10),
        waiting(5, "lark", 100, 1, 4),
        waiting(6, "lark", 400, 1, 4),
    ]);
    let mut step = measured(&waiting(4, "pike", 71, 16, 10), "batch", "n1", 80 * 3600, 1);
    let cpu = step.usage.cpu.unwrap();
    step.programs = Some(vec![ProgramRecord { name: "gmx_mpi".into(), cpu, ..ProgramRecord::default() }]);
    sandbox.record([step]);
    sandbox.write("sledger.toml", "[[billing.rates]]\nfrom = 2020-01-01\ncpu_hour = 0.5");
    sandbox.typed("report -S 2024-01 -E 2025-01").succeeded();
    let page = sandbox.read("report.html");
    for (section, row) in [
        ("growth", "Jobs|3|2|+50%"),
        ("growth", "Users|3|2|+50%"),
        ("growth", "New users|2|2|+0%"),
        ("growth", "CPU hours|210|80.0|+163%"),
        ("growth", "Cost|105.00|40.00|+163%"),
        ("growth", "Median wait|04:00:00|02:00:00|+100%"),
        ("growth", "2024-02|0|0|0|-|0|-"),
        ("growth", "2024-03|2|1|2|2|200|80.0"),
        ("software", "gmx_mpi|160|1|1|50%"),
        ("sizes", "9 to 16|1|160|50%|10:00:00|10:00:00"),
        ("waited", "bio|14.0|07:00:00|09:24:00|2|170"),
        ("waited", "pike|10.0|10:00:00|10:00:00|1|160"),
    ] {
        assert!(rows(&page, section).contains(&row.into()), "{row} is not in {:#?}", rows(&page, section));
    }
    for part in [
        "2024-01-01 to 2024-12-31, beside 2023-01-01 to 2023-12-31",
        "no job before 2023-03",
        "known for 76% of the CPU hours",
        "Tuesday: 160 CPU hours",
    ] {
        assert_contains(&page, part);
    }

    sandbox.typed("report -S 2022-07 -E 2023-07").succeeded();
    assert_contains(&sandbox.read("report.html"), "No job of the year before is recorded.");
    sandbox.typed("report -S 2024-01 -E 2024-12").succeeded();
    assert!(!sandbox.read("report.html").contains("id=\"growth\""));
}
