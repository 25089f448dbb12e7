//! When the account of each of a chunk's runs was in a subtree.

use anyhow::Result;
use sledger_model::{
    accounts::{Span, Subtree, lower_case, meets},
    fields::inner,
    grouping::{Needs, NeedsByAccount},
};

use crate::{catalog::ColumnId, cells::Cells, chunk::Chunk};

pub struct Stays<'a> {
    subtree: &'a Subtree,
    clusters: &'a Cells,
    accounts: &'a Cells,
    /// By the numbers of the cluster and the account, each one higher to leave room for none.
    known: Vec<Vec<Option<&'a [Span]>>>,
}

impl<'a> Stays<'a> {
    pub fn new(subtree: &'a Subtree, chunk: &'a Chunk) -> Result<Self> {
        let [clusters, accounts] = ["cluster", "account"].map(|name| chunk.cells(ColumnId::named(name)?));
        let (clusters, accounts) = (clusters?, accounts?);
        Ok(Self { subtree, clusters, accounts, known: vec![Vec::new(); clusters.texts.count() + 1] })
    }

    pub fn of(&mut self, row: u32) -> &'a [Span] {
        let place = |cells: &Cells| cells.number(row).map_or(0, |number| number as usize + 1);
        let of_cluster = &mut self.known[place(self.clusters)];
        of_cluster.resize(self.accounts.texts.count() + 1, None);
        of_cluster[place(self.accounts)]
            .get_or_insert_with(|| self.subtree.spans(self.clusters.text(row), self.accounts.text(row)))
    }
}

/// Tells of each row whether its run was charged to the subtree, if it is taken to last `longer` seconds more.
pub fn charged_to<'a>(
    subtree: &'a Subtree,
    chunk: &'a Chunk,
    longer: i64,
) -> Result<impl FnMut(u32) -> bool + 'a> {
    let mut stays = Stays::new(subtree, chunk)?;
    let cells = |name| chunk.cells(ColumnId::named(name)?);
    let times = match subtree.has_moves() {
        true => Some((cells(inner::CREDITED_FROM)?, cells(inner::CREDITED_UNTIL)?)),
        false => None,
    };
    let time = move |row| {
        let (starts, ends) = times?;
        Some((starts.number(row)?, ends.number(row)?.saturating_add(longer)))
    };
    Ok(move |row| meets(stays.of(row), time(row)))
}

/// Which stretches of time are needed of a chunk's runs.
pub struct NeededStretches<'a> {
    accounts: &'a Cells,
    /// By the account's number.
    needs: Vec<Option<&'a Needs>>,
}

impl<'a> NeededStretches<'a> {
    pub fn new(all: &'a NeedsByAccount, chunk: &'a Chunk) -> Result<Self> {
        let accounts = chunk.cells(ColumnId::named("account")?)?;
        Ok(Self { accounts, needs: accounts.texts.iter().map(|name| all.get(&lower_case(name))).collect() })
    }

    /// The joined stretch around this time, and whether it is needed. `None` if the run's account needs every one.
    pub fn around(&self, row: u32, time: i64) -> Option<(Span, bool)> {
        let Needs { moments, spans } = (*self.needs.get(self.accounts.number(row)? as usize)?)?;
        let (passed, to_come) = moments.split_at(moments.partition_point(|moment| *moment <= time));
        let stretch =
            passed.last().copied().unwrap_or(i64::MIN)..to_come.first().copied().unwrap_or(i64::MAX);
        Some((stretch, spans.iter().any(|span| span.contains(&time))))
    }
}
