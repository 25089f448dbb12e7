//! Pictures, all with one look. A [`Figure`] collects shapes, and writes them as PNG or SVG.
//!
//! Make a figure with its title and legend, divide it into panels by giving their axes, draw on the
//! panels in the data's own units, and save it.

mod axis;
mod font;
mod labels;
mod panel;
mod raster;
mod scatter;
mod shape;
mod svg;

use std::{io::Write, path::Path};

use anyhow::Result;

use self::shape::{Label, Shape};
pub use self::{
    axis::{Axis, Unit},
    font::{shorten, text_width},
    panel::Panel,
    scatter::Scatter,
    shape::{Anchor, Area, Colour, Marker, Pen, Point},
};
use super::file;
use crate::{system::diagnostics::WrongUsage, table::human};

/// A 16:9 slide, in pixels.
const WIDTH: f32 = 1600.0;
const HEIGHT: f32 = 900.0;
const MARGIN: f32 = 36.0;
const TITLE_SIZE: f32 = 32.0;
pub const TEXT_SIZE: f32 = 20.0;
const LEGEND_ROW: f32 = 32.0;
const LEGEND_TEXT_WIDTH: f32 = 330.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ImageFormat {
    Png,
    Svg,
}

impl ImageFormat {
    /// Ask before the work begins, so that a wrong name fails at once.
    pub fn of(path: &Path) -> Result<Self> {
        match path.extension().map(|extension| extension.to_ascii_lowercase()) {
            Some(extension) if extension == "png" => Ok(Self::Png),
            Some(extension) if extension == "svg" => Ok(Self::Svg),
            _ => Err(WrongUsage(format!("{}: an image's name ends in .png or .svg", path.display())).into()),
        }
    }
}

/// How an entry of the legend is shown.
#[derive(Clone, Copy, Debug)]
pub enum Swatch {
    Marker(Marker, Colour),
    Line(Pen),
    /// For a second line of the entry above.
    Blank,
}

pub struct Figure {
    title: String,
    shapes: Vec<Shape>,
    /// What the title and the legend leave for the panels.
    free: Area,
}

impl Figure {
    /// The subtitle may be empty.
    pub fn new(title: &str, subtitle: &str) -> Self {
        let free = Area { left: MARGIN, top: MARGIN, right: WIDTH - MARGIN, bottom: HEIGHT - MARGIN / 2.0 };
        let mut figure = Self { title: human::printable(title).into_owned(), shapes: Vec::new(), free };
        for (text, size, colour) in [(title, TITLE_SIZE, Colour::INK), (subtitle, TEXT_SIZE, Colour::GREY)] {
            if !text.is_empty() {
                let at = Point { x: MARGIN, y: figure.free.top + size / 2.0 };
                figure.text(at, &shorten(text, size, free.width()), size, Anchor::Start, colour);
                figure.free.top += size * 1.45;
            }
        }
        figure.free.top += TEXT_SIZE;
        figure
    }

    /// Takes a column on the right, so it comes before the panels. Entries that do not fit are counted.
    pub fn legend(&mut self, entries: &[(Swatch, String)]) {
        let room = (self.free.height() / LEGEND_ROW) as usize;
        let shown = if entries.len() > room { &entries[..room - 1] } else { entries };
        let mut texts: Vec<String> =
            shown.iter().map(|(_, text)| shorten(text, TEXT_SIZE, LEGEND_TEXT_WIDTH)).collect();
        if shown.len() < entries.len() {
            texts.push(format!("and {} more", entries.len() - shown.len()));
        }
        let Some(width) = texts.iter().map(|text| text_width(text, TEXT_SIZE)).reduce(f32::max) else {
            return;
        };
        let left = self.free.right - width;
        for (row, text) in texts.iter().enumerate() {
            let y = self.free.top + LEGEND_ROW * (row as f32 + 0.5);
            let point = |x| Point { x, y };
            match shown.get(row).map(|(swatch, _)| *swatch) {
                Some(Swatch::Marker(marker, colour)) => self.marker(point(left - 26.0), marker, 8.0, colour),
                Some(Swatch::Line(pen)) => self.stroke(vec![point(left - 44.0), point(left - 8.0)], pen),
                Some(Swatch::Blank) | None => {}
            }
            self.text(point(left), text, TEXT_SIZE, Anchor::Start, Colour::INK);
        }
        self.free.right = left - 52.0;
    }

    /// One line of text, centred vertically on `at`. Whatever it holds stays text.
    pub fn text(&mut self, at: Point, text: &str, size: f32, anchor: Anchor, colour: Colour) {
        let text = human::printable(text).into_owned();
        self.shapes.push(Shape::Text(Label { at, text, size, anchor, colour, is_upright: false }));
    }

    pub fn marker(&mut self, at: Point, marker: Marker, radius: f32, colour: Colour) {
        self.shapes.push(marker.shape(at, radius, colour));
    }

    /// A line in pixels. [`Self::line`] takes the data's units.
    pub fn stroke(&mut self, points: Vec<Point>, pen: Pen) {
        self.shapes.push(Shape::Line(points, pen));
    }

    /// A tooltip for this part of the figure, once it stands in a page.
    pub fn tip(&mut self, area: Area, text: &str) {
        self.shapes.push(Shape::Tip(area, shorten(text, TEXT_SIZE, WIDTH)));
    }

    /// One `<svg>` element, which can also stand inside an HTML page.
    pub fn to_svg(&self) -> String {
        svg::Svg(self).to_string()
    }

    /// Writes PNG or SVG, as the file's extension says.
    pub fn save(&self, path: &Path) -> Result<()> {
        let format = ImageFormat::of(path)?;
        file::write_whole(path, |out| match format {
            ImageFormat::Png => raster::write_png(&self.shapes, out),
            ImageFormat::Svg => Ok(out.write_all(self.to_svg().as_bytes())?),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_text_stays_text() {
        let mut figure = Figure::new("<script>a&b\x1b\n\u{ffff}", "");
        figure.legend(&[(Swatch::Line(Pen::solid(Colour::INK)), "</text>".to_owned())]);
        let svg = figure.to_svg();
        assert!(svg.contains("&lt;script&gt;a&amp;b\\u{1b}\\n\u{fffd}<"), "{svg}");
        assert!(svg.contains(">&lt;/text&gt;<") && !svg.contains("<script"));
    }

    #[test]
    fn a_dense_scatter_has_a_bounded_size() {
        let mut figure = Figure::new("Everywhere", "");
        let axis = || Axis::linear("", Unit::Number, 0.0, 500.0);
        let panel = figure.panel(axis(), axis());
        let mut scatter = Scatter::new(&panel);
        (0..250_000).for_each(|n| scatter.add(f64::from(n % 500), f64::from(n / 500)));
        figure.scatter(scatter, Marker::Circle, Colour::series(0));
        assert!((100_000..400_000).contains(&figure.to_svg().len()));
    }
}
