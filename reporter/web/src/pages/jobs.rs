//! Any number of jobs, a page at a time.

use anyhow::{Result, ensure};
use sledger_draw::html::{
    Section, figure,
    links::{Links, Params},
};
use sledger_features::{
    jobs,
    jobs::{browse, browse::Entry, html::USUAL},
};
use sledger_model::{fields, query::Order, run::Run};

use super::figures;
use crate::{
    frame::Content,
    ranking::{self, Totalled},
    request_context::{Posed, Refusal, RequestContext},
    scope::Scope,
};

const OUTLASTING: &str = " One that ended later is listed too, and only its hours are in the totals.";
const ROWS: usize = 50;
/// How far a sorted list reaches, and how many jobs can be sorted by a text.
const DEEPEST: u64 = Order::LONGEST - 1;

pub fn page(context: &RequestContext) -> Result<Content> {
    let mut scope = Scope::read(context, &Params::default(), &["search", "user", "state", "account"])?;
    let [all] = ranking::ask(context, &scope.links, [Totalled::Altogether])?;
    let totals = all.usage().totals();
    let sort = context.param("sort").unwrap_or_default();
    let mut order = context.pose::<jobs::Question>(&scope.links.with("sort", sort), "")?.question.order()?;
    if order.is_some_and(|(column, _)| Order::of(column.heading.name, false, 1).is_none())
        && totals.jobs > DEEPEST
    {
        scope.form.errors.push(format!(
            "Up to {} jobs can be sorted by this, so these are listed newest first. Narrow the filters.",
            figure(DEEPEST as f64)
        ));
        order = None;
    }
    let links =
        scope.links.with("sort", context.param("sort").filter(|_| order.is_some()).unwrap_or_default());
    let section = Section::new("jobs", if order.is_some() { "Sorted" } else { "Newest first" });
    let (entries, section) = match order {
        Some(_) => sorted(context, &scope, &links, section)?,
        None => newest(context, &scope, section)?,
    };
    let mut list = USUAL.to_owned();
    let further = order.map(|(column, _)| column.heading.name).into_iter();
    let further = further
        .chain(entries.iter().all(|it| it.run.state().is_some_and(|it| it.is_failure())).then_some("why"));
    list.extend(
        further.filter(|name| USUAL.split(',').all(|usual| usual != *name)).flat_map(|name| [",", name]),
    );
    let present =
        order.map(|(column, descends)| format!("{}{}", if descends { "-" } else { "" }, column.heading.name));
    let table = jobs::html::entries(&list, &entries, &links, context.zone)
        .sorted_by_links(present.as_deref(), |head, sort| {
            links.with("sort", sort).jobs().filter(|_| !["job_id", "why"].contains(&head.name))
        });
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
    let unusual = order
        .map(|(column, _)| column.heading.name)
        .filter(|name| fields::STANDARD.split(',').all(|usual| usual != *name));
    let fields = unusual.map_or(String::new(), |name| {
        format!("fields={},{name}", list.split(',').filter(|own| *own != name).collect::<Vec<_>>().join(","))
    });
    let of_arrays =
        scope.links.export("jobs", "arrays=1").filter(|_| entries.iter().any(|entry| entry.folded.is_some()));
    Ok(Content {
        subtitle: scope.in_words(context.zone) + scope.filter.until.map_or("", |_| OUTLASTING),
        headlines: figures::headlines(totals, &scope.links),
        sections: vec![section.exported(of_file.export("jobs", &fields)).exported_as("arrays", of_arrays)],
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
    let (entries, next) = browse::newest(context.inquiry, filter, (from, ROWS), filter.jobs.is_empty())?;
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
    links: &Links,
    section: Section,
) -> Result<(Vec<Entry>, Section)> {
    let (page, rows) = (context.param("page").map_or(Some(1), |page| page.parse::<u64>().ok()), ROWS as u64);
    let page = page.filter(|page| (1..=DEEPEST / rows).contains(page));
    let page =
        page.ok_or_else(|| Refusal::wrong(format!("A sorted list has pages 1 to {}.", DEEPEST / rows)))?;
    let (limit, mut passed, mut entries) = (page * rows, 0, Vec::new());
    let mut keep = |run: &Run| {
        passed += 1;
        entries.extend(
            (limit - rows + 1..=limit).contains(&passed).then(|| Entry { run: run.clone(), folded: None }),
        );
        Ok(())
    };
    // One more shows whether there is a next page.
    let Posed { question, selection, .. } = context.pose::<jobs::Question>(links, "")?;
    question.each_run(&selection, (&[], Some(limit + 1)), &mut keep)?;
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
