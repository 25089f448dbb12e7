//! `sledger forward`.

use std::{
    io::{ErrorKind, Write},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use sledger_wire::{Backlog, Destination, Outage, Remote, Sender};

use crate::system::{
    diagnostics::{stdout, warn},
    settings,
};

const EXAMPLES: &str = "Examples:
  sledger forward       As root on a compute node, from a timer, with the settings in plugstack.conf
  sledger forward --server head:6820 --spool /var/lib/sledger/inbox     From a backup controller";

const CONNECT_TIME: Duration = Duration::from_secs(20);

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
        let summary = match self.destination()? {
            Destination::Store(_) => "nothing to send: this node writes straight to the store".to_owned(),
            Destination::Server(remote) => forward(&remote)?,
        };
        let mut out = stdout();
        writeln!(out, "{summary}")?;
        Ok(out.flush()?)
    }

    fn destination(self) -> Result<Destination> {
        let mut words = settings::plugstack_line().map(|line| line.arguments).unwrap_or_default();
        if let Some(server) = self.server {
            words.retain(|word| !word.starts_with("store="));
            words.push(format!("server={server}"));
        } else if words.is_empty() {
            let file = settings::plugstack_conf();
            bail!("{} gives spank_sledger.so no server=; name one with --server", file.display());
        }
        if let Some(spool) = self.spool {
            words.push(format!("spool={}", std::path::absolute(spool)?.display()));
        }
        match Destination::parse(&words) {
            (None, mistakes) => bail!(mistakes.join("; ")),
            (Some(destination), mistakes) => {
                mistakes.into_iter().for_each(warn);
                Ok(destination)
            }
        }
    }
}

fn forward(remote: &Remote) -> Result<String> {
    let (backlog, address, spool) = (Backlog::at(&remote.spool), &remote.address, remote.spool.display());
    let waiting = match backlog.spool().files() {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        files => files.with_context(|| format!("cannot read the spool {spool}"))?,
    };
    if waiting.is_empty() {
        return Ok(format!("no records are waiting in {spool}"));
    }
    let server = settings::Settings::load()?.server_of(remote);
    let forwarded = Sender::connect(&server, CONNECT_TIME)
        .and_then(|mut sender| backlog.forward(&mut sender, None))
        .with_context(|| format!("cannot send to the server at {address}; the records stay in {spool}"))?;
    Outage::of(&remote.spool).end();
    let left = match forwarded.files_left {
        0 => String::new(),
        files => format!("; {files} file(s) are in use, and stay for now"),
    };
    Ok(format!("sent {} record(s) to {address}{left}", forwarded.records))
}
