//! Whom `books enforce` holds and whom it spares, with a stand-in for sacctmgr. A real Slurm is in `tests/slurm`.

use serde_json::{Value, json};
use sledger_record::*;

use crate::support::*;

/// Each account is a file in `limits`, with its `GrpJobs|GrpTRESRunMins`.
const SACCTMGR: &str = r#"
case $* in
*'show assoc'*) for file in limits/*; do echo "1|${file#*/}||$(cat "$file")"; done ;;
*modify*)
    [ ! -e refuses ] || { echo 'Access/permission denied' >&2; exit 1; }
    echo "${8#*=}|${9#*=}" | sed 's/pages=-1//; s/^-1//' >"limits/${5#*=}"
    [ ! -e kills ] || kill -KILL $PPID ;;
*'show qos'*) printf 'normal|\nshort|20\n' ;;
esac"#;

const BUDGETS: &str = "
[[billing.rates]]
from = 2020-01-01
partition = 'cpu'
cpu_hour = 1
[accounts]
spent.budget = 10
left.budget = 10.01
ended = { budget = 1, until = 2024-06-01 }
unpriced.budget = 5
runaway.budget = 15
elsewhere.budget = 1
";

/// Each costs 10.00, if its partition is `cpu`.
fn charged(id: u32, account: &str, partition: &str) -> JobRecord {
    let mut job = job(&id.to_string(), "wren", HOUR, 10 * HOUR, "cpu=1");
    (job.association.account, job.association.partition) = (Some(account.into()), Some(partition.into()));
    job
}

fn runaway(id: u32, account: &str) -> JobRecord {
    let mut job = JobRecord { witness: Witness::Queue, ..charged(id, account, "cpu") };
    (job.outcome.state, job.seen) = (None, job.outcome.end);
    job
}

fn configure(sandbox: &Sandbox, top: &str) {
    sandbox.write(
        "sledger.toml",
        format!("store = {:?}\nqueue_interval = 0\n{top}\n{BUDGETS}", sandbox.path("store")),
    );
}

fn site() -> Sandbox {
    let accounts = ["spent", "left", "ended", "unpriced", "runaway", "elsewhere"];
    let jobs = (1..).zip(accounts).map(|(id, account)| charged(id, account, "cpu"));
    let sandbox = Sandbox::with(jobs.chain([
        charged(7, "unpriced", "gpu"),
        runaway(8, "runaway"),
        runaway(9, "spent"),
    ]));
    sandbox.write("slurm.conf", "ClusterName=lab\nAccountingStorageType=accounting_storage/slurmdbd\n");
    configure(&sandbox, "enforce_budgets = true");
    sandbox.program("sacctmgr", SACCTMGR);
    sandbox.program("scontrol", "echo 'AccountingStorageEnforce = associations,limits'");
    accounts[..5].iter().for_each(|account| drop(sandbox.write(&format!("limits/{account}"), "3|\n")));
    sandbox
}

fn held(sandbox: &Sandbox) -> Vec<String> {
    let all = files_in(sandbox.path("limits")).into_iter().filter(|path| sandbox.read(path) != "3|\n");
    all.map(|path| path.rsplit('/').next().unwrap().to_owned()).collect()
}

fn actions(sandbox: &Sandbox) -> Value {
    pick(&sandbox.rows(&["books", "enforce"]), "account,action")
}

#[test]
fn only_a_budget_that_is_spent_for_certain_holds() {
    let sandbox = site();
    let plan = sandbox.typed("books enforce --dry-run --format json").succeeded();
    assert_eq!(
        pick(
            &serde_json::from_str::<Vec<Value>>(&plan.stdout).unwrap(),
            "account,action,budget_left,grp_jobs,remark"
        ),
        json!([
            ["elsewhere", "spare", -9.0, null, "Slurm has no such account on this cluster"],
            ["runaway", "spare", -5.0, 3, "it is spent only with jobs whose end Slurm never reported"],
            ["spent", "hold", -10.0, 3, null],
            ["unpriced", "spare", -5.0, 3, "some of its hours have no price"]
        ])
    );
    assert_contains(&plan.stderr, "jobs of the QOS short are not held");
    assert!(held(&sandbox).is_empty());
    sandbox.typed("books enforce").succeeded();
    assert_eq!(held(&sandbox), ["spent"]);

    // A job without a price frees nobody, and neither does a mistyped price.
    sandbox.record([charged(10, "spent", "gpu")]);
    assert_eq!(actions(&sandbox)[2], json!(["spent", "keep"]));
    sandbox.write("sledger.toml", sandbox.read("sledger.toml").replace("cpu_hour = 1", "cpu_hour = 'one'"));
    sandbox.typed("books enforce").failed_with(1, "no account was held or released");
    assert_eq!(held(&sandbox), ["spent"]);
}

#[test]
fn it_holds_nobody_while_it_is_off_and_goes_only_by_the_sites_store() {
    let sandbox = site();
    sandbox.stdout(&["backup", "copy"]);
    sandbox.typed("books enforce --store copy").failed_with(1, "holds go by the site's own store");
    assert_contains(&sandbox.typed("doctor").stdout, "has not succeeded in the last 15 minutes");
    sandbox.typed("books enforce").succeeded();
    assert_contains(&sandbox.typed("doctor").stdout, "they are on, with 1 account held");
    configure(&sandbox, "");
    assert_contains(&sandbox.typed("doctor").stdout, "they are off, with 1 account still held");
    assert_eq!(actions(&sandbox), json!([["spent", "release"]]));
    sandbox.typed("books enforce").failed_with(1, "has `enforce_budgets = true`");
    assert!(held(&sandbox).is_empty());
}

#[test]
fn a_hold_that_slurm_would_ignore_or_refuses_is_an_error() {
    let sandbox = site();
    sandbox.write("refuses", "");
    sandbox.typed("books enforce").failed_with(1, "Access/permission denied");
    sandbox.program("scontrol", "echo 'AccountingStorageEnforce = associations'");
    sandbox.typed("books enforce").failed_with(1, "spent was not held: Slurm ignores limits");
    assert!(held(&sandbox).is_empty());
}

#[test]
fn a_run_that_is_killed_loses_no_limit_and_the_next_one_explains_the_hold() {
    let sandbox = site();
    let waiting = |id, account| {
        let mut job = JobRecord {
            witness: Witness::Queue,
            seen: Some(Timestamp::now()),
            ..charged(id, account, "cpu")
        };
        job.outcome =
            Outcome { state: Some(State::Pending), elapsed: Some(Seconds(0)), ..Outcome::default() };
        job.request.reason = Some("AssocGrpJobsLimit".into());
        job
    };
    sandbox.record([waiting(20, "spent"), waiting(21, "left")]);
    let names_the_budget = || {
        let rows = sandbox.rows(&["jobs", "-j", "20,21", "-o", "why"]);
        Vec::from_iter(
            rows.iter().map(|row| row["why"] == "It waits because the budget of the account spent is spent."),
        )
    };
    sandbox.write("kills", "");
    assert_eq!(sandbox.typed("books enforce").code, None);
    assert_eq!(actions(&sandbox)[2], json!(["spent", "keep"]));
    assert_eq!(names_the_budget(), [true, false]);

    sandbox.stdout(&["books", "deposit", "spent", "10.01", "--reason", "More"]);
    assert_eq!(sandbox.typed("books enforce").code, None);
    assert!(held(&sandbox).is_empty());
    sandbox.typed("books enforce").succeeded();
    assert_eq!(names_the_budget(), [false, false]);
}
