//! Answers a grouped query. Each thread has a [`Grouper`]; theirs are joined by label at the end.
//!
//! All sums are of whole numbers, so the answer does not depend on the order of runs, chunks or threads.

mod bookkeeper;
mod labels;
mod measures;
mod node_sets;
mod periods;
mod pieces;
mod rounding;
mod sums;

use anyhow::{Result, ensure};
use sledger_model::{
    grouping::{Group, Grouped, Grouping, Groupings, Hours, Pricing, TooManyGroups},
    query::Filter,
    totals::Gaps,
};
use sledger_site::parallel;

use self::{bookkeeper::Bookkeeper, measures::Gathered, pieces::Splitter, rounding::Joined, sums::Sum};
pub use self::{rounding::group_priced, sums::Inputs};
use crate::{catalog::ColumnId, chunk::Chunk, memory::Allowance};

/// About the most values that are held at once for distributions, unless a single one needs more.
const MOST_GATHERED: usize = 12_000_000;

/// What these take at the most, which is when the threads' groups are joined. A part is a split or a measure.
const BYTES_A_GROUP: usize = 1200;
const BYTES_A_PART: usize = 160;
const BYTES_A_VALUE: usize = 16;

pub struct Grouper<'a> {
    each: Vec<OneGrouping<'a>>,
    most_groups: u64,
    allowance: &'a Allowance,
    runs: u64,
    gaps: Gaps,
}

struct OneGrouping<'a> {
    grouping: &'a Grouping,
    splitter: Splitter<'a>,
    /// By the group's number, as is each measure's list.
    sums: Vec<Sum>,
    measures: Vec<(ColumnId, Vec<Gathered>)>,
    pricing: &'a Pricing,
    keeper: Option<Bookkeeper<'a>>,
    /// How many values the measures hold.
    values: usize,
    /// Its part of the allowance.
    bytes: usize,
}

impl<'a> Grouper<'a> {
    pub fn new(filter: &Filter, groupings: &'a Groupings, allowance: &'a Allowance) -> Result<Self> {
        let most_groups = groupings.most_groups.unwrap_or(u64::MAX);
        let one = |grouping: &'a Grouping| {
            let measures =
                grouping.measures.iter().map(|measure| Ok((ColumnId::named(&measure.field)?, Vec::new())));
            let (mut splitter, mut bytes) =
                (Splitter::new(grouping, filter, &groupings.clock, most_groups)?, 0);
            splitter.needed_moments = groupings.needed_moments.as_deref();
            allowance.raise(&mut bytes, splitter.bytes())?;
            Ok(OneGrouping {
                grouping,
                splitter,
                values: 0,
                bytes,
                sums: Vec::new(),
                measures: measures.collect::<Result<_>>()?,
                pricing: &groupings.pricing,
                keeper: (grouping.hours == Hours::Books).then(|| Bookkeeper::new(groupings)),
            })
        };
        let each = groupings.each.iter().map(one).collect::<Result<_>>()?;
        Ok(Self { each, most_groups, allowance, runs: 0, gaps: Gaps::default() })
    }

    pub fn add(&mut self, chunk: &Chunk, rows: &[u32]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        self.runs += rows.len() as u64;
        let has_hours = self.each.iter().any(|one| one.grouping.hours != Hours::None);
        let inputs = Inputs::read(chunk, has_hours)?;
        let has_waste = self.each.iter().any(|one| one.grouping.hours == Hours::UsageAndWaste);
        let inputs = if has_waste { inputs.for_waste(chunk)? } else { inputs };
        inputs.count_gaps(rows, &mut self.gaps);
        for OneGrouping { grouping, splitter, sums, measures, keeper, values, bytes, .. } in &mut self.each {
            let bytes_a_group = BYTES_A_GROUP + BYTES_A_PART * (grouping.splits.len() + measures.len());
            splitter.split(chunk, rows, &inputs, &mut |pieces, splitter| {
                let groups = splitter.groups();
                let of_books = keeper.as_ref().map_or(0, |keeper| keeper.bytes(groups));
                let needed = groups * bytes_a_group + splitter.bytes() + *values * BYTES_A_VALUE + of_books;
                self.allowance.raise(bytes, needed)?;
                sums.resize_with(groups, Sum::default);
                inputs.add_up(grouping.hours, pieces, sums);
                for ((column, gathered), measure) in measures.iter_mut().zip(&grouping.measures) {
                    gathered.resize_with(groups, Gathered::default);
                    *values += measures::gather(measure.method, chunk.numbers(*column)?, pieces, gathered);
                }
                keeper.as_mut().map_or(Ok(()), |keeper| keeper.enter(chunk, &inputs, pieces, splitter))
            })?;
        }
        let groups: usize = self.each.iter().map(|one| one.sums.len()).sum();
        ensure!(groups as u64 <= self.most_groups, TooManyGroups);
        Ok(())
    }

    pub fn finish(groupers: Vec<Self>) -> Result<Grouped> {
        let (mut grouped, mut by_grouping) = (Grouped::default(), Vec::<Vec<OneGrouping>>::new());
        for Self { each, runs, gaps, .. } in groupers {
            grouped.runs += runs;
            grouped.gaps.add(gaps);
            by_grouping.resize_with(each.len(), Vec::new);
            by_grouping.iter_mut().zip(each).for_each(|(all, one)| all.push(one));
        }
        grouped.groups = by_grouping.into_iter().map(joined).collect::<Result<_>>()?;
        Ok(grouped)
    }
}

fn joined(mut threads: Vec<OneGrouping>) -> Result<Vec<Group>> {
    let (grouping, pricing) = (threads[0].grouping, threads[0].pricing);
    let measures = &grouping.measures;
    // Each group of each thread, by their numbers.
    let mut all = Vec::new();
    for (OneGrouping { sums, splitter, .. }, thread) in threads.iter().zip(0_u32..) {
        let touched = sums.iter().zip(0_u32..).filter(|(sum, _)| sum.is_touched());
        all.extend(touched.map(|(_, number)| (splitter.labels_of(number), thread, number)));
    }
    all.sort_unstable();
    let work = threads.iter().map(|thread| thread.values).sum::<usize>();
    let each = all.chunk_by_mut(|a, b| a.0 == b.0).map(|same| {
        let (mut sum, mut gathered) = (Sum::default(), Vec::from_iter(measures.iter().map(|_| Vec::new())));
        for &(_, thread, number) in &*same {
            let (thread, number) = (&mut threads[thread as usize], number as usize);
            sum.add(&thread.sums[number]);
            let of_thread = thread.measures.iter_mut().map(|(_, each)| std::mem::take(&mut each[number]));
            gathered.iter_mut().zip(of_thread).for_each(|(parts, part)| parts.push(part));
        }
        (std::mem::take(&mut same[0].0), sum, gathered)
    });
    let group = |(labels, sum, gathered): (_, Sum, Vec<Vec<Gathered>>)| {
        let figures =
            measures.iter().zip(gathered).map(|(measure, parts)| measures::figure(measure.method, parts));
        Ok(Group { labels, totals: sum.totals(), figures: figures.collect() })
    };
    let mut groups = parallel::map(each, work / 50_000, group)?;
    drop(all);
    if grouping.hours == Hours::Books {
        let mut joined = Joined::default();
        for OneGrouping { splitter, sums, keeper, .. } in threads {
            let has_runs = |number: usize| sums[number].is_touched();
            keeper.into_iter().for_each(|keeper| joined.add(keeper, (&splitter, has_runs), &mut groups));
        }
        joined.charge(&mut groups, grouping, pricing)?;
    }
    Ok(groups)
}

/// `open` gives a part's chunk and its selected rows. `runs` is about how many all parts have.
pub fn group_in_parallel<'c, Part: Sync>(
    filter: &Filter,
    groupings: &Groupings,
    (parts, runs): (&'c [Part], usize),
    most_bytes: u64,
    open: impl Fn(&'c Part) -> Result<(Chunk<'c>, Vec<u32>)> + Sync,
) -> Result<Grouped> {
    let pass_with = |groupings: &Groupings, threads, allowance: &Allowance| {
        let start = || Grouper::new(filter, groupings, allowance);
        let add =
            |grouper: &mut Grouper, part| open(part).and_then(|(chunk, rows)| grouper.add(&chunk, &rows));
        Grouper::finish(parallel::fold(parts.iter(), threads, start, add)?)
    };
    let pass = |groupings: &Groupings| {
        let (threads, allowance) = (parts.len() / 2, Allowance::new(most_bytes));
        match pass_with(groupings, threads, &allowance) {
            // Every thread may have had every group, and one thread has each only once.
            Err(_) if threads > 1 && allowance.is_exceeded() => {
                pass_with(groupings, 1, &Allowance::new(most_bytes))
            }
            grouped => grouped,
        }
    };
    // The first pass has all but the distributions that do not fit. Each of those gets a pass of its own.
    let (mut first, mut later, mut room) =
        (groupings.clone(), Vec::new(), (MOST_GATHERED / runs.max(1)).max(1));
    for (index, grouping) in first.each.iter_mut().enumerate() {
        let fitting = grouping.measures.iter().take_while(|measure| {
            let fits = room > 0 || !measure.method.gathers();
            room = room.saturating_sub(measure.method.gathers().into());
            fits
        });
        let fitting = fitting.count();
        later.extend(grouping.measures.drain(fitting..).map(|measure| (index, measure)));
    }
    let mut grouped = pass(&first)?;
    for (index, measure) in later {
        let grouping =
            Grouping { hours: Hours::None, measures: vec![measure], ..groupings.each[index].clone() };
        let more = pass(&Groupings { each: vec![grouping], ..groupings.clone() })?.groups.remove(0);
        grouped.groups[index]
            .iter_mut()
            .zip(more)
            .for_each(|(group, more)| group.figures.extend(more.figures));
    }
    Ok(grouped)
}

#[cfg(test)]
mod tests {
    use sledger_model::{fields::inner, grouping::Split, run::Run};

    use super::*;
    use crate::KeptRun;

    #[test]
    fn groups_that_fit_only_once_are_worked_out_by_one_thread() {
        let named = |number: usize| {
            let mut run = Run::default();
            run.request.name = Some(number.to_string().into());
            KeptRun::from(run)
        };
        let rows = Vec::from_iter((0..1000).map(named));
        let grouping = Grouping {
            splits: vec![Split::Field("name".into())],
            whole_at: Some(inner::FIRST_SEEN.into()),
            ..Grouping::default()
        };
        let groupings = Groupings { each: vec![grouping], ..Groupings::default() };
        let within = |groups: usize| {
            let bytes = (groups * (BYTES_A_GROUP + BYTES_A_PART)) as u64;
            group_in_parallel(&Filter::default(), &groupings, (&[(); 64], 64_000), bytes, |()| {
                Ok((Chunk::of(&rows), (0..1000).collect()))
            })
        };
        let groups = within(1500).unwrap().groups.remove(0);
        assert!(groups.len() == 1000 && groups.iter().all(|group| group.totals.jobs == 64));
        assert!(within(900).unwrap_err().is::<TooManyGroups>());
    }
}
