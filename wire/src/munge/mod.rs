//! Credentials from this host's munge daemon.

mod commands;
mod library;

use std::path::PathBuf;

use crate::{Error, standalone};

/// This host's munge daemon.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Munge {
    /// `None` for munge's own default.
    pub socket: Option<PathBuf>,
}

impl Munge {
    /// A credential that proves our uid, and shows `secret` to the user `reader` alone.
    pub fn encode(&self, secret: &[u8], reader: u32) -> Result<Vec<u8>, Error> {
        (if standalone::is_on() { commands::encode } else { library::encode })(self, secret, reader)
    }

    /// The uid that made a credential, and the secret in it.
    pub fn decode(&self, credential: &[u8]) -> Result<(u32, Vec<u8>), Error> {
        (if standalone::is_on() { commands::decode } else { library::decode })(self, credential)
    }
}
