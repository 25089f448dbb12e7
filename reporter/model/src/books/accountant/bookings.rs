//! Checks what an admin asks for, and makes the entry or the closing. Storing it is the caller's job.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use sledger_record::{Text, Timestamp};

use super::Accountant;
use crate::{
    accounts::lower_case,
    answer::{Caveat, Caveats},
    books::{
        bill::{Bill, Closed, Subject},
        itemize::{Itemizer, account_of, user_of},
        journal::{Closing, Entry, EntryKind, Journal, RunKey},
        month::Month,
        request::{Action, NotBooked, Receipt},
        unpriced,
    },
    money::Money,
    query::Filter,
    run::{Mark, Run},
};

/// In characters.
const LONGEST_REASON: usize = 500;

/// Readers of JSON keep 15 digits.
const LARGEST_AMOUNT: Money = Money(10_i64.pow(14));

macro_rules! refuse {
    ($($words:tt)*) => {
        NotBooked(format!($($words)*))
    };
}

impl Accountant<'_> {
    /// With a receipt that lacks it. `check_account` refuses an unknown one.
    pub fn entry(
        &self,
        (action, reason): (&Action, &str),
        author: Text,
        check_account: impl Fn(&Text) -> Result<()>,
    ) -> Result<(Entry, Receipt)> {
        let reason = reason.trim().to_owned();
        ensure!(
            (1..=LONGEST_REASON).contains(&reason.chars().count()),
            refuse!("the reason must have 1 to {LONGEST_REASON} characters")
        );
        let number = self.journal.entries.len() as u32 + 1;
        let blank = Entry { number, time: self.now, author, reason, ..Entry::default() };
        let known = |name: &Text| {
            let name = lower_case(name.trim());
            check_account(&name).map(|()| name)
        };
        let of_money = |kind, account: &Text, amount: Money| {
            ensure!(
                Money(0) < amount && amount <= LARGEST_AMOUNT,
                refuse!("the amount must be above 0, and {LARGEST_AMOUNT} at most")
            );
            Ok(Entry { kind, account: known(account)?, amount, ..blank.clone() })
        };
        let mut entry = match action {
            Action::Refund(job) => self.of_job(job, Entry { kind: EntryKind::Refund, ..blank })?,
            Action::Move(job, to) => {
                self.of_job(job, Entry { kind: EntryKind::Move, to: Some(known(to)?), ..blank })?
            }
            Action::Credit(account, amount, month) => {
                let month = month.or(self.calendar.first_open()).unwrap_or(self.this_month());
                ensure!(!self.calendar.is_closed(month), refuse!("{month} is closed; credit an open month"));
                ensure!(month <= self.this_month(), refuse!("{month} has not begun"));
                Entry { month: Some(month), ..of_money(EntryKind::Credit, account, *amount)? }
            }
            Action::Deposit(account, amount) => {
                let entry = of_money(EntryKind::Deposit, account, *amount)?;
                let declared = self.declared.iter().find(|it| it.name == entry.account);
                ensure!(
                    declared.and_then(|it| it.until).is_none_or(|until| self.now < until),
                    refuse!("the budget of {account} has ended; give it a new period first")
                );
                Entry { budget_from: declared.and_then(|it| it.from), ..entry }
            }
            Action::Undo(undone) => return Ok((self.undoing(*undone, blank)?, Receipt::default())),
        };
        let mut journal: Journal = self.journal.clone();
        journal.entries.push(entry.clone());
        let mut own = Accountant { journal: &journal, ..*self }.entries()?;
        own.retain(|key, _| key.subject == Subject::Entry(number));
        if entry.job.is_some() {
            entry.amount = own.values().map(|due| Money(0) - due.cost.min(Money(0))).sum();
        }
        let first_open = self.calendar.first_open();
        let months =
            BTreeSet::from_iter(own.keys().map(|key| key.month.max(first_open.unwrap_or(key.month))));
        let there = own.iter().filter(|(key, _)| entry.to.as_ref() == Some(&key.account));
        let charged = there.map(|(_, due)| (!due.is_unpriced).then_some(due.cost)).sum();
        Ok((entry, Receipt { months: months.into_iter().collect(), charged, ..Receipt::default() }))
    }

    fn of_job(&self, filter: &Filter, blank: Entry) -> Result<Entry> {
        let job = filter.jobs.first().filter(|_| filter.jobs.len() == 1).context(refuse!("name one job"))?;
        let mut runs = Vec::<Run>::new();
        (self.scan)(filter, &mut |run| {
            runs.extend(run.is_from_slurm().then(|| run.clone()));
            Ok(())
        })?;
        let first = runs
            .first()
            .context(refuse!("the store has no job {job}; one that was pruned must be imported again first"))?
            .clone();
        let (is_first_run, mut begun) =
            (|run: &&Run| run.attempt == 0 && !run.marks.has(Mark::Resized), BTreeSet::new());
        ensure!(
            runs.iter()
                .all(|run| run.association.cluster == first.association.cluster
                    && user_of(run) == user_of(&first))
                && runs
                    .iter()
                    .filter(is_first_run)
                    .filter(|run| !run.never_started())
                    .all(|run| begun.insert(RunKey::of(run).job)),
            refuse!(
                "several jobs have had the id {job}; choose one with --cluster, -S or -E. `sledger jobs -j {job}` lists them"
            )
        );
        ensure!(!runs.iter().any(Run::goes_on), refuse!("job {job} has not ended"));
        runs.retain(|run| !run.never_started());
        ensure!(!runs.is_empty(), refuse!("job {job} never started, and so costs nothing"));
        let (payers, mut obstacle) = (self.follow_entries(|_, _, _| {})?, None);
        let mut entry = Entry { job: Some(job.to_string().into()), user: user_of(&first), ..blank };
        for run in &runs {
            match payers.get(&RunKey::of(run)).cloned().unwrap_or((0, Some(account_of(run)))) {
                (earlier, None) => {
                    obstacle = Some(refuse!("job {job} was already refunded by entry {earlier}"))
                }
                (_, Some(payer)) if entry.to.as_ref() == Some(&payer) => {
                    obstacle = Some(refuse!("job {job} is already charged to {payer}"))
                }
                (_, Some(payer)) => {
                    entry.account = payer;
                    entry.runs.push(RunKey::of(run));
                }
            }
        }
        obstacle.filter(|_| entry.runs.is_empty()).map_or(Ok(entry), |obstacle| Err(obstacle.into()))
    }

    fn undoing(&self, number: u32, blank: Entry) -> Result<Entry> {
        let undone = self
            .journal
            .entry(number)
            .context(refuse!("there is no entry {number}; `sledger books log` lists them"))?;
        ensure!(
            undone.undoes.is_none(),
            refuse!("entry {number} undoes another; make that entry again instead")
        );
        if let Some(earlier) = self.journal.undoings().get(&number) {
            bail!(refuse!("entry {number} was already undone by entry {}", earlier.number));
        }
        let runs = BTreeSet::from_iter(undone.runs.iter().map(|run| (run.job, run.submit)));
        let builds_on_it = |it: &&Entry| {
            it.number > number && it.runs.iter().any(|run| runs.contains(&(run.job, run.submit)))
        };
        if let Some(later) = self.journal.in_force().filter(builds_on_it).last() {
            bail!(refuse!("entry {} is a later one for the same job; undo that first", later.number));
        }
        let Entry { account, to, job, user, .. } = undone.clone();
        let (kind, amount) = (EntryKind::Undo, Money(0) - undone.amount);
        Ok(Entry { kind, amount, account, to, job, user, undoes: Some(number), ..blank })
    }

    /// Of every open month up to `last`. The statements are in the order of their numbers, and lack their jobs.
    pub fn closing(
        &self,
        (last, author): (Month, Text),
        closed: impl FnOnce() -> Result<Vec<Bill>>,
        caveats: &Caveats,
    ) -> Result<(Closing, Vec<Bill>)> {
        ensure!(last < self.this_month(), refuse!("{last} has not ended"));
        ensure!(self.tariff.has_rates(), refuse!("nothing is priced: there are no [[billing.rates]]"));
        let (mut bills, uses) = self.bills(None, (None, last.plus(1)), closed, true)?;
        if let Some((month, books)) = uses.unpriced.first_key_value() {
            let causes = unpriced::causes(books).join(". ");
            bail!(refuse!("{month} has unpriced hours: {causes}. Hours that are free need a rate of 0"));
        } else if let Some(Bill { account, unpriced_months, .. }) =
            bills.iter().find(|it| !it.unpriced_months.is_empty())
        {
            bail!(refuse!(
                "{} has unpriced hours: no rate of {account} covers a job that was moved there",
                unpriced_months[0]
            ));
        }
        let timeless = "some runs are in no statement, since it is unknown when they ran";
        caveats.extend(uses.has_timeless.then(|| Caveat::Unpriced(timeless.into())));
        let mut statements = self.journal.statements();
        for bill in &mut bills {
            statements += 1;
            let (currency, issuer, zone_name) =
                (self.tariff.currency.clone(), self.tariff.issuer.clone(), self.tariff.zone_name.clone());
            bill.closed = Some(Closed {
                number: statements,
                time: self.now,
                currency,
                issuer,
                zone_name,
                pruned_before: None,
            });
        }
        let first = self.calendar.first_open().or(bills.first().map(|bill| bill.month)).unwrap_or(last);
        let starts =
            (first.0..=last.0 + 1).map(|month| (Month(month), self.calendar.start(Month(month)))).collect();
        Ok((Closing { time: self.now, author, starts, statements, free_amounts: self.free_amounts() }, bills))
    }

    /// Fills in the jobs of all statements of one month. Some are missing unless it `has_all_runs`.
    pub fn itemize(&self, bills: &mut [Bill], has_all_runs: bool) -> Result<()> {
        let Some(span) = bills.first().map(|bill| self.calendar.span(bill.month)) else { return Ok(()) };
        let filter = Filter {
            since: Some(Timestamp(span.start)),
            until: Some(Timestamp(span.end)),
            ..Filter::default()
        };
        let mut itemizer = Itemizer::new(self.tariff, &filter);
        (self.scan)(&filter, &mut |run| itemizer.add(run))?;
        for bill in bills {
            bill.jobs = itemizer.jobs.remove(&bill.account).unwrap_or_default();
            ensure!(
                !has_all_runs || bill.has_all_jobs(),
                refuse!("records of {} came in while it was being closed; try again", bill.month)
            );
        }
        Ok(())
    }
}
