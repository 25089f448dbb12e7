//! The statements of open months: what is due and has not been billed, each line with its cause.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use sledger_record::Text;

use super::{Accountant, Accounts, Due, Dues, add_lines, has, uses::Uses};
use crate::{
    books::{
        bill::{Bill, Item, Key, Kind, Line, Scope, Subject},
        journal::{Entry, EntryKind},
        month::Month,
        tariff::Resource,
    },
    money::Money,
    table::human,
};

/// Seconds are rounded in each line, so a difference this small is none.
const NOISE_S: i64 = 5;

impl Accountant<'_> {
    /// Of the open months in `since..until`, without their use. `closed` gives all closed ones of the accounts.
    pub fn open_bills(
        &self,
        accounts: Accounts,
        months: (Option<Month>, Month),
        closed: impl FnOnce() -> Result<Vec<Bill>>,
    ) -> Result<Vec<Bill>> {
        Ok(self.bills(accounts, months, closed, false)?.0)
    }

    pub(super) fn bills(
        &self,
        accounts: Accounts,
        (since, until): (Option<Month>, Month),
        closed: impl FnOnce() -> Result<Vec<Bill>>,
        with_use: bool,
    ) -> Result<(Vec<Bill>, Uses)> {
        let (first_open, since) = (self.calendar.first_open(), since.max(self.calendar.first_open()));
        if since >= Some(until) {
            return Ok(Default::default());
        }
        // Without rates, what closed months would cost is unknown.
        let has_adjustments = first_open.is_some() && since == first_open && self.tariff.has_rates();
        let (closed, (mut dues, mut uses)) = match has_adjustments {
            true => (closed()?, self.dues_of_closed_months(accounts)?),
            false => Default::default(),
        };
        let is_asked =
            |key: &Key| since <= Some(key.month) && key.month < until && has(accounts, &key.account);
        dues.extend(self.entries()?.into_iter().filter(|(key, _)| is_asked(key)));
        let free =
            BTreeSet::from_iter(self.free_amounts().into_keys().filter(|account| has(accounts, account)));
        self.add_uses(&mut uses, if with_use { accounts } else { Some(&free) }, (since, until))?;
        add_lines(&mut dues, &uses.lines);
        self.add_free_amounts(&mut dues);

        let (mut billed, mut bills) = (Dues::new(), BTreeMap::<(Month, Text), Bill>::new());
        add_lines(&mut billed, closed.iter().flat_map(|bill| &bill.lines));
        for line in std::mem::take(&mut uses.lines).into_iter().filter(|_| with_use) {
            self.bill_for(&mut bills, &line.key).lines.push(line);
        }
        for key in billed.keys() {
            dues.entry(key.clone()).or_default();
        }
        dues.retain(|key, _| key.subject != Subject::Use || self.calendar.is_closed(key.month));
        for (key, due) in dues {
            if due.is_unpriced {
                let months = &mut self.bill_for(&mut bills, &key).unpriced_months;
                months.extend((!months.contains(&key.month)).then_some(key.month));
            }
            let billed = billed.get(&key);
            let is_unknown = due.is_unpriced && self.calendar.is_closed(key.month);
            if !is_unknown && due.cost != billed.map_or(Money(0), |billed| billed.cost) {
                self.bill_for(&mut bills, &key).lines.push(self.line(&key, due, billed));
            }
        }
        let mut bills = Vec::from_iter(bills.into_values());
        self.add_clusters(&mut bills, accounts, &closed)?;
        Ok((bills, uses))
    }

    fn bill_for<'b>(&self, bills: &'b mut BTreeMap<(Month, Text), Bill>, key: &Key) -> &'b mut Bill {
        let month = key.month.max(self.calendar.first_open().unwrap_or(key.month));
        bills.entry((month, key.account.clone())).or_insert_with(|| Bill {
            account: key.account.clone(),
            month,
            since: Some(self.calendar.start(month)),
            until: self.calendar.start(month.plus(1)),
            reference: self
                .declared
                .iter()
                .find(|it| it.name == key.account)
                .and_then(|it| it.reference.clone()),
            ..Bill::default()
        })
    }

    /// Closed statements still know of the clusters whose runs have been pruned.
    fn add_clusters(&self, bills: &mut [Bill], accounts: Accounts, closed: &[Bill]) -> Result<()> {
        let mut clusters = if bills.is_empty() { BTreeMap::new() } else { self.clusters(accounts)? };
        for line in closed.iter().filter_map(|bill| bill.lines.first()) {
            clusters.entry(line.key.account.clone()).or_default().extend(line.scope.clusters.iter().cloned());
        }
        for Bill { account, lines, .. } in bills {
            let of_tree = || vec![self.tree.cluster_with(account).map(Text::from)];
            let own = clusters.get(&*account).map_or_else(of_tree, |own| own.iter().cloned().collect());
            lines.iter_mut().for_each(|line| line.scope.clusters.clone_from(&own));
        }
        Ok(())
    }

    fn line(&self, key: &Key, mut due: Due, billed: Option<&Due>) -> Line {
        billed.into_iter().for_each(|billed| due.take_off(billed));
        let entry = if let Subject::Entry(number) = key.subject { self.journal.entry(number) } else { None };
        let (kind, cause) = match (key.subject, entry) {
            (_, Some(entry)) => self.cause_of_entry(entry, (key, &due), billed.is_some()),
            (Subject::FreeAmount, _) if self.calendar.is_closed(key.month) => (
                Kind::Adjustment,
                "The free amount covers more or less, since the month's cost has changed".into(),
            ),
            (Subject::FreeAmount, _) => (Kind::Credit, "Free each month".into()),
            _ => (Kind::Adjustment, cause_of_difference(&due, billed.map_or(&[], |billed| &billed.items))),
        };
        let month = self.calendar.span(key.month);
        Line {
            key: key.clone(),
            kind,
            cost: Some(due.cost),
            held: due.held,
            items: due.items,
            cause: Some(cause),
            job: entry.and_then(|entry| entry.job.clone()),
            scope: Scope {
                span: (month.start, month.end),
                ..self.scope(&key.account, due.time.unwrap_or(month.end - 1))
            },
            ..Line::default()
        }
    }

    fn cause_of_entry(&self, entry: &Entry, (key, due): (&Key, &Due), was_billed: bool) -> (Kind, String) {
        let Entry { number, reason, account, .. } = entry;
        if let Some(undoing) = self.journal.entries.iter().find(|later| later.undoes == Some(*number)) {
            return (
                Kind::Adjustment,
                format!("Entry {} undoes this {}: {}", undoing.number, entry.kind.name(), undoing.reason),
            );
        }
        match (entry.kind, &entry.to) {
            _ if was_billed => {
                (Kind::Adjustment, format!("The job's cost has changed since its {}", entry.kind.name()))
            }
            (_, Some(to)) if *to == key.account => {
                let held = Resource::ALL.into_iter().zip(due.moved_hours).filter(|(_, hours)| *hours > 0.0);
                let hours = String::from_iter(held.map(|(it, hours)| format!(", {hours:.2} {}", it.hours())));
                (Kind::Adjustment, format!("Moved from {account}{hours}: {reason}"))
            }
            (_, Some(to)) => (Kind::Adjustment, format!("Moved to {to}: {reason}")),
            (EntryKind::Refund, _) => (Kind::Refund, reason.clone()),
            _ => (Kind::Credit, reason.clone()),
        }
    }
}

const NAMED_PRICES: usize = 3;

/// The items that were billed are in the order of their statements.
fn cause_of_difference(difference: &Due, billed: &[Item]) -> String {
    let changed =
        Resource::ALL.into_iter().zip(difference.held).filter(|(_, seconds)| seconds.abs() > NOISE_S);
    let hours =
        changed.map(|(resource, seconds)| format!("{:+.2} {}", seconds as f64 / 3600.0, resource.hours()));
    let hours = Vec::from_iter(hours.take(2)).join(" and ");
    let prices = difference.items.iter().filter_map(|now| {
        let then = billed
            .iter()
            .rfind(|it| (&it.rate, it.from, it.resource) == (&now.rate, now.from, now.resource))?;
        let words =
            || format!("{} went from {} to {} ({})", now.resource.hours(), then.price, now.price, now.rate);
        (then.price != now.price).then(words)
    });
    let records = (!hours.is_empty()).then(|| format!("late or corrected records: {hours}"));
    let mut prices = Vec::from_iter(prices.map(|price| format!("the price of {price}")));
    prices.dedup();
    let others = prices.len().saturating_sub(NAMED_PRICES) as u64;
    let others = (others > 0).then(|| format!("{} changed too", human::count(others, "other price")));
    let causes =
        Vec::from_iter(records.into_iter().chain(prices.into_iter().take(NAMED_PRICES)).chain(others));
    let cause = match causes.is_empty() {
        true => "another rate, discount or waiver now prices the same hours".into(),
        false => causes.join("; "),
    };
    human::sentence(&cause).trim_end_matches('.').into()
}
