//! One cluster's hours, for each pool of resources and each stretch of time.

use std::collections::BTreeMap;

use sledger_model::{key::Key, spans::Span};
use sledger_record::Text;

use super::{Calculation, hours::Cell};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pool {
    /// It has each node once, however many partitions share it.
    Total,
    /// What the calculation has no key for is `None`.
    Row { partition: Option<Text>, gpu_type: Option<Text> },
}

pub struct Grid<'a> {
    pub calculation: &'a Calculation<'a>,
    /// Where the stretches begin, and where the last one ends.
    pub cuts: Vec<i64>,
    pub pools: BTreeMap<Pool, Vec<Cell>>,
}

impl Grid<'_> {
    pub fn stretch(&self, index: usize) -> Span {
        self.cuts[index]..self.cuts[index + 1]
    }

    /// The index of the stretch that has this moment.
    pub fn stretch_at(&self, time: i64) -> Option<usize> {
        Some(self.cuts.partition_point(|cut| *cut <= time))
            .filter(|passed| *passed < self.cuts.len())?
            .checked_sub(1)
    }

    /// The pools to which a resource belongs on a node in these partitions.
    pub fn pools_of(&self, partitions: &[Text], gpu_type: Option<&Text>) -> Vec<Pool> {
        let calculation = self.calculation;
        let mut chosen =
            Vec::from_iter(partitions.iter().map(Some).filter(|name| calculation.has_partition(*name)));
        if chosen.is_empty() && !calculation.has_partition(None) {
            return Vec::new();
        } else if chosen.is_empty() || !calculation.is_by(Key::Partition) {
            chosen = vec![None];
        }
        let gpu_type = gpu_type.filter(|_| calculation.is_by(Key::GpuType));
        let row = |partition: Option<&Text>| Pool::Row {
            partition: partition.cloned(),
            gpu_type: gpu_type.cloned(),
        };
        chosen.into_iter().map(row).chain([Pool::Total]).collect()
    }

    pub fn cells(&mut self, pool: Pool) -> &mut [Cell] {
        self.pools.entry(pool).or_insert_with(|| vec![Cell::default(); self.cuts.len() - 1])
    }

    /// Visits a pool's cells in each span, with the seconds that they have in it.
    pub fn spread<T>(
        &mut self,
        pool: Pool,
        spans: impl Iterator<Item = (Span, T)>,
        add: impl Fn(&mut Cell, f64, &T),
    ) {
        let cuts = &self.cuts;
        let cells = self.pools.entry(pool).or_insert_with(|| vec![Cell::default(); cuts.len() - 1]);
        for (span, what) in spans {
            let first = cuts.partition_point(|cut| *cut <= span.start).saturating_sub(1);
            let stretches = cuts[first..].windows(2).take_while(|ends| ends[0] < span.end);
            for (ends, cell) in stretches.zip(&mut cells[first..]) {
                add(cell, (ends[1].min(span.end) - ends[0].max(span.start)).max(0) as f64, &what);
            }
        }
    }
}
