//! A figure as an SVG element, with no ids and no styles that could leak into a page around it.

use std::fmt::Write;

use anyhow::Result;
use askama::filters::{Html, escape};
use plotters::backend::SVGBackend;

use super::{Figure, Size, chart, font};

/// In ems.
const LONGEST_TIP: f64 = 80.0;

/// plotters writes a tag or a text on each line. Its opening tag gives way to one that scales the canvas down.
pub fn draw(figure: &Figure) -> Result<String> {
    let (mut drawn, canvas) = (String::new(), figure.size.canvas());
    let tips = chart::draw(figure, SVGBackend::with_string(&mut drawn, canvas))?;
    let text = |text: &str| escape(font::fit(text, 1.0, LONGEST_TIP), Html);

    let (mut svg, Size { width, height }) = (String::new(), figure.size);
    write!(svg, r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" role="img" "#)?;
    write!(svg, r#"viewBox="0 0 {} {}" stroke-linejoin="round" "#, canvas.0, canvas.1)?;
    writeln!(svg, r#"font-family="DejaVu Sans,Verdana,sans-serif"><title>{}</title>"#, text(&figure.title)?)?;
    let lines: Vec<&str> = drawn.lines().skip(1).filter(|line| *line != "</svg>").collect();
    let are_alike = |a: &&str, b: &&str| dot(a).zip(dot(b)).is_some_and(|(a, b)| a.look == b.look);
    for alike in lines.chunk_by(are_alike) {
        match alike {
            [tag] if tag.starts_with("<text ") => svg += &tag.replace(r#" font-family="sans-serif""#, ""),
            [tag] if tag.starts_with('<') => writeln!(svg, "{tag}")?,
            [content] => svg += content,
            dots => write_dots(&mut svg, dots.iter().filter_map(|line| dot(line)).collect())?,
        }
    }
    for ([(left, top), (right, bottom)], tip) in tips {
        let corners = format!("M{left} {top}H{right}V{bottom}H{left}");
        writeln!(svg, r#"<path d="{corners}" fill-opacity="0" data-tip="{}"/>"#, text(tip)?)?;
    }
    Ok(svg + "</svg>\n")
}

struct Dot<'a> {
    centre: (&'a str, &'a str),
    /// The radius and the colour.
    look: (u32, &'a str),
}

/// An opaque circle.
fn dot(line: &str) -> Option<Dot<'_>> {
    let mut values = line.strip_prefix("<circle ")?.split('"').skip(1).step_by(2);
    let [x, y, radius, opacity, fill] = std::array::from_fn(|_| values.next().unwrap_or_default());
    (opacity == "1").then_some(Dot { centre: (x, y), look: (radius.parse().ok()?, fill) })
}

/// As lines of no length with round ends, a dense scatter takes a tenth of the room.
fn write_dots(svg: &mut String, dots: Vec<Dot>) -> std::fmt::Result {
    let (radius, colour) = dots[0].look;
    write!(svg, r#"<path stroke="{colour}" stroke-width="{}" stroke-linecap="round" d=""#, radius * 2)?;
    dots.iter().try_for_each(|Dot { centre: (x, y), .. }| write!(svg, "M{x} {y}h0"))?;
    writeln!(svg, r#""/>"#)
}
