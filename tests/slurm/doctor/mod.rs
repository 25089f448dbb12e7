//! Breaks a real cluster in one way after another. `sledger doctor` must name each fault, and pass once its cure is followed.

use std::fs::File;

use serde_json::Value;

use crate::{
    harness::{Cluster, Slurm, stdout_of},
    loads::settle,
};

/// Each has the faults of one cluster, in paragraphs of these lines:
///
/// - `on`: the host, if not the controller
/// - `break`: shell text, which runs in /etc/slurm
/// - `finds`: the status, the check, and words of the finding or its cure
/// - `edit`: what the cure asks for in words. Its command, which follows `run: `, is then run as printed
/// - `lasts`: why doctor cannot pass afterwards
macro_rules! tables {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            break_and_cure(include_str!(concat!(stringify!($name), ".faults")));
        }
    )*};
}

tables!(configuration, plugins, store, transport);

fn shell_text(text: &str) -> String {
    format!("cd /etc/slurm; STORE=/srv/lib/sledger; SPOOL=/var/spool/sledger\n{{ {text}\n}} >&2")
}

/// Those with a cure.
fn findings_after(cluster: &Cluster, host: &str, text: &str) -> Vec<Value> {
    let text = format!("{}\nexec sledger doctor --format json", shell_text(text));
    let ran = cluster.shell(&format!("root@{host}"), &text).output().unwrap();
    let mut findings: Vec<Value> =
        serde_json::from_slice(&ran.stdout).unwrap_or_else(|_| panic!("{text}: {ran:?}"));
    assert_eq!(ran.status.success(), findings.iter().all(|finding| finding["status"] != "problem"), "{text}");
    findings.retain(|finding| finding["cure"].is_string());
    findings
}

fn healthy_cluster() -> Cluster {
    let cluster = Cluster::start(Slurm::Trixie, &["--separate"]);
    for (file, place) in [
        (concat!(env!("CARGO_MANIFEST_DIR"), "/doctor/systemctl").into(), "/srv/bin/systemctl"),
        (Slurm::Host.dist().join("jobcomp_sledger.so"), "/srv/stale/jobcomp_sledger.so"),
        (Slurm::Host.dist().join("spank_sledger.so"), "/srv/stale/spank_sledger.so"),
    ] {
        let mut copy =
            cluster.shell("root", &format!("mkdir -p /srv/stale; cat >{place}; chmod 755 {place}"));
        stdout_of(copy.stdin(File::open(file).unwrap()));
    }
    cluster.run("cp -a /srv/plugins /srv/good; cp -a /etc/slurm/. /srv/good");
    cluster.run_as("alice", "srun -N2 -A vision true");
    settle(&cluster);
    cluster.wait_until("sledger jobs -o cpu_used_s --format csv | grep '^[0-9]'");
    for host in ["head", "node1", "login"] {
        assert_eq!(findings_after(&cluster, host, ":"), [Value::Null; 0], "{host}");
        assert!(!cluster.run_as(&format!("alice@{host}"), "sledger doctor").contains("cure:"), "{host}");
    }
    cluster
}

fn break_and_cure(table: &str) {
    let cluster = healthy_cluster();
    for case in table.split("\n\n") {
        let field = |name: &str| {
            let lines = case.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
            Vec::from_iter(lines.map(str::trim)).join("\n")
        };
        let host = Some(field("on")).filter(|host| !host.is_empty()).unwrap_or("head".into());
        let (found, due) = (findings_after(&cluster, &host, &field("break")), field("finds"));
        let [status, check, words] = Vec::from_iter(due.split(" | "))[..] else { panic!("{case}") };
        let text = |finding: &Value| ["finding", "cure"].map(|key| finding[key].as_str().unwrap()).join(" ");
        let is_due = |finding: &&Value| {
            finding["status"] == status && finding["check"] == check && text(finding).contains(words)
        };
        let finding = found.iter().find(is_due).unwrap_or_else(|| panic!("{case}\n{found:#?}"));
        if field("lasts").is_empty() {
            let printed = finding["cure"].as_str().unwrap().split_once("run: ").unwrap_or_default().1;
            let left = findings_after(&cluster, &host, &format!("{}\n{printed}", field("edit")));
            assert!(left.is_empty(), "{case}\nafter following {finding:#}\n{left:#?}");
        }
    }
    cluster.run_as("bob@login", "srun -N2 -J afterwards true");
    cluster.wait_until("sledger jobs --name afterwards -o cpu_used_s --format csv | grep '^[0-9]'");
}
