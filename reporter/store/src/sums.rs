//! The table of sums. They speak for the runs that the chunks speak for, and spare a total the reading of those.
//!
//! The transaction that changes a run deletes the sums of its days, so none is ever out of date. They are made again
//! afterwards, and until then the runs are read.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension};
use sledger_columns::{Chunk, ColumnId, Sums, UNKNOWN};
use sledger_model::{
    accounts::Span, books::tariff::Tariff, fields::inner, node_gpus::NodeGpus, query::Viewer,
};

use super::{
    Batch, Store,
    blob::{self, Damaged},
};

const DAY_S: i64 = 86_400;

/// Checksums of what the sums depend on besides the runs.
#[derive(Clone, Copy, PartialEq)]
pub struct Basis {
    gpus: i64,
    books: i64,
}

impl Basis {
    pub fn of(gpus: &NodeGpus, Tariff { waived, power, .. }: &Tariff) -> Self {
        let gpus = [gpus.encoded(), Sums::VERSION.to_le_bytes().into()].concat();
        let books = blob::encode(&(waived, &power.exclusive_partitions, power.node_cpus));
        Self { gpus: crc32fast::hash(&gpus).into(), books: crc32fast::hash(&books).into() }
    }

    /// Whether its sums will do for a question that has the other basis.
    pub fn serves(self, asked: Self, has_books: bool) -> bool {
        self.gpus == asked.gpus && (self.books == asked.books || !has_books)
    }
}

/// A row, without its sums.
pub struct Summed {
    id: i64,
    pub span: Span,
    pub basis: Basis,
    pub is_kept: bool,
}

impl Summed {
    /// Those within the window, in the order of their beginnings and the longer first.
    pub fn list(connection: &Connection, window: Span) -> Result<Vec<Self>> {
        let sql = "SELECT id, since, until, gpus, books, is_kept FROM sums WHERE until BETWEEN ?1 AND ?2";
        let read = |row: &rusqlite::Row| {
            let [id, since, until, gpus, books, is_kept] =
                std::array::from_fn(|column| row.get(column).unwrap_or(0));
            Ok(Self { id, span: since..until, basis: Basis { gpus, books }, is_kept: is_kept != 0 })
        };
        let mut select = connection.prepare_cached(sql)?;
        let mut all = select.query_map((window.start, window.end), read)?.collect::<Result<Vec<_>, _>>()?;
        all.sort_unstable_by_key(|it| (it.span.start, std::cmp::Reverse(it.span.end)));
        Ok(all)
    }

    /// Apart from `unsealed`, so that the connection is free meanwhile.
    pub fn fetch(&self, connection: &Connection) -> Result<Vec<u8>> {
        let mut select = connection.prepare_cached("SELECT packed FROM sums WHERE id = ?1")?;
        Ok(select
            .query_row([self.id], |row| Ok(blob::bytes(row, 0).to_vec()))
            .optional()?
            .unwrap_or_default())
    }

    pub fn unsealed<'a>(&self, fetched: &'a [u8]) -> Result<&'a [u8], Damaged> {
        blob::unsealed(fetched, place(&self.span, self.basis))
    }
}

fn place(span: &Span, Basis { gpus, books }: Basis) -> i64 {
    crc32fast::hash(&blob::encode(&[span.start, span.end, gpus, books])).into()
}

pub fn count_damaged(connection: &Connection) -> Result<u64> {
    let all = Summed::list(connection, i64::MIN..i64::MAX)?;
    all.iter()
        .filter(|it| it.is_kept)
        .map(|it| Ok(u64::from(it.unsealed(&it.fetch(connection)?).is_err())))
        .sum()
}

fn insert(connection: &Connection, span: &Span, basis: Basis, sums: Option<Vec<u8>>) -> Result<i64> {
    let sealed = sums.map(|sums| blob::sealed(sums, place(span, basis)));
    let row = (span.start, span.end, basis.gpus, basis.books, sealed.is_some(), sealed);
    Ok(connection.prepare_cached("INSERT INTO sums VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6)")?.insert(row)?)
}

fn delete(connection: &Connection, span: Span) -> Result<()> {
    let mut delete = connection.prepare_cached("DELETE FROM sums WHERE until > ?1 AND since < ?2")?;
    Ok(delete.execute((span.start, span.end)).map(drop)?)
}

/// The days in UTC on which a batch has changed runs: each first one, and the last that follows it.
#[derive(Default)]
pub struct ChangedDays(BTreeMap<i64, i64>);

impl ChangedDays {
    pub fn add(&mut self, (start, end): (i64, i64)) {
        let last = self.0.entry(start.div_euclid(DAY_S)).or_insert(i64::MIN);
        *last = end.div_euclid(DAY_S).max(*last);
    }

    pub fn join(&mut self, other: Self) {
        for (first, last) in other.0 {
            self.0.entry(first).and_modify(|own| *own = last.max(*own)).or_insert(last);
        }
    }

    pub fn add_chunk(&mut self, chunk: &Chunk) -> Result<()> {
        let [unsummed, starts, ends] = [inner::UNSUMMED, inner::CREDITED_FROM, inner::CREDITED_UNTIL]
            .map(|name| chunk.numbers(ColumnId::named(name)?));
        let times = starts?.iter().copied().zip(ends?.iter().copied()).zip(unsummed?);
        times.filter(|(_, unsummed)| **unsummed == UNKNOWN).for_each(|(span, _)| self.add(span));
        Ok(())
    }

    pub fn delete_sums(self, connection: &Connection) -> Result<()> {
        let span = |(first, last): (i64, i64)| {
            first.saturating_mul(DAY_S)..last.saturating_add(1).saturating_mul(DAY_S)
        };
        self.0.into_iter().try_for_each(|days| delete(connection, span(days)))
    }
}

/// A row that holds a month's place while its runs are read. A change to one of them deletes it, like any other row.
pub struct Claim {
    pub month: Span,
    token: i64,
}

impl Batch<'_> {
    pub(super) fn claim(&self, month: Span) -> Result<Claim> {
        // No checksum is negative.
        let token = self.transaction.query_row("SELECT random() | (1 << 63)", [], |row| row.get(0))?;
        insert(&self.transaction, &month, Basis { gpus: token, books: 0 }, None)?;
        Ok(Claim { month, token })
    }

    /// Does nothing if the claim has gone.
    pub(super) fn set_sums(
        &self,
        (Claim { month, token }, basis): (Claim, Basis),
        (of_month, of_days): (Option<Vec<u8>>, impl Iterator<Item = (Span, Vec<u8>)>),
    ) -> Result<()> {
        let sql = "SELECT 1 FROM sums WHERE until = ?1 AND since = ?2 AND gpus = ?3";
        if self.transaction.prepare_cached(sql)?.exists((month.end, month.start, token))? {
            delete(&self.transaction, month.clone())?;
            insert(&self.transaction, &month, basis, of_month)?;
            for (day, sums) in of_days {
                insert(&self.transaction, &day, basis, Some(sums))?;
            }
        }
        Ok(())
    }
}

impl Store {
    /// Makes the sums that are missing, for about this long at most. They only save time, so a failure is left to the next call.
    pub(super) fn add_up(&self, patience: Duration) {
        let Some((dir, busy)) = self.inode.and(self.dir()).zip(self.patience().ok()) else { return };
        let open = || {
            let store = Self::open_to_write(dir.into())?;
            store.connection.busy_timeout(busy)?;
            // A power cut that undoes them loses nothing.
            store.connection.execute_batch("PRAGMA synchronous = NORMAL")?;
            Ok(store.view(Viewer::Admin))
        };
        // A server, which has no patience, leaves its other cores to questions.
        let _ = open().and_then(|view| view.add_up(patience, (patience == Duration::MAX).then_some(&open)));
    }
}
