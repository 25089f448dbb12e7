//! What an account owes for a period.

use anyhow::{Result, ensure};
use jiff::ToSpan;
use sledger_draw::html::{Headline, Link};
use sledger_features::{selection::Selection, statement};
use sledger_model::{calendar, grouping::Groupings, inquiry::Inquiry, key::Key};
use sledger_record::Text;

use crate::{
    frame::Content,
    request_context::{FILTERS, Posed, Refusal, RequestContext},
    scope::OF_TIME,
};

const MOST_ITEMIZED: u64 = 5000;

pub fn page(context: &RequestContext) -> Result<Content> {
    let params = context.params(&[&FILTERS[..], &OF_TIME].concat());
    let params = match params.get("month") {
        Some(_) => params.without(&OF_TIME[..5]),
        None if params.get("period").or(params.get("to")).is_some() => {
            crate::scope::with_dates(context, params)?
        }
        None => params,
    };
    let has_account = params.get("account").or(params.get("under")).is_some();
    ensure!(
        has_account,
        Refusal::wrong("A statement is of an account and a period. Choose one under Accounts.")
    );
    let (links, is_itemized) = (context.links(params.clone()), context.param("itemize").is_some());
    let options = if is_itemized { "by=job" } else { "" };
    let Posed { question, selection, .. } = context.pose::<statement::Question>(&links, options)?;
    let count = |inquiry: Inquiry| {
        Ok(inquiry.group(&question.narrow(&selection)?.filter, &Groupings::default())?.runs)
    };
    ensure!(
        !is_itemized || context.inquiry.aside(count)? <= MOST_ITEMIZED,
        Refusal::wrong("That has too many jobs for a page. Use `sledger statement --itemize`.")
    );
    let (sheet, Selection { filter, zone, .. }) = (question.sheet(&selection)?, question.narrow(&selection)?);
    // The list of jobs reads times in the portal's zone, so these say which one they are in.
    let moment = |time| {
        calendar::instant(time).display_with_offset(zone.to_offset(calendar::instant(time))).to_string()
    };
    let of_jobs = context.links(params.clone().without(&["month"]).with("period", "all"));
    let of_jobs = [("since", filter.since), ("until", filter.until)]
        .into_iter()
        .fold(of_jobs, |links, (name, time)| links.with(name, time.map(moment).unwrap_or_default()));
    let link = |labels: &[Option<Text>]| {
        let labelled = [Key::Account, Key::User].into_iter().zip(labels);
        labelled.fold(of_jobs.clone(), |links, (key, label)| links.labelled(key, label.as_deref())).jobs()
    };
    let facts = Vec::from_iter(sheet.facts.iter().map(|(label, text)| format!("{label}: {text}")));
    let all = link(&[]).filter(|_| !sheet.is_empty);
    let mut content = Content {
        subtitle: facts.join(" · "),
        verdict: (!sheet.caveats.is_empty()).then(|| (sheet.caveats.join(" "), "warn")),
        headlines: vec![Headline::new("Total", Some(sheet.total.clone()), all)],
        ..Content::titled(&sheet.title)
    };
    content.sections.push(sheet.into_section(&links, link));
    let first = filter
        .since
        .filter(|_| context.param("month").is_some())
        .map(|since| calendar::local(since, &zone).date());
    let month = |months: i32, before: &str, after: &str| {
        let month = first?.checked_add(months.months()).ok()?.strftime("%Y-%m").to_string();
        Link::to(format!("{before}{month}{after}"), links.with("month", month).page("statement"))
    };
    let account =
        context.param("under").and_then(|name| Link::to(format!("Account {name}"), of_jobs.account(name)));
    let by_job = Link::to("By job", links.with("itemize", 1).page("statement").filter(|_| !is_itemized));
    content.related =
        [month(-1, "‹ ", ""), month(1, "", " ›"), by_job, account].into_iter().flatten().collect();
    Ok(content)
}
