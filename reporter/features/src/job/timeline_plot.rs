//! How a run's use changed over its life: as lines of text, and as a picture.

use std::io::{self, Write};

use anyhow::{Context, Result};
use jiff::tz::TimeZone;
use sledger_draw::plot::{Axis, Figure, INK, Layer, Pen, PlotOptions, Swatch, Unit, series_colour};
use sledger_model::{merge::Quantity, run::RunDetail, table::human};
use sledger_record::NodeRecord;

use super::{
    programs::{self, Bar},
    timeline::{Course, Levels, SLOTS, Timeline},
};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const SPARKLINE_BARS: usize = 40;

pub fn describe(quantity: Quantity) -> (&'static str, Unit) {
    match quantity {
        Quantity::Cpu => ("CPUs busy", Unit::Number),
        Quantity::Memory => ("Memory", Unit::Bytes),
        Quantity::Read => ("Reading", Unit::BytesPerSecond),
        Quantity::Write => ("Writing", Unit::BytesPerSecond),
        Quantity::Gpu => ("GPUs busy", Unit::Number),
    }
}

pub fn up_to(levels: &Levels, unit: Unit) -> String {
    format!("up to {}", unit.label(levels.peak()))
}

pub fn sparkline(levels: &Levels, top: f64, bars: usize) -> String {
    let bar = |level: f64| BARS[((level / top.max(f64::MIN_POSITIVE) * 7.0).round() as usize).min(7)];
    levels.peaks(bars).map(|level| level.map_or(' ', bar)).collect()
}

pub fn write_sparklines(out: &mut impl Write, records: &[NodeRecord]) -> io::Result<()> {
    let is_sampled = records.iter().any(|node| node.timeline.is_some());
    let Some(timeline) = is_sampled.then(|| Timeline::of(records)).flatten() else { return Ok(()) };
    let length = human::duration(timeline.seconds.round());
    writeln!(out, "\n  {:<12} start{length:>1$}", "Timeline", SPARKLINE_BARS - 5)?;
    for Course { quantity, whole, steps } in &timeline.courses {
        let ((name, unit), top) = (describe(*quantity), whole.peak());
        let mut line = |label: &str, levels: &Levels| {
            let bars = sparkline(levels, top, SPARKLINE_BARS);
            writeln!(out, "  {label:<12} {bars}  {}", up_to(levels, unit))
        };
        line(name, whole)?;
        for (id, levels) in timeline.steps.iter().zip(steps) {
            // A step that would show as a flat line says nothing.
            let levels = levels.as_ref().filter(|levels| levels.peak() * 14.0 > top);
            levels.map_or(Ok(()), |levels| line(&format!("  {id}"), levels))?;
        }
    }
    for (place, Bar { name, span }) in programs::bars(records, programs::MOST_BARS).into_iter().enumerate() {
        let [from, until] =
            [span.start, span.end].map(|share| (share * SPARKLINE_BARS as f64).round() as usize);
        let from = from.min(SPARKLINE_BARS - 1);
        let bar = " ".repeat(from) + &"─".repeat(until.saturating_sub(from).max(1));
        let label = if place == 0 { "Programs" } else { "" };
        writeln!(out, "  {label:<12} {bar:<SPARKLINE_BARS$}  {}", human::printable(&name))?;
    }
    Ok(())
}

pub fn figure(detail: &RunDetail, zone: &TimeZone, look: &PlotOptions) -> Result<Figure> {
    let Timeline { start, seconds, steps, courses } = Timeline::of(&detail.node_records)
        .context("there is no timeline to draw: only the SPANK plugin records one")?;
    let title = format!("Job {}  {}", detail.run.id, detail.run.rule_or_name().unwrap_or_default());
    let since = format!("Time since {}", human::time(start, zone));
    let axis = |course: &Course| {
        let (name, unit) = describe(course.quantity);
        Axis::linear(name, unit, 0.0, course.whole.peak())
    };
    let x = Axis::linear(&since, Unit::Seconds, 0.0, seconds);
    // With more panels, each has room for fewer names.
    let bars = programs::bars(&detail.node_records, 8 - courses.len());
    let names =
        bars.iter().zip(0..).map(|(bar, row)| (f64::from(row), human::printable(&bar.name).into_owned()));
    let of_programs = (!bars.is_empty())
        .then(|| Axis::labelled("Programs", bars.len() as f64 - 0.5, -0.5, names.collect()));
    let mut figure =
        Figure::new(look, &title, "All nodes together", x, courses.iter().map(axis).chain(of_programs));
    let drawn = bars.iter().zip(0..).map(|(Bar { span, .. }, row)| {
        let row = f64::from(row);
        ([(span.start * seconds, row - 0.3), (span.end * seconds, row + 0.3)], series_colour(5))
    });
    if let Some(panel) = figure.panels.get_mut(courses.len()) {
        panel.layers.push(Layer::Bars(drawn.collect()));
    }
    let pen = |line: usize| match line {
        0 if !steps.is_empty() => Pen::dashed(INK),
        _ => Pen::solid(series_colour(line)),
    };
    if !steps.is_empty() {
        let names = ["all steps".to_owned()].into_iter().chain(steps.iter().map(|id| format!("step {id}")));
        figure.legend = names.enumerate().map(|(line, name)| (Swatch::Line(pen(line)), name)).collect();
    }
    let point = |(slot, level): (usize, Option<f64>)| {
        (seconds * (slot as f64 + 0.5) / SLOTS as f64, level.unwrap_or(f64::NAN))
    };
    for (panel, Course { quantity, whole, steps }) in figure.panels.iter_mut().zip(courses) {
        panel.remarks.push(up_to(&whole, describe(quantity).1));
        let lines = [Some(whole)].into_iter().chain(steps).enumerate().filter_map(|(line, levels)| {
            Some(Layer::Line(levels?.0.into_iter().enumerate().map(point).collect(), pen(line)))
        });
        panel.layers.extend(lines);
        // The whole lies on top.
        panel.layers.reverse();
    }
    Ok(figure)
}
