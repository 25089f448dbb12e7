//! Output files, which appear whole or not at all.

use std::{
    fs::{self, File, Permissions},
    io::{BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// Writes beside `path` and renames when `write` has succeeded. Missing folders are made.
pub fn write_whole(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
    let write_to = |file: &File| {
        let mut out = BufWriter::with_capacity(1 << 16, file);
        write(&mut out)?;
        anyhow::Ok(out.flush()?)
    };
    let attempt = || {
        // A rename would replace /dev/stdout or a named pipe.
        if fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
            return write_to(&File::create(path)?);
        }
        let path = &path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let draft = draft_beside(path)?;
        write_to(draft.as_file())?;
        draft.persist(path)?;
        Ok(())
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

/// A hidden file that can take the place of `path`.
pub fn draft_beside(path: &Path) -> Result<NamedTempFile> {
    let folder = path.parent().context("it names no file")?;
    fs::create_dir_all(folder)?;
    let permissions =
        fs::metadata(path).map_or(Permissions::from_mode(0o666), |existing| existing.permissions());
    Ok(tempfile::Builder::new().prefix(".sledger-").permissions(permissions).tempfile_in(folder)?)
}

/// Anyone's text as part of a file's name. Different texts give different parts.
pub fn name_part(text: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.@".contains(&byte);
    text.bytes()
        .map(|byte| if is_plain(byte) { char::from(byte).into() } else { format!("%{byte:02X}") })
        .collect()
}
