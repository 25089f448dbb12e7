//! How a step failed, and which failed step accounts for its run's end.

use std::cmp::Reverse;

use minicbor::{Decode, Encode};
use sledger_record::{NodeRecord, Outcome, State, StepId, StepRecord, Text};

use super::hosts;

/// Slurm's `SIG_OOM`, which it keeps in place of a wait status.
const OUT_OF_MEMORY: u32 = 253;
/// A shell's exit code for a command that a signal ended, and srun's for a task, less that signal.
pub const SIGNALLED: u32 = 128;
pub const SIGKILL: u32 = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(flat)]
pub enum Ending {
    #[n(0)]
    Code(#[n(0)] u32),
    #[n(1)]
    Signal(#[n(0)] u32),
    #[n(2)]
    OutOfMemory,
}

impl Ending {
    /// `None` for success, and where nothing is known.
    pub fn of(exit_code: Option<u32>, signal: Option<u32>) -> Option<Self> {
        let positive = |number: Option<u32>| number.filter(|number| *number > 0);
        positive(signal).map(Self::Signal).or(positive(exit_code).map(Self::Code))
    }

    pub fn is_sigkill(self) -> bool {
        self == Self::Signal(SIGKILL) || self == Self::Code(SIGNALLED + SIGKILL)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Failure {
    #[n(0)]
    pub ending: Ending,
    #[n(1)]
    pub step: StepId,
    /// Unknown where only sacct tells of a step on several nodes.
    #[n(2)]
    pub node: Option<Text>,
    /// By that node's clock, if it measured the step.
    #[n(3)]
    end_ms: Option<i64>,
}

impl Failure {
    pub fn on_node(record: &NodeRecord) -> Option<Self> {
        let ending = match record.wait_status.unwrap_or(0) {
            status if status & 0xff == OUT_OF_MEMORY || record.usage.oom_kills > Some(0) => {
                Ending::OutOfMemory
            }
            status => Ending::of(Some(status >> 8 & 0xff), Some(status & 0x7f))?,
        };
        Some(Self { ending, step: record.step, node: Some(record.node.clone()), end_ms: Some(record.end_ms) })
    }

    pub fn of_step(step: &StepRecord) -> Option<Self> {
        let ending = match step.state {
            Some(State::OutOfMemory) => Ending::OutOfMemory,
            _ => Ending::of(step.exit_code, step.signal)?,
        };
        let node = step.node_list.clone().filter(|list| hosts::is_one(list));
        Some(Self { ending, step: step.id, node, end_ms: None })
    }

    /// Keeps, of each ending, the failure that [`Self::behind`] would choose. The order of adding does not matter.
    pub fn add_to(self, kept: &mut Vec<Self>) {
        match kept.binary_search_by_key(&self.ending, |known| known.ending) {
            _ if self.step == StepId::EXTERN => {}
            Ok(place) if self.rank() > kept[place].rank() => kept[place] = self,
            Ok(_) => {}
            Err(place) => kept.insert(place, self),
        }
    }

    /// The last step, since a script's status is its last command's. In it the first node, whose failure
    /// may have ended the others.
    fn rank(&self) -> impl Ord + '_ {
        let is_out_of_memory = self.ending == Ending::OutOfMemory;
        (self.step, is_out_of_memory, self.end_ms.map(Reverse), Reverse(&self.node), self.ending)
    }

    /// A step may fail without harm, so only one that ended as its run did is blamed.
    /// `is_exact` is false if the run's exit code may be sacct's, which prints 139 as 11.
    pub fn behind(outcome: &Outcome, is_exact: bool, failures: impl Iterator<Item = Self>) -> Option<Self> {
        let of_run = Ending::of(outcome.exit_code, outcome.signal);
        let exited_with = |code: u32| {
            of_run == Some(Ending::Code(code))
                || (!is_exact && of_run == Some(Ending::Code(code % SIGNALLED)))
        };
        let killed_by = |signal: u32| {
            of_run == Some(Ending::Signal(signal)) || exited_with(signal.saturating_add(SIGNALLED))
        };
        let fits = |failure: &Self| match (outcome.state, failure.ending) {
            _ if failure.step == StepId::EXTERN => false,
            (Some(State::OutOfMemory), ending) => ending == Ending::OutOfMemory,
            // srun exits with 1 when a task is killed for memory.
            (_, Ending::OutOfMemory) => exited_with(1) || killed_by(SIGKILL),
            (_, Ending::Signal(signal)) => killed_by(signal),
            (_, Ending::Code(code)) => exited_with(code),
        };
        matches!(outcome.state, Some(State::Failed | State::OutOfMemory))
            .then(|| failures.filter(fits).max_by(|a, b| a.rank().cmp(&b.rank())))?
    }
}
