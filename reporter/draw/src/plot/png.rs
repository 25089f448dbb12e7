//! A figure as a PNG file.

use std::io::Write;

use anyhow::{Context, Result};
use plotters_backend::BackendColor;
use tiny_skia::{Color, FillRule, LineJoin, Paint, Path, PathBuilder, Pixmap, Stroke, Transform};

use super::{Figure, font, font::FACE, path_backend, path_backend::Surface};

pub fn write(figure: &Figure, out: impl Write) -> Result<()> {
    let mut pixels = Pixmap::new(figure.size.width, figure.size.height).context("the picture has no size")?;
    // The canvas may end a fraction of a pixel short of the edge.
    pixels.fill(Color::WHITE);
    path_backend::draw(figure, &mut pixels)?;
    let mut encoder = png::Encoder::new(out, pixels.width(), pixels.height());
    encoder.set_color(png::ColorType::Rgba);
    encoder.set_compression(png::Compression::Fast);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(pixels.data())?;
    Ok(writer.finish()?)
}

impl Surface for Pixmap {
    fn paint(&mut self, path: &Path, width: Option<f32>, colour: BackendColor) {
        let (paint, unmoved) = (paint(colour), Transform::identity());
        match width.map(|width| Stroke { width, line_join: LineJoin::Round, ..Stroke::default() }) {
            Some(stroke) => self.stroke_path(path, &paint, &stroke, unmoved, None),
            None => self.fill_path(path, &paint, FillRule::Winding, unmoved, None),
        }
    }

    fn write(&mut self, text: &str, place: Transform, colour: BackendColor) {
        let (mut outline, em) =
            (Outline { path: PathBuilder::new(), left: 0.0 }, f32::from(FACE.units_per_em()));
        for (glyph, width) in text.chars().map(font::glyph) {
            FACE.outline_glyph(glyph, &mut outline);
            outline.left += width as f32 * em;
        }
        if let Some(path) = outline.path.finish() {
            self.fill_path(
                &path,
                &paint(colour),
                FillRule::Winding,
                place.pre_scale(1.0 / em, 1.0 / em),
                None,
            );
        }
    }
}

fn paint(BackendColor { rgb: (red, green, blue), alpha }: BackendColor) -> Paint<'static> {
    let mut paint = Paint::default();
    paint.set_color_rgba8(red, green, blue, (alpha * 255.0) as u8);
    paint
}

/// Sets glyphs side by side in one path.
struct Outline {
    path: PathBuilder,
    left: f32,
}

impl ttf_parser::OutlineBuilder for Outline {
    fn move_to(&mut self, x: f32, y: f32) {
        self.path.move_to(self.left + x, y);
    }

    fn line_to(&mut self, x: f32, y: f32) {
        self.path.line_to(self.left + x, y);
    }

    fn quad_to(&mut self, x1: f32, y1: f32, x: f32, y: f32) {
        self.path.quad_to(self.left + x1, y1, self.left + x, y);
    }

    fn curve_to(&mut self, x1: f32, y1: f32, x2: f32, y2: f32, x: f32, y: f32) {
        self.path.cubic_to(self.left + x1, y1, self.left + x2, y2, self.left + x, y);
    }

    fn close(&mut self) {
        self.path.close();
    }
}
