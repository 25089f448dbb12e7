//! Imports into a temporary store, which first gets what the real one has of the same jobs.

use anyhow::Result;
use rustc_hash::FxHashSet;
use sledger_model::{
    fact::FactQuery,
    merge::forgotten::ForgottenPerson,
    query::{Filter, JobSelector, Ledger},
};
use sledger_record::JobId;
use sledger_site::diagnostics::heed_damage;
use sledger_store::{Store, View};

use super::{Destination, Tally, ready, sink::Item};

pub struct DryRun {
    stored: Option<View>,
    scratch: Store,
    copied: FxHashSet<u32>,
    pub tally: Tally,
}

impl DryRun {
    pub fn against(destination: &Destination) -> Result<Self> {
        let (stored, scratch) = (destination.reader()?, Store::temporary()?);
        if let Some(stored) = &stored {
            let (forgotten, batch) =
                (stored.facts(&FactQuery::of(&[ForgottenPerson::KIND]))?, scratch.batch()?);
            forgotten.iter().try_for_each(|fact| batch.add_fact(fact))?;
            batch.commit()?;
        }
        Ok(Self { stored, scratch, copied: FxHashSet::default(), tally: Tally::default() })
    }

    pub fn add(&mut self, items: Vec<Item>) -> Result<()> {
        let numbers = items.iter().filter_map(id_of).flat_map(|id| [id.lead(), id.raw.unwrap_or(id.lead())]);
        let jobs =
            numbers.filter(|lead| self.copied.insert(*lead)).map(|lead| JobSelector { lead, member: None });
        let filter = Filter { jobs: jobs.collect(), ..Filter::default() };
        let mut batch = self.scratch.batch()?;
        if let Some(stored) = self.stored.as_ref().filter(|_| !filter.jobs.is_empty()) {
            let mut records = Vec::new();
            stored
                .scan_details(&filter.into(), &mut |detail| {
                    records.extend(detail.into_records());
                    Ok(())
                })
                .map(heed_damage)?;
            batch.add_all(records)?;
        }
        items.into_iter().try_for_each(|item| ready::add(item.into(), &mut batch))?;
        batch.commit().map(|changes| self.tally.count(changes))
    }
}

fn id_of(item: &Item) -> Option<JobId> {
    match item {
        Item::Record(record) => Some(record.job_id()),
        Item::Run(id, _) => Some(id.clone()),
        Item::Note(..) | Item::Fact(_) | Item::Present(_) | Item::Pruned(_) | Item::NextDump(_) => None,
    }
}
