//! `/csv/COMMAND.csv`: what that command prints with `--format csv`, for the options in the URL.

use std::{
    io,
    io::{BufWriter, Write},
};

use anyhow::{Result, bail, ensure};
use jiff::tz::TimeZone;
use sledger_draw::{Format, Style};
use sledger_features::{
    accounts, advice, job, jobs, nodes, question::Question, roofline, statement, top, usage, utilization,
    waste, workflows,
};
use sledger_model::{answer::Caveat, grouping::Groupings, inquiry::Inquiry, query::Order};

use crate::{
    Portal,
    request_context::{Asked, Posed, Refusal, RequestContext, parse},
    workflow,
};

/// The most that the server makes.
const MOST_GROUPS: u64 = 200_000;

/// So much is held back, so that most files that fail have not begun.
const HELD_BYTES: usize = 1 << 16;

fn write_rows(context: &RequestContext, command: &str, out: &mut dyn Write) -> Result<()> {
    let write = match command {
        "accounts" => write_answer::<accounts::Question>,
        "advise" => write_answer::<advice::Question>,
        "job" => write_answer::<job::Question>,
        "jobs" => write_jobs,
        "nodes" => write_answer::<nodes::Question>,
        "roofline" => write_answer::<roofline::Question>,
        "snakemake" | "nextflow" => write_workflow,
        "statement" => write_answer::<statement::Question>,
        "top" => write_top,
        "usage" => write_answer::<usage::Question>,
        "utilization" => write_answer::<utilization::Question>,
        "waste" => write_answer::<waste::Question>,
        _ => bail!(Refusal::not_found("No such file", "There is no such file.")),
    };
    write(context, out)
}

/// A file that lacks runs ends with a row that says so, and one that lacks damaged runs fails. `announce` is given the
/// caveats that are known when the first bytes are sent.
pub fn write(
    portal: &Portal,
    asked: &Asked,
    command: &str,
    out: impl Write,
    announce: impl FnOnce(Vec<String>),
) -> Result<()> {
    let write = |context: &RequestContext| {
        let (caveats, zone) = (context.inquiry.caveats, context.zone);
        let line = |caveat: &Caveat| format!("{}; {}", caveat.kind(), caveat.sentence(zone));
        let begin = Some(|| announce(caveats.so_far().iter().map(line).collect()));
        let mut file = File { out, held: Vec::new(), begin };
        let written = write_rows(context, command, &mut file);
        ensure!(!caveats.so_far().contains(&Caveat::Damaged), Caveat::Damaged.words(zone));
        written?;
        for caveat in caveats.so_far().iter().filter(|caveat| caveat.means_missing_runs()) {
            // In quotes it would not begin with `#`, and readers that skip comments would take it for a row.
            writeln!(file, "# {}", caveat.sentence(zone).replace([',', '"'], ""))?;
        }
        Ok(file.send()?)
    };
    RequestContext::answer(portal, asked, MOST_GROUPS, write).into_parts().0
}

struct File<W, F> {
    out: W,
    held: Vec<u8>,
    begin: Option<F>,
}

impl<W: Write, F: FnOnce()> File<W, F> {
    fn send(&mut self) -> io::Result<()> {
        self.begin.take().into_iter().for_each(|begin| begin());
        self.out.write_all(&self.held).map(|()| self.held.clear())
    }
}

impl<W: Write, F: FnOnce()> Write for File<W, F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.held.len() >= HELD_BYTES {
            self.send()?;
        }
        self.held.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn csv(zone: &TimeZone) -> Style {
    Style { format: Format::Csv, zone: zone.clone(), width: None, is_terminal: false }
}

fn posed<'a, Q: Question>(context: &RequestContext<'a>) -> Result<Posed<'a, Q>> {
    let params = &context.asked.params;
    let dated = if params.get("period").is_some() {
        crate::scope::with_dates(context, params.clone())?
    } else {
        params.clone()
    };
    context.pose(&context.links(dated), "")
}

fn write_answer<Q: Question>(context: &RequestContext, out: &mut dyn Write) -> Result<()> {
    let Posed { question, selection, .. } = posed::<Q>(context)?;
    question.write(&selection, &csv(&selection.zone), out)
}

fn write_jobs(context: &RequestContext, out: &mut dyn Write) -> Result<()> {
    let Posed { question, selection, .. } = posed::<jobs::Question>(context)?;
    if context.param("sort").or(context.param("limit")).is_some() && !question.arrays {
        let runs = context.inquiry.group(&selection.filter, &Groupings::default())?.runs;
        let too_many =
            "A sorted file may have 100,000 rows at most. Download it unsorted, or use the command.";
        ensure!(runs < Order::LONGEST, Refusal::wrong(too_many));
    }
    question.write(&selection, &csv(&selection.zone), BufWriter::new(out))
}

fn write_top(context: &RequestContext, out: &mut dyn Write) -> Result<()> {
    let (Posed { question, mut selection, .. }, queue) =
        (posed::<top::Question>(context)?, context.own_queue()?);
    queue
        .as_deref()
        .into_iter()
        .for_each(|queue| selection.inquiry = Inquiry::new(queue, context.inquiry.caveats));
    question.write(&selection, &csv(context.zone), out)
}

fn write_workflow(context: &RequestContext, out: &mut dyn Write) -> Result<()> {
    let (question, filter) =
        parse::<workflows::Question>(&context.asked.params.clone().without(&["run", "log"]))?;
    let workflow = question.narrow(workflow::find(context, &context.filter_of(&filter, context.zone)?)?);
    Ok(workflows::text::write(out, &csv(context.zone), &workflow, question.by, usize::MAX)?)
}
