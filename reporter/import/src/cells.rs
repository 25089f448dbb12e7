//! Cleans and splits one line of a log or a small table.

use std::{borrow::Cow, sync::LazyLock};

use regex::{Captures, Regex};

/// The line without what a terminal or a web page adds: colours, NULs and no-break spaces.
pub fn plain(line: &str) -> Cow<'_, str> {
    static ADDED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\x1b(\[[0-9;?]*[A-Za-z]|\(B)|\x00|\u{a0}").expect("a valid pattern"));
    ADDED.replace_all(line, |added: &Captures| if &added[0] == "\u{a0}" { " " } else { "" })
}

/// As a spreadsheet would have quoted them.
pub fn cells(line: &str, separator: u8) -> Vec<String> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).trim(csv::Trim::All).buffer_capacity(line.len() + 1);
    let record = builder.from_reader(line.as_bytes()).into_deserialize().next();
    record.and_then(Result::ok).unwrap_or_default()
}
