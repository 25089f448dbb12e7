//! The runs a column at a time, in the tables `chunks`, `layouts` and `cells`.

use std::{
    ops::{Range, RangeInclusive},
    sync::{Arc, LazyLock},
};

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension};
use rustc_hash::FxHashMap;
use sledger_columns::{Cells, ColumnId, KeptRun, UNKNOWN, packing};
use sledger_model::bounds::{CALENDAR, LONGEST_RUN};

use super::blob::{self, Damaged};

pub const RUNS: i64 = packing::MOST_CELLS as i64;
const SLOTS: i64 = 1024;

/// The slot, whether some cell is unknown, and the least and the greatest of the others.
const ENTRY_BYTES: usize = 2 + 1 + 8 + 8;

/// A job id is as long as its run's other columns together, and has an index.
static STORED: LazyLock<Vec<ColumnId>> = LazyLock::new(|| {
    ColumnId::all().filter(|column| column.name() != "job_id" && !column.is_computed()).collect()
});

pub fn of_run(id: i64) -> i64 {
    id.div_euclid(RUNS)
}

pub fn ids_in(chunk: i64) -> Range<i64> {
    chunk.saturating_mul(RUNS)..chunk.saturating_add(1).saturating_mul(RUNS)
}

/// Replaces a chunk. The rows are all of its runs, by id.
pub fn write(connection: &Connection, chunk: i64, rows: &[KeptRun]) -> Result<()> {
    let execute = |sql, range: Range<i64>| connection.prepare_cached(sql)?.execute((range.start, range.end));
    execute("DELETE FROM cells WHERE id >= ?1 AND id < ?2", chunk * SLOTS..(chunk + 1) * SLOTS)?;
    execute("DELETE FROM chunks WHERE chunk >= ?1 AND chunk < ?2", chunk..chunk + 1)?;
    execute("DELETE FROM tail WHERE run >= ?1 AND run < ?2", ids_in(chunk))?;
    if rows.is_empty() {
        return Ok(());
    }
    // Many columns repeat another, as the CPUs requested do those allocated.
    let (mut directory, mut distinct) = (Vec::new(), Vec::<Vec<u8>>::new());
    for column in &*STORED {
        let cells = Cells::of(*column, rows);
        let (packed, range) = packing::pack(&cells);
        let slot = distinct.iter().position(|known| *known == packed).unwrap_or(distinct.len());
        distinct.extend((slot == distinct.len()).then_some(packed));
        directory.extend((slot as u16).to_le_bytes());
        directory.push(cells.numbers.contains(&UNKNOWN).into());
        directory.extend([range.start(), range.end()].into_iter().flat_map(|end| end.to_le_bytes()));
    }
    let mut insert = connection.prepare_cached("INSERT INTO cells VALUES (?1, ?2)")?;
    for (packed, id) in distinct.into_iter().zip(chunk * SLOTS..) {
        insert.execute((id, blob::sealed(packed, id)))?;
    }
    let names = Vec::from_iter(STORED.iter().map(|column| column.name())).join(" ");
    connection.prepare_cached("INSERT OR IGNORE INTO layouts (names) VALUES (?1)")?.execute([&names])?;
    let sql = "INSERT INTO chunks SELECT ?1, ?2, id, ?3 FROM layouts WHERE names = ?4";
    connection.prepare_cached(sql)?.execute((
        chunk,
        rows.len() as i64,
        blob::sealed(directory, chunk),
        names,
    ))?;
    Ok(())
}

/// What is known of a chunk without reading its cells.
pub struct Directory {
    pub chunk: i64,
    pub runs: usize,
    /// Each column's place among the entries. A chunk that an earlier version made lacks the later fields.
    places: Arc<Vec<Option<usize>>>,
    entries: Vec<u8>,
}

pub struct Entry {
    id: i64,
    pub has_unknown: bool,
    /// Empty if no cell is known.
    pub range: RangeInclusive<i64>,
}

impl Directory {
    /// A damaged one is given by its number alone.
    pub fn read_all(connection: &Connection) -> Result<Vec<Result<Self, i64>>> {
        let mut layouts = FxHashMap::default();
        let mut select = connection.prepare_cached("SELECT id, names FROM layouts")?;
        let mut found = select.query([])?;
        while let Some(row) = found.next()? {
            let names = String::from_utf8_lossy(blob::bytes(row, 1));
            let names = Vec::from_iter(names.split(' '));
            let place = |column: ColumnId| names.iter().position(|name| *name == column.name());
            layouts.insert(row.get::<_, i64>(0)?, Arc::new(ColumnId::all().map(place).collect()));
        }
        let mut select = connection.prepare_cached("SELECT chunk, runs, layout, directory FROM chunks")?;
        let directories = select.query_map([], |row| {
            let chunk = row.get(0)?;
            let read = || {
                let (runs, places) =
                    (row.get::<_, u16>(1).ok()?.into(), Arc::clone(layouts.get(&row.get(2).ok()?)?));
                Some(Self {
                    chunk,
                    runs,
                    places,
                    entries: blob::unsealed(blob::bytes(row, 3), chunk).ok()?.to_vec(),
                })
            };
            Ok(read().ok_or(chunk))
        })?;
        Ok(directories.collect::<Result<_, _>>()?)
    }

    pub fn lacks_columns(&self) -> bool {
        STORED.iter().any(|column| self.places[column.index()].is_none())
    }

    /// Only a chunk that an earlier version made can have them.
    pub fn has_impossible_times(&self) -> bool {
        static BOUNDS: LazyLock<Vec<(ColumnId, Range<i64>)>> = LazyLock::new(|| {
            let bounds = |column: ColumnId| match column.name() {
                "submit" | "start" | "end" => Some((column, CALENDAR)),
                "elapsed_s" | "suspended_s" => Some((column, 0..LONGEST_RUN.0.cast_signed() + 1)),
                _ => None,
            };
            ColumnId::all().filter_map(bounds).collect()
        });
        BOUNDS.iter().any(|(column, bounds)| {
            let known = self.entry(*column).map(|entry| entry.range).filter(|range| !range.is_empty());
            known.is_some_and(|known| !bounds.contains(known.start()) || !bounds.contains(known.end()))
        })
    }

    pub fn entry(&self, column: ColumnId) -> Option<Entry> {
        let entry = self.entries.get(self.places[column.index()]? * ENTRY_BYTES..)?;
        let (&[low, high, has_unknown], ends) = entry.split_first_chunk()?;
        let (least, most) = (ends.first_chunk()?, ends.get(8..)?.first_chunk()?);
        Some(Entry {
            id: self.chunk * SLOTS + i64::from(u16::from_le_bytes([low, high])),
            has_unknown: has_unknown != 0,
            range: i64::from_le_bytes(*least)..=i64::from_le_bytes(*most),
        })
    }
}

impl Entry {
    /// Apart from `unpack`, so that the connection is free meanwhile.
    pub fn fetch(&self, connection: &Connection) -> Result<Vec<u8>> {
        let mut select = connection.prepare_cached("SELECT packed FROM cells WHERE id = ?1")?;
        Ok(select
            .query_row([self.id], |row| Ok(blob::bytes(row, 0).to_vec()))
            .optional()?
            .unwrap_or_default())
    }

    pub fn unpack(&self, fetched: &[u8]) -> Result<Cells, Damaged> {
        packing::unpack(blob::unsealed(fetched, self.id)?).ok_or(Damaged)
    }
}
