//! Any number of jobs, a page at a time.

use anyhow::{Result, ensure};
use sledger_columns::sort_runs;
use sledger_draw::html::{
    Section, figure,
    links::{Links, Params},
    table::Table,
};
use sledger_features::jobs::{browse, browse::Entry, html::USUAL};
use sledger_model::{
    fields,
    query::{Order, Query},
    run::Run,
    table::Column,
};

use super::figures;
use crate::{
    downloads,
    frame::Content,
    request_context::{Refusal, RequestContext, by},
    scope::Scope,
};

const OUTLASTING: &str = " One that ended later is listed too, and only its hours are in the totals.";
const ROWS: usize = 50;
/// How far a sorted list reaches, and how many jobs can be sorted by a text.
const DEEPEST: u64 = Order::LONGEST - 1;

pub fn page(context: &RequestContext) -> Result<Content> {
    let mut scope = Scope::read(context, &Params::default(), &["name", "user", "state", "account"])?;
    let [all] = context.groups(&scope.filter, [by(&[], context.priced_hours())])?;
    let totals = figures::total(&all);
    let mut order = downloads::order(context)?;
    if order.is_some_and(|(column, _)| Order::of(column.heading.name, false, 1).is_none())
        && totals.jobs > DEEPEST
    {
        scope.form.errors.push(format!(
            "Up to {} jobs can be sorted by a text, so these are listed newest first. Narrow the filters.",
            figure(DEEPEST as f64)
        ));
        order = None;
    }
    let links =
        scope.links.with("sort", context.param("sort").filter(|_| order.is_some()).unwrap_or_default());
    let section = Section::new("jobs", if order.is_some() { "Sorted" } else { "Newest first" });
    let (entries, section) = match order {
        Some(order) => sorted(context, &scope, order, &links, section)?,
        None => newest(context, &scope, section)?,
    };
    let mut list = USUAL.to_owned();
    let further = order.map(|(column, _)| column.heading.name).into_iter();
    let further = further
        .chain(entries.iter().all(|it| it.run.state().is_some_and(|it| it.is_failure())).then_some("why"));
    list.extend(
        further.filter(|name| USUAL.split(',').all(|usual| usual != *name)).flat_map(|name| [",", name]),
    );
    let mut table = sledger_features::jobs::html::entries(&list, &entries, &links, context.zone);
    add_sorting(&mut table, &links);
    let section = match entries.is_empty() {
        true => {
            let ever = scope.links.within(scope.links.scope().clone().without(&["since", "until", "at"]));
            let ever =
                ever.with("period", "all").jobs().filter(|_| scope.links.scope().get("period").is_none());
            Section { title: "No job matches", ..section }.leading_to("Look at all time", ever)
        }
        false => section.with_table(table),
    };
    let of_file = if totals.jobs > DEEPEST { &scope.links } else { &links };
    Ok(Content {
        subtitle: scope.in_words(context.zone) + scope.filter.until.map_or("", |_| OUTLASTING),
        headlines: figures::headlines(&totals, &scope.links),
        sections: vec![section.exported(of_file.export("jobs", ""))],
        form: Some(scope.form),
        ..Content::titled("Jobs")
    })
}

fn newest(
    context: &RequestContext,
    Scope { filter, links, .. }: &Scope,
    section: Section,
) -> Result<(Vec<Entry>, Section)> {
    let from = context.param("from").map(str::parse).transpose();
    let from = from.map_err(|()| Refusal::wrong("This address names no place in the list."))?;
    let (entries, next) = browse::newest(&*context.ledger, filter, (from, ROWS), filter.jobs.is_empty())?;
    let has_arrays = entries.iter().any(|entry| entry.folded.is_some());
    let section = section
        .saying(if has_arrays {
            "An id with a star is an array: its row is of the tasks that match."
        } else {
            ""
        })
        .leading_to("« Newest", from.and(links.jobs()))
        .leading_to("Older ›", next.and_then(|next| links.with("from", next).jobs()));
    Ok((entries, section))
}

fn sorted(
    context: &RequestContext,
    scope: &Scope,
    (column, descending): (Column<Run>, bool),
    links: &Links,
    section: Section,
) -> Result<(Vec<Entry>, Section)> {
    let (page, rows) = (context.param("page").map_or(Some(1), |page| page.parse::<u64>().ok()), ROWS as u64);
    let page = page.filter(|page| (1..=DEEPEST / rows).contains(page));
    let page =
        page.ok_or_else(|| Refusal::wrong(format!("A sorted list has pages 1 to {}.", DEEPEST / rows)))?;
    let (all, limit, mut passed, mut entries) =
        (Query::from(scope.filter.clone()), page * rows, 0, Vec::new());
    let mut keep = |run: &Run| {
        passed += 1;
        entries.extend(
            (limit - rows + 1..=limit).contains(&passed).then(|| Entry { run: run.clone(), folded: None }),
        );
        Ok(())
    };
    // One more shows whether there is a next page.
    let asked = limit + 1;
    match Order::of(column.heading.name, descending, asked) {
        None => sort_runs(
            Some((column, descending)),
            Some(asked),
            |sort| context.ledger.scan(&all, sort),
            &mut keep,
        )?,
        order => context.ledger.scan(&Query { order, limit: Some(asked), ..all }, &mut keep)?,
    }
    ensure!(
        page == 1 || !entries.is_empty(),
        Refusal::not_found("No such page", "The list is shorter than that.")
    );
    let has_more = passed > limit;
    let beyond = if has_more && limit == DEEPEST {
        " A sorted list ends here: narrow the filters to see others."
    } else {
        ""
    };
    let [first, last] = [limit - rows + 1, passed.min(limit)].map(|row| figure(row as f64));
    let section = section
        .saying(if entries.is_empty() { String::new() } else { format!("Rows {first} to {last}.{beyond}") })
        .leading_to("« Newest first", scope.links.jobs())
        .leading_to("‹ Previous", links.with("page", page - 1).jobs().filter(|_| page > 1))
        .leading_to("Next ›", links.with("page", page + 1).jobs().filter(|_| has_more && limit < DEEPEST));
    Ok((entries, section))
}

/// A first click puts the largest figures first, or texts in their order, and a second turns that around.
fn add_sorting(table: &mut Table, links: &Links) {
    let present = links.scope().get("sort").map(|sort| (sort.trim_start_matches('-'), sort.starts_with('-')));
    for head in table.headings.iter_mut().filter(|head| !["job_id", "why"].contains(&head.name)) {
        let is_this = |(name, _): &(&str, bool)| {
            fields::find(name).is_some_and(|field| field.heading.name == head.name)
        };
        let descends = present.filter(is_this).map(|(_, descends)| descends);
        let will_descend = descends.map_or(Order::of(head.name, false, 1).is_some(), |descends| !descends);
        head.sorted = descends.map(|descends| if descends { "descending" } else { "ascending" });
        head.is_minor &= descends.is_none();
        head.link =
            links.with("sort", format!("{}{}", if will_descend { "-" } else { "" }, head.name)).jobs();
    }
}
