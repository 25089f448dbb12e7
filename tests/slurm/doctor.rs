//! Each check of `sledger doctor`, provoked in a real cluster that passes without the fault.

use serde_json::Value;

use crate::{
    harness::{Cluster, STORE, Slurm},
    loads::settle,
};

/// The fault is made in a mount namespace, on copies of the configuration, the plugins and the store.
fn findings(cluster: &Cluster, host: &str, fault: &str) -> Vec<Value> {
    let script = format!(
        "for dir in /etc/slurm /srv/plugins /srv/lib /var/spool; do
            copy=$(mktemp -d); cp -a $dir/. $copy; mount --bind $copy $dir
        done
        cd /etc/slurm
        {fault}
        exec sledger doctor --format json"
    );
    let ran = cluster
        .shell(
            &format!("root@{host}"),
            &format!("unshare --mount --propagation unchanged bash -e <<'END'\n{script}\nEND"),
        )
        .output()
        .unwrap();
    let mut findings: Vec<Value> =
        serde_json::from_slice(&ran.stdout).unwrap_or_else(|_| panic!("{fault}: {ran:?}"));
    assert_eq!(
        ran.status.success(),
        findings.iter().all(|finding| finding["status"] != "problem"),
        "{fault}"
    );
    findings.retain(|finding| finding["cure"].is_string());
    findings
}

#[test]
fn each_fault_is_found_with_its_cure() {
    let cluster = Cluster::start(Slurm::Trixie, &["--separate"]);
    cluster.run_as("alice", "srun -N2 true");
    settle(&cluster);
    cluster.wait_until("sledger jobs -o cpu_used_s --format csv | grep '^[0-9]'");
    for host in ["head", "node1", "login"] {
        assert_eq!(findings(&cluster, host, ""), [Value::Null; 0], "{host}");
    }

    let upgraded = |version: &str| {
        format!(
            "mkdir -p /tmp/new; echo 'echo slurm {version}' | sed '1i#!/bin/sh' | install /dev/stdin /tmp/new/slurmctld; PATH=/tmp/new:$PATH"
        )
    };
    let old_file =
        |dir: &str| format!("mkdir -p {dir}; echo x >{dir}/1.sealed; touch -d -1hour {dir}/1.sealed");
    let on_nfs =
        format!("echo 'server:/ {STORE} nfs4 rw 0 0' >/tmp/mounts; mount --bind /tmp/mounts /proc/$$/mounts");
    let damaged = format!(
        "sledger backup /srv/lib/copy >&2; rm -r {STORE}; mv /srv/lib/copy {STORE}; chown -R slurm {STORE}; \
        head -c 8192 /dev/urandom | dd of={STORE}/ledger.db bs=4096 seek=3 conv=notrunc status=none"
    );
    let unmeasured = "printf 'JobID|State|Start|End|NodeList\\n77|COMPLETED|%s|%s|node2\\n' $(date -d -1hour +%s) \
        $(date -d -5min +%s) | sledger import - >&2";
    for (host, fault, check, status, words) in [
        ("head", "sed -i /^JobCompType/d slurm.conf", "jobcomp plugin", "problem", "not configured"),
        (
            "head",
            "sed -i s,/sledger$,/filetxt, slurm.conf",
            "jobcomp plugin",
            "warning",
            "`sledger import` from cron",
        ),
        (
            "head",
            "rm /srv/plugins/jobcomp_sledger.so",
            "jobcomp plugin",
            "problem",
            "not in Slurm's PluginDir",
        ),
        ("head", &upgraded("24.11.99"), "jobcomp plugin", "problem", "but 24.11.99 is installed"),
        ("node1", &upgraded("25.05.1"), "SPANK plugin", "problem", "but 25.05.1 is installed"),
        ("node1", "rm plugstack.conf", "SPANK plugin", "problem", "not configured"),
        ("node1", "sed -i 's/$/ spol=x/' plugstack.conf", "SPANK plugin", "problem", "unknown argument"),
        (
            "node1",
            "sed -i s/optional/required/ plugstack.conf",
            "SPANK plugin",
            "warning",
            "write `optional`",
        ),
        ("login", "echo 'sever = 1' >>sledger.toml", "sledger.toml", "problem", "unknown field"),
        ("login", "rm slurm.conf", "slurm.conf", "problem", "SLURM_CONF"),
        ("head", &format!("rm -r {STORE}"), "store", "problem", "install -d"),
        ("head", &on_nfs, "store's disk", "problem", "network file system (nfs4)"),
        ("head", &format!("chmod 755 {STORE}"), "store's access", "problem", "chmod 700"),
        ("head", &format!("chown alice {STORE}"), "store's access", "problem", "chown -R"),
        ("head", &damaged, "store's content", "problem", "copy in a backup's"),
        (
            "head",
            &format!("echo torn >{STORE}/inbox/1.sealed"),
            "store's content",
            "warning",
            "1 record in the inbox",
        ),
        ("head", &old_file(&format!("{STORE}/inbox")), "store's inbox", "problem", "backlog"),
        ("node1", &old_file("/var/spool/sledger"), "node's spool", "problem", "sledger forward"),
        ("node1", "printf .. >/var/spool/sledger/lost", "node's spool", "warning", "2 records found no room"),
        ("login", "mount -t tmpfs none /run/munge", "munge", "problem", "start munged"),
        ("login", "sed -i s/6820/6821/ sledger.toml", "server", "problem", "head:6821"),
        ("login", "rm sledger.toml", "server", "warning", "cannot see their jobs"),
        ("head", unmeasured, "node records", "", "node2 (1 of "),
    ] {
        let found = findings(&cluster, host, fault);
        let is_due = |finding: &Value| {
            finding["check"] == check
                && finding["status"].to_string().contains(status)
                && finding.to_string().contains(words)
        };
        assert!(found.iter().any(is_due), "{fault}: {found:#?}");
    }
}
