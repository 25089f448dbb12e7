//! The gate for the books. They are worked out from everyone's runs, and each line is then shown or not.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use jiff::tz::TimeZone;
use sledger_columns::{KeptRun, group_priced};
use sledger_model::{
    accounts::{ROOT, lower_case},
    answer::{Answer, Caveat, Caveats},
    books::{
        accountant::Accountant,
        bill::{Bill, Kind, Line},
        month::Month,
        request::{Booked, BooksQuery, Logged},
    },
    grouping::{Grouping, Groupings},
    query::{Filter, Ledger, Sight, Viewer},
    run::Run,
};
use sledger_record::{Association, Text, Timestamp};
use sledger_site::settings::{
    self,
    unknown::{is_near, nearest},
};

use super::{Snapshot, View, group, snapshot::Part};
use crate::associations::Associations;

/// If a user asks for more accounts, only those are worked out in which they have or coordinate jobs.
const MOST_ACCOUNTS_OF_A_USER: usize = 50;

impl View {
    pub(super) fn with_accountant<T>(&self, work: impl FnOnce(&Accountant) -> Result<T>) -> Result<T> {
        let (tariff, declared) = (self.tariff()?, settings::accounts()?);
        let journal = self.store().journal()?;
        let tree = self.whole_tree()?;
        let of_all = |filter: &Filter, groupings: &Groupings| {
            group(&Snapshot::take_as(self, &Viewer::Admin, filter)?, groupings)
        };
        let group = |filter: &Filter, grouping: Grouping| {
            let groupings = Groupings { each: vec![grouping], ..Groupings::default() };
            Ok(group_priced(filter, &groupings, || self.tariff(), of_all)?.groups.remove(0))
        };
        work(&Accountant {
            tariff: &tariff,
            tree,
            declared: &declared,
            journal: &journal,
            calendar: &journal.calendar(tariff.zone().unwrap_or_else(TimeZone::system)),
            now: Timestamp::now(),
            group: &group,
            scan: &|filter, visit| self.scan_for_books(filter, visit),
        })
    }

    /// For any other viewer than an admin, it is only asked for jobs by their ids.
    fn scan_for_books(&self, filter: &Filter, visit: &mut dyn FnMut(&Run) -> Result<()>) -> Result<()> {
        if self.sees_everyone() {
            return self.stream(&filter.clone().into(), &mut |row: KeptRun| visit(&row.run));
        }
        let (snapshot, mut associations) =
            (Snapshot::take_as(self, &Viewer::Admin, filter)?, Associations::default());
        for part in &snapshot.parts {
            let Part::Loose(ids) = part else { bail!("the books asked for runs without their ids") };
            for id in ids {
                let Some(mut row) = self.load(*id, &mut associations)? else { continue };
                snapshot.count_up_to_now(&mut row.run);
                snapshot.correct_gpus(&mut row.run)?;
                if snapshot.admits(&row.run) {
                    visit(&row.run)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn known_books(&self, query: &BooksQuery) -> Result<Answer<Booked>> {
        self.answer(|caveats| {
            self.with_accountant(|accountant| match query {
                BooksQuery::Statements(filter, with_jobs) => {
                    self.statements(accountant, (filter, *with_jobs), caveats)
                }
                BooksQuery::Log => Ok(Booked { log: self.log(accountant)?, ..Booked::default() }),
            })
        })
    }

    fn log(&self, accountant: &Accountant) -> Result<Vec<Logged>> {
        let (mut log, is_own) = (accountant.log()?, self.own_names()?);
        if self.sees_everyone() || log.is_empty() {
            return Ok(log);
        }
        let clusters = accountant.clusters(None)?;
        log.retain(|Logged { entry, .. }| {
            // A job's entry is of the time and the cluster of the job.
            let run =
                accountant.journal.entry(entry.undoes.unwrap_or(entry.number)).and_then(|it| it.runs.first());
            let time = run.and_then(|run| run.start).unwrap_or(entry.time);
            let sees = |account: &Text| {
                let of_tree = accountant.tree.cluster_with(account).map(Text::from);
                let of_runs = clusters
                    .get(account)
                    .into_iter()
                    .flatten()
                    .cloned()
                    .chain(run.map(|run| run.cluster.clone()));
                let own = Vec::from_iter(of_runs.chain(of_tree.map(Some)));
                self.coordinates(account, if own.is_empty() { &[None] } else { &own }, (time.0, time.0 + 1))
            };
            is_own(&entry.user) || entry.to.iter().chain([&entry.account]).any(sees)
        });
        Ok(log)
    }

    /// For all of this time, on each of these clusters.
    fn coordinates(&self, account: &Text, clusters: &[Option<Text>], (from, to): (i64, i64)) -> bool {
        let Viewer::User { coordinated, .. } = &self.viewer else { return true };
        let is_theirs = |cluster: &Option<Text>| {
            let spans = coordinated.spans(cluster.as_deref(), Text::non_empty(account).as_deref());
            spans.iter().any(|span| span.start <= from && to <= span.end)
        };
        !clusters.is_empty() && clusters.iter().all(is_theirs)
    }

    /// Tells whether a name in the books is the viewer's, and has never been another's.
    fn own_names(&self) -> Result<impl Fn(&Option<Text>) -> bool> {
        let shared = match &self.viewer {
            Viewer::User { person, .. } => self.store().people_in_books()?.held_by_others(person),
            Viewer::Admin => BTreeSet::new(),
        };
        Ok(move |user: &Option<Text>| {
            user.as_ref().is_some_and(|name| !shared.contains(name))
                && self.viewer.owns(&Association { user: user.clone(), ..Association::default() })
        })
    }

    fn statements(
        &self,
        accountant: &Accountant,
        (filter, with_jobs): (&Filter, bool),
        caveats: &Caveats,
    ) -> Result<Booked> {
        let (first_open, mut booked) = (accountant.calendar.first_open(), Booked::default());
        let has_books = !(accountant.journal.is_empty() && accountant.free_amounts().is_empty());
        match whole_months(filter, accountant).filter(|_| has_books) {
            None => booked.is_left_out = has_books,
            Some((since, until)) => {
                booked.open_from =
                    first_open.filter(|_| since <= first_open).map(|month| accountant.calendar.start(month));
                booked.is_closed = since < first_open
                    && Some(until) <= first_open
                    && filter.until.is_some_and(|end| end <= accountant.now);
                booked.bills = self.bills(accountant, filter, (since, until), caveats)?;
            }
        }
        if with_jobs {
            self.fill_in_jobs(&mut booked.bills)?;
            if booked.bills.iter().any(|bill| bill.closed.is_some() && !bill.has_all_jobs()) {
                caveats.extend(
                    self.prunings(filter)?.into_iter().max().map(|(before, _)| Caveat::Pruned(before)),
                );
            }
        }
        booked.unknown_account = self.doubt_filter(accountant, filter, &booked.bills)?;
        if accountant.declared.iter().any(|it| it.reference.is_some()) {
            let tree = self.tree()?;
            let known = BTreeSet::from_iter(tree.entries().map(|(id, _)| &id.name));
            let own = accountant.declared.iter().filter(|it| known.contains(&it.name));
            booked.references = own.filter_map(|it| Some((it.name.clone(), it.reference.clone()?))).collect();
        }
        Ok(booked)
    }

    /// With only the lines that the filter asks for and the viewer may see.
    fn bills(
        &self,
        accountant: &Accountant,
        filter: &Filter,
        (since, until): (Option<Month>, Month),
        caveats: &Caveats,
    ) -> Result<Vec<Bill>> {
        let (is_own, sees_all, mut hides_some) = (self.own_names()?, self.coordinates_all(filter)?, false);
        let of_users =
            Filter { users: filter.users.clone(), owner: filter.owner.clone(), ..Filter::default() };
        // A closed line stays where its account was, whatever the tree says today.
        let is_below = |line: &Line| {
            filter.under.is_empty()
                || filter.under.tops().iter().any(|top| line.scope.path.contains(&top.name))
        };
        let sees = |line: &Line| self.coordinates(&line.key.account, &line.scope.clusters, line.scope.span);
        let mut keep = |bill: &mut Bill| {
            let is_cut = bill.lines.iter().any(|line| line.kind == Kind::Use && !is_below(line));
            bill.lines.retain(|line| {
                is_below(line)
                    && of_users.admits(&Association { user: line.key.user.clone(), ..Association::default() })
            });
            hides_some |= bill.lines.iter().any(|line| !sees(line) && !is_own(&line.key.user));
            bill.lines.retain(|line| sees(line) || is_own(&line.key.user));
            bill.unpriced_months.retain(|_| sees_all);
            bill.is_cut = is_cut && bill.lines.iter().any(sees);
            !(bill.lines.is_empty() && bill.unpriced_months.is_empty())
        };
        let named = Some(BTreeSet::from_iter(filter.accounts.iter().map(|name| lower_case(name))))
            .filter(|all| !all.is_empty());
        let months = since.unwrap_or(Month(i32::MIN))..until;
        let mut bills = self.store().closed_bills(accountant.journal, (named.as_ref(), months), &mut keep)?;

        let mut accounts = named.or_else(|| filter.under.in_tree(accountant.tree).accounts());
        if let Viewer::User { coordinated, .. } = &self.viewer
            && accounts.as_ref().is_none_or(|all| all.len() > MOST_ACCOUNTS_OF_A_USER)
        {
            let used = self.store().accounts_where(&self.viewer, |it| {
                self.viewer.owns(it) || !coordinated.spans_of(it).is_empty()
            })?;
            let of_tree = accountant.tree.entries().map(|(id, _)| id).filter(|id| coordinated.has_now(id));
            let moved = accountant.journal.entries.iter().filter(|entry| is_own(&entry.user));
            let own = (used.iter().chain(of_tree).map(|id| id.name.clone()))
                .chain(moved.filter_map(|entry| entry.to.clone()));
            accounts =
                Some(own.filter(|name| accounts.as_ref().is_none_or(|all| all.contains(name))).collect());
        }
        let closed = || self.store().all_closed_bills(accountant.journal, accounts.as_ref());
        let mut open = accountant.open_bills(accounts.as_ref(), (since, until), closed)?;
        open.retain_mut(keep);
        bills.extend(open);
        if filter.owner.is_none() && (hides_some || !sees_all) {
            caveats.add(Caveat::NotEveryones);
        }
        Ok(bills)
    }

    /// Only those behind the lines that each statement still has.
    fn fill_in_jobs(&self, bills: &mut [Bill]) -> Result<()> {
        let people = self.store().people_in_books()?;
        for bill in bills {
            let Some(number) = bill.number() else { continue };
            let mut spans = BTreeMap::<_, Vec<_>>::new();
            for line in bill.lines.iter().filter(|line| line.kind == Kind::Use) {
                spans.entry(&line.key.user).or_default().push(line.scope.span.0..line.scope.span.1);
            }
            bill.jobs = self.store().billed_jobs(number, &people)?;
            bill.jobs.retain(|job| {
                spans.get(&job.user).into_iter().flatten().any(|span| span.contains(&job.span.0.0))
            });
        }
        Ok(())
    }

    /// Why it seems mistyped. A user is told only if they know of none of its accounts, whether those exist or not.
    fn doubt_filter(
        &self,
        accountant: &Accountant,
        filter: &Filter,
        bills: &[Bill],
    ) -> Result<Option<String>> {
        let tops = filter.under.tops().iter().map(|top| top.name.clone());
        let names = Vec::from_iter(filter.accounts.iter().map(|name| lower_case(name)).chain(tops));
        let is_billed = |name: &Text| {
            name.as_str() == ROOT
                || bills.iter().flat_map(|bill| &bill.lines).any(|line| line.scope.path.contains(name))
        };
        if self.sees_everyone() {
            let mut others = names.iter().filter(|name| !is_billed(name));
            return others.find_map(|name| self.doubt_account(accountant, name).transpose()).transpose();
        }
        if names.is_empty()
            || names.iter().any(is_billed)
            || self.tree()?.entries().any(|(id, _)| names.contains(&id.name))
        {
            return Ok(None);
        }
        let used = self.store().accounts_where(&self.viewer, |it| self.viewer.sight(it) != Sight::None)?;
        let doubt =
            || format!("there is no account {:?} that you may see; `sledger accounts` lists them", names[0]);
        Ok(used.iter().all(|id| !names.contains(&id.name)).then(doubt))
    }

    /// `None` if a tree, a run or a statement has the account.
    pub(super) fn doubt_account(&self, accountant: &Accountant, name: &Text) -> Result<Option<String>> {
        let mut known = BTreeSet::from_iter(accountant.tree.entries().map(|(id, _)| id.name.clone()));
        if !known.contains(name) {
            let store = self.store();
            known.extend(
                store
                    .accounts_where(&Viewer::Admin, |_| true)?
                    .into_iter()
                    .map(|id| id.name)
                    .chain(store.billed_accounts()?),
            );
        }
        let meant = nearest(name, known.iter().map(Text::as_str)).filter(|meant| is_near(name, meant));
        let cure =
            meant.map_or("`sledger accounts` lists them".into(), |meant| format!("the nearest is {meant}"));
        Ok((name.is_empty() || !known.contains(name))
            .then(|| format!("there is no account {name:?}; {cure}")))
    }
}

/// The filter's first month and the one after its last, if it asks for nothing that a line cannot tell.
fn whole_months(
    filter: &Filter,
    Accountant { calendar, now, .. }: &Accountant,
) -> Option<(Option<Month>, Month)> {
    let Filter { users, owner, accounts, under, since, until, .. } = filter.clone();
    let has_uids = users.iter().any(|user| user.parse::<u32>().is_ok());
    if has_uids || *filter != (Filter { users, owner, accounts, under, since, until, ..Filter::default() }) {
        return None;
    }
    let begun = |time: Timestamp| {
        let months = [Month::of(time, &calendar.zone), calendar.month_of(time)];
        months
            .into_iter()
            .find(|month| [month.start_in(&calendar.zone), calendar.start(*month)].contains(&time))
    };
    let after_today = calendar.month_of(*now).plus(1);
    let until = match until {
        Some(until) if until < *now => begun(until)?,
        Some(until) => begun(until).unwrap_or(after_today).min(after_today),
        None => after_today,
    };
    Some((since.map_or(Some(None), |since| begun(since).map(Some))?, until))
}
