//! Looks at a queue whose jobs and times are known.

use sledger_model::{
    query::{Ledger, Person, Query, Viewer},
    queue::{Sighting, Standing},
    run::{Mark, Run},
};
use sledger_record::*;
use sledger_site::diagnostics::heed_damage;

use super::Scope;
use crate::Store;

struct Site(tempfile::TempDir, i64);

impl Site {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap(), Timestamp::now().0)
    }

    fn store(&self) -> Store {
        Store::create(self.0.path()).unwrap()
    }

    fn ago(&self, seconds: i64) -> Option<Timestamp> {
        Some(Timestamp(self.1 - seconds))
    }

    /// It was submitted two hours ago, and has been running for one unless it is pending.
    fn job(&self, id: &str, witness: Witness, state: State) -> JobRecord {
        let mut job =
            JobRecord { witness, id: id.parse().unwrap(), submit: self.ago(7200), ..JobRecord::default() };
        job.id.raw = Some(job.id.lead());
        (job.association.cluster, job.association.uid) = (Some("lab".into()), Some(64_001));
        (job.outcome.state, job.outcome.elapsed) = (Some(state), Some(Seconds(0)));
        if state != State::Pending {
            job.outcome.start = self.ago(3600);
            job.outcome.elapsed = Timestamp::now().since(self.ago(3600).unwrap());
        }
        job
    }

    fn add(&self, record: impl Into<Record>) {
        let store = self.store();
        let mut batch = store.batch().unwrap();
        batch.add(record.into()).and_then(|()| batch.commit()).unwrap();
    }

    fn look_with(&self, scope: Scope, queue: &[(&str, State)], is_resized: bool) {
        let store = self.store();
        let mut look = store.look("lab", scope).unwrap();
        for (id, state) in queue {
            let record = self.job(id, Witness::Queue, *state);
            look.see(Sighting { record, standing: Standing::GoesOn, is_resized, expected_start: None })
                .unwrap();
        }
        look.finish(true).unwrap();
    }

    fn look(&self, queue: &[(&str, State)]) {
        self.look_with(Scope::default(), queue, false);
    }

    fn runs(&self) -> Vec<Run> {
        let mut runs = Vec::new();
        let mut keep = |run: &Run| {
            runs.push(run.clone());
            Ok(())
        };
        self.store().view(Viewer::Admin).scan(&Query::default(), &mut keep).map(heed_damage).unwrap();
        runs
    }

    fn states(&self) -> Vec<String> {
        self.runs().iter().map(|run| format!("{} {}", run.id, run.state().map_or("-", State::name))).collect()
    }

    /// A running job that the queue last showed that long ago.
    fn add_sighting(&self, id: &str, age: i64) {
        let mut job = JobRecord { seen: self.ago(age), ..self.job(id, Witness::Queue, State::Running) };
        job.outcome.elapsed = Some(Seconds((3600 - age).unsigned_abs()));
        self.add(job);
    }
}

#[test]
fn a_job_goes_from_the_queue_to_its_end_as_one_run() {
    let site = Site::new();
    site.look(&[("7", State::Pending), ("8_[1-9]", State::Pending), ("9", State::Pending)]);
    assert_eq!(site.states(), ["7 PENDING", "8_[1-9] PENDING", "9 PENDING"]);
    // A job that was seen in this very second is not missed yet.
    std::thread::sleep(std::time::Duration::from_millis(1100));
    site.look(&[("7", State::Running), ("8_9", State::Running)]);
    assert_eq!(site.states(), ["7 RUNNING", "8_9 RUNNING"]);

    let mut end = site.job("7", Witness::Plugin, State::Completed);
    (end.outcome.end, end.outcome.elapsed) = (site.ago(600), Some(Seconds(3000)));
    site.add(end);
    site.look(&[("7", State::Running), ("8_9", State::Running)]);
    let run = site.runs().remove(0);
    assert_eq!(
        (run.state(), run.elapsed(), &*run.source()),
        (Some(State::Completed), Some(Seconds(3000)), "plugin")
    );
    assert_eq!(site.store().verify().unwrap().faults, 0);
}

#[test]
fn a_run_is_counted_up_to_now_only_while_it_shows_signs_of_life() {
    let site = Site::new();
    site.add_sighting("1", 100);
    site.add_sighting("2", 1000);
    site.store().rebuild().unwrap();
    let elapsed = || Vec::from_iter(site.runs().iter().map(|run| run.elapsed().unwrap().0 as i64));
    let up_to_now = |elapsed: i64| (3600..=Timestamp::now().0 - site.1 + 3600).contains(&elapsed);
    assert!(matches!(elapsed()[..], [fresh, 2600] if up_to_now(fresh)), "{:?}", elapsed());
    site.look(&[("1", State::Running), ("2", State::Running)]);
    assert!(elapsed().into_iter().all(up_to_now));
}

#[test]
fn a_forgotten_run_ends_at_its_last_sign_of_life_until_its_end_comes() {
    let site = Site::new();
    site.add_sighting("1", 1000);
    // Its node's clock is four minutes ahead.
    let (start_ms, taken_ms) = ((site.1 - 3600 + 240) * 1000, (site.1 - 900) * 1000);
    let live = Some(Live { taken_ms, ..Live::default() });
    site.add(NodeRecord {
        job: 1,
        uid: 64_001,
        start_ms,
        end_ms: start_ms + 2_700_000,
        live,
        ..NodeRecord::default()
    });
    let mut imported = site.job("2", Witness::Sacct, State::Running);
    let step = |number, state, elapsed| StepRecord {
        id: StepId::from_slurm(number),
        state: Some(state),
        start: site.ago(3500),
        elapsed: Some(Seconds(elapsed)),
        ..StepRecord::default()
    };
    imported.steps = vec![step(0, State::Completed, 500), step(1, State::Running, 3500)];
    site.add(imported.clone());
    let mut elsewhere = site.job("3", Witness::Sacct, State::Running);
    elsewhere.association.cluster = Some("other".into());
    site.add(elsewhere);

    site.look(&[]);
    site.add(imported);
    let ends = || {
        let end = |run: &Run| (run.marks.has(Mark::Runaway), run.outcome.end, run.elapsed().unwrap().0);
        Vec::from_iter(site.runs()[..2].iter().map(end))
    };
    assert_eq!(ends(), [(true, site.ago(900), 2700), (true, site.ago(3000), 600)]);
    assert_eq!(site.states(), ["1 -", "2 -", "3 RUNNING"]);

    let mut end = site.job("2", Witness::Sacct, State::Failed);
    (end.outcome.end, end.outcome.elapsed) = (site.ago(100), Some(Seconds(3500)));
    site.add(end);
    assert_eq!(ends()[1], (false, site.ago(100), 3500));
}

#[test]
fn what_squeue_hides_is_not_forgotten() {
    let site = Site::new();
    site.add_sighting("1", 1000);
    let another = || Some(Person { uid: 64_002, name: None });
    site.look_with(Scope { shown: another(), wanted: another() }, &[("2", State::Running)], false);
    assert_eq!(site.states(), ["1 RUNNING"]);
}

#[test]
fn a_resized_job_goes_on_in_a_run_of_its_own() {
    let site = Site::new();
    let mut first = site.job("1", Witness::Plugin, State::Resizing);
    (first.outcome.end, first.outcome.elapsed) = (site.ago(600), Some(Seconds(3000)));
    site.add(first);
    site.look_with(Scope::default(), &[("1", State::Running)], true);
    assert_eq!(site.states(), ["1 RESIZING", "1 RUNNING"]);
    let second = site.runs().remove(1);
    assert_eq!((second.outcome.start, second.outcome.suspended), (site.ago(600), Some(Seconds(0))));
}
