//! Columns that follow from others. No store holds them, so they take no room, and older stores have them too.

use anyhow::Result;
use sledger_model::{fields::inner, recurring};

use crate::{
    catalog::ColumnId,
    cells::{Cells, UNKNOWN},
    chunk::Chunk,
};

/// `None` for a column that is read from runs. Each must agree with its field.
pub fn formula(column: ColumnId) -> Option<fn(&Chunk) -> Result<Cells>> {
    Some(match column.name() {
        "rule" => rules,
        inner::RULE_OR_NAME => rules_or_names,
        _ => return None,
    })
}

fn cells<'a>(chunk: &'a Chunk, name: &str) -> Result<&'a Cells> {
    chunk.cells(ColumnId::named(name)?)
}

fn rules(chunk: &Chunk) -> Result<Cells> {
    let names = cells(chunk, "name")?;
    // Most chunks are spared the reading of their comments.
    if !names.texts.iter().any(|name| recurring::workflow_run(name).is_some()) {
        return Ok(Cells { numbers: vec![UNKNOWN; names.numbers.len()], ..Cells::default() });
    }
    let comments = cells(chunk, "comment")?;
    let rule = |row| Some(recurring::rule(names.text(row)?, comments.text(row)?)?.into());
    Ok(Cells::of_texts(chunk.all_rows().into_iter().map(rule)))
}

fn rules_or_names(chunk: &Chunk) -> Result<Cells> {
    let (rules, names) = (cells(chunk, "rule")?, cells(chunk, "name")?);
    let either = |row| Some(rules.text(row).or(names.text(row))?.into());
    Ok(match rules.texts.count() {
        0 => names.clone(),
        _ => Cells::of_texts(chunk.all_rows().into_iter().map(either)),
    })
}
