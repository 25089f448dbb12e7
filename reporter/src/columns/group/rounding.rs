//! Rounds costs so that parts add up to their total, also between one question and another.
//!
//! What a user owes in an account has a running total, which starts anew each month and with each move.
//! It is that which is rounded, and a group is charged the cents by which it grew.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::Result;
use sledger_record::{Text, Timestamp};

use super::bookkeeper::{Bookkeeper, Line};
use crate::model::{
    books::{amount::Exact, tariff::Tariff},
    grouping::{Group, Grouped, Grouping, Groupings, Hours, Owner, Pricing, Split, stretch_start},
    query::Filter,
};

/// Answers groupings that may ask for books, with `ask` as the source. Only then is the tariff needed.
pub fn group_priced(
    filter: &Filter,
    groupings: &Groupings,
    tariff: impl FnOnce() -> Result<Arc<Tariff>>,
    mut ask: impl FnMut(&Filter, &Groupings) -> Result<Grouped>,
) -> Result<Grouped> {
    if !groupings.has_books() {
        return ask(filter, groupings);
    }
    let mut pricing = Pricing { tariff: tariff()?, ..Pricing::default() };
    let since = filter.since.filter(|_| pricing.tariff.has_rates());
    let before = since.map(|since| pricing.tariff.month(since.0).0..since.0);
    if let Some(before) = before.filter(|before| !before.is_empty()) {
        let moves = pricing.tariff.moves.values().flatten().filter(|moved| before.contains(moved));
        let moments = Vec::from_iter(BTreeSet::from_iter(moves.copied().map(Timestamp)));
        let mut splits = Vec::from(["account", "user"].map(|field| Split::Field(field.into())));
        splits.extend((!moments.is_empty()).then(|| Split::Between(moments.clone())));
        let each = vec![Grouping { splits, hours: Hours::Books, ..Grouping::default() }];
        let by_owner = Groupings { each, pricing: pricing.clone(), ..Groupings::default() };
        let earlier =
            ask(&Filter { since: Some(Timestamp(before.start)), until: since, ..filter.clone() }, &by_owner)?;
        let mut carried = BTreeMap::<Owner, (i64, Exact)>::new();
        for Group { labels, totals, .. } in earlier.groups.into_iter().flatten() {
            let moves = pricing.tariff.moves_of(labels[0].as_ref()).iter().copied();
            let began = moves.filter(|moved| *moved <= before.end).fold(before.start, i64::max);
            let from = labels.get(2).and_then(|passed| stretch_start(passed.as_ref(), &moments));
            if let Some(books) = totals.books.filter(|_| from.unwrap_or(i64::MIN).max(before.start) >= began)
            {
                let owner = [labels[0].clone(), labels[1].clone()];
                carried.entry(owner).or_insert((began, Exact::default())).1 +=
                    books.exact_cost(&pricing.tariff);
            }
        }
        pricing.carried = Arc::new(carried);
    }
    ask(filter, &Groupings { pricing, ..groupings.clone() })
}

/// The exact costs of all threads, with owners numbered anew and groups by their places.
#[derive(Default)]
pub struct Joined {
    lines: Vec<(Line, Exact)>,
    owners: BTreeMap<Owner, u32>,
}

impl Joined {
    /// `labels` are those of a thread's group, if it has any run.
    pub fn add(
        &mut self,
        keeper: Bookkeeper,
        labels: impl Fn(usize) -> Option<Vec<Option<Text>>>,
        groups: &mut [Group],
    ) {
        let mut places = vec![0; keeper.books.len()];
        for (number, books) in keeper.books.iter().enumerate() {
            let Some(labels) = labels(number) else { continue };
            let place = groups.partition_point(|group| group.labels < labels);
            groups[place].totals.books.get_or_insert_default().add(books);
            places[number] = place as u32;
        }
        let mut numbers = vec![0; keeper.owners.len()];
        for (owner, own) in keeper.owners {
            let next = self.owners.len() as u32;
            numbers[own as usize] = *self.owners.entry(owner).or_insert(next);
        }
        self.lines.extend(keeper.lines.into_iter().map(|(line, cost)| {
            (Line { owner: numbers[line.owner as usize], group: places[line.group as usize], ..line }, cost)
        }));
    }

    pub fn charge(mut self, groups: &mut [Group], grouping: &Grouping, pricing: &Pricing) -> Result<()> {
        let (turns, mut carried) = (turns(groups, grouping), BTreeMap::new());
        self.lines.sort_unstable_by_key(|(line, _)| {
            (line.owner, line.month, turns[line.group as usize], line.is_provisional)
        });
        for (owner, (began, cost)) in pricing.carried.iter().filter(|_| grouping.whole_at.is_none()) {
            carried.extend(self.owners.get(owner).map(|owner| ((*owner, *began), *cost)));
        }
        for lines in self.lines.chunk_by(|(a, _), (b, _)| (a.owner, a.month) == (b.owner, b.month)) {
            let mut total = carried.get(&(lines[0].0.owner, lines[0].0.month)).copied().unwrap_or_default();
            let mut charged = total.rounded()?;
            for (line, cost) in lines {
                total += *cost;
                let before = std::mem::replace(&mut charged, total.rounded()?);
                let books = groups[line.group as usize].totals.books.get_or_insert_default();
                books.charge(charged - before, line.is_provisional);
            }
        }
        groups.iter_mut().for_each(|group| group.totals.books.get_or_insert_default().close(&pricing.tariff));
        Ok(())
    }
}

/// Each group's turn in the running totals: by time, and then by its labels.
fn turns(groups: &[Group], grouping: &Grouping) -> Vec<u32> {
    let time = |group: &Group| -> Vec<Option<(usize, Text)>> {
        let labels = group.labels.iter().zip(&grouping.splits);
        let of_time = labels.filter(|(_, split)| matches!(split, Split::Period(_) | Split::Between(_)));
        of_time.map(|(label, _)| label.clone().map(|label| (label.len(), label))).collect()
    };
    let (mut order, mut turns) = (Vec::from_iter(0..groups.len()), vec![0; groups.len()]);
    order.sort_by_cached_key(|place| time(&groups[*place]));
    order.into_iter().zip(0..).for_each(|(place, turn)| turns[place] = turn);
    turns
}
