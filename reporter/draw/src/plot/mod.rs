//! Pictures, all with one look. A [`Figure`] says what is to be shown, in the data's own units, and plotters
//! draws it: as SVG with its own back end, and as PNG or PDF with the one in `path_backend`.

mod axis;
mod chart;
mod font;
mod labels;
mod options;
mod path_backend;
mod pdf;
mod png;
mod scatter;
mod style;
mod svg;
mod unit;

use std::{io::Write, path::Path};

use anyhow::Result;
use plotters::style::RGBAColor;

pub use self::{
    axis::Axis,
    options::{ImageFormat, PlotOptions, Size},
    scatter::Scatter,
    style::{INK, Marker, PALETTE, Pen, Swatch, rgb, series_colour},
    unit::Unit,
};
use crate::file;

/// An x and a y value.
pub type Values = (f64, f64);

pub struct Figure {
    title: String,
    subtitle: String,
    size: Size,
    x: Axis,
    /// From the top down. They share the x axis.
    pub panels: Vec<Panel>,
    pub legend: Vec<(Swatch, String)>,
}

pub struct Panel {
    y: Axis,
    /// From the bottom up.
    pub layers: Vec<Layer>,
    /// In small print, above the right corner.
    pub remarks: Vec<String>,
    /// What a page says while the pointer is between two corners, or near them if they are the same.
    pub tips: Vec<([Values; 2], String)>,
}

pub enum Layer {
    /// It is cut off at the axes, and a NaN leaves a gap.
    Line(Vec<Values>, Pen),
    /// The area within an outline, as far as it lies between the axes.
    Area(Vec<Values>, RGBAColor),
    /// Each by its least and its greatest values, and at least a pixel large.
    Bars(Vec<([Values; 2], RGBAColor)>),
    /// With their radius in pixels.
    Markers(Vec<Values>, Marker, f64, RGBAColor),
    /// The first so many points are named, and the names keep clear of all.
    Names(Vec<(Values, String)>, usize),
}

impl Figure {
    /// A panel for each y axis. `title` stands unless `look` has one, and the subtitle may be empty.
    pub fn new(
        look: &PlotOptions,
        title: &str,
        subtitle: &str,
        x: Axis,
        ys: impl IntoIterator<Item = Axis>,
    ) -> Self {
        let panel = |y| Panel { y, layers: Vec::new(), remarks: Vec::new(), tips: Vec::new() };
        Self {
            title: look.title.as_deref().unwrap_or(title).to_owned(),
            subtitle: subtitle.to_owned(),
            size: look.size,
            x,
            panels: ys.into_iter().map(panel).collect(),
            legend: Vec::new(),
        }
    }

    /// One `<svg>` element, which can also stand inside an HTML page.
    pub fn to_svg(&self) -> Result<String> {
        svg::draw(self)
    }

    /// Writes PNG, SVG or PDF, as the file's extension says.
    pub fn save(&self, path: &Path) -> Result<()> {
        let format = ImageFormat::of(path)?;
        file::write_whole(path, |out| match format {
            ImageFormat::Png => png::write(self, out),
            ImageFormat::Svg => Ok(out.write_all(self.to_svg()?.as_bytes())?),
            ImageFormat::Pdf => pdf::write(self, out),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn square(title: &str) -> Figure {
        let axis = || Axis::linear("", Unit::Number, 0.0, 500.0);
        Figure::new(&PlotOptions::default(), title, "", axis(), [axis()])
    }

    #[test]
    fn users_text_stays_text() {
        let mut figure = square("<script>a&b\x1b\n\u{ffff}");
        figure.legend.push((Swatch::Line(Pen::solid(INK)), "</text>".to_owned()));
        figure.panels[0].tips.push(([(1.0, 1.0); 2], "\"><script>".to_owned()));
        let svg = figure.to_svg().unwrap();
        assert!(svg.contains("&lt;script&gt;a&amp;b\\u{1b}\\n\u{fffd}<"), "{svg}");
        assert!(svg.contains(">&lt;/text&gt;<") && !svg.contains("<script"));
    }

    #[test]
    fn a_dense_scatter_has_a_bounded_size() {
        let mut figure = square("Everywhere");
        let mut scatter = Scatter::new(&figure);
        (0..250_000).for_each(|n| scatter.add((f64::from(n % 500), f64::from(n / 500))));
        figure.panels[0].layers = scatter.into_layers(Marker::Circle, series_colour(0));
        assert!((100_000..400_000).contains(&figure.to_svg().unwrap().len()));
    }
}
