//! Colours, pens and markers.

use std::iter::{Once, once};

use plotters::{
    element::{DashedPathElement, Drawable, PointCollection},
    prelude::*,
};
use plotters_backend::{BackendCoord, DrawingErrorKind};

/// plotters places everything on whole numbers, which makes curves jagged. So it draws this many times finer.
pub(super) const FINENESS: f64 = 4.0;

/// Pixels of the layout, in the canvas's units.
pub(super) fn fine(pixels: f64) -> i32 {
    (pixels * FINENESS).round() as i32
}

pub const fn rgb(hex: u32) -> RGBAColor {
    let [_, red, green, blue] = hex.to_be_bytes();
    RGBAColor(red, green, blue, 1.0)
}

pub const INK: RGBAColor = rgb(0x1f2933);
pub(super) const GREY: RGBAColor = rgb(0x66707a);
pub(super) const GRID: RGBAColor = rgb(0xe3e7eb);

/// From Okabe and Ito's and Paul Tol's palettes, which colour-blind readers can tell apart.
pub const PALETTE: [u32; 10] =
    [0x0072b2, 0xe69f00, 0x009e73, 0xd55e00, 0xcc79a7, 0x56b4e9, 0x332288, 0x999933, 0x882255, 0x555555];

/// The colour of the nth series. After ten they repeat.
pub const fn series_colour(index: usize) -> RGBAColor {
    rgb(PALETTE[index % PALETTE.len()])
}

pub(super) fn hairline(colour: RGBAColor) -> ShapeStyle {
    colour.stroke_width(fine(1.0).unsigned_abs())
}

#[derive(Clone, Copy, Debug)]
pub struct Pen {
    colour: RGBAColor,
    is_dashed: bool,
}

impl Pen {
    pub const fn solid(colour: RGBAColor) -> Self {
        Self { colour, is_dashed: false }
    }

    pub const fn dashed(colour: RGBAColor) -> Self {
        Self { colour, is_dashed: true }
    }

    pub(super) fn style(self) -> ShapeStyle {
        self.colour.stroke_width(fine(3.0).unsigned_abs())
    }

    /// The lengths of a dash and of a gap.
    pub(super) fn dashes(self) -> Option<(i32, i32)> {
        self.is_dashed.then(|| (fine(10.0), fine(6.0)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marker {
    Circle,
    Square,
    Triangle,
    Diamond,
}

/// What stands for a point, or for an entry of the legend.
#[derive(Clone, Copy, Debug)]
pub enum Swatch {
    Marker(Marker, RGBAColor),
    Line(Pen),
    /// For a second line of the entry above.
    Blank,
}

/// A swatch as an element of plotters, which has no squares or diamonds of its own.
pub(super) struct Symbol<Coord> {
    pub at: Coord,
    pub swatch: Swatch,
    pub radius: f64,
}

impl<'a, Coord> PointCollection<'a, Coord> for &'a Symbol<Coord> {
    type Point = &'a Coord;
    type IntoIter = Once<&'a Coord>;

    fn point_iter(self) -> Self::IntoIter {
        once(&self.at)
    }
}

impl<Coord, DB: DrawingBackend> Drawable<DB> for Symbol<Coord> {
    fn draw<I: Iterator<Item = BackendCoord>>(
        &self,
        mut places: I,
        backend: &mut DB,
        area: (u32, u32),
    ) -> Result<(), DrawingErrorKind<DB::ErrorType>> {
        let Some((x, y)) = places.next() else { return Ok(()) };
        let place =
            |(across, down): &(f64, f64)| (x + fine(across * self.radius), y + fine(down * self.radius));
        match self.swatch {
            Swatch::Marker(marker, colour) => {
                // The corners lie so that all markers look about as large as the circle.
                let corners: &[(f64, f64)] = match marker {
                    Marker::Circle => {
                        return backend.draw_circle((x, y), fine(self.radius).unsigned_abs(), &colour, true);
                    }
                    Marker::Square => &[(-0.9, -0.9), (0.9, -0.9), (0.9, 0.9), (-0.9, 0.9)],
                    Marker::Triangle => &[(0.0, -1.3), (1.2, 0.8), (-1.2, 0.8)],
                    Marker::Diamond => &[(0.0, -1.25), (1.25, 0.0), (0.0, 1.25), (-1.25, 0.0)],
                };
                backend.fill_polygon(corners.iter().map(place), &colour)
            }
            Swatch::Line(pen) => {
                let ends = [(-2.25, 0.0), (2.25, 0.0)].each_ref().map(place);
                let Some((dash, gap)) = pen.dashes() else { return backend.draw_path(ends, &pen.style()) };
                DashedPathElement::new(ends, dash, gap, pen.style()).draw(ends.into_iter(), backend, area)
            }
            Swatch::Blank => Ok(()),
        }
    }
}
