//! `sledger roofline`

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use sledger_record::{IoInterface, Text, tres};

use super::{
    output::{self, FormatArgs},
    selection::{Selection, SelectionArgs},
};
use crate::{
    import::darshan,
    model::{
        fields,
        query::{Filter, JobSelector},
    },
    render::{self, Style, plot::ImageFormat, roofline::EachPoint},
    report::roofline::{Basis, Largest, Placed, Point, Roof, Survey, points_of},
    system::{
        diagnostics::{WrongUsage, fail_afterwards, note, stdout, warn},
        input,
    },
    table::human::count,
};

const TABLE_ROWS: usize = 40;
const TABLE_FIELDS: &str = "name,job_id,interface,ops_per_s,bytes_per_s,roof_fraction,bound,roof,partial,intensity,runtime_s,bytes,system";

/// Place jobs or Darshan logs on an I/O roofline: a table, and a plot
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sledger roofline --me -S 7d --peak 1234     Your jobs, under the roof of a benchmark job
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
    /// The roof's operations a second
    #[arg(long, value_name = "RATE", value_parser = operation_rate, requires = "peak_bandwidth")]
    peak_ops: Option<f64>,
    /// The roof's bytes a second, such as 10G
    #[arg(long, value_name = "RATE", value_parser = bandwidth, requires = "peak_ops", conflicts_with = "peak")]
    peak_bandwidth: Option<f64>,
    /// The plot, as PNG or SVG
    #[arg(short, long, value_name = "IMAGE", default_value = "roofline.png")]
    output: PathBuf,
    /// Only print the table
    #[arg(long, conflicts_with = "output")]
    no_plot: bool,
    /// Rows in the table: those that moved the most bytes
    #[arg(short = 'n', long, value_name = "N", default_value_t = TABLE_ROWS)]
    limit: usize,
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
    rate.map(|rate| rate as f64).ok_or("expected bytes a second, such as 500M or 10G")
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
        let selection =
            (paths.is_empty() || !peak_jobs.is_empty()).then(|| self.selection.open()).transpose()?;
        let peak_jobs: Vec<_> = peak_jobs.into_iter().filter_map(|peak| job_id(peak)).collect();

        let mut listed = read_files(&peak_files, true);
        if let Some(selection) = &selection {
            peak_jobs.iter().try_for_each(|job| add_benchmark_job(selection, *job, &mut listed))?;
        }
        listed.extend(read_files(&paths, false));
        let each: EachPoint = &|visit| {
            listed.iter().cloned().try_for_each(&mut *visit)?;
            let Some(selection) = selection.as_ref().filter(|_| paths.is_empty()) else { return Ok(()) };
            let is_peak = |run: &crate::model::run::Run| peak_jobs.iter().any(|job| job.selects(&run.id));
            selection.scan(|run| {
                if is_peak(run) { Ok(()) } else { points_of(run).into_iter().try_for_each(&mut *visit) }
            })?;
            Ok(())
        };

        let survey = self.survey(each, paths.is_empty())?;
        self.write_rows(&output::style(self.format.format, &self.selection.zone.zone()), &survey, each)?;
        if !self.no_plot {
            render::roofline::figure(&survey, each)?.save(&self.output)?;
            note(format_args!("Wrote {}", self.output.display()));
        }
        Ok(())
    }

    fn survey(&self, each: EachPoint, is_of_store: bool) -> Result<Survey> {
        let mut survey = Survey::default();
        let given = self.peak_ops.zip(self.peak_bandwidth);
        survey.given =
            given.map(|(operation_rate, bandwidth)| Roof { operation_rate, bandwidth, basis: Basis::Given });
        each(&mut |point| {
            survey.add(&point);
            Ok(())
        })?;
        match (survey.points, is_of_store) {
            (0, true) => bail!(
                "no job that matches has counts of operations. sacct keeps none: \
                 they come from the SPANK plugin, or from Darshan logs"
            ),
            (0, false) => bail!("no file gave a point"),
            (_, true) if survey.undrawable > 0 => {
                warn(format_args!("{} did no I/O, and cannot be drawn", count(survey.undrawable, "job")));
            }
            _ => {}
        }
        Ok(survey)
    }

    fn write_rows(&self, style: &Style, survey: &Survey, each: EachPoint) -> Result<()> {
        let (columns, mut out) = (Placed::columns(), stdout());
        if !style.is_table() {
            let mut rows = style.rows(out, columns.iter().map(|column| column.heading))?;
            each(&mut |point| {
                let placed = survey.place(point);
                Ok(rows.write(columns.iter().map(|column| column.of(&placed)))?)
            })?;
            return Ok(rows.finish()?);
        }
        let mut largest = Largest::new(self.limit);
        each(&mut |point| {
            largest.add(&point);
            Ok(())
        })?;
        let rows: Vec<_> = largest.into_points().into_iter().map(|point| survey.place(point)).collect();
        let mut columns = fields::with_values(fields::named(&columns, TABLE_FIELDS), &rows);
        columns
            .retain(|column| column.heading.name != "partial" || rows.iter().any(|row| row.point.is_partial));
        style.write(&mut out, &columns, &rows)?;
        if survey.points > rows.len() as u64 {
            let (shown, all) = (rows.len(), survey.points);
            writeln!(
                out,
                "These {shown} of {all} moved the most bytes. --limit N shows more, --format csv all."
            )?;
        }
        Ok(out.flush()?)
    }
}

fn job_id(peak: &Path) -> Option<JobSelector> {
    peak.to_str().filter(|text| !text.contains('.') || !peak.exists())?.parse().ok()
}

/// The filters choose what is compared with it, so they do not apply.
fn add_benchmark_job(selection: &Selection, job: JobSelector, points: &mut Vec<Point>) -> Result<()> {
    let filter =
        Filter { jobs: [job].into(), clusters: selection.filter.clusters.clone(), ..Filter::default() };
    let before = points.len();
    let runs = selection.scan_query(&filter.into(), |run| {
        let measured = points_of(run).into_iter().filter(|point| point.intensity().is_some());
        points.extend(measured.map(|point| Point { is_peak: true, ..point }));
        Ok(())
    })?;
    match (runs, points.len() - before) {
        (0, _) => bail!("no job {job} is recorded that you may see"),
        (_, 0) => bail!("job {job} has no I/O with counts of operations, so it makes no roof"),
        _ => Ok(()),
    }
}

/// A file that cannot be read is named, and the others are still used.
fn read_files(paths: &[&PathBuf], are_peaks: bool) -> Vec<Point> {
    let mut points = Vec::new();
    let refuse = |path: &Path, error: anyhow::Error| {
        note(format_args!("sledger: {}: {error:#}", input::name(path)));
        fail_afterwards("not every file could be read; the result is of the others");
    };
    for path in paths {
        let files = if path.is_dir() { files_in(path) } else { Ok(vec![path.to_path_buf()]) };
        for file in files.map_err(|error| refuse(path, error)).unwrap_or_default() {
            points.extend(
                read_file(&file, are_peaks).map_err(|error| refuse(&file, error)).unwrap_or_default(),
            );
        }
    }
    points
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let all = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    let is_log = |path: &PathBuf| {
        let name = FileName::of(path);
        name.interface.is_some() || name.extension == "darshan"
    };
    let (mut logs, others): (Vec<_>, Vec<_>) =
        all.into_iter().filter(|path| path.is_file()).partition(is_log);
    if logs.is_empty() {
        bail!("no file in it ends in .posix, .mpiio, .stdio or .darshan; name other files one by one");
    } else if !others.is_empty() {
        note(format_args!(
            "{}: passed over {} of other kinds",
            folder.display(),
            count(others.len() as u64, "file")
        ));
    }
    logs.sort();
    Ok(logs)
}

fn read_file(path: &Path, is_peak: bool) -> Result<Vec<Point>> {
    let bytes = input::open_raw(path).and_then(input::decompress).context("cannot read it")?;
    let (log, name) = (darshan::read(bytes)?, FileName::of(path));
    let wanted =
        log.modules.iter().filter(|module| name.interface.is_none_or(|only| only == module.interface));
    let point = |module: &darshan::Module| Point {
        name: name.stem.clone(),
        system: name.system.clone(),
        interface: module.interface,
        job: None,
        is_peak: is_peak || name.stem.starts_with("peak_"),
        is_partial: module.is_partial,
        processes: log.processes,
        seconds: log.seconds,
        operations: module.totals.operations,
        bytes: module.totals.bytes,
    };
    let points: Vec<Point> = wanted.map(point).collect();
    let file = input::name(path);
    if points.is_empty() {
        let interface = name.interface.map_or("POSIX, MPI-IO or STDIO", IoInterface::name);
        warn(format_args!("{file}: the job did no I/O through {interface}"));
    }
    for point in &points {
        if point.intensity().is_none() {
            warn(format_args!("{file}: no bytes moved through {}, so that is not drawn", point.interface));
        } else if point.is_partial {
            warn(format_args!(
                "{file}: its {} data is partial, so those figures are lower bounds",
                point.interface
            ));
        }
    }
    Ok(points)
}

/// What `[peak_]SYSTEM_APP_nN.INTERFACE` says.
struct FileName {
    stem: Text,
    extension: String,
    system: Option<Text>,
    interface: Option<IoInterface>,
}

impl FileName {
    fn of(path: &Path) -> Self {
        let whole = path.file_name().unwrap_or_default().to_string_lossy();
        let whole =
            [".gz", ".bz2", ".zst"].iter().fold(&*whole, |name, suffix| name.trim_end_matches(suffix));
        let (stem, extension) = whole.rsplit_once('.').unwrap_or((whole, ""));
        let extension = extension.to_ascii_lowercase();
        let interfaces = [IoInterface::Posix, IoInterface::MpiIo, IoInterface::Stdio];
        let interface = interfaces.into_iter().find(|interface| interface.name() == extension);
        let system = stem.trim_start_matches("peak_").split_once('_').filter(|_| interface.is_some());
        Self { stem: stem.into(), extension, system: system.map(|(system, _)| system.into()), interface }
    }
}
