//! Any number of points, in bounded memory and a bounded number of markers.

use plotters::style::RGBAColor;

use super::{Axis, Figure, Layer, Marker, Values, style::fine};

/// Up to here every point is drawn.
const MOST_MARKERS: usize = 1500;
/// Beyond, one point stands for all in its square of this many pixels.
const CELL: f64 = 6.0;
/// About how much of a figure's width and height its panel takes.
const PANEL_SHARES: [f64; 2] = [0.85, 0.75];
const SHADES: usize = 7;

pub struct Scatter {
    /// Each with its number of cells.
    axes: [(Axis, usize); 2],
    first_points: Vec<Values>,
    /// How many points fell in each cell, and the last of them.
    cells: Vec<(u32, Values)>,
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

    /// A point outside the axes is not drawn.
    pub fn add(&mut self, point: Values) {
        let index = |(axis, cells): &(Axis, usize), value| {
            let share = axis.share(value);
            (-1e-9..=1.0 + 1e-9).contains(&share).then(|| ((share * *cells as f64) as usize).min(cells - 1))
        };
        let [x, y] = &self.axes;
        let Some((column, row)) = index(x, point.0).zip(index(y, point.1)) else { return };
        if !self.is_dense() {
            self.first_points.push(point);
        }
        let cell = &mut self.cells[row * x.1 + column];
        *cell = (cell.0.saturating_add(1), point);
    }

    /// Whether shades will stand for numbers of points, which the figure should then say.
    pub fn is_dense(&self) -> bool {
        self.first_points.len() > MOST_MARKERS
    }

    /// A marker for each point. Very many become dots that are darker where more lie.
    pub fn into_layers(self, marker: Marker, colour: RGBAColor) -> Vec<Layer> {
        if !self.is_dense() {
            let radius = if self.first_points.len() > 100 { 5.0 } else { 8.0 };
            return vec![Layer::Markers(self.first_points, marker, radius, RGBAColor { 3: 0.7, ..colour })];
        }
        let fullest = self.cells.iter().map(|(count, _)| *count).fold(8, u32::max);
        let mut shades = vec![Vec::new(); SHADES];
        for (count, point) in self.cells.into_iter().filter(|(count, _)| *count > 0) {
            let depth = f64::from(count).log(fullest.into());
            shades[(depth * (SHADES - 1) as f64).round() as usize].push(point);
        }
        let dots = |(depth, points)| {
            Layer::Markers(points, Marker::Circle, 4.0, lightened(colour, 0.55 - 0.2 * depth as f64))
        };
        shades.into_iter().enumerate().map(dots).collect()
    }
}

/// Mixes in white (a `share` above 0) or black (below 0).
fn lightened(RGBAColor(red, green, blue, alpha): RGBAColor, share: f64) -> RGBAColor {
    let target = if share > 0.0 { 255.0 } else { 0.0 };
    let mix = |part: u8| (f64::from(part) + (target - f64::from(part)) * share.abs()) as u8;
    RGBAColor(mix(red), mix(green), mix(blue), alpha)
}
