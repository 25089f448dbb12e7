//! Each pending job's place in the queue. Places move at every poll, so they are kept apart from the jobs' records.

use std::cmp::Reverse;

use minicbor::{Decode, Encode};
use rustc_hash::FxHashMap;
use sledger_record::{JobRecord, Text, Timestamp};

use crate::why;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Place {
    /// 1 for the next job of its partition, by priority.
    #[n(0)]
    pub position: Option<u32>,
    /// The scheduler's own estimate.
    #[n(1)]
    pub expected_start: Option<Timestamp>,
}

/// One cluster's, in the order of the jobs' own ids.
#[derive(Default, Encode, Decode)]
#[cbor(transparent)]
pub struct Places(#[n(0)] Vec<(u32, Place)>);

impl Places {
    pub fn of(&self, raw_id: u32) -> Option<Place> {
        Some(self.0[self.0.binary_search_by_key(&raw_id, |(id, _)| *id).ok()?].1)
    }
}

struct Contender {
    /// Slurm's order: by priority, and then by age.
    rank: (Reverse<u32>, Option<Timestamp>, u32, Option<u32>),
    partitions: Text,
    tasks: u32,
    /// In the list of all pending jobs.
    index: usize,
}

/// The pending jobs of one poll.
#[derive(Default)]
pub struct Lineup {
    pending: Vec<(u32, Place)>,
    contenders: Vec<Contender>,
}

impl Lineup {
    pub fn add(&mut self, job: &JobRecord, expected_start: Option<Timestamp>, now: Timestamp) {
        let Some(raw_id) = job.id.raw else { return };
        let is_kept_back = job.request.eligible > Some(now)
            || job
                .request
                .reason
                .as_ref()
                .is_some_and(|it| it.starts_with("Dependency") || why::is_lasting(it));
        // A hold sets the priority to 0.
        if let Some(priority) = job.request.priority.filter(|priority| *priority > 0 && !is_kept_back) {
            self.contenders.push(Contender {
                rank: (Reverse(priority), job.submit, job.id.lead(), job.id.member().or(Some(u32::MAX))),
                partitions: job.association.partition.clone().unwrap_or_default(),
                tasks: job.id.tasks().and_then(|tasks| tasks.try_into().ok()).unwrap_or(1),
                index: self.pending.len(),
            });
        }
        self.pending.push((raw_id, Place { position: None, expected_start }));
    }

    /// Positions are unknown unless it has everyone's jobs. A job that names several partitions gets its best.
    pub fn finish(self, has_everyones: bool) -> Places {
        let Self { mut pending, mut contenders } = self;
        contenders.sort_unstable_by_key(|contender| contender.rank);
        let mut ahead = FxHashMap::<&str, u32>::default();
        for Contender { partitions, tasks, index, .. } in contenders.iter().filter(|_| has_everyones) {
            let line_up = |partition| {
                let ahead = ahead.entry(partition).or_default();
                std::mem::replace(ahead, ahead.saturating_add(*tasks)).saturating_add(1)
            };
            pending[*index].1.position = partitions.split(',').map(line_up).min();
        }
        pending.retain(|(_, place)| *place != Place::default());
        pending.sort_unstable_by_key(|(id, _)| *id);
        Places(pending)
    }
}
