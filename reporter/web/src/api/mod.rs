//! `/api/v1/COMMAND`: a page of the rows that the command prints with `--format json`, and their caveats.

mod description;
mod page;
mod parameters;

use anyhow::Result;
use hyper::StatusCode;
use jiff::tz::TimeZone;
use serde_json::{Value, json};
use sledger_model::answer::Caveat;

use self::{page::Page, parameters::Parameters};
use crate::{
    Portal, pages,
    reports::{REPORTS, Report},
    request_context::{Asked, RequestContext},
};

/// Every path below this is the API's, and gets JSON.
pub const TOP: &str = "api";
const V1: &str = "api/v1/";
const DESCRIPTION: &str = "openapi.json";

/// The most that the server makes.
const MOST_GROUPS: u64 = 200_000;

/// `query` is the URL's as it was sent, since `asked` has lost what stood twice or was empty.
pub fn answer(portal: &Portal, asked: &Asked, query: &[(String, String)]) -> (StatusCode, Vec<u8>) {
    let name = asked.path.strip_prefix(V1).unwrap_or_default();
    if name == DESCRIPTION {
        return (StatusCode::OK, format!("{:#}\n", description::of(&portal.base)).into());
    }
    let Some(report) = Report::called(name) else {
        let names = REPORTS.map(|report| report.name).join(", ");
        let reason = format!("There is no such route. Below /{V1} are {names} and {DESCRIPTION}.");
        return (StatusCode::NOT_FOUND, failure(&reason));
    };
    let parameters = match Parameters::read(report, query, &portal.zone) {
        Ok(parameters) => parameters,
        Err(wrong) => {
            let body = json!({"error": wrong.to_string(), "parameter": wrong.name, "caveats": []});
            return (StatusCode::BAD_REQUEST, format!("{body}\n").into());
        }
    };

    let (mut page, mut zone) = (Page::new(parameters.offset, parameters.page_size), portal.zone.clone());
    let write = |context: &RequestContext| -> Result<()> {
        zone = parameters.zone.clone().unwrap_or(context.zone.clone());
        (report.write)(context, &parameters.call(context)?, &mut page)
    };
    let (written, caveats) = RequestContext::answer(portal, asked, MOST_GROUPS, write).into_parts();
    if let Err(error) = written {
        let (status, reason) = pages::describe_to_program(&error);
        return (
            status,
            format!("{}\n", json!({"error": reason, "caveats": listed(&caveats, &zone)})).into(),
        );
    }
    let next = page.next_offset().map(|offset| {
        let mut next = form_urlencoded::Serializer::new(String::new());
        next.extend_pairs(query.iter().filter(|(name, _)| name != parameters::OFFSET));
        next.append_pair(parameters::OFFSET, &offset.to_string());
        format!("{}/{}?{}", portal.base, asked.path, next.finish())
    });
    let rest = format!("],\n\"caveats\":{},\n\"next\":{}}}\n", listed(&caveats, &zone), json!(next));
    (StatusCode::OK, [&b"{\"rows\":["[..], &page.into_rows(), rest.as_bytes()].concat())
}

/// The body of a refusal that came before any question was asked.
pub fn failure(reason: &str) -> Vec<u8> {
    format!("{}\n", json!({"error": reason, "caveats": []})).into()
}

fn listed(caveats: &[Caveat], zone: &TimeZone) -> Value {
    caveats.iter().map(|caveat| json!({"kind": caveat.kind(), "text": caveat.sentence(zone)})).collect()
}
