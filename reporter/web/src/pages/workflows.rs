//! The workflow runs that the jobs' names give away, and a way to any other.

use anyhow::Result;
use sledger_draw::html::{
    Section,
    links::Params,
    table::{Cell, Table, chosen, largest},
};
use sledger_model::{
    fields::inner,
    grouping::{Group, Grouping, Groupings, Hours, Method},
    key::Key,
    recurring,
    table::{Column, Value},
    totals::Totals,
};
use sledger_record::Timestamp;

use crate::{
    frame::{Content, Field},
    request_context::RequestContext,
    scope::Scope,
};

const ROWS: usize = 100;
/// Snakemake's Slurm executor names every job after the run's UUID.
const ENDS_IN_UUID: &str = "*????????-????-????-????-????????????";

pub fn page(context: &RequestContext) -> Result<Content> {
    let mut scope = Scope::read(context, &Params::default(), &[])?;
    let links = &scope.links.such_that(&format!("name ~ '{ENDS_IN_UUID}'"));
    let grouping = Grouping {
        measures: vec![Method::Least.of(inner::FIRST_SEEN)],
        splits: [Key::SlurmName, Key::User].map(Key::split).into(),
        hours: Hours::Usage,
        whole_at: None,
    };
    let groupings = Groupings::new(vec![grouping], context.zone);
    let mut runs =
        context.inquiry.group(&context.select(links.scope())?.filter, &groupings)?.groups.remove(0);
    runs.retain(|run| run.labels[0].as_deref().and_then(recurring::workflow_run).is_some());
    runs.sort_by_key(|run| std::cmp::Reverse(run.whole(0)));
    let caption = largest("Newest first", ROWS, &mut runs);
    let own = [
        Column::<Group>::new("user", "", |run| run.labels[1].as_ref().into()),
        Column::new("submit", "", |run| run.whole(0).map_or(Value::Unknown, |time| Timestamp(time).into())),
        Column::new("failed_jobs", "", |run| run.totals.failed_jobs.into()),
    ];
    let columns = chosen(
        &[&own[..], &Totals::columns()].concat(),
        "user,submit,jobs,failed_jobs,cpu_hours,cpu_efficiency",
    );
    let name = |run: &Group| {
        let name = run.labels[0].as_deref().unwrap_or_default();
        let link =
            recurring::workflow_run(name).and_then(|id| links.only(&[]).with("run", id).page("workflows"));
        Cell { link, ..Cell::plain(name) }
    };
    let of_runs = || runs.iter().map(|run| scope.links.labelled(Key::Name, run.labels[0].as_deref()));
    let table = (Table::new(caption, &columns, &runs, context.zone).led_by("Run", runs.iter().map(name)))
        .linking("jobs", of_runs().map(|own| own.jobs()))
        .linking("failed_jobs", of_runs().map(|own| own.failed().jobs()))
        .on_phones("name,jobs,failed_jobs");
    let others = match context.is_by_owner() {
        true => "For Nextflow and other executors, give the run's log above.",
        false => "For Nextflow and other executors, a portal of your own (sledger web) reads the run's log.",
    };
    let found = if runs.is_empty() {
        "No run is in this period."
    } else {
        "These are the runs of its Slurm executor."
    };
    let section = Section::new("runs", "Snakemake runs")
        .saying(format!("{found} {others}"))
        .with_table(table)
        .exported(links.export("usage", "by=slurm_name,user"));
    let subtitle = scope.in_words(context.zone);
    scope.form.fields.extend(context.is_by_owner().then(|| log_field("", None)));
    Ok(Content { subtitle, sections: vec![section], form: Some(scope.form), ..Content::titled("Workflows") })
}

pub fn log_field(value: &str, error: Option<String>) -> Field {
    Field {
        name: "log",
        label: "A log of Snakemake or Nextflow, or the workflow's folder",
        hint: "/home/you/project",
        value: value.into(),
        error,
        suggestions: Vec::new(),
    }
}
