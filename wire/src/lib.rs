//! The protocol between nodes, users and `sledger serve`, and a node's side of it.
//!
//! A connection opens with a [`handshake`], in which each side learns who the other is and both get
//! a key. All else travels in a [`Channel`], sealed with that key.

mod backlog;
mod channel;
mod credential;
mod error;
pub mod handshake;
mod munge;
mod noise;
mod outage;
mod plugstack;
mod sack;
mod snapshot;
mod socket;
pub mod standalone;

pub use backlog::{Backlog, Forwarded, MAX_DELIVERY, Receipt, Sender};
pub use channel::Channel;
pub use credential::{Authority, Method};
pub use error::Error;
pub use munge::Munge;
pub use outage::Outage;
pub use plugstack::{Arguments, Destination, Remote};
pub use snapshot::{MAX_SNAPSHOT, send_snapshot};
pub use socket::{Address, Socket};
