//! Shapes as an SVG element, with no ids and no styles that could leak into a page around it.

use std::fmt::{self, Display, Formatter, Write};

use super::{
    Anchor, Colour, Figure, HEIGHT, Pen, Point, WIDTH,
    shape::{Label, Shape},
};

pub struct Svg<'a>(pub &'a Figure);

impl Display for Svg<'_> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" role="img" "#)?;
        writeln!(out, r#"font-family="DejaVu Sans,Verdana,sans-serif" stroke-linejoin="round">"#)?;
        writeln!(out, "<title>{}</title>", Escaped(&self.0.title))?;
        writeln!(out, r##"<rect width="{WIDTH}" height="{HEIGHT}" fill="#fff"/>"##)?;
        self.0.shapes.iter().try_for_each(|shape| write_shape(out, shape))?;
        writeln!(out, "</svg>")
    }
}

fn write_shape(out: &mut Formatter, shape: &Shape) -> fmt::Result {
    match shape {
        Shape::Line(points, Pen { colour, width, is_dashed }) => {
            write!(out, r#"<polyline fill="none" {} stroke-width="{width}""#, Paint("stroke", *colour))?;
            if *is_dashed {
                write!(out, r#" stroke-dasharray="{} {}""#, Pen::DASH[0], Pen::DASH[1])?;
            }
            write_points(out, points)
        }
        Shape::Polygon(corners, colour) => {
            write!(out, "<polygon {}", Paint("fill", *colour))?;
            write_points(out, corners)
        }
        // The shortest way to write a dot is a line of no length with round ends.
        Shape::Dots(centres, radius, colour) => {
            let (paint, width) = (Paint("stroke", *colour), radius * 2.0);
            write!(out, r#"<path {paint} stroke-width="{width}" stroke-linecap="round" d=""#)?;
            centres.iter().try_for_each(|Point { x, y }| write!(out, "M{x:.0} {y:.0}h0"))?;
            writeln!(out, r#""/>"#)
        }
        Shape::Text(label) => write_text(out, label),
        Shape::Tip(area, text) => {
            write!(out, r#"<polygon fill-opacity="0" data-tip="{}""#, Escaped(text))?;
            write_points(out, &area.corners())
        }
    }
}

fn write_points(out: &mut Formatter, points: &[Point]) -> fmt::Result {
    out.write_str(r#" points=""#)?;
    points.iter().try_for_each(|Point { x, y }| write!(out, "{x:.1},{y:.1} "))?;
    writeln!(out, r#""/>"#)
}

fn write_text(out: &mut Formatter, label: &Label) -> fmt::Result {
    let Label { at: Point { x, y }, size, .. } = label;
    let (baseline, paint) = (y + label.drop(), Paint("fill", label.colour));
    write!(out, r#"<text x="{x:.1}" y="{baseline:.1}" font-size="{size}" {paint}"#)?;
    match label.anchor {
        Anchor::Start => {}
        Anchor::Middle => out.write_str(r#" text-anchor="middle""#)?,
        Anchor::End => out.write_str(r#" text-anchor="end""#)?,
    }
    if label.is_upright {
        write!(out, r#" transform="rotate(-90 {x:.1} {y:.1})""#)?;
    }
    writeln!(out, ">{}</text>", Escaped(&label.text))
}

struct Paint(&'static str, Colour);

impl Display for Paint {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let Self(attribute, Colour { rgb, alpha }) = *self;
        write!(out, r##"{attribute}="#{rgb:06x}""##)?;
        if alpha < u8::MAX {
            write!(out, r#" opacity="{:.2}""#, f32::from(alpha) / 255.0)?;
        }
        Ok(())
    }
}

/// An element's content or an attribute's value. Control characters were spelt out when the text was added.
struct Escaped<'a>(&'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '<' => out.write_str("&lt;"),
            '>' => out.write_str("&gt;"),
            '"' => out.write_str("&quot;"),
            '&' => out.write_str("&amp;"),
            // XML has no way to write these two.
            '\u{fffe}' | '\u{ffff}' => out.write_char(char::REPLACEMENT_CHARACTER),
            other => out.write_char(other),
        })
    }
}
