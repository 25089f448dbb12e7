//! One job: how it went, what it used over time, and what to ask for next time.

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_draw::html::{
    Headline, Link, Section,
    links::{Links, id_of},
    table::{Table, chosen, largest, state_in_words, tone},
};
use sledger_features::{
    advice,
    books::{priced, tariff_or_none},
    job,
    job::{
        Topic,
        compare::Compared,
        text::{correction_line, detail_lines, usage_lines},
        timeline::Timeline,
        timeline_html,
    },
    jobs::arrays,
    top, waits,
};
use sledger_model::{
    condition::{Comparison, Condition},
    fields,
    fields::inner,
    inquiry::Inquiry,
    key::Key,
    merge,
    query::{Filter, JobSelector, Query},
    recurring,
    run::{Run, RunDetail},
    table::{Column, human, human::percent},
    why,
};
use sledger_record::{Seconds, State, Timestamp};

use super::tasks;
use crate::{
    frame::Content,
    request_context::{Refusal, RequestContext},
};

const MOST_ATTEMPTS: u64 = 50;
const MOST_STEPS: usize = 100;
const NODES_AT_ONCE: usize = 8;
const SECONDS_UNTIL_REFRESH: u32 = 10;

pub fn page(context: &RequestContext, id: &str) -> Result<Content> {
    let id = id.trim_end_matches("_*").replace("%2B", "+").replace("%2b", "+");
    let selector: JobSelector = id.parse().map_err(|_| Refusal::no_such_job(&id))?;
    let links = context.links(context.params(&["cluster"]));
    let filter = Filter { jobs: [selector].into(), ..context.read_filter(links.scope())? };
    let newest = Query { newest_first: true, limit: Some(MOST_ATTEMPTS), ..filter.clone().into() };
    let mut runs = context.inquiry.runs(&newest)?;
    // A personal store has only what was last imported.
    let queue = runs.first().is_none_or(Run::goes_on).then(|| context.own_queue().ok().flatten()).flatten();
    let of_queue = queue.as_deref().map(|queue| Inquiry::new(queue, context.inquiry.caveats));
    let queued = of_queue.map(|queue| queue.runs(&newest)).transpose()?.unwrap_or_default();
    let inquiry = of_queue.filter(|_| !queued.is_empty()).unwrap_or(context.inquiry);
    if !queued.is_empty() {
        runs = queued;
    }
    let wanted = context.param("run").and_then(|time| time.parse().ok()).map(Timestamp);
    if let Some(time) = wanted
        .filter(|_| runs.len() as u64 == MOST_ATTEMPTS && runs.iter().all(|run| run.first_seen() != wanted))
    {
        runs.extend(inquiry.runs(&Query { limit: Some(1), ..submitted_at(filter.clone(), time).into() })?);
    }
    let run = runs.iter().find(|run| wanted.is_some() && run.first_seen() == wanted).or(runs.first());
    let run = run.ok_or_else(|| Refusal::no_such_job(&id))?;
    if selector.member.is_none() && run.id.part.is_some() && run.id.lead() == selector.lead && queue.is_none()
    {
        return tasks::page(context, links.with("jobs", selector), run);
    }
    let mut detail = detail_of(inquiry, filter, run)?;
    detail.run = priced(&detail.run, &tariff_or_none(context.inquiry))?;
    runs.retain(|other| id_of(other) == id_of(&detail.run));
    // The page's commands must not mean another cluster's job.
    let own = &detail.run.association.cluster;
    let links = match own.as_ref().filter(|_| runs.iter().any(|other| other.association.cluster != *own)) {
        Some(cluster) => links.with("cluster", cluster),
        None => links,
    };
    content(context, &links, &detail, &runs)
}

fn submitted_at(filter: Filter, time: Timestamp) -> Filter {
    filter.and(Condition::compare(inner::FIRST_SEEN, Comparison::Equal, time.0 as f64))
}

fn detail_of(inquiry: Inquiry, filter: Filter, run: &Run) -> Result<RunDetail> {
    let (filter, mut found) = (run.first_seen().into_iter().fold(filter, submitted_at), None);
    inquiry.scan_details(&filter.into(), &mut |detail| {
        let is_it = detail.run.id == run.id && detail.run.association.cluster == run.association.cluster;
        found = is_it.then_some(detail).or(found.take());
        Ok(())
    })?;
    Ok(found.unwrap_or_else(|| RunDetail { run: run.clone(), ..RunDetail::default() }))
}

fn content(context: &RequestContext, links: &Links, detail: &RunDetail, attempts: &[Run]) -> Result<Content> {
    let (run, zone) = (&detail.run, context.zone);
    let export = |options| links.with("id", id_of(run)).export("job", options);
    let labelled = |(topic, text): (Topic, _)| (topic.label(), text);
    let is_on_top = |topic| {
        topic == Topic::NextTime || (topic == Topic::Verdict && job::cause_of_slowness(run).is_some())
    };
    let used = usage_lines(run).into_iter().filter(|(label, _)| !is_on_top(*label) && !run.never_started());
    // The files are the next thing to look at when a job has gone wrong.
    let has_gone_wrong = !run.never_started() && !run.goes_on() && why::sentence(run).is_some();
    let (files, details): (Vec<_>, Vec<_>) = (detail_lines(run, zone).into_iter())
        .partition(|(topic, _)| has_gone_wrong && [Topic::Output, Topic::Errors].contains(topic));
    let files = Section::new("files", "What it wrote").stating(files.into_iter().rev().map(labelled));
    let last_attempt = attempts.iter().find(|later| arrays::is_attempt_after(later, run));
    let facts = Section::new("facts", "The job")
        .stating(details.into_iter().map(labelled))
        .stating([labelled(correction_line(detail))])
        .exported(export(""));
    let used = Section::new("used", "What it used").stating(used.map(labelled)).exported(export("")).narrow();
    let facts = if used.facts.is_empty() { facts } else { facts.narrow() };
    let columns = "step,name,state,elapsed_s,step_tasks,cpu_used_s,peak_mem_bytes,read_bytes,write_bytes,gpu_utilization";
    let steps = cut_table("Steps", &chosen(&fields::of_step(), columns), merge::steps(detail), zone);
    let steps = steps.on_phones("step,state,elapsed_s,peak_mem_bytes");
    // The command compares a job's last run.
    let is_last = attempts.first().is_some_and(|newest| newest.submit == run.submit);
    let is_comparable = is_last && !run.goes_on() && !run.never_started();
    let listed = "job_id,attempt,cluster,user,state,submit,elapsed_s,node_list,why";
    let is_of_this_job = |other: &Run| {
        [Key::User, Key::Cluster]
            .iter()
            .all(|key| key.of_association(&other.association) == key.of_association(&run.association))
    };
    let attempts = (attempts.len() > 1).then(|| {
        Section::new(
            "attempts",
            if attempts.iter().all(is_of_this_job) { "Attempts" } else { "Jobs with the same id" },
        )
        .saying("Every run that has had this id, newest first.")
        .exported(export(""))
        .with_table(
            sledger_features::jobs::html::runs("", listed, attempts, links, zone)
                .on_phones("job_id,attempt,state,submit"),
        )
    });
    let programs = merge::programs(&detail.node_records);
    let columns =
        chosen(&job::programs::columns(), "program,cpu_used_s,peak_mem_bytes,start,elapsed_s,steps");
    let programs =
        cut_table("Programs", &columns, programs, zone).on_phones("program,cpu_used_s,peak_mem_bytes");
    let cards = merge::cards(&detail.node_records);
    let columns = "node,gpu,gpu_utilization,gpu_peak_mem_bytes,sm_activity,tensor_activity,mem_activity,throttled_s,xids";
    let columns = fields::with_values(chosen(&job::cards::columns(), columns), &cards);
    let cards =
        cut_table("GPUs", &columns, cards, zone).on_phones("node,gpu,gpu_utilization,gpu_peak_mem_bytes");
    let parts = |section: Section, table: Table, export| {
        (!table.rows.is_empty()).then(|| section.with_table(table).exported(export))
    };
    let usual = is_comparable.then(|| Compared::with_usual(context.inquiry, run)).transpose()?.flatten();
    let sections = [
        start(context, run).map(|section| section.exported(export(""))),
        (!files.facts.is_empty()).then(|| files.exported(export(""))),
        timeline(context, detail).map(|section| {
            let export = export("timeline=1").filter(|_| !section.usage_charts.is_empty());
            section.exported(export)
        }),
        parts(Section::new("programs", "Programs"), programs, export("programs=1")),
        parts(Section::new("gpus", "GPUs"), cards, export("gpus=1")),
        usual.map(|usual| {
            let section = Section::new("usual", "Against its usual runs").saying(usual.in_words(zone));
            section.exported(export("compare=usual"))
        }),
        advice(context, links, run)?,
        (!used.facts.is_empty()).then_some(used),
        Some(facts),
        (!steps.rows.is_empty())
            .then(|| Section::new("steps", "Steps").with_table(steps).exported(export("steps=1"))),
        attempts,
    ];
    Ok(Content {
        badge: run.state().map(|state| (state_in_words(state), tone(state))),
        verdict: Some(last_attempt.map_or_else(|| verdict(run), |last| verdict_after_requeue(run, last))),
        related: (last_attempt.and_then(|last| Link::to("Its last attempt", links.run(last))).into_iter())
            .chain(related(links, run))
            .collect(),
        headlines: if run.never_started() { Vec::new() } else { headlines(run) },
        sections: sections.into_iter().flatten().collect(),
        refresh: run.goes_on().then_some(SECONDS_UNTIL_REFRESH),
        ..Content::titled(&format!("Job {} · {}", run.id, run.rule_or_name().unwrap_or("unnamed")))
    })
}

/// It has a caption only if rows are left out.
fn cut_table<R>(title: &str, columns: &[Column<R>], mut rows: Vec<R>, zone: &TimeZone) -> Table {
    let caption = largest(title, MOST_STEPS, &mut rows);
    Table::new(if caption.is_cut { caption } else { "".into() }, columns, &rows, zone)
}

/// Of a pending run.
pub fn start(context: &RequestContext, run: &Run) -> Option<Section> {
    let lines = waits::lines(context.inquiry, run, context.zone).map(|(topic, text)| (topic.label(), text));
    Some(Section::new("start", "When it will start").stating(lines)).filter(|it| !it.facts.is_empty())
}

fn verdict(run: &Run) -> (String, &'static str) {
    let length = |seconds: Seconds| human::duration(seconds.0 as f64);
    let outcome = why::sentence(run).unwrap_or_else(|| match (run.state(), run.elapsed().map(length)) {
        (Some(State::Completed), Some(elapsed)) => format!("It completed in {elapsed}."),
        (Some(State::Running), Some(elapsed)) => format!("It has been running for {elapsed}."),
        (Some(state), _) => format!("{}.", state_in_words(state)),
        (None, _) => "Its state is unknown.".into(),
    });
    let outcome =
        job::cause_of_slowness(run).into_iter().fold(outcome, |outcome, cause| outcome + " " + &cause);
    let own_hint = sledger_model::verdict::of(run).and_then(sledger_model::verdict::Verdict::hint);
    let advice = match run.goes_on() {
        true => top::alert_words(run).map(|alerts| format!(" Have a look: {alerts}.")),
        false => job::next_time(run).map(|hint| {
            let is_told = |(cause, _): &(&str, &str)| {
                Some(hint) == own_hint || outcome.contains(cause.trim_start_matches("it "))
            };
            let hint = hint.split_once(": ").filter(is_told).map_or(hint, |(_, cure)| cure);
            format!(" {}{}.", hint[..1].to_uppercase(), &hint[1..])
        }),
    };
    let tone = run.state().map_or("plain", tone);
    let tone = if advice.is_some() && tone != "bad" { "warn" } else { tone };
    (human::printable(&(outcome + &advice.unwrap_or_default())).into_owned(), tone)
}

/// How the job went is how its last attempt did.
fn verdict_after_requeue(run: &Run, last: &Run) -> (String, &'static str) {
    let ((of_last, tone), (of_this, _)) = (verdict(last), verdict(run));
    (format!("Slurm ran this job again. {of_last} This page is of an earlier attempt: {of_this}"), tone)
}

fn headlines(run: &Run) -> Vec<Headline> {
    let length = |seconds: Option<Seconds>| seconds.map(|seconds| human::duration(seconds.0 as f64));
    let cost = run.books.as_ref().and_then(|books| Some(books.cost()?.in_currency(books.currency.as_ref())));
    let figures = [
        ("Elapsed", length(run.elapsed()), true),
        ("Waited", length(run.wait()), false),
        ("CPU efficiency", run.cpu_efficiency().map(percent), true),
        ("Memory efficiency", run.memory_efficiency().map(percent), true),
        ("GPU use", run.usage.gpu_utilization().map(percent), run.gpus() > Some(0)),
        ("Time limit used", run.time_efficiency().map(percent), false),
        ("Cost", cost, false),
    ];
    let shown = figures.into_iter().filter(|(_, figure, is_due)| *is_due || figure.is_some());
    shown.map(|(label, figure, _)| Headline::new(label, figure, None)).collect()
}

fn related(links: &Links, run: &Run) -> Vec<Link> {
    let (all, user) = (links.only(&[]), Key::User.of_association(&run.association));
    let of_user = all.labelled(Key::User, user.as_deref());
    let links = [
        run.id
            .member()
            .and_then(|_| Link::to(format!("The whole of job {}", run.id.lead()), links.whole_of(run))),
        run.name()
            .and_then(recurring::workflow_run)
            .and_then(|id| Link::to("Its workflow run", all.with("run", id).page("workflows"))),
        run.rule_or_name().and_then(|name| {
            Link::to(
                "Jobs of this name",
                of_user.labelled(Key::Name, Some(name)).with("period", "all").jobs(),
            )
        }),
        user.as_ref().and_then(|user| Link::to(format!("User {user}"), of_user.page(""))),
        run.association
            .account
            .as_ref()
            .and_then(|name| Link::to(format!("Account {name}"), all.account(name))),
    ];
    links.into_iter().flatten().collect()
}

fn timeline(context: &RequestContext, RunDetail { run, node_records, .. }: &RunDetail) -> Option<Section> {
    let section = Section::new("timeline", "Use over time");
    let Some(whole) = Timeline::of(node_records) else {
        let cause = match run.is_running() {
            true => "No node has sent a snapshot so far. Those come from the SPANK plugin.",
            false => "There is no timeline: only the SPANK plugin records one.",
        };
        return (!run.never_started()).then(|| section.saying(cause));
    };
    let nodes = Vec::from_iter(BTreeSet::from_iter(node_records.iter().map(|record| record.node.as_str())));
    let is_on_one = nodes.len() == 1 && run.nodes().is_none_or(|nodes| nodes == 1);
    let mut usage_charts = vec![timeline_html::charts(
        if is_on_one { nodes[0] } else { "All nodes together" },
        &whole,
        run,
        Some(1.0),
    )];
    usage_charts[0].programs = timeline_html::programs(node_records);
    if is_on_one {
        return Some(Section { usage_charts, ..section }.saying("The dashed line is what was requested."));
    }
    let first =
        context.param("nodes_from").and_then(|node| nodes.iter().position(|own| *own == node)).unwrap_or(0);
    let share = run.nodes().map(|nodes| 1.0 / f64::from(nodes.max(1)));
    let of_node =
        |node: &&str| Some(timeline_html::charts(node, &Timeline::of_node(node_records, node)?, run, share));
    usage_charts.extend(nodes[first..].iter().take(NODES_AT_ONCE).filter_map(of_node));
    let from = |place: usize| Some(context.here_with("nodes_from", nodes.get(place)?)? + "#timeline");
    Some(
        Section { usage_charts, ..section }
            .saying("The dashed line is what was requested, and for a node its even share of that.")
            .leading_to("‹ Previous nodes", from(first.saturating_sub(NODES_AT_ONCE)).filter(|_| first > 0))
            .leading_to(format!("Next nodes, of {} ›", nodes.len()), from(first + NODES_AT_ONCE)),
    )
}

fn advice(context: &RequestContext, links: &Links, run: &Run) -> Result<Option<Section>> {
    let Some(row) = advice::for_job(context.inquiry, run)? else { return Ok(None) };
    let own = advice::html::runs_of(&row, &links.only(&[]));
    let snippets = vec![advice::html::snippet(&row, own.with("period", "all").jobs())];
    let section = Section { snippets, ..Section::new("advice", "What to request next time") };
    Ok(Some(
        section
            .saying("From this user's recent runs of this job. Memory is for each node.")
            .exported(own.export("advise", "")),
    ))
}
