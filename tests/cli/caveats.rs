//! Each kind of caveat reaches every reader: in a terminal, through the server, on a page, in a file and in a mail.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::Command,
    time::{Duration, SystemTime},
};

use sledger_model::fact::{Fact, Pruned};
use sledger_record::Timestamp;
use sledger_store::Store;

use crate::{books::placed, running::running, serve::Serving, support::*, web::Portal};

const JANUARY: &str = "-A vision --period 2024-01";
const RATE: &str = "[[billing.rates]]\nfrom = 2020-01-01\ncpu_hour = 1\npartition = 'batch'";

/// An hour on the 5th and one on the 20th of January 2024, and an hour of another cluster on the 20th.
fn site() -> Sandbox {
    let sandbox = Sandbox::new();
    let row = |(id, cluster, day): (u32, &str, u32)| {
        let [start, end] = [10, 11].map(|hour| format!("2024-01-{day:02}T{hour}:00:00"));
        format!("{id}|{cluster}|work|wren|vision|batch|COMPLETED|{start}|{start}|{end}|cpu=1\n")
    };
    let rows = String::from_iter([(1, "lab", 5), (2, "lab", 20), (3, "other", 20)].map(row));
    sandbox.write(
        "dump",
        format!("JobID|Cluster|JobName|User|Account|Partition|State|Submit|Start|End|AllocTRES\n{rows}"),
    );
    sandbox.write("sledger.toml", RATE);
    sandbox.typed("import dump").succeeded();
    sandbox
}

/// What each reader is told of January's figures.
fn told(sandbox: &Sandbox, commands: &[&str]) -> Vec<(String, String)> {
    let (_serving, mut told) = (Serving::start(sandbox), Vec::new());
    for source in ["--store store", "--server ./socket"] {
        for command in
            commands.iter().flat_map(|command| [(*command).to_owned(), format!("{command} --format csv")])
        {
            let line = format!("{command} {JANUARY} {source}");
            let ran = sandbox.typed(&line);
            told.push((line, format!("exit {:?} {}{}", ran.code, ran.stdout, ran.stderr)));
        }
        for command in ["statement", "report"]
            .into_iter()
            .filter(|command| commands.contains(&"usage") || *command == "statement")
        {
            let line = format!("{command} {JANUARY} {source} -o page.html");
            sandbox.typed(&line);
            told.push((line, sandbox.read("page.html")));
        }
        let portal = Portal::start(sandbox, &Vec::from_iter(source.split(' ')));
        for command in commands.iter().filter(|command| !command.contains(' ')) {
            let page = if ["statement", "jobs", "accounts"].contains(command) { command } else { "cluster" };
            for path in [format!("/{page}"), format!("/csv/{command}.csv")] {
                let answer = portal.get(&format!("{path}?account=vision&period=2024-01"));
                told.push((format!("{path} {source}"), format!("{}\n{}", answer.head, answer.body)));
            }
        }
    }
    sandbox.typed("notify --digest month --dry-run -E 2024-02-03 --preview mails");
    told.extend(["mails/wren.txt", "mails/wren.html"].map(|name| (name.into(), sandbox.read(name))));
    told
}

#[track_caller]
fn assert_all_say(told: &[(String, String)], words: &str) {
    for (reader, text) in told {
        assert!(text.to_lowercase().contains(words), "{reader} does not say {words:?}:\n{text}");
    }
}

#[test]
fn totals_that_an_earlier_version_pruned_are_missed_by_every_reader() {
    let sandbox = site();
    let (store, before) = (Store::open(&sandbox.path("store")).unwrap(), Timestamp(NEW_YEAR + 9 * 24 * HOUR));
    let batch = store.batch().unwrap();
    batch.add_fact(&Fact::new("", "", (Timestamp(0), Some(before)), &Pruned { keeps_totals: None })).unwrap();
    batch.commit().unwrap();
    let commands = ["statement", "usage", "waste", "accounts", "jobs", "nodes"];
    let said = told(&sandbox, &commands);
    assert_all_say(&said, "jobs that ended before 2024-01-10 00:00:00 utc were pruned");
    let (_, file) = said.iter().find(|(reader, _)| reader.starts_with("/csv/statement")).unwrap();
    assert!(
        file.lines().last().unwrap().starts_with("# Incomplete") && file.contains("sledger-caveat: pruned; "),
        "{file}"
    );
}

#[test]
fn pruned_runs_stay_in_totals_and_are_missed_in_lists_until_they_are_imported_again() {
    let sandbox = site();
    sandbox.write("sledger.toml", format!("{RATE}\n[accounts.vision]\nbudget = 9"));
    let totals = |store: &str| {
        let lines =
            ["usage --by user,day --tz Asia/Kolkata", "usage --by state,node", "accounts", "statement --all"];
        lines.map(|line| {
            let ran =
                sandbox.typed(&format!("{line} -E 2024-02-01 --format csv --store {store}")).succeeded();
            (ran.stdout, ran.stderr)
        })
    };
    let whole = totals("store");
    sandbox.typed("prune --before 2024-01-10 --yes").succeeded();
    assert_eq!(totals("store"), whole);
    for _ in 0..2 {
        sandbox.typed("import store --store other").succeeded();
        assert_eq!(totals("other"), whole);
    }

    let is_said = |line: &str| sandbox.typed(line).succeeded().stderr.contains("pruned");
    for short in ["jobs", "usage --by name", "usage --name work", "advise", "jobs --store other"] {
        assert!(is_said(short), "{short}");
    }
    for whole in [
        "jobs -S 2024-01-06",
        "jobs -E 2024-01-05",
        "jobs --cluster other",
        "jobs -u pike",
        "jobs -n 1",
        "job 2",
    ] {
        assert!(!is_said(whole), "{whole}");
    }
    for _ in 0..2 {
        sandbox.typed("import dump").succeeded();
        assert!(!is_said("jobs") && totals("store") == whole);
        sandbox.typed("import other").succeeded();
        assert!(!is_said("jobs") && totals("store") == whole);
        sandbox.typed("prune --before 2024-01-10 --yes").succeeded();
        assert!(is_said("jobs"));
    }
    // A pruning that was undone is not recalled by the next.
    sandbox.typed("import dump").succeeded();
    sandbox.typed("prune --before 2024-01-08 --yes").succeeded();
    assert_contains(&sandbox.typed("jobs").stderr, "before 2024-01-08 00:00:00 UTC were pruned");
    let in_berlin = sandbox.typed("jobs --tz Europe/Berlin");
    assert_contains(&in_berlin.stderr, "before 2024-01-08 01:00:00 Europe/Berlin were pruned");

    // Older news of a pruned run changes nothing.
    let dump = sandbox.read("dump");
    for old in [dump.replacen("cpu=1", "cpu=7", 1), dump.replacen("COMPLETED", "RUNNING", 1)] {
        let file = fs::File::options().write(true).open(sandbox.write("old", old)).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1_750_000_000)).unwrap();
        assert_contains(
            &format!("{:?}", sandbox.typed("import old")),
            "job 1: it was pruned, and its totals stay",
        );
        assert_eq!(totals("store"), whole);
    }

    sandbox.typed("forget wren --yes").succeeded();
    assert_eq!(pick(&sandbox.rows(&["usage"]), "jobs,cpu_hours"), serde_json::json!([[3, 3]]));
    assert!(!String::from_utf8_lossy(&fs::read(sandbox.path("store/ledger.db")).unwrap()).contains("wren"));
}

#[test]
fn damaged_runs_are_missed_by_every_reader_and_fail_commands_and_files() {
    let sandbox = site();
    let database = rusqlite::Connection::open(sandbox.path("store/ledger.db")).unwrap();
    database
        .execute_batch(
            "UPDATE runs SET records = x'00' WHERE lead = 1; INSERT OR IGNORE INTO tail SELECT id FROM runs",
        )
        .unwrap();
    let said = told(&sandbox, &["statement", "usage", "jobs"]);
    assert_all_say(&said, "damaged runs in the store were left out");
    for (reader, text) in said {
        assert!(!text.starts_with("exit") || text.starts_with("exit Some(1)"), "{reader}");
        assert!(!reader.starts_with("/csv") || text.contains(" 503 "), "{reader}");
    }
}

#[test]
fn hours_without_a_price_are_named_to_every_reader() {
    let sandbox = site();
    sandbox.record([placed(job("4", "wren", 9 * 24 * HOUR, 7 * HOUR, "cpu=1"), "vision", "debug")]);
    assert_all_say(&told(&sandbox, &["statement", "accounts"]), "7.00 cpu hours are not priced");
    assert_contains(&sandbox.typed("usage").stderr, "7.00 CPU hours are not priced");
}

#[test]
fn the_cost_of_a_job_that_goes_on_is_provisional_for_every_reader_of_a_bill() {
    let sandbox = site();
    let mut going = placed(running("4", "cpu=1"), "vision", "batch");
    going.outcome.start = Some(sledger_record::Timestamp(NEW_YEAR + 30 * 24 * HOUR));
    (going.submit, going.outcome.elapsed) = (going.outcome.start, Some(sledger_record::Seconds(24 * 3600)));
    sandbox.record([going]);
    assert_all_say(&told(&sandbox, &["statement"]), "is for jobs that have not ended");
}

#[test]
fn runs_whose_figures_are_unknown_are_counted_for_every_reader() {
    let sandbox = site();
    sandbox.record([placed(job("4", "wren", 9 * 24 * HOUR, HOUR, "mem=1G"), "vision", "batch")]);
    let mut said = told(&sandbox, &["usage", "waste", "accounts"]);
    // A statement speaks of them as hours that it cannot price.
    said.retain(|(reader, _)| !reader.starts_with("statement"));
    assert_all_say(&said, "1 run left out of the cpu hours");
}

#[test]
fn records_that_cannot_be_taken_in_are_missed_by_every_reader() {
    let sandbox = &site();
    let (_serving, portal) = (Serving::start(sandbox), Portal::start(sandbox, &[]));
    let database = rusqlite::Connection::open(sandbox.path("store/ledger.db")).unwrap();
    database
        .busy_timeout(std::time::Duration::from_secs(60))
        .and(database.execute_batch("BEGIN IMMEDIATE"))
        .unwrap();
    sandbox.record([job("4", "wren", 9 * 24 * HOUR, HOUR, "cpu=1")]);
    // Each waits some seconds for the writer.
    let readers: [&(dyn Fn() -> String + Sync); 5] = [
        &|| sandbox.typed("usage").stderr,
        &|| sandbox.typed("jobs --server ./socket").stderr,
        &|| portal.page("/jobs"),
        &|| portal.page("/csv/usage.csv"),
        &|| {
            sandbox.typed("notify --digest month --dry-run -E 2024-02-03 --preview mails");
            sandbox.read("mails/wren.txt")
        },
    ];
    let said =
        std::thread::scope(|scope| readers.map(|read| scope.spawn(read)).map(|read| read.join().unwrap()));
    said.iter().for_each(|text| assert_contains(text, "he newest records"));
}

#[test]
fn a_remark_on_a_filter_reaches_everyone_who_can_give_one() {
    let sandbox = site();
    let (_serving, doubt) = (Serving::start(&sandbox), "has visoin, so nothing counts as below it");
    for source in ["--store store", "--server ./socket"] {
        assert_contains(&sandbox.typed(&format!("usage --under visoin {source}")).stderr, doubt);
        let portal = Portal::start(&sandbox, &Vec::from_iter(source.split(' ')));
        assert_contains(&portal.page("/jobs?under=visoin"), doubt);
        assert_contains(&portal.get("/csv/usage.csv?under=visoin").head, doubt);
    }
}

/// `daemon` coordinates the account, and `nobody` only has a job in it. A mail holds only what its reader sees whole.
#[test]
#[ignore = "needs root: scripts/test root"]
fn only_those_who_see_part_of_an_account_are_told_so_even_if_it_has_a_budget() {
    let sandbox = site();
    sandbox.record([placed(job("4", "nobody", 9 * 24 * HOUR, HOUR, "cpu=1"), "vision", "batch")]);
    let people = "proxies = ['root']\n[coordinators]\nvision = ['daemon']\n[accounts.vision]\nbudget = 100";
    sandbox.write("sledger.toml", format!("{people}\n{RATE}"));
    let _serving = Serving::start(&sandbox);
    let portal =
        Portal::start(&sandbox, &["--server", "./socket", "--socket", "./portal", "--user-header", "X-User"]);
    // The build's folder may be closed to them.
    fs::copy(env!("CARGO_BIN_EXE_sledger"), sandbox.path("sledger")).unwrap();
    fs::set_permissions(sandbox.path(""), fs::Permissions::from_mode(0o777)).unwrap();
    for (user, cost, is_told) in [("daemon", "4.00", false), ("nobody", "1.00", true)] {
        let mut said = Vec::new();
        for command in ["statement", "statement --format csv", "accounts", "usage", "report"] {
            let line = format!("./sledger {command} {JANUARY} --server ./socket 2>&1");
            let mut shell = Command::new("sh");
            shell
                .args(["-c", &format!("{line}; cat report.html 2>/dev/null; rm -f report.html")])
                .current_dir(sandbox.path(""));
            let uid = nix::unistd::User::from_name(user).unwrap().unwrap().uid.as_raw();
            said.push(Ran::from(shell.env("SLURM_CONF", "slurm.conf").uid(uid).output().unwrap()).stdout);
        }
        for path in ["/accounts", "/statement", "/csv/statement.csv", "/csv/accounts.csv"] {
            said.push(
                portal
                    .get_with(&format!("{path}?under=vision&period=2024-01"), &format!("X-User: {user}\r\n"))
                    .body,
            );
        }
        let get = |path: &str| portal.get_with(path, &format!("X-User: {user}\r\n")).body;
        assert_contains(&get("/?user=wren&period=all"), "only those of the user");
        for text in said {
            assert!(
                text.contains("Not the whole account") == is_told
                    && (text.contains(cost) || text.contains("3.00")),
                "{user}: {text}"
            );
        }
    }
}
