//! Forgets a person. One transaction rewrites every table, and then the files are cleared of the old bytes.

mod facts;
mod identity;
mod mentions;
mod traces;

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, ensure};
use sledger_model::merge::forgotten::{self, Forgotten, ForgottenPerson, Identity};
use sledger_record::{Association, Text, Timestamp};

pub(super) use self::facts::read;
use super::{
    Batch, Store, associations,
    blob::Damaged,
    chunks,
    rows::{self, RunRow},
};

/// What a forgetting does, or would do.
#[derive(Debug, Default)]
pub struct Forgetting {
    pub identity: Identity,
    pub pseudonym: Text,
    pub runs: u64,
    pub erased: Erased,
    /// Where the name is part of something else, which stays: `the account alice`.
    pub mentions: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Erased {
    /// Runs, facts, notices and so on.
    places: u64,
    /// Mails to others that had yet to be sent, and may have named the person.
    pub waiting_mails: u64,
    /// Damaged records of unknown owners, whose bytes had been kept.
    pub damaged_records: u64,
}

impl Store {
    /// `user` is a name or a uid. `uids` choose among those who have had the name.
    /// `None` if they had been forgotten before. Follow it with [`Self::erase_traces`].
    pub fn forget(&self, user: &str, uids: &[u32], is_dry_run: bool) -> Result<Option<Forgetting>> {
        ensure!(!forgotten::is_pseudonym(user), "{user} is a person who has been forgotten");
        self.connection.execute_batch("PRAGMA secure_delete = ON")?;
        // A closing that is under way would write the name again.
        let _lock = self.lock_books()?;
        let mut batch = self.batch()?;
        let identity = batch.identify(user, uids)?;
        let earlier = batch.forgotten.borrow().people().to_vec();
        let random = || getrandom::u64().map_err(|error| anyhow!("cannot make a pseudonym: {error}"));
        // With one salt for all, each name is digested once.
        let salt = earlier.first().map_or_else(random, |first| Ok(first.salt()))?;
        let person = loop {
            let person = ForgottenPerson::new(&identity, Timestamp::now(), salt, random()? as u32);
            if earlier.iter().all(|other| other.pseudonym != person.pseudonym) {
                break person;
            }
        };
        batch.note_forgotten(&person)?;
        let erased = self.explained(batch.erase_the_newly_forgotten())?;
        if erased.places == 0 {
            let known = earlier.iter().any(|person| person.had_label(user));
            ensure!(
                known,
                "the store has nothing of the user {user:?}; `sledger usage --by user` lists its users"
            );
            return Ok(None);
        }
        let theirs = |association: &Association| association.user.as_ref() == Some(&person.pseudonym);
        let mut runs = batch.runs_where(theirs)?.len() as u64;
        batch.each_pruned_where(theirs, |_, _| runs += 1)?;
        let mentions =
            identity.name.as_ref().map(|name| batch.mentions_of(name, &self.journal()?)).transpose()?;
        if !is_dry_run {
            traces::ensure_room(self)?;
            batch.commit()?;
        }
        let (pseudonym, mentions) = (person.pseudonym, mentions.unwrap_or_default());
        Ok(Some(Forgetting { identity, pseudonym, runs, erased, mentions }))
    }

    /// The other store may not have forgotten whom this one has.
    pub(crate) fn forget_in_adopted_books(&self) -> Result<()> {
        let batch = self.batch()?;
        let (people, in_use) = (batch.forgotten.borrow().people().to_vec(), batch.labels_in_use()?);
        for person in &people {
            if batch.forget_in_books(person, &|label| person.had_label(label) && !in_use(label))? > 0 {
                batch.note_traces()?;
            }
        }
        batch.commit().and_then(|_| self.erase_traces())
    }
}

impl Batch<'_> {
    /// What is stored of them is erased before the next merge, or with the commit.
    fn note_forgotten(&self, person: &ForgottenPerson) -> Result<()> {
        self.write_fact(&person.fact())?;
        self.newly_forgotten.borrow_mut().insert(person.pseudonym.clone());
        *self.forgotten.borrow_mut() = read(&self.transaction)?;
        Ok(())
    }

    pub(super) fn erase_the_newly_forgotten(&mut self) -> Result<Erased> {
        if self.newly_forgotten.borrow().is_empty() {
            return Ok(Erased::default());
        }
        let renamings = self.follow_stored_renamings()?;
        let (new, all) = (self.newly_forgotten.take(), self.forgotten.borrow().people().to_vec());
        let new = Forgotten::new(all.into_iter().filter(|person| new.contains(&person.pseudonym)).collect());
        let (runs, pruned_runs) = (self.erase_in_runs(&new)?, self.forget_in_pruned_runs(&new)?);
        let mut erased = Erased { places: renamings + runs + pruned_runs, ..Erased::default() };
        // A chunk keeps the old cells of the runs in its tail.
        for chunk in rows::numbers(&self.transaction, "SELECT DISTINCT run / ?1 FROM tail", [chunks::RUNS])? {
            self.make_chunk(chunk)?;
        }
        self.make_changed_chunks()?;
        associations::delete_unused(&self.transaction)?;
        self.associations = Default::default();

        let in_use = self.labels_in_use()?;
        for person in new.people() {
            // A name that another has too stays where nothing tells the two apart.
            let is_theirs_alone = |label: &str| person.had_label(label) && !in_use(label);
            erased.places += self.forget_name_holders(&is_theirs_alone)?;
            erased.places += self.forget_in_books(person, &is_theirs_alone)?;
            erased.places += self.forget_notices(person, &is_theirs_alone)?;
        }
        erased.places += self.erase_in_members()?;
        self.note_spellings_anew()?;
        if erased.places == 0 {
            return Ok(erased);
        }
        erased.waiting_mails = self.drop_mails_about_others()?;
        let sql = "UPDATE set_aside SET bytes = x'' WHERE length(bytes) > 0";
        erased.damaged_records = self.transaction.execute(sql, [])? as u64;
        self.drop_cached_notes()?;
        self.note_traces().map(|()| erased)
    }

    /// Says how many runs have changed.
    fn erase_in_runs(&mut self, new: &Forgotten) -> Result<u64> {
        let (mut done, mut changed) = (BTreeSet::new(), 0);
        for chunk in rows::numbers(&self.transaction, "SELECT DISTINCT id / ?1 FROM runs", [chunks::RUNS])? {
            let (ids, sql) = (chunks::ids_in(chunk), "SELECT id FROM runs WHERE id >= ?1 AND id < ?2");
            for id in rows::numbers(&self.transaction, sql, (ids.start, ids.end))? {
                let Some(row) = RunRow::read(&self.transaction, id)? else { continue };
                if !done.remove(&id) && self.may_tell_of(new, id, &row)? {
                    done.extend(self.derive_anew(id)?.into_iter().filter(|other| *other > id));
                    changed += u64::from(RunRow::read(&self.transaction, id)? != Some(row));
                }
            }
        }
        Ok(changed)
    }

    fn may_tell_of(&mut self, forgotten: &Forgotten, id: i64, row: &RunRow) -> Result<bool> {
        let mut look = || {
            let association = self.associations.get(&self.transaction, row.association)?;
            if forgotten.may_be(association)
                || row.evidence(association)?.jobs.iter().any(|job| forgotten.canceller_in(job).is_some())
            {
                return Ok(true);
            } else if association.user.is_some() || association.uid.is_some() || row.summary.is_none() {
                return Ok(false);
            }
            let detail = rows::detail(&self.transaction, id, &mut self.associations)?.unwrap_or_default();
            let (user, uid) = forgotten::owner_in(&detail);
            anyhow::Ok(forgotten.may_be(&Association { user, uid, ..Association::default() }))
        };
        // Merging sets it aside, as any write would, and what is set aside is emptied.
        look().or_else(|error| if error.is::<Damaged>() { Ok(true) } else { Err(error) })
    }

    /// The ids of the runs whose association passes `test`.
    fn runs_where(&self, test: impl FnMut(&Association) -> bool) -> Result<Vec<i64>> {
        let ids = serde_json::to_string(&Vec::from_iter(associations::ids_where(&self.transaction, test)?))?;
        let sql = "SELECT id FROM runs WHERE association IN (SELECT value FROM json_each(?1))";
        rows::numbers(&self.transaction, sql, [ids])
    }
}
