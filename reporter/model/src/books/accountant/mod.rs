//! Works out what the books owe to the statements of open months.
//!
//! Each [`Key`] has what it would cost today, and what closed statements have billed for it. The difference is a line
//! of the key's own month if that is open, and else of the first open month. Closing stores just those lines.

mod bookings;
mod entries;
mod lines;
mod uses;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use sledger_record::{Text, Timestamp};

use self::uses::Uses;
use super::{
    bill::{Item, Key, Line, Subject},
    journal::{Entry, Journal},
    month::{Calendar, Month},
    request::Logged,
    tariff::Tariff,
};
use crate::{
    accounts::{Declared, Tree, budget::Entered},
    grouping::{Group, Grouping},
    money::Money,
    query::Filter,
    run::Run,
};

pub type Scan<'a> = &'a dyn Fn(&Filter, &mut dyn FnMut(&Run) -> Result<()>) -> Result<()>;

/// It sees everyone's runs. Whoever asks it applies the viewer.
#[derive(Clone, Copy)]
pub struct Accountant<'a> {
    pub tariff: &'a Tariff,
    pub tree: &'a Tree,
    pub declared: &'a [Declared],
    pub journal: &'a Journal,
    pub calendar: &'a Calendar,
    pub now: Timestamp,
    pub group: &'a dyn Fn(&Filter, Grouping) -> Result<Vec<Group>>,
    pub scan: Scan<'a>,
}

/// `None` stands for all.
pub type Accounts<'a> = Option<&'a BTreeSet<Text>>;

/// What a key costs.
#[derive(Clone, Default)]
struct Due {
    cost: Money,
    held: [i64; 4],
    items: Vec<Item>,
    is_unpriced: bool,
    /// When it counts against a budget.
    time: Option<i64>,
    /// Of each resource, what a move brought to the account.
    moved_hours: [f64; 4],
}

type Dues = BTreeMap<Key, Due>;

fn has(accounts: Accounts, account: &Text) -> bool {
    accounts.is_none_or(|accounts| accounts.contains(account))
}

impl Due {
    fn add(&mut self, cost: Money, held: [i64; 4]) {
        self.cost = self.cost + cost;
        self.held = std::array::from_fn(|at| self.held[at].saturating_add(held[at]));
    }

    fn take_off(&mut self, other: &Self) {
        self.add(Money(0) - other.cost, other.held.map(i64::saturating_neg));
    }
}

fn add_lines<'l>(dues: &mut Dues, lines: impl IntoIterator<Item = &'l Line>) {
    for line in lines {
        let due = dues.entry(line.key.clone()).or_default();
        due.add(line.cost.unwrap_or_default(), line.held);
        due.items.extend(line.items.iter().cloned());
        due.is_unpriced |= line.figures.is_unpriced;
    }
}

impl Accountant<'_> {
    fn this_month(&self) -> Month {
        self.calendar.month_of(self.now)
    }

    /// Of the runs and the entries, without the free amounts.
    fn dues_of_closed_months(&self, accounts: Accounts) -> Result<(Dues, Uses)> {
        let Some(first_open) = self.calendar.first_open() else { return Ok(Default::default()) };
        let (mut dues, mut uses) = (self.entries()?, Uses::default());
        dues.retain(|key, _| key.month < first_open && has(accounts, &key.account));
        self.add_uses(&mut uses, accounts, (None, first_open))?;
        add_lines(&mut dues, &std::mem::take(&mut uses.lines));
        Ok((dues, uses))
    }

    pub fn free_amounts(&self) -> BTreeMap<Text, Money> {
        self.declared.iter().filter_map(|it| Some((it.name.clone(), it.free_per_month?))).collect()
    }

    /// Each covers no more than its account's jobs of the month cost, after refunds and moves.
    fn add_free_amounts(&self, dues: &mut Dues) {
        let (today, mut free) = (self.free_amounts(), Dues::new());
        let is_of_jobs = |key: &Key| match key.subject {
            Subject::Entry(number) => self.journal.entry(number).is_some_and(|entry| entry.job.is_some()),
            _ => true,
        };
        for (Key { month, account, .. }, due) in dues.iter().filter(|(key, _)| is_of_jobs(key)) {
            let key =
                Key { month: *month, account: account.clone(), subject: Subject::FreeAmount, user: None };
            let all = free.entry(key).or_default();
            all.add(due.cost, [0; 4]);
            all.is_unpriced |= due.is_unpriced && self.calendar.is_closed(*month);
        }
        dues.extend(free.into_iter().filter_map(|(key, due)| {
            let amounts = self.journal.closing_of(key.month).map_or(&today, |closing| &closing.free_amounts);
            let cost = Money(0) - due.cost.min(*amounts.get(&key.account)?).max(Money(0));
            let time = Some(self.now.0.min(self.calendar.span(key.month).end - 1));
            Some((key, Due { cost, time, ..due }))
        }));
    }

    /// What counts against budgets besides the runs.
    pub fn entered(&self) -> Result<Vec<Entered>> {
        let (mut dues, mut uses) = (self.entries()?, Uses::default());
        let of_closings =
            self.journal.closings.iter().flat_map(|closing| closing.free_amounts.keys().cloned());
        let free = BTreeSet::from_iter(self.free_amounts().into_keys().chain(of_closings));
        self.add_uses(&mut uses, Some(&free), (None, self.this_month().plus(1)))?;
        add_lines(&mut dues, &uses.lines);
        self.add_free_amounts(&mut dues);
        let entered =
            |(key, due): (Key, Due)| Some(Entered { account: key.account, time: due.time?, cost: due.cost });
        Ok(dues.into_iter().filter_map(entered).collect())
    }

    pub fn log(&self) -> Result<Vec<Logged>> {
        let mut costs = BTreeMap::new();
        for (key, due) in self.entries()? {
            costs.entry(key.subject).or_insert_with(Due::default).add(due.cost, [0; 4]);
        }
        let undone = self.journal.undoings();
        let logged = self.journal.entries.iter().map(|entry| Logged {
            cost: costs.get(&Subject::Entry(entry.number)).map_or(Money(0), |due| due.cost),
            undone_by: undone.get(&entry.number).map(|undoing| undoing.number),
            entry: Entry { runs: Vec::new(), ..entry.clone() },
        });
        Ok(logged.collect())
    }
}
