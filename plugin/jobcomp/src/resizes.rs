//! Remembers when each running job was last resized.
//!
//! A resize ends one run and begins the next, but Slurm overwrites the time of the last resize before
//! it tells us of a new one. The hook keeps it in memory, and the writer in a note that outlasts a restart.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::{self, Write},
    path::Path,
    sync::{Mutex, MutexGuard, PoisonError},
};

use minicbor::{Decode, Encode};
use sledger_record::spool::{Access, Folder};

const FOLDER: &str = "resized";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Resize {
    /// Seconds since 1970.
    #[n(0)]
    pub time: i64,
    /// How long the job had run by then, without suspension.
    #[n(1)]
    pub seconds_run: i64,
}

pub struct Resizes(Mutex<State>);

struct State {
    of_job: BTreeMap<u32, Resize>,
    unsaved: BTreeSet<u32>,
}

impl Resizes {
    pub const fn new() -> Self {
        Self(Mutex::new(State { of_job: BTreeMap::new(), unsaved: BTreeSet::new() }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the one before. With `None`, the job is forgotten.
    pub fn replace(&self, job: u32, resize: Option<Resize>) -> Option<Resize> {
        let mut state = self.state();
        state.unsaved.insert(job);
        match resize {
            Some(resize) => state.of_job.insert(job, resize),
            None => state.of_job.remove(&job),
        }
    }

    pub fn load(&self, store: &Path) {
        let Ok(folder) = Folder::open(&store.join(FOLDER)) else { return };
        let read = |entry: fs::DirEntry| {
            let job: u32 = entry.file_name().to_str()?.parse().ok()?;
            let text = io::read_to_string(folder.file(entry.file_name(), Access::Read).ok()?).ok()?;
            let (time, seconds_run) = text.strip_suffix('\n')?.split_once(' ')?;
            Some((job, Resize { time: time.parse().ok()?, seconds_run: seconds_run.parse().ok()? }))
        };
        for (job, resize) in fs::read_dir(folder.path()).into_iter().flatten().flatten().filter_map(read) {
            let mut state = self.state();
            if !state.unsaved.contains(&job) {
                state.of_job.insert(job, resize);
            }
        }
    }

    /// What fails is tried again by the next call.
    pub fn save(&self, store: &Path) -> io::Result<()> {
        let next = |mut state: MutexGuard<State>| {
            state.unsaved.pop_first().map(|job| (job, state.of_job.get(&job).copied()))
        };
        while let Some((job, resize)) = next(self.state()) {
            let (folder, name) = (store.join(FOLDER), job.to_string());
            let Some(Resize { time, seconds_run }) = resize else {
                // A note that stays behind does no harm: it is older than any later job with that id.
                let _ = Folder::open(&folder).and_then(|folder| folder.remove(&name));
                continue;
            };
            let write = || {
                let mut file = Folder::create(&folder)?.file(&name, Access::Overwrite)?;
                file.set_len(0)?;
                file.write_all(format!("{time} {seconds_run}\n").as_bytes())
            };
            write().inspect_err(|_| _ = self.state().unsaved.insert(job))?;
        }
        Ok(())
    }
}
