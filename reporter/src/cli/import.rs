//! `sledger import`, and the options that say how to read a dump.

use std::{io::Write, path::PathBuf};

use anyhow::{Result, bail};
use jiff::tz::TimeZone;

use super::{
    output::ZoneArgs,
    source::{StoreArgs, fold_inbox},
};
use crate::{
    diagnostics::stdout,
    import::{self, Options},
    store::Store,
};

#[derive(clap::Args, Clone, Default)]
pub struct DumpArgs {
    /// The columns of a dump that has no header, as they were given to `sacct -o`
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Vec<String>,
    /// What separates a dump's columns [default: what its header shows, else |]
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    delimiter: Option<String>,
}

impl DumpArgs {
    pub fn options(&self, cluster: Option<&str>, zone: &TimeZone) -> Options {
        Options {
            columns: self.columns.clone(),
            delimiter: self.delimiter.as_ref().map(|delimiter| delimiter.replace("\\t", "\t")),
            cluster: cluster.map(Into::into),
            zone: zone.clone(),
        }
    }

    /// A store that holds these files' jobs, and ends with the process.
    pub fn read(&self, files: &[PathBuf], cluster: Option<&str>, zone: &TimeZone) -> Result<Store> {
        let store = Store::temporary()?;
        import::import_files(&store, files, &self.options(cluster, zone))?;
        Ok(store)
    }
}

/// Load history from sacct or from saved files
#[derive(clap::Args)]
pub struct Args {
    /// Output of sacct; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The cluster's name, for jobs that come without one
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    #[command(flatten)]
    dump: DumpArgs,
    #[command(flatten)]
    zone: ZoneArgs,
    #[command(flatten)]
    store: StoreArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let options = self.dump.options(self.cluster.as_deref(), &self.zone.zone());
        let store = Store::create(&self.store.dir()?)?;
        fold_inbox(&store);
        let tally = import::import_files(&store, &self.files, &options)?;
        let mut out = stdout();
        writeln!(out, "{tally}")?;
        out.flush()?;
        if tally.skipped > 0 {
            bail!("{} row(s) could not be read; the rest was imported", tally.skipped);
        }
        Ok(())
    }
}
