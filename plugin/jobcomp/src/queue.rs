//! The jobs on their way from the hook to the store, each as one item of CBOR. Nothing here waits for a disk.

use std::{
    iter, mem,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use minicbor::{Decoder, Encode};
use sledger_plugin_common::log;

use crate::mirror::{Mirror, Shelf};

/// Room for some 200,000 ordinary records.
const MAX_BYTES: usize = 64 << 20;

pub struct Queue(Mutex<State>);

struct State {
    /// Items that the writer is busy with, or has failed to write.
    offered: Option<Arc<Vec<u8>>>,
    later: Vec<u8>,
    /// How many records each of those two has.
    offered_records: usize,
    later_records: usize,
    /// Records that will never be written, and that the store has not counted yet.
    lost: u64,
    shelf: Option<Shelf>,
    /// It may also have records that are written already, which is harmless.
    mirror: Option<Mirror>,
    is_all_mirrored: bool,
}

impl Queue {
    pub const fn new() -> Self {
        Self(Mutex::new(State {
            offered: None,
            later: Vec::new(),
            offered_records: 0,
            later_records: 0,
            lost: 0,
            shelf: None,
            mirror: None,
            is_all_mirrored: true,
        }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn mirror_on(&self, shelf: Shelf) {
        self.state().shelf = Some(shelf);
        if let Err(error) = self.keep_mirror() {
            log::error(format_args!(
                "cannot use /dev/shm: {error}. If slurmctld is killed, the records that still wait are lost"
            ));
        }
    }

    pub fn push(&self, job: &impl Encode<()>) -> Result<(), &'static str> {
        let mut state = self.state();
        let before = state.later.len();
        if minicbor::encode(job, &mut state.later).is_err() || state.bytes() > MAX_BYTES {
            state.later.truncate(before);
            return Err("the store is unusable or stalled, and too many records wait for it already");
        }
        state.have_added(before, 1);
        Ok(())
    }

    /// Has `write` take the oldest items, with no lock held. Says whether there were any.
    /// After a failure, it is offered the same again.
    pub fn write_with<E>(&self, write: impl FnOnce(&[u8]) -> Result<(), E>) -> Result<bool, E> {
        let mut state = self.state();
        if state.offered.is_none() && !state.later.is_empty() {
            // So that the hook has room, and need not ask for more.
            state.offered = Some(Arc::new(mem::replace(&mut state.later, Vec::with_capacity(8 << 10))));
            state.offered_records = mem::take(&mut state.later_records);
        }
        let Some(bytes) = state.offered.clone() else { return Ok(false) };
        drop(state);
        write(&bytes)?;
        let mut state = self.state();
        (state.offered, state.offered_records) = (None, 0);
        Ok(true)
    }

    pub fn add_loss(&self) {
        self.state().lost += 1;
    }

    pub fn count_losses_with(&self, count: impl FnOnce(u64) -> bool) {
        let lost = self.state().lost;
        if lost > 0 && count(lost) {
            self.state().lost -= lost;
        }
    }

    pub fn waiting(&self) -> usize {
        let state = self.state();
        state.offered_records + state.later_records
    }

    /// Empties the mirror if nothing waits, and makes it anew if it is gone.
    pub fn keep_mirror(&self) -> std::io::Result<()> {
        let state = &mut *self.state();
        let is_empty = state.bytes() == 0;
        match (state.mirror.as_mut().filter(|mirror| mirror.exists()), &state.shelf) {
            (Some(mirror), _) if is_empty => {
                if mirror.length() > 0 {
                    mirror.clear()?;
                }
                state.is_all_mirrored = true;
            }
            (None, Some(shelf)) => {
                let mut mirror = shelf.make()?;
                let mut waiting = state.offered.as_deref().into_iter().chain([&state.later]);
                state.is_all_mirrored = waiting.all(|bytes| mirror.append(bytes).is_ok());
                state.mirror = Some(mirror);
            }
            _ => {}
        }
        Ok(())
    }

    /// Takes on what an earlier slurmctld left in its mirror.
    pub fn adopt_orphans(&self) {
        let own = |state: &State| state.shelf.clone().zip(state.mirror.as_ref()?.owner().ok());
        let Some((shelf, user)) = own(&self.state()) else { return };
        for mut orphan in shelf.orphans(user) {
            if self.state().bytes() > MAX_BYTES / 2 {
                return;
            }
            let Ok(bytes) = orphan.read() else { continue };
            let (records, length) =
                items(&bytes).fold((0, 0), |(n, length), item| (n + 1, length + item.len()));
            let mut state = self.state();
            let before = state.later.len();
            state.later.extend(&bytes[..length]);
            state.have_added(before, records);
            // It was killed in the middle of a hook.
            state.lost += u64::from(length < bytes.len());
            drop(state);
            orphan.remove();
        }
    }

    /// Lets go of the mirror. Says how many records still wait, and which file has them.
    pub fn leave(&self) -> (usize, Option<PathBuf>) {
        let (waiting, mut state) = (self.waiting(), self.state());
        state.shelf = None;
        match state.mirror.take() {
            Some(mirror) if state.bytes() > 0 => {
                let is_whole = state.is_all_mirrored && mirror.exists();
                (waiting, Some(mirror.leave()).filter(|_| is_whole))
            }
            mirror => {
                mirror.into_iter().for_each(Mirror::remove);
                (waiting, None)
            }
        }
    }
}

impl State {
    fn bytes(&self) -> usize {
        self.later.len() + self.offered.as_ref().map_or(0, |bytes| bytes.len())
    }

    fn have_added(&mut self, from: usize, records: usize) {
        self.later_records += records;
        let mirror = self.mirror.as_mut().filter(|mirror| mirror.length() <= MAX_BYTES);
        self.is_all_mirrored &= mirror.is_some_and(|mirror| mirror.append(&self.later[from..]).is_ok());
    }
}

/// Up to the first that is not whole.
pub fn items(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    iter::from_fn(move || {
        let mut decoder = Decoder::new(bytes);
        decoder.skip().ok()?;
        bytes.split_off(..decoder.position())
    })
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    fn on(folder: &tempfile::TempDir, cluster: &str) -> Queue {
        let queue = Queue::new();
        queue.mirror_on(Shelf::new(folder.path(), cluster));
        queue.adopt_orphans();
        queue
    }

    fn drain(queue: &Queue) -> Vec<String> {
        let mut written = Vec::new();
        while queue.write_with(|items| std::io::Write::write_all(&mut written, items)).unwrap() {}
        items(&written).map(|item| minicbor::decode(item).unwrap()).collect()
    }

    #[test]
    fn records_wait_in_order_up_to_a_limit_and_the_rest_are_counted() {
        let queue = Queue::new();
        // With its header of five bytes, it takes a MiB.
        let item = |n: u8| char::from(n).to_string().repeat((1 << 20) - 5);
        let push = |numbers: std::ops::Range<u8>| {
            numbers.filter(|n| queue.push(&item(*n)).inspect_err(|_| queue.add_loss()).is_ok()).count()
        };
        assert_eq!(push(0..10), 10);
        assert_eq!(queue.write_with(|_| Err("full")), Err("full"));
        assert_eq!(push(10..100), 54);
        assert!(drain(&queue).into_iter().eq((0..64).map(item)));
        let mut told = Vec::new();
        for is_counted in [false, true, true] {
            queue.count_losses_with(|lost| (told.push(lost), is_counted).1);
        }
        assert_eq!(told, [36, 36]);
    }

    #[test]
    fn only_a_dead_controllers_records_of_the_same_cluster_are_taken_on() {
        let folder = tempfile::tempdir().unwrap();
        let (killed, other) = (on(&folder, "lab"), on(&folder, "lab.2"));
        killed.push(&"written").unwrap();
        drain(&killed);
        killed.keep_mirror().unwrap();
        killed.push(&"waiting").unwrap();
        other.push(&"foreign").unwrap();
        drop(other);
        fs::write(folder.path().join("planted"), minicbor::to_vec("forged").unwrap()).unwrap();
        symlink("planted", folder.path().join("sledger.lab.1")).unwrap();
        fs::hard_link(folder.path().join("planted"), folder.path().join("sledger.lab.2")).unwrap();

        let next = on(&folder, "lab");
        assert_eq!(next.waiting(), 0);
        drop(killed);
        next.adopt_orphans();
        assert!(matches!(next.leave(), (1, Some(_))));
        assert_eq!(drain(&on(&folder, "lab")), ["waiting"]);
    }

    #[test]
    fn a_torn_item_is_counted_as_lost_and_spoils_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let killed = on(&folder, "lab");
        killed.push(&"whole").unwrap();
        killed.state().mirror.as_mut().unwrap().append(&minicbor::to_vec("torn").unwrap()[..3]).unwrap();
        drop(killed);
        let next = on(&folder, "lab");
        next.push(&"later").unwrap();
        assert_eq!(drain(&next), ["whole", "later"]);
        assert_eq!(next.state().lost, 1);
    }
}
