//! Numbered lines of bounded length.

use std::{
    io::{BufRead, Read},
    mem,
};

use anyhow::{Result, bail};

/// The most that one row or one job's JSON may take. Slurm's longest field is 64 KiB by default.
pub const MAX_RECORD_BYTES: usize = 4 << 20;
pub const RECORD_LIMIT: &str = "the limit of 4 MiB for one record";

#[derive(Clone, Debug, Default)]
pub struct Line {
    /// Without the line feed.
    pub text: String,
    pub number: u64,
}

pub struct Lines<'a> {
    reader: &'a mut dyn BufRead,
    number: u64,
}

impl<'a> Lines<'a> {
    pub fn new(reader: &'a mut dyn BufRead) -> Self {
        Self { reader, number: 0 }
    }

    /// Overwrites `line` with the next one. False at the end.
    pub fn next(&mut self, line: &mut Line) -> Result<bool> {
        let mut text = mem::take(&mut line.text);
        text.clear();
        if Read::take(&mut self.reader, MAX_RECORD_BYTES as u64 + 4).read_line(&mut text).or_else(
            |error| {
                // The limit may fall inside a character.
                if error.kind() == std::io::ErrorKind::InvalidData {
                    Ok(MAX_RECORD_BYTES)
                } else {
                    Err(error)
                }
            },
        )? == 0
        {
            return Ok(false);
        }
        self.number += 1;
        if text.len() > MAX_RECORD_BYTES || text.is_empty() {
            bail!("line {} is longer than {RECORD_LIMIT}", self.number);
        }
        if text.ends_with('\n') {
            text.pop();
        }
        *line = Line { text, number: self.number };
        Ok(true)
    }
}
