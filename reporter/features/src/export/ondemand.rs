//! One user's balances, as Open OnDemand's dashboard reads them from `OOD_BALANCE_PATH`.

use std::{collections::BTreeSet, io::Write};

use anyhow::Result;
use serde_json::json;
use sledger_model::accounts::budget::Budgets;
use sledger_record::Timestamp;

use crate::accounts::budgets::{Standing, most_telling};

/// Gives their number. A budget whose period is not now, or whose use is unknown, has no balance.
pub fn write(mut out: impl Write, user: &str, mut budgets: Budgets) -> Result<u64> {
    let now = Timestamp::now();
    budgets.each.retain(|budget| budget.is_open_at(now));
    let left = Standing::columns_to_read("budget_left")[0];
    let balances = Vec::from_iter(most_telling(&budgets).into_iter().filter_map(|(account, budget)| {
        let standing = Standing(Some(budget.clone()));
        Some((account, left.of(&standing).number()?, standing.unit()?))
    }));
    // The file has room for one unit.
    let units = BTreeSet::from_iter(balances.iter().map(|(.., unit)| unit));
    let common = units.first().filter(|_| units.len() == 1);
    let rows = Vec::from_iter(balances.iter().map(|(account, value, unit)| {
        let project = if common.is_some() { account.to_string() } else { format!("{account} ({unit})") };
        json!({"user": user, "project": project, "value": value})
    }));
    let config = json!({"unit": common, "project_type": "account"});
    writeln!(out, "{:#}", json!({"version": 1, "timestamp": now.0, "config": config, "balances": rows}))?;
    Ok(balances.len() as u64)
}
