//! Entries, closed statements and the month's end. A CPU hour costs 0.10, and 0.30 for the account acme.

mod mixed;
mod month_end;

use std::{fs, process::Stdio, thread, time::Duration};

use rusqlite::Connection;
use serde_json::{Value, json};
use sledger_record::{JobRecord, State};

use crate::{
    books::placed,
    serve::Serving,
    support::*,
    web::{Portal, headline},
};

const DAY: i64 = 24 * HOUR;

const PRICES: &str = "timezone = 'UTC'
[billing]
currency = 'EUR'
[[billing.rates]]
from = 2024-01-01
cpu_hour = 0.10
[[billing.rates]]
from = 2024-01-01
account = 'acme'
cpu_hour = 0.30
[accounts.acme]
reference = 'Order 7'
";

/// It holds 10 CPUs, and so costs 1.00 an hour.
fn ran(id: &str, user: &str, account: &str, start: i64, hours: i64) -> JobRecord {
    placed(job(id, user, start, hours * HOUR, "cpu=10"), account, "batch")
}

/// vision owes 10 + 4 + 2 for January, and 6 + 5 for February. acme owes 3 for January.
fn site() -> Sandbox {
    let sandbox = Sandbox::with([
        ran("1", "wren", "vision", 2 * DAY, 10),
        ran("2", "pike", "vision", 3 * DAY, 4),
        ran("3", "wren", "vision", 31 * DAY - 2 * HOUR, 8),
        ran("4", "pike", "vision", 40 * DAY, 5),
        ran("5", "lark", "acme", 4 * DAY, 1),
    ]);
    sandbox.write("sledger.toml", PRICES);
    sandbox
}

impl Sandbox {
    #[track_caller]
    fn books(&self, line: &str) -> String {
        self.typed(&format!("books {line}")).succeeded().stdout
    }

    #[track_caller]
    fn stated(&self, line: &str, fields: &str) -> Value {
        pick(&self.rows(&Vec::from_iter(["statement"].into_iter().chain(line.split(' ')))), fields)
    }

    /// Every form of January's statements.
    fn january(&self) -> String {
        let forms = [
            "--all",
            "--all --itemize",
            "-A vision --format csv",
            "--under root --by rate --format json",
            "--all --by account --format csv",
        ];
        let said = |form| {
            let ran = self.typed(&format!("statement --month 2024-01 {form}")).succeeded();
            ran.stdout + &ran.stderr
        };
        forms.map(said).concat()
    }
}

#[test]
fn entries_count_in_statements_budgets_and_the_portal_until_they_are_undone() {
    let sandbox = site();
    sandbox.write("sledger.toml", format!("{PRICES}budget = 50\n[accounts.vision]\nbudget = 100"));
    assert_eq!(
        sandbox.books("refund 3 --reason outage"),
        "Entry 1: job 3 is refunded, and 8.00 EUR come off the bill of vision for 2024-01 and 2024-02\n"
    );
    assert_contains(
        &sandbox.books("move 2 --to ACME --reason mistake"),
        "acme, which pays 12.00 EUR, and 4.00",
    );
    sandbox.typed("books credit vision 1.000 --reason x").failed_with(2, "between thousands");
    sandbox.books("credit vision 1.50 --month 2024-01 --reason goodwill");
    sandbox.books("deposit vision 20 --reason grant");
    assert_eq!(
        sandbox.stated("--all --month 2024-01", "account,user,kind,job_id,cause,cost"),
        json!([
            ["acme", "lark", "use", null, null, 3.0],
            ["acme", "pike", "adjustment", "2", "Moved from vision, 40.00 CPU hours: mistake", 12.0],
            ["vision", "pike", "use", null, null, 4.0],
            ["vision", "wren", "use", null, null, 12.0],
            ["vision", "wren", "refund", "3", "outage", -2.0],
            ["vision", "pike", "adjustment", "2", "Moved to acme: mistake", -4.0],
            ["vision", null, "credit", null, "goodwill", -1.5]
        ])
    );
    for form in ["--by user", "--by account", "--by rate", "--itemize"] {
        let costs = sandbox.stated(&format!("-A vision --month 2024-01 {form}"), "cost");
        assert_eq!(
            costs.as_array().unwrap().iter().map(|row| row[0].as_f64().unwrap()).sum::<f64>(),
            8.5,
            "{form}"
        );
    }
    let budgets = || pick(&sandbox.rows(&["accounts", "--budgets"]), "account,budget,budget_used");
    assert_eq!(budgets(), json!([["acme", 50.0, 15.0], ["vision", 120.0, 13.5]]));
    let page = Portal::start(&sandbox, &[]).page("/statement?account=vision&month=2024-01&itemize=1");
    assert_eq!(headline(&page, "Total"), "8.50 EUR");
    ["Moved to acme: mistake", "By job"].iter().for_each(|part| assert_contains(&page, part));
    assert_contains(&sandbox.typed("statement -A vision -r batch").stdout, "Not a bill");

    let _serving = Serving::start(&sandbox);
    (1..=4).for_each(|entry| drop(sandbox.books(&format!("undo {entry} --server ./socket"))));
    assert_eq!(budgets(), json!([["acme", 50.0, 3.0], ["vision", 100.0, 27.0]]));
    assert_eq!(sandbox.stated("-A vision --month 2024-01", "cost"), json!([[4.0], [12.0]]));
    let log = sandbox.rows(&["books", "log", "-A", "acme", "--server", "./socket"]);
    let me = sledger_site::names::me().name.unwrap().to_string();
    assert_eq!(
        pick(&log, "entry,author,kind,amount,undoes,undone_by,reason"),
        json!([[2, me, "move", 4.0, null, 6, "mistake"], [6, me, "undo", -4.0, 2, null, "made in error"]])
    );
}

#[test]
fn bad_entries_and_closings_are_refused_and_change_nothing() {
    let sandbox = site();
    let mut running = ran("6", "wren", "vision", 70 * DAY, 1);
    (running.witness, running.outcome.state, running.outcome.end) =
        (sledger_record::Witness::Sacct, Some(State::Running), None);
    sandbox.record([running, ran("5", "rook", "acme", 300 * DAY, 1), ran("7", "wren", "vision", -DAY, 2)]);
    sandbox.books("move 1 --to acme --reason x");
    sandbox.books("refund 1 --reason x");
    sandbox.books("refund 5 -E 2024-02 --reason x");
    sandbox.books("undo 3");
    let _serving = Serving::start(&sandbox);
    for (line, said) in [
        ("refund 99 --reason x", "no job 99"),
        ("refund 1 --reason x", "already refunded by entry 2"),
        ("move 1 --to vision --reason x", "already refunded by entry 2"),
        ("refund 5 --reason x", "several jobs have had the id 5"),
        ("refund 6 --reason x", "job 6 has not ended"),
        ("move 2 --to vision --reason x", "already charged to vision"),
        ("move 2 --to acne --reason x", "no account \"acne\"; the nearest is acme"),
        ("credit nobody 1 --reason x", "no account \"nobody\""),
        ("deposit nobody 1 --reason x", "no account \"nobody\""),
        ("credit vision 0 --reason x", "above 0"),
        ("credit vision 1 --month 2999-01 --reason x", "has not begun"),
        ("undo 9", "no entry 9"),
        ("undo 1", "entry 2 is a later one for the same job"),
        ("undo 3", "already undone by entry 4"),
        ("undo 4", "undoes another"),
        ("close this --yes", "has not ended"),
        (
            "close 2024-01 --yes",
            "2023-12 has unpriced hours: 20.0 CPU hours are not priced: no rate covers them",
        ),
    ] {
        for source in ["", " --server ./socket"] {
            sandbox.typed(&format!("books {line}{source}")).failed_with(1, said);
        }
    }
    for (line, said) in [
        ("refund 2", "--reason"),
        ("credit vision -5 --reason x", "negative"),
        ("credit vision 1,5 --reason x", "not a number"),
        ("close March", "2026-03"),
    ] {
        sandbox.typed(&format!("books {line}")).failed_with(2, said);
    }
    sandbox.write("sledger.toml", PRICES.replace("2024-01-01", "2023-01-01"));
    sandbox.typed("books close 2024-01").failed_with(1, "--yes closes without asking");
    assert_contains(&sandbox.books("close 2024-01 --dry-run"), "Would close 2023-12: statement 1, 2.00 EUR");
    assert_eq!(sandbox.rows(&["books", "log"]).len(), 4);
    assert_eq!(sandbox.stated("-A acme --month 2024-01 --by account", "number"), json!([[null]]));
}

#[test]
fn a_closed_month_stays_and_each_difference_is_a_line_of_the_next() {
    let sandbox = site();
    let fields = "account,user,since,until,jobs,cpu_hours,cost,reference";
    let before = sandbox.stated("--all --month 2024-01", fields);
    assert_eq!(sandbox.books("close 2024-01 --yes"), "Closed 2024-01: statements 1 to 2, 19.00 EUR\n");
    assert_eq!(sandbox.stated("--all --month 2024-01", fields), before);
    assert_eq!(sandbox.books("close 2024-01 --yes"), "2024-01 is closed already\n");
    sandbox.typed("books credit vision 1 --month 2024-01 --reason x").failed_with(1, "2024-01 is closed");
    let closed = sandbox.january();
    assert_contains(&closed, "account acme\n  Number    1\n  Reference Order 7\n");

    sandbox.record([ran("6", "pike", "vision", 20 * DAY, 3)]);
    sandbox.books("refund 5 --reason outage");
    sandbox.write(
        "sledger.toml",
        PRICES.replace("0.30", "0.50").replace("Order 7", "Order 8") + "parent = 'external'",
    );
    assert_eq!(sandbox.january(), closed);
    let february = || sandbox.stated("--all --month 2024-02", "account,kind,for_month,cause,cost");
    let lines = json!([
        [
            "acme",
            "adjustment",
            "2024-01",
            "The price of CPU hours went from 0.30 to 0.50 (account acme)",
            2.0
        ],
        ["acme", "refund", "2024-01", "outage", -5.0],
        ["vision", "use", null, null, 5.0],
        ["vision", "use", null, null, 6.0],
        ["vision", "adjustment", "2024-01", "Late or corrected records: +30.00 CPU hours", 3.0]
    ]);
    assert_eq!(february(), lines);

    // Neither what has been billed nor what has yet to be is lost with the jobs, or billed again when they are back.
    sandbox.stdout(&["backup", "backup"]);
    sandbox
        .typed("prune --before 2024-02-25 --yes")
        .failed_with(1, "statements of 2024-02 could not list their jobs");
    sandbox.stdout(&["prune", "--before", "2024-01-25", "--yes"]);
    sandbox.stdout(&["rebuild"]);
    assert_eq!((sandbox.january(), february()), (closed.clone(), lines.clone()));
    sandbox.record([ran("1", "wren", "vision", 2 * DAY, 10)]);
    assert_eq!(february(), lines);
    sandbox.stdout(&["import", "backup"]);
    assert_eq!((sandbox.january(), february()), (closed.clone(), lines.clone()));

    sandbox.books("close 2024-02 --yes");
    assert_eq!(february(), lines);
    assert_eq!(sandbox.stated("--all -S 2024-03", "cost"), json!([]));
    sandbox.books("undo 1 --reason appeal");
    assert_eq!(
        sandbox.stated("--all -S 2024-03", "cause,cost"),
        json!([["Entry 2 undoes this refund: appeal", 5.0]])
    );

    // A rate that is gone makes hours unknown, and not free.
    sandbox.write("sledger.toml", PRICES.replace("0.30", "0.50").replacen("2024-01-01", "2024-03-01", 1));
    let march = sandbox.typed("statement -A vision --month 2024-03").succeeded().stdout;
    assert!(march.contains("Hours of 2024-01 have no price") && !march.contains("adjustment  "), "{march}");
    sandbox.write("sledger.toml", "timezone = 'UTC'");
    assert_eq!(sandbox.january(), closed);
}

#[test]
fn another_zone_bills_no_hour_twice() {
    let sandbox = site();
    sandbox.books("close 2024-01 --yes");
    let closed = sandbox.january();
    for zone in ["Europe/Berlin", "America/Chicago"] {
        sandbox.write("sledger.toml", PRICES.replace("UTC", zone).replace("2024-01-01", "2023-12-01"));
        assert_eq!(sandbox.january(), closed, "{zone}");
        assert_eq!(
            sandbox.stated("-A vision --month 2024-02", "kind,cost"),
            json!([["use", 5.0], ["use", 6.0]])
        );
    }
}

#[test]
fn a_closed_subtree_keeps_the_hours_that_it_had() {
    let sandbox = site();
    let tree = "[accounts.vision]\nparent = 'cs'\nmoves = [{ from = 2024-01-03T04:00:00, parent = 'bio' }]";
    sandbox.write("sledger.toml", format!("{PRICES}{tree}"));
    let parts = || {
        ["cs", "bio"]
            .map(|top| sandbox.stated(&format!("--under {top} --month 2024-01 --itemize"), "job_id,cost"))
    };
    let due = [json!([["1", 4.0]]), json!([["1", 6.0], ["2", 4.0], ["3", 2.0]])];
    assert_eq!(parts(), due);
    sandbox.books("close 2024-01 --yes");
    sandbox.write("sledger.toml", format!("{PRICES}[accounts.cs]\n[accounts.bio]"));
    assert_eq!(parts(), due);
}

#[test]
fn a_free_amount_is_never_paid_out_and_is_not_backdated() {
    let sandbox = site();
    let free = |amount| {
        sandbox.write(
            "sledger.toml",
            format!("{PRICES}[accounts.vision]\nbudget = 9\nfree_per_month = {amount}"),
        )
    };
    let owed = || {
        sandbox.stated(
            "-A vision -S 2024-01 -E 2024-03 --by account",
            "use_cost,refunds,adjustments,credits,cost",
        )
    };
    free(12);
    assert_eq!(owed(), json!([[27.0, 0.0, 0.0, -23.0, 4.0]]));
    assert_eq!(sandbox.rows(&["accounts", "--budgets"])[0]["budget_used"], 4.0);
    sandbox.books("close 2024-01 --yes");
    free(1);
    let january = json!([16.0, 0.0, 0.0, -12.0, 4.0]);
    assert_eq!(owed(), json!([january, [11.0, 0.0, 0.0, -1.0, 10.0]]));
    // Of its 10.00, only 4.00 were paid.
    sandbox.books("refund 1 --reason x");
    assert_eq!(owed(), json!([january, [11.0, -10.0, 6.0, -1.0, 6.0]]));
}

#[test]
fn an_array_is_refunded_once_and_rounded_as_its_bill_is() {
    let task =
        |index: i64| placed(job(&format!("7_{index}"), "wren", index * 600, 144, "cpu=1"), "vision", "batch");
    let sandbox = Sandbox::with((1..=100).map(task));
    sandbox.write("sledger.toml", PRICES);
    // Each task costs 0.004.
    let rows = sandbox.rows(&["statement", "-A", "vision", "--itemize"]);
    assert_eq!((rows.len(), rows.iter().filter(|row| row["cost"] == 0.01).count()), (100, 40));
    assert_contains(&sandbox.books("refund 7_1 --reason x"), " 0.00 EUR");
    assert_contains(&sandbox.books("refund 7 --reason x"), " 0.40 EUR");
    sandbox.typed("books refund 7_9 --reason x").failed_with(1, "already refunded by entry 2");
}

#[test]
fn a_closing_that_is_killed_is_whole_or_absent() {
    let sandbox = Sandbox::with(
        (1..=600_i64).map(|id| ran(&format!("{id}"), "wren", &format!("lab{}", id % 5), id * 14 * HOUR, 1)),
    );
    sandbox.write("sledger.toml", PRICES);
    let numbered = || {
        let rows = sandbox.rows(&["statement", "--all", "--by", "account"]);
        assert_eq!(rows.iter().map(|row| row["cost"].as_f64().unwrap()).sum::<f64>(), 600.0);
        rows.iter().filter(|row| !row["number"].is_null()).count()
    };
    assert_eq!(numbered(), 0);
    let mut patience = Duration::from_millis(5);
    let statements = loop {
        let mut closing = sandbox
            .command(&["books", "close", "2024-12", "--yes"])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        thread::sleep(patience);
        closing.kill().and_then(|()| closing.wait()).unwrap();
        assert!(patience < Duration::from_secs(60));
        match numbered() {
            0 => patience = patience * 3 / 2,
            some => break some,
        }
    };
    assert_eq!(statements, 60);
    assert_eq!(sandbox.rows(&["statement", "--all", "--itemize"]).len(), 600);
    sandbox.stdout(&["backup", "backup"]);
}

#[test]
fn a_moved_job_that_is_priced_in_part_has_its_hours_once() {
    let sandbox = site();
    sandbox.write("sledger.toml", PRICES.replace("cpu_hour = 0.30", "cpu_hour = 0.30\nmem_gib_hour = 0.01"));
    sandbox.books("move 2 --to acme --reason mistake");
    assert_eq!(
        sandbox.stated("-A acme --month 2024-01", "cause")[1][0],
        "Moved from vision, 40.00 CPU hours: mistake"
    );
}

#[test]
fn pruning_gives_no_money_back() {
    let sandbox = site();
    sandbox.books("deposit vision 200 --reason grant");
    let used = || pick(&sandbox.rows(&["accounts", "--budgets"]), "budget_used");
    let before = used();
    assert_contains(&sandbox.typed("prune --before 2024-03-01 --yes").succeeded().stdout, "deleted 5 run");
    assert!(used() == before && before[0][0].as_f64() > Some(10.0), "{before}");

    // The statement is whole, and cannot list those jobs.
    let january = sandbox.stated("-A vision --month 2024-01", "cost");
    sandbox.books("close 2024-01 --yes");
    assert_eq!(sandbox.stated("-A vision --month 2024-01", "cost"), january);
    let said = |by| format!("{:?}", sandbox.typed(&format!("statement -A vision --month 2024-01 --by {by}")));
    assert!(said("job").contains("were pruned") && !said("user").contains("were pruned"));
}

#[test]
fn a_restore_brings_the_books_back_and_damage_is_never_a_figure() {
    let sandbox = site();
    sandbox.books("credit vision 1 --month 2024-01 --reason x");
    sandbox.stdout(&["backup", "backup"]);
    sandbox.books("refund 1 --reason x");
    sandbox.books("close 2024-01 --yes");
    let closed = sandbox.january();
    fs::rename(sandbox.path("store"), sandbox.path("aside")).unwrap();
    fs::rename(sandbox.path("backup"), sandbox.path("store")).unwrap();
    sandbox.stdout(&["import", "aside"]);
    assert_eq!(sandbox.january(), closed);

    sandbox.books("credit vision 2 --reason one");
    sandbox.books("credit vision 3 --reason other --store aside");
    sandbox.typed("import aside --dry-run").failed_with(1, "would be left out");
    sandbox.typed("import aside").failed_with(1, "this store has others of its own");
    let damage = "UPDATE book_statements SET value = substr(value, 2) WHERE account = 'vision'";
    Connection::open(sandbox.path("store/ledger.db")).unwrap().execute_batch(damage).unwrap();
    for month in ["2024-01", "2024-02"] {
        sandbox.typed(&format!("statement -A vision --month {month}")).failed_with(1, "damaged");
    }
    assert_contains(&sandbox.run(&["doctor"]).stdout, "a closed statement cannot be read");
}

#[test]
fn closings_of_the_same_second_are_told_apart_by_what_they_billed() {
    // The two closings share their second in most rounds.
    for _ in 0..5 {
        let sandbox = site();
        sandbox.stdout(&["backup", "other"]);
        sandbox.books("refund 1 --reason x --store other");
        let close = |store| {
            sandbox
                .command(&["books", "close", "2024-01", "--yes", "--store", store])
                .stdout(Stdio::null())
                .spawn()
                .unwrap()
        };
        assert!(
            ["store", "other"].map(close).into_iter().all(|mut closing| closing.wait().unwrap().success())
        );
        sandbox.typed("import other").failed_with(1, "this store has others of its own");
    }
}

#[test]
fn an_adjustment_names_each_price_that_changed_and_no_energy() {
    let sandbox =
        Sandbox::with([placed(job("1", "wren", DAY, HOUR, "cpu=10,gres/gpu=1"), "vision", "batch")]);
    let rates =
        |cpu, gpu| format!("[[billing.rates]]\nfrom = 2024-01-01\ncpu_hour = {cpu}\ngpu_hour = {gpu}");
    sandbox.write("sledger.toml", rates(1, 5));
    sandbox.books("close 2024-01 --yes");
    sandbox.write("sledger.toml", rates(2, 6));
    let causes = sandbox.stated("--all --month 2024-02", "cause").to_string();
    for change in ["CPU hours went from 1.00 to 2.00", "GPU hours went from 5.00 to 6.00"] {
        assert_contains(&causes, change);
    }
    assert!(!sandbox.typed("statement -A vision --month 2024-02").succeeded().stdout.contains("Energy"));
}

#[test]
fn a_page_does_not_call_a_closed_statement_incomplete_after_a_pruning() {
    let sandbox = site();
    sandbox.books("close 2024-01 --yes");
    sandbox.typed("prune --before 2024-01-20 --yes").succeeded();
    let page = Portal::start(&sandbox, &[]).page("/statement?account=vision&month=2024-01&itemize=1");
    assert!(page.contains("pike") && !page.contains("pruned"), "{page}");
}
