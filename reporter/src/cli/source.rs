//! Finds where jobs come from.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use jiff::tz::TimeZone;
use nix::unistd::{AccessFlags, eaccess};
use sledger_import::machine::local_limits;
use sledger_model::{
    answer::{Answer, Caveat},
    books::tariff::Tariff,
    query::{Ledger, Viewer},
};
use sledger_server::Client;
use sledger_site::{diagnostics::show_caveats, forward::is_backups_store, settings, settings::Settings};
use sledger_store::{self as store, CURE_FOR_FULL_DISK, Store, View};
use sledger_wire::Address;

use super::{dump::DumpArgs, personal, watching};

/// How long a report waits for a writer before it answers without the newest records.
const FOLD_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
#[error(
    "{}.\nRun `sledger import` to copy your history from sacct, or name a source with --store, --server or --data",
    unserved_site_store().unwrap_or_else(|| format!("no jobs yet: there is no store at {}", .0.display()))
)]
pub struct NoStore(PathBuf);

/// Why this user cannot see the jobs that the site records, if that is so.
pub fn unserved_site_store() -> Option<String> {
    let settings = Settings::load().ok().filter(|settings| matches!(settings.site_server(), Ok(None)))?;
    let dir = settings.site_store().filter(|dir| !is_open_to_me(dir))?;
    Some(format!(
        "this site records jobs in {}, which you cannot open, and names no server for its users: ask an admin to \
         run `sledger serve`",
        dir.display()
    ))
}

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Where jobs come from")]
pub struct StoreArgs {
    /// The store's folder [default: $SLEDGER_STORE, the site's, or a personal one]
    #[arg(long, value_name = "DIR")]
    store: Option<PathBuf>,
}

impl StoreArgs {
    /// The store that this user would write to. It may not exist yet.
    pub fn dir(&self) -> Result<PathBuf> {
        if let Some(named) = self.named() {
            return Ok(named);
        }
        let site = Settings::load()?.site_store();
        site.filter(|dir| is_open_to_me(dir)).map_or_else(settings::personal_store, Ok)
    }

    /// Like `dir`, but never a personal store.
    pub fn site_dir(&self) -> Result<PathBuf> {
        let site = Settings::load()?.site_store();
        self.named().or(site).context("name the store with --store, or with `store` in sledger.toml")
    }

    pub fn named(&self) -> Option<PathBuf> {
        self.store.clone().or_else(|| settings::variable("SLEDGER_STORE").map(PathBuf::from))
    }

    /// The store, with all that has been recorded so far.
    pub fn open(&self) -> Result<Store> {
        Store::open(&self.existing_dir()?).inspect(fold_inbox)
    }

    pub fn open_to_change(&self) -> Result<Store> {
        Store::open_to_change(&self.existing_dir()?).inspect(fold_inbox)
    }

    pub fn existing_dir(&self) -> Result<PathBuf> {
        let dir = self.dir()?;
        if self.named().is_none() && !dir.exists() {
            bail!(NoStore(dir));
        }
        Ok(dir)
    }
}

/// Whether this user may enter the folder, or make it.
pub fn is_open_to_me(dir: &Path) -> bool {
    let may = |path: &Path, access| eaccess(path, access).is_ok();
    may(dir, AccessFlags::R_OK | AccessFlags::X_OK)
        || (!dir.exists() && dir.parent().is_some_and(|parent| may(parent, AccessFlags::W_OK)))
}

/// What is in the database can still be reported when the inbox cannot be taken in.
fn try_to_fold_inbox(store: &Store) -> Vec<Caveat> {
    if !store.is_writable() {
        let waits = store.inbox().is_some_and(|inbox| inbox.files().is_ok_and(|files| !files.is_empty()));
        let cause = || match store.dir().filter(|dir| store::is_full(dir)) {
            Some(dir) => format!("the disk of {} is full; {CURE_FOR_FULL_DISK}", dir.display()),
            None => "you may not write to the store".into(),
        };
        let words = || format!("the newest records are left out: they are in the inbox, and {}", cause());
        return Vec::from_iter(waits.then(words).map(Caveat::Unavailable));
    }
    match store.fold_inbox(FOLD_PATIENCE) {
        Ok(folded) => folded.warnings().into_iter().map(Caveat::Remark).collect(),
        Err(error) => vec![Caveat::Unavailable(format!(
            "the newest records are left out, and stay in the inbox: {error:#}"
        ))],
    }
}

pub fn fold_inbox(store: &Store) {
    show_caveats(Answer::new((), try_to_fold_inbox(store)), &TimeZone::UTC);
}

#[derive(clap::Args, Clone, Default)]
pub struct SourceArgs {
    #[command(flatten)]
    pub store: StoreArgs,
    /// Ask `sledger serve` at this address or Unix socket [default: $SLEDGER_SERVER, or the site's]
    #[arg(long, value_name = "HOST:PORT", conflicts_with_all = ["store", "data"])]
    server: Option<Address>,
    /// Read this dump as `sledger import` would, and keep nothing; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with = "store")]
    pub data: Vec<PathBuf>,
    #[command(flatten)]
    pub dump: DumpArgs,
    /// Whether the question is about the newest jobs, which only the queue may know yet.
    #[arg(skip)]
    pub wants_newest: bool,
}

impl SourceArgs {
    /// If `clusters` is a single name, a dump's jobs that name no cluster get it.
    pub fn open(&self, clusters: &[String], zone: &TimeZone) -> Result<Box<dyn Ledger>> {
        Ok(match self.client()? {
            Some(server) => Box::new(server),
            None => personal::fetching_missing_jobs(self, Box::new(self.open_view(clusters, zone)?)),
        })
    }

    /// The options as they were given, for a command that is to have the same source.
    pub fn words(&self) -> Vec<String> {
        let path = |path: &PathBuf| std::path::absolute(path).unwrap_or(path.clone()).display().to_string();
        let store = self.store.store.iter().map(|dir| ["--store".into(), path(dir)]);
        let server = self.server.iter().map(|address| ["--server".into(), address.to_string()]);
        store
            .chain(server)
            .chain(self.data.iter().map(|file| ["--data".into(), path(file)]))
            .flatten()
            .collect()
    }

    /// `None` unless the source is a server.
    pub fn client(&self) -> Result<Option<Client>> {
        let address = if self.data.is_empty() { self.server()? } else { None };
        address.map(|address| Ok(Client::new(Settings::load()?.server_at(address)))).transpose()
    }

    /// Of a source that is not a server.
    pub fn open_view(&self, clusters: &[String], zone: &TimeZone) -> Result<View> {
        if self.data.is_empty() {
            let store = Store::open(&self.store.existing_dir()?)?;
            let mut caveats = try_to_fold_inbox(&store);
            caveats.extend(
                watching::try_to_catch_up(&store)
                    .err()
                    .map(|error| Caveat::Unavailable(format!("{error:#}"))),
            );
            caveats.extend(personal::catch_up(self, &store));
            return Ok(store.view(Viewer::Admin).with_caveats(caveats).with_limits_from(local_limits));
        }
        let cluster = if let [only] = clusters { Some(only.trim()) } else { None };
        Ok(self.dump.read(&self.data, cluster, zone)?.view(Viewer::Admin).with_limits_from(local_limits))
    }

    /// The folder of the source, unless that is a dump or a server.
    pub fn store_dir(&self) -> Result<Option<PathBuf>> {
        (self.data.is_empty() && self.server()?.is_none()).then(|| self.store.existing_dir()).transpose()
    }

    /// That of the source, without opening it.
    pub fn tariff(&self) -> Result<Arc<Tariff>> {
        match self.server()?.filter(|_| self.data.is_empty()) {
            Some(address) => Client::new(Settings::load()?.server_at(address)).tariff(),
            None => settings::tariff().map(Arc::new),
        }
    }

    /// Whether no source is named, and the site has none for this user.
    pub fn is_personal(&self) -> Result<bool> {
        let is_named = !self.data.is_empty() || self.store.named().is_some() || self.server()?.is_some();
        Ok(!is_named && Settings::load()?.site_store() != Some(self.store.dir()?))
    }

    /// Options come before variables, and those before the site's settings. Among equals a store wins.
    fn server(&self) -> Result<Option<Address>> {
        if self.server.is_some() || self.store.named().is_some() {
            return Ok(self.server.clone());
        }
        if let Some(address) = server_in_environment()? {
            return Ok(Some(address));
        }
        let settings = Settings::load()?;
        // A login host may have an empty folder where the controller has the store,
        // and a backup controller's has only the jobs that ended while it was in charge.
        let is_here = |dir: PathBuf| is_open_to_me(&dir) && Store::exists(&dir) && !is_backups_store(&dir);
        if settings.site_store().is_some_and(is_here) { Ok(None) } else { settings.site_server() }
    }
}

pub fn server_in_environment() -> Result<Option<Address>> {
    settings::variable("SLEDGER_SERVER")
        .map(|named| named.to_string_lossy().parse())
        .transpose()
        .context("SLEDGER_SERVER")
}
