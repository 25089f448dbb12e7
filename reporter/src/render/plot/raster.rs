//! Shapes as a PNG file.

use std::io::Write;

use anyhow::{Context, Result};
use tiny_skia::{Color, FillRule, LineJoin, Paint, PathBuilder, Pixmap, Stroke, StrokeDash, Transform};

use super::{
    Anchor, Colour, HEIGHT, Pen, Point, WIDTH, font,
    shape::{Label, Shape},
};

pub fn write_png(shapes: &[Shape], out: impl Write) -> Result<()> {
    let mut pixels = Pixmap::new(WIDTH as u32, HEIGHT as u32).context("the picture has no size")?;
    pixels.fill(Color::WHITE);
    for shape in shapes {
        // A shape without extent makes no path, and there is nothing to draw.
        let _ = draw(&mut pixels, shape);
    }
    let mut encoder = png::Encoder::new(out, pixels.width(), pixels.height());
    encoder.set_color(png::ColorType::Rgba);
    encoder.set_compression(png::Compression::Fast);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(pixels.data())?;
    Ok(writer.finish()?)
}

fn draw(pixels: &mut Pixmap, shape: &Shape) -> Option<()> {
    let unmoved = Transform::identity();
    match shape {
        Shape::Line(points, pen) => {
            let dash = pen.is_dashed.then(|| StrokeDash::new(Pen::DASH.to_vec(), 0.0)).flatten();
            let stroke = Stroke { width: pen.width, line_join: LineJoin::Round, dash, ..Stroke::default() };
            pixels.stroke_path(&through(points)?, &paint(pen.colour), &stroke, unmoved, None);
        }
        Shape::Polygon(corners, colour) => {
            pixels.fill_path(&through(corners)?, &paint(*colour), FillRule::Winding, unmoved, None);
        }
        Shape::Dots(centres, radius, colour) => {
            let paint = paint(*colour);
            for centre in centres {
                let dot = PathBuilder::from_circle(centre.x, centre.y, *radius)?;
                pixels.fill_path(&dot, &paint, FillRule::Winding, unmoved, None);
            }
        }
        Shape::Tip(..) => {}
        Shape::Text(label) => draw_text(pixels, label)?,
    }
    Some(())
}

fn draw_text(pixels: &mut Pixmap, label: &Label) -> Option<()> {
    let mut outline = Outline { path: PathBuilder::new(), left: 0.0 };
    for (glyph, advance) in font::glyphs(&label.text) {
        font::FACE.outline_glyph(glyph, &mut outline);
        outline.left += advance;
    }
    let scale = font::scale(label.size);
    let share_before = match label.anchor {
        Anchor::Start => 0.0,
        Anchor::Middle => 0.5,
        Anchor::End => 1.0,
    };
    let place = Transform::from_scale(scale, -scale)
        .post_translate(-share_before * outline.left * scale, label.drop())
        .post_rotate(if label.is_upright { -90.0 } else { 0.0 })
        .post_translate(label.at.x, label.at.y);
    pixels.fill_path(&outline.path.finish()?, &paint(label.colour), FillRule::Winding, place, None);
    Some(())
}

fn through(points: &[Point]) -> Option<tiny_skia::Path> {
    let (first, rest) = points.split_first()?;
    let mut path = PathBuilder::new();
    path.move_to(first.x, first.y);
    rest.iter().for_each(|point| path.line_to(point.x, point.y));
    path.finish()
}

fn paint(colour: Colour) -> Paint<'static> {
    let [_, red, green, blue] = colour.rgb.to_be_bytes();
    let mut paint = Paint::default();
    paint.set_color_rgba8(red, green, blue, colour.alpha);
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
