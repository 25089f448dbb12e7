//! Keeps samples for a second pass, in a temporary file once they are many.

use std::io::{BufRead, BufReader, BufWriter, Read, Seek, Write};

use anyhow::{Context, Result};
use tempfile::SpooledTempFile;

use super::Sample;

const MOST_BYTES_IN_MEMORY: usize = 8 << 20;

pub struct Replay(BufWriter<SpooledTempFile>);

impl Replay {
    pub fn new() -> Self {
        Self(BufWriter::new(SpooledTempFile::new(MOST_BYTES_IN_MEMORY)))
    }

    pub fn push(&mut self, sample: &Sample) -> Result<()> {
        let encoded = minicbor::to_vec(sample)?;
        let written =
            self.0.write_all(&[encoded.len().try_into()?]).and_then(|()| self.0.write_all(&encoded));
        written.context("cannot write a temporary file; TMPDIR names the folder")
    }

    pub fn for_each(self, mut visit: impl FnMut(Sample)) -> Result<()> {
        let mut kept = BufReader::new(self.0.into_inner()?);
        kept.rewind()?;
        let mut buffer = [0; 256];
        while let Some(&length) = kept.fill_buf()?.first() {
            let framed = &mut buffer[..=length.into()];
            kept.read_exact(framed)?;
            visit(minicbor::decode(&framed[1..])?);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_come_back_from_the_file() {
        let sample = |n: u64| [Some(n), None, Some(u64::MAX - n), Some(n << 40), Some(u64::MAX)];
        let (mut replay, mut next) = (Replay::new(), 0);
        (0..300_000).try_for_each(|n| replay.push(&sample(n))).unwrap();
        assert!(replay.0.get_ref().is_rolled());
        let check = |kept| {
            assert_eq!(kept, sample(next));
            next += 1;
        };
        replay.for_each(check).unwrap();
        assert_eq!(next, 300_000);
    }
}
