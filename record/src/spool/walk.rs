//! Finds a folder one name at a time, so that no other user's symbolic link can steer us.
//!
//! Each name is opened relative to the folder before it, and a link's owner and target are read from the
//! same open link. So nothing can be swapped between the check and the use.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, ErrorKind},
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::{Component, Path, PathBuf},
};

use nix::{
    errno::Errno,
    fcntl::{AT_FDCWD, OFlag, openat, readlinkat},
    sys::stat::{Mode, mkdirat},
    unistd::Uid,
};

/// The kernel's own limit.
const MAX_LINKS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfMissing {
    Fail,
    /// The folder is closed to other users. Missing parents get the usual permissions.
    Make,
}

/// The folder, opened with `O_PATH`, and its canonical path.
pub fn to_folder(path: &Path, if_missing: IfMissing) -> io::Result<(File, PathBuf)> {
    let mut walk = Walk::starting_for(path)?;
    while let Some(name) = walk.ahead.pop() {
        match walk.enter(&name) {
            // As with mkdir, a link that dangles is not made good: its disk may just not be mounted.
            Err(error) if error.kind() == ErrorKind::NotFound && if_missing == IfMissing::Make => {
                if walk.ahead.len() >= walk.given_ahead {
                    return Err(error);
                }
                walk.make(&name)?;
                walk.enter(&name)?;
            }
            entered => entered?,
        }
        walk.given_ahead = walk.given_ahead.min(walk.ahead.len());
    }
    if !walk.links.is_empty() {
        walk.check_links(walk.here.metadata()?.uid())?;
    }
    Ok((walk.here, walk.path))
}

struct Walk {
    here: File,
    path: PathBuf,
    /// The names still to enter, the next one last.
    ahead: Vec<OsString>,
    /// How many of those are from the caller's path. The rest are from links.
    given_ahead: usize,
    /// The links followed so far, with their owners.
    links: Vec<(PathBuf, u32)>,
}

impl Walk {
    fn starting_for(path: &Path) -> io::Result<Self> {
        let (start, path_of_start) =
            if path.is_absolute() { ("/", "/".into()) } else { (".", env::current_dir()?) };
        let here = open(AT_FDCWD, start.as_ref(), OFlag::O_DIRECTORY)?;
        let ahead: Vec<_> = names_backwards(path).collect();
        Ok(Self { here, path: path_of_start, given_ahead: ahead.len(), ahead, links: Vec::new() })
    }

    fn enter(&mut self, name: &OsStr) -> io::Result<()> {
        // Only `O_DIRECTORY` makes the automounter mount what is there.
        match open(&self.here, name, OFlag::O_DIRECTORY) {
            Ok(folder) => self.here = folder,
            Err(Errno::ENOTDIR) => return self.follow(name),
            Err(error) => return Err(error.into()),
        }
        if name == ".." {
            self.path.pop();
        } else {
            self.path.push(name);
        }
        Ok(())
    }

    fn follow(&mut self, name: &OsStr) -> io::Result<()> {
        let link = open(&self.here, name, OFlag::empty())?;
        let metadata = link.metadata()?;
        if !metadata.is_symlink() {
            return Err(Errno::ENOTDIR.into());
        }
        if self.links.len() == MAX_LINKS {
            return Err(Errno::ELOOP.into());
        }
        self.links.push((self.path.join(name), metadata.uid()));
        let target = PathBuf::from(readlinkat(&link, "")?);
        if target.is_absolute() {
            (self.here, self.path) = (open(AT_FDCWD, "/".as_ref(), OFlag::O_DIRECTORY)?, "/".into());
        }
        self.given_ahead = self.given_ahead.min(self.ahead.len());
        self.ahead.extend(names_backwards(&target));
        Ok(())
    }

    fn make(&self, name: &OsStr) -> io::Result<()> {
        // The new folder would be ours.
        self.check_links(Uid::effective().as_raw())?;
        let mode = if self.ahead.is_empty() { 0o700 } else { 0o777 };
        match mkdirat(&self.here, name, Mode::from_bits_truncate(mode)) {
            Ok(()) | Err(Errno::EEXIST) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// A link to its owner's own folder leads to nothing that they could not change anyway.
    fn check_links(&self, folder_owner: u32) -> io::Result<()> {
        let trusted = [0, Uid::effective().as_raw(), folder_owner];
        let Some((link, owner)) = self.links.iter().find(|(_, owner)| !trusted.contains(owner)) else {
            return Ok(());
        };
        // By number, since a plugin looks up no names.
        let refusal = format!(
            "the symbolic link {} is not followed: it belongs to uid {owner}, who does not own the folder at the \
             end of the path. If you trust it, name that folder directly or give the link to root (chown -h)",
            link.display()
        );
        Err(io::Error::new(ErrorKind::PermissionDenied, refusal))
    }
}

fn open(within: impl AsFd, name: &OsStr, flags: OFlag) -> nix::Result<File> {
    let flags = flags | OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    openat(within, name, flags, Mode::empty()).map(File::from)
}

fn names_backwards(path: &Path) -> impl Iterator<Item = OsString> {
    let names = path.components().filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir));
    names.rev().map(|name| name.as_os_str().to_owned())
}
