//! The whole cluster, for those who see everyone's jobs.

use anyhow::{Result, ensure};
use sledger_draw::{
    html::{
        Headline, Section, figure,
        links::{Export, Links, Params},
        table::{Cell, Head, Table, chosen, largest},
    },
    plot::PlotOptions,
};
use sledger_features::{
    jobs::browse,
    usage::{Row, rankings, rankings::Ranked, several_partitions},
    utilization,
    utilization::Overview,
};
use sledger_model::{
    condition::Condition,
    fields::inner,
    grouping::{Group, Grouping, Hours, Method, roll_up},
    key::Key,
    query::Query,
    table::{human, metric::Metric},
};
use sledger_record::Timestamp;

use super::figures;
use crate::{
    frame::Content,
    request_context::{Refusal, RequestContext, by},
    scope::Scope,
};

const ROWS: usize = 10;
/// The roofline is drawn from the newest so many runs that have counts of operations.
const ROOFLINE_RUNS: u64 = 2000;

pub fn page(context: &RequestContext) -> Result<Content> {
    ensure!(
        context.sees_everyone,
        Refusal::forbidden("This page is made from everyone's jobs, which only admins may see.")
    );
    let scope = Scope::read(context, &Params::default(), &[])?;
    let (filter, links) = (&scope.filter, &scope.links);
    let waits = Grouping {
        measures: vec![Method::Distribution.of("queued_s")],
        ..by(&[Key::Partition], Hours::None)
    };
    let each = [
        by(&[Key::User, Key::Account], Hours::UsageAndWaste),
        by(&[Key::Day], Hours::Usage),
        by(&[Key::Node], Hours::None),
        waits,
    ];
    let [owners, days, nodes, waits] = context.groups(filter, each)?;
    let [users, accounts] = [0, 1].map(|place| roll_up(&owners, &[place]));
    let mut headlines = figures::headlines(&figures::total(&owners), links);
    let utilization = match Overview::gather(&*context.ledger, filter, context.zone)? {
        Some(overview) => {
            let share = overview.cpus_by_partition.total.allocated_share().map(human::percent);
            headlines.insert(0, Headline::new("CPUs allocated", share, links.jobs()));
            let section =
                utilization::html::draw(&overview, &PlotOptions::across_a_page(), links, context.zone)?;
            section.exported(links.export("utilization", &format!("by={}", overview.period.heading().name)))
        }
        None => {
            let hours = sledger_features::usage::charts::over_time(&days, links)
                .exported(links.export("usage", "by=day"));
            let remark = format!(
                "{} Utilisation is unknown, since no history of the nodes is kept for this period.",
                hours.remark
            );
            hours.saying(remark)
        }
    };
    let failing =
        rankings::failing(Ranked { kind: "By failed jobs", key: Key::Node, groups: &nodes }, ROWS, links);
    let consumers = rankings::consumers(&[Ranked { kind: "Users", key: Key::User, groups: &users }], links);
    let sections = vec![
        utilization,
        of_waits(context, several_partitions::spread(waits, &[Key::Partition], filter), links).narrow(),
        Section::new("nodes", "Nodes that fail jobs")
            .saying(if failing.is_some() {
                "A job counts on each of its nodes, whatever made it fail."
            } else {
                "No job failed on a known node."
            })
            .with_table(failing.unwrap_or_default())
            .exported(links.export("usage", "by=node"))
            .narrow(),
        rankings::gpus(&accounts, links).exported(links.export("usage", "by=account")),
        consumers.exported(links.export("waste", "by=user")),
        roofline(context, &scope)?,
        of_health(context, links),
    ];
    Ok(Content {
        subtitle: scope.in_words(context.zone),
        headlines,
        sections,
        form: Some(scope.form),
        ..Content::titled("The cluster")
    })
}

fn of_waits(context: &RequestContext, groups: Vec<Group>, links: &Links) -> Section {
    let mut rows = Vec::from_iter(groups.into_iter().map(Row::from));
    rows.sort_by_key(|row| std::cmp::Reverse(row.group.totals.jobs));
    let caption = largest("Partitions", ROWS, &mut rows);
    let own = || rows.iter().map(|row| links.labelled(Key::Partition, row.group.labels[0].as_deref()));
    let table =
        Table::new(caption, &chosen(&Row::columns(), "jobs,wait_median_s,wait_p90_s"), &rows, context.zone)
            .led_by(
                "Name",
                rows.iter().map(|row| Cell::plain(row.group.labels[0].as_deref().unwrap_or("(none)"))),
            )
            .linking("jobs", own().map(|own| own.jobs()))
            .linking("wait_p90_s", own().map(|own| own.with("sort", "-queued_s").jobs()));
    (Section::new("waits", "Waits")
        .saying("From when a job could have started until it did.")
        .with_table(table))
    .exported(links.export("usage", "by=partition"))
}

fn roofline(context: &RequestContext, Scope { filter, links, .. }: &Scope) -> Result<Section> {
    let with_io = filter.clone().and(Condition::is_known(inner::IO_POINTS));
    let runs = browse::all(
        &*context.ledger,
        &Query { newest_first: true, limit: Some(ROOFLINE_RUNS), ..with_io.into() },
    )?;
    let drawn = sledger_features::roofline::views::of_runs(
        &|each| runs.iter().try_for_each(each),
        &PlotOptions::across_a_page(),
    )?;
    let mut section =
        sledger_features::overview::html::roofline(drawn.map(|drawn| drawn.to_svg()).transpose()?);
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
    for part in context.portal.source.health(&*context.ledger, context.is_by_owner()) {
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
