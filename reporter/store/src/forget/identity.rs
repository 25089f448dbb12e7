//! Finds out whom an admin means. Sites give names and uids out again, and a forgetting cannot be undone.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use sledger_model::{merge::forgotten::Identity, table::human::printable, user_name};
use sledger_record::{Association, Text, Timestamp};
use sledger_site::names;

use crate::{Batch, associations, name_holders, rows};

type Owners = BTreeSet<(Option<Text>, Option<u32>)>;

impl Batch<'_> {
    pub(super) fn identify(&mut self, user: &str, chosen: &[u32]) -> Result<Identity> {
        ensure!(!user_name::key(user).is_empty(), "{user:?} is no user's name");
        // A renaming or a correction leaves the earlier association behind.
        associations::delete_unused(&self.transaction)?;
        let owners = associations::owners_where(&self.transaction, |_| true)?;
        // A trace has numbers for names.
        let is_name = owners.iter().any(|(name, _)| name.as_deref() == Some(user));
        let (name, uids) = match user.parse().ok().filter(|_| !is_name) {
            Some(uid) => {
                ensure!(chosen.is_empty(), "--uid goes with a name");
                (self.name_of(uid, &owners)?, vec![uid])
            }
            None => (Some(user.into()), self.uids_of(user, chosen, &owners)?),
        };
        let has_name = |other: &Text| name.as_ref().is_some_and(|name| user_name::is_same(name, other));
        let is_alike =
            |other: &Text| name.as_ref().is_some_and(|it| user_name::key(it) == user_name::key(other));
        let (mut others_names, mut others_uids) = (BTreeSet::new(), BTreeSet::new());
        for (other, uid) in owners.iter().filter_map(|(name, uid)| Some((name.as_ref()?, *uid))) {
            let has_uid = uid.is_some_and(|uid| uids.contains(&uid));
            match has_name(other) {
                true => others_uids.extend(uid.filter(|_| !has_uid)),
                false => others_names.extend((has_uid || is_alike(other)).then(|| other.clone())),
            }
        }

        let is_surely_theirs = |Association { user, uid, .. }: &Association| match user {
            Some(user) => has_name(user) && uid.is_none_or(|uid| uids.contains(&uid)),
            None => others_names.is_empty() && uid.is_some_and(|uid| uids.contains(&uid)),
        };
        let (mut active, mut clusters, now) = (None, BTreeSet::new(), Timestamp::now());
        let mut note = |cluster: &Option<Text>, first: Option<Timestamp>, last: Option<Timestamp>| {
            clusters.extend(cluster.clone());
            if let Some((first, last)) = first.zip(last.min(Some(now))) {
                active = Some(active.map_or((first, last), |(from, to)| (first.min(from), last.max(to))));
            }
        };
        for id in self.runs_where(is_surely_theirs)? {
            // A damaged run tells no time.
            let Ok(Some(row)) = rows::row(&self.transaction, id, &mut self.associations) else { continue };
            note(&row.run.association.cluster, row.run.first_seen(), row.run.active_until());
        }
        self.each_pruned_where(is_surely_theirs, |association, [first, last]| {
            note(&association.cluster, first, last)
        })?;
        Ok(Identity {
            name,
            uids,
            others_names: others_names.into_iter().collect(),
            others_uids: others_uids.into_iter().collect(),
            active,
            clusters: clusters.into_iter().collect(),
        })
    }

    fn name_of(&self, uid: u32, owners: &Owners) -> Result<Option<Text>> {
        let known = owners.iter().filter(|(_, own)| *own == Some(uid)).filter_map(|(name, _)| name.as_ref());
        let known = Vec::from_iter(known);
        if !is_one_name(&known) {
            bail!(
                "the uid {uid} has had the names {}, which may be several people: give a name",
                list(&known)
            );
        }
        let holder = || name_holders::noted_name(&self.transaction, uid);
        known.first().map_or_else(holder, |name| Ok(Some((*name).clone())))
    }

    fn uids_of(&self, name: &str, chosen: &[u32], owners: &Owners) -> Result<Vec<u32>> {
        let own = owners.iter().filter_map(|(other, uid)| Some((other.as_ref()?, *uid)));
        let own = Vec::from_iter(own.filter(|(other, _)| user_name::is_same(name, other)));
        let spellings = Vec::from_iter(BTreeSet::from_iter(own.iter().map(|(name, _)| *name)));
        if !is_one_name(&spellings) {
            bail!(
                "the store has {}, which may be several people: give the name with its domain",
                list(&spellings)
            );
        }
        let uids = Vec::from_iter(BTreeSet::from_iter(own.iter().filter_map(|(_, uid)| *uid)));
        if uids.is_empty() && chosen.is_empty() {
            let holder =
                name_holders::noted_uid(&self.transaction, name)?.unwrap_or_else(|| names::uid_of(name));
            return Ok(Vec::from_iter(holder));
        }
        if let Some(other) = chosen.iter().find(|uid| !uids.is_empty() && !uids.contains(uid)) {
            bail!("{} has had the uid {}, and not {other}", printable(name), list(&uids));
        }
        ensure!(
            uids.len() == 1 || !chosen.is_empty(),
            "{} has had the uids {}, which may be several people: name the person's with --uid",
            printable(name),
            list(&uids)
        );
        Ok(if chosen.is_empty() { uids } else { chosen.to_vec() })
    }
}

fn is_one_name(spellings: &[&Text]) -> bool {
    spellings.iter().all(|one| spellings.iter().all(|other| user_name::is_same(one, other)))
}

fn list(items: &[impl ToString]) -> String {
    printable(&Vec::from_iter(items.iter().map(ToString::to_string)).join(", ")).into_owned()
}
