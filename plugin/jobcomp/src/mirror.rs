//! A copy of the waiting records in shared memory, which outlasts slurmctld and never waits for a disk.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process,
    time::{SystemTime, UNIX_EPOCH},
};

use sledger_record::spool::private_file;

/// Where one cluster's mirrors are. Every user may write to that folder.
#[derive(Clone)]
pub struct Shelf {
    folder: PathBuf,
    prefix: String,
}

/// It is locked for as long as it lives.
pub struct Mirror {
    file: File,
    path: PathBuf,
    length: usize,
}

impl Shelf {
    pub fn new(folder: &Path, cluster: &str) -> Self {
        Self { folder: folder.into(), prefix: format!("sledger.{}.", cluster.replace(['/', '.'], "_")) }
    }

    pub fn make(&self) -> io::Result<Mirror> {
        let nanos = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        let path = self.folder.join(format!("{}{nanos}.{}", self.prefix, process::id()));
        let file = private_file().append(true).create_new(true).open(&path)?;
        file.try_lock()?;
        Ok(Mirror { file, path, length: 0 })
    }

    /// Those that an earlier slurmctld of this user has left.
    pub fn orphans(&self, user: u32) -> impl Iterator<Item = Mirror> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let named =
            entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(self.prefix.as_bytes()));
        named.filter_map(move |entry| {
            let file = private_file().read(true).open(entry.path()).ok()?;
            let found =
                file.metadata().ok().filter(|it| it.is_file() && it.uid() == user && it.nlink() == 1)?;
            file.try_lock().ok()?;
            Some(Mirror { file, path: entry.path(), length: found.len().try_into().ok()? })
        })
    }
}

impl Mirror {
    pub fn length(&self) -> usize {
        self.length
    }

    pub fn owner(&self) -> io::Result<u32> {
        Ok(self.file.metadata()?.uid())
    }

    /// Systemd removes a user's shared memory when they log out.
    pub fn exists(&self) -> bool {
        self.file.metadata().is_ok_and(|file| file.nlink() > 0)
    }

    /// Half a record would be taken for a lost one.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes).inspect_err(|_| drop(self.file.set_len(self.length as u64)))?;
        self.length += bytes.len();
        Ok(())
    }

    pub fn clear(&mut self) -> io::Result<()> {
        self.file.set_len(0).map(|()| self.length = 0)
    }

    pub fn read(&mut self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.file.read_to_end(&mut bytes).map(|_| bytes)
    }

    pub fn remove(self) {
        let _ = fs::remove_file(self.path);
    }

    pub fn leave(self) -> PathBuf {
        self.path
    }
}
