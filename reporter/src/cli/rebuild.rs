//! `sledger rebuild`

use std::io::Write;

use anyhow::Result;
use sledger_model::table::human::count;
use sledger_site::diagnostics::{stdout, warn};

use super::source::StoreArgs;

const EXAMPLES: &str =
    "It is safe while jobs are being recorded and reports run, and may be stopped at any time.

Examples:
  sledger rebuild                           When `sledger doctor` advises it
  sledger rebuild --store /backup/inquiry";

/// Derive the store's runs, columns and indexes anew from the records that it holds
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    store: StoreArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let store = self.store.open_to_change()?;
        let set_aside = store.set_aside()?.len();
        store.rebuild()?;
        if let damaged @ 1.. = store.set_aside()?.len().saturating_sub(set_aside) {
            warn(format_args!(
                "{} set aside; `sledger doctor` says which",
                count(damaged as u64, "damaged record")
            ));
        }
        let mut out = stdout();
        writeln!(out, "rebuilt {}", count(store.count_runs()?, "run"))?;
        Ok(out.flush()?)
    }
}
