//! `sledger web`

mod source;

use std::path::PathBuf;

use anyhow::{Result, bail};
use sledger_site::diagnostics::WrongUsage;
use sledger_web::{Endpoint, Portal};

use self::source::PortalSource;
use super::{output::ZoneArgs, selection::SelectionArgs, source::SourceArgs};

/// Serve a portal: your jobs, workflows, accounts and the cluster, in a browser and as JSON
#[derive(clap::Args)]
#[command(
    after_help = "The first line of output is the URL to open, or with --socket the one for a proxy. It runs until it is stopped.

Examples:
  sledger web                           For you alone; the URL holds a secret
  sledger web --listen 127.0.0.1:8765   The same on a port of your choice, for ssh -L
  sledger web --data dump.psv
  sledger web --socket /run/sledger-web/socket --user-header X-Forwarded-User     For a site, behind its proxy"
)]
pub struct Args {
    /// Listen on this address; port 0 picks a free one [default: 127.0.0.1:0]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Listen on this Unix socket, which only you can open; with --user-header, your group too
    #[arg(long, value_name = "PATH", conflicts_with = "listen")]
    socket: Option<PathBuf>,
    /// The path under which a proxy shows the portal [default: /, or Passenger's]
    #[arg(long, value_name = "PATH", value_parser = sledger_web::parse_base)]
    base: Option<String>,
    /// Show each request the view of the user that this header names. It needs `proxies` in the server's sledger.toml
    #[arg(long, value_name = "NAME", requires = "socket", conflicts_with_all = ["listen", "store", "data"])]
    user_header: Option<hyper::header::HeaderName>,
    #[command(flatten)]
    zone: ZoneArgs,
    #[command(flatten)]
    source: SourceArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let selection = SelectionArgs { zone: self.zone, source: self.source, ..SelectionArgs::default() };
        if self.user_header.is_some() && selection.source.client()?.is_none() {
            bail!(WrongUsage(
                "--user-header needs a server, which decides what each user sees: give --server, \
                 or run as an account that cannot open the store"
                    .into()
            ));
        }
        let source = Box::new(PortalSource::new(&selection)?);
        let words = [selection.source.words(), selection.zone.words()].concat();
        // A command would read a dump's own times in the zone that it is given.
        let prefers_sites_zone = selection.zone.words().is_empty() && selection.source.data.is_empty();
        let endpoint = match (self.socket, self.user_header, self.listen) {
            (Some(path), Some(header), _) => Endpoint::for_site(&path, header)?,
            (Some(path), None, _) => Endpoint::private(&path)?,
            (None, _, Some(address)) => Endpoint::tcp(&address)?,
            (None, _, None) => Endpoint::of_passenger()?.map_or_else(|| Endpoint::tcp("127.0.0.1:0"), Ok)?,
        };
        let base = self.base.map_or_else(|| endpoint.base(), Ok)?;
        sledger_web::serve(
            endpoint,
            Portal { source, zone: selection.zone(), base, prefers_sites_zone, words },
        )
    }
}
