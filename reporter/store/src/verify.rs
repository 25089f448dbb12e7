//! Looks for damage. What has a checksum must match it, and all else must match what it is derived from.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use rusqlite::{Connection, MAIN_DB};
use sledger_columns::{Cells, ColumnId, KeptRun};
use sledger_model::{fields::inner, run::Mark};
use sledger_record::{JobId, Timestamp};

use super::{
    Store,
    associations::{self, Associations},
    blob::{self, Damaged},
    checksums,
    chunks::{self, Chunks, Directory},
    evidence::decode_node,
    facts, pruned_runs,
    rows::{self, JobKey, RunRow},
    schema::{self, FORMAT},
    sums, unfinished,
    write::has_right_spans,
};

const NAMED_RUNS: usize = 10;

#[derive(Default)]
pub struct Verdict {
    pub runs: u64,
    /// What cannot be read, and what differs from that which it is derived from. A rebuild sees to all.
    pub faults: u64,
    /// Some chunks lack later fields, which queries must then take from the runs.
    pub lacks_columns: bool,
    /// How many runs have times or nodes that cannot be, and the first few.
    pub impossible: (u64, Vec<JobId>),
}

impl Store {
    /// Reads every page, every record and every column. An error means damage that only a backup can mend.
    pub fn verify(&self) -> Result<Verdict> {
        let snapshot = self.connection.unchecked_transaction()?;
        let check =
            |pragma| snapshot.query_row(&format!("PRAGMA {pragma}(1)"), [], |row| row.get::<_, String>(0));
        let mut verdict = Verdict::default();
        // Only the slower check compares the indexes with their tables.
        if !check("integrity_check").is_ok_and(|said| said == "ok") {
            let said = check("quick_check")?;
            ensure!(said == "ok", "the store is damaged: {}", said.replace('\n', " "));
            verdict.faults += 1;
        }
        ensure!(
            !(self.writable && snapshot.is_readonly(MAIN_DB)?),
            "the store is damaged: its header forbids writing"
        );
        if schema::format_of(&snapshot)? < FORMAT {
            return Ok(Verdict { runs: self.count_runs()?, ..verdict });
        }
        schema::ensure_whole(&snapshot, &Self::with_all_tables()?.connection)?;
        self.ensure_books_whole()?;
        verdict.faults += associations::count_damaged(&snapshot)?
            + checksums::count_damaged(&snapshot)?
            + facts::count_faults(&snapshot)?
            + sums::count_damaged(&snapshot)?
            + pruned_runs::count_faults(&snapshot)?
            + chunks::without_outline(&snapshot)?.len() as u64;
        let (associations, unfinished) = (Associations::default(), unfinished::all(&snapshot)?);
        let mut check = Check { connection: &snapshot, verdict, associations, unfinished, node_records: 0 };
        check.all_runs().map(|()| check.verdict)
    }

    /// What each piece of damaged evidence was, and when it was found.
    pub fn set_aside(&self) -> Result<Vec<(String, Timestamp)>> {
        let mut select = self.connection.prepare("SELECT what, found FROM set_aside ORDER BY id")?;
        let read = |row: &rusqlite::Row| {
            Ok((String::from_utf8_lossy(blob::bytes(row, 0)).into_owned(), Timestamp(row.get(1)?)))
        };
        Ok(select.query_map([], read)?.collect::<Result<_, _>>()?)
    }
}

struct Check<'a> {
    connection: &'a Connection,
    verdict: Verdict,
    associations: Associations,
    /// The entries whose runs have not been met yet.
    unfinished: BTreeMap<i64, unfinished::Entry>,
    /// Of the runs so far.
    node_records: i64,
}

impl Check<'_> {
    fn all_runs(&mut self) -> Result<()> {
        let connection = self.connection;
        let all = Chunks::read(connection, i64::MAX)?;
        self.verdict.faults += all.damaged.iter().filter(|chunk| **chunk >= 0).count() as u64;
        let mut tail = rows::numbers(connection, "SELECT run FROM tail", [])?;
        tail.extend(unfinished::ticking(connection)?.iter().map(|run| run.id));
        tail.sort_unstable();
        let sql = "SELECT id / ?1 FROM runs UNION SELECT chunk FROM chunks WHERE chunk >= 0";
        for chunk in rows::numbers(connection, sql, [chunks::RUNS])? {
            let (ids, mut settled) = (chunks::ids_in(chunk), Vec::new());
            for id in rows::numbers(
                connection,
                "SELECT id FROM runs WHERE id >= ?1 AND id < ?2",
                (ids.start, ids.end),
            )? {
                self.verdict.runs += 1;
                match self.run(id) {
                    Err(error) if error.is::<Damaged>() => self.verdict.faults += 1,
                    row => settled.extend(Some(row?).filter(|_| tail.binary_search(&id).is_err())),
                }
            }
            let has_tail =
                tail.get(tail.partition_point(|id| *id < ids.start)).is_some_and(|id| ids.contains(id));
            let outline =
                all.outlines.binary_search_by_key(&chunk, |it| it.chunk).map(|place| &all.outlines[place]);
            let agrees = match outline.map_or(Ok(None), |outline| all.directory(connection, outline))? {
                Some(directory) => {
                    match self.chunk(directory, &settled, if has_tail { &tail } else { &[] }) {
                        Err(error) if error.is::<Damaged>() => false,
                        agrees => agrees?,
                    }
                }
                None => settled.is_empty() && outline.is_err(),
            };
            self.verdict.faults += u64::from(!agrees);
        }
        let node_records = rows::numbers(connection, "SELECT count(*) FROM node_records", [])?[0];
        self.verdict.faults += self.unfinished.len() as u64 + u64::from(node_records != self.node_records);
        Ok(())
    }

    fn run(&mut self, id: i64) -> Result<KeptRun> {
        let listed = self.unfinished.remove(&id);
        let row = RunRow::read(self.connection, id)?.ok_or(Damaged)?;
        let run = row.run(self.associations.get(self.connection, row.association)?)?;
        let mut is_sound = row.job == JobKey::from(&run.id)
            && listed == run.goes_on().then(|| unfinished::entry(row.association, &run));
        let mut ended = Vec::new();
        if run.marks.has(Mark::FromNodes) {
            let mut select = self
                .connection
                .prepare_cached("SELECT record, step, live FROM node_records WHERE run = ?1")?;
            let mut found = select.query([id])?;
            while let Some(stored) = found.next()? {
                self.node_records += 1;
                let Ok(node) = decode_node(blob::bytes(stored, 0)) else {
                    is_sound = false;
                    continue;
                };
                is_sound &= stored.get(1) == Ok(node.step.number())
                    && stored.get(2) == Ok(node.is_snapshot().then_some(1));
                ended.extend((row.digest.is_some() && !node.is_snapshot()).then_some(node));
            }
        }
        if let Some(digest) = &row.digest {
            is_sound &= has_right_spans(self.connection, id, digest, &ended)?;
        }
        self.verdict.faults += u64::from(!is_sound);
        if run.marks.has(Mark::Impossible) {
            let (count, named) = &mut self.verdict.impossible;
            *count += 1;
            named.extend((named.len() < NAMED_RUNS).then(|| run.id.clone()));
        }
        Ok(row.as_row(id, run))
    }

    /// Whether it speaks for just the runs that are in no tail. With a tail, only their ids and fingerprints can be compared.
    fn chunk(&mut self, directory: Directory, settled: &[KeptRun], tail: &[i64]) -> Result<bool> {
        self.verdict.lacks_columns |= directory.lacks_columns();
        let columns = Vec::from_iter(ColumnId::all().filter(|column| directory.entry(*column).is_some()));
        let (number, chunk, mut is_same) = (directory.outline.chunk, directory.open(self.connection), true);
        for column in columns {
            let cells = chunk.cells(column)?;
            is_same &= !tail.is_empty() || *cells == Cells::of(column, settled);
        }
        let [ids, fingerprints] =
            [inner::ROW, inner::FINGERPRINT].map(|name| chunk.numbers(ColumnId::named(name)?));
        let stored = ids?.iter().copied().zip(fingerprints?.iter().copied());
        let spoken_for = stored.filter(|(id, _)| tail.binary_search(id).is_err());
        let has_its_runs = spoken_for.eq(settled.iter().filter_map(|row| row.id.zip(row.fingerprint)));
        Ok(has_its_runs && is_same && chunks::is_indexed(self.connection, number, &chunk)?)
    }
}

/// SQLite's own words name no cure.
pub fn with_cure_for_damage(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code) {
        Some(rusqlite::ErrorCode::DatabaseCorrupt | rusqlite::ErrorCode::NotADatabase) => {
            error.context("the store's database is damaged, and `sledger doctor` says what to do")
        }
        _ => error,
    }
}
