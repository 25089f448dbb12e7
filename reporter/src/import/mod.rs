//! Reads the history that people already have, and turns it into records.

mod cells;
pub mod darshan;
mod delimited;
mod format;
mod header;
mod jobcomp;
mod json;
mod lines;
mod live;
mod load;
mod other_store;
pub mod queue;
mod sacct;
mod sink;
pub mod swf;
mod table;
pub mod workflow;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use jiff::tz::TimeZone;
use sledger_record::Text;

use self::sink::Sink;
pub use self::{
    live::{Live, fetch, fetch_jobs},
    load::Tally,
};
use crate::{store::Store, system::input};

/// What a dump may not say about itself, and what to do if part of it is bad.
#[derive(Clone, Debug)]
pub struct Options {
    /// The columns of a dump without a header.
    pub columns: Vec<String>,
    pub delimiter: Option<String>,
    /// For jobs whose cluster is not named.
    pub cluster: Option<Text>,
    /// For times without an offset.
    pub zone: TimeZone,
    /// Whether to store nothing unless everything can be read.
    pub strict: bool,
}

impl Options {
    pub fn in_zone(zone: TimeZone) -> Self {
        Self { columns: Vec::new(), delimiter: None, cluster: None, zone, strict: false }
    }
}

/// Imports files, folders of files and other stores. One that cannot be read does not stop the others.
pub fn import_files(store: &Store, paths: &[PathBuf], options: &Options) -> Result<Tally> {
    let own_dir = store.dir();
    load::load(store, options, |sink| {
        paths.iter().try_for_each(|path| read_path(path, own_dir, options, sink))
    })
}

fn read_path(path: &Path, own_dir: Option<&Path>, options: &Options, sink: &mut Sink) -> Result<()> {
    sink.begin(input::name(path));
    let result = match other_store::folder_of(path) {
        Some(dir) => other_store::read(dir, own_dir, sink),
        None if path.is_dir() => read_folder(path, own_dir, options, sink),
        None => read_file(path, options, sink),
    };
    result.or_else(|error| sink.refuse(error))
}

fn read_folder(dir: &Path, own_dir: Option<&Path>, options: &Options, sink: &mut Sink) -> Result<()> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(dir)? {
        let (path, is_hidden, is_link) = entry.and_then(|entry| {
            let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            Ok((entry.path(), is_hidden, entry.file_type()?.is_symlink()))
        })?;
        // A link to a folder may lead in a circle, and a pipe or a device may never end.
        let is_subfolder = path.is_dir() && !is_link && path.canonicalize().ok().as_deref() != own_dir;
        if !is_hidden && (path.is_file() || is_subfolder) {
            paths.push(path);
        }
    }
    if paths.is_empty() {
        bail!("the folder holds no files");
    }
    paths.sort();
    paths.iter().try_for_each(|path| read_path(path, own_dir, options, sink))
}

fn read_file(path: &Path, options: &Options, sink: &mut Sink) -> Result<()> {
    let length = fs::metadata(path).ok().filter(fs::Metadata::is_file).map(|file| file.len());
    let raw = input::open_raw(path).context("cannot read it")?;
    let bytes = input::decompress(Box::new(sink.show_progress_of(raw, length))).context("cannot read it")?;
    format::read(bytes, options, sink)
}
