//! Through the server, every report shows each viewer the jobs that they may see, and is in every byte
//! what a store of only those jobs would give.

mod accounts;
mod api;
mod history;
mod portal;
mod reports;

use std::{collections::BTreeSet, thread};

use self::{
    history::{HISTORY, MORE, VIEWERS, Viewer},
    reports::{REPORTS, Report},
};
use crate::harness::{Cluster, STORE, Slurm, stdout_of, wait_for};

const ROLES: &str = r#"printf 'queue_interval = 2\nadmins = [5003]\n[coordinators]\nPhysics = ["bob"]\n' >>/etc/slurm/sledger.toml"#;

const PREPARE: &str = r#"
echo erin:x:5005:5005::/home/erin:/bin/bash >>/srv/passwd
echo erin:x:5005: >>/srv/group
install -d -o erin /home/erin
profile() {
    printf '# darshan log version: 3.21\n# uid: %s\n# jobid: %s\n# start_time: 1767952800\n# nprocs: 1\n# run time: 9\n' $1 $2
    printf 'total_POSIX_OPENS: %s\ntotal_POSIX_BYTES_READ: 5000\ntotal_POSIX_BYTES_WRITTEN: 0\n' $3
}
cd /tmp
profile 5001 9001 10 >9001.txt
profile 5002 9002 9000 >9002.txt
sledger import history.psv more.psv 9001.txt 9002.txt
for id in {9001..9005}; do
    printf "[Fri Jan  9 10:00:00 2026]\nrule rule_$id:\n    jobid: $id\n\nSubmitted job $id with external jobid '$id'.\n" >>run.log
    echo "[SLURM] submitted process P (x) > jobId: $id; workDir: /w" >>nextflow.log
done
"#;

/// Each with what it must say.
const OTHERS: &[(&str, &str)] = &[
    ("lab --at 2026-01-09T10:30 --cpus", "only the jobs that you may see"),
    ("utilization --by partition -S 2026-01-01", "only the site's admins"),
    ("statement -A vision", "Not the whole account"),
    // Its statements and its log are in `accounts`.
    ("books refund 9001 --reason mine", "only admins"),
    ("books log --store STORE", "Permission denied"),
    ("doctor -S 2020-01-01", "answers"),
    ("import STORE", "Permission denied"),
    ("import --store STORE /tmp/more.psv", "Permission denied"),
    ("backup copy --store STORE", "Permission denied"),
    ("prune --before now --yes --store STORE", "Permission denied"),
    ("forget bob --yes --store STORE", "Permission denied"),
    ("rebuild --store STORE", "Permission denied"),
    ("serve --socket ./socket", "Permission denied"),
    ("forward --server head:6820 --spool STORE/inbox", "Permission denied"),
    ("top", "No running jobs match"),
    ("notify --dry-run", "on the store's host"),
    ("notify --history", "on the store's host"),
    ("notify --history --store STORE", "Permission denied"),
    ("notify --opt-out -u 5002", "only the store's owner"),
    ("notify --opt-out", "alice gets no digests"),
    ("metrics --by user", "user=\"alice\""),
    // Its pages are in `portal`.
    ("web --socket portal --user-header Who --store STORE", "cannot be used with"),
    // What tokens show is in `api`.
    ("token list --all", "only admins"),
    ("fields", "job_id"),
    ("completions bash", "complete"),
    ("man-pages pages", ""),
];

#[test]
fn each_viewer_gets_all_that_they_may_see_and_nothing_else() {
    let cluster = Cluster::start(Slurm::Host, &["--separate", "--before", ROLES]);
    put(&cluster, "history.psv", HISTORY);
    put(&cluster, "more.psv", MORE);
    cluster.run(PREPARE);

    let faults: Vec<String> = thread::scope(|scope| {
        let checks = VIEWERS.each_ref().map(|viewer| scope.spawn(|| faults_for(viewer, &cluster)));
        checks.into_iter().flat_map(|check| check.join().unwrap()).collect()
    });
    assert!(faults.is_empty(), "{}", faults.join("\n"));

    for (command, due) in OTHERS {
        let said =
            cluster.run_as("alice", &format!("sledger {} 2>&1 || true", command.replace("STORE", STORE)));
        assert!(
            said.contains(due) && ["bob", "carol", "dave"].iter().all(|other| !said.contains(other)),
            "{command}: {said}"
        );
    }
    let page_has_utilization = |viewer| {
        cluster
            .run_as(viewer, "sledger report -o page.html 2>&1; cat page.html")
            .contains("id=\"utilization\"")
    };
    wait_for("an admin's page to show the nodes", || page_has_utilization("carol").then_some(()));
    assert!(!page_has_utilization("alice") && !page_has_utilization("bob"));
    let listed = cluster.run("sledger --help | sed -n '/^Commands for/,/^$/s/^  \\([a-z-]\\+\\).*/\\1/p'");
    let tested = REPORTS
        .iter()
        .map(|report| report.command)
        .chain(OTHERS.iter().map(|(command, _)| *command))
        .filter_map(|command| command.split(' ').next());
    assert_eq!(listed.lines().collect::<BTreeSet<_>>(), tested.collect());
}

fn put(cluster: &Cluster, name: &str, text: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    stdout_of(cluster.shell("root", &format!("cat >/tmp/{name}")).stdin(file.reopen().unwrap()));
}

fn faults_for(viewer: &Viewer, cluster: &Cluster) -> Vec<String> {
    let name = viewer.name;
    put(cluster, &format!("{name}-history.psv"), &viewer.share_of(HISTORY));
    put(cluster, &format!("{name}-more.psv"), &viewer.share_of(MORE));
    let profiles = format!("$(grep -o '^900[12]' {name}-more.psv | sed 's/$/.txt/')");
    cluster.run_as(name, &format!("cd /tmp; sledger import --store {name}-store {name}-*.psv {profiles}"));

    let fault = |report: &Report| {
        let [served, alone] =
            ["", &format!("/tmp/{name}-store")].map(|store| Ran::of(report, name, store, cluster));
        let differs =
            || (served != alone).then(|| format!("{:.600}\nbut alone: {:.600}", served.all(), alone.all()));
        let fault = served.fault(report, viewer).or_else(differs)?;
        Some(format!("{name}: sledger {}: {fault}", report.command))
    };
    REPORTS.iter().filter_map(fault).collect()
}

#[derive(PartialEq)]
struct Ran {
    status: Option<i32>,
    stdout: String,
    /// Its stderr, and then the files that it wrote, but for the time of writing.
    rest: String,
}

impl Ran {
    /// Without a `store`, it asks the server.
    fn of(report: &Report, user: &str, store: &str, cluster: &Cluster) -> Self {
        // The export's manifest holds the times at which its files were written.
        let files = r#"find . -type f ! -name _sledger.json | sort | xargs -r tail -vn+1 | sed 's/"date":"[^"]*"//' >&2"#;
        let run = format!("status=0; SLEDGER_STORE={store} sledger {} || status=$?", report.command);
        let script = format!("cd $(mktemp -d); {run}; {files}; exit $status");
        let output = cluster.shell(&format!("{user}@login"), &script).output().unwrap();
        let [stdout, rest] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { status: output.status.code(), stdout, rest }
    }

    fn all(&self) -> String {
        format!("status {:?}\n{}{}", self.status, self.stdout, self.rest)
    }

    fn fault(&self, report: &Report, viewer: &Viewer) -> Option<String> {
        let visible = [HISTORY, MORE].map(|dump| viewer.jobs_in(dump));
        let jobs = Vec::from_iter(visible.iter().flatten().filter(|job| (report.selects)(job)));
        if let Some(refusal) = report.if_none.filter(|_| jobs.is_empty()) {
            let refused = self.status == Some(1) && self.rest.contains(refusal);
            return (!refused).then(|| format!("should say {refusal:?}, but gave {:.300}", self.all()));
        }
        if self.status != Some(0) {
            return Some(format!("{:.300}", self.all()));
        }
        let mut lists = (report.shows)(&self.stdout, &jobs);
        lists.iter_mut().for_each(|list| list.sort());
        let [shown, due] =
            lists.each_ref().map(|list| format!("{} item(s): {}", list.len(), list.join(", ")));
        (shown != due).then(|| format!("shows {shown:.200}, not {due:.200}"))
    }
}
