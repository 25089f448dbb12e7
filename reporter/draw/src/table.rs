//! Aligned columns for a terminal.

use std::io::{self, Write};

use jiff::tz::TimeZone;
use sledger_model::table::{Heading, Value, human};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

const GAP: usize = 2;

/// Text is not cut shorter than this to make room; it holds `OUT_OF_MEMORY`.
const NARROWEST_TEXT: usize = 13;

/// Even with room to spare, one long name does not push everything else aside.
const WIDEST_TEXT: usize = 60;

/// The widths come from this many rows. Later ones are written as they come, and may stick out.
pub const HELD_ROWS: usize = 100_000;

pub struct Table {
    pub has_header: bool,
    titles: Vec<&'static str>,
    terminal: Option<usize>,
    /// Those that there is room for.
    columns: Vec<Layout>,
    /// The cells that wait to be written, each followed by a line feed. No cell has one of its own.
    held: String,
    rows: usize,
}

#[derive(Clone, Copy, Default)]
struct Layout {
    width: usize,
    /// The user's width. Below zero, the column is aligned to the left.
    asked: Option<i16>,
    is_numeric: bool,
    is_text: bool,
}

impl Layout {
    fn may_shrink(&self) -> bool {
        self.is_text && self.asked.is_none()
    }
}

impl Table {
    pub fn new(headings: &[Heading], terminal: Option<usize>) -> Self {
        let titles = Vec::from_iter(headings.iter().map(|heading| heading.title));
        let columns = vec![Layout::default(); titles.len()];
        Self { has_header: false, titles, terminal, columns, held: String::new(), rows: 0 }
    }

    pub fn ask_for(&mut self, widths: impl Iterator<Item = Option<i16>>) {
        self.columns.iter_mut().zip(widths).for_each(|(column, width)| column.asked = width);
    }

    pub fn push<'v>(
        &mut self,
        out: &mut impl Write,
        values: impl IntoIterator<Item = Value<'v>>,
        zone: &TimeZone,
    ) -> io::Result<()> {
        self.rows += 1;
        if self.rows > HELD_ROWS {
            let cells = Vec::from_iter(values.into_iter().map(|value| human::value(&value, zone)));
            return self.write_line(out, cells.iter().map(String::as_str));
        }
        for (value, column) in values.into_iter().zip(&mut self.columns) {
            let cell = human::value(&value, zone);
            column.width = column.width.max(cell.width());
            column.is_numeric |= value.is_numeric();
            column.is_text |= matches!(value, Value::Text(_));
            self.held.extend([&cell, "\n"]);
        }
        if self.rows == HELD_ROWS { self.write_held(out) } else { Ok(()) }
    }

    pub fn finish(mut self, out: &mut impl Write) -> io::Result<()> {
        if self.rows < HELD_ROWS {
            self.write_held(out)?;
        }
        let hidden = &self.titles[self.columns.len()..];
        if !hidden.is_empty() {
            writeln!(out, "No room for {}: widen the terminal, or use --format csv.", hidden.join(", "))?;
        }
        Ok(())
    }

    fn write_held(&mut self, out: &mut impl Write) -> io::Result<()> {
        for (column, title) in self.columns.iter_mut().zip(&self.titles) {
            column.width = column.width.max(if self.has_header { title.width() } else { 0 });
            if let Some(asked) = column.asked.map(|asked| usize::from(asked.unsigned_abs())) {
                column.width = if column.is_text { asked } else { asked.max(column.width) };
            }
        }
        if let Some(terminal) = self.terminal {
            self.fit(terminal);
        }
        if self.has_header {
            self.write_line(out, self.titles.iter().copied())?;
        }
        let held = std::mem::take(&mut self.held);
        let mut cells = held.split('\n');
        for _ in 0..self.rows {
            let row = Vec::from_iter(cells.by_ref().take(self.titles.len()));
            self.write_line(out, row.into_iter())?;
        }
        Ok(())
    }

    /// Drops the last columns until the rest can fit, then cuts the widest texts until they do.
    fn fit(&mut self, terminal: usize) {
        let total =
            |widths: &mut dyn Iterator<Item = usize>| widths.map(|width| width + GAP).sum::<usize>() - GAP;
        let narrowest = |column: &Layout| {
            if column.may_shrink() { column.width.min(NARROWEST_TEXT) } else { column.width }
        };
        while self.columns.len() > 1 && total(&mut self.columns.iter().map(narrowest)) > terminal {
            self.columns.pop();
        }
        for limit in (NARROWEST_TEXT..=WIDEST_TEXT).rev() {
            self.columns
                .iter_mut()
                .filter(|column| column.may_shrink())
                .for_each(|column| column.width = column.width.min(limit));
            if total(&mut self.columns.iter().map(|column| column.width)) <= terminal {
                break;
            }
        }
    }

    fn write_line<'a>(&self, out: &mut impl Write, cells: impl Iterator<Item = &'a str>) -> io::Result<()> {
        let mut line = String::new();
        for (column, cell) in self.columns.iter().zip(cells) {
            let may_cut = column.is_text && (self.terminal.is_some() || column.asked.is_some());
            let cell = if may_cut { cut(cell, column.width) } else { cell.to_owned() };
            let padding = " ".repeat(column.width.saturating_sub(cell.width()));
            line.extend(if column.asked.map_or(column.is_numeric, |asked| asked > 0) {
                [padding, cell]
            } else {
                [cell, padding]
            });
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
