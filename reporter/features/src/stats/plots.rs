//! One metric against another with its fit, or the boxes of one where the other is constant.

use std::path::PathBuf;

use anyhow::Result;
use plotters::style::RGBAColor;
use sledger_draw::plot::{
    Axis, Figure, INK, Layer, Marker, Pen, PlotOptions, Scatter, Swatch, rgb, series_colour,
};
use sledger_model::{
    answer::{Caveat, Caveats},
    table::human,
};
use sledger_record::Text;
use sledger_site::parallel;

use super::{
    Distribution, Metric, Relation, Replay, Scale,
    fit::{Extent, Fit},
    lines::{equation, unit},
};

/// More colours could not be told apart.
const NAMED_GROUPS: usize = 8;
/// They tell groups apart in a print without colours.
const MARKERS: [Marker; 4] = [Marker::Circle, Marker::Square, Marker::Triangle, Marker::Diamond];
const OTHERS: RGBAColor = rgb(0xb0b6bc);
const BAND: RGBAColor = RGBAColor { 3: 0.14, ..INK };
const CURVE_POINTS: u32 = 200;
/// Of the distance between two boxes.
const HALF_BOX: f64 = 0.3;

pub struct Plots<'a> {
    /// Which they are, such as `completed jobs named blast`.
    pub jobs: &'a str,
    pub scale: Scale,
    pub look: &'a PlotOptions,
}

impl Plots<'_> {
    /// Writes a plot of each relation to its `path`, unless it would show nothing. Says how many it wrote.
    pub fn write(
        &self,
        relations: &[Relation],
        mut samples: Replay,
        path: impl Fn(&Relation) -> PathBuf,
        caveats: &Caveats,
    ) -> Result<usize> {
        let (groups, mut figures) = (samples.largest_groups(NAMED_GROUPS), Vec::new());
        for relation in relations {
            let (points, path) =
                (Points { relation, groups: &groups, samples: &mut samples }, path(relation));
            match relation.varies() {
                [true, true] => figures.push((self.scatter(points)?, path)),
                [true, false] => figures.push((self.boxes(points, 0)?, path)),
                [false, true] => figures.push((self.boxes(points, 1)?, path)),
                [false, false] => {
                    let why = match relation.figures.jobs {
                        0 => "no job has both figures",
                        1 => "only one job has both figures",
                        _ => "the jobs differ in neither",
                    };
                    let stale = path.exists().then(|| format!("; {} is from an earlier run", path.display()));
                    let what = format!("{} against {}", lowercase(relation.y), lowercase(relation.x));
                    caveats.add(Caveat::Remark(format!(
                        "no plot of {what}: {why}{}",
                        stale.unwrap_or_default()
                    )));
                }
            }
        }
        parallel::try_each(figures.iter(), |(figure, path)| figure.save(path))?;
        Ok(figures.len())
    }

    fn title(&self, what: &str, relation: &Relation) -> String {
        format!("{what}: {} {}", human::fixed(relation.figures.jobs as f64, 0), self.jobs)
    }

    fn scatter(&self, mut points: Points) -> Result<Figure> {
        let relation = points.relation;
        let (fit, is_logarithmic) = (relation.fit(self.scale), relation.is_logarithmic(self.scale));
        let mut extents = relation.extents;
        // Room for the band's ends, unless it would squeeze the points.
        if let Some([bottom, top]) = fit.and_then(|fit| fit.band_extent()) {
            let Extent { least, most, .. } = &mut extents[1];
            (*least, *most) = (bottom.clamp(*least / 1.5, *least), top.clamp(*most, *most * 1.5));
        }
        let [(x, x_floor), (y, y_floor)] = [(relation.x, 0), (relation.y, 1)]
            .map(|(metric, side)| axis(metric, extents[side], is_logarithmic));
        let subtitle = fit.map_or("No power law: too few different figures above zero".to_owned(), |fit| {
            let model = if fit.is_power_law { "Power law, fitted to the logarithms" } else { "Linear fit" };
            let r = fit.line.correlation.map(|r| format!(",  R = {}", human::fixed(r, 3).replace('-', "−")));
            format!("{model}: {}{}", equation(relation, fit), r.unwrap_or_default())
        });
        let title =
            self.title(&format!("{} against {}", relation.y.title(), lowercase(relation.x)), relation);
        let mut figure = Figure::new(self.look, &title, &subtitle, x, [y]);
        let (mut scatter, mut sizes) = (Scatter::new(&figure), [0; NAMED_GROUPS + 1]);
        points.each(|group, [x, y]| {
            sizes[group] += 1;
            scatter.add_to(group, (x.max(x_floor), y.max(y_floor)));
        })?;
        for group in (0..sizes.len()).filter(|group| sizes[*group] > 0) {
            let (marker, colour) = points.look(group);
            let marker = if scatter.is_dense() { Marker::Circle } else { marker };
            figure.legend.push((Swatch::Marker(marker, colour), points.label(group, sizes[group])));
        }
        let is_dense = scatter.is_dense();
        points.draw(scatter, &sizes, &mut figure);
        if let Some(fit) = fit {
            draw_fit(fit, relation.figures.jobs, is_dense, &mut figure);
        }
        Ok(figure)
    }

    /// A row for each group, of the metric on this `side`. Exact quartiles take eight bytes a job.
    fn boxes(&self, mut points: Points, side: usize) -> Result<Figure> {
        let (relation, mut values) = (points.relation, vec![Vec::new(); NAMED_GROUPS + 1]);
        points.each(|group, point| values[group].push(point[side] as u64))?;
        let sizes = Vec::from_iter(values.iter().map(|values| values.len() as u64));
        let rows =
            Vec::from_iter((0..sizes.len()).filter(|group| sizes[*group] > 0).zip((0..).map(f64::from)));

        let [metric, constant] = [side, 1 - side].map(|side| [relation.x, relation.y][side]);
        let (x, floor) = axis(metric, relation.extents[side], relation.is_logarithmic(self.scale));
        let labels = rows.iter().map(|(group, row)| (*row, points.label(*group, sizes[*group])));
        let y = Axis::labelled("", rows.len() as f64 - 0.4, -0.6, labels.collect());
        let subtitle = format!(
            "{}: {} in every job, so there is no fit. Boxes show the quartiles and the median",
            constant.title(),
            unit(constant).label(relation.extents[1 - side].most)
        );
        let mut figure = Figure::new(self.look, &self.title(metric.title(), relation), &subtitle, x, [y]);
        let (mut scatter, mut boxes) = (Scatter::new(&figure), Vec::new());
        for (group, row) in rows {
            for (index, value) in values[group].iter().enumerate() {
                // Steps of the golden ratio spread any number of jobs evenly across the box.
                let aside = (0.5 + index as f64 * 0.618_033_988_75).fract() - 0.5;
                scatter.add_to(group, ((*value as f64).max(floor), row + aside * HALF_BOX * 1.7));
            }
            let figures = Distribution::of(&mut values[group]).map(|it| it.figures()).unwrap_or_default();
            let [.., Some(low), Some(median), Some(high), _] = figures else { continue };
            let (top, bottom) = (row - HALF_BOX, row + HALF_BOX);
            for end in [low, high] {
                let [end, median] = [end, median].map(|value| value.max(floor));
                let half = [(median, top), (end, top), (end, bottom), (median, bottom), (median, top)];
                boxes.push(Layer::Line(half.into(), Pen::solid(INK)));
            }
        }
        points.draw(scatter, &sizes, &mut figure);
        figure.panels[0].layers.extend(boxes);
        Ok(figure)
    }
}

/// The jobs that have both metrics of a relation.
struct Points<'a> {
    relation: &'a Relation,
    /// A group's number is its place here, in every plot. The next number is for all others.
    groups: &'a [Text],
    samples: &'a mut Replay,
}

impl Points<'_> {
    fn each(&mut self, mut visit: impl FnMut(usize, [f64; 2])) -> Result<()> {
        self.samples.for_each(|label, sample| {
            if let Some(point) = self.relation.point(&sample) {
                let named = self.groups.iter().position(|group| Some(&**group) == label);
                visit(named.unwrap_or(self.groups.len()), point);
            }
        })
    }

    fn look(&self, group: usize) -> (Marker, RGBAColor) {
        match group > 0 && group == self.groups.len() {
            true => (Marker::Circle, OTHERS),
            false => (MARKERS[group % MARKERS.len()], series_colour(group)),
        }
    }

    fn label(&self, group: usize, jobs: u64) -> String {
        let rest = if self.groups.is_empty() { "all" } else { "all others" };
        format!("{} ({})", self.groups.get(group).map_or(rest, |name| name), human::fixed(jobs as f64, 0))
    }

    fn draw(&self, scatter: Scatter, sizes: &[u64], figure: &mut Figure) {
        let last = sizes.iter().rposition(|size| *size > 0).unwrap_or(0);
        let (panel, how) = (&mut figure.panels[0], if last == 0 { "darker" } else { "larger" });
        panel.remarks.extend(scatter.is_dense().then(|| format!("{how} dots stand for more jobs")));
        panel.layers = scatter.into_series(&Vec::from_iter((0..=last).map(|group| self.look(group))));
    }
}

/// Only as far as the fitted points reach.
fn draw_fit(fit: Fit, jobs: u64, is_dense: bool, figure: &mut Figure) {
    let (line, panel) = (fit.line, &mut figure.panels[0]);
    let Some((least, most)) = line.sums.reach else { return };
    let xs =
        (0..=CURVE_POINTS).map(|step| least + (most - least) * f64::from(step) / f64::from(CURVE_POINTS));
    let place = |x, y| (fit.figure(x), fit.figure(y));
    let edge = |side: usize| xs.clone().filter_map(move |x| Some(place(x, line.band_at(x)?[side])));
    let (band, pen) = (Vec::from_iter(edge(0).chain(edge(1).rev())), Pen::solid(INK));
    figure.legend.push((Swatch::Line(pen), if fit.is_power_law { "power law" } else { "linear fit" }.into()));
    if !band.is_empty() {
        figure.legend.push((Swatch::Marker(Marker::Square, BAND), "95% confidence band".into()));
        // Beneath the points, unless they would hide it.
        panel.layers.insert(if is_dense { panel.layers.len() } else { 0 }, Layer::Area(band, BAND));
    }
    panel.layers.push(Layer::Line([least, most].map(|x| place(x, line.at(x))).into(), pen));
    if let zeros @ 1.. = jobs - line.sums.jobs {
        panel.remarks.push(format!("the fit leaves out {} with a zero", human::count(zeros, "job")));
    }
}

/// With the value at which zero is drawn: a logarithmic axis has no place for it.
fn axis(metric: Metric, values: Extent, is_logarithmic: bool) -> (Axis, f64) {
    if !is_logarithmic {
        return (Axis::linear(metric.title(), unit(metric), 0.0, values.most), 0.0);
    }
    let (floor, zeros) = match values.least > 0.0 {
        true => (values.least, ""),
        false => (values.least_positive / 3.0, "; zero at the edge"),
    };
    let title = format!("{} (logarithmic{zeros})", metric.title());
    (Axis::logarithmic(&title, unit(metric), floor, values.most), floor)
}

fn lowercase(metric: Metric) -> String {
    if metric == Metric::Cpus { metric.title().to_owned() } else { metric.title().to_lowercase() }
}
