//! Keeps the evidence of neighbouring runs compressed together, which takes a third of the room.
//!
//! A row of `runs` without records of its own has them in its pack. A run that changes has its own again, until its
//! chunk is next made.

use std::{cell::RefCell, collections::BTreeSet, ops::Range};

use anyhow::Result;
use minicbor::bytes::ByteSlice;
use rusqlite::{Connection, OptionalExtension};
use zstd::bulk::{Compressor, Decompressor};

use super::{
    blob::{self, Damaged},
    rows::{self, RunRow},
};

/// More would hardly be smaller, and reading one run means unpacking all.
pub const RUNS: i64 = 16;

/// Longer evidence stays in its row, so that it does not slow its neighbours down.
const LONGEST_RUN: usize = 16 << 10;
const LONGEST_PACK: usize = RUNS as usize * (LONGEST_RUN + 32);

/// A run's association, summary and records. The pack's checksum stands in for theirs.
type Member<'a> = Option<(i64, Option<&'a ByteSlice>, &'a ByteSlice)>;

/// A pack as it is stored, and unpacked. Runs are mostly read beside their neighbours, so the last few are kept.
#[derive(Default)]
struct Unpacked {
    id: i64,
    stored: Vec<u8>,
    members: Vec<u8>,
}

thread_local! {
    static PACKER: RefCell<Option<Compressor<'static>>> = const { RefCell::new(None) };
    static UNPACKER: RefCell<(Decompressor<'static>, [Unpacked; 8])> = RefCell::default();
}

fn of_run(id: i64) -> i64 {
    id.div_euclid(RUNS)
}

/// Fills in a row's summary and records. If that fails, its records are the pack's bytes, which pass no check.
pub fn fill(connection: &Connection, id: i64, row: &mut RunRow) -> Result<()> {
    let mut select = connection.prepare_cached("SELECT packed FROM packs WHERE id = ?1")?;
    let read = |found: &rusqlite::Row| {
        let filled = with_members(of_run(id), blob::bytes(found, 0), |members| {
            let members: [Member; RUNS as usize] = minicbor::decode(members).map_err(|_| Damaged)?;
            let own = members[id.rem_euclid(RUNS) as usize]
                .filter(|(association, ..)| *association == row.association);
            let (association, summary, records) = own.ok_or(Damaged)?;
            row.summary = summary.map(|summary| blob::sealed_copy(summary, 0));
            Ok(blob::sealed_copy(records, association))
        });
        Ok(filled.unwrap_or_else(|Damaged| blob::bytes(found, 0).to_vec()))
    };
    row.records = select.query_row([of_run(id)], read).optional()?.unwrap_or_default();
    Ok(())
}

fn with_members<T>(
    id: i64,
    stored: &[u8],
    read: impl FnOnce(&[u8]) -> Result<T, Damaged>,
) -> Result<T, Damaged> {
    UNPACKER.with_borrow_mut(|(unpacker, recent)| {
        let known = &mut recent[id.rem_euclid(8) as usize];
        if (known.id, &known.stored[..]) != (id, stored) {
            let members =
                unpacker.decompress(blob::unsealed(stored, id)?, LONGEST_PACK).map_err(|_| Damaged)?;
            *known = Unpacked { id, stored: stored.to_vec(), members };
        }
        read(&known.members)
    })
}

fn member(row: &RunRow) -> Member<'_> {
    let summary = row.summary.as_ref().map(|summary| blob::unsealed(summary, 0)).transpose().ok()?;
    let records = blob::unsealed(&row.records, row.association).ok()?;
    let fits = records.len() + summary.map_or(0, <[u8]>::len) <= LONGEST_RUN;
    fits.then_some((row.association, summary.map(Into::into), records.into()))
}

/// Replaces a pack with these of its runs. Says for each whether it is in there.
fn write(connection: &Connection, pack: i64, runs: &[(i64, RunRow)]) -> Result<Vec<bool>> {
    let mut members: [Member; RUNS as usize] = [None; _];
    let place = |id: &i64| id.rem_euclid(RUNS) as usize;
    runs.iter().for_each(|(id, row)| members[place(id)] = member(row));
    if members.iter().all(Option::is_none) {
        connection.prepare_cached("DELETE FROM packs WHERE id = ?1")?.execute([pack])?;
    } else {
        let packed = PACKER.with_borrow_mut(|packer| match packer {
            Some(packer) => packer.compress(&blob::encode(&members)),
            None => packer.insert(Compressor::new(1)?).compress(&blob::encode(&members)),
        })?;
        connection
            .prepare_cached("REPLACE INTO packs VALUES (?1, ?2)")?
            .execute((pack, blob::sealed(packed, pack)))?;
    }
    Ok(runs.iter().map(|(id, _)| members[place(id)].is_some()).collect())
}

/// The runs are new, and follow each other in one pack. They are packed at once if they fill it.
pub fn insert(connection: &Connection, runs: Vec<(i64, RunRow)>) -> Result<()> {
    let is_full = runs.len() == RUNS as usize;
    let packed = if is_full { write(connection, of_run(runs[0].0), &runs)? } else { vec![false; runs.len()] };
    let insert = |((id, row), is_packed): ((i64, RunRow), bool)| {
        if is_packed { without_evidence(row) } else { row }.write(connection, id, true)
    };
    runs.into_iter().zip(packed).try_for_each(insert)
}

fn without_evidence(row: RunRow) -> RunRow {
    RunRow { summary: None, records: Vec::new(), ..row }
}

/// Packs the finished runs among these ids that have their own evidence, and clears the packs of what `changed` runs had.
pub fn tidy(connection: &Connection, ids: Range<i64>, changed: impl Iterator<Item = i64>) -> Result<()> {
    let among = |sql| rows::numbers(connection, sql, (ids.start, ids.end)).map(BTreeSet::from_iter);
    let own = among("SELECT id FROM runs WHERE id >= ?1 AND id < ?2 AND length(records) > 0")?;
    let (unfinished, mut moved) =
        (among("SELECT run FROM unfinished WHERE run >= ?1 AND run < ?2")?, Vec::new());
    for pack in BTreeSet::from_iter(own.iter().copied().chain(changed).map(of_run)) {
        let mut runs = Vec::new();
        for id in (pack * RUNS..(pack + 1) * RUNS).filter(|id| !(own.contains(id) && unfinished.contains(id)))
        {
            runs.extend(RunRow::read(connection, id)?.map(|row| (id, row)));
        }
        let packed = write(connection, pack, &runs)?;
        moved.extend(
            runs.into_iter().zip(packed).filter(|((id, _), is_packed)| *is_packed && own.contains(id)),
        );
    }
    // A row that only shrank would leave its page nearly empty for good.
    let mut delete = connection.prepare_cached("DELETE FROM runs WHERE id = ?1")?;
    moved.iter().try_for_each(|((id, _), _)| delete.execute([id]).map(drop))?;
    moved.into_iter().try_for_each(|((id, row), _)| without_evidence(row).write(connection, id, true))
}

/// Frees the room that these deleted runs have in their packs. The ids are in order.
pub fn clear(connection: &Connection, deleted: &[i64]) -> Result<()> {
    let Some((first, last)) = deleted.first().zip(deleted.last()) else { return Ok(()) };
    tidy(connection, of_run(*first) * RUNS..(of_run(*last) + 1) * RUNS, deleted.iter().copied())
}

/// The ids that may be of runs whose evidence has these bytes.
pub fn ids_with(connection: &Connection, wanted: &[u8]) -> Result<BTreeSet<i64>> {
    let mut ids = BTreeSet::from_iter(rows::numbers(
        connection,
        "SELECT id FROM runs WHERE instr(records, ?1)",
        [wanted],
    )?);
    let mut select = connection.prepare("SELECT id, packed FROM packs")?;
    let mut found = select.query([])?;
    while let Some(row) = found.next()? {
        let pack = row.get(0)?;
        let has_them = with_members(pack, blob::bytes(row, 1), |members| {
            Ok(memchr::memmem::find(members, wanted).is_some())
        });
        ids.extend((pack * RUNS..(pack + 1) * RUNS).filter(|_| has_them.unwrap_or(false)));
    }
    Ok(ids)
}
