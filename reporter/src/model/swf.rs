//! A job in the Standard Workload Format.

use std::ops::{Index, IndexMut};

pub const FIELDS: usize = 18;
pub const UNKNOWN: f64 = -1.0;

/// Numbered from 0.
#[derive(Clone, Copy, Debug)]
pub enum Field {
    Job,
    Submit,
    Wait,
    Run,
    Allocated,
    AverageCpuTime,
    UsedMemory,
    Requested,
    RequestedTime,
    RequestedMemory,
    Status,
    User,
    Group,
    Executable,
    Queue,
    Partition,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SwfJob(pub [f64; FIELDS]);

impl Default for SwfJob {
    fn default() -> Self {
        Self([UNKNOWN; FIELDS])
    }
}

impl Index<Field> for SwfJob {
    type Output = f64;

    fn index(&self, field: Field) -> &f64 {
        &self.0[field as usize]
    }
}

impl IndexMut<Field> for SwfJob {
    fn index_mut(&mut self, field: Field) -> &mut f64 {
        &mut self.0[field as usize]
    }
}
