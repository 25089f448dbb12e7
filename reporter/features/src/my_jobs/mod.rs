//! What `sledger` says with no arguments: the jobs that run, wait or have lately failed, a line each.

use std::{collections::HashSet, io::Write};

use anyhow::Result;
use sledger_model::{
    query::{Filter, Query},
    run::Run,
    table::human::{duration, printable},
    why,
};
use sledger_record::{State, Timestamp};

use crate::{
    jobs::{arrays, browse},
    selection::Selection,
};

const LATELY_DAYS: i64 = 7;

/// Under each heading.
const MOST_LINES: usize = 5;
const WIDEST_NAME: usize = 20;

struct Line {
    id: String,
    name: String,
    news: String,
}

struct Section {
    heading: String,
    lines: Vec<Line>,
    /// The command that lists all, if some are left out.
    rest: Option<String>,
}

pub struct MyJobs(Vec<Section>);

impl MyJobs {
    /// The selection says whose they are.
    pub fn gather(selection: &Selection) -> Result<Self> {
        let in_states = |states: &[State]| Filter { states: states.into(), ..selection.filter.clone() };
        let since = Some(Timestamp(Timestamp::now().0 - LATELY_DAYS * 86_400));
        let failures =
            Vec::from_iter(State::all().filter(|state| state.is_failure()).map(State::name)).join(",");
        let wanted = [
            ("Running".into(), in_states(&[State::Running, State::Suspended]), "top --me".into()),
            ("Waiting".into(), in_states(&[State::Pending]), "top --me -s PENDING".into()),
            (
                format!("Failed in the last {LATELY_DAYS} days"),
                browse::failed(&Filter { since, ..selection.filter.clone() }),
                format!("jobs --me -S {LATELY_DAYS}d -s {failures}"),
            ),
        ];
        let (mut sections, mut seen) = (Vec::new(), HashSet::new());
        let key = |run: &Run| (run.association.cluster.clone(), run.id.lead());
        for (heading, filter, all) in wanted {
            let (mut newest, mut leads) = (Vec::new(), seen.clone());
            selection.inquiry.scan(&Query { newest_first: true, ..filter.into() }, &mut |run| {
                newest.extend(leads.insert(key(run)).then(|| run.clone()));
                Ok(())
            })?;
            let mut section = Section { heading, lines: Vec::new(), rest: None };
            for run in &newest {
                let Some(line) = line(selection, run)? else { continue };
                if section.lines.len() == MOST_LINES {
                    section.rest = Some(all);
                    break;
                }
                section.lines.push(line);
                seen.insert(key(run));
            }
            sections.extend((!section.lines.is_empty()).then_some(section));
        }
        Ok(Self(sections))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn write(&self, out: &mut impl Write) -> Result<()> {
        let lines = || self.0.iter().flat_map(|section| &section.lines);
        let id_width = lines().map(|line| line.id.len()).max().unwrap_or(0);
        let name_width = lines().map(|line| line.name.chars().count()).max().unwrap_or(0);
        for Section { heading, lines, rest } in &self.0 {
            writeln!(out, "{heading}")?;
            for Line { id, name, news } in lines {
                writeln!(out, "  {id:<id_width$}  {name:<name_width$}  {}", printable(news))?;
            }
            rest.iter().try_for_each(|command| writeln!(out, "  And more: sledger {command}"))?;
            writeln!(out)?;
        }
        if self.is_empty() {
            writeln!(
                out,
                "No job of yours is running or waiting, and none failed in the last {LATELY_DAYS} days.\n"
            )?;
        }
        Ok(())
    }

    /// The id of a job that is worth a look: one that failed, if any did.
    pub fn example(&self) -> Option<&str> {
        Some(&self.0.last()?.lines[0].id)
    }
}

/// `None` if the run failed, but Slurm has run it again.
fn line(selection: &Selection, run: &Run) -> Result<Option<Line>> {
    let (id, news) = if arrays::is_task(run) {
        let array = arrays::around(selection.inquiry, run)?;
        let failed = array.last_runs_of_failed_tasks(selection.inquiry, &array.filter(), 1)?.pop();
        let cause = match &failed {
            Some(task) => match arrays::rerun(selection.inquiry, &array, task)? {
                Some(rerun) => Some(format!(" {}", arrays::text::rerun_in_words(&rerun))),
                None => why::sentence(task).map(|cause| format!(" {}: {cause}", task.id)),
            },
            None if run.goes_on() => why::sentence(run).map(|reason| format!(" {reason}")),
            None => return Ok(None),
        };
        (run.id.lead().to_string(), format!("{}.{}", arrays::text::states(&array), cause.unwrap_or_default()))
    } else if arrays::last_attempts(selection.inquiry, vec![run.clone()])?.is_empty() {
        return Ok(None);
    } else {
        (run.id.to_string(), why::sentence(run).unwrap_or_else(|| progress(run)))
    };
    let mut name = printable(run.name().unwrap_or_default()).into_owned();
    if name.chars().count() > WIDEST_NAME {
        name = name.chars().take(WIDEST_NAME - 1).chain(['…']).collect();
    }
    Ok(Some(Line { id, name, news }))
}

fn progress(run: &Run) -> String {
    let Some(elapsed) = run.elapsed().filter(|_| run.is_running()) else {
        return "It has not started.".into();
    };
    let limit = run.time_limit().map_or(String::new(), |limit| format!(" of {}", duration(limit.0 as f64)));
    let pause = if run.state() == Some(State::Suspended) { ", and suspended" } else { "" };
    format!("{}{limit}{pause}", duration(elapsed.0 as f64))
}
