//! Which page a path leads to, the frame around it, and what is shown when it cannot be made.

mod accounts;
mod cluster;
mod figures;
mod job;
mod jobs;
mod mine;
mod statement;
mod tasks;
mod workflow;
mod workflows;

use anyhow::Result;
use askama::Template;
use hyper::StatusCode;
use sledger_draw::html::{
    Link,
    links::{Params, url},
};
use sledger_features::utilization::NotEveryonesJobs;
use sledger_model::{
    grouping::TooManyGroups,
    query::{JobSelector, NotRepresented},
    table::human::printable,
};
use sledger_site::diagnostics::{collect_warnings, warn};
use sledger_store::OutOfTime;

use super::{
    Portal,
    request_context::{Asked, FILTERS, Refusal, RequestContext},
    scope::WrongForm,
};
use crate::frame::{Content, Frame};

/// Each with the first part of the paths that belong to it.
const TABS: [(&str, &[&str]); 5] = [
    ("Mine", &[""]),
    ("Jobs", &["jobs"]),
    ("Workflows", &["workflows"]),
    ("Accounts", &["accounts", "statement"]),
    ("Cluster", &["cluster"]),
];
const OTHER_PARAMS: [&str; 10] =
    ["from", "log", "month", "nodes_from", "page", "period", "rule", "run", "show", "sort"];
const SECONDS_UNTIL_RETRY: u32 = 5;

pub enum Answer {
    Page(StatusCode, String),
    Elsewhere(String),
}

fn content(context: &RequestContext) -> Result<Content> {
    match context.asked.path.split_once('/').unwrap_or((&context.asked.path, "")) {
        ("", _) => mine::page(context),
        ("jobs", "") => jobs::page(context),
        ("jobs", id) => job::page(context, id),
        ("workflows", "") if context.param("run").or(context.param("log")).is_some() => {
            workflow::page(context)
        }
        ("workflows", "") => workflows::page(context),
        ("accounts", "") => accounts::page(context),
        ("statement", "") => statement::page(context),
        ("cluster", "") => cluster::page(context),
        _ => Err(Refusal::not_found("No such page", "There is no page at this address.").into()),
    }
}

/// An id leads to its job, and anything else to the jobs that have it in their names.
fn search(base: &str, typed: &str) -> String {
    let name =
        if typed.is_empty() || typed.contains(['*', '?']) { typed.into() } else { format!("*{typed}*") };
    match typed.trim_end_matches("_*").parse::<JobSelector>() {
        Ok(id) => url(base, &format!("jobs/{id}"), &Params::default()),
        Err(_) => url(base, "jobs", &Params::default().with("name", name).with("period", "all")),
    }
}

pub fn answer(portal: &Portal, asked: &Asked) -> Answer {
    if asked.path == "search" {
        return Answer::Elsewhere(search(&portal.base, asked.params.get("q").unwrap_or_default()));
    }
    let (mut viewer, mut sees_everyone) = (asked.user.as_deref().unwrap_or_default().to_owned(), false);
    let (made, warnings) = collect_warnings(|| {
        let context = RequestContext::begin(portal, asked)?;
        viewer = context.person.name.as_ref().map_or(context.person.uid.to_string(), ToString::to_string);
        sees_everyone = context.sees_everyone;
        for (name, _) in
            asked.params.iter().filter(|(name, _)| !FILTERS.contains(name) && !OTHER_PARAMS.contains(name))
        {
            warn(format_args!("{name:?} in the address is no filter, and was left out"));
        }
        content(&context)
    });
    let has_failed = made.is_err();
    let (status, content) = made.map_or_else(in_place_of_page, |content| (StatusCode::OK, content));
    let top = asked.path.split('/').next().unwrap_or_default();
    let tab = |(text, paths): (&str, &[&str])| {
        let link = Link::to(text, Some(url(&portal.base, paths[0], &Params::default())))?;
        (sees_everyone || text != "Cluster").then_some((link, paths.contains(&top)))
    };
    let frame = Frame {
        base: &portal.base,
        tabs: TABS.into_iter().filter_map(tab).collect(),
        viewer: printable(&viewer).into_owned(),
        zone: portal.zone.iana_name().unwrap_or("the host's zone"),
        warnings: warnings.iter().map(|warning| sentence(warning)).collect(),
        has_failed,
        content,
    };
    match frame.render() {
        Ok(html) => Answer::Page(status, html),
        Err(_) => Answer::Page(StatusCode::INTERNAL_SERVER_ERROR, String::new()),
    }
}

fn sentence(words: &str) -> String {
    let lines = Vec::from_iter(words.trim_end_matches('.').lines().map(printable)).join("\n");
    let mut letters = lines.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

fn in_place_of_page(error: anyhow::Error) -> (StatusCode, Content) {
    let error = match error.downcast::<WrongForm>() {
        Ok(WrongForm(form)) => {
            return (
                StatusCode::BAD_REQUEST,
                Content { form: Some(form), ..Content::titled("Check the filters") },
            );
        }
        Err(error) => error,
    };
    let (status, reason) = describe(&error);
    let is_down = status == StatusCode::SERVICE_UNAVAILABLE && !error.is::<OutOfTime>();
    let title = match error.downcast_ref::<Refusal>() {
        Some(refusal) => refusal.title,
        None if is_down => "The ledger is not answering",
        None => "That cannot be shown",
    };
    let content = Content {
        subtitle: if is_down { "This page keeps trying, and shows itself as soon as it can." } else { "" }
            .into(),
        verdict: Some((reason, if is_down { "bad" } else { "plain" })),
        refresh: is_down.then_some(SECONDS_UNTIL_RETRY),
        ..Content::titled(title)
    };
    (status, content)
}

pub fn describe(error: &anyhow::Error) -> (StatusCode, String) {
    let status = match error.downcast_ref::<Refusal>() {
        Some(refusal) => refusal.status,
        None if error.is::<NotEveryonesJobs>() || error.is::<NotRepresented>() => StatusCode::FORBIDDEN,
        None if error.is::<TooManyGroups>() => {
            return (StatusCode::BAD_REQUEST, "That has too many rows. Ask for a shorter period.".into());
        }
        None => {
            warn(format_args!("{error:#}"));
            StatusCode::SERVICE_UNAVAILABLE
        }
    };
    (status, sentence(&format!("{error:#}")))
}
