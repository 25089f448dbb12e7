//! Finds a dump's header among prompts and titles, and learns from it how the rows are laid out.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use regex::Regex;

use super::{
    Options,
    sacct::{Columns, Shape},
};

/// What spreadsheets separate cells with.
const CELL_SEPARATORS: [char; 3] = [',', ';', '\t'];
/// sacct takes `--delimiter='\t'` letter for letter.
const TYPED_TAB: &str = "\\t";
const MAX_HEADER_BYTES: usize = 16 << 10;

pub struct Layout {
    pub columns: Columns,
    pub delimiter: String,
    /// Whether values may be in quotes as in CSV. sacct itself quotes nothing.
    pub quoted: bool,
    /// Whether values have spaces around them that are not their own.
    pub padded: bool,
    pub crlf: bool,
    /// What a spreadsheet that took each row for a few cells has filled the rows up with.
    pub filler: Option<char>,
    /// False if the columns are only the user's word.
    pub has_header: bool,
}

pub struct Header<'a> {
    line: &'a str,
    delimiter: &'a str,
    names: Vec<&'a str>,
}

impl<'a> Header<'a> {
    pub fn recognise(line: &'a str, delimiter: Option<&'a str>) -> Option<Self> {
        if line.len() > MAX_HEADER_BYTES || line.contains("sacct") {
            return None;
        }
        let text = line.trim_end_matches('\r');
        let delimiter =
            delimiter.map(|given| as_written(given, text)).or_else(|| delimiter_in(text)).unwrap_or("|");
        let text = text.trim_end_matches(|last| CELL_SEPARATORS.contains(&last) && !delimiter.contains(last));
        let mut names: Vec<&str> = text.split(delimiter).map(|name| name.trim().trim_matches('"')).collect();
        if delimiter == " " {
            names.retain(|name| !name.is_empty());
        }
        let known = names.iter().filter(|name| Columns::shape_of(name).is_some()).count();
        let header = Self { line, delimiter, names };
        let has_values =
            header.names.iter().any(|name| name.starts_with(|first: char| first.is_ascii_digit()));
        let is_prose = delimiter == " " && known * 2 < header.names.len();
        (!has_values && !is_prose && (known > 1 || header.has_id())).then_some(header)
    }

    pub fn names(&self) -> &[&'a str] {
        &self.names
    }

    fn has_id(&self) -> bool {
        self.names.iter().any(|name| Columns::shape_of(name) == Some(Shape::Id))
    }

    /// Whether this is a header beyond doubt, and not a line of some job's comment.
    pub fn is_whole(&self) -> bool {
        self.has_id() && self.names.len() > 1
    }

    pub fn may_head_a_table(&self) -> bool {
        self.delimiter == " " || self.names.len() == 1
    }

    pub fn layout(&self) -> Result<Layout> {
        let text = self.line.trim_end_matches('\r');
        Ok(Layout {
            columns: Columns::new(self.names.iter().copied())?,
            delimiter: self.delimiter.to_owned(),
            quoted: is_spreadsheets(self.delimiter) || text.contains('"'),
            padded: self.delimiter != " "
                && text.split(self.delimiter).any(|name| name != name.trim_matches(' ')),
            crlf: self.line.ends_with('\r'),
            filler: text
                .chars()
                .last()
                .filter(|last| CELL_SEPARATORS.contains(last) && !self.delimiter.contains(*last)),
            has_header: true,
        })
    }
}

fn is_spreadsheets(delimiter: &str) -> bool {
    delimiter.strip_prefix(CELL_SEPARATORS) == Some("")
}

/// `--delimiter '\t'` means a tab, unless the text has only sacct's backslash and `t`.
fn as_written<'a>(given: &'a str, text: &str) -> &'a str {
    if given == "\t" && !text.contains(given) && text.contains(TYPED_TAB) { TYPED_TAB } else { given }
}

/// The shortest thing that stands between two names and next to one that we know.
fn delimiter_in(header: &str) -> Option<&str> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new("[A-Za-z0-9]+").expect("a valid pattern"));
    if header.contains(TYPED_TAB) && header.split(TYPED_TAB).any(|name| Columns::shape_of(name).is_some()) {
        return Some(TYPED_TAB);
    }
    let names: Vec<_> = NAME.find_iter(header).collect();
    let between = names
        .windows(2)
        .filter(|pair| pair.iter().any(|name| Columns::shape_of(name.as_str()).is_some()))
        .map(|pair| header[pair[0].end()..pair[1].start()].trim_matches([' ', '"']));
    let shortest = between.min_by_key(|text| (text.is_empty(), text.len()))?;
    Some(if shortest.is_empty() { " " } else { shortest })
}

/// The layout of a dump without a header, from the options and from its first rows.
pub fn given_layout(options: &Options, beginning: &str) -> Result<Layout> {
    let rows: Vec<&str> = beginning.lines().filter(|row| !row.is_empty()).take(50).collect();
    let most = |holds: &dyn Fn(&str) -> bool| rows.iter().filter(|row| holds(row)).count() * 2 > rows.len();
    let divides = |delimiter: &str| most(&|row| row.split(delimiter).count() >= options.columns.len());
    let found = ["|", "\t", TYPED_TAB, ";", ","].into_iter().find(|delimiter| divides(delimiter));
    let delimiter =
        options.delimiter.as_deref().map(|given| as_written(given, beginning)).or(found).unwrap_or("|");
    let ends_rows =
        most(&|row| row.ends_with(delimiter) && row.split(delimiter).count() > options.columns.len());
    let names = options.columns.iter().map(String::as_str).chain(ends_rows.then_some(""));
    Ok(Layout {
        columns: Columns::new(names).context("--columns")?,
        delimiter: delimiter.to_owned(),
        quoted: is_spreadsheets(delimiter),
        padded: false,
        crlf: beginning.split('\n').next().is_some_and(|first| first.ends_with('\r')),
        filler: None,
        has_header: false,
    })
}

/// Whether a line is empty, a row of empty cells, a comment, a shell's prompt, Markdown's fence or Excel's `sep=`.
pub fn is_filler(line: &str) -> bool {
    static PROMPT: LazyLock<Regex> = LazyLock::new(|| {
        let place = r"\[[^\]]*\]|\S+@\S+( \S+)?|\S*sh-[0-9.]+|\S*[~/]\S*";
        Regex::new(&format!(r"^(\(\S+\) )?({place})? ?[$#%>❯](\s|$)|^sacct -|^sep=.\s*$"))
            .expect("a valid pattern")
    });
    is_empty_row(line) || is_fence(line) || PROMPT.is_match(line)
}

fn is_fence(line: &str) -> bool {
    let language = ["```", "~~~"].iter().find_map(|fence| line.trim_ascii().strip_prefix(fence));
    language.is_some_and(|name| {
        name.trim_start_matches(['`', '~']).chars().all(|letter| letter.is_ascii_alphabetic())
    })
}

pub fn is_empty_row(line: &str) -> bool {
    line.chars().all(|letter| letter.is_whitespace() || ",;|\"".contains(letter))
}
