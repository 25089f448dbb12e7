//! Warnings, of jobs whose use is made up and so known.

use std::{fs, os::unix::fs::PermissionsExt, process::Stdio};

use serde_json::{Value, json};
use sledger_record::*;

use crate::{mailbox::*, support::*};

pub const DAY: i64 = 24 * HOUR;

pub fn ago(seconds: i64) -> i64 {
    Timestamp::now().0 - NEW_YEAR - seconds
}

/// It ran for ten hours until an hour ago, kept that many cores busy on its first node, and peaked at 1 GiB.
fn ended(id: u32, user: &str, allocated: &str, cores: u64) -> (JobRecord, NodeRecord) {
    let job = job(&id.to_string(), user, ago(11 * HOUR), 10 * HOUR, allocated);
    let batch = measured(&job, "batch", "n1", cores * 36_000, 1024);
    (job, batch)
}

pub fn add(sandbox: &Sandbox, (job, node): (JobRecord, NodeRecord)) {
    sandbox.record([Record::from(job), node.into()]);
}

/// It has run for two hours, with 900 MiB. Each GPU comes with how busy it was in each, in percent.
fn running(id: u32, user: &str, memory: &str, gpus: &[Option<[u64; 2]>]) -> (JobRecord, NodeRecord) {
    let allocated = format!("cpu=1,node=1,mem={memory},gres/gpu={}", gpus.len());
    let mut job = job(&id.to_string(), user, ago(2 * HOUR), 2 * HOUR, &allocated);
    let mut batch = measured(&job, "batch", "n1", 7200, 900);
    (job.witness, job.seen) = (Witness::Queue, Some(Timestamp::now()));
    job.outcome =
        Outcome { state: Some(State::Running), end: None, exit_code: None, signal: None, ..job.outcome };
    let gpu = |(busy, index): (&Option<[u64; 2]>, u32)| GpuRecord {
        index,
        watched: busy.map(|_| Millis(7_200_000)),
        busy: busy.map(|[first, second]| Millis((first + second) * 36_000)),
        timeline: busy.map(|busy| Series::new(3_600_000, &busy.map(|percent| percent * 10_000))),
        recent_permille: busy.map(|[_, second]| second as u16 * 10),
        ..GpuRecord::default()
    };
    batch.gpus = Some(gpus.iter().zip(0..).map(gpu).collect());
    batch.live = Some(Live {
        taken_ms: batch.end_ms,
        sent_ms: batch.end_ms,
        interval: Millis(600_000),
        window: Millis(600_000),
        cpu: Some(1_000_000),
        memory: Some(Bytes::from_mib(900)),
    });
    (job, batch)
}

fn failed(id: u32, user: &str, hours_ago: i64) -> JobRecord {
    let mut job = job(&id.to_string(), user, ago(hours_ago * HOUR), 5, "cpu=1");
    (job.outcome.state, job.outcome.exit_code) = (Some(State::Failed), Some(2));
    job
}

pub fn found(sandbox: &Sandbox, options: &[&str]) -> Value {
    pick(&sandbox.rows(&[&["notify"], options].concat()), "user,rule,job_ids")
}

#[test]
fn each_built_in_rule_finds_its_case_and_spares_the_ones_beside_it() {
    let sandbox = Sandbox::new();
    for case in [
        running(1, "idle", "8G", &[Some([0, 0])]),
        running(2, "one-idle", "8G", &[Some([90, 90]), Some([0, 0])]),
        running(3, "fell-idle", "8G", &[Some([90, 0])]),
        running(4, "busy", "8G", &[Some([0, 60])]),
        running(5, "unmeasured", "8G", &[None]),
        running(6, "full", "950M", &[]),
        ended(10, "serial", "cpu=16,node=1,mem=2G", 1),
        ended(11, "parallel", "cpu=16,node=1,mem=2G", 12),
        ended(12, "small", "cpu=8,node=1,mem=2G", 1),
        ended(13, "one-node", "cpu=32,node=4,mem=2G", 8),
        ended(14, "roomy", "cpu=1,node=1,mem=200G", 1),
    ] {
        add(&sandbox, case);
    }
    let mut pausing = running(7, "pausing", "8G", &[Some([90, 90])]);
    pausing.1.gpus.as_mut().unwrap()[0].recent_permille = Some(0);
    let mut stale = running(8, "stale", "950M", &[Some([0, 0])]);
    let live = stale.1.live.as_mut().unwrap();
    (live.taken_ms, live.sent_ms) = (live.taken_ms - 1_800_000, live.sent_ms - 1_800_000);
    let mut partial = ended(15, "partial", "cpu=32,node=4,mem=200G", 1);
    (partial.1.step, partial.1.step_nodes) = (StepId::parse("0").unwrap(), Some(4));
    let spread = ended(16, "spread", "cpu=32,node=2,mem=2G", 2);
    sandbox.record([measured(&spread.0, "0", "n2", 72_000, 100)]);
    [pausing, stale, partial, spread].into_iter().for_each(|case| add(&sandbox, case));
    sandbox.record([ended(17, "unknown", "cpu=64,node=1,mem=900G", 0).0]);
    sandbox.record((100..110).map(|id| failed(id, "failing", 3)));
    sandbox.record((200..209).map(|id| failed(id, "nine", 3)));
    sandbox.record((300..310).map(|id| failed(id, "cured", 3)));
    sandbox.record([job("310", "cured", ago(HOUR), 5, "cpu=1")]);

    assert_eq!(
        found(&sandbox, &["--dry-run", "--preview", "mails"]),
        json!([
            ["failing", "failures", "100,101,102,103,104,105,106,107,108,109"],
            ["fell-idle", "idle-gpu", "3"],
            ["full", "memory-limit", "6"],
            ["idle", "idle-gpu", "1"],
            ["one-idle", "idle-gpu", "2"],
            ["one-node", "unused-nodes", "13"],
            ["roomy", "excess-memory", "14"],
            ["serial", "serial-code", "10"],
        ])
    );
    for (user, evidence) in [
        ("one-idle", "1 of its 2 GPUs has been idle for at least 00:30:00"),
        ("full", "It uses 900M of its 950M"),
        ("serial", "1 job, 150 CPU hours unused"),
        ("serial", "It kept 1.00 of its 16 CPUs busy"),
        ("one-node", "No step worked on 3 of its 4 nodes"),
        ("roomy", "1,990 GiB hours unused"),
        ("failing", "code 2"),
    ] {
        assert_contains(&sandbox.read(&format!("mails/{user}.txt")), evidence);
    }
    assert!(!sandbox.read("mails/roomy.txt").contains("#SBATCH"), "one run is too few for advice");
    let rule = "defaults = false\n[[notify.rules]]\nname = 'a'\nwhere = 'cpu_efficiency < 0.07 or cpu_efficiency is unknown'";
    sandbox.write("sledger.toml", format!("[notify]\n{rule}"));
    assert_eq!(found(&sandbox, &["--dry-run"]), json!([["serial", "a", "10"]]));
}

#[test]
#[ignore = "needs aiosmtpd: scripts/test tools"]
fn a_person_gets_one_mail_once_even_from_several_runs_or_after_an_outage() {
    let sandbox = Sandbox::new();
    add(&sandbox, running(1, "wren", "8G", &[Some([0, 0])]));
    add(&sandbox, ended(2, "wren", "cpu=16,node=1,mem=2G", 1));
    add(&sandbox, ended(3, "finch", "cpu=32,node=1,mem=2G", 1));
    sandbox.run(&["notify"]).failed_with(1, "mail is off");
    let mailbox = Mailbox::of(&sandbox, "[[notify.rules]]\nname = 'idle-gpu'\nquiet = '0s'");
    assert_eq!(sandbox.rows(&["notify", "--dry-run"]).len(), 3);
    assert!(mailbox.take().is_empty());

    let runs = [(); 4].map(|()| sandbox.command(&["notify"]).stdout(Stdio::null()).spawn().unwrap());
    assert!(runs.map(|mut run| run.wait().unwrap().success()) == [true; 4]);
    let mails = mailbox.take();
    assert_eq!(pick(&mails, "to"), json!([[["finch@example.org"]], [["wren@example.org"]]]));
    assert_says(&mails[1], &["Job 1 ", "Its GPU has been idle", "scancel", "Job 2 ", "SLURM_CPUS_PER_TASK"]);
    assert!(!mails[1].to_string().contains("Job 3") && !mails[0].to_string().contains("Job 2"));

    // Only the rule without a period of quiet speaks again, and only of the new job.
    add(&sandbox, running(4, "wren", "8G", &[Some([0, 0])]));
    add(&sandbox, ended(5, "wren", "cpu=16,node=1,mem=2G", 1));
    let port = mailbox.port;
    drop(mailbox);
    sandbox.run(&["notify"]).failed_with(1, "the next run will send 1 mail");
    let mailbox = Mailbox::start(&sandbox, port, &[]);
    (0..2).for_each(|_| assert_eq!(found(&sandbox, &[]), json!([])));
    let text = mailbox.take_one()["text"].to_string();
    assert!(text.contains("Job 4") && !text.contains("Job 1") && !text.contains("Job 5"), "{text}");
    let history = sandbox.rows(&["notify", "--history", "-u", "wren"]);
    assert_eq!(pick(&history, "job_ids,status"), json!([["1", "sent"], ["2", "sent"], ["4", "sent"]]));
}

/// Each of them has a job that `serial-code` finds, and a digest to get.
fn with_wasteful<'a>(users: impl IntoIterator<Item = &'a str>) -> Sandbox {
    let sandbox = Sandbox::new();
    for (user, id) in users.into_iter().zip(1..) {
        add(&sandbox, ended(id, user, "cpu=16,node=1,mem=2G", 1));
        sandbox.record([job(&(id + 100).to_string(), user, ago(7 * DAY), HOUR, "cpu=1")]);
    }
    sandbox
}

#[test]
#[ignore = "needs aiosmtpd and msmtp: scripts/test tools"]
fn a_fault_of_one_recipient_holds_up_no_other_warning() {
    let users = Vec::from_iter((0..REPLIES_TO_ONE.len()).map(|place| format!("u{place}")));
    let stages =
        Vec::from_iter(REPLIES_TO_ONE.iter().zip(&users).map(|(it, user)| format!("{}-{user}", it.0)));
    for is_by_sendmail in [false, true] {
        let sandbox = with_wasteful(users.iter().map(String::as_str).chain(["wren"]));
        let mailbox = Mailbox::of(&sandbox, "");
        is_by_sendmail.then(|| mailbox.put_behind_sendmail(&sandbox, ""));
        mailbox.reply_with(&Vec::from_iter(stages.iter().zip(REPLIES_TO_ONE).map(|(at, it)| (&**at, it.1))));
        sandbox.run(&["notify"]).failed_with(1, "the next run will send");
        assert_eq!(mailbox.take_one()["to"], json!(["wren@example.org"]));
        let history = sandbox.rows(&["notify", "--history"]);
        for (notice, (stage, reply, is_final)) in history.iter().zip(REPLIES_TO_ONE) {
            // msmtp's exit code does not tell a final refusal of the text.
            let waits = !is_final || (is_by_sendmail && stage == "data");
            let due = if waits { "waiting" } else { "refused" };
            assert!(notice["status"].as_str().unwrap().starts_with(due), "{reply}: {notice}");
        }
        mailbox.reply_with(&[]);
        sandbox.stdout(&["notify"]);
        assert_eq!(mailbox.take().len(), 5 + usize::from(is_by_sendmail));
    }
}

#[test]
#[ignore = "needs aiosmtpd and msmtp: scripts/test tools"]
fn a_refusal_of_this_host_or_its_sender_loses_no_warning_or_digest() {
    let sandbox = with_wasteful(["finch", "wren"]);
    let mailbox = Mailbox::of(&sandbox, "");
    for command in ["notify", "notify --digest week"] {
        for (stage, reply) in REPLIES_TO_ALL {
            mailbox.reply_with(&[(stage, reply)]);
            sandbox.typed(command).failed_with(1, "the next run will send");
        }
    }
    // sendmail's own code for an unknown user, with its words for a relay that refuses us.
    mailbox.put_behind_sendmail(&sandbox, "");
    sandbox.program("sendmail", "echo '550 5.7.1 <wren@example.org>... Relaying denied' >&2; exit 67");
    sandbox.typed("notify").failed_with(1, "the next run will send 4 mails");
    mailbox.configure(&sandbox, "");
    mailbox.reply_with(&[("rcpt-finch", "550 5.1.1 User unknown")]);
    sandbox.typed("notify").failed_with(1, "2 refused mails will not be tried again");
    assert_eq!(mailbox.take().len(), 2);
}

#[test]
fn previews_are_closed_to_others_and_keep_the_mode_of_what_they_replace() {
    let sandbox = with_wasteful(["wren"]);
    let modes = || {
        sandbox.typed("notify --dry-run --preview new/mails").succeeded();
        let mode = |name| fs::metadata(sandbox.path(name)).unwrap().permissions().mode() & 0o777;
        ["new/mails", "new/mails/wren.txt", "new/mails/wren.html"].map(mode)
    };
    assert_eq!(modes(), [0o700, 0o600, 0o600]);
    for (name, mode) in [("new/mails", 0o750), ("new/mails/wren.txt", 0o664)] {
        fs::set_permissions(sandbox.path(name), fs::Permissions::from_mode(mode)).unwrap();
    }
    assert_eq!(modes(), [0o750, 0o664, 0o600]);
}

#[test]
fn a_cores_other_threads_are_not_taken_for_unused_nodes_or_cores() {
    let (sandbox, dump) = (Sandbox::new(), sample("site-cases/two_threads.psv"));
    let of = |dump: &str| found(&sandbox, &["--dry-run", "--data", dump, "-E", "2026-03-03"]);
    assert_eq!(of(&dump), json!([["jonas", "unused-nodes", "2"]]));
    // Now his script keeps 125 of its node's 128 threads busy. It still started nothing on the other node.
    sandbox.write("busy.psv", fs::read_to_string(&dump).unwrap().replace("10-12:00:00", "20-20:00:00"));
    assert_eq!(of("busy.psv"), json!([["jonas", "unused-nodes", "2"]]));

    for (id, user, asked) in [(1, "one-core", 1), (2, "eight", 8), (3, "one-core", 1), (4, "eight", 8)] {
        let (mut job, batch) = ended(id, user, "cpu=8,node=1,mem=2G", 1);
        job.request.resources.cpus = Some(asked);
        add(&sandbox, (job, batch));
    }
    assert_eq!(found(&sandbox, &["--dry-run"]), json!([["eight", "serial-code", "2,4"]]));
}

#[test]
fn a_gpu_that_no_step_holds_is_idle_unless_something_unseen_may_use_it() {
    let sandbox = Sandbox::new();
    // Its script keeps the first node's GPU busy, and the second node has another.
    let on_two_nodes = |id, user, change: &dyn Fn(&mut NodeRecord) -> Option<NodeRecord>| {
        let (mut job, mut batch) = running(id, user, "8G", &[Some([90, 90])]);
        job.outcome.allocated = tres::parse("cpu=2,node=2,mem=8G,gres/gpu=2").unwrap();
        sandbox.record(change(&mut batch));
        add(&sandbox, (job, batch));
    };
    let other = |batch: &NodeRecord, step| NodeRecord {
        step: StepId::parse(step).unwrap(),
        node: "n2".into(),
        ..batch.clone()
    };
    let ended_ago = |batch: &NodeRecord, minutes: i64| {
        Some(NodeRecord { end_ms: batch.end_ms - minutes * 60_000, live: None, ..other(batch, "0") })
    };
    on_two_nodes(1, "no-step", &|_| None);
    on_two_nodes(2, "long-over", &|batch| ended_ago(batch, 60));
    on_two_nodes(3, "within-grace", &|batch| ended_ago(batch, 25));
    on_two_nodes(4, "between-steps", &|batch| ended_ago(batch, 1));
    on_two_nodes(5, "adopted", &|batch| Some(NodeRecord { gpus: None, ..other(batch, "extern") }));
    on_two_nodes(6, "silent-node", &|batch| {
        Some(NodeRecord { step_nodes: Some(2), node: "n1".into(), ..other(batch, "0") })
    });
    on_two_nodes(7, "no-device-files", &|batch| batch.gpus.take().and(None));
    // With PrologFlags=Contain, an salloc has an extern step.
    let (job, batch) = running(10, "contained", "8G", &[None]);
    let usage = Usage { cpu: Some(Millis(5)), ..batch.usage.clone() };
    add(&sandbox, (job, NodeRecord { gpus: None, usage, ..other(&batch, "extern") }));
    // Without one, its user may be at work there through ssh.
    sandbox.record([running(8, "salloc", "8G", &[None]).0]);
    let mut top = sandbox.rows(&["top"]);
    top.retain(|row| !row["alerts"].is_null());
    top.sort_by_key(|row| row["job_id"].to_string());
    assert_eq!(
        pick(&top, "user,alerts,gpu_utilization_now"),
        json!([
            ["no-step", "idle GPU", 0.45],
            ["contained", "idle GPU", 0],
            ["long-over", "idle GPU", 0.45],
            ["within-grace", "idle GPU", 0.45]
        ])
    );
    assert_eq!(
        found(&sandbox, &["--dry-run", "--preview", "mails"]),
        json!([
            ["contained", "idle-gpu", "10"],
            ["long-over", "idle-gpu", "2"],
            ["no-step", "idle-gpu", "1"]
        ])
    );
    assert_contains(
        &sandbox.read("mails/no-step.txt"),
        "1 of its 2 GPUs has been idle for at least 00:30:00",
    );
}

#[test]
#[ignore = "needs aiosmtpd: scripts/test tools"]
fn exemptions_hold_and_a_mistaken_rule_reaches_nobody() {
    let sandbox = Sandbox::new();
    for (id, user) in (1..).zip(["a", "b", "c", "d", "e", "f", "g"]) {
        let (mut job, batch) = ended(id, user, "cpu=2", 1);
        (job.association.account, job.association.partition) = (Some(user.into()), Some(user.into()));
        add(&sandbox, (job, batch));
    }
    let rule =
        |name: &str, condition: &str| format!("[[notify.rules]]\nname = '{name}'\nwhere = '{condition}'\n");
    let exempt = "exempt_users = ['a']\nexempt_accounts = ['B']\nexempt_partitions = ['c']";
    let rules =
        [rule("all", "cpus > 0"), rule("some", "job_id_raw < 6"), rule("last", "job_id_raw = 7")].concat();
    let mailbox = Mailbox::of(&sandbox, &format!("[notify]\nmax_mails = 2\n{exempt}\n{rules}"));
    sandbox.run(&["notify"]).failed_with(1, "the rule all would warn 4 users, and max_mails is 2");
    assert_eq!(pick(&mailbox.take(), "to"), json!([[["d@example.org"]], [["e@example.org"]]]));
    sandbox.run(&["notify"]).failed_with(1, "the rule all");
    assert_says(&mailbox.take_one(), &["job_id_raw 7"]);

    for (settings, fault) in [
        ("[notify]\nexempt_user = ['a']", "`exempt_users`"),
        (&rule("x", "cpus > 1G"), "the rule \"x\""),
        (&(rule("x", "cpus > 1") + "quiet = '7'"), "`quiet` is \"7\""),
        (&rule("x", "cpus > 1").repeat(2), "two rules"),
        ("[[notify.rules]]\nname = 'idle-gpus'\ngrace = '1h'", "it needs `where`"),
    ] {
        mailbox.configure(&sandbox, settings);
        sandbox.run(&["notify"]).failed_with(1, fault);
        assert_contains(&sandbox.run(&["doctor"]).stdout, fault);
    }
    sandbox.run(&["notify", "-E", "1d"]).failed_with(2, "--dry-run");
    assert!(mailbox.take().is_empty());
}

#[test]
fn a_budget_is_told_once_when_nearly_and_once_when_wholly_spent() {
    let charged = |id, user, account: &str, cpus| {
        let mut job = ended(id, user, &format!("cpu={cpus}"), 0).0;
        job.association.account = Some(account.into());
        job
    };
    let sandbox = Sandbox::with([
        charged(1, "wren", "led", 9),
        charged(2, "finch", "open", 9),
        charged(3, "guest", "closed", 9),
    ]);
    sandbox.record([charged(4, "thrifty", "spare", 8)]);
    let books = "[billing]\ncurrency = 'EUR'\n[[billing.rates]]\nfrom = 2020-01-01\ncpu_hour = 1\n[coordinators]\nled = ['boss']\n\
        [accounts]\nled.budget = 100\nopen.budget = 100\nspare.budget = 100\nclosed = { budget = 100, members = ['other'] }";
    sandbox.write("sledger.toml", books);
    let told = || sandbox.rows(&["notify", "--no-mail"]);
    let first = told();
    assert_eq!(
        pick(&first, "user,rule,status"),
        json!([["boss", "budget", "not mailed"], ["finch", "budget", "not mailed"]])
    );
    assert_contains(first[0]["finding"].as_str().unwrap(), "led has spent 90.00 of 100.00 EUR (90%)");
    assert!(told().is_empty());
    sandbox.record([charged(5, "wren", "led", 2)]);
    assert_contains(&json!(told()).to_string(), "led has spent 110.00 of 100.00 EUR (110%); it ran out on");
    assert!(told().is_empty());
}

/// The fixture has a warning that was sent on 2024-01-10, a mail that still waits, and somebody who wants no digests.
#[test]
#[ignore = "needs aiosmtpd: scripts/test tools"]
fn notices_of_format_1_show_whether_jobs_improved_and_go_with_their_jobs() {
    let sandbox = Sandbox::new();
    for (id, day, cores) in [(1, 1, 16), (2, 5, 1), (3, 6, 1), (4, 10, 12), (5, 20, 1)] {
        let job = job(&id.to_string(), "wren", day * DAY, HOUR, "cpu=16");
        add(&sandbox, (job.clone(), measured(&job, "batch", "n1", cores * 3600, 10)));
    }
    sandbox.stdout(&["jobs"]);
    let database = rusqlite::Connection::open(sandbox.path("store/ledger.db")).unwrap();
    database.execute_batch(&fs::read_to_string(sample("../fixtures/notices-1.sql")).unwrap()).unwrap();
    drop(database);
    sandbox.stdout(&["rebuild"]);
    sandbox.stdout(&["backup", "copy"]);
    let history = |store| sandbox.rows(&["notify", "--history", "-S", "2024-01-01", "--store", store]);
    assert_eq!(
        pick(&history("copy"), "job_ids,status,measure,before,after,jobs_before,jobs_after"),
        json!([
            ["2,3", "sent", "cpu_efficiency", 0.0625, 0.75, 2, 1],
            [null, "waiting", null, null, null, null, null]
        ])
    );
    assert_eq!(found(&sandbox, &["--digest", "month", "--dry-run", "-E", "2024-02-03"]), json!([]));
    let mailbox = Mailbox::of(&sandbox, "");
    sandbox.stdout(&["notify"]);
    assert_eq!(mailbox.take_one()["subject"], "A digest");
    sandbox.typed("prune --before 2024-01-12 --yes").succeeded();
    assert_eq!(pick(&history("store"), "rule,status"), json!([["digest", "sent"]]));
}

#[test]
fn doctor_names_an_exemption_that_matches_nobody() {
    let (mut job, _) = ended(1, "root", "cpu=1", 1);
    let association = &mut job.association;
    [association.account, association.partition, association.qos] =
        ["lab", "debug", "low"].map(|it| Some(it.into()));
    let sandbox = Sandbox::with([job]);
    sandbox.stdout(&["jobs"]);
    let exempt = "exempt_users = ['root', 'rooot']\nexempt_accounts = ['LAB', 'lba']\n\
        exempt_partitions = ['debug', 'debgu']\nexempt_qos = ['low', 'lwo']";
    sandbox.write("sledger.toml", format!("store = {:?}\n[notify]\n{exempt}", sandbox.path("store")));
    let said = sandbox.run(&["doctor"]).stdout;
    let flagged =
        said.lines().filter(|line| line.contains("`exempt_")).map(|line| line.split('"').nth(1).unwrap());
    assert_eq!(Vec::from_iter(flagged), ["rooot", "lba", "debgu", "lwo"], "{said}");
}

#[test]
fn a_mail_about_several_clusters_names_each_jobs() {
    let sandbox = Sandbox::new();
    for id in 1..=7 {
        let (mut job, mut node) = ended(id, "wren", "cpu=16,node=1,mem=2G", 1);
        node.cluster = Some(if id < 7 { "alpha" } else { "beta" }.into());
        job.association.cluster = node.cluster.clone();
        add(&sandbox, (job, node));
    }
    found(&sandbox, &["--dry-run", "--preview", "mails"]);
    let mail = sandbox.read("mails/wren.txt");
    for part in ["About your jobs\n", "7 jobs", "Job 1 on alpha", " on alpha:\n"] {
        assert_contains(&mail, part);
    }
}

#[test]
fn memory_that_another_run_of_the_job_needed_is_no_excess() {
    let sandbox = Sandbox::new();
    for (id, user, days_ago, peak_gib) in
        [(10, "lately", 20, 150), (20, "long-ago", 60, 150), (30, "never", 20, 30)]
    {
        let memory = if user == "never" { "cpu=1,node=1,mem=40G" } else { "cpu=1,node=1,mem=200G" };
        let large = job(&id.to_string(), user, ago(days_ago * DAY), HOUR, memory);
        add(&sandbox, (large.clone(), measured(&large, "batch", "n1", 3600, peak_gib << 10)));
        add(&sandbox, ended(id + 1, user, "cpu=1,node=1,mem=200G", 1));
    }
    let warned = json!([["long-ago", "excess-memory", "21"], ["never", "excess-memory", "31"]]);
    assert_eq!(found(&sandbox, &["--dry-run"]), warned);
}
