//! `--help`, the man pages and the completions.

use std::{fs, process::Command};

use crate::support::{Sandbox, assert_contains};

/// Those that `sledger --help` lists.
pub fn commands(sandbox: &Sandbox) -> Vec<String> {
    let help = sandbox.stdout(&["--help"]);
    let listed = help.lines().take_while(|line| *line != "Options:");
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let names: Vec<String> = names.filter(|name| !["", "help"].contains(name)).map(String::from).collect();
    assert!(names.iter().any(|name| name == "jobs"), "{help}");
    names
}

#[test]
fn every_help_has_an_example_of_its_command() {
    let sandbox = Sandbox::new();
    assert_contains(&sandbox.stdout(&["--help"]), "Examples:\n  sledger ");
    for command in commands(&sandbox) {
        for flag in ["-h", "--help"] {
            let help = sandbox.stdout(&[&command, flag]);
            let examples = help.split_once("\nExamples:\n").map_or("", |(_, examples)| examples);
            assert!(examples.contains(&format!("sledger {command}")), "{command} {flag} has no example");
        }
    }
}

#[test]
fn every_command_has_a_man_page_with_its_examples() {
    let sandbox = Sandbox::new();
    sandbox.stdout(&["man-pages", "man/man1"]);
    let page = |name: &str| fs::read_to_string(sandbox.path(format!("man/man1/{name}.1"))).unwrap();
    for command in commands(&sandbox) {
        assert_contains(&page(&format!("sledger-{command}")), ".SH EXAMPLES\n.nf\n");
        assert_contains(&page("sledger").replace('\\', ""), &format!("sledger-{command}(1)"));
    }
    assert_contains(&page("sledger-jobs"), r"\-\-since");
}

#[test]
#[ignore = "needs bash: scripts/test tools"]
fn bash_completes_commands_options_and_values() {
    let sandbox = Sandbox::new();
    let script = sandbox.write("completions", sandbox.stdout(&["completions", "bash"]));
    let complete = |typed: &str| {
        let ask = r#"source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            _sledger sledger "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo -n "${COMPREPLY[*]}""#;
        let answer = Command::new("bash").args(["-c", ask]).arg(&script).args(typed.split(' ')).output();
        String::from_utf8(answer.unwrap().stdout).unwrap()
    };
    assert_eq!(complete("sledger usa"), "usage");
    assert_eq!(complete("sledger jobs --sor"), "--sort");
    assert_eq!(complete("sledger jobs --format js"), "json");
    sandbox.run(&["completions", "tcsh"]).failed_with(2, "zsh");
}

#[test]
fn the_help_groups_every_command_by_who_needs_it() {
    let sandbox = Sandbox::new();
    let help = sandbox.stdout(&["--help"]);
    for (audience, command) in [("users", "job"), ("labs and researchers", "statement"), ("admins", "serve")]
    {
        let group =
            help.split("\n\n").find(|group| group.starts_with(&format!("Commands for {audience}:\n")));
        assert_contains(group.unwrap(), &format!("\n  {command} "));
    }
    assert_eq!(sandbox.stdout(&["help"]), help);
    assert!(!sandbox.stdout(&["job", "--help"]).contains("Commands for"));
    sandbox.stdout(&["man-pages", "man"]);
    assert_eq!(fs::read_dir(sandbox.path("man")).unwrap().count(), commands(&sandbox).len() + 1);
}
