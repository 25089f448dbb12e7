//! Some runs, of which only the columns that a query names are ever read.

use std::{cell::OnceCell, mem};

use anyhow::{Result, ensure};

use crate::{
    catalog::{ColumnId, KeptRun},
    cells::Cells,
    computed,
};

/// Gives a column, and may ask the chunk for others to do so. It need not heed that the chunk was narrowed.
type Source<'a> = Box<dyn Fn(ColumnId, &Chunk) -> Result<Cells> + 'a>;

pub struct Chunk<'a> {
    runs: usize,
    source: Source<'a>,
    /// Once it is narrowed: how many runs it had, and which of them it has now.
    narrowed: Option<(usize, Vec<u32>)>,
    columns: Vec<OnceCell<Cells>>,
}

impl<'a> Chunk<'a> {
    pub fn new(runs: usize, source: impl Fn(ColumnId, &Chunk) -> Result<Cells> + 'a) -> Self {
        Self {
            runs,
            source: Box::new(source),
            narrowed: None,
            columns: ColumnId::all().map(|_| OnceCell::new()).collect(),
        }
    }

    pub fn of(rows: impl AsRef<[KeptRun]> + 'a) -> Self {
        Self::new(rows.as_ref().len(), move |column, _| Ok(Cells::of(column, rows.as_ref())))
    }

    /// Only these of its rows.
    pub fn with_rows(self, rows: Vec<u32>) -> Self {
        Self::new(rows.len(), move |column, _| Ok(self.cells(column)?.pick(rows.iter().copied())))
    }

    /// With one column in place of its own.
    pub fn with_column(self, replaced: ColumnId, cells: Cells) -> Self {
        Self::new(self.runs, move |column, _| {
            Ok(if column == replaced { &cells } else { self.cells(column)? }.clone())
        })
    }

    /// If only a few rows are wanted, the chunk forgets the others and numbers these anew. It does so only once.
    pub fn narrow(&mut self, rows: &mut Vec<u32>) {
        if self.narrowed.is_none() && (1..self.runs / 4).contains(&rows.len()) {
            for cells in self.columns.iter_mut().filter_map(OnceCell::get_mut) {
                *cells = cells.pick(rows.iter().copied());
            }
            let all = mem::replace(&mut self.runs, rows.len());
            self.narrowed = Some((all, mem::replace(rows, self.all_rows())));
        }
    }

    /// The first numbers of its rows, if it was narrowed.
    pub fn picked(&self) -> Option<&[u32]> {
        self.narrowed.as_ref().map(|(_, rows)| &rows[..])
    }

    pub fn runs(&self) -> usize {
        self.runs
    }

    pub fn all_rows(&self) -> Vec<u32> {
        (0..self.runs as u32).collect()
    }

    pub fn cells(&self, column: ColumnId) -> Result<&Cells> {
        let slot = &self.columns[column.index()];
        if let Some(cells) = slot.get() {
            return Ok(cells);
        }
        let mut cells =
            computed::formula(column).map_or_else(|| (self.source)(column, self), |of| of(self))?;
        if let Some((_, rows)) = self.narrowed.as_ref().filter(|(all, _)| cells.numbers.len() == *all) {
            cells = cells.pick(rows.iter().copied());
        }
        ensure!(cells.numbers.len() == self.runs, "the column {} has a wrong length", column.name());
        Ok(slot.get_or_init(|| cells))
    }

    pub fn numbers(&self, column: ColumnId) -> Result<&[i64]> {
        Ok(&self.cells(column)?.numbers)
    }
}
