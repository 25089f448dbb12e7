//! What can go wrong on a connection.

use std::io::{self, ErrorKind};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", describe(.0))]
    Io(io::Error),
    #[error("munge: {0}")]
    Munge(String),
    #[error("auth/slurm: {0}")]
    Sack(String),
    /// In the server's words.
    #[error("the server refused: {0}")]
    Refused(String),
    #[error(
        "it runs as uid {0}, which is not root, SlurmUser or the configured server user, so it is not trusted"
    )]
    Untrusted(u32),
    #[error("it says that it runs as uid {0}, and cannot prove that")]
    Unproven(u32),
    #[error("the other side does not speak the sledger protocol")]
    Foreign,
    #[error(
        "the server speaks protocol {server}, and its client {client}; upgrade slurm-ledger on the {}'s host",
        if server < client { "server" } else { "client" }
    )]
    Version { server: u32, client: u32 },
    #[error("a message of {size} bytes is over the limit of {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("the credential was made for another connection")]
    Replayed,
    #[error("a message was altered on its way, or comes from someone else")]
    Forged,
}

/// Not `#[from]`, which would make it the source too, and so print its text twice.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

fn describe(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => "timed out".to_owned(),
        ErrorKind::UnexpectedEof => "the connection was closed early".to_owned(),
        _ => error.to_string(),
    }
}
