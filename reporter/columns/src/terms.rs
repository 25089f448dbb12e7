//! Finds the terms by which each of a chunk's runs is priced, and remembers them for other runs.

use std::hash::BuildHasher;

use anyhow::Result;
use rustc_hash::{FxBuildHasher, FxHashMap};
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
    /// Of two scopes with one hash, the other gets a second number, which does no harm.
    by_hash: FxHashMap<u64, u32>,
    /// By the scope's number, for any run if no price depends on its GPUs.
    plain: Vec<Terms>,
    mixes: FxHashMap<Text, u32>,
    /// By the numbers of the scope and of the mix of GPUs, and whether their number is known.
    mixed: FxHashMap<(u32, Option<u32>, bool), Terms>,
}

/// The columns of a chunk that only some tariffs need.
pub struct Particulars<'c> {
    /// With the number of each of its texts.
    mixes: Option<(&'c Cells, Vec<u32>)>,
    /// With whether each of its texts is waived.
    states: Option<(&'c Cells, Vec<bool>)>,
}

impl<'a> KnownTerms<'a> {
    pub fn new(tariff: &'a Tariff) -> Self {
        Self {
            tariff,
            by_account: tariff.depends_on("account") || tariff.depends_on("under"),
            by_gpu_type: tariff.depends_on("gpu_type"),
            scopes: Vec::new(),
            by_hash: FxHashMap::default(),
            plain: Vec::new(),
            mixes: FxHashMap::default(),
            mixed: FxHashMap::default(),
        }
    }

    pub fn count(&self) -> usize {
        self.plain.len() + self.mixed.len()
    }

    /// Its number.
    pub fn scope_of(&mut self, chunk: &Chunk, row: u32) -> Result<u32> {
        let mut texts = [None; SCOPE.len()];
        for (own, name) in
            texts.iter_mut().zip(SCOPE).filter(|(_, name)| self.by_account || *name != "account")
        {
            *own = chunk.cells(ColumnId::named(name)?)?.text(row);
        }
        let hash = FxBuildHasher.hash_one(texts);
        let is_it = |number: &u32| self.scopes[*number as usize].iter().map(Option::as_deref).eq(texts);
        if let Some(known) = self.by_hash.get(&hash).copied().filter(is_it) {
            return Ok(known);
        }
        let scope = texts.map(|text| text.map(Text::from));
        self.plain.push(Terms::new(self.tariff, &scope, (None, true)));
        self.scopes.push(scope);
        Ok(*self.by_hash.entry(hash).insert_entry(self.scopes.len() as u32 - 1).get())
    }

    pub fn particulars<'c>(&mut self, chunk: &'c Chunk) -> Result<Particulars<'c>> {
        let cells =
            |is_needed: bool, name| is_needed.then(|| chunk.cells(ColumnId::named(name)?)).transpose();
        let mut number = |mix: &str| {
            let next = self.mixes.len() as u32;
            *self.mixes.entry(mix.into()).or_insert(next)
        };
        let is_waived = |state: &str| self.tariff.waived.iter().any(|waived| waived.name() == state);
        Ok(Particulars {
            mixes: cells(self.by_gpu_type, inner::GPU_MIX)?
                .map(|mixes| (mixes, mixes.texts.iter().map(&mut number).collect())),
            states: cells(!self.tariff.waived.is_empty(), "state")?
                .map(|states| (states, states.texts.iter().map(is_waived).collect())),
        })
    }

    #[inline]
    pub fn of(&mut self, scope: u32, particulars: &Particulars, (row, knows_gpus): (u32, bool)) -> &Terms {
        let Some((mixes, numbers)) = &particulars.mixes else { return &self.plain[scope as usize] };
        let mix = numbers.get(mixes.numbers[row as usize] as usize).copied();
        self.mixed.entry((scope, mix, knows_gpus)).or_insert_with(|| {
            Terms::new(self.tariff, &self.scopes[scope as usize], (mixes.text(row), knows_gpus))
        })
    }
}

impl Particulars<'_> {
    #[inline]
    pub fn is_waived(&self, row: u32) -> bool {
        self.states
            .as_ref()
            .is_some_and(|(states, waived)| waived.get(states.numbers[row as usize] as usize) == Some(&true))
    }
}
