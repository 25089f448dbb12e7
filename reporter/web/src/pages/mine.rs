//! One person's jobs at a glance.

use anyhow::Result;
use sledger_draw::html::{
    Section,
    links::{Links, Params},
};
use sledger_features::{
    accounts::budgets,
    advice,
    advice::{MIN_RUNS, Recommendation, most_pressing},
    jobs,
    jobs::html::{ENDED, FAILED},
    selection::Selection,
    top,
    usage::charts,
};
use sledger_model::{
    answer::Caveat,
    grouping::{Grouping, Groupings},
    inquiry::Inquiry,
    key::Key,
    query::Order,
};

use super::figures;
use crate::{
    frame::Content,
    ranking::{self, Totalled},
    request_context::{Posed, RequestContext},
    scope::{OF_TIME, Scope},
};

const ROWS: u64 = 6;
/// Slurm may have run most of them again.
const FAILURES_LOOKED_AT: u64 = 200;
const RUNNING_ROWS: usize = 12;
const CHANGES: usize = 3;
const SECONDS_UNTIL_REFRESH: u32 = 30;
const RUNNING: &str = "job_id,name,user,state,alerts,why,elapsed_s,time_left_s,cpus,cpus_now,mem_bytes,mem_now_bytes,\
    gpus,gpu_utilization_now";

pub fn page(context: &RequestContext) -> Result<Content> {
    // Its links name the user, so that they show the same jobs to whoever is sent one.
    let me = context.person.name.as_ref().map_or(context.person.uid.to_string(), ToString::to_string);
    let other = context.param("user").filter(|user| *user != me);
    let scope = Scope::read(context, &Params::default().with("user", other.unwrap_or(&me)), &[])?;
    let (links, zone) = (&scope.links, context.zone);
    let [days, all] = ranking::ask(context, links, [Totalled::ByDay, Totalled::Altogether])?;
    let (totals, mut sections) = (all.usage().totals(), vec![running(context, links, other.is_none())?]);
    if !figures::has_any(totals) {
        sections.push(nothing(context, &scope, other.is_none())?);
    } else {
        let latest = |section: Section, fields: &str, more: &str, links: &Links| {
            let is_of_failures = fields == FAILED;
            let wanted = if is_of_failures { FAILURES_LOOKED_AT } else { ROWS };
            let (mut runs, export) = figures::first_runs(context, links, "-end", wanted)?;
            runs.retain(|run| run.outcome.end.is_some());
            if is_of_failures {
                runs = jobs::arrays::last_attempts(context.inquiry, runs)?;
                runs.truncate(ROWS as usize);
            }
            let section = section
                .with_table(jobs::html::runs("", fields, &runs, links, zone))
                .leading_to(more, links.jobs());
            let fits = totals.jobs < Order::LONGEST;
            anyhow::Ok(
                (!runs.is_empty())
                    .then(|| section.exported(if fits { export } else { links.export("jobs", "") })),
            )
        };
        if totals.failed_jobs > 0 {
            sections.extend(latest(
                Section::new("failed", "Failed lately"),
                FAILED,
                "Every run that failed",
                &links.failed(),
            )?);
        }
        sections.extend(latest(Section::new("ended", "Ended lately"), ENDED, "All jobs", links)?);
        sections.push(changes(context, links)?);
        let mut time = charts::over_time(days.usage(), links);
        time.charts.extend(charts::efficiencies(days.usage(), links));
        sections.push(Section { title: "Use and efficiency over time", ..time });
    }
    if other.is_none() {
        sections.extend(own_budgets(context, links)?);
    } else if !context.inquiry.sees_everyone() {
        context.inquiry.caveats.add(Caveat::Remark(
            "this has only those of the user's jobs that you may see, which ran in accounts that you coordinate".into(),
        ));
    }
    Ok(Content {
        subtitle: scope.in_words(zone),
        headlines: figures::headlines(totals, links),
        sections,
        refresh: Some(SECONDS_UNTIL_REFRESH),
        form: Some(scope.form),
        ..Content::titled(&other.map_or("Your jobs".into(), |user| format!("Jobs of {user}")))
    })
}

/// Whatever the period.
fn running(context: &RequestContext, links: &Links, is_own: bool) -> Result<Section> {
    let section = Section::new("running", "Running and waiting now");
    let queue = match context.own_queue() {
        Ok(queue) => queue,
        Err(error) => return Ok(section.saying(format!("That is unknown: {error:#}."))),
    };
    let links = links.within(links.scope().clone().without(&OF_TIME));
    let inquiry =
        queue.as_deref().map_or(context.inquiry, |queue| Inquiry::new(queue, context.inquiry.caveats));
    let ask = |inquiry: Inquiry| {
        let mut runs = Vec::new();
        // A long queue must not hide the jobs that run.
        for states in ["RUNNING,SUSPENDED", "PENDING"] {
            let limit = format!("limit={}", RUNNING_ROWS + 1);
            let Posed { question, selection, .. } =
                context.pose::<top::Question>(&links.with("state", states), &limit)?;
            runs.extend(question.ask(&Selection { inquiry, ..selection })?);
        }
        Ok(runs)
    };
    let (mut runs, doubts) = inquiry.apart(ask)?.into_parts();
    let (has_more, links) = (runs.len() > RUNNING_ROWS, links.with("state", "RUNNING,SUSPENDED,PENDING"));
    runs.truncate(RUNNING_ROWS);
    let doubts = doubts.iter().map(|doubt| doubt.words(context.zone)).reduce(|all, next| all + "; " + &next);
    let remark = match (doubts, runs.is_empty()) {
        (Some(doubt), true) => format!("None is known, which may be out of date: {doubt}."),
        (Some(doubt), false) => format!("This may be out of date: {doubt}."),
        (None, true) if is_own => "Nothing runs or waits.".into(),
        (None, true) => "Nothing that you may see runs or waits.".into(),
        (None, false) => String::new(),
    };
    Ok(section
        .saying(remark)
        .with_table(
            jobs::html::runs("", RUNNING, &runs, &links, context.zone)
                .on_phones("job_id,name,state,elapsed_s,alerts"),
        )
        .leading_to("There are more", links.with("period", "all").jobs().filter(|_| has_more))
        .exported(links.export("top", "").filter(|_| !runs.is_empty())))
}

/// Whoever looks at others' jobs, as in a dump, is shown whose there are.
fn nothing(context: &RequestContext, scope: &Scope, is_own: bool) -> Result<Section> {
    let title = match (is_own, context.inquiry.sees_everyone()) {
        (true, _) => "You have no jobs in this period",
        (false, true) => "No jobs of this user in this period",
        (false, false) => "You may see no jobs of this user in this period",
    };
    let everyone = scope.links.of_period();
    let [users] = ranking::ask(context, &everyone, [figures::CONSUMERS])?;
    let mut section = users.section(context, title, "Those whose jobs you may see", &everyone);
    section.exports.truncate(section.tables.len());
    let longer = scope.links.only(&["user"]).with("period", "all").page("");
    let is_all_time = scope.links.scope().get("period").is_some();
    Ok(section
        .leading_to("Look at all time", longer.filter(|_| !is_all_time))
        .leading_to("All jobs that you may see", everyone.jobs()))
}

fn changes(context: &RequestContext, links: &Links) -> Result<Section> {
    let Posed { question, selection, export } = context.pose::<advice::Question>(links, "")?;
    let (mut rows, ..) = most_pressing(question.ask(&selection)?, CHANGES);
    rows.retain(|row| row.advice.has_any());
    let section = Section::new("advice", "The changes that would save the most").exported(export);
    let snippet = |row: &Recommendation| {
        advice::html::snippet(row, advice::html::runs_of(row, links).with("period", "all").jobs())
    };
    let is_pruned = context.inquiry.caveats.so_far().iter().any(|it| matches!(it, Caveat::Pruned(_)));
    let known = if is_pruned { ", as far as its runs are still kept" } else { "" };
    Ok(match rows.is_empty() {
        true => section.saying(format!(
            "No job that has run to its end {MIN_RUNS} times under one name has anything to gain{known}."
        )),
        false => Section { snippets: rows.iter().map(snippet).collect(), ..section }
            .saying("Jobs that ran out of time or memory come first. Memory is for each node."),
    })
}

/// An admin may know every budget, and finds them under Accounts.
fn own_budgets(context: &RequestContext, links: &Links) -> Result<Option<Section>> {
    let mut own = match context.inquiry.budgets() {
        Ok(budgets) => budgets,
        Err(error) => {
            return Ok(Some(
                Section::new("budgets", "Budgets").saying(format!("They are unknown: {error:#}.")),
            ));
        }
    };
    if context.inquiry.sees_everyone() && !own.each.is_empty() {
        let by_account = Grouping { splits: vec![Key::Account.split()], ..Grouping::default() };
        let groupings = Groupings::new(vec![by_account], context.zone);
        let charged =
            context.inquiry.group(&context.select(links.scope())?.filter, &groupings)?.groups.remove(0);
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
