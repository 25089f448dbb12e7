//! Budgets as rows: money in its currency, and TRES in hours.

use std::collections::BTreeMap;

use sledger_model::{
    accounts::{
        AccountId,
        budget::{Budget, Budgets, Unit},
    },
    fields,
    money::Money,
    table::{Column, Value},
};
use sledger_record::{Text, Timestamp};

/// An account's budget, if it has one.
#[derive(Clone)]
pub struct Standing(pub Option<Budget>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BudgetState {
    Open,
    NotBegun,
    Ended,
    Overspent,
}

impl BudgetState {
    fn name(self) -> &'static str {
        ["open", "not begun", "ended", "overspent"][self as usize]
    }
}

/// For each account, that of sledger.toml, or else the one of Slurm's limits that is nearest to stopping it.
pub fn most_telling(budgets: &Budgets) -> BTreeMap<&Text, &Budget> {
    let rank = |budget: &Budget| (matches!(budget.unit, Unit::Cents(_)), budget.share_used());
    let mut chosen = BTreeMap::new();
    for budget in &budgets.each {
        let best = chosen.entry(&budget.account.name).or_insert(budget);
        if rank(budget) > rank(best) {
            *best = budget;
        }
    }
    chosen
}

/// What a reader should know beside the figures.
pub fn remarks(budgets: &Budgets) -> Vec<String> {
    const NAMED: usize = 5;
    let sentence = |accounts: Vec<&AccountId>, before: &str, after: &str| {
        let names = Vec::from_iter(accounts.iter().take(NAMED).map(|id| id.name.as_str())).join(", ");
        let more = if accounts.len() > NAMED {
            format!(" and {} more", accounts.len() - NAMED)
        } else {
            String::new()
        };
        (!accounts.is_empty()).then(|| format!("{before} {names}{more} {after}"))
    };
    let those =
        |test: fn(&Budget) -> bool| budgets.each.iter().filter(|it| test(it)).map(|it| &it.account).collect();
    let is_without_rates =
        |it: &Budget| matches!(it.unit, Unit::Cents(_)) && it.used.is_none() && !it.is_short;
    let all = [
        sentence(
            those(|it| it.is_short),
            "The budget of",
            "is not charged for hours that have no price, or whose billing or GPUs are unknown",
        ),
        sentence(those(is_without_rates), "The budget of", "is in money, and sledger.toml has no rates"),
        sentence(
            budgets.fading.iter().collect(),
            "The GrpTRESMins of",
            "is no budget: that needs priority/multifactor with PriorityDecayHalfLife=0",
        ),
    ];
    all.into_iter().flatten().collect()
}

impl Standing {
    fn amount(&self, figure: fn(&Budget) -> Option<f64>) -> Value<'static> {
        let Some((budget, amount)) = self.0.as_ref().and_then(|it| Some((it, figure(it)?))) else {
            return Value::Unknown;
        };
        match &budget.unit {
            Unit::Cents(_) => Money(amount as i64).into(),
            Unit::Minutes(tres) if tres.as_str() == "mem" => (amount / 1024.0 / 60.0).into(),
            Unit::Minutes(_) => (amount / 60.0).into(),
        }
    }

    pub fn unit(&self) -> Option<String> {
        match &self.0.as_ref()?.unit {
            Unit::Cents(currency) => Some(currency.as_deref().unwrap_or("cost").into()),
            Unit::Minutes(tres) => Some(match tres.as_str() {
                "mem" => "mem_gib_hours".into(),
                other => format!("{}_hours", other.trim_start_matches("gres/")),
            }),
        }
    }

    pub fn names() -> [Column<Self>; 2] {
        let column = Column::<Self>::new;
        [
            column("account", "ACCOUNT", |it| it.0.as_ref().map(|it| &it.account.name).into()),
            column("cluster", "CLUSTER", |it| {
                it.0.as_ref().and_then(|it| it.account.cluster.as_ref()).into()
            }),
        ]
    }

    pub fn state(&self) -> Option<BudgetState> {
        let (budget, now) = (self.0.as_ref()?, Timestamp::now());
        Some(match budget {
            _ if budget.left().is_some_and(|left| left < 0.0) => BudgetState::Overspent,
            Budget { until: Some(until), .. } if *until <= now => BudgetState::Ended,
            Budget { from: Some(from), .. } if now < *from => BudgetState::NotBegun,
            _ => BudgetState::Open,
        })
    }

    /// These come after all others.
    pub fn later_columns() -> Vec<Column<Self>> {
        let column = Column::<Self>::new;
        vec![
            column("budget_share_used", "SHARE", |it| {
                Value::fraction(it.0.as_ref().and_then(Budget::share_used))
            }),
            column("budget_state", "STATE", |it| it.state().map(BudgetState::name).into()),
        ]
    }

    /// For people: an ended budget has nothing left to spend.
    pub fn columns_to_read(list: &str) -> Vec<Column<Self>> {
        let column = Column::<Self>::new;
        let own = [column("budget_left", "LEFT", |it| match it.state() {
            Some(BudgetState::Ended) => Value::Unknown,
            _ => it.amount(Budget::left),
        })];
        fields::named(&[&own[..], &Self::names(), &Self::columns(), &Self::later_columns()].concat(), list)
    }

    pub fn columns() -> Vec<Column<Self>> {
        let column = Column::<Self>::new;
        vec![
            column("budget", "BUDGET", |it| it.amount(|budget| Some(budget.amount))),
            column("budget_used", "SPENT", |it| it.amount(|budget| budget.used)),
            column("budget_left", "LEFT", |it| it.amount(Budget::left)),
            column("runs_out", "RUNS OUT", |it| it.0.as_ref().and_then(|it| it.runs_out.as_ref()).into()),
            column("budget_unit", "UNIT", |it| it.unit().into()),
            column("budget_from", "FROM", |it| it.0.as_ref().and_then(|it| it.from).into()),
            column("budget_until", "UNTIL", |it| it.0.as_ref().and_then(|it| it.until).into()),
        ]
    }
}

pub fn in_order(budgets: &Budgets) -> Vec<Standing> {
    let mut each = budgets.each.clone();
    each.sort_by(|a, b| a.account.name.cmp(&b.account.name));
    each.into_iter().map(Some).map(Standing).collect()
}
