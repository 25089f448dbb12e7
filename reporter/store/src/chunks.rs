//! The runs a column at a time, in the tables `chunks`, `layouts`, `cells` and `association_chunks`.

use std::{
    collections::BTreeSet,
    ops::{Range, RangeInclusive},
    sync::{Arc, LazyLock},
};

use anyhow::Result;
use minicbor::{Decode, Encode};
use rusqlite::{Connection, OptionalExtension};
use rustc_hash::{FxHashMap, FxHashSet};
use sledger_columns::{Cells, Chunk, ColumnId, UNKNOWN, expected, packing, range_of};
use sledger_model::fields::inner;

use super::{
    blob::{self, Damaged},
    resident::Resident,
    rows,
};

pub const RUNS: i64 = packing::MOST_CELLS as i64;
const SLOTS: i64 = 1024;

/// The directory's own. For a column, it says that nothing needed to be stored.
const NO_SLOT: u16 = 0;

/// The slot, whether some cell is unknown, and the least and the greatest of the others.
const ENTRY_BYTES: usize = 2 + 1 + 8 + 8;

/// The columns whose ranges are in an [`Outline`].
const OUTLINED: [&str; 3] = [inner::FIRST_SEEN, inner::ACTIVE_UNTIL, inner::UNSUMMED];

/// A job id is as long as its run's other columns together, and has an index.
pub static STORED: LazyLock<Vec<ColumnId>> = LazyLock::new(|| {
    ColumnId::all().filter(|column| column.name() != "job_id" && !column.is_computed()).collect()
});

pub fn of_run(id: i64) -> i64 {
    id.div_euclid(RUNS)
}

pub fn ids_in(chunk: i64) -> Range<i64> {
    chunk.saturating_mul(RUNS)..chunk.saturating_add(1).saturating_mul(RUNS)
}

/// Replaces the chunk of this number with these of its columns.
pub fn write(connection: &Connection, number: i64, chunk: &Chunk, columns: &[ColumnId]) -> Result<()> {
    Packed::of(chunk, columns)?.write(connection, number)
}

/// A chunk as it is stored. Making it needs no database, so another thread can.
pub struct Packed {
    columns: Vec<ColumnId>,
    directory: Vec<u8>,
    /// Many columns repeat another, as a job's own id does its lead.
    distinct: Vec<Vec<u8>>,
    runs: usize,
    ranges: [(i64, i64, bool); OUTLINED.len()],
    associations: BTreeSet<i64>,
}

impl Packed {
    pub fn of(chunk: &Chunk, columns: &[ColumnId]) -> Result<Self> {
        let (mut directory, mut distinct) = (Vec::new(), Vec::<Vec<u8>>::new());
        for column in columns {
            let cells = chunk.cells(*column)?;
            let (range, has_unknown) = range_of(&cells.numbers);
            let stored = expected::trade(*column, cells.clone(), chunk)?;
            let mut slot = NO_SLOT;
            if stored.numbers.iter().any(|number| *number != UNKNOWN) {
                let packed = packing::pack(&stored);
                let place = distinct.iter().position(|known| *known == packed).unwrap_or(distinct.len());
                distinct.extend((place == distinct.len()).then_some(packed));
                slot = place as u16 + 1;
            }
            directory.extend(slot.to_le_bytes().into_iter().chain([has_unknown.into()]));
            directory.extend([range.start(), range.end()].into_iter().flat_map(|end| end.to_le_bytes()));
        }
        let mut ranges = [(0, 0, false); OUTLINED.len()];
        for (own, name) in ranges.iter_mut().zip(OUTLINED) {
            let (range, has_unknown) = range_of(chunk.numbers(ColumnId::named(name)?)?);
            *own = (*range.start(), *range.end(), has_unknown);
        }
        let (columns, associations) = (columns.to_vec(), associations_in(chunk)?);
        Ok(Self { columns, directory, distinct, runs: chunk.runs(), ranges, associations })
    }

    pub fn write(self, connection: &Connection, number: i64) -> Result<()> {
        let Self { columns, directory, distinct, runs, ranges, associations } = self;
        delete(connection, number)?;
        if runs == 0 {
            return Ok(());
        }
        let mut insert = connection.prepare_cached("INSERT INTO cells VALUES (?1, ?2)")?;
        for (packed, id) in [directory].into_iter().chain(distinct).zip(number * SLOTS..) {
            insert.execute((id, blob::sealed(packed, id)))?;
        }
        let outline = Outline { chunk: number, runs, layout: write_layout(connection, &columns)?, ranges };
        let mut insert = connection.prepare_cached("INSERT INTO chunks VALUES (?1, ?2)")?;
        insert.execute((number, blob::sealed(blob::encode(&outline), number)))?;
        index(connection, number, associations)
    }
}

pub fn write_layout(connection: &Connection, columns: &[ColumnId]) -> Result<u32> {
    let names = Vec::from_iter(columns.iter().map(|column| column.name())).join(" ");
    let id = crc32fast::hash(names.as_bytes());
    connection.prepare_cached("REPLACE INTO layouts VALUES (?1, ?2)")?.execute((id, names))?;
    Ok(id)
}

/// Gives the bytes that it had.
pub fn take_out(connection: &Connection, number: i64) -> Result<Vec<u8>> {
    let mut select = connection.prepare("SELECT packed FROM cells WHERE id >= ?1 AND id < ?1 + ?2")?;
    let each = select.query_map((number * SLOTS, SLOTS), |row| Ok(blob::bytes(row, 0).to_vec()))?;
    let bytes = each.collect::<Result<Vec<_>, _>>()?.concat();
    delete(connection, number).map(|()| bytes)
}

fn delete(connection: &Connection, number: i64) -> Result<()> {
    connection
        .prepare_cached("DELETE FROM cells WHERE id >= ?1 AND id < ?1 + ?2")?
        .execute((number * SLOTS, SLOTS))?;
    Ok(connection.prepare_cached("DELETE FROM chunks WHERE chunk = ?1")?.execute([number]).map(drop)?)
}

/// The numbers of the chunks that have cells, and whose row in `chunks` has gone.
pub fn without_outline(connection: &Connection) -> Result<Vec<i64>> {
    rows::numbers(connection, "SELECT id >> ?1 FROM cells EXCEPT SELECT chunk FROM chunks", [SLOTS.ilog2()])
}

fn block_and_bit(chunk: i64) -> (i64, i64) {
    (chunk.div_euclid(64), 1 << chunk.rem_euclid(64))
}

pub fn associations_in(chunk: &Chunk) -> Result<BTreeSet<i64>> {
    let distinct = FxHashSet::from_iter(chunk.numbers(ColumnId::named(inner::ASSOCIATION)?)?.iter().copied());
    Ok(distinct.into_iter().collect())
}

/// No bit is ever cleared, which only costs a look at the chunk.
pub fn index(connection: &Connection, number: i64, associations: BTreeSet<i64>) -> Result<()> {
    let sql = "INSERT OR FAIL INTO association_chunks VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET bits = bits | ?3";
    let (mut insert, (block, bit)) = (connection.prepare_cached(sql)?, block_and_bit(number));
    Ok(associations.into_iter().try_for_each(|id| insert.execute((id, block, bit)).map(drop))?)
}

pub fn is_indexed(connection: &Connection, number: i64, chunk: &Chunk) -> Result<bool> {
    let sql = "SELECT 1 FROM association_chunks WHERE association = ?1 AND block = ?2 AND bits & ?3";
    let (mut select, (block, bit)) = (connection.prepare_cached(sql)?, block_and_bit(number));
    associations_in(chunk)?.into_iter().try_fold(true, |all, id| Ok(all && select.exists((id, block, bit))?))
}

/// Leaves out the chunks, which are in order, that have no run of these associations.
pub fn keep_those_of(
    connection: &Connection,
    outlines: &mut Vec<Outline>,
    associations: &FxHashSet<i64>,
) -> Result<()> {
    // Looking an association up takes about as long as looking into a chunk.
    let Some((first, last)) =
        outlines.first().zip(outlines.last()).filter(|_| associations.len() <= 4 * outlines.len())
    else {
        return Ok(());
    };
    let [first, last] = [first, last].map(|it| block_and_bit(it.chunk).0);
    let sql = "SELECT block, bits FROM association_chunks WHERE association = ?1 AND block BETWEEN ?2 AND ?3";
    let (mut select, mut blocks) = (connection.prepare_cached(sql)?, FxHashMap::<i64, i64>::default());
    for association in associations {
        let mut found = select.query((association, first, last))?;
        while let Some(row) = found.next()? {
            *blocks.entry(row.get(0).unwrap_or(0)).or_default() |= row.get(1).unwrap_or(-1);
        }
    }
    outlines.retain(|outline| {
        let (block, bit) = block_and_bit(outline.chunk);
        blocks.get(&block).is_some_and(|bits| bits & bit != 0)
    });
    Ok(())
}

/// As much of a chunk as tells whether a period needs it.
#[derive(Clone, Copy, Encode, Decode)]
pub struct Outline {
    #[cbor(skip)]
    pub chunk: i64,
    #[n(0)]
    pub runs: usize,
    #[n(1)]
    layout: u32,
    /// For each of `OUTLINED`, as in an [`Entry`].
    #[n(2)]
    ranges: [(i64, i64, bool); OUTLINED.len()],
}

impl Outline {
    pub fn is_pruned(&self) -> bool {
        self.chunk < 0
    }

    /// From the first submission to the last end.
    pub fn times(&self) -> (i64, i64) {
        (self.ranges[0].0, self.ranges[1].1)
    }

    pub fn has_unsummed_runs(&self) -> bool {
        self.ranges[2].0 <= self.ranges[2].1
    }

    /// Only for the few columns that it has.
    pub fn extent(&self, column: ColumnId) -> Option<Extent> {
        let (least, most, has_unknown) =
            self.ranges[OUTLINED.iter().position(|name| *name == column.name())?];
        Some(Extent { range: least..=most, has_unknown })
    }
}

/// Of a column's cells.
pub struct Extent {
    /// Empty if no cell is known.
    pub range: RangeInclusive<i64>,
    pub has_unknown: bool,
}

/// Each column's place among a directory's entries. A chunk that an earlier version made lacks the later fields.
type Layout = Arc<Vec<Option<usize>>>;

#[derive(Default)]
pub struct Chunks {
    /// In order, so those of pruned runs come first.
    pub outlines: Vec<Outline>,
    /// The numbers of the others.
    pub damaged: Vec<i64>,
    layouts: FxHashMap<u32, Layout>,
}

impl Chunks {
    pub fn resident(connection: &Connection) -> Result<Arc<Self>> {
        static LAST: Resident<Chunks> = Resident::of("chunks");
        LAST.get(connection, || Self::read(connection, i64::MAX))
    }

    /// Those with a number below `end`.
    pub fn read(connection: &Connection, end: i64) -> Result<Self> {
        let mut all = Self::default();
        let mut select = connection.prepare_cached("SELECT names FROM layouts")?;
        let mut found = select.query([])?;
        while let Some(row) = found.next()? {
            let names = String::from_utf8_lossy(blob::bytes(row, 0));
            let places = FxHashMap::from_iter(names.split(' ').zip(0..));
            let layout = ColumnId::all().map(|column| places.get(column.name()).copied()).collect();
            all.layouts.insert(crc32fast::hash(blob::bytes(row, 0)), Arc::new(layout));
        }
        let mut select =
            connection.prepare_cached("SELECT chunk, outline FROM chunks WHERE chunk < ?1 ORDER BY chunk")?;
        let mut found = select.query([end])?;
        while let Some(row) = found.next()? {
            let chunk = row.get(0)?;
            match blob::unsealed(blob::bytes(row, 1), chunk).and_then(blob::decode::<Outline>) {
                Ok(outline) if all.layouts.contains_key(&outline.layout) => {
                    all.outlines.push(Outline { chunk, ..outline })
                }
                _ => all.damaged.push(chunk),
            }
        }
        Ok(all)
    }

    /// `None` if it is damaged.
    pub fn directory(&self, connection: &Connection, outline: &Outline) -> Result<Option<Directory>> {
        let (id, places) = (outline.chunk * SLOTS, Arc::clone(&self.layouts[&outline.layout]));
        let entries = fetch(connection, id)?;
        Ok(blob::unsealed(&entries, id).is_ok().then_some(Directory { outline: *outline, places, entries }))
    }
}

/// What is known of a chunk without reading its cells.
pub struct Directory {
    pub outline: Outline,
    places: Layout,
    entries: Vec<u8>,
}

pub struct Entry {
    column: ColumnId,
    id: Option<i64>,
    pub extent: Extent,
}

impl Directory {
    pub fn lacks_columns(&self) -> bool {
        STORED.iter().any(|column| self.places[column.index()].is_none())
    }

    pub fn entry(&self, column: ColumnId) -> Option<Entry> {
        let entry = self.entries.get(self.places[column.index()]? * ENTRY_BYTES..)?;
        let (&[low, high, has_unknown], ends) = entry.split_first_chunk()?;
        let (least, most) = (ends.first_chunk()?, ends.get(8..)?.first_chunk()?);
        let slot = Some(u16::from_le_bytes([low, high])).filter(|slot| *slot != NO_SLOT);
        Some(Entry {
            column,
            id: slot.map(|slot| self.outline.chunk * SLOTS + i64::from(slot)),
            extent: Extent {
                range: i64::from_le_bytes(*least)..=i64::from_le_bytes(*most),
                has_unknown: has_unknown != 0,
            },
        })
    }

    /// Just as it is stored. The columns that it lacks are unknown.
    pub fn open(self, connection: &Connection) -> Chunk<'_> {
        Chunk::new(self.outline.runs, move |column, chunk| match self.entry(column) {
            Some(entry) => entry.read(|id| fetch(connection, id), chunk),
            None => Ok(Cells::unknown(chunk.runs())),
        })
    }
}

impl Entry {
    /// `fetch` is apart from the unpacking, so that the connection is free meanwhile.
    pub fn read(&self, fetch: impl FnOnce(i64) -> Result<Vec<u8>>, chunk: &Chunk) -> Result<Cells> {
        let stored = match self.id {
            Some(id) => {
                packing::unpack_rows(blob::unsealed(&fetch(id)?, id)?, chunk.picked()).ok_or(Damaged)?
            }
            None => Cells::unknown(chunk.runs()),
        };
        expected::trade(self.column, stored, chunk)
    }
}

pub fn fetch(connection: &Connection, id: i64) -> Result<Vec<u8>> {
    let mut select = connection.prepare_cached("SELECT packed FROM cells WHERE id = ?1")?;
    Ok(select.query_row([id], |row| Ok(blob::bytes(row, 0).to_vec())).optional()?.unwrap_or_default())
}
