//! `sledger serve`: takes records from nodes and answers users, one thread a connection.
//!
//! A connection counts as [`unauthenticated`] until it has proved who it is and got a permit from the [`limiter`].
//! So every kind of caller meets a limit of its own, and none can crowd out the others.

mod access;
mod answers;
mod client;
mod deliveries;
mod ingest;
mod listener;
mod protocol;
mod recent_budgets;
mod snapshots;
mod throttled_log;
mod unauthenticated;
mod watching;

use std::{
    io,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::Duration,
};

use anyhow::Result;
use nix::sys::{
    prctl::set_thp_disable,
    resource::{Resource, getrlimit, setrlimit},
};
use rustix::process::getpriority_process;
use sledger_store::Store;
use sledger_wire::{
    Authority, Socket,
    handshake::{self, Caller, Purpose},
};

pub use self::{
    access::Access,
    answers::check,
    client::Client,
    listener::Listener,
    protocol::{Item, MOST_GROUPS, Request},
    watching::{Occasion, Watch},
};
use self::{
    answers::Answers,
    deliveries::Deliveries,
    ingest::Ingest,
    snapshots::Snapshots,
    throttled_log::ThrottledLog,
    unauthenticated::{Slot, Unauthenticated},
    watching::Watching,
};

/// The store's note of the settings with which its server started.
pub const SETTINGS_OF_SERVER: &str = "settings of the server";

/// How long a caller has to prove who it is.
const HANDSHAKE_TIME: Duration = Duration::from_secs(5);

/// Threads that wait for a connection, on each listener.
const SPARE_THREADS: usize = 64;

struct Door {
    listener: Listener,
    waiting: AtomicUsize,
}

struct Server {
    authority: Authority,
    access: Access,
    unauthenticated: Arc<Unauthenticated>,
    deliveries: Deliveries,
    snapshots: Snapshots,
    answers: Answers,
    ingest: Ingest,
    refusals: ThrottledLog,
}

/// Returns only if it cannot start. Whenever it is killed, nothing that it has confirmed is lost.
pub fn serve(
    store: &Store,
    dir: PathBuf,
    listeners: Vec<Listener>,
    authority: Authority,
    access: Access,
    watch: Watch,
) -> Result<()> {
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    // Huge pages would double the memory of so many threads. A kernel that refuses has none to give.
    let _ = set_thp_disable(true);
    let (watching, watchers_store) = (Arc::new(Watching::new(watch)), Store::open(&dir)?);
    let server = Arc::new(Server {
        authority,
        access,
        unauthenticated: Arc::default(),
        deliveries: Deliveries::start(&dir)?,
        snapshots: Snapshots::new(),
        answers: Answers::new(dir, Arc::clone(&watching)),
        ingest: Ingest::default(),
        refusals: ThrottledLog::default(),
    });
    for listener in listeners {
        server.add_thread(&Arc::new(Door { listener, waiting: AtomicUsize::new(0) }))?;
    }
    thread::Builder::new().spawn(move || watching.run(&watchers_store))?;
    server.ingest.run(store, &server.snapshots)
}

impl Server {
    /// Each thread takes a connection and attends to it, and one always stays behind to take the next.
    /// Starting a thread for each would cost more than all the rest of a delivery.
    fn accept(self: &Arc<Self>, door: &Arc<Door>) {
        loop {
            let accepted = door.listener.accept().and_then(|(socket, origin)| {
                let slot = self.unauthenticated.enter(origin, &socket);
                if door.waiting.fetch_sub(1, Ordering::SeqCst) == 1 {
                    self.add_thread(door)?;
                }
                Ok((socket, slot))
            });
            let (mut socket, slot) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    self.refusals.warn(format_args!("cannot take a connection: {error}"));
                    thread::sleep(Duration::from_millis(50));
                    continue;
                }
            };
            let (origin, niceness) = (slot.origin(), getpriority_process(None));
            if let Err(reason) = self.admit(&mut socket, slot) {
                self.refusals.warn(format_args!("dropped a connection from {origin}: {reason}"));
            }
            // A query has lowered the thread's priority for good.
            if getpriority_process(None) != niceness || door.waiting.load(Ordering::SeqCst) >= SPARE_THREADS {
                return;
            }
            door.waiting.fetch_add(1, Ordering::SeqCst);
        }
    }

    /// If it fails, the caller takes the thread's place.
    fn add_thread(self: &Arc<Self>, door: &Arc<Door>) -> io::Result<()> {
        door.waiting.fetch_add(1, Ordering::SeqCst);
        let (server, door) = (Arc::clone(self), Arc::clone(door));
        thread::Builder::new().spawn(move || server.accept(&door)).map(drop)
    }

    fn admit(&self, socket: &mut Socket, slot: Slot) -> Result<(), String> {
        let refuse = |socket: &Socket, reason: String| {
            handshake::refuse(socket.clone(), &reason);
            reason
        };
        socket.allow(HANDSHAKE_TIME);
        let caller = Caller::identify(socket, &self.authority).map_err(|error| {
            let reason =
                if slot.is_evicted() { unauthenticated::CROWDED.to_owned() } else { error.to_string() };
            refuse(socket, reason)
        })?;
        let permit = match caller.purpose {
            Purpose::Deliver | Purpose::Snapshot if !self.access.may_deliver(caller.uid) => {
                Err(format!("only root and SlurmUser may submit records, and this is uid {}", caller.uid))
            }
            Purpose::Deliver => self.deliveries.limiter.join(caller.uid),
            Purpose::Snapshot if self.deliveries.limiter.has_queue() => {
                Err("final records wait, and go before snapshots".into())
            }
            Purpose::Snapshot => self.snapshots.limiter.join(caller.uid),
            Purpose::Query => self.answers.limiter.join(caller.uid),
        };
        let permit = permit.map_err(|reason| refuse(socket, reason))?;
        drop(slot);

        let (purpose, name) = (caller.purpose, caller.name.clone());
        let mut channel = caller.admit(socket.clone()).map_err(|error| error.to_string())?;
        match purpose {
            Purpose::Deliver => self.deliveries.receive(&mut channel, permit),
            Purpose::Snapshot => self.snapshots.receive(&mut channel),
            Purpose::Query => self.answers.answer(&mut channel, (permit, name), &self.access, &self.ingest),
        }
    }
}
