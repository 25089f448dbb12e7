//! Through the server, every command tells a user exactly what a store of only their jobs would.

use std::collections::BTreeSet;

use crate::harness::{Cluster, STORE, Slurm, stdout_of};

const HISTORY: &str = include_str!("../samples/manual/history.psv");

/// Alice's first job is known by her name alone. 9003 has her name, but an earlier holder's uid.
const MORE: &str = "JobID|JobName|User|UID|Cluster|State|Submit|Start|End|Elapsed|AllocTRES
9001|by_name|alice||heron|COMPLETED|2026-01-09T10:00:00|2026-01-09T10:00:00|2026-01-09T11:00:00|01:00:00|cpu=1
9002|by_name|bob||heron|COMPLETED|2026-01-09T10:00:00|2026-01-09T10:00:00|2026-01-09T11:00:00|01:00:00|cpu=1
9003|namesake|alice|777|heron|COMPLETED|2026-01-09T10:00:00|2026-01-09T10:00:00|2026-01-09T11:00:00|01:00:00|cpu=1
";

const PREPARE: &str = r#"
profile() {
    printf '# darshan log version: 3.21\n# uid: %s\n# jobid: %s\n# start_time: 1767952800\n# nprocs: 1\n# run time: 9\n' $1 $2
    printf 'total_POSIX_OPENS: %s\ntotal_POSIX_BYTES_READ: 5000\ntotal_POSIX_BYTES_WRITTEN: 0\n' $3
}
cd /tmp
profile 5001 9001 10 >own.txt
profile 5002 9002 9000 >other.txt
sledger import history.psv more.psv own.txt other.txt
awk -F'|' 'NR == 1 || $4 { keep = NR == 1 || $4 == "alice" } keep' history.psv >own.psv
head -n 2 more.psv | sledger import --store /home/alice/own own.psv - own.txt
chown -R alice /home/alice/own
for id in 1001 9001 9002; do echo "Submitted job $id with external jobid '$id'."; done >run.log
for id in 1001 9001 9002; do echo "[SLURM] submitted process P (x) > jobId: $id; workDir: /w"; done >nextflow.log
"#;

const REPORTS: &[&str] = &[
    "jobs -o all --format json",
    "jobs -u bob,5002",
    "jobs -n 5 --sort -elapsed",
    "jobs --qos none",
    "job 9001",
    "job 9002",
    "job 1002 --steps",
    "usage --by user,account,month",
    "stats --by user -r -p --image svg --format csv",
    "snakemake /tmp/run.log --plot run.svg",
    "nextflow /tmp/nextflow.log --format json",
    "batsim -o all.json",
    "batsim users",
    "roofline -o roofline.svg",
    "roofline --peak 9002",
    "advise --format json",
    "advise --backtest",
    "advise /tmp/run.log",
    "waste",
    "report -o page.html",
    "export --to sacct -o -",
    "export --to swf -o -",
    "export --to parquet -o out",
];

/// Each with what it must say.
const OTHERS: &[(&str, &str)] = &[
    ("lab --at 2026-01-09T10:30 --cpus", "only the jobs that you may see"),
    ("doctor -S 2020-01-01", "answers"),
    ("import STORE", "Permission denied"),
    ("import --store STORE /tmp/more.psv", "Permission denied"),
    ("backup copy --store STORE", "Permission denied"),
    ("prune --before now --yes --store STORE", "Permission denied"),
    ("serve --socket ./socket", "Permission denied"),
    ("forward --server head:6820 --spool STORE/inbox", "Permission denied"),
    ("completions bash", "complete"),
    ("man-pages pages", ""),
];

#[test]
fn a_user_gets_nothing_of_anothers_from_any_command() {
    let roles =
        "printf 'admins = [5003]\\n[coordinators]\\nPhysics = [\"bob\"]\\n' >>/etc/slurm/sledger.toml";
    let cluster = Cluster::start(Slurm::Host, &["--separate", "--before", roles]);
    for (name, text) in [("history.psv", HISTORY), ("more.psv", MORE)] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        stdout_of(cluster.shell("root", &format!("cat >/tmp/{name}")).stdin(file.reopen().unwrap()));
    }
    cluster.run(PREPARE);

    for report in REPORTS {
        // All that it prints and writes, but for the time of writing.
        let observe = |store: &str| {
            let run =
                format!("cd $(mktemp -d); SLEDGER_STORE={store} sledger {report} 2>&1 || echo status $?");
            let files = "find . -type f | sort | xargs -r tail -vn+1 | sed 's/\"date\":\"[^\"]*\"//'";
            cluster.run_as("alice@login", &format!("{run}; {files}"))
        };
        let (served, own) = (observe(""), observe("$HOME/own"));
        assert!(
            served == own && !served.contains("status 2"),
            "{report}:\n{served:.3000}\n\nbut alone:\n{own:.3000}"
        );
    }
    for (command, due) in OTHERS {
        let said =
            cluster.run_as("alice", &format!("sledger {} 2>&1 || true", command.replace("STORE", STORE)));
        assert!(
            said.contains(due) && ["bob", "carol", "dave"].iter().all(|other| !said.contains(other)),
            "{command}: {said}"
        );
    }
    let listed = cluster.run("sledger --help | sed -n '/^Commands:/,/^$/s/^  \\([a-z-]\\+\\).*/\\1/p'");
    let tested = REPORTS
        .iter()
        .chain(OTHERS.iter().map(|(command, _)| command))
        .filter_map(|command| command.split(' ').next());
    assert_eq!(listed.lines().collect::<BTreeSet<_>>(), tested.chain(["help"]).collect());

    let seen = |user: &str, fields: &str| {
        cluster.run_as(
            &format!("{user}@login"),
            &format!("sledger jobs -o {fields} --format csv | tail -n+2 | sort -u"),
        )
    };
    assert_eq!(seen("alice", "user,uid"), "alice,\nalice,5001");
    assert_eq!(
        seen("bob", "user,account").lines().filter(|row| !row.starts_with("bob,")).collect::<Vec<_>>(),
        ["dave,physics"]
    );
    assert_eq!(seen("carol", "job_id"), seen("root", "job_id"));
}
