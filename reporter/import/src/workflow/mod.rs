//! Reads which Slurm jobs a workflow engine submitted, and what for.

pub mod definition;
mod memory_limit;
mod nextflow;
mod past_runs;
mod prefix;
mod sacct;
mod snakemake;
mod snakemake_text;
mod trace;
mod trace_figures;
mod trace_rows;

use std::{
    io::BufRead,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use jiff::tz::TimeZone;
use regex::Regex;
pub use sledger_model::workflow::Engine;
use sledger_model::{
    answer::{Caveat, Caveats},
    table::human::count,
    workflow::{Log, Submission},
};
use sledger_site::{
    input,
    lines::{Line, Lines},
};

use self::memory_limit::{Faults, KEPT_OF_A_LINE, LOG_LIMIT};
pub use self::{past_runs::read_past_runs, sacct::AskSacct};

/// Reads these logs. A folder stands for its newest log of one of `engines`.
pub fn read_logs(paths: &[PathBuf], engines: &[Engine], zone: &TimeZone) -> Result<Vec<Log>> {
    let read_one = |path: &PathBuf| {
        let newest = if path.is_dir() { past_runs::logs_in(path, engines)?.pop() } else { None };
        read_file(newest.as_ref().unwrap_or(path), zone)
    };
    paths.iter().map(read_one).collect()
}

fn read_file(path: &Path, zone: &TimeZone) -> Result<Log> {
    let name = input::name(path);
    read(input::open_text(path)?, &name, zone).context(name)
}

#[derive(Debug, thiserror::Error)]
#[error(
    "it shows no job submitted to Slurm. A dry run, a local run and one with nothing to do submit none; \
     of Nextflow's output, only .nextflow.log and a trace name the jobs"
)]
struct NoJobs;

/// Reads a Snakemake log, a Nextflow log or a Nextflow trace, whichever it is.
fn read(mut text: impl BufRead, name: &str, zone: &TimeZone) -> Result<Log> {
    let mut snakemake = snakemake::Reader::default();
    let mut nextflow = nextflow::Reader::default();
    let mut trace = trace::Reader::default();
    let mut echo = definition::EchoReader::default();
    let (mut lines, mut line, mut unreadable) = (Lines::new(&mut text), Line::default(), Faults::default());
    let (mut jobs, mut last) = (0, 0);
    let mut prefix = prefix::Prefix::found_in(sledger_site::lines::whole_characters(lines.upcoming()?));
    while lines.next_up_to(Some(KEPT_OF_A_LINE), &mut line)? {
        last = line.number;
        let plain = &super::cells::plain(line.text.trim_end_matches('\r'));
        let message = prefix.strip(plain);
        echo.read(message);
        trace.read(plain, line.number, zone);
        for mistake in
            [snakemake.read(message, zone), nextflow.read(plain)].into_iter().filter_map(Result::err)
        {
            unreadable.add(|| mistake.in_line(line.number));
        }
        let kept = snakemake.kept() + nextflow.kept() + trace.kept() + echo.kept();
        ensure!(kept.is_within_limits(), "line {}: {LOG_LIMIT}", line.number);
        while jobs < kept.jobs {
            lines.finds().add();
            jobs += 1;
        }
    }
    if let Some(text) = snakemake.unfinished_message() {
        unreadable.add(|| format!("line {}: the log ends in the middle of {text:?}", last));
    }
    let caveats = Caveats::default();
    let found = [
        (Engine::Snakemake, snakemake.finish().context(LOG_LIMIT)?),
        (Engine::Nextflow, nextflow.finish(zone)),
        (Engine::Nextflow, trace.finish(name, zone, &mut unreadable, &caveats)),
    ];
    match found.into_iter().find(|(_, submissions)| !submissions.is_empty()) {
        Some((engine, submissions)) => {
            if let Some(first) = &unreadable.first {
                let submissions = count(unreadable.count, "submission");
                caveats.add(Caveat::Unavailable(format!("{name}: {submissions} left out; {first}")));
            }
            Ok(Log {
                name: name.to_owned(),
                engine,
                submissions,
                echo: echo.finish(Path::new(name)),
                caveats: caveats.so_far(),
            })
        }
        None => match unreadable.first {
            None => bail!(NoJobs),
            Some(first) => bail!("{first}. The submit command must print the job's id, as sbatch does"),
        },
    }
}

/// What a log gave where a Slurm job id was due.
struct NoJobId(String);

impl NoJobId {
    fn in_line(self, number: u64) -> String {
        format!("line {number}: {:?} is not a valid Slurm job id", self.0)
    }
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}
