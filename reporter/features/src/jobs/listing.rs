//! What `jobs` prints: any number of runs or arrays, with the fields and in the layout that were asked for.

use std::io::{self, Write};

use anyhow::Result;
use sledger_draw::{Rows, Style, table::HELD_ROWS};
use sledger_model::{
    answer::{Caveat, Caveats},
    fields::{self, choice::Chosen},
    run::Run,
    table::Column,
};
use sledger_site::diagnostics::note;

use super::{arrays::Array, parsable::Bars};

const ROWS_ON_A_TERMINAL: u64 = 40;
const MOST_WARNINGS: usize = 40;

/// A kind of row.
pub trait Listed: Clone {
    /// In "No jobs match", and in "the newest 40 runs".
    const NOUNS: [&str; 2];
    /// The most telling first, since a narrow terminal loses the last ones.
    const IN_TABLE: &str;
    const FOR_PROGRAMS: &str;

    fn columns() -> Vec<Column<Self>>;

    /// As a table has it, unless the fields were named.
    fn for_people(column: Column<Self>) -> Column<Self>;

    /// Whether a table leaves this field out if it is zero in every row.
    fn is_mostly_zero(field: &str) -> bool;

    fn warning(&self) -> Option<String> {
        None
    }
}

impl Listed for Run {
    const NOUNS: [&str; 2] = ["jobs", "runs"];
    const IN_TABLE: &str = "cluster,job_id,name,user,state,elapsed_s,cpus,cpu_efficiency,mem_bytes,\
        mem_efficiency,gpus,gpu_utilization,start";
    const FOR_PROGRAMS: &str = fields::STANDARD;

    fn columns() -> Vec<Column<Self>> {
        fields::of_run()
    }

    fn for_people(column: Column<Self>) -> Column<Self> {
        fields::for_people(column)
    }

    fn is_mostly_zero(field: &str) -> bool {
        field == "gpus"
    }

    fn warning(&self) -> Option<String> {
        self.cpu_is_implausible().then(|| {
            format!(
                "job {}: sacct gives it more CPU time than it was allocated, which is implausible",
                self.id
            )
        })
    }
}

impl Listed for Array {
    const NOUNS: [&str; 2] = ["arrays", "arrays"];
    const IN_TABLE: &str = "cluster,job_id,name,user,tasks,pending,running,completed,failed,timeout,out_of_memory,\
        cancelled,other,elapsed_median_s,elapsed_max_s,time_limit_s,peak_mem_median_bytes,peak_mem_max_bytes,\
        req_mem_bytes,cpu_hours,first_start";
    const FOR_PROGRAMS: &str = "all";

    fn columns() -> Vec<Column<Self>> {
        Self::columns()
    }

    fn for_people(column: Column<Self>) -> Column<Self> {
        if column.heading.name == "name" { Self::RULE_OR_NAME } else { column }
    }

    fn is_mostly_zero(field: &str) -> bool {
        Self::BY_STATE.iter().any(|column| column.heading.name == field)
    }
}

pub type Visit<'a, R> = &'a mut dyn FnMut(&R) -> Result<()>;

pub struct Listing<'a, R> {
    pub style: &'a Style,
    pub caveats: &'a Caveats,
    /// These replace the style's format.
    pub bars: Option<Bars>,
    pub has_header: bool,
    /// Empty for the usual ones.
    pub named: Vec<Chosen<R>>,
    pub sorted_by: Option<Column<R>>,
    pub limit: Option<u64>,
}

impl<R: Listed> Listing<'_, R> {
    /// `each` visits the rows: at most as many as it is told, the first if they are sorted and else the newest.
    pub fn write(
        mut self,
        mut out: impl Write,
        each: impl FnOnce(Option<u64>, Visit<R>) -> Result<()>,
    ) -> Result<()> {
        if self.bars.is_none() && self.style.is_table() {
            return self.write_table(out, each);
        }
        if self.named.is_empty() {
            self.named =
                fields::named(&R::columns(), R::FOR_PROGRAMS).into_iter().map(Chosen::from).collect();
        }
        let Some(bars) = self.bars else {
            let columns = Vec::from_iter(self.named.iter().map(|chosen| chosen.column));
            let mut rows = self.begin(out, &columns)?;
            each(self.limit, &mut |row| Ok(rows.write(columns.iter().map(|column| column.of(row)))?))?;
            return Ok(rows.finish()?);
        };
        if self.has_header {
            bars.write_header(&mut out, &self.named)?;
        }
        each(self.limit, &mut |row| Ok(bars.write_row(&mut out, &self.named, row, &self.style.zone)?))?;
        Ok(out.flush()?)
    }

    fn begin<W: Write>(&self, out: W, columns: &[Column<R>]) -> io::Result<Rows<'_, W>> {
        let headings = columns.iter().map(|column| column.heading);
        let rows = if self.has_header {
            self.style.rows(out, headings)?
        } else {
            self.style.bare_rows(out, headings)
        };
        Ok(rows.with_widths(self.named.iter().map(|chosen| chosen.width)))
    }

    fn write_table(
        &self,
        mut out: impl Write,
        each: impl FnOnce(Option<u64>, Visit<R>) -> Result<()>,
    ) -> Result<()> {
        let limit = self.limit.or(self.style.is_terminal.then_some(ROWS_ON_A_TERMINAL));
        // One row more tells whether there are others, but it can be left out only while all are held.
        let checked = limit.filter(|limit| *limit <= HELD_ROWS as u64);
        let (mut held, mut warnings) = (Vec::new(), Warnings::default());
        let (mut unused, mut streaming) = (Some(&mut out), None);
        let mut write = |(columns, rows): &mut (Vec<Column<R>>, Rows<_>), row: &R| {
            warnings.add(row.warning());
            rows.write(columns.iter().map(|column| column.of(row)))
        };
        let begin = |out, all_rows: Option<&[R]>| {
            let columns = self.table_columns(all_rows);
            self.begin(out, &columns).map(|rows| (columns, rows))
        };
        each(checked.map(|limit| limit + 1).or(limit), &mut |row| {
            if let Some(out) = unused.take_if(|_| held.len() > HELD_ROWS) {
                let table = streaming.insert(begin(out, None)?);
                std::mem::take(&mut held).iter().try_for_each(|row| write(table, row))?;
            }
            match &mut streaming {
                Some(table) => write(table, row)?,
                None => held.push(row.clone()),
            }
            Ok(())
        })?;
        let cut_at = checked.filter(|limit| held.len() as u64 > *limit);
        if cut_at.is_some() {
            held.remove(if self.sorted_by.is_some() { held.len() - 1 } else { 0 });
        }
        if let Some(out) = unused.filter(|_| !held.is_empty()) {
            let table = streaming.insert(begin(out, Some(&held))?);
            held.iter().try_for_each(|row| write(table, row))?;
        }
        let is_empty = streaming.map(|(_, rows)| rows.finish()).transpose()?.is_none();

        let ([kind, rows], which) = (R::NOUNS, if self.sorted_by.is_some() { "first" } else { "newest" });
        let cut = cut_at.map(|limit| {
            let shown = match limit {
                1 => format!("This is the {which} one"),
                _ => format!("These are the {which} {limit} {rows}"),
            };
            format!("{shown}. --limit N shows more, --format csv all.")
        });
        match cut.or(is_empty.then(|| format!("No {kind} match."))) {
            Some(closing) if self.has_header => writeln!(out, "{closing}")?,
            Some(closing) if !is_empty => note(closing),
            _ => {}
        }
        out.flush()?;
        warnings.give(self.caveats);
        Ok(())
    }

    /// Those named, or the usual ones. Where all rows are known, without those that would say nothing about them.
    fn table_columns(&self, all_rows: Option<&[R]>) -> Vec<Column<R>> {
        if !self.named.is_empty() {
            let is_raw = |column: &Column<R>| column.heading.name.to_ascii_lowercase().ends_with("raw");
            // JobIDRaw is no other notation, and keeps its released heading.
            let raw = |chosen: &Chosen<R>| {
                chosen.as_sacct.filter(|column| is_raw(column) && !is_raw(&chosen.column))
            };
            return self.named.iter().map(|chosen| raw(chosen).unwrap_or(chosen.column)).collect();
        }
        let mut columns =
            Vec::from_iter(fields::named(&R::columns(), R::IN_TABLE).into_iter().map(R::for_people));
        if let Some(rows) = all_rows {
            columns = fields::with_values(columns, rows);
            columns.retain(|column| match column.heading.name {
                "cluster" | "user" => rows.iter().any(|row| column.of(row) != column.of(&rows[0])),
                name if R::is_mostly_zero(name) => rows.iter().any(|row| column.of(row).number() > Some(0.0)),
                _ => true,
            });
        }
        let is_missing =
            |sorted_by: &Column<R>| columns.iter().all(|column| column.heading != sorted_by.heading);
        if let Some(sorted_by) = self.sorted_by.filter(is_missing) {
            columns.insert(columns.len().min(2), sorted_by);
        }
        columns
    }
}

/// They wait for the table's end.
#[derive(Default)]
struct Warnings {
    first: Vec<String>,
    others: u64,
}

impl Warnings {
    fn add(&mut self, warning: Option<String>) {
        match warning {
            Some(warning) if self.first.len() < MOST_WARNINGS => self.first.push(warning),
            warning => self.others += u64::from(warning.is_some()),
        }
    }

    fn give(self, caveats: &Caveats) {
        caveats.extend(self.first.into_iter().map(Caveat::Remark));
        if self.others > 0 {
            caveats.add(Caveat::Remark(format!(
                "the same holds for {} more; the field `caveat` tells which",
                self.others
            )));
        }
    }
}
