//! Keeps samples and their groups for further passes, in a temporary file once they are many.

use std::{
    cmp::Reverse,
    io::{BufRead, BufReader, BufWriter, Read, Seek, Write},
};

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use sledger_record::Text;
use tempfile::SpooledTempFile;

use super::Sample;

const MOST_BYTES_IN_MEMORY: usize = 8 << 20;
const MOST_COUNTED_GROUPS: usize = 50_000;
const CANNOT_WRITE: &str = "cannot write a temporary file; TMPDIR names the folder";

pub struct Replay {
    file: BufWriter<SpooledTempFile>,
    sizes: FxHashMap<Text, u64>,
}

impl Replay {
    pub(super) fn new() -> Self {
        Self { file: BufWriter::new(SpooledTempFile::new(MOST_BYTES_IN_MEMORY)), sizes: FxHashMap::default() }
    }

    pub fn push(&mut self, group: Option<Text>, sample: &Sample) -> Result<()> {
        let encoded = minicbor::to_vec((group.as_deref(), sample))?;
        if let Some(group) = group {
            *self.sizes.entry(group).or_default() += 1;
        }
        // Misra and Gries's summary: a large group outlasts any number of names that are used once.
        if self.sizes.len() > MOST_COUNTED_GROUPS {
            self.sizes.values_mut().for_each(|size| *size -= 1);
            self.sizes.retain(|_, size| *size > 0);
        }
        let length = u32::try_from(encoded.len())?.to_le_bytes();
        self.file.write_all(&length).and_then(|()| self.file.write_all(&encoded)).context(CANNOT_WRITE)
    }

    pub fn largest_groups(&self, most: usize) -> Vec<Text> {
        let mut groups = Vec::from_iter(&self.sizes);
        groups.sort_unstable_by_key(|(group, size)| (Reverse(**size), *group));
        groups.into_iter().take(most).map(|(group, _)| group.clone()).collect()
    }

    pub fn for_each(&mut self, mut visit: impl FnMut(Option<&str>, Sample)) -> Result<()> {
        self.file.rewind().context(CANNOT_WRITE)?;
        let (mut kept, mut length, mut item) = (BufReader::new(self.file.get_mut()), [0; 4], Vec::new());
        while !kept.fill_buf()?.is_empty() {
            kept.read_exact(&mut length)?;
            item.resize(u32::from_le_bytes(length) as usize, 0);
            kept.read_exact(&mut item)?;
            let (group, sample) = minicbor::decode(&item)?;
            visit(group, sample);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_come_back_from_the_file_and_a_late_group_is_found() {
        let sample = |n: u64| [Some(n), None, Some(u64::MAX - n), Some(n << 40), Some(u64::MAX)];
        let name = |n: u64| if n > 299_000 { "late".to_owned() } else { n.to_string() };
        let (mut replay, mut next) = (Replay::new(), 0);
        (0..300_000).try_for_each(|n| replay.push(Some(name(n).into()), &sample(n))).unwrap();
        assert!(replay.file.get_ref().is_rolled() && replay.sizes.len() <= MOST_COUNTED_GROUPS);
        assert_eq!(replay.largest_groups(1), [Text::from("late")]);
        let check = |group: Option<&str>, kept| {
            assert_eq!((group, kept), (Some(&*name(next)), sample(next)));
            next += 1;
        };
        replay.for_each(check).unwrap();
        assert_eq!(next, 300_000);
    }
}
