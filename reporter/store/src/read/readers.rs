//! More connections for a long scan, whose threads would otherwise queue up for the view's own.

use std::{
    cell::Cell,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
};

use anyhow::Result;
use rusqlite::Connection;

use super::View;
use crate::{Store, resident};

const MOST_READERS: usize = 7;

/// Opening a connection costs about as much as waiting so often.
const WAITS_BEFORE_OPENING: usize = 64;

thread_local! {
    /// A thread keeps to one connection, whose pages are then in its core's cache. 0 is the view's.
    static USUAL: Cell<usize> = const { Cell::new(0) };
}

/// Each has the same chunks as the view's snapshot. Its other tables may be newer, and must not be read.
#[derive(Default)]
pub struct Readers {
    each: [Mutex<Option<Connection>>; MOST_READERS],
    waits: AtomicUsize,
    /// A writer has changed the chunks since, or the store cannot be opened again.
    is_too_late: AtomicBool,
}

impl Readers {
    pub fn read_chunks<T>(&self, view: &View, read: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        for place in (0..=MOST_READERS).cycle().skip(USUAL.get()).take(MOST_READERS + 1) {
            let Some(reader) = place.checked_sub(1).map(|place| &self.each[place]) else {
                let Ok(store) = view.store.try_lock() else { continue };
                USUAL.set(place);
                return read(&store.connection);
            };
            if let Ok(reader) = reader.try_lock()
                && let Some(connection) = &*reader
            {
                USUAL.set(place);
                return read(connection);
            }
        }
        if self.waits.fetch_add(1, Ordering::Relaxed) % WAITS_BEFORE_OPENING == WAITS_BEFORE_OPENING - 1 {
            self.open_another(view);
        }
        read(&view.store().connection)
    }

    fn open_another(&self, view: &View) {
        let free = self.each.iter().find_map(|reader| reader.try_lock().ok().filter(|it| it.is_none()));
        if let Some(mut free) = free.filter(|_| !self.is_too_late.load(Ordering::Relaxed)) {
            *free = with_same_chunks(&view.store());
            self.is_too_late.fetch_or(free.is_none(), Ordering::Relaxed);
        }
    }
}

fn with_same_chunks(store: &Store) -> Option<Connection> {
    let other = store.connect_again()?;
    other.execute_batch("PRAGMA cache_size = -1000; BEGIN").ok()?;
    let stamp = |connection| resident::stamp(connection, "chunks").ok().flatten();
    (stamp(&other)? == stamp(&store.connection)?).then_some(other)
}

#[cfg(test)]
mod tests {
    use sledger_record::{JobId, JobRecord};

    use super::*;

    #[test]
    fn no_reader_is_opened_once_the_chunks_have_changed() {
        let dir = tempfile::tempdir().unwrap();
        let (writer, store) = (Store::create(dir.path()).unwrap(), Store::open(dir.path()).unwrap());
        let add = |job| {
            let mut batch = writer.batch().unwrap();
            batch.add(JobRecord { id: JobId::plain(job), ..JobRecord::default() }.into()).unwrap();
            batch.commit().and_then(|_| writer.shorten_tail(0)).unwrap();
        };
        let cells = |connection: &Connection| crate::chunks::fetch(connection, 0).unwrap();
        add(1);
        store.connection.execute_batch("BEGIN").unwrap();
        let (before, reader) = (cells(&store.connection), with_same_chunks(&store).unwrap());
        add(2);
        assert!(cells(&reader) == before && cells(&writer.connection) != before);
        assert!(with_same_chunks(&store).is_none());
    }
}
