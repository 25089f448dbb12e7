//! The tables of the books. They are made with the first entry or closing.

mod people;

use std::{cmp::Ordering, collections::BTreeSet, fs::File, ops::Range};

use anyhow::{Context, Result, ensure};
use minicbor::{Decode, Encode};
use rusqlite::{Connection, Params};
use sledger_model::books::{
    accountant::Accounts,
    bill::{Bill, BilledJob, cost_of},
    journal::{Closing, Entry, Journal},
    month::Month,
};
use sledger_record::{Text, spool};

use self::people::Numbering;
pub use self::people::People;
use crate::{
    Batch, Store,
    blob::{self, Damaged},
    checksums,
};

const TABLES: &str = include_str!("tables.sql");
const LOCK: &str = "books.lock";
const ALL_MONTHS: Range<Month> = Month(i32::MIN)..Month(i32::MAX);

fn exist(connection: &Connection) -> Result<bool> {
    checksums::exists(connection, "book_entries")
}

fn each_row<T: for<'a> Decode<'a, ()>>(
    connection: &Connection,
    (table, condition): (&str, &str),
    params: impl Params,
    mut visit: impl FnMut(u32, T) -> Result<()>,
) -> Result<()> {
    if !exist(connection)? {
        return Ok(());
    }
    let mut select =
        connection.prepare_cached(&format!("SELECT id, value FROM {table} WHERE {condition} ORDER BY id"))?;
    let mut found = select.query(params)?;
    while let Some(row) = found.next()? {
        let id: u32 = row.get(0).map_err(|_| Damaged)?;
        visit(id, blob::decode(blob::unsealed(blob::bytes(row, 1), id.into())?)?)?;
    }
    Ok(())
}

fn rows<T: for<'a> Decode<'a, ()>>(
    connection: &Connection,
    table: &str,
    condition: &str,
    params: impl Params,
) -> Result<Vec<(u32, T)>> {
    let mut all = Vec::new();
    each_row(connection, (table, condition), params, |id, value| {
        all.push((id, value));
        Ok(())
    })?;
    Ok(all)
}

/// All of a table whose ids count from 1. A gap is damage.
fn numbered<T: for<'a> Decode<'a, ()>>(connection: &Connection, table: &str) -> Result<Vec<T>> {
    let all = rows(connection, table, "true", [])?.into_iter().zip(1..);
    all.map(|((id, value), due)| if id == due { Ok(value) } else { Err(Damaged.into()) }).collect()
}

fn sealed(id: u32, value: &impl Encode<()>) -> Vec<u8> {
    blob::sealed(blob::encode(value), id.into())
}

fn put(connection: &Connection, table: &str, id: u32, value: &impl Encode<()>) -> Result<()> {
    connection
        .prepare_cached(&format!("REPLACE INTO {table} VALUES (?1, ?2)"))?
        .execute((id, sealed(id, value)))?;
    Ok(())
}

impl Store {
    /// The people are read last, so that all are there even if a writer came in between.
    pub fn journal(&self) -> Result<Journal> {
        let closings: Vec<Closing> = numbered(&self.connection, "book_closings")?;
        let (entries, people) =
            (numbered::<Entry>(&self.connection, "book_entries")?, self.people_in_books()?);
        Ok(Journal {
            entries: entries.into_iter().map(|entry| people.name(entry)).collect::<Result<_>>()?,
            closings: closings.into_iter().map(|closing| people.name(closing)).collect::<Result<_>>()?,
        })
    }

    pub(crate) fn people_in_books(&self) -> Result<People> {
        People::read(&self.connection)
    }

    /// Only those of the journal's closings, in the order of their numbers. `keep` spares the memory of the others.
    pub(crate) fn closed_bills(
        &self,
        journal: &Journal,
        (accounts, months): (Accounts, Range<Month>),
        mut keep: impl FnMut(&mut Bill) -> bool,
    ) -> Result<Vec<Bill>> {
        let names = accounts
            .map(|all| serde_json::to_string(&Vec::from_iter(all.iter().map(Text::as_str))))
            .transpose()?;
        let condition = "id <= ?1 AND month >= ?2 AND month < ?3 AND (?4 IS NULL OR account IN (SELECT value FROM json_each(?4)))";
        let params = (journal.statements(), months.start.0, months.end.0, names);
        let (people, mut bills) = (self.people_in_books()?, Vec::new());
        each_row(&self.connection, ("book_statements", condition), params, |_, bill| {
            let mut bill = people.name(bill)?;
            bills.extend(keep(&mut bill).then_some(bill));
            Ok(())
        })?;
        Ok(bills)
    }

    pub(crate) fn all_closed_bills(&self, journal: &Journal, accounts: Accounts) -> Result<Vec<Bill>> {
        self.closed_bills(journal, (accounts, ALL_MONTHS), |_| true)
    }

    pub(crate) fn billed_jobs(&self, number: u32, people: &People) -> Result<Vec<BilledJob>> {
        people.name(rows(&self.connection, "book_jobs", "id = ?1", [number])?.pop().ok_or(Damaged)?.1)
    }

    pub(crate) fn billed_accounts(&self) -> Result<BTreeSet<Text>> {
        if !exist(&self.connection)? {
            return Ok(BTreeSet::new());
        }
        let mut select = self.connection.prepare("SELECT DISTINCT account FROM book_statements")?;
        Ok(select.query_map([], |row| row.get::<_, String>(0).map(Text::from))?.collect::<Result<_, _>>()?)
    }

    /// Only one entry, closing or pruning goes on at a time. Each reads much before it writes, and recording must not wait for that.
    pub(crate) fn lock_books(&self) -> Result<Option<File>> {
        let Some(dir) = self.dir() else { return Ok(None) };
        let lock = || {
            let file = spool::private_file().write(true).create(true).truncate(false).open(dir.join(LOCK))?;
            spool::give_to_owner_of(dir, &file).and_then(|()| file.lock()).map(|()| Some(file))
        };
        lock().with_context(|| format!("cannot lock {}", dir.join(LOCK).display()))
    }

    pub(crate) fn batch_for_books(&self) -> Result<Batch<'_>> {
        let batch = self.batch()?;
        if !exist(&batch.transaction)? {
            batch.transaction.execute_batch(TABLES)?;
        }
        Ok(batch)
    }

    fn write_books(&self, write: impl FnOnce(&Connection, &mut Numbering) -> Result<()>) -> Result<()> {
        let batch = self.batch_for_books()?;
        self.explained(write(&batch.transaction, &mut Numbering::read(&batch.transaction)?))?;
        batch.commit().map(drop)
    }

    pub(crate) fn add_entry(&self, entry: Entry) -> Result<()> {
        self.write_books(|sql, people| put(sql, "book_entries", entry.number, &people.number(sql, entry)?))
    }

    /// Takes the jobs out of statements that are about to be closed. Nothing reads them until then.
    pub(crate) fn add_billed_jobs(&self, bills: &mut [Bill]) -> Result<()> {
        self.write_books(|sql, people| {
            bills.iter_mut().try_for_each(|bill| {
                let jobs = people.number(sql, std::mem::take(&mut bill.jobs))?;
                put(sql, "book_jobs", bill.number().context("a statement has no number")?, &jobs)
            })
        })
    }

    /// It is one transaction.
    pub(crate) fn add_closing(&self, number: u32, closing: Closing, bills: Vec<Bill>) -> Result<()> {
        self.write_books(|sql, people| {
            for bill in bills {
                let (id, bill) =
                    (bill.number().context("a statement has no number")?, people.number(sql, bill)?);
                let row = (id, bill.month.0, bill.account.as_str(), sealed(id, &bill));
                sql.prepare_cached("INSERT INTO book_statements VALUES (?1, ?2, ?3, ?4)")?.execute(row)?;
            }
            put(sql, "book_closings", number, &people.number(sql, closing)?)
        })
    }

    /// What tells its books from any others. It has no person's name, which one of two copies may have forgotten.
    fn marks_of_books(&self, journal: &Journal) -> Result<[Vec<Vec<u8>>; 3]> {
        let entries = journal
            .entries
            .iter()
            .map(|it| blob::encode(&(it.time, it.kind, it.amount, &it.account, &it.job, &it.reason)));
        let (closings, mut bills) =
            (journal.closings.iter().map(|it| blob::encode(&(it.time, it.statements))), Vec::new());
        self.closed_bills(journal, (None, ALL_MONTHS), |bill| {
            bills.push(blob::encode(&(bill.month, &bill.account, cost_of(bill.lines.iter()))));
            false
        })?;
        Ok([entries.collect(), closings.collect(), bills])
    }

    /// Which of two stores' books go on from the other's. `None` if each has something that the other lacks.
    pub fn compare_books(&self, other: &Self) -> Result<Option<Ordering>> {
        let [own, theirs] = [self, other].map(|store| store.marks_of_books(&store.journal()?));
        let (own, theirs) = (own?, theirs?);
        let has_all = |a: &[Vec<_>], b: &[Vec<_>]| a.iter().zip(b).all(|(a, b)| a.starts_with(b));
        let (is_ahead, is_behind) = (has_all(&own, &theirs), has_all(&theirs, &own));
        Ok((is_ahead || is_behind).then(|| is_ahead.cmp(&is_behind)))
    }

    /// Takes over another store's books, if those go on from this one's. Says whether all of them are now here.
    pub fn adopt_books(&self, other: &Self) -> Result<bool> {
        let _snapshot = other.connection.unchecked_transaction()?;
        let theirs = other.journal()?;
        if theirs.is_empty() {
            return Ok(true);
        }
        let (_lock, own) = (self.lock_books()?, self.journal()?);
        match self.compare_books(other)? {
            Some(Ordering::Less | Ordering::Equal) => {}
            order => return Ok(order.is_some()),
        }
        let (their_people, new) = (other.people_in_books()?, own.statements() + 1..=theirs.statements());
        let mut bills = other.all_closed_bills(&theirs, None)?;
        bills.retain(|bill| bill.number().is_some_and(|number| new.contains(&number)));
        for month in bills.chunk_by_mut(|a, b| a.month == b.month) {
            for bill in month.iter_mut() {
                bill.jobs = other.billed_jobs(bill.number().ok_or(Damaged)?, &their_people)?;
            }
            self.add_billed_jobs(month)?;
        }
        // The entries come first, so that an interruption leaves no false adjustment.
        theirs.entries.into_iter().skip(own.entries.len()).try_for_each(|entry| self.add_entry(entry))?;
        for (closing, number) in theirs.closings.into_iter().zip(1..).skip(own.closings.len()) {
            let count = bills.partition_point(|bill| bill.number() <= Some(closing.statements));
            self.add_closing(number, closing, bills.drain(..count).collect())?;
        }
        self.forget_in_adopted_books().map(|()| true)
    }

    /// No rebuild can mend the books, since nothing else holds what they do.
    pub(crate) fn ensure_books_whole(&self) -> Result<()> {
        let check = || {
            let (journal, people) = (self.journal()?, self.people_in_books()?);
            for number in 1..=journal.statements() {
                let found = rows::<Bill>(&self.connection, "book_statements", "id = ?1", [number])?.pop();
                let bill = people.name(found.ok_or(Damaged)?.1)?;
                let sql = "SELECT 1 FROM book_statements WHERE (id, month, account) = (?1, ?2, ?3)";
                ensure!(
                    self.connection.prepare_cached(sql)?.exists((
                        number,
                        bill.month.0,
                        bill.account.as_str()
                    ))?,
                    Damaged
                );
                self.billed_jobs(number, &people)?;
            }
            anyhow::Ok(())
        };
        match check() {
            Err(error) if error.is::<Damaged>() => {
                anyhow::bail!("the store is damaged: an entry or a closed statement cannot be read")
            }
            checked => checked,
        }
    }
}
