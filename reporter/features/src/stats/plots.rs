//! One metric against another, with the least-squares line.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::Result;
use sledger_draw::{
    Style,
    plot::{Axis, Figure, Layer, Marker, Pen, PlotOptions, Scatter, Unit, series_colour},
};
use sledger_model::table::{Column, Value, human};
use sledger_site::parallel;

use super::{Line, Metric, Moments, Relation, Replay};

/// Linear axes would heap most jobs in a corner once the largest is this many times the mean.
const LINEAR_SKEW: f64 = 25.0;
/// A term that moves y by less than this share of its largest value is left by rounding.
const RESIDUE: f64 = 1e-9;
const CURVE_POINTS: u32 = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Scale {
    /// Logarithmic where a few jobs dwarf the rest
    Auto,
    Linear,
    Log,
}

/// Writes a plot of each relation to its `path`. `jobs` says which they are, such as `completed jobs named blast`.
pub fn write_plots(
    relations: &[Relation],
    samples: Replay,
    jobs: &str,
    (scale, look): (Scale, &PlotOptions),
    path: impl Fn(&Relation) -> PathBuf,
) -> Result<()> {
    let mut plots: Vec<Plot> = relations.iter().map(|relation| frame(relation, jobs, scale, look)).collect();
    // The points can be placed only now that the axes are known.
    samples.for_each(|sample| {
        for Plot { relation, scatter, floors, .. } in &mut plots {
            if let Some([x, y]) = relation.point(&sample) {
                scatter.add((x.max(floors[0]), y.max(floors[1])));
            }
        }
    })?;
    let paths: Vec<PathBuf> = relations.iter().map(path).collect();
    parallel::try_each(plots.into_iter().zip(paths), |(plot, path)| finish(plot).save(&path))
}

struct Plot<'a> {
    relation: &'a Relation,
    figure: Figure,
    scatter: Scatter,
    /// Where zero is drawn on each axis: a logarithmic one has no place for it.
    floors: [f64; 2],
}

/// The titles and the axes.
fn frame<'a>(relation: &'a Relation, jobs: &str, scale: Scale, look: &PlotOptions) -> Plot<'a> {
    let title = format!("{} against {}", relation.y.title(), lowercase(relation.x));
    let fit = match (relation.line(), relation.jobs) {
        (Some(line), _) => equation(relation, line),
        (None, 0) => "none has both figures".to_owned(),
        (None, 1) => "no line through one point".to_owned(),
        (None, _) => format!("no line, since the jobs do not differ in {}", lowercase(relation.x)),
    };
    let jobs = if relation.jobs == 1 { jobs.replacen("jobs", "job", 1) } else { jobs.to_owned() };
    let title = format!("{title}: {} {jobs}", human::fixed(relation.jobs as f64, 0));
    let [(x, x_floor), (y, y_floor)] =
        [(relation.x, 0), (relation.y, 1)].map(|(metric, side)| axis(metric, &relation.moments[side], scale));
    let figure = Figure::new(look, &title, &fit, x, [y]);
    Plot { relation, scatter: Scatter::new(&figure), figure, floors: [x_floor, y_floor] }
}

/// The points, and the line over them.
fn finish(Plot { relation, mut figure, scatter, floors }: Plot) -> Figure {
    let panel = &mut figure.panels[0];
    panel.remarks.extend(scatter.is_dense().then(|| "darker dots stand for more jobs".into()));
    panel.layers = scatter.into_layers(Marker::Circle, series_colour(0));
    let x = &relation.moments[0];
    // On a logarithmic axis the line is a curve.
    let along = |part: f64| match floors[0] > 0.0 {
        true => x.least_positive * (x.most / x.least_positive).powf(part),
        false => x.least + (x.most - x.least) * part,
    };
    panel.layers.extend(relation.line().map(|line| {
        let xs = (0..=CURVE_POINTS).map(|step| along(f64::from(step) / f64::from(CURVE_POINTS)));
        Layer::Line(xs.map(|x| (x, line.slope * x + line.intercept)).collect(), Pen::solid(series_colour(3)))
    }));
    figure
}

fn axis(metric: Metric, values: &Moments, scale: Scale) -> (Axis, f64) {
    let is_skewed = values.most > LINEAR_SKEW * values.mean;
    if values.most == 0.0 || scale == Scale::Linear || (scale == Scale::Auto && !is_skewed) {
        return (Axis::linear(metric.title(), unit(metric), 0.0, values.most), 0.0);
    }
    let (floor, zeros) = match values.least > 0.0 {
        true => (values.least, ""),
        false => (values.least_positive / 3.0, "; zero at the edge"),
    };
    let title = format!("{} (logarithmic{zeros})", metric.title());
    (Axis::logarithmic(&title, unit(metric), floor, values.most), floor)
}

fn unit(metric: Metric) -> Unit {
    match metric {
        Metric::Cpus => Unit::Count,
        Metric::Elapsed => Unit::Seconds,
        Metric::PeakMemory | Metric::Read | Metric::Written => Unit::Bytes,
    }
}

fn lowercase(metric: Metric) -> String {
    if metric == Metric::Cpus { metric.title().to_owned() } else { metric.title().to_lowercase() }
}

/// The slope, the intercept and R as people read them: `256 MiB per CPU`, `-1.5 GiB`, `0.870`.
fn terms(relation: &Relation, line: Line) -> (String, String, Option<String>) {
    let [x, y] = &relation.moments;
    let (step, per) = match relation.x {
        Metric::Cpus => (1.0, " CPU".to_owned()),
        metric => unit(metric).multiple(x.most),
    };
    let label = |figure: f64, effect_on_y: f64| {
        unit(relation.y).label(if effect_on_y.abs() > y.most * RESIDUE { figure } else { 0.0 })
    };
    (
        format!("{} per{per}", label(line.slope * step, line.slope * x.most)),
        label(line.intercept, line.intercept),
        line.correlation.map(|r| human::fixed(r, 3)),
    )
}

fn equation(relation: &Relation, line: Line) -> String {
    let (slope, intercept, r) = terms(relation, line);
    let intercept = intercept.strip_prefix('-').map_or(format!("+ {intercept}"), |size| format!("− {size}"));
    let r = r.map_or("R is undefined, since y is the same for all".into(), |r| format!("R = {r}"));
    format!("Least squares: y = ({}) x {intercept},  {r}", slope.replace('-', "− "))
}

/// A slope in base units, such as seconds a byte, is too small to read, so a table has people's units.
pub fn write_lines(out: impl Write, style: &Style, relations: &[Relation]) -> io::Result<()> {
    let mut columns = columns();
    if style.is_table() {
        let column = Column::<Relation>::new;
        columns.splice(
            3..5,
            [
                column("slope", "SLOPE", |relation| {
                    relation.line().map(|line| terms(relation, line).0).into()
                }),
                column("intercept", "INTERCEPT", |relation| {
                    relation.line().map(|line| terms(relation, line).1).into()
                }),
            ],
        );
    }
    style.write(out, &columns, relations)
}

/// The fitted lines, in base units.
fn columns() -> Vec<Column<Relation>> {
    let column = Column::<Relation>::new;
    vec![
        column("x", "X", |relation| relation.x.field().into()),
        column("y", "Y", |relation| relation.y.field().into()),
        column("jobs", "JOBS", |relation| Value::Count(relation.jobs)),
        column("slope", "SLOPE", |relation| relation.line().map(|line| line.slope).into()),
        column("intercept", "INTERCEPT", |relation| relation.line().map(|line| line.intercept).into()),
        column("r", "R", |relation| relation.line().and_then(|line| line.correlation).into()),
    ]
}
