//! The columns answer as a plain look at each run does. That look is written here, and shares no code with them.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;
use jiff::tz::TimeZone;
use sledger_model::{
    accounts::{AccountId, Declared, Entry, Subtree, Tree},
    answer::Caveat,
    calendar::{Period, local},
    condition::Condition,
    grouping::{Grouping, Groupings, Hours, Method as How},
    key::Key,
    merge::merge,
    query::{Filter, Ledger, Order, Person, Query, Viewer},
    run::Run,
    totals::Term,
};
use sledger_record::*;
use sledger_site::diagnostics::heed_damage;

use crate::{Store, View};

pub const YEAR: std::ops::Range<i64> = 1_704_067_200..1_735_689_600;
pub const ZONES: [&str; 5] = ["UTC", "Europe/Berlin", "America/Havana", "Asia/Kolkata", "Pacific/Kiritimati"];

fn job(random: &mut Rng, id: u32) -> JobRecord {
    let submit =
        YEAR.start + i64::from(id) * 3400 / 7200 * 7200 - random.choice([0, 0, 0, 5_000_000]).unwrap();
    let mut job = JobRecord { id: JobId::plain(id), submit: Some(Timestamp(submit)), ..JobRecord::default() };
    job.association.uid = Some(random.u32(..4));
    job.association.account = random.choice([None, Some("moss".into()), Some("fern".into())]).unwrap();
    job.request.name =
        (random.u8(..20) > 0).then(|| format!("{}_{id}", ["fit", "sort", "trim"][random.usize(..3)]).into());
    job.request.eligible = random.bool().then_some(Timestamp(submit + 5));
    let (start, elapsed) = (submit + 5 + random.i64(0..60).pow(3), random.i64(0..30).pow(4));
    let (held, nodes) =
        random.choice([("cpu=3,mem=1G", "n1"), ("cpu=8,gres/gpu=2", "n[1-2]"), ("", "n[2-4]")]).unwrap();
    let outcome = &mut job.outcome;
    outcome.state = random.choice([State::Completed, State::Completed, State::Failed, State::Timeout]);
    (outcome.start, outcome.end) = (Some(Timestamp(start)), Some(Timestamp(start + elapsed)));
    (outcome.allocated, outcome.node_list) = (tres::parse(held).unwrap(), Some(nodes.into()));
    job.usage.cpu = random.bool().then(|| Millis(random.u64(..=3000 * elapsed as u64)));
    job
}

fn nodes_of(run: &Run) -> &'static [&'static str] {
    match run.outcome.node_list.as_deref().unwrap() {
        "n1" => &["n1"],
        "n[1-2]" => &["n1", "n2"],
        _ => &["n2", "n3", "n4"],
    }
}

type Test = fn(&Run) -> bool;

const CONDITIONS: [(&str, Test); 6] = [
    ("cpu_efficiency < 20% and elapsed_s > 1h", |run| {
        run.cpu_efficiency().is_some_and(|share| share < 0.2) && run.elapsed() > Some(Seconds(3600))
    }),
    ("not (cpus > 3) or state = 'to'", |run| run.cpus() == Some(3) || run.state() == Some(State::Timeout)),
    ("name !~ 'f*' and account in ('moss', 'x')", |run| {
        run.name().is_some_and(|name| !name.starts_with('f'))
            && run.association.account.as_deref() == Some("moss")
    }),
    ("mem_bytes is unknown and cpu_used_s / 2 >= 90.5m", |run| {
        run.memory().is_none() && run.usage.cpu >= Some(Millis(10_860_000))
    }),
    ("job_id != 17 and end - start <= 16", |run| {
        run.id.lead() != 17 && run.outcome.end.is_some() && run.elapsed() <= Some(Seconds(16))
    }),
    ("gpus >= 2", |run| run.gpus() == Some(2)),
];

/// When the account fern is below woods.
const IN_WOODS: std::ops::Range<i64> = YEAR.start + 4_000_000..YEAR.start + 17_000_000;

pub fn woods(tops: &[&str]) -> Subtree {
    let moves = vec![(Timestamp(IN_WOODS.start), Some("woods".into())), (Timestamp(IN_WOODS.end), None)];
    let fern =
        Declared { name: "fern".into(), entry: Entry { moves, ..Entry::default() }, ..Declared::default() };
    Subtree::new(
        tops.iter().map(|top| AccountId::new(None, top)).collect(),
        &Tree::new(&[fern], &[]).unwrap(),
    )
}

fn is_in_woods(run: &Run, for_seconds: i64) -> bool {
    let (start, end) = run.span().unwrap();
    run.association.account.as_deref() == Some("fern")
        && start.0 < IN_WOODS.end
        && (start.0 >= IN_WOODS.start || end.0 >= IN_WOODS.start + for_seconds)
}

/// A viewer and a filter, and the runs that they leave.
fn question<'a>(random: &mut Rng, runs: &'a [Run]) -> (Viewer, Filter, Vec<&'a Run>) {
    let (mut viewer, mut filter, mut runs) = (Viewer::Admin, Filter::default(), Vec::from_iter(runs));
    if random.bool() {
        let (uid, coordinates) = (random.u32(..5), random.bool());
        viewer = Viewer::user(
            Person { uid, name: None },
            if coordinates { woods(&["moss", "woods"]) } else { Subtree::default() },
        );
        runs.retain(|run| {
            run.association.uid == Some(uid)
                || (coordinates
                    && (run.association.account.as_deref() == Some("moss") || is_in_woods(run, 1)))
        });
    }
    if random.u8(..4) == 0 {
        filter.under = woods(&["woods"]);
        runs.retain(|run| is_in_woods(run, 0));
    }
    let end = |run: &Run| run.outcome.end.map_or(i64::MAX, |end| end.0);
    if random.bool() {
        let since = random.i64(YEAR);
        let until = since + random.i64(1..20_000_000);
        (filter.since, filter.until) = (Some(Timestamp(since)), Some(Timestamp(until)));
        runs.retain(|run| end(run) >= since && run.submit.unwrap().0 < until);
    } else if random.u8(..4) == 0 {
        let at = runs.get(runs.len() / 2).map_or(0, |run| run.outcome.start.unwrap().0 + 1);
        filter.at = Some(Timestamp(at));
        runs.retain(|run| {
            run.outcome.start.unwrap().0 == at || (run.outcome.start.unwrap().0..end(run)).contains(&at)
        });
    }
    if random.bool() {
        let (text, holds) = random.choice(CONDITIONS).unwrap();
        filter.conditions.push(Condition::parse(text, Timestamp(0), &TimeZone::UTC).unwrap());
        runs.retain(|run| holds(run));
    }
    if random.u8(..4) == 0 {
        (filter.nodes, filter.names) = (vec!["n[3-9]".into()], vec!["s*".into(), "fit_8".into()]);
        runs.retain(|run| {
            nodes_of(run).contains(&"n3")
                && run.name().is_some_and(|name| name.starts_with('s') || name == "fit_8")
        });
    }
    (viewer, filter, runs)
}

/// For each group: jobs, CPU seconds held and used, and the waits.
type Plain = BTreeMap<Vec<Option<String>>, (u64, [Option<f64>; 2], Vec<u64>)>;

fn add_up(runs: &[&Run], keys: &[Key], filter: &Filter, zone: &TimeZone) -> Plain {
    let (mut groups, (mut since, mut until)) = (Plain::new(), filter.window());
    if !filter.under.is_empty() {
        (since, until) = (since.max(Timestamp(IN_WOODS.start)), until.min(Timestamp(IN_WOODS.end)));
    }
    for run in runs {
        let ((start, end), nodes) =
            (run.span().unwrap(), if keys.contains(&Key::Node) { nodes_of(run) } else { &[""] });
        let mut from = start.max(since);
        while from <= end && from < until {
            let next = keys
                .iter()
                .filter_map(|key| key.period())
                .map(|period| period.around(from, zone).unwrap().2)
                .fold(until, Ord::min);
            let share =
                if start == end { 1.0 } else { (end.min(next).0 - from.0) as f64 / (end.0 - start.0) as f64 };
            for node in nodes {
                let label = |key: &Key| match (key, key.period()) {
                    (_, Some(period)) => Some(Period::label(period, local(from, zone).date())),
                    (Key::Node, _) => Some((*node).to_owned()),
                    (Key::State, _) => run.state().map(|state| state.to_string()),
                    _ => key.of_association(&run.association).map(|text| text.to_string()),
                };
                let (jobs, sums, waits) = groups.entry(keys.iter().map(label).collect()).or_default();
                let held = run.cpus().map(|cpus| f64::from(cpus) * (end.0 - start.0) as f64);
                for (sum, amount) in sums.iter_mut().zip([held, run.usage.cpu.map(Millis::seconds)]) {
                    amount
                        .into_iter()
                        .for_each(|amount| *sum.get_or_insert(0.0) += amount * share / nodes.len() as f64);
                }
                *jobs += u64::from(end < next);
                waits.extend(
                    (from == start)
                        .then(|| (start.0 - run.request.eligible.or(run.submit).unwrap().0) as u64),
                );
            }
            from = next;
        }
    }
    groups
}

/// Those that ended before `pruned` are gone from the store.
fn check(view: &mut View, (all, pruned): (&[Run], Option<Timestamp>), random: &mut Rng) {
    let (viewer, filter, mut runs) = question(random, all);
    view.change_viewer(viewer);
    let zone = TimeZone::get(random.choice(ZONES).unwrap()).unwrap();
    let choices = [Key::User, Key::Account, Key::State, Key::Node, Key::Day, Key::Week, Key::Month];
    let keys: Vec<Key> = choices.into_iter().filter(|_| random.u8(..4) == 0).collect();
    let what = format!("{:?} {filter:?} {keys:?} {zone:?}", view.viewer);

    let splits = keys.iter().map(|key| key.split()).collect();
    let grouping = Grouping {
        splits,
        whole_at: None,
        hours: Hours::Usage,
        measures: vec![How::Distribution.of("queued_s")],
    };
    let (mut grouped, caveats) =
        view.group(&filter, &Groupings::new(vec![grouping], &zone)).unwrap().into_parts();
    let (groups, counted) = (grouped.groups.remove(0), runs.clone());
    runs.retain(|run| run.outcome.end.is_none() || run.outcome.end >= pruned);
    let is_short = caveats.iter().any(|caveat| matches!(caveat, Caveat::Pruned(_)));
    assert!(!is_short || !filter.conditions.is_empty() || !filter.names.is_empty(), "{what}");
    let plain = add_up(if is_short { &runs } else { &counted }, &keys, &filter, &zone);
    assert_eq!(groups.len(), plain.len(), "{what}");
    for (group, (labels, (jobs, sums, mut waits))) in groups.iter().zip(plain) {
        assert!(group.labels.iter().map(Option::as_deref).eq(labels.iter().map(Option::as_deref)), "{what}");
        assert_eq!(group.totals.jobs, jobs, "{what}");
        for (term, sum) in [Term::Cpu, Term::CpuUsed].into_iter().zip(sums) {
            let found = group.totals.hours(term).map(|hours| hours * 3600.0);
            assert!(
                found.zip(sum).map_or(found == sum, |(found, sum)| (found - sum).abs() <= 1e-9 * sum),
                "{found:?} {sum:?} {what}"
            );
        }
        waits.sort_unstable();
        let median =
            waits.get(waits.len() / 2).map(|upper| (upper + waits[(waits.len() - 1) / 2]) as f64 / 2.0);
        assert_eq!(group.distribution(0).map(|waits| waits.median), median, "{what}");
    }

    let (newest_first, limit) = (random.bool(), random.choice([1, 40, 5000]).unwrap());
    let field = random.choice([None, None, Some("cpu_used_s"), Some("end")]).unwrap();
    let order = field.map(|field| Order { field: field.into(), descending: newest_first });
    runs.sort_by_key(|run| (run.submit, run.id.lead()));
    match field {
        Some(field) => runs.sort_by_key(|run| {
            let (cpu, end) = (run.usage.cpu.map(|cpu| cpu.0 as i64), run.outcome.end.map(|end| end.0));
            if field == "end" { end } else { cpu }
                .map_or(i64::MAX, |key| if newest_first { -key } else { key })
        }),
        None if newest_first => runs.reverse(),
        None => {}
    }
    let mut due = runs.into_iter().take(limit as usize);
    let query = Query { filter, newest_first, limit: Some(limit), order, ..Query::default() };
    let mut compare = |run: &Run| {
        assert_eq!(Some(run), due.next(), "{what}");
        Ok(())
    };
    view.scan(&query, &mut compare).map(heed_damage).unwrap();
    assert_eq!(due.next(), None, "{what}");
}

#[test]
fn columns_agree_with_a_plain_scan_across_zones_late_records_prunes_and_viewers() {
    let mut random = Rng::with_seed(1);
    let finished: Vec<JobRecord> = (1..9000).map(|id| job(&mut random, id)).collect();
    let running = |job: &JobRecord| {
        let outcome = Outcome {
            state: Some(State::Running),
            end: None,
            elapsed: Some(Seconds(50)),
            ..job.outcome.clone()
        };
        JobRecord { outcome, ..job.clone() }
    };
    let first = finished
        .iter()
        .filter(|job| job.id.lead() % 50 > 0)
        .map(|job| if job.id.lead() % 40 == 1 { running(job) } else { job.clone() });
    let late = finished.iter().filter(|job| job.id.lead() % 50 == 0 || job.id.lead() % 80 == 1).cloned();

    let (mut view, mut records) =
        (Store::temporary().unwrap().view(Viewer::Admin), BTreeMap::<u32, Vec<Record>>::new());
    for (round, arrivals) in [first.collect(), late.collect(), Vec::new(), Vec::new()].into_iter().enumerate()
    {
        arrivals.iter().for_each(|job| records.entry(job.id.lead()).or_default().push(job.clone().into()));
        let store = view.store();
        let mut batch = store.batch().unwrap();
        batch.add_all(arrivals.into_iter().map(Record::Job)).and_then(|()| batch.commit()).unwrap();
        drop(store);
        let runs: Vec<Run> = records.values().map(|records| merge(records.clone()).remove(0).run).collect();
        let pruned = (round >= 2).then_some(Timestamp(YEAR.start + 9_000_000));
        view.viewer = Viewer::Admin;
        pruned.into_iter().for_each(|before| _ = view.prune(&view.plan_pruning(before).unwrap()).unwrap());
        if round == 3 {
            view.store().rebuild().unwrap();
        }
        // The late records meet the sums that were made without them.
        if round != 1 {
            view.add_up(Duration::MAX, None).unwrap();
        }
        (0..25).for_each(|_| check(&mut view, (&runs, pruned), &mut random));
    }
}

#[test]
fn only_a_coordinator_of_all_that_is_asked_is_told_that_the_answer_is_whole() {
    let (store, mut random) = (Store::temporary().unwrap(), Rng::with_seed(1));
    let mut batch = store.batch().unwrap();
    batch.add_all((1..50).map(|id| job(&mut random, id).into())).and_then(|()| batch.commit()).unwrap();
    let (person, coordinated) = (Person { uid: 1, name: None }, woods(&["moss", "woods"]));
    let view = store.view(Viewer::user(person, coordinated));
    let of = |accounts: &[&str]| Filter {
        accounts: accounts.iter().map(|&it| it.into()).collect(),
        ..Filter::default()
    };
    let under = Filter { under: woods(&["woods"]), ..Filter::default() };
    let filters = [of(&["Moss"]), under, of(&[]), of(&["moss", "fern"]), of(&["unheard"])];
    assert_eq!(
        filters.map(|filter| view.coordinates_all(&filter).unwrap()),
        [true, true, false, false, false]
    );
}
