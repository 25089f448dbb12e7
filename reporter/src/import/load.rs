//! Moves records into the store: one thread reads, the other writes in short transactions.

use std::{
    fmt, mem, panic,
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use sledger_record::Record;

use super::{Options, sink::Sink};
use crate::store::{Change, Store};

/// Jobs and steps that cross between the threads at once.
const CHUNK_ROWS: usize = 1000;
const CHUNKS_IN_FLIGHT: usize = 8;
/// How long other writers are kept waiting.
const BATCH_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub added: u64,
    pub updated: u64,
    pub unchanged: u64,
    /// Rows that could not be read.
    pub skipped: u64,
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { added, updated, unchanged, skipped } = self;
        write!(f, "{added} added, {updated} updated, {unchanged} unchanged, {skipped} skipped")
    }
}

/// Stores what `read` puts into its sink, including what came before an error.
pub fn load(
    store: &Store,
    options: &Options,
    read: impl FnOnce(&mut Sink) -> Result<()> + Send,
) -> Result<Tally> {
    let (sender, receiver) = mpsc::sync_channel(CHUNKS_IN_FLIGHT);
    thread::scope(|scope| {
        let reader = scope.spawn(move || {
            let send = |chunk| sender.send(chunk).map_err(|_| anyhow!("the store takes no more records"));
            let (mut chunk, mut rows) = (Vec::new(), 0);
            let mut take = |record: Record| {
                rows += 1 + if let Record::Job(job) = &record { job.steps.len() } else { 0 };
                chunk.push(record);
                if rows >= CHUNK_ROWS {
                    rows = 0;
                    send(mem::take(&mut chunk))?;
                }
                Ok(())
            };
            let mut sink = Sink::new(options.cluster.clone(), &mut take);
            let result = read(&mut sink);
            let skipped = sink.finish();
            send(chunk).and(result).map(|()| skipped)
        });
        let written = write(store, receiver);
        let skipped = reader.join().unwrap_or_else(|panic| panic::resume_unwind(panic));
        let tally = written?;
        Ok(Tally { skipped: skipped?, ..tally })
    })
}

fn write(store: &Store, chunks: Receiver<Vec<Record>>) -> Result<Tally> {
    let mut tally = Tally::default();
    while let Ok(first) = chunks.recv() {
        let mut batch = store.batch()?;
        let began = Instant::now();
        let mut next = Some(first);
        while let Some(chunk) = next {
            for record in chunk {
                *match batch.add(record)? {
                    Change::Added => &mut tally.added,
                    Change::Updated => &mut tally.updated,
                    Change::Unchanged => &mut tally.unchanged,
                } += 1;
            }
            next = BATCH_TIME.checked_sub(began.elapsed()).and_then(|left| chunks.recv_timeout(left).ok());
        }
        batch.commit()?;
    }
    Ok(tally)
}
