//! Reads sacct's default table, whose columns have fixed widths and cut longer values off with a `+`.

use std::ops::Range;

use anyhow::Result;
use sledger_record::{JobId, State, StepId, Witness};
use sledger_site::lines::{Line, Lines};

use super::{
    Options, boundary,
    header::{self, Header},
    sacct::{Assembler, Column, Columns, SacctRow, Shape, value},
    sink::Sink,
};

const CUT: &str = "sacct cut values short to fit its table, and array tasks whose index was cut may be counted \
as one; `sacct -P` prints them whole";

/// Whether the line is a job's id and further cells, one of them a state, with only padding between them.
pub fn resembles_row(line: &str) -> bool {
    let is_state = |word: &str| {
        State::names()
            .any(|(_, name)| name == word || word.strip_suffix('+').is_some_and(|cut| name.starts_with(cut)))
    };
    let mut words = line.split(' ').filter(|word| !word.is_empty()).map(str::trim_ascii_end);
    let has_id = words.next().is_some_and(|id| value::id(id.trim_end_matches('+')).is_some());
    has_id
        && line.contains("  ")
        && !line.contains(['|', '\t'])
        && (line.trim_end_matches('\r').ends_with(' ') || words.any(is_state))
}

/// The line of dashes under a table's header, if that is what comes next.
pub fn rule_under(header: &Header, lines: &mut Lines) -> Result<Option<String>> {
    let mut line = Line::default();
    if !header.may_head_a_table() || !lines.next(&mut line)? {
        return Ok(None);
    }
    if line.text.contains('-') && line.text.chars().all(|letter| "- \r".contains(letter)) {
        return Ok(Some(line.text.trim_end_matches('\r').to_owned()));
    }
    lines.put_back(&line);
    Ok(None)
}

pub fn read(lines: &mut Lines, header: &str, rule: &str, options: &Options, sink: &mut Sink) -> Result<()> {
    let widths: Vec<usize> = rule.split_whitespace().map(str::len).collect();
    let columns = Columns::new(header.split_whitespace())?;
    anyhow::ensure!(
        columns.shapes().len() == widths.len(),
        "the table's header does not fit the dashes under it"
    );
    // Unless an editor has trimmed the rows, a short one has a line feed in a value.
    let full_length = if rule.ends_with(' ') { rule.trim_end().len() } else { 0 };
    let indent = rule.len() - rule.trim_start().len();
    let mut table = FixedWidthReader { columns, widths, above: None, options };
    let (mut assembler, mut line, mut next) = (Assembler::default(), Line::default(), Line::default());
    while lines.next(&mut line)? {
        if header::is_filler(&line.text) {
            continue;
        }
        if boundary::starts_another(&line, lines, options)? {
            lines.put_back(&line);
            break;
        }
        while line.text.len() < full_length && table.ends_in_text(&line.text) && lines.next(&mut next)? {
            if line.text.len() + next.text.len() > rule.len() + 4 {
                lines.put_back(&next);
                break;
            }
            line.text.extend(["\n", &next.text]);
        }
        let row = line.text.trim_end_matches('\r');
        table.take(row.get(indent..).unwrap_or(row), line.number, &mut assembler, sink)?;
    }
    assembler.flush(sink)
}

struct FixedWidthReader<'a> {
    columns: Columns,
    widths: Vec<usize>,
    above: Option<JobAbove>,
    options: &'a Options,
}

/// The last job's row, to which a step with a cut id may belong.
struct JobAbove {
    /// As printed, without the `+` of a cut.
    printed: String,
    id: JobId,
    numbered_steps: u32,
}

impl FixedWidthReader<'_> {
    fn ends_in_text(&self, row: &str) -> bool {
        let ends = self.widths.iter().scan(0, |end, width| {
            *end += width + 1;
            Some(*end)
        });
        ends.zip(self.columns.shapes())
            .find(|(end, _)| row.len() < *end)
            .is_some_and(|(_, shape)| shape.is_free())
    }

    fn take(&mut self, row: &str, number: u64, assembler: &mut Assembler, sink: &mut Sink) -> Result<()> {
        let Some(cells) = cells(row, &self.widths) else {
            sink.skip(number, "the row does not line up with the table's columns");
            return Ok(());
        };
        let (mut text, mut fields) = (String::new(), Vec::<Range<usize>>::new());
        for (place, &(cell, is_cut)) in cells.iter().enumerate() {
            let start = text.len();
            match self.columns.shapes()[place] {
                Shape::Id => text.push_str(&self.id(place, &cells)),
                _ if !is_cut => text.push_str(cell),
                shape => text.push_str(self.what_is_left(cell, place, shape)),
            }
            fields.push(start..text.len());
        }
        if cells.iter().enumerate().any(|(place, (_, is_cut))| *is_cut && self.columns.is_used(place)) {
            sink.doubt(number, CUT);
        }
        match SacctRow::new(&self.columns, &text, &fields, &self.options.zone).of(Witness::SacctTable).entry()
        {
            Ok(entry) => assembler.push(entry, number, sink)?,
            Err(cause) => sink.skip(number, cause),
        }
        Ok(())
    }

    /// A cut name keeps its `+`. A cut figure or list would be wrong, so it is unknown.
    fn what_is_left<'c>(&self, cell: &'c str, place: usize, shape: Shape) -> &'c str {
        let stem = &cell[..cell.len() - 1];
        let is = |column| self.columns.place(column) == Some(place);
        match shape {
            Shape::State => {
                let stem = stem.split(' ').next().unwrap_or(stem);
                let mut states = State::names().map(|(_, name)| name).filter(|name| name.starts_with(stem));
                states.next().filter(|_| states.next().is_none()).unwrap_or(cell)
            }
            _ if is(Column::NodeList) && value::NO_NODES.starts_with(stem) => value::NO_NODES,
            Shape::List if is(Column::Partition) => cell,
            Shape::Word | Shape::Text | Shape::Path | Shape::Other if !is(Column::Cluster) => cell,
            _ => "",
        }
    }

    /// The id in full, as far as it can be known.
    fn id(&mut self, place: usize, cells: &[(&str, bool)]) -> String {
        let (cell, is_cut) = cells[place];
        let stem = if is_cut { &cell[..cell.len() - 1] } else { cell };
        if self.columns.place(Column::JobId).is_some_and(|shown| shown != place) {
            return if is_cut { String::new() } else { cell.to_owned() };
        }
        let cell_of = |column| Some(cells[self.columns.place(column)?].0);
        let name = cell_of(Column::JobName).filter(|name| name.starts_with(char::is_alphabetic));
        let named_step =
            name.and_then(|name| step_starting(name.trim_end_matches('+')).filter(|_| name.len() > 4));
        let lacks_owner =
            [Column::User, Column::Partition, Column::Timelimit].map(cell_of).contains(&Some(""));

        let (job, step) = stem
            .split_once('.')
            .filter(|_| !stem.contains('['))
            .map_or((stem, None), |(job, step)| (job, Some(step)));
        let above = self.above.as_mut().filter(|above| match step {
            Some(_) => above.printed == job,
            None => is_cut && above.printed.starts_with(job) && (named_step.is_some() || lacks_owner),
        });
        if let Some(above) = above {
            let printed =
                step.and_then(|step| if is_cut { step_starting(step) } else { StepId::parse(step) });
            let next = StepId::from_slurm(above.numbered_steps);
            let id = printed.or(named_step.filter(|_| is_cut)).or(is_cut.then_some(next));
            above.numbered_steps += u32::from(id >= Some(StepId::from_slurm(0)));
            return id.map_or_else(|| cell.to_owned(), |id| format!("{}.{id}", above.id));
        }
        let whole = match stem.split_once('_') {
            Some((array, task)) if is_cut && step.is_none() && !task.starts_with('[') => format!("{array}_?"),
            Some(_) if is_cut && step.is_none() => stem.to_owned(),
            _ => cell.to_owned(),
        };
        if let Some((id, None)) = value::id(&whole) {
            self.above = Some(JobAbove { printed: stem.to_owned(), id, numbered_steps: 0 });
        }
        whole
    }
}

fn step_starting(stem: &str) -> Option<StepId> {
    let named = [StepId::BATCH, StepId::EXTERN, StepId::INTERACTIVE];
    named.into_iter().find(|step| !stem.is_empty() && step.to_string().starts_with(stem))
}

/// Each cell without its padding, and whether it was cut. `None` if the row does not fit the widths.
fn cells<'a>(mut row: &'a str, widths: &[usize]) -> Option<Vec<(&'a str, bool)>> {
    let mut cells = Vec::new();
    for &width in widths {
        // Widths are in bytes, and a cut may fall inside a character, whose one to three bytes were replaced.
        let (mut filled, mut end) = (0, 0);
        for letter in row.chars() {
            let is_remnant = letter == char::REPLACEMENT_CHARACTER;
            if filled >= width {
                break;
            }
            end += letter.len_utf8();
            filled += if is_remnant { 1 } else { letter.len_utf8() };
            if is_remnant && width - filled <= 3 && (row[end..].starts_with("+ ") || &row[end..] == "+") {
                filled = width - 1;
            }
        }
        let (cell, rest) = row.split_at(end);
        row = if rest.is_empty() { rest } else { rest.strip_prefix(' ')? };
        cells
            .push((cell.trim_matches(' '), filled == width && cell.ends_with('+') && !cell.starts_with(' ')));
    }
    row.trim().is_empty().then_some(cells)
}
