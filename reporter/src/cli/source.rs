//! Finds where jobs come from.

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, bail};
use jiff::tz::TimeZone;
use nix::unistd::{AccessFlags, eaccess};

use super::import::DumpArgs;
use crate::{
    diagnostics::warn,
    query::{Ledger, Viewer},
    settings::{self, Settings},
    store::Store,
};

/// How long a report waits for a writer before it answers without the newest records.
const FOLD_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
#[error(
    "no jobs yet: there is no store at {}.\n\
     Run `sledger import` to copy your history from sacct, or name a source with --store, --server or --data",
    .0.display()
)]
pub struct NoStore(PathBuf);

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
        let site = Settings::load()?.store.or_else(settings::controller_store);
        site.filter(|dir| is_open_to_me(dir)).map_or_else(settings::personal_store, Ok)
    }

    fn named(&self) -> Option<PathBuf> {
        self.store
            .clone()
            .or_else(|| env::var_os("SLEDGER_STORE").filter(|dir| !dir.is_empty()).map(PathBuf::from))
    }

    /// The store, with all that has been recorded so far.
    pub fn open(&self) -> Result<Store> {
        let dir = self.dir()?;
        if self.named().is_none() && !dir.exists() {
            bail!(NoStore(dir));
        }
        let store = Store::open(&dir)?;
        fold_inbox(&store);
        Ok(store)
    }
}

/// Whether this user may enter the folder, or make it.
fn is_open_to_me(dir: &Path) -> bool {
    let may = |path: &Path, access| eaccess(path, access).is_ok();
    may(dir, AccessFlags::R_OK | AccessFlags::X_OK)
        || (!dir.exists() && dir.parent().is_some_and(|parent| may(parent, AccessFlags::W_OK)))
}

/// What is in the database can still be reported when the inbox cannot be taken in.
pub fn fold_inbox(store: &Store) {
    if !store.is_writable() {
        if store.inbox().is_some_and(|inbox| inbox.files().is_ok_and(|files| !files.is_empty())) {
            warn(
                "the newest records are left out: they are in the inbox, and you may not write to the store",
            );
        }
        return;
    }
    match store.fold_inbox(FOLD_PATIENCE) {
        Ok(folded) => folded.warnings().into_iter().for_each(warn),
        Err(error) => warn(format_args!("the newest records are left out, and stay in the inbox: {error:#}")),
    }
}

#[derive(clap::Args, Clone, Default)]
pub struct SourceArgs {
    #[command(flatten)]
    pub store: StoreArgs,
    /// Read this dump as `sledger import` would, and keep nothing; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with = "store")]
    pub data: Vec<PathBuf>,
    #[command(flatten)]
    pub dump: DumpArgs,
}

impl SourceArgs {
    /// If `clusters` is a single name, a dump's jobs that name no cluster get it.
    pub fn open(&self, clusters: &[String], zone: &TimeZone) -> Result<Box<dyn Ledger>> {
        if !self.data.is_empty() {
            let cluster = if let [only] = clusters { Some(only.trim()) } else { None };
            return Ok(Box::new(self.dump.read(&self.data, cluster, zone)?.view(Viewer::Admin)));
        }
        Ok(Box::new(self.store.open()?.view(Viewer::Admin)))
    }
}
