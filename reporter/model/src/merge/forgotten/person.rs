//! What is kept of a forgotten person, so that their records are known when they come again: salted digests and dates.

use anyhow::Result;
use minicbor::{Decode, Encode};
use sha2::{Digest as _, Sha256};
use sledger_record::{Text, Timestamp};

use crate::{
    fact::{Body, Fact},
    user_name,
};

const PREFIX: &str = "forgotten-";

pub fn is_pseudonym(name: &str) -> bool {
    name.strip_prefix(PREFIX)
        .is_some_and(|rest| rest.len() == 8 && rest.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Whom to forget.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub name: Option<Text>,
    pub uids: Vec<u32>,
    /// Of other people, who have had one of these uids, or a name that is spelt alike.
    pub others_names: Vec<Text>,
    /// Of other people who have had the name.
    pub others_uids: Vec<u32>,
    /// From their first run to their last.
    pub active: Option<(Timestamp, Timestamp)>,
    /// Those that they have runs on.
    pub clusters: Vec<Text>,
}

type Digest = u64;

fn digest(salt: u64, kind: &str, value: &str) -> Digest {
    let whole =
        Sha256::new().chain_update(salt.to_le_bytes()).chain_update(kind).chain_update(value).finalize();
    whole.iter().take(8).fold(0, |digest, byte| digest << 8 | u64::from(*byte))
}

fn of_key(salt: u64, name: &str) -> Digest {
    digest(salt, "key:", &user_name::key(name))
}

fn of_name(salt: u64, name: &str) -> Digest {
    digest(salt, "name:", &name.to_ascii_lowercase())
}

fn of_uid(salt: u64, uid: u32) -> Digest {
    digest(salt, "uid:", itoa::Buffer::new().format(uid))
}

/// A record's name and uid, as digests.
#[derive(Clone, Copy)]
pub(super) struct Seen {
    /// What all spellings of the name share.
    key: Option<Digest>,
    name: Option<Digest>,
    uid: Option<Digest>,
}

impl Seen {
    pub(super) fn of(salt: u64, name: Option<&str>, uid: Option<u32>) -> Self {
        Self {
            key: name.map(|name| of_key(salt, name)),
            name: name.map(|name| of_name(salt, name)),
            uid: uid.map(|uid| of_uid(salt, uid)),
        }
    }
}

/// The fact's subject is the pseudonym, and it begins when the person was forgotten.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
struct Digests {
    #[n(0)]
    salt: u64,
    /// Each with the time until which it was theirs. The first is the one that they were forgotten by.
    #[n(1)]
    names: Vec<(Digest, Timestamp)>,
    #[n(2)]
    uids: Vec<Digest>,
    /// Names and uids of other people, whose runs stay as they are.
    #[n(3)]
    others: Vec<Digest>,
    #[n(4)]
    active: Option<(Timestamp, Timestamp)>,
    #[n(5)]
    clusters: Vec<Text>,
    /// It came with another store, so on other clusters the same name may be somebody else's.
    #[n(6)]
    is_imported: bool,
}

impl Body for Digests {
    const KIND: &'static str = "forgotten person";
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForgottenPerson {
    pub pseudonym: Text,
    /// Sites give names and uids out again, so a job that was submitted later is not theirs.
    pub at: Timestamp,
    digests: Digests,
}

impl ForgottenPerson {
    pub const KIND: &str = Digests::KIND;

    /// `number` makes the pseudonym. It is random, so that those of two stores differ.
    pub fn new(identity: &Identity, at: Timestamp, salt: u64, number: u32) -> Self {
        let others_names = identity.others_names.iter().map(|name| of_name(salt, name));
        let digests = Digests {
            salt,
            names: Vec::from_iter(identity.name.iter().map(|name| (of_key(salt, name), at))),
            uids: Vec::from_iter(identity.uids.iter().map(|uid| of_uid(salt, *uid))),
            others: others_names.chain(identity.others_uids.iter().map(|uid| of_uid(salt, *uid))).collect(),
            active: identity.active,
            clusters: identity.clusters.clone(),
            is_imported: false,
        };
        Self { pseudonym: format!("{PREFIX}{number:08x}").into(), at, digests }
    }

    /// `None` if the fact is of another kind.
    pub fn read(fact: &Fact) -> Result<Option<Self>> {
        Ok(fact.read()?.map(|digests| Self { pseudonym: fact.subject.clone(), at: fact.from, digests }))
    }

    pub fn fact(&self) -> Fact {
        Fact::new("", &self.pseudonym, (self.at, None), &self.digests)
    }

    pub fn imported(mut self) -> Self {
        self.digests.is_imported = true;
        self
    }

    pub fn is_imported(&self) -> bool {
        self.digests.is_imported
    }

    pub fn salt(&self) -> u64 {
        self.digests.salt
    }

    /// Whether they ever had the name or the uid.
    pub(super) fn is_like(&self, seen: &Seen) -> bool {
        let Digests { names, uids, others, .. } = &self.digests;
        let is_in = |all: &[Digest], digest: Option<Digest>| digest.is_some_and(|it| all.contains(&it));
        (names.iter().any(|(name, _)| Some(*name) == seen.key) || is_in(uids, seen.uid))
            && !(is_in(others, seen.name) || is_in(others, seen.uid))
    }

    /// Whether a record of that time is theirs.
    pub(super) fn was(&self, seen: &Seen, cluster: Option<&str>, time: Option<Timestamp>) -> bool {
        let Digests { names, uids, others, active, clusters, is_imported, .. } = &self.digests;
        let is_their_cluster =
            cluster.is_none_or(|cluster| clusters.iter().any(|own| own.eq_ignore_ascii_case(cluster)));
        let has_their_uid = seen.uid.filter(|_| !uids.is_empty()).map(|uid| uids.contains(&uid));
        let by_name = names.iter().enumerate().any(|(place, (name, until))| {
            Some(*name) == seen.key && time <= Some(*until) && (place == 0 || has_their_uid != Some(false))
        });
        // Between their first run and their last the uid was theirs, whatever name a record gives it.
        let was_active =
            time.zip(*active).is_some_and(|(time, (first, last))| (first..=last).contains(&time));
        let is_nameless = seen.key.is_none() && others.is_empty() && time <= Some(self.at);
        let by_uid = has_their_uid == Some(true) && (is_nameless || (was_active && is_their_cluster));
        self.is_like(seen) && (by_name || by_uid) && (is_their_cluster || !is_imported)
    }

    pub(super) fn ever_had_name(&self, name: &str) -> bool {
        self.is_like(&Seen::of(self.salt(), Some(name), None))
    }

    pub fn ever_had_uid(&self, uid: u32) -> bool {
        self.is_like(&Seen::of(self.salt(), None, Some(uid)))
    }

    /// After they were forgotten, they go on having the names that they had then.
    pub fn had_name(&self, name: &str, cluster: Option<&str>, time: Timestamp) -> bool {
        self.was(&Seen::of(self.salt(), Some(name), None), cluster, Some(time.min(self.at)))
    }

    /// A report shows a uid where there is no name.
    pub fn had_label(&self, label: &str) -> bool {
        let by_uid = |uid| self.was(&Seen::of(self.salt(), None, Some(uid)), None, None);
        self.had_name(label, None, self.at) || label.parse().is_ok_and(by_uid)
    }

    /// If it was they who were renamed, they have both names from now on. Says whether it was.
    pub fn follow_renaming(&mut self, (old, new): (&str, &str), cluster: &str, time: Timestamp) -> bool {
        let had = |name| self.had_name(name, Some(cluster), time);
        let had_begun = self.digests.active.is_none_or(|(first, _)| first <= time);
        let (name, until) = match (had(old), had(new)) {
            (true, true) => return true,
            (true, false) if had_begun => (new, self.at),
            // Where another has had the name too, it may have been that one.
            (false, true) if time <= self.at && self.digests.others.is_empty() => (old, time),
            _ => return false,
        };
        let name = (of_key(self.salt(), name), until);
        if !self.digests.names.contains(&name) {
            self.digests.names.push(name);
        }
        true
    }
}
