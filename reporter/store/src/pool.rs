//! Keeps a server's connections to its store open between questions. Opening one costs more than most answers.

use std::{
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use anyhow::Result;

use super::{Store, View};

const MOST_IDLE: usize = 4;

pub struct Pool {
    dir: PathBuf,
    idle: Mutex<Vec<Store>>,
}

impl Pool {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir, idle: Mutex::default() }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Like [`Store::open`].
    pub fn open(&self) -> Result<Store> {
        let idle = self.idle().pop();
        idle.filter(|store| store.ensure_still_there().is_ok()).map_or_else(|| Store::open(&self.dir), Ok)
    }

    /// A store that may only be read can be a copy, which would grow old.
    pub fn give_back(&self, view: View) {
        let (store, mut idle) = (view.into_store(), self.idle());
        if store.writable && store.connection.is_autocommit() && idle.len() < MOST_IDLE {
            idle.push(store);
        }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Store>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
