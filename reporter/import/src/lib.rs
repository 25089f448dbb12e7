//! Reads the history that people already have, and turns it into records.

pub mod accounts;
mod boundary;
mod cells;
pub mod darshan;
mod delimited;
mod destination;
mod dry_run;
mod format;
pub mod gap;
mod header;
mod jobcomp;
mod json;
mod live;
mod load;
pub mod machine;
mod other_store;
mod private_data;
pub mod queue;
mod ready;
pub mod renames;
mod sacct;
#[cfg(test)]
#[path = "../../../tests/seeded.rs"]
mod seeded;
mod shift;
mod sink;
pub mod swf;
mod table;
mod tally;
pub mod workflow;

use std::{
    collections::BTreeMap,
    fs, mem,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use jiff::tz::TimeZone;
#[cfg(test)]
use seeded::seeded;
use sledger_record::{Text, Timestamp};
use sledger_site::{
    diagnostics::fail_afterwards,
    input,
    settings::{has_slurmdbd, slurm_setting},
};
use sledger_store::Store;

pub use self::{
    destination::Destination,
    live::{Live, Refresh},
    tally::Tally,
};
use self::{
    machine::Machine,
    sink::{Said, Sink},
};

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
    /// Whether only to count what would be stored.
    pub dry_run: bool,
    /// Whether to take runs that the store has at times a zone's offset away.
    pub allow_shifted: bool,
    /// Whether they may contradict each other, so that nothing is stored before all are read.
    pub has_several_files: bool,
    pub keeps_submit_lines: bool,
    /// Whether this host can name the users. A file may be from another site.
    pub has_local_uids: bool,
}

impl Options {
    pub fn in_zone(zone: TimeZone) -> Self {
        Self {
            columns: Vec::new(),
            delimiter: None,
            cluster: None,
            zone,
            strict: false,
            dry_run: false,
            allow_shifted: false,
            has_several_files: false,
            keeps_submit_lines: true,
            has_local_uids: false,
        }
    }
}

/// Imports files, folders of files and other stores. One that cannot be read does not stop the others.
pub fn import_files(destination: &Destination, paths: &[PathBuf], options: &Options) -> Result<Tally> {
    let own_dir = destination.dir();
    let has_several =
        paths.len() > 1 || paths.iter().any(|path| path.is_dir() && other_store::folder_of(path).is_none());
    let options = &Options { has_several_files: has_several, ..options.clone() };
    let mut first_starts = BTreeMap::new();
    let tally = load::load(destination, options, |sink| {
        paths.iter().try_for_each(|path| read_path(path, own_dir, options, sink))?;
        first_starts = mem::take(&mut sink.first_starts);
        Ok(())
    })?;
    if !options.dry_run {
        import_local_gpus(destination, &first_starts, options)?;
    }
    // A dump without jobs is a history too.
    if tally.shortfall().is_none() && !options.dry_run {
        destination.create()?;
    }
    if let Some(store) = destination.existing() {
        paths
            .iter()
            .filter_map(|path| other_store::folder_of(path))
            .for_each(|dir| other_store::bring_books(dir, store, options.dry_run));
    }
    Ok(tally)
}

/// A dump cannot tell whether Slurm accounted for GPUs. If its runs are of this host's cluster, Slurm can.
fn import_local_gpus(
    destination: &Destination,
    first_starts: &BTreeMap<Text, i64>,
    options: &Options,
) -> Result<()> {
    let is_local =
        |name: &Text| slurm_setting("ClusterName").is_some_and(|local| local.eq_ignore_ascii_case(name));
    let since = first_starts.iter().filter(|(cluster, _)| is_local(cluster)).map(|(_, start)| *start).min();
    if let Some(since) = since.filter(|_| has_slurmdbd())
        && let Some(machine) = Machine::of(destination.existing(), None)?
    {
        load::load(destination, options, |sink| machine.import_gpus(since, sink))?;
    }
    Ok(())
}

/// A store that holds these files' jobs, and ends with the process.
pub fn temporary_store(paths: &[PathBuf], options: &Options) -> Result<Store> {
    let destination = Destination::temporary();
    let tally = import_files(&destination, paths, options)?;
    match tally.shortfall() {
        Some(shortfall) if tally.lost.files > 0 || tally.changes.added == 0 => bail!(shortfall),
        Some(shortfall) => fail_afterwards(format_args!("{shortfall}; the report is of the rest")),
        None => {}
    }
    destination.into_store()
}

/// What a file with this content gives, as far as it can be read.
pub fn records_in(content: &[u8], options: &Options) -> Vec<sledger_record::Record> {
    let mut records = Vec::new();
    let mut take = |mut item: sink::Item| {
        records.extend_from_slice(item.records_mut());
        Ok(())
    };
    let _ = format::read(
        Box::new(std::io::Cursor::new(content.to_vec())),
        options,
        &mut Sink::new(None, &mut take),
    );
    records
}

fn read_path(path: &Path, own_dir: Option<&Path>, options: &Options, sink: &mut Sink) -> Result<()> {
    sink.begin(input::name(path));
    sink.set_said(None);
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
    let file = fs::metadata(path).ok().filter(fs::Metadata::is_file);
    let length = file.as_ref().map(fs::Metadata::len);
    // A pipe is most likely sacct's own. A time to come would outrank every correction until then.
    let written_ms =
        file.map(|file| file.mtime().saturating_mul(1000).saturating_add(file.mtime_nsec() / 1_000_000));
    sink.set_said(Some(Said {
        at_ms: written_ms.unwrap_or(i64::MAX).min(Timestamp::now_ms()),
        is_live: false,
    }));
    let raw = input::open_raw(path).context("cannot read it")?;
    let bytes = input::decompress(Box::new(sink.show_progress_of(raw, length))).context("cannot read it")?;
    format::read(bytes, options, sink)
}
