//! `sledger forget`. Everything of wrenna's has her name or `hush` in it, so a search of the bytes shows what is left.

use std::{fs, path::Path, process::Stdio, thread, time::Instant};

use serde_json::{Value, json};
use sledger_record::*;

use crate::support::*;

const UID: u32 = 987_654_321;
const RATES: &str = "[[billing.rates]]\nfrom = 2020-01-01\ncpu_hour = 0.0137\n";
const HEADER: &str = "JobID|Cluster|User|UID|Account|JobName|State|Submit|Start|End|ElapsedRaw|AllocTRES";

fn owned(id: u32, user: &str, uid: u32) -> JobRecord {
    let mut job = job(&id.to_string(), user, i64::from(id) * HOUR, 1234 + i64::from(id), "cpu=3,node=1");
    let whose = &mut job.association;
    (whose.uid, whose.account, whose.group) = (Some(uid), Some("moss".into()), Some("staff".into()));
    job
}

fn hers(id: u32) -> JobRecord {
    let (mut job, hush) = (owned(id, "wrenna", UID), || Some(Text::from("/home/wrenna/hush")));
    let asked = &mut job.request;
    [asked.name, asked.comment, asked.work_dir, asked.submit_line] = [(); 4].map(|()| hush());
    [asked.script_path, asked.stdout_path, asked.stderr_path] = [(); 3].map(|()| hush());
    job.steps = vec![StepRecord { id: StepId::parse("0").unwrap(), name: hush(), ..StepRecord::default() }];
    job.association.gid = Some(UID);
    job
}

/// Her jobs are 1 to 4. Job 2 has more node records than are read at once, and she cancelled pike's job 6.
fn records() -> Vec<Record> {
    let (mut of_own_group, mut cancelled) = (hers(3), owned(6, "pike", 64_002));
    of_own_group.association.group = Some("wrenna".into());
    let outcome = &mut cancelled.outcome;
    (outcome.state, outcome.cancelled_by, outcome.canceller) =
        (Some(State::Cancelled), Some(UID), Some("wrenna".into()));
    let profile = IoProfile {
        cluster: Some("lab".into()),
        job: 1,
        uid: UID,
        start: hers(1).outcome.start.unwrap(),
        runtime: Millis(9000),
        processes: 3,
        program: Some("hush".into()),
        interface: IoInterface::Posix,
        operations: 10,
        bytes: Bytes(1000),
        partial: false,
    };
    let jobs =
        [hers(1), hers(2), of_own_group, hers(4), owned(5, "pike", 64_002), cancelled].map(Record::from);
    let steps = (0..100).map(|step| measured(&hers(2), &step.to_string(), "n1", 2, 5).into());
    jobs.into_iter()
        .chain(steps)
        .chain([measured(&hers(1), "0", "n1", 600, 10).into(), Record::Io(profile)])
        .collect()
}

/// A row of a dump, for the job that `owned` makes.
fn row(id: u32, user: &str, uid: &str) -> String {
    let JobRecord { submit, outcome, .. } = owned(id, user, 0);
    let [submit, start, end] = [submit, outcome.start, outcome.end].map(|time| time.unwrap().0);
    format!("{id}|lab|{user}|{uid}|moss|hush|COMPLETED|{submit}|{start}|{end}|{}|cpu=3,node=1\n", end - start)
}

fn import(sandbox: &Sandbox, rows: &[String]) -> String {
    sandbox.write("dump", format!("{HEADER}\n{}", rows.concat()));
    sandbox.stdout(&["import", "dump"])
}

fn site() -> Sandbox {
    let sandbox = Sandbox::with(records());
    sandbox.write("sledger.toml", RATES);
    sandbox
}

/// Gives the pseudonym.
fn forget(sandbox: &Sandbox, who: &str) -> String {
    let said = sandbox.typed(&format!("forget {who} --yes")).succeeded().stdout;
    said.split_whitespace().last().unwrap().to_owned()
}

fn traces_in(path: &Path) -> Vec<String> {
    if path.is_dir() {
        return files_in(path).iter().flat_map(|inner| traces_in(inner.as_ref())).collect();
    }
    let (bytes, uid) = (fs::read(path).unwrap(), UID.to_string());
    let pattern = format!(
        r"(?-u)(?i:wrenn)|hush|{uid}|{}",
        String::from_iter(UID.to_be_bytes().map(|it| format!(r"\x{it:02x}")))
    );
    let found =
        regex::bytes::Regex::new(&pattern).unwrap().find(&bytes).map(|found| found.as_bytes().escape_ascii());
    Vec::from_iter(found.map(|found| format!("{found} in {}", path.display())))
}

/// The columns are compressed, so they are asked too.
#[track_caller]
fn assert_forgotten(sandbox: &Sandbox) {
    for report in ["jobs -o all", "usage --by user", "usage --by name", "notify --history -S 2020-01-01"] {
        sandbox.write("answer", sandbox.typed(&format!("{report} --format csv")).succeeded().stdout);
        assert_eq!(traces_in(&sandbox.path("answer")), [""; 0], "{report}");
    }
    assert_eq!(traces_in(&sandbox.path("store")), [""; 0]);
    assert_contains(&sandbox.typed("doctor").stdout, "its database is sound");
}

/// With a line for each, in an order that no name decides.
fn totals(sandbox: &Sandbox, pseudonym: &str) -> Vec<String> {
    let reports = [
        "usage --by user,account,day",
        "usage --by month",
        "statement -A moss --month 2024-01",
        "jobs -o job_id,attempt,state,cpu_used_s,peak_mem_bytes,cost,source,caveat",
    ];
    let text =
        reports.map(|report| sandbox.typed(&format!("{report} --format csv")).succeeded().stdout).concat();
    let mut lines = Vec::from_iter(text.lines().map(|line| line.replace(pseudonym, "wrenna")));
    lines.sort();
    lines
}

fn users(sandbox: &Sandbox, pseudonym: &str) -> Value {
    let rows = pick(&sandbox.rows(&["jobs", "-o", "job_id,user"]), "job_id,user");
    serde_json::from_str(&rows.to_string().replace(pseudonym, "*")).unwrap()
}

#[test]
fn nothing_of_the_person_is_left_and_every_total_is() {
    let sandbox = site();
    import(&sandbox, &[row(4, "wrenna", ""), row(7, "wrenna", "")]);
    // She gets a warning that is sent, one that waits, and job mail that waits.
    let rule = "[[notify.rules]]\nname = 'all'\nwhere = 'cpus > 0'\nwindow = '9000d'\ngrace = '1s'\nfinding = 'Jobs'";
    sandbox.program("sendmail", "exit 75");
    let sendmail = sandbox.path("bin/sendmail");
    sandbox.write(
        "sledger.toml",
        format!("{RATES}{rule}\n[mail]\nfrom = 'a@example.org'\nsendmail = {sendmail:?}"),
    );
    sandbox.typed("notify").failed_with(1, "the next run will send 2 mails");
    sandbox.typed("notify --opt-out -u wrenna").succeeded();
    let request =
        json!({"format": 1, "asked_ms": 5, "subject": "hush", "to": "wrenna", "uid": UID, "user": "wrenna"});
    sandbox.write("store/mail/5-1.json", request.to_string());
    let before = totals(&sandbox, "wrenna");

    let asked = sandbox.typed("forget wrenna").failed_with(1, "nobody was forgotten");
    assert_contains(
        &asked.stdout,
        "wrenna (uid 987654321) would be forgotten, and the figures of 5 runs kept",
    );
    sandbox.typed("forget wrenna --dry-run").succeeded();
    assert_eq!(sandbox.rows(&["jobs", "-u", "wrenna"]).len(), 5);

    let pseudonym = forget(&sandbox, "wrenna");
    assert_forgotten(&sandbox);
    assert_eq!(totals(&sandbox, &pseudonym), before);
    assert_eq!(
        pick(&sandbox.rows(&["jobs", "-j", "2,3", "-o", "group"]), "group"),
        json!([["staff"], [pseudonym]])
    );
    assert_contains(&sandbox.stdout(&["job", "6"]), &format!("cancelled by {pseudonym}"));
    // pike's mail still waits, and none is written to the pseudonym.
    sandbox.typed("notify").failed_with(1, "the next run will send 1 mail,");
    assert_contains(&sandbox.stdout(&["forget", "wrenna", "--yes"]), "wrenna has been forgotten before");
}

#[test]
fn nothing_that_arrives_later_brings_them_back() {
    let sandbox = site();
    sandbox.stdout(&["backup", "copy"]);
    let before = totals(&sandbox, "wrenna");
    let pseudonym = forget(&sandbox, &UID.to_string());
    sandbox.record(records());
    for line in ["import copy", "rebuild"] {
        sandbox.typed(line).succeeded();
        assert_eq!(totals(&sandbox, &pseudonym), before, "{line}");
    }
    // With all of the owner, a part, another spelling, a new name, and none. Jobs 8 and 9 are new to the store.
    let uid = UID.to_string();
    let again = [row(1, "wrenna", &uid), row(2, "", &uid), row(3, "wrenna-new", ""), row(4, "", "")];
    assert_contains(&import(&sandbox, &again), "0 added");
    import(&sandbox, &[row(8, "Wrenna@example.org", ""), row(9, "", &uid)]);
    sandbox.record([NodeRecord { user: None, ..measured(&hers(4), "0", "n1", 60, 1) }]);
    assert_forgotten(&sandbox);
    let expected = (1..10)
        .filter(|id| *id != 7)
        .map(|id| json!([id.to_string(), if id / 5 == 1 && id < 7 { "pike" } else { "*" }]));
    assert_eq!(users(&sandbox, &pseudonym), Value::from_iter(expected));
    assert_eq!(sandbox.rows(&["job", "4"])[0]["cpu_used_s"], 60);

    // A restored backup learns of it from the database that it replaces.
    sandbox.stdout(&["import", "--store", "copy", "store"]);
    assert_eq!(traces_in(&sandbox.path("copy")), [""; 0]);
    assert_eq!(
        sandbox.stdout(&["usage", "--by", "user", "--store", "copy"]),
        sandbox.stdout(&["usage", "--by", "user"])
    );
}

#[test]
fn a_job_that_was_running_stays_forgotten_and_a_later_job_has_its_name() {
    let at = |mut job: JobRecord, seconds: i64| {
        let start = Timestamp(Timestamp::now().0 + seconds);
        (job.submit, job.outcome.start) = (Some(start), Some(start));
        job.outcome.end = job.outcome.elapsed.map(|elapsed| start + elapsed);
        job
    };
    let ended = at(hers(1), -100);
    let mut running = JobRecord { witness: Witness::Queue, seen: Some(Timestamp::now()), ..ended.clone() };
    running.outcome =
        Outcome { state: Some(State::Running), end: None, elapsed: Some(Seconds(100)), ..running.outcome };
    let sandbox = Sandbox::with([running]);
    let pseudonym = forget(&sandbox, "wrenna");
    let step = measured(&ended, "0", "n1", 60, 1);
    sandbox.record([NodeRecord { start_ms: step.start_ms + 500_000, ..step }]);
    assert_forgotten(&sandbox);
    sandbox.record([ended]);
    assert_forgotten(&sandbox);
    sandbox.record([at(hers(2), 50)]);
    assert_eq!(users(&sandbox, &pseudonym), json!([["1", "*"], ["2", "wrenna"]]));
}

#[test]
fn slurmdbds_members_and_renamings_do_not_bring_them_back() {
    let sandbox = site();
    sandbox.write("slurm.conf", "ClusterName=lab\nAccountingStorageType=accounting_storage/slurmdbd\n");
    sandbox.program("scontrol", "");
    sandbox.program("squeue", "");
    sandbox.program("sacct", "");
    let script = format!(
        "case $* in
        *transactions*) cat {:?} ;;
        *'show assoc'*) printf 'root|||\\nmoss||root|\\nmoss|wrenna||\\nmoss|pike||\\n' ;;
        *WithCoord*) echo 'moss|wrenna' ;;
        *'show config'*) echo 'SlurmUser = me({})' ;;
        esac",
        sandbox.path("renamings"),
        sledger_site::names::me().uid
    );
    sandbox.program("sacctmgr", &script);
    let renamed = |renamings: &[(i64, &str, &str)]| {
        let line = |(time, old, new): &(i64, &str, &str)| format!("{time}|(name='{old}')|name='{new}'\n");
        sandbox.write("renamings", String::from_iter(renamings.iter().map(line)));
        sandbox.typed("import --since 2024-01-01").succeeded();
    };
    let first = (NEW_YEAR + 20 * HOUR, "wrenn-maiden", "wrenna");
    renamed(&[first]);
    let pseudonym = forget(&sandbox, "wrenna");
    assert_forgotten(&sandbox);
    // Her jobs come under her next name before the renaming is heard of.
    import(&sandbox, &[row(8, "wrenn-maiden", ""), row(9, "wrenn-gone", "")]);
    renamed(&[first, (Timestamp::now().0 + 5, "wrenna", "wrenn-gone")]);
    assert_forgotten(&sandbox);
    assert_eq!(sandbox.rows(&["jobs", "-u", &pseudonym]).len(), 6);
}

#[test]
fn others_who_had_the_name_or_the_uid_keep_their_runs() {
    let mut in_her_folder = owned(4, "pike", 64_002);
    (in_her_folder.request.work_dir, in_her_folder.association.account) =
        (Some("/home/wrenna".into()), Some("wrenna".into()));
    let sandbox =
        Sandbox::with([hers(1), owned(2, "wrenna", 64_003), owned(3, "lark", UID), in_her_folder, hers(5)]);
    for (line, said) in [
        ("wrenna", "wrenna has had the uids 64003, 987654321, which may be several people"),
        ("987654321", "has had the names lark, wrenna"),
        ("wrenna --uid 5", "and not 5"),
        ("wrena", "the store has nothing of the user \"wrena\""),
    ] {
        sandbox.typed(&format!("forget {line} --yes")).failed_with(1, said);
    }
    let ran = sandbox.typed("forget wrenna --uid 987654321 --yes").succeeded();
    for part in
        ["the runs of \"lark\" stay", "the uid 64003 stay", "the account wrenna", "or the like in 1 run"]
    {
        assert_contains(&ran.stderr, part);
    }
    sandbox.stdout(&["rebuild"]);
    assert_eq!(
        users(&sandbox, ran.stdout.split_whitespace().last().unwrap()),
        json!([["1", "*"], ["2", "wrenna"], ["3", "lark"], ["4", "pike"], ["5", "*"]])
    );
}

#[test]
fn a_forgetting_that_is_killed_is_whole_or_absent() {
    let sandbox =
        Sandbox::with((1..=4500).map(|id| if id % 10 == 0 { hers(id) } else { owned(id, "pike", 64_002) }));
    let counts = || pick(&sandbox.rows(&["usage", "--by", "user", "--where", "name is known"]), "user,jobs");
    let (absent, whole) = (counts(), json!([["pike", 4050]]));
    sandbox.stdout(&["backup", "copy"]);
    let began = Instant::now();
    sandbox.typed("forget wrenna --yes --store copy").succeeded();
    let took = began.elapsed();
    for tenths in [3, 7, 9] {
        let mut killed =
            sandbox.command(&["forget", "wrenna", "--yes"]).stdout(Stdio::null()).spawn().unwrap();
        thread::sleep(took * tenths / 10);
        killed.kill().and_then(|()| killed.wait()).unwrap();
        assert!([&absent, &whole].contains(&&counts()), "{}", counts());
    }
    sandbox.typed("forget wrenna --yes").succeeded();
    assert_eq!(counts(), whole);
    assert_eq!(traces_in(&sandbox.path("store")), [""; 0]);
}

#[test]
fn what_a_killed_forgetting_left_in_the_files_is_found_and_erased() {
    let sandbox = site();
    sandbox.stdout(&["jobs"]);
    let store = sledger_store::Store::open(&sandbox.path("store")).unwrap();
    let batch = store.batch().unwrap();
    batch.set_note(&format!("{}limits", sledger_store::CACHED), UID.to_string()).and(batch.commit()).unwrap();
    store.forget("wrenna", &[], false).unwrap().unwrap();
    assert!(!traces_in(&sandbox.path("store")).is_empty());
    assert_contains(&sandbox.typed("doctor").stdout, "a forgetting was interrupted");
    sandbox.stdout(&["rebuild"]);
    assert_forgotten(&sandbox);
}

#[test]
fn closed_statements_keep_every_figure_and_get_no_adjustment() {
    let sandbox = site();
    sandbox.stdout(&["backup", "open"]);
    sandbox.typed("books refund 4 --reason Outage").succeeded();
    sandbox.typed("books close 2024-01 --yes").succeeded();
    sandbox.stdout(&["backup", "closed"]);
    // Now only the books have her jobs 1 and 2.
    sandbox.typed("prune --before 2024-01-01T03:00 --yes").succeeded();
    let books = |store: &str, pseudonym: &str| {
        let reports = [
            "statement -A moss --month 2024-01",
            "statement -A moss --month 2024-01 --itemize",
            "statement -A moss --month 2024-02",
            "books log",
        ];
        let text =
            reports.map(|it| sandbox.typed(&format!("{it} --store {store} --format csv")).succeeded().stdout);
        assert!(pseudonym == "wrenna" || !text.concat().contains("wrenna"), "{text:?}");
        let mut lines = Vec::from_iter(text.concat().lines().map(|line| line.replace(pseudonym, "wrenna")));
        lines.sort();
        lines
    };
    let before = books("store", "wrenna");
    let pseudonym = forget(&sandbox, "wrenna");
    assert_forgotten(&sandbox);
    assert_eq!(books("store", &pseudonym), before);

    // Books that come with another store lose the name too.
    let pseudonym = forget(&sandbox, "wrenna --store open");
    sandbox.typed("import closed --store open").succeeded();
    assert_eq!(traces_in(&sandbox.path("open")), [""; 0]);
    assert_eq!(books("open", &pseudonym), books("closed", "wrenna"));
}

#[test]
fn a_restore_forgets_one_whose_runs_had_all_been_pruned() {
    let sandbox = Sandbox::with([hers(1), hers(2)]);
    sandbox.write("sledger.toml", RATES);
    for line in ["books close 2024-01 --yes", "prune --before 2024-01-31 --yes", "backup older"] {
        sandbox.typed(line).succeeded();
    }
    assert_contains(&sandbox.typed("forget wrenna --yes").succeeded().stdout, "2 runs");
    sandbox.typed("import store --store older").succeeded();
    assert_eq!(traces_in(&sandbox.path("older")), [""; 0]);
    let billed = sandbox.typed("statement -A moss -S 2024-01 -E 2024-03 --store older").succeeded().stdout;
    assert!(!billed.contains("wrenna") && !billed.contains("corrected"), "{billed}");
}
