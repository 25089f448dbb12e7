//! Finds a person's or an account's associations without a look at all others, of which a site may have 300,000.

use std::{collections::BTreeSet, hash::Hasher};

use rustc_hash::FxHasher;
use sledger_model::{
    accounts::Subtree,
    query::{Person, Viewer},
};
use sledger_record::{Association, Text};

/// Where all associations are that can pass some test. It only spares the test the others, and grants nothing.
pub enum Among<'a> {
    All,
    /// Those that have the person's name or uid, and those of the accounts.
    Some(Option<&'a Person>, BTreeSet<Text>),
}

impl<'a> Among<'a> {
    pub fn those_of(person: &'a Person) -> Self {
        Self::Some(Some(person), BTreeSet::new())
    }

    /// As in a filter, an empty one stands for all.
    pub fn those_under(subtree: &Subtree) -> Self {
        subtree.accounts().map_or(Self::All, |accounts| Self::Some(None, accounts))
    }

    pub fn those_seen_by(viewer: &'a Viewer) -> Self {
        match viewer {
            Viewer::User { person, coordinated, .. } if coordinated.is_empty() => Self::those_of(person),
            Viewer::User { person, coordinated, .. } => {
                coordinated.accounts().map_or(Self::All, |accounts| Self::Some(Some(person), accounts))
            }
            Viewer::Admin => Self::All,
        }
    }
}

/// Each association's place under each of its keys, in order. Keys that collide only bring more candidates.
pub struct Index(Vec<(u32, u32)>);

/// The same for every spelling of a user's name, and for an account's in any letter case.
fn key_of(name: &str) -> u32 {
    let mut hasher = FxHasher::default();
    name.bytes().take_while(|byte| *byte != b'@').for_each(|byte| hasher.write_u8(byte.to_ascii_lowercase()));
    hasher.finish() as u32
}

impl Index {
    pub fn new<'a>(all: impl Iterator<Item = &'a Association>) -> Self {
        let mut entries = Vec::new();
        for (Association { uid, user, account, .. }, place) in all.zip(0..) {
            let keys = [*uid, user.as_deref().map(key_of), account.as_deref().map(key_of)];
            entries.extend(keys.into_iter().flatten().map(|key| (key, place)));
        }
        entries.sort_unstable_by_key(|(key, _)| *key);
        Self(entries)
    }

    /// A place may come twice.
    pub fn places(&self, person: Option<&Person>, accounts: &BTreeSet<Text>) -> Vec<u32> {
        let names = person.and_then(|person| person.name.as_ref()).into_iter().chain(accounts);
        let with = |key: u32| {
            let from_it = &self.0[self.0.partition_point(|(own, _)| *own < key)..];
            from_it.iter().take_while(move |(own, _)| *own == key).map(|(_, place)| *place)
        };
        names.map(|name| key_of(name)).chain(person.map(|person| person.uid)).flat_map(with).collect()
    }
}

#[cfg(test)]
mod tests {
    use sledger_model::accounts::{AccountId, Tree};

    use super::*;

    #[test]
    fn whatever_has_a_persons_name_or_uid_or_one_of_their_accounts_is_found() {
        let mut random = fastrand::Rng::with_seed(1);
        let names = [
            None,
            Some("ilse"),
            Some("Ilse"),
            Some("ilse@example.org"),
            Some("wren"),
            Some("cs"),
            Some("CS"),
        ];
        let mut name = || random.choice(names).flatten().map(Text::from);
        let association = |number: u32| Association {
            user: name(),
            account: name(),
            uid: Some(number % 5).filter(|uid| *uid > 0),
            ..Association::default()
        };
        let all = Vec::from_iter((0..300).map(association));
        let (index, cs) =
            (Index::new(all.iter()), Subtree::new(vec![AccountId::new(None, "cs")], &Tree::default()));
        for name in names {
            let person = Person { uid: 2, name: name.map(Text::from) };
            let viewer = Viewer::user(person.clone(), cs.clone());
            let Among::Some(who, accounts) = Among::those_seen_by(&viewer) else {
                panic!("nothing is left out")
            };
            let found = BTreeSet::from_iter(index.places(who, &accounts));
            assert!(found.len() < all.len());
            for (it, place) in all.iter().zip(0..) {
                let has_name = it
                    .user
                    .as_deref()
                    .zip(name)
                    .is_some_and(|(a, b)| sledger_model::user_name::is_same(a, b));
                assert!(
                    found.contains(&place) || !(has_name || it.uid == Some(2) || !cs.spans_of(it).is_empty())
                );
            }
        }
    }
}
