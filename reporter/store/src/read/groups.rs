//! Answers groupings: from the sums where they will do, and with the pruned runs where enough is left of those.

use anyhow::{Result, ensure};
use sledger_columns::{Cover, Grouper, Sums, Unreadable, group_in_parallel};
use sledger_model::grouping::{Group, Grouped, Grouping, Groupings, Hours, TooManyGroups};

use super::snapshot::{Part, Snapshot};
use crate::{
    blob::Damaged,
    chunks::{self, Outline},
    pruned_runs,
    sums::{Basis, Summed},
};

/// One way to go over the runs.
#[derive(PartialEq)]
enum Pass {
    Scan { takes_pruned: bool },
    Sums(Cover),
}

enum Work<'a> {
    Whole(&'a Part),
    Uncovered(&'a Outline, &'a Cover),
    Summed(&'a Summed),
}

pub fn group(snapshot: &Snapshot, groupings: &Groupings) -> Result<Grouped> {
    let (summed, most_bytes) = (usable_sums(snapshot, groupings)?, snapshot.view.bytes_for_groups());
    match in_passes(snapshot, groupings, &summed, most_bytes) {
        Err(error) if !summed.is_empty() && (error.is::<Damaged>() || error.is::<Unreadable>()) => {
            in_passes(snapshot, groupings, &[], most_bytes)
        }
        grouped => grouped,
    }
}

fn usable_sums(snapshot: &Snapshot, groupings: &Groupings) -> Result<Vec<Summed>> {
    if !(snapshot.may_use_sums() && groupings.each.iter().any(Cover::serves)) {
        return Ok(Vec::new());
    }
    let (since, until) = snapshot.filter.window();
    let mut summed = Summed::list(&snapshot.view.store().connection, since.0..until.0)?;
    if !summed.is_empty() {
        let basis = Basis::of(snapshot.view.node_gpus()?, &groupings.pricing.tariff);
        summed.retain(|it| it.is_kept && it.basis.serves(basis, groupings.has_books()));
    }
    Ok(summed)
}

fn in_passes(
    snapshot: &Snapshot,
    groupings: &Groupings,
    summed: &[Summed],
    most_bytes: u64,
) -> Result<Grouped> {
    let (spans, filter) = (Vec::from_iter(summed.iter().map(|it| it.span.clone())), snapshot.filter);
    // Each grouping is there with its place, and may be in two passes: one for its totals and one for its measures.
    let mut passes = Vec::<(Pass, Vec<(usize, Grouping)>)>::new();
    let mut plan = |pass: Pass, task| match passes.iter_mut().find(|(known, _)| *known == pass) {
        Some((_, tasks)) => tasks.push(task),
        None => passes.push((pass, vec![task])),
    };
    for (place, grouping) in groupings.each.iter().enumerate() {
        let takes_pruned = snapshot.pruned.is_empty() || pruned_runs::serve(filter, grouping);
        let is_worth = takes_pruned && (grouping.measures.is_empty() || grouping.hours != Hours::None);
        let cover =
            (is_worth && Cover::serves(grouping)).then(|| Cover::new(filter, grouping, groupings, &spans));
        let Some(cover) = cover.filter(|cover| !cover.spans.is_empty()) else {
            plan(Pass::Scan { takes_pruned }, (place, grouping.clone()));
            continue;
        };
        plan(Pass::Sums(cover), (place, Grouping { measures: Vec::new(), ..grouping.clone() }));
        if !grouping.measures.is_empty() {
            plan(Pass::Scan { takes_pruned }, (place, Grouping { hours: Hours::None, ..grouping.clone() }));
        }
    }
    if passes.is_empty() {
        passes.push((Pass::Scan { takes_pruned: false }, Vec::new()));
    }
    let mut all = Grouped { groups: vec![Vec::new(); groupings.each.len()], ..Grouped::default() };
    passes.sort_by_key(|(pass, _)| matches!(pass, Pass::Scan { .. }));
    let mut has_gaps = false;
    for (pass, tasks) in passes {
        let (places, each): (Vec<_>, _) = tasks.into_iter().unzip();
        let own = Groupings { each, ..groupings.clone() };
        let Grouped { runs, gaps, groups } = in_one_pass(snapshot, &own, (&pass, summed), most_bytes)?;
        all.runs = all.runs.max(runs);
        if !has_gaps && own.each.iter().any(|grouping| grouping.hours != Hours::None) {
            (all.gaps, has_gaps) = (gaps, true);
        }
        places
            .into_iter()
            .zip(groups)
            .for_each(|(place, groups)| add_figures(&mut all.groups[place], groups));
    }
    let groups = all.groups.iter().map(Vec::len).sum::<usize>();
    ensure!(groupings.most_groups.is_none_or(|most| groups as u64 <= most), TooManyGroups);
    Ok(all)
}

/// A second pass has the same groups as the first, and brings their figures.
fn add_figures(known: &mut Vec<Group>, groups: Vec<Group>) {
    if known.is_empty() {
        *known = groups;
    } else {
        known.iter_mut().zip(groups).for_each(|(known, group)| known.figures = group.figures);
    }
}

fn in_one_pass(
    snapshot: &Snapshot,
    groupings: &Groupings,
    (pass, summed): (&Pass, &[Summed]),
    most_bytes: u64,
) -> Result<Grouped> {
    let mut work = Vec::new();
    match pass {
        Pass::Scan { takes_pruned } => work
            .extend(snapshot.pruned.iter().filter(|_| *takes_pruned).chain(&snapshot.parts).map(Work::Whole)),
        Pass::Sums(cover) => {
            let mut spans = cover.spans.iter().peekable();
            work.extend(summed.iter().filter(|it| spans.next_if_eq(&&it.span).is_some()).map(Work::Summed));
            let is_needed = |it: &&Outline| it.has_unsummed_runs() || cover.needs(it.times().0, it.times().1);
            work.extend(snapshot.outlines().filter(is_needed).map(|outline| Work::Uncovered(outline, cover)));
            work.extend(snapshot.parts.iter().filter(|part| matches!(part, Part::Loose(_))).map(Work::Whole));
        }
    }
    let add = |grouper: &mut Grouper, work: &Work| match work {
        Work::Whole(part) => snapshot.open(part).and_then(|(chunk, rows)| grouper.add(&chunk, &rows)),
        Work::Uncovered(outline, cover) => {
            let (chunk, rows) = snapshot.open_stored(outline)?.ok_or(Damaged)?;
            grouper.add_uncovered(&chunk, &rows, cover)
        }
        Work::Summed(summed) => {
            snapshot.check_time()?;
            let fetched = summed.fetch(&snapshot.view.store().connection)?;
            let all = Sums::read(summed.unsealed(&fetched)?, summed.span.start, |id| {
                snapshot.admits_association(id)
            })?;
            all.iter().try_for_each(|sums| {
                grouper.add_sums(sums, |column, ids| snapshot.of_associations(column, ids))
            })
        }
    };
    group_in_parallel(
        snapshot.filter,
        groupings,
        (&work, work.len() * chunks::RUNS as usize),
        most_bytes,
        add,
    )
}
