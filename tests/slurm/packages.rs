//! What `scripts/build` says about unusable source, and what `scripts/package` makes.

use std::{env, fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use crate::harness::{Slurm, script, stdout_of};

/// What `scripts/build` says as it fails on a machine with Slurm 23.02.7.
fn refusal(files: &[(&str, &str)], name_the_source: bool) -> String {
    let dir = tempfile::tempdir().unwrap();
    for (name, text) in [("bin/slurmctld", "#!/bin/sh\necho slurm 23.02.7")].iter().chain(files) {
        let path = dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
    }
    let mut build = script("build");
    build.env("PATH", format!("{}/bin:{}", dir.path().display(), env::var("PATH").unwrap()));
    build.env("SLURM_SOURCE", if name_the_source { dir.path() } else { Path::new("") }).env_remove("DIST");
    let built = build.output().unwrap();
    let said = String::from_utf8(built.stderr).unwrap();
    assert_eq!(built.status.code(), Some(1), "{said}");
    said
}

#[test]
fn a_build_without_the_right_source_says_what_to_get() {
    let none = refusal(&[], false);
    assert!(none.contains("unpack SchedMD's slurm-23.02.7.tar.bz2"), "{none}");
    let headers = refusal(&[("slurm/spank.h", "")], true);
    assert!(headers.contains("the installed headers are not enough"), "{headers}");
    let other = refusal(&[("META", "  Version:\t23.02.6\n"), ("src/Makefile.am", "")], true);
    assert!(other.contains("holds Slurm 23.02.6, but this machine has 23.02.7"), "{other}");
}

#[test]
fn packages_hold_the_files_and_do_not_hold_slurm_back() {
    let dist = Slurm::Trixie.dist();
    let made = stdout_of(script("package").arg("--no-build").env("DIST", dist));
    let ask = |question: &str, name: &str| {
        let package = made.lines().find(|path| path.contains(name)).unwrap_or_else(|| panic!("{made}"));
        stdout_of(Command::new("sh").args(["-c", question, package]))
    };
    let deb_files = ask("dpkg-deb --contents \"$0\"", "/sledger_");
    let rpm_files =
        ask("rpm --query --list --package \"$0\"", concat!("/sledger-", env!("CARGO_PKG_VERSION")));
    for files in [deb_files, rpm_files] {
        for file in [
            "bin/sledger",
            "bin/sledger-mail",
            "man1/sledger-jobs.1.gz",
            "completions/sledger",
            "forward.timer",
            "sledger.toml",
        ] {
            assert!(files.contains(file), "no {file} in {files}");
        }
        assert!(!files.contains("service.d"), "the plugins' packages have these: {files}");
        assert!(!files.contains("/var/"), "removal would delete data: {files}");
    }

    let version = fs::read_to_string(dist.join("slurm-version")).unwrap();
    assert_eq!(made.matches(&format!("slurm{}", version.trim())).count(), 2, "{made}");
    let deb = ("dpkg-deb --contents \"$0\"", "dpkg-deb --field \"$0\" Depends", '_');
    let rpm = ("rpm --query --list --package \"$0\"", "rpm --query --requires --package \"$0\"", '-');
    for (files, needs, separator) in [deb, rpm] {
        for (plugin, daemon) in [("jobcomp", "slurmctld"), ("spank", "slurmd")] {
            let package = format!("/sledger-{plugin}{separator}");
            let (files, needs) = (ask(files, &package), ask(needs, &package));
            assert!(files.contains(&format!("system/{daemon}.service.d/sledger.conf")), "{files}");
            // A version here would block Slurm's upgrade, or have it remove the plugin that slurm.conf names.
            let slurm = needs.split([',', '\n']).map(str::trim).find(|need| need.starts_with("slurm"));
            assert!(slurm.is_some_and(|need| !need.contains(' ')) && needs.contains("libc"), "{needs}");
        }
    }
}
