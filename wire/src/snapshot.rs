//! A running step's figures on their way to the server. They are sent once, and never kept.

use std::time::{Duration, Instant};

use minicbor::bytes::ByteSlice;

use crate::{
    Error,
    handshake::{Purpose, Server},
};

/// In bytes. One takes about 400, and 100 more for each GPU.
pub const MAX_SNAPSHOT: usize = 16 << 10;

const PATIENCE: Duration = Duration::from_secs(5);

/// `frame` is asked once the server listens, so that the snapshot can say how old it is by then.
pub fn send_snapshot(server: &Server, frame: impl FnOnce() -> Vec<u8>) -> Result<(), Error> {
    let mut channel = server.connect(Purpose::Snapshot, Instant::now() + PATIENCE)?;
    channel.send(&<&ByteSlice>::from(&frame()[..]))?;
    channel.flush()
}
