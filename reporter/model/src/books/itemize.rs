//! A statement's use, job by job.

use std::collections::BTreeMap;

use anyhow::Result;
use sledger_record::{Text, Timestamp};

use super::{Books, amount::Exact, bill::BilledJob, stretches, tariff::Tariff};
use crate::{accounts::lower_case, fields, grouping::Owner, query::Filter, run::Run};

/// A job is charged what its owner's rounded total grew by, so the jobs add up to the statement.
pub struct Itemizer<'a> {
    tariff: &'a Tariff,
    filter: &'a Filter,
    /// By owner, and by when the total began.
    totals: BTreeMap<(Owner, i64), Exact>,
    /// By account.
    pub jobs: BTreeMap<Text, Vec<BilledJob>>,
}

/// As groups name the run's owner.
pub fn user_of(run: &Run) -> Option<Text> {
    fields::user(&run.association).as_deref().map(Text::from)
}

/// As statements name it.
pub fn account_of(run: &Run) -> Text {
    lower_case(run.association.account.as_deref().unwrap_or_default())
}

impl<'a> Itemizer<'a> {
    pub fn new(tariff: &'a Tariff, filter: &'a Filter) -> Self {
        Self { tariff, filter, totals: BTreeMap::new(), jobs: BTreeMap::new() }
    }

    pub fn add(&mut self, run: &Run) -> Result<()> {
        let Some((start, end)) = run.credited_span().filter(|_| run.is_from_slurm()) else { return Ok(()) };
        let (Some(elapsed @ 1..), length) = (run.elapsed().map(|it| it.0), end.0.abs_diff(start.0)) else {
            return Ok(());
        };
        let moves = self.tariff.moves_of(run.association.account.as_ref());
        for [from, to] in stretches::within(self.filter, run) {
            let (mut from, to) = (from.max(start.0), to.min(end.0));
            while from < to {
                let (began, next) = self.tariff.rounding_period(moves, from);
                let (mut books, until) = (Books::default(), to.min(next));
                let owner = [run.association.account.clone(), user_of(run)];
                let total = self.totals.entry((owner, began)).or_default();
                let before = total.rounded()?;
                *total += books.enter_run(run, self.tariff, [from, until]);
                books.charge(total.rounded()? - before, false);
                books.close(self.tariff);
                let hours = elapsed as f64 * until.abs_diff(from) as f64 / length as f64 / 3600.0;
                let held = [run.cpus().map(f64::from), run.gpu_millionths().map(|gpus| gpus as f64 / 1e6)];
                self.jobs.entry(account_of(run)).or_default().push(BilledJob {
                    id: run.id.to_string().into(),
                    user: user_of(run),
                    partition: run.association.partition.clone(),
                    span: (Timestamp(from), Timestamp(until)),
                    hours: held.map(|held| Some(held? * hours)),
                    cost: books.cost(),
                });
                from = until;
            }
        }
        Ok(())
    }
}
