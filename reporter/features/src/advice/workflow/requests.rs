//! What a rule's jobs asked Slurm for, at the first attempt and at later ones.

use std::collections::{BTreeMap, BTreeSet};

use sledger_record::{Bytes, Text};

use super::formula;
use crate::workflows::WorkflowJob;

/// The Slurm executor adds a few MiB to the request of an array.
pub const MEMORY_SLACK_MIB: u64 = 4;

/// Of a rule or a group. Unless it says otherwise, each is of the newest log in which that ran.
#[derive(Default)]
pub struct Requests {
    log_number: u32,
    /// Of the whole job.
    pub cpus: Amounts,
    /// MiB a node.
    pub memory: Amounts,
    pub minutes: Amounts,
    pub spans_nodes: bool,
    /// The jobs that have not ended, or of which there is no certain record.
    pub open: u64,
    /// The rest is of all logs. The rules that this group ran.
    pub members: BTreeSet<Text>,
    /// The groups in which this rule ran.
    pub groups: BTreeSet<Text>,
    pub ran_alone: bool,
    pub most_tries: u32,
    pub was_ignored: bool,
    /// Each job's input and peak.
    pub points: Vec<(f64, f64)>,
}

#[derive(Clone, Copy, Default)]
pub struct Amounts {
    /// Each with the least and the most.
    pub first: Option<(u64, u64)>,
    pub later: Option<(u64, u64)>,
    /// The most that a first attempt asked for, in any log.
    pub ever: u64,
}

impl Amounts {
    fn add(&mut self, amount: Option<u64>, is_retry: bool) {
        let range = if is_retry { &mut self.later } else { &mut self.first };
        if let Some(amount) = amount {
            let (least, most) = range.unwrap_or((amount, amount));
            *range = Some((least.min(amount), most.max(amount)));
            self.ever = self.ever.max(if is_retry { 0 } else { amount });
        }
    }
}

/// The jobs come in the order of their logs.
pub fn by_rule(jobs: &[WorkflowJob]) -> BTreeMap<Text, Requests> {
    let mut rules = BTreeMap::<_, Requests>::new();
    for job @ WorkflowJob { submission, run, is_guess, .. } in jobs {
        let Some(rule) = &submission.rule else { continue };
        for member in &submission.group_rules {
            rules.entry(member.clone()).or_default().groups.insert(rule.clone());
        }
        let requests = rules.entry(rule.clone()).or_default();
        if std::mem::replace(&mut requests.log_number, submission.log_number) != submission.log_number {
            for amounts in [&mut requests.cpus, &mut requests.memory, &mut requests.minutes] {
                (amounts.first, amounts.later) = (None, None);
            }
            (requests.spans_nodes, requests.open) = (false, 0);
        }
        requests.members.extend(submission.group_rules.iter().cloned());
        requests.ran_alone |= submission.group_rules.is_empty();
        requests.most_tries = requests.most_tries.max(submission.try_number.unwrap_or(1));
        requests.was_ignored |= submission.was_ignored;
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
        requests.points.extend(formula::point(job));
    }
    rules
}
