//! Finds the workflow run that a request names.

use std::path::Path;

use anyhow::{Result, ensure};
use sledger_features::workflows::{Sources, Workflow, named_after_run};
use sledger_model::{grouping::Groupings, query::Filter};

use super::request_context::{Refusal, RequestContext};

/// All of a run's jobs are held at once.
const MOST_JOBS: u64 = 50_000;
const MOST_LOG_BYTES: u64 = 256 << 20;

/// By `run`, which is Snakemake's "SLURM run ID", or by `log`.
pub fn find(context: &RequestContext, filter: &Filter) -> Result<Workflow> {
    let (source, inquiry) = (&context.portal.source, context.inquiry);
    let accounting = source.accounting().filter(|_| context.is_by_owner());
    let sources = Sources { inquiry: Some(inquiry), caveats: inquiry.caveats, accounting };
    let too_large =
        || Refusal::wrong(format!("A page shows runs of up to {MOST_JOBS} jobs; the command has no limit."));
    let Some(path) = context.param("log").map(Path::new) else {
        let id = context.param("run").filter(|id| !id.contains(['*', '?']));
        let id = id.ok_or_else(|| Refusal::wrong("A run's id has no * and no ?."))?;
        let named = Filter { names: named_after_run(id), ..Filter::default() };
        let jobs = inquiry.aside(|inquiry| inquiry.group(&named, &Groupings::default()))?.runs;
        ensure!(jobs <= MOST_JOBS, too_large());
        let unknown =
            || Refusal::not_found("No such run", format!("No job that you may see is named {id:?}."));
        ensure!(jobs > 0 || sources.accounting.is_some(), unknown());
        return sources
            .jobs_of_run(id, filter)
            .map_err(|error| if jobs == 0 { unknown().into() } else { error });
    };
    ensure!(
        context.is_by_owner(),
        Refusal::forbidden("A site's portal reads no files. Run `sledger web` yourself.")
    );
    ensure!(
        !context.asked.has_token,
        Refusal::forbidden("A token reads no files. Use the portal's own secret.")
    );
    ensure!(path.is_absolute(), Refusal::wrong("Give the whole path, from its first slash."));
    let found = path.metadata().map_err(|error| Refusal::wrong(format!("{}: {error}.", path.display())))?;
    let is_readable = found.is_dir() || (found.is_file() && found.len() <= MOST_LOG_BYTES);
    ensure!(
        is_readable,
        Refusal::wrong("A log is a plain file of 256 MiB at most, or the folder that has one.")
    );
    let logs = source.logs(path, context.zone).map_err(|error| Refusal::wrong(format!("{error:#}")))?;
    ensure!(logs.iter().map(|log| log.submissions.len() as u64).sum::<u64>() <= MOST_JOBS, too_large());
    sources.jobs_in(&logs, filter)
}
