//! A back end for plotters that hands paths to a PNG or a PDF. plotters' own bitmaps have jagged lines.

use std::convert::Infallible;

use anyhow::Result;
use plotters_backend::{
    BackendColor, BackendCoord, BackendStyle, BackendTextStyle, DrawingBackend, DrawingErrorKind,
    FontTransform,
    text_anchor::{HPos, VPos},
};
use tiny_skia::{Path, PathBuilder, Point, Transform};

use super::{Figure, chart, font, style::FINENESS};

/// Places are in the picture's pixels, from its top left corner.
pub trait Surface {
    /// Strokes the path if there is a width, and otherwise fills it.
    fn paint(&mut self, path: &Path, width: Option<f32>, colour: BackendColor);

    /// `place` takes ems, from the start of the baseline and upwards, to pixels.
    fn write(&mut self, text: &str, place: Transform, colour: BackendColor);
}

pub fn draw(figure: &Figure, surface: &mut dyn Surface) -> Result<()> {
    let canvas = figure.size.canvas();
    let scale = figure.size.width as f32 / canvas.0 as f32;
    chart::draw(figure, PathBackend { surface, canvas, scale }).map(drop)
}

struct PathBackend<'a> {
    surface: &'a mut dyn Surface,
    canvas: (u32, u32),
    /// Pixels in a unit of the canvas.
    scale: f32,
}

type Drawn = Result<(), DrawingErrorKind<Infallible>>;

impl PathBackend<'_> {
    fn point(&self, (x, y): BackendCoord) -> Point {
        Point::from_xy(x as f32 * self.scale, y as f32 * self.scale)
    }

    fn width(&self, style: &impl BackendStyle) -> f32 {
        style.stroke_width() as f32 * self.scale
    }

    /// A shape without extent makes no path, and there is nothing to draw.
    fn paint(&mut self, path: Option<Path>, width: Option<f32>, colour: BackendColor) -> Drawn {
        if let Some(path) = path.filter(|_| colour.alpha > 0.0) {
            self.surface.paint(&path, width, colour);
        }
        Ok(())
    }
}

fn through(points: impl IntoIterator<Item = Point>) -> Option<Path> {
    let mut path = PathBuilder::new();
    for Point { x, y } in points {
        if path.is_empty() { path.move_to(x, y) } else { path.line_to(x, y) }
    }
    path.finish()
}

impl DrawingBackend for PathBackend<'_> {
    type ErrorType = Infallible;

    fn get_size(&self) -> (u32, u32) {
        self.canvas
    }

    fn ensure_prepared(&mut self) -> Drawn {
        Ok(())
    }

    fn present(&mut self) -> Drawn {
        Ok(())
    }

    fn draw_pixel(&mut self, (x, y): BackendCoord, colour: BackendColor) -> Drawn {
        self.draw_rect((x, y), (x + 1, y + 1), &colour, true)
    }

    fn draw_line<S: BackendStyle>(&mut self, from: BackendCoord, to: BackendCoord, style: &S) -> Drawn {
        self.draw_path([from, to], style)
    }

    fn draw_path<S: BackendStyle, I: IntoIterator<Item = BackendCoord>>(
        &mut self,
        path: I,
        style: &S,
    ) -> Drawn {
        let mut points: Vec<Point> = path.into_iter().map(|at| self.point(at)).collect();
        let mut width = self.width(style);
        let is_rule = matches!(points[..], [a, b] if a.x == b.x || a.y == b.y);
        if is_rule && f64::from(style.stroke_width()) <= FINENESS {
            // A hairline is sharp only if it covers whole pixels.
            width = width.round().max(1.0);
            let sharp = |place: f32| (place - width / 2.0).round() + width / 2.0;
            points.iter_mut().for_each(|point| *point = Point::from_xy(sharp(point.x), sharp(point.y)));
        }
        self.paint(through(points), Some(width), style.color())
    }

    fn draw_rect<S: BackendStyle>(
        &mut self,
        from: BackendCoord,
        to: BackendCoord,
        style: &S,
        fill: bool,
    ) -> Drawn {
        let corners = [from, (to.0, from.1), to, (from.0, to.1), from];
        if fill { self.fill_polygon(corners, style) } else { self.draw_path(corners, style) }
    }

    fn fill_polygon<S: BackendStyle, I: IntoIterator<Item = BackendCoord>>(
        &mut self,
        corners: I,
        style: &S,
    ) -> Drawn {
        self.paint(through(corners.into_iter().map(|at| self.point(at))), None, style.color())
    }

    fn draw_circle<S: BackendStyle>(
        &mut self,
        centre: BackendCoord,
        radius: u32,
        style: &S,
        fill: bool,
    ) -> Drawn {
        let (Point { x, y }, width) = (self.point(centre), (!fill).then(|| self.width(style)));
        self.paint(PathBuilder::from_circle(x, y, radius as f32 * self.scale), width, style.color())
    }

    fn draw_text<S: BackendTextStyle>(&mut self, text: &str, style: &S, at: BackendCoord) -> Drawn {
        let share_before = match style.anchor().h_pos {
            HPos::Left => 0.0,
            HPos::Center => 0.5,
            HPos::Right => 1.0,
        };
        // In ems below the place.
        let baseline = match style.anchor().v_pos {
            VPos::Top => 0.76,
            VPos::Center => 0.33,
            VPos::Bottom => -0.27,
        };
        let degrees = match style.transform() {
            FontTransform::None => 0.0,
            FontTransform::Rotate90 => 90.0,
            FontTransform::Rotate180 => 180.0,
            FontTransform::Rotate270 => 270.0,
        };
        let (em, Point { x, y }) = ((style.size() / font::LINE_IN_EMS) as f32 * self.scale, self.point(at));
        let place = Transform::from_translate(-share_before * font::width(text, 1.0) as f32, -baseline)
            .post_scale(em, -em)
            .post_rotate(degrees)
            .post_translate(x, y);
        if style.color().alpha > 0.0 {
            self.surface.write(text, place, style.color());
        }
        Ok(())
    }
}
