//! `sledger export`

use std::{
    io::{self, BufWriter, Seek, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

use super::selection::{Selection, SelectionArgs};
use crate::{
    model::{
        run::{Run, RunDetail},
        swf::SwfJob,
    },
    render::{
        self,
        file::write_whole,
        parquet::{Dataset, Manifest},
    },
    report::{
        months,
        swf::{Converter, Processors},
    },
    system::diagnostics::{WrongUsage, note, stdout, warn},
    table::human::count,
};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Target {
    /// Typed jobs and steps, in a folder for each cluster and month. --since and --until choose whole months
    Parquet,
    /// The Standard Workload Format, for simulators
    Swf,
    /// What `sacct -P -D --noconvert` would print, for older scripts
    Sacct,
    /// One cluster's finished jobs, for `xdmod-shredder -f slurm`
    Xdmod,
}

/// Write the history for other programs
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sledger export --to parquet -o ledger              Again later: only what changed is replaced
  sledger export --to swf --anonymise -o trace.swf
  sledger export --to sacct -S 2026-01-01 -o - | ./old-script
  sledger export --to xdmod --cluster heron -S 2026-01-01 -o slurm.log")]
pub struct Args {
    /// The format
    #[arg(long, value_name = "FORMAT", value_enum, ignore_case = true)]
    to: Target,
    /// The file, or - for standard output; for Parquet, a folder
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    #[command(flatten)]
    trace: TraceArgs,
    #[command(flatten)]
    selection: SelectionArgs,
}

/// How the history becomes a trace for a simulator.
#[derive(clap::Args)]
#[command(next_help_heading = None)]
pub struct TraceArgs {
    /// What a simulated processor stands for [default: cpus]
    #[arg(long, value_name = "KIND", value_enum, ignore_case = true)]
    resources: Option<Processors>,
    /// Give only numbers for users, accounts, job names, queues and partitions, and no job ids
    #[arg(long, alias = "anonymize")]
    pub anonymise: bool,
}

impl TraceArgs {
    pub fn is_given(&self) -> bool {
        self.resources.is_some() || self.anonymise
    }

    pub fn convert(
        &self,
        selection: &Selection,
        mut visit: impl FnMut(&SwfJob, &Run) -> Result<()>,
    ) -> Result<Converter> {
        let mut converter = Converter::new(self.resources.unwrap_or_default());
        selection.scan(|run| converter.convert(run).map_or(Ok(()), |job| visit(&job, run)))?;
        if converter.left_out > 0 {
            warn(format_args!(
                "{} left out: not over, or without Submit, Start and End",
                count(converter.left_out, "run")
            ));
        }
        if converter.jobs == 0 {
            bail!("no finished job matches");
        }
        Ok(converter)
    }
}

impl Args {
    pub fn run(self) -> Result<()> {
        if self.to != Target::Swf && self.trace.is_given() {
            bail!(WrongUsage("--resources and --anonymise are for --to swf".into()));
        }
        if self.to == Target::Parquet && self.output == Path::new("-") {
            bail!(WrongUsage("Parquet goes into a folder, which -o must name".into()));
        }
        let selection = self.selection.open()?;
        let what = match self.to {
            Target::Parquet => self.parquet(selection)?,
            Target::Swf => self.swf(&selection)?,
            Target::Sacct => self.sacct(&selection)?,
            Target::Xdmod => self.xdmod(&selection)?,
        };
        note(format_args!("Exported {what}"));
        Ok(())
    }

    fn write(&self, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        if self.output != Path::new("-") {
            return write_whole(&self.output, |out| write(out));
        }
        let mut out = stdout();
        write(&mut out)?;
        Ok(out.flush()?)
    }

    /// The header sums up the jobs, so they wait in a temporary file.
    fn swf(&self, selection: &Selection) -> Result<String> {
        let mut jobs =
            BufWriter::new(tempfile::tempfile().context("cannot make a temporary file in TMPDIR")?);
        let mut trace =
            self.trace.convert(selection, |job, _| Ok(render::swf::write_job(&mut jobs, job)?))?;
        let mut jobs = jobs.into_inner()?;
        jobs.rewind()?;
        self.write(|mut out| {
            render::swf::write_header(&mut out, &mut trace, &selection.zone, self.trace.anonymise)?;
            Ok(io::copy(&mut jobs, out).map(drop)?)
        })?;
        Ok(count(trace.jobs, "job"))
    }

    fn sacct(&self, selection: &Selection) -> Result<String> {
        let mut runs = 0;
        self.write(|out| {
            let mut out = BufWriter::new(out);
            writeln!(out, "{}", render::sacct::HEADER)?;
            let has_state = |run: &Run| run.state().is_some();
            runs = each_detail(selection, has_state, |detail| {
                Ok(render::sacct::write(&mut out, detail, &selection.zone)?)
            })?;
            Ok(out.flush()?)
        })?;
        Ok(count(runs, "run"))
    }

    fn xdmod(&self, selection: &Selection) -> Result<String> {
        let mut log = render::xdmod::Log::default();
        self.write(|out| {
            let mut out = BufWriter::new(out);
            selection.scan(|run| log.write(&mut out, run))?;
            for (cause, runs) in &log.left_out {
                warn(format_args!("{} left out: {cause}", count(*runs, "run")));
            }
            ensure!(log.jobs > 0, "no finished job matches");
            Ok(out.flush()?)
        })?;
        Ok(count(log.jobs, "job"))
    }

    fn parquet(&self, Selection { ledger, filter, zone }: Selection) -> Result<String> {
        let filter = months::widen_to_whole_months(filter, &zone)?;
        let (months, manifest) = (months::of(&*ledger, &filter, &zone)?, Manifest::read(&self.output));
        ensure!(!months.is_empty(), "no job matches");
        let mut changed = Vec::from_iter(months.iter().filter(|month| !manifest.is_current(month)));
        let filters = match changed.len() == months.len() {
            true => vec![filter],
            false => {
                changed.dedup_by_key(|month| &month.label);
                changed.iter().map(|month| month.narrow(filter.clone(), &zone)).collect::<Result<_>>()?
            }
        };
        let (mut dataset, mut read) = (Dataset::new(&self.output, &zone), 0);
        for filter in filters {
            ledger.scan_details(&filter.into(), &mut |detail| {
                read += 1;
                dataset.add(&detail)
            })?;
        }
        let written = dataset.finish()?;
        if let shrunk @ 1.. = months.iter().filter(|month| manifest.has_shrunk(month)).count() {
            warn(format_args!(
                "{} now with fewer runs than before: were the filters narrower, or was the store pruned?",
                count(shrunk as u64, "partition")
            ));
        }
        manifest.write(&months)?;
        let (runs, unchanged) =
            (months.iter().map(|month| month.runs).sum(), (months.len() as u64).saturating_sub(written));
        Ok(format!(
            "{}: {} written, {unchanged} unchanged; {} read",
            count(runs, "run"),
            count(written, "partition"),
            count(read, "run")
        ))
    }
}

/// Says how many runs it visited, and fails if that is none.
fn each_detail(
    selection: &Selection,
    fits: impl Fn(&Run) -> bool,
    mut visit: impl FnMut(&RunDetail) -> Result<()>,
) -> Result<u64> {
    let (mut visited, mut left_out) = (0, 0);
    selection.ledger.scan_details(&selection.filter.clone().into(), &mut |detail| {
        *if fits(&detail.run) { &mut visited } else { &mut left_out } += 1;
        if fits(&detail.run) { visit(&detail) } else { Ok(()) }
    })?;
    if left_out > 0 {
        warn(format_args!(
            "{} left out: every row needs a State, and theirs is unknown",
            count(left_out, "run")
        ));
    }
    if visited == 0 {
        bail!("no job matches");
    }
    Ok(visited)
}
