//! The people in the books. Each is named in one row, so that forgetting one touches no statement.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use minicbor::{Decode, Encode};
use rusqlite::Connection;
use sledger_model::{
    books::{
        bill::{Bill, BilledJob},
        journal::{Closing, Entry},
    },
    merge::forgotten::ForgottenPerson,
    query::Person,
};
use sledger_record::Text;
use sledger_site::names;

use super::{put, rows};
use crate::{Batch, associations, blob::Damaged};

const TABLE: &str = "book_people";

#[derive(Clone, Encode, Decode)]
struct Named {
    #[n(0)]
    name: Text,
    /// All that have had the name. After a pruning, nothing else keeps its next holder from these statements.
    #[n(1)]
    uids: BTreeSet<u32>,
}

/// By their ids, which count from 1.
pub struct People(Vec<Named>);

pub trait HasNames {
    fn names(&mut self) -> impl Iterator<Item = &mut Text>;
}

impl HasNames for Entry {
    fn names(&mut self) -> impl Iterator<Item = &mut Text> {
        self.user.iter_mut().chain([&mut self.author])
    }
}

impl HasNames for Closing {
    fn names(&mut self) -> impl Iterator<Item = &mut Text> {
        [&mut self.author].into_iter()
    }
}

impl HasNames for Bill {
    fn names(&mut self) -> impl Iterator<Item = &mut Text> {
        self.lines.iter_mut().flat_map(|line| &mut line.key.user)
    }
}

impl HasNames for Vec<BilledJob> {
    fn names(&mut self) -> impl Iterator<Item = &mut Text> {
        self.iter_mut().flat_map(|job| &mut job.user)
    }
}

impl People {
    pub fn read(connection: &Connection) -> Result<Self> {
        super::numbered(connection, TABLE).map(Self)
    }

    /// Puts the names in place of the ids.
    pub fn name<T: HasNames>(&self, mut stored: T) -> Result<T> {
        for id in stored.names() {
            let named = id.parse::<usize>().ok().and_then(|id| self.0.get(id.checked_sub(1)?));
            id.clone_from(&named.ok_or(Damaged)?.name);
        }
        Ok(stored)
    }

    /// The names that somebody other than this person has had.
    pub fn held_by_others(&self, person: &Person) -> BTreeSet<Text> {
        let others = self.0.iter().filter(|it| it.uids.iter().any(|uid| *uid != person.uid));
        others.map(|it| it.name.clone()).collect()
    }
}

/// For one writer, who has the books' lock.
pub struct Numbering {
    people: People,
    ids: BTreeMap<Text, usize>,
    /// Of the names in the store's runs.
    uids: BTreeMap<Text, BTreeSet<u32>>,
}

impl Numbering {
    pub fn read(connection: &Connection) -> Result<Self> {
        let (people, mut uids) = (People::read(connection)?, BTreeMap::<Text, BTreeSet<u32>>::new());
        for (name, uid) in associations::owners_where(connection, |_| true)? {
            name.into_iter().for_each(|name| uids.entry(name).or_default().extend(uid));
        }
        let ids = people.0.iter().zip(1..).map(|(it, id)| (it.name.clone(), id)).collect();
        Ok(Self { people, ids, uids })
    }

    /// Puts ids in place of the names, and stores those that are new.
    pub fn number<T: HasNames>(&mut self, connection: &Connection, mut value: T) -> Result<T> {
        for name in value.names() {
            let (known, uids) = (self.ids.get(name).copied(), self.uids.remove(name).unwrap_or_default());
            let id = known.unwrap_or(self.people.0.len() + 1);
            if known.is_none() {
                let of_host = uids.is_empty().then(|| names::uid_of(name).unwrap_or(Person::NO_UID));
                self.people.0.push(Named { name: name.clone(), uids: of_host.into_iter().collect() });
                self.ids.insert(name.clone(), id);
            }
            let named = &mut self.people.0[id - 1];
            if known.is_none() || !uids.is_subset(&named.uids) {
                named.uids.extend(uids);
                put(connection, TABLE, id as u32, named)?;
            }
            *name = id.to_string().into();
        }
        Ok(value)
    }
}

impl Batch<'_> {
    /// They get the name that their runs have, or closed months would seem to have changed. Says how many rows have changed.
    pub fn forget_in_books(
        &self,
        person: &ForgottenPerson,
        is_theirs_alone: &dyn Fn(&str) -> bool,
    ) -> Result<u64> {
        let mut changed = 0;
        for (id, Named { name, uids }) in rows::<Named>(&self.transaction, TABLE, "true", [])? {
            let erased = if is_theirs_alone(&name) {
                Named { name: person.pseudonym.clone(), uids: [Person::NO_UID].into() }
            } else if person.had_label(&name) && uids.iter().any(|uid| person.ever_had_uid(*uid)) {
                // The name stays another's too, who must still be known not to have had it alone.
                let hide = |uid: u32| if person.ever_had_uid(uid) { Person::NO_UID } else { uid };
                Named { name, uids: uids.into_iter().map(hide).collect() }
            } else {
                continue;
            };
            put(&self.transaction, TABLE, id, &erased)?;
            changed += 1;
        }
        Ok(changed)
    }
}
