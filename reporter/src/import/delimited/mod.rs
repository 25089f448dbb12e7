//! Reads `sacct -p` and `sacct -P`.

mod align;

use std::ops::Range;

use anyhow::{Result, bail};

use self::align::{Alignment, Rules};
use super::{
    Options,
    lines::{Line, Lines},
    sacct::{Assembler, Columns, Entry, Row, advice},
    sink::Sink,
};

fn split(text: &str, from: usize, delimiter: &str, pieces: &mut Vec<Range<usize>>) {
    pieces.clear();
    let mut start = from;
    for (at, _) in text[from..].match_indices(delimiter) {
        pieces.push(start..from + at);
        start = from + at + delimiter.len();
    }
    pieces.push(start..text.len());
}

pub fn read(lines: &mut Lines, options: &Options, sink: &mut Sink) -> Result<()> {
    let mut line = Line::default();
    let mut delimiter = options.delimiter.clone().unwrap_or_else(|| "|".into());
    let columns = if options.columns.is_empty() {
        if !lines.next(&mut line)? {
            bail!("it is empty. {}", advice());
        }
        if let Some(found) = line.text.split(char::is_alphanumeric).find(|between| !between.is_empty()) {
            delimiter = found.to_owned();
        }
        Columns::new(line.text.split(&delimiter))?
    } else {
        Columns::new(options.columns.iter().map(String::as_str))?
    };
    let rules = Rules { shapes: columns.shapes(), splits_lists: delimiter == "," };
    let (mut assembler, mut pieces) = (Assembler::default(), Vec::new());
    let (mut text, mut alignment) = (String::new(), Alignment::default());
    while lines.next(&mut line)? {
        if text.is_empty() {
            split(&line.text, 0, &delimiter, &mut pieces);
            if pieces.len() == rules.shapes.len()
                && let Ok(entry) = Row::new(&columns, &line.text, &pieces, &options.zone).entry()
            {
                assembler.push(entry, line.number, sink)?;
                continue;
            }
        } else {
            text.push('\n');
        }
        let from = text.len();
        text.push_str(&line.text);
        split(&text, from, &delimiter, &mut pieces);
        alignment.add_line(&text, pieces.iter().cloned(), &rules);
        if alignment.is_complete(&rules) {
            let fields = alignment.fields(&text, &rules, true);
            if fields != alignment.fields(&text, &rules, false) {
                sink.doubt(line.number, "a value holds the delimiter, and it is not certain which");
            }
            let entry: Result<Entry, _> = Row::new(&columns, &text, &fields, &options.zone).entry();
            match entry {
                Ok(entry) => assembler.push(entry, line.number, sink)?,
                Err(cause) => sink.skip(line.number, cause),
            }
        } else if alignment.may_go_on(&rules) {
            continue;
        } else if !text.is_empty() {
            let name = columns.name((alignment.pieces() - 1).min(rules.shapes.len() - 1));
            sink.skip(line.number, format_args!("the row does not fit the columns, from {name} on"));
        }
        (text, alignment) = Default::default();
    }
    assembler.flush(sink)
}
