//! Tells a filter that matched nothing from one that needs what the source does not have.

use anyhow::{Result, bail};
use sledger_model::{
    answer::Caveat,
    fields,
    inquiry::Inquiry,
    query::{Filter, Query},
    run::Run,
    table::Value,
};

const NEWEST_RUNS: u64 = 1000;

#[derive(Debug, thiserror::Error)]
#[error("the filter needs a column that these jobs lack: {0}")]
pub struct MissingColumns(String);

pub fn check(inquiry: Inquiry, filter: &Filter) -> Result<()> {
    let mut unknown: Vec<_> =
        filter.conditions.iter().flat_map(|it| it.fields()).filter_map(|name| fields::find(name)).collect();
    let mut lacking: Option<Vec<&str>> = None;
    let newest = Query { newest_first: true, limit: Some(NEWEST_RUNS), ..Query::default() };
    let mut note = |run: &Run| {
        if run.is_from_slurm() {
            let here = filter.columns_lacking_in(run);
            lacking.get_or_insert_with(|| here.clone()).retain(|column| here.contains(column));
            unknown.retain(|field| field.read.value(run) == Value::Unknown);
        }
        Ok(())
    };
    inquiry.aside(|inquiry| inquiry.scan(&newest, &mut note))?;
    if let Some(field) = unknown.first().filter(|_| lacking.is_some()) {
        inquiry.caveats.add(Caveat::Remark(format!(
            "{} is unknown for the newest runs, and unknown matches no comparison",
            field.heading.name
        )));
    }
    match lacking.unwrap_or_default().as_slice() {
        [] => Ok(()),
        columns => bail!(MissingColumns(columns.join("; "))),
    }
}
