//! The table of associations, which holds each combination of user, account and so on once.

use std::{collections::hash_map::Entry, sync::Arc};

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension};
use rustc_hash::{FxHashMap, FxHashSet};
use sledger_record::Association;

use super::blob::{Damaged, bytes, decode, encode};

/// A cache that is valid for one transaction.
#[derive(Default)]
pub struct Associations {
    by_id: FxHashMap<i64, Arc<Association>>,
    ids: FxHashMap<Arc<Association>, i64>,
}

impl Associations {
    pub fn get(&mut self, connection: &Connection, id: i64) -> Result<&Arc<Association>> {
        Ok(match self.by_id.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let mut select =
                    connection.prepare_cached("SELECT encoded FROM associations WHERE id = ?1")?;
                let found = select.query_row([id], |row| Ok(decode(bytes(row, 0)))).optional()?;
                unknown.insert(Arc::new(found.ok_or(Damaged)??))
            }
        })
    }

    pub fn id_of(&mut self, connection: &Connection, association: &Arc<Association>) -> Result<i64> {
        if let Some(id) = self.ids.get(association) {
            return Ok(*id);
        }
        let encoded = encode(&**association);
        let mut select = connection.prepare_cached("SELECT id FROM associations WHERE encoded = ?1")?;
        let id = match select.query_row([&encoded], |row| row.get(0)).optional()? {
            Some(id) => id,
            None => connection
                .prepare_cached("INSERT INTO associations (encoded) VALUES (?1)")?
                .insert([&encoded])?,
        };
        self.ids.insert(Arc::clone(association), id);
        Ok(id)
    }
}

/// The ids of the associations that pass `test`. One that cannot be read passes none.
pub fn ids_where(connection: &Connection, test: impl Fn(&Association) -> bool) -> Result<FxHashSet<i64>> {
    let mut select = connection.prepare_cached("SELECT id, encoded FROM associations")?;
    let (mut rows, mut ids) = (select.query([])?, FxHashSet::default());
    while let Some(row) = rows.next()? {
        if decode(bytes(row, 1)).is_ok_and(|association| test(&association)) {
            ids.insert(row.get(0)?);
        }
    }
    Ok(ids)
}
