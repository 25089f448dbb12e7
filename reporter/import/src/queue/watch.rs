//! Takes the whole queue from squeue into a store.

use std::time::Duration;

use anyhow::Result;
use nix::unistd::Uid;
use sledger_model::{query::Person, queue::QueueSize, table::human::count};
use sledger_site::{diagnostics::warn, names, settings};
use sledger_store::{Scope, Store};

use super::{
    limits::Limits,
    live,
    rows::{self, QueueRow},
};

/// squeue goes through this many rows in the time in which it prints one, and we read it.
const STEPS_FOR_A_ROW: u64 = 500;

/// Fewer take well under a second.
const FEW_STEPS: u64 = 10_000_000;

/// `wanted` is whose jobs are added to the store; `None` for everyone's.
pub fn look(store: &Store, cluster: &str, wanted: Option<Person>, patience: Duration) -> Result<()> {
    let is_slurm_user = settings::slurm_user() == Some(Uid::effective().as_raw());
    // For a uid that has no name, `squeue --me` shows no job and succeeds.
    let is_for_me = wanted.as_ref().is_some_and(|person| person.name.is_some() && *person == names::me());
    let scope = Scope { shown: (live::is_private() && !is_slurm_user).then(names::me), wanted };
    let (is_private, wanted) = (scope.shown.is_some(), scope.wanted.clone());
    let (mut look, mut limits) = (store.look(cluster, scope)?, Limits::of(store, cluster)?);
    let size = look.size();
    let is_only_mine = is_for_me && !size.has_others;
    let options = [("--me", is_only_mine), ("--array", is_cheaper_by_task(size))];
    let options = options.into_iter().filter_map(|(option, is_given)| is_given.then_some(option));

    let (mut unreadable, mut first_fault) = (0, None);
    rows::each(cluster, options, patience, |row| match row {
        QueueRow::Read(mut sighting) => {
            if wanted.as_ref().is_none_or(|person| person.owns(&sighting.record.association)) {
                limits.complete(&mut sighting.record);
            }
            look.see(*sighting)
        }
        QueueRow::Unreadable(id, fault) => {
            let name = id.as_ref().map_or("one".into(), |id| format!("job {id}"));
            first_fault.get_or_insert_with(|| format!("{name}: {fault:#}"));
            unreadable += 1;
            look.keep(id);
            Ok(())
        }
    })?;
    if let Some(fault) = first_fault {
        let rows = count(unreadable, "row");
        warn(format_args!("{rows} of squeue could not be read, so those jobs are not up to date; {fault}"));
    }
    look.finish(!is_private && !is_only_mine).and_then(|()| limits.finish())
}

/// For each array with pending tasks, squeue goes through the whole queue in search of more of them
/// (`_combine_pending_array_tasks`). With `--array` it does not, but prints a row for each task.
fn is_cheaper_by_task(size: QueueSize) -> bool {
    size.ranges.saturating_mul(size.rows)
        > FEW_STEPS.max(size.tasks_in_ranges.saturating_mul(STEPS_FOR_A_ROW))
}
