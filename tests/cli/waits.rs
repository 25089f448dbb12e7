//! The range in which a job is likely to start, and its backtest.

use serde_json::Value;
use sledger_model::{
    answer::Caveats,
    inquiry::Inquiry,
    query::{Filter, Person, Viewer},
    waits::Shape,
};
use sledger_record::{JobRecord, Outcome, Seconds, State, Timestamp, tres};
use sledger_store::Store;

use crate::{import::XDMOD_COLUMNS, running::running, serve::Serving, support::*, web::Portal};

/// In the partition `big`, jobs of 64 CPUs have waited two to four hours, and those of one CPU under a minute.
/// Everything has waited a day in `tiny`, which has had few jobs.
fn history() -> Vec<JobRecord> {
    let (mut random, now) = (fastrand::Rng::with_seed(1), Timestamp::now().0 - NEW_YEAR);
    let each = |number: i64| {
        let (partition, size, wait) = match number {
            ..10 => ("tiny", "cpu=1", 24 * HOUR),
            _ if random.bool() => ("big", "cpu=64", random.i64(2 * HOUR..4 * HOUR)),
            _ => ("big", "cpu=1", random.i64(0..60)),
        };
        let start = now - (5030 - number) * HOUR + wait;
        let mut job = job(&(100 + number).to_string(), "pike", start, 600, size);
        (job.submit, job.association.partition) =
            (Some(Timestamp(NEW_YEAR + start - wait)), Some(partition.into()));
        job
    };
    (0..5000).map(each).collect()
}

fn waiting(id: &str, partition: &str, size: &str, waited: Option<i64>) -> JobRecord {
    let mut job = running(id, size);
    job.outcome = Outcome { state: Some(State::Pending), elapsed: Some(Seconds(0)), ..Outcome::default() };
    (job.association.partition, job.request.resources) = (Some(partition.into()), tres::parse(size).unwrap());
    job.submit = Some(Timestamp(Timestamp::now().0 - waited.unwrap_or(0)));
    job.request.eligible = waited.and(job.submit);
    job
}

/// The two ends in hours, and from when they count.
fn likely(text: &str) -> Option<(f64, f64, String)> {
    let line = regex::Regex::new(r"(\d\d):(\d\d):\d\d to (\d\d):(\d\d):\d\d ([^,]*), as for 80%")
        .unwrap()
        .captures(text)?;
    let hours =
        |first: usize| line[first].parse::<f64>().unwrap() + line[first + 1].parse::<f64>().unwrap() / 60.0;
    Some((hours(1), hours(3), line[5].into()))
}

#[test]
fn a_waiting_job_gets_the_range_of_like_jobs_less_what_it_has_waited() {
    let sandbox = Sandbox::with(history());
    sandbox.record([
        waiting("1", "big", "cpu=64", None),
        waiting("2", "big", "cpu=64", Some(3 * HOUR)),
        waiting("3", "tiny", "cpu=1", Some(1)),
        waiting("4", "big", "cpu=64", Some(9 * HOUR)),
    ]);
    let (low, high, from) = likely(&sandbox.stdout(&["job", "1"])).unwrap();
    assert!((2.0..2.6).contains(&low) && (3.4..=4.0).contains(&high), "{low} {high}");
    assert_eq!(from, "after it is free to start");
    let _serving = Serving::start(&sandbox);
    let page = Portal::start(&sandbox, &["--server", "./socket"]).page("/jobs/2");
    for text in [page, sandbox.stdout(&["job", "2", "--server", "./socket"])] {
        let (low, high, from) = likely(&text).unwrap();
        assert!(low < 0.3 && (0.7..=1.0).contains(&high) && from == "from now", "{low} {high}");
    }
    // Too few jobs, and none that waited so long.
    assert_eq!(["3", "4"].map(|id| likely(&sandbox.stdout(&["job", id]))), [None, None]);
}

#[test]
fn a_user_gets_a_range_from_everyones_jobs_but_none_for_anothers_job_or_in_anothers_name() {
    let sandbox = Sandbox::with(history());
    sandbox.record([waiting("1", "big", "cpu=64", Some(60))]);
    sandbox.stdout(&["jobs", "-n", "1"]);
    let view = |viewer| Store::open(&sandbox.path("store")).unwrap().view(viewer);
    let (admins, others) =
        (view(Viewer::Admin), view(Viewer::owner(Person { uid: 7, name: Some("tern".into()) })));
    let caveats = Caveats::default();
    let [admin, other] = [&admins, &others].map(|view| Inquiry::new(view, &caveats));
    let wrens =
        admin.runs(&Filter { states: vec![State::Pending], ..Filter::default() }.into()).unwrap().remove(0);
    assert!(admin.wait_left(&wrens).unwrap().is_some() && other.wait_left(&wrens).unwrap().is_none());

    let shape = |user: &str, cpus| Shape {
        partition: Some("big".into()),
        user: Some(user.into()),
        cpus: Some(cpus),
        ..Shape::default()
    };
    let own = other.likely_wait(&shape("tern", 64)).unwrap().unwrap();
    assert!(
        own.low >= Seconds(2 * 3600)
            && other.likely_wait(&shape("tern", 1)).unwrap().unwrap().high <= Seconds(60)
    );
    assert_ne!(admin.likely_wait(&shape("pike", 64)).unwrap(), Some(own));
    assert_eq!(other.likely_wait(&shape("pike", 64)).unwrap(), Some(own));
}

/// The share of waits in the range, and how much less its pinball loss is than that of the last 300 jobs.
fn backtest(sandbox: &Sandbox, source: &[&str]) -> (f64, f64, Vec<Value>) {
    let rows = sandbox.rows(&[&["advise", "--backtest", "--waits"], source].concat());
    let figure = |name: &str| rows[0][name].as_f64().unwrap();
    (figure("covered_fraction"), figure("loss_saved_fraction"), rows)
}

#[test]
fn the_backtest_finds_four_of_five_waits_in_their_ranges() {
    let (covered, saved, rows) = backtest(&Sandbox::with(history().into_iter().take(1000)), &[]);
    // Of evenly spread waits, the true quantiles each lose 4.5% of the width.
    assert!((0.74..0.86).contains(&covered) && saved > 0.5, "{rows:?}");
    assert_close(&rows[0]["pinball_loss_s"], 0.045 * (7200.0 + 60.0) / 2.0, 0.4);
}

#[test]
#[ignore = "needs SLEDGER_CORPUS: scripts/test corpus"]
fn on_public_traces_the_range_beats_the_quantiles_of_the_last_300_jobs() {
    let of = |name: &str| backtest(&Sandbox::new(), &["--data", &corpus(&format!("swf/{name}"))]);
    let (covered, saved, rows) = of("KTH-SP2.swf");
    assert!((0.75..=0.87).contains(&covered) && saved >= 0.4, "{rows:?}");
    for name in ["hpc2n-excerpt.swf", "wagap-2013.swf.gz"] {
        assert!(of(name).1 >= 0.0, "{name}");
    }
    let dump = corpus("sacct/xdmod-pozidriv.txt.gz");
    assert!(backtest(&Sandbox::new(), &["--data", &dump, "--columns", XDMOD_COLUMNS]).1 >= 0.0);
}
