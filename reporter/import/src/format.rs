//! Recognises a file's format by its content, and hands it to that format's reader.

use std::io::Read;

use anyhow::{Context, Result, bail};
use sledger_record::{JobId, Record};
use sledger_site::{
    input,
    lines::{Line, Lines, whole_characters},
};

use super::{
    Options,
    boundary::{holds_several_lines, starts_jobcomp},
    darshan, delimited,
    header::{self, Header},
    jobcomp, json,
    sacct::advice,
    sink::{Item, Sink},
    swf, table,
};

/// Lines of something else after which a file is taken to be no dump.
const MAX_PREAMBLE_LINES: usize = 100;

/// Binary formats are told by their first bytes, here. Everything else is text.
pub fn read(bytes: Box<dyn Read>, options: &Options, sink: &mut Sink) -> Result<()> {
    let (magic, bytes) = input::peek(bytes, darshan::TELLING_BYTES)?;
    match magic.as_slice() {
        _ if darshan::is_log(&magic) => read_darshan(bytes, sink),
        _ if magic.starts_with(b"SQLite format 3\0") => {
            bail!("it is a database: name the folder of a store, with its ledger.db")
        }
        [b'P', b'K', 3, 4, ..] => bail!("it is a zip file or a workbook: unpack it, or save it as CSV"),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            bail!("it is compressed with xz: use `xzcat FILE | sledger import -`")
        }
        _ => read_text(&mut Lines::counted_in(&mut input::lines(bytes)?, sink.finds()), options, sink),
    }
}

fn read_darshan(bytes: impl Read, sink: &mut Sink) -> Result<()> {
    let profiles =
        darshan::read(bytes)?.profiles().context("the Darshan log names no Slurm job, user and start")?;
    match profiles.first().map(|profile| JobId::plain(profile.job)) {
        Some(job) => sink.put_item(Item::Run(job, profiles.into_iter().map(Record::Io).collect()))?,
        None => sink.doubt(1, "the Darshan log holds no POSIX, MPI-IO or STDIO data"),
    }
    Ok(())
}

/// Text may be several dumps, of any formats, end to end. Each reader stops where another dump starts.
pub fn read_text(lines: &mut Lines, options: &Options, sink: &mut Sink) -> Result<()> {
    let (mut line, mut found) = (Line::default(), false);
    let mut passed_over: Vec<(u64, bool)> = Vec::new();
    sink.begin_dump()?;
    loop {
        // JSON may be one line of any length.
        if json::starts(lines.upcoming()?) {
            json::read(lines, sink)?;
        } else if !lines.next(&mut line)? {
            break;
        } else if holds_several_lines(&line.text) {
            bail!(
                "some lines end with a bare carriage return: use `tr '\\r' '\\n' <FILE | sledger import -`"
            );
        } else if starts_jobcomp(&line.text) {
            lines.put_back(&line);
            jobcomp::read(lines, options, sink)?;
        } else if options.columns.is_empty() && swf::starts(&line.text) {
            lines.put_back(&line);
            swf::read_records(lines, &options.zone, sink)?;
        } else if let Some(header) = Header::recognise(&line.text, options.delimiter.as_deref()) {
            match table::rule_under(&header, lines)? {
                Some(rule) => table::read(lines, &line.text, &rule, options, sink)?,
                None if jobcomp::table::is_header(&header) => {
                    jobcomp::table::read(lines, &header, options, sink)?
                }
                None => delimited::read(lines, header.layout()?, options, sink)?,
            }
        } else if header::is_filler(&line.text) {
            continue;
        } else if options.delimiter.is_none() && table::resembles_row(&line.text) && !found {
            bail!("it is sacct's table without its header: leave out -n, or add -P. {}", advice());
        } else if !options.columns.is_empty() {
            let beginning = format!("{}\n{}", line.text, whole_characters(lines.upcoming()?));
            let layout = header::given_layout(options, &beginning)?;
            lines.put_back(&line);
            delimited::read(lines, layout, options, sink)?;
        } else {
            passed_over.push((line.number, resembles_row(&line.text)));
            if passed_over.len() > MAX_PREAMBLE_LINES {
                return Err(no_dump(&passed_over));
            }
            continue;
        }
        found = true;
        report(&mut passed_over, sink);
        sink.begin_dump()?;
    }
    if !found && options.columns.is_empty() {
        return Err(no_dump(&passed_over));
    }
    report(&mut passed_over, sink);
    Ok(())
}

/// A spreadsheet fills up a title's row with empty cells.
fn resembles_row(line: &str) -> bool {
    let only_cell = line.trim_end_matches(['|', '\r']);
    let is_title = !only_cell.contains('|') && !only_cell.starts_with(|first: char| first.is_ascii_digit());
    line.matches('|').count() > 1 && !is_title
}

fn report(passed_over: &mut Vec<(u64, bool)>, sink: &mut Sink) {
    for (number, is_row) in passed_over.drain(..) {
        if is_row {
            sink.skip(number, "the row has no header above it; name its columns with --columns");
        } else {
            sink.doubt(number, "passed over a line that is not part of a dump");
        }
    }
}

fn no_dump(passed_over: &[(u64, bool)]) -> anyhow::Error {
    let what = match passed_over {
        [] => "it is empty",
        _ if passed_over.iter().any(|(_, is_row)| *is_row) => {
            "it has no header with a JobID column. If it is from `sacct -n`, name its columns with --columns"
        }
        _ => "it is neither output of sacct nor a jobcomp/filetxt log",
    };
    anyhow::anyhow!("{what}. {}", advice())
}
