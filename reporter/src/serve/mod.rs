//! `sledger serve`: takes records from nodes and answers users, one thread a connection.
//!
//! A connection sits in the [`lobby`] until it has proved who it is and got a place in the [`turns`].
//! So every kind of caller meets a limit of its own, and none can crowd out the others.

mod abilities;
mod access;
mod answers;
mod client;
mod deliveries;
mod folding;
mod journal;
mod listener;
mod lobby;
mod protocol;
mod protocol_1;
mod snapshots;
mod turns;
mod watching;

use std::{path::PathBuf, sync::Arc, thread, time::Duration};

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sledger_wire::{
    Munge, Socket,
    handshake::{self, Caller, Purpose},
};

pub use self::{
    access::Access,
    client::Client,
    listener::Listener,
    watching::{Occasion, Watch},
};
use self::{
    answers::Answers,
    deliveries::Deliveries,
    folding::Folding,
    journal::Journal,
    lobby::{Lobby, Seat},
    snapshots::Snapshots,
    watching::Watching,
};
use crate::store::Store;

/// How long a caller has to prove who it is.
const HANDSHAKE_TIME: Duration = Duration::from_secs(5);

struct Server {
    munge: Munge,
    access: Access,
    lobby: Arc<Lobby>,
    deliveries: Deliveries,
    snapshots: Snapshots,
    answers: Answers,
    folding: Folding,
    refusals: Journal,
}

/// Returns only if it cannot start. Whenever it is killed, nothing that it has confirmed is lost.
pub fn serve(
    store: &Store,
    dir: PathBuf,
    listeners: Vec<Listener>,
    munge: Munge,
    access: Access,
    watch: Watch,
) -> Result<()> {
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    let (watching, watchers_store) = (Arc::new(Watching::new(watch)), Store::open(&dir)?);
    let server = Arc::new(Server {
        munge,
        access,
        lobby: Arc::default(),
        deliveries: Deliveries::start(&dir)?,
        snapshots: Snapshots::new(),
        answers: Answers::new(dir, Arc::clone(&watching)),
        folding: Folding::default(),
        refusals: Journal::default(),
    });
    for listener in listeners {
        let server = Arc::clone(&server);
        thread::Builder::new().spawn(move || server.accept_for_ever(&listener))?;
    }
    thread::Builder::new().spawn(move || watching.run(&watchers_store))?;
    server.folding.run(store, &server.snapshots)
}

impl Server {
    fn accept_for_ever(self: &Arc<Self>, listener: &Listener) -> ! {
        loop {
            let started = listener.accept().and_then(|(socket, origin)| {
                let (server, seat) = (Arc::clone(self), self.lobby.enter(origin, &socket));
                thread::Builder::new().spawn(move || server.attend(socket, seat))
            });
            if let Err(error) = started {
                self.refusals.warn(format_args!("cannot take a connection: {error}"));
                thread::sleep(Duration::from_millis(50));
            }
        }
    }

    fn attend(&self, mut socket: Socket, seat: Seat) {
        let origin = seat.origin();
        if let Err(reason) = self.admit(&mut socket, seat) {
            self.refusals.warn(format_args!("dropped a connection from {origin}: {reason}"));
        }
    }

    fn admit(&self, socket: &mut Socket, seat: Seat) -> Result<(), String> {
        let refuse = |socket: &Socket, reason: String| {
            handshake::refuse(socket.clone(), &reason);
            reason
        };
        socket.allow(HANDSHAKE_TIME);
        let caller = Caller::identify(socket, &self.munge).map_err(|error| {
            let reason = if seat.is_evicted() { lobby::CROWDED.to_owned() } else { error.to_string() };
            refuse(socket, reason)
        })?;
        let place = match caller.purpose {
            Purpose::Deliver | Purpose::Snapshot if !self.access.may_deliver(caller.uid) => {
                Err(format!("only root and SlurmUser may submit records, and this is uid {}", caller.uid))
            }
            Purpose::Deliver => self.deliveries.turns.join(caller.uid),
            Purpose::Snapshot if self.deliveries.turns.has_queue() => {
                Err("final records wait, and go before snapshots".into())
            }
            Purpose::Snapshot => self.snapshots.turns.join(caller.uid),
            Purpose::Query => self.answers.turns.join(caller.uid),
        };
        let place = place.map_err(|reason| refuse(socket, reason))?;
        drop(seat);

        let mut channel = caller.admit(socket.clone()).map_err(|error| error.to_string())?;
        match caller.purpose {
            Purpose::Deliver => self.deliveries.receive(&mut channel, place),
            Purpose::Snapshot => self.snapshots.receive(&mut channel),
            Purpose::Query => self.answers.answer(&mut channel, place, &self.access, &self.folding),
        }
    }
}
