//! The I/O totals that Darshan recorded for one program through one interface.

use std::fmt;

use minicbor::{Decode, Encode};

use crate::{Bytes, Millis, Text, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct IoProfile {
    #[n(0)]
    pub cluster: Option<Text>,
    /// The job's raw id.
    #[n(1)]
    pub job: u32,
    #[n(2)]
    pub uid: u32,
    #[n(3)]
    pub start: Timestamp,
    #[n(4)]
    pub runtime: Millis,
    #[n(5)]
    pub processes: u32,
    #[n(6)]
    pub program: Option<Text>,
    #[n(7)]
    pub interface: IoInterface,
    #[n(8)]
    pub operations: u64,
    /// Read and written.
    #[n(9)]
    pub bytes: Bytes,
    /// Darshan ran out of room, so the totals are lower bounds.
    #[n(10)]
    pub partial: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(index_only)]
pub enum IoInterface {
    #[n(0)]
    Posix,
    #[n(1)]
    MpiIo,
    #[n(2)]
    Stdio,
    /// The kernel's counts of read and write calls, as the SPANK plugin records them.
    #[n(3)]
    Syscall,
    /// The requests that reached disks and file servers, as the SPANK plugin records them.
    #[n(4)]
    Storage,
}

impl IoInterface {
    pub fn name(self) -> &'static str {
        ["posix", "mpiio", "stdio", "syscall", "storage"][self as usize]
    }
}

impl fmt::Display for IoInterface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
