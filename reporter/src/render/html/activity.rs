//! The page's sections on when jobs ran and how long they waited.

use std::collections::BTreeMap;

use jiff::{ToSpan, civil::Date, tz::TimeZone};
use sledger_record::{Seconds, Text};

use super::{Chart, Section, Table, figure, largest};
use crate::{
    model::calendar::Period,
    render::plot::Unit,
    report::{overview::WAIT_CLASSES_S, totals::Totals, usage::Row},
    table::Column,
};

const MOST_BARS: i32 = 130;
const MOST_PARTITIONS: usize = 20;

pub fn over_time(days: Vec<Row<Totals>>) -> Section {
    let section = Section::new("time", "Use over time");
    let dated = |(keys, totals): Row<Totals>| Some((keys[0].as_ref()?.parse::<Date>().ok()?, totals));
    let days: Vec<_> =
        days.into_iter().filter_map(dated).filter(|(_, totals)| totals.cpu_hours().is_some()).collect();
    let Some(((first, _), (last, _))) = days.first().zip(days.last()) else {
        return section
            .saying("No job has its CPUs and its times. From sacct, that needs AllocCPUS, Start and End.");
    };
    let lengths = [(Period::Day, "day", 1), (Period::Week, "week", 7), (Period::Month, "month", 30)];
    let span = (last.duration_since(*first).as_hours() / 24) as i32;
    let fitting = lengths.into_iter().find(|(.., days)| span / days < MOST_BARS);
    let (period, name, step) = fitting.unwrap_or((Period::Year, "year", 300));

    let mut periods = BTreeMap::<String, Vec<&Totals>>::new();
    // Periods in which nothing ran get a bar too.
    for day in first.series(step.min(28).days()).take_while(|day| day < last) {
        periods.entry(period.label(day)).or_default();
    }
    days.iter().for_each(|(day, totals)| periods.entry(period.label(*day)).or_default().push(totals));
    let mut labels: Vec<String> = periods.keys().take(1).chain(periods.keys().last()).cloned().collect();
    labels.dedup();

    type Hours = fn(&Totals) -> Option<f64>;
    let chart = |kind: &str, held: Hours, used: Hours| {
        let bars = periods.iter().map(|(label, days)| {
            let sum = |hours: Hours| days.iter().filter_map(|day| hours(day)).reduce(|a, b| a + b);
            let (held, used) = (sum(held).unwrap_or(0.0), sum(used));
            let of_which = used.map_or(String::new(), |used| format!(", {} used", figure(used)));
            (held, used, format!("{label}: {} {kind} hours{of_which}", figure(held)))
        });
        let chart = Chart::new(&format!("{kind} hours a {name}"), bars.collect(), labels.clone());
        days.iter().any(|(_, day)| held(day) > Some(0.0)).then_some(Chart { is_wide: true, ..chart })
    };
    let charts = [
        chart("CPU", Totals::cpu_hours, Totals::cpu_used_hours),
        chart("GPU", Totals::gpu_hours, Totals::gpu_used_hours),
    ];
    let section = Section { charts: charts.into_iter().flatten().collect(), ..section };
    section.saying("A whole bar is what was allocated, and its dark part what is known to have been used.")
}

struct Waits {
    partition: Option<Text>,
    sorted: Vec<u32>,
}

impl Waits {
    fn percentile(&self, percent: usize) -> Seconds {
        Seconds(self.sorted[(self.sorted.len() * percent).div_ceil(100) - 1].into())
    }
}

/// Also gives the median.
pub fn waits(by_partition: BTreeMap<Option<Text>, Vec<u32>>, zone: &TimeZone) -> (Section, Option<Seconds>) {
    let section = Section::new("waits", "Waiting times");
    let sort = |(partition, mut sorted): (_, Vec<u32>)| {
        sorted.sort_unstable();
        Waits { partition, sorted }
    };
    let mut partitions: Vec<Waits> = by_partition.into_iter().map(sort).collect();
    if partitions.is_empty() {
        return (section.saying("No job has both a submit time and a start."), None);
    }
    let all = sort((None, partitions.iter().flat_map(|waits| &waits.sorted).copied().collect()));
    let label = |seconds: u64| Unit::Seconds.label(seconds as f64);
    let below = |limit: u64| all.sorted.partition_point(|wait| u64::from(*wait) < limit) as u64;
    let bounds: Vec<u64> = [0].into_iter().chain(WAIT_CLASSES_S).chain([u64::MAX]).collect();
    let classes = bounds.windows(2).map(|class| match *class {
        [from, u64::MAX] => (format!("{} or more", label(from)), all.sorted.len() as u64 - below(from)),
        _ => (format!("{} to {}", label(class[0]), label(class[1])), below(class[1]) - below(class[0])),
    });
    let labels =
        WAIT_CLASSES_S.iter().map(|limit| format!("<{}", label(*limit))).chain(["more".into()]).collect();

    let column = Column::<Waits>::new;
    let columns = [
        column("partition", "Partition", |waits| waits.partition.as_ref().into()),
        column("jobs", "Jobs", |waits| (waits.sorted.len() as u64).into()),
        column("median", "Median", |waits| waits.percentile(50).into()),
        column("ninth_decile", "9 in 10 within", |waits| waits.percentile(90).into()),
        column("longest", "Longest", |waits| waits.percentile(100).into()),
    ];
    partitions.sort_by_key(|waits| std::cmp::Reverse(waits.sorted.len()));
    let caption = largest("Partitions", MOST_PARTITIONS, &mut partitions);
    let section = Section {
        charts: vec![Chart::histogram("Jobs by their wait", classes, labels)],
        tables: vec![Table::new(caption, &columns, &partitions, zone)],
        ..section
    };
    (
        section.saying("From submission to start, with any time on hold or behind a dependency."),
        Some(all.percentile(50)),
    )
}
