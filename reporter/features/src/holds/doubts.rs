//! Finds the budgets that are spent only by costs that may be too high, or another account's.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_model::{
    accounts::{
        LATEST, Subtree,
        budget::{Budget, account_of, by_account},
    },
    condition::Condition,
    grouping::{Grouping, Groupings, Hours},
    inquiry::Inquiry,
    query::Filter,
};
use sledger_record::{Text, Timestamp};

const RUNAWAY: &str = "it is spent only with jobs whose end Slurm never reported";
const UNDATED: &str = "it is spent only with the jobs of an account that moved away at an unknown time";

/// The cause, for each account that has one.
pub fn of<'a>(
    inquiry: Inquiry,
    spent: impl Iterator<Item = &'a Budget>,
) -> Result<BTreeMap<Text, &'static str>> {
    let spent = BTreeMap::from_iter(spent.map(|budget| (&budget.account.name, budget)));
    let Some(since) = spent.values().map(|budget| budget.from).min() else { return Ok(BTreeMap::new()) };
    let (tree, zone) = (inquiry.tree()?, &TimeZone::UTC);
    let mut doubtful = BTreeMap::<Text, (f64, &str)>::new();
    // `until` is when the hours ended, at the latest.
    let mut doubt = |account: Text, until: i64, cents: f64, cause| {
        if cents > 0.0 && spent.get(&account).is_some_and(|budget| budget.from < Some(Timestamp(until))) {
            doubtful.entry(account).or_insert((0.0, cause)).0 += cents;
        }
    };

    let moments = spent.values().filter_map(|budget| budget.from).chain(tree.moves());
    let moments = Vec::from_iter(BTreeSet::from_iter(moments));
    let runaways =
        Filter { since, ..Filter::default() }.and(Condition::parse("runaway", Timestamp::now(), zone)?);
    for group in inquiry.group(&runaways, &Groupings::new(vec![by_account(&moments)], zone))?.groups.remove(0)
    {
        let ((cluster, Some(account), from), Some(cost)) =
            (account_of(&group, &moments), group.totals.cost())
        else {
            continue;
        };
        let from = from.unwrap_or(LATEST);
        for above in tree.place_at(cluster, account, from).path {
            doubt(above, from + 1, cost.0 as f64, RUNAWAY);
        }
    }

    for (id, entry) in tree.entries() {
        for (found, earliest) in entry.undated.iter().filter(|(found, _)| Some(*found) > since) {
            let under = Subtree::new(vec![id.clone()], &tree);
            let between = Filter { under, since: Some(*earliest), until: Some(*found), ..Filter::default() };
            let all = Groupings::new(vec![Grouping { hours: Hours::Books, ..Grouping::default() }], zone);
            let cost =
                inquiry.group(&between, &all)?.groups.remove(0).pop().and_then(|all| all.totals.cost());
            let [before, after] =
                [found.0 - 1, found.0].map(|at| tree.place_at(id.cluster.as_deref(), &id.name, at).path);
            for left in before.into_iter().filter(|above| !after.contains(above)) {
                doubt(left, found.0, cost.map_or(0.0, |cost| cost.0 as f64), UNDATED);
            }
        }
    }
    doubtful.retain(|account, (cents, _)| spent[account].left().is_some_and(|left| left + *cents > 0.0));
    Ok(doubtful.into_iter().map(|(account, (_, cause))| (account, cause)).collect())
}
