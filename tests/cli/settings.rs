//! One sledger.toml serves hosts of different versions.

use crate::support::{Ran, Sandbox, assert_contains};

const NEWER: &str = "\
proxies_of_tomorrow = ['web']
store = 'STORE'

[lab]
hiden = ['guests']

[[tariffs.of_tomorrow]]
cpu_hour = 0.01
";

#[test]
fn unknown_keys_are_one_warning_and_the_rest_applies() {
    let sandbox = Sandbox::new();
    sandbox.write("sledger.toml", NEWER.replace("STORE", sandbox.path("site").to_str().unwrap()));
    sandbox.write("dump", "JobID|State|Start|End\n7|COMPLETED|1704067200|1704067260\n");
    let run = |args: &[&str]| Ran::from(sandbox.command(args).env_remove("SLEDGER_STORE").output().unwrap());
    for args in [&["import", "dump"][..], &["jobs"], &["usage"]] {
        let said = run(args).succeeded().stderr;
        let unknown = "`proxies_of_tomorrow` (line 1), `lab.hiden` (line 5), `tariffs` (line 7)";
        assert_eq!(said.matches(unknown).count(), 1, "{args:?}: {said}");
    }
    assert!(sandbox.path("site/ledger.db").exists());

    let found = run(&["doctor"]).stdout;
    assert_contains(&found, "`lab.hiden` in line 5 of");
    assert_contains(&found, "the nearest known key is `hidden`");
    assert_eq!(found.matches("the nearest known key").count(), 1, "{found}");
}

#[test]
fn a_known_key_with_a_wrong_value_stops_the_command() {
    let sandbox = Sandbox::new();
    sandbox.write("sledger.toml", "\nadmins = 'bob'");
    sandbox.run(&["serve"]).failed_with(1, "line 2");
    let found = sandbox.run(&["doctor"]).stdout;
    assert_contains(
        &found,
        "line 2, `admins = 'bob'`: invalid type: string \"bob\", expected a list in [ ]\n",
    );
}
