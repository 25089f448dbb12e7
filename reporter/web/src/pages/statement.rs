//! What an account owes for a period.

use anyhow::Result;
use jiff::ToSpan;
use sledger_draw::html::{Headline, Link};
use sledger_features::statement::{Statement, sheet::Sheet};
use sledger_model::{calendar, key::Key};
use sledger_record::Text;

use crate::{
    frame::Content,
    request_context::{FILTERS, RequestContext},
    scope,
};

pub fn page(context: &RequestContext) -> Result<Content> {
    let params = context.asked.params.clone().only(&[&FILTERS[..], &["month"]].concat());
    let params = if params.get("month").is_some() { params.without(&["since", "until"]) } else { params };
    let (filter, zone) = scope::of_statement(context, &params)?;
    let statement = Statement::gather(&*context.ledger, &filter, &*context.ledger.tariff()?, &zone)?;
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
    let (sheet, links) = (Sheet::new(&statement, &filter, &zone), context.links(params));
    let facts = Vec::from_iter(sheet.facts.iter().map(|(label, text)| format!("{label}: {text}")));
    let all = link(&[]).filter(|_| statement.total.cost().is_some());
    let mut content = Content {
        subtitle: facts.join(" · "),
        verdict: (!sheet.caveats.is_empty()).then(|| (sheet.caveats.join(". ") + ".", "warn")),
        headlines: vec![Headline::new("Total", Some(sheet.total.clone()), all)],
        ..Content::titled(&sheet.title)
    };
    content.sections.push(sheet.into_section(&statement, link));
    content.sections.iter_mut().for_each(|section| section.export = links.export("statement", ""));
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
    content.related = [month(-1, "‹ ", ""), month(1, "", " ›"), account].into_iter().flatten().collect();
    Ok(content)
}
