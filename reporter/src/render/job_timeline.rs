//! How a run's use changed over its life: as lines of text, and as a picture.

use std::{
    io::{self, Write},
    ops::Range,
};

use anyhow::{Context, Result};
use jiff::tz::TimeZone;
use sledger_record::{NodeRecord, StepId, Timestamp};

use super::plot::{Axis, Colour, Figure, Pen, Swatch, Unit};
use crate::{
    merge::{self, Curve, Quantity},
    model::run::RunDetail,
    table::human,
};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const SPARK_SLOTS: i64 = 40;
const PLOT_SLOTS: i64 = 600;

/// More steps than these are only shown together.
const MOST_STEPS: usize = 6;

/// The name, the unit, and what one of that unit is on the curve.
fn describe(quantity: Quantity) -> (&'static str, Unit, f64) {
    match quantity {
        Quantity::Cpu => ("CPUs busy", Unit::Number, 1e6),
        Quantity::Memory => ("Memory", Unit::Bytes, 1.0),
        Quantity::Read => ("Reading", Unit::BytesPerSecond, 1.0),
        Quantity::Write => ("Writing", Unit::BytesPerSecond, 1.0),
        Quantity::Gpu => ("GPUs busy", Unit::Number, 1e3),
    }
}

/// One quantity in equal slots of time; `None` where nothing was measured.
fn sampled(
    quantity: Quantity,
    records: &[&NodeRecord],
    life: &Range<i64>,
    slots: i64,
) -> Option<Vec<Option<f64>>> {
    let curve = quantity.over_time(records)?;
    let edge = |slot: i64| life.start + ((life.end - life.start) as f64 * slot as f64 / slots as f64) as i64;
    let level = if quantity == Quantity::Memory { Curve::highest } else { Curve::mean };
    let value =
        |slot| Some(level(&curve, edge(slot)..edge(slot + 1).max(edge(slot) + 1))? / describe(quantity).2);
    Some((0..slots).map(value).collect())
}

fn highest(values: &[Option<f64>]) -> f64 {
    values.iter().flatten().fold(0.0, |top, value| value.max(top))
}

/// The steps that are worth a line of their own beside the whole.
fn single_steps(records: &[NodeRecord]) -> Vec<(StepId, Vec<&NodeRecord>)> {
    let mut steps = Vec::from_iter(merge::by_step(records));
    steps.retain(|(id, nodes)| *id != StepId::EXTERN && nodes.iter().any(|node| node.timeline.is_some()));
    if (2..=MOST_STEPS).contains(&steps.len()) { steps } else { Vec::new() }
}

pub fn write_sparklines(out: &mut impl Write, records: &[NodeRecord]) -> io::Result<()> {
    let Some(life) = merge::life(records).filter(|_| records.iter().any(|node| node.timeline.is_some()))
    else {
        return Ok(());
    };
    let length = human::duration(((life.end - life.start) as f64 / 1000.0).round());
    writeln!(out, "\n  {:<12} start{length:>1$}", "Timeline", SPARK_SLOTS as usize - 5)?;
    let (all, steps) = (Vec::from_iter(records), single_steps(records));
    for quantity in Quantity::ALL {
        let Some(whole) = sampled(quantity, &all, &life, SPARK_SLOTS) else { continue };
        let ((name, unit, _), top) = (describe(quantity), highest(&whole));
        let mut line = |label: &str, values: &[Option<f64>]| {
            let bar = |value: f64| BARS[(value / top * 7.0).round().min(7.0) as usize];
            let bars: String = values.iter().map(|value| value.map_or(' ', bar)).collect();
            writeln!(out, "  {label:<12} {bars}  up to {}", unit.label(highest(values)))
        };
        line(name, &whole)?;
        for (id, nodes) in &steps {
            // A step that would show as a flat line says nothing.
            let values =
                sampled(quantity, nodes, &life, SPARK_SLOTS).filter(|values| highest(values) * 14.0 > top);
            values.map_or(Ok(()), |values| line(&format!("  {id}"), &values))?;
        }
    }
    Ok(())
}

pub fn figure(detail: &RunDetail, zone: &TimeZone) -> Result<Figure> {
    let (run, records) = (&detail.run, &detail.node_records);
    let life =
        merge::life(records).context("there is no timeline to draw: only the SPANK plugin records one")?;
    let (all, steps) = (Vec::from_iter(records), single_steps(records));
    let title = format!("Job {}  {}", run.id, run.name().unwrap_or_default());
    let mut figure = Figure::new(&title, "All nodes together");
    let pen = |line: usize| {
        if line == 0 && !steps.is_empty() {
            Pen::dashed(Colour::INK)
        } else {
            Pen::solid(Colour::series(line))
        }
    };
    if !steps.is_empty() {
        let names =
            ["all steps".to_owned()].into_iter().chain(steps.iter().map(|(id, _)| format!("step {id}")));
        figure.legend(
            &names.enumerate().map(|(line, name)| (Swatch::Line(pen(line)), name)).collect::<Vec<_>>(),
        );
    }

    let whole = |quantity| Some((quantity, sampled(quantity, &all, &life, PLOT_SLOTS)?));
    let wholes: Vec<_> = Quantity::ALL.into_iter().filter_map(whole).collect();
    let axis = |(quantity, values): &(Quantity, Vec<_>)| {
        let (name, unit, _) = describe(*quantity);
        Axis::linear(name, unit, 0.0, highest(values))
    };
    let seconds = (life.end - life.start) as f64 / 1000.0;
    let since = format!("Time since {}", human::time(Timestamp(life.start / 1000), zone));
    let panels = figure
        .stacked_panels(Axis::linear(&since, Unit::Seconds, 0.0, seconds), wholes.iter().map(axis).collect());
    for (panel, (quantity, whole)) in panels.iter().zip(wholes) {
        let of_steps =
            steps.iter().map(|(_, nodes)| sampled(quantity, nodes, &life, PLOT_SLOTS).unwrap_or_default());
        for (line, values) in
            Vec::from_iter([whole].into_iter().chain(of_steps)).into_iter().enumerate().rev()
        {
            let at = |slot: usize| seconds * (slot as f64 + 0.5) / PLOT_SLOTS as f64;
            let points =
                values.into_iter().enumerate().map(|(slot, value)| (at(slot), value.unwrap_or(f64::NAN)));
            figure.line(panel, points, pen(line));
        }
    }
    Ok(figure)
}
