//! The connections that have not yet said who they are. When it is full, whoever has the most seats loses one.

use std::{
    collections::BTreeMap,
    fmt,
    net::IpAddr,
    sync::{Arc, Condvar, Mutex},
    time::{Duration, Instant},
};

use rustc_hash::FxHashMap;
use sledger_wire::Socket;

const SEATS: usize = 512;

/// Up to this many connections from one origin are given a second to speak, however full the lobby is.
const FAIR_SHARE: usize = 16;
const GRACE: Duration = Duration::from_secs(1);

pub const CROWDED: &str = "too many connections from this host or user have not said who they are";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    Host(IpAddr),
    User(u32),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(address) => address.fmt(f),
            Self::User(uid) => write!(f, "uid {uid}"),
        }
    }
}

#[derive(Default)]
pub struct Lobby {
    seats: Mutex<Seats>,
    freed: Condvar,
}

#[derive(Default)]
struct Seats {
    /// Each origin's connections, oldest first.
    by_origin: FxHashMap<Origin, BTreeMap<u64, (Instant, Socket)>>,
    /// Evicted connections count until their threads have left.
    taken: usize,
    last_number: u64,
}

pub struct Seat {
    lobby: Arc<Lobby>,
    origin: Origin,
    number: u64,
}

impl Lobby {
    /// Waits for a free seat. Later callers wait in the kernel's queue meanwhile.
    pub fn enter(self: &Arc<Self>, origin: Origin, socket: &Socket) -> Seat {
        let mut seats = self.seats.lock().unwrap();
        while seats.taken >= SEATS {
            seats.evict_one();
            seats = self.freed.wait_timeout(seats, Duration::from_millis(20)).unwrap().0;
        }
        seats.taken += 1;
        seats.last_number += 1;
        let number = seats.last_number;
        seats.by_origin.entry(origin).or_default().insert(number, (Instant::now(), socket.clone()));
        Seat { lobby: Arc::clone(self), origin, number }
    }
}

impl Seats {
    fn evict_one(&mut self) -> Option<()> {
        let rank = |seats: &&mut BTreeMap<u64, _>| (seats.len(), seats.keys().next().map(|oldest| !oldest));
        let busiest = self.by_origin.values_mut().max_by_key(rank)?;
        let is_greedy = busiest.len() > FAIR_SHARE;
        let oldest = busiest.first_entry().filter(|oldest| is_greedy || oldest.get().0.elapsed() > GRACE)?;
        oldest.remove().1.stop_reading();
        Some(())
    }
}

impl Seat {
    pub fn origin(&self) -> Origin {
        self.origin
    }

    pub fn is_evicted(&self) -> bool {
        let seats = self.lobby.seats.lock().unwrap();
        !seats.by_origin.get(&self.origin).is_some_and(|seats| seats.contains_key(&self.number))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut seats = self.lobby.seats.lock().unwrap();
        seats.taken -= 1;
        if let Some(of_origin) = seats.by_origin.get_mut(&self.origin) {
            of_origin.remove(&self.number);
            if of_origin.is_empty() {
                seats.by_origin.remove(&self.origin);
            }
        }
        self.lobby.freed.notify_one();
    }
}
