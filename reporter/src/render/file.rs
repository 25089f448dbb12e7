//! Output files, which appear whole or not at all.

use std::{
    fs::{self, File, Permissions},
    io::{BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::{Context, Result};

/// Writes beside `path` and renames when `write` has succeeded. Missing folders are made.
pub fn write_whole(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
    let write_to = |file: &File| {
        let mut out = BufWriter::with_capacity(1 << 16, file);
        write(&mut out)?;
        anyhow::Ok(out.flush()?)
    };
    let attempt = || {
        let existing = fs::metadata(path).ok();
        // A rename would replace /dev/stdout or a named pipe.
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            return write_to(&File::create(path)?);
        }
        let path = &path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().context("it names no file")?;
        fs::create_dir_all(folder)?;
        let permissions = existing.map_or(Permissions::from_mode(0o666), |existing| existing.permissions());
        let draft =
            tempfile::Builder::new().prefix(".sledger-").permissions(permissions).tempfile_in(folder)?;
        write_to(draft.as_file())?;
        draft.persist(path)?;
        Ok(())
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}
