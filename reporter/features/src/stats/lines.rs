//! The fits as equations, and as rows.

use std::io::{self, Write};

use sledger_draw::{Style, plot::Unit};
use sledger_model::table::{Column, Value, human};

use super::{
    Metric, Relation, Scale,
    fit::{Fit, Line},
};

/// A term that moves y by less than this share of its largest value is left by rounding.
const RESIDUE: f64 = 1e-9;

pub(super) fn unit(metric: Metric) -> Unit {
    match metric {
        Metric::Cpus => Unit::Count,
        Metric::Elapsed => Unit::Seconds,
        Metric::PeakMemory | Metric::Read | Metric::Written => Unit::Bytes,
    }
}

/// In people's units: `y = (256 MiB per CPU) x − 1.5 GiB`, `y = 3 min × (x / GiB)^0.830`.
pub(super) fn equation(relation: &Relation, fit: Fit) -> String {
    let ([x, y], line) = (relation.extents, fit.line);
    let label = |figure| unit(relation.y).label(figure);
    if fit.is_power_law {
        let (step, per) = unit(relation.x).multiple(fit.figure(line.sums.means[0]));
        let base = if per.is_empty() { "x".to_owned() } else { format!("(x /{per})") };
        let factor = label(fit.figure(line.at(step.log10())));
        return format!("y = {factor} × {base}^{}", human::fixed(line.slope, 3).replace('-', "−"));
    }
    let (step, per) = match relation.x {
        Metric::Cpus => (1.0, " CPU".to_owned()),
        metric => unit(metric).multiple(x.most),
    };
    let term = |figure, effect_on_y: f64| if effect_on_y.abs() > y.most * RESIDUE { figure } else { 0.0 };
    let slope = label(term(line.slope * step, line.slope * x.most)).replace('-', "−");
    let intercept = term(line.intercept, line.intercept);
    format!("y = ({slope} per{per}) x {} {}", if intercept < 0.0 { '−' } else { '+' }, label(intercept.abs()))
}

struct Row {
    x: Metric,
    y: Metric,
    jobs: u64,
    /// Through the figures themselves, whatever the axes.
    straight: Option<Line>,
    drawn: Option<Fit>,
    equation: Option<String>,
}

impl Row {
    fn line(&self) -> Option<Line> {
        self.drawn.map(|fit| fit.line)
    }
}

/// A slope in base units, such as seconds a byte, is too small to read, so a table has the drawn fit's equation.
pub fn write(out: impl Write, style: &Style, relations: &[Relation], scale: Scale) -> io::Result<()> {
    let column = Column::<Row>::new;
    let mut columns = vec![
        column("x", "X", |row| row.x.field().into()),
        column("y", "Y", |row| row.y.field().into()),
        column("jobs", "JOBS", |row| Value::Count(row.jobs)),
    ];
    if !style.is_table() {
        columns.extend([
            column("slope", "SLOPE", |row| row.straight.map(|line| line.slope).into()),
            column("intercept", "INTERCEPT", |row| row.straight.map(|line| line.intercept).into()),
            column("r", "R", |row| row.straight.and_then(|line| line.correlation).into()),
        ]);
    }
    columns.extend([
        column("model", "MODEL", |row| {
            row.drawn.map(|fit| if fit.is_power_law { "power" } else { "linear" }).into()
        }),
        column("fit_jobs", "FITTED", |row| row.line().map(|line| line.sums.jobs).into()),
        column("fit_r", "R", |row| row.line().and_then(|line| line.correlation).into()),
    ]);
    if style.is_table() {
        columns.push(column("equation", "EQUATION", |row| row.equation.clone().into()));
    } else {
        columns.extend([
            column("fit_slope", "SLOPE", |row| row.line().map(|line| line.slope).into()),
            column("fit_intercept", "INTERCEPT", |row| row.line().map(|line| line.intercept).into()),
            column("fit_slope_low", "LOW", |row| {
                row.line().and_then(|line| Some(line.slope_interval()?[0])).into()
            }),
            column("fit_slope_high", "HIGH", |row| {
                row.line().and_then(|line| Some(line.slope_interval()?[1])).into()
            }),
        ]);
    }
    let rows = relations.iter().map(|relation| {
        let (Relation { x, y, figures, .. }, drawn) = (relation, relation.fit(scale));
        let constant =
            [x, y].into_iter().zip(relation.varies()).find(|(_, varies)| !varies && figures.jobs > 1);
        let why_not = || constant.map(|(metric, _)| format!("none: {} is constant", metric.field()));
        let equation = drawn.map(|fit| equation(relation, fit)).or_else(why_not);
        Row { x: *x, y: *y, jobs: figures.jobs, straight: figures.line(), drawn, equation }
    });
    style.write(out, &columns, &Vec::from_iter(rows))
}
