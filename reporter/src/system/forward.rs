//! Sends the records that wait in a node's spool to the server.

use std::{io::ErrorKind, path::Path, time::Duration};

use anyhow::{Context, Result, bail};
use sledger_wire::{Backlog, Destination, Forwarded, Outage, Remote, Sender};

use super::{
    diagnostics::warn,
    settings::{self, Settings},
};

const CONNECT_TIME: Duration = Duration::from_secs(20);

/// What plugstack.conf says, but for the server and the spool that are given.
pub fn destination(server: Option<&str>, spool: Option<&Path>) -> Result<Destination> {
    let mut words = settings::plugstack_line().map(|line| line.arguments).unwrap_or_default();
    if let Some(server) = server {
        words.retain(|word| !word.starts_with("store="));
        words.push(format!("server={server}"));
    } else if words.is_empty() {
        let file = settings::plugstack_conf();
        bail!("{} gives spank_sledger.so no server=; name one with --server", file.display());
    }
    if let Some(spool) = spool {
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

/// `None` if no record is waiting.
pub fn forward(remote: &Remote) -> Result<Option<Forwarded>> {
    let (backlog, address, spool) = (Backlog::at(&remote.spool), &remote.address, remote.spool.display());
    let waiting = match backlog.spool().files() {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        files => files.with_context(|| format!("cannot read the spool {spool}"))?,
    };
    if waiting.is_empty() {
        return Ok(None);
    }
    let server = Settings::load()?.server_of(remote);
    let forwarded = Sender::connect(&server, CONNECT_TIME)
        .and_then(|mut sender| backlog.forward(&mut sender, None))
        .with_context(|| format!("cannot send to the server at {address}; the records stay in {spool}"))?;
    Outage::of(&remote.spool).end();
    Ok(Some(forwarded))
}
