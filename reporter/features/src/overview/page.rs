//! Which answers make up the page of `sledger report`.

use std::sync::Arc;

use anyhow::{Result, ensure};
use jiff::tz::TimeZone;
use sledger_columns::{group_priced, group_runs};
use sledger_draw::{
    html::{Page, links::Links},
    plot::{Figure, PlotOptions},
};
use sledger_model::{
    accounts::budget::by_account, answer::Caveat, books::tariff::Tariff, condition::Condition, fields::inner,
    grouping::Groupings, query::Filter,
};

use super::{
    Overview,
    html::{self, Extras, JobLists, LISTED_JOBS},
};
use crate::{
    accounts::Accounts,
    advice::{self, Advisor, MIN_RUNS},
    annual::{self, Annual},
    books,
    jobs::{arrays, browse},
    roofline,
    selection::{Selection, words},
    usage::caveats_of_gaps,
    utilization,
    workflows::{self, ForAdvice, WorkflowJob},
};

fn svg(figure: Option<Figure>) -> Result<Option<String>> {
    figure.map(|figure| figure.to_svg()).transpose()
}

fn such_that(filter: &Filter, conditions: &[Condition]) -> Filter {
    conditions.iter().cloned().fold(filter.clone(), Filter::and)
}

pub fn of_selection(selection: &Selection, title: Option<&str>, options: &PlotOptions) -> Result<Page> {
    let Selection { inquiry, filter, zone } = selection;
    let ask = |conditions: &[Condition], groupings: &Groupings| match conditions {
        [] => selection.group(groupings),
        _ => inquiry.group(&such_that(filter, conditions), groupings),
    };
    let overview = Overview::gather(&ask, zone)?;
    ensure!(overview.runs > 0, "no job matches, so there is nothing to report");
    inquiry.caveats.extend(caveats_of_gaps(overview.by_day.gaps));
    let charged = Accounts::groups(selection)?;
    let hours = utilization::Overview::gather(*inquiry, filter, zone)?;
    let with_io = filter.clone().and(Condition::is_known(inner::IO_POINTS)).into();
    let counts = roofline::Counts::suiting(*inquiry, filter)?;
    // One node's failure requeues many jobs, which must not take up the list.
    let failed = browse::largest(*inquiry, &browse::failed(filter), "end", 50 * LISTED_JOBS)?;
    let mut failed = arrays::last_attempts(*inquiry, failed)?;
    failed.truncate(LISTED_JOBS as usize);
    let year = Annual::gather(selection)?;
    let subject = year
        .as_ref()
        .map_or("Slurm jobs".into(), |year| format!("The year {} in Slurm jobs", year.name(zone)));
    let extras = Extras {
        title: title.map_or_else(|| words::describe(&subject, filter), String::from),
        filter: filter.clone(),
        names: "Job names",
        is_pruned: inquiry.caveats.so_far().iter().any(|caveat| matches!(caveat, Caveat::Pruned(_))),
        timeline: None,
        roofline: svg(roofline::views::of_runs(&|visit| inquiry.scan(&with_io, visit), counts, options)?)?,
        accounts: (!inquiry.tree()?.is_empty())
            .then(|| Accounts::of_groups(selection, &charged))
            .transpose()?,
        advice: Advisor::of_advisable(*inquiry, filter, MIN_RUNS)?.into_rows(MIN_RUNS),
        utilization: hours
            .map(|hours| utilization::html::draw(&hours, options, &Links::default(), zone))
            .transpose()?,
        lists: JobLists::Runs {
            failed,
            longest: browse::largest(*inquiry, filter, "elapsed_s", LISTED_JOBS)?,
        },
    };
    let mut page = html::page(overview, extras, zone);
    books::html::add_books(&mut page, &charged.groups[0], &|groupings| selection.group(groupings), zone)?;
    if let Some(year) = year {
        annual::html::add_to(&mut page, year, zone);
    }
    Ok(page)
}

pub fn of_workflow(
    found: ForAdvice,
    (filter, zone): (Filter, &TimeZone),
    tariff: Arc<Tariff>,
    title: Option<&str>,
    options: &PlotOptions,
) -> Result<Page> {
    let (advice, workflow) =
        (advice::workflow::rows(found.evidence(), &found.limits, MIN_RUNS), found.workflow);
    let runs = Vec::from_iter(workflow.jobs.iter().filter_map(WorkflowJob::named_after_rule));
    ensure!(!runs.is_empty(), "none of the workflow's jobs is known, so there is nothing to report");
    // The filter has chosen them already, and under their own names.
    let window = Filter { since: filter.since, until: filter.until, ..Filter::default() };
    let of_runs = |window: &Filter, groupings: &Groupings| {
        group_runs(window, groupings, |add| runs.iter().try_for_each(add))
    };
    let ask = |conditions: &[Condition], groupings: &Groupings| {
        group_priced(&such_that(&window, conditions), groupings, || Ok(Arc::clone(&tariff)), of_runs)
    };
    let overview = Overview::gather(&ask, zone)?;
    let charged = ask(&[], &Groupings::new(vec![by_account(&[])], zone))?;
    let counts = roofline::Counts::suiting_runs(&runs);
    let own_title =
        format!("{:?}: {}", workflow.engine, workflow.title.rsplit('/').next().unwrap_or_default());
    let extras = Extras {
        timeline: svg(workflows::timeline::figure(&own_title, &workflow.jobs, zone, options).ok())?,
        title: title.map_or(own_title, String::from),
        filter,
        names: "Rules",
        is_pruned: false,
        roofline: svg(roofline::views::of_runs(&|visit| runs.iter().try_for_each(visit), counts, options)?)?,
        accounts: None,
        advice,
        utilization: None,
        lists: JobLists::Workflow(workflow.jobs),
    };
    let mut page = html::page(overview, extras, zone);
    books::html::add_books(&mut page, &charged.groups[0], &|groupings| ask(&[], groupings), zone)?;
    Ok(page)
}
