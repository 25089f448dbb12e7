//! The embedded font: login nodes often have none. Sizes and widths are in the layout's pixels.

use std::sync::LazyLock;

use plotters::{
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};
use sledger_model::table::human::printable;
use ttf_parser::{Face, GlyphId};

use super::style::FINENESS;

pub static FACE: LazyLock<Face> =
    LazyLock::new(|| Face::parse(dejavu::sans::regular(), 0).expect("the embedded font is valid"));

/// plotters gives a font's size as the height of its line.
pub const LINE_IN_EMS: f64 = 1.24;

pub fn style(size: f64, colour: RGBAColor) -> TextStyle<'static> {
    let font = FontDesc::new(FontFamily::SansSerif, size * FINENESS * LINE_IN_EMS, FontStyle::Normal);
    font.color(&colour)
}

/// Centred vertically on its place.
pub fn anchored(size: f64, colour: RGBAColor, anchor: HPos) -> TextStyle<'static> {
    style(size, colour).pos(Pos::new(anchor, VPos::Center))
}

/// A character's glyph, and its width in ems.
pub fn glyph(character: char) -> (GlyphId, f64) {
    let glyph = FACE.glyph_index(character).unwrap_or_default();
    (glyph, FACE.glyph_hor_advance(glyph).map_or(0.0, f64::from) / f64::from(FACE.units_per_em()))
}

pub fn width(text: &str, size: f64) -> f64 {
    text.chars().map(|character| glyph(character).1).sum::<f64>() * size
}

/// Anyone's text, safe in every format. If it is wider than `room` it is cut, and the cut marked.
pub fn fit(text: &str, size: f64, room: f64) -> String {
    // Combining marks have no width, so the length needs a bound of its own.
    const MOST_CHARACTERS: usize = 300;
    // XML has no way to write these two.
    let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    if text.chars().count() <= MOST_CHARACTERS && width(&text, size) <= room {
        return text;
    }
    let mut room = room - width("…", size);
    let fitting = text.chars().take(MOST_CHARACTERS).take_while(|character| {
        room -= glyph(*character).1 * size;
        room >= 0.0
    });
    fitting.chain(['…']).collect()
}
