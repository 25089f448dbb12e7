//! Makes the sums of one month and of its days.

use std::mem;

use anyhow::Result;
use rustc_hash::FxHashMap;
use sledger_model::{
    accounts::Span,
    books::{Books, tariff::Tariff},
    charging::{Part, Terms},
    fields::inner,
    totals::Gaps,
};
use sledger_record::Text;

use super::{
    holdings::Holdings,
    summed::{self, Key, Numbers, class_of},
    sums::{Inputs, Share, Sum},
};
use crate::{catalog::ColumnId, cells::UNKNOWN, chunk::Chunk, terms::KnownTerms};

/// With fewer runs than these, or fewer for each row, reading the runs is as quick.
const LEAST_RUNS: usize = 100;
const LEAST_RUNS_A_ROW: usize = 3;

/// As a [`Key`], with the number of its GPUs' type.
type Numbered = (i64, u16, Option<u16>);

#[derive(Default)]
struct Row {
    sum: Sum,
    gaps: Gaps,
    books: Books,
}

#[derive(Default)]
struct Rows {
    places: FxHashMap<Numbered, usize>,
    each: Vec<Row>,
    runs: usize,
}

impl Rows {
    #[inline]
    fn of(&mut self, key: Numbered) -> &mut Row {
        let place = *self.places.entry(key).or_insert_with(|| {
            self.each.push(Row::default());
            self.each.len() - 1
        });
        &mut self.each[place]
    }

    /// `None` if they are not worth keeping.
    fn encode(&self, gpus: &[Text]) -> Option<Vec<u8>> {
        let row = |(&(association, class, kind), place): (&Numbered, &usize)| {
            let (Row { sum, gaps, books }, gpus) =
                (&self.each[*place], kind.map(|kind| gpus[usize::from(kind)].clone()));
            (Key { association, class, gpus }, Numbers::new(sum, *gaps, books.summed()).encode())
        };
        let is_worth = self.runs >= LEAST_RUNS.max(LEAST_RUNS_A_ROW * self.each.len());
        is_worth.then(|| summed::encode(self.places.iter().map(row).collect()))
    }
}

pub struct Summer<'a> {
    tariff: &'a Tariff,
    /// Where each day begins, and where the last one ends.
    bounds: &'a [i64],
    days: Vec<Rows>,
    /// Of the days that are done.
    month: Rows,
    done: Vec<(Span, Option<Vec<u8>>)>,
    gpus: Vec<Text>,
}

impl<'a> Summer<'a> {
    /// Of the tariff, only what is waived and which runs have whole nodes has a part in the sums.
    pub fn new(bounds: &'a [i64], tariff: &'a Tariff) -> Self {
        let days = bounds.iter().skip(1).map(|_| Rows::default()).collect();
        Self { tariff, bounds, days, month: Rows::default(), done: Vec::new(), gpus: Vec::new() }
    }

    /// Neither this chunk nor a later one has a run that began before `earliest`, so the days before that are done.
    pub fn add(&mut self, chunk: &Chunk, rows: &[u32], earliest: i64) -> Result<()> {
        self.finish_days(earliest);
        let cells = |name| chunk.cells(ColumnId::named(name)?);
        let (inputs, holdings) =
            (Inputs::read(chunk, true)?.for_waste(chunk)?, Holdings::read(chunk, self.tariff)?);
        let (associations, unsummed) =
            (&cells(inner::ASSOCIATION)?.numbers, &cells(inner::UNSUMMED)?.numbers);
        let (mixes, partitions) = (cells(inner::GPU_MIX)?, cells("partition")?);
        let gpus = mixes.texts.iter().map(|mix| self.number_of(mix)).collect::<Result<Vec<_>>>()?;
        let is_exclusive =
            Vec::from_iter(partitions.texts.iter().map(|it| self.tariff.power.is_exclusive(it)));
        let (particulars, terms) =
            (KnownTerms::new(self.tariff).particulars(chunk)?, [false, true].map(Terms::unpriced));
        for &row in rows.iter().filter(|row| unsummed[**row as usize] == UNKNOWN) {
            let (at, facts) = (row as usize, inputs.facts(row));
            let run = holdings.of(row, &facts, false);
            let Some((start, end)) = run.span else { continue };
            let kind = gpus.get(mixes.numbers[at] as usize).copied().flatten();
            let key = (associations[at], class_of(&run, particulars.is_waived(row)), kind);
            let terms = &terms[usize::from(is_exclusive.get(partitions.numbers[at] as usize) == Some(&true))];
            let first = self.bounds.partition_point(|bound| *bound <= start).saturating_sub(1);
            for day in (first..self.days.len()).take_while(|day| self.bounds[*day] <= end) {
                let share = Share::of_time((start, end), (start.max(self.bounds[day]), self.bounds[day + 1]));
                self.days[day].runs += 1;
                let Row { sum, gaps, books } = self.days[day].of(key);
                sum.add_piece((facts.traits, Some(facts)), true, share.as_ref());
                books.enter(self.tariff, terms, &run, share.map_or(Part::ALL, |share| share.part));
                if share.is_none_or(|share| share.is_counted) {
                    gaps.count(facts.traits, true, facts.cpus.is_some());
                }
            }
        }
        Ok(())
    }

    /// `None` unless the mix has GPUs.
    fn number_of(&mut self, mix: &str) -> Result<Option<u16>> {
        let Some((_, kind)) = inner::read_shares(mix).find(|(count, _)| *count > 0.0) else {
            return Ok(None);
        };
        let one = Text::from(format!("1 {kind}\n"));
        let place = self.gpus.iter().position(|known| *known == one).unwrap_or(self.gpus.len());
        self.gpus.extend((place == self.gpus.len()).then_some(one));
        Ok(Some(place.try_into()?))
    }

    fn finish_days(&mut self, until: i64) {
        for day in (self.done.len()..self.days.len()).take_while(|day| self.bounds[day + 1] <= until) {
            let rows = mem::take(&mut self.days[day]);
            self.done.push((self.bounds[day]..self.bounds[day + 1], rows.encode(&self.gpus)));
            self.month.runs += rows.runs;
            for (key, place) in rows.places {
                let (all, own) = (self.month.of(key), &rows.each[place]);
                all.sum.add(&own.sum);
                all.gaps.add(own.gaps);
                all.books.add(&own.books);
            }
        }
    }

    /// The sums of the month, and those of its days, as far as they are worth keeping.
    pub fn finish(mut self) -> (Option<Vec<u8>>, impl Iterator<Item = (Span, Vec<u8>)>) {
        self.finish_days(i64::MAX);
        (self.month.encode(&self.gpus), self.done.into_iter().filter_map(|(day, sums)| Some((day, sums?))))
    }
}
