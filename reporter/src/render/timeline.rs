//! A workflow run as a picture: a bar for each job, from its submission to its end.

use anyhow::{Context, Result};
use jiff::tz::TimeZone;
use sledger_record::Timestamp;

use super::plot::{Area, Axis, Colour, Figure, Marker, Swatch, Unit};
use crate::{
    report::workflow::{Summary, WorkflowJob, by_rule},
    table::human::{self, count},
};

const QUEUED: Colour = Colour::hex(0xd0d5db);
const FAILED: Colour = Colour::hex(0xc00000);
const OTHER_RULES: Colour = Colour::series(Colour::PALETTE.len() - 1);

/// With more jobs than this, rows are too low for names.
const MOST_NAMED: usize = 30;
const MOST_WITH_TIPS: usize = 300;

/// Of more jobs, an even sample is drawn: several would share each row of pixels anyway.
const MOST_DRAWN: usize = 3000;

pub fn figure(title: &str, jobs: &[WorkflowJob], zone: &TimeZone) -> Result<Figure> {
    let summary = Summary::of(jobs);
    let (begin, wall_time) = summary
        .first_submit
        .zip(summary.wall_time())
        .context("there is no timeline to draw: no job's times are known")?;
    let mut rows: Vec<_> = jobs
        .iter()
        .filter_map(|job| Some((job, job.run.as_ref()?, job.run.as_ref()?.first_seen()?)))
        .collect();
    rows.sort_by_key(|(.., submit)| *submit);

    let mut subtitle = format!(
        "{} in {}, {} failed",
        count(jobs.len() as u64, "job"),
        human::duration(wall_time.0 as f64),
        summary.failed
    );
    if rows.len() < jobs.len() {
        subtitle += &format!("; {} with unknown times not drawn", jobs.len() - rows.len());
    }
    if let stride @ 2.. = rows.len().div_ceil(MOST_DRAWN) {
        subtitle += &format!("; one in {stride} drawn");
        rows = rows.into_iter().step_by(stride).collect();
    }
    let mut figure = Figure::new(title, &subtitle);
    let mut rules: Vec<_> = by_rule(jobs).into_iter().filter_map(|rule| rule.rule).collect();
    rules.truncate(Colour::PALETTE.len() - 1);
    let colour_of = |job: &WorkflowJob| {
        rules
            .iter()
            .position(|rule| job.submission.rule.as_ref() == Some(rule))
            .map_or(OTHER_RULES, Colour::series)
    };
    let square = |colour, text: &str| (Swatch::Marker(Marker::Square, colour), text.to_owned());
    let mut legend = vec![square(QUEUED, "queued")];
    legend.extend(rules.iter().enumerate().map(|(index, rule)| square(Colour::series(index), rule)));
    if rows.iter().any(|(job, ..)| colour_of(job) == OTHER_RULES) {
        legend.push(square(OTHER_RULES, if rules.is_empty() { "running" } else { "other rules" }));
    }
    if summary.failed > 0 {
        legend.push((Swatch::Marker(Marker::Diamond, FAILED), "failed".to_owned()));
    }
    figure.legend(&legend);

    let x = Axis::linear(
        &format!("Time since {}", human::time(begin, zone)),
        Unit::Seconds,
        0.0,
        wall_time.0 as f64,
    );
    let is_named = rows.len() <= MOST_NAMED;
    let names = rows.iter().enumerate().filter(|_| is_named).map(|(row, (job, ..))| (row as f64, name(job)));
    let y_title = if is_named { "" } else { "Jobs, in the order of submission" };
    let panel = figure.panel(x, Axis::labelled(y_title, rows.len() as f64 - 0.4, -0.6, names.collect()));

    let offset = |time: Timestamp| (time.0 - begin.0) as f64;
    let half = if is_named { 0.35 } else { 0.5 };
    let band = |row: usize| [row as f64 - half, row as f64 + half];
    // Rows may share a pixel, so all waits go first and the marks last.
    for (row, (_, run, submit)) in rows.iter().enumerate() {
        let waited_until = run.outcome.start.or(run.outcome.end).or(summary.last_end).unwrap_or(*submit);
        figure.bar(&panel, [*submit, waited_until].map(offset), band(row), QUEUED);
    }
    for (row, (job, run, _)) in rows.iter().enumerate() {
        if let Some((start, end)) = run.span().filter(|_| !run.never_started()) {
            figure.bar(&panel, [start, end].map(offset), band(row), colour_of(job));
        }
    }
    for (row, (_, run, submit)) in rows.iter().enumerate().filter(|(_, (job, ..))| job.has_failed()) {
        let at = panel.at(offset(run.last_seen().unwrap_or(*submit)), row as f64);
        figure.marker(at, Marker::Diamond, if is_named { 9.0 } else { 4.0 }, FAILED);
    }
    for (row, (job, run, _)) in rows.iter().enumerate().filter(|_| rows.len() <= MOST_WITH_TIPS) {
        let [top, bottom] = band(row).map(|edge| panel.at(0.0, edge).y);
        let [waited, ran] = [run.wait(), run.elapsed()].map(|time| human::value(&time.into(), zone));
        figure.tip(Area { top, bottom, ..panel.area }, &format!("{}: waited {waited}, ran {ran}", name(job)));
    }
    Ok(figure)
}

fn name(job: &WorkflowJob) -> String {
    let submission = &job.submission;
    let parts = [&submission.rule, &submission.wildcards].into_iter().flatten();
    parts.fold(job.id(), |name, part| format!("{name} {part}"))
}
