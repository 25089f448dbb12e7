//! Shows the reporter that this plugin is recording, and under which Slurm. Where it is not, sacct fills the gap.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use sledger_record::spool::{RECORDING, private_file};

use crate::slurm::BUILT_FOR_SLURM;

/// A store, and the file in it that we have locked.
static HELD: Mutex<Option<(PathBuf, File)>> = Mutex::new(None);

/// With no store, lets go. A failure costs only needless imports, and the next call tries again.
pub fn show_in(store: Option<&Path>) {
    let mut held = HELD.lock().unwrap_or_else(PoisonError::into_inner);
    if held.as_ref().map(|(store, _)| store.as_path()) != store {
        *held = store.and_then(|store| lock(store).ok().map(|file| (store.into(), file)));
    }
}

/// Shared, since the old and the new slurmctld overlap in a reconfiguration.
fn lock(store: &Path) -> io::Result<File> {
    let file = private_file().write(true).create(true).truncate(false).open(store.join(RECORDING))?;
    file.write_all_at(format!("{BUILT_FOR_SLURM:06x}\n").as_bytes(), 0)?;
    file.try_lock_shared()?;
    Ok(file)
}
