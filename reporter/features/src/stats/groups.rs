//! Gathers samples by group in little memory, however many groups there are.
//!
//! Full batches go to temporary files, sorted by group and laid out metric by metric. Merging them
//! then needs room for one metric of one group: eight bytes a job.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    io::{BufRead, BufReader, BufWriter, Read, Seek, Write},
};

use anyhow::{Context, Result};
use minicbor::{Decode, Encode};
use rustc_hash::FxHashMap;
use sledger_record::Text;
use tempfile::SpooledTempFile;

use super::{Distribution, Group, Metric, Sample};

const BATCH_BYTES: usize = 64 << 20;

/// A smaller batch never reaches the disk.
const SPOOLED_BYTES: usize = 4 << 20;

/// A hash table's slot, with its slack, and an allocation's overhead.
const BYTES_PER_GROUP: usize = 160;

pub struct Groups {
    batch: FxHashMap<Option<Text>, Vec<Sample>>,
    batch_bytes: usize,
    most_bytes: usize,
    sorted: Vec<SortedBatch>,
    /// Those that the ledger has worked out.
    finished: Vec<Group>,
}

impl From<Vec<Group>> for Groups {
    fn from(finished: Vec<Group>) -> Self {
        Self { finished, ..Self::default() }
    }
}

impl Default for Groups {
    fn default() -> Self {
        Self {
            batch: FxHashMap::default(),
            batch_bytes: 0,
            most_bytes: BATCH_BYTES,
            sorted: Vec::new(),
            finished: Vec::new(),
        }
    }
}

impl Groups {
    pub fn add(&mut self, label: Option<Text>, sample: Sample) -> Result<()> {
        let label_bytes = label.as_ref().map_or(0, |label| label.len());
        let samples = self.batch.entry(label).or_insert_with(|| {
            self.batch_bytes += BYTES_PER_GROUP + label_bytes;
            Vec::with_capacity(1)
        });
        samples.push(sample);
        self.batch_bytes += size_of::<Sample>();
        if self.batch_bytes >= self.most_bytes {
            self.close_batch()?;
        }
        Ok(())
    }

    fn close_batch(&mut self) -> Result<()> {
        let mut groups: Vec<_> = self.batch.drain().collect();
        groups.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let sorted = SortedBatch::write(groups).context("cannot write a temporary file in TMPDIR")?;
        self.sorted.push(sorted);
        self.batch_bytes = 0;
        Ok(())
    }

    /// Visits the groups in the order of their labels.
    pub fn drain(mut self, mut visit: impl FnMut(Group) -> Result<()>) -> Result<()> {
        self.finished.drain(..).try_for_each(&mut visit)?;
        self.close_batch()?;
        let mut batches = self.sorted;
        let mut next = BinaryHeap::new();
        let (mut holders, mut values): (Vec<usize>, Vec<u64>) = ((0..batches.len()).collect(), Vec::new());
        loop {
            for index in holders.drain(..) {
                next.extend(batches[index].next_group()?.map(|(label, jobs)| Reverse((label, index, jobs))));
            }
            let Some(Reverse((label, ..))) = next.peek() else { return Ok(()) };
            let mut group = Group { label: label.clone(), jobs: 0, metrics: Default::default() };
            while let Some(&Reverse((_, index, jobs))) = next.peek().filter(|head| head.0.0 == group.label) {
                next.pop();
                holders.push(index);
                group.jobs += jobs;
            }
            for distribution in &mut group.metrics {
                values.clear();
                for index in &holders {
                    values.extend(batches[*index].read::<Vec<u64>>()?);
                }
                *distribution = Distribution::of(&mut values);
            }
            visit(group)?;
        }
    }
}

/// For each group its label and size, then each metric's known values. Every item follows its length.
struct SortedBatch {
    file: BufReader<SpooledTempFile>,
    item: Vec<u8>,
}

impl SortedBatch {
    fn write(groups: Vec<(Option<Text>, Vec<Sample>)>) -> Result<Self> {
        let mut out = BufWriter::with_capacity(1 << 16, SpooledTempFile::new(SPOOLED_BYTES));
        let (mut item, mut values) = (Vec::new(), Vec::new());
        for (label, samples) in groups {
            write_item(&mut out, &mut item, (label, samples.len() as u64))?;
            for metric in Metric::ALL {
                values.clear();
                values.extend(samples.iter().filter_map(|sample| sample[metric as usize]));
                write_item(&mut out, &mut item, &values)?;
            }
        }
        let mut file = out.into_inner().map_err(|error| error.into_error())?;
        file.rewind()?;
        Ok(Self { file: BufReader::with_capacity(1 << 16, file), item: Vec::new() })
    }

    fn next_group(&mut self) -> Result<Option<(Option<Text>, u64)>> {
        if self.file.fill_buf()?.is_empty() { Ok(None) } else { self.read().map(Some) }
    }

    fn read<T: for<'a> Decode<'a, ()>>(&mut self) -> Result<T> {
        let mut length = [0; 4];
        self.file.read_exact(&mut length)?;
        self.item.resize(u32::from_le_bytes(length) as usize, 0);
        self.file.read_exact(&mut self.item)?;
        Ok(minicbor::decode(&self.item)?)
    }
}

fn write_item(out: &mut impl Write, scratch: &mut Vec<u8>, item: impl Encode<()>) -> Result<()> {
    scratch.clear();
    minicbor::encode(item, &mut *scratch)?;
    out.write_all(&u32::try_from(scratch.len())?.to_le_bytes())?;
    Ok(out.write_all(scratch)?)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(4), ..ProptestConfig::default() })]

        #[test]
        fn batches_of_any_size_give_each_group_all_its_values(
            jobs in prop::collection::vec((prop::option::of(0..6u8), any::<Sample>()), 0..80),
            most_bytes in 1..3000usize,
        ) {
            let mut groups = Groups { most_bytes, ..Groups::default() };
            let mut plain = BTreeMap::<_, Vec<Sample>>::new();
            for (label, sample) in jobs {
                let label = label.map(|label| Text::from(label.to_string()));
                groups.add(label.clone(), sample).unwrap();
                plain.entry(label).or_default().push(sample);
            }
            let mut merged = Vec::new();
            groups.drain(|group| {
                merged.push((group.label, group.jobs, group.metrics));
                Ok(())
            }).unwrap();
            let expected = plain.into_iter().map(|(label, samples)| {
                let values = |metric: Metric| samples.iter().filter_map(|sample| sample[metric as usize]).collect::<Vec<_>>();
                (label, samples.len() as u64, Metric::ALL.map(|metric| Distribution::of(&mut values(metric))))
            });
            prop_assert_eq!(merged, expected.collect::<Vec<_>>());
        }
    }
}
