//! `sledger accounts`, `--under` and budgets. What other users see, and real Slurm, are in `tests/slurm`.

use jiff::Timestamp;
use serde_json::{Value, json};
use sledger_record::JobRecord;

use crate::{serve::Serving, support::*};

/// vision goes from cs to bio on the third day of 2024.
const TREE: &str = r#"
[billing]
currency = "EUR"
[[billing.rates]]
from = 2020-01-01
cpu_hour = 0.10

[accounts.cs]
parent = "science"
[accounts.bio]
parent = "science"
[accounts.Vision]
parent = "cs"
moves = [{ from = 2024-01-03, parent = "bio" }]
[accounts.unused]
parent = "cs"
"#;

fn charged(id: &str, account: &str, start: i64, hours: i64, cpus: u32) -> JobRecord {
    let mut job = job(id, "wren", start, hours * HOUR, &format!("cpu={cpus}"));
    job.association.account = sledger_record::Text::non_empty(account);
    job
}

/// Job 2 has 2 hours before the move, and 4 after it.
fn site() -> Sandbox {
    let sandbox = Sandbox::with([
        charged("1", "vision", 0, 10, 1),
        charged("2", "vision", 46 * HOUR, 6, 10),
        charged("3", "vision", 72 * HOUR, 1, 100),
        charged("4", "cs", 0, 1, 1000),
        charged("5", "stray", 0, 1, 7),
        charged("6", "", 0, 1, 3),
    ]);
    sandbox.write("sledger.toml", TREE);
    sandbox
}

fn rows(sandbox: &Sandbox, line: &str, fields: &str) -> Value {
    pick(&sandbox.rows(&Vec::from_iter(line.split(' '))), fields)
}

#[test]
fn hours_go_to_the_parent_that_an_account_had_when_they_were_used() {
    let sandbox = site();
    let _serving = Serving::start(&sandbox);
    for source in ["--store store", "--server ./socket"] {
        let rows = |line: &str, fields| rows(&sandbox, &format!("{line} {source}"), fields);
        assert_eq!(
            rows("accounts", "account,parent,depth,jobs,cpu_hours,cost,moved"),
            json!([
                ["science", null, 0, 4, 1170, 117.0, null],
                ["bio", "science", 1, 2, 140, 14.0, null],
                ["vision", "bio", 2, 2, 140, 14.0, null],
                ["cs", "science", 1, 2, 1030, 103.0, null],
                ["unused", "cs", 2, 0, 0, 0.0, null],
                ["vision", "cs", 2, 1, 30, 3.0, "2024-01-03T00:00:00+00:00"],
                ["stray", null, 0, 1, 7, 0.7, null],
                [null, null, 0, 1, 3, 0.3, null],
            ])
        );
        assert_eq!(
            rows("accounts --under cs -E 2024-01-02", "account,depth,cpu_hours,moved"),
            json!([["cs", 1, 1010, null], ["unused", 2, 0, null], ["vision", 2, 10, null]])
        );
        assert_eq!(
            rows("usage --by account --under CS", "account,cpu_hours,cost"),
            json!([["cs", 1000, 100.0], ["vision", 30, 3.0]])
        );
        assert_eq!(
            rows("usage --by day --under bio", "day,cpu_hours"),
            json!([["2024-01-03", 40], ["2024-01-04", 100]])
        );
        assert_eq!(rows("jobs --under bio,stray", "job_id"), json!([["5"], ["2"], ["3"]]));
        assert_eq!(rows("jobs -A cs", "job_id"), json!([["4"]]));
        assert_eq!(rows("jobs -A vision --under cs", "job_id"), json!([["1"], ["2"]]));
        assert_eq!(rows("accounts -A cs", "account,cpu_hours"), json!([["science", 1000], ["cs", 1000]]));
        assert_eq!(rows("accounts --under bio --waits", "wait_median_s"), json!([[60], [60]]));
    }
    let table = sandbox.stdout(&["accounts"]);
    assert_contains(&table, "\n    vision (until 2024-01-03)  ");
    assert_contains(&sandbox.typed("jobs --under sceince").succeeded().stderr, "nothing counts as below it");
}

#[test]
fn subtrees_add_up_to_the_whole_to_the_cent() {
    const LEAVES: [&str; 4] = ["a", "b", "c", "d"];
    let mut random = fastrand::Rng::with_seed(17);
    for _ in 0..4 {
        let mut text = "[[billing.rates]]\nfrom = 2020-01-01\ncpu_hour = 0.0137\n".to_owned();
        for leaf in LEAVES {
            let [first, second, third] = [(); 3].map(|()| random.choice(["left", "right"]).unwrap());
            let (day, hour) = (random.u8(1..29), random.u8(..24));
            text += &format!(
                "[accounts.{leaf}]\nparent = '{first}'\nmoves = [{{ from = 2024-01-{day:02}T{hour:02}:10:00, parent = '{second}' }}, \
                 {{ from = 2024-02-{day:02}, parent = '{third}' }}]\n"
            );
        }
        let sandbox = Sandbox::with((1..120).map(|id| {
            let (user, cpus) = (random.choice(["wren", "lark"]).unwrap(), random.u8(1..9));
            let mut job = job(
                &id.to_string(),
                user,
                random.i64(0..1400 * HOUR),
                random.i64(0..200 * HOUR),
                &format!("cpu={cpus}"),
            );
            job.association.account = random.choice(LEAVES).map(Into::into);
            job
        }));
        sandbox.write(
            "sledger.toml",
            text + "[accounts.left]\nparent = 'all'\n[accounts.right]\nparent = 'all'\n",
        );
        let sum = |line: &str, is_counted: &dyn Fn(&Value) -> bool| {
            let rows = sandbox.rows(&Vec::from_iter(line.split(' ').chain(["-S", "2024-01-15T07:00"])));
            let of = |field, scale: f64| -> i64 {
                rows.iter()
                    .filter(|row| is_counted(row))
                    .map(|row| (row[field].as_f64().unwrap() * scale).round() as i64)
                    .sum()
            };
            [of("cost", 100.0), of("cpu_hours", 3600.0), of("jobs", 1.0)]
        };
        let whole = sum("usage", &|_| true);
        for depth in 0..3 {
            assert_eq!(sum("accounts", &|row| row["depth"] == depth), whole);
        }
        let [left, right] = ["left", "right"].map(|side| {
            let alone = sum(&format!("usage --under {side}"), &|_| true);
            assert_eq!(sum("accounts", &|row| row["account"] == side), alone, "{side}");
            alone
        });
        assert_eq!([0, 1, 2].map(|figure| left[figure] + right[figure]), whole);
    }
}

fn day_in(days: i64, now: i64) -> String {
    Timestamp::from_second(now + days * 24 * HOUR).unwrap().strftime("%Y-%m-%d").to_string()
}

/// The day may change while the test runs.
fn assert_is_in_days(found: &Value, days: i64, now: i64) {
    assert!([now, Timestamp::now().as_second()].iter().any(|now| *found == day_in(days, *now)), "{found}");
}

#[test]
fn a_budget_runs_out_at_the_rate_of_the_last_30_days() {
    let now = Timestamp::now().as_second();
    let ago = |days: i64| (now / (24 * HOUR) - days) * 24 * HOUR - NEW_YEAR;
    let sandbox = Sandbox::with([
        charged("1", "vision", ago(200), 10, 500),
        charged("2", "vision", ago(50), 10, 100),
        charged("3", "vision", ago(5), 10, 60),
        charged("4", "cs", ago(2), 1, 10),
    ]);
    let budgets = format!(
        "[billing]\ncurrency = 'EUR'\n[[billing.rates]]\nfrom = 2020-01-01\ncpu_hour = 0.10\n\
         [accounts.vision]\nparent = 'cs'\nbudget = 200\nfrom = {}\n\
         [accounts.cs]\nbudget = 550.50\n[accounts.idle]\nbudget = 5",
        day_in(-100, now)
    );
    sandbox.write("sledger.toml", budgets);
    // No filter has a part in a budget.
    for line in ["accounts", "accounts -S 3d --name none", "accounts --budgets"] {
        let found = sandbox.rows(&Vec::from_iter(line.split(' ')));
        let of = |name: &str| found.iter().find(|row| row["account"] == name).unwrap().clone();
        let found = ["cs", "vision", "idle"].map(of);
        assert_eq!(
            pick(&found, "budget,budget_used,budget_left,budget_unit"),
            json!([[550.5, 661.0, -110.5, "EUR"], [200.0, 160.0, 40.0, "EUR"], [5.0, 0.0, 5.0, "EUR"]])
        );
        // vision spends 60 in 30 days.
        assert_is_in_days(&found[1]["runs_out"], 20, now);
        assert_eq!([&found[0]["runs_out"], &found[2]["runs_out"]], [&json!(day_in(-50, now)), &Value::Null]);
    }
    assert_eq!(
        rows(&sandbox, "accounts -A vision", "account,budget"),
        json!([["cs", null], ["vision", 200.0]])
    );
    sandbox.stdout(&["report", "-o", "page.html"]);
    for part in [">\u{2003}vision</td>", "<caption>Budgets</caption>", ">-110.50</td>"] {
        assert_contains(&sandbox.read("page.html"), part);
    }

    sandbox.write("sledger.toml", "[accounts.cs]\nbudget = 5");
    assert_eq!(
        rows(&sandbox, "accounts --budgets", "budget,budget_used,budget_left"),
        json!([[5.0, null, null]])
    );
    assert_contains(&sandbox.typed("accounts").stderr, "has no rates");
}

#[test]
fn a_mistake_in_the_tree_names_its_line_and_nothing_is_priced() {
    let sandbox = site();
    let cases = [
        ("[accounts.a]\nparent = 'A'", "line 2, `parent = 'A'`: this makes a loop: a is below a"),
        (
            "[accounts.a]\nparent = 'b'\n[accounts.b]\nparent = 'c'\n[accounts.c]\nparent = 'b'",
            "line 4, `parent = 'c'`: this makes a loop",
        ),
        (
            "[accounts.a]\nparent = 'b'\n[accounts.b]\nmoves = [{ from = 2024-05-01, parent = 'a' }]",
            "line 4, ",
        ),
        ("[accounts.a]\nparnet = 'b'", "line 2, `parnet = 'b'`: `parnet` is unknown"),
        ("[accounts.a]\nbudget = -1", "line 2, `budget = -1`: it is negative"),
        ("[accounts.a]\nparent = 'b'\nfrom = 2024-01-01", "line 3, `from = 2024-01-01`: this dates a budget"),
        ("[accounts.A]\n[accounts.a]", "has another section"),
    ];
    for (text, fault) in cases {
        sandbox.write("sledger.toml", text);
        for line in ["accounts", "jobs --under a", "usage --format csv"] {
            assert_eq!(sandbox.typed(line).failed_with(1, fault).stdout, "");
        }
    }
    // Two accounts may change places.
    sandbox.write(
        "sledger.toml",
        "[accounts.cs]\nmoves = [{ from = 2024-01-03, parent = 'vision' }]\n\
         [accounts.vision]\nparent = 'cs'\nmoves = [{ from = 2024-01-03, parent = 'top' }]",
    );
    assert_eq!(rows(&sandbox, "usage --under cs", "cpu_hours"), json!([[1030]]));
}

#[test]
fn labs_and_workflows_take_under() {
    let sandbox = site();
    sandbox.write(
        "run.log",
        ["1", "3", "4"]
            .map(|id| format!("[SLURM] submitted process P (x) > jobId: {id}; workDir: /w\n"))
            .concat(),
    );
    assert_eq!(rows(&sandbox, "nextflow run.log --under bio", "job_id"), json!([["3"]]));
    sandbox.write("sledger.toml", "[accounts.guest-lab]\nparent = 'visitors'");
    let [queue, assoc] = ["squeue", "assoc"].map(|name| sample(&format!("lab/{name}.txt")));
    let labs = sandbox.rows(&["lab", "--queue", &queue, "--assoc", &assoc, "--under", "visitors"]);
    assert_eq!(pick(&labs, "lab,user"), json!([["guest-lab", "gus"]]));
}

/// Stand-ins that print what Slurm 22.05 does, with the associations of the file `assoc`.
fn with_slurm(sandbox: &Sandbox, half_life: &str) {
    sandbox.write("slurm.conf", "ClusterName=lab\nAccountingStorageType=accounting_storage/slurmdbd");
    sandbox.program("sacct", "");
    sandbox.program("sacctmgr", "case $* in *config) echo 'PrivateData = none';; *assoc*) cat assoc;; esac");
    sandbox.program(
        "scontrol",
        &format!("echo 'PriorityDecayHalfLife   = {half_life}'; echo 'PriorityUsageResetPeriod = NONE'"),
    );
    sandbox.program("sshare", "cat share");
    sandbox
        .write("assoc", "root|||\nart||root|cpu=120000,mem=2G,license/x=60\nvision||art|\nvision|wren||\n");
}

#[test]
fn slurms_tree_and_limits_outlast_backup_rebuild_prune_and_merging() {
    let sandbox = site();
    with_slurm(&sandbox, "00:00:00");
    // The store has 170 CPU hours, and Slurm has counted 100 more.
    sandbox.write("share", "root||cpu=0\n art||cpu=16200,mem=0,license/x=30\n  vision|wren|cpu=16200\n");
    sandbox.typed("import --since now-1hour --dry-run").succeeded();
    assert_eq!(rows(&sandbox, "accounts --budgets", "account"), json!([]));
    sandbox.typed("import --since now-1hour").succeeded();
    let assert_is_known = |store: &str| {
        assert_eq!(
            rows(&sandbox, &format!("accounts --under root --store {store}"), "account,parent,budget_unit"),
            json!([["root", null, null], ["art", "root", "license/x_hours"], ["vision", "art", null]])
        );
        assert_eq!(
            rows(&sandbox, &format!("accounts --budgets --store {store}"), "budget_unit,budget,budget_used"),
            json!([["cpu_hours", 2000, 270], ["mem_gib_hours", 2.0 / 60.0, 0], ["license/x_hours", 1, 0.5]])
        );
    };
    for (line, store) in [
        ("backup copy", "copy"),
        ("import copy --store merged", "merged"),
        ("import copy --store merged", "merged"),
        ("rebuild", "store"),
        ("prune --before now --yes", "store"),
    ] {
        sandbox.typed(line).succeeded();
        assert_is_known(store);
    }

    // Neither a failure nor an empty answer erases the tree.
    for script in ["echo 'slurmdbd is down' >&2; exit 1", ""] {
        sandbox.program("sacctmgr", script);
        let said = sandbox.typed("import --since now-1hour").succeeded().stderr;
        assert_eq!(said.contains("slurmdbd is down"), !script.is_empty());
        assert_is_known("store");
    }

    with_slurm(&sandbox, "7-00:00:00");
    sandbox.typed("import --since now-1hour").succeeded();
    let ran = sandbox.typed("accounts --budgets --format json").succeeded();
    assert_eq!(ran.stdout.trim(), "[]");
    assert_contains(&ran.stderr, "The GrpTRESMins of art is no budget");
}
