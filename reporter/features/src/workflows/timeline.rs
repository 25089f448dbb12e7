//! A workflow run as a picture: a bar for each job, from its submission to its end.

use anyhow::{Context, Result};
use jiff::tz::TimeZone;
use plotters::style::RGBAColor;
use sledger_draw::plot::{
    Axis, Figure, Layer, Marker, PALETTE, PlotOptions, Swatch, Unit, rgb, series_colour,
};
use sledger_model::table::human::{self, count};
use sledger_record::Timestamp;

use super::{Summary, WorkflowJob, by_rule};

const QUEUED: RGBAColor = rgb(0xd0d5db);
const FAILED: RGBAColor = rgb(0xc00000);
const CANCELLED: RGBAColor = rgb(0x1f2933);
const OTHER_RULES: RGBAColor = series_colour(PALETTE.len() - 1);

/// With more jobs than this, rows are too low for names.
const MOST_NAMED: usize = 30;
const MOST_WITH_TIPS: usize = 300;

/// Of more jobs, an even sample is drawn: several would share each row of pixels anyway.
const MOST_DRAWN: usize = 3000;

pub fn figure(title: &str, jobs: &[WorkflowJob], zone: &TimeZone, look: &PlotOptions) -> Result<Figure> {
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
    let cancelled = jobs.iter().filter(|job| job.was_cancelled()).count();
    if cancelled > 0 {
        subtitle += &format!(", {cancelled} cancelled");
    }
    if rows.len() < jobs.len() {
        subtitle += &format!("; {} with unknown times not drawn", jobs.len() - rows.len());
    }
    if let stride @ 2.. = rows.len().div_ceil(MOST_DRAWN) {
        subtitle += &format!("; one in {stride} drawn");
        rows = rows.into_iter().step_by(stride).collect();
    }
    let mut rules: Vec<_> = by_rule(jobs).into_iter().filter_map(|rule| rule.rule).collect();
    rules.truncate(PALETTE.len() - 1);
    let colour_of = |job: &WorkflowJob| {
        rules
            .iter()
            .position(|rule| job.submission.rule.as_ref() == Some(rule))
            .map_or(OTHER_RULES, series_colour)
    };
    let square = |colour, text: &str| (Swatch::Marker(Marker::Square, colour), text.to_owned());
    let mut legend = vec![square(QUEUED, "queued")];
    legend.extend(rules.iter().enumerate().map(|(index, rule)| square(series_colour(index), rule)));
    if rows.iter().any(|(job, ..)| colour_of(job) == OTHER_RULES) {
        legend.push(square(OTHER_RULES, if rules.is_empty() { "running" } else { "other rules" }));
    }
    if summary.failed > 0 {
        legend.push((Swatch::Marker(Marker::Diamond, FAILED), "failed".to_owned()));
    }

    if cancelled > 0 {
        legend.push((Swatch::Marker(Marker::Triangle, CANCELLED), "cancelled".to_owned()));
    }
    let x = Axis::linear(
        &format!("Time since {}", human::time(begin, zone)),
        Unit::Seconds,
        0.0,
        wall_time.0 as f64,
    );
    let is_named = rows.len() <= MOST_NAMED;
    let names = rows.iter().enumerate().filter(|_| is_named).map(|(row, (job, ..))| (row as f64, name(job)));
    let y_title = if is_named { "" } else { "Jobs, in the order of submission" };
    let y = Axis::labelled(y_title, rows.len() as f64 - 0.4, -0.6, names.collect());
    let right = x.value_at(1.0);
    let mut figure = Figure::new(look, title, &subtitle, x, [y]);
    figure.legend = legend;

    let offset = |time: Timestamp| (time.0 - begin.0) as f64;
    let half = if is_named { 0.35 } else { 0.5 };
    let band = |row: usize, [from, to]: [f64; 2]| [(from, row as f64 - half), (to, row as f64 + half)];
    let (panel, mut waits, mut runs, mut failures) =
        (&mut figure.panels[0], Vec::new(), Vec::new(), Vec::new());
    let mut cancellations = Vec::new();
    for (row, (job, run, submit)) in rows.iter().enumerate() {
        let waited_until = run.outcome.start.or(run.outcome.end).or(summary.last_end).unwrap_or(*submit);
        waits.push((band(row, [*submit, waited_until].map(offset)), QUEUED));
        if let Some((start, end)) = run.span().filter(|_| !run.never_started()) {
            runs.push((band(row, [start, end].map(offset)), colour_of(job)));
        }
        let end = (offset(run.last_seen().unwrap_or(*submit)), row as f64);
        failures.extend(job.has_failed().then_some(end));
        cancellations.extend(job.was_cancelled().then_some(end));
        if rows.len() <= MOST_WITH_TIPS {
            let [waited, ran] = [run.wait(), run.elapsed()].map(|time| human::value(&time.into(), zone));
            panel.tips.push((band(row, [0.0, right]), format!("{}: waited {waited}, ran {ran}", name(job))));
        }
    }
    // Rows may share a pixel, so all waits go first and the marks last.
    let size = if is_named { 9.0 } else { 4.0 };
    panel.layers = vec![
        Layer::Bars(waits),
        Layer::Bars(runs),
        Layer::Markers(cancellations, Marker::Triangle, size, CANCELLED),
        Layer::Markers(failures, Marker::Diamond, size, FAILED),
    ];
    Ok(figure)
}

fn name(job: &WorkflowJob) -> String {
    let submission = &job.submission;
    let parts = [&submission.rule, &submission.wildcards].into_iter().flatten();
    parts.fold(job.id(), |name, part| format!("{name} {part}"))
}
