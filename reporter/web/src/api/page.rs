//! Keeps some of the rows of a JSON array as it is written, so that no report has to know of pages.

use std::io::{self, Write};

/// A page ends with the row that takes it past this.
const MOST_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Page {
    /// The number of the first row to keep, and of the first after those.
    start: u64,
    end: u64,
    /// How many have begun.
    rows: u64,
    kept: Vec<u8>,
    depth: u32,
    is_in_text: bool,
    is_escaped: bool,
}

impl Page {
    pub fn new(offset: u64, size: u64) -> Self {
        Self { start: offset, end: offset.saturating_add(size), ..Self::default() }
    }

    /// `None` if no row follows.
    pub fn next_offset(&self) -> Option<u64> {
        (self.rows > self.end).then_some(self.end)
    }

    /// With commas between them, and no brackets.
    pub fn into_rows(self) -> Vec<u8> {
        self.kept
    }

    fn is_keeping(&self) -> bool {
        self.start < self.rows && self.rows <= self.end
    }

    fn begin_row(&mut self) {
        if self.kept.len() >= MOST_BYTES {
            self.end = self.end.min(self.rows);
        }
        self.rows += 1;
        if self.is_keeping() {
            self.kept.extend_from_slice(if self.kept.is_empty() { b"\n" } else { b",\n" });
        }
    }
}

impl Write for Page {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for &byte in bytes {
            let was_in_row = self.depth > 1;
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' => self.is_escaped = true,
                b'"' => self.is_in_text = !self.is_in_text,
                _ if self.is_in_text => {}
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if !was_in_row && self.depth > 1 {
                self.begin_row();
            }
            if (was_in_row || self.depth > 1) && self.is_keeping() {
                self.kept.push(byte);
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn page_of(rows: &[Value], offset: u64, size: u64) -> (Vec<Value>, Option<u64>) {
        let mut page = Page::new(offset, size);
        serde_json::to_writer(&mut page, rows).unwrap();
        let next = page.next_offset();
        (serde_json::from_slice(&[&b"["[..], &page.into_rows(), b"]"].concat()).unwrap(), next)
    }

    #[test]
    fn every_page_is_its_slice_whatever_the_texts_hold() {
        let signs = ["", "\\", "\"", "{", "}", "[", "]", ",", "é"];
        let texts = signs.iter().flat_map(|first| signs.map(|second| format!("{first}{second}")));
        let rows = Vec::from_iter(texts.map(|text| json!({"name": text, "steps": [{"name": text}, {}]})));
        for (offset, size) in (0..rows.len() + 2).flat_map(|offset| [1, 7, 81].map(|size| (offset, size))) {
            let slice = Vec::from_iter(rows.iter().skip(offset).take(size).cloned());
            let next = Some(offset + size).filter(|next| *next < rows.len()).map(|next| next as u64);
            assert_eq!(page_of(&rows, offset as u64, size as u64), (slice, next));
        }
    }

    #[test]
    fn a_page_of_large_rows_ends_early() {
        let (rows, next) = page_of(&vec![json!({"name": "x".repeat(MOST_BYTES / 2)}); 3], 0, 10);
        assert_eq!((rows.len(), next), (2, Some(2)));
    }
}
