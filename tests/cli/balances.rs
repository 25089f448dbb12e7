//! `sledger export --to ondemand`

use std::{fs, os::unix::fs::MetadataExt};

use serde_json::{Value, json};
use sledger_site::names;

use crate::{serve::Serving, support::*};

/// 10 of `vision`'s 100 are spent, and 30 of `speech`'s 20. The budget of `past` has ended.
fn site(of_vision: &str, of_speech: &str) -> Sandbox {
    let charged = |id, account: &str, cpus| {
        let mut job = job(id, "wren", 0, HOUR, cpus);
        job.association.account = Some(account.into());
        job
    };
    let sandbox = Sandbox::with([mine(charged("1", "vision", "cpu=10")), charged("2", "speech", "cpu=30")]);
    set_members(&sandbox, of_vision, of_speech);
    sandbox
}

fn set_members(sandbox: &Sandbox, of_vision: &str, of_speech: &str) {
    let settings = format!(
        "[billing]\ncurrency = 'EUR'\n[[billing.rates]]\nfrom = 2020-01-01\ncpu_hour = 1\n\
         [accounts.vision]\nbudget = 100\nmembers = ['{of_vision}']\n\
         [accounts.past]\nbudget = 5\nuntil = 2021-01-01\nmembers = ['{of_vision}']\n\
         [accounts.speech]\nbudget = 20\nmembers = ['{of_speech}']"
    );
    sandbox.write("sledger.toml", settings);
}

fn balances(text: &str) -> Value {
    let file: Value = serde_json::from_str(text).unwrap();
    assert!(file["timestamp"].as_i64() > Some(NEW_YEAR));
    pick(file["balances"].as_array().unwrap(), "user,project,value")
}

#[test]
fn a_file_has_one_users_balances_even_if_an_admin_writes_it() {
    let me = names::me().name.unwrap().to_string();
    let sandbox = site(&me, "daemon");
    let _serving = Serving::start(&sandbox);
    let export = |options: &str| sandbox.typed(&format!("export --to ondemand -o - {options}"));
    for source in ["--store store", "--server ./socket"] {
        let own = export(source).succeeded().stdout;
        assert_eq!(balances(&own), json!([[me, "vision", 90.0]]));
        assert_contains(&own, r#""unit": "EUR""#);
    }
    assert_eq!(balances(&export("-u daemon").succeeded().stdout), json!([["daemon", "speech", -10.0]]));
    export("-u daemon --server ./socket").failed_with(1, "on the store's host");
    export("-A speech").failed_with(2, "no filter but -u");
}

#[test]
#[ignore = "needs root: scripts/test root"]
fn a_folder_has_a_private_file_for_each_user() {
    let sandbox = site("bin", "daemon");
    let export = || sandbox.typed("export --to ondemand -o balances");
    let of = |user: &str| balances(&sandbox.read(&format!("balances/{user}.json")));
    export().succeeded();
    assert_eq!(
        [of("bin"), of("daemon")],
        [json!([["bin", "vision", 90.0]]), json!([["daemon", "speech", -10.0]])]
    );
    let access =
        |path: &str| fs::metadata(sandbox.path(path)).map(|it| (it.uid(), it.mode() & 0o777)).unwrap();
    assert_eq!(
        [access("balances"), access("balances/bin.json")],
        [(0, 0o711), (names::uid_of("bin").unwrap(), 0o600)]
    );

    set_members(&sandbox, "daemon", "daemon");
    export().succeeded();
    assert_eq!((of("bin"), of("daemon").as_array().unwrap().len()), (json!([]), 2));
    std::os::unix::fs::chown(sandbox.path("balances"), Some(1), None).unwrap();
    export().failed_with(1, "it must be root's");
}
