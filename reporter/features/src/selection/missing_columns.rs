//! Tells a filter that matched nothing from one that needs what the source does not have.

use anyhow::{Result, bail};
use sledger_model::{
    fields,
    query::{Filter, Ledger, Query},
    table::Value,
};
use sledger_site::diagnostics::warn;

const NEWEST_RUNS: u64 = 1000;

pub fn check(ledger: &dyn Ledger, filter: &Filter) -> Result<()> {
    let mut unknown: Vec<_> =
        filter.conditions.iter().flat_map(|it| it.fields()).filter_map(|name| fields::find(name)).collect();
    let mut lacking: Option<Vec<&str>> = None;
    ledger.scan(&Query { newest_first: true, limit: Some(NEWEST_RUNS), ..Query::default() }, &mut |run| {
        if run.is_from_slurm() {
            let here = filter.columns_lacking_in(run);
            lacking.get_or_insert_with(|| here.clone()).retain(|column| here.contains(column));
            unknown.retain(|field| field.read.value(run) == Value::Unknown);
        }
        Ok(())
    })?;
    if let Some(field) = unknown.first().filter(|_| lacking.is_some()) {
        warn(format_args!(
            "{} is unknown for the newest runs, and unknown matches no comparison",
            field.heading.name
        ));
    }
    match lacking.unwrap_or_default().as_slice() {
        [] => Ok(()),
        columns => bail!("the filter needs a column that these jobs lack: {}", columns.join("; ")),
    }
}
