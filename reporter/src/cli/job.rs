//! `sledger job`

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use sledger_draw::{
    Format, Style,
    plot::{ImageFormat, PlotOptions},
};
use sledger_features::{books::priced, job, job::lists::EachDetail};
use sledger_model::{
    query::{JobSelector, Query},
    run::{Mark, Run, RunDetail},
};
use sledger_site::diagnostics::{WrongUsage, fail_afterwards, note, stdout, warn};

use super::{
    output::{self, FormatArgs},
    plot_args::PlotArgs,
    selection::SelectionArgs,
};

/// Show one job in full: its runs, steps and nodes, and what it left unused
#[derive(clap::Args)]
#[command(mut_arg("title", |title| title.requires("plot")), mut_arg("size", |size| size.requires("plot")))]
#[command(after_help = "Examples:
  sledger job 1234
  sledger job 1234 --plot use.png
  sledger job 400_1 --format json
  sledger job 1234 --steps --format csv
  sledger job 1234 --timeline --format csv")]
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
    /// Only list the samples: what each step used on each node, over time
    #[arg(long, conflicts_with_all = ["steps", "nodes"])]
    timeline: bool,
    /// Also draw the use over time, as PNG, SVG or PDF; of a requeued job, the last run [default: job.png]
    #[arg(long, value_name = "IMAGE", num_args = 0..=1, default_missing_value = "job.png")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    look: PlotArgs,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    selection: SelectionArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        self.plot.as_deref().map(ImageFormat::of).transpose()?;
        let mut selection = self.selection.open()?;
        selection.filter.jobs.extend(&self.ids);
        // A bad rate is no reason to keep a job from its owner.
        let tariff = match selection.ledger.tariff() {
            Err(error) if !(self.steps || self.nodes || self.timeline) => {
                fail_afterwards(format_args!("{error:#}"));
                Default::default()
            }
            tariff => tariff.unwrap_or_default(),
        };
        let mut runs = Vec::new();
        selection.scan(|run| {
            runs.push(priced(run, &tariff)?);
            Ok(())
        })?;
        let missing = self.ids.iter().filter(|id| !runs.iter().any(|run| id.selects(&run.id)));
        let missing = missing.map(ToString::to_string).collect::<Vec<_>>().join(", ");
        if runs.is_empty() {
            bail!(
                "no job {missing} is recorded that you may see. One that was just submitted shows within a minute; without the plugins, run `sledger import`"
            );
        } else if !missing.is_empty() {
            warn(format_args!("no job {missing} is recorded that you may see"));
        }
        let unsampled = runs.iter().filter(|run| self.timeline && !run.marks.has(Mark::FromNodes)).count();
        if unsampled == runs.len() {
            bail!("there is no timeline: only the SPANK plugin records one");
        } else if unsampled > 0 {
            warn(format_args!("{unsampled} of {} runs have no samples from the SPANK plugin", runs.len()));
        }

        let query = Query::from(selection.filter.clone());
        let each: EachDetail = &|visit| {
            selection.ledger.scan_details(&query, &mut |detail| {
                visit(RunDetail { run: priced(&detail.run, &tariff)?, ..detail })
            })
        };
        let style = output::style(self.format.format, &selection.zone);
        self.plot.as_ref().map_or(Ok(()), |path| plot(each, &runs, &style, &self.look.look(), path))?;
        match style.format {
            _ if self.steps => sledger_features::job::lists::write_steps(stdout(), each, &style),
            _ if self.nodes => sledger_features::job::lists::write_nodes(stdout(), each, &style),
            _ if self.timeline => sledger_features::job::lists::write_samples(stdout(), each, &style),
            Format::Table => sledger_features::job::lists::write_pages(stdout(), each, &runs, &style),
            Format::Json => sledger_features::job::lists::write_nested(stdout(), each, &style),
            Format::Csv | Format::Tsv | Format::Markdown => {
                Ok(style.write(stdout(), &job::columns(), &runs)?)
            }
        }
    }
}

fn plot(each: EachDetail, runs: &[Run], style: &Style, look: &PlotOptions, path: &Path) -> Result<()> {
    if runs.iter().any(|run| run.id != runs[0].id) {
        bail!(WrongUsage(format!("--plot draws one job, task or component, such as {}", runs[0].id)));
    }
    let mut last = RunDetail::default();
    each(&mut |detail| {
        last = detail;
        Ok(())
    })?;
    sledger_features::job::timeline_plot::figure(&last, &style.zone, look)?.save(path)?;
    note(format_args!("Wrote {}", path.display()));
    Ok(())
}
