//! Which runs a report asks for, who is asking, and the trait through which every source answers.

use std::{collections::BTreeSet, fmt, str::FromStr, sync::Arc};

use anyhow::{Context, Result, ensure};
use minicbor::{Decode, Encode};
use sledger_record::{Association, JobId, Part, State, Text, Timestamp};

use super::{
    accounts::{ALWAYS, Subtree, Tree, budget::Budgets, meets, time_of},
    books::{
        request::{Booked, BooksQuery},
        tariff::Tariff,
    },
    condition::{Comparison, Condition},
    fact::{Fact, FactQuery},
    fields,
    grouping::{Grouped, Groupings},
    hosts,
    run::{Run, RunDetail},
    user_name,
    waits::{WaitQuery, WaitRange},
};
use crate::{answer::Answer, table::Kind};

/// A store, a dump or a server. Features read it through an [`Inquiry`](crate::inquiry::Inquiry).
pub trait Ledger {
    fn scan(&self, query: &Query, visit: &mut dyn FnMut(&Run) -> Result<()>) -> Result<Answer<()>>;

    /// Like `scan`, with each run's steps and nodes.
    fn scan_details(
        &self,
        query: &Query,
        visit: &mut dyn FnMut(RunDetail) -> Result<()>,
    ) -> Result<Answer<()>>;

    /// Far quicker than a scan, since it reads only columns and hands out only groups.
    fn group(&self, filter: &Filter, groupings: &Groupings) -> Result<Answer<Grouped>>;

    /// By kind, cluster, subject and beginning. Only admins get any but the limits of partitions and QOS.
    fn facts(&self, query: &FactQuery) -> Result<Vec<Fact>>;

    /// What its groups are priced by: the sledger.toml of the host that answers, as it is now.
    fn tariff(&self) -> Result<Arc<Tariff>>;

    /// As much of the account tree as the viewer may know.
    fn tree(&self) -> Result<Arc<Tree>>;

    /// Those of the viewer's accounts, as of now. They count everyone's runs, and so take no filter.
    fn budgets(&self) -> Result<Answer<Budgets>>;

    /// From now. It rests on everyone's recent runs, and is `None` where those are too few to hide any one.
    fn likely_wait(&self, query: &WaitQuery) -> Result<Answer<Option<WaitRange>>>;

    /// Closed statements, and what entries and adjustments add to the open ones.
    fn books(&self, query: &BooksQuery) -> Result<Answer<Booked>>;

    /// Whether the viewer may see every run. A server has said so only once it has answered something.
    fn sees_everyone(&self) -> bool;

    /// When the source had last seen Slurm's queue, by the last answer.
    fn queue_seen(&self) -> Option<Timestamp>;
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
    /// In place of that order. It needs a limit of at most [`Order::LONGEST`].
    #[n(3)]
    pub order: Option<Order>,
    /// Lets the answer leave out the runs that are too old for advice to rest on.
    #[n(4)]
    #[cbor(default)]
    pub for_advice: bool,
    /// And the recurring jobs with fewer runs than these, if all of those completed within their memory.
    #[n(5)]
    #[cbor(default)]
    pub least_runs: u32,
}

/// Runs with equal values come oldest first, and those with an unknown one last.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Order {
    /// A run's field that is no text, or [`Self::COST`].
    #[n(0)]
    pub field: Text,
    #[n(1)]
    pub descending: bool,
}

impl Order {
    pub const LONGEST: u64 = 100_001;
    pub const COST: &str = "cost";

    /// `None` unless a ledger can sort so.
    pub fn of(field: &str, descending: bool, limit: u64) -> Option<Self> {
        let is_figure = field == Self::COST
            || fields::RUN.iter().any(|known| known.heading.name == field && known.read.kind() != Kind::Text);
        (is_figure && limit <= Self::LONGEST).then(|| Self { field: field.into(), descending })
    }
}

impl From<Filter> for Query {
    fn from(filter: Filter) -> Self {
        Self { filter, ..Self::default() }
    }
}

/// An empty list lets everything through.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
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
    /// Patterns with `*` and `?`, for the name or the rule.
    #[n(7)]
    pub names: Vec<Text>,
    /// Runs that were pending or running at some time in `since..until`.
    #[n(8)]
    pub since: Option<Timestamp>,
    #[n(9)]
    pub until: Option<Timestamp>,
    #[n(10)]
    pub owner: Option<Person>,
    /// Whether `states` are those at some time in `since..until`, as for sacct, and not the last known.
    #[n(11)]
    #[cbor(default)]
    pub states_in_window: bool,
    /// Lists of hosts. Runs that held any of them.
    #[n(12)]
    #[cbor(default)]
    pub nodes: Vec<Text>,
    /// Runs that were running then.
    #[n(13)]
    pub at: Option<Timestamp>,
    /// All must hold.
    #[n(14)]
    #[cbor(default)]
    pub conditions: Vec<Condition>,
    /// Runs that were charged to it. Totals count only the hours for which their accounts were in it.
    #[n(15)]
    #[cbor(default)]
    pub under: Subtree,
    /// A part of the name or the rule in any letter case, which may have `*` and `?`. Or a job's id.
    #[n(16)]
    pub search: Option<Text>,
}

impl Filter {
    pub fn window(&self) -> (Timestamp, Timestamp) {
        (self.since.unwrap_or(Timestamp(i64::MIN)), self.until.unwrap_or(Timestamp(i64::MAX)))
    }

    pub fn and(mut self, condition: Condition) -> Self {
        self.conditions.push(condition);
        self
    }

    /// Only the runs that were over by then.
    pub fn ended_before(self, time: Timestamp) -> Self {
        self.and(Condition::compare(fields::inner::ACTIVE_UNTIL, Comparison::Less, time.0 as f64))
    }

    pub fn admits(&self, association: &Association) -> bool {
        let listed = |list: &[Text], value: &Option<Text>| lets_through(list, value.as_deref());
        let is_user = |user: &Text| {
            association.user.as_ref().is_some_and(|own| user_name::is_same(own, user))
                || association.uid.is_some_and(|uid| user.parse() == Ok(uid))
        };
        (self.users.is_empty() || self.users.iter().any(is_user))
            && self.owner.as_ref().is_none_or(|owner| owner.owns(association))
            && listed(&self.accounts, &association.account)
            && (self.under.is_empty() || !self.under.spans_of(association).is_empty())
            && listed(&self.partitions, &association.partition)
            && listed(&self.qos, &association.qos)
            && listed(&self.clusters, &association.cluster)
    }

    pub fn restricts_associations(&self) -> bool {
        let lists = [&self.users, &self.accounts, &self.partitions, &self.qos, &self.clusters];
        self.owner.is_some() || !self.under.is_empty() || lists.iter().any(|list| !list.is_empty())
    }

    /// Goes by the association and the id. The rest of the filter is applied to columns.
    pub fn admits_run(&self, run: &Run) -> bool {
        self.admits(&run.association) && (self.jobs.is_empty() || self.selects(&run.id))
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
            (
                "Account",
                association.account.is_none() && !(self.accounts.is_empty() && self.under.is_empty()),
            ),
            ("Partition", association.partition.is_none() && !self.partitions.is_empty()),
            ("QOS", association.qos.is_none() && !self.qos.is_empty()),
            ("Cluster", association.cluster.is_none() && !self.clusters.is_empty()),
            ("State", run.state().is_none() && !self.states.is_empty()),
            ("JobName", run.name().is_none() && (!self.names.is_empty() || self.search.is_some())),
            ("NodeList", run.outcome.node_list.is_none() && !run.never_started() && !self.nodes.is_empty()),
            ("Start or End", run.span().is_none() && !run.never_started() && self.at.is_some()),
            ("Submit, Start or End", run.first_seen().is_none() && self.since.or(self.until).is_some()),
        ];
        lacks.iter().filter(|(_, lacks)| *lacks).map(|(column, _)| *column).collect()
    }
}

/// Whether one of a filter's lists takes this name. Until it starts, a job may name several partitions or QOS
/// with commas between them, and is then in each.
pub fn lets_through(list: &[Text], name: Option<&str>) -> bool {
    let is_listed = |name: &str| list.iter().any(|item| item.eq_ignore_ascii_case(name));
    list.is_empty() || name.is_some_and(|name| name.split(',').any(is_listed))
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

    /// More than Slurm lets an array have by default, many times over.
    const MOST_IN_A_LIST: u64 = 1_000_000;

    /// Reads `7,10_[1-3,7],12+0`.
    pub fn parse_list(list: &str) -> Result<Vec<Self>> {
        let mut selectors = Vec::new();
        for text in hosts::pieces(list) {
            match job_id_in(text)? {
                JobId { part: Some(Part::Range { array, tasks }), .. } => {
                    let count =
                        tasks.count().with_context(|| format!("{text:?} has no valid list of tasks"))?;
                    ensure!(
                        selectors.len() as u64 + count <= Self::MOST_IN_A_LIST,
                        "a list may name {} jobs at most",
                        Self::MOST_IN_A_LIST
                    );
                    selectors.extend(tasks.indices().map(|index| Self { lead: array, member: Some(index) }));
                }
                id => selectors.push(Self::from(&id)),
            }
        }
        ensure!(!selectors.is_empty(), "it names no job");
        Ok(selectors)
    }
}

/// A step's id stands for its job.
fn job_id_in(text: &str) -> Result<JobId, <JobId as FromStr>::Err> {
    text.rsplit_once('.').filter(|_| !text.ends_with(']')).map_or(text, |(job, _step)| job).trim().parse()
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

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self::from(&job_id_in(text)?))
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
    /// Of a name that no user of this host has.
    pub const NO_UID: u32 = u32::MAX;

    /// The uid and the name must both agree where both are known, since sites hand out either again.
    /// That is enough to choose runs by, but not to show them: [`Viewer::owns`] asks for more.
    pub fn owns(&self, association: &Association) -> bool {
        let same_uid = association.uid.map(|uid| uid == self.uid);
        let same_name =
            association.user.as_ref().zip(self.name.as_ref()).map(|(a, b)| user_name::is_same(a, b));
        same_uid.or(same_name) == Some(true) && same_name != Some(false)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the answer takes longer than the limit; ask for fewer jobs, or read it faster")]
pub struct OutOfTime;

/// A server cannot be reached, or has stopped answering.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotAnswering(pub String);

/// A server will not answer on a user's behalf.
#[derive(Debug, thiserror::Error)]
#[error("the server does not answer for this user: {0}")]
pub struct NotRepresented(pub String);

/// Who is asking. The store applies this to every run that it hands out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Viewer {
    /// An admin, or anyone who can open the store's files.
    Admin,
    User {
        person: Person,
        /// They see the runs that were charged to it.
        coordinated: Subtree,
        /// The store finds this out when it is viewed.
        sole_holder: SoleHolder,
    },
}

/// Whether nobody else is known to have had a person's name, or their uid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SoleHolder {
    pub of_name: bool,
    pub of_uid: bool,
}

impl Viewer {
    /// Who sees only their own runs.
    pub fn owner(person: Person) -> Self {
        Self::user(person, Subtree::default())
    }

    pub fn user(person: Person, coordinated: Subtree) -> Self {
        Self::User { person, coordinated, sole_holder: SoleHolder::default() }
    }

    /// A run with only a name, or only a uid, could be that of an earlier holder. So could any, if the viewer has no name.
    pub fn owns(&self, association: &Association) -> bool {
        let Self::User { person, sole_holder, .. } = self else { return false };
        person.owns(association)
            && match (association.uid, &association.user) {
                (Some(_), Some(_)) => person.name.is_some(),
                (Some(_), None) => sole_holder.of_uid,
                (None, _) => sole_holder.of_name,
            }
    }

    /// A submit line can hold secrets, so seeing the job is not enough.
    pub fn may_see_submit_line(&self, association: &Association) -> bool {
        *self == Self::Admin || self.owns(association)
    }

    pub fn may_see(&self, run: &Run) -> bool {
        match self {
            Self::Admin => true,
            Self::User { coordinated, .. } => {
                self.owns(&run.association) || meets(coordinated.spans_of(&run.association), time_of(run))
            }
        }
    }

    /// Of an association's runs.
    pub fn sight(&self, association: &Association) -> Sight {
        let Self::User { coordinated, .. } = self else { return Sight::All };
        match coordinated.spans_of(association) {
            spans if self.owns(association) || spans == [ALWAYS] => Sight::All,
            [] => Sight::None,
            _ => Sight::Some,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sight {
    None,
    /// The account has moved into or out of what the viewer coordinates.
    Some,
    All,
}
