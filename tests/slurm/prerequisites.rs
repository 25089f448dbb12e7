//! The scripts notice what a machine lacks before they compile, and ask for the right packages.

use std::process::Command;

/// What the scripts' shell functions say after `fault`, in a mount namespace where nothing gets installed.
fn said_after(fault: &str, check: &str) -> (bool, String) {
    let text = format!(
        r#"for file in common slurm rust; do source ../../scripts/lib/$file.sh; done
        need_packages() {{ echo "install $*"; }}
        mount -t tmpfs none /mnt && mkdir /mnt/bin
        export CARGO_TARGET_DIR=/mnt/target CACHE=/mnt/cache PATH=/mnt/bin:$PATH
        fake() {{ printf '#!/bin/sh\n%s\n' "$2" | install /dev/stdin "/mnt/bin/$1"; }}
        exec 2>&1
        {fault}
        {check}"#
    );
    let mut shell = Command::new("bash");
    shell.args([
        "-c",
        r#"source ../../scripts/lib/common.sh; as_root env PATH="$PATH" HOME="$HOME" "$@""#,
        "test",
    ]);
    let ran = shell.args(["unshare", "--mount", "bash", "-c", &text]).output().unwrap();
    (ran.status.success(), String::from_utf8_lossy(&ran.stdout).into_owned())
}

#[test]
fn a_complete_machine_needs_nothing() {
    let check = "need 'a C compiler' gcc in_scratch c_compiles; need_libclang; need_namespaces";
    assert_eq!(said_after("", check), (true, String::new()));
}

#[test]
fn what_is_there_but_does_not_work_is_named() {
    let hide_libclang = r#"for file in $(libclang_candidates); do mount --bind /dev/null "$file"; done
        cc -shared -x c /dev/null -o /mnt/libclang-cpp.so.14; export LD_LIBRARY_PATH=/mnt"#;
    let hide_headers = r#"for folder in /usr/lib/llvm-*/lib/clang; do mount -t tmpfs none "$folder"; done"#;
    let impostor = "cc -shared -x c /dev/null -o /mnt/libclang.so; export LIBCLANG_PATH=/mnt";
    let no_components = "fake cargo 'exit 1'; fake rustup 'exit 1'; is_installed() { false; }
        need() { :; }";
    for (fault, check, words) in [
        (hide_libclang, "need_libclang", &["install libclang-dev", "found no usable libclang"][..]),
        (hide_headers, "need_libclang", &["install libclang-dev", "'stddef.h' file not found"]),
        (impostor, "need_libclang", &["/mnt/libclang.so is not libclang", "in LIBCLANG_PATH"]),
        ("mount -t tmpfs none /usr/include", "need_rust", &["install gcc libc6-dev", "stdio.h"]),
        ("fake rustc 'echo rustc 1.63.0'; is_installed() { :; }", "need_rust", &["apt install cargo-web"]),
        (no_components, "need_rust_linters; false", &["install cargo-web rustfmt-web rust-web-clippy"]),
        (
            r#"fake unshare 'exec setpriv --bounding-set -sys_admin /usr/bin/unshare "$@"'"#,
            "need_namespaces",
            &["Operation not permitted", "privileged"],
        ),
        ("mount -o remount,nodev /mnt", "need_namespaces", &["Permission denied", "nodev"]),
    ] {
        let (passed, said) = said_after(fault, check);
        assert!(!passed && words.iter().all(|words| said.contains(words)), "{fault}:\n{said}");
    }
}

#[test]
fn a_broken_libclang_gives_way_to_one_that_works() {
    let fault = "echo text >/mnt/libclang-99.so; export LD_LIBRARY_PATH=/mnt";
    let (passed, said) = said_after(fault, "need_libclang; echo $LIBCLANG_PATH");
    assert!(passed && said.starts_with("/usr/"), "{said}");
}
