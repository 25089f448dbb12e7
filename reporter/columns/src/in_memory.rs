//! The same filters and groups, for runs that come one by one.

use anyhow::Result;
use sledger_model::{
    grouping::{Grouped, Groupings},
    query::Filter,
    run::Run,
};

use crate::{
    catalog::KeptRun,
    chunk::Chunk,
    group::Grouper,
    memory::{Allowance, default_bytes_for_groups},
    select::Selector,
};

const RUNS_AT_ONCE: usize = 1024;

pub struct RunTest<'a>(&'a Filter, Selector);

impl<'a> RunTest<'a> {
    pub fn new(filter: &'a Filter) -> Result<Self> {
        Ok(Self(filter, Selector::new(filter)?))
    }

    pub fn passes(&self, run: &Run) -> Result<bool> {
        let mut rows = Vec::from_iter(self.0.admits_run(run).then_some(0));
        self.1.select(&Chunk::of([KeptRun::from(run.clone())]), &mut rows)?;
        Ok(!rows.is_empty())
    }
}

/// Groups those of the runs that `feed` gives which pass the filter.
pub fn group_runs(
    filter: &Filter,
    groupings: &Groupings,
    feed: impl FnOnce(&mut dyn FnMut(&Run) -> Result<()>) -> Result<()>,
) -> Result<Grouped> {
    let allowance = Allowance::new(default_bytes_for_groups());
    let (selector, mut grouper) = (Selector::new(filter)?, Grouper::new(filter, groupings, &allowance)?);
    let mut add = |waiting: Vec<KeptRun>| {
        let chunk = Chunk::of(waiting);
        let mut rows = chunk.all_rows();
        selector.select(&chunk, &mut rows)?;
        grouper.add(&chunk, &rows)
    };
    let mut waiting = Vec::new();
    feed(&mut |run| {
        waiting.extend(filter.admits_run(run).then(|| run.clone().into()));
        if waiting.len() < RUNS_AT_ONCE { Ok(()) } else { add(std::mem::take(&mut waiting)) }
    })?;
    add(waiting)?;
    Ok(Grouper::finish(vec![grouper])?.0)
}
