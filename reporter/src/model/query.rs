//! Which runs a report asks for, who is asking, and the trait through which every source answers.

use std::{collections::BTreeSet, fmt, str::FromStr, sync::Arc};

use anyhow::Result;
use minicbor::{Decode, Encode};
use sledger_record::{Association, JobId, Part, State, Text, Timestamp};
use wildmatch::WildMatch;

use crate::model::{
    run::{Run, RunDetail},
    sums::Sums,
};

/// A store, a dump or a server.
pub trait Ledger {
    fn scan(&self, query: &Query, visit: &mut dyn FnMut(&Run) -> Result<()>) -> Result<()>;

    /// Like `scan`, with each run's steps and nodes; several times slower.
    fn scan_details(&self, query: &Query, visit: &mut dyn FnMut(RunDetail) -> Result<()>) -> Result<()>;

    /// Like `scan` in no order, with sums in place of as many runs as there are sums for.
    fn scan_summed(
        &self,
        filter: &Filter,
        summable: Summable,
        visit: &mut dyn FnMut(Summand) -> Result<()>,
    ) -> Result<()>;

    /// Whether the last scan is known to have covered everyone's runs, and not only the viewer's.
    fn shows_everyone(&self) -> bool;
}

/// Which runs a report need not tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(index_only)]
pub enum Summable {
    /// Those of one association in one month.
    #[n(0)]
    ByMonth,
    #[n(1)]
    ByAssociation,
}

pub enum Summand<'a> {
    Run(&'a Run),
    /// With a moment in their month, unless months do not matter.
    Sums(&'a Arc<Association>, Option<Timestamp>, &'a Sums),
}

#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Query {
    #[n(0)]
    pub filter: Filter,
    /// Runs come in the order of submit time and job id, or its reverse.
    #[n(1)]
    pub newest_first: bool,
    #[n(2)]
    pub limit: Option<u64>,
}

impl From<Filter> for Query {
    fn from(filter: Filter) -> Self {
        Self { filter, ..Self::default() }
    }
}

/// An empty list lets everything through.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Filter {
    /// Names or uids.
    #[n(0)]
    pub users: Vec<Text>,
    #[n(1)]
    pub accounts: Vec<Text>,
    #[n(2)]
    pub partitions: Vec<Text>,
    #[n(3)]
    pub qos: Vec<Text>,
    #[n(4)]
    pub clusters: Vec<Text>,
    #[n(5)]
    pub states: Vec<State>,
    #[n(6)]
    pub jobs: BTreeSet<JobSelector>,
    /// Patterns with `*` and `?`.
    #[n(7)]
    pub names: Vec<Text>,
    /// Runs that were pending or running at some time in `since..until`.
    #[n(8)]
    pub since: Option<Timestamp>,
    #[n(9)]
    pub until: Option<Timestamp>,
    #[n(10)]
    pub owner: Option<Person>,
}

impl Filter {
    pub fn admits(&self, association: &Association) -> bool {
        let listed = |list: &[Text], value: &Option<Text>| {
            list.is_empty()
                || value
                    .as_ref()
                    .is_some_and(|value| list.iter().any(|item| item.eq_ignore_ascii_case(value)))
        };
        let is_user = |user: &Text| {
            association.user.as_ref() == Some(user)
                || association.uid.is_some_and(|uid| user.parse() == Ok(uid))
        };
        (self.users.is_empty() || self.users.iter().any(is_user))
            && self.owner.as_ref().is_none_or(|owner| owner.owns(association))
            && listed(&self.accounts, &association.account)
            && listed(&self.partitions, &association.partition)
            && listed(&self.qos, &association.qos)
            && listed(&self.clusters, &association.cluster)
    }

    pub fn restricts_associations(&self) -> bool {
        let lists = [&self.users, &self.accounts, &self.partitions, &self.qos, &self.clusters];
        self.owner.is_some() || lists.iter().any(|list| !list.is_empty())
    }

    /// The test for everything about a run but its association.
    pub fn run_test(&self) -> impl Fn(&Run) -> bool {
        let names: Vec<WildMatch> = self.names.iter().map(|name| WildMatch::new(name)).collect();
        move |run| {
            (self.states.is_empty() || run.state().is_some_and(|state| self.states.contains(&state)))
                && self.since.is_none_or(|since| run.active_until().is_some_and(|last| last >= since))
                && self.until.is_none_or(|until| run.first_seen().is_some_and(|first| first < until))
                && (self.jobs.is_empty() || self.selects(&run.id))
                && (names.is_empty()
                    || run.name().is_some_and(|name| names.iter().any(|pattern| pattern.matches(name))))
        }
    }

    fn selects(&self, id: &JobId) -> bool {
        let any_in =
            |first: JobSelector, last| self.jobs.range(first..=last).any(|selector| selector.selects(id));
        let (whole, own) = (|lead| JobSelector { lead, member: None }, JobSelector::from(id));
        let is_range = matches!(id.part, Some(Part::Range { .. }));
        [whole(own.lead), whole(id.raw.unwrap_or(own.lead)), own]
            .iter()
            .any(|selector| self.jobs.contains(selector))
            || (is_range && any_in(own, JobSelector { member: Some(u32::MAX), ..own }))
    }

    /// The sacct columns that this filter looks at and `run` lacks.
    pub fn columns_lacking_in(&self, run: &Run) -> Vec<&'static str> {
        let association = &run.association;
        let nobody = association.user.is_none() && association.uid.is_none();
        let lacks = [
            ("User", nobody && (self.owner.is_some() || !self.users.is_empty())),
            ("Account", association.account.is_none() && !self.accounts.is_empty()),
            ("Partition", association.partition.is_none() && !self.partitions.is_empty()),
            ("QOS", association.qos.is_none() && !self.qos.is_empty()),
            ("Cluster", association.cluster.is_none() && !self.clusters.is_empty()),
            ("State", run.state().is_none() && !self.states.is_empty()),
            ("JobName", run.name().is_none() && !self.names.is_empty()),
            ("Submit, Start or End", run.first_seen().is_none() && self.since.or(self.until).is_some()),
        ];
        lacks.iter().filter(|(_, lacks)| *lacks).map(|(column, _)| *column).collect()
    }
}

/// `400` is a job with all its tasks or components, `400_1` and `500+1` are one of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct JobSelector {
    #[n(0)]
    pub lead: u32,
    #[n(1)]
    pub member: Option<u32>,
}

impl JobSelector {
    pub fn selects(&self, id: &JobId) -> bool {
        match (self.member, &id.part) {
            (None, _) => id.lead() == self.lead || id.raw == Some(self.lead),
            (Some(index), Some(Part::Range { array, tasks })) => *array == self.lead && tasks.contains(index),
            (Some(_), _) => Self::from(id) == *self,
        }
    }
}

impl fmt::Display for JobSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.lead)?;
        self.member.map_or(Ok(()), |member| write!(f, "_{member}"))
    }
}

impl From<&JobId> for JobSelector {
    fn from(id: &JobId) -> Self {
        Self { lead: id.lead(), member: id.member() }
    }
}

impl FromStr for JobSelector {
    type Err = <JobId as FromStr>::Err;

    /// A step's id selects its job.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let job = text.rsplit_once('.').filter(|_| !text.ends_with(']')).map_or(text, |(job, _step)| job);
        Ok(Self::from(&job.trim().parse::<JobId>()?))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Person {
    #[n(0)]
    pub uid: u32,
    #[n(1)]
    pub name: Option<Text>,
}

impl Person {
    /// The uid and the name must both agree where both are known, since sites hand out either again.
    pub fn owns(&self, association: &Association) -> bool {
        let same_uid = association.uid.map(|uid| uid == self.uid);
        let same_name = association.user.as_ref().zip(self.name.as_ref()).map(|(a, b)| a == b);
        same_uid.or(same_name) == Some(true) && same_name != Some(false)
    }
}

/// Who is asking. The store applies this to every run that it hands out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Viewer {
    /// An admin, or anyone who can open the store's files.
    Admin,
    User {
        person: Person,
        coordinated_accounts: Vec<Text>,
    },
}

impl Viewer {
    pub fn may_see(&self, association: &Association) -> bool {
        match self {
            Self::Admin => true,
            Self::User { person, coordinated_accounts } => {
                person.owns(association)
                    || association.account.as_ref().is_some_and(|account| {
                        coordinated_accounts.iter().any(|own| own.eq_ignore_ascii_case(account))
                    })
            }
        }
    }
}
