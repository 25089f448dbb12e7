//! Which account was below which, on each cluster and at each time.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::OnceLock,
};

use anyhow::Result;
use minicbor::{Decode, Encode};
use rustc_hash::FxHashMap;
use sledger_record::{Text, Timestamp};

use super::{ALWAYS, AccountId, NO_CLUSTER, ROOT, Span, from_slurm::Placement, lower_case};
use crate::{fact::Fact, money::Money};

/// What sledger.toml says of an account.
#[derive(Clone, Debug, Default)]
pub struct Declared {
    pub name: Text,
    pub entry: Entry,
    pub members: Option<Vec<Text>>,
    pub budget: Option<Money>,
    /// The budget's period.
    pub from: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub free_per_month: Option<Money>,
    /// For the finance office.
    pub reference: Option<Text>,
}

/// Slurm's entries name their cluster. Those of sledger.toml do not, and hold wherever Slurm has none.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Tree {
    #[n(0)]
    entries: BTreeMap<AccountId, Entry>,
    /// Those that Slurm has told of. If there is just one, runs that name no cluster go by its tree.
    #[n(1)]
    clusters: BTreeSet<Text>,
    /// Of each account, on any cluster and at any time.
    #[cbor(skip)]
    children: OnceLock<FxHashMap<Text, Vec<Text>>>,
}

#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Entry {
    /// Until its first move, and so also before anything was known of it.
    #[n(0)]
    pub first_parent: Option<Text>,
    /// In order, each with the new parent.
    #[n(1)]
    pub moves: Vec<(Timestamp, Option<Text>)>,
    #[n(2)]
    pub deleted: Option<Timestamp>,
    #[n(3)]
    pub listed: Listed,
    /// The moves that count from when they were found, each with the earliest time at which it can have been.
    #[n(4)]
    #[cbor(default)]
    pub undated: Vec<(Timestamp, Timestamp)>,
}

/// When the viewer's list of accounts has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(index_only)]
pub enum Listed {
    /// They know of it only because it is above one of theirs.
    #[n(0)]
    Never,
    #[n(1)]
    IfUsed,
    #[default]
    #[n(2)]
    Always,
}

/// Where an account was for a time.
#[derive(Debug, PartialEq, Eq)]
pub struct Place {
    pub span: Span,
    /// From the top down to the account itself.
    pub path: Vec<Text>,
}

impl Place {
    pub fn path_from_root(mut self) -> Vec<Text> {
        if self.path.iter().all(|name| name.as_str() != ROOT) {
            self.path.insert(0, ROOT.into());
        }
        self.path
    }
}

impl Entry {
    pub fn move_to(&mut self, parent: Option<Text>, at: Timestamp) {
        if parent != *self.moves.last().map_or(&self.first_parent, |(_, last)| last) {
            self.moves.push((at, parent));
        }
    }

    /// Slurm's tree was found to have this parent at `found`. A move in sledger.toml may say since when.
    fn find_below(&mut self, parent: Option<Text>, found: Timestamp, declared: Option<&Self>) {
        let after = self.moves.last().map(|(at, _)| *at);
        let dated = declared
            .into_iter()
            .flat_map(|declared| &declared.moves)
            .rfind(|(at, to)| *to == parent && after < Some(*at) && *at <= found);
        let moves = self.moves.len();
        self.move_to(parent, dated.map_or(found, |(at, _)| *at));
        if dated.is_none() && self.moves.len() > moves {
            self.undated.extend(
                self.deleted.filter(|last_seen| *last_seen < found).map(|last_seen| (found, last_seen)),
            );
        }
    }

    fn parents(&self) -> impl Iterator<Item = (Span, Option<&Text>)> {
        let times = || self.moves.iter().map(|(at, _)| at.0);
        let spans = [ALWAYS.start].into_iter().chain(times()).zip(times().chain([ALWAYS.end]));
        let parents = [&self.first_parent].into_iter().chain(self.moves.iter().map(|(_, parent)| parent));
        spans.map(|(from, until)| from..until).zip(parents.map(Option::as_ref))
    }
}

impl Tree {
    /// The facts come in the order of their beginnings.
    pub fn new(declared: &[Declared], facts: &[Fact]) -> Result<Self> {
        let mut entries = BTreeMap::<AccountId, Entry>::new();
        let of_file = BTreeMap::from_iter(declared.iter().map(|it| (&it.name, &it.entry)));
        for fact in facts {
            let Some(Placement { parent }) = fact.read()? else { continue };
            let parent = parent.as_deref().map(lower_case);
            let first = || Entry { first_parent: parent.clone(), ..Entry::default() };
            let entry =
                entries.entry(AccountId::new(Some(&fact.cluster), &fact.subject)).or_insert_with(first);
            entry.find_below(parent, fact.from, of_file.get(&lower_case(&fact.subject)).copied());
            entry.deleted = fact.until;
        }
        let clusters = entries.keys().filter_map(|id| id.cluster.clone()).collect();
        entries.extend(declared.iter().map(|it| (AccountId::new(None, &it.name), it.entry.clone())));
        Ok(Self { entries, clusters, ..Self::default() })
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn entries(&self) -> impl Iterator<Item = (&AccountId, &Entry)> {
        self.entries.iter()
    }

    pub fn find(&self, cluster: Option<&str>, name: &str) -> Option<(&AccountId, &Entry)> {
        let on = |cluster| self.entries.get_key_value(&AccountId::new(cluster, name));
        let only = self.clusters.first().filter(|_| self.clusters.len() == 1);
        on(cluster.or(only.map(Text::as_str))).or_else(|| on(None))
    }

    /// Whether Slurm has told of it, on any cluster.
    pub fn is_slurms(&self, name: &Text) -> bool {
        self.cluster_with(name).is_some()
    }

    /// The first on which Slurm has told of it.
    pub fn cluster_with(&self, name: &Text) -> Option<&str> {
        let has_it = |cluster: &&str| self.entries.contains_key(&AccountId::new(Some(cluster), name));
        self.clusters.iter().map(Text::as_str).find(has_it)
    }

    /// The times at which any account moved, in order.
    pub fn moves(&self) -> BTreeSet<Timestamp> {
        self.entries.values().flat_map(|entry| &entry.moves).map(|(at, _)| *at).collect()
    }

    /// For each account that has moved or is below one that has: when, on any cluster, in order.
    pub fn moves_by_account(&self) -> BTreeMap<Text, Vec<i64>> {
        let mut all = BTreeMap::<Text, BTreeSet<i64>>::new();
        let moved = self.entries.iter().filter(|(_, entry)| !entry.moves.is_empty());
        let concerned = self.ever_below(moved.map(|(id, _)| &id.name));
        for cluster in self.clusters.iter().map(Text::as_str).chain([NO_CLUSTER]) {
            for id in self.entries.keys().filter(|id| id.is_on(Some(cluster)) && concerned.contains(&id.name))
            {
                for place in self.places(Some(cluster), &id.name, ALWAYS).into_iter().skip(1) {
                    all.entry(id.name.clone()).or_default().insert(place.span.start);
                }
            }
        }
        all.into_iter().map(|(name, times)| (name, times.into_iter().collect())).collect()
    }

    /// Those that Slurm has told of.
    pub fn clusters(&self) -> impl Iterator<Item = &Text> {
        self.clusters.iter()
    }

    /// These accounts, and all that may have been below them on some cluster at some time.
    pub fn ever_below<'a>(&'a self, tops: impl IntoIterator<Item = &'a Text>) -> BTreeSet<&'a Text> {
        let find_children = || {
            let mut children = FxHashMap::<Text, Vec<Text>>::default();
            for (id, entry) in &self.entries {
                for parent in entry.parents().filter_map(|(_, parent)| parent) {
                    children.entry(parent.clone()).or_default().push(id.name.clone());
                }
            }
            children
        };
        let (mut found, mut waiting) = (BTreeSet::new(), Vec::from_iter(tops));
        while let Some(name) = waiting.pop() {
            if found.insert(name) {
                waiting.extend(self.children.get_or_init(find_children).get(name).into_iter().flatten());
            }
        }
        found
    }

    /// Each place that the account had in `span`, in order. An unknown account is at the top.
    pub fn places(&self, cluster: Option<&str>, name: &str, span: Span) -> Vec<Place> {
        let (mut climbing, mut places) = (vec![Place { span, path: vec![lower_case(name)] }], Vec::new());
        // While a place is climbed, its path leads upwards.
        while let Some(Place { span, mut path }) = climbing.pop() {
            let Some((_, top)) = path.last().and_then(|top| self.find(cluster, top)) else {
                places.push(Place { span, path });
                continue;
            };
            for (held, parent) in top.parents() {
                let span = held.start.max(span.start)..held.end.min(span.end);
                if span.is_empty() {
                    continue;
                }
                let mut path = if top.moves.is_empty() { std::mem::take(&mut path) } else { path.clone() };
                // Slurm's tree and that of sledger.toml may make a loop between them.
                match parent.filter(|parent| !path.contains(parent)) {
                    Some(parent) => {
                        path.push(parent.clone());
                        climbing.push(Place { span, path });
                    }
                    None => places.push(Place { span, path }),
                }
            }
        }
        places.iter_mut().for_each(|place| place.path.reverse());
        places.sort_by_key(|place| place.span.start);
        places
    }

    pub fn place_at(&self, cluster: Option<&str>, name: &str, time: i64) -> Place {
        let mut places = self.places(cluster, name, ALWAYS);
        let later = places.partition_point(|place| place.span.start <= time);
        places.swap_remove(later - 1)
    }

    /// Only these accounts, and those that were ever above them.
    pub fn around(&self, accounts: impl IntoIterator<Item = (AccountId, Listed)>) -> Self {
        let mut entries = BTreeMap::new();
        for (account, listed) in accounts {
            let cluster = account.cluster.as_deref();
            for name in self.places(cluster, &account.name, ALWAYS).iter().flat_map(|place| &place.path) {
                let Some((id, entry)) = self.find(cluster, name) else { continue };
                let above = || Entry { listed: Listed::Never, ..entry.clone() };
                let kept = entries.entry(id.clone()).or_insert_with(above);
                kept.listed = kept.listed.max(if *name == account.name { listed } else { Listed::Never });
            }
        }
        Self { entries, clusters: self.clusters.clone(), ..Self::default() }
    }
}
