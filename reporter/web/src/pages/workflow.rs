//! One run of a workflow.

use anyhow::Result;
use hyper::StatusCode;
use sledger_draw::{
    html::{
        Headline, Section, figure,
        links::Links,
        table::{Caption, Cell, Table, chosen, largest},
    },
    plot::PlotOptions,
};
use sledger_features::{
    advice::{self, MIN_RUNS, most_pressing},
    workflows::{Summary, Trouble, Workflow, WorkflowJob, by_rule},
};
use sledger_model::{
    job_limits::SiteLimits,
    query::Filter,
    table::human::{self, percent},
    workflow::Engine,
};

use super::workflows::log_field;
use crate::{
    frame::{Content, Form},
    request_context::{Refusal, RequestContext},
    scope::WrongForm,
    workflow::find,
};

const ROWS: usize = 100;
const ROWS_OF_TROUBLE: usize = 15;
const ADVISED_RULES: usize = 3;
const SECONDS_UNTIL_REFRESH: u32 = 30;

/// A path that leads to no log is corrected where it was typed.
fn beside_field(context: &RequestContext, error: anyhow::Error) -> anyhow::Error {
    let refusal = error.downcast_ref::<Refusal>().filter(|refusal| refusal.status == StatusCode::BAD_REQUEST);
    let Some((refusal, log)) = refusal.zip(context.param("log")) else { return error };
    let fields = vec![log_field(log, Some(human::printable(&refusal.reason).into_owned()))];
    WrongForm(Form { action: format!("{}/workflows", context.portal.base), fields, ..Form::default() }).into()
}

pub fn page(context: &RequestContext) -> Result<Content> {
    let Workflow { engine, title, jobs } =
        find(context, &Filter::default()).map_err(|error| beside_field(context, error))?;
    let named = if context.param("log").is_some() { "log" } else { "run" };
    let (links, zone) = (&context.links(context.params(&[named])), context.zone);
    let command = if engine == Engine::Nextflow { "nextflow" } else { "snakemake" };
    let (summary, name) = (Summary::of(&jobs), title.rsplit('/').next().unwrap_or_default());
    let count = |trouble: Trouble| {
        let ((show, label), count) = (trouble.names(), jobs.iter().filter(|job| trouble.befell(job)).count());
        Headline::new(
            label,
            // Only the log can tell of a retry.
            (count > 0 || summary.unknown == 0 || trouble == Trouble::Retried).then(|| figure(count as f64)),
            to_jobs(&links.with("show", show)).filter(|_| count > 0),
        )
    };
    let mut headlines = vec![Headline::new("Jobs", Some(figure(summary.jobs as f64)), to_jobs(links))];
    headlines.extend(Trouble::ALL.map(count));
    headlines.extend([
        Headline::new("Wall time", summary.wall_time().map(|time| human::duration(time.0 as f64)), None),
        Headline::new("CPU hours", summary.totals.cpu_hours().map(figure), to_jobs(links)),
        Headline::new("CPU efficiency", summary.totals.cpu_efficiency().map(percent), to_jobs(links)),
    ]);
    let timeline = Section::new("timeline", "Timeline");
    let timeline = match sledger_features::workflows::timeline::figure(
        &format!("{engine:?}: {name}"),
        &jobs,
        zone,
        &PlotOptions::across_a_page(),
    ) {
        Ok(drawn) => Section { picture: Some(drawn.to_svg()?), ..timeline },
        Err(_) => timeline.saying("No job's times are known."),
    };
    let trouble = Trouble::ALL.into_iter().fold(
        Section::new("trouble", "Failures, cancellations and retries"),
        |section, trouble| {
            let ((show, title), mut found) =
                (trouble.names(), Vec::from_iter(jobs.iter().filter(|job| trouble.befell(job))));
            let section = section.exported_as(
                show,
                links.with("show", show).export(command, "").filter(|_| !found.is_empty()),
            );
            let caption = largest(title, ROWS_OF_TROUBLE, &mut found);
            let found = Vec::from_iter(found.into_iter().cloned());
            section.with_table(
                sledger_features::jobs::html::of_workflow(caption, "state,why", &found, links, zone)
                    .on_phones("job_id,rule,state"),
            )
        },
    );
    let (mut advised, ..) = most_pressing(
        advice::workflow::rows(&jobs, &SiteLimits::ask(context.inquiry)?, MIN_RUNS),
        ADVISED_RULES,
    );
    advised.retain(|row| row.advice.has_any());
    let advice = Section {
        snippets: advised
            .iter()
            .map(|row| sledger_features::advice::html::snippet(row, to_jobs(&links.with("rule", &row.name))))
            .collect(),
        ..Section::new("advice", "What to request next time")
            .saying("From the log, the command sledger advise writes this as a profile.")
    };
    let sections = [
        (!trouble.tables.is_empty()).then_some(trouble),
        Some(rules(context, &jobs, links).exported(links.export(command, "by=rule"))),
        Some(timeline.exported(links.export(command, ""))),
        (!advised.is_empty()).then_some(advice),
        Some(listed(context, &jobs, links, command)?),
    ];
    let goes_on = jobs.iter().any(|job| job.run.as_ref().is_some_and(|run| run.goes_on()));
    Ok(Content {
        badge: goes_on.then(|| ("Running".into(), "live")),
        subtitle: summary
            .first_submit
            .map_or(String::new(), |time| format!("It began at {}.", human::time(time, zone))),
        headlines,
        sections: sections.into_iter().flatten().collect(),
        refresh: goes_on.then_some(SECONDS_UNTIL_REFRESH),
        ..Content::titled(&format!("{engine:?}: {name}"))
    })
}

fn to_jobs(links: &Links) -> Option<String> {
    Some(links.page("workflows")? + "#jobs")
}

fn rules(context: &RequestContext, jobs: &[WorkflowJob], links: &Links) -> Section {
    let mut rules = by_rule(jobs);
    let caption = largest("By CPU hours", ROWS, &mut rules);
    let (names, summaries): (Vec<_>, Vec<_>) =
        rules.into_iter().map(|rule| (rule.rule, rule.summary)).unzip();
    let own = || names.iter().map(|name| Some(links.with("rule", name.as_ref()?)));
    let list = "jobs,failed,cpu_hours,cpu_efficiency,mem_efficiency,max_peak_mem_bytes,max_mem_bytes,median_elapsed_s,\
        max_elapsed_s,median_wait_s";
    let table = Table::new(caption, &chosen(&Summary::columns(), list), &summaries, context.zone)
        .led_by("Rule", names.iter().map(|name| Cell::plain(name.as_deref().unwrap_or("(unknown)"))))
        .linking("jobs", own().map(|own| to_jobs(&own?)))
        .linking("failed", own().map(|own| to_jobs(&own?.with("show", "failed"))));
    Section::new("rules", "Rules")
        .with_table(table.on_phones("name,jobs,failed,cpu_efficiency,median_elapsed_s"))
}

fn listed(context: &RequestContext, jobs: &[WorkflowJob], links: &Links, command: &str) -> Result<Section> {
    let narrowing = context.params(&["rule", "show"]);
    let (question, _) = crate::request_context::parse::<sledger_features::workflows::Question>(&narrowing)?;
    let export = narrowing
        .iter()
        .fold(links.clone(), |links, (name, value)| links.with(name, value))
        .export(command, "");
    let chosen = Vec::from_iter(jobs.iter().filter(|job| question.chooses(job)));
    let pages = chosen.len().div_ceil(ROWS).max(1);
    let page = context.param("page").and_then(|page| page.parse().ok()).unwrap_or(1).clamp(1, pages);
    let shown = Vec::from_iter(chosen.iter().skip((page - 1) * ROWS).take(ROWS).copied().cloned());
    let words = [
        question.show.map(|trouble| trouble.names().1.to_owned()),
        question.rule.as_ref().map(|rule| format!("Rule {}", Cell::plain(rule).text)),
    ];
    let words = words.into_iter().flatten().chain([human::count(chosen.len() as u64, "job")]);
    let words =
        Vec::from_iter(words.chain((pages > 1).then(|| format!("page {page} of {pages}")))).join(" · ");
    let list = "state,wait_s,elapsed_s,cpus,cpu_efficiency,mem_bytes,mem_efficiency,gpu_utilization";
    let at = |page: usize| to_jobs(&links.within(context.asked.params.clone().with("page", page)));
    Ok(Section::new("jobs", "Jobs")
        .saying(words)
        .with_table(sledger_features::jobs::html::of_workflow(
            Caption { text: String::new(), is_cut: pages > 1 },
            list,
            &shown,
            links,
            context.zone,
        ))
        .leading_to("All jobs", to_jobs(links).filter(|_| chosen.len() < jobs.len()))
        .leading_to("‹ Previous", at(page - 1).filter(|_| page > 1))
        .leading_to("Next ›", at(page + 1).filter(|_| page < pages))
        .exported(export))
}
