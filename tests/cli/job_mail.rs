//! `sledger-mail`, called as slurmctld calls it. `tests/slurm` has the real one.

use std::{
    fs,
    os::unix::{fs::symlink, process::CommandExt},
    process::Command,
};

use serde_json::{Value, json};
use sledger_record::*;

use crate::{mailbox::*, support::*};

const RATES: &str = "[billing]\ncurrency = 'EUR'\n[[billing.rates]]\nfrom = 2020-01-01\ncpu_hour = 0.25\n";

type Variables<'a> = &'a [(&'a str, &'a str)];

/// Wren's job has just ended, after an hour.
fn ended(id: &str, allocated: &str) -> JobRecord {
    let mut job = job(id, "wren", Timestamp::now().0 - NEW_YEAR - HOUR, HOUR, allocated);
    (job.association.uid, job.request.time_limit) = (Some(64_001), Some(TimeLimit::Limited(Seconds(36_000))));
    job
}

fn call(sandbox: &Sandbox, subject: &str, to: &str, variables: Variables) -> Ran {
    let (sledger, link) = (sandbox.command(&[]), sandbox.path("sledger-mail"));
    if !link.exists() {
        symlink(sledger.get_program(), &link).unwrap();
    }
    let mut command = Command::new(link);
    command.env_clear().envs(sledger.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.envs([("SLURM_JOB_UID", "64001"), ("SLURM_JOB_USER", "wren"), ("SLURM_CLUSTER_NAME", "lab")]);
    command.envs([("SLURM_JOB_MAIL_TYPE", "Ended"), ("SLURM_JOB_ID", "7"), ("SLURM_JOB_RESTART_COUNT", "0")]);
    command.envs(variables.iter().copied()).args(["-s", subject, to]).output().unwrap().into()
}

fn queued(sandbox: &Sandbox) -> usize {
    files_in(sandbox.path("store/mail")).iter().filter(|path| path.ends_with(".json")).count()
}

fn all_mail(sandbox: &Sandbox, mailbox: &Mailbox) -> Vec<Value> {
    wait_until("the queue to empty", || queued(sandbox) == 0);
    mailbox.take()
}

fn with_subject<'a>(mails: &'a [Value], subject: &str) -> &'a Value {
    mails
        .iter()
        .find(|mail| mail["subject"] == subject)
        .unwrap_or_else(|| panic!("no {subject} in {mails:#?}"))
}

#[test]
#[ignore = "needs aiosmtpd: scripts/test tools"]
fn a_mail_waits_for_its_records_and_tells_use_cost_and_requests() {
    let mut job = ended("7", "cpu=4,mem=8G,node=1");
    job.request.submit_line = Some("sbatch --export=TOKEN=hunter2".into());
    job.request.stderr_path = Some("/logs/%j.err".into());
    job.request.layout = crate::advise::one_task(4);
    let mut batch = measured(&job, "batch", "n1", 3600, 1024);
    let cpu = Some(Series::new(1_800_000, &[0, 2_000_000]));
    batch.timeline = Some(Timeline { cpu, ..Timeline::default() });
    let sandbox = Sandbox::with([job]);
    for earlier in ["5", "6"].map(|id| ended(id, "cpu=4,mem=8G,node=1")) {
        sandbox.record([
            sledger_record::Record::from(measured(&earlier, "batch", "n1", 3600, 1024)),
            earlier.into(),
        ]);
    }
    let mailbox = Mailbox::of(&sandbox, &format!("wait = 600\n{RATES}"));
    call(&sandbox, "Slurm Job_id=7 Name=work Ended", "wren", &[]).succeeded();
    wait_until("the sender's first look", || sandbox.path("store/ledger.db").exists());
    sandbox.stdout(&["notify"]);
    assert!(mailbox.take().is_empty());

    sandbox.record([batch]);
    let [mail] = &all_mail(&sandbox, &mailbox)[..] else { panic!("not one mail") };
    assert_eq!(
        pick(std::slice::from_ref(mail), "from,to,subject"),
        json!([["hpc@example.org", ["wren@example.org"], "Slurm Job_id=7 Name=work Ended"]])
    );
    let use_and_cost =
        ["01:00:00 of 10:00:00 (10%)", "01:00:00 of 04:00:00 (25%)", "peak 1G of 8G", "1.00 EUR"];
    assert_says(
        mail,
        &[&["Job 7 (work) completed", "▁▁▁█", "up to 2", "/logs/7.err"], &use_and_cost[..]].concat(),
    );
    // Three runs get half as much memory again, and three times their time. The command says the same.
    let advice = ["#SBATCH --mem=1536M", "#SBATCH --time=03:00:00", "#SBATCH --cpus-per-task=1"];
    assert_says(mail, &advice);
    advice.iter().for_each(|line| assert_contains(&sandbox.stdout(&["advise"]), line));
    use_and_cost.iter().for_each(|part| assert_contains(mail["html"].as_str().unwrap(), part));
    assert!(!mail.to_string().contains("hunter2") && !mail.to_string().contains("missing"));
}

#[test]
#[ignore = "needs aiosmtpd: scripts/test tools"]
fn each_kind_of_event_gets_its_mail_and_says_what_is_missing() {
    let mut requeued = ended("8", "cpu=1");
    requeued.outcome.state = Some(State::Requeued);
    let mut foreign = ended("9", "cpu=1");
    (foreign.association.user, foreign.association.uid) = (Some("finch".into()), Some(64_002));
    foreign.request.name = Some("confidential".into());
    let task = |index: u32| {
        let mut task = ended(&format!("20_{index}"), "cpu=2,mem=1G");
        task.id.raw = Some(20 + index);
        if index == 2 {
            (task.outcome.state, task.outcome.exit_code) = (Some(State::Failed), Some(3));
        }
        [Record::from(measured(&task, "batch", "n1", 3600, 100 << index)), task.into()]
    };
    let sandbox = Sandbox::with([ended("7", "cpu=1"), requeued, foreign, job("10", "wren", 0, 60, "cpu=1")]);
    sandbox.record((0..3).flat_map(task));
    let mailbox = Mailbox::of(&sandbox, "wait = 0");
    let (id, event) = ("SLURM_JOB_ID", "SLURM_JOB_MAIL_TYPE");
    let of_task = [(id, "20"), ("SLURM_ARRAY_JOB_ID", "20"), ("SLURM_ARRAY_TASK_ID", "0")];
    let nothing = ["records have not arrived"];
    let cases: [(&str, Variables, &[&str]); 9] = [
        ("unmeasured", &[], &["Measurements from the nodes are missing", "not measured"]),
        ("began", &[(event, "Began")], &["Job 7 (work) has started", "10:00:00"]),
        ("late", &[(event, "Reached 80% of time limit")], &["has reached 80% of its time limit"]),
        ("requeued", &[(id, "8"), (event, "Requeued")], &["Job 8 (work) was requeued"]),
        ("second attempt", &[(id, "8"), ("SLURM_JOB_RESTART_COUNT", "1")], &nothing),
        ("another's", &[(id, "9")], &nothing),
        ("an id of 2024", &[(id, "10")], &nothing),
        ("Slurm Array Task", &of_task, &["Job 20_0 (work) completed", "peak 100M of 1G"]),
        (
            "Slurm Array Summary Job_id=20_*",
            &of_task,
            &[
                "3 tasks: 2 completed, 1 failed",
                "6.00 CPU hours held, 50% used",
                "Median        01:00:00    200M",
                "code 3",
            ],
        ),
    ];
    cases
        .iter()
        .for_each(|(subject, variables, _)| drop(call(&sandbox, subject, "wren", variables).succeeded()));
    let mails = all_mail(&sandbox, &mailbox);
    assert_eq!(mails.len(), cases.len());
    cases.iter().for_each(|(subject, _, due)| assert_says(with_subject(&mails, subject), due));
    assert!(!json!(mails).to_string().contains("confidential"));
}

#[test]
#[ignore = "needs aiosmtpd and msmtp: scripts/test tools"]
fn users_text_adds_no_header_recipient_option_or_markup() {
    let name = "<img src=x>{{ 7 * 7 }} ü\r\nBcc: eve@example.org\n.\n#SBATCH --evil";
    let mut job = ended("7", "cpu=1");
    (job.request.name, job.request.comment) = (Some(name.into()), Some(name.into()));
    let sandbox = Sandbox::with([job]);
    let mailbox = Mailbox::start(&sandbox, 0, &[]);
    mailbox.put_behind_sendmail(&sandbox, "wait = 0");
    let hostile = [
        "-oQ/tmp",
        "a@example.org,eve@example.org",
        "a@example.org\nBcc: eve@example.org",
        "|cat",
        "./file",
        "a b",
        "",
    ];
    for to in hostile {
        call(&sandbox, &format!("Name={name}"), to, &[]).succeeded();
    }
    let mails = all_mail(&sandbox, &mailbox);
    assert_eq!(
        sandbox.read("arguments"),
        "-i -f hpc@example.org -- wren@example.org\n".repeat(hostile.len())
    );
    assert_eq!(mails.len(), hostile.len());
    for mail in &mails {
        assert_eq!(mail["to"], json!(["wren@example.org"]));
        assert_eq!(mail["subject"], format!("Name={}", name.replace('\r', "\\r").replace('\n', "\\n")));
        assert!(!mail["headers"].to_string().contains("bcc"));
        assert_says(mail, &["<img src=x>{{ 7 * 7 }} ü\\r\\nBcc", "--mail-user is not one plain address"]);
        assert!(!mail["text"].as_str().unwrap().contains("\n#SBATCH --evil"));
        let html = mail["html"].as_str().unwrap();
        assert!(html.contains("&lt;img") && !html.contains("<img"), "{html}");
    }

    mailbox.configure(&sandbox, "wait = 0\nmax_recipients = 2\n[mail.addresses]\nwren = 'w.ren@example.com'");
    call(&sandbox, "two", "wren, o'neil+hpc@example.org", &[]).succeeded();
    assert_eq!(
        pick(&all_mail(&sandbox, &mailbox), "to"),
        json!([[["w.ren@example.com"]], [["o'neil+hpc@example.org"]]])
    );
}

/// Queues a request of a minute ago, which only `sledger notify` will send.
fn leave_request(sandbox: &Sandbox, place: usize, to: &str) {
    let asked_ms = Timestamp::now_ms() - 60_000;
    let request = json!({
        "format": 1, "asked_ms": asked_ms, "subject": to, "to": to, "event": "Ended", "job": 7, "uid": 64_001, "user": "wren"
    });
    sandbox.write(&format!("store/mail/{place:02}-1.json"), request.to_string());
}

#[test]
#[ignore = "needs aiosmtpd: scripts/test tools"]
fn a_fault_of_one_recipient_holds_up_no_other_mail() {
    let sandbox = Sandbox::with([ended("7", "cpu=1")]);
    let mailbox = Mailbox::of(&sandbox, "max_recipients = 3");
    let stages =
        Vec::from_iter(REPLIES_TO_ONE.iter().zip(0..).map(|((stage, ..), n)| format!("{stage}-u{n}")));
    mailbox
        .reply_with(&Vec::from_iter(stages.iter().zip(REPLIES_TO_ONE).map(|(stage, it)| (&**stage, it.1))));
    (0..REPLIES_TO_ONE.len()).for_each(|place| leave_request(&sandbox, place, &format!("u{place}")));
    leave_request(&sandbox, 20, "u0,gone,finch");
    leave_request(&sandbox, 21, "wren");
    let recipients = || Vec::from_iter(mailbox.take().iter().map(|mail| mail["to"][0].to_string())).join(" ");

    let ran = sandbox.run(&["notify"]);
    assert_eq!(recipients(), r#""finch@example.org" "wren@example.org""#);
    ran.failed_with(1, "some job mail cannot be sent now");
    let refused = pick(&sandbox.rows(&["notify", "--history"]), "to");
    assert_eq!(refused, json!([["u5"], ["u6"], ["u7"], ["u8"], ["gone"]]));
    mailbox.reply_with(&[]);
    sandbox.stdout(&["notify"]);
    assert_eq!(recipients(), [0, 1, 2, 3, 4, 0].map(|n| format!("\"u{n}@example.org\"")).join(" "));
}

#[test]
#[ignore = "needs aiosmtpd: scripts/test tools"]
fn a_refusal_of_this_host_or_its_sender_loses_no_mail() {
    let sandbox = Sandbox::with([ended("7", "cpu=1")]);
    let mailbox = Mailbox::of(&sandbox, "");
    ["wren", "finch"].iter().enumerate().for_each(|(place, to)| leave_request(&sandbox, place, to));
    for (stage, reply) in REPLIES_TO_ALL {
        mailbox.reply_with(&[(stage, reply)]);
        let ran = sandbox.run(&["notify"]);
        assert_eq!(queued(&sandbox), 2, "{reply}");
        ran.failed_with(1, &reply[4..]);
    }
    mailbox.reply_with(&[REPLIES_TO_ALL[1]]);
    assert_contains(&sandbox.run(&["doctor"]).stdout, "at MAIL FROM");
    mailbox.reply_with(&[]);
    sandbox.stdout(&["notify"]);
    assert_eq!(mailbox.take().len(), 2);
}

#[test]
#[ignore = "needs aiosmtpd: scripts/test tools"]
fn job_mail_goes_where_the_test_mail_goes() {
    let sandbox = Sandbox::with([ended("7", "cpu=1")]);
    let mailbox = Mailbox::start(&sandbox, 0, &[]);
    let configure = |more: &str| {
        let smtp = format!("smtp = 'smtp://127.0.0.1:{}'", mailbox.port);
        sandbox.write("sledger.toml", format!("[mail]\nfrom = 'hpc@example.org'\n{smtp}\n{more}"));
    };
    let (domain, listed) = ("MailDomain=slurm.example.org", "[mail.addresses]\nwren = 'w.ren@example.com'");
    for (of_slurm, own, from_slurmctld, due) in [
        (domain, listed, "wren@slurm.example.org", "w.ren@example.com"),
        (domain, "domain = 'example.org'", "wren@slurm.example.org", "wren@example.org"),
        (domain, "", "wren@slurm.example.org", "wren@slurm.example.org"),
        ("", "", "wren", "wren"),
    ] {
        sandbox.write("slurm.conf", of_slurm);
        configure(own);
        leave_request(&sandbox, 0, from_slurmctld);
        sandbox.stdout(&["notify"]);
        sandbox.stdout(&["notify", "--test", "wren"]);
        assert_eq!(pick(&mailbox.take(), "to"), json!([[[due]], [[due]]]));
    }

    // Exim's words. The mail waits until the site has a domain.
    mailbox.reply_with(&[("rcpt", "501 <wren>: recipient address must contain a domain")]);
    leave_request(&sandbox, 0, "wren");
    sandbox.run(&["notify"]).failed_with(1, "set `domain` in [mail]");
    mailbox.reply_with(&[]);
    configure("domain = 'example.org'");
    sandbox.stdout(&["notify"]);
    assert_eq!(mailbox.take_one()["to"], json!(["wren@example.org"]));
}

#[test]
#[ignore = "needs aiosmtpd: scripts/test tools"]
fn mail_outlasts_the_mail_server_and_is_sent_once() {
    let sandbox = Sandbox::with([ended("7", "cpu=1")]);
    let port = Mailbox::of(&sandbox, "wait = 0").port;
    for to in ["later", "gone", "wren"] {
        call(&sandbox, to, to, &[]).succeeded();
    }
    wait_until("a try", || sandbox.path("store/mail/last-fault").exists());
    assert_contains(&sandbox.stdout(&["metrics"]), "sledger_waiting_mails 3\n");
    assert_contains(&sandbox.run(&["doctor"]).stdout, "job mail waits: smtp://127.0.0.1");

    let mailbox = Mailbox::start(&sandbox, port, &[]);
    wait_until("all but the deferred mail", || queued(&sandbox) == 1);
    assert_eq!(mailbox.take_one()["subject"], "wren");
    assert_contains(
        &sandbox.run(&["doctor"]).stdout,
        "1 mail had to be given up in the last day; the last, to gone",
    );
    let [refused] = &sandbox.rows(&["notify", "--history"])[..] else { panic!("not one refusal") };
    assert!(
        refused["to"] == "gone" && refused["status"].as_str().unwrap().contains("no such user"),
        "{refused}"
    );
    sandbox.write("mails/welcome", "");
    sandbox.stdout(&["notify"]);
    assert_eq!(pick(&all_mail(&sandbox, &mailbox), "subject"), json!([["later"]]));
}

#[test]
#[ignore = "needs aiosmtpd: scripts/test tools"]
fn slurms_plain_mail_goes_out_whatever_fails() {
    let sandbox = Sandbox::with([ended("7", "cpu=1")]);
    sandbox.program("mail", &format!("echo \"$@\" >>{}", sandbox.path("plain").display()));
    call(&sandbox, "mail is off", "-a/etc/hosts", &[]).succeeded();
    sandbox.write("sledger.toml", "[mail\n");
    call(&sandbox, "broken settings", "w@example.org", &[]).succeeded();
    wait_until("the queue to empty", || queued(&sandbox) == 0);
    assert_eq!(sandbox.read("plain"), "-s mail is off wren\n-s broken settings w@example.org\n");

    let mailbox =
        Mailbox::of(&sandbox, &format!("wait = 0\ntemplates = '{}'", sandbox.path("own").display()));
    let bare = |subject: &str| {
        let mails = all_mail(&sandbox, &mailbox);
        assert_eq!(pick(&mails, "subject,html"), json!([[subject, null]]));
    };
    sandbox.write(
        "own/job.html",
        "{% extends 'builtin.html' %}{% block footer %}Ask about {{ job.job_id }}{% endblock %}",
    );
    sandbox.write("own/mail.txt", "{{ user }}: {{ job.state }}");
    call(&sandbox, "own", "wren", &[]).succeeded();
    let own = &all_mail(&sandbox, &mailbox)[0];
    assert_eq!(own["text"].as_str().unwrap().trim(), "wren: COMPLETED");
    ["Ask about 7", "Job 7 (work) completed"]
        .iter()
        .for_each(|it| assert_contains(own["html"].as_str().unwrap(), it));

    sandbox.write(
        "own/mail.txt",
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
    );
    call(&sandbox, "endless template", "wren", &[]).succeeded();
    bare("endless template");
    fs::remove_file(sandbox.path("own/mail.txt")).unwrap();
    for file in files_in(sandbox.path("store")).iter().filter(|file| file.contains("ledger.db")) {
        fs::write(file, [7; 9000]).unwrap();
    }
    call(&sandbox, "damaged store", "wren", &[]).succeeded();
    bare("damaged store");
    let elsewhere = sandbox.path("plain/store");
    call(&sandbox, "no store", "wren", &[("SLEDGER_STORE", elsewhere.to_str().unwrap())])
        .failed_with(1, "plain mail was sent");
    bare("no store");
}

#[test]
#[ignore = "needs aiosmtpd: scripts/test tools"]
fn the_settings_are_those_of_the_controller_that_asks() {
    let sandbox = Sandbox::with([ended("7", "cpu=1")]);
    let (mailbox, conf) = (Mailbox::of(&sandbox, "wait = 0"), sandbox.write("slurm.conf", ""));
    symlink(sandbox.command(&[]).get_program(), sandbox.path("sledger-mail")).unwrap();
    // A shell stands in for it, and like it hands on none of its own variables.
    let script = "/usr/bin/env -i SLEDGER_STORE=store ./sledger-mail -s found wren; exit $?";
    let mut controller = Command::new("/bin/sh");
    controller.arg0("/usr/sbin/slurmctld").args(["-c", script]).env("SLURM_CONF", conf);
    Ran::from(controller.current_dir(sandbox.path("")).output().unwrap()).succeeded();
    assert_eq!(pick(&all_mail(&sandbox, &mailbox), "to,subject"), json!([[["wren@example.org"], "found"]]));
}

#[test]
#[ignore = "needs aiosmtpd: scripts/test tools"]
fn a_request_of_format_1_is_sent_and_a_newer_one_is_left() {
    let sandbox = Sandbox::with([job("7", "wren", 0, 60, "cpu=1")]);
    let mailbox = Mailbox::of(&sandbox, "");
    sandbox.write("store/mail/1-1.json", fs::read(sample("../fixtures/mail-request-1.json")).unwrap());
    sandbox.write("store/mail/2-1.json", r#"{"format": 2}"#);
    assert_contains(&sandbox.run(&["notify"]).succeeded().stderr, "newer version");
    let mail = mailbox.take_one();
    assert_eq!(mail["to"], json!(["w@example.com"]));
    assert_says(&mail, &["Job 7 (work) completed"]);
    assert_eq!(queued(&sandbox), 1);
}

#[test]
#[ignore = "needs aiosmtpd and openssl: scripts/test tools"]
fn a_password_goes_only_to_a_server_with_a_trusted_certificate() {
    let sandbox = Sandbox::new();
    let options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=mail \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE -keyout key.pem -out cert.pem";
    let made = Command::new("openssl").args(options.split(' ')).current_dir(sandbox.path("")).output();
    Ran::from(made.unwrap()).succeeded();
    let mailbox = Mailbox::start(&sandbox, 0, &["cert.pem", "key.pem"]);
    let test = |url: &str, password: &str, trusted: Option<&str>| {
        let login =
            format!("smtp_user = 'hpc'\nsmtp_password_file = '{}'", sandbox.write("pw", password).display());
        let url = url.replace("HOST", &format!("127.0.0.1:{}", mailbox.port));
        sandbox.write("sledger.toml", format!("[mail]\nfrom = 'hpc@example.org'\nsmtp = '{url}'\n{login}"));
        let mut command = sandbox.command(&["notify", "--test", "wren@example.org"]);
        Ran::from(command.envs(trusted.map(|file| ("SSL_CERT_FILE", file))).output().unwrap())
    };
    test("smtp://HOST", "secret", None).failed_with(1, "only over TLS");
    test("smtp://hpc:secret@HOST?tls=required", "secret", None).failed_with(1, "everyone can read");
    test("smtp://HOST?tls=required", "secret", None).failed_with(1, "certificate");
    test("smtp://HOST?tls=required", "wrong", Some("cert.pem")).failed_with(1, "535");
    test("smtp://HOST?tls=required", "secret\n", Some("cert.pem")).succeeded();
    assert_says(&mailbox.take_one(), &["reaches you"]);
}

#[test]
#[ignore = "needs aiosmtpd: scripts/test tools"]
fn an_arrays_mail_counts_each_task_in_its_last_state() {
    let tasks = crate::arrays::sweep(Timestamp::now().0 - NEW_YEAR - HOUR);
    let sandbox = Sandbox::with(tasks.into_iter().map(|mut task| {
        task.association.uid = Some(64_001);
        task
    }));
    let mailbox = Mailbox::of(&sandbox, "wait = 0");
    let of_array = [("SLURM_JOB_ID", "400"), ("SLURM_ARRAY_JOB_ID", "400"), ("SLURM_ARRAY_TASK_ID", "206")];
    call(&sandbox, "Slurm Array Summary Job_id=400_*", "wren", &of_array).succeeded();
    let [mail] = &all_mail(&sandbox, &mailbox)[..] else { panic!("not one mail") };
    assert_says(
        mail,
        &["207 tasks: 201 completed, 5 failed, 1 out of time.", "400_42", "--array=3,9,17,40-42"],
    );
    assert!(!mail.to_string().contains("400_5") && !mail.to_string().contains(" more."), "{mail}");
}
