//! `/csv/COMMAND.csv`: what that command prints with `--format csv`, for the options in the URL.

use std::io::Write;

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use sledger_columns::sort_runs;
use sledger_draw::{Format, Style};
use sledger_features::{
    accounts::Accounts,
    advice::{Advisor, MIN_RUNS},
    books::priced,
    job,
    jobs::{arrays, arrays::Array, browse},
    roofline,
    statement::Statement,
    top,
    usage::{Row, Usage, Waits},
    utilization::{KEYS, Question},
    waste,
};
use sledger_model::{
    fields,
    grouping::{Groupings, Hours},
    key::Key,
    machine::Resource,
    query::{Filter, JobSelector, Order, Query},
    run::{Run, RunDetail},
    table::Column,
    totals::Term,
};
use sledger_record::Timestamp;
use sledger_site::diagnostics::{collect_warnings, warn};

use super::{
    Portal,
    request_context::{Asked, Refusal, RequestContext},
    scope, workflow,
};

/// The most that the server makes.
const MOST_GROUPS: u64 = 200_000;

/// How a store and a server begin their warning.
const DAMAGE: &str = "damaged runs";

/// A file has no place for a warning, so one that lacks runs fails.
pub fn write(portal: &Portal, asked: &Asked, command: &str, out: &mut impl Write) -> Result<()> {
    let (written, warnings) = collect_warnings(|| write_rows(portal, asked, command, out));
    warnings.iter().for_each(warn);
    match warnings.iter().find(|warning| warning.starts_with(DAMAGE)) {
        Some(damage) => bail!("{damage}"),
        None => written,
    }
}

fn write_rows(portal: &Portal, asked: &Asked, command: &str, out: &mut impl Write) -> Result<()> {
    let context = &RequestContext::begin(portal, asked)?;
    let (ledger, zone) = (&*context.ledger, context.zone);
    let style = &Style { format: Format::Csv, zone: zone.clone(), width: None, is_terminal: false };
    let filter = &context.filter(&asked.params, zone)?;
    let ask = &|groupings: &Groupings| {
        ledger.group(filter, &Groupings { most_groups: Some(MOST_GROUPS), ..groupings.clone() })
    };
    match command {
        "jobs" if context.param("arrays").is_some() => {
            let columns = Array::columns();
            let mut rows = style.rows(out, columns.iter().map(|column| column.heading))?;
            let mut write = |array: &Array| Ok(rows.write(columns.iter().map(|column| column.of(array)))?);
            arrays::list(&|query, each| ledger.scan(query, each), filter, None, None, &mut write)?;
            Ok(rows.finish()?)
        }
        "jobs" => write_jobs(context, filter, style, out),
        "job" => write_job(context, filter, style, out),
        "top" => {
            let queue = context.own_queue()?;
            let runs = top::running(queue.as_deref().unwrap_or(ledger), filter, None, None)?.runs;
            Ok(sledger_features::top::text::write(out, style, &[], &runs)?)
        }
        "usage" => {
            let keys = keys(context)?;
            let usage = Usage::gather(ask, &keys, (Hours::Books, Waits::OfRows), zone)?;
            sledger_features::usage::text::write_rows(
                out,
                style,
                &keys,
                &[Row::columns(), Row::book_columns(false)].concat(),
                &usage.rows,
            )
        }
        "waste" => {
            let keys = keys(context)?;
            let mut rows = Usage::gather(ask, &keys, (Hours::UsageAndWaste, Waits::None), zone)?.rows;
            waste::sort(&mut rows, Term::UnusedCpu);
            sledger_features::usage::text::write_rows(out, style, &keys, &waste::columns(), &rows)
        }
        "advise" => Ok(sledger_features::advice::text::write_rows(
            out,
            style,
            Advisor::of_history(ledger, filter)?.into_rows(MIN_RUNS),
        )?),
        "accounts" => {
            let accounts = Accounts::gather(ledger, filter, ask, zone)?;
            match context.param("budgets") {
                Some(_) => sledger_features::accounts::text::write_budgets(out, style, &accounts),
                None => sledger_features::accounts::text::write_tree(out, style, &accounts, false),
            }
        }
        "statement" => {
            let (filter, zone) = scope::of_statement(context, &asked.params)?;
            let statement = Statement::gather(ledger, &filter, &*ledger.tariff()?, &zone)?;
            sledger_features::statement::sheet::write_rows(out, &statement, &Style { zone, ..style.clone() })
        }
        "utilization" => {
            let keys = keys(context)?;
            ensure!(
                keys.iter().all(|key| KEYS.contains(key)),
                Refusal::wrong("Utilisation cannot be split by that.")
            );
            let resource = if keys.contains(&Key::GpuType) { Resource::Gpu } else { Resource::Cpu };
            let answer = Question::new(&keys, resource, filter, zone)?.ask(ledger, Timestamp::now())?;
            sledger_features::utilization::text::write(out, style, &keys, resource, &answer)
        }
        "roofline" => {
            let each: roofline::EachPoint = &|context| {
                ledger.scan(&filter.clone().into(), &mut |run| {
                    roofline::points_of(run).into_iter().try_for_each(&mut *context)
                })
            };
            sledger_features::roofline::views::write_rows(
                out,
                style,
                &roofline::Survey::of(each, None)?,
                each,
                usize::MAX,
            )
        }
        "snakemake" | "nextflow" => {
            let by = if context.param("by") == Some("rule") {
                sledger_features::workflows::text::Row::Rule
            } else {
                sledger_features::workflows::text::Row::Job
            };
            Ok(sledger_features::workflows::text::write(
                out,
                style,
                &workflow::find(context)?,
                by,
                usize::MAX,
            )?)
        }
        _ => bail!(Refusal::not_found("No such file", "There is no such file.")),
    }
}

fn keys(context: &RequestContext) -> Result<Vec<Key>> {
    let keys = context.param("by").unwrap_or_default().split(',').map(|key| Key::from_str(key, true).ok());
    let is_distinct =
        |keys: &Vec<Key>| keys.iter().enumerate().all(|(place, key)| !keys[..place].contains(key));
    let wrong = || Refusal::wrong("`by` takes keys such as user,month, each once.").into();
    keys.collect::<Option<_>>().filter(is_distinct).ok_or_else(wrong)
}

/// The field that `sort` names, and whether the largest come first.
pub fn order(context: &RequestContext) -> Result<Option<(Column<Run>, bool)>> {
    let read = |typed: &str| {
        let name = typed.trim_start_matches('-');
        let field = fields::find(name)
            .ok_or_else(|| Refusal::wrong(format!("Cannot sort: {}.", fields::lack_of(name))))?;
        Ok((field.column(), typed.starts_with('-')))
    };
    context.param("sort").map(read).transpose()
}

fn write_jobs(context: &RequestContext, filter: &Filter, style: &Style, out: &mut impl Write) -> Result<()> {
    let (order, all) = (order(context)?, Query::from(filter.clone()));
    if order.is_some() {
        let runs = context.ledger.group(filter, &Groupings::default())?.runs;
        let too_many =
            "A sorted file may have 100,000 rows at most. Download it unsorted, or use the command.";
        ensure!(runs < Order::LONGEST, Refusal::wrong(too_many));
    }
    let columns = fields::named(&fields::of_run(), fields::STANDARD);
    let mut rows = style.rows(out, columns.iter().map(|column| column.heading))?;
    let mut write = |run: &Run| Ok(rows.write(columns.iter().map(|column| column.of(run)))?);
    match order {
        Some(_) => sort_runs(order, None, |sort| context.ledger.scan(&all, sort), &mut write)?,
        None => context.ledger.scan(&all, &mut write)?,
    }
    Ok(rows.finish()?)
}

fn write_job(context: &RequestContext, filter: &Filter, style: &Style, out: &mut impl Write) -> Result<()> {
    let id = context.param("id").unwrap_or_default();
    let selector: JobSelector = id.parse().map_err(|_| Refusal::no_such_job(id))?;
    let query = Query::from(Filter { jobs: [selector].into(), ..filter.clone() });
    let first = browse::all(&*context.ledger, &Query { limit: Some(1), ..query.clone() })?;
    ensure!(!first.is_empty(), Refusal::no_such_job(id));
    let each: sledger_features::job::lists::EachDetail =
        &|each: &mut dyn FnMut(RunDetail) -> Result<()>| context.ledger.scan_details(&query, each);
    if context.param("steps").is_some() {
        return sledger_features::job::lists::write_steps(out, each, style);
    } else if context.param("timeline").is_some() {
        return sledger_features::job::lists::write_samples(out, each, style);
    }
    let (columns, tariff) = (job::columns(), context.ledger.tariff()?);
    let mut rows = style.rows(out, columns.iter().map(|column| column.heading))?;
    context.ledger.scan(&query, &mut |run| {
        let run = priced(run, &tariff)?;
        Ok(rows.write(columns.iter().map(|column| column.of(&run)))?)
    })?;
    Ok(rows.finish()?)
}
