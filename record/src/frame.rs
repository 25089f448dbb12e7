//! How records lie in a file: `0, COBS(version, CBOR record, CRC-32), 0`.
//!
//! COBS leaves no zero inside a frame. So a reader finds the next record after a torn one, and no
//! text that a user puts into a job can pass for a record.

use std::io::{self, BufRead, Read};

use crate::Record;

/// Raised only by a change that older readers must not skip over.
pub const VERSION: u8 = 1;

/// The most bytes that a framed record may take.
pub const MAX_FRAME: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error("a record of {0} bytes is over the limit of {MAX_FRAME}")]
pub struct TooLarge(usize);

/// Why a frame gave no record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("a record was torn or damaged")]
    Damaged,
    /// Its checksum holds, so a later version can read it.
    #[error("a record was written by a newer version of slurm-ledger")]
    Newer,
}

pub fn encode(record: &Record) -> Result<Vec<u8>, TooLarge> {
    let mut body = Vec::with_capacity(512);
    body.push(VERSION);
    match record.original() {
        Some(original) => body.extend(original),
        None => minicbor::encode(record, &mut body).expect("writing to a vector cannot fail"),
    }
    body.extend(crc32fast::hash(&body).to_le_bytes());

    let mut frame = vec![0; cobs::max_encoding_length(body.len()) + 2];
    let length = cobs::encode(&body, &mut frame[1..]);
    frame.truncate(length + 2);
    if frame.len() > MAX_FRAME { Err(TooLarge(frame.len())) } else { Ok(frame) }
}

fn decode(frame: &mut [u8]) -> Result<Record, Unreadable> {
    let length = cobs::decode_in_place(frame).map_err(|_| Unreadable::Damaged)?;
    let (body, checksum) = frame[..length].split_last_chunk().ok_or(Unreadable::Damaged)?;
    match body {
        _ if crc32fast::hash(body) != u32::from_le_bytes(*checksum) => Err(Unreadable::Damaged),
        [] => Err(Unreadable::Damaged),
        [VERSION, cbor @ ..] => Record::keeping_all_of(cbor).ok_or(Unreadable::Newer),
        _ => Err(Unreadable::Newer),
    }
}

/// The records in a stream of frames.
pub struct Frames<R> {
    input: R,
    frame: Vec<u8>,
}

impl<R: BufRead> Frames<R> {
    pub fn new(input: R) -> Self {
        Self { input, frame: Vec::new() }
    }

    fn read(&mut self) -> io::Result<Option<Result<Record, Unreadable>>> {
        loop {
            self.frame.clear();
            if (&mut self.input).take(MAX_FRAME as u64).read_until(0, &mut self.frame)? == 0 {
                return Ok(None);
            }
            if self.frame.pop_if(|last| *last == 0).is_none() && self.frame.len() == MAX_FRAME {
                self.input.skip_until(0)?;
                return Ok(Some(Err(Unreadable::Damaged)));
            }
            if !self.frame.is_empty() {
                return Ok(Some(decode(&mut self.frame)));
            }
        }
    }
}

impl<R: BufRead> Iterator for Frames<R> {
    type Item = io::Result<Result<Record, Unreadable>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::{JobId, JobRecord};

    fn job(id: u32, name: &str) -> Record {
        let mut job = JobRecord { id: JobId::plain(id), ..JobRecord::default() };
        job.request.name = Some(name.into());
        Record::Job(job)
    }

    fn read(bytes: &[u8]) -> Vec<Result<Record, Unreadable>> {
        Frames::new(bytes).map(Result::unwrap).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_torn_record_costs_only_itself(name in "(?s).{0,300}", cut in any::<prop::sample::Index>(), hole in 0..9_usize) {
            let torn = encode(&job(2, &name)).unwrap();
            let kept = 2 + cut.index(torn.len() - 4);
            let bytes = [encode(&job(1, &name)).unwrap(), torn[..kept].to_vec(), vec![0; hole], encode(&job(3, &name)).unwrap()];
            prop_assert_eq!(read(&bytes.concat()), [Ok(job(1, &name)), Err(Unreadable::Damaged), Ok(job(3, &name))]);
        }

        #[test]
        fn noise_gives_no_record(noise in prop::collection::vec(any::<u8>(), 0..2000)) {
            prop_assert!(read(&noise).iter().all(Result::is_err));
        }
    }

    #[test]
    fn a_newer_record_is_told_from_a_damaged_one() {
        let mut body = vec![VERSION + 1, 42];
        body.extend(crc32fast::hash(&body).to_le_bytes());
        assert_eq!(read(&cobs::encode_vec(&body)), [Err(Unreadable::Newer)]);
    }

    #[test]
    fn the_size_limit_holds_for_writing_and_reading() {
        assert!(encode(&job(1, &"x".repeat(MAX_FRAME))).is_err());
        let bytes = [vec![1; 3 * MAX_FRAME], encode(&job(1, "a")).unwrap()].concat();
        assert_eq!(read(&bytes), [Err(Unreadable::Damaged), Ok(job(1, "a"))]);
    }
}
