//! Shows a user under one name, where slurmdbd and the directory spell it in different ways.
//!
//! Runs keep the spelling that they came with. A note, derived from the associations, says which to show.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use rusqlite::Connection;
use sledger_model::user_name;
use sledger_record::{Association, Text};

use super::{Batch, associations, blob, notes};

const NOTE: &str = "spellings of users' names";

/// For each name that has a directory's spelling, the one to show. Most sites have none.
#[derive(Default)]
pub struct Spellings(BTreeMap<Text, Text>);

impl Spellings {
    pub fn read(connection: &Connection) -> Result<Self> {
        Self::noted(connection)?.map_or_else(|| Self::find(connection), Ok)
    }

    fn noted(connection: &Connection) -> Result<Option<Self>> {
        Ok(notes::read::<Vec<u8>>(connection, NOTE)?.and_then(|bytes| blob::decode(&bytes).ok()).map(Self))
    }

    fn find(connection: &Connection) -> Result<Self> {
        let mut alike = BTreeMap::<String, Vec<(Text, Option<u32>)>>::new();
        for (name, uid) in associations::owners_where(connection, |_| true)? {
            name.into_iter()
                .for_each(|name| alike.entry(user_name::key(&name)).or_default().push((name, uid)));
        }
        let mut shown = BTreeMap::new();
        for owners in alike.into_values() {
            let names = || owners.iter().map(|(name, _)| name);
            let of_directory = names().filter(|name| user_name::is_from_directory(name));
            let Some(fullest) = of_directory.max_by_key(|name| name.len()) else { continue };
            let uid = owners.iter().find_map(|(_, uid)| *uid);
            let has_uid = |name: &Text| uid.is_some() && owners.contains(&(name.clone(), uid));
            let is_one_person = owners.iter().all(|(name, own)| {
                own.is_none_or(|own| Some(own) == uid)
                    && user_name::is_same(name, fullest)
                    && (name.eq_ignore_ascii_case(fullest) || (has_uid(name) && has_uid(fullest)))
            });
            shown.extend(
                names().map(|name| (name.clone(), if is_one_person { fullest } else { name }.clone())),
            );
        }
        Ok(Self(shown))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of<'a>(&'a self, name: &'a str) -> &'a str {
        self.0.get(name).map_or(name, Text::as_str)
    }

    pub fn apply(&self, association: &mut Arc<Association>) {
        let shown =
            association.user.as_ref().and_then(|name| self.0.get(name).filter(|shown| *shown != name));
        if let Some(shown) = shown {
            Arc::make_mut(association).user = Some(shown.clone());
        }
    }
}

impl Batch<'_> {
    pub(super) fn note_spellings(&self) -> Result<()> {
        let mut added = self.associations.added.iter().filter_map(|it| it.user.as_deref());
        let is_current =
            |noted: Spellings| !added.any(|name| !noted.is_empty() || user_name::is_from_directory(name));
        if Spellings::noted(&self.transaction)?.is_some_and(is_current) {
            return Ok(());
        }
        self.note_spellings_anew()
    }

    pub(super) fn note_spellings_anew(&self) -> Result<()> {
        self.set_note(NOTE, blob::encode(&Spellings::find(&self.transaction)?.0))
    }
}
