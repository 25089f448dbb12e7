//! One person's jobs at a glance.

use anyhow::Result;
use sledger_draw::html::{
    Section,
    links::{Links, Params},
};
use sledger_features::{
    accounts::budgets,
    advice,
    advice::{Advisor, MIN_RUNS, most_pressing},
    jobs::{
        browse,
        html::{ENDED, FAILED},
    },
    top,
    top::Top,
    usage::{rankings, rankings::Ranked},
};
use sledger_model::{grouping::Hours, key::Key, query::Filter, run::Run};
use sledger_record::State;

use super::figures;
use crate::{
    frame::Content,
    request_context::{RequestContext, by},
    scope::Scope,
};

const ROWS: u64 = 6;
const RUNNING_ROWS: usize = 12;
const CHANGES: usize = 3;
const SECONDS_UNTIL_REFRESH: u32 = 30;
const RUNNING: &str = "job_id,name,user,state,alerts,why,elapsed_s,time_left_s,cpus,cpus_now,mem_bytes,mem_now_bytes,\
    gpus,gpu_utilization_now";

pub fn page(context: &RequestContext) -> Result<Content> {
    let other = context.param("user");
    let own = Params::default().with(other.map_or("me", |_| "user"), other.unwrap_or("1"));
    let scope = Scope::read(context, &own, &[])?;
    let (ledger, filter, links, zone) = (&*context.ledger, &scope.filter, &scope.links, context.zone);
    let [days, all] =
        context.groups(filter, [by(&[Key::Day], Hours::Usage), by(&[], context.priced_hours())])?;
    let (totals, now) = (figures::total(&all), running(context, &scope)?);
    let refresh = (!now.tables.is_empty()).then_some(SECONDS_UNTIL_REFRESH);
    let mut sections = vec![now];
    if !figures::has_any(&totals) {
        sections.push(nothing(context, &scope)?);
    } else {
        let failed = match totals.failed_jobs {
            0 => Vec::new(),
            _ => browse::largest(ledger, &browse::failed(filter), "end", ROWS)?,
        };
        let ended = browse::largest(ledger, filter, "end", ROWS)?;
        let list = |section: Section, (fields, runs): (&str, &[Run]), more: &str, links: &Links| {
            let section = section
                .with_table(sledger_features::jobs::html::runs("", fields, runs, links, zone))
                .leading_to(more, links.jobs());
            (!runs.is_empty()).then(|| section.exported(links.export("jobs", "")))
        };
        sections.extend(list(
            Section::new("failed", "Failed lately"),
            (FAILED, &failed),
            "All that failed",
            &links.failed(),
        ));
        sections.extend(list(Section::new("ended", "Ended lately"), (ENDED, &ended), "All jobs", links));
        sections.push(changes(context, &scope)?);
        let mut time = sledger_features::usage::charts::over_time(&days, links)
            .exported(links.export("usage", "by=day"));
        time.charts.extend(sledger_features::usage::charts::efficiencies(&days, links));
        sections.push(Section { title: "Use and efficiency over time", ..time });
    }
    if other.is_none() {
        sections.extend(own_budgets(context, links)?);
    }
    Ok(Content {
        subtitle: scope.in_words(zone),
        headlines: figures::headlines(&totals, links),
        sections,
        refresh,
        form: Some(scope.form),
        ..Content::titled(&other.map_or("Your jobs".into(), |user| format!("Jobs of {user}")))
    })
}

/// Whatever the period.
fn running(context: &RequestContext, scope: &Scope) -> Result<Section> {
    let section = Section::new("running", "Running and waiting now");
    let queue = match context.own_queue() {
        Ok(queue) => queue,
        Err(error) => return Ok(section.saying(format!("That is unknown: {error:#}."))),
    };
    let filter = Filter { since: None, until: None, at: None, ..scope.filter.clone() };
    let (mut runs, mut doubts) = (Vec::new(), None);
    // A long queue must not hide the jobs that run.
    for states in [vec![State::Running, State::Suspended], vec![State::Pending]] {
        let room = (RUNNING_ROWS + 1 - runs.len()) as u64;
        if room > 0 {
            let ledger = queue.as_deref().unwrap_or(&*context.ledger);
            let Top { runs: found, doubt } =
                top::running(ledger, &Filter { states, ..filter.clone() }, None, Some(room))?;
            runs.extend(found);
            doubts = doubt;
        }
    }
    let has_more = runs.len() > RUNNING_ROWS;
    runs.truncate(RUNNING_ROWS);
    let links = scope.links.within(scope.links.scope().clone().without(&["since", "until", "at", "period"]));
    let links = links.with("state", "RUNNING,SUSPENDED,PENDING");
    let remark = match (doubts, runs.is_empty()) {
        (Some(doubt), true) => format!("None is known, which may be out of date: {doubt}."),
        (Some(doubt), false) => format!("This may be out of date: {doubt}."),
        (None, true) if context.param("user").is_some() => "Nothing that you may see runs or waits.".into(),
        (None, true) => "Nothing runs or waits.".into(),
        (None, false) => String::new(),
    };
    Ok(section
        .saying(remark)
        .with_table(
            sledger_features::jobs::html::runs("", RUNNING, &runs, &links, context.zone)
                .on_phones("job_id,name,state,elapsed_s,alerts"),
        )
        .leading_to("There are more", links.with("period", "all").jobs().filter(|_| has_more))
        .exported(links.export("top", "").filter(|_| !runs.is_empty())))
}

/// Whoever looks at others' jobs, as in a dump, is shown whose there are.
fn nothing(context: &RequestContext, scope: &Scope) -> Result<Section> {
    let title = context
        .param("user")
        .map_or("You have no jobs in this period", |_| "No jobs of this user in this period");
    let section = Section::new("nothing", title);
    let everyone = scope.links.of_period();
    let [users] = context
        .groups(&context.filter(everyone.scope(), context.zone)?, [by(&[Key::User], Hours::UsageAndWaste)])?;
    let ranked = Ranked { kind: "Those whose jobs you may see", key: Key::User, groups: &users };
    let section = Section { tables: rankings::consumers(&[ranked], &everyone).tables, ..section };
    let longer = scope.links.only(&["me", "user"]).with("period", "all").page("");
    let is_all_time = scope.links.scope().get("period").is_some();
    Ok(section
        .leading_to("Look at all time", longer.filter(|_| !is_all_time))
        .leading_to("All jobs that you may see", everyone.jobs())
        .exported(everyone.export("waste", "by=user").filter(|_| !users.is_empty())))
}

fn changes(context: &RequestContext, Scope { filter, links, .. }: &Scope) -> Result<Section> {
    let (mut rows, ..) =
        most_pressing(Advisor::of_history(&*context.ledger, filter)?.into_rows(MIN_RUNS), CHANGES);
    rows.retain(|row| row.advice.has_any());
    let section =
        Section::new("advice", "The changes that would save the most").exported(links.export("advise", ""));
    let snippet = |row: &advice::Row| figures::advice(row, links.recurring(&row.name).jobs());
    Ok(match rows.is_empty() {
        true => section
            .saying(format!("Advice needs a job that has run to its end {MIN_RUNS} times under one name.")),
        false => Section { snippets: rows.iter().map(snippet).collect(), ..section }
            .saying("Jobs that ran out of time or memory come first. Memory is for each node."),
    })
}

/// An admin may know every budget, and finds them under Accounts.
fn own_budgets(context: &RequestContext, links: &Links) -> Result<Option<Section>> {
    let mut own = match context.ledger.budgets() {
        Ok(budgets) => budgets,
        Err(error) => {
            return Ok(Some(
                Section::new("budgets", "Budgets").saying(format!("They are unknown: {error:#}.")),
            ));
        }
    };
    if context.sees_everyone && !own.each.is_empty() {
        let [charged] = context
            .groups(&context.filter(links.scope(), context.zone)?, [by(&[Key::Account], Hours::None)])?;
        let is_charged = |name: &str| {
            charged.iter().flat_map(|group| &group.labels[0]).any(|it| it.eq_ignore_ascii_case(name))
        };
        own.each.retain(|budget| is_charged(&budget.account.name));
        own.fading.clear();
    }
    let remarks = budgets::remarks(&own).into_iter().map(|remark| format!(" {remark}."));
    let section = Section::new("budgets", "Budgets")
        .saying(
            remarks.fold("As of today, and of everyone's jobs in the account.".to_owned(), |all, next| {
                all + &next
            }),
        )
        .with_table(sledger_features::accounts::html::budgets("", &own, links, context.zone))
        .exported(links.only(&[]).export("accounts", "budgets=1"));
    Ok((!own.each.is_empty()).then_some(section))
}
