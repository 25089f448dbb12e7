//! CSV, TSV, JSON and Markdown: every row, in base units.

use std::io::{self, Write};

use jiff::tz::TimeZone;
use sledger_model::{
    calendar,
    table::{Heading, Value, human},
};
use sledger_record::Timestamp;

use crate::{Format, Style};

pub fn begin(out: &mut impl Write, style: &Style, headings: &[Heading]) -> io::Result<()> {
    let names = headings.iter().map(|heading| heading.name).collect::<Vec<_>>();
    match style.format {
        Format::Table => Ok(()),
        Format::Json => out.write_all(b"["),
        Format::Csv => writeln!(out, "{}", names.join(",")),
        Format::Tsv => writeln!(out, "{}", names.join("\t")),
        Format::Markdown => writeln!(out, "| {} |\n|{}", names.join(" | "), " --- |".repeat(names.len())),
    }
}

pub fn row<'v>(
    out: &mut impl Write,
    style: &Style,
    headings: &[Heading],
    values: impl IntoIterator<Item = Value<'v>>,
    is_first: bool,
) -> io::Result<()> {
    let (start, separator, end) = match style.format {
        Format::Json => {
            out.write_all(if is_first { b"\n{" } else { b",\n{" })?;
            write_json_object(out, headings.iter().map(|heading| heading.name).zip(values), &style.zone)?;
            return out.write_all(b"}");
        }
        Format::Markdown => ("| ", " | ", " |\n"),
        Format::Tsv => ("", "\t", "\n"),
        Format::Csv | Format::Table => ("", ",", "\n"),
    };
    for (index, value) in values.into_iter().enumerate() {
        out.write_all(if index == 0 { start } else { separator }.as_bytes())?;
        match value {
            Value::Text(text) if style.format == Format::Markdown => write_markdown_text(out, &text)?,
            Value::Text(text) => write_separated_text(out, &text, style.format)?,
            // A reader would take an empty line for no row.
            Value::Unknown if headings.len() == 1 && style.format == Format::Csv => out.write_all(b"\"\"")?,
            figure => write_figure(out, &figure, &style.zone, "")?,
        }
    }
    out.write_all(end.as_bytes())
}

/// Writes an object's members, without the braces.
pub fn write_json_object<'v>(
    out: &mut impl Write,
    members: impl IntoIterator<Item = (&'static str, Value<'v>)>,
    zone: &TimeZone,
) -> io::Result<()> {
    for (index, (name, value)) in members.into_iter().enumerate() {
        out.write_all(if index == 0 { b"\"" } else { b",\"" })?;
        out.write_all(name.as_bytes())?;
        out.write_all(b"\":")?;
        match value {
            Value::Text(text) if text.is_ascii() && !text.contains('\x7f') => {
                serde_json::to_writer(&mut *out, &text)?
            }
            Value::Text(text) => {
                // JSON lets some controls stand bare, and terminals act on them.
                for c in serde_json::to_string(&text)?.chars() {
                    if c.is_control() { write!(out, "\\u{:04x}", u32::from(c))? } else { write!(out, "{c}")? }
                }
            }
            Value::Time(time) => {
                out.write_all(b"\"")?;
                write_rfc3339(out, time, zone)?;
                out.write_all(b"\"")?;
            }
            figure => write_figure(out, &figure, zone, "null")?,
        }
    }
    Ok(())
}

/// A CSV or TSV cell that no spreadsheet takes for a formula, and no terminal for a command.
pub fn write_separated_text(out: &mut impl Write, text: &str, format: Format) -> io::Result<()> {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    if guard.is_empty()
        && text.bytes().all(|byte| matches!(byte, b' '..=b'~') && !matches!(byte, b',' | b'"' | b'\\'))
    {
        return out.write_all(text.as_bytes());
    }
    if format == Format::Tsv {
        let line = human::printable(&text.replace('\\', "\\\\")).into_owned();
        // Spreadsheets strip a cell's opening quote, and might then find a formula.
        return write!(out, "{}{line}", if line.starts_with('"') { "'" } else { guard });
    }
    let kept = |piece: &str| match piece.strip_suffix(['\n', '\t', '\r']) {
        Some(body) => format!("{}{}", human::printable(body), &piece[body.len()..]),
        None => human::printable(piece).into_owned(),
    };
    let cell: String = text.split_inclusive(['\n', '\t', '\r']).map(kept).collect();
    write!(out, "\"{guard}{}\"", cell.replace('"', "\"\""))
}

fn write_markdown_text(out: &mut impl Write, text: &str) -> io::Result<()> {
    let text = human::printable(text);
    for (at, c) in text.char_indices() {
        let inside_word = || {
            text[..at].ends_with(char::is_alphanumeric) && text[at + 1..].starts_with(char::is_alphanumeric)
        };
        match c {
            '<' => write!(out, "&lt;")?,
            '&' => write!(out, "&amp;")?,
            '_' if inside_word() => write!(out, "_")?,
            '\\' | '|' | '`' | '*' | '_' | '[' | ']' | '~' | '$' => write!(out, "\\{c}")?,
            _ => write!(out, "{c}")?,
        }
    }
    Ok(())
}

pub fn write_figure(out: &mut impl Write, value: &Value, zone: &TimeZone, unknown: &str) -> io::Result<()> {
    match *value {
        Value::Flag(flag) => write!(out, "{flag}"),
        Value::Count(count) | Value::Bytes(count) => {
            out.write_all(itoa::Buffer::new().format(count).as_bytes())
        }
        Value::Number(figure)
        | Value::Fraction(figure)
        | Value::Seconds(figure)
        | Value::ByteRate(figure)
            if figure.is_finite() =>
        {
            if figure.fract() == 0.0 && figure.abs() < 1e15 {
                return out.write_all(itoa::Buffer::new().format(figure as i64).as_bytes());
            }
            Ok(serde_json::to_writer(out, &figure)?)
        }
        Value::Time(time) => write_rfc3339(out, time, zone),
        Value::Money(cents) => out.write_all(human::money(cents).replace(',', "").as_bytes()),
        _ => out.write_all(unknown.as_bytes()),
    }
}

fn write_rfc3339(out: &mut impl Write, time: Timestamp, zone: &TimeZone) -> io::Result<()> {
    let instant = calendar::instant(time);
    write!(out, "{}", instant.display_with_offset(zone.to_offset(instant)))
}
