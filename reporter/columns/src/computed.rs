//! Columns that follow from others. No store holds them, so they take no room, and older stores have them too.

use anyhow::Result;
use rustc_hash::FxHashMap;
use sledger_model::{
    books::{Books, tariff::Tariff},
    charging::Holding,
    fields::inner,
    recurring,
    totals::Term,
};

use crate::{
    catalog::ColumnId,
    cells::{Cells, UNKNOWN},
    chunk::Chunk,
    group::Inputs,
    terms::KnownTerms,
};

/// `None` for a column that is read from runs. Each must agree with its field.
pub fn formula(column: ColumnId) -> Option<fn(&Chunk) -> Result<Cells>> {
    Some(match column.name() {
        "rule" => rules,
        inner::RULE_OR_NAME => rules_or_names,
        inner::NAME_SLICE => name_slices,
        inner::SIZE_CLASS => size_classes,
        "array_task" => array_tasks,
        "cpu_hours" => |chunk| hours(chunk, Term::Cpu),
        "gpu_hours" => |chunk| hours(chunk, Term::Gpu),
        "unused_cpu_hours" => |chunk| hours(chunk, Term::UnusedCpu),
        "unused_gpu_hours" => |chunk| hours(chunk, Term::GpuIdle),
        "unused_mem_gib_hours" => |chunk| hours(chunk, Term::UnusedMemory),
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
        return Ok(Cells::unknown(chunk.runs()));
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

fn name_slices(chunk: &Chunk) -> Result<Cells> {
    let names = cells(chunk, inner::RULE_OR_NAME)?;
    Ok(Cells::of_numbers(
        chunk.all_rows().into_iter().map(|row| Some(inner::name_slice(names.text(row)).into())),
    ))
}

fn size_classes(chunk: &Chunk) -> Result<Cells> {
    let class = |cpus: &i64| Some(inner::size_class((*cpus).try_into().ok()?)?.into());
    Ok(Cells::of_numbers(cells(chunk, "cpus")?.numbers.iter().map(class)))
}

fn array_tasks(chunk: &Chunk) -> Result<Cells> {
    let (in_array, members) = (cells(chunk, inner::IN_ARRAY)?, cells(chunk, inner::MEMBER)?);
    Ok(Cells::of_numbers(
        chunk.all_rows().into_iter().map(|row| in_array.number(row).and(members.number(row))),
    ))
}

#[inline]
fn hours(chunk: &Chunk, term: Term) -> Result<Cells> {
    let inputs = Inputs::read(chunk, true)?.for_waste(chunk)?;
    Ok(Cells::of_floats(chunk.all_rows().into_iter().map(|row| inputs.facts(row).hours(term))))
}

/// In cents, by row. Only `rows` are priced, and only for this time.
pub fn costs(chunk: &Chunk, rows: &[u32], tariff: &Tariff, time: [i64; 2]) -> Result<Vec<i64>> {
    let (inputs, billing) = (Inputs::read(chunk, true)?, cells(chunk, "billing")?);
    let (starts, ends) = (cells(chunk, inner::CREDITED_FROM)?, cells(chunk, inner::CREDITED_UNTIL)?);
    let (mut known, mut scopes) = (KnownTerms::new(tariff), FxHashMap::default());
    let (associations, particulars) = (cells(chunk, inner::ASSOCIATION)?, known.particulars(chunk)?);
    let mut costs = vec![UNKNOWN; billing.numbers.len()];
    for &row in rows {
        let facts = inputs.facts(row);
        let holding = Holding {
            traits: facts.traits,
            is_waived: particulars.is_waived(row),
            span: starts.number(row).zip(ends.number(row)),
            elapsed: facts.elapsed,
            held: [facts.cpus, facts.gpus, facts.memory, billing.number(row).map(i64::cast_unsigned)],
            // These count only for the energy.
            nodes: None,
            shards: None,
            node_joules: None,
            cpu_joules: None,
            gpu_joules: None,
        };
        let association = associations.number(row);
        let scope = association.and_then(|it| scopes.get(&it).copied());
        let scope = scope.map_or_else(|| known.scope_of(chunk, row), Ok)?;
        scopes.extend(association.map(|it| (it, scope)));
        let terms = known.of(scope, &particulars, (row, facts.gpus.is_some()));
        costs[row as usize] = Books::of_holding((&holding, [time]), terms, false, tariff)?
            .cost()
            .map_or(UNKNOWN, |cost| cost.0);
    }
    Ok(costs)
}
