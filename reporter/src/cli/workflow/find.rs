//! Opens the sources of a workflow's jobs that the command line names.

use std::path::PathBuf;

use anyhow::Result;
pub use sledger_features::workflows::Workflow;
use sledger_features::workflows::{ForAdvice, Sources};
use sledger_import::workflow::{AskSacct, Engine, read_logs};
use sledger_model::{
    answer::{Caveat, Caveats},
    inquiry::Inquiry,
    query::Filter,
    workflow::Log,
};

use crate::cli::{selection::SelectionArgs, source::NoStore};

/// The jobs in these logs. A folder stands for its newest log of one of `engines`.
pub fn from_logs(
    paths: &[PathBuf],
    engines: &[Engine],
    selection: &SelectionArgs,
    caveats: &Caveats,
) -> Result<Workflow> {
    let logs = read_logs(paths, engines, &selection.zone.zone())?;
    among_sources(selection, caveats, |sources, filter| sources.jobs_in(&logs, filter))
}

pub fn for_advice(logs: &[Log], selection: &SelectionArgs, caveats: &Caveats) -> Result<ForAdvice> {
    among_sources(selection, caveats, |sources, filter| sources.for_advice(logs, filter))
}

/// The jobs that Snakemake's Slurm executor named after this run.
pub fn from_run_id(id: &str, selection: &SelectionArgs, caveats: &Caveats) -> Result<Workflow> {
    among_sources(selection, caveats, |sources, filter| sources.jobs_of_run(id, filter))
}

/// sacct can stand in for any source but a dump.
fn among_sources<T>(
    selection: &SelectionArgs,
    caveats: &Caveats,
    find: impl FnOnce(&Sources, &Filter) -> Result<T>,
) -> Result<T> {
    let (zone, is_dump) = (selection.zone.zone(), !selection.source.data.is_empty());
    let filter = selection.filter.filter(&zone)?;
    let ledger = match selection.source.open(&selection.filter.cluster, &zone) {
        Err(error) if !is_dump => {
            caveats.extend((!error.is::<NoStore>()).then(|| Caveat::Unavailable(format!("{error:#}"))));
            None
        }
        opened => Some(opened?),
    };
    let inquiry = ledger.as_deref().map(|ledger| Inquiry::new(ledger, caveats));
    find(&Sources { inquiry, caveats, accounting: (!is_dump).then_some(&AskSacct) }, &filter)
}
