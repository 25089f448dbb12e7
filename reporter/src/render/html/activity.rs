//! The page's sections on when jobs ran and how long they waited.

use std::collections::BTreeMap;

use jiff::{ToSpan, civil::Date, tz::TimeZone};
use sledger_record::Text;

use super::{Chart, Section, Table, figure, largest};
use crate::{
    model::{
        calendar::Period, distribution::Distribution, fields::inner::WAIT_CLASSES_S, grouping::Group,
        totals::Totals,
    },
    render::plot::Unit,
    report::overview::Waits,
    table::{Column, Value},
};

const MOST_BARS: i32 = 130;
const MOST_PARTITIONS: usize = 20;

pub fn over_time(days: Vec<Group>) -> Section {
    let section = Section::new("time", "Use over time");
    let dated = |Group { labels, totals, .. }| Some((labels[0].as_ref()?.parse::<Date>().ok()?, totals));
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

pub fn waits(Waits { mut by_partition, by_class, .. }: Waits, zone: &TimeZone) -> Section {
    let section = Section::new("waits", "Waiting times");
    if by_partition.is_empty() {
        return section.saying("No job has both a submit time and a start.");
    }
    let label = |seconds: u64| Unit::Seconds.label(seconds as f64);
    let bounds: Vec<u64> = [0].into_iter().chain(WAIT_CLASSES_S).chain([u64::MAX]).collect();
    let classes = bounds.windows(2).map(|class| match *class {
        [from, u64::MAX] => format!("{} or more", label(from)),
        _ => format!("{} to {}", label(class[0]), label(class[1])),
    });
    let labels =
        WAIT_CLASSES_S.iter().map(|limit| format!("<{}", label(*limit))).chain(["more".into()]).collect();

    let column = Column::<(Option<Text>, Distribution)>::new;
    let columns = [
        column("partition", "Partition", |(partition, _)| partition.as_ref().into()),
        column("jobs", "Jobs", |(_, waits)| waits.count.into()),
        column("median", "Median", |(_, waits)| Value::Seconds(waits.median.round())),
        column("ninth_decile", "90th percentile", |(_, waits)| Value::Seconds(waits.ninth_decile.round())),
        column("longest", "Longest", |(_, waits)| Value::Seconds(waits.max)),
    ];
    by_partition.sort_by_key(|(_, waits)| std::cmp::Reverse(waits.count));
    let caption = largest("Partitions", MOST_PARTITIONS, &mut by_partition);
    let section = Section {
        charts: vec![Chart::histogram("Jobs by their wait", classes.zip(by_class), labels)],
        tables: vec![Table::new(caption, &columns, &by_partition, zone)],
        ..section
    };
    section.saying("From submission to start, with any time on hold or behind a dependency.")
}
