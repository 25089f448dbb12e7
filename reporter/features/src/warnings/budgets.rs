//! Budgets that are nearly spent.

use jiff::tz::TimeZone;
use sledger_model::{
    accounts::budget::Budget,
    table::human::{self, percent},
};
use sledger_record::Timestamp;

use crate::accounts::budgets::Standing;

/// The topic to warn of, if `share` of it is spent. There is another when all is, and when the budget changes.
pub fn of_budget(budget: &Budget, share: f64, now: Timestamp) -> Option<String> {
    let Budget { account, amount, from, until, .. } = budget;
    let used = budget.share_used().filter(|used| *used >= share && *amount > 0.0)?;
    let is_open = from.is_none_or(|from| from <= now) && until.is_none_or(|until| now < until);
    let (level, from) = (if used >= 1.0 { 1.0 } else { share }, from.unwrap_or_default().0);
    let (cluster, unit) =
        (account.cluster.as_deref().unwrap_or_default(), Standing(Some(budget.clone())).unit()?);
    is_open.then(|| format!("{level} of {amount} {unit} of {}@{cluster} from {from}", account.name))
}

/// `None` if it is unknown what is spent.
pub fn budget_in_words(budget: &Budget, zone: &TimeZone) -> Option<String> {
    let (standing, share) = (Standing(Some(budget.clone())), budget.share_used()?);
    let [all, used] = [0, 1].map(|place| human::value(&Standing::columns()[place].of(&standing), zone));
    let verb = if share >= 1.0 { "ran out" } else { "runs out at this rate" };
    let end = budget.runs_out.as_ref().map_or(String::new(), |day| format!("; it {verb} on {day}"));
    let unit = standing.unit()?.replace('_', " ");
    Some(format!("{} has spent {used} of {all} {unit} ({}){end}", budget.account.name, percent(share)))
}
