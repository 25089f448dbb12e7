//! Who had a user name, or a uid, when runs with nothing but that came into the store.
//!
//! Sites give both out again. Without these notes, a new user would be shown an earlier one's runs. They give rights on
//! this host, and so do not go along to another store.

use std::collections::BTreeSet;

use anyhow::Result;
use rusqlite::Connection;
use sledger_model::{
    merge::forgotten::is_pseudonym,
    query::{Person, SoleHolder},
    user_name,
};
use sledger_record::{Association, Text};
use sledger_site::names;

use super::{
    Batch, Store,
    association_index::Among,
    associations::{self, Catalog},
    notes,
};

const NOBODY: i64 = -1;

const OF_NAME: &str = "uid of the user ";
const OF_UID: &str = "name of the uid ";

fn note_of_name(name: &str) -> String {
    format!("{OF_NAME}{name}")
}

/// Its value is empty for nobody.
fn note_of_uid(uid: u32) -> String {
    format!("{OF_UID}{uid}")
}

/// `Some(None)` if nobody had the name.
pub fn noted_uid(connection: &Connection, name: &str) -> Result<Option<Option<u32>>> {
    Ok(notes::read::<i64>(connection, &note_of_name(name))?.map(|uid| uid.try_into().ok()))
}

pub fn noted_name(connection: &Connection, uid: u32) -> Result<Option<Text>> {
    Ok(notes::read::<String>(connection, &note_of_uid(uid))?.and_then(|name| Text::non_empty(&name)))
}

impl Batch<'_> {
    /// Deletes the notes about a name or a uid that passes `test`, and says how many.
    pub(super) fn forget_name_holders(&self, test: &dyn Fn(&str) -> bool) -> Result<u64> {
        let mut select = self.transaction.prepare("SELECT name FROM notes")?;
        let mut all = Vec::from_iter(select.query_map([], |row| row.get::<_, String>(0))?.flatten());
        all.retain(|note| note.strip_prefix(OF_NAME).or(note.strip_prefix(OF_UID)).is_some_and(test));
        for note in &all {
            self.transaction.execute("DELETE FROM notes WHERE name = ?1", [note])?;
        }
        Ok(all.len() as u64)
    }
}

impl Store {
    /// The first holder stays noted. Gives the names that are new, and that nobody has on this host.
    pub fn note_name_holders(&self) -> Result<Vec<Text>> {
        let owners = associations::owners_where(&self.connection, |_| true)?;
        let from_directory = Vec::from_iter(
            owners
                .iter()
                .filter_map(|(name, _)| name.as_ref())
                .filter(|name| user_name::is_from_directory(name)),
        );
        let (mut of_names, mut of_uids) = (Vec::new(), Vec::new());
        for owner in &owners {
            match owner {
                // A trace numbers its users, and a directory would take a number for a uid.
                (Some(name), None)
                    if name.parse::<u64>().is_err() && self.note::<i64>(&note_of_name(name))?.is_none() =>
                {
                    let others =
                        from_directory.iter().copied().filter(|other| other.eq_ignore_ascii_case(name));
                    of_names
                        .push((name, [name].into_iter().chain(others).find_map(|name| names::uid_of(name))));
                }
                (None, Some(uid)) if self.note::<String>(&note_of_uid(*uid))?.is_none() => {
                    of_uids.push(names::person(*uid))
                }
                _ => {}
            }
        }
        if !(of_names.is_empty() && of_uids.is_empty()) {
            let batch = self.batch()?;
            for (name, uid) in &of_names {
                batch.set_note(&note_of_name(name), uid.map_or(NOBODY, i64::from))?;
            }
            for Person { uid, name } in of_uids {
                batch.set_note(&note_of_uid(uid), name.as_deref().unwrap_or_default())?;
            }
            batch.commit()?;
        }
        let unknown = of_names.into_iter().filter(|(name, uid)| uid.is_none() && !is_pseudonym(name));
        Ok(unknown.map(|(name, _)| name.clone()).collect())
    }

    /// By the notes, and by the runs that have both a name and a uid.
    pub(super) fn sole_holder(&self, person: &Person) -> Result<SoleHolder> {
        let is_theirs = |name: &str| person.name.as_ref().is_some_and(|own| user_name::is_same(own, name));
        let is_related =
            |it: &Association| it.uid == Some(person.uid) || it.user.as_deref().is_some_and(is_theirs);
        let mut sole = SoleHolder { of_name: true, of_uid: true };
        let mut owners = BTreeSet::new();
        Catalog::read(&self.connection)?.ids_among(&Among::those_of(person), |it| {
            is_related(it) && owners.insert((it.user.clone(), it.uid))
        });
        for owner in owners {
            match owner {
                (Some(name), Some(uid)) => {
                    sole.of_name &= uid == person.uid;
                    sole.of_uid &= is_theirs(&name);
                }
                (Some(name), None) => {
                    sole.of_name &= match self.note::<i64>(&note_of_name(&name))? {
                        Some(holder) => holder == i64::from(person.uid),
                        None => person.name == Some(name),
                    }
                }
                (None, _) => {
                    let holder = self.note::<String>(&note_of_uid(person.uid))?;
                    sole.of_uid &= holder.is_none_or(|holder| {
                        is_theirs(&holder) || (holder.is_empty() && person.name.is_none())
                    });
                }
            }
        }
        // Mail goes to such a name, which nobody else can have.
        sole.of_name |= person.uid == Person::NO_UID;
        Ok(sole)
    }
}

#[cfg(test)]
mod tests {
    use sledger_model::query::{Ledger, Query, Viewer};
    use sledger_record::{JobId, JobRecord};
    use sledger_site::diagnostics::heed_damage;

    use super::*;

    const NONE: [u32; 0] = [];

    /// The jobs are numbered from 1, in this order.
    fn store_of(owners: &[(Option<&str>, Option<u32>)]) -> Store {
        let store = Store::temporary().unwrap();
        let mut batch = store.batch().unwrap();
        for (id, (user, uid)) in (1..).zip(owners) {
            let association = Association { user: user.map(Text::from), uid: *uid, ..Association::default() };
            batch
                .add(JobRecord { id: JobId::plain(id), association, ..JobRecord::default() }.into())
                .unwrap();
        }
        batch.commit().unwrap();
        store
    }

    fn seen(store: Store, name: Option<&str>, uid: u32) -> Vec<u32> {
        let (view, mut ids) =
            (store.view(Viewer::owner(Person { uid, name: name.map(Text::from) })), Vec::new());
        view.scan(&Query::default(), &mut |run| {
            ids.push(run.id.lead());
            Ok(())
        })
        .map(heed_damage)
        .unwrap();
        ids
    }

    #[test]
    fn a_uid_without_a_name_gets_no_runs_that_have_one() {
        assert_eq!(seen(store_of(&[(Some("wren"), Some(7)), (None, Some(7))]), None, 7), NONE);
        assert_eq!(seen(store_of(&[(Some("wren"), Some(8)), (None, Some(7))]), None, 7), [2]);
    }

    #[test]
    fn a_name_or_a_uid_alone_is_not_enough_where_another_has_had_it() {
        let owners = [(Some("wren"), Some(7)), (Some("wren"), None), (None, Some(7))];
        assert_eq!(seen(store_of(&owners), Some("wren"), 7), [1, 2, 3]);
        assert_eq!(seen(store_of(&owners), Some("Wren"), 7), [1, 3]);
        assert_eq!(seen(store_of(&owners), Some("wren"), 8), NONE);
        assert_eq!(seen(store_of(&owners), Some("pike"), 7), NONE);
    }

    #[test]
    fn runs_stay_with_whoever_had_the_name_when_they_came() {
        let noted = || {
            let store = store_of(&[
                (Some("root"), None),
                (Some("long-gone"), None),
                (None, Some(0)),
                (None, Some(64_999)),
            ]);
            assert_eq!(store.note_name_holders().unwrap(), [Text::from("long-gone")]);
            store
        };
        assert_eq!(seen(noted(), Some("root"), 0), [1, 3]);
        for (name, uid) in [("root", 7), ("long-gone", 7), ("pike", 0), ("pike", 64_999)] {
            assert_eq!(seen(noted(), Some(name), uid), NONE, "{name} {uid}");
        }
    }
}
