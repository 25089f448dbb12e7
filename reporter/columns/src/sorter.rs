//! Sorts any number of runs in little memory, by way of a temporary database.

use std::sync::Arc;

use anyhow::Result;
use minicbor::{decode, to_vec};
use rusqlite::{Connection, types::Value as SortKey};
use sledger_model::{
    run::Run,
    table::{Column, Value},
};

type Visit<'a> = &'a mut dyn FnMut(&Run) -> Result<()>;

/// Visits the first `limit` of the runs that `feed` gives. Those with equal values keep their order, and those with an
/// unknown one come last. Without a column, the order is the reverse of theirs.
pub fn sort_runs(
    by: Option<(Column<Run>, bool)>,
    limit: Option<u64>,
    feed: impl FnOnce(Visit) -> Result<()>,
    visit: Visit,
) -> Result<()> {
    let explain = |error| {
        anyhow::Error::new(error)
            .context("cannot sort in a temporary file; set TMPDIR to a folder with more room")
    };
    let connection = Connection::open("")?;
    connection.execute_batch(
        "PRAGMA journal_mode = OFF; PRAGMA cache_size = -64000; CREATE TABLE runs (key, association, summary); BEGIN",
    )?;
    let mut insert = connection.prepare("INSERT INTO runs VALUES (?1, ?2, ?3)")?;
    feed(&mut |run| {
        let key = by.map(|(column, _)| sort_key(&column, run));
        insert.execute((key, to_vec(&*run.association)?, to_vec(run)?)).map(drop).map_err(explain)
    })?;
    let order = match by {
        Some((_, true)) => "key DESC NULLS LAST, rowid",
        Some((_, false)) => "key ASC NULLS LAST, rowid",
        None => "rowid DESC",
    };
    let limit = limit
        .and_then(|limit| i64::try_from(limit).ok())
        .map_or(String::new(), |limit| format!("LIMIT {limit}"));
    let mut select =
        connection.prepare(&format!("SELECT association, summary FROM runs ORDER BY {order} {limit}"))?;
    let mut sorted = select.query([])?;
    while let Some(row) = sorted.next().map_err(explain)? {
        visit(&Run {
            association: Arc::new(decode(row.get_ref(0)?.as_blob()?)?),
            ..decode(row.get_ref(1)?.as_blob()?)?
        })?;
    }
    Ok(())
}

fn sort_key(column: &Column<Run>, run: &Run) -> SortKey {
    if column.heading.name == "job_id" {
        return SortKey::Blob([run.id.lead(), run.id.member().unwrap_or(0)].map(u32::to_be_bytes).concat());
    }
    match column.of(run) {
        Value::Text(text) => SortKey::Text(text.into_owned()),
        Value::Flag(flag) => SortKey::Integer(flag.into()),
        Value::Time(time) => SortKey::Integer(time.0),
        figure => figure.number().map_or(SortKey::Null, SortKey::Real),
    }
}
