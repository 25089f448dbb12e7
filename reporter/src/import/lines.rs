//! Numbered lines of bounded length, with room to put one back.

use std::{
    io::{self, BufRead, Cursor},
    mem,
};

use anyhow::{Context, Result, bail};

/// The most that one row, or one job's or step's JSON, may take. Slurm cuts its longest fields at 1 MiB.
pub const MAX_RECORD_BYTES: usize = 4 << 20;
pub const RECORD_LIMIT: &str = "the limit of 4 MiB for one record";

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
}

impl<'a> Lines<'a> {
    pub fn new(reader: &'a mut dyn BufRead) -> Self {
        Self { reader, put_back: Cursor::default(), line_feeds: 0 }
    }

    /// The number of the line that is read next.
    pub fn number(&self) -> u64 {
        self.line_feeds + 1
    }

    /// Overwrites `line` with the next one. False at the end.
    pub fn next(&mut self, line: &mut Line) -> Result<bool> {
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
            if bytes.len() + length > MAX_RECORD_BYTES {
                bail!("line {} is longer than {RECORD_LIMIT}", line.number);
            }
            bytes.extend_from_slice(&upcoming[..length]);
            line.is_ended = end.is_some();
            self.consume(length + usize::from(line.is_ended));
        }
        self.line_feeds += u64::from(line.is_ended);
        line.text = String::from_utf8(bytes)?;
        Ok(line.is_ended || !line.text.is_empty())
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
