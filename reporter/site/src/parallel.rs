//! Shares independent pieces of work among a few threads.

use std::{
    iter,
    num::NonZero,
    panic,
    sync::{LazyLock, Mutex},
    thread,
};

use anyhow::Result;

/// A login node has many cores, and many other users.
const MOST_THREADS: usize = 16;

/// For work in which each thread holds much memory, such as a picture.
const FEW_THREADS: usize = 4;

static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));

/// Gives each thread's state, of which there is at least one. After an error, no further item is begun.
pub fn fold<Item, State: Send>(
    items: impl Iterator<Item = Item> + Send,
    wanted_threads: usize,
    start: impl Fn() -> Result<State> + Sync,
    add: impl Fn(&mut State, Item) -> Result<()> + Sync,
) -> Result<Vec<State>> {
    let items = Mutex::new(Some(items));
    let work = || {
        let mut state = start()?;
        let added =
            iter::from_fn(|| items.lock().ok()?.as_mut()?.next()).try_for_each(|item| add(&mut state, item));
        added.map(|()| state).inspect_err(|_| drop(items.lock().map(|mut items| items.take())))
    };
    let threads = if wanted_threads > 1 { wanted_threads.min(MOST_THREADS).min(*CORES) } else { 1 };
    thread::scope(|scope| {
        // Where no more threads are to be had, fewer do the work.
        let others: Vec<_> =
            (1..threads).filter_map(|_| thread::Builder::new().spawn_scoped(scope, work).ok()).collect();
        let own = work();
        let others =
            others.into_iter().map(|other| other.join().unwrap_or_else(|panic| panic::resume_unwind(panic)));
        iter::once(own).chain(others).collect()
    })
}

/// For `fold`, where a thread gains from having neighbours. Stretches get shorter, so that all threads end together.
pub fn stretches<Item>(mut items: &[Item]) -> impl Iterator<Item = &[Item]> {
    iter::from_fn(move || items.split_off(..(items.len() / (2 * MOST_THREADS.min(*CORES))).max(1)))
}

/// The results are in the order of the items.
pub fn map<Item, Done: Send>(
    items: impl Iterator<Item = Item> + Send,
    wanted_threads: usize,
    work: impl Fn(Item) -> Result<Done> + Sync,
) -> Result<Vec<Done>> {
    if wanted_threads <= 1 {
        return items.map(work).collect();
    }
    let add = |done: &mut Vec<_>, (index, item)| work(item).map(|result| done.push((index, result)));
    let mut done: Vec<_> =
        fold(items.enumerate(), wanted_threads, || Ok(Vec::new()), add)?.into_iter().flatten().collect();
    done.sort_by_key(|(index, _)| *index);
    Ok(done.into_iter().map(|(_, result)| result).collect())
}

pub fn try_each<Item>(
    items: impl Iterator<Item = Item> + Send,
    work: impl Fn(Item) -> Result<()> + Sync,
) -> Result<()> {
    fold(items, FEW_THREADS, || Ok(()), |(), item| work(item)).map(drop)
}
