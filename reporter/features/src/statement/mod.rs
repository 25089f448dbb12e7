//! What accounts owe for a period: the closed statements, and for open months the use at today's prices and the entries.

mod charges;
mod question;
mod rows;
pub mod sheet;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use jiff::tz::TimeZone;
use sledger_model::{
    accounts::{Place, Tree, lower_case},
    answer::{Caveat, Caveats},
    books::{
        HasBooks,
        bill::{self, Bill, Figures, Item, Kind, Line, cost_of},
        itemize::Itemizer,
        month::Month,
        request::{Booked, BooksQuery},
    },
    fields::inner,
    grouping::{Grouped, Grouping, Groupings, Hours, Method},
    inquiry::Inquiry,
    key::Key,
    money::Money,
    query::Filter,
    table::{human, human::count},
    totals::Totals,
};
use sledger_record::{Text, Timestamp};

pub use self::{question::Question, rows::write_totals};
use crate::{
    books::{caveats_of, provisional},
    selection::{Selection, missing_columns},
};

#[derive(Clone)]
pub struct Statement {
    /// A closed one for each month and account, and then one for all open time of each account.
    pub bills: Vec<Bill>,
    /// Where no beginning was asked for, the first run's.
    pub since: Option<Timestamp>,
    pub until: Timestamp,
    pub zone: TimeZone,
    pub is_itemized: bool,
    made: Timestamp,
    currency: Option<Text>,
    issuer: Option<Text>,
    has_rates: bool,
    /// Whether all its months are.
    is_closed: bool,
    /// Of the open time, by account.
    open_use: BTreeMap<Text, Totals>,
    /// Those that concern the open time of all accounts.
    of_open_time: Vec<Caveat>,
    of_books: Vec<Caveat>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoSuchAccount(String);

/// With books, by account and user.
fn by_owner() -> Grouping {
    Grouping {
        splits: [Key::Account, Key::User].map(Key::split).into(),
        hours: Hours::Books,
        ..Grouping::default()
    }
}

impl Statement {
    pub fn gather(Selection { inquiry, filter, zone }: &Selection, is_itemized: bool) -> Result<Self> {
        let (tariff, made) = (inquiry.tariff()?, Timestamp::now());
        let query = BooksQuery::Statements(filter.clone(), is_itemized);
        let (mut booked, mut of_books) = inquiry.apart(|inquiry| inquiry.books(&query))?.into_parts();
        of_books.extend(booked.is_left_out.then(|| Caveat::Remark(NO_BILL.into())));
        let (closed, entered) =
            std::mem::take(&mut booked.bills).into_iter().partition(|bill| bill.closed.is_some());
        let mut statement = Self {
            bills: closed,
            since: filter.since,
            until: filter.until.unwrap_or(made),
            zone: zone.clone(),
            is_itemized,
            made,
            currency: tariff.currency.clone(),
            issuer: tariff.issuer.clone(),
            has_rates: tariff.has_rates(),
            is_closed: booked.is_closed,
            open_use: BTreeMap::new(),
            of_open_time: Vec::new(),
            of_books,
        };
        if !booked.is_closed {
            let open = Filter { since: booked.open_from.or(filter.since), ..filter.clone() };
            let add = |inquiry: Inquiry| statement.add_open_time(inquiry, &open, (&booked, entered));
            statement.of_open_time = inquiry.apart(add)?.into_parts().1;
        }
        statement.since = filter.since.or(statement.bills.iter().filter_map(|bill| bill.since).min());
        if statement.bills.is_empty() {
            missing_columns::check(*inquiry, filter)?;
        }
        if let Some(doubt) = booked.unknown_account {
            // All its jobs may have been pruned, or be in the inbox.
            if !statement.caveats().iter().any(|it| it.means_missing_runs() && *it != Caveat::NotEveryones) {
                bail!(NoSuchAccount(doubt));
            }
            statement.of_books.push(Caveat::Remark(doubt));
        }
        Ok(statement.dated_by_closing())
    }

    fn add_open_time(
        &mut self,
        inquiry: Inquiry,
        filter: &Filter,
        (booked, entered): (&Booked, Vec<Bill>),
    ) -> Result<()> {
        let tariff = &*inquiry.tariff()?;
        let measures = Vec::from_iter(filter.since.is_none().then(|| Method::Least.of(inner::CREDITED_FROM)));
        let groupings = Groupings::new(vec![Grouping { measures, ..by_owner() }], &self.zone);
        let Grouped { mut groups, gaps, .. } = inquiry.group(filter, &groupings)?;
        let rows = groups.remove(0);
        let first_run = || rows.iter().filter_map(|row| row.whole(0)).min().map(Timestamp);
        let since = filter.since.or_else(first_run).or(entered.first().and_then(|bill| bill.since));
        let month = Month::of(since.unwrap_or(self.until), &self.zone);
        let (references, mut bills) =
            (BTreeMap::from_iter(booked.references.iter().cloned()), BTreeMap::new());
        let blank = |account: &Text| {
            let reference = references.get(account).cloned();
            Bill { account: account.clone(), month, since, until: self.until, reference, ..Bill::default() }
        };
        for row in &rows {
            let account = lower_case(row.labels[0].as_deref().unwrap_or_default());
            self.open_use.entry(account.clone()).or_default().add_all(&row.totals);
            let key = bill::Key {
                month,
                account: account.clone(),
                user: row.labels[1].clone(),
                ..Default::default()
            };
            bills.entry(account).or_insert_with_key(blank).lines.push(Line::of_use(
                key,
                &row.totals,
                tariff,
            )?);
        }
        for Bill { account, lines, unpriced_months, .. } in entered {
            let bill = bills.entry(account).or_insert_with_key(blank);
            bill.lines.extend(lines);
            bill.unpriced_months.extend(unpriced_months);
        }
        if self.is_itemized {
            let mut itemizer = Itemizer::new(tariff, filter);
            inquiry.scan(&filter.clone().into(), &mut |run| itemizer.add(run))?;
            for (account, jobs) in itemizer.jobs {
                bills.entry(account).and_modify(|bill| bill.jobs = jobs);
            }
        }
        self.bills.extend(bills.into_values());
        let (no_rates, unreported) = (
            "Nothing is priced: the site's settings have no [[billing.rates]]",
            count(gaps.only_from_nodes, "run"),
        );
        let unreported =
            format!("Left out: {unreported} that nodes have measured, and Slurm has not yet reported");
        let caveats = [
            (!self.has_rates).then(|| Caveat::Unpriced(no_rates.into())),
            (self.until > self.made)
                .then(|| Caveat::Provisional("Provisional: the period is not over".into())),
            (gaps.only_from_nodes > 0).then_some(Caveat::Unavailable(unreported)),
        ];
        inquiry.caveats.extend(caveats.into_iter().flatten());
        inquiry.caveats.extend(scope(&*inquiry.tree()?, filter, &self.zone).into_iter().map(Caveat::Remark));
        Ok(())
    }

    /// If all of it is closed, it says what it said then.
    fn dated_by_closing(mut self) -> Self {
        let Some(last) = self.bills.last().and_then(|bill| bill.closed.clone()).filter(|_| self.is_closed)
        else {
            return self;
        };
        let (first, end) = (&self.bills[0], &self.bills[self.bills.len() - 1]);
        if self.since.is_some_and(|since| Month::of(since, &self.zone) == first.month)
            && Month::of(self.until, &self.zone) == end.month.plus(1)
        {
            (self.since, self.until) = (first.since, end.until);
            self.zone = last.zone_name.and_then(|name| TimeZone::get(&name).ok()).unwrap_or(self.zone);
        }
        (self.made, self.currency, self.issuer) = (last.time, last.currency, last.issuer);
        self
    }

    /// One for each of its bills.
    pub fn split(mut self) -> Vec<Self> {
        let (bills, mut open_use) = (std::mem::take(&mut self.bills), std::mem::take(&mut self.open_use));
        let own = |bill: Bill| {
            let mut own = Self {
                since: bill.since,
                until: bill.until,
                is_closed: bill.closed.is_some(),
                ..self.clone()
            };
            match bill.closed {
                Some(_) => own.of_open_time.clear(),
                None => own.open_use.extend(open_use.remove_entry(&bill.account)),
            }
            own.bills.push(bill);
            own.dated_by_closing()
        };
        bills.into_iter().map(own).collect()
    }

    fn lines(&self) -> Vec<&Line> {
        self.bills.iter().flat_map(|bill| &bill.lines).collect()
    }

    fn currency_of<'a>(&'a self, bill: &'a Bill) -> Option<&'a Text> {
        bill.closed.as_ref().map_or(self.currency.as_ref(), |closed| closed.currency.as_ref())
    }

    /// What is owed.
    pub fn total(&self) -> Option<Money> {
        cost_of(self.lines().into_iter()).filter(|_| self.has_rates || !self.bills.is_empty())
    }

    /// The rates' table, and by how much the users' costs exceed it, since each is rounded by itself.
    fn items(&self) -> Result<(Vec<(Item, Money)>, Money)> {
        let lines = self.lines();
        let items = Item::of(&lines).into_iter().map(|item| item.cost().map(|cost| (item, cost)));
        let items = items.collect::<Result<Vec<_>, _>>()?;
        let rounding =
            cost_of_kind(&lines, Kind::Use).unwrap_or_default() - items.iter().map(|(_, cost)| *cost).sum();
        Ok((items, rounding))
    }

    /// If it is of one month.
    pub fn month(&self) -> Option<Month> {
        let month = Month::of(self.since?, &self.zone);
        (self.since? == month.start_in(&self.zone) && self.until == month.plus(1).start_in(&self.zone))
            .then_some(month)
    }

    pub fn caveats(&self) -> Vec<Caveat> {
        let (caveats, mut used) = (Caveats::default(), Totals::default());
        self.open_use.values().for_each(|totals| used.add_all(totals));
        caveats.extend(self.of_open_time.iter().chain(&self.of_books).cloned());
        caveats.extend(used.books().and_then(provisional));
        caveats.extend(caveats_of(&used, false));
        for bill @ Bill { account, month, .. } in &self.bills {
            let unpriced = |month| {
                format!("Hours of {month} have no price, so adjustments and entries for them are left out")
            };
            caveats.extend(bill.unpriced_months.iter().map(unpriced).map(Caveat::Unpriced));
            let Some(closed) = &bill.closed else { continue };
            let moved = || {
                format!("Account {account} moved in {month}, and counts only for the time that it was below")
            };
            let gaps = "GPU hours, billing hours and energy leave out the runs for which they were unknown";
            let other_currency = "The currency has changed, so the total adds up amounts in more than one";
            caveats.extend(closed.pruned_before.map(Caveat::Pruned));
            caveats.extend(bill.is_cut.then(moved).map(Caveat::Remark));
            caveats.extend(
                Figures::of(&Vec::from_iter(&bill.lines)).has_gaps.then(|| Caveat::Unknown(gaps.into())),
            );
            caveats.extend((closed.currency != self.currency).then(|| Caveat::Remark(other_currency.into())));
        }
        caveats.so_far()
    }
}

const NO_BILL: &str = "Not a bill, but today's price of these jobs: closed statements, entries and free amounts count \
    only for whole months in the site's zone, with no filter but accounts and users' names";

fn cost_of_kind(lines: &[&Line], kind: Kind) -> Option<Money> {
    cost_of(lines.iter().copied().filter(|line| line.kind == kind))
}

/// Each user's lines of use, in the order of their accounts and names.
fn use_by_owner<'a>(lines: impl IntoIterator<Item = &'a Line>) -> impl Iterator<Item = Vec<&'a Line>> {
    let mut by_owner = BTreeMap::<_, Vec<_>>::new();
    for line in lines.into_iter().filter(|line| line.kind == Kind::Use) {
        by_owner.entry((&line.key.account, &line.key.user)).or_default().push(line);
    }
    by_owner.into_values()
}

/// For each user whose jobs do not add up to their use: the difference, and what to call it.
fn not_itemized(bill: &Bill) -> Vec<(&Option<Text>, Money, &'static str)> {
    let mut left = BTreeMap::<_, i64>::new();
    for line in bill.lines.iter().filter(|line| line.kind == Kind::Use) {
        *left.entry(&line.key.user).or_default() += line.cost.unwrap_or_default().0;
    }
    bill.jobs.iter().for_each(|job| *left.entry(&job.user).or_default() -= job.cost.unwrap_or_default().0);
    let name = |cents: i64| {
        if cents.abs() <= 1 { "Rounding" } else { "Jobs that were pruned, or changed while this was made" }
    };
    left.into_iter()
        .filter(|(_, cents)| *cents != 0)
        .map(|(user, cents)| (user, Money(cents), name(cents)))
        .collect()
}

/// Which accounts it is of, where that may surprise.
fn scope(tree: &Tree, filter: &Filter, zone: &TimeZone) -> Vec<String> {
    let (since, until) = filter.window();
    let named = Vec::from_iter(filter.accounts.iter().map(|name| lower_case(name)));
    let tops = Vec::from_iter(filter.under.tops().iter().map(|top| &top.name));
    let mut sentences = BTreeSet::new();
    for (id, _) in tree.entries() {
        let places = tree.places(id.cluster.as_deref(), &id.name, since.0..until.0);
        let above = places.iter().flat_map(|place| &place.path).filter(|_| !named.contains(&id.name));
        sentences.extend(
            above
                .filter(|name| named.contains(name))
                .map(|name| format!("The accounts below {name} are not included; --under {name} has them")),
        );
        let is_inside = |place: &Place| place.path.iter().any(|name| tops.contains(&name));
        for pair in places.windows(2).filter(|pair| is_inside(&pair[0]) != is_inside(&pair[1])) {
            let word = if is_inside(&pair[0]) { "until" } else { "from" };
            let moved = human::time(Timestamp(pair[1].span.start), zone);
            let entries = pair[1].path.iter().filter_map(|name| tree.find(id.cluster.as_deref(), name));
            let mut undated = entries.flat_map(|(_, entry)| &entry.undated);
            let when = match undated.find(|(found, _)| found.0 == pair[1].span.start) {
                Some((_, earliest)) => format!(
                    "its move was found. That may have been as early as {}; `moves` in sledger.toml can date it",
                    human::time(*earliest, zone)
                ),
                None => "it moved".into(),
            };
            sentences.insert(format!("Account {} counts {word} {moved}, when {when}", id.name));
        }
    }
    sentences.into_iter().collect()
}
