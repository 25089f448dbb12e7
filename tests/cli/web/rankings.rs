//! In a large random history, every ranking in every order is the top of a plain sort of all rows.

use std::collections::BTreeMap;

use fastrand::Rng;
use sledger_record::{GpuRecord, Millis, Record, State, Timestamp};

use super::{Portal, found, job_ids, link, tables::*};
use crate::{books::placed, support::*};

/// What each job adds to its rows, by the names of the fields.
pub struct Planted {
    labels: BTreeMap<&'static str, String>,
    figures: BTreeMap<&'static str, f64>,
}

/// Sixty users, twenty accounts and twelve partitions. The node `n13` fails most jobs. `careless` has few jobs, which
/// leave their GPUs idle, and half of which fail on `n1` and `n2`. The partition `tiny` has few, which wait for three days.
pub fn history() -> (Sandbox, Vec<Planted>) {
    let (mut random, mut records, mut planted) = (Rng::with_seed(7), Vec::<Record>::new(), Vec::new());
    for id in 1..=6000 {
        let is_careless = id % 100 == 0;
        let user = if is_careless { "careless".into() } else { format!("u{:02}", random.u32(0..59)) };
        let partition = if id % 1000 == 1 { "tiny".into() } else { format!("p{}", random.u32(0..11)) };
        let (account, node) = (
            format!("lab{:02}", random.u32(0..20)),
            if is_careless { random.u32(1..3) } else { random.u32(0..50) },
        );
        let (cpus, gpus, seconds) = (
            if is_careless { 1 } else { random.u64(1..32) },
            if is_careless { 8 } else { random.u64(0..2) },
            random.u64(600..20_000),
        );
        let held = format!("cpu={cpus},mem=8G,node=1,gres/gpu={gpus}");
        let mut job = placed(
            job(&id.to_string(), &user, 100 * HOUR + id * 300, seconds as i64, &held),
            &account,
            &partition,
        );
        let wait = if partition == "tiny" { 72 * HOUR } else { random.i64(0..HOUR) };
        job.submit = job.outcome.start.map(|start| Timestamp(start.0 - wait));
        let fails = random.f64()
            < if node == 13 {
                0.7
            } else if is_careless {
                0.5
            } else {
                0.15
            };
        (job.outcome.state, job.outcome.node_list) =
            (Some(if fails { State::Failed } else { State::Completed }), Some(format!("n{node}").into()));
        let (used, busy) =
            (random.u64(0..=cpus * seconds), if is_careless { 0 } else { random.u16(500..1000) });
        let mut step = measured(&job, "batch", &format!("n{node}"), used, 1024);
        let card = |index| GpuRecord {
            index: index as u32,
            watched: Some(Millis(seconds * 1000)),
            busy: Some(Millis(seconds * u64::from(busy))),
            method: Some(sledger_record::Method::Nvml),
            ..GpuRecord::default()
        };
        if gpus > 0 {
            (step.usage.gpu_permille, step.usage.gpu_method) =
                (Some(busy), Some(sledger_record::Method::Nvml));
            step.gpus = Some((0..gpus).map(card).collect());
        }
        let [cpu_hours, gpu_hours] = [cpus, gpus].map(|held| (held * seconds) as f64 / 3600.0);
        let figures = [
            ("jobs", 1.0),
            ("failed_jobs", fails.into()),
            ("cpu_hours", cpu_hours),
            ("gpu_hours", gpu_hours),
            ("unused_cpu_hours", cpu_hours - used as f64 / 3600.0),
            ("unused_gpu_hours", gpu_hours * (1.0 - f64::from(busy) / 1000.0)),
            ("failed_cpu_hours", if fails { cpu_hours } else { 0.0 }),
        ];
        let labels =
            [("job", id.to_string()), ("user", user), ("account", account), ("partition", partition)];
        planted.push(Planted { labels: labels.into(), figures: figures.into() });
        records.extend([job.into(), step.into()]);
    }
    let sandbox = Sandbox::with(records);
    sandbox.write(
        "sledger.toml",
        String::from_iter((0..20).map(|lab| format!("[accounts.lab{lab:02}]\nparent = 'all'\n"))),
    );
    (sandbox, planted)
}

/// The largest first.
pub fn totals<'a>(
    planted: impl IntoIterator<Item = &'a Planted>,
    key: &str,
    field: &str,
) -> Vec<(String, f64)> {
    let mut totals = BTreeMap::<String, f64>::new();
    planted
        .into_iter()
        .for_each(|job| *totals.entry(job.labels[key].clone()).or_default() += job.figures[field]);
    let mut totals = Vec::from_iter(totals);
    totals.sort_by(|a, b| b.1.total_cmp(&a.1));
    totals
}

#[test]
fn every_order_of_every_ranking_is_the_top_of_all_rows_and_only_the_broken_node_is_suspect() {
    let (sandbox, planted) = history();
    let (portal, mut orders) = (Portal::start(&sandbox, &[]), 0);
    let (cluster, account) = ("/cluster?period=2024", "/accounts?under=all&period=2024");
    for (path, id, key) in [
        (cluster, "consumers", "user"),
        (cluster, "gpus", "account"),
        (cluster, "waits", "partition"),
        (account, "members", "user"),
        (account, "waste", "user"),
    ] {
        let page = portal.page(path);
        let all = csv_rows(&portal.page(&exports(section(&page, id))[0][0]));
        let mut waiting = found(section(&page, id), r#"<th [^>]*><a href="([^"]*)""#);
        let first_clicks = waiting.len();
        for number in 0..2 * first_clicks {
            let url = waiting[number].clone();
            let (page, sort) = (portal.page(&url), found(&url, &format!(r"sort_{id}=([-\w]+)")).remove(0));
            waiting.extend(found(section(&page, id), r#"aria-sort="\w+"><a href="([^"]*)""#));
            let (field, shown) = (sort.trim_start_matches('-'), rows(section(&page, id)));
            // What was planted, where this test has added that up, and else all rows of the file.
            let mut due = match planted[0].figures.contains_key(field) {
                true => totals(&planted, key, field),
                false => {
                    all.iter().map(|row| (row[key].clone(), row[field].parse().unwrap_or(0.0))).collect()
                }
            };
            due.sort_by(|a, b| a.1.total_cmp(&b.1).then(a.0.cmp(&b.0)));
            if sort.starts_with('-') {
                due.reverse();
            }
            assert!(shown.len() >= 10, "{url}");
            for (row, (label, figure)) in shown.iter().zip(&due) {
                let found = row.iter().find(|cell| cell.field == field).and_then(|cell| cell.figure);
                assert!(
                    found.map_or(row[0].text == *label, |found| (found - figure).abs() < 1e-6),
                    "{url}: {row:?} is not {figure}"
                );
            }
            orders += 1;
        }
    }
    assert!(orders >= 58, "{orders}");

    let page = portal.page(cluster);
    let names = |page: &str, id| {
        Vec::from_iter(rows(section(page, id)).into_iter().map(|mut row| row.remove(0).text))
    };
    assert_eq!(names(&page, "nodes"), ["n13"]);
    assert_eq!(names(&page, "waits")[0], "tiny");
    assert!(names(&page, "consumers").contains(&"careless".into()));
    let by_jobs = portal.page(&format!("{cluster}&sort_consumers=-jobs"));
    assert_eq!(
        [&page, &by_jobs].map(|page| section(page, "consumers").contains("by CPU hours")),
        [true, false]
    );
    assert_eq!(
        names(&portal.page(&link(section(&page, "consumers"), "All 60").unwrap()), "consumers").len(),
        60
    );
    assert_eq!(sandbox.rows(&["waste", "--sort", "gpu", "-n", "1"])[0]["user"], "careless");

    // A user's unused hours lead to the jobs that have the most of them.
    let waster = rows(section(&portal.page(account), "waste")).remove(0);
    let unused = waster.iter().find(|cell| cell.field == "unused_cpu_hours").unwrap();
    let own =
        totals(planted.iter().filter(|job| job.labels["user"] == waster[0].text), "job", "unused_cpu_hours");
    assert_eq!(
        job_ids(&portal.page(unused.link.as_ref().unwrap()))[..20],
        Vec::from_iter(own.into_iter().take(20).map(|(id, _)| id))
    );
}
