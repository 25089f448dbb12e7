//! The account tree, or one account with all below it.

use anyhow::Result;
use sledger_draw::html::{
    Link, Section,
    links::Links,
    table::{Cell, Table, chosen, largest},
};
use sledger_features::{
    accounts::Accounts,
    usage::{Row, rankings::Ranked},
    waste,
};
use sledger_model::{
    books, calendar,
    grouping::{Group, Hours},
    key::Key,
    table::Column,
    totals::{Term, Totals},
};
use sledger_record::Timestamp;

use super::figures;
use crate::{
    frame::Content,
    request_context::{RequestContext, by},
    scope::Scope,
};

const MEMBERS: usize = 200;
const WASTERS: usize = 10;

pub fn page(context: &RequestContext) -> Result<Content> {
    let scope = Scope::read(context, &context.asked.params.clone().only(&["under"]), &[])?;
    let (ledger, filter, links, zone) = (&*context.ledger, &scope.filter, &scope.links, context.zone);
    let tree = Accounts::gather(ledger, filter, &|groupings| ledger.group(filter, groupings), zone)?;
    tree.usage.warn_of_gaps(&[]);
    let (mut totals, is_whole) = (tree.usage.total.group.totals.clone(), tree.is_whole);
    let hours = context.priced_hours();
    totals.books = totals.books.filter(|_| hours == Hours::Books);
    let above =
        tree.rows.first().map_or(Vec::new(), |top| top.path[..top.path.len().saturating_sub(1)].to_vec());
    let is_empty = tree.rows.is_empty();
    let tree =
        sledger_features::accounts::html::section(tree, links, zone).exported(links.export("accounts", ""));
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
        let last =
            filter.until.map_or(Timestamp::now(), |until| Timestamp(until.0 - 1).min(Timestamp::now()));
        let month = links.only(&["under"]).with("month", calendar::local(last, zone).strftime("%Y-%m"));
        content.related.extend(Link::to("Statement", month.page("statement")));
        content
            .related
            .extend(above.iter().rev().filter_map(|it| Link::to(format!("Up to {it}"), links.account(it))));
        let partial =
            "These totals are only of the jobs that you may see. The account's coordinators see all.";
        content.verdict = (!is_whole).then(|| (partial.into(), "plain"));
        if figures::has_any(&totals) {
            let each = [
                by(&[Key::User], hours),
                by(&[Key::User], Hours::UsageAndWaste),
                by(&[Key::Day], Hours::Usage),
            ];
            let [members, wasters, days] = context.groups(filter, each)?;
            content.sections.extend([
                of_members(&members, links),
                of_waste(context, wasters, links),
                sledger_features::usage::charts::over_time(&days, links)
                    .exported(links.export("usage", "by=day")),
            ]);
        }
    }
    Ok(Content { form: Some(scope.form), ..content })
}

fn of_members(groups: &[Group], links: &Links) -> Section {
    let failed = Column::<Group>::new("failed_jobs", "", |group| group.totals.failed_jobs.into());
    let all = [Totals::columns(), books::columns(), vec![failed]].concat();
    let columns = chosen(&all, "jobs,failed_jobs,cpu_hours,gpu_hours,cpu_efficiency,mem_efficiency,cost");
    let mut rows = Vec::from_iter(groups);
    let size = |group: &Group| (group.totals.cost(), group.totals.cpu_hours().unwrap_or(0.0));
    rows.sort_by(|a, b| size(b).0.cmp(&size(a).0).then(size(b).1.total_cmp(&size(a).1)));
    let caption = largest("Those with jobs in this period", MEMBERS, &mut rows);
    let table = Ranked { kind: "", key: Key::User, groups }.table(caption, &rows, &columns, links);
    (Section::new("members", "Members")
        .with_table(table.on_phones("name,jobs,cpu_hours,cpu_efficiency,cost")))
    .exported(links.export("usage", "by=user"))
}

fn of_waste(context: &RequestContext, groups: Vec<Group>, links: &Links) -> Section {
    let mut rows = Vec::from_iter(groups.into_iter().map(Row::from));
    // Whoever leaves the most GPU hours idle is shown, however few their CPU hours.
    waste::sort(&mut rows, Term::GpuIdle);
    let idlest = rows.first().filter(|row| row.group.totals.gpu_idle_hours() > Some(0.0)).cloned();
    waste::sort(&mut rows, Term::UnusedCpu);
    let caption = largest("By unused CPU hours", WASTERS, &mut rows);
    rows.extend(idlest.filter(|idlest| rows.iter().all(|row| row.group.labels != idlest.group.labels)));
    let list = "unused_cpu_hours,unused_mem_gib_hours,unused_gpu_hours,failed_cpu_hours";
    let own = || rows.iter().map(|row| links.labelled(Key::User, row.group.labels[0].as_deref()));
    let table = Table::new(caption, &chosen(&waste::columns(), list), &rows, context.zone)
        .led_by(
            "User",
            rows.iter().map(|row| Cell::plain(row.group.labels[0].as_deref().unwrap_or("(none)"))),
        )
        .linking("name", own().map(|own| own.page("")))
        .linking("unused_cpu_hours", own().map(|own| own.with("sort", "cpu_efficiency").jobs()))
        .linking("unused_mem_gib_hours", own().map(|own| own.with("sort", "mem_efficiency").jobs()))
        .linking(
            "unused_gpu_hours",
            own().map(|own| own.such_that("gpu_share > 0").with("sort", "gpu_utilization").jobs()),
        )
        .linking("failed_cpu_hours", own().map(|own| own.failed().jobs()));
    Section::new("waste", "Waste")
        .saying("Unused hours are those of the jobs that were measured. Lost hours are all that failed jobs held.")
        .with_table(table)
        .exported(links.export("waste", "by=user"))
}
