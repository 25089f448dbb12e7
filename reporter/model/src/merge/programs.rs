//! Adds up the programs of a run's steps.

use std::{cmp::Reverse, collections::BTreeMap};

use minicbor::{Decode, Encode};
use sledger_record::{Bytes, Millis, NodeRecord, StepId, Text};

use super::curve::Curve;

/// Stands for all that ran too briefly, or used too little, to be kept by name.
pub const OTHER: &str = "other";

/// Of the names of a run, the first so many in the alphabet are added up, so that the order of records cannot matter.
const MOST_NAMES: usize = 256;

/// Below this, the CPU time that no program accounts for is only that of starting up.
const NOTABLE: Millis = Millis(1000);

const SOME_WORK: Millis = Millis(100);

/// Slurm runs a copy of the script under this name.
const BATCH_SCRIPT: &str = "slurm_script";

/// Each name's CPU time, and its peak in one step on one node.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(transparent)]
pub struct ProgramSums(#[n(0)] BTreeMap<Text, (Millis, Bytes)>);

impl ProgramSums {
    pub fn add(&mut self, record: &NodeRecord) {
        for program in record.programs.iter().flatten() {
            let (cpu, peak) = self.0.entry(program.name.clone()).or_default();
            (*cpu, *peak) = (*cpu + program.cpu, program.peak_memory.max(*peak));
            if self.0.len() > MOST_NAMES {
                self.0.pop_last();
            }
        }
    }

    /// The one with most of `cpu`, or [`OTHER`] if that has less than a fifth. Where none did any work to speak of, the
    /// largest that the script started.
    pub fn main(&self, cpu: Millis) -> Option<Text> {
        let rank = |(name, (own, peak)): &(&Text, &(Millis, Bytes))| {
            ((*own >= SOME_WORK).then_some(*own), name.as_str() != BATCH_SCRIPT, *peak)
        };
        let (name, (own, _)) = self.0.iter().max_by_key(rank)?;
        let least = cpu.0 / if self.0.len() == MOST_NAMES { 2 } else { 5 };
        Some(if cpu < NOTABLE || own.0 >= least { name.clone() } else { OTHER.into() })
    }
}

/// One program, over all steps and nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct Program {
    pub name: Text,
    pub cpu: Millis,
    /// Over all nodes. It and `span` are unknown for [`OTHER`].
    pub peak_memory: Option<Bytes>,
    /// From when it was first seen to when it was last, in milliseconds since 1970.
    pub span: Option<(i64, i64)>,
    pub steps: Vec<StepId>,
}

/// The most CPU time first, and [`OTHER`] last. Their CPU times add up to that of the records. Empty if none names any.
pub fn programs(records: &[NodeRecord]) -> Vec<Program> {
    let mut by_name = BTreeMap::<&Text, Vec<_>>::new();
    for record in records {
        for program in record.programs.iter().flatten().filter(|program| program.name.as_str() != OTHER) {
            let [from, until] = [program.from, program.until].map(|after| {
                record.start_ms.saturating_add_unsigned(after.0.saturating_mul(1000)).min(record.end_ms)
            });
            by_name.entry(&program.name).or_default().push((record.step, program, from..until));
        }
    }
    let mut all = Vec::from_iter(by_name.into_iter().map(|(name, each)| {
        let held = each.iter().map(|(_, program, span)| {
            (span.start..span.end.max(span.start.saturating_add(1)), program.peak_memory.0)
        });
        let mut steps = Vec::from_iter(each.iter().map(|(step, ..)| *step));
        steps.sort();
        steps.dedup();
        Program {
            name: name.clone(),
            cpu: each.iter().fold(Millis(0), |sum, (_, program, _)| sum + program.cpu),
            peak_memory: Curve::sum(held).map(|curve| Bytes(curve.peak())),
            span: each
                .iter()
                .map(|(.., span)| (span.start, span.end))
                .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))),
            steps,
        }
    }));
    all.sort_by_key(|program| Reverse((program.cpu, program.peak_memory)));
    let total = records.iter().filter_map(|record| record.usage.cpu).fold(Millis(0), |sum, cpu| sum + cpu);
    let rest = all.iter().fold(total.0, |rest, program| rest.saturating_sub(program.cpu.0));
    if rest > 0 && records.iter().any(|record| record.programs.is_some()) {
        let (peak_memory, span, steps) = Default::default();
        all.push(Program { name: OTHER.into(), cpu: Millis(rest), peak_memory, span, steps });
    }
    all
}
