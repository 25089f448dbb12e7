use sledger_record::{JobId, NodeRecord, Outcome, Seconds, State, Witness};

use super::*;

const FORGOTTEN_AT: i64 = 1_700_100_000;

/// wren had the uid 7, and ran jobs on `lab` in the hour from 1,700,000,000.
fn wren(change: impl FnOnce(&mut Identity)) -> ForgottenPerson {
    let mut identity = Identity {
        name: Some("wren".into()),
        uids: vec![7],
        active: Some((Timestamp(1_700_000_000), Timestamp(1_700_003_600))),
        clusters: vec!["lab".into()],
        ..Identity::default()
    };
    change(&mut identity);
    ForgottenPerson::new(&identity, Timestamp(FORGOTTEN_AT), 1, 0xab)
}

fn is_found(person: &ForgottenPerson, name: &str, uid: Option<u32>, cluster: &str, time: i64) -> bool {
    let owner = (Text::non_empty(name), uid);
    Forgotten::new(vec![person.clone()]).find(&owner, Some(cluster), Some(Timestamp(time))).is_some()
}

#[test]
fn a_name_or_a_uid_is_theirs_only_for_their_time() {
    let (active, later, after) = (1_700_000_500, 1_700_050_000, FORGOTTEN_AT + 1);
    for (name, uid, cluster, time, expected) in [
        ("wren", Some(7), "lab", later, true),
        ("Wren@uni.example", None, "lab", 5, true),
        ("wren", Some(8), "other", later, true),
        ("", Some(7), "lab", later, true),
        ("wrenna", Some(7), "lab", active, true),
        ("pike", Some(7), "lab", later, false),
        ("pike", Some(7), "other", active, false),
        ("wren", Some(7), "lab", after, false),
        ("", Some(7), "lab", after, false),
        ("pike", Some(8), "lab", active, false),
    ] {
        assert_eq!(is_found(&wren(|_| {}), name, uid, cluster, time), expected, "{name} {uid:?} {time}");
    }
    let shared = wren(|it| (it.others_uids, it.others_names) = (vec![8], vec!["pike".into()]));
    for (name, uid, time) in [("wren", 8, active), ("pike", 7, active), ("", 7, later)] {
        assert!(!is_found(&shared, name, Some(uid), "lab", time), "{name} {uid}");
    }
    let imported = wren(|_| {}).imported();
    assert_eq!(
        ["lab", "other"].map(|cluster| is_found(&imported, "wren", None, cluster, later)),
        [true, false]
    );
}

#[test]
fn a_renaming_is_followed_in_both_directions() {
    let (mut person, renamed) = (wren(|_| {}), 1_700_001_000);
    assert!(person.follow_renaming(("finch", "wren"), "lab", Timestamp(renamed)));
    assert!(person.follow_renaming(("wren", "gone"), "lab", Timestamp(FORGOTTEN_AT + 9)));
    // An earlier holder of the name, and a later one.
    assert!(!person.follow_renaming(("wren", "lark"), "lab", Timestamp(5)));
    assert!(!person.follow_renaming(("pike", "wren"), "lab", Timestamp(FORGOTTEN_AT + 99)));
    let found = |name, time| is_found(&person, name, None, "lab", time);
    assert!(found("finch", renamed) && found("gone", FORGOTTEN_AT));
    assert!(!(found("finch", renamed + 1) || found("lark", renamed) || found("pike", renamed)));
}

/// Records with any part of the owner, in any order and any number of times, make one run that names nobody.
#[test]
fn the_records_of_a_run_stay_one_run_however_they_arrive() {
    let (forgotten, mut random) = (Forgotten::new(vec![wren(|_| {})]), fastrand::Rng::with_seed(30));
    let start = Timestamp(1_700_000_060);
    for _ in 0..300 {
        let mut runs = Vec::new();
        for place in 0..random.usize(2..7) {
            let (name, uid) = match if place == 0 { 0 } else { random.u8(..4) } {
                0 => (Some("wren"), Some(7)),
                1 => (Some("wren"), None),
                2 => (None, Some(7)),
                _ => (None, None),
            };
            let (cluster, user) = (Some(Text::from("lab")), name.map(Text::from));
            let record = if place > 0 && random.bool() {
                let start_ms = start.0 * 1000;
                NodeRecord {
                    cluster,
                    job: 4,
                    uid: 7,
                    user,
                    start_ms,
                    end_ms: start_ms + 9,
                    ..NodeRecord::default()
                }
                .into()
            } else {
                let (elapsed, state) = (Some(Seconds(60)), Some(State::Cancelled));
                let mut job = JobRecord {
                    witness: if random.bool() { Witness::Plugin } else { Witness::Sacct },
                    id: JobId::plain(4),
                    submit: Some(Timestamp(1_700_000_000)),
                    association: Association { cluster, user, uid, ..Association::default() },
                    outcome: Outcome {
                        state,
                        start: Some(start),
                        elapsed,
                        cancelled_by: Some(7),
                        ..Outcome::default()
                    },
                    ..JobRecord::default()
                };
                (job.request.work_dir, job.association.group) =
                    (Some("/home/wren".into()), Some("wren".into()));
                Record::from(job)
            };
            let stored = runs.into_iter().flat_map(RunDetail::into_records);
            runs = forgotten.sort_into_runs(stored.chain([record]), |_| None);
            let [only] = &runs[..] else { panic!("{runs:#?}") };
            assert_eq!(only.run.association.user.as_deref(), Some("forgotten-000000ab"));
            let text = format!("{only:?}");
            assert!(!["wren", "Some(7)", "uid: 7"].iter().any(|part| text.contains(part)), "{text}");
        }
    }
}

#[test]
fn only_a_whole_word_is_a_mention() {
    let texts = ["/home/Wren/x", "wren_12", "wrench", "kwren wren"];
    assert_eq!(texts.map(|text| mentions(text, "wren@uni.example")), [true, true, false, true]);
}
