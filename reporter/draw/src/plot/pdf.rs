//! A figure as a PDF of one page. Its text can be searched, and it embeds the glyphs that it uses.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
};

use anyhow::{Result, anyhow};
use flate2::{Compression, write::ZlibEncoder};
use pdf_writer::{
    Content, Filter, Finish, Name, Pdf, Rect, Ref, Str, TextStr,
    types::{CidFontType, FontFlags, LineJoinStyle, SystemInfo, UnicodeCmap},
};
use plotters_backend::BackendColor;
use subsetter::GlyphRemapper;
use tiny_skia::{Path, PathSegment, Point, Transform};

use super::{Figure, font, font::FACE, path_backend, path_backend::Surface};

/// 96 pixels and 72 points make an inch.
const POINTS_IN_A_PIXEL: f32 = 0.75;
const FONT: Name = Name(b"F");
/// The name of a subset begins with six capitals.
const FONT_NAME: Name = Name(b"LEDGER+DejaVuSans");
const IDENTITY: SystemInfo =
    SystemInfo { registry: Str(b"Adobe"), ordering: Str(b"Identity"), supplement: 0 };

struct Sheet {
    content: Content,
    /// The colour that is set.
    colour: Option<((u8, u8, u8), u8)>,
    /// In percent.
    opacities: BTreeSet<u8>,
    glyphs: GlyphRemapper,
    /// By their glyphs' new numbers.
    characters: BTreeMap<u16, char>,
}

pub fn write(figure: &Figure, mut out: impl Write) -> Result<()> {
    let [width, height] = [figure.size.width, figure.size.height].map(|side| side as f32 * POINTS_IN_A_PIXEL);
    let mut content = Content::new();
    content.transform([POINTS_IN_A_PIXEL, 0.0, 0.0, -POINTS_IN_A_PIXEL, 0.0, height]);
    content.set_line_join(LineJoinStyle::RoundJoin);
    let (opacities, characters) = Default::default();
    let mut sheet = Sheet { content, colour: None, opacities, glyphs: GlyphRemapper::new(), characters };
    path_backend::draw(figure, &mut sheet)?;

    let (mut pdf, mut next) = (Pdf::new(), Ref::new(1));
    let [catalog, pages, page_id, contents, info] = std::array::from_fn(|_| next.bump());
    let font = sheet.embed_font(&mut pdf, &mut next)?;
    pdf.catalog(catalog).pages(pages);
    pdf.document_info(info).title(TextStr(&font::fit(&figure.title, 1.0, f64::MAX)));
    pdf.pages(pages).kids([page_id]).count(1);
    let mut page = pdf.page(page_id);
    page.parent(pages).media_box(Rect::new(0.0, 0.0, width, height)).contents(contents);
    let mut resources = page.resources();
    resources.fonts().pair(FONT, font);
    let mut states = resources.ext_g_states();
    for percent in sheet.opacities {
        let (name, opacity) = (state_name(percent), f32::from(percent) / 100.0);
        states.insert(Name(name.as_bytes())).dict().pair(Name(b"ca"), opacity).pair(Name(b"CA"), opacity);
    }
    states.finish();
    resources.finish();
    page.finish();
    write_stream(&mut pdf, contents, &sheet.content.finish())?;
    Ok(out.write_all(&pdf.finish())?)
}

fn state_name(opacity: u8) -> String {
    format!("O{opacity}")
}

fn write_stream(pdf: &mut Pdf, id: Ref, bytes: &[u8]) -> Result<()> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes)?;
    pdf.stream(id, &encoder.finish()?).filter(Filter::FlateDecode);
    Ok(())
}

impl Sheet {
    fn set_colour(&mut self, BackendColor { rgb, alpha }: BackendColor) {
        let percent = (alpha * 100.0).round() as u8;
        if self.colour.replace((rgb, percent)) != Some((rgb, percent)) {
            let [red, green, blue] = <[u8; 3]>::from(rgb).map(|part| f32::from(part) / 255.0);
            self.content.set_fill_rgb(red, green, blue).set_stroke_rgb(red, green, blue);
            self.content.set_parameters(Name(state_name(percent).as_bytes()));
            self.opacities.insert(percent);
        }
    }

    fn embed_font(&self, pdf: &mut Pdf, next: &mut Ref) -> Result<Ref> {
        let [font, glyphs, descriptor, file, to_unicode] = std::array::from_fn(|_| next.bump());
        let thousandths = |units: i16| f32::from(units) * 1000.0 / f32::from(FACE.units_per_em());
        pdf.type0_font(font)
            .base_font(FONT_NAME)
            .encoding_predefined(Name(b"Identity-H"))
            .descendant_font(glyphs)
            .to_unicode(to_unicode);
        let (mut cid_font, mut characters) =
            (pdf.cid_font(glyphs), UnicodeCmap::new(Name(b"Custom"), IDENTITY));
        cid_font.subtype(CidFontType::Type2).base_font(FONT_NAME).system_info(IDENTITY);
        let mut widths =
            cid_font.font_descriptor(descriptor).cid_to_gid_map_predefined(Name(b"Identity")).widths();
        for (glyph, character) in &self.characters {
            widths.same(*glyph, *glyph, font::glyph(*character).1 as f32 * 1000.0);
            // Glyph 0 stands for every character that the font lacks.
            characters.pair(*glyph, if *glyph == 0 { char::REPLACEMENT_CHARACTER } else { *character });
        }
        widths.finish();
        cid_font.finish();
        let bounds = FACE.global_bounding_box();
        let [left, bottom, right, top] =
            [bounds.x_min, bounds.y_min, bounds.x_max, bounds.y_max].map(thousandths);
        pdf.font_descriptor(descriptor)
            .name(FONT_NAME)
            .flags(FontFlags::SYMBOLIC)
            .bbox(Rect::new(left, bottom, right, top))
            .italic_angle(0.0)
            .ascent(thousandths(FACE.ascender()))
            .descent(thousandths(FACE.descender()))
            .cap_height(thousandths(FACE.capital_height().unwrap_or(FACE.ascender())))
            .stem_v(0.0)
            .font_file2(file);
        let subset = subsetter::subset(dejavu::sans::regular(), 0, &self.glyphs);
        write_stream(pdf, file, &subset.map_err(|error| anyhow!("cannot embed the font: {error}"))?)?;
        write_stream(pdf, to_unicode, &characters.finish())?;
        Ok(font)
    }
}

impl Surface for Sheet {
    fn paint(&mut self, path: &Path, width: Option<f32>, colour: BackendColor) {
        self.set_colour(colour);
        if let Some(width) = width {
            self.content.set_line_width(width);
        }
        let short = |Point { x, y }| [x, y].map(|place| (place * 100.0).round() / 100.0);
        let mut last = [0.0; 2];
        for segment in path.segments() {
            let (controls, end) = match segment {
                PathSegment::MoveTo(end) | PathSegment::LineTo(end) => (None, end),
                PathSegment::CubicTo(first, second, end) => (Some([first, second]), end),
                // PDF has only cubic curves.
                PathSegment::QuadTo(control, end) => {
                    let towards = |Point { x, y }| {
                        Point::from_xy((x + 2.0 * control.x) / 3.0, (y + 2.0 * control.y) / 3.0)
                    };
                    (Some([Point::from_xy(last[0], last[1]), end].map(towards)), end)
                }
                PathSegment::Close => continue,
            };
            let [x, y] = short(end);
            match controls.map(|controls| controls.map(short)) {
                Some([[x1, y1], [x2, y2]]) => self.content.cubic_to(x1, y1, x2, y2, x, y),
                None if matches!(segment, PathSegment::MoveTo(_)) => self.content.move_to(x, y),
                None => self.content.line_to(x, y),
            };
            last = [x, y];
        }
        if width.is_some() {
            self.content.stroke()
        } else {
            self.content.fill_nonzero()
        };
    }

    fn write(&mut self, text: &str, Transform { sx, ky, kx, sy, tx, ty }: Transform, colour: BackendColor) {
        self.set_colour(colour);
        let mut codes = Vec::new();
        for character in text.chars() {
            let glyph = self.glyphs.remap(font::glyph(character).0.0);
            self.characters.insert(glyph, character);
            codes.extend(glyph.to_be_bytes());
        }
        self.content.begin_text().set_font(FONT, 1.0).set_text_matrix([sx, ky, kx, sy, tx, ty]);
        self.content.show(Str(&codes)).end_text();
    }
}
