//! Numbered lines of bounded length, with room to put one back. Text that gives nothing for too long is given up.

use std::{
    cell::Cell,
    io::{self, BufRead, Cursor},
    iter, mem,
    rc::Rc,
};

use anyhow::{Context, Result, bail, ensure};

/// The most that one row, or one job's or step's JSON, may take. Slurm cuts its longest fields at 1 MiB.
pub const MAX_RECORD_BYTES: usize = 4 << 20;
pub const RECORD_LIMIT: &str = "the limit of 4 MiB for one record";

/// How many lines in a row, and how many bytes, may give nothing.
const BARREN: Extent = Extent { lines: 1_000_000, bytes: 256 << 20 };
/// How many more for each find so far: a workflow's log tells how its jobs ended after it has named the last.
const BARREN_A_FIND: Extent = Extent { lines: 20, bytes: 4 << 10 };

#[derive(Clone, Copy, Default)]
struct Extent {
    lines: u64,
    bytes: u64,
}

/// Counts what a reader has found in its lines.
#[derive(Clone, Default)]
pub struct Finds(Rc<Cell<u64>>);

impl Finds {
    pub fn add(&self) {
        self.0.set(self.0.get() + 1);
    }
}

/// The lines of a command's output or a small file, without their endings. An error ends them.
pub fn each(mut reader: impl BufRead) -> impl Iterator<Item = Result<String>> {
    let (mut line_feeds, mut has_failed) = (0, false);
    iter::from_fn(move || {
        let (mut lines, mut line) = (Lines { line_feeds, ..Lines::new(&mut reader) }, Line::default());
        let is_there = if has_failed { Ok(false) } else { lines.next(&mut line) };
        (line_feeds, has_failed) = (lines.line_feeds, has_failed || is_there.is_err());
        line.text.truncate(line.text.strip_suffix('\r').unwrap_or(&line.text).len());
        is_there.map(|is_there| is_there.then_some(line.text)).transpose()
    })
}

/// Of text that was cut after some number of bytes, what stands before the character that was cut through.
pub fn whole_characters(text: &[u8]) -> &str {
    text.utf8_chunks().next().map_or("", |chunk| chunk.valid())
}

#[derive(Clone, Debug, Default)]
pub struct Line {
    /// Without the line feed.
    pub text: String,
    pub number: u64,
    /// False for a last line that has no line feed.
    pub is_ended: bool,
    /// Whether a reader took a carriage return off its end.
    pub had_return: bool,
}

pub struct Lines<'a> {
    /// Gives UTF-8.
    reader: &'a mut dyn BufRead,
    put_back: Cursor<Vec<u8>>,
    line_feeds: u64,
    finds: Finds,
    /// How many there were at the last one, and what has been read since.
    since_find: (u64, Extent),
}

impl<'a> Lines<'a> {
    pub fn new(reader: &'a mut dyn BufRead) -> Self {
        Self::counted_in(reader, Finds::default())
    }

    pub fn counted_in(reader: &'a mut dyn BufRead, finds: Finds) -> Self {
        Self { reader, put_back: Cursor::default(), line_feeds: 0, finds, since_find: Default::default() }
    }

    pub fn finds(&self) -> &Finds {
        &self.finds
    }

    /// The number of the line that is read next.
    pub fn number(&self) -> u64 {
        self.line_feeds + 1
    }

    /// Overwrites `line` with the next one. False at the end.
    pub fn next(&mut self, line: &mut Line) -> Result<bool> {
        self.next_up_to(None, line)
    }

    /// Like `next`, but of a line that is longer than `kept` bytes only those are given, however long it is.
    pub fn next_up_to(&mut self, kept: Option<usize>, line: &mut Line) -> Result<bool> {
        let mut bytes = mem::take(&mut line.text).into_bytes();
        bytes.clear();
        (line.number, line.is_ended, line.had_return) = (self.number(), false, false);
        while !line.is_ended {
            let upcoming = self.upcoming()?;
            if upcoming.is_empty() {
                break;
            }
            let end = memchr::memchr(b'\n', upcoming);
            let length = end.unwrap_or(upcoming.len());
            let taken = kept.map_or(length, |kept| length.min(kept - bytes.len()));
            if bytes.len() + taken > MAX_RECORD_BYTES {
                bail!("line {} is longer than {RECORD_LIMIT}", line.number);
            }
            bytes.extend_from_slice(&upcoming[..taken]);
            line.is_ended = end.is_some();
            self.consume(length + usize::from(line.is_ended));
            self.count_barren(Extent { lines: line.is_ended.into(), bytes: length as u64 }, line.number)?;
        }
        self.line_feeds += u64::from(line.is_ended);
        if Some(bytes.len()) == kept {
            bytes.truncate(whole_characters(&bytes).len());
        }
        line.text = String::from_utf8(bytes)?;
        // Files that `cat` has joined keep their byte-order marks.
        line.text.drain(..line.text.len() - line.text.trim_start_matches('\u{feff}').len());
        Ok(line.is_ended || !line.text.is_empty())
    }

    fn count_barren(&mut self, more: Extent, number: u64) -> Result<()> {
        let finds = self.finds.0.get();
        if self.since_find.0 != finds {
            self.since_find = (finds, Extent::default());
        }
        let Extent { lines, bytes } = &mut self.since_find.1;
        (*lines, *bytes) = (*lines + more.lines, *bytes + more.bytes);
        ensure!(
            *lines <= BARREN.lines + finds * BARREN_A_FIND.lines
                && *bytes <= BARREN.bytes + finds * BARREN_A_FIND.bytes,
            "gave up at line {number}, beyond the limit of a million lines or 256 MiB in a row with nothing to read"
        );
        Ok(())
    }

    pub fn next_byte(&mut self) -> io::Result<Option<u8>> {
        let byte = self.source().fill_buf()?.first().copied();
        self.consume(usize::from(byte.is_some()));
        self.line_feeds += u64::from(byte == Some(b'\n'));
        Ok(byte)
    }

    /// Makes the line that was read last come again.
    pub fn put_back(&mut self, line: &Line) {
        let mut bytes = line.text.clone().into_bytes();
        bytes.extend(line.had_return.then_some(b'\r'));
        bytes.extend(line.is_ended.then_some(b'\n'));
        self.put_back = Cursor::new(bytes);
        self.line_feeds = line.number - 1;
    }

    /// Some of what comes next, without reading it. Empty at the end.
    pub fn upcoming(&mut self) -> Result<&[u8]> {
        let number = self.number();
        self.source().fill_buf().with_context(|| format!("cannot read line {number}"))
    }

    fn consume(&mut self, length: usize) {
        self.source().consume(length);
    }

    fn source(&mut self) -> &mut dyn BufRead {
        if self.put_back.position() < self.put_back.get_ref().len() as u64 {
            &mut self.put_back
        } else {
            self.reader
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_cut_between_characters() {
        let (mut text, mut line) = ("aé€b\n".as_bytes(), Line::default());
        Lines::new(&mut text).next_up_to(Some(5), &mut line).unwrap();
        assert_eq!(line.text, "aé");
    }
}
