//! Opens the sources of a workflow's jobs that the command line names.

use std::path::PathBuf;

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_features::workflows::Sources;
pub use sledger_features::workflows::Workflow;
use sledger_import::workflow::{AskSacct, Engine, read_logs};
use sledger_site::diagnostics::warn;

use crate::cli::{selection::SelectionArgs, source::NoStore};

/// The jobs in these logs. A folder stands for its newest log of one of `engines`.
pub fn from_logs(paths: &[PathBuf], engines: &[Engine], selection: &SelectionArgs) -> Result<Workflow> {
    let zone = selection.zone.zone();
    let filter = selection.filter.filter(&zone)?;
    let logs = read_logs(paths, engines, &zone)?;
    open(selection, &zone)?.jobs_in(&logs, &filter)
}

/// The jobs that Snakemake's Slurm executor named after this run.
pub fn from_run_id(id: &str, selection: &SelectionArgs) -> Result<Workflow> {
    let zone = selection.zone.zone();
    let filter = selection.filter.filter(&zone)?;
    open(selection, &zone)?.jobs_of_run(id, &filter)
}

/// sacct can stand in for any source but a dump.
pub fn open(selection: &SelectionArgs, zone: &TimeZone) -> Result<Sources<'static>> {
    let opened = selection.source.open(&selection.filter.cluster, zone);
    if !selection.source.data.is_empty() {
        return Ok(Sources { ledger: Some(opened?), accounting: None });
    }
    if let Some(error) = opened.as_ref().err().filter(|error| !error.is::<NoStore>()) {
        warn(format_args!("{error:#}"));
    }
    Ok(Sources { ledger: opened.ok(), accounting: Some(&AskSacct) })
}
