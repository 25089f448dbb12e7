//! What lies in the database's blobs: CBOR or packed cells, and a checksum.

use minicbor::{Decode, Encode};
use rusqlite::Row;

/// A row does not hold what was written. Other errors are the database's or the disk's.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the store is damaged; run `sledger doctor`")]
pub struct Damaged;

pub fn encode(value: &impl Encode<()>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(256);
    minicbor::encode(value, &mut bytes).expect("writing to a vector cannot fail");
    bytes
}

pub fn decode<T: for<'a> Decode<'a, ()>>(bytes: &[u8]) -> Result<T, Damaged> {
    minicbor::decode(bytes).map_err(|_| Damaged)
}

/// Anything but a blob is empty, which passes no check.
pub fn bytes<'a>(row: &'a Row, column: usize) -> &'a [u8] {
    row.get_ref_unwrap(column).as_bytes().unwrap_or_default()
}

/// The checksum also covers `place`, so that the bytes are not taken for another row's.
pub fn sealed(mut bytes: Vec<u8>, place: i64) -> Vec<u8> {
    bytes.extend((crc32fast::hash(&bytes) ^ place as u32).to_le_bytes());
    bytes
}

pub fn sealed_copy(bytes: &[u8], place: i64) -> Vec<u8> {
    let mut copy = Vec::with_capacity(bytes.len() + 4);
    copy.extend_from_slice(bytes);
    sealed(copy, place)
}

pub fn unsealed(blob: &[u8], place: i64) -> Result<&[u8], Damaged> {
    let bytes = &blob[..blob.len().checked_sub(4).ok_or(Damaged)?];
    if crc32fast::hash(bytes) ^ place as u32 == checksum(blob) { Ok(bytes) } else { Err(Damaged) }
}

pub fn checksum(blob: &[u8]) -> u32 {
    blob.last_chunk().map_or(0, |end| u32::from_le_bytes(*end))
}
