//! A personal store keeps itself current from a stand-in for sacct. `tests/slurm` has the real one.

use std::fs;

use sledger_record::Timestamp;
use sledger_store::Store;

use crate::support::*;

/// It shows the jobs in the file `ends`, by span or by id, and notes what it was asked.
const SACCT: &str = r#"
[ -e down ] && { echo "$*" >>asked; echo 'Connection refused' >&2; exit 1; }
[ -e hangs ] && exec sleep 60
for word; do
    case $word in
    --helpformat | --state=*) exit 0 ;;
    --starttime=*) from=$(date -ud "${word#*=}" +%s) ;;
    --endtime=*) to=$(date -ud "${word#*=}" +%s) ;;
    --jobs=*) id=${word#*=} ;;
    --format=Submit) only_submit=1 ;;
    esac
done
echo "$from $*" >>asked
[ "$only_submit" ] || echo 'JobID|Cluster|State|Submit|Start|End'
awk -v from="$from" -v to="$to" -v id="$id" -v only="$only_submit" 'id ? NR == id : $1 >= from && $1 - 60 < to {
    if (only) print $1 - 60; else print NR "|lab|COMPLETED|" $1 - 60 "|" $1 - 60 "|" $1
}' ends"#;

struct Home(Sandbox);

impl Home {
    /// Job 1 ended a day ago and is imported. Job 2 has ended since.
    fn new() -> Self {
        let home = Self(Sandbox::new());
        home.0.program("sacct", SACCT);
        home.0.program("squeue", "");
        home.0.write("slurm.conf", "ClusterName=lab");
        home.end_job(24 * HOUR);
        home.run("import", &[]).succeeded();
        home.end_job(10);
        home.asked();
        home
    }

    fn end_job(&self, seconds_ago: i64) {
        let earlier = fs::read_to_string(self.0.path("ends")).unwrap_or_default();
        self.0.write("ends", format!("{earlier}{}\n", Timestamp::now().0 - seconds_ago));
    }

    fn run(&self, line: &str, variables: &[(&str, &str)]) -> Ran {
        let mut command = self.0.command(&Vec::from_iter(line.split(' ')));
        command.env_remove("SLEDGER_STORE").envs(variables.to_vec()).output().unwrap().into()
    }

    fn jobs(&self) -> String {
        self.run("jobs -nP -o job_id", &[]).succeeded().stdout.replace('\n', "")
    }

    /// Since the last call.
    fn asked(&self) -> Vec<String> {
        let asked = fs::read_to_string(self.0.path("asked")).unwrap_or_default();
        self.0.write("asked", "");
        asked.lines().map(String::from).collect()
    }

    fn note_try(&self, name: &str, seconds_ago: i64) {
        let store = Store::open(&self.0.path(".local/share/sledger")).unwrap();
        let batch = store.batch().unwrap();
        batch.set_note(&format!("{name} tried on lab"), Timestamp::now().0 - seconds_ago).unwrap();
        batch.commit().unwrap();
    }
}

#[test]
fn a_report_first_imports_my_new_jobs_but_only_once_a_minute() {
    let (home, began) = (Home::new(), Timestamp::now().0);
    assert_eq!(home.jobs(), "12");
    let [asked] = &home.asked()[..] else { panic!("not one window") };
    assert_contains(asked, &format!("--user={} ", sledger_site::names::me().uid));
    assert!(!asked.contains("--allusers"));

    home.end_job(5);
    assert_eq!((home.jobs(), home.asked()), ("12".into(), vec![]));
    home.note_try("refresh", 61);
    assert_eq!(home.jobs(), "123");
    let from: i64 = home.asked()[0].split(' ').next().unwrap().parse().unwrap();
    assert!(from >= began - 2 * HOUR);
}

#[test]
fn a_named_job_that_is_missing_is_asked_for_at_once() {
    let home = Home::new();
    home.jobs();
    home.end_job(5);
    home.asked();
    home.run("job 2", &[]).succeeded();
    assert!(home.asked().is_empty());
    assert_contains(&home.run("job 3", &[]).succeeded().stdout, "COMPLETED");
    let [asked] = &home.asked()[..] else { panic!("not one question") };
    assert!(asked.contains("--user=") && asked.ends_with("--jobs=3"), "{asked}");
    home.note_try("refresh by id", 4);
    home.run("job 4", &[]).failed_with(1, "no job 4");
    assert_eq!(home.asked().len(), 1);
}

#[test]
fn every_answer_says_that_sacct_failed_until_it_answers_again() {
    let home = Home::new();
    home.0.write("down", "");
    for calls in [1, 0] {
        let ran = home.run("job 1,2", &[]).succeeded();
        assert_contains(&ran.stderr, "the newest jobs may be missing");
        assert_contains(&ran.stderr, "Connection refused");
        assert_eq!(home.asked().len(), calls);
    }
    fs::remove_file(home.0.path("down")).unwrap();
    home.run("import", &[]).succeeded();
    assert_eq!(home.run("job 1,2", &[]).succeeded().stderr, "");

    home.0.write("hangs", "");
    home.note_try("refresh", 61);
    assert_contains(&home.run("job 1", &[]).succeeded().stderr, "no answer for 5 s");
}

#[test]
fn sacct_is_left_alone_for_other_sources_and_when_that_is_wanted() {
    let home = Home::new();
    home.0.write("dump", "JobID|Cluster|State\n1|lab|COMPLETED\n");
    let is_missed = |options: &str, variables: &[(&str, &str)]| {
        home.run(&format!("job 2{options}"), variables).failed_with(1, "no job 2");
        assert!(home.asked().is_empty(), "{options} {variables:?}");
    };
    is_missed(" --store .local/share/sledger", &[]);
    is_missed(" --data dump", &[]);
    is_missed("", &[("SLEDGER_STORE", ".local/share/sledger")]);
    is_missed("", &[("SLEDGER_AUTO_IMPORT", "0")]);

    let data = home.0.path("data");
    let of_dump = [("XDG_DATA_HOME", data.to_str().unwrap())];
    home.run("import dump", &of_dump).succeeded();
    is_missed("", &of_dump);

    home.0.write("sledger.toml", "auto_import = false");
    is_missed("", &[]);
    home.0.write("sledger.toml", "");
    home.0.write("slurm.conf", "ClusterName=other");
    is_missed("", &[]);
}
