//! Reads the small text files of `/proc` and of cgroups, which may vanish at any moment.

use std::{fs::File, io::Read, path::Path};

/// A process may give itself any bytes for a name.
pub fn read(path: impl AsRef<Path>) -> Option<String> {
    let mut bytes = Vec::with_capacity(4096);
    // `take` spares the calls with which a `File` would first ask for its size.
    File::open(path).ok()?.take(u64::MAX).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// A file that holds one number.
pub fn number(path: impl AsRef<Path>) -> Option<u64> {
    read(path)?.trim().parse().ok()
}

/// The number after `name`, on the line that starts with that word.
pub fn field(text: &str, name: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix([' ', '\t']))?;
    rest.split_whitespace().next()?.parse().ok()
}

/// Like [`field`], in bytes, where the file counts in kB.
pub fn kib_field(text: &str, name: &str) -> Option<u64> {
    field(text, name).map(|kib| kib.saturating_mul(1024))
}

/// A file that lists process ids.
pub fn pids(path: impl AsRef<Path>) -> Vec<u32> {
    read(path).unwrap_or_default().split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
}
