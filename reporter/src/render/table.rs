//! Aligned columns for a terminal.

use std::io::{self, Write};

use jiff::tz::TimeZone;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::table::{Heading, Value, human};

const GAP: usize = 2;

/// Text is not cut shorter than this to make room; it holds `OUT_OF_MEMORY`.
const NARROWEST_TEXT: usize = 13;

/// Even with room to spare, one long name does not push everything else aside.
const WIDEST_TEXT: usize = 60;

#[derive(Default)]
pub struct Table {
    rows: Vec<Vec<String>>,
    columns: Vec<Layout>,
}

#[derive(Clone, Copy, Default)]
struct Layout {
    width: usize,
    is_numeric: bool,
    is_text: bool,
}

impl Table {
    pub fn push<'v>(&mut self, values: impl IntoIterator<Item = Value<'v>>, zone: &TimeZone) {
        let cells = values.into_iter().enumerate().map(|(index, value)| {
            self.columns.resize(self.columns.len().max(index + 1), Layout::default());
            let (cell, column) = (human::value(&value, zone), &mut self.columns[index]);
            column.width = column.width.max(cell.width());
            column.is_numeric |= value.is_numeric();
            column.is_text |= matches!(value, Value::Text(_));
            cell
        });
        let cells = cells.collect();
        self.rows.push(cells);
    }

    pub fn write(
        mut self,
        out: &mut impl Write,
        headings: &[Heading],
        terminal: Option<usize>,
    ) -> io::Result<()> {
        self.columns.resize(headings.len(), Layout::default());
        for (column, heading) in self.columns.iter_mut().zip(headings) {
            column.width = column.width.max(heading.title.width());
        }
        if let Some(terminal) = terminal {
            self.fit(terminal);
        }
        self.write_line(out, headings.iter().map(|heading| heading.title))?;
        for row in &self.rows {
            self.write_line(out, row.iter().map(String::as_str))?;
        }
        let hidden: Vec<&str> = headings[self.columns.len()..].iter().map(|heading| heading.title).collect();
        if !hidden.is_empty() {
            writeln!(out, "No room for {}: widen the terminal, or use --format csv.", hidden.join(", "))?;
        }
        Ok(())
    }

    /// Drops the last columns until the rest can fit, then cuts the widest texts until they do.
    fn fit(&mut self, terminal: usize) {
        let total =
            |widths: &mut dyn Iterator<Item = usize>| widths.map(|width| width + GAP).sum::<usize>() - GAP;
        let narrowest =
            |column: &Layout| if column.is_text { column.width.min(NARROWEST_TEXT) } else { column.width };
        while self.columns.len() > 1 && total(&mut self.columns.iter().map(narrowest)) > terminal {
            self.columns.pop();
        }
        for limit in (NARROWEST_TEXT..=WIDEST_TEXT).rev() {
            self.columns
                .iter_mut()
                .filter(|column| column.is_text)
                .for_each(|column| column.width = column.width.min(limit));
            if total(&mut self.columns.iter().map(|column| column.width)) <= terminal {
                break;
            }
        }
    }

    fn write_line<'a>(&self, out: &mut impl Write, cells: impl Iterator<Item = &'a str>) -> io::Result<()> {
        let mut line = String::new();
        for (column, cell) in self.columns.iter().zip(cells) {
            let cell = cut(cell, column.width);
            let padding = " ".repeat(column.width.saturating_sub(cell.width()));
            line.extend(if column.is_numeric { [padding, cell] } else { [cell, padding] });
            line.push_str(&" ".repeat(GAP));
        }
        writeln!(out, "{}", line.trim_end())
    }
}

fn cut(cell: &str, width: usize) -> String {
    if cell.width() <= width {
        return cell.to_owned();
    }
    let mut used = 1;
    let fitting = cell.chars().take_while(|c| {
        used += c.width().unwrap_or(0);
        used <= width
    });
    fitting.chain(['…']).collect()
}
