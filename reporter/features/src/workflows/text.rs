//! A workflow's jobs, rules and closing summary, as tables and as rows for programs.

use std::io::{self, Write};

use sledger_draw::Style;
use sledger_model::{
    fields,
    run::Run,
    table::{
        Column, Heading, Value,
        human::{self, count, printable},
    },
    totals::Totals,
};

use super::{RuleSummary, Summary, Workflow, WorkflowJob, by_rule};
use crate::workflows::question::RowKind;

const RUN_FIELDS_IN_TABLE: &str =
    "state,wait_s,elapsed_s,cpus,cpu_efficiency,mem_bytes,peak_mem_bytes,time_limit_s,gpus,gpu_utilization";
const RULE_FIELDS_IN_TABLE: &str = "jobs,failed,unknown,cpu_hours,gpu_hours,cpu_efficiency,mem_efficiency,\
    median_peak_mem_bytes,max_peak_mem_bytes,median_elapsed_s,max_elapsed_s,max_mem_bytes,median_wait_s";
const FAILURES_LISTED: usize = 20;

/// A table holds the last `limit` jobs, and is followed by the summary.
pub fn write(
    mut out: impl Write,
    style: &Style,
    workflow: &Workflow,
    by: RowKind,
    limit: usize,
) -> io::Result<()> {
    let jobs = &workflow.jobs;
    match (by, style.is_table()) {
        (RowKind::Job, true) => write_job_table(&mut out, style, jobs, limit)?,
        (RowKind::Job, false) => write_jobs(&mut out, style, jobs)?,
        (RowKind::Rule, _) => write_rules(&mut out, style, &by_rule(jobs))?,
        (RowKind::Run, true) => {}
        (RowKind::Run, false) => style.write(&mut out, &Summary::columns(), [&Summary::of(jobs)])?,
    }
    if style.is_table() {
        let gap = if by == RowKind::Run { "" } else { "\n" };
        writeln!(out, "{gap}{:11}{}", format!("{:?}", workflow.engine), printable(&workflow.title))?;
        write_summary(&mut out, style, jobs)?;
    }
    out.flush()
}

fn write_jobs(out: impl Write, style: &Style, jobs: &[WorkflowJob]) -> io::Result<()> {
    let (mut of_run, own) = (fields::named(&fields::of_run(), fields::STANDARD), WorkflowJob::columns());
    let later = fields::split_off_later(&mut of_run);
    let mut rows = style.rows(out, headings(&of_run).chain(headings(&own)).chain(headings(&later)))?;
    for job in jobs {
        let field = |column| job.run_field(column);
        rows.write(of_run.iter().map(field).chain(values(&own, job)).chain(later.iter().map(field)))?;
    }
    rows.finish()
}

/// The last `limit` jobs.
fn write_job_table(out: &mut impl Write, style: &Style, all: &[WorkflowJob], limit: usize) -> io::Result<()> {
    let jobs = &all[all.len().saturating_sub(limit)..];
    let mut own = fields::with_values(fields::named(&WorkflowJob::columns(), "rule,wildcards,try"), jobs);
    own.insert(0, Column::new("job_id", "JOB", |job| job.id().into()));
    let mut of_run = fields::named(&fields::of_run(), RUN_FIELDS_IN_TABLE);
    of_run.retain(|column| {
        column.heading.name == "state" || jobs.iter().any(|job| says_something(&job.run_field(column)))
    });
    let mut rows = style.rows(&mut *out, headings(&own).chain(headings(&of_run)))?;
    for job in jobs {
        let field = |column: &Column<_>| match (&job.run, column.heading.name) {
            (None, "state") => "unknown".into(),
            _ => job.run_field(column),
        };
        rows.write(values(&own, job).chain(of_run.iter().map(field)))?;
    }
    rows.finish()?;
    if all.len() > limit {
        let all = all.len();
        writeln!(
            out,
            "These are the last {limit} of {all} jobs. --by rule sums them up, --format csv gives all."
        )?;
    }
    Ok(())
}

fn write_rules(out: impl Write, style: &Style, rules: &[RuleSummary]) -> io::Result<()> {
    let mut columns = Summary::columns();
    if style.is_table() {
        columns = fields::named(&columns, RULE_FIELDS_IN_TABLE);
        columns.retain(|column| {
            column.heading.name == "failed"
                || rules.iter().any(|rule| says_something(&column.of(&rule.summary)))
        });
    }
    let mut rows =
        style.rows(out, [Heading { name: "rule", title: "RULE" }].into_iter().chain(headings(&columns)))?;
    for rule in rules {
        rows.write([rule.rule.as_ref().into()].into_iter().chain(values(&columns, &rule.summary)))?;
    }
    rows.finish()
}

fn write_summary(out: &mut impl Write, style: &Style, jobs: &[WorkflowJob]) -> io::Result<()> {
    let summary = Summary::of(jobs);
    let time = |time| human::time(time, &style.zone);
    let wall_time =
        summary.wall_time().zip(summary.first_submit.zip(summary.last_end)).map(|(wall, (from, to))| {
            format!("{}, from {} to {}", human::duration(wall.0 as f64), time(from), time(to))
        });
    let queued = summary.total_wait.zip(summary.wait).map(|(total, wait)| {
        let [total, median, max] = [total.0 as f64, wait.median, wait.max].map(human::duration);
        format!("{total} over all jobs; median {median}, longest {max}")
    });
    let totals = &summary.totals;
    let lost = [Totals::cpu_hours, Totals::gpu_hours].map(|hours| summary.lost_hours(hours));
    let idle = hours([summary.idle_cpu_hours, summary.idle_gpu_hours, summary.idle_memory_gib_hours]);
    let lines = [
        ("Jobs", Some(states(jobs))),
        ("Wall time", wall_time),
        ("Queued", queued),
        ("Allocated", hours([totals.cpu_hours(), totals.gpu_hours(), totals.memory_gib_hours()])),
        ("Wasted", hours([lost[0], lost[1], None]).map(|hours| format!("{hours} in failed jobs"))),
        ("Wasted", idle.map(|hours| format!("{hours} allocated and left idle"))),
    ];
    let mut last = "";
    for (label, text) in lines.into_iter().filter_map(|(label, text)| Some((label, text?))) {
        writeln!(out, "{:11}{text}", if std::mem::replace(&mut last, label) == label { "" } else { label })?;
    }
    write_failures(out, jobs)
}

/// `6: 4 completed, 1 failed, 1 unknown`
fn states(jobs: &[WorkflowJob]) -> String {
    let mut states = std::collections::BTreeMap::<_, u64>::new();
    for job in jobs {
        let state = job.run.as_ref().and_then(|run| run.state());
        *states.entry((state.is_none(), state)).or_default() += 1;
    }
    let each = states.iter().map(|((_, state), jobs)| {
        format!("{jobs} {}", state.map_or("unknown", |state| state.name()).to_lowercase().replace('_', " "))
    });
    format!("{}: {}", jobs.len(), each.collect::<Vec<_>>().join(", "))
}

/// CPU, GPU and memory hours, without those that are unknown or zero.
fn hours(figures: [Option<f64>; 3]) -> Option<String> {
    let named = figures.into_iter().zip(["CPU", "GPU", "GiB"]).filter_map(|(hours, unit)| {
        hours.filter(|hours| *hours > 0.0).map(|hours| format!("{} {unit} hours", human::number(hours)))
    });
    named.reduce(|all, next| format!("{all}, {next}"))
}

fn write_failures(out: &mut impl Write, jobs: &[WorkflowJob]) -> io::Result<()> {
    let failed: Vec<&WorkflowJob> = jobs.iter().filter(|job| job.has_failed()).collect();
    if !failed.is_empty() {
        writeln!(out, "\nFailed jobs")?;
    }
    for job in failed.iter().take(FAILURES_LISTED) {
        let submission = &job.submission;
        let outcome = job.run.as_ref().map(|run| &run.outcome);
        let facts = [
            submission.rule.as_ref().map(ToString::to_string),
            submission.wildcards.as_ref().map(ToString::to_string),
            submission.try_number.map(|number| format!("try {number}")),
            outcome.and_then(|outcome| outcome.state).map(|state| match state {
                sledger_record::State::Completed => {
                    "COMPLETED, but the workflow reported an error".to_owned()
                }
                _ => state.to_string(),
            }),
            outcome
                .and_then(|outcome| outcome.exit_code)
                .filter(|code| *code != 0)
                .map(|code| format!("exit {code}")),
            job.run.as_ref().and_then(memory_as_cause).map(str::to_owned),
        ];
        writeln!(
            out,
            "  {}  {}",
            job.id(),
            printable(&facts.into_iter().flatten().collect::<Vec<_>>().join("  "))
        )?;
        submission.logs.iter().try_for_each(|log| writeln!(out, "      {}", printable(log)))?;
    }
    if let Some(more) = failed.len().checked_sub(FAILURES_LISTED).filter(|more| *more > 0) {
        writeln!(out, "  and {}: --format csv gives all, with their logs", count(more as u64, "more job"))?;
    }
    Ok(())
}

/// Snakemake exits with 1 whatever became of the rule's command.
fn memory_as_cause(run: &Run) -> Option<&'static str> {
    match run.state()? {
        sledger_record::State::OutOfMemory => None,
        _ if run.ran_out_of_memory() => Some("out of memory"),
        _ => (run.memory_efficiency() > Some(1.0)).then_some("over its memory limit"),
    }
}

fn says_something(value: &Value) -> bool {
    ![Value::Unknown, Value::Count(0), Value::Number(0.0)].contains(value)
}

fn headings<R>(columns: &[Column<R>]) -> impl Iterator<Item = Heading> {
    columns.iter().map(|column| column.heading)
}

fn values<'a, R>(columns: &[Column<R>], row: &'a R) -> impl Iterator<Item = Value<'a>> {
    columns.iter().map(|column| column.of(row))
}
