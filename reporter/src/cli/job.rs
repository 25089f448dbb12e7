//! `sledger job`

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};

use super::{
    output::{self, FormatArgs},
    selection::SelectionArgs,
};
use crate::{
    merge,
    model::{
        fields,
        query::{JobSelector, Query},
        run::{Run, RunDetail},
    },
    render::{self, Format, Style, plot::ImageFormat, write_json_object},
    report::{job::unused, totals::Totals},
    system::diagnostics::{WrongUsage, note, stdout, warn},
    table::{Column, human},
};

/// Beyond this many runs, as in a large array, people get a line for each instead of a page.
const MOST_PAGES: u64 = 8;

/// Show one job in full: its runs, steps and nodes, and what it left unused
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sledger job 1234
  sledger job 1234 --plot use.png
  sledger job 400_1 --format json
  sledger job 1234 --steps --format csv")]
pub struct Args {
    /// The job: 1234, an array task such as 400_1, or a component such as 500+1
    #[arg(value_name = "ID", required = true, value_delimiter = ',')]
    ids: Vec<JobSelector>,
    /// Only list the steps
    #[arg(long)]
    steps: bool,
    /// Only list what each node measured for each step
    #[arg(long, conflicts_with = "steps")]
    nodes: bool,
    /// Also draw the use over time, as PNG or SVG; of a requeued job, the last run [default: job.png]
    #[arg(long, value_name = "IMAGE", num_args = 0..=1, default_missing_value = "job.png")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    selection: SelectionArgs,
}

type EachDetail<'a> = &'a dyn Fn(&mut dyn FnMut(RunDetail) -> Result<()>) -> Result<()>;

impl Args {
    pub fn run(self) -> Result<()> {
        self.plot.as_deref().map(ImageFormat::of).transpose()?;
        let mut selection = self.selection.open()?;
        selection.filter.jobs.extend(&self.ids);
        let mut runs = Vec::new();
        selection.scan(|run| {
            runs.push(run.clone());
            Ok(())
        })?;
        let missing = self.ids.iter().filter(|id| !runs.iter().any(|run| id.selects(&run.id)));
        let missing = missing.map(ToString::to_string).collect::<Vec<_>>().join(", ");
        if runs.is_empty() {
            bail!(
                "no job {missing} is recorded that you may see. The plugins record a job when it ends; without them, run `sledger import`"
            );
        } else if !missing.is_empty() {
            warn(format_args!("no job {missing} is recorded that you may see"));
        }

        let query = Query::from(selection.filter.clone());
        let each: EachDetail = &|visit| selection.ledger.scan_details(&query, visit);
        let style = output::style(self.format.format, &selection.zone);
        self.plot.as_ref().map_or(Ok(()), |path| plot(each, &runs, &style, path))?;
        match style.format {
            _ if self.steps => write_parts(each, &style, fields::of_step(), |detail| merge::steps(&detail)),
            _ if self.nodes => write_parts(each, &style, fields::of_node(), |detail| merge::nodes(&detail)),
            Format::Table => write_pages(each, &runs, &style),
            Format::Json => write_nested(each, &style),
            Format::Csv | Format::Tsv | Format::Markdown => {
                Ok(style.write(stdout(), &run_columns(), &runs)?)
            }
        }
    }
}

fn plot(each: EachDetail, runs: &[Run], style: &Style, path: &Path) -> Result<()> {
    if runs.iter().any(|run| run.id != runs[0].id) {
        bail!(WrongUsage(format!("--plot draws one job, task or component, such as {}", runs[0].id)));
    }
    let mut last = RunDetail::default();
    each(&mut |detail| {
        last = detail;
        Ok(())
    })?;
    render::job_timeline::figure(&last, &style.zone)?.save(path)?;
    note(format_args!("Wrote {}", path.display()));
    Ok(())
}

fn run_columns() -> Vec<Column<Run>> {
    let column = Column::<Run>::new;
    let mut columns = fields::of_run();
    columns.extend([
        column("unused_cpu_hours", "UNUSED CPU HOURS", |run| unused(run).cpu_hours.into()),
        column("unused_mem_gib_hours", "UNUSED GiB HOURS", |run| unused(run).memory_gib_hours.into()),
        column("unused_gpu_hours", "UNUSED GPU HOURS", |run| unused(run).gpu_hours.into()),
    ]);
    columns
}

fn write_pages(each: EachDetail, runs: &[Run], style: &Style) -> Result<()> {
    let mut out = stdout();
    if runs.len() as u64 > MOST_PAGES {
        let list =
            "job_id,state,elapsed_s,cpu_efficiency,peak_mem_bytes,mem_efficiency,gpu_utilization,node_list";
        style.write(&mut out, &fields::with_values(fields::named(&fields::of_run(), list), runs), runs)?;
        writeln!(out, "\n`sledger job {}` shows one of them in full.", runs[0].id)?;
    } else {
        let mut separator = "";
        each(&mut |detail| {
            write!(out, "{}", std::mem::replace(&mut separator, "\n"))?;
            Ok(render::job::write(&mut out, &detail, style)?)
        })?;
    }
    if runs.len() > 1 {
        let mut totals = Totals::default();
        runs.iter().for_each(|run| totals.add(run));
        writeln!(out, "\nAll {} together:", human::count(totals.jobs, "run"))?;
        let totals = [totals];
        style.write(&mut out, &fields::with_values(Totals::columns(), &totals)[1..], &totals)?;
    }
    Ok(out.flush()?)
}

/// One row for each step or node, led by the run that it belongs to.
fn write_parts<R>(
    each: EachDetail,
    style: &Style,
    mut columns: Vec<Column<R>>,
    parts: fn(RunDetail) -> Vec<R>,
) -> Result<()> {
    let of_run =
        fields::named(&fields::of_run(), if style.is_table() { "job_id" } else { "cluster,job_id,attempt" });
    if style.is_table() {
        columns.retain(|column| {
            ["step", "name", "node", "state"]
                .iter()
                .chain(render::job::USAGE_FIELDS)
                .any(|name| *name == column.heading.name)
        });
    }
    let headings =
        of_run.iter().map(|column| column.heading).chain(columns.iter().map(|column| column.heading));
    let mut rows = style.rows(stdout(), headings)?;
    each(&mut |detail| {
        let run = detail.run.clone();
        for part in parts(detail) {
            rows.write(
                of_run
                    .iter()
                    .map(|column| column.of(&run))
                    .chain(columns.iter().map(|column| column.of(&part))),
            )?;
        }
        Ok(())
    })?;
    Ok(rows.finish()?)
}

/// One object a run, with its `steps`, and with `node_records` for each step on each node.
fn write_nested(each: EachDetail, style: &Style) -> Result<()> {
    let (of_run, of_step, of_node) = (run_columns(), fields::of_step(), fields::of_node());
    let (mut out, mut separator) = (stdout(), "");
    write!(out, "[")?;
    each(&mut |detail| {
        write!(out, "{}\n{{", std::mem::replace(&mut separator, ","))?;
        write_json_object(
            &mut out,
            of_run.iter().map(|column| (column.heading.name, column.of(&detail.run))),
            &style.zone,
        )?;
        write!(out, ",\n\"steps\":")?;
        style.write(&mut out, &of_step, &merge::steps(&detail))?;
        write!(out, ",\"node_records\":")?;
        style.write(&mut out, &of_node, &merge::nodes(&detail))?;
        Ok(write!(out, "}}")?)
    })?;
    writeln!(out, "\n]")?;
    Ok(out.flush()?)
}
