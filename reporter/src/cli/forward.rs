//! `sledger forward`.

use std::{io::Write, path::PathBuf};

use anyhow::Result;
use sledger_wire::{Destination, Forwarded, Remote};

use crate::system::{
    diagnostics::stdout,
    forward::{destination, forward},
};

const EXAMPLES: &str = "Examples:
  sledger forward       As root on a compute node, from a timer, with the settings in plugstack.conf
  sledger forward --server head:6820 --spool /var/lib/sledger/inbox     From a backup controller";

/// Send the records that are waiting on this node to the server
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The server [default: server= in plugstack.conf]
    #[arg(long, value_name = "HOST:PORT")]
    server: Option<String>,
    /// The folder that holds the records [default: spool= in plugstack.conf]
    #[arg(long, value_name = "DIR")]
    spool: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let summary = match destination(self.server.as_deref(), self.spool.as_deref())? {
            Destination::Store(_) => "nothing to send: this node writes straight to the store".to_owned(),
            Destination::Server(remote) => summary(&remote, forward(&remote)?),
        };
        let mut out = stdout();
        writeln!(out, "{summary}")?;
        Ok(out.flush()?)
    }
}

fn summary(Remote { address, spool, .. }: &Remote, forwarded: Option<Forwarded>) -> String {
    match forwarded {
        None => format!("no records are waiting in {}", spool.display()),
        Some(Forwarded { records, files_left: 0, .. }) => format!("sent {records} record(s) to {address}"),
        Some(Forwarded { records, files_left, .. }) => {
            format!(
                "sent {records} record(s) to {address}; {files_left} file(s) are in use, and stay for now"
            )
        }
    }
}
