//! Slurm's later word on a finished job wins, in whatever order the words arrive.

use std::{
    fs::File,
    time::{Duration, UNIX_EPOCH},
};

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::*;

const HEADER: &str = "JobID|Cluster|User|UID|Account|State|Submit|Start|End|ElapsedRaw|AllocTRES";
/// As `job("7", "wren", HOUR, 2 * HOUR, "cpu=4")`.
const FIRST: &str =
    "7|lab|wren|64001|lab04|COMPLETED|2024-01-01T00:59:00|2024-01-01T01:00:00|2024-01-01T03:00:00|7200|cpu=4";

/// Writes a dump that was made on this day of 2024, and gives its name.
fn dump(sandbox: &Sandbox, day: u64, header: &str, row: &str) -> String {
    let name = format!("day-{day}.psv");
    let file = File::options().write(true).open(sandbox.write(&name, format!("{header}\n{row}\n"))).unwrap();
    file.set_modified(UNIX_EPOCH + Duration::from_secs(NEW_YEAR as u64 + day * 86_400)).unwrap();
    name
}

fn import(sandbox: &Sandbox, day: u64, row: &str) -> Ran {
    sandbox.run(&["import", &dump(sandbox, day, HEADER, row)]).succeeded()
}

fn stored(sandbox: &Sandbox) -> Value {
    pick(&sandbox.rows(&["jobs"]), "user,account,state,elapsed_s,cpus")
}

fn recorded_by_the_plugin() -> Sandbox {
    let mut run = job("7", "wren", HOUR, 2 * HOUR, "cpu=4");
    (run.association.uid, run.association.account) = (Some(64_001), Some("lab04".into()));
    Sandbox::with([sledger_record::Record::from(measured(&run, "batch", "n1", 600, 10)), run.into()])
}

#[test]
fn a_later_dump_corrects_an_earlier_one_and_says_so() {
    for (from, to, said, expected) in [
        ("lab04", "lab03", "account lab04 -> lab03", json!(["wren", "lab03", "COMPLETED", 7200, 4])),
        ("lab04", "lab05", "account lab04 -> lab05", json!(["wren", "lab05", "COMPLETED", 7200, 4])),
        (
            "03:00:00|7200",
            "02:00:00|3600",
            "elapsed 02:00:00 -> 01:00:00",
            json!(["wren", "lab04", "COMPLETED", 3600, 4]),
        ),
        (
            "03:00:00|7200",
            "01:00:00|0",
            "elapsed 02:00:00 -> 00:00:00",
            json!(["wren", "lab04", "COMPLETED", 0, 4]),
        ),
        (
            "COMPLETED",
            "NODE_FAIL",
            "state COMPLETED -> NODE_FAIL",
            json!(["wren", "lab04", "NODE_FAIL", 7200, 4]),
        ),
        ("cpu=4", "cpu=2", "CPUs 4 -> 2", json!(["wren", "lab04", "COMPLETED", 7200, 2])),
        ("wren", "pike", "user wren -> pike", json!(["pike", "lab04", "COMPLETED", 7200, 4])),
    ] {
        let (in_order, reversed, corrected) = (Sandbox::new(), Sandbox::new(), FIRST.replace(from, to));
        import(&in_order, 10, FIRST);
        let ran = import(&in_order, 20, &corrected);
        assert_contains(&ran.stdout, "0 added, 1 updated");
        assert_contains(&ran.stderr, &format!("job 7: {said}"));
        assert_contains(&in_order.stdout(&["job", "7"]), &format!("Corrected  {said}"));

        let merged = in_order.typed("import store --store merged").succeeded().stderr;
        assert!(!merged.contains("left as stored"), "{merged}");

        import(&reversed, 20, &corrected);
        let ran = import(&reversed, 10, FIRST);
        assert_contains(&ran.stderr, "1 run left as stored");
        assert_eq!([stored(&in_order), stored(&reversed)], [json!([expected]), json!([expected])]);
    }
}

#[test]
fn a_user_who_was_renamed_has_each_job_once_without_a_uid_too() {
    let sandbox = Sandbox::new();
    import(&sandbox, 10, &FIRST.replace("64001", ""));
    import(&sandbox, 20, &FIRST.replace("wren|64001", "pike|"));
    assert_eq!(stored(&sandbox), json!([["pike", "lab04", "COMPLETED", 7200, 4]]));
}

#[test]
fn a_correction_reaches_what_the_plugin_recorded_and_keeps_its_measurements() {
    let sandbox = recorded_by_the_plugin();
    import(
        &sandbox,
        10,
        &FIRST.replace("lab04", "lab03").replace("wren", "pike").replace("03:00:00|7200", "02:30:00|5400"),
    );
    assert_eq!(stored(&sandbox), json!([["pike", "lab03", "COMPLETED", 5400, 4]]));
    assert_eq!(
        pick(&sandbox.rows(&["usage", "--by", "account"]), "account,cpu_hours"),
        json!([["lab03", 6]])
    );
    assert_eq!(sandbox.rows(&["jobs"])[0]["cpu_used_s"], 600);
    // Slurm takes it back.
    import(&sandbox, 20, FIRST);
    sandbox.stdout(&["rebuild"]);
    assert_eq!(stored(&sandbox), json!([["wren", "lab04", "COMPLETED", 7200, 4]]));
}

#[test]
fn what_slurmdbd_makes_up_or_cuts_short_corrects_nothing() {
    for row in [
        // `sacctmgr show runawayjobs`, and a controller that has lost its state.
        FIRST.replace("03:00:00|7200", "01:00:00|0"),
        FIRST.replace("COMPLETED", "CANCELLED").replace("03:00:00|7200", "09:00:00|28800"),
        // `sacct --truncate`, from 02:00.
        FIRST.replace("T01:00:00", "T02:00:00").replace("7200", "3600"),
        // A dump from while it ran, which was copied later.
        FIRST
            .replace("COMPLETED", "RUNNING")
            .replace("2024-01-01T03:00:00|7200", "Unknown|60")
            .replace("lab04", "lab09"),
        // Without an association, sacct names whoever has the uid today.
        FIRST.replace("wren|64001|lab04", "pike|64001|"),
        FIRST.replace("wren", "WREN").replace("lab04", "LAB04"),
    ] {
        let sandbox = recorded_by_the_plugin();
        assert!(!import(&sandbox, 10, &row).stderr.contains("corrected"), "{row}");
        assert_eq!(stored(&sandbox), json!([["wren", "lab04", "COMPLETED", 7200, 4]]), "{row}");
    }
    let (sandbox, header) = (Sandbox::new(), format!("{HEADER}|AssocID"));
    for (day, user) in [(10, "wren"), (20, "pike")] {
        sandbox.stdout(&["import", &dump(&sandbox, day, &header, &(FIRST.replace("wren", user) + "|0"))]);
    }
    assert_eq!(stored(&sandbox)[0][0], "wren");
}

#[test]
fn the_pieces_of_truncated_dumps_make_up_the_run() {
    let piece = |start: &str, end: &str, hours: i64| {
        format!(
            "7|lab|wren|64001|lab04|COMPLETED|2024-01-01T00:59:00|2024-{start}|2024-{end}|{}|cpu=4",
            hours * HOUR
        )
    };
    let pieces = [
        piece("01-31T22:00:00", "02-01T00:00:00", 2),
        piece("02-01T00:00:00", "03-01T00:00:00", 29 * 24),
        piece("03-01T00:00:00", "03-01T05:00:00", 5),
    ];
    let whole = piece("01-31T22:00:00", "03-01T05:00:00", 29 * 24 + 7);
    for rows in
        [pieces.each_ref().to_vec(), vec![&pieces[2], &pieces[0], &pieces[1]], vec![&whole, &pieces[0]]]
    {
        let sandbox = Sandbox::new();
        (100..).zip(rows).for_each(|(day, row)| drop(import(&sandbox, day, row)));
        assert_eq!(stored(&sandbox)[0][3], (29 * 24 + 7) * HOUR);
    }
}

#[test]
fn a_copy_of_an_old_dump_does_not_undo_what_sacct_has_corrected() {
    let corrected = FIRST.replace("lab04", "lab03").replace("03:00:00|7200", "02:00:00|3600");
    let of_dump = Sandbox::new();
    import(&of_dump, 10, FIRST);
    for sandbox in [of_dump, recorded_by_the_plugin()] {
        sandbox.program("sacct", &format!("cat {}", dump(&sandbox, 20, HEADER, &corrected)));
        sandbox.stdout(&["import", "-S", "2024-01-01", "-E", "2024-01-02"]);
        sandbox.write("copy", format!("{HEADER}\n{FIRST}\n"));
        assert_contains(&sandbox.typed("import copy").succeeded().stderr, "1 run left as stored");
        assert_eq!(stored(&sandbox), json!([["wren", "lab03", "COMPLETED", 3600, 4]]));
        // What is new in a dump is still taken for a correction.
        sandbox.write("new", format!("{HEADER}\n{}\n", corrected.replace("lab03", "lab09")));
        sandbox.stdout(&["import", "new"]);
        assert_eq!(stored(&sandbox)[0][1], "lab09");
    }
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn the_latest_word_wins_in_any_order(
        words in prop::collection::vec((3..6, 1..4_i64), 4),
        order in Just(vec![0, 1, 2, 3, 0, 2]).prop_shuffle(),
        has_plugin: bool,
    ) {
        let sandbox = if has_plugin { recorded_by_the_plugin() } else { Sandbox::new() };
        for place in order {
            let (lab, hours) = words[place];
            let ending = format!("0{}:00:00|{}", 1 + hours, hours * HOUR);
            import(&sandbox, 10 + place as u64, &FIRST.replace("lab04", &format!("lab0{lab}")).replace("03:00:00|7200", &ending));
        }
        let (lab, hours) = words[3];
        prop_assert_eq!(stored(&sandbox), json!([["wren", format!("lab0{lab}"), "COMPLETED", hours * HOUR, 4]]));
    }
}
