//! A node's records on their way to the server. One leaves the spool only with the server's receipt.

use std::{
    io::{self, BufRead, ErrorKind, Read},
    path::Path,
    time::{Duration, Instant},
};

use minicbor::{Decode, Encode, bytes::ByteSlice};
use sledger_record::{
    frame::MAX_FRAME,
    spool::{Access, Sealed, Spool},
};

use crate::{
    Channel, Error,
    handshake::{Purpose, Server},
};

/// The spool is kept in files of about this size, each of which a step has time to send.
const PIECE: usize = 64 << 10;

/// The most bytes in one delivery: a piece, the record that fills it, and their wrapping.
pub const MAX_DELIVERY: usize = PIECE + MAX_FRAME + 16;

/// Its length is the number of lost records that the log has told.
const TOLD: &str = "lost-and-told";

/// The server's answer to a delivery.
#[derive(Debug, Encode, Decode)]
pub enum Receipt {
    /// The records are on the server's disk.
    #[n(0)]
    Stored,
    #[n(1)]
    NotStored(#[n(0)] String),
}

/// A connection that delivers framed records. The server need not be able to read them.
pub struct Sender(Channel);

impl Sender {
    pub fn connect(server: &Server, patience: Duration) -> Result<Self, Error> {
        server.connect(Purpose::Deliver, Instant::now() + patience).map(Self)
    }

    pub fn deliver(&mut self, frames: &[u8]) -> Result<(), Error> {
        self.0.socket.allow(Duration::from_secs(30));
        let sent = self.0.send(&<&ByteSlice>::from(frames)).and_then(|()| self.0.flush());
        // A server that hangs up early has said why.
        match self.0.receive(4096).map_err(|unanswered| sent.err().unwrap_or(unanswered))? {
            Receipt::Stored => Ok(()),
            Receipt::NotStored(reason) => Err(Error::Refused(reason)),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Forwarded {
    pub records: u64,
    /// Files that another process was writing or sending, or that there was no time for.
    pub files_left: u64,
}

#[derive(Clone, Debug)]
pub struct Backlog {
    spool: Spool,
}

impl Backlog {
    pub fn at(dir: &Path) -> Self {
        Self { spool: Spool::at(dir) }
    }

    pub fn spool(&self) -> &Spool {
        &self.spool
    }

    /// Appends a frame, unless the spool would then hold more than `cap` bytes.
    pub fn keep(&self, frame: &[u8], cap: u64) -> io::Result<()> {
        self.spool.create()?;
        if self.spool.size()?.saturating_add(frame.len() as u64) > cap {
            return Err(io::Error::new(
                ErrorKind::QuotaExceeded,
                format!("it has reached its cap of {cap} bytes (spool_max=)"),
            ));
        }
        let appender = self.spool.appender("steps")?;
        appender.append(frame)?;
        if appender.size().is_ok_and(|size| size >= PIECE as u64) {
            // The record is safe, and the next step tries again.
            let _ = self.spool.seal();
        }
        Ok(())
    }

    /// Counts a record that was neither kept nor delivered, and gives the count so far.
    pub fn count_loss(&self) -> io::Result<u64> {
        self.spool.count_losses(1)
    }

    /// The count so far, if it has changed since this was last asked.
    pub fn untold_losses(&self) -> Option<u64> {
        let losses = Some(self.losses()).filter(|losses| *losses > 0)?;
        let told = self.spool.folder().and_then(|folder| folder.file(TOLD, Access::Append)).ok()?;
        (told.metadata().ok()?.len() != losses && told.set_len(losses).is_ok()).then_some(losses)
    }

    pub fn losses(&self) -> u64 {
        self.spool.losses()
    }

    /// Sends the files, oldest first. After the first, it starts none later than `until`.
    pub fn forward(&self, sender: &mut Sender, until: Option<Instant>) -> Result<Forwarded, Error> {
        let mut forwarded = Forwarded::default();
        for path in self.spool.seal()? {
            if forwarded.records > 0 && until.is_some_and(|until| Instant::now() > until) {
                forwarded.files_left += 1;
                continue;
            }
            match Sealed::open(&path)? {
                Some(file) if file.is_complete() => {
                    forwarded.records += send_file(file.bytes(), sender)?;
                    file.remove()?;
                }
                Some(_) => forwarded.files_left += 1,
                None => {}
            }
        }
        Ok(forwarded)
    }
}

/// Sends whole frames at a time, and counts them.
fn send_file(mut file: impl BufRead, sender: &mut Sender) -> Result<u64, Error> {
    let mut records = 0;
    loop {
        let mut frames = Vec::new();
        (&mut file).take(PIECE as u64).read_to_end(&mut frames)?;
        if frames.last().is_some_and(|last| *last != 0) {
            (&mut file).take(MAX_FRAME as u64).read_until(0, &mut frames)?;
        }
        if frames.is_empty() {
            return Ok(records);
        }
        sender.deliver(&frames)?;
        records += frames.split(|byte| *byte == 0).filter(|frame| !frame.is_empty()).count() as u64;
    }
}
