//! Which runs were pruned, and whether an answer lacks any. Those that have been imported again are not lacking.

use anyhow::Result;
use rustc_hash::FxHashSet;
use sledger_columns::ColumnId;
use sledger_model::{
    fact::{Body, FactQuery, Pruned},
    fields::inner,
    query::Filter,
};
use sledger_record::{JobRecord, Timestamp};

use super::{Snapshot, View};
use crate::{blob::Damaged, chunks::Chunks, facts, pruned_runs};

impl View {
    /// From the first submission to the last end.
    pub fn span_of_pruned(&self) -> Result<Option<[i64; 2]>> {
        let pruned = Chunks::read(&self.store().connection, 0)?.outlines.into_iter().map(|it| it.times());
        Ok(pruned.reduce(|all, own| (all.0.min(own.0), all.1.max(own.1))).map(Into::into))
    }

    /// The pruned runs of the filter's jobs. What is damaged is left out.
    pub fn pruned_records(&self, filter: &Filter) -> Result<Vec<JobRecord>> {
        let (of_any_job, mut records) = (pruned_runs::without_what_is_gone(filter), Vec::new());
        let leads = FxHashSet::from_iter(filter.jobs.iter().map(|job| i64::from(job.lead)));
        let snapshot = Snapshot::take(self, &of_any_job)?;
        let mut read = |part| {
            let (chunk, rows) = snapshot.open(part)?;
            let own = chunk.numbers(ColumnId::named(inner::LEAD)?)?;
            for row in rows.into_iter().filter(|row| leads.contains(&own[*row as usize])) {
                let id = chunk.numbers(ColumnId::named(inner::ASSOCIATION)?)?[row as usize];
                records.push(pruned_runs::as_record(&chunk, row, snapshot.catalog()?.get(id)?)?);
            }
            anyhow::Ok(())
        };
        for part in &snapshot.pruned {
            read(part).or_else(|error| if error.is::<Damaged>() { Ok(()) } else { Err(error) })?;
        }
        Ok(records)
    }

    /// Those that reach into the filter's period: before when each deleted runs, and whether their totals were kept.
    pub(super) fn prunings(&self, filter: &Filter) -> Result<Vec<(Timestamp, bool)>> {
        let query = FactQuery { since: filter.since.max(filter.at), ..FactQuery::of(&[Pruned::KIND]) };
        let mut prunings = Vec::new();
        for fact in facts::read(&self.store().connection, &query)? {
            prunings.extend(fact.until.zip(fact.read::<Pruned>()?.map(|it| it.keeps_totals == Some(true))));
        }
        Ok(prunings)
    }

    /// If even the totals of the filter's period lack runs, the time before which those ended.
    pub(crate) fn totals_lost_before(&self, filter: &Filter) -> Result<Option<Timestamp>> {
        Ok(self
            .prunings(filter)?
            .into_iter()
            .filter(|(_, keeps_totals)| !keeps_totals)
            .map(|(before, _)| before)
            .max())
    }

    /// If runs are gone that the viewer could see and the filter might let through, the time before which they ended.
    pub(crate) fn pruned_before(&self, filter: &Filter) -> Result<Option<Timestamp>> {
        let prunings = self.prunings(filter)?;
        if prunings.is_empty() {
            return Ok(None);
        }
        let filter = pruned_runs::without_what_is_gone(filter);
        let snapshot = Snapshot::take(self, &filter)?;
        for part in &snapshot.pruned {
            if !snapshot.open(part)?.1.is_empty() {
                // The runs of a later pruning may all be back.
                let pruned = snapshot.chunks.outlines.iter().take_while(|it| it.is_pruned());
                let last_end = pruned.map(|it| Timestamp(it.times().1)).max();
                let before =
                    prunings.iter().map(|(before, _)| *before).filter(|before| Some(*before) > last_end);
                return Ok(before.min().or(last_end));
            }
        }
        self.totals_lost_before(&filter)
    }
}
