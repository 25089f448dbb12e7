//! Carries out what admins ask of the books.

use std::sync::atomic::Ordering;

use anyhow::{Result, bail, ensure};
use jiff::tz::TimeZone;
use sledger_model::{
    answer::{Answer, Caveat, Caveats},
    books::{
        accountant::Accountant,
        bill::{Bill, cost_of},
        journal::EntryKind,
        month::Month,
        request::{Booking, MonthTotal, NotBooked, Receipt},
    },
    query::{Filter, Ledger},
};
use sledger_record::Text;

use super::View;

impl View {
    /// Makes an entry or a closing, if the viewer is an admin.
    pub fn book(&self, booking: &Booking, author: Text) -> Result<Answer<Receipt>> {
        ensure!(self.sees_everyone(), NotBooked("only admins may change the books".into()));
        ensure!(
            self.store().writable,
            NotBooked("only admins may change the books: you may not write to the store".into())
        );
        let _lock = self.store().lock_books()?;
        self.answer(|caveats| {
            self.with_accountant(|accountant| match booking {
                Booking::Enter(action, reason) => {
                    let check = |name: &Text| self.doubt_account(accountant, name)?.map_or(Ok(()), |doubt| Err(NotBooked(doubt).into()));
                    let (entry, receipt) = accountant.entry((action, reason), author, check)?;
                    if entry.kind == EntryKind::Deposit && !has_budget(accountant, &entry.account) {
                        caveats.add(Caveat::Remark(format!(
                            "{} had no budget in money. It has one now, against which all its jobs so far count; `budget = 0` with `from` in its settings dates it",
                            entry.account
                        )));
                    }
                    self.store().add_entry(entry.clone())?;
                    Ok(Receipt { entry: Some(entry), ..receipt })
                }
                Booking::Close(last, _) if accountant.calendar.is_closed(*last) => Ok(Receipt::default()),
                Booking::Close(last, is_dry) => self.close(accountant, (*last, author), *is_dry, caveats),
            })
        })
    }

    fn close(
        &self,
        accountant: &Accountant,
        until: (Month, Text),
        is_dry: bool,
        caveats: &Caveats,
    ) -> Result<Receipt> {
        if let Some(lack) = caveats.so_far().iter().find(|caveat| matches!(caveat, Caveat::Unavailable(_))) {
            bail!(NotBooked(format!("nothing was closed: {}", lack.words(&TimeZone::UTC))));
        }
        let journal = accountant.journal;
        let (closing, mut bills) =
            accountant.closing(until, || self.store().all_closed_bills(journal, None), caveats)?;
        let mut closed = Vec::new();
        for pair in closing.starts.windows(2) {
            let ((month, since), (_, until)) = (pair[0], pair[1]);
            let (first, end) =
                (bills.partition_point(|it| it.month < month), bills.partition_point(|it| it.month <= month));
            let own = &mut bills[first..end];
            let period = Filter { since: Some(since), until: Some(until), ..Filter::default() };
            let pruned_before = self.totals_lost_before(&period)?;
            caveats.extend(pruned_before.map(Caveat::Pruned));
            own.iter_mut()
                .flat_map(|bill| &mut bill.closed)
                .for_each(|closed| closed.pruned_before = pruned_before);
            closed.push(MonthTotal {
                month,
                numbers: own.first().and_then(Bill::number).zip(own.last().and_then(Bill::number)),
                cost: cost_of(own.iter().flat_map(|bill| &bill.lines)).unwrap_or_default(),
            });
            if !is_dry && !own.is_empty() {
                accountant.itemize(own, self.pruned_before(&period)?.is_none())?;
                self.store().add_billed_jobs(own)?;
                self.store().let_waiting_writers_in();
            }
        }
        let damage = (self.damaged.load(Ordering::Relaxed) > 0).then_some(Caveat::Damaged);
        ensure!(
            damage.is_none(),
            NotBooked(format!("nothing was closed: {}", Caveat::Damaged.words(&TimeZone::UTC)))
        );
        if !is_dry {
            self.store().add_closing(journal.closings.len() as u32 + 1, closing, bills)?;
        }
        Ok(Receipt { closed, ..Receipt::default() })
    }
}

fn has_budget(accountant: &Accountant, account: &Text) -> bool {
    accountant.declared.iter().any(|it| it.name == *account && it.budget.is_some())
        || accountant.journal.in_force().any(|it| it.kind == EntryKind::Deposit && it.account == *account)
}
