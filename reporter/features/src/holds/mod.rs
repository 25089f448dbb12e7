//! Which budgets are spent for certain, so that their accounts should start no new jobs.

mod doubts;

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use sledger_model::{
    accounts::budget::{Budget, Unit},
    answer::Caveat,
    fields,
    inquiry::Inquiry,
    table::{Column, Value},
};
use sledger_record::{Text, Timestamp};

use crate::accounts::budgets::Standing;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Something is left, or its period is not now.
    NotSpent,
    Spent,
    /// It is spent by figures that lack something, for this cause.
    Incomplete(&'static str),
    /// It may not be spent at all.
    Doubtful(&'static str),
}

impl Verdict {
    /// What is lacking can only add to the cost. So it ends no hold, although it begins none.
    pub fn holds(self, is_held: bool) -> bool {
        self == Self::Spent || (is_held && matches!(self, Self::Incomplete(_)))
    }
}

/// Of each budget in money, by its account. Slurm enforces its own `GrpTRESMins`.
pub fn verdicts(inquiry: Inquiry) -> Result<BTreeMap<Text, (Budget, Verdict)>> {
    let (budgets, caveats) = inquiry.apart(|inquiry| inquiry.budgets())?.into_parts();
    let (now, mut lacking) = (Timestamp::now(), None);
    for caveat in &caveats {
        match caveat {
            Caveat::BadRates(fault) => bail!("{fault}"),
            Caveat::Damaged => lacking = Some("the store is damaged"),
            Caveat::Unavailable(_) => lacking = Some("the store is not up to date"),
            _ => {}
        }
    }
    inquiry.caveats.extend(caveats.into_iter().filter(|caveat| matches!(caveat, Caveat::Unavailable(_))));

    let mut budgets = budgets.each;
    budgets.retain(|budget| matches!(budget.unit, Unit::Cents(_)));
    let is_spent = |it: &Budget| it.is_open_at(now) && it.left().is_some_and(|left| left <= 0.0);
    let doubts = inquiry.aside(|inquiry| doubts::of(inquiry, budgets.iter().filter(|it| is_spent(it))))?;
    let verdict = |budget: &Budget| match doubts.get(&budget.account.name) {
        Some(cause) => Verdict::Doubtful(cause),
        None if budget.is_open_at(now) && budget.used.is_none() => {
            Verdict::Doubtful("its jobs have no price")
        }
        None if !is_spent(budget) => Verdict::NotSpent,
        None if budget.is_short => Verdict::Incomplete("some of its hours have no price"),
        None => lacking.map_or(Verdict::Spent, Verdict::Incomplete),
    };
    Ok(budgets.iter().map(|it| (it.account.name.clone(), (it.clone(), verdict(it)))).collect())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Hold,
    /// It was held already.
    Keep,
    Release,
    /// It is not held, although its budget may be spent.
    Spare,
    Failed,
}

/// What `books enforce` does about one account.
pub struct Decision {
    pub account: Text,
    pub action: Action,
    pub standing: Standing,
    /// The admin's, which a release puts back.
    pub job_limit: Option<u32>,
    pub remark: Option<String>,
}

impl Decision {
    pub fn columns() -> Vec<Column<Self>> {
        let column = Column::<Self>::new;
        vec![
            column("account", "ACCOUNT", |it| (&it.account).into()),
            column("action", "ACTION", |it| {
                ["hold", "keep", "release", "spare", "failed"][it.action as usize].into()
            }),
            column("budget", "BUDGET", |it| it.of_budget("budget")),
            column("budget_used", "SPENT", |it| it.of_budget("budget_used")),
            column("budget_left", "LEFT", |it| it.of_budget("budget_left")),
            column("budget_unit", "UNIT", |it| it.of_budget("budget_unit")),
            column("grp_jobs", "OWN GRPJOBS", |it| it.job_limit.into()),
            column("remark", "REMARK", |it| it.remark.as_deref().into()),
        ]
    }

    fn of_budget(&self, field: &str) -> Value<'_> {
        fields::named(&Standing::columns(), field)[0].of(&self.standing)
    }
}
