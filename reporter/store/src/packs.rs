//! Keeps the evidence of neighbouring runs compressed together, which takes a third of the room.
//!
//! A row of `runs` without records of its own has them in its pack. A run that changes has its own again, until its
//! chunk is next made.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    ops::Range,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering},
    },
};

use anyhow::Result;
use minicbor::{Decoder, bytes::ByteSlice};
use rusqlite::{Connection, OptionalExtension, params_from_iter};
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
    /// Where each member begins.
    places: [usize; RUNS as usize],
    /// The last one in which it was found so.
    seen_in: Option<Reading>,
}

/// A transaction that only reads, so that a pack stays as it was found.
#[derive(Clone, Copy, PartialEq)]
pub struct Reading(u64);

impl Reading {
    pub fn begin() -> Self {
        static BEGUN: AtomicU64 = AtomicU64::new(0);
        Self(BEGUN.fetch_add(1, Ordering::Relaxed))
    }
}

thread_local! {
    static PACKER: RefCell<Option<Compressor<'static>>> = const { RefCell::new(None) };
    static UNPACKER: RefCell<(Decompressor<'static>, [Unpacked; 8])> = RefCell::default();
}

fn of_run(id: i64) -> i64 {
    id.div_euclid(RUNS)
}

/// Fills in a row's summary and records. If that fails, its records are the pack's bytes, which pass no check.
pub fn fill(connection: &Connection, id: i64, row: &mut RunRow, reading: Option<Reading>) -> Result<()> {
    let (pack, whose) = (of_run(id), row.association);
    let mut read = |known: &mut Unpacked| {
        known.seen_in = reading;
        let own: Member = minicbor::decode(&known.members[known.places[id.rem_euclid(RUNS) as usize]..])
            .map_err(|_| Damaged)?;
        let (association, summary, records) =
            own.filter(|(association, ..)| *association == whose).ok_or(Damaged)?;
        row.summary = summary.map(|summary| blob::sealed_copy(summary, 0));
        Ok(blob::sealed_copy(records, association))
    };
    let at_hand = UNPACKER.with_borrow_mut(|(_, recent)| {
        let known = &mut recent[pack.rem_euclid(8) as usize];
        (reading.is_some() && (known.id, known.seen_in) == (pack, reading)).then(|| read(known).ok())?
    });
    let fetch = |found: &rusqlite::Row| {
        let stored = blob::bytes(found, 0);
        Ok(with_unpacked(pack, stored, read).unwrap_or_else(|Damaged| stored.to_vec()))
    };
    row.records = match at_hand {
        Some(records) => records,
        None => {
            let mut select = connection.prepare_cached("SELECT packed FROM packs WHERE id = ?1")?;
            select.query_row([pack], fetch).optional()?.unwrap_or_default()
        }
    };
    Ok(())
}

fn with_unpacked<T>(
    id: i64,
    stored: &[u8],
    read: impl FnOnce(&mut Unpacked) -> Result<T, Damaged>,
) -> Result<T, Damaged> {
    UNPACKER.with_borrow_mut(|(unpacker, recent)| {
        let known = &mut recent[id.rem_euclid(8) as usize];
        if stored.is_empty() || (known.id, &known.stored[..]) != (id, stored) {
            let members =
                unpacker.decompress(blob::unsealed(stored, id)?, LONGEST_PACK).map_err(|_| Damaged)?;
            let places = places_in(&members).map_err(|_| Damaged)?;
            *known = Unpacked { id, stored: stored.to_vec(), members, places, seen_in: None };
        }
        read(known)
    })
}

fn places_in(members: &[u8]) -> Result<[usize; RUNS as usize], minicbor::decode::Error> {
    let (mut decoder, mut places) = (Decoder::new(members), [0; _]);
    decoder.array()?;
    for place in &mut places {
        *place = decoder.position();
        decoder.decode::<Member>()?;
    }
    Ok(places)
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
    if is_full && !packed.contains(&false) && runs.iter().all(|(_, row)| row.digest.is_none()) {
        return insert_packed(connection, &runs);
    }
    let insert = |((id, row), is_packed): ((i64, RunRow), bool)| {
        if is_packed { without_evidence(row) } else { row }.write(connection, id, true)
    };
    runs.into_iter().zip(packed).try_for_each(insert)
}

/// One statement for all spares SQLite starting and ending one for each.
fn insert_packed(connection: &Connection, runs: &[(i64, RunRow)]) -> Result<()> {
    static SQL: LazyLock<String> = LazyLock::new(|| {
        let rows = ["(?, ?, ?, ?, ?, ?, NULL, x'', NULL)"; RUNS as usize];
        format!("INSERT OR FAIL INTO runs VALUES {}", rows.join(","))
    });
    let values = runs.iter().flat_map(|(id, RunRow { association, job, reach, .. })| {
        [Some(*id), Some(*association), Some(job.lead), Some(job.member), job.raw, Some(*reach)]
    });
    Ok(connection.prepare_cached(&SQL)?.execute(params_from_iter(values)).map(drop)?)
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
        let has_them = with_unpacked(pack, blob::bytes(row, 1), |pack| {
            Ok(memchr::memmem::find(&pack.members, wanted).is_some())
        });
        ids.extend((pack * RUNS..(pack + 1) * RUNS).filter(|_| has_them.unwrap_or(false)));
    }
    Ok(ids)
}
