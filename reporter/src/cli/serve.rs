//! `sledger serve`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use nix::unistd::Uid;
use sledger_server::{Access, Listener, SETTINGS_OF_SERVER, serve};
use sledger_site::{
    diagnostics::{WrongUsage, note, warn},
    settings::Settings,
};
use sledger_store::Store;

use super::{source::StoreArgs, watching::Watch};

const EXAMPLES: &str = "Examples:
  sledger serve                           As SlurmUser on the controller, with the settings in sledger.toml
  sledger serve --listen 0.0.0.0:6820     For nodes and login hosts; callers are known through munge or auth/slurm
  sledger serve --socket /run/sledger/socket     For this host's users; needs neither";

/// Receive the nodes' records, and answer users, each about their own jobs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Listen on this TCP address [default: `listen` in sledger.toml]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Vec<String>,
    /// Listen on this Unix socket [default: `socket` in sledger.toml]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    #[command(flatten)]
    store: StoreArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let settings = Settings::load()?;
        let read_at_start = settings.read_at_start();
        let (addresses, socket) = match (self.listen, self.socket) {
            (listen, None) if listen.is_empty() => {
                (Vec::from_iter(settings.listen.clone()), settings.socket.clone())
            }
            given => given,
        };
        if addresses.is_empty() && socket.is_none() {
            let path = Settings::path();
            bail!(WrongUsage(format!(
                "give --listen or --socket, or set `listen` or `socket` in {}",
                path.display()
            )));
        }
        let dir = self.store.site_dir()?;
        let store = Store::even_if_full(&dir, Store::create)?;

        if let Err(error) = store.note_name_holders() {
            warn(format_args!("{:#}", error.context("cannot note who has the user names in the store")));
        }

        let authority = settings.authority();
        if !addresses.is_empty()
            && let Err(error) = authority.round_trip()
        {
            warn(format_args!("nobody can connect over TCP until credentials work: {error}"));
        }
        if Uid::effective().is_root() {
            warn("the server needs no privileges: run it as the owner of the store");
        }
        let mut listeners =
            addresses.iter().map(|address| Listener::tcp(address)).collect::<Result<Vec<_>>>()?;
        if let Some(path) = socket {
            listeners.push((Listener::unix(&path)?, path.display().to_string()));
        }
        if let Err(error) = note_settings(&store, read_at_start) {
            warn(format_args!(
                "{:#}",
                error.context("cannot note the settings, so `doctor` may miss a change")
            ));
        }
        let (listeners, bound): (_, Vec<_>) = listeners.into_iter().unzip();
        note(format_args!("sledger: serving {} on {}", dir.display(), bound.join(" and ")));
        let watch = Watch::of(&store, &settings).map(Watch::by_the_server);
        let catch_up =
            move |store: &Store, occasion| watch.iter().try_for_each(|watch| watch.catch_up(store, occasion));
        serve(&store, dir, listeners, authority, Access::of_site(), Box::new(catch_up))
    }
}

fn note_settings(store: &Store, settings: String) -> Result<()> {
    if store.note::<String>(SETTINGS_OF_SERVER)?.as_ref() == Some(&settings) {
        return Ok(());
    }
    let batch = store.batch()?;
    batch.set_note(SETTINGS_OF_SERVER, settings).and_then(|()| batch.commit()).map(drop)
}
