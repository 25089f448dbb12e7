//! Takes records from nodes. Deliveries that arrive together share one sync of the inbox.

use std::{
    io::{self, ErrorKind},
    iter,
    path::Path,
    process,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use minicbor::bytes::ByteVec;
use sledger_record::spool::{INBOX, Spool};
use sledger_site::limiter::{Limiter, Limits, Permit};
use sledger_wire::{Channel, Error, MAX_DELIVERY, Receipt};

use super::throttled_log::ThrottledLog;

const LIMITS: Limits =
    Limits { what: "deliveries", running_each: 256, running: 256, present_each: 768, present: 768 };

/// How long a node may wait for its turn, and take over each delivery.
const PATIENCE: Duration = Duration::from_secs(10);

type Delivery = (Vec<u8>, mpsc::Sender<Receipt>);

pub struct Deliveries {
    pub limiter: Arc<Limiter<u32>>,
    writer: mpsc::Sender<Delivery>,
}

impl Deliveries {
    pub fn start(store: &Path) -> io::Result<Self> {
        let (inbox, (writer, deliveries)) = (Spool::at(store.join(INBOX)), mpsc::channel());
        inbox.create()?;
        thread::Builder::new().spawn(move || write(&inbox, &deliveries))?;
        Ok(Self { limiter: Limiter::new(LIMITS), writer })
    }

    /// Answers each delivery with a receipt, until the node hangs up.
    pub fn receive(&self, channel: &mut Channel, mut permit: Permit<u32>) -> Result<(), String> {
        let mut turn = permit.wait_for_turn(PATIENCE);
        while turn.is_ok() {
            channel.socket.allow(PATIENCE);
            match channel.receive::<ByteVec>(MAX_DELIVERY) {
                Ok(frames) => {
                    let receipt = self.store(frames.into());
                    if reply(channel, &receipt).is_err() {
                        // The node stopped waiting. It will send these records again, which is harmless.
                        return Ok(());
                    }
                }
                Err(Error::Io(error)) if hung_up(&error) => return Ok(()),
                Err(error) => turn = Err(error.to_string()),
            }
        }
        turn.inspect_err(|reason| {
            let _ = reply(channel, &Receipt::NotStored(reason.clone()));
            channel.socket.discard_input();
        })
    }

    fn store(&self, frames: Vec<u8>) -> Receipt {
        let (sender, receipt) = mpsc::channel();
        let _ = self.writer.send((frames, sender));
        receipt.recv().unwrap_or_else(|_| Receipt::NotStored("its writer has stopped".into()))
    }
}

fn hung_up(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset)
}

fn reply(channel: &mut Channel, receipt: &Receipt) -> Result<(), Error> {
    channel.socket.allow(PATIENCE);
    channel.send(receipt)?;
    channel.flush()
}

fn write(inbox: &Spool, deliveries: &mpsc::Receiver<Delivery>) {
    let (name, log) = (format!("server-{}", process::id()), ThrottledLog::default());
    while let Ok(first) = deliveries.recv() {
        let (frames, senders): (Vec<_>, Vec<_>) = iter::once(first).chain(deliveries.try_iter()).unzip();
        let failure = inbox.append_durably(&name, &frames).err().map(|error| {
            let failure = format!("cannot write to {}: {error}", inbox.dir().display());
            log.warn(format_args!("{failure}; the nodes keep their records meanwhile"));
            failure
        });
        for sender in senders {
            let _ = sender.send(failure.clone().map_or(Receipt::Stored, Receipt::NotStored));
        }
    }
}
