//! The account tree, with each account's totals rolled up from all below it.

pub mod budgets;
pub mod html;
mod question;
mod text;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use sledger_model::{
    accounts::{
        ALWAYS, AccountId, LATEST, Listed, Span, Subtree, Tree,
        budget::{Budgets, account_of, by_account},
    },
    answer::Caveat,
    grouping::{Grouped, Groupings, Hours, roll_up},
    query::Filter,
    table::{Column, Value},
    totals::Totals,
};
use sledger_record::{Text, Timestamp};

use self::budgets::Standing;
pub use self::question::Question;
use crate::{
    selection::Selection,
    usage::{Breakdown, Usage, UsageRow, Waits},
};

const MOST_WAITS: usize = 2000;

/// An account in one place. One that has moved has a row for each place in which it was charged.
pub struct AccountRow {
    /// From the top down to the account. Empty for the runs that have none.
    pub path: Vec<Text>,
    /// How many of the accounts above it have a row.
    pub indent: usize,
    /// From when it came to this place until it last left it.
    pub stay: Span,
    /// When it left, if it was not there at the period's end.
    pub moved: Option<Timestamp>,
    pub usage: UsageRow,
    pub budget: Standing,
}

pub struct Accounts {
    /// Each before those below it.
    pub rows: Vec<AccountRow>,
    /// Of which only the total and the gaps are filled in.
    pub usage: Usage,
    /// Those of the accounts that have a row.
    pub budgets: Budgets,
    pub has_tree: bool,
}

impl Accounts {
    pub fn gather(selection: &Selection) -> Result<Self> {
        Self::of_groups(selection, &Self::groups(selection)?)
    }

    /// By cluster, by account, and by the stretches between the tree's moves.
    pub fn groups(Selection { inquiry, filter, zone }: &Selection) -> Result<Grouped> {
        let grouping = by_account(&Vec::from_iter(inquiry.tree()?.moves()));
        inquiry.group(filter, &Groupings::new(vec![grouping], zone).lumping_rates())
    }

    pub fn of_groups(Selection { inquiry, filter, .. }: &Selection, grouped: &Grouped) -> Result<Self> {
        let (tree, mut budgets, groups) = (inquiry.tree()?, inquiry.budgets()?, &grouped.groups[0]);
        let moments = Vec::from_iter(tree.moves());
        let total = roll_up(groups, &[]).pop().unwrap_or_default();
        let end =
            filter.at.or(filter.until.map(|until| Timestamp(until.0 - 1))).unwrap_or_else(Timestamp::now).0;

        let mut rows = Rows {
            tree: &tree,
            filter,
            end,
            nothing: total.totals.nothing_like_it(),
            by_path: BTreeMap::new(),
            never_moved: moments.is_empty(),
        };
        for group in groups {
            let (cluster, account, from) = account_of(group, &moments);
            rows.add(cluster, account, from.unwrap_or(LATEST), Some(&group.totals));
        }
        for (id, entry) in tree.entries() {
            let exists = entry.deleted.is_none_or(|deleted| end < deleted.0);
            let speaks = id.cluster.is_some() || !tree.is_slurms(&id.name);
            if entry.listed == Listed::Always && exists && speaks && is_asked_for(id, filter, end) {
                rows.add(id.cluster.as_deref(), Some(&id.name), end, None);
            }
        }
        let mut rows = rows.in_order();

        let names = BTreeSet::from_iter(rows.iter().filter_map(|row| row.path.last().cloned()));
        let is_shown = |id: &AccountId| names.contains(&id.name) && is_chosen(id, filter);
        budgets.each.retain(|budget| is_shown(&budget.account));
        budgets.fading.retain(is_shown);
        let telling = budgets::most_telling(&budgets);
        for row in rows.iter_mut().filter(|row| row.moved.is_none()) {
            row.budget = Standing(row.path.last().and_then(|name| telling.get(name)).copied().cloned());
        }
        let usage = Usage { total: total.into(), gaps: grouped.gaps, ..Usage::default() };
        inquiry.caveats.extend(budgets::remarks(&budgets).into_iter().map(Caveat::Remark));
        // The ledger says so itself where accounts are named.
        let is_of_all = filter.accounts.is_empty() && filter.under.is_empty() && filter.owner.is_none();
        if is_of_all && !inquiry.sees_everyone() {
            inquiry.caveats.add(Caveat::NotEveryonesInTree);
        }
        Ok(Self { rows, usage, budgets, has_tree: !tree.is_empty() })
    }

    /// Medians do not add up, so this asks once for each row.
    fn add_waits(&mut self, Selection { inquiry, filter, zone }: &Selection) -> Result<()> {
        let tree = inquiry.tree()?;
        if self.rows.len() > MOST_WAITS {
            bail!(crate::question::NothingToShow(format!(
                "--waits takes {MOST_WAITS} accounts at most; choose some with --under"
            )));
        }
        let (since, until) = filter.window();
        for row in &mut self.rows {
            let Some(name) = row.path.last() else { continue };
            let own = Filter {
                under: Subtree::new(vec![AccountId::new(None, name)], &tree),
                since: Some(since.max(Timestamp(row.stay.start))).filter(|since| since.0 > ALWAYS.start),
                until: Some(until.min(Timestamp(row.stay.end))).filter(|until| until.0 < ALWAYS.end),
                ..filter.clone()
            };
            let ask = |groupings: &Groupings| inquiry.group(&own, groupings);
            let waits = Breakdown { keys: Vec::new(), hours: Hours::None, waits: Waits::OfRows };
            let [mut found] = Usage::gather(&ask, [waits], zone)?;
            row.usage.group.figures = found.rows.pop().map(|found| found.group.figures).unwrap_or_default();
        }
        Ok(())
    }
}

/// With `-A`, the accounts above have rows too, but their budgets are not what was asked for.
fn is_chosen(id: &AccountId, Filter { accounts, clusters, .. }: &Filter) -> bool {
    (accounts.is_empty() || accounts.iter().any(|name| name.eq_ignore_ascii_case(&id.name)))
        && (clusters.is_empty() || clusters.iter().any(|cluster| id.is_on(Some(cluster))))
}

/// Whether an account gets a row even if it has no run.
fn is_asked_for(id: &AccountId, filter: &Filter, end: i64) -> bool {
    let stays = filter.under.spans(id.cluster.as_deref(), Some(&id.name));
    let is_of_people = filter.owner.is_some() || !filter.users.is_empty();
    (filter.under.is_empty() || stays.iter().any(|stay| stay.contains(&end)))
        && is_chosen(id, filter)
        && !is_of_people
}

struct Rows<'a> {
    tree: &'a Tree,
    filter: &'a Filter,
    end: i64,
    nothing: Totals,
    by_path: BTreeMap<Vec<Text>, (Span, Option<Totals>)>,
    never_moved: bool,
}

impl Rows<'_> {
    /// To the account, and to each that was above it then.
    fn add(&mut self, cluster: Option<&str>, account: Option<&str>, time: i64, totals: Option<&Totals>) {
        let Some(account) = account else { return self.add_to(&[], ALWAYS, totals) };
        let (path, tops) = (self.tree.place_at(cluster, account, time).path, self.filter.under.tops());
        let is_above = |name: &&Text| !tops.is_empty() && tops.iter().all(|top| top.name != **name);
        for (depth, name) in path.iter().enumerate().skip_while(|(_, name)| is_above(name)) {
            if self.tree.find(cluster, name).is_none_or(|(_, entry)| entry.listed != Listed::Never) {
                let span =
                    if self.never_moved { ALWAYS } else { self.tree.place_at(cluster, name, time).span };
                self.add_to(&path[..=depth], span, totals);
            }
        }
    }

    fn add_to(&mut self, path: &[Text], span: Span, totals: Option<&Totals>) {
        let (stay, sum) = self.by_path.entry(path.into()).or_insert((span.clone(), None));
        *stay = stay.start.min(span.start)..stay.end.max(span.end);
        totals.into_iter().for_each(|totals| sum.get_or_insert_default().add_all(totals));
    }

    fn in_order(self) -> Vec<AccountRow> {
        let row = |(path, (stay, totals)): (&Vec<Text>, &(Span, Option<Totals>))| {
            let mut usage = UsageRow::default();
            usage.group.totals = totals.clone().unwrap_or_else(|| self.nothing.clone());
            AccountRow {
                indent: (1..path.len()).filter(|above| self.by_path.contains_key(&path[..*above])).count(),
                moved: (stay.end <= self.end).then_some(Timestamp(stay.end)),
                path: path.clone(),
                stay: stay.clone(),
                usage,
                budget: Standing(None),
            }
        };
        let mut rows = Vec::from_iter(self.by_path.iter().map(row));
        rows.sort_by_key(|row| row.path.is_empty());
        rows
    }
}

impl AccountRow {
    pub fn columns() -> [Column<Self>; 3] {
        let column = Column::<Self>::new;
        [
            column("account", "ACCOUNT", |row| row.path.last().into()),
            column("parent", "PARENT", |row| row.path.iter().nth_back(1).into()),
            column("depth", "DEPTH", |row| Value::Count(row.path.len().saturating_sub(1) as u64)),
        ]
    }

    pub fn moved_column() -> Column<Self> {
        Column::new("moved", "MOVED", |row| row.moved.into())
    }
}

impl AsRef<Totals> for AccountRow {
    fn as_ref(&self) -> &Totals {
        self.usage.as_ref()
    }
}
