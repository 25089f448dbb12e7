//! The table of associations, which holds each combination of user, account and so on once.
//!
//! Thousands of runs hang on each, so where a row is damaged, its copy in the table's index stands in.

use std::{
    collections::{BTreeMap, BTreeSet, hash_map::Entry},
    sync::{Arc, OnceLock},
};

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension};
use rustc_hash::{FxHashMap, FxHashSet};
use sledger_columns::{Cells, ColumnId};
use sledger_record::{Association, Text};

use super::{
    association_index::{Among, Index},
    blob::{Damaged, bytes, encode, sealed, unsealed},
    pruned_runs,
    resident::{self, Resident},
};

/// It parts the CBOR from the checksum, which rows of earlier versions lack. No text can hold it.
const END: u8 = 0xff;

const TABLE: &str = "associations NOT INDEXED";
const INDEX: &str = "associations INDEXED BY sqlite_autoindex_associations_1";

fn with_checksum(association: &Association) -> Vec<u8> {
    sealed([encode(association), vec![END]].concat(), 0)
}

fn decode(stored: &[u8]) -> Result<Association, Damaged> {
    let mut decoder = minicbor::Decoder::new(stored);
    let association = decoder.decode().map_err(|_| Damaged)?;
    match stored[decoder.position()..] {
        [] => Ok(association),
        [END, _, _, _, _] => unsealed(stored, 0).map(|_| association),
        _ => Err(Damaged),
    }
}

fn copy_in_index(connection: &Connection, id: i64) -> Result<Association> {
    let mut select = connection.prepare_cached(&format!("SELECT encoded FROM {INDEX} WHERE +id = ?1"))?;
    Ok(select.query_row([id], |row| Ok(decode(bytes(row, 0)))).optional()?.ok_or(Damaged)??)
}

/// A cache that is valid for one transaction.
#[derive(Default)]
pub struct Associations {
    by_id: FxHashMap<i64, Arc<Association>>,
    ids: FxHashMap<Arc<Association>, i64>,
    /// Those that were not in the table before.
    pub added: Vec<Arc<Association>>,
}

impl Associations {
    pub fn get(&mut self, connection: &Connection, id: i64) -> Result<&Arc<Association>> {
        Ok(match self.by_id.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let mut select =
                    connection.prepare_cached("SELECT encoded FROM associations WHERE id = ?1")?;
                let found = select.query_row([id], |row| Ok(decode(bytes(row, 0)).ok())).optional()?;
                unknown.insert(Arc::new(found.flatten().map_or_else(|| copy_in_index(connection, id), Ok)?))
            }
        })
    }

    pub fn id_of(&mut self, connection: &Connection, association: &Arc<Association>) -> Result<i64> {
        if let Some(id) = self.ids.get(association) {
            return Ok(*id);
        }
        let encoded = with_checksum(association);
        let mut select = connection.prepare_cached("SELECT id FROM associations WHERE encoded = ?1")?;
        let mut find = |encoded: &[u8]| select.query_row([encoded], |row| row.get(0)).optional().transpose();
        let found = find(&encoded).or_else(|| find(&encoded[..encoded.len() - 5])).transpose()?;
        // A damaged index must not give the run to somebody else.
        let id = match found {
            Some(id) if self.get(connection, id).is_ok_and(|stored| stored == association) => id,
            Some(_) => return Err(Damaged.into()),
            None => {
                self.added.push(Arc::clone(association));
                connection
                    .prepare_cached("INSERT INTO associations (encoded) VALUES (?1)")?
                    .insert([&encoded])?
            }
        };
        self.ids.insert(Arc::clone(association), id);
        Ok(id)
    }
}

/// All that can be read.
pub struct Catalog {
    /// In the order of their ids.
    each: Vec<(i64, Association)>,
    /// A cell for each, once the column has been asked for.
    columns: Vec<OnceLock<Option<Cells>>>,
    index: OnceLock<Index>,
}

impl Catalog {
    pub fn read(connection: &Connection) -> Result<Arc<Self>> {
        static LAST: Resident<Catalog> = Resident::of("associations");
        LAST.get(connection, || {
            let mut select = connection.prepare_cached(&format!("SELECT id, encoded FROM {TABLE}"))?;
            let count: u32 =
                connection.query_row(&format!("SELECT count(*) FROM {TABLE}"), [], |row| row.get(0))?;
            let (mut rows, mut each) = (select.query([])?, Vec::with_capacity(count as usize));
            while let Some(row) = rows.next()? {
                let id = row.get(0)?;
                each.extend(
                    decode(bytes(row, 1)).or_else(|_| copy_in_index(connection, id)).map(|it| (id, it)),
                );
            }
            each.sort_unstable_by_key(|(id, _)| *id);
            Ok(Self {
                each,
                index: OnceLock::new(),
                columns: ColumnId::all().map(|_| OnceLock::new()).collect(),
            })
        })
    }

    /// Ids count up from 1, until some are deleted.
    #[inline]
    fn place(&self, id: i64) -> Option<u32> {
        let usual =
            Some(id.wrapping_sub(1) as usize).filter(|at| self.each.get(*at).is_some_and(|it| it.0 == id));
        usual.or_else(|| self.each.binary_search_by_key(&id, |(id, _)| *id).ok()).map(|place| place as u32)
    }

    pub fn get(&self, id: i64) -> Result<&Association, Damaged> {
        Ok(&self.each[self.place(id).ok_or(Damaged)? as usize].1)
    }

    pub fn ids_where(&self, mut test: impl FnMut(&Association) -> bool) -> FxHashSet<i64> {
        self.each.iter().filter(|(_, it)| test(it)).map(|(id, _)| *id).collect()
    }

    /// Like `ids_where`, where none but these can pass.
    pub fn ids_among(&self, among: &Among, mut test: impl FnMut(&Association) -> bool) -> FxHashSet<i64> {
        let Among::Some(person, accounts) = among else { return self.ids_where(test) };
        let index = self.index.get_or_init(|| Index::new(self.each.iter().map(|(_, it)| it)));
        let candidates = index.places(*person, accounts).into_iter().map(|place| &self.each[place as usize]);
        candidates.filter(|(_, it)| test(it)).map(|(id, _)| *id).collect()
    }

    /// One of the columns that follow from a run's association, for these ids.
    pub fn cells(&self, column: ColumnId, ids: &[i64]) -> Result<Cells, Damaged> {
        let all = || Cells::of_associations(column, self.each.iter().map(|(_, it)| it));
        let places = ids.iter().map(|id| self.place(*id)).collect::<Option<Vec<_>>>();
        let (all, places) =
            self.columns[column.index()].get_or_init(all).as_ref().zip(places).ok_or(Damaged)?;
        Ok(all.pick(places.into_iter()))
    }
}

/// The ids of the associations that pass `test`. One that cannot be read passes none.
pub fn ids_where(connection: &Connection, test: impl FnMut(&Association) -> bool) -> Result<FxHashSet<i64>> {
    Ok(Catalog::read(connection)?.ids_where(test))
}

/// Each pair of a user's name and a uid that the store has, of those that pass `test`.
pub fn owners_where(
    connection: &Connection,
    test: impl Fn(&Association) -> bool,
) -> Result<BTreeSet<(Option<Text>, Option<u32>)>> {
    let mut owners = BTreeSet::new();
    ids_where(connection, |it| test(it) && owners.insert((it.user.clone(), it.uid))).map(|_| owners)
}

/// It takes the ids that pruned runs have.
const USED: &str = "SELECT association FROM runs UNION SELECT value FROM json_each(?1)";

pub fn delete_unused(connection: &Connection) -> Result<()> {
    let sql = format!("DELETE FROM associations WHERE id NOT IN ({USED})");
    Ok(connection.execute(&sql, [pruned_runs::associations_as_json(connection)?]).map(drop)?)
}

fn all_in(connection: &Connection, place: &str) -> Result<BTreeMap<i64, Vec<u8>>> {
    let mut select = connection.prepare(&format!("SELECT id, encoded FROM {place}"))?;
    let all = select.query_map([], |row| Ok((row.get(0).unwrap_or(0), bytes(row, 1).to_vec())))?;
    Ok(all.collect::<Result<_, _>>()?)
}

pub fn count_damaged(connection: &Connection) -> Result<u64> {
    Ok(all_in(connection, TABLE)?.values().filter(|stored| decode(stored).is_err()).count() as u64)
}

/// Writes each association that has runs anew, with a checksum, from whichever copy is sound.
/// Gives the bytes of those of which neither is known to be.
pub fn mend(connection: &Connection) -> Result<Vec<Vec<u8>>> {
    let (copies, mut lost) = ([all_in(connection, TABLE)?, all_in(connection, INDEX)?], Vec::new());
    // With its trigger, each row would be looked up in the index.
    connection.execute_batch("DROP TRIGGER IF EXISTS associations_delete; DELETE FROM associations")?;
    resident::make_triggers(connection)?;
    let mut insert = connection.prepare("INSERT OR IGNORE INTO associations VALUES (?1, ?2)")?;
    let mut select = connection.prepare(USED)?;
    for id in select.query_map([pruned_runs::associations_as_json(connection)?], |row| {
        Ok(row.get::<_, i64>(0).unwrap_or(0))
    })? {
        let id = id?;
        let stored = Vec::from_iter(copies.iter().filter_map(|all| all.get(&id)));
        let mut readable = Vec::from_iter(stored.iter().filter_map(|it| Some((*it, decode(it).ok()?))));
        readable.dedup_by(|a, b| a.1 == b.1);
        let vouched = readable.iter().find(|(stored, _)| unsealed(stored, 0).is_ok());
        match vouched.or(readable.first().filter(|_| readable.len() == 1)) {
            // One that a damaged index hid was stored again. The column is unique, so the second goes without a checksum.
            Some((_, association)) if insert.execute((id, with_checksum(association)))? == 0 => {
                insert.execute((id, encode(association)))?;
            }
            Some(_) => {}
            None => lost.extend(stored.first().map(|bytes| bytes.to_vec())),
        }
    }
    Ok(lost)
}
