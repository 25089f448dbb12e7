//! Every column: one for each field of a run, the inner fields, and the store's own.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use sledger_model::{
    fields::{self, inner},
    run::Run,
    table::{Field, Kind, Read},
};

/// A run, and what a store knows of it besides.
#[derive(Clone, Debug, Default)]
pub struct KeptRun {
    pub run: Run,
    pub id: Option<i64>,
    pub association: Option<i64>,
    pub fingerprint: Option<i64>,
    pub said_ms: Option<i64>,
}

impl From<Run> for KeptRun {
    fn from(run: Run) -> Self {
        Self { run, ..Self::default() }
    }
}

#[derive(Clone, Copy)]
pub enum Reader {
    OfRun(Read<Run>),
    OfRow(fn(&KeptRun) -> Option<i64>),
}

static CATALOG: LazyLock<Vec<(&str, Reader)>> = LazyLock::new(|| {
    let entry = |field: &Field<Run>| (field.heading.name, Reader::OfRun(field.read));
    let own = [
        (inner::ROW, Reader::OfRow(|row| row.id)),
        (inner::ASSOCIATION, Reader::OfRow(|row| row.association)),
        (inner::FINGERPRINT, Reader::OfRow(|row| row.fingerprint)),
        (inner::SAID, Reader::OfRow(|row| row.said_ms)),
    ];
    fields::RUN.iter().chain(&inner::fields()).map(entry).chain(own).collect()
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ColumnId(usize);

impl ColumnId {
    pub fn all() -> impl ExactSizeIterator<Item = Self> {
        (0..CATALOG.len()).map(Self)
    }

    pub fn named(name: &str) -> Result<Self> {
        static BY_NAME: LazyLock<FxHashMap<&str, ColumnId>> =
            LazyLock::new(|| ColumnId::all().map(|column| (column.name(), column)).collect());
        BY_NAME.get(name).copied().with_context(|| format!("there is no field {name:?}"))
    }

    pub fn index(self) -> usize {
        self.0
    }

    pub fn name(self) -> &'static str {
        CATALOG[self.0].0
    }

    /// Whether a chunk works it out from other columns.
    pub fn is_computed(self) -> bool {
        crate::computed::formula(self).is_some()
    }

    pub fn is_of_association(self) -> bool {
        crate::Cells::of_associations(self, std::iter::empty()).is_some()
    }

    pub(super) fn reader(self) -> Reader {
        CATALOG[self.0].1
    }

    pub fn kind(self) -> Kind {
        match self.reader() {
            Reader::OfRun(read) => read.kind(),
            Reader::OfRow(_) => Kind::Count,
        }
    }
}
