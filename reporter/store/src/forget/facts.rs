//! The facts that tell of people: who was forgotten, who was renamed, and who belongs to an account.

use anyhow::Result;
use rusqlite::Connection;
use rustc_hash::FxHashSet;
use sledger_model::{
    accounts::from_slurm::People,
    fact::{Body, Fact},
    merge::forgotten::{Forgotten, ForgottenPerson},
    user_name::{self, Renamed},
};
use sledger_record::{Text, Timestamp};

use crate::{Batch, associations, facts};

/// A damaged fact is for `doctor` to find. It must not stop all recording, nor the rebuild that sets it aside.
pub fn read(connection: &Connection) -> Result<Forgotten> {
    let facts = facts::readable(connection, ForgottenPerson::KIND)?;
    Ok(Forgotten::new(facts.iter().filter_map(|fact| ForgottenPerson::read(fact).ok()?).collect()))
}

impl Batch<'_> {
    /// Takes a new fact that tells of a forgotten person. Any other is left to the caller to store.
    pub(crate) fn take_if_of_the_forgotten(&self, fact: &Fact) -> Result<bool> {
        let Some(person) = ForgottenPerson::read(fact)? else { return self.follow_renaming(fact) };
        let is_known = self.forgotten.borrow().people().iter().any(|it| it.pseudonym == person.pseudonym);
        if !is_known {
            self.note_forgotten(&person)?;
        }
        Ok(true)
    }

    /// Says whether it is a forgotten person's renaming. Their other name is then forgotten too.
    fn follow_renaming(&self, fact: &Fact) -> Result<bool> {
        let Some(Renamed { to }) = fact.read()? else { return Ok(false) };
        let people = self.forgotten.borrow().people().to_vec();
        for known in people {
            let mut person = known.clone();
            if !person.follow_renaming((&fact.subject, &to), &fact.cluster, fact.from)
                // Whoever has run jobs under the name since is somebody else.
                || (fact.from > person.at && self.labels_in_use()?(&fact.subject))
            {
                continue;
            }
            if person != known {
                self.note_forgotten(&person)?;
            }
            return Ok(true);
        }
        Ok(false)
    }

    /// Deletes those of forgotten people, and says how many. One may lead to another.
    pub(super) fn follow_stored_renamings(&self) -> Result<u64> {
        for fact in facts::readable(&self.transaction, Renamed::KIND)? {
            if self.follow_renaming(&fact)? {
                self.delete_fact(&fact)?;
                return Ok(1 + self.follow_stored_renamings()?);
            }
        }
        Ok(0)
    }

    /// Tells whether runs have a name, or a uid.
    pub(super) fn labels_in_use(&self) -> Result<impl Fn(&str) -> bool + use<>> {
        let mut keys = FxHashSet::default();
        for (name, uid) in associations::owners_where(&self.transaction, |_| true)? {
            keys.extend(
                name.map(|name| user_name::key(&name)).into_iter().chain(uid.map(|uid| uid.to_string())),
            );
        }
        Ok(move |label: &str| keys.contains(&user_name::key(label)))
    }

    /// Takes the forgotten out of the bodies of facts of this kind, each with its cluster and time.
    /// Slurm may go on listing them. The name counts again once a new job has it.
    pub(crate) fn leave_out_the_forgotten<'b>(
        &self,
        kind: &str,
        bodies: impl Iterator<Item = (&'b str, Timestamp, &'b mut Vec<u8>)>,
    ) -> Result<()> {
        let forgotten = self.forgotten.borrow();
        if kind != People::KIND || forgotten.people().is_empty() {
            return Ok(());
        }
        let in_use = self.labels_in_use()?;
        for (cluster, time, body) in bodies {
            let Ok(mut people) = minicbor::decode::<People>(body) else { continue };
            let stays = |name: &Text| {
                let had_it = |person: &ForgottenPerson| person.had_name(name, Some(cluster), time);
                in_use(name) || !forgotten.with_name(name).any(had_it)
            };
            let before = people.members.len() + people.coordinators.len();
            people.members.retain(stays);
            people.coordinators.retain(stays);
            if people.members.len() + people.coordinators.len() < before {
                *body = people.encoded();
            }
        }
        Ok(())
    }

    /// Says how many facts have changed.
    pub(super) fn erase_in_members(&self) -> Result<u64> {
        let stored = facts::readable(&self.transaction, People::KIND)?;
        let mut erased = stored.clone();
        let bodies = erased.iter_mut().map(|Fact { cluster, from, body, .. }| (&**cluster, *from, body));
        self.leave_out_the_forgotten(People::KIND, bodies)?;
        let changed = erased.iter().zip(&stored).filter(|(erased, stored)| erased != stored);
        changed.map(|(fact, _)| self.write_fact(fact).map(|()| 1)).sum()
    }
}
