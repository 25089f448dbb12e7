//! What an import did, and what it could not read.

use std::fmt;

use super::sink::Losses;
use crate::store::Changes;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub added: u64,
    pub updated: u64,
    pub unchanged: u64,
    pub lost: Losses,
}

impl Tally {
    pub fn count(&mut self, Changes { added, updated, unchanged }: Changes) {
        self.added += added;
        self.updated += updated;
        self.unchanged += unchanged;
    }

    /// What to say if not everything could be read.
    pub fn shortfall(&self) -> Option<String> {
        shortfall(self.lost)
    }
}

pub fn shortfall(Losses { rows, files }: Losses) -> Option<String> {
    let counted = [(rows, "row"), (files, "file")].into_iter().filter(|(count, _)| *count > 0);
    let parts: Vec<_> = counted.map(|(count, what)| crate::table::human::count(count, what)).collect();
    (!parts.is_empty()).then(|| format!("{} could not be read", parts.join(" and ")))
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { added, updated, unchanged, lost } = self;
        write!(f, "{added} added, {updated} updated, {unchanged} unchanged, {} skipped", lost.rows)
    }
}
