//! `sledger import`: the wrong zone, dry runs, and what a failure leaves behind.

use std::{fs, ops::Range};

use crate::support::*;

const HEADER: &str = "JobID|User|State|Submit|Start|End|Elapsed\n";

/// Jobs that ran for ten minutes in this hour.
fn rows(ids: Range<u32>, hour: &str) -> String {
    ids.map(|id| format!("{id}|wren|COMPLETED|{hour}:00:00|{hour}:01:00|{hour}:11:00|00:10:00\n")).collect()
}

fn import(sandbox: &Sandbox, rows: &str, options: &str) -> Ran {
    sandbox.write("dump", [HEADER, rows].concat());
    sandbox.typed(format!("import dump {options}").trim())
}

#[test]
fn a_dump_in_another_zone_is_refused_before_anything_is_stored() {
    let sandbox = Sandbox::new();
    let dump = rows(9000..9003, "2024-01-10T09") + &rows(9003..9006, "2024-07-10T09");
    import(&sandbox, &dump, "--tz America/Chicago").succeeded();
    // Regina differs from Chicago only in summer.
    for options in ["", "--dry-run", "--tz Asia/Kathmandu", "--tz America/Regina"] {
        import(&sandbox, &dump, options).failed_with(1, "such as --tz America/Chicago");
    }
    let overlaps_at_its_end = rows(1..9000, "2023-05-01T09") + &rows(9000..9001, "2024-01-10T09");
    import(&sandbox, &overlaps_at_its_end, "").failed_with(1, "job 9000: 6:00 h later");
    assert_eq!(sandbox.rows(&["jobs"]).len(), 6);
    assert_contains(
        &import(&sandbox, &dump, "--tz America/Chicago").stdout,
        "0 added, 0 updated, 6 unchanged",
    );
    assert_contains(&import(&sandbox, &dump, "--allow-shifted").stdout, "6 added");
}

#[test]
fn pruned_runs_are_not_counted_again_in_another_zone() {
    let (sandbox, dump) = (Sandbox::new(), rows(9000..9003, "2024-01-10T09").replace("9002|", "9002_7|"));
    import(&sandbox, &dump, "--tz America/Chicago").succeeded();
    import(&sandbox, &dump, "--store wrong").succeeded();
    sandbox.typed("prune --before 2025-01-01 --yes").succeeded();
    import(&sandbox, &dump, "").failed_with(1, "has 3 jobs of this input, at other times");
    sandbox.typed("import wrong").failed_with(1, "at other times");
    sandbox.typed("prune --before 2025-01-01 --yes --store wrong").succeeded();
    sandbox.typed("import wrong").failed_with(1, "at other times");
    import(&sandbox, &dump, "--tz America/Chicago").succeeded();
    assert_eq!(sandbox.rows(&["usage"])[0]["jobs"], 3);
}

#[test]
fn reused_ids_requeues_and_scheduled_jobs_are_not_taken_for_a_shift() {
    let (at_nine, at_ten) = (rows(1..5, "2024-01-10T09"), rows(1..5, "2024-01-10T10"));
    for (stored, new) in [
        (at_nine.clone(), rows(1..5, "2025-01-10T10")),
        (at_nine.clone(), rows(1..5, "2024-01-11T09")),
        (at_nine.clone(), at_ten.replace("wren", "pike")),
        (at_nine.clone(), at_ten.replace(":11:00|00:10:00", ":12:00|00:11:00")),
        (at_nine.replace("COMPLETED", "REQUEUED"), at_ten.clone()),
        (at_nine.replace("COMPLETED", "REQUEUED"), at_ten.replace("COMPLETED", "REQUEUED")),
        (rows(1..5, "2024-01-10T08") + &at_nine, at_ten.clone()),
        (at_nine.clone(), at_nine.clone() + &at_ten),
        (at_nine.clone(), at_ten.clone() + &at_nine),
        (at_nine.clone(), rows(1..3, "2024-01-10T10") + &rows(1..3, "2024-01-10T11")),
    ] {
        let sandbox = Sandbox::new();
        import(&sandbox, &stored, "").succeeded();
        assert_contains(&import(&sandbox, &new, "").succeeded().stdout, "4 added");
    }
}

#[test]
fn a_dry_run_counts_as_the_import_does_and_changes_nothing() {
    let sandbox = Sandbox::new();
    let running = "3|wren|RUNNING|2024-01-10T09:00:00|2024-01-10T09:01:00|Unknown|00:02:00\n";
    let first = rows(1..3, "2024-01-10T09") + running;
    assert_contains(&import(&sandbox, &first, "--dry-run").succeeded().stdout, "3 added, 0 updated");
    assert!(!sandbox.path("store").exists());
    let ran = import(&sandbox, &first, "--quiet").succeeded();
    assert_eq!(ran.stdout + &ran.stderr, "");

    sandbox.record([job("99", "pike", 0, 10, "cpu=1")]);
    let content =
        || (fs::read(sandbox.path("store/ledger.db")).unwrap(), files_in(sandbox.path("store/inbox")));
    let (before, second) = (content(), rows(1..8, "2024-01-10T09"));
    let ran = import(&sandbox, &second, "--dry-run").succeeded();
    assert_contains(&ran.stdout, "4 added, 1 updated, 2 unchanged, 0 skipped");
    assert_contains(&ran.stderr, "inbox");
    sandbox.typed("import --dry-run --store other store").succeeded();
    assert!(content() == before);
    assert_eq!(import(&sandbox, &second, "").stdout, "4 added, 1 updated, 2 unchanged, 0 skipped\n");
}

#[test]
fn a_failed_first_import_says_why_and_leaves_no_store() {
    let sandbox = Sandbox::new();
    sandbox.typed("import --quiet missing.psv").failed_with(1, "missing.psv: cannot read it");
    import(&sandbox, "soon|wren\n", "--quiet").failed_with(1, "dump:2: skipped");
    sandbox.typed("import").failed_with(1, "sacct: it is not on the PATH");
    sandbox.program("sacct", "echo 'sacct: error: slurmdbd is away' >&2; exit 1");
    sandbox.typed("import --since 7d").failed_with(1, "slurmdbd is away");
    assert!(!sandbox.path("store").exists());
}

#[test]
fn an_import_from_sacct_warns_of_an_earlier_dump_in_the_wrong_zone() {
    let (sandbox, dump) = (Sandbox::new(), rows(1..3, "2024-01-10T09"));
    import(&sandbox, &dump, "--tz Asia/Tokyo").succeeded();
    sandbox.program("sacct", "cat dump");
    let ran = sandbox.typed("import -S 2024-01-10 -E 2024-01-11").succeeded();
    assert_contains(&ran.stderr, "(job 1: 9:00 h earlier). Those that had ended were not stored again");
    assert_eq!(sandbox.rows(&["jobs"]).len(), 2);
}

#[test]
fn the_hour_that_repeats_is_not_taken_for_a_shift() {
    let sandbox = Sandbox::new();
    import(&sandbox, &rows(1..5, "2024-10-27T01"), "").succeeded();
    import(&sandbox, &rows(1..5, "2024-10-27T02"), "--tz Europe/Berlin").succeeded();
}

#[test]
fn the_same_jobs_in_two_zones_are_refused_in_one_import_too() {
    let sandbox = Sandbox::new();
    let [utc, berlin] =
        ["T09", "T10"].map(|hour| HEADER.to_owned() + &rows(1..9000, &format!("2024-01-10{hour}")));
    sandbox.write("both", [&utc[..], &berlin].concat());
    sandbox.write("dumps/a", utc);
    sandbox.write("dumps/b", berlin);
    for command in [
        "import dumps/a dumps/b",
        "import dumps",
        "import --dry-run dumps",
        "usage --data dumps/a --data dumps/b",
    ] {
        sandbox.typed(command).failed_with(1, "job 1 is 1:00 h later in dumps/b");
        assert!(!sandbox.path("store").exists());
    }
    sandbox.typed("usage --data both").failed_with(1, "two dumps in both hold the same jobs");
    assert_contains(&sandbox.typed("import dumps/a dumps/a").succeeded().stdout, "8999 added");
    assert_contains(&sandbox.typed("import dumps --allow-shifted").succeeded().stdout, "8999 added");
}

#[test]
fn jobs_that_recur_across_two_dumps_are_not_taken_for_a_shift() {
    let sandbox = Sandbox::new();
    let at = |hours: &[u32]| -> String {
        (1..5)
            .flat_map(|id| hours.iter().map(move |hour| rows(id..id + 1, &format!("2024-01-10T{hour}"))))
            .collect()
    };
    sandbox.write("a", [HEADER, &at(&[10])].concat());
    sandbox.write("b", [HEADER, &at(&[11, 12])].concat());
    assert_contains(&sandbox.typed("import a b").succeeded().stdout, "12 added");
}
