//! The embedded font: login nodes often have none.

use std::sync::LazyLock;

use ttf_parser::{Face, GlyphId};

use crate::table::human::printable;

pub static FACE: LazyLock<Face> =
    LazyLock::new(|| Face::parse(dejavu::sans::regular(), 0).expect("the embedded font is valid"));

/// Each glyph with its width, in the font's units.
pub fn glyphs(text: &str) -> impl Iterator<Item = (GlyphId, f32)> {
    text.chars().map(|character| {
        let glyph = FACE.glyph_index(character).unwrap_or_default();
        (glyph, FACE.glyph_hor_advance(glyph).map_or(0.0, f32::from))
    })
}

pub fn scale(size: f32) -> f32 {
    size / f32::from(FACE.units_per_em())
}

pub fn text_width(text: &str, size: f32) -> f32 {
    glyphs(&printable(text)).map(|(_, width)| width).sum::<f32>() * scale(size)
}

/// Cuts a text that is wider than `width` pixels, and marks the cut.
pub fn shorten(text: &str, size: f32, width: f32) -> String {
    // Combining marks have no width, so the length needs a bound of its own.
    const MOST_CHARACTERS: usize = 300;
    let text = printable(text);
    if text_width(&text, size) <= width && text.chars().count() <= MOST_CHARACTERS {
        return text.into_owned();
    }
    let mut room = width - text_width("…", size);
    let fitting = glyphs(&text).take(MOST_CHARACTERS).take_while(|(_, advance)| {
        room -= advance * scale(size);
        room >= 0.0
    });
    text.chars().take(fitting.count()).chain(['…']).collect()
}
