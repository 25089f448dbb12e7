//! An import from sacct begins early enough to find what the last one could not see.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::support::*;

/// It shows the jobs in the file `ends` that ran in the span, each for a minute.
const SACCT: &str = r#"
for word; do
    case $word in
    --helpformat | --state=* | --jobs=*) exit ;;
    --starttime=*) from=$(date -ud "${word#*=}" +%s) ;;
    --endtime=*) to=$(date -ud "${word#*=}" +%s) ;;
    --format=Submit) only_submit=1 ;;
    esac
done
[ "$only_submit" ] || echo 'JobID|State|Submit|Start|End'
awk -v from="$from" -v to="$to" -v only="$only_submit" '$1 >= from && $1 - 60 < to {
    if (only) print $1 - 60; else print NR "|COMPLETED|" $1 - 60 "|" $1 - 60 "|" $1
}' ends"#;

#[test]
fn jobs_that_reach_slurmdbd_days_late_are_imported() {
    let (sandbox, now) = (Sandbox::new(), SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs());
    sandbox.program("sacct", SACCT);
    let import = |hours_ago: &[u64]| {
        sandbox.write(
            "ends",
            hours_ago.iter().map(|hours| format!("{}\n", now - hours * 3600)).collect::<String>(),
        );
        sandbox.stdout(&["import"]);
        sandbox.rows(&["jobs"]).len()
    };
    assert_eq!([import(&[900, 400]), import(&[900, 400]), import(&[900, 400])], [2, 2, 2]);
    assert_eq!(import(&[900, 400, 390, 50]), 4);
    assert_eq!(import(&[900, 400, 390, 50, 3]), 5);
}

#[test]
fn a_job_that_sacct_shows_only_after_a_later_one_is_taken_in_by_the_next_import() {
    let (sandbox, now) = (Sandbox::new(), SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs());
    sandbox.program("sacct", SACCT);
    // The first job was submitted in this very second, and the last is older than what the first import has seen.
    for (ends, jobs) in
        [(vec![now + 60, now], 2), (vec![now + 60, now], 2), (vec![now + 60, now, now - 5], 3)]
    {
        sandbox.write("ends", ends.iter().map(|end| format!("{end}\n")).collect::<String>());
        sandbox.stdout(&["import"]);
        assert_eq!(sandbox.rows(&["jobs"]).len(), jobs);
    }
}
