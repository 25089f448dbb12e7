//! The page's sections on when jobs ran and how long they waited.

use std::collections::BTreeMap;

use jiff::{ToSpan, civil::Date, tz::TimeZone};
use sledger_draw::{
    html::{
        Chart, Section, figure,
        links::Links,
        table::{Table, largest},
    },
    plot::Unit,
};
use sledger_model::{
    calendar::Period,
    distribution::Distribution,
    fields::inner::WAIT_CLASSES_S,
    grouping::Group,
    table::{Column, Value, human},
    totals::Totals,
};
use sledger_record::Text;

use crate::{overview::Waits, usage::Usage};

const MOST_BARS: i32 = 130;
const MOST_PARTITIONS: usize = 20;

/// Days added up to as many periods as a chart has room for.
struct Periods {
    noun: &'static str,
    /// Each with its label, its totals if anything ran, and the link to its jobs.
    each: Vec<(String, Option<Totals>, Option<String>)>,
}

impl Periods {
    fn of(days: &Usage, links: &Links) -> Option<Self> {
        let date = |group: &Group| group.labels[0].as_ref()?.parse::<Date>().ok();
        let days =
            days.rows.iter().map(|row| &row.group).filter_map(|group| Some((date(group)?, &group.totals)));
        let days = Vec::from_iter(days.filter(|(_, totals)| totals.cpu_hours().is_some()));
        let (first, last) = (days.first()?.0, days.last()?.0);
        let lengths = [(Period::Day, "day", 1), (Period::Week, "week", 7), (Period::Month, "month", 30)];
        let span = (last.duration_since(first).as_hours() / 24) as i32;
        let fitting = lengths.into_iter().find(|(.., days)| span / days < MOST_BARS);
        let (period, noun, step) = fitting.unwrap_or((Period::Year, "year", 300));
        let mut periods = BTreeMap::<String, Option<(Date, Date, Totals)>>::new();
        // Periods in which nothing ran get a bar too.
        for day in first.series(step.min(28).days()).take_while(|day| *day < last) {
            periods.entry(period.label(day)).or_default();
        }
        for (day, totals) in days {
            let (_, last, sum) =
                periods.entry(period.label(day)).or_default().get_or_insert((day, day, Totals::default()));
            *last = day;
            sum.add_all(totals);
        }
        let bar = |(label, ran): (String, Option<(Date, Date, Totals)>)| {
            let link = |(first, last, _): &(Date, Date, _)| {
                links.with("since", first).with("until", last.tomorrow().ok()?).jobs()
            };
            let link = ran.as_ref().and_then(link);
            (label, ran.map(|(.., totals)| totals), link)
        };
        Some(Self { noun, each: periods.into_iter().map(bar).collect() })
    }

    /// `bar` gives a period's size, the part of it to fill, and their words.
    fn chart(&self, title: &str, bar: impl Fn(Option<&Totals>) -> (f64, Option<f64>, String)) -> Chart {
        let (last, gaps) = (self.each.len() - 1, if self.each.len() > 12 { 3 } else { 1 });
        let mut labels = Vec::from_iter((0..=gaps).map(|label| self.each[label * last / gaps].0.clone()));
        labels.dedup();
        let bars = self.each.iter().map(|(label, totals, _)| {
            let (size, part, words) = bar(totals.as_ref());
            (size, part, format!("{label}: {words}"))
        });
        Chart::new(title, bars.collect(), labels).linking(self.each.iter().map(|(.., link)| link.clone()))
    }

    fn has(&self, figure: Figure) -> bool {
        self.each.iter().any(|(_, totals, _)| totals.as_ref().and_then(figure) > Some(0.0))
    }
}

type Figure = fn(&Totals) -> Option<f64>;

pub fn over_time(days: &Usage, links: &Links) -> Section {
    let section = Section::new("time", "Use over time");
    let Some(periods) = Periods::of(days, links) else {
        if days.totals().jobs == 0
            || days.gaps.without_elapsed + days.gaps.without_cpus == 0
                && days.rows.iter().all(|row| row.group.labels[0].is_some())
        {
            return section.saying("No job ran in this period.");
        }
        return section
            .saying("No job has its CPUs and its times. From sacct, that needs AllocCPUS, Start and End.");
    };
    let chart = |(kind, held, used): (&str, Figure, Figure)| {
        let chart = periods.chart(&format!("{kind} hours a {}", periods.noun), |totals| {
            let (held, used) = (totals.and_then(held).unwrap_or(0.0), totals.and_then(used));
            let of_which = used.map_or(String::new(), |used| format!(", {} used", figure(used)));
            (held, used, format!("{} {kind} hours{of_which}", figure(held)))
        });
        periods.has(held).then_some(Chart { is_wide: true, ..chart })
    };
    let kinds: [(_, Figure, Figure); 2] = [
        ("CPU", Totals::cpu_hours, Totals::cpu_used_hours),
        ("GPU", Totals::gpu_hours, Totals::gpu_used_hours),
    ];
    let section = Section { charts: kinds.into_iter().filter_map(chart).collect(), ..section };
    section
        .saying("A whole bar is what was allocated, and its solid part what is known to have been used.")
        .exported(links.export("usage", &format!("by={}", periods.noun)))
}

/// A chart for each efficiency that is known.
pub fn efficiencies(days: &Usage, links: &Links) -> Vec<Chart> {
    let Some(periods) = Periods::of(days, links) else { return Vec::new() };
    let chart = |(title, share): (&str, Figure)| {
        let chart = periods.chart(title, |totals| match totals.and_then(share) {
            Some(share) => (1.0, Some(share), human::percent(share)),
            None => (0.0, None, "unknown".into()),
        });
        periods.has(share).then_some(Chart { top: "100%".into(), ..chart })
    };
    let kinds: [(_, Figure); 2] =
        [("CPU efficiency", Totals::cpu_efficiency), ("Memory efficiency", Totals::memory_efficiency)];
    kinds.into_iter().filter_map(chart).collect()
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
