//! `sledger roofline`

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use sledger_draw::plot::ImageFormat;
use sledger_features::{
    roofline::{Basis, Counts, EachPoint, Roof, Survey, benchmark},
    selection::Selection,
};
use sledger_import::darshan::points::read_files;
use sledger_model::{query::JobSelector, run::Run, table::human::count};
use sledger_record::tres;
use sledger_site::diagnostics::{WrongUsage, note, stdout, warn};

use super::{
    output::{self, FormatArgs},
    plot_args::PlotArgs,
    selection::SelectionArgs,
};

/// Place jobs or Darshan logs on an I/O roofline: a table, and a plot
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sledger roofline --me -S 7d --peak 1234     Your jobs, under the roof of a benchmark job
  sledger roofline --me --counts syscall      By their calls to read and write, and not by what reached storage
  sledger roofline *.darshan --peak-ops 50000 --peak-bandwidth 10G -o roofline.svg
  sledger roofline -p outputs                 Files named [peak_]SYSTEM_APP_nN.posix or .mpiio")]
pub struct Args {
    /// Darshan logs, darshan-parser's text, or folders of them [default: the jobs in the store]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A folder of files that end in .posix, .mpiio, .stdio or .darshan
    #[arg(short, long, value_name = "DIR")]
    path: Vec<PathBuf>,
    /// A benchmark whose rates make the roof: a job's id, or a file
    #[arg(long, value_name = "JOB")]
    peak: Vec<PathBuf>,
    /// The roof's operations per second
    #[arg(long, value_name = "RATE", value_parser = operation_rate, requires = "peak_bandwidth")]
    peak_ops: Option<f64>,
    /// The roof's bytes per second, such as 10G
    #[arg(long, value_name = "RATE", value_parser = bandwidth, requires = "peak_ops", conflicts_with = "peak")]
    peak_bandwidth: Option<f64>,
    /// The plot, as PNG, SVG or PDF
    #[arg(short, long, value_name = "IMAGE", default_value = "roofline.png")]
    output: PathBuf,
    #[command(flatten)]
    look: PlotArgs,
    /// Only print the table
    #[arg(long, conflicts_with_all = ["output", "title", "size"])]
    no_plot: bool,
    #[command(flatten)]
    question: sledger_features::roofline::Question,
    /// Accepted for ERT4IO.py's sake; a file's content tells what it is
    #[arg(short, long, value_name = "ANY", num_args = 0..=1, default_missing_value = "1")]
    darshan: Option<PathBuf>,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    selection: SelectionArgs,
}

fn operation_rate(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|rate| (1e-9..1e18).contains(rate))
        .ok_or("expected a number above 0, such as 50000")
}

fn bandwidth(text: &str) -> Result<f64, &'static str> {
    let size = text.trim_end_matches("/s").trim_end_matches("iB").trim_end_matches('B').replace(' ', "");
    let rate = tres::parse_size(&size, 1).filter(|rate| *rate > 0);
    rate.map(|rate| rate as f64).ok_or("expected bytes per second, such as 500M or 10G")
}

impl Args {
    pub fn run(self) -> Result<()> {
        ImageFormat::of(&self.output)?;
        let swallowed = self.darshan.iter().filter(|path| path.exists());
        let paths: Vec<_> = self.path.iter().chain(&self.files).chain(swallowed).collect();
        let (peak_jobs, peak_files): (Vec<_>, Vec<_>) =
            self.peak.iter().partition(|peak| job_id(peak).is_some());
        if !paths.is_empty() && peak_jobs.is_empty() && self.selection.is_given()? {
            bail!(WrongUsage(
                "sources and filters choose jobs in the store, and cannot be used with files".into()
            ));
        }
        match paths.is_empty() || !peak_jobs.is_empty() {
            true => {
                self.selection.ask(|selection| self.place(Some(selection), &paths, peak_jobs, &peak_files))
            }
            false => self.place(None, &paths, peak_jobs, &peak_files),
        }
    }

    fn place(
        &self,
        selection: Option<&Selection>,
        paths: &[&PathBuf],
        peak_jobs: Vec<&PathBuf>,
        peak_files: &[&PathBuf],
    ) -> Result<()> {
        let peak_jobs: Vec<_> = peak_jobs.into_iter().filter_map(|peak| job_id(peak)).collect();

        let counts = selection.map_or(Ok(Counts::Storage), |selection| self.question.counts(selection))?;
        let mut listed = read_files(peak_files, true);
        if let Some(selection) = &selection {
            for job in &peak_jobs {
                listed.extend(benchmark(selection.inquiry, &selection.filter, *job, counts)?);
            }
        }
        listed.extend(read_files(paths, false));
        let each: EachPoint = &|visit| {
            listed.iter().cloned().try_for_each(&mut *visit)?;
            let Some(selection) = selection.as_ref().filter(|_| paths.is_empty()) else { return Ok(()) };
            let is_no_peak = |run: &Run| !peak_jobs.iter().any(|job| job.selects(&run.id));
            self.question.each_point(selection, (counts, &is_no_peak), visit)
        };

        let given = self.peak_ops.zip(self.peak_bandwidth);
        let given =
            given.map(|(operation_rate, bandwidth)| Roof { operation_rate, bandwidth, basis: Basis::Given });
        let survey = Survey::of(each, given)?;
        match (survey.points, paths.is_empty()) {
            (0, true) => bail!(
                "no job that matches has counts of operations. sacct keeps none: \
                 they come from the SPANK plugin, or from Darshan logs"
            ),
            (0, false) => bail!("no file gave a point"),
            (_, true) if survey.undrawable > 0 => {
                warn(format_args!("{} moved no data, and cannot be drawn", count(survey.undrawable, "job")));
            }
            _ => {}
        }
        let style = output::style(self.format.format, &self.selection.zone.zone());
        sledger_features::roofline::views::write_rows(stdout(), &style, &survey, each, self.question.limit)?;
        survey.warning().into_iter().for_each(warn);
        if !self.no_plot {
            sledger_features::roofline::views::figure(&survey, each, &self.look.look())?
                .save(&self.output)?;
            note(format_args!("Wrote {}", self.output.display()));
        }
        Ok(())
    }
}

fn job_id(peak: &Path) -> Option<JobSelector> {
    peak.to_str().filter(|text| !text.contains('.') || !peak.exists())?.parse().ok()
}
