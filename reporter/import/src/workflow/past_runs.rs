//! Finds a workflow's logs in its folder, and the sizes of its jobs' inputs.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use jiff::tz::TimeZone;
use rustc_hash::FxHashMap;
use sledger_model::{
    answer::Caveat,
    workflow::{Engine, InputSize, Log},
};
use sledger_record::Timestamp;

use super::{NoJobs, memory_limit::MOST_JOBS, read_file};

const MOST_LOGS: usize = 100;

/// Of one rule in one log.
const MOST_JOBS_SIZED: usize = 1000;

/// Oldest first. A folder stands for all of its logs that submitted jobs, as far back as the limits allow.
pub fn read_past_runs(paths: &[PathBuf], zone: &TimeZone) -> Result<Vec<Log>> {
    let mut logs = Vec::new();
    for path in paths {
        match path.is_dir() {
            true => logs.extend(read_folder(path, zone)?),
            false => logs.push(read_file(path, zone)?),
        }
    }
    for (log, number) in logs.iter_mut().zip(0..) {
        log.submissions.iter_mut().for_each(|submission| submission.log_number = number);
        size_inputs(log);
    }
    Ok(logs)
}

fn read_folder(folder: &Path, zone: &TimeZone) -> Result<Vec<Log>> {
    let (mut logs, mut caveats, mut first_error) = (Vec::<Log>::new(), Vec::new(), None);
    for path in logs_in(folder, &[Engine::Snakemake, Engine::Nextflow])?.iter().rev() {
        if logs.len() == MOST_LOGS || logs.iter().map(|log| log.submissions.len()).sum::<usize>() >= MOST_JOBS
        {
            caveats.push(Caveat::Remark(format!("only the newest {} logs are read", logs.len())));
            break;
        }
        match read_file(path, zone) {
            Ok(log) if logs.first().is_none_or(|newest| newest.engine == log.engine) => logs.push(log),
            Ok(_) => {}
            Err(error) if error.is::<NoJobs>() => first_error = first_error.or(Some(error)),
            Err(error) if logs.is_empty() => return Err(error),
            Err(error) => caveats.push(Caveat::Unknown(format!("an earlier run is left out: {error:#}"))),
        }
    }
    match (logs.first_mut(), first_error) {
        (None, Some(error)) => return Err(error),
        (newest, _) => newest.context("there is no log")?.caveats.extend(caveats),
    }
    logs.reverse();
    Ok(logs)
}

/// Those in a workflow's folder, or in its folder of logs, oldest first. There is at least one.
pub fn logs_in(folder: &Path, engines: &[Engine]) -> Result<Vec<PathBuf>> {
    let is_log = |name: &str| {
        engines.iter().any(|engine| match engine {
            Engine::Snakemake => name.ends_with("snakemake.log"),
            // Earlier runs' logs get a number.
            Engine::Nextflow => {
                name.trim_matches(|it: char| it == '.' || it.is_ascii_digit()) == "nextflow.log"
            }
        })
    };
    let mut logs = Vec::new();
    for place in [folder.join(".snakemake/log"), folder.join("log"), folder.to_owned()] {
        if logs.is_empty() && place.is_dir() {
            for entry in fs::read_dir(&place).with_context(|| format!("cannot read {}", place.display()))? {
                let entry = entry?;
                let name = entry.file_name().to_string_lossy().into_owned();
                if is_log(&name) {
                    // These orders outlive a copy. Snakemake's names begin with the run's time.
                    let age = name.rsplit('.').next().and_then(|last| last.parse::<u32>().ok());
                    let stamp = name.starts_with(|first: char| first.is_ascii_digit()).then_some(name);
                    logs.push((stamp, std::cmp::Reverse(age), entry.metadata()?.modified()?, entry.path()));
                }
            }
        }
    }
    if logs.is_empty() {
        let wanted = engines.iter().map(|engine| match engine {
            Engine::Snakemake => ".snakemake/log/*.snakemake.log",
            Engine::Nextflow => ".nextflow.log",
        });
        bail!("{} has no {}", folder.display(), Vec::from_iter(wanted).join(" or "));
    }
    logs.sort();
    Ok(logs.into_iter().map(|(.., path)| path).collect())
}

fn size_inputs(log: &mut Log) {
    let mut sized = FxHashMap::<_, usize>::default();
    let size = |list: &str| {
        list.split(", ").try_fold(InputSize::default(), |sum, name| {
            let file = fs::metadata(log.echo.folder.join(name)).ok()?;
            Some(InputSize {
                bytes: sum.bytes + file.len(),
                changed: sum.changed.max(Timestamp(file.mtime())),
            })
        })
    };
    for submission in log.submissions.iter_mut().rev() {
        let so_far = sized.entry(submission.rule.clone()).or_default();
        *so_far += 1;
        submission.input_size =
            submission.inputs.as_deref().filter(|_| *so_far <= MOST_JOBS_SIZED).and_then(size);
    }
}
