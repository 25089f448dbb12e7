//! Puts the rows of a Nextflow trace together. A cell may span lines: in quotes if a spreadsheet saved it,
//! and bare as Nextflow writes `script` and `env`.

use std::rc::Rc;

use sledger_record::JobId;

use super::memory_limit::weight;
use crate::{cells::cells, header::is_filler};

pub const ID_COLUMN: &str = "native_id";
/// Nextflow has fewer than fifty.
const MOST_COLUMNS: usize = 256;
/// These may hold the separator too.
const FREE_TEXT_COLUMNS: [&str; 2] = ["script", "env"];
const STATUSES: [&str; 7] = ["NEW", "SUBMITTED", "RUNNING", "COMPLETED", "FAILED", "ABORTED", "CACHED"];

struct Header {
    separator: u8,
    names: Vec<String>,
    id_place: usize,
    /// The first and the last column of free text.
    free_text: Option<(usize, usize)>,
}

impl Header {
    fn parse(line: &str) -> Option<Self> {
        let lower = line.to_ascii_lowercase();
        if !(lower.contains("native") || lower.contains("peak")) {
            return None;
        }
        b"\t,;|".iter().find_map(|&separator| {
            let name = |title: &String| title.to_ascii_lowercase().replace([' ', '-'], "_");
            let names = Vec::from_iter(cells(line, separator).iter().map(name));
            if names.len() > MOST_COLUMNS {
                return None;
            }
            let is_free = |name: &String| FREE_TEXT_COLUMNS.contains(&name.as_str());
            let free_text = names.iter().position(is_free).zip(names.iter().rposition(is_free));
            let place = |wanted: &str| names.iter().position(|name| name == wanted);
            // A trace may have been set up for its figures alone.
            let id_place = place(ID_COLUMN)
                .or_else(|| place("peak_rss").and(place("task_id").or(place("process")).or(place("name"))))?;
            Some(Self { separator, names, id_place, free_text })
        })
    }
}

pub struct TraceRow {
    /// The line on which it begins.
    pub line: u64,
    header: Rc<Header>,
    cells: Vec<String>,
    /// Its lines so far, while a quote is open.
    in_quotes: Option<String>,
    /// What its further lines take.
    bytes: usize,
}

impl TraceRow {
    fn new(text: &str, line: u64, header: Rc<Header>) -> Self {
        let opens_a_cell = text.split(char::from(header.separator)).any(|cell| cell.starts_with('"'));
        let in_quotes = (opens_a_cell && has_odd_quotes(text)).then(|| text.to_owned());
        Self { line, cells: cells(text, header.separator), header, in_quotes, bytes: 0 }
    }

    /// `None` if it is empty or `-`.
    pub fn cell(&self, name: &str) -> Option<&str> {
        let mut place = self.header.names.iter().position(|column| column == name)?;
        if self.header.free_text.is_some_and(|(_, last)| place > last) {
            place += self.cells.len().checked_sub(self.header.names.len())?;
        }
        Some(self.cells.get(place)?.trim()).filter(|cell| !["", "-"].contains(cell))
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.header.names.iter().any(|column| column == name)
    }

    /// What keeps some of its cells from being read.
    pub fn fault(&self) -> Option<String> {
        if self.in_quotes.is_some() {
            return Some("a quote is never closed, so the rest of the file is left out".into());
        }
        let (has, due) = (self.cells.len(), self.header.names.len());
        self.is_short().then(|| format!("it has {has} of the header's {due} columns"))
    }

    fn is_short(&self) -> bool {
        self.cells.len() < self.header.names.len()
    }

    /// Or the trace has no such column.
    fn has_status(&self) -> bool {
        let is_status = |cell: &str| STATUSES.iter().any(|status| cell.eq_ignore_ascii_case(status));
        !self.has_column("status") || self.cell("status").is_some_and(is_status)
    }

    fn goes_on_in(&self, text: &str) -> bool {
        let Header { separator, ref names, id_place, free_text } = *self.header;
        let next = || cells(text, separator);
        match free_text {
            // Separators in a script can make a row look whole, so look for the start of the next.
            Some((first, _)) if id_place < first => {
                let next = next();
                let is_id = |id: &str| {
                    id == "-" || id.starts_with("nf-") || id.trim_end_matches(".0").parse::<JobId>().is_ok()
                };
                let begins_a_row = next.len() > first && is_id(&next[id_place]);
                let may_be_whole = !self.is_short() && self.has_status();
                // A script's last line may be a comment, which looks like a prompt but has cells after it.
                let is_empty = is_filler(text) && next.iter().skip(1).all(String::is_empty);
                // With as many cells as the header, it is a row whose id is blank or invalid.
                let is_apart = may_be_whole && (is_empty || next.len() >= names.len());
                !(begins_a_row || is_apart)
            }
            Some(_) => self.is_short(),
            None => self.is_short() && self.cells.len() + next().len() <= names.len() + 1,
        }
    }

    /// Whether the line is part of this row. A line break becomes a space.
    fn take(&mut self, text: &str) -> bool {
        let bytes = self.bytes + text.split(char::from(self.header.separator)).map(weight).sum::<usize>();
        if let Some(mut whole) = self.in_quotes.take() {
            whole.extend([" ", text]);
            if has_odd_quotes(text) {
                *self = Self::new(&whole, self.line, self.header.clone());
            } else {
                self.in_quotes = Some(whole);
            }
        } else if self.goes_on_in(text) {
            let mut pieces = text.split(char::from(self.header.separator));
            if let Some((cell, rest)) = self.cells.last_mut().zip(pieces.next()) {
                cell.extend([" ", rest]);
            }
            self.cells.extend(pieces.map(str::to_owned));
        } else {
            return false;
        }
        self.bytes = bytes;
        true
    }
}

fn has_odd_quotes(text: &str) -> bool {
    text.matches('"').count() % 2 == 1
}

#[derive(Default)]
pub struct TraceRows {
    header: Option<Rc<Header>>,
    open: Option<TraceRow>,
}

impl TraceRows {
    /// Gives the row that ended before this line.
    pub fn read(&mut self, text: &str, line: u64) -> Option<TraceRow> {
        if let Some(header) = Header::parse(text) {
            self.header = Some(header.into());
            return self.open.take();
        }
        let header = self.header.clone()?;
        if self.open.as_mut().is_some_and(|row| row.take(text)) || is_filler(text) {
            return None;
        }
        self.open.replace(TraceRow::new(text, line, header))
    }

    /// Of the row that has not ended.
    pub fn bytes(&self) -> usize {
        self.open.as_ref().map_or(0, |row| row.bytes)
    }

    pub fn last(&mut self) -> Option<TraceRow> {
        self.open.take()
    }
}
