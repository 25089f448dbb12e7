//! Sums give exactly what the columns give, and their costs are those of each run priced by itself.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fastrand::Rng;
use jiff::tz::TimeZone;
use sledger_model::{
    accounts::Subtree,
    books::{
        Books,
        amount::Exact,
        rates::{Conditions, Rate},
        stretches,
        tariff::{Power, Tariff},
    },
    clock::Clock,
    condition::{Comparison, Condition},
    fields::inner,
    grouping::{Grouped, Grouping, Groupings, Hours, Split},
    key::Key,
    merge::merge,
    money::Price,
    query::{Filter, Ledger, Person, Viewer},
    run::Run,
};
use sledger_record::*;
use sledger_site::diagnostics::heed_damage;

use super::tests::{YEAR, ZONES, woods};
use crate::{Store, View, rows};

const DAY: i64 = 86_400;

/// It has a change to summer time, and the moment at which fern moves below woods.
const SEASON: std::ops::Range<i64> = YEAR.start + 28 * DAY..YEAR.start + 98 * DAY;
const JOBS: u32 = 12_000;

fn job(random: &mut Rng, id: u32) -> JobRecord {
    let submit = SEASON.start + (SEASON.end - SEASON.start) * i64::from(id) / i64::from(JOBS) / 3600 * 3600;
    let mut job = JobRecord { id: JobId::plain(id), submit: Some(Timestamp(submit)), ..JobRecord::default() };
    let (uid, account, partition) =
        random.choice([(1, "moss", "whole"), (1, "fern", "a"), (2, "fern", "a")]).unwrap();
    let association = &mut job.association;
    (association.uid, association.account, association.partition) =
        (Some(uid), Some(account.into()), Some(partition.into()));
    // Whole hours make many runs begin and end just as a day does.
    let [wait, length] =
        [5, 40].map(|most| random.i64(0..most) * 3600 + random.choice([0, 0, 17, 1234]).unwrap());
    let suspended = if random.u8(..10) == 0 { length / 3 } else { 0 };
    let held = match random.u8(..100) {
        0 => "cpu=2,gres/gpu=3,gres/gpu:a100=1,gres/gpu:v100=2",
        1 => "",
        2..30 => "cpu=8,gres/gpu=2,gres/gpu:a100=2,billing=40,mem=3G",
        _ => "cpu=3,mem=1000M",
    };
    let outcome = &mut job.outcome;
    outcome.state = random.choice([State::Completed, State::Completed, State::Failed, State::NodeFail]);
    (outcome.start, outcome.end) = (Some(Timestamp(submit + wait)), Some(Timestamp(submit + wait + length)));
    (outcome.allocated, outcome.suspended) = (tres::parse(held).unwrap(), Some(Seconds(suspended as u64)));
    job.usage.cpu = random.bool().then(|| Millis(random.u64(..=4000 * length as u64)));
    job.usage.peak_memory = random.bool().then(|| Bytes(random.u64(..1 << 30)));
    job.usage.gpu_permille = random.bool().then(|| random.u16(..1000));
    job.usage.energy_joules = random.bool().then(|| random.u64(..1_000_000));
    job
}

fn tariff() -> Tariff {
    let rate = |from, gpu_type: Option<&str>, prices: [u64; 4]| Rate {
        from: Timestamp(from),
        conditions: Conditions([None, None, None, gpu_type.map(Text::from), None, None]),
        prices: prices.map(|price| (price > 0).then_some(Price(price))),
    };
    Tariff {
        rates: vec![
            rate(SEASON.start + 2 * DAY, None, [11_000_000, 300_000_000, 1_000_001, 0]),
            rate(SEASON.start + 40 * DAY + 5000, None, [0, 0, 0, 7_000_000]),
            rate(SEASON.start, Some("a100"), [3, 1_700_000_000, 0, 0]),
        ],
        zone_name: Some(ZONES[1].into()),
        clock: Clock::of(&TimeZone::get(ZONES[1]).unwrap()),
        waived: vec![State::NodeFail],
        power: Power { exclusive_partitions: vec!["whole".into()], cpu_watts: Some(9.0), ..Power::default() },
        ..Tariff::default()
    }
}

fn question(random: &mut Rng) -> (Viewer, Filter, Groupings) {
    let mut moment = || Timestamp(random.i64(SEASON) / 3600 * 3600);
    let (mut moments, mut filter) = ([moment(), moment(), moment()], Filter::default());
    moments.sort_unstable();
    (filter.since, filter.until) = (random.bool().then_some(moments[0]), random.bool().then_some(moments[2]));
    filter.under = if random.u8(..3) == 0 { woods(&["woods"]) } else { Subtree::default() };
    let viewer = match random.u8(..4) {
        0 => Viewer::owner(Person { uid: 1, name: None }),
        1 => Viewer::user(Person { uid: 2, name: None }, woods(&[random.choice(["moss", "woods"]).unwrap()])),
        _ => Viewer::Admin,
    };
    let keys = [Key::User, Key::Account, Key::Partition, Key::GpuType, Key::Day, Key::Week, Key::Month];
    let grouping = |_| {
        let splits = keys.iter().map(|key| key.split()).chain([Split::Between(moments.into())]);
        let splits = splits.filter(|_| random.u8(..4) == 0).collect();
        let hours = random
            .choice([Hours::None, Hours::Usage, Hours::UsageAndWaste, Hours::Books, Hours::Books])
            .unwrap();
        let whole_at = (hours == Hours::None && random.bool()).then(|| inner::FIRST_SEEN.into());
        Grouping { splits, hours, whole_at, ..Grouping::default() }
    };
    let each = (0..2).map(grouping).collect();
    let zone = TimeZone::get(random.choice([ZONES[1], ZONES[1], ZONES[2], ZONES[3]]).unwrap()).unwrap();
    (viewer, filter, Groupings::new(each, &zone))
}

fn ask(view: &View, filter: &Filter, groupings: &Groupings) -> Grouped {
    view.group(filter, groupings).map(heed_damage).unwrap()
}

fn check(view: &mut View, runs: &[Run], random: &mut Rng) {
    let (viewer, filter, groupings) = question(random);
    view.change_viewer(viewer);
    let what = format!("{:?} {filter:?} {:?}", view.viewer, groupings.each);
    let grouped = ask(view, &filter, &groupings);
    // Sums cannot tell that every run passes this.
    let of_columns = filter.clone().and(Condition::compare(inner::LEAD, Comparison::AtLeast, 0.0));
    assert_eq!(grouped, ask(view, &of_columns, &groupings), "{what}");

    let Some(place) = groupings.each.iter().position(|it| it.hours == Hours::Books) else { return };
    let (tariff, mut found, mut due) = (view.tariff().unwrap(), Exact::default(), Exact::default());
    grouped.groups[place]
        .iter()
        .for_each(|group| found += group.totals.books.as_ref().unwrap().exact_cost(&tariff));
    for run in runs.iter().filter(|run| view.viewer.may_see(run) && filter.admits_run(run)) {
        let (start, end) = run.span().unwrap();
        for time in stretches::within(&filter, run).filter(|[from, to]| *from <= end.0 && start.0 < *to) {
            due += Books::default().enter_run(run, &tariff, time);
        }
    }
    // A run with several types of GPUs is sliced once more, to the nearest 16,000,000,000th of a second.
    assert!((found.rounded().unwrap().0 - due.rounded().unwrap().0).abs() <= 1, "{found:?} {due:?} {what}");
}

#[test]
fn sums_agree_with_columns_and_single_runs_across_zones_late_records_corrections_prunings_and_viewers() {
    let mut random = Rng::with_seed(1);
    let jobs = Vec::from_iter((1..=JOBS).map(|id| job(&mut random, id)));
    let said = |job: &JobRecord, said_ms| JobRecord {
        provenance: Some(Provenance { said_ms, ..Provenance::default() }),
        ..job.clone()
    };
    let corrected = |job: &JobRecord| {
        let mut job = said(job, 2);
        (job.association.account, job.outcome.end) =
            (Some("moss".into()), job.outcome.end.map(|end| end + Seconds(90_000)));
        job
    };
    let among = |test: fn(u32) -> bool| jobs.iter().filter(move |job| test(job.id.lead()));
    let rounds: [Vec<JobRecord>; 5] = [
        among(|id| id % 500 != 7).map(|job| said(job, 1)).collect(),
        among(|id| id % 500 == 7).map(|job| said(job, 1)).collect(),
        among(|id| id % 3000 == 11).map(corrected).collect(),
        Vec::new(),
        // These have been pruned by now, and must not count twice.
        among(|id| id < 3000 && id % 9 == 0).map(|job| said(job, 1)).collect(),
    ];
    let (mut view, mut records) =
        (Store::temporary().unwrap().view(Viewer::Admin), BTreeMap::<u32, Vec<Record>>::new());
    view.tariff.get_or_init(|| Arc::new(tariff()));
    let count = |view: &View, sql| rows::numbers(&view.store().connection, sql, []).unwrap()[0];
    for (round, arrivals) in rounds.into_iter().enumerate() {
        arrivals.iter().for_each(|job| records.entry(job.id.lead()).or_default().push(job.clone().into()));
        let store = view.store();
        let mut batch = store.batch().unwrap();
        batch.add_all(arrivals.into_iter().map(Record::Job)).and_then(|()| batch.commit()).unwrap();
        drop(store);
        view.change_viewer(Viewer::Admin);
        if round == 3 {
            assert!(
                view.prune(&view.plan_pruning(Timestamp(SEASON.start + 45 * DAY)).unwrap()).unwrap() > 7000
            );
        }
        let runs = Vec::from_iter(records.values().map(|records| merge(records.clone()).remove(0).run));
        // First with the sums that the change has left, and then with new ones, which the tail is no part of.
        for is_added_up in [false, true] {
            if is_added_up {
                view.add_up(Duration::MAX, None).unwrap();
                assert!(count(&view, "SELECT count(*) FROM sums WHERE is_kept") > 40);
            }
            (0..8).for_each(|_| check(&mut view, &runs, &mut random));
        }
        while !view.store().shorten_tail(0).unwrap() {}
        view.add_up(Duration::MAX, None).unwrap();
    }
    assert_eq!(view.store().verify().unwrap().faults, 0);

    view.change_viewer(Viewer::Admin);
    let by_user = Grouping { splits: vec![Key::User.split()], hours: Hours::Books, ..Grouping::default() };
    let total =
        |view: &View| view.group(&Filter::default(), &Groupings::new(vec![by_user.clone()], &TimeZone::UTC));
    let (whole, change) =
        (total(&view).unwrap().into_parts(), |sql| view.store().connection.execute(sql, []).unwrap());
    change("CREATE TEMP TABLE sound AS SELECT * FROM sums");
    change("UPDATE sums SET packed = substr(packed, 2)");
    assert_eq!(total(&view).unwrap().into_parts(), whole, "damaged sums only cost time");
    change("REPLACE INTO sums SELECT * FROM sound");
    change("DELETE FROM chunks WHERE chunk = -2");
    let runs = total(&view).unwrap().into_parts().0.runs;
    // Of its thousands, only those are read that have two types of GPU, or end on a day that a rate or a move divides.
    assert!(runs > u64::from(JOBS - JOBS / 100 - 2 * JOBS / 70), "{runs}");
}
