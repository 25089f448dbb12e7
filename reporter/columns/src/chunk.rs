//! Some runs, of which only the columns that a query names are ever read.

use std::cell::OnceCell;

use anyhow::{Result, ensure};

use crate::{
    catalog::{ColumnId, KeptRun},
    cells::Cells,
    computed,
};

pub trait Source {
    fn cells(&self, column: ColumnId) -> Result<Cells>;
}

impl<Rows: AsRef<[KeptRun]>> Source for Rows {
    fn cells(&self, column: ColumnId) -> Result<Cells> {
        Ok(Cells::of(column, self.as_ref()))
    }
}

pub struct Chunk<'a> {
    runs: usize,
    source: Box<dyn Source + 'a>,
    columns: Vec<OnceCell<Cells>>,
}

impl<'a> Chunk<'a> {
    pub fn new(runs: usize, source: impl Source + 'a) -> Self {
        Self { runs, source: Box::new(source), columns: ColumnId::all().map(|_| OnceCell::new()).collect() }
    }

    pub fn of(rows: impl AsRef<[KeptRun]> + 'a) -> Self {
        Self::new(rows.as_ref().len(), rows)
    }

    pub fn all_rows(&self) -> Vec<u32> {
        (0..self.runs as u32).collect()
    }

    pub fn cells(&self, column: ColumnId) -> Result<&Cells> {
        let slot = &self.columns[column.index()];
        if let Some(cells) = slot.get() {
            return Ok(cells);
        }
        let cells = computed::formula(column).map_or_else(|| self.source.cells(column), |of| of(self))?;
        ensure!(cells.numbers.len() == self.runs, "the column {} has a wrong length", column.name());
        Ok(slot.get_or_init(|| cells))
    }

    pub fn numbers(&self, column: ColumnId) -> Result<&[i64]> {
        Ok(&self.cells(column)?.numbers)
    }
}
