//! Reads `sacct -p` and `sacct -P`, as sacct wrote them or as a spreadsheet or pandas saved them again.
//!
//! Nearly every line is one row with one delimiter between its values. The rest of this module is for
//! the others: sacct escapes nothing, so a name or a comment may hold delimiters and line feeds.

mod align;
mod decimal_ids;
mod divide;
mod quotes;

use std::ops::Range;

use anyhow::{Result, bail};
use sledger_record::JobId;
use sledger_site::lines::{Line, Lines, MAX_RECORD_BYTES, RECORD_LIMIT, whole_characters};

pub use self::quotes::QuotedRow;
use self::{
    align::{Alignment, Rules},
    divide::{Fields, split},
};
use super::{
    Options, boundary,
    header::{self, Header, Layout},
    sacct::{Assembler, BadValue, Entry, SacctRow, Shape},
    sink::Sink,
};

pub fn read(lines: &mut Lines, layout: Layout, options: &Options, sink: &mut Sink) -> Result<()> {
    let rules = Rules { shapes: layout.columns.shapes(), splits_lists: layout.delimiter == "," };
    let (layout, assembler) = (&layout, Assembler::default());
    let has_decimal_ids = decimal_ids::are_in(whole_characters(lines.upcoming()?), layout);
    let mut reader = Reader {
        has_decimal_ids,
        lines,
        layout,
        rules,
        options,
        sink,
        assembler,
        held: None,
        job_above: None,
    };
    let result = reader.read_rows();
    reader.release()?;
    reader.assembler.flush(reader.sink).and(result)
}

struct Reader<'r, 'l, 's> {
    lines: &'r mut Lines<'l>,
    layout: &'r Layout,
    rules: Rules<'r>,
    options: &'r Options,
    sink: &'r mut Sink<'s>,
    assembler: Assembler,
    held: Option<Held>,
    job_above: Option<JobId>,
    has_decimal_ids: bool,
}

/// A row that ends in free text, which the next lines may continue.
struct Held {
    entry: Entry,
    line: u64,
    more: String,
    /// They belong to the text only if more of it follows.
    empty_lines: usize,
}

impl Reader<'_, '_, '_> {
    fn read_rows(&mut self) -> Result<()> {
        let (mut line, mut pieces) = (Line::default(), Fields::new());
        while self.next_line(&mut line)? {
            self.unwrap_cells(&mut line.text);
            split(&line.text, 0, self.layout, &mut pieces);
            if self.layout.quoted && line.text.contains('"') && self.take_quoted(&line, pieces.len())? {
                continue;
            }
            if pieces.len() == self.rules.shapes.len()
                && let Ok(entry) = self.entry(&line.text, &pieces)
            {
                self.accept(entry, &line, &line.text[pieces[pieces.len() - 1].clone()])?;
            } else if boundary::starts_another(&line, self.lines, self.options)? {
                self.lines.put_back(&line);
                break;
            } else {
                self.take_odd_line(&mut line, &mut pieces)?;
            }
        }
        Ok(())
    }

    fn next_line(&mut self, line: &mut Line) -> Result<bool> {
        let is_there = self.lines.next(line)?;
        if self.layout.crlf && line.text.ends_with('\r') {
            line.text.pop();
            line.had_return = true;
        }
        Ok(is_there)
    }

    /// A spreadsheet that does not know the delimiter saves each row as one cell, or a few.
    fn unwrap_cells(&self, text: &mut String) {
        if let Some(filler) = self.layout.filler {
            text.truncate(text.trim_end_matches(filler).len());
        }
        if !self.layout.quoted
            && let Some(row) = quotes::without_quotes(text, &self.layout.delimiter)
        {
            *text = row;
        }
    }

    fn entry(&self, text: &str, fields: &[Range<usize>]) -> Result<Entry, BadValue> {
        SacctRow::new(&self.layout.columns, text, fields, &self.options.zone)
            .below(self.job_above.as_ref())
            .with_decimal_id(self.has_decimal_ids)
            .entry()
    }

    fn take(&mut self, line: &Line, text: &str, fields: &[Range<usize>]) -> Result<()> {
        match self.entry(text, fields) {
            Ok(entry) => self.accept(entry, line, &text[fields[fields.len() - 1].clone()]),
            Err(cause) => self.skip(line.number, cause),
        }
    }

    fn skip(&mut self, number: u64, cause: impl std::fmt::Display) -> Result<()> {
        self.sink.skip(number, cause);
        self.release()
    }

    fn accept(&mut self, mut entry: Entry, line: &Line, last_value: &str) -> Result<()> {
        self.release()?;
        if let Entry::Job(job, is_plain) = &entry {
            self.job_above = is_plain.then(|| job.id.clone());
        } else if self.has_decimal_ids {
            self.sink.doubt(
                line.number,
                "ids were saved as decimals, so this row was taken for a step of the job above",
            );
        }
        if self.layout.delimiter == "|" && !self.layout.quoted {
            entry.change_texts(|text| quotes::without_quotes(text, "|"));
        }
        let last = self.rules.shapes[self.rules.shapes.len() - 1];
        if !line.is_ended && !last_value.is_empty() && matches!(last, Shape::Figure | Shape::Tres) {
            self.sink
                .doubt(line.number, "the file ends without a line feed, so its last value may be cut short");
        }
        if matches!(last, Shape::Text | Shape::Command) && !["", "batch", "extern"].contains(&last_value) {
            self.held = Some(Held { entry, line: line.number, more: String::new(), empty_lines: 0 });
            return Ok(());
        }
        self.assembler.push(entry, line.number, self.sink)
    }

    /// The held row is complete.
    fn release(&mut self) -> Result<()> {
        let Some(Held { mut entry, line, more, .. }) = self.held.take() else { return Ok(()) };
        let last = self.rules.shapes.len() - 1;
        if !more.is_empty()
            && let Some(text) = entry.text_in(&self.layout.columns, last)
        {
            let whole = format!("{}{more}", text.as_deref().unwrap_or_default());
            *text = Some(quotes::without_quotes(&whole, &self.layout.delimiter).unwrap_or(whole).into());
            let name = self.layout.columns.name(last);
            self.sink.doubt(
                line + 1,
                &format!("the line is not a row, so it was taken for more of the {name} above it"),
            );
        }
        self.assembler.push(entry, line, self.sink)
    }

    /// False if the line is not quoted as CSV is.
    fn take_quoted(&mut self, line: &Line, pieces: usize) -> Result<bool> {
        let (mut row, mut next) = (QuotedRow::default(), Line::default());
        let columns = self.rules.shapes.len();
        let mut is_sound = row.add_line(&line.text, self.layout).is_some();
        let is_whole = !row.is_open() && row.fields.len() == columns;
        if !is_sound || !(is_whole || row.is_open()) || header::is_empty_row(&line.text) {
            return Ok(false);
        }
        if is_whole {
            match self.entry(&row.text, &row.fields) {
                Ok(entry) => self.accept(entry, line, "")?,
                Err(_) if boundary::starts_another(line, self.lines, self.options)? => return Ok(false),
                Err(cause) => self.skip(line.number, cause)?,
            }
            return Ok(true);
        }
        // A lone quote in a row that is otherwise complete is sacct's.
        if row.is_open() && pieces == columns && row.fields.len() < columns && self.stands_alone(&line.text) {
            return Ok(false);
        }
        while is_sound && row.is_open() && self.next_line(&mut next)? {
            check_length(row.text.len() + next.text.len(), line.number)?;
            if !next.text.contains('"') && self.stands_alone(&next.text) {
                self.lines.put_back(&next);
                break;
            }
            is_sound = row.add_line(&next.text, self.layout).is_some();
        }
        if is_sound && !row.is_open() && row.fields.len() == columns {
            self.take(line, &row.text, &row.fields)?;
        } else {
            self.skip(line.number, "a value's opening quote has no closing one that fits the columns")?;
        }
        Ok(true)
    }

    fn aligned(&self, text: &str, pieces: &Fields) -> Alignment {
        let mut alignment = Alignment::default();
        alignment.add_line(text, pieces.iter().cloned(), &self.rules);
        alignment
    }

    /// Whether the line is a whole row, or has a row's id and state in their places.
    fn stands_alone(&self, text: &str) -> bool {
        let mut pieces = Fields::new();
        split(text, 0, self.layout, &mut pieces);
        let shapes = self.rules.shapes;
        let fitting =
            shapes.iter().zip(&pieces).take_while(|(shape, piece)| shape.admits(&text[(*piece).clone()]));
        let in_place = &shapes[..fitting.count()];
        (in_place.contains(&Shape::Id) && in_place.contains(&Shape::State))
            || (pieces.len() >= shapes.len() && self.aligned(text, &pieces).is_complete(&self.rules))
    }

    /// Takes a line that is no plain row: part of one, one with stray delimiters, a bad one, or none at all.
    fn take_odd_line(&mut self, line: &mut Line, pieces: &mut Fields) -> Result<()> {
        let mut alignment = self.aligned(&line.text, pieces);
        if !alignment.is_complete(&self.rules) {
            if header::is_filler(&line.text) {
                self.held.iter_mut().for_each(|held| held.empty_lines += usize::from(line.text.is_empty()));
                return Ok(());
            }
            if let Some(message) = line.text.strip_prefix("sacct: ") {
                return self.skip(line.number, format_args!("sacct said: {message:.200}"));
            }
            let is_row = self.resembles_row(&line.text, pieces, &alignment);
            if let Some(held) = self.held.as_mut().filter(|_| !is_row) {
                held.more.extend(std::iter::repeat_n("\n", held.empty_lines + 1).chain([line.text.as_str()]));
                held.empty_lines = 0;
                return check_length(held.more.len(), held.line);
            }
        }
        let values = pieces.len();
        let first_line = pieces.clone();
        let joined = self.join_lines(line, &mut alignment, pieces)?;
        if alignment.is_complete(&self.rules) {
            let (fields, doubtful) = divide::choose(&alignment, &line.text, self.layout, &self.rules);
            if !doubtful.is_empty() {
                let names = doubtful.join(", ");
                self.sink.doubt(
                    line.number,
                    &format!("a value holds the delimiter, so these are ambiguous: {names}"),
                );
            }
            if joined > 0 && values == 1 {
                let name = self.layout.columns.name(0);
                self.sink.doubt(
                    line.number,
                    &format!("the line is not a row, so it was taken for the start of the {name} below it"),
                );
            }
            return self.take(line, &line.text, &fields);
        }
        if joined > 0 {
            let cause = format!("neither the line alone nor with the {joined} after it fits the columns");
            return self.skip(line.number, cause);
        }
        self.take_misfit(line, first_line)
    }

    /// Whether a line after a held row is a row of its own, if a broken one, rather than more of the held text.
    fn resembles_row(&self, text: &str, pieces: &Fields, alignment: &Alignment) -> bool {
        let shapes = self.rules.shapes;
        let is_telling = |(shape, piece): (&Shape, &Range<usize>)| {
            matches!(shape, Shape::Id | Shape::State) && shape.admits(&text[piece.clone()])
        };
        pieces.len() > 1
            && (pieces.len() >= shapes.len()
                || shapes.iter().zip(pieces).any(is_telling)
                || (!shapes[0].is_free() && alignment.may_go_on(&self.rules)))
    }

    /// Adds the next lines to a row that breaks off in free text. Says how many had something in them.
    fn join_lines(&mut self, row: &mut Line, alignment: &mut Alignment, pieces: &mut Fields) -> Result<u64> {
        let (mut next, mut joined) = (Line::default(), 0);
        while !alignment.is_complete(&self.rules)
            && alignment.may_go_on(&self.rules)
            && self.next_line(&mut next)?
        {
            // A row that was cut short must not swallow the next one.
            let is_header = next.text.contains(&self.layout.delimiter)
                && Header::recognise(&next.text, Some(&self.layout.delimiter))
                    .is_some_and(|header| header.is_whole());
            if is_header || (alignment.pieces() > 1 && self.stands_alone(&next.text)) {
                self.lines.put_back(&next);
                break;
            }
            check_length(row.text.len() + next.text.len(), row.number)?;
            let from = row.text.len() + 1;
            row.text.extend(["\n", &next.text]);
            split(&row.text, from, self.layout, pieces);
            alignment.add_line(&row.text, pieces.iter().cloned(), &self.rules);
            joined += u64::from(!header::is_filler(&next.text));
        }
        Ok(joined)
    }

    /// Says why a row does not fit, unless all that it lacks is a last column that `--columns` named.
    fn take_misfit(&mut self, line: &Line, mut pieces: Fields) -> Result<()> {
        let (values, shapes) = (pieces.len(), self.rules.shapes);
        let lacks_a_word = values + 1 == shapes.len() && matches!(shapes[values], Shape::Word | Shape::List);
        if lacks_a_word && !self.layout.has_header && line.is_ended {
            let name = self.layout.columns.name(values);
            self.sink.doubt(line.number, &format!("the row lacks the last column, {name}"));
            pieces.push(0..0);
        }
        if pieces.len() == shapes.len() {
            return self.take(line, &line.text, &pieces);
        }
        let due = shapes.iter().filter(|shape| **shape != Shape::Empty).count();
        let values = values - usize::from(due < shapes.len() && pieces.last().is_some_and(Range::is_empty));
        self.skip(
            line.number,
            format_args!("the row has {values} value(s), which do not fit the {due} columns"),
        )
    }
}

fn check_length(bytes: usize, first_line: u64) -> Result<()> {
    if bytes > MAX_RECORD_BYTES {
        bail!("the row at line {first_line} is longer than {RECORD_LIMIT}");
    }
    Ok(())
}
