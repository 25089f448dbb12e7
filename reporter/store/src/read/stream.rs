//! Lists runs. One thread finds and fetches them, another visits them, and whichever has time decodes them.

use std::{
    mem, panic,
    sync::{
        atomic::Ordering,
        mpsc::{self, TrySendError},
    },
    thread,
};

use anyhow::{Result, anyhow, bail};
use rusqlite::Connection;
use sledger_columns::{KeptRun, RecentRuns};
use sledger_model::{limits::TooManyRecords, query::Query, run::RunDetail};
use sledger_record::NodeRecord;

use super::{Snapshot, View, ordered, secrets::Loaded};
use crate::{
    associations::Associations,
    blob::Damaged,
    packs::Reading,
    rows::{self, FetchedRow, RunRow},
};

/// About how many records cross between the threads at once.
const RECORDS_AT_ONCE: usize = 256;

/// So many batches wait between those threads, unless one of them has more than `MANY_RECORDS`.
const BATCHES_WAITING: usize = 4;
const MANY_RECORDS: usize = 8192;

/// A server has more scans than totals under way at once, so each gets this much less memory.
const SCANS_FOR_A_TOTAL: u64 = 4;

/// With the most bytes that one run may take.
type Source<'a> = (&'a Connection, Option<u64>);

/// A run, in some form, as it is read in two stages. Only the first needs the database.
pub trait Listed: Loaded + Send + Sized {
    type Fetched: Send;

    /// With about how many records it has.
    fn fetch(
        source: Source,
        row: (i64, RunRow),
        associations: &mut Associations,
    ) -> Result<(Self::Fetched, usize)>;

    fn decode(fetched: Self::Fetched) -> Result<Self, Damaged>;
}

impl Listed for KeptRun {
    type Fetched = FetchedRow;

    fn fetch(
        (connection, _): Source,
        row: (i64, RunRow),
        associations: &mut Associations,
    ) -> Result<(FetchedRow, usize)> {
        Ok((FetchedRow::of(connection, row, associations)?, 1))
    }

    fn decode(row: FetchedRow) -> Result<Self, Damaged> {
        row.decode()
    }
}

impl Listed for RunDetail {
    type Fetched = Self;

    fn fetch(
        (connection, most_bytes): Source,
        row: (i64, RunRow),
        associations: &mut Associations,
    ) -> Result<(Self, usize)> {
        most_bytes.map_or(Ok(()), |most| ensure_records_fit(connection, row.0, most))?;
        let detail = rows::detail_of(connection, row, associations)?;
        let steps: usize = detail.job_records.iter().map(|record| record.steps.len()).sum();
        let records = 1 + detail.node_records.len() + steps / 4;
        Ok((detail, records))
    }

    fn decode(detail: Self) -> Result<Self, Damaged> {
        Ok(detail)
    }
}

/// A run's node records are loaded together, and then encoded as one message.
fn ensure_records_fit(connection: &Connection, run: i64, most_bytes: u64) -> Result<()> {
    const BYTES_A_RECORD: i64 = 2 * size_of::<NodeRecord>() as i64;
    const BYTES_A_STORED_BYTE: i64 = 6;
    let sql = "SELECT count(*), coalesce(sum(length(record)), 0) FROM node_records WHERE run = ?1";
    let (records, stored): (i64, i64) =
        connection.prepare_cached(sql)?.query_row([run], |row| row.try_into())?;
    if (records * BYTES_A_RECORD + stored * BYTES_A_STORED_BYTE).unsigned_abs() > most_bytes {
        let job =
            connection
                .query_row("SELECT coalesce(raw, lead) FROM runs WHERE id = ?1", [run], |row| row.get(0))?;
        bail!(TooManyRecords { job, records });
    }
    Ok(())
}

enum Batch<T: Listed> {
    Fetched(Vec<T::Fetched>),
    Decoded(Vec<T>),
}

impl<T: Listed> Batch<T> {
    /// Those that pass, as they are now.
    fn into_runs(self, snapshot: &Snapshot) -> Result<Vec<T>> {
        let fetched = match self {
            Self::Fetched(fetched) => fetched,
            Self::Decoded(runs) => return Ok(runs),
        };
        let mut runs = Vec::with_capacity(fetched.len());
        for mut item in fetched.into_iter().filter_map(|fetched| snapshot.view.decode::<T>(fetched)) {
            let run = item.run_mut();
            snapshot.count_up_to_now(run);
            snapshot.correct_gpus(run)?;
            snapshot.view.note_hold(run)?;
            // The columns have said so, but they are only derived.
            if snapshot.admits(run) {
                runs.push(item);
            }
        }
        Ok(runs)
    }
}

impl View {
    /// A damaged run is noted and left out, so that the others can still be reported.
    fn note_damaged_run<T>(&self) -> Option<T> {
        self.damaged.fetch_add(1, Ordering::Relaxed);
        None
    }

    fn fetch<T: Listed>(
        &self,
        (id, reading): (i64, Option<Reading>),
        associations: &mut Associations,
    ) -> Result<Option<(T::Fetched, usize)>> {
        let (connection, most_bytes) =
            (&self.store().connection, self.most_bytes.map(|all| all / SCANS_FOR_A_TOTAL));
        let fetch = |row| T::fetch((connection, most_bytes), (id, row), associations);
        match RunRow::read_during(connection, id, reading)?.map(fetch).transpose() {
            Err(error) if error.is::<Damaged>() => Ok(self.note_damaged_run()),
            fetched => fetched,
        }
    }

    fn decode<T: Listed>(&self, fetched: T::Fetched) -> Option<T> {
        let Ok(mut item) = T::decode(fetched) else { return self.note_damaged_run() };
        item.hide_from(&self.viewer);
        self.spellings.apply(&mut item.run_mut().association);
        Some(item)
    }

    pub(super) fn load(&self, id: i64, associations: &mut Associations) -> Result<Option<KeptRun>> {
        Ok(self.fetch::<KeptRun>((id, None), associations)?.and_then(|(fetched, _)| self.decode(fetched)))
    }

    pub(super) fn stream<T: Listed>(
        &self,
        query: &Query,
        visit: &mut dyn FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let most_bytes = self.bytes_for_groups() / SCANS_FOR_A_TOTAL;
        let mut snapshot = Snapshot::take(self, &query.filter)?;
        if query.for_advice {
            let open = |part| snapshot.open(part);
            if let Some((recent, parts)) =
                RecentRuns::find(&snapshot.parts, open, query.least_runs, most_bytes)?
            {
                let mut has_any = parts.into_iter();
                snapshot.parts.retain(|_| has_any.next() == Some(true));
                snapshot.selector.keep_recent(recent);
            }
        }
        let (sender, batches) = mpsc::sync_channel::<Batch<T>>(BATCHES_WAITING);
        let (snapshot, reading) = (&snapshot, Some(Reading::begin()));
        let find = move || {
            let (mut associations, mut waiting, mut weight) = (Associations::default(), Vec::new(), 0);
            let send = |fetched| match sender.try_send(Batch::Fetched(fetched)) {
                Err(TrySendError::Full(batch) | TrySendError::Disconnected(batch)) => sender
                    .send(Batch::Decoded(batch.into_runs(snapshot)?))
                    .map_err(|_| anyhow!("the scan was stopped")),
                Ok(()) => Ok(()),
            };
            ordered::each_id(snapshot, query, most_bytes, &mut |id| {
                let Some((fetched, records)) = self.fetch::<T>((id, reading), &mut associations)? else {
                    return Ok(());
                };
                waiting.push(fetched);
                weight += records;
                if weight >= RECORDS_AT_ONCE {
                    snapshot.check_time()?;
                    send(mem::replace(&mut waiting, Vec::with_capacity(RECORDS_AT_ONCE)))?;
                    if mem::take(&mut weight) > MANY_RECORDS {
                        // The last of these is taken only once that batch has been visited and freed.
                        (0..=BATCHES_WAITING).try_for_each(|_| send(Vec::new()))?;
                    }
                }
                Ok(())
            })?;
            send(waiting)
        };
        thread::scope(|scope| {
            let finder = thread::Builder::new().spawn_scoped(scope, find)?;
            let visited = batches
                .into_iter()
                .try_for_each(|batch| batch.into_runs(snapshot)?.into_iter().try_for_each(&mut *visit));
            visited.and(finder.join().unwrap_or_else(|panic| panic::resume_unwind(panic)))
        })
    }
}
