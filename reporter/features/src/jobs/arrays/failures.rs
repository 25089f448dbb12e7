//! Why an array's tasks failed. There may be very many, so only one run of each cause is read in full.

use std::{cmp::Reverse, collections::BTreeMap};

use anyhow::Result;
use sledger_model::{failure::Ending, inquiry::Inquiry, run::Run};
use sledger_record::State;

use super::Array;

const MOST_CAUSES: usize = 8;

type Cause = (&'static str, Option<Ending>);

#[derive(Default)]
pub struct Failures {
    /// Of the tasks whose last run so far failed.
    by_task: BTreeMap<u32, Cause>,
    /// Each stands for tasks that never started.
    ranges: Vec<Run>,
}

pub struct Causes {
    /// The commonest first, each as one of its runs, and with its tasks in order.
    pub commonest: Vec<(Run, Vec<u32>)>,
    pub other_tasks: u64,
}

fn cause(run: &Run) -> Option<Cause> {
    let state = run.state().filter(|state| state.is_failure())?;
    let ending = run.failure.as_ref().map(|failure| failure.ending);
    let ending = ending.or(Ending::of(run.outcome.exit_code, run.outcome.signal));
    Some((state.name(), ending.filter(|_| state == State::Failed)))
}

impl Failures {
    /// Takes the runs in the order of their submit times.
    pub fn add(&mut self, run: &Run) {
        match (run.id.member(), cause(run)) {
            (Some(task), Some(cause)) => _ = self.by_task.insert(task, cause),
            (Some(task), None) => _ = self.by_task.remove(&task),
            (None, cause) => self.ranges.extend(cause.map(|_| run.clone())),
        }
    }

    /// Of those with a run of their own.
    pub fn first_task(&self) -> Option<u32> {
        self.by_task.keys().next().copied()
    }

    pub fn causes(&self, inquiry: Inquiry, array: &Array) -> Result<Causes> {
        let mut causes = BTreeMap::<Cause, (Option<&Run>, Vec<u32>)>::new();
        for (run, cause) in self.ranges.iter().filter_map(|run| Some((run, cause(run)?))) {
            let tasks =
                array.failed_tasks_of(run).into_iter().filter(|task| !self.by_task.contains_key(task));
            tasks.for_each(|task| causes.entry(cause).or_insert((Some(run), Vec::new())).1.push(task));
        }
        self.by_task.iter().for_each(|(task, cause)| causes.entry(*cause).or_default().1.push(*task));
        let mut causes = Vec::from_iter(causes.into_values());
        for (_, tasks) in &mut causes {
            tasks.sort_unstable();
            tasks.dedup();
        }
        causes.sort_by_key(|(_, tasks)| Reverse(tasks.len()));
        let others = causes.split_off(causes.len().min(MOST_CAUSES));
        let firsts =
            array.last_failed_runs(inquiry, &array.filter(), causes.iter().map(|(_, tasks)| tasks[0]))?;
        let with_run = |(range, tasks): (Option<&Run>, Vec<u32>)| {
            let run = range.or_else(|| firsts.iter().find(|run| run.id.member() == Some(tasks[0])))?;
            Some((run.clone(), tasks))
        };
        Ok(Causes {
            other_tasks: others.iter().map(|(_, tasks)| tasks.len() as u64).sum(),
            commonest: causes.into_iter().filter_map(with_run).collect(),
        })
    }
}
