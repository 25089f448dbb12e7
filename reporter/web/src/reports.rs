//! The commands whose rows the portal gives, as a download or through the API.

use std::io::{BufWriter, Write};

use anyhow::{Result, ensure};
use clap::CommandFactory;
use jiff::tz::TimeZone;
use sledger_draw::{Format, Style};
use sledger_features::{
    accounts, advice, job, jobs, nodes, question::Question, roofline, selection::Selection, statement, top,
    usage, utilization, waste, workflows,
};
use sledger_model::{
    grouping::Groupings,
    inquiry::Inquiry,
    query::{Filter, Order},
    table::Column,
};

use crate::{
    request_context::{Refusal, RequestContext, Words, parse_words},
    workflow,
};

pub struct Report {
    pub name: &'static str,
    pub about: &'static str,
    pub options: fn() -> clap::Command,
    /// Finds the mistakes in a command line that need no ledger to be found.
    pub check: fn(&[String], &TimeZone) -> Result<()>,
    pub write: Writer,
}

type Writer = fn(&RequestContext, &Call, &mut dyn Write) -> Result<()>;

pub struct Call {
    /// As on the command line.
    pub words: Vec<String>,
    pub format: Format,
    /// In place of the portal's.
    pub zone: Option<TimeZone>,
    /// No more rows than these will be read.
    pub rows_wanted: Option<u64>,
}

pub const REPORTS: [Report; 14] = [
    Report::of::<accounts::Question>("The account tree, with totals and budgets"),
    Report::of::<advice::Question>("What recurring jobs should request"),
    Report {
        name: "health",
        about: "The ledger's own health, as `sledger metrics` has it. Only for admins",
        options: || clap::Command::new("health"),
        check: |_, _| Ok(()),
        write: write_health,
    },
    Report {
        write: write_job,
        ..Report::of::<job::Question>("One job in full, or its steps, nodes or samples")
    },
    Report { write: write_jobs, ..Report::of::<jobs::Question>("Runs of jobs, or arrays") },
    Report::of_workflow("nextflow", "The tasks of a Nextflow run"),
    Report::of::<nodes::Question>("Nodes that fail more jobs than chance allows"),
    Report::of::<roofline::Question>("The points of the I/O roofline"),
    Report::of_workflow("snakemake", "The jobs of a Snakemake run"),
    Report::of::<statement::Question>("What an account owes for a period"),
    Report { write: write_top, ..Report::of::<top::Question>("Running and pending jobs") },
    Report::of::<usage::Question>("Hours allocated and used, with waits and costs"),
    Report::of::<utilization::Question>("Use against capacity. Only for admins"),
    Report::of::<waste::Question>("Hours that were unused or lost"),
];

impl Report {
    pub fn called(name: &str) -> Option<&'static Self> {
        REPORTS.iter().find(|report| report.name == name)
    }

    const fn of<Q: Question>(about: &'static str) -> Self {
        Self {
            name: Q::COMMAND,
            about,
            options: Words::<Q>::command,
            check: |words, zone| {
                checked::<Q>(words, zone).and_then(|(question, filter)| question.check(&filter))
            },
            write: |context, call, out| {
                let (question, selection) = call.pose::<Q>(context)?;
                question.write(&selection, &call.style(&selection.zone), out)
            },
        }
    }

    const fn of_workflow(name: &'static str, about: &'static str) -> Self {
        let check = |words: &[String], zone: &TimeZone| checked::<workflows::Question>(words, zone).map(drop);
        Self { name, about, options: Words::<workflows::Question>::command, check, write: write_workflow }
    }

    /// These take `run` or `log`, which [`workflow::find`] reads.
    pub fn is_of_workflow(&self) -> bool {
        ["snakemake", "nextflow"].contains(&self.name)
    }
}

fn checked<Q: clap::Args>(words: &[String], zone: &TimeZone) -> Result<(Q, Filter)> {
    let (question, filter) = parse_words::<Q>(words)?;
    Ok((question, filter.filter(zone)?))
}

impl Call {
    fn pose<'a, Q: Question>(&self, context: &RequestContext<'a>) -> Result<(Q, Selection<'a>)> {
        context.pose_words(&self.words, self.zone.clone())
    }

    fn style(&self, zone: &TimeZone) -> Style {
        Style { format: self.format, zone: zone.clone(), width: None, is_terminal: false }
    }
}

fn write_job(context: &RequestContext, call: &Call, out: &mut dyn Write) -> Result<()> {
    let (question, mut selection) = call.pose::<job::Question>(context)?;
    let is_of_mine = question.ids == [job::Named::Newest(None)] && context.param("allusers").is_none();
    if is_of_mine && selection.filter.users.is_empty() {
        selection.filter.owner = Some(context.person.clone());
    }
    question.write(&selection, &call.style(&selection.zone), out)
}

fn write_jobs(context: &RequestContext, call: &Call, out: &mut dyn Write) -> Result<()> {
    let (mut question, selection) = call.pose::<jobs::Question>(context)?;
    question.rows_wanted = call.rows_wanted;
    if !question.arrays && question.rows_held() >= Order::LONGEST {
        let runs = context.inquiry.group(&selection.filter, &Groupings::default())?.runs;
        let too_many =
            "A sorted list may have 100,000 rows at most. Ask for it unsorted, or use the command.";
        ensure!(runs < Order::LONGEST, Refusal::wrong(too_many));
    }
    question.write(&selection, &call.style(&selection.zone), BufWriter::new(out))
}

fn write_top(context: &RequestContext, call: &Call, out: &mut dyn Write) -> Result<()> {
    let ((question, selection), queue) = (call.pose::<top::Question>(context)?, context.own_queue()?);
    let inquiry =
        queue.as_deref().map_or(context.inquiry, |queue| Inquiry::new(queue, context.inquiry.caveats));
    let style = call.style(&selection.zone);
    question.write(&Selection { inquiry, ..selection }, &style, out)
}

fn write_workflow(context: &RequestContext, call: &Call, out: &mut dyn Write) -> Result<()> {
    let (question, filter) = parse_words::<workflows::Question>(&call.words)?;
    let zone = call.zone.as_ref().unwrap_or(context.zone);
    let workflow = question.narrow(workflow::find(context, &context.filter_of(&filter, zone)?)?);
    Ok(workflows::text::write(out, &call.style(zone), &workflow, question.by, usize::MAX)?)
}

fn write_health(context: &RequestContext, call: &Call, out: &mut dyn Write) -> Result<()> {
    ensure!(
        context.inquiry.sees_everyone(),
        Refusal::forbidden("Only the site's admins see the ledger's health.")
    );
    let mut rows = Vec::new();
    for part in context.portal.source.health(context.inquiry, context.is_by_owner()) {
        for metric in part? {
            let node = |labels: Vec<(_, String)>| labels.into_iter().next().map(|(_, node)| node);
            let samples = metric.samples.into_iter();
            rows.extend(samples.map(|(labels, value)| (metric.name, node(labels), value, metric.help)));
        }
    }
    let column = Column::<(&str, Option<String>, f64, &str)>::new;
    let columns = [
        column("metric", "METRIC", |row| row.0.into()),
        column("node", "NODE", |row| row.1.as_deref().into()),
        column("value", "VALUE", |row| row.2.into()),
        column("help", "HELP", |row| row.3.into()),
    ];
    Ok(call.style(context.zone).write(out, &columns, &rows)?)
}
