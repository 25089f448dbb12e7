//! Distributions as pandas' `describe` lays them out, as tidy rows, and as a table.

use std::{
    cmp::Reverse,
    io::{self, Write},
};

use anyhow::Result;
use sledger_draw::{Format, Style, table::HELD_ROWS, write_separated_text};
use sledger_model::{
    key::Key,
    table::{Heading, Value, human},
};

use super::{Distribution, Group, Groups, Metric};

const DESCRIBED: [&str; 8] = ["count", "mean", "std", "min", "25%", "50%", "75%", "max"];

pub fn write_describe(out: &mut impl Write, key: Key, groups: Groups) -> Result<()> {
    let metrics = Metric::ALL.map(|metric| [metric.sacct_name(); DESCRIBED.len()]);
    writeln!(out, ",{}", metrics.as_flattened().join(","))?;
    writeln!(out, ",{}", DESCRIBED.repeat(metrics.len()).join(","))?;
    let index = if matches!(key, Key::GpuType | Key::Rule | Key::Program) || key.period().is_some() {
        key.heading().name
    } else {
        key.sacct_column()
    };
    writeln!(out, "{index}{}", ",".repeat(metrics.as_flattened().len()))?;
    groups.drain(|group| {
        write_separated_text(out, group.label.as_deref().unwrap_or_default(), Format::Csv)?;
        for (metric, distribution) in Metric::ALL.into_iter().zip(group.metrics) {
            write_described(out, metric, distribution)?;
        }
        Ok(writeln!(out)?)
    })
}

fn write_described(
    out: &mut impl Write,
    metric: Metric,
    distribution: Option<Distribution>,
) -> io::Result<()> {
    let count = distribution.map_or(0, |distribution| distribution.count);
    write!(out, ",{count}{}", if metric == Metric::Elapsed { "" } else { ".0" })?;
    for figure in distribution.map(|distribution| distribution.figures()).unwrap_or_default() {
        out.write_all(b",")?;
        match figure {
            Some(seconds) if metric == Metric::Elapsed => write_timedelta(out, seconds)?,
            Some(figure) => serde_json::to_writer(&mut *out, &figure)?,
            None => {}
        }
    }
    Ok(())
}

/// `0 days 17:40:39.610306`. pandas cuts what is below a microsecond off.
fn write_timedelta(out: &mut impl Write, seconds: f64) -> io::Result<()> {
    let micros = (seconds * 1e6) as u64;
    let whole = micros / 1_000_000;
    write!(out, "{} days {:02}:{:02}:{:02}", whole / 86_400, whole / 3600 % 24, whole / 60 % 60, whole % 60)?;
    match micros % 1_000_000 {
        0 => Ok(()),
        fraction => write!(out, ".{fraction:06}"),
    }
}

fn headings(key: Key) -> impl Iterator<Item = Heading> {
    let figures = [
        ("metric", "METRIC"),
        ("count", "JOBS"),
        ("mean", "MEAN"),
        ("std", "STD"),
        ("min", "MIN"),
        ("p25", "25%"),
        ("median", "MEDIAN"),
        ("p75", "75%"),
        ("max", "MAX"),
    ];
    [key.heading()].into_iter().chain(figures.map(|(name, title)| Heading { name, title }))
}

/// One row for each group and metric.
pub fn write_tidy(out: impl Write, style: &Style, key: Key, groups: Groups) -> Result<()> {
    let mut rows = style.rows(out, headings(key))?;
    groups.drain(|group| {
        for (metric, distribution) in Metric::ALL.into_iter().zip(group.metrics) {
            let count = distribution.map_or(0, |distribution| distribution.count);
            let figures = distribution.map(|distribution| distribution.figures()).unwrap_or_default();
            let labels = [group.label.as_ref().into(), metric.field().into(), count.into()];
            rows.write(labels.into_iter().chain(figures.map(Value::from)))?;
        }
        Ok(())
    })?;
    Ok(rows.finish()?)
}

/// The `limit` groups with the most jobs, without the metrics that none of their jobs has.
pub fn write_table(mut out: impl Write, style: &Style, key: Key, groups: Groups, limit: usize) -> Result<()> {
    let keep_largest = |largest: &mut Vec<Group>| {
        largest.sort_by_key(|group| Reverse(group.jobs));
        largest.truncate(limit);
    };
    let mut rows = style.rows(&mut out, headings(key))?;
    let mut write = |group: Group| {
        let mut label = group.label.as_ref().into();
        for (metric, distribution) in Metric::ALL.into_iter().zip(group.metrics) {
            let Some(distribution) = distribution else { continue };
            let labels =
                [std::mem::replace(&mut label, "".into()), metric.title().into(), distribution.count.into()];
            let figures = distribution
                .figures()
                .map(|figure| figure.map_or(Value::Unknown, |figure| metric.value(figure)));
            rows.write(labels.into_iter().chain(figures))?;
        }
        anyhow::Ok(())
    };
    let (mut largest, mut all) = (Vec::new(), 0);
    groups.drain(|group| {
        all += 1;
        largest.push(group);
        // Too many to sort in memory go in the order of their labels.
        if limit == usize::MAX && all > HELD_ROWS as u64 {
            largest.drain(..).try_for_each(&mut write)?;
        } else if largest.len() / 2 > limit {
            keep_largest(&mut largest);
        }
        Ok(())
    })?;
    keep_largest(&mut largest);
    if key.period().is_some() {
        largest.sort_by(|a, b| a.label.cmp(&b.label));
    }
    largest.into_iter().try_for_each(write)?;
    rows.finish()?;
    if all > limit as u64 {
        let all = human::count(all, key.heading().name);
        writeln!(out, "Of {all}, these {limit} have the most jobs. --limit N shows more, --format csv all.")?;
    }
    Ok(out.flush()?)
}
