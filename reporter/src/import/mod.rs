//! Reads the history that people already have, and turns it into records.

mod cells;
mod delimited;
mod format;
mod lines;
mod live;
mod load;
pub mod queue;
mod sacct;
mod sink;
pub mod workflow;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::tz::TimeZone;
use sledger_record::Text;

use self::sink::Sink;
pub use self::{
    live::{fetch, fetch_jobs},
    load::Tally,
};
use crate::{input, store::Store};

/// What a dump may not say about itself.
#[derive(Clone, Debug)]
pub struct Options {
    /// The columns of a dump without a header.
    pub columns: Vec<String>,
    pub delimiter: Option<String>,
    /// For jobs whose cluster is not named.
    pub cluster: Option<Text>,
    /// For times without an offset.
    pub zone: TimeZone,
}

impl Options {
    pub fn in_zone(zone: TimeZone) -> Self {
        Self { columns: Vec::new(), delimiter: None, cluster: None, zone }
    }
}

pub fn import_files(store: &Store, paths: &[PathBuf], options: &Options) -> Result<Tally> {
    load::load(store, options, |sink| paths.iter().try_for_each(|path| read_file(path, options, sink)))
}

fn read_file(path: &Path, options: &Options, sink: &mut Sink) -> Result<()> {
    sink.begin(input::name(path));
    format::read(input::open_bytes(path)?, options, sink).with_context(|| input::name(path))
}
