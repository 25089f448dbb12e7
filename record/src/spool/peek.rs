//! Reads a spool without changing it: no rename, no lock and no deletion.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, BufReader, Read, Take},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    vec,
};

use super::{Access, Folder, OPEN, SEALED, unless_gone};
use crate::frame::{Frames, MAX_FRAME};

/// A spool's files of records, oldest first. A sealed one is opened only when its turn comes.
#[derive(Debug)]
pub struct Peek {
    folder: Folder,
    sealed: vec::IntoIter<OsString>,
    open: Vec<io::Result<Peeked>>,
}

impl Peek {
    /// The open files are taken hold of first: one that escapes by being sealed is then in the second list.
    pub(super) fn of(folder: Folder) -> io::Result<Self> {
        let take = |name: &OsString| Peeked::open(&folder, name).transpose();
        let open = folder.names_with_extension(OPEN)?.iter().rev().filter_map(take).collect();
        let sealed = folder.names_with_extension(SEALED)?.into_iter();
        Ok(Self { folder, sealed, open })
    }
}

impl Iterator for Peek {
    type Item = io::Result<Peeked>;

    fn next(&mut self) -> Option<Self::Item> {
        let is_held = |file: &Peeked| self.open.iter().flatten().any(|open| open.inode == file.inode);
        let take = |name: OsString| {
            Peeked::open(&self.folder, &name).map(|file| file.filter(|file| !is_held(file))).transpose()
        };
        self.sealed.find_map(take).or_else(|| self.open.pop())
    }
}

/// A file of records, as far as it had been written when it was opened.
#[derive(Debug)]
pub struct Peeked {
    path: PathBuf,
    file: File,
    inode: u64,
    length: u64,
}

impl Peeked {
    fn open(folder: &Folder, name: &OsStr) -> io::Result<Option<Self>> {
        let Some(file) = unless_gone(folder.file(name, Access::Read))? else { return Ok(None) };
        let (path, metadata) = (folder.path().join(name), file.metadata()?);
        let is_open = path.extension().is_some_and(|extension| extension == OPEN);
        let length = if is_open { end_of_whole_frames(&file, metadata.len())? } else { metadata.len() };
        Ok(Some(Self { path, file, inode: metadata.ino(), length }))
    }

    /// For messages: the file may have another name by now.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Without an open file's unfinished last frame, which is still being written.
    pub fn bytes(&self) -> BufReader<Take<&File>> {
        BufReader::with_capacity(1 << 16, (&self.file).take(self.length))
    }

    pub fn records(&self) -> Frames<BufReader<Take<&File>>> {
        Frames::new(self.bytes())
    }
}

/// A tail that is longer than any frame stays, to be reported as damage.
fn end_of_whole_frames(file: &File, length: u64) -> io::Result<u64> {
    let start = length.saturating_sub(MAX_FRAME as u64);
    let mut tail = vec![0; (length - start) as usize];
    // A writer whose disk is full may have cut the file short meanwhile.
    let read = file.read_at(&mut tail, start)?;
    Ok(tail[..read].iter().rposition(|byte| *byte == 0).map_or(length, |last| start + last as u64 + 1))
}
