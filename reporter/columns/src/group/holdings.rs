//! The columns that the books are made of, besides those of the totals.

use anyhow::Result;
use sledger_model::{books::tariff::Tariff, charging::Holding, fields::inner, totals::Facts};

use crate::{catalog::ColumnId, cells::UNKNOWN, chunk::Chunk};

pub struct Holdings<'a> {
    span: [&'a [i64]; 2],
    billing: &'a [i64],
    /// Of the nodes, the CPUs and the GPUs.
    joules: [&'a [i64]; 3],
    nodes: Option<&'a [i64]>,
}

impl<'a> Holdings<'a> {
    pub fn read(chunk: &'a Chunk, tariff: &Tariff) -> Result<Self> {
        let numbers = |name| chunk.numbers(ColumnId::named(name)?);
        Ok(Self {
            span: [numbers(inner::CREDITED_FROM)?, numbers(inner::CREDITED_UNTIL)?],
            billing: numbers("billing")?,
            joules: [numbers("energy_j")?, numbers("cpu_energy_j")?, numbers("gpu_energy_j")?],
            nodes: tariff.power.node_cpus.map(|_| numbers("nodes")).transpose()?,
        })
    }

    #[inline]
    pub fn of(&self, row: u32, facts: &Facts, is_waived: bool) -> Holding {
        let figure = |numbers: &[i64]| u64::try_from(numbers[row as usize]).ok();
        let [start, end] = self.span.map(|times| times[row as usize]);
        let [node_joules, cpu_joules, gpu_joules] = self.joules.map(figure);
        Holding {
            traits: facts.traits,
            is_waived,
            span: (start != UNKNOWN && end != UNKNOWN).then_some((start, end)),
            elapsed: facts.elapsed,
            held: [facts.cpus, facts.gpus, facts.memory, figure(self.billing)],
            nodes: self.nodes.and_then(figure),
            shards: facts.shards,
            node_joules,
            cpu_joules,
            gpu_joules,
        }
    }
}
