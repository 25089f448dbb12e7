//! One request: who is asking, and their ledger.

use std::time::Instant;

use anyhow::Result;
use hyper::StatusCode;
use jiff::tz::TimeZone;
use sledger_draw::html::links::{Links, Params};
use sledger_features::{accounts::with_tree, jobs::browse, usage::Usage};
use sledger_model::{
    grouping::{Group, Grouping, Groupings, Hours},
    key::Key,
    query::{Filter, Ledger, Person, Query},
    run::Run,
};
use sledger_record::Text;
use sledger_site::{diagnostics::warn, names};

use super::Portal;

/// The filters, by their long options.
pub const FILTERS: [&str; 15] = [
    "name",
    "user",
    "state",
    "account",
    "under",
    "partition",
    "qos",
    "cluster",
    "nodelist",
    "jobs",
    "since",
    "until",
    "at",
    "where",
    "me",
];
/// With more, a page would take too much memory.
const MOST_GROUPS: u64 = 50_000;

pub struct Asked {
    /// After the base, with no slash at either end.
    pub path: String,
    pub params: Params,
    /// Whom a site's proxy has named.
    pub user: Option<Text>,
    pub deadline: Instant,
}

/// An answer other than the one asked for, which trying again would not change.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Refusal {
    pub status: StatusCode,
    pub title: &'static str,
    pub reason: String,
}

impl Refusal {
    pub fn wrong(reason: impl Into<String>) -> Self {
        Self { status: StatusCode::BAD_REQUEST, title: "That cannot be shown", reason: reason.into() }
    }

    pub fn not_found(title: &'static str, reason: impl Into<String>) -> Self {
        Self { status: StatusCode::NOT_FOUND, title, reason: reason.into() }
    }

    pub fn forbidden(reason: impl Into<String>) -> Self {
        Self { status: StatusCode::FORBIDDEN, title: "That is not yours to see", reason: reason.into() }
    }

    pub fn no_jobs_yet(reason: impl Into<String>) -> Self {
        Self { status: StatusCode::OK, title: "No jobs yet", reason: reason.into() }
    }

    /// The same for a job that is hidden as for one that never was.
    pub fn no_such_job(id: impl std::fmt::Display) -> Self {
        let reason = format!(
            "No job {id} is recorded that you may see. One that was just submitted shows within a minute."
        );
        Self::not_found("No such job", reason)
    }
}

pub struct RequestContext<'a> {
    pub portal: &'a Portal,
    pub asked: &'a Asked,
    pub zone: &'a TimeZone,
    pub person: Person,
    pub ledger: Box<dyn Ledger>,
    pub sees_everyone: bool,
    /// The last submitted that they may see.
    pub newest: Option<Run>,
}

impl<'a> RequestContext<'a> {
    pub fn begin(portal: &'a Portal, asked: &'a Asked) -> Result<Self> {
        let named = |name: &Text| {
            names::called(name)
                .ok_or_else(|| Refusal::forbidden(format!("This host knows no user {name:?}.")))
        };
        let person = asked.user.as_ref().map_or_else(|| Ok(names::me()), named)?;
        let ledger = portal.source.open(asked.user.clone(), asked.deadline)?;
        let newest =
            browse::all(&*ledger, &Query { newest_first: true, limit: Some(1), ..Query::default() })?.pop();
        Ok(Self {
            portal,
            asked,
            zone: &portal.zone,
            person,
            sees_everyone: ledger.shows_everyone(),
            ledger,
            newest,
        })
    }

    pub fn param(&self, name: &str) -> Option<&'a str> {
        self.asked.params.get(name)
    }

    /// Files, squeue and sacct are the portal's own user's, and no use to those whom a proxy names.
    pub fn is_by_owner(&self) -> bool {
        self.asked.user.is_none()
    }

    pub fn own_queue(&self) -> Result<Option<Box<dyn Ledger>>> {
        if self.is_by_owner() { self.portal.source.own_queue() } else { Ok(None) }
    }

    pub fn links(&self, scope: Params) -> Links {
        Links::new(&self.portal.base, scope, &self.portal.words)
    }

    /// Without asking the ledger, so that any error is the filter's own.
    pub fn read_filter(&self, params: &Params, zone: &TimeZone) -> Result<Filter> {
        let filter = self.portal.source.filter(&params.clone().only(&FILTERS).without(&["me"]).words(), zone);
        let filter = filter.map_err(|error| Refusal::wrong(format!("{error:#}")))?;
        Ok(Filter { owner: params.get("me").map(|_| self.person.clone()), ..filter })
    }

    pub fn filter(&self, params: &Params, zone: &TimeZone) -> Result<Filter> {
        with_tree(self.read_filter(params, zone)?, Some(&*self.ledger))
    }

    /// Cost takes longer, and says nothing without rates.
    pub fn priced_hours(&self) -> Hours {
        match self.ledger.tariff().inspect_err(|error| warn(format_args!("{error:#}"))) {
            Ok(tariff) if tariff.has_rates() => Hours::Books,
            _ => Hours::Usage,
        }
    }

    /// Several groupings from one pass over the runs.
    pub fn groups<const N: usize>(&self, filter: &Filter, each: [Grouping; N]) -> Result<[Vec<Group>; N]> {
        let groupings =
            Groupings { most_groups: Some(MOST_GROUPS), ..Groupings::new(each.into(), self.zone) };
        let mut grouped = self.ledger.group(filter, &groupings)?;
        Usage { rows: Vec::new(), total: Default::default(), gaps: grouped.gaps }.warn_of_gaps(&[]);
        Ok(std::array::from_fn(|place| grouped.groups.get_mut(place).map(std::mem::take).unwrap_or_default()))
    }
}

pub fn by(keys: &[Key], hours: Hours) -> Grouping {
    Grouping { splits: keys.iter().map(|key| key.split()).collect(), hours, ..Grouping::default() }
}
