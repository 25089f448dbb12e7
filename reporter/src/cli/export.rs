//! `sledger export`

use std::{
    borrow::Cow,
    io::{self, BufWriter, Seek, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use sledger_draw::file::write_whole;
use sledger_features::{
    batsim::swf::{Converter, Processors},
    books::{priced, unpriced},
    export::{
        anonymous::{self, Anonymiser},
        months,
        parquet::{Dataset, Exported},
        pruned_runs,
    },
    selection::Selection,
};
use sledger_model::{
    answer::Caveat,
    books::Books,
    condition::{Comparison, Condition},
    fields::inner,
    query::{Filter, Query},
    run::{Run, RunDetail},
    swf::SwfJob,
    table::human::{count, time},
};
use sledger_site::diagnostics::{WrongUsage, note, stdout, warn};

use super::{balances, selection::SelectionArgs};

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
    /// Your balances, for Open OnDemand's dashboard. Into a folder, as root: a private file for each user
    Ondemand,
}

/// Write the history for other programs
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sledger export --to parquet -o inquiry              Again later: it adds and corrects runs, and removes none
  sledger export --to swf --anonymise -o trace.swf
  sledger export --to sacct -S 2026-01-01 -o - | ./old-script
  sledger export --to xdmod --cluster heron -S 2026-01-01 -o slurm.log
  sledger export --to ondemand -o /var/lib/sledger-balances")]
pub struct Args {
    /// The format
    #[arg(long, value_name = "FORMAT", value_enum, ignore_case = true)]
    to: Target,
    /// The file, or - for standard output; for Parquet or everyone's balances, a folder
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// Fill Parquet's column submit_line. Such lines can hold passwords and tokens
    #[arg(long, conflicts_with = "anonymise")]
    submit_lines: bool,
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
    /// Give numbers in place of names and ids, and no paths or comments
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
        selection.inquiry.caveats.extend(converter.caveats());
        if converter.jobs == 0 {
            let with = if converter.processors == Processors::Gpus { " with GPUs" } else { "" };
            bail!("no finished job{with} matches");
        }
        Ok(converter)
    }
}

impl Args {
    pub fn run(self) -> Result<()> {
        if self.to != Target::Swf && self.trace.resources.is_some() {
            bail!(WrongUsage("--resources is for --to swf".into()));
        }
        if self.to == Target::Parquet && self.output == Path::new("-") {
            bail!(WrongUsage("Parquet goes into a folder, which -o must name".into()));
        }
        if self.to != Target::Parquet && self.submit_lines {
            bail!(WrongUsage("--submit-lines is for --to parquet: no other format has them".into()));
        }
        let of_runs = |write: fn(&Self, &Selection) -> Result<String>| {
            self.selection.ask(|selection| {
                if self.to != Target::Parquet {
                    self.refuse_to_replace_pruned_runs(selection)?;
                }
                write(&self, selection)
            })
        };
        let what = match self.to {
            Target::Parquet => of_runs(|args, selection| args.parquet(selection.clone())),
            Target::Swf => of_runs(Self::swf),
            Target::Sacct => of_runs(Self::sacct),
            Target::Xdmod => of_runs(Self::xdmod),
            Target::Ondemand if self.trace.anonymise => {
                bail!(WrongUsage("balances cannot be anonymous".into()))
            }
            Target::Ondemand => balances::export(&self.selection, &self.output),
        }?;
        note(format_args!("Exported {what}"));
        Ok(())
    }

    /// A single file is written anew, and may be the only place that still has them.
    fn refuse_to_replace_pruned_runs(&self, Selection { inquiry, zone, .. }: &Selection) -> Result<()> {
        let (path, mut in_source) = (&self.output, 0);
        if path == Path::new("-") || !path.is_file() {
            return Ok(());
        }
        let oldest = Query { limit: Some(1), ..Query::default() };
        let (_, caveats) = inquiry.apart(|inquiry| inquiry.runs(&oldest))?.into_parts();
        let pruned = caveats
            .iter()
            .find_map(|caveat| if let Caveat::Pruned(before) = caveat { Some(*before) } else { None });
        let Some(limit) = pruned else { return Ok(()) };
        let in_file = pruned_runs::ended_before(limit, path, zone)
            .with_context(|| format!("cannot read {}", path.display()))?;
        if in_file > 0 {
            // They may have been imported again.
            let is_over = Condition::compare(inner::ACTIVE_UNTIL, Comparison::Less, limit.0 as f64);
            inquiry.scan(&Filter::default().and(is_over).into(), &mut |_| {
                in_source += 1;
                Ok(())
            })?;
        }
        ensure!(
            in_file <= in_source,
            "{} holds {} that ended before {}, and the store has been pruned of those. \
             Name another file, or remove this one first",
            path.display(),
            count(in_file, "run"),
            time(limit, zone)
        );
        Ok(())
    }

    fn anonymiser(&self) -> Option<Anonymiser> {
        self.trace.anonymise.then(Anonymiser::default)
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
        let mut trace = self
            .trace
            .convert(selection, |job, _| Ok(sledger_features::export::swf::write_job(&mut jobs, job)?))?;
        let mut jobs = jobs.into_inner()?;
        jobs.rewind()?;
        self.write(|mut out| {
            sledger_features::export::swf::write_header(
                &mut out,
                &mut trace,
                &selection.zone,
                self.trace.anonymise,
            )?;
            Ok(io::copy(&mut jobs, out).map(drop)?)
        })?;
        Ok(count(trace.jobs, "job"))
    }

    fn sacct(&self, selection: &Selection) -> Result<String> {
        let (mut runs, mut anonymiser) = (0, self.anonymiser());
        self.write(|out| {
            let mut out = BufWriter::new(out);
            writeln!(out, "{}", sledger_features::export::sacct::HEADER)?;
            let has_state = |run: &Run| run.state().is_some();
            runs = each_detail(selection, has_state, |mut detail| {
                anonymiser.iter_mut().for_each(|anonymiser| anonymiser.detail(&mut detail));
                Ok(sledger_features::export::sacct::write(&mut out, &detail, &selection.zone)?)
            })?;
            Ok(out.flush()?)
        })?;
        Ok(count(runs, "run"))
    }

    fn xdmod(&self, selection: &Selection) -> Result<String> {
        let (mut log, mut anonymiser) = (sledger_features::export::xdmod::Log::default(), self.anonymiser());
        self.write(|out| {
            let mut out = BufWriter::new(out);
            selection.scan(|run| {
                let mut run = Cow::Borrowed(run);
                anonymiser.iter_mut().for_each(|anonymiser| anonymiser.run(run.to_mut()));
                log.write(&mut out, &run)
            })?;
            for (cause, runs) in &log.left_out {
                warn(format_args!("{} left out: {cause}", count(*runs, "run")));
            }
            ensure!(log.jobs > 0, "no finished job matches");
            Ok(out.flush()?)
        })?;
        Ok(count(log.jobs, "job"))
    }

    fn parquet(&self, Selection { inquiry, filter, zone }: Selection) -> Result<String> {
        let filter = months::widen_to_whole_months(filter, &zone)?;
        let (mut months, tariff) = (months::of(inquiry, &filter, &zone)?, inquiry.tariff()?);
        ensure!(!months.is_empty(), "no job matches");
        anonymous::reserve_folder(&self.output, self.trace.anonymise)?;
        let mut anonymiser = self.anonymiser();
        if anonymiser.is_some() {
            // It is a checksum of the runs with their names.
            months.iter_mut().for_each(|month| month.fingerprint = None);
        }
        let mut dataset = Dataset::open(&self.output, &months, &zone, &tariff, self.submit_lines)?;
        let mut changed = dataset.changed_months();
        let filters = match changed.len() == months.len() {
            true => vec![filter],
            false => {
                changed.dedup_by_key(|month| &month.label);
                changed.iter().map(|month| month.narrow(filter.clone(), &zone)).collect::<Result<_>>()?
            }
        };
        let (mut read, mut all_books) = (0, Books::default());
        for filter in filters {
            inquiry.scan_details(&filter.into(), &mut |mut detail| {
                read += 1;
                if tariff.has_rates() {
                    detail.run = priced(&detail.run, &tariff)?;
                    detail.run.books.iter().for_each(|books| all_books.add(books));
                }
                anonymiser.iter_mut().for_each(|anonymiser| anonymiser.detail(&mut detail));
                dataset.add(&detail)
            })?;
        }
        let Exported { written, unchanged, kept } = dataset.finish()?;
        unpriced(&all_books).into_iter().for_each(warn);
        let kept = (kept > 0)
            .then(|| format!("; the partitions that were written keep {kept} from earlier exports"));
        Ok(format!(
            "{}: {} written, {unchanged} unchanged; {} read{}",
            count(months.iter().map(|month| month.runs).sum(), "run"),
            count(written, "partition"),
            count(read, "run"),
            kept.unwrap_or_default()
        ))
    }
}

/// Says how many runs it visited, and fails if that is none.
fn each_detail(
    selection: &Selection,
    fits: impl Fn(&Run) -> bool,
    mut visit: impl FnMut(RunDetail) -> Result<()>,
) -> Result<u64> {
    let (mut visited, mut left_out) = (0, 0);
    selection.inquiry.scan_details(&selection.filter.clone().into(), &mut |detail| {
        *if fits(&detail.run) { &mut visited } else { &mut left_out } += 1;
        if fits(&detail.run) { visit(detail) } else { Ok(()) }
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
