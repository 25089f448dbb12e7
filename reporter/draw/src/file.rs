//! Output files, which appear whole or not at all, and never in the place of an input or of someone's settings.

use std::{
    fs::{self, File},
    io::{BufWriter, Read, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use sledger_record::spool::INBOX;
use sledger_site::{input, temp_files};
use tempfile::NamedTempFile;

use crate::{access, access::Readers};

/// A store's database. SQLite's side files have names that begin with it.
const DATABASE: &str = "ledger.db";
const SQLITE_MAGIC: &[u8] = b"SQLite format 3\0";

const CONFIG_ENDINGS: [&str; 6] = ["yaml", "yml", "config", "conf", "cfg", "toml"];
const SIGNATURE: &str = "Written by sledger, which replaces it only while it is unedited. Checksum:";
/// Far more than any that we write.
const LARGEST_CONFIG_BYTES: u64 = 1 << 26;

/// Writes beside `path` and renames when `write` has succeeded. A new file, and the folders that are made for it,
/// are closed to other users.
pub fn write_whole(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
    write_for(Readers::Owner, path, write)
}

pub fn write_for(
    readers: Readers,
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
) -> Result<()> {
    let refuse_config = |path: &Path| {
        let is_config = path.extension().is_some_and(|ending| CONFIG_ENDINGS.iter().any(|it| ending == *it));
        if is_config && has_content(path) {
            bail!("it is a profile or configuration. Name another file, or remove this one first");
        }
        Ok(())
    };
    replace(path, readers, refuse_config, write)
}

/// Writes a text from `signed`. Unless forced, it replaces only another such text.
pub fn write_config(path: &Path, text: &str, force: bool) -> Result<()> {
    let refuse_foreign = |path: &Path| {
        if !force && has_content(path) && !is_signed(path) {
            bail!(
                "sledger did not write it, or it has been edited since. Name another place, or add --force"
            );
        }
        Ok(())
    };
    replace(path, Readers::Owner, refuse_foreign, |out| Ok(out.write_all(text.as_bytes())?))
}

/// Writes a changed copy of the script `like`, with its permissions. Unless forced, it replaces only a script that
/// differs from it in nothing but `#SBATCH` lines.
pub fn write_script(path: &Path, script: &[u8], like: &Path, force: bool) -> Result<()> {
    fn commands(script: &[u8]) -> impl Iterator<Item = &[u8]> {
        script.split(|byte| *byte == b'\n').filter(|line| !line.starts_with(b"#SBATCH"))
    }
    let refuse_other = |path: &Path| {
        if !force && has_content(path) && !commands(&head(path, LARGEST_CONFIG_BYTES)).eq(commands(script)) {
            bail!("it holds something else than this script. Name another file, or add --force");
        }
        Ok(())
    };
    let is_new = !path.exists();
    replace(path, Readers::Owner, refuse_other, |out| Ok(out.write_all(script)?))?;
    if is_new {
        fs::set_permissions(path, fs::Permissions::from_mode(fs::metadata(like)?.mode() & 0o777 | 0o200))?;
    }
    Ok(())
}

/// The text, and a last line by which it can be told from an edited one. `comment` begins a comment in it.
pub fn signed(text: &str, comment: &str) -> String {
    let mut checksum = flate2::Crc::new();
    checksum.update(text.as_bytes());
    format!("{text}{comment} {SIGNATURE} {:08x}\n", checksum.sum())
}

fn is_signed(path: &Path) -> bool {
    let whole = String::from_utf8(head(path, LARGEST_CONFIG_BYTES)).unwrap_or_default();
    let (text, last_line) = whole.split_at(whole.trim_end().rfind('\n').map_or(0, |end| end + 1));
    last_line.split_once(' ').is_some_and(|(comment, _)| signed(text, comment) == whole)
}

fn has_content(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.len() > 0)
}

/// Empty if the file cannot be read.
fn head(path: &Path, length: u64) -> Vec<u8> {
    let mut head = Vec::new();
    File::open(path).and_then(|file| file.take(length).read_to_end(&mut head)).map_or(Vec::new(), |_| head)
}

fn replace(
    path: &Path,
    readers: Readers,
    check: impl FnOnce(&Path) -> Result<()>,
    write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
) -> Result<()> {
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
        let path = &resolved(path, readers)?;
        let draft = draft_for(readers, path)?;
        refuse_workflow(path)?;
        check(path)?;
        write_to(draft.as_file())?;
        // `write` may have opened more inputs.
        refuse_input(path)?;
        draft.persist(path)?;
        Ok(())
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

/// A hidden file that can take the place of `path`.
pub fn draft_beside(path: &Path) -> Result<NamedTempFile> {
    draft_for(Readers::Owner, path)
}

fn draft_for(readers: Readers, path: &Path) -> Result<NamedTempFile> {
    refuse_input(&resolved(path, readers)?)?;
    let (folder, replaced) = (path.parent().context("it names no file")?, access::replaced(path));
    let draft =
        temp_files::file_in(folder, if replaced.is_some() { Readers::Owner } else { readers }.file_mode())?;
    replaced.inspect(|replaced| access::keep(draft.as_file(), path, replaced));
    Ok(draft)
}

/// The path without links. Its folder is made first, since only then does `new/../file` lead anywhere.
fn resolved(path: &Path, readers: Readers) -> Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let (folder, name) = path.parent().zip(path.file_name()).context("it names no file")?;
    readers.make_folders(folder)?;
    Ok(path.canonicalize().or_else(|_| folder.canonicalize().map(|folder| folder.join(name)))?)
}

fn refuse_input(path: &Path) -> Result<()> {
    if fs::metadata(path).is_ok_and(|file| input::was_opened(&file)) {
        bail!("it is one of this command's inputs. Name another file");
    } else if belongs_to_a_store(path) {
        bail!("it belongs to a store or another database. Name another file");
    }
    Ok(())
}

fn refuse_workflow(path: &Path) -> Result<()> {
    let is_snakefile = path.file_name().is_some_and(|name| name.eq_ignore_ascii_case("Snakefile"));
    let is_source = is_snakefile || path.extension().is_some_and(|ending| ending == "smk" || ending == "nf");
    if is_source && has_content(path) {
        bail!("it is a workflow's source. Name another file");
    }
    Ok(())
}

/// Whether writing one would replace the other.
pub fn is_same_output(one: &Path, other: &Path) -> bool {
    let is_stream = fs::metadata(one).is_ok_and(|existing| !existing.is_file());
    !is_stream
        && matches!([one, other].map(|path| resolved(path, Readers::Owner)), [Ok(one), Ok(other)] if one == other)
}

/// Any store's, since a command that reads a dump or asks a server must not destroy one either.
fn belongs_to_a_store(path: &Path) -> bool {
    let is_in_store = |path: &Path| path.with_file_name(DATABASE).exists();
    let is_database = path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(DATABASE));
    let is_spooled = path.extension().is_some_and(|ending| ending == "open" || ending == "sealed");
    let is_in_inbox =
        path.parent().is_some_and(|folder| folder.ends_with(INBOX) && (is_spooled || is_in_store(folder)));
    (is_database && is_in_store(path))
        || is_in_inbox
        || (path.is_file() && head(path, SQLITE_MAGIC.len() as u64) == SQLITE_MAGIC)
}

/// Anyone's text as part of a file's name. Different texts give different parts.
pub fn name_part(text: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.@".contains(&byte);
    text.bytes()
        .map(|byte| if is_plain(byte) { char::from(byte).into() } else { format!("%{byte:02X}") })
        .collect()
}
