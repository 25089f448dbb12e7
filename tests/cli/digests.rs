//! Digests, of jobs whose use is made up and so known.

use serde_json::{Value, json};

use crate::{
    mailbox::*,
    notify::{DAY, add, ago, found},
    serve::Serving,
    support::*,
};

#[test]
#[ignore = "needs aiosmtpd: scripts/test tools"]
fn each_digest_holds_what_its_reader_may_see_and_comes_once() {
    // Monday noon of last week.
    let monday = ago(0) / (7 * DAY) * 7 * DAY - 7 * DAY + 12 * HOUR;
    let sandbox = Sandbox::new();
    for (id, user, account, start, cpus) in [
        (1, "wren", "vision", monday, 4),
        (2, "finch", "physics", monday, 100),
        (3, "wren", "vision", monday - 7 * DAY, 2),
    ] {
        let mut job = job(&id.to_string(), user, start, 10 * HOUR, &format!("cpu={cpus}"));
        (job.association.account, job.request.name) =
            (Some(account.into()), Some(format!("{account}-job").into()));
        add(&sandbox, (job.clone(), measured(&job, "batch", "n1", 36_000, 10)));
    }
    let mailbox = Mailbox::of(
        &sandbox,
        "[coordinators]\ncs = ['boss']\nidle = ['nobodys-boss']\n[accounts.vision]\nparent = 'cs'",
    );
    sandbox.write("sledger.toml", format!("admins = ['admin']\n{}", sandbox.read("sledger.toml")));
    sandbox.stdout(&["notify", "--opt-out", "-u", "finch"]);
    (0..2).for_each(|_| drop(sandbox.stdout(&["notify", "--digest", "week"])));
    let mails = mailbox.take();
    assert_eq!(
        pick(&mails, "to"),
        json!([[["admin@example.org"]], [["boss@example.org"]], [["wren@example.org"]]])
    );
    let words = |mail: &Value| Vec::from_iter(mail["text"].as_str().unwrap().split_whitespace()).join(" ");
    for (mail, due) in mails.iter().zip([
        ["CPU hours 1,040 20.0", "finch 990 wren 30.0"],
        ["CPU hours 40.0 20.0 CPU used 25% 50%", "wren 30.0"],
        ["CPU hours 40.0 20.0 CPU used 25% 50%", "vision-job 30.0"],
    ]) {
        due.iter().for_each(|due| assert_contains(&words(mail), due));
    }
    assert!(["finch", "physics"].iter().all(|other| !json!(mails[1..]).to_string().contains(other)));
    sandbox.stdout(&["notify", "--opt-in", "-u", "finch"]);
    assert_eq!(found(&sandbox, &["--digest", "week"]), json!([["finch", "digest", null]]));
}

#[test]
fn a_user_opts_out_through_the_server_and_only_for_themselves() {
    let me = nix::unistd::User::from_uid(nix::unistd::Uid::effective()).unwrap().unwrap().name;
    let sandbox = Sandbox::with([job("1", &me, 0, HOUR, "cpu=1")]);
    let _serving = Serving::start(&sandbox);
    let due = || sandbox.rows(&["notify", "--digest", "month", "--dry-run", "-E", "2024-02-03"]).len();
    sandbox.typed("notify --opt-out -u wren --server ./socket").failed_with(1, "only the store's owner");
    sandbox.typed("notify --dry-run --server ./socket").failed_with(1, "on the store's host");
    assert_eq!(due(), 1);
    sandbox.typed("notify --opt-out --server ./socket").succeeded();
    assert_eq!(due(), 0);
    sandbox.typed("notify --opt-in --server ./socket").succeeded();
    assert_eq!(due(), 1);
}
