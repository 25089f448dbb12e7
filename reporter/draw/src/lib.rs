//! Turns a report's rows into text and pictures. One list of columns serves every format.

pub mod access;
pub mod data_formats;
pub mod file;
pub mod html;
pub mod plot;
#[cfg(test)]
#[path = "../../../tests/seeded.rs"]
mod seeded;
pub mod table;

use std::io::{self, Write};

use jiff::tz::TimeZone;
#[cfg(test)]
use seeded::seeded;
use sledger_model::table::{Column, Heading, Value};

pub use self::data_formats::{write_json_object, write_separated_text};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Tsv,
    Json,
    #[value(alias = "md")]
    Markdown,
}

/// How rows are to be written.
#[derive(Clone, Debug)]
pub struct Style {
    pub format: Format,
    pub zone: TimeZone,
    /// The terminal's width, which a table must fit.
    pub width: Option<usize>,
    pub is_terminal: bool,
}

impl Style {
    pub fn is_table(&self) -> bool {
        self.format == Format::Table
    }

    /// Only a table on a terminal is cut unasked.
    pub fn most_rows(&self, asked: Option<usize>, on_a_terminal: usize) -> usize {
        asked.unwrap_or(if self.is_table() && self.is_terminal { on_a_terminal } else { usize::MAX })
    }

    /// Writes a whole list of rows.
    pub fn write<'a, R: 'a>(
        &self,
        out: impl Write,
        columns: &[Column<R>],
        rows: impl IntoIterator<Item = &'a R>,
    ) -> io::Result<()> {
        let mut writer = self.rows(out, columns.iter().map(|column| column.heading))?;
        for row in rows {
            writer.write(columns.iter().map(|column| column.of(row)))?;
        }
        writer.finish()
    }

    /// Begins a list of rows. All formats stream; a table begins to once it has very many rows.
    pub fn rows<W: Write>(
        &self,
        out: W,
        headings: impl IntoIterator<Item = Heading>,
    ) -> io::Result<Rows<'_, W>> {
        let mut rows = self.bare_rows(out, headings);
        data_formats::begin(&mut rows.out, self, &rows.headings)?;
        rows.table.has_header = true;
        Ok(rows)
    }

    /// Like `rows` without the header, which only a table, CSV and TSV can do without.
    pub fn bare_rows<W: Write>(&self, out: W, headings: impl IntoIterator<Item = Heading>) -> Rows<'_, W> {
        let headings: Vec<Heading> = headings.into_iter().collect();
        Rows { out, style: self, table: table::Table::new(&headings, self.width), headings, is_empty: true }
    }
}

pub struct Rows<'a, W> {
    out: W,
    style: &'a Style,
    headings: Vec<Heading>,
    table: table::Table,
    is_empty: bool,
}

impl<W: Write> Rows<'_, W> {
    pub fn with_widths(mut self, widths: impl Iterator<Item = Option<i16>>) -> Self {
        self.table.ask_for(widths);
        self
    }

    /// Takes one value for each heading.
    pub fn write<'v>(&mut self, values: impl IntoIterator<Item = Value<'v>>) -> io::Result<()> {
        let is_first = std::mem::replace(&mut self.is_empty, false);
        if self.style.is_table() {
            return self.table.push(&mut self.out, values, &self.style.zone);
        }
        data_formats::row(&mut self.out, self.style, &self.headings, values, is_first)
    }

    pub fn finish(mut self) -> io::Result<()> {
        match self.style.format {
            Format::Table => self.table.finish(&mut self.out)?,
            Format::Json => self.out.write_all(if self.is_empty { b"]\n" } else { b"\n]\n" })?,
            Format::Csv | Format::Tsv | Format::Markdown => {}
        }
        self.out.flush()
    }
}
