//! The whole cluster, for those who see everyone's jobs.

use anyhow::{Result, ensure};
use sledger_draw::{
    html::{
        Headline, Section, figure,
        links::{Export, Links, Params},
        table::{Cell, Head, Table},
    },
    plot::PlotOptions,
};
use sledger_features::{
    nodes,
    usage::{self, charts},
    utilization,
    utilization::Overview,
};
use sledger_model::{
    condition::Condition,
    fields::inner,
    grouping::TooManyGroups,
    query::Query,
    table::{human, metric::Metric},
    totals::Totals,
};
use sledger_record::Timestamp;

use super::figures;
use crate::{
    frame::Content,
    ranking::{self, Ranked, Totalled},
    request_context::{Posed, Refusal, RequestContext},
    scope::Scope,
};

const WAITS: Totalled = Totalled::Usage(Ranked {
    id: "waits",
    options: "by=partition&waits=1",
    fields: "jobs,wait_median_s,wait_p90_s",
    sort: "-wait_p90_s",
    rows: 10,
});

const GPUS: Totalled = Totalled::Waste(Ranked {
    id: "gpus",
    options: "by=account",
    fields: usage::html::GPUS,
    sort: "-gpu_hours",
    rows: 15,
});

/// The roofline is drawn from the newest so many runs that have counts of operations.
const ROOFLINE_RUNS: u64 = 2000;

pub fn page(context: &RequestContext) -> Result<Content> {
    ensure!(
        context.inquiry.sees_everyone(),
        Refusal::forbidden("This page is made from everyone's jobs, which only admins may see.")
    );
    let scope = Scope::read(context, &Params::default(), &[])?;
    let (filter, links) = (&scope.filter, &scope.links);
    let [users, accounts, days, mut waits] =
        ranking::ask(context, links, [figures::CONSUMERS, GPUS, Totalled::ByDay, WAITS])?;
    let (mut headlines, has_jobs) =
        (figures::headlines(users.usage().totals(), links), !users.usage().rows.is_empty());
    let mut sections = vec![match Overview::gather(context.inquiry, filter, context.zone)? {
        Some(overview) => {
            let share = overview.cpus_by_partition.total.allocated_share().map(human::percent);
            headlines.insert(0, Headline::new("CPUs allocated", share, links.jobs()));
            utilization::html::draw(&overview, &PlotOptions::across_a_page(), links, context.zone)?
        }
        None => {
            let hours = charts::over_time(days.usage(), links);
            let remark = format!(
                "{} Utilisation is unknown, since no history of the nodes is kept for this period.",
                hours.remark
            );
            hours.saying(remark)
        }
    }];
    if has_jobs {
        // A job that names several partitions has not started.
        waits.ranking.usage.rows.retain(|row| row.group.distribution(0).is_some());
        let of_gpus = usage::html::of_gpus(accounts.usage());
        sections.extend([
            waits
                .section(context, "Waits", "Partitions", links)
                .saying("From when a job could have started until it did.")
                .narrow(),
            of_nodes(context, links)?.narrow(),
            accounts
                .having(Totals::gpu_hours)
                .section(context, "GPUs per lab", "Accounts", links)
                .saying(of_gpus),
            users.section(context, "Top consumers", "Users", links).saying(
                if context.param("sort_consumers").is_none() { usage::html::OF_CONSUMERS } else { "" },
            ),
            roofline(context, &scope)?,
        ]);
    }
    sections.push(of_health(context, links));
    Ok(Content {
        subtitle: scope.in_words(context.zone),
        headlines,
        sections,
        form: Some(scope.form),
        ..Content::titled("The cluster")
    })
}

fn of_nodes(context: &RequestContext, links: &Links) -> Result<Section> {
    let Posed { question, selection, export } = context.pose::<nodes::Question>(links, "")?;
    let section = match question.ask(&selection) {
        Err(error) if error.is::<TooManyGroups>() => nodes::html::section(&[], links, context.zone).saying(
            "This period has too many nodes and users for a page. Choose a shorter one, or run the command.",
        ),
        rows => nodes::html::section(&rows?, links, context.zone),
    };
    Ok(section.exported(export))
}

fn roofline(context: &RequestContext, Scope { filter, links, .. }: &Scope) -> Result<Section> {
    let with_io = filter.clone().and(Condition::is_known(inner::IO_POINTS));
    let runs =
        context.inquiry.runs(&Query { newest_first: true, limit: Some(ROOFLINE_RUNS), ..with_io.into() })?;
    let drawn = sledger_features::roofline::views::of_runs(
        &|each| runs.iter().try_for_each(each),
        sledger_features::roofline::Counts::suiting(context.inquiry, filter)?,
        &PlotOptions::across_a_page(),
    )?;
    let mut section =
        sledger_features::roofline::html::section(drawn.map(|drawn| drawn.to_svg()).transpose()?);
    if runs.len() as u64 == ROOFLINE_RUNS {
        section.remark +=
            &format!(" These are the newest {}; the command draws all.", figure(ROOFLINE_RUNS as f64));
    }
    let has_points = section.picture.is_some();
    Ok(section
        .leading_to(
            "The jobs that read the most",
            links.with("sort", "-read_bytes").jobs().filter(|_| has_points),
        )
        .exported(links.export("roofline", "").filter(|_| has_points)))
}

/// The metrics of `sledger metrics` that are about the ledger itself.
fn of_health(context: &RequestContext, links: &Links) -> Section {
    let (mut rows, mut faults) = (Vec::new(), Vec::new());
    for part in context.portal.source.health(context.inquiry, context.is_by_owner()) {
        match part {
            Ok(metrics) => {
                rows.extend(metrics.iter().filter_map(|metric| health_row(context, metric, links)))
            }
            Err(error) => faults.push(format!("Part of this is unknown: {error:#}.")),
        }
    }
    let head = |name, title| Head { name, title, ..Head::default() };
    let table = Table {
        headings: vec![head("name", "Check"), head("why", "Found")],
        rows,
        is_fixed: true,
        ..Table::default()
    };
    let export = links.only(&[]).export("metrics", "").map(|export| Export { csv: None, ..export });
    faults.push(
        "As of now, whatever the period. The command sledger doctor checks more, and gives the cures.".into(),
    );
    Section::new("health", "The ledger's health")
        .saying(human::printable(&faults.join(" ")))
        .with_table(table)
        .exported(export)
}

fn health_row(
    context: &RequestContext,
    Metric { name, help, samples }: &Metric,
    links: &Links,
) -> Option<Vec<Cell>> {
    if *name == "sledger_node_silent" {
        let nodes =
            Vec::from_iter(samples.iter().flat_map(|(labels, _)| labels).map(|(_, node)| node.as_str()));
        return (!nodes.is_empty()).then(|| vec![Cell::plain("Those nodes"), Cell::plain(&nodes.join(", "))]);
    }
    let found = match samples.first().map(|(_, value)| *value) {
        None => Cell::plain(human::UNKNOWN),
        Some(time) if name.ends_with("_timestamp_seconds") => {
            Cell::plain(&human::time(Timestamp(time as i64), context.zone))
        }
        Some(seconds) if name.ends_with("_seconds") => Cell::plain(&human::duration(seconds)),
        Some(bytes) if name.ends_with("_bytes") => Cell::plain(&human::bytes(bytes)),
        Some(count) => {
            let flag = ["partial", "runaway"].into_iter().find(|flag| name.contains(flag) && count > 0.0);
            let link = flag.and_then(|flag| links.only(&[]).with("since", "1d").such_that(flag).jobs());
            Cell {
                link,
                tone: Some(if count > 0.0 { "warn" } else { "good" }),
                ..Cell::plain(&figure(count))
            }
        }
    };
    Some(vec![Cell::plain(help.trim_end_matches('.')), found])
}
