//! Shares independent pieces of work among a few threads.

use std::{num::NonZero, panic, sync::Mutex, thread};

use anyhow::Result;

/// A login node has many cores, and many other users.
const MOST_THREADS: usize = 4;

/// Each thread stops at its first error.
pub fn try_each<T>(
    items: impl Iterator<Item = T> + Send,
    work: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    let items = Mutex::new(items);
    let next = || items.lock().ok()?.next();
    let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS);
    thread::scope(|scope| {
        let spawn = |_| scope.spawn(|| std::iter::from_fn(next).try_for_each(&work));
        let workers: Vec<_> = (0..threads).map(spawn).collect();
        workers
            .into_iter()
            .try_for_each(|worker| worker.join().unwrap_or_else(|panic| panic::resume_unwind(panic)))
    })
}
