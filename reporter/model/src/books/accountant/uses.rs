//! What each user's runs cost in each account and month, at today's prices.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use sledger_record::{Text, Timestamp};

use super::{Accountant, Accounts, has};
use crate::{
    accounts::lower_case,
    books::{
        Books, HasBooks,
        bill::{Key, Line, Scope, Subject},
        month::Month,
    },
    fields::inner,
    grouping::{Grouping, Hours, Method, Split, stretch_start},
    query::Filter,
    totals::Totals,
};

/// It bounds the groups of one question.
const MONTHS_AT_ONCE: i32 = 6;

/// A filter tries each of its names on each association.
const MOST_IN_A_FILTER: usize = 50;

#[derive(Default)]
pub(super) struct Uses {
    /// Their scopes lack the clusters.
    pub lines: Vec<Line>,
    /// Of the lines that are not priced in full.
    pub unpriced: BTreeMap<Month, Books>,
    /// Whether runs were met of which it is unknown when they ran.
    pub has_timeless: bool,
}

fn filter_of(accounts: Accounts) -> Filter {
    let few = accounts.filter(|accounts| accounts.len() <= MOST_IN_A_FILTER && !accounts.contains(""));
    Filter { accounts: few.into_iter().flatten().cloned().collect(), ..Filter::default() }
}

fn account_in(label: &Option<Text>) -> Text {
    lower_case(label.as_deref().unwrap_or_default())
}

impl Accountant<'_> {
    /// Each account that has had jobs, with the clusters of those.
    pub fn clusters(&self, accounts: Accounts) -> Result<BTreeMap<Text, BTreeSet<Option<Text>>>> {
        let splits = ["account", "cluster"].map(|field| Split::Field(field.into())).into();
        let grouping = Grouping { splits, whole_at: Some(inner::FIRST_SEEN.into()), ..Grouping::default() };
        let mut clusters = BTreeMap::<Text, BTreeSet<_>>::new();
        for group in (self.group)(&filter_of(accounts), grouping)? {
            clusters.entry(account_in(&group.labels[0])).or_default().insert(group.labels[1].clone());
        }
        Ok(clusters)
    }

    fn first_month(&self, filter: &Filter) -> Result<Option<Month>> {
        let measures = vec![Method::Least.of(inner::CREDITED_FROM)];
        let grouping = Grouping { measures, whole_at: Some(inner::FIRST_SEEN.into()), ..Grouping::default() };
        let first = (self.group)(filter, grouping)?.first().and_then(|all| all.whole(0));
        Ok(first.map(|first| self.calendar.month_of(Timestamp(first))))
    }

    /// Around this moment, within its month.
    pub(super) fn scope(&self, account: &Text, time: i64) -> Scope {
        let month = self.calendar.span(self.calendar.month_of(Timestamp(time)));
        let place = self.tree.place_at(self.tree.cluster_with(account), account, time);
        let span = (month.start.max(place.span.start), month.end.min(place.span.end));
        Scope { span, path: place.path_from_root(), clusters: Vec::new() }
    }

    /// Of the months `since..until`.
    pub(super) fn add_uses(
        &self,
        uses: &mut Uses,
        accounts: Accounts,
        (since, until): (Option<Month>, Month),
    ) -> Result<()> {
        if accounts.is_some_and(BTreeSet::is_empty) || since >= Some(until) {
            return Ok(());
        }
        let filter = filter_of(accounts);
        // Finding the first month means a look at every run.
        let recent = since.filter(|since| until <= since.plus(2 * MONTHS_AT_ONCE));
        let first = || anyhow::Ok(self.first_month(&filter)?.map(|first| first.max(since.unwrap_or(first))));
        let Some(mut from) = recent.map_or_else(first, |recent| Ok(Some(recent)))? else { return Ok(()) };
        while from < until {
            let to = until.min(from.plus(MONTHS_AT_ONCE));
            self.add_months(uses, accounts, &filter, (from, to))?;
            from = to;
        }
        Ok(())
    }

    fn add_months(
        &self,
        uses: &mut Uses,
        accounts: Accounts,
        filter: &Filter,
        (from, to): (Month, Month),
    ) -> Result<()> {
        let (since, until) = (self.calendar.start(from), self.calendar.start(to));
        let mut moments = self.tree.moves();
        moments.retain(|moved| (since..until).contains(moved));
        moments.extend((from.0..to.0).map(|month| self.calendar.start(Month(month))));
        let moments = Vec::from_iter(moments);
        let splits = vec![
            Split::Field("account".into()),
            Split::Field("user".into()),
            Split::Between(moments.clone()),
        ];
        let filter = Filter { since: Some(since), until: Some(until), ..filter.clone() };
        let mut totals = BTreeMap::<(Key, Scope), Totals>::new();
        for group in (self.group)(&filter, Grouping { splits, hours: Hours::Books, ..Grouping::default() })? {
            let (account, time) =
                (account_in(&group.labels[0]), stretch_start(group.labels[2].as_ref(), &moments));
            uses.has_timeless |= time.is_none();
            let Some(time) = time.filter(|_| has(accounts, &account)) else { continue };
            let (month, scope) = (self.calendar.month_of(Timestamp(time)), self.scope(&account, time));
            let key = Key { month, account, subject: Subject::Use, user: group.labels[1].clone() };
            totals.entry((key, scope)).or_default().add_all(&group.totals);
        }
        for ((key, scope), totals) in totals {
            let line = Line { scope, ..Line::of_use(key, &totals, self.tariff)? };
            if let Some(books) = totals.books().filter(|_| line.figures.is_unpriced) {
                uses.unpriced.entry(line.key.month).or_default().add(books);
            }
            uses.lines.push(line);
        }
        Ok(())
    }
}
