//! Finds the terms by which each of a chunk's runs is priced, and remembers them for other runs.

use anyhow::Result;
use rustc_hash::FxHashMap;
use sledger_model::{
    books::{
        rates::{RateScope, SCOPE},
        tariff::Tariff,
    },
    charging::Terms,
    fields::inner,
};
use sledger_record::Text;

use crate::{catalog::ColumnId, cells::Cells, chunk::Chunk};

pub struct KnownTerms<'a> {
    tariff: &'a Tariff,
    by_account: bool,
    by_gpu_type: bool,
    scopes: Vec<RateScope>,
    numbers: FxHashMap<RateScope, u32>,
    /// By the scope's number, for any run if no price depends on its GPUs.
    plain: Vec<Terms>,
    /// By the scope's number, the mix of GPUs, and whether their number is known.
    mixed: FxHashMap<(u32, Option<Text>, bool), Terms>,
}

/// The columns of a chunk that only some tariffs need.
pub struct Particulars<'c> {
    mixes: Option<&'c Cells>,
    states: Option<&'c Cells>,
}

impl<'a> KnownTerms<'a> {
    pub fn new(tariff: &'a Tariff) -> Self {
        Self {
            tariff,
            by_account: tariff.depends_on("account") || tariff.depends_on("under"),
            by_gpu_type: tariff.depends_on("gpu_type"),
            scopes: Vec::new(),
            numbers: FxHashMap::default(),
            plain: Vec::new(),
            mixed: FxHashMap::default(),
        }
    }

    pub fn count(&self) -> usize {
        self.plain.len() + self.mixed.len()
    }

    /// Its number.
    pub fn scope_of(&mut self, chunk: &Chunk, row: u32) -> Result<u32> {
        let mut scope = RateScope::default();
        for (own, name) in
            scope.iter_mut().zip(SCOPE).filter(|(_, name)| self.by_account || *name != "account")
        {
            *own = chunk.cells(ColumnId::named(name)?)?.text(row).map(Text::from);
        }
        Ok(*self.numbers.entry(scope).or_insert_with_key(|scope| {
            self.plain.push(Terms::new(self.tariff, scope, (None, true)));
            self.scopes.push(scope.clone());
            self.scopes.len() as u32 - 1
        }))
    }

    pub fn particulars<'c>(&self, chunk: &'c Chunk) -> Result<Particulars<'c>> {
        let cells =
            |is_needed: bool, name| is_needed.then(|| chunk.cells(ColumnId::named(name)?)).transpose();
        Ok(Particulars {
            mixes: cells(self.by_gpu_type, inner::GPU_MIX)?,
            states: cells(!self.tariff.waived.is_empty(), "state")?,
        })
    }

    #[inline]
    pub fn is_waived(&self, particulars: &Particulars, row: u32) -> bool {
        let state = particulars.states.and_then(|states| states.text(row));
        state.is_some_and(|state| self.tariff.waived.iter().any(|waived| waived.name() == state))
    }

    #[inline]
    pub fn of(&mut self, scope: u32, particulars: &Particulars, (row, gpus): (u32, Option<u64>)) -> &Terms {
        let Some(mixes) = particulars.mixes else { return &self.plain[scope as usize] };
        let mix = mixes.text(row);
        self.mixed
            .entry((scope, mix.map(Text::from), gpus.is_some()))
            .or_insert_with(|| Terms::new(self.tariff, &self.scopes[scope as usize], (mix, gpus.is_some())))
    }
}
