//! `sledger job` on an array. Its tasks may be too many to hold, or to read more often than needed.

use std::{collections::BTreeSet, io::Write};

use anyhow::{Result, bail, ensure};
use sledger_draw::Style;
use sledger_model::{
    answer::Caveat,
    books::{Books, tariff::Tariff},
    run::Run,
    table::human,
};
use sledger_record::State;

use super::{columns, lists};
use crate::{
    books::priced,
    jobs::arrays::{self, Array, Failures},
    selection::Selection,
    waits,
};

#[derive(Debug, thiserror::Error)]
#[error("no task of array {0} has failed")]
pub struct NoFailedTask(u32);

/// What the summary needs besides the array's row.
#[derive(Default)]
struct Tasks {
    runs: u64,
    books: Books,
    has_run: bool,
    first_waiting: Option<Run>,
    failures: Failures,
}

impl Tasks {
    fn add(&mut self, run: &Run, tariff: &Tariff) -> Result<()> {
        self.runs += 1;
        self.books.add(&Books::of(run, tariff)?);
        self.has_run |= !lists::has_not_run(run);
        if self.first_waiting.is_none() && run.state() == Some(State::Pending) {
            self.first_waiting = Some(run.clone());
        }
        self.failures.add(run);
        Ok(())
    }
}

/// In place of a line for each task. `run` is the newest that is selected.
pub fn write_summary(
    mut out: impl Write,
    selection: &Selection,
    run: &Run,
    tariff: &Tariff,
    style: &Style,
) -> Result<()> {
    let (inquiry, mut tasks) = (selection.inquiry, Tasks::default());
    let array = arrays::around_while(inquiry, run, |run| tasks.add(run, tariff))?;
    // Other jobs have had its id.
    if tasks.runs != array.totals.jobs {
        scan_own(selection, &array, |_| ())?;
        tasks = Tasks::default();
        inquiry.scan(&array.filter().into(), &mut |run| tasks.add(run, tariff))?;
    }
    let waiting = tasks.first_waiting.as_ref().map(|run| (run, waits::lines(inquiry, run, &style.zone)));
    let (causes, rerun) = (tasks.failures.causes(inquiry, &array)?, arrays::rerun(inquiry, &array, run)?);
    arrays::text::write(&mut out, &array, run, (&causes, rerun.as_ref()), waiting, &style.zone)?;
    if tasks.has_run {
        let mut totals = array.totals;
        totals.books = Some(tasks.books.into());
        lists::write_totals(&mut out, totals, style)?;
    }
    let (id, example) = (run.id.lead(), tasks.failures.first_task().or(run.id.member()));
    let one =
        example.map_or(String::new(), |task| format!(", and `sledger job {id}_{task}` shows one in full"));
    writeln!(out, "\n`sledger jobs -j {id} | less` lists every task{one}.")?;
    Ok(out.flush()?)
}

/// Those that are selected. A task's last state is looked up without the filter, which could hide its last run.
pub fn write_failed_tasks(
    mut out: impl Write,
    selection: &Selection,
    newest: &Run,
    tariff: &Tariff,
    style: &Style,
) -> Result<()> {
    if !arrays::is_task(newest) {
        bail!(crate::question::NothingToShow(
            "--failed-tasks takes an array, and the newest job with this id is not one".into()
        ));
    }
    let (array, mut selected) = (arrays::around(selection.inquiry, newest)?, BTreeSet::new());
    let key = |run: &Run| (run.id.member(), run.first_seen());
    scan_own(selection, &array, |run| _ = selected.insert(key(run)))?;
    if array.goes_on {
        selection.add_caveat(Caveat::Remark("the array has not ended, so more tasks may fail".into()));
    }
    let mut failed = array.last_runs_of_failed_tasks(selection.inquiry, &array.filter(), usize::MAX)?;
    failed.retain(|run| selected.contains(&key(run)));
    if !style.is_table() {
        let failed: Result<Vec<_>> = failed.into_iter().map(|run| priced(&run, tariff)).collect();
        return Ok(style.write(out, &columns(), &failed?)?);
    }
    let tasks = BTreeSet::from_iter(failed.iter().flat_map(|run| array.failed_tasks_of(run)));
    ensure!(!tasks.is_empty(), NoFailedTask(newest.id.lead()));
    writeln!(out, "{}", arrays::task_list(&Vec::from_iter(tasks)))?;
    Ok(out.flush()?)
}

/// Slurm gives an id out again. An answer about one array says so if others are selected too.
fn scan_own(selection: &Selection, array: &Array, mut visit: impl FnMut(&Run)) -> Result<()> {
    let mut has_namesakes = false;
    selection.scan(|run| {
        match array.may_own(run) && run.first_seen() >= array.first_seen {
            true => visit(run),
            false => has_namesakes = true,
        }
        Ok(())
    })?;
    if has_namesakes {
        let when = array
            .first_seen
            .map_or(String::new(), |time| format!(", of {}", human::time(time, &selection.zone)));
        selection.add_caveat(Caveat::Remark(format!(
            "several jobs have had this id, and this is the newest{when}; -E, -u or --cluster chooses another"
        )));
    }
    Ok(())
}
