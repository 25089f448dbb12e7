//! The gate for accounts: whose jobs a coordinator sees, and what a user is told of the tree and of budgets.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock},
};

use anyhow::Result;
use jiff::{civil::Date, tz::TimeZone};
use sledger_columns::group_priced;
use sledger_model::{
    accounts::{
        ALWAYS, AccountId, Declared, Listed, Span, Subtree, Tree,
        budget::{Bookkeeping, Budget, Budgets, Unit},
        from_slurm::{Counter, Counting, Limits, People, Placement},
        hold::{Hold, Holds},
    },
    books::tariff::Tariff,
    calendar,
    fact::{Body, FactQuery},
    grouping::Groupings,
    query::{Filter, Ledger, Person, Viewer},
    user_name,
};
use sledger_record::{Association, Text, Timestamp};
use sledger_site::{names, settings};

use super::{Snapshot, View, group};
use crate::{Store, association_index::Among, associations::Catalog, facts};

/// How long Slurm's word on members and coordinators holds, if it cannot be asked again.
const TRUSTED_FOR: i64 = 2 * 86_400;

/// What is the same for every viewer. Mail is made for thousands of them in turn.
#[derive(Default)]
pub(super) struct SiteAccounts {
    tree: OnceLock<Arc<Tree>>,
    people: OnceLock<Vec<(AccountId, People)>>,
}

impl Store {
    pub(super) fn tree(&self, declared: &[Declared]) -> Result<Tree> {
        Tree::new(declared, &facts::read(&self.connection, &FactQuery::of(&[Placement::KIND]))?)
    }

    /// What holds now. Of two facts about one account, the later speaks.
    fn present<B: Body>(&self) -> Result<BTreeMap<AccountId, B>> {
        let query = FactQuery { since: Some(Timestamp(i64::MAX - 1)), ..FactQuery::of(&[B::KIND]) };
        let mut bodies = BTreeMap::new();
        for fact in facts::read(&self.connection, &query)? {
            bodies
                .extend(fact.read()?.map(|body| (AccountId::new(Some(&fact.cluster), &fact.subject), body)));
        }
        Ok(bodies)
    }

    /// Only of clusters that were lately asked. Of any other, a removal would go unnoticed.
    fn people(&self) -> Result<Vec<(AccountId, People)>> {
        let (people, mut trusted) = (self.present::<People>()?, BTreeSet::new());
        for cluster in BTreeSet::from_iter(people.keys().filter_map(|account| account.cluster.clone())) {
            let seen = self.last_seen_whole(People::KIND, &cluster)?;
            trusted.extend(
                seen.filter(|seen| (Timestamp::now().0 - seen.0).abs() < TRUSTED_FOR).map(|_| Some(cluster)),
            );
        }
        Ok(people.into_iter().filter(|(account, _)| trusted.contains(&account.cluster)).collect())
    }

    /// Those that Slurm names.
    pub fn coordinators(&self) -> Result<Vec<(AccountId, Text)>> {
        let of_account = |(account, people): (AccountId, People)| {
            people.coordinators.into_iter().map(move |name| (account.clone(), name))
        };
        Ok(self.people()?.into_iter().flat_map(of_account).collect())
    }

    /// Likewise.
    pub fn members(&self) -> Result<Vec<(AccountId, Text)>> {
        let of_account = |(account, people): (AccountId, People)| {
            people.members.into_iter().map(move |name| (account.clone(), name))
        };
        Ok(self.people()?.into_iter().flat_map(of_account).collect())
    }

    pub(super) fn holds(&self) -> Result<Holds> {
        let accounts = BTreeSet::from_iter(self.present::<Hold>()?.into_keys());
        // A hold goes by Slurm's tree alone.
        Ok(Holds { tree: if accounts.is_empty() { Tree::default() } else { self.tree(&[])? }, accounts })
    }

    /// The accounts that sledger.toml lists for a person, those that Slurm gives them, and all below.
    pub fn coordinated_by(&self, person: &Person, mut listed: Vec<AccountId>) -> Result<Subtree> {
        listed.extend(accounts_among(person, &self.people()?, |it| &it.coordinators));
        let tree = if listed.is_empty() { Tree::default() } else { self.tree(&settings::accounts()?)? };
        Ok(Subtree::new(listed, &tree))
    }

    /// The accounts of the associations that the viewer may see, and that pass `test`.
    pub(super) fn accounts_where(
        &self,
        viewer: &Viewer,
        test: impl Fn(&Association) -> bool,
    ) -> Result<BTreeSet<AccountId>> {
        let mut found = BTreeSet::new();
        Catalog::read(&self.connection)?.ids_among(&Among::those_seen_by(viewer), |association| {
            let account = association.account.as_ref().filter(|_| test(association));
            found.extend(account.map(|name| AccountId::new(association.cluster.as_deref(), name)));
            false
        });
        Ok(found)
    }

    /// All that the site has set, with nothing used yet.
    fn budgets(&self, declared: &[Declared], currency: Option<&Text>, zone: &TimeZone) -> Result<Budgets> {
        let mut budgets = Budgets::default();
        for Declared { name, budget, from, until, .. } in declared {
            let Some(money) = budget else { continue };
            let budget =
                Budget::new(AccountId::new(None, name), Unit::Cents(currency.cloned()), money.0 as f64);
            budgets.each.push(Budget { from: *from, until: *until, ..budget });
        }
        budgets.add_deposits(&self.journal()?, currency);
        let (counters, today) = (self.present::<Counter>()?, calendar::local(Timestamp::now(), zone).date());
        let midnight = |day: Date| zone.to_timestamp(day.into()).map(|time| Timestamp(time.as_second()));
        for (account, Limits { minutes, counting }) in self.present()? {
            if counting == Counting::Fading {
                budgets.fading.extend((!minutes.is_empty()).then_some(account));
                continue;
            }
            let (from, until) = counting.resets_around(today)?.unzip();
            let (from, until) = (from.map(midnight).transpose()?, until.map(midnight).transpose()?);
            for (tres, amount) in minutes {
                let counted = counters.get(&account).and_then(|Counter { at, minutes }| {
                    minutes.iter().find(|(name, _)| *name == tres).map(|(_, counted)| (*at, *counted as f64))
                });
                let budget = Budget::new(account.clone(), Unit::Minutes(tres), amount as f64);
                budgets.each.push(Budget { from, until, counted, ..budget });
            }
        }
        Ok(budgets)
    }
}

fn accounts_among<'a>(
    person: &'a Person,
    people: &'a [(AccountId, People)],
    which: fn(&People) -> &[Text],
) -> impl Iterator<Item = AccountId> + 'a {
    people
        .iter()
        .filter(move |(_, people)| is_among(person, which(people)))
        .map(|(account, _)| account.clone())
}

fn is_among(person: &Person, users: &[Text]) -> bool {
    let Some(name) = &person.name else { return false };
    // slurmdbd has names in lower case. Where that is another user's name, it means the other.
    let is_lowered = |user: &Text| {
        **user == name.to_ascii_lowercase() && names::uid_of(user).is_none_or(|uid| uid == person.uid)
    };
    users.contains(name) || (user_name::is_from_directory(name) && users.iter().any(is_lowered))
}

impl View {
    pub(super) fn whole_tree(&self) -> Result<&Arc<Tree>> {
        let read = || {
            self.store().tree(&settings::accounts()?).map(|read| self.site.tree.get_or_init(|| read.into()))
        };
        self.site.tree.get().map_or_else(read, Ok)
    }

    fn people(&self) -> Result<&Vec<(AccountId, People)>> {
        let read = || self.store().people().map(|read| self.site.people.get_or_init(|| read));
        self.site.people.get().map_or_else(read, Ok)
    }

    /// Like [`Store::coordinated_by`], by the accounts as this view first read them.
    pub fn coordinated_by(&self, person: &Person, mut listed: Vec<AccountId>) -> Result<Subtree> {
        listed.extend(accounts_among(person, self.people()?, |it| &it.coordinators));
        Ok(if listed.is_empty() { Subtree::default() } else { Subtree::new(listed, self.whole_tree()?) })
    }

    /// Those that the viewer now coordinates, or is a member of: by Slurm's associations or by `members`.
    /// Where neither speaks of an account, anyone may charge it, and so joins it.
    fn own_accounts(&self, declared: &[Declared]) -> Result<Vec<AccountId>> {
        let Viewer::User { person, coordinated, .. } = &self.viewer else { return Ok(Vec::new()) };
        let (tree, listing) = (self.whole_tree()?, || {
            declared.iter().filter_map(|account| Some((&account.name, account.members.as_ref()?)))
        });
        let is_open = |account: &AccountId| {
            !tree.is_slurms(&account.name) && listing().all(|(name, _)| *name != account.name)
        };
        let charged =
            self.store().accounts_where(&self.viewer, |association| self.viewer.owns(association))?;
        let listed = listing().filter(|(_, members)| is_among(person, members));
        let listed = listed.map(|(name, _)| AccountId::new(None, name));
        let of_slurm = accounts_among(person, self.people()?, |it| &it.members);
        let below = tree
            .entries()
            .map(|(id, _)| id)
            .filter(|id| coordinated.has_now(id) && (id.cluster.is_some() || !tree.is_slurms(&id.name)));
        Ok(charged.into_iter().filter(is_open).chain(listed).chain(of_slurm).chain(below.cloned()).collect())
    }

    /// With the moves of Slurm's tree too.
    pub(super) fn read_tariff(&self) -> Result<Tariff> {
        let mut tariff = settings::tariff()?;
        if tariff.has_rates() {
            tariff.set_tree(self.whole_tree()?);
        }
        Ok(tariff)
    }

    /// With only as much of the tree as the viewer may know.
    pub fn tariff_to_send(&self) -> Result<Tariff> {
        let mut tariff = Tariff::clone(&*self.tariff()?);
        if !tariff.tree.is_empty() {
            tariff.tree = Tree::clone(&*self.tree()?);
        }
        Ok(tariff)
    }

    /// Whether the viewer coordinates every account that the filter names, on each cluster and for all its window.
    pub(super) fn coordinates_all(&self, filter: &Filter) -> Result<bool> {
        let Viewer::User { coordinated, .. } = &self.viewer else { return Ok(true) };
        let named =
            Vec::from_iter(filter.accounts.iter().chain(filter.under.tops().iter().map(|top| &top.name)));
        let is_theirs = |name: &&Text| {
            coordinated
                .tops()
                .iter()
                .any(|top| coordinated.has_now(&AccountId::new(top.cluster.as_deref(), name)))
        };
        if named.is_empty() || !named.iter().all(is_theirs) {
            return Ok(false);
        }
        // Users are left out, since the answer would tell whether one of them has hidden runs.
        let Filter { accounts, under, clusters, .. } = filter.clone();
        let (scope, (since, until)) =
            (Filter { accounts, under, clusters, ..Filter::default() }, filter.window());
        let is_hidden = |association: &Association| {
            let asked =
                if scope.under.is_empty() { &[ALWAYS][..] } else { scope.under.spans_of(association) };
            asked.iter().map(|span| span.start.max(since.0)..span.end.min(until.0)).any(|span| {
                let covers = |own: &Span| own.start <= span.start && span.end <= own.end;
                !span.is_empty() && !coordinated.spans_of(association).iter().any(covers)
            })
        };
        Ok(Catalog::read(&self.store().connection)?
            .ids_among(&Among::those_under(&scope.under), |it| scope.admits(it) && is_hidden(it))
            .is_empty())
    }

    /// A user is told of their own accounts, of those whose jobs they may see, and of what lies above these.
    pub(super) fn known_tree(&self) -> Result<Arc<Tree>> {
        let tree = self.whole_tree()?;
        let Viewer::User { coordinated, .. } = &self.viewer else { return Ok(Arc::clone(tree)) };
        let used = self.store().accounts_where(&self.viewer, |it| {
            self.viewer.owns(it) || !coordinated.spans_of(it).is_empty()
        })?;
        let own = self.own_accounts(&settings::accounts()?)?.into_iter();
        Ok(Arc::new(tree.around(
            used.into_iter().map(|it| (it, Listed::IfUsed)).chain(own.map(|it| (it, Listed::Always))),
        )))
    }

    /// Those whose budgets the viewer may know. This is quick, since it adds nothing up.
    pub fn accounts_with_budgets(&self) -> Result<Vec<AccountId>> {
        Ok(self
            .own_budgets(&*self.tariff()?, &TimeZone::UTC)?
            .each
            .into_iter()
            .map(|it| it.account)
            .collect())
    }

    /// The viewer's, with their use taken from `settled`. `None` if one is not there, or has since been changed.
    pub fn budgets_as_in(&self, settled: &[Budget]) -> Result<Option<Budgets>> {
        let tariff = self.tariff()?;
        let Budgets { each, fading } =
            self.own_budgets(&tariff, &tariff.zone().unwrap_or_else(TimeZone::system))?;
        let as_settled = |own: &Budget| {
            let terms = |it: &Budget| (it.amount, it.from, it.until, it.entries);
            settled
                .iter()
                .find(|it| it.account == own.account && it.unit == own.unit && terms(it) == terms(own))
                .cloned()
        };
        Ok(each.iter().map(as_settled).collect::<Option<_>>().map(|each| Budgets { each, fading }))
    }

    /// Of the accounts that the viewer belongs to or coordinates, with nothing used yet.
    fn own_budgets(&self, tariff: &Tariff, zone: &TimeZone) -> Result<Budgets> {
        let declared = settings::accounts()?;
        let mut budgets = self.store().budgets(&declared, tariff.currency.as_ref(), zone)?;
        if self.viewer != Viewer::Admin {
            let mut own = self.own_accounts(&declared)?;
            own.sort_by(|a, b| a.name.cmp(&b.name));
            let is_own = |account: &AccountId| {
                let is_there =
                    |own: &AccountId| own.cluster.is_none() || account.is_on(own.cluster.as_deref());
                let from_its_name = &own[own.partition_point(|own| own.name < account.name)..];
                from_its_name.iter().take_while(|own| own.name == account.name).any(is_there)
            };
            budgets.each.retain(|budget| is_own(&budget.account));
            budgets.fading.retain(is_own);
        }
        Ok(budgets)
    }

    /// The one answer that rests on runs which the viewer may not see: a total for each of their budgets.
    /// Nothing that they send has a part in it, so they cannot narrow it to a job.
    pub(super) fn known_budgets(&self) -> Result<Budgets> {
        let tariff = self.tariff()?;
        let zone = tariff.zone().unwrap_or_else(TimeZone::system);
        let mut budgets = self.own_budgets(&tariff, &zone)?;
        let ask = |under, since, groupings: &Groupings| {
            let of_all = |filter: &Filter, groupings: &Groupings| {
                group(&Snapshot::take_as(self, &Viewer::Admin, filter)?, groupings)
            };
            let filter = Filter { under, since, ..Filter::default() };
            Ok(group_priced(&filter, groupings, || self.tariff(), of_all)?.groups.remove(0))
        };
        let is_in_money = budgets.each.iter().any(|budget| matches!(budget.unit, Unit::Cents(_)));
        let entered =
            if is_in_money { self.with_accountant(|accountant| accountant.entered())? } else { Vec::new() };
        Bookkeeping {
            entered: &entered,
            tree: self.whole_tree()?,
            now: Timestamp::now(),
            zone: &zone,
            has_rates: tariff.has_rates(),
            ask: &ask,
        }
        .settle(&mut budgets.each)?;
        Ok(budgets)
    }
}

#[cfg(test)]
mod tests {
    use sledger_model::fact::Present;

    use super::*;

    #[test]
    fn slurms_word_on_people_holds_only_after_a_recent_and_whole_look() {
        let store = Store::temporary().unwrap();
        let batch = store.batch().unwrap();
        for (cluster, hours_ago, is_whole) in
            [("fresh", 40, true), ("stale", 50, true), ("partial", 0, false)]
        {
            let at = Timestamp(Timestamp::now().0 - hours_ago * 3600);
            let present = Present::whole(cluster, at, [("cs".into(), People::default())]);
            batch.set_present(&Present { is_whole, ..present }).unwrap();
        }
        batch.commit().unwrap();
        let trusted = store.people().unwrap().into_iter().map(|(account, _)| account);
        assert_eq!(Vec::from_iter(trusted), [AccountId::new(Some("fresh"), "cs")]);
    }
}
