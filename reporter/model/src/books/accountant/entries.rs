//! What the entries are worth today. A refunded job stays free and a moved one stays moved, whatever it comes to cost.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::Result;
use sledger_record::Text;

use super::{Accountant, Due, Dues};
use crate::{
    books::{
        Books, Charge,
        amount::Exact,
        bill::{Key, Subject},
        itemize::{account_of, user_of},
        journal::{Entry, EntryKind, RunKey},
        tariff::Resource,
    },
    money::Money,
    query::{Filter, JobSelector},
    run::Run,
};

/// For each run that an entry has changed: the last such entry, and who pays now. Nobody does after a refund.
pub(super) type Payers = BTreeMap<RunKey, (u32, Option<Text>)>;

impl Accountant<'_> {
    /// Visits each run of each refund and move in turn, with the account that paid for it until then.
    pub(super) fn follow_entries(&self, mut visit: impl FnMut(&Entry, &Run, &Text)) -> Result<Payers> {
        let jobs =
            BTreeSet::from_iter(self.journal.in_force().flat_map(|entry| &entry.runs).map(|key| key.job));
        let (mut runs, mut by_id, mut payers) = (Vec::new(), BTreeMap::<_, Vec<usize>>::new(), Payers::new());
        if jobs.is_empty() {
            return Ok(payers);
        }
        (self.scan)(&Filter { jobs, ..Filter::default() }, &mut |run| {
            // A task may have been known only by its own number when the entry was made.
            let own = run.id.raw.map(|lead| JobSelector { lead, member: None });
            for id in own.into_iter().chain([JobSelector::from(&run.id)]).filter(|_| run.is_from_slurm()) {
                by_id.entry(id).or_default().push(runs.len());
            }
            runs.push(run.clone());
            Ok(())
        })?;
        for entry in self.journal.in_force() {
            let mut own = BTreeSet::<usize>::new();
            for key in &entry.runs {
                own.extend(
                    by_id.get(&key.job).into_iter().flatten().filter(|at| key.fits(&RunKey::of(&runs[**at]))),
                );
            }
            for run in own.into_iter().map(|at| &runs[at]) {
                let payer =
                    payers.entry(RunKey::of(run)).or_insert_with(|| (entry.number, Some(account_of(run))));
                if let Some(account) = &payer.1 {
                    visit(entry, run, account);
                    *payer = (entry.number, entry.to.clone());
                }
            }
        }
        Ok(payers)
    }

    pub(super) fn entries(&self) -> Result<Dues> {
        // What is taken off and what is put on are rounded apart, each as a user's month is.
        let mut exact = BTreeMap::<Key, ([Exact; 2], Due)>::new();
        self.follow_entries(|entry, run, payer| {
            let Some((start, end)) = run.credited_span() else { return };
            let first = self.calendar.month_of(start);
            for (side, account) in [Some(payer), entry.to.as_ref()].into_iter().flatten().enumerate() {
                let mut run = run.clone();
                Arc::make_mut(&mut run.association).account = Text::non_empty(account);
                let months = (0..).map(|later| first.plus(later));
                for month in months.take_while(|month| self.calendar.start(*month) < end) {
                    let (span, mut books) = (self.calendar.span(month), Books::default());
                    let key = Key {
                        month,
                        account: account.clone(),
                        subject: Subject::Entry(entry.number),
                        user: user_of(&run),
                    };
                    let (costs, due) = exact.entry(key).or_default();
                    costs[side] += books.enter_run(&run, self.tariff, [span.start, span.end]);
                    due.is_unpriced |= !books.charges.iter().all(Charge::is_priced);
                    // A charge for what lacks a price repeats the hours that have one.
                    for charge in books.charges.iter().filter(|charge| side == 1 && charge.is_priced()) {
                        for resource in Resource::ALL {
                            due.moved_hours[resource as usize] += charge.amount(resource).hours();
                        }
                    }
                    due.time.get_or_insert(start.0.max(span.start));
                }
            }
        })?;
        let mut dues = Dues::new();
        for (key, ([off, on], due)) in exact {
            dues.insert(key, Due { cost: on.rounded()? - off.rounded()?, ..due });
        }
        for entry in self.journal.in_force().filter(|entry| entry.kind == EntryKind::Credit) {
            let month = entry.month.unwrap_or_else(|| self.calendar.month_of(entry.time));
            let key = Key {
                month,
                account: entry.account.clone(),
                subject: Subject::Entry(entry.number),
                user: None,
            };
            let time = Some(entry.time.0.min(self.calendar.span(month).end - 1));
            dues.insert(key, Due { cost: Money(0) - entry.amount, time, ..Due::default() });
        }
        Ok(dues)
    }
}
