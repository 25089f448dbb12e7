//! The roofline as rows, and as a picture.

use std::{collections::BTreeMap, io::Write};

use anyhow::{Context, Result};
use plotters::style::RGBAColor;
use sledger_draw::{
    Style,
    plot::{Axis, Figure, INK, Layer, Marker, Pen, PlotOptions, Scatter, Swatch, Unit, series_colour},
};
use sledger_model::{
    fields,
    io_point::{Point, Series},
    run::Run,
    table::human::{self, count},
};
use sledger_record::IoInterface;

use super::{Basis, Counts, EachPoint, Largest, Placed, Roof, Survey, points_of};

/// Up to this many points all are named; of more, only the largest few.
const ALL_NAMED: u64 = 40;
const FEW_NAMED: usize = 8;
const WITH_TIPS: usize = 500;

const TABLE_FIELDS: &str = "name,job_id,interface,ops_per_s,bytes_per_s,roof_fraction,above_roof,bound,roof,partial,\
                            intensity,runtime_s,bytes,system";

type EachRun<'a> = &'a dyn Fn(&mut dyn FnMut(&Run) -> Result<()>) -> Result<()>;

/// A table has the `limit` points that moved the most bytes, and the other formats all.
pub fn write_rows(
    mut out: impl Write,
    style: &Style,
    survey: &Survey,
    each: EachPoint,
    limit: usize,
) -> Result<()> {
    let columns = Placed::columns();
    if !style.is_table() {
        let mut rows = style.rows(out, columns.iter().map(|column| column.heading))?;
        each(&mut |point| {
            let placed = survey.place(point);
            Ok(rows.write(columns.iter().map(|column| column.of(&placed)))?)
        })?;
        return Ok(rows.finish()?);
    }
    let mut largest = Largest::new(limit);
    each(&mut |point| {
        largest.add(&point);
        Ok(())
    })?;
    let rows: Vec<_> = largest.into_points().into_iter().map(|point| survey.place(point)).collect();
    let mut columns = fields::with_values(fields::named(&columns, TABLE_FIELDS), &rows);
    columns.retain(|column| match column.heading.name {
        "partial" => rows.iter().any(|row| row.point.is_partial),
        "above_roof" => rows.iter().any(Placed::is_above_roof),
        _ => true,
    });
    style.write(&mut out, &columns, &rows)?;
    if survey.points > rows.len() as u64 {
        let (shown, all) = (rows.len(), survey.points);
        writeln!(
            out,
            "These {shown} of {all} moved the most bytes. --limit N shows more, --format csv all."
        )?;
    }
    Ok(out.flush()?)
}

/// `None` if no run has a point to draw.
pub fn of_runs(each: EachRun, counts: Counts, look: &PlotOptions) -> Result<Option<Figure>> {
    let each_point: EachPoint =
        &|visit| each(&mut |run| points_of(run, counts).into_iter().try_for_each(&mut *visit));
    let survey = Survey::of(each_point, None)?;
    survey.extent.map(|_| figure(&survey, each_point, look)).transpose()
}

pub fn figure(survey: &Survey, each: EachPoint, look: &PlotOptions) -> Result<Figure> {
    let mut extent = survey.extent.context("there is nothing to draw: no point moved any bytes")?;
    let roofs = distinct_roofs(survey);
    for (_, roof) in &roofs {
        for ([least, most], value) in extent.iter_mut().zip([roof.ridge(), roof.operation_rate]) {
            (*least, *most) = (least.min(value / 2.0), most.max(value * 2.0));
        }
    }
    let drawn = survey.points - survey.undrawable;
    let subtitle =
        survey.warning().map_or(subtitle(&roofs).to_owned(), |warning| format!("Warning: {warning}"));
    let [x, y] = extent;
    let x = Axis::logarithmic("Intensity: operations per byte", Unit::Number, x[0] / 1.5, x[1] * 1.5);
    let y = Axis::logarithmic("Operations per second", Unit::Number, y[0] / 1.5, y[1]);
    let (left, right) = (x.value_at(0.0), x.value_at(1.0));
    let mut figure =
        Figure::new(look, &format!("I/O roofline of {}", count(drawn, "point")), &subtitle, x, [y]);
    figure.legend = legend(survey, &roofs);

    let place = |point: &Point| Some((point.intensity()?, point.operation_rate()));
    let (mut scatters, mut largest) = (BTreeMap::new(), Largest::new(WITH_TIPS));
    each(&mut |point| {
        if let Some(at) = place(&point) {
            scatters.entry(point.series()).or_insert_with(|| Scatter::new(&figure)).add(at);
            largest.add(&point);
        }
        Ok(())
    })?;
    let panel = &mut figure.panels[0];
    panel
        .remarks
        .extend(scatters.values().any(Scatter::is_dense).then(|| "darker dots stand for more".into()));
    panel.remarks.extend((drawn > ALL_NAMED).then(|| "those that moved the most bytes are named".into()));
    for (series, scatter) in scatters {
        panel.layers.extend(scatter.into_layers(marker(&series), colour(survey, &series)));
    }
    // On top, since many points would hide them.
    for (series, roof) in &roofs {
        let corners = [left, roof.ridge(), right].map(|intensity| (intensity, roof.height_at(intensity)));
        panel.layers.push(Layer::Line(corners.into(), pen(survey, series, roof)));
    }

    let mut largest = largest.into_points();
    largest.sort_by_key(|point| std::cmp::Reverse((point.is_peak, point.bytes)));
    let names: Vec<_> = largest.iter().filter_map(|point| Some((place(point)?, point.label()))).collect();
    for ((at, name), point) in names.iter().zip(&largest) {
        panel.tips.push(([*at; 2], format!("{name}: {}", rates(point.operation_rate(), point.bandwidth()))));
    }
    panel.layers.push(Layer::Names(names, if drawn <= ALL_NAMED { usize::MAX } else { FEW_NAMED }));
    Ok(figure)
}

/// Each with the first series that lies under it.
fn distinct_roofs(survey: &Survey) -> Vec<(&Series, Roof)> {
    let mut roofs: Vec<(&Series, Roof)> = Vec::new();
    for (series, roof) in survey.series().filter_map(|series| Some((series, survey.roof(series)?))) {
        if roofs.iter().all(|(_, known)| *known != roof) {
            roofs.push((series, roof));
        }
    }
    roofs
}

fn subtitle(roofs: &[(&Series, Roof)]) -> &'static str {
    match roofs.iter().any(|(_, roof)| roof.basis == Basis::BestObserved) {
        true => "A dashed roof is the best rate observed here; the system may be faster",
        false => "Bandwidth is the limit under the slope, and the rate of operations under the flat part",
    }
}

fn legend(survey: &Survey, roofs: &[(&Series, Roof)]) -> Vec<(Swatch, String)> {
    let mut entries = Vec::new();
    for series in survey.series() {
        let system = series.0.as_ref().map_or(String::new(), |system| format!(" on {system}"));
        entries
            .push((Swatch::Marker(marker(series), colour(survey, series)), format!("{}{system}", series.1)));
        if let Some((_, roof)) = roofs.iter().find(|(first, _)| *first == series) {
            entries
                .push((Swatch::Line(pen(survey, series, roof)), format!("roof: {}", roof.basis.describe())));
            entries.push((Swatch::Blank, rates(roof.operation_rate, roof.bandwidth)));
        }
    }
    entries
}

fn rates(operations: f64, bytes: f64) -> String {
    format!("{} ops/s, {}", human::number(operations), Unit::BytesPerSecond.label(bytes))
}

/// With the place of its colour. No plot has both of the plugin's counts.
fn look(interface: IoInterface) -> (Marker, usize) {
    match interface {
        IoInterface::Posix => (Marker::Circle, 0),
        IoInterface::MpiIo => (Marker::Square, 1),
        IoInterface::Stdio => (Marker::Triangle, 2),
        IoInterface::Syscall | IoInterface::Storage => (Marker::Diamond, 3),
    }
}

fn marker((_, interface): &Series) -> Marker {
    look(*interface).0
}

/// It follows from the interface and the systems' names, and not from the order of the files.
fn colour(survey: &Survey, (system, interface): &Series) -> RGBAColor {
    let mut earlier: Vec<_> =
        survey.series().map(|(other, _)| other).take_while(|other| *other < system).collect();
    earlier.dedup();
    series_colour(look(*interface).1 + 4 * earlier.len())
}

fn pen(survey: &Survey, series: &Series, roof: &Roof) -> Pen {
    match roof.basis {
        Basis::BestObserved => Pen::dashed(colour(survey, series)),
        Basis::Benchmark => Pen::solid(colour(survey, series)),
        Basis::Given => Pen::solid(INK),
    }
}
