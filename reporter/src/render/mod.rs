//! Turns a report's rows into text and pictures. One list of columns serves every format.

pub mod advice;
pub mod batsim;
pub mod ccbr;
pub mod file;
pub mod filter_words;
pub mod html;
pub mod job;
pub mod job_lists;
pub mod job_timeline;
pub mod lab;
mod machine;
pub mod parquet;
pub mod plot;
pub mod profile;
pub mod regression;
pub mod roofline;
pub mod sacct;
pub mod stats;
pub mod swf;
mod table;
pub mod timeline;
pub mod usage;
pub mod workflow;
pub mod workflow_comparison;

use std::io::{self, Write};

use jiff::tz::TimeZone;

pub use self::machine::{write_json_object, write_separated_text};
use crate::table::{Column, Heading, Value};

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
}

impl Style {
    pub fn is_table(&self) -> bool {
        self.format == Format::Table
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

    /// Begins a list of rows. All formats but the table stream.
    pub fn rows<W: Write>(
        &self,
        mut out: W,
        headings: impl IntoIterator<Item = Heading>,
    ) -> io::Result<Rows<'_, W>> {
        let headings: Vec<Heading> = headings.into_iter().collect();
        machine::begin(&mut out, self, &headings)?;
        Ok(Rows { out, style: self, headings, table: table::Table::default(), is_empty: true })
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
    /// Takes one value for each heading.
    pub fn write<'v>(&mut self, values: impl IntoIterator<Item = Value<'v>>) -> io::Result<()> {
        let is_first = std::mem::replace(&mut self.is_empty, false);
        if self.style.is_table() {
            self.table.push(values, &self.style.zone);
            return Ok(());
        }
        machine::row(&mut self.out, self.style, &self.headings, values, is_first)
    }

    pub fn finish(mut self) -> io::Result<()> {
        match self.style.format {
            Format::Table => self.table.write(&mut self.out, &self.headings, self.style.width)?,
            Format::Json => self.out.write_all(if self.is_empty { b"]\n" } else { b"\n]\n" })?,
            Format::Csv | Format::Tsv | Format::Markdown => {}
        }
        self.out.flush()
    }
}
