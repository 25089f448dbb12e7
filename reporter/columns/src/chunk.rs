//! Some runs, of which only the columns that a query names are ever read.

use std::cell::OnceCell;

use anyhow::{Result, ensure};

use crate::{
    catalog::{ColumnId, KeptRun},
    cells::Cells,
    computed,
};

/// Gives a column, and may ask the chunk for others to do so.
type Source<'a> = Box<dyn Fn(ColumnId, &Chunk) -> Result<Cells> + 'a>;

pub struct Chunk<'a> {
    runs: usize,
    source: Source<'a>,
    columns: Vec<OnceCell<Cells>>,
}

impl<'a> Chunk<'a> {
    pub fn new(runs: usize, source: impl Fn(ColumnId, &Chunk) -> Result<Cells> + 'a) -> Self {
        Self { runs, source: Box::new(source), columns: ColumnId::all().map(|_| OnceCell::new()).collect() }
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
        let cells = computed::formula(column).map_or_else(|| (self.source)(column, self), |of| of(self))?;
        ensure!(cells.numbers.len() == self.runs, "the column {} has a wrong length", column.name());
        Ok(slot.get_or_init(|| cells))
    }

    pub fn numbers(&self, column: ColumnId) -> Result<&[i64]> {
        Ok(&self.cells(column)?.numbers)
    }
}
