//! Answers a grouped query. Each thread has a [`Grouper`]; theirs are joined by label at the end.
//!
//! All sums are of whole numbers, so the answer does not depend on the order of runs, chunks or threads.

mod bookkeeper;
mod cover;
mod holdings;
mod labels;
mod lines;
mod measures;
mod node_sets;
mod owners;
mod passes;
mod periods;
mod pieces;
mod quantiles;
mod rounding;
mod summed;
mod summer;
mod sums;

use std::sync::{Mutex, PoisonError};

use anyhow::{Result, ensure};
use sledger_model::{
    accounts::{Span, Subtree},
    fields::inner,
    grouping::{Group, Grouped, Grouping, Groupings, Hours, Measure, Pricing, TooManyGroups},
    query::Filter,
    totals::Gaps,
};
use sledger_site::parallel;

use self::{
    bookkeeper::Bookkeeper,
    measures::{Gathered, Gathering, Measured},
    passes::Plans,
    pieces::Splitter,
    rounding::Joined,
    summed::Numbers,
    sums::Sum,
};
pub use self::{
    cover::Cover,
    passes::group_in_parallel,
    rounding::group_priced,
    summed::{Sums, Unreadable},
    summer::Summer,
    sums::Inputs,
};
use crate::{
    catalog::ColumnId,
    cells::{Cells, UNKNOWN},
    chunk::Chunk,
    memory::Allowance,
    select::keep,
    under::{Stays, charged_to},
};

/// What these take at the most, which is when the threads' groups are joined. A part is a split or a measure.
const BYTES_A_GROUP: usize = 1200;
const BYTES_A_PART: usize = 160;
const BYTES_A_VALUE: usize = 16;

pub struct Grouper<'a> {
    each: Vec<OneGrouping<'a>>,
    /// The filter's, if accounts have entered or left it.
    under: Option<Subtree>,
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
    gathering: Gathering,
    plans: Option<&'a Plans>,
    pricing: &'a Pricing,
    keeper: Option<Bookkeeper<'a>>,
    /// How many values the measures hold.
    values: usize,
    /// Its part of the allowance.
    bytes: usize,
}

impl<'a> Grouper<'a> {
    pub(crate) fn new(filter: &Filter, groupings: &'a Groupings, allowance: &'a Allowance) -> Result<Self> {
        let most_groups = groupings.most_groups.unwrap_or(u64::MAX);
        let one = |grouping: &'a Grouping| {
            let measures =
                grouping.measures.iter().map(|measure| Ok((ColumnId::named(&measure.field)?, Vec::new())));
            let (mut splitter, mut bytes) =
                (Splitter::new(grouping, filter, &groupings.clock, most_groups)?, 0);
            splitter.needs = groupings.needs.as_deref();
            allowance.raise(&mut bytes, splitter.bytes())?;
            Ok(OneGrouping {
                grouping,
                splitter,
                values: 0,
                bytes,
                sums: Vec::new(),
                measures: measures.collect::<Result<_>>()?,
                gathering: Gathering::All,
                plans: None,
                pricing: &groupings.pricing,
                keeper: (grouping.hours == Hours::Books).then(|| Bookkeeper::new(groupings)),
            })
        };
        let each = groupings.each.iter().map(one).collect::<Result<_>>()?;
        let under = filter.under.has_moves().then(|| filter.under.clone());
        Ok(Self { each, under, most_groups, allowance, runs: 0, gaps: Gaps::default() })
    }

    /// A second pass has plans for each grouping.
    fn gathering(mut self, gathering: Gathering, plans: &'a [Plans]) -> Self {
        for (place, one) in self.each.iter_mut().enumerate() {
            (one.gathering, one.plans) = (gathering, plans.get(place));
        }
        self
    }

    pub fn add(&mut self, chunk: &Chunk, rows: &[u32]) -> Result<()> {
        self.add_within(chunk, rows, (rows, None))
    }

    /// Adds what the cover's sums lack of these runs.
    pub fn add_uncovered(&mut self, chunk: &Chunk, rows: &[u32], cover: &Cover) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let [unsummed, starts, ends] = [inner::UNSUMMED, inner::CREDITED_FROM, inner::CREDITED_UNTIL]
            .map(|name| chunk.numbers(ColumnId::named(name)?));
        let (unsummed, starts, ends) = (unsummed?, starts?, ends?);
        let (mut uncounted, whole): (Vec<_>, Vec<_>) =
            rows.iter().partition(|row| unsummed[**row as usize] == UNKNOWN);
        self.add(chunk, &whole)?;
        let (mut in_gaps, under) = (uncounted.clone(), self.under.clone());
        keep(&mut in_gaps, |row| cover.has_gap_in(starts[row as usize], ends[row as usize]));
        let mut stays = under.as_ref().map(|under| Stays::new(under, chunk)).transpose()?;
        keep(&mut uncounted, |row| {
            let end = ends[row as usize];
            !(cover.has(end)
                && stays.as_mut().is_none_or(|it| it.of(row).iter().any(|stay| stay.contains(&end))))
        });
        self.add_within(chunk, &uncounted, (&in_gaps, Some(&cover.gaps)))
    }

    /// The first rows count as runs, and where runs are taken whole. The others have hours in the windows.
    fn add_within(
        &mut self,
        chunk: &Chunk,
        whole: &[u32],
        (cut, windows): (&[u32], Option<&[Span]>),
    ) -> Result<()> {
        if whole.is_empty() && cut.is_empty() {
            return Ok(());
        }
        self.runs += whole.len() as u64;
        let inputs = Inputs::read(chunk, self.has_hours())?;
        let has_waste = self.each.iter().any(|one| one.grouping.hours == Hours::UsageAndWaste);
        let inputs = if has_waste { inputs.for_waste(chunk)? } else { inputs };
        inputs.count_gaps(whole, &mut self.gaps);
        for OneGrouping {
            grouping, splitter, sums, measures, gathering, plans, keeper, values, bytes, ..
        } in &mut self.each
        {
            let rows = if grouping.whole_at.is_some() { whole } else { cut };
            splitter.split((chunk, &inputs), rows, windows, &mut |pieces, splitter| {
                let groups = splitter.groups();
                self.allowance.raise(bytes, needed(grouping, splitter, keeper) + *values * BYTES_A_VALUE)?;
                sums.resize_with(groups, Sum::default);
                inputs.add_up(grouping.hours, pieces, sums);
                for (place, ((column, gathered), measure)) in
                    measures.iter_mut().zip(&grouping.measures).enumerate()
                {
                    let plan =
                        |group: usize| (*plans)?.get(&splitter.labels_of(group as u32))?[place].as_ref();
                    gathered.extend((gathered.len()..groups).map(|group| Gathered::planned(plan(group))));
                    *values += measures::gather(
                        (measure.method, *gathering),
                        chunk.numbers(*column)?,
                        pieces,
                        gathered,
                    );
                }
                keeper.as_mut().map_or(Ok(()), |keeper| keeper.enter(chunk, &inputs, pieces, splitter))
            })?;
        }
        self.ensure_few_enough()
    }

    /// Every grouping must be one that [`Cover::serves`]. `of_associations` gives a column for these ids.
    pub fn add_sums(
        &mut self,
        summed: &Sums,
        of_associations: impl Fn(ColumnId, &[i64]) -> Result<Cells>,
    ) -> Result<()> {
        let chunk = summed.as_chunk(of_associations);
        let mut rows = chunk.all_rows();
        if let Some(under) = &self.under {
            keep(&mut rows, charged_to(under, &chunk, 1)?);
        }
        let (inputs, has_hours) = (Inputs::read(&chunk, false)?, self.has_hours());
        for (index, OneGrouping { grouping, splitter, sums, keeper, bytes, .. }) in
            self.each.iter_mut().enumerate()
        {
            splitter.split((&chunk, &inputs), &rows, None, &mut |pieces, splitter| {
                self.allowance.raise(bytes, needed(grouping, splitter, keeper))?;
                sums.resize_with(splitter.groups(), Sum::default);
                // Each row is one piece, and is decoded once for its hours and its books.
                let mut numbers = Numbers::ZERO;
                let mut added = pieces.each.iter().map(|piece| {
                    summed.read_numbers(piece.row, &mut numbers)?;
                    numbers.add_to(
                        &mut sums[piece.group as usize],
                        grouping.hours,
                        grouping.whole_at.is_none(),
                    );
                    if index == 0 {
                        self.runs += numbers.jobs();
                        self.gaps.add(if has_hours { numbers.gaps() } else { Gaps::default() });
                    }
                    Ok((*piece, summed.alike(piece.row), numbers.books()))
                });
                match keeper {
                    Some(keeper) => keeper.enter_summed((&chunk, summed.time), splitter.groups(), added),
                    None => added.try_for_each(|piece| piece.map(drop)),
                }
            })?;
        }
        self.ensure_few_enough()
    }

    fn has_hours(&self) -> bool {
        self.each.iter().any(|one| one.grouping.hours != Hours::None)
    }

    fn ensure_few_enough(&self) -> Result<()> {
        let groups: usize = self.each.iter().map(|one| one.sums.len()).sum();
        ensure!(groups as u64 <= self.most_groups, TooManyGroups);
        Ok(())
    }

    pub(crate) fn finish(groupers: Vec<Self>) -> Result<(Grouped, Vec<Plans>)> {
        let (mut grouped, mut by_grouping) = (Grouped::default(), Vec::<Vec<OneGrouping>>::new());
        for Self { each, runs, gaps, .. } in groupers {
            grouped.runs += runs;
            grouped.gaps.add(gaps);
            by_grouping.resize_with(each.len(), Vec::new);
            by_grouping.iter_mut().zip(each).for_each(|(all, one)| all.push(one));
        }
        let plans;
        (grouped.groups, plans) = by_grouping.into_iter().map(joined).collect::<Result<_>>()?;
        Ok((grouped, plans))
    }
}

/// In bytes, without the values that measures hold.
fn needed(grouping: &Grouping, splitter: &Splitter, keeper: &Option<Bookkeeper>) -> usize {
    let (groups, parts) = (splitter.groups(), grouping.splits.len() + grouping.measures.len());
    let of_books = keeper.as_ref().map_or(0, |keeper| keeper.bytes(groups));
    groups * (BYTES_A_GROUP + BYTES_A_PART * parts) + splitter.bytes() + of_books
}

fn joined(mut threads: Vec<OneGrouping>) -> Result<(Vec<Group>, Plans)> {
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
    // For each thread, the place of each of its groups that has runs.
    let mut places = Vec::from_iter(threads.iter().map(|thread| vec![None; thread.sums.len()]));
    let each = all.chunk_by_mut(|a, b| a.0 == b.0).zip(0_u32..).map(|(same, place)| {
        let (mut sum, mut gathered) = (Sum::default(), Vec::from_iter(measures.iter().map(|_| Vec::new())));
        for &(_, thread, number) in &*same {
            places[thread as usize][number as usize] = Some(place);
            let (thread, number) = (&mut threads[thread as usize], number as usize);
            sum.add(&thread.sums[number]);
            let of_thread = thread.measures.iter_mut().map(|(_, each)| std::mem::take(&mut each[number]));
            gathered.iter_mut().zip(of_thread).for_each(|(parts, part)| parts.push(part));
        }
        (std::mem::take(&mut same[0].0), sum, gathered)
    });
    let plans = Mutex::new(Plans::default());
    let mut groups = parallel::map(each, work / 50_000, |(labels, sum, gathered): (Vec<_>, Sum, _)| {
        let measure = |(measure, parts): (&Measure, _)| match measures::measure(measure.method, parts) {
            Measured::Done(figure) => (figure, None),
            Measured::Planned(plan) => (None, Some(plan)),
        };
        let (figures, own): (_, Vec<_>) = measures.iter().zip(gathered).map(measure).unzip();
        if own.iter().any(Option::is_some) {
            plans.lock().unwrap_or_else(PoisonError::into_inner).insert(labels.clone(), own);
        }
        Ok(Group { labels, totals: sum.totals(), figures })
    })?;
    drop(all);
    if grouping.hours == Hours::Books {
        let mut joined = Joined::default();
        threads.iter_mut().for_each(|thread| thread.sums = Vec::new());
        for (OneGrouping { splitter, keeper, .. }, places) in threads.into_iter().zip(places) {
            keeper.into_iter().for_each(|keeper| joined.add(keeper, (&splitter, &places), &mut groups));
        }
        joined.charge(&mut groups, grouping, pricing)?;
    }
    Ok((groups, plans.into_inner().unwrap_or_else(PoisonError::into_inner)))
}
