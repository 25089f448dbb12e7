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
use sledger_features::{
    job::NoSuchJob, question::NothingToShow, selection::missing_columns::MissingColumns,
    utilization::NotEveryonesJobs,
};
use sledger_model::{
    grouping::TooManyGroups,
    inquiry::Inquiry,
    query::{Filter, JobSelector, Ledger, NotAnswering, NotRepresented, OutOfTime, Query},
    table::{human, human::printable},
};
use sledger_site::diagnostics::{WrongUsage, warn};

use super::{
    Portal,
    request_context::{Asked, Refusal, RequestContext},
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
/// With more, a page would take too much memory.
const MOST_GROUPS: u64 = 50_000;

const SECONDS_UNTIL_RETRY: u32 = 5;

pub enum Reply {
    Page(StatusCode, String),
    Elsewhere(String),
}

fn content(context: &RequestContext) -> Result<Content> {
    match context.asked.path.split_once('/').unwrap_or((&context.asked.path, "")) {
        ("", _) => mine::page(context),
        ("jobs", "") => jobs::page(context),
        ("jobs", id) => job::page(context, id).map(|mut content| {
            let others = |typed| {
                Link::to(
                    format!("Jobs with {typed} in their names"),
                    context.links(Params::default()).with("search", typed).with("period", "all").jobs(),
                )
            };
            content.related.extend(context.param("search").and_then(others));
            content
        }),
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

/// The id of a job leads to that job, and anything else to the jobs that have it in their names.
fn search(portal: &Portal, asked: &Asked) -> String {
    let typed = asked.params.get("q").unwrap_or_default();
    let search = Params::default().with("search", typed);
    let is_recorded = |id: &JobSelector| {
        let find = |context: &RequestContext| {
            let first = Query { limit: Some(1), ..Filter { jobs: [*id].into(), ..Filter::default() }.into() };
            let is_in = |inquiry: Inquiry| inquiry.runs(&first).map(|runs| !runs.is_empty());
            let in_queue = |queue: Box<dyn Ledger>| is_in(Inquiry::new(&*queue, context.inquiry.caveats));
            Ok(is_in(context.inquiry)? || context.own_queue()?.map_or(Ok(false), in_queue)?)
        };
        // The job's page will meet the same fault, and say so.
        RequestContext::answer(portal, asked, MOST_GROUPS, find).into_parts().0.unwrap_or(true)
    };
    match typed.trim_end_matches("_*").parse().ok().filter(is_recorded) {
        Some(id) => url(&portal.base, &format!("jobs/{id}"), &search),
        None => url(&portal.base, "jobs", &search.with("period", "all")),
    }
}

pub fn answer(portal: &Portal, asked: &Asked) -> Reply {
    if asked.path == "search" {
        return Reply::Elsewhere(search(portal, asked));
    }
    let (mut viewer, mut sees_everyone) = (asked.user.as_deref().unwrap_or_default().to_owned(), false);
    let mut zone = portal.zone.clone();
    let make = |context: &RequestContext| {
        viewer = context.person.name.as_ref().map_or(context.person.uid.to_string(), ToString::to_string);
        (sees_everyone, zone) = (context.inquiry.sees_everyone(), context.zone.clone());
        content(context).inspect(|_| context.note_unread_params())
    };
    let (made, caveats) = RequestContext::answer(portal, asked, MOST_GROUPS, make).into_parts();
    let has_failed = made.is_err();
    let (status, content) = made.map_or_else(in_place_of_page, |content| (StatusCode::OK, content));
    let top = asked.path.split('/').next().unwrap_or_default();
    let tab = |(text, paths): (&str, &[&str])| {
        let link = Link::to(
            text,
            Some(url(&portal.base, paths[0], &asked.params.clone().only(&crate::scope::OF_TIME))),
        )?;
        (sees_everyone || text != "Cluster").then_some((link, paths.contains(&top)))
    };
    let frame = Frame {
        base: &portal.base,
        tabs: TABS.into_iter().filter_map(tab).collect(),
        viewer: printable(&viewer).into_owned(),
        zone: zone.iana_name().unwrap_or("the host's zone"),
        caveats: caveats.iter().map(|caveat| caveat.sentence(&zone)).collect(),
        has_failed,
        content,
    };
    match frame.render() {
        Ok(html) => Reply::Page(status, html),
        Err(_) => Reply::Page(StatusCode::INTERNAL_SERVER_ERROR, String::new()),
    }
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
    let (is_down, may_pass) =
        (error.is::<NotAnswering>(), status.is_server_error() && !error.is::<OutOfTime>());
    let title = match error.downcast_ref::<Refusal>() {
        Some(refusal) => refusal.title,
        None if is_down => "The ledger is not answering",
        None => "That cannot be shown",
    };
    let content = Content {
        subtitle: if may_pass { "This page keeps trying, and shows itself as soon as it can." } else { "" }
            .into(),
        verdict: Some((reason, if may_pass { "bad" } else { "plain" })),
        refresh: may_pass.then_some(SECONDS_UNTIL_RETRY),
        ..Content::titled(title)
    };
    (status, content)
}

/// A page may say that there is nothing yet. A program must not take that for the data.
pub fn describe_to_program(error: &anyhow::Error) -> (StatusCode, String) {
    let (status, reason) = describe(error);
    (if status.is_success() { StatusCode::NOT_FOUND } else { status }, reason)
}

fn describe(error: &anyhow::Error) -> (StatusCode, String) {
    let status = match error.downcast_ref::<Refusal>() {
        Some(refusal) => refusal.status,
        None if error.is::<NotEveryonesJobs>() || error.is::<NotRepresented>() => StatusCode::FORBIDDEN,
        None if error.is::<NoSuchJob>()
            || error.is::<NothingToShow>()
            || error.is::<sledger_features::statement::NoSuchAccount>() =>
        {
            StatusCode::NOT_FOUND
        }
        None if error.is::<WrongUsage>() || error.is::<MissingColumns>() => StatusCode::BAD_REQUEST,
        None if error.is::<TooManyGroups>() => {
            return (StatusCode::BAD_REQUEST, "That has too many rows. Ask for a shorter period.".into());
        }
        None => {
            warn(format_args!("{error:#}"));
            StatusCode::SERVICE_UNAVAILABLE
        }
    };
    (status, human::sentence(&format!("{error:#}")))
}
