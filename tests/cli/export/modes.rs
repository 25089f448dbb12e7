//! Who may read what a command writes.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
    path::Path,
    process::Command,
};

use rustix::fs::{XattrFlags, getxattr, setxattr};

use crate::support::*;

fn with_jobs() -> Sandbox {
    let mut one = job("1", "wren", HOUR, 60, "cpu=1,node=1,mem=1G");
    (one.association.account, one.outcome.node_list) = (Some("moss".into()), Some("n1".into()));
    Sandbox::with([one])
}

fn run_with_umask(sandbox: &Sandbox, umask: &str, line: &str) {
    let (sledger, mut shell) = (sandbox.command(&[]), Command::new("/bin/sh"));
    shell.env_clear().envs(sledger.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell.args(["-c", &format!("umask {umask}; exec \"$0\" {line}")]).arg(sledger.get_program());
    Ran::from(shell.current_dir(sandbox.path("")).output().unwrap()).succeeded();
}

/// Of the file or folder, and of all that is in it: each mode once.
fn modes(path: impl AsRef<Path>) -> Vec<u32> {
    let inside = if path.as_ref().is_dir() { files_in(&path) } else { Vec::new() };
    let mut modes = Vec::from_iter(inside.into_iter().flat_map(modes));
    modes.push(fs::metadata(path).unwrap().mode() & 0o777);
    modes.sort_unstable();
    modes.dedup();
    modes
}

fn chmod(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
fn new_files_of_jobs_and_their_folders_are_closed_to_others() {
    let sandbox = with_jobs();
    // Jobs that are all alike have no plot.
    sandbox.record([job("99", "wren", 0, 7, "cpu=3")]);
    for line in [
        "export --to parquet -o out/ledger",
        "export --to sacct -o out/a.psv",
        "export --to swf -o out/a.swf",
        "export --to xdmod -o out/a.log",
        "report -o out/a.html",
        "statement -A moss --month 2024-01 -o out/a.html",
        "batsim -o out/a.json --platform out/a.xml",
        "batsim out/users",
        "metrics -o out/a.prom",
        "stats -r -o out",
        "stats -p --image svg -o out",
    ] {
        run_with_umask(&sandbox, "022", line);
        assert_eq!(modes(sandbox.path("out")), [0o600, 0o700], "{line}");
        fs::remove_dir_all(sandbox.path("out")).unwrap();
    }
    run_with_umask(&sandbox, "022", "man-pages out");
    assert_eq!(modes(sandbox.path("out")), [0o644, 0o755]);
}

fn assert_replacing_keeps_mode_and_owner(sandbox: &Sandbox) {
    let file = sandbox.path("a.prom");
    let owner = || fs::metadata(&file).map(|file| (file.uid(), file.gid())).unwrap();
    let before = owner();
    for mode in [0o644, 0o640, 0o400] {
        chmod(&file, mode);
        run_with_umask(sandbox, "077", "metrics -o a.prom");
        assert_eq!((modes(&file), owner()), (vec![mode], before));
    }
}

#[test]
fn a_replaced_file_keeps_its_mode() {
    let sandbox = with_jobs();
    sandbox.write("a.prom", "");
    assert_replacing_keeps_mode_and_owner(&sandbox);
}

#[test]
#[ignore = "needs root and a file system with ACLs: scripts/test root"]
fn another_users_replaced_file_keeps_its_mode_group_and_acl() {
    let sandbox = with_jobs();
    let file = sandbox.write("a.prom", "");
    chown(&file, Some(1), Some(2)).expect("only root can give a file away");
    assert_replacing_keeps_mode_and_owner(&sandbox);
    // `setfacl -m u:3:r` in the kernel's form: a version, and each entry's tag, rights and id.
    let entries = [(1, 6, !0), (2, 4, 3), (4, 0, !0), (0x10, 4, !0), (0x20, 0, !0)];
    let words = entries.into_iter().flat_map(|(tag, rights, id): (u32, u32, u32)| [tag | rights << 16, id]);
    let acl = Vec::from_iter([2].into_iter().chain(words).flat_map(u32::to_le_bytes));
    setxattr(&file, "system.posix_acl_access", &acl, XattrFlags::empty()).expect("TMPDIR must have ACLs");
    run_with_umask(&sandbox, "077", "metrics -o a.prom");
    let mut found = [0; 100];
    let length = getxattr(&file, "system.posix_acl_access", &mut found[..]).unwrap();
    assert_eq!(found[..length], acl);
}

#[test]
fn new_months_are_open_to_the_group_that_the_tables_were_opened_to() {
    for (opened, due) in [(0o750, [0o640, 0o750]), (0o755, [0o600, 0o700])] {
        let sandbox = with_jobs();
        run_with_umask(&sandbox, "022", "export --to parquet -o out");
        chmod(sandbox.path("out/jobs"), opened);
        sandbox.record([job("2", "wren", 40 * 24 * HOUR, 60, "cpu=1")]);
        run_with_umask(&sandbox, "022", "export --to parquet -o out");
        assert_eq!(modes(sandbox.path("out/jobs/cluster=lab/month=2024-02")), due);
    }
}
