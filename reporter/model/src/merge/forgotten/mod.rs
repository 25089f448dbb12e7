//! People who were forgotten. Their runs keep every figure under a pseudonym, and so do those that arrive later.

mod erase;
mod person;
#[cfg(test)]
mod tests;

use std::{cell::RefCell, rc::Rc};

use rustc_hash::FxHashMap;
use sledger_record::{Association, JobRecord, Record, Text, Timestamp};

use self::person::Seen;
pub use self::{
    erase::erase_texts,
    person::{ForgottenPerson, Identity, is_pseudonym},
};
use crate::{
    merge::{self, identity::HANDOVER_S},
    query::Person,
    run::{Run, RunDetail},
    user_name,
};

/// A name and a uid, as far as each is known.
type Owner = (Option<Text>, Option<u32>);

/// The places of the people who had an owner's name or uid, each with that owner as they digest it.
type Candidates = Rc<[(usize, Seen)]>;

/// All whom a store has forgotten.
#[derive(Default)]
pub struct Forgotten {
    /// The store's own come before those that it learnt of from another.
    people: Vec<ForgottenPerson>,
    /// An import asks about the same few owners for each of its runs.
    candidates: RefCell<FxHashMap<Owner, Candidates>>,
}

impl Forgotten {
    pub fn new(mut people: Vec<ForgottenPerson>) -> Self {
        people.sort_by_key(|person| (person.is_imported(), person.at));
        Self { people, candidates: RefCell::default() }
    }

    pub fn people(&self) -> &[ForgottenPerson] {
        &self.people
    }

    fn candidates(&self, owner: &Owner) -> Candidates {
        let find = || {
            let mut by_salt = FxHashMap::default();
            let alike = self.people.iter().enumerate().filter_map(|(place, person)| {
                let see = || Seen::of(person.salt(), owner.0.as_deref(), owner.1);
                let seen = *by_salt.entry(person.salt()).or_insert_with(see);
                person.is_like(&seen).then_some((place, seen))
            });
            alike.collect()
        };
        Rc::clone(self.candidates.borrow_mut().entry(owner.clone()).or_insert_with(find))
    }

    /// Who had this name or uid at that time. What has no time counts as early.
    pub fn find(
        &self,
        owner: &Owner,
        cluster: Option<&str>,
        time: Option<Timestamp>,
    ) -> Option<&ForgottenPerson> {
        if self.people.is_empty() {
            return None;
        }
        let was = |(place, seen): &(usize, Seen)| {
            Some(&self.people[*place]).filter(|person| person.was(seen, cluster, time))
        };
        self.candidates(owner).iter().find_map(was)
    }

    /// Those who have had it at some time.
    pub fn with_name(&self, name: &Text) -> impl Iterator<Item = &ForgottenPerson> {
        let candidates = self.candidates(&(Some(name.clone()), None));
        (0..candidates.len()).map(move |at| &self.people[candidates[at].0])
    }

    /// Whether somebody who was forgotten ever had this name or uid.
    pub fn may_be(&self, Association { user, uid, .. }: &Association) -> bool {
        !self.people.is_empty() && !self.candidates(&(user.clone(), *uid)).is_empty()
    }

    /// Who cancelled the job, if they were forgotten and are still named.
    pub fn canceller_in(&self, record: &JobRecord) -> Option<&ForgottenPerson> {
        let canceller = (record.outcome.canceller.clone(), record.outcome.cancelled_by);
        let time = record.submit.or(record.outcome.end);
        (canceller != (None, None))
            .then(|| self.find(&canceller, record.association.cluster.as_deref(), time))?
    }

    /// Whether a run that one record makes may have something to erase.
    pub fn may_be_in(&self, run: &Run) -> bool {
        let (user, uid) = (run.outcome.canceller.clone(), run.outcome.cancelled_by);
        self.may_be(&run.association) || self.may_be(&Association { user, uid, ..Association::default() })
    }

    /// Like [`merge::sort_into_runs`], with all erased that tells of a forgotten person.
    ///
    /// It is decided for a whole run, since a single record may lack its owner, or have a name that was corrected.
    pub fn sort_into_runs(
        &self,
        records: impl IntoIterator<Item = Record>,
        settled: impl Fn(&[JobRecord]) -> Option<(u32, bool)>,
    ) -> Vec<RunDetail> {
        let mut runs = merge::sort_into_runs(records, &settled);
        // An erased record joins its erased twin, which the name had kept it from.
        while self.erase_in(&mut runs) {
            runs = merge::sort_into_runs(runs.into_iter().flat_map(RunDetail::into_records), &settled);
        }
        runs
    }

    /// Says whether anything has changed.
    fn erase_in(&self, runs: &mut [RunDetail]) -> bool {
        let pseudonyms = Vec::from_iter(runs.iter().map(|detail| self.pseudonym_in(detail).cloned()));
        if self.people.is_empty() && pseudonyms.iter().all(Option::is_none) {
            return false;
        }
        let erased = runs.iter().zip(&pseudonyms).filter_map(|(it, name)| Some((&it.run, name.as_ref()?)));
        let erased = Vec::from_iter(erased);
        let due = runs.iter().zip(&pseudonyms).map(|(detail, own)| match own {
            // Two stores may each have forgotten the owner, and then been merged.
            Some(own) => {
                let twins = erased.iter().filter(|(other, _)| is_same_run(other, &detail.run));
                self.preferred(twins.map(|(_, pseudonym)| *pseudonym).chain([own])).cloned()
            }
            None => self.owner_of(detail, &erased).map(|person| person.pseudonym.clone()),
        });
        let (due, mut has_changed) = (Vec::from_iter(due), false);
        for (detail, pseudonym) in runs.iter_mut().zip(due) {
            if let Some(pseudonym) = pseudonym {
                let person = self.people.iter().find(|person| person.pseudonym == pseudonym);
                let is_their_name = |name: &str| person.is_some_and(|person| person.ever_had_name(name));
                has_changed |= erase::owner(detail, &pseudonym, &is_their_name);
            }
            for record in &mut detail.job_records {
                if let Some(person) = self.canceller_in(record) {
                    has_changed |= erase::canceller(record, &person.pseudonym);
                }
            }
        }
        has_changed
    }

    fn pseudonym_in<'a>(&self, detail: &'a RunDetail) -> Option<&'a Text> {
        let of_jobs = detail.job_records.iter().map(|record| &record.association.user);
        let names = of_jobs.chain(detail.node_records.iter().map(|node| &node.user)).flatten();
        self.preferred(names.filter(|name| is_pseudonym(name)))
    }

    fn preferred<'a>(&self, pseudonyms: impl Iterator<Item = &'a Text>) -> Option<&'a Text> {
        let place = |name: &Text| self.people.iter().position(|person| person.pseudonym == *name);
        let ranked = |a: &'a Text, b: &'a Text| match a == b {
            true => a,
            false => std::cmp::min_by_key(a, b, |name| (place(name).unwrap_or(usize::MAX), *name)),
        };
        pseudonyms.reduce(ranked)
    }

    /// `erased` are the runs of the same job that have a pseudonym.
    fn owner_of(&self, detail: &RunDetail, erased: &[(&Run, &Text)]) -> Option<&ForgottenPerson> {
        let (run, owner) = (&detail.run, owner_in(detail));
        // A job that was under way goes on, with new steps or after a requeue.
        let goes_on = |person: &&ForgottenPerson| {
            erased.iter().any(|(earlier, pseudonym)| {
                let last = earlier.active_until().map(|last| last.0.saturating_add(HANDOVER_S));
                **pseudonym == person.pseudonym
                    && earlier.association.cluster == run.association.cluster
                    && run.first_seen().map(|first| first.0) <= last
            })
        };
        self.find(&owner, run.association.cluster.as_deref(), run.first_seen())
            .or_else(|| self.candidates(&owner).iter().map(|(place, _)| &self.people[*place]).find(goes_on))
    }
}

/// Where Slurm's records name nobody, a node's or Darshan's may.
pub fn owner_in(RunDetail { run, node_records, .. }: &RunDetail) -> Owner {
    let of_nodes = node_records.iter().map(|node| (node.user.clone(), Some(node.uid)));
    let of_profiles = run.io_profiles.iter().map(|profile| (None, Some(profile.uid)));
    let all = [(run.association.user.clone(), run.association.uid)].into_iter().chain(of_nodes);
    let mut known =
        all.chain(of_profiles).map(|(name, uid)| (name, uid.filter(|uid| *uid != Person::NO_UID)));
    known.find(|owner| *owner != (None, None)).unwrap_or_default()
}

fn is_same_run(a: &Run, b: &Run) -> bool {
    a.submit.is_some()
        && (a.submit, a.id.lead(), a.id.member(), &a.association.cluster)
            == (b.submit, b.id.lead(), b.id.member(), &b.association.cluster)
}

/// Whether the name is a word of the text, as in `/home/alice` or `alice_12`.
pub fn mentions(text: &str, name: &str) -> bool {
    let (text, name) = (text.to_ascii_lowercase(), user_name::key(name));
    text.match_indices(&name).any(|(at, _)| {
        !text[..at].ends_with(char::is_alphanumeric)
            && !text[at + name.len()..].starts_with(char::is_alphanumeric)
    })
}
