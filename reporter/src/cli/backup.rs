//! `sledger backup`.

use std::{io::Write, path::PathBuf};

use anyhow::{Context, Result};

use super::source::StoreArgs;
use crate::{store::Store, system::diagnostics::stdout};

const EXAMPLES: &str = "Examples:
  sledger backup /backup/sledger-$(date +%F)        Safe while jobs are being recorded
  sledger jobs --store /backup/sledger-2026-03-01   A backup is a store like any other";

/// Copy the store, consistently, into a new folder
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The folder to make; it must be new or empty
    path: PathBuf,
    #[command(flatten)]
    store: StoreArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let path = self.path.display();
        self.store.open()?.back_up(&self.path).with_context(|| format!("cannot back up to {path}"))?;
        let runs = Store::open_untouched(&self.path)?.count_runs()?;
        let mut out = stdout();
        writeln!(out, "backed up {runs} run(s) to {path}")?;
        Ok(out.flush()?)
    }
}
