//! What a reader has found, in the form in which a batch takes it.

use anyhow::Result;
use sledger_record::Record;
use sledger_store::{Batch, EncodedRun};

use super::sink::Item;

#[allow(clippy::large_enum_variant, reason = "nearly all are runs")]
pub enum Ready {
    Run(EncodedRun),
    Other(Box<Item>),
}

impl From<Item> for Ready {
    fn from(item: Item) -> Self {
        match item {
            Item::Record(Record::Job(job)) => Self::Run(EncodedRun::alone(job)),
            other => Self::Other(other.into()),
        }
    }
}

pub fn add(ready: Ready, batch: &mut Batch) -> Result<()> {
    match ready {
        Ready::Run(run) => batch.add_encoded(run),
        Ready::Other(item) => match *item {
            Item::Record(record) => batch.add(record),
            Item::Run(id, records) => batch.add_to_job(&id, records),
            Item::Note(name, value) => batch.set_note(&name, value),
            Item::Fact(fact) => batch.add_fact(&fact),
            Item::Present(present) => batch.set_present(&present),
            Item::Pruned(runs) => batch.add_pruned(runs),
            Item::NextDump(_) => Ok(()),
        },
    }
}
