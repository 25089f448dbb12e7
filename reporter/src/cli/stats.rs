//! `sledger stats`

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use sledger_draw::{file::write_whole, plot::ImageFormat};
use sledger_features::{
    selection::Selection,
    stats::{Census, Jobs, Metric, Relation, Replay, Scale, lines, plots::Plots},
};
use sledger_model::{key::Key, table::human::count};
use sledger_record::State;
use sledger_site::diagnostics::{note, stdout, warn};

use super::{output, output::FormatArgs, plot_args::PlotArgs, selection::SelectionArgs, source::NoStore};

const TABLE_GROUPS: usize = 12;
const OLD_DEFAULT_DUMP: &str = "slurm_output.csv";

/// Leaves room for the rest of a file's name.
const LONGEST_PREFIX_BYTES: usize = 100;

/// Describe how CPUs, time, memory and I/O are distributed for each job name, and plot their relations
#[derive(clap::Args)]
#[command(mut_arg("data", |data| data.short('d')))]
#[command(mut_arg("title", |title| title.requires("make_plot")), mut_arg("size", |size| size.requires("make_plot")))]
#[command(after_help = "Only completed jobs count, unless --state names others.

The files keep sacct's names, but MaxRSS, MaxDiskRead and MaxDiskWrite hold a job's total over all its tasks,
as peak_mem_bytes, read_bytes and write_bytes do, and not its largest task's figure.

Examples:
  sledger stats --me -q 'align*'
  sledger stats -d slurm_output.csv -r -p -o results
  sledger stats --by user --state TIMEOUT,OOM --format csv")]
// Here -r is the report.
#[command(mut_arg("partition", |partition| partition.short(None)))]
pub struct Args {
    /// Only jobs of this name, which also begins the files' names; * and ? match any text and any character
    #[arg(short, long, value_name = "NAME", conflicts_with = "name")]
    query: Option<String>,
    /// Leave out the jobs that lack one of the five metrics
    #[arg(short, long)]
    clean: bool,
    /// Write completed_job_statistics.csv, in the layout of pandas' describe
    #[arg(short = 'r', long, alias = "make_report")]
    make_report: bool,
    /// Plot each metric against CPUs and against data read, with a least-squares fit, and print the fits
    #[arg(short = 'p', long, alias = "make_plot")]
    make_plot: bool,
    /// The plots' file format
    #[arg(
        long,
        value_name = "FORMAT",
        value_enum,
        default_value = "png",
        ignore_case = true,
        requires = "make_plot"
    )]
    image: ImageFormat,
    /// The plots' axes, and with them the model that is fitted
    #[arg(long, value_enum, default_value = "auto", ignore_case = true, requires = "make_plot")]
    scale: Scale,
    #[command(flatten)]
    look: PlotArgs,
    /// Where the files go
    #[arg(short, long, alias = "output_folder", value_name = "DIR", default_value = ".")]
    output_folder: PathBuf,
    /// What the jobs are grouped by, and coloured by in plots
    #[arg(long, value_name = "KEY", value_enum, default_value = "name", ignore_case = true)]
    by: Key,
    /// Groups in the table: those with the most jobs [default: 12 on a terminal, else all]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    selection: SelectionArgs,
}

impl Args {
    /// compute_usage.py's default dump is read when there is no other source.
    pub fn run(self) -> Result<()> {
        match self.selection.ask(|selection| self.describe(selection.clone())) {
            Err(error) if error.is::<NoStore>() && Path::new(OLD_DEFAULT_DUMP).exists() => {
                note(format_args!("Reading {OLD_DEFAULT_DUMP}, since there is no store"));
                let mut of_dump = self.selection.clone();
                of_dump.source.data.push(OLD_DEFAULT_DUMP.into());
                of_dump.ask(|selection| self.describe(selection.clone()))
            }
            described => described,
        }
    }

    fn describe(&self, mut selection: Selection) -> Result<()> {
        selection.filter.names.extend(self.query.as_deref().map(Into::into));
        if selection.filter.states.is_empty() {
            selection.filter.states.push(State::Completed);
        }
        let jobs = Jobs { inquiry: selection.inquiry, filter: &selection.filter, only_complete: self.clean };
        let (groups, census) = (self.make_report || !self.make_plot)
            .then(|| jobs.describe(self.by, &selection.zone))
            .transpose()?
            .unzip();
        let (related, same_census) =
            self.make_plot.then(|| jobs.relate(self.by, &selection.zone)).transpose()?.unzip();
        self.check(&selection, census.or(same_census).unwrap_or_default())?;

        let style = output::style(self.format.format, &selection.zone);
        match groups {
            Some(groups) if self.make_report => {
                let path = self.path(&selection, "job_statistics.csv");
                write_whole(&path, |out| {
                    sledger_features::stats::text::write_describe(out, self.by, groups)
                })?;
                note(format_args!("Wrote {}", path.display()));
            }
            Some(groups) if style.is_table() => sledger_features::stats::text::write_table(
                stdout(),
                &style,
                self.by,
                groups,
                style.most_rows(self.limit, TABLE_GROUPS),
            )?,
            Some(groups) => sledger_features::stats::text::write_tidy(stdout(), &style, self.by, groups)?,
            None => {}
        }
        if let Some((relations, points)) = related {
            self.write_plots(&selection, &relations, points)?;
            lines::write(stdout(), &style, &relations, self.scale)?;
        }
        Ok(())
    }

    fn write_plots(&self, selection: &Selection, relations: &[Relation], points: Replay) -> Result<()> {
        let jobs = format!("{} jobs{}", states(selection).to_lowercase(), self.named());
        let extension = self.image.extension();
        let between = |x: &str, y: &str| self.path(selection, &format!("{x}_by_{y}.{extension}"));
        let path = |relation: &Relation| between(relation.x.sacct_name(), relation.y.sacct_name());
        let plots = Plots { jobs: &jobs, scale: self.scale, look: &self.look.look() };
        if let written @ 1.. = plots.write(relations, points, path, selection.inquiry.caveats)? {
            note(format_args!("Wrote {}: {}", count(written as u64, "plot"), between("*", "*").display()));
        }
        Ok(())
    }

    fn named(&self) -> String {
        self.query.as_ref().map_or(String::new(), |name| format!(" named \"{name}\""))
    }

    /// Fails if there is no job, and warns of the figures that are missing.
    fn check(&self, selection: &Selection, Census { found, kept, lacking }: Census) -> Result<()> {
        if found == 0 {
            selection.check_columns()?;
            bail!("no {} job{} matches; --state chooses other states", states(selection), self.named());
        }
        let gaps = Metric::ALL.iter().zip(lacking).filter(|(_, jobs)| *jobs > 0);
        let gaps = gaps.map(|(metric, jobs)| format!("{} is unknown for {jobs}", metric.sacct_name()));
        let gaps = gaps.collect::<Vec<_>>().join(", ");
        if kept == 0 {
            bail!("--clean leaves nothing of {}: {gaps}", count(found, "job"));
        } else if kept < found {
            note(format_args!("--clean left out {} of {}: {gaps}", found - kept, count(found, "job")));
        } else if !gaps.is_empty() {
            warn(format_args!(
                "of {}, {gaps}; each metric is over the jobs that have it",
                count(found, "job")
            ));
        }
        Ok(())
    }

    /// `[NAME_][cleaned_]completed_ENDING` in the output folder.
    fn path(&self, selection: &Selection, ending: &str) -> PathBuf {
        let states = selection.filter.states.iter().map(|state| state.name().to_ascii_lowercase());
        let parts: Vec<String> = (self.query.as_deref().map(file_name_part).into_iter())
            .chain(self.clean.then(|| "cleaned".to_owned()))
            .chain(states)
            .chain([ending.to_owned()])
            .collect();
        self.output_folder.join(parts.join("_"))
    }
}

fn states(selection: &Selection) -> String {
    selection.filter.states.iter().map(|state| state.name()).collect::<Vec<_>>().join(" or ")
}

fn file_name_part(name: &str) -> String {
    let kept = name.char_indices().take_while(|(at, _)| *at < LONGEST_PREFIX_BYTES);
    kept.map(|(at, c)| if c.is_control() || "/\\*?".contains(c) || (at, c) == (0, '.') { '_' } else { c })
        .collect()
}
