//! Who may read an output. A new one is its owner's alone, and one that is replaced stays as open as it was.

use std::{
    fs::{self, DirBuilder, File, Metadata, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown},
    path::Path,
};

use nix::unistd::geteuid;
use rustix::fs::{XattrFlags, fremovexattr, fsetxattr, getxattr};

const ACL: &str = "system.posix_acl_access";
/// The kernel's limit for an extended attribute.
const LONGEST_ACL: usize = 64 << 10;

const GROUP: u32 = 0o070;
const STICKY: u32 = 0o1000;

/// Who may read a new file, and enter the folders that are made for it. The umask applies too.
#[derive(Clone, Copy)]
pub enum Readers {
    Owner,
    /// For a file that tells of nobody's jobs.
    Everyone,
}

impl Readers {
    pub fn file_mode(self) -> u32 {
        self.folder_mode() & 0o666
    }

    fn folder_mode(self) -> u32 {
        match self {
            Self::Owner => 0o700,
            Self::Everyone => 0o777,
        }
    }

    pub fn make_folders(self, folder: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(self.folder_mode()).create(folder)
    }
}

/// The file that `path` names, unless another user may have put it there to read what replaces it, as in /tmp.
pub fn replaced(path: &Path) -> Option<Metadata> {
    let (file, folder) = (fs::metadata(path).ok()?, fs::metadata(path.parent()?).ok()?);
    let is_trusted = folder.mode() & STICKY == 0 || [geteuid().as_raw(), folder.uid()].contains(&file.uid());
    is_trusted.then_some(file)
}

/// Gives `draft` the owner, group, mode and ACL of the file at `path`, as far as this user and the file system allow.
pub fn keep(draft: &File, path: &Path, replaced: &Metadata) {
    // Only root can give a file away.
    let _ = fchown(draft, Some(replaced.uid()), None);
    let mut acl = vec![0; LONGEST_ACL];
    let has_same_group = fchown(draft, None, Some(replaced.gid())).is_ok()
        && match getxattr(path, ACL, &mut acl[..]) {
            Ok(length) => fsetxattr(draft, ACL, &acl[..length], XattrFlags::empty()).is_ok(),
            Err(_) => {
                // The draft may have got one from its folder.
                let _ = fremovexattr(draft, ACL);
                true
            }
        };
    // The group's rights must not go to other people.
    let mode = replaced.mode() & 0o777 & if has_same_group { !0 } else { !GROUP };
    let _ = draft.set_permissions(Permissions::from_mode(mode));
}

/// Lets the group of `top` read the new file `draft`, if the owner has opened `top` to that group and to nobody else.
/// `made` are the folders that were made for the file.
pub fn share_as_in(top: &Path, draft: &File, made: &[&Path]) -> io::Result<()> {
    let top = fs::metadata(top)?;
    if top.mode() & 0o057 != 0o050 || fchown(draft, None, Some(top.gid())).is_err() {
        return Ok(());
    }
    for folder in made {
        let folder = File::open(folder)?;
        fchown(&folder, None, Some(top.gid()))?;
        folder.set_permissions(Permissions::from_mode(top.mode() & 0o2750))?;
    }
    draft.set_permissions(Permissions::from_mode(0o640))
}
