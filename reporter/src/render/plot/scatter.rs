//! Any number of points, in bounded memory and a bounded number of shapes.

use super::{Colour, Figure, Marker, Panel, Point, shape::Shape};

/// Up to here every point is drawn.
const MOST_MARKERS: usize = 1500;
/// Beyond, one point stands for all in its square of this many pixels.
const CELL: f32 = 6.0;
const SHADES: usize = 7;

pub struct Scatter<'a> {
    panel: &'a Panel,
    first_points: Vec<Point>,
    /// How many points fell in each cell, and the last of them.
    cells: Vec<(u32, Point)>,
    columns: usize,
}

impl<'a> Scatter<'a> {
    pub fn new(panel: &'a Panel) -> Self {
        let [columns, rows] =
            [panel.area.width(), panel.area.height()].map(|side| (side / CELL) as usize + 2);
        Self { panel, first_points: Vec::new(), cells: vec![Default::default(); columns * rows], columns }
    }

    /// A point outside the axes is not drawn.
    pub fn add(&mut self, x: f64, y: f64) {
        let (point, area) = (self.panel.at(x, y), self.panel.area);
        if !area.contains(point) {
            return;
        }
        if !self.is_dense() {
            self.first_points.push(point);
        }
        let [column, row] = [point.x - area.left, point.y - area.top].map(|offset| (offset / CELL) as usize);
        let cell = &mut self.cells[row * self.columns + column];
        *cell = (cell.0.saturating_add(1), point);
    }

    /// Whether shades will stand for numbers of points, which the figure should then say.
    pub fn is_dense(&self) -> bool {
        self.first_points.len() > MOST_MARKERS
    }
}

impl Figure {
    /// Draws a marker for each point. Very many become dots that are darker where more lie.
    pub fn scatter(&mut self, scatter: Scatter, marker: Marker, colour: Colour) {
        if !scatter.is_dense() {
            let radius = if scatter.first_points.len() > 100 { 5.0 } else { 8.0 };
            for point in scatter.first_points {
                self.marker(point, marker, radius, colour.with_opacity(0.7));
            }
            return;
        }
        let fullest = scatter.cells.iter().map(|(count, _)| *count).fold(8, u32::max);
        let mut layers = vec![Vec::new(); SHADES];
        for (count, point) in scatter.cells.into_iter().filter(|(count, _)| *count > 0) {
            let depth = f64::from(count).log(fullest.into());
            layers[(depth * (SHADES - 1) as f64).round() as usize].push(point);
        }
        for (depth, centres) in layers.into_iter().enumerate() {
            self.shapes.push(Shape::Dots(centres, 4.0, colour.lightened(0.55 - 0.2 * depth as f32)));
        }
    }
}
