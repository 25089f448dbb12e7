//! Flips one bit of a store at a time. Whatever that changes, `doctor` and `backup` must find.
//!
//! `SLEDGER_FLIPS` says how many, and `SLEDGER_SEED` which.

use std::{collections::BTreeMap, env, fs};

use rusqlite::Connection;
use serde_json::Value;
use sledger_record::*;

use crate::{
    support::*,
    utilization::{Told, import_history},
};

const PAGE: usize = 8192;

/// Between them they read every table, and each way to a run.
const QUESTIONS: [&str; 9] = [
    "jobs --format json",
    "usage --by user,account,month --format csv",
    "usage -u wren --by node --format csv",
    "jobs -j 1,5,9,12,20,31,400_2,402,900,901,902 --format csv",
    "job 900 901 902 --steps --format csv",
    "utilization -S 2026-01-01 -E 2026-04-01 --format csv",
    "notify --history -S 2024-01-01 -E 2025-01-01 --format csv",
    "notify --digest week --dry-run -E 2024-01-09 --format csv",
    "prune --before 2024-01-02 --dry-run",
];

fn finished(number: i64) -> JobRecord {
    let user = ["wren", "pike", "finch"][number as usize % 3];
    let mut job = job(&number.to_string(), user, number * HOUR, 100 + number, "cpu=2,mem=1G,node=1");
    job.association.account = Some(["moss", "fern"][number as usize % 2].into());
    job.outcome.node_list = Some(format!("n{}", number % 4).into());
    job
}

/// It has chunks and a tail, array tasks, a digest, a running job with a snapshot, facts, notes and notices.
pub fn varied_store() -> Sandbox {
    let sandbox = Sandbox::with((1..=60).map(finished));
    sandbox.record((1..=20).map(|number| measured(&finished(number), "batch", "n1", 50, 100)));
    sandbox.record((0..3).map(|index| {
        let part = Some(Part::Task { array: 400, index: Some(index) });
        JobRecord { id: JobId { raw: Some(400 + index), part }, ..finished(400) }
    }));
    sandbox.record([finished(900)]);
    sandbox.record((0..70).map(|step| measured(&finished(900), &step.to_string(), "n1", 1, 2)));
    import_history(&sandbox, "lab", "2026-01-01", &Told::from_files(&sample("manual/nodes")));
    fs::remove_dir_all(sandbox.path("bin")).unwrap();
    let notices = fs::read_to_string(sample("../fixtures/notices-1.sql")).unwrap();
    Connection::open(sandbox.path("store/ledger.db")).unwrap().execute_batch(&notices).unwrap();
    sandbox.stdout(&["rebuild"]);

    let mut running = finished(901);
    let snapshot = measured(&running, "batch", "n1", 9, 9);
    let live = Some(Live { taken_ms: snapshot.end_ms, sent_ms: snapshot.end_ms, ..Live::default() });
    (running.witness, running.seen) = (Witness::Queue, running.outcome.end.take());
    running.outcome.state = Some(State::Running);
    sandbox.record([running, finished(902)]);
    sandbox.record([NodeRecord { live, ..snapshot }, measured(&finished(31), "batch", "n3", 7, 7)]);
    sandbox.stdout(&["jobs"]);
    sandbox
}

fn holding(database: &[u8]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("store/ledger.db", database);
    sandbox
}

fn answers(sandbox: &Sandbox) -> Vec<(Option<i32>, String)> {
    let answer = |question| {
        let ran = sandbox.typed(question);
        assert!(matches!(ran.code, Some(0 | 1)), "{question} crashed: {}", ran.stderr);
        (ran.code, ran.stdout.replace(sandbox.path("").to_str().unwrap(), ""))
    };
    QUESTIONS.map(answer).into()
}

/// What `doctor` says of the store's content, unless that is sound.
fn complaint(sandbox: &Sandbox) -> Option<String> {
    let ran = sandbox.typed("doctor --format json");
    let findings: Vec<Value> = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
    let content = findings.iter().find(|finding| finding["check"] == "store's content").unwrap();
    (content["status"] != "ok").then(|| format!("{} {}", content["status"], content))
}

/// Most of a small database is unused room, so three flips in four go where something is written.
fn place_to_flip(database: &[u8], random: &mut fastrand::Rng) -> usize {
    let page = random.usize(..database.len() / PAGE) * PAGE;
    let is_anywhere = random.u8(..4) == 0;
    let is_in_use = |at: &usize| {
        database[at.saturating_sub(2)..(at + 3).min(database.len())].iter().any(|byte| *byte != 0)
    };
    let places = Vec::from_iter((page..page + PAGE).filter(|at| is_anywhere || is_in_use(at)));
    random.choice(places).unwrap_or(page)
}

#[test]
fn every_flipped_bit_that_changes_an_answer_is_found() {
    let number = |name, usual| env::var(name).map_or(usual, |number| number.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(number("SLEDGER_SEED", 1));
    let sound = fs::read(varied_store().path("store/ledger.db")).unwrap();
    let right = answers(&holding(&sound));
    assert!(right.iter().all(|(code, answer)| *code == Some(0) && !answer.is_empty()), "{right:?}");
    assert_eq!(complaint(&holding(&sound)), None);

    let mut outcomes = BTreeMap::<_, u32>::new();
    for _ in 0..number("SLEDGER_FLIPS", 30) {
        let (mut database, at, bit) = (sound.clone(), place_to_flip(&sound, &mut random), random.u8(..8));
        database[at] ^= 1 << bit;
        let (sandbox, flip) =
            (holding(&database), format!("bit {bit} of byte {} of page {}", at % PAGE, at / PAGE + 1));
        let (has_changed, complaint) = (answers(&sandbox) != right, complaint(&sandbox));
        assert!(complaint.is_some() || !has_changed, "{flip} went unseen");
        // A copy gets a header of its own, which mends some damage.
        if sandbox.typed("backup copy").code == Some(0) {
            let copy = holding(&fs::read(sandbox.path("copy/ledger.db")).unwrap());
            assert!(complaint.is_none() || answers(&copy) == right, "{flip} was backed up");
        }
        let cure = match &complaint {
            None => "not found",
            Some(complaint) if !complaint.contains("sledger rebuild") => "found, and a backup is advised",
            Some(_) => rebuilt(&sandbox, &right, &flip),
        };
        *outcomes
            .entry((if has_changed { "an answer changed" } else { "no answer changed" }, cure))
            .or_default() += 1;
    }
    outcomes.iter().for_each(|((change, cure), flips)| println!("{flips:5}  {change}; {cure}"));
    assert!(outcomes.keys().any(|(change, _)| *change == "an answer changed"), "{outcomes:?}");
}

/// A rebuild must not hide damage that it cannot mend.
fn rebuilt(sandbox: &Sandbox, right: &[(Option<i32>, String)], flip: &str) -> &'static str {
    let ran = sandbox.typed("rebuild");
    if ran.code != Some(0) {
        assert!(ran.stderr.contains("restore a backup"), "{flip}: {}", ran.stderr);
        assert!(complaint(sandbox).is_some(), "{flip} was hidden by a rebuild that failed");
        return "found, and a rebuild advises a backup";
    }
    match complaint(sandbox) {
        None => {
            assert!(answers(sandbox) == right, "{flip} outlasted a rebuild unseen");
            "found, and a rebuild mends it"
        }
        Some(complaint) => {
            assert!(complaint.contains("had to be set aside"), "{flip}: {complaint}");
            "found, and a rebuild sets it aside"
        }
    }
}
