//! An array, or a heterogeneous job, as a whole.

use std::collections::BTreeMap;

use anyhow::Result;
use sledger_draw::html::{
    Headline, Link, Section, Snippet, figure,
    links::Links,
    table::{Table, chosen, state_in_words},
};
use sledger_features::jobs::{
    arrays,
    arrays::{Array, Gathering},
    html::{ENDED, FAILED},
};
use sledger_model::{
    calendar, condition,
    key::Key,
    run::Run,
    table::{Column, Heading, human},
    why,
};
use sledger_record::{State, Timestamp};

use super::figures;
use crate::{
    frame::Content,
    ranking::{self, Totalled},
    request_context::RequestContext,
};

const ROWS: usize = 50;
const FAILED_ROWS: usize = 10;
const SECONDS_UNTIL_REFRESH: u32 = 30;

/// Slurm gives an id out again. Of the jobs that have had it, this keeps the one that `run` is part of.
fn narrowed(context: &RequestContext, links: Links, run: &Run) -> Result<Links> {
    let (mut arrays, filter) = (Vec::new(), context.select(links.scope())?.filter);
    arrays::list(&|query, each| context.inquiry.scan(query, each), &filter, None, None, &mut |array| {
        arrays.push(array.first_seen);
        Ok(())
    })?;
    if arrays.len() < 2 {
        return Ok(links);
    }
    let (earlier, later) = arrays.split_at(arrays.partition_point(|began| *began <= run.first_seen()));
    let bounds = [(">=", earlier.last()), ("<", later.first())].into_iter();
    let bounds =
        bounds.filter_map(|(sign, time)| Some(format!("submit {sign} '{}'", calendar::instant((*time?)?))));
    let user = Key::User.of_association(&run.association);
    Ok(bounds.fold(links.labelled(Key::User, user.as_deref()), |links, bound| links.such_that(&bound)))
}

/// Each task's runs in their order, with their submit times and states.
type Attempts = BTreeMap<u32, Vec<(Option<Timestamp>, Option<State>)>>;

/// Leads to the runs in these states, without those after which their task ran again.
fn last_attempts_in(states: &[State], attempts: &Attempts, links: &Links) -> Links {
    let [mut earlier, mut last] = [(); 2].map(|()| BTreeMap::<_, Vec<String>>::new());
    for (task, runs) in attempts {
        for (place, (submit, state)) in runs.iter().enumerate() {
            if let Some(submit) = submit.filter(|_| state.is_some_and(|state| states.contains(&state))) {
                let kind = if place + 1 == runs.len() { &mut last } else { &mut earlier };
                kind.entry(submit).or_default().push(task.to_string());
            }
        }
    }
    let links = links.in_states(states);
    if earlier.is_empty() {
        return links;
    }
    let any_of = |runs: BTreeMap<Timestamp, Vec<String>>| {
        let submitted_at = |(submit, tasks): (_, Vec<String>)| {
            format!("submit = '{}' and array_task in ({})", calendar::instant(submit), tasks.join(","))
        };
        runs.into_iter().map(submitted_at).reduce(|all, next| all + " or " + &next)
    };
    let ways = [any_of(earlier).map(|earlier| format!("not ({earlier})")), any_of(last)];
    // The tasks that never started share one run, which has no index.
    let shortest = ways.into_iter().flatten().min_by_key(String::len);
    let exact = shortest.map(|way| links.such_that(&format!("array_task is unknown or {way}")));
    let fits = |exact: &Links| exact.scope().get("where").is_some_and(|it| it.len() <= condition::LONGEST);
    exact.filter(fits).unwrap_or(links)
}

/// The page's title has the name, and a phone needs the room.
fn unnamed(fields: &str) -> String {
    fields.replace("name,user,", "")
}

/// `links` select every run that has had the id, and `last` is one of the job that is meant.
pub fn page(context: &RequestContext, links: Links, last: &Run) -> Result<Content> {
    let links = &narrowed(context, links, last)?;
    let filter = &context.select(links.scope())?.filter;
    let (mut tasks, mut listed, mut goes_on) = (Gathering::of(last), Vec::new(), false);
    let (mut attempts, mut waiting) = (Attempts::new(), None);
    context.inquiry.scan(&filter.clone().into(), &mut |run| {
        tasks.add(run);
        if let Some(task) = run.id.member().filter(|_| arrays::is_task(run)) {
            attempts.entry(task).or_default().push((run.submit, run.state()));
        }
        if waiting.is_none() && run.state() == Some(State::Pending) {
            waiting = Some(run.clone());
        }
        listed.extend((listed.len() < ROWS).then(|| run.clone()));
        goes_on |= run.goes_on();
        Ok(())
    })?;
    let array = tasks.finish();
    let [all] = ranking::ask(context, links, [Totalled::Altogether])?;
    let (totals, zone) = (all.usage().totals(), context.zone);
    let failed = array.last_runs_of_failed_tasks(context.inquiry, filter, FAILED_ROWS)?;
    let is_array = !matches!(last.id.part, Some(sledger_record::Part::Component { .. }));
    let (noun, parts) = if is_array { ("Array", "Tasks") } else { ("Job", "Components") };
    let others = Vec::from_iter(State::all().filter(|state| !Array::counts_apart(*state)));
    let state = |(state, tasks): (Option<State>, u64)| {
        let own = last_attempts_in(state.as_ref().map_or(&others, std::slice::from_ref), &attempts, links);
        Link::to(
            format!("{}: {}", state.map_or("Other".into(), state_in_words), figure(tasks as f64)),
            own.jobs(),
        )
    };
    let failures = Section::new("failed", "Failures")
        .with_table(sledger_features::jobs::html::runs("", &unnamed(FAILED), &failed, links, zone))
        .leading_to("Every run that failed", links.failed().jobs())
        .exported(links.failed().export("jobs", ""));
    let rerun = arrays::rerun(context.inquiry, &array, last)?;
    let snippets = vec![Snippet {
        title: "To run them again".into(),
        link: None,
        code: arrays::text::resubmission(&array, last),
        reasons: rerun
            .iter()
            .map(arrays::text::rerun_in_words)
            .chain([arrays::text::QUOTES_ARE_LOST.into()])
            .collect(),
    }];
    let failures = if is_array { Section { snippets, ..failures } } else { failures };
    let start = waiting.as_ref().and_then(|run| super::job::start(context, run));
    // Until a task starts, every figure would be zero or unknown.
    let only_waits = waiting.is_some() && array.first_start.is_none();
    let sections = [
        start.map(|section| section.exported(links.in_states(&[State::Pending]).export("top", ""))),
        (!failed.is_empty()).then_some(failures),
        (is_array && !only_waits).then(|| spread(&array, context).exported(links.export("jobs", "arrays=1"))),
        Some(
            Section::new("tasks", parts)
                .saying(if totals.jobs > ROWS as u64 { format!("The first {ROWS}.") } else { String::new() })
                .with_table(sledger_features::jobs::html::runs("", &unnamed(ENDED), &listed, links, zone))
                .leading_to("Sort and page through all", links.jobs())
                .exported(links.export("jobs", "")),
        ),
    ];
    let (badge, mut headlines) =
        (sledger_features::jobs::html::states(&array), figures::headlines(totals, links));
    headlines[0] = Headline::new("Runs", Some(figure(totals.jobs as f64)), links.jobs());
    Ok(Content {
        badge: Some((badge.text, badge.tone.unwrap_or("plain"))),
        verdict: waiting.as_ref().and_then(why::sentence).map(|why| (human::printable(&why).into(), "warn")),
        related: sledger_features::jobs::html::tasks_by_state(&array).into_iter().filter_map(state).collect(),
        headlines: if only_waits { Vec::new() } else { headlines },
        sections: sections.into_iter().flatten().collect(),
        refresh: goes_on.then_some(SECONDS_UNTIL_REFRESH),
        ..Content::titled(&format!(
            "{noun} {} · {}",
            last.id.lead(),
            last.rule_or_name().unwrap_or("unnamed")
        ))
    })
}

fn spread(array: &Array, context: &RequestContext) -> Section {
    let table = |caption: &str, list: &str| {
        let titles = ["Least", "Median", "90th percentile", "Most", "Requested"];
        let retitle = |(column, title): (Column<Array>, _)| column.under(Heading { title, ..column.heading });
        let columns = Vec::from_iter(chosen(&Array::columns(), list).into_iter().zip(titles).map(retitle));
        let table = Table::new(caption, &columns, std::slice::from_ref(array), context.zone);
        if table.headings.is_empty() { Table::default() } else { Table { is_fixed: true, ..table } }
    };
    Section::new("spread", "What the tasks needed")
        .with_table(table("Time", "elapsed_min_s,elapsed_median_s,elapsed_p90_s,elapsed_max_s,time_limit_s"))
        .with_table(table(
            "Peak memory",
            "peak_mem_min_bytes,peak_mem_median_bytes,peak_mem_p90_bytes,peak_mem_max_bytes,req_mem_bytes",
        ))
}
