//! How a feature reads a ledger. The caveats of each result join those of its answer, so it cannot forget one.

use std::sync::Arc;

use anyhow::Result;
use sledger_record::Timestamp;

use crate::{
    accounts::{Tree, budget::Budgets},
    answer::{Answer, Caveat, Caveats},
    books::{
        request::{Booked, BooksQuery},
        tariff::Tariff,
    },
    fact::{Fact, FactQuery},
    grouping::{Grouped, Groupings},
    query::{Filter, Ledger, Query},
    run::{Run, RunDetail},
    waits::{Shape, WaitQuery, WaitRange},
};

#[derive(Clone, Copy)]
pub struct Inquiry<'a> {
    ledger: &'a dyn Ledger,
    pub caveats: &'a Caveats,
    most_groups: Option<u64>,
}

impl<'a> Inquiry<'a> {
    pub fn new(ledger: &'a dyn Ledger, caveats: &'a Caveats) -> Self {
        Self { ledger, caveats, most_groups: None }
    }

    /// For a part of an answer whose caveats are kept apart.
    pub fn telling(self, caveats: &'a Caveats) -> Self {
        Self { caveats, ..self }
    }

    /// For a process that answers many people at once.
    pub fn of_at_most(self, groups: u64) -> Self {
        Self { most_groups: Some(groups), ..self }
    }

    /// A part whose caveats the caller shows itself, or weighs. Damage concerns the whole, and is passed on at once.
    pub fn apart<T>(self, work: impl FnOnce(Inquiry) -> Result<T>) -> Result<Answer<T>> {
        let (result, met) = Answer::of(|caveats| work(Inquiry { caveats, ..self })).into_parts();
        self.caveats.extend(met.iter().filter(|it| result.is_err() || **it == Caveat::Damaged).cloned());
        Ok(Answer::new(result?, met))
    }

    /// For what the reader is not shown, such as whether there is any job at all.
    pub fn aside<T>(self, work: impl FnOnce(Inquiry) -> Result<T>) -> Result<T> {
        Answer::of(|caveats| work(Inquiry { caveats, ..self })).into_parts().0
    }

    pub fn scan(self, query: &Query, visit: &mut dyn FnMut(&Run) -> Result<()>) -> Result<()> {
        self.ledger.scan(query, visit).map(|answer| answer.within(self.caveats))
    }

    pub fn scan_details(self, query: &Query, visit: &mut dyn FnMut(RunDetail) -> Result<()>) -> Result<()> {
        self.ledger.scan_details(query, visit).map(|answer| answer.within(self.caveats))
    }

    pub fn runs(self, query: &Query) -> Result<Vec<Run>> {
        let mut runs = Vec::new();
        self.scan(query, &mut |run| {
            runs.push(run.clone());
            Ok(())
        })?;
        Ok(runs)
    }

    pub fn group(self, filter: &Filter, groupings: &Groupings) -> Result<Grouped> {
        let most_groups = groupings.most_groups.into_iter().chain(self.most_groups).min();
        Ok(self.ledger.group(filter, &Groupings { most_groups, ..groupings.clone() })?.within(self.caveats))
    }

    pub fn budgets(self) -> Result<Budgets> {
        Ok(self.ledger.budgets()?.within(self.caveats))
    }

    /// Of a job that is submitted now. `None` if too few like jobs are known.
    pub fn likely_wait(self, shape: &Shape) -> Result<Option<WaitRange>> {
        Ok(self.ledger.likely_wait(&WaitQuery::New(shape.clone()))?.within(self.caveats))
    }

    /// Of a pending run: from now, or from when it will be free to start.
    pub fn wait_left(self, run: &Run) -> Result<Option<WaitRange>> {
        let (cluster, id) = (run.association.cluster.clone(), run.id.clone());
        Ok(self
            .ledger
            .likely_wait(&WaitQuery::Pending { cluster, id, submit: run.submit })?
            .within(self.caveats))
    }

    pub fn books(self, query: &BooksQuery) -> Result<Booked> {
        Ok(self.ledger.books(query)?.within(self.caveats))
    }

    pub fn facts(self, query: &FactQuery) -> Result<Vec<Fact>> {
        self.ledger.facts(query)
    }

    pub fn tariff(self) -> Result<Arc<Tariff>> {
        self.ledger.tariff()
    }

    pub fn tree(self) -> Result<Arc<Tree>> {
        self.ledger.tree()
    }

    pub fn sees_everyone(self) -> bool {
        self.ledger.sees_everyone()
    }

    pub fn queue_seen(self) -> Option<Timestamp> {
        self.ledger.queue_seen()
    }
}
