//! How much the readers of a log hold in memory, and the limits of that.

use std::ops::Add;

/// A rule with many inputs lists them in one line, of any length. What names a job is far shorter.
pub const KEPT_OF_A_LINE: usize = 1 << 20;

pub const MOST_JOBS: usize = 500_000;
const MOST_BYTES: usize = 512 << 20;
pub const LOG_LIMIT: &str = "the log is beyond the limit of 500,000 jobs, or 512 MiB of what it says of them";

/// About what a text takes besides its letters, with its place in a list or a map.
const TEXT_BYTES: usize = 48;

#[derive(Clone, Copy, Default)]
pub struct Kept {
    pub jobs: usize,
    pub bytes: usize,
}

impl Kept {
    pub fn is_within_limits(self) -> bool {
        self.jobs <= MOST_JOBS && self.bytes <= MOST_BYTES
    }
}

impl Add for Kept {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { jobs: self.jobs + other.jobs, bytes: self.bytes + other.bytes }
    }
}

pub fn weight(text: &str) -> usize {
    TEXT_BYTES + text.len()
}

/// Only the first is told in full.
#[derive(Default)]
pub struct Faults {
    pub first: Option<String>,
    pub count: u64,
}

impl Faults {
    pub fn add(&mut self, words: impl FnOnce() -> String) {
        self.first.get_or_insert_with(words);
        self.count += 1;
    }

    pub fn append(&mut self, later: Self) {
        *self = Self { first: self.first.take().or(later.first), count: self.count + later.count };
    }
}
