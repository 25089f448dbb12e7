//! What a rule's jobs asked Slurm for, at the first attempt and at later ones.

use std::collections::BTreeMap;

use sledger_record::{Bytes, Text};

use crate::workflows::WorkflowJob;

/// The Slurm executor adds a few MiB to the request of an array.
pub const MEMORY_SLACK_MIB: u64 = 4;

#[derive(Default)]
pub struct Requests {
    /// Of the whole job.
    pub cpus: Asked,
    /// MiB a node.
    pub memory: Asked,
    pub minutes: Asked,
    pub spans_nodes: bool,
    pub is_in_group: bool,
    /// The jobs that have not ended, or of which there is no certain record.
    pub open: u64,
}

/// Each with the least and the most.
#[derive(Clone, Copy, Default)]
pub struct Asked {
    pub first: Option<(u64, u64)>,
    pub later: Option<(u64, u64)>,
}

impl Asked {
    fn add(&mut self, amount: Option<u64>, is_retry: bool) {
        let range = if is_retry { &mut self.later } else { &mut self.first };
        if let Some(amount) = amount {
            let (least, most) = range.unwrap_or((amount, amount));
            *range = Some((least.min(amount), most.max(amount)));
        }
    }
}

pub fn by_rule(jobs: &[WorkflowJob]) -> BTreeMap<Text, Requests> {
    let mut rules = BTreeMap::<_, Requests>::new();
    for WorkflowJob { submission, run, is_guess, .. } in jobs {
        for rule in &submission.group_rules {
            rules.entry(rule.clone()).or_default().is_in_group = true;
        }
        let Some(rule) = submission.rule.clone().filter(|_| submission.group_rules.is_empty()) else {
            continue;
        };
        let requests = rules.entry(rule).or_default();
        let Some(run) = run.as_ref().filter(|run| run.outcome.is_finished() && !is_guess) else {
            requests.open += 1;
            continue;
        };
        let (asked, is_retry) = (&run.request.resources, submission.try_number > Some(1));
        let nodes = u64::from(run.nodes().unwrap_or(1).max(1));
        let mib = |memory: Bytes| (memory.0 / nodes).div_ceil(1 << 20);
        requests.cpus.add(asked.cpus.or(run.cpus()).map(u64::from), is_retry);
        requests.memory.add(asked.memory.or(run.memory()).map(mib).filter(|mib| *mib > 0), is_retry);
        requests.minutes.add(run.time_limit().map(|limit| limit.0.div_ceil(60)), is_retry);
        requests.spans_nodes |= nodes > 1;
    }
    rules
}
