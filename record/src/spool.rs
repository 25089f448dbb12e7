//! A folder of appended records: a store's inbox, or a node's backlog.
//!
//! Writers append to `NAME.open` under a shared lock. A reader renames that file to `*.sealed`, and
//! may delete it once it holds the exclusive lock, since no writer can then come to it any more.
//! Nobody waits for a lock, and nobody keeps an offset: reading a record twice is harmless.

use std::{
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io::{self, BufReader, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown},
    path::{Path, PathBuf},
    time::{SystemTime, UNIX_EPOCH},
};

use crate::frame::Frames;

/// The folder in a store that takes appended records.
pub const INBOX: &str = "inbox";

const OPEN: &str = "open";
const SEALED: &str = "sealed";

#[derive(Clone, Debug)]
pub struct Spool {
    dir: PathBuf,
}

impl Spool {
    pub fn at(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into() }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Makes the folder and its missing parents, closed to other users.
    pub fn create(&self) -> io::Result<()> {
        create_private_dir(&self.dir)
    }

    /// Opens the file that writers called `name` share.
    pub fn appender(&self, name: &str) -> io::Result<Appender> {
        let path = self.dir.join(name).with_extension(OPEN);
        // Each further try means that a reader took the file between two of our calls.
        for _ in 0..8 {
            let file = private_file().append(true).create(true).open(&path)?;
            if !acquired(file.try_lock_shared())? {
                continue;
            }
            let metadata = file.metadata()?;
            if metadata.nlink() == 0 {
                continue;
            }
            if metadata.len() == 0 {
                give_to_owner_of(&self.dir, &file)?;
            }
            return Ok(Appender { file });
        }
        Err(io::Error::new(ErrorKind::WouldBlock, "another process keeps the file locked"))
    }

    /// Seals the open files, and lists all sealed ones, oldest first.
    pub fn seal(&self) -> io::Result<Vec<PathBuf>> {
        for open in self.list(OPEN)? {
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            // No two files that exist share an inode, so the name cannot be taken.
            let renamed = fs::symlink_metadata(&open).and_then(|metadata| {
                let name = format!("{:020}-{}.{SEALED}", now.as_nanos(), metadata.ino());
                fs::rename(&open, self.dir.join(name))
            });
            unless_gone(renamed)?;
        }
        self.list(SEALED)
    }

    /// The files that hold records, oldest first.
    pub fn files(&self) -> io::Result<Vec<PathBuf>> {
        Ok([self.list(SEALED)?, self.list(OPEN)?].concat())
    }

    /// The bytes in all files of records.
    pub fn size(&self) -> io::Result<u64> {
        let size = |path| Ok(unless_gone(fs::symlink_metadata(path))?.map_or(0, |file| file.len()));
        self.files()?.into_iter().map(size).sum()
    }

    /// Appends all the frames or none, and returns once they are on the disk. Nobody else may use `name`.
    pub fn append_durably(&self, name: &str, frames: &[impl AsRef<[u8]>]) -> io::Result<()> {
        let appender = self.appender(name)?;
        let before = appender.size()?;
        let append = || {
            frames.iter().try_for_each(|frames| appender.append(frames.as_ref()))?;
            appender.sync()?;
            if before == 0 { File::open(&self.dir)?.sync_all() } else { Ok(()) }
        };
        // Half a record would be reported as lost, though its sender still has it.
        append().inspect_err(|_| drop(appender.file.set_len(before)))
    }

    fn list(&self, extension: &str) -> io::Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for entry in fs::read_dir(&self.dir)? {
            let path = entry?.path();
            if path.extension().is_some_and(|found| found == extension) {
                paths.push(path);
            }
        }
        paths.sort();
        Ok(paths)
    }
}

/// While this lives, its file is not deleted.
#[derive(Debug)]
pub struct Appender {
    file: File,
}

impl Appender {
    /// Appends a frame with one `write`, so that frames of different writers never interleave.
    pub fn append(&self, frame: &[u8]) -> io::Result<()> {
        match (&self.file).write(frame)? {
            written if written == frame.len() => Ok(()),
            _ => Err(ErrorKind::StorageFull.into()),
        }
    }

    pub fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}

/// A sealed file, opened for reading.
#[derive(Debug)]
pub struct Sealed {
    path: PathBuf,
    file: File,
    complete: bool,
}

impl Sealed {
    /// `None` when another reader has deleted it.
    pub fn open(path: &Path) -> io::Result<Option<Self>> {
        let Some(file) = unless_gone(private_file().read(true).open(path))? else {
            return Ok(None);
        };
        let complete = acquired(file.try_lock())?;
        Ok(Some(Self { path: path.to_owned(), file, complete }))
    }

    /// False while a writer or another reader has the file: its last record may be half written.
    pub fn is_complete(&self) -> bool {
        self.complete
    }

    pub fn bytes(&self) -> BufReader<&File> {
        BufReader::with_capacity(1 << 16, &self.file)
    }

    pub fn records(&self) -> Frames<BufReader<&File>> {
        Frames::new(self.bytes())
    }

    /// Call this once the records are safe elsewhere. An incomplete file stays, to be read again.
    pub fn remove(self) -> io::Result<()> {
        if self.complete {
            unless_gone(fs::remove_file(&self.path))?;
        }
        Ok(())
    }
}

/// Makes a folder that only its owner may enter. Missing parents get the usual permissions.
pub fn create_private_dir(dir: &Path) -> io::Result<()> {
    if dir.is_dir() {
        return Ok(());
    }
    dir.parent().map_or(Ok(()), fs::create_dir_all)?;
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

/// What root makes in another user's folder must stay usable by that user.
pub fn give_to_owner_of(dir: &Path, file: &File) -> io::Result<()> {
    let (folder, made) = (fs::metadata(dir)?, file.metadata()?);
    if made.uid() == 0 && folder.uid() != 0 && (made.is_dir() || made.nlink() == 1) {
        fchown(file, Some(folder.uid()), Some(folder.gid()))?;
    }
    Ok(())
}

/// Root opens these in a folder that it does not own, so a link or a pipe there must lead nowhere.
pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    options
}

fn acquired(lock: Result<(), TryLockError>) -> io::Result<bool> {
    match lock {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, thread};

    use super::*;
    use crate::{JobId, JobRecord, Record, frame};

    fn frame_of(id: u32) -> Vec<u8> {
        frame::encode(&Record::Job(JobRecord { id: JobId::plain(id), ..JobRecord::default() })).unwrap()
    }

    fn drain(spool: &Spool, ids: &mut BTreeSet<u32>) {
        for path in spool.seal().unwrap() {
            let sealed = Sealed::open(&path).unwrap().unwrap();
            for record in sealed.records() {
                match record.unwrap() {
                    Ok(Record::Job(job)) => drop(ids.insert(job.id.lead())),
                    other => assert!(!sealed.is_complete(), "{other:?}"),
                }
            }
            sealed.remove().unwrap();
        }
    }

    #[test]
    fn a_file_outlives_its_reader_while_a_writer_has_it() {
        let dir = tempfile::tempdir().unwrap();
        let (spool, mut ids) = (Spool::at(dir.path()), BTreeSet::new());
        let appender = spool.appender("jobs").unwrap();
        appender.append(&frame_of(1)).unwrap();
        drain(&spool, &mut ids);
        appender.append(&frame_of(2)).unwrap();
        drop(appender);
        drain(&spool, &mut ids);
        assert_eq!(ids, BTreeSet::from([1, 2]));
        assert!(spool.files().unwrap().is_empty());
    }

    #[test]
    fn nothing_is_lost_between_writers_and_a_busy_reader() {
        let dir = tempfile::tempdir().unwrap();
        let (spool, mut ids) = (&Spool::at(dir.path()), BTreeSet::new());
        thread::scope(|scope| {
            let write = move |writer: u32| {
                for id in writer * 1000..(writer + 1) * 1000 {
                    spool.appender("steps").unwrap().append(&frame_of(id)).unwrap();
                }
            };
            let writers: Vec<_> = (0..4).map(|writer| scope.spawn(move || write(writer))).collect();
            while !writers.iter().all(|writer| writer.is_finished()) {
                drain(spool, &mut ids);
            }
        });
        drain(spool, &mut ids);
        assert_eq!(ids, (0..4000).collect());
    }
}
