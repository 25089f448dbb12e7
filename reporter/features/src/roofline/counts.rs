//! Which of the SPANK plugin's counts make a run's point.

use anyhow::Result;
use sledger_model::{
    condition::{Comparison, Condition, Step},
    inquiry::Inquiry,
    merge,
    query::{Filter, Query},
    run::Run,
};
use sledger_record::{IoInterface, Usage};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Counts {
    /// The requests that reached disks and file servers
    Storage,
    /// Calls to read and write, also of pipes and of the cache
    #[value(alias = "syscalls")]
    Syscall,
}

impl Counts {
    /// Storage, unless none of the runs can be drawn so.
    pub fn suiting(inquiry: Inquiry, filter: &Filter) -> Result<Self> {
        let [reads, writes] = ["storage_read_ops", "storage_write_ops"]
            .map(|field| Condition::compare(field, Comparison::Greater, 0.0).steps);
        let has_requests = Condition { text: String::new(), steps: [reads, writes, vec![Step::Or]].concat() };
        let newest =
            Query { newest_first: true, limit: Some(1000), ..filter.clone().and(has_requests).into() };
        Ok(Self::suiting_runs(&inquiry.aside(|inquiry| inquiry.runs(&newest))?))
    }

    pub fn suiting_runs(runs: &[Run]) -> Self {
        let can_be_drawn = |run: &Run| Self::Storage.of(&run.usage).is_some_and(|(requests, _)| requests > 0);
        if runs.iter().any(can_be_drawn) { Self::Storage } else { Self::Syscall }
    }

    pub fn interface(self) -> IoInterface {
        match self {
            Self::Storage => IoInterface::Storage,
            Self::Syscall => IoInterface::Syscall,
        }
    }

    /// Operations and bytes. Reading or writing may lack its count if it has at most a fiftieth of the bytes.
    pub fn of(self, usage: &Usage) -> Option<(u64, u64)> {
        let ways = match self {
            Self::Storage => merge::storage(usage),
            Self::Syscall => {
                [(usage.read_bytes, Some(usage.read_ops?)), (usage.write_bytes, Some(usage.write_ops?))]
            }
        };
        let bytes = ways.map(|(bytes, _)| bytes.unwrap_or_default().0);
        let all = bytes[0].saturating_add(bytes[1]);
        let [reads, writes] =
            [0, 1].map(|way| ways[way].1.or(ways[way].0.filter(|_| bytes[way] <= all / 50).and(Some(0))));
        Some((reads?.saturating_add(writes?), all))
    }
}
