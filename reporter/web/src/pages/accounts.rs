//! The account tree, or one account with all below it.

use anyhow::Result;
use sledger_draw::html::{Link, links::Links};
use sledger_features::{accounts, selection::options::named_period, usage::charts};
use sledger_model::calendar;
use sledger_record::Text;

use super::figures;
use crate::{
    frame::Content,
    ranking::{self, Ranked, Totalled},
    request_context::{Posed, RequestContext},
    scope::{OF_TIME, Scope},
};

const MEMBERS: Totalled = Totalled::Usage(Ranked {
    id: "members",
    options: "by=user",
    fields: "jobs,failed_jobs,cpu_hours,gpu_hours,cpu_efficiency,mem_efficiency,cost",
    sort: "-cpu_hours",
    rows: 200,
});

const WASTE: Totalled = Totalled::Waste(Ranked {
    id: "waste",
    options: "by=user",
    fields: "unused_cpu_hours,unused_mem_gib_hours,unused_gpu_hours,failed_cpu_hours",
    sort: "-unused_cpu_hours",
    rows: 10,
});

pub fn page(context: &RequestContext) -> Result<Content> {
    let scope = Scope::read(context, &context.params(&["under"]), &[])?;
    let (links, zone) = (&scope.links, context.zone);
    let Posed { question, selection, .. } = context.pose::<accounts::Question>(links, "")?;
    let tree = question.ask(&selection)?;
    let mut totals = tree.usage.totals().clone();
    totals.books = totals.books.filter(|_| context.has_rates());
    let (path, is_empty) =
        (tree.rows.first().map_or(Vec::new(), |top| top.path.clone()), tree.rows.is_empty());
    let tree = accounts::html::section(tree, links, zone);
    let mut content = Content {
        subtitle: scope.in_words(zone),
        headlines: figures::headlines(&totals, links),
        sections: vec![if is_empty {
            tree.saying("No account that you may see has jobs in this period.")
        } else {
            tree
        }],
        ..Content::titled("Accounts")
    };
    if let Some(name) = context.param("under") {
        content.title = Content::titled(&format!("Account {name}")).title;
        content.related.extend(Link::to("Statement", statement(context, &scope).page("statement")));
        let is_named = |above: &&Text| name.split(',').any(|name| above.eq_ignore_ascii_case(name.trim()));
        let above = Vec::from_iter(path.iter().take_while(|above| !is_named(above)));
        content
            .related
            .extend(above.iter().rev().filter_map(|it| Link::to(format!("Up to {it}"), links.account(it))));
        if figures::has_any(&totals) {
            let [members, wasters, days] = ranking::ask(context, links, [MEMBERS, WASTE, Totalled::ByDay])?;
            let mut members = members.section(context, "Members", "Those with jobs in this period", links);
            members.tables = members
                .tables
                .into_iter()
                .map(|it| it.on_phones("name,jobs,cpu_hours,cpu_efficiency,cost"))
                .collect();
            content.sections.extend([
                members,
                wasters.section(context, "Waste", "Users", links).saying(
                    "Unused hours are those of the jobs that were measured. Lost hours are all that failed jobs held.",
                ),
                charts::over_time(days.usage(), links),
            ]);
        }
    }
    Ok(Content { form: Some(scope.form), ..content })
}

/// Of the page's period, so that the two show the same cost.
fn statement(context: &RequestContext, Scope { links, filter, .. }: &Scope) -> Links {
    let month = filter.since.map(|since| calendar::local(since, context.zone).strftime("%Y-%m").to_string());
    let is_whole =
        |month: &String| named_period(month, context.zone).is_ok_and(|whole| whole == filter.window());
    match month.filter(is_whole) {
        Some(month) => links.within(links.scope().clone().without(&OF_TIME)).with("month", month),
        None => links.within(links.scope().clone().without(&["at"])),
    }
}
