//! One request: who is asking, and their ledger.

use std::{cell::RefCell, collections::BTreeSet, sync::Arc, time::Instant};

use anyhow::Result;
use clap::Parser;
use hyper::StatusCode;
use jiff::tz::TimeZone;
use sledger_draw::html::links::{Export, Links, Params};
use sledger_features::{
    books::tariff_or_none,
    question::Question,
    selection::{Selection, options::FilterArgs},
};
use sledger_model::{
    answer::{Answer, Caveat},
    inquiry::Inquiry,
    query::{Filter, Ledger, Person, Query},
    run::Run,
};
use sledger_record::Text;
use sledger_site::names;

use super::Portal;

/// The filters, by their long options.
pub const FILTERS: [&str; 16] = [
    "search",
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
pub struct Asked {
    /// After the base, with no slash at either end.
    pub path: String,
    pub params: Params,
    /// Whom a site's proxy has named.
    pub user: Option<Text>,
    /// Whether they have shown a token of the API, which reads no files.
    pub has_token: bool,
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

    pub fn unauthorized(reason: impl Into<String>) -> Self {
        Self { status: StatusCode::UNAUTHORIZED, ..Self::forbidden(reason) }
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
            "No job {id} is recorded that you may see. One that was just submitted may take a minute to show, and an older one may never have been imported."
        );
        Self::not_found("No such job", reason)
    }
}

pub struct RequestContext<'a> {
    pub portal: &'a Portal,
    pub asked: &'a Asked,
    pub zone: &'a TimeZone,
    pub person: Person,
    pub inquiry: Inquiry<'a>,
    /// The last submitted that they may see.
    pub newest: Option<Run>,
    /// The options that give a command this source and zone.
    words: Vec<String>,
    read_params: RefCell<BTreeSet<String>>,
}

/// A command's question, with the runs that it is about, and the command and the file that give its answer.
pub struct Posed<'a, Q> {
    pub question: Q,
    pub selection: Selection<'a>,
    pub export: Option<Export>,
}

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
pub struct Words<Q: clap::Args> {
    #[command(flatten)]
    question: Q,
    #[command(flatten)]
    filter: FilterArgs,
}

#[derive(clap::Args)]
struct OnlyFilters {}

/// Reads parameters as the command line reads options.
pub fn parse<Q: clap::Args>(params: &Params) -> Result<(Q, FilterArgs), Refusal> {
    parse_words(&params.words())
}

pub fn parse_words<Q: clap::Args>(words: &[String]) -> Result<(Q, FilterArgs), Refusal> {
    let Words { question, filter } = Words::try_parse_from(words).map_err(|error| {
        let whole = error.to_string();
        let own = whole.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        Refusal::wrong(std::error::Error::source(&error).map_or(own.into(), ToString::to_string))
    })?;
    Ok((question, filter))
}

impl<'a> RequestContext<'a> {
    /// With more groups than `most_groups`, an answer would take too much memory.
    pub fn answer<T>(
        portal: &Portal,
        asked: &Asked,
        most_groups: u64,
        work: impl FnOnce(&RequestContext) -> Result<T>,
    ) -> Answer<Result<T>> {
        Answer::of(|caveats| {
            let named = |name: &Text| {
                names::called(name)
                    .ok_or_else(|| Refusal::forbidden(format!("This host knows no user {name:?}.")))
            };
            let person = asked.user.as_ref().map_or_else(|| Ok(names::me()), named)?;
            let ledger = portal.source.open(asked.user.clone(), asked.deadline)?;
            let inquiry = Inquiry::new(&*ledger, caveats).of_at_most(most_groups);
            let newest = Query { newest_first: true, limit: Some(1), ..Query::default() };
            let newest = inquiry.aside(|inquiry| inquiry.runs(&newest))?.pop();
            let tariff = portal.prefers_sites_zone.then(|| inquiry.tariff().ok()).flatten();
            let of_site = tariff
                .and_then(|it| it.zone_name.clone().zip(it.zone()))
                .filter(|(_, zone)| zone.iana_name() != portal.zone.iana_name());
            let naming = of_site.iter().flat_map(|(name, _)| ["--tz".to_owned(), name.to_string()]);
            let words = portal.words.iter().cloned().chain(naming).collect();
            let zone = of_site.as_ref().map_or(&portal.zone, |(_, zone)| zone);
            work(&RequestContext {
                portal,
                asked,
                zone,
                person,
                inquiry,
                newest,
                words,
                read_params: RefCell::default(),
            })
        })
    }

    pub fn param(&self, name: &str) -> Option<&'a str> {
        self.read_params.borrow_mut().insert(name.into());
        self.asked.params.get(name)
    }

    pub fn params(&self, names: &[&str]) -> Params {
        self.read_params.borrow_mut().extend(names.iter().map(|name| (*name).to_owned()));
        self.asked.params.clone().only(names)
    }

    /// Says which parameters nothing has asked for.
    pub fn note_unread_params(&self) {
        for (name, _) in
            self.asked.params.iter().filter(|(name, _)| !self.read_params.borrow().contains(*name))
        {
            self.inquiry.caveats.add(Caveat::Remark(format!(
                "{name:?} in the address means nothing to this page, and was left out"
            )));
        }
    }

    /// Files, squeue and sacct are the portal's own user's, and no use to those whom a proxy names.
    pub fn is_by_owner(&self) -> bool {
        self.asked.user.is_none()
    }

    pub fn own_queue(&self) -> Result<Option<Box<dyn Ledger>>> {
        if self.is_by_owner() { self.portal.source.own_queue() } else { Ok(None) }
    }

    pub fn links(&self, scope: Params) -> Links {
        Links::new(&self.portal.base, scope, &self.words)
    }

    /// This page, with one parameter changed.
    pub fn here_with(&self, name: &str, value: impl ToString) -> Option<String> {
        self.links(self.asked.params.clone().with(name, value)).page(&self.asked.path)
    }

    pub fn filter_of(&self, options: &FilterArgs, zone: &TimeZone) -> Result<Filter> {
        let filter = options.filter(zone).map_err(|error| Refusal::wrong(format!("{error:#}")))?;
        Ok(Filter { owner: filter.owner.as_ref().map(|_| self.person.clone()), ..filter })
    }

    /// Without asking the ledger, so that any error is the filter's own.
    pub fn read_filter(&self, params: &Params) -> Result<Filter> {
        self.filter_of(&parse::<OnlyFilters>(&params.clone().only(&FILTERS))?.1, self.zone)
    }

    pub fn select(&self, params: &Params) -> Result<Selection<'a>> {
        Selection::new(self.inquiry, self.read_filter(params)?, self.zone.clone())
    }

    /// `options` are the command's own, as in a URL, and `links` say which jobs it is about.
    pub fn pose<Q: Question>(&self, links: &Links, options: &str) -> Result<Posed<'a, Q>> {
        let (question, selection) = self.pose_words(&links.with_options(options).words(), None)?;
        Ok(Posed { question, selection, export: links.export(Q::COMMAND, options) })
    }

    pub fn pose_words<Q: Question>(
        &self,
        words: &[String],
        zone: Option<TimeZone>,
    ) -> Result<(Q, Selection<'a>)> {
        let (question, filter) = parse_words::<Q>(words)?;
        let is_named = zone.is_some() || self.words.iter().any(|word| word == "--tz");
        let own = if is_named { zone } else { Q::zone(|| self.inquiry.tariff().or(Ok(Arc::default())))? };
        let zone = own.unwrap_or(self.zone.clone());
        let filter = self.filter_of(&filter, &zone)?;
        question.check(&filter)?;
        Ok((question, Selection::new(self.inquiry, filter, zone)?))
    }

    /// Cost takes longer, and says nothing without rates.
    pub fn has_rates(&self) -> bool {
        tariff_or_none(self.inquiry).has_rates()
    }
}
