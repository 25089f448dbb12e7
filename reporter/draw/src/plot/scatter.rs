//! Any number of points, in bounded memory and a bounded number of markers.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use plotters::style::RGBAColor;

use super::{Axis, Figure, Layer, Marker, Values, style::fine};

/// Up to here every point is drawn.
const MOST_MARKERS: usize = 1500;
/// Beyond, one point stands for all in its square of this many pixels.
const CELL: f64 = 6.0;
/// About how much of a figure's width and height its panel takes.
const PANEL_SHARES: [f64; 2] = [0.85, 0.75];
const SHADES: usize = 7;

/// With the number of its series.
type Point = (Values, usize);

pub struct Scatter {
    /// Each with its number of cells.
    axes: [(Axis, usize); 2],
    first_points: Vec<Point>,
    /// How many points fell in each cell, and one of them, taken evenly.
    cells: Vec<(u32, Point)>,
}

impl Scatter {
    /// For the figure's first panel.
    pub fn new(figure: &Figure) -> Self {
        let sides: [u32; 2] = figure.size.canvas().into();
        let [columns, rows] =
            [0, 1].map(|side| (f64::from(sides[side]) * PANEL_SHARES[side] / f64::from(fine(CELL))) as usize);
        Self {
            axes: [(figure.x.clone(), columns), (figure.panels[0].y.clone(), rows)],
            first_points: Vec::new(),
            cells: vec![Default::default(); columns * rows],
        }
    }

    pub fn add(&mut self, point: Values) {
        self.add_to(0, point);
    }

    /// A point outside the axes is not drawn.
    pub fn add_to(&mut self, series: usize, point: Values) {
        let index = |(axis, cells): &(Axis, usize), value| {
            let share = axis.share(value);
            (-1e-9..=1.0 + 1e-9).contains(&share).then(|| ((share * *cells as f64) as usize).min(cells - 1))
        };
        let [x, y] = &self.axes;
        let Some((column, row)) = index(x, point.0).zip(index(y, point.1)) else { return };
        if !self.is_dense() {
            self.first_points.push((point, series));
        }
        let place = row * x.1 + column;
        let (count, kept) = &mut self.cells[place];
        *count = count.saturating_add(1);
        // Always keeping the last would let the newest series hide the others. The same points give the same picture.
        if BuildHasherDefault::<DefaultHasher>::new().hash_one((place, *count)) % u64::from(*count) == 0 {
            *kept = (point, series);
        }
    }

    /// Whether shades or sizes will stand for numbers of points, which the figure should then say.
    pub fn is_dense(&self) -> bool {
        self.first_points.len() > MOST_MARKERS
    }

    pub fn into_layers(self, marker: Marker, colour: RGBAColor) -> Vec<Layer> {
        self.into_series(&[(marker, colour)])
    }

    /// A marker for each point, with the first series on top. Very many become dots that are darker where more lie,
    /// or larger if their colours must tell several series apart.
    pub fn into_series(self, looks: &[(Marker, RGBAColor)]) -> Vec<Layer> {
        let series = looks.iter().copied().enumerate().rev();
        if !self.is_dense() {
            let radius = if self.first_points.len() > 100 { 5.0 } else { 8.0 };
            let markers = |(series, (marker, colour))| {
                let points = self.first_points.iter().filter(|point| point.1 == series).map(|point| point.0);
                Layer::Markers(points.collect(), marker, radius, RGBAColor { 3: 0.7, ..colour })
            };
            return series.map(markers).collect();
        }
        let fullest = self.cells.iter().map(|(count, _)| *count).fold(8, u32::max);
        let mut shades = vec![vec![Vec::new(); looks.len()]; SHADES];
        for (count, (point, series)) in self.cells.into_iter().filter(|(count, _)| *count > 0) {
            let depth = f64::from(count).log(fullest.into());
            shades[(depth * (SHADES - 1) as f64).round() as usize][series].push(point);
        }
        let mut layers = Vec::new();
        for (mut points, depth) in shades.into_iter().zip((0..).map(f64::from)) {
            layers.extend(series.clone().map(|(series, (_, colour))| {
                let (radius, colour) = match looks.len() {
                    1 => (4.0, lightened(colour, 0.55 - 0.2 * depth)),
                    _ => (2.25 + 0.5 * depth, colour),
                };
                Layer::Markers(std::mem::take(&mut points[series]), Marker::Circle, radius, colour)
            }));
        }
        layers
    }
}

/// Mixes in white (a `share` above 0) or black (below 0).
fn lightened(RGBAColor(red, green, blue, alpha): RGBAColor, share: f64) -> RGBAColor {
    let target = if share > 0.0 { 255.0 } else { 0.0 };
    let mix = |part: u8| (f64::from(part) + (target - f64::from(part)) * share.abs()) as u8;
    RGBAColor(mix(red), mix(green), mix(blue), alpha)
}
