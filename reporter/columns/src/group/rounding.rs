//! Rounds costs so that parts add up to their total, also between one question and another.
//!
//! What a user owes in an account has a running total, which starts anew each month and with each move.
//! It is that which is rounded, and a group is charged the cents by which it grew. Groups that differ only in their
//! node are charged as one, and divide those cents by their exact costs.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use anyhow::Result;
use rustc_hash::FxHashMap;
use sledger_model::{
    books::{amount::Exact, tariff::Tariff},
    grouping::{Group, Grouped, Grouping, Groupings, Hours, Owner, Pricing, Split, stretch_start},
    money::Money,
    query::Filter,
};
use sledger_record::Timestamp;

use super::{bookkeeper::Bookkeeper, lines::Line, owners::Owners, pieces::Splitter};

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
    lines: Vec<Vec<(Line, Exact)>>,
    owners: Owners,
    /// As [`Bookkeeper::costs`].
    costs: Vec<[Exact; 2]>,
}

impl Joined {
    pub fn add(
        &mut self,
        keeper: Bookkeeper,
        (splitter, of_groups): (&Splitter, &[Option<u32>]),
        groups: &mut [Group],
    ) {
        // For each group of the lines, the place of one of the groups that it is split into.
        let level_of_nodes = splitter.level_of_nodes();
        let of_lines =
            |number: usize| level_of_nodes.map_or(number, |level| level.parent(number as u32) as usize);
        let mut places = vec![0; (0..of_groups.len()).map(of_lines).max().map_or(0, |last| last + 1)];
        self.costs.resize_with(if level_of_nodes.is_some() { groups.len() } else { 0 }, Default::default);
        for ((number, books), place) in keeper.books.into_iter().enumerate().zip(of_groups) {
            let Some(place) = place.map(|place| place as usize) else { continue };
            match &mut groups[place].totals.books {
                Some(all) => all.add(&books),
                first => *first = Some(books.into()),
            }
            if let Some(costs) = keeper.costs.get(number) {
                self.costs[place].iter_mut().zip(costs).for_each(|(all, own)| *all += *own);
            }
            places[of_lines(number)] = place as u32;
        }
        let numbers = self.owners.join(keeper.owners);
        let mut lines = keeper.lines.each;
        for (line, _) in &mut lines {
            (line.owner, line.group) = (numbers[line.owner as usize], places[line.group as usize]);
        }
        self.lines.push(lines);
    }

    /// What each turn is charged, for runs that have ended and for the others.
    fn due(&self, turns: &[u32], carried: &BTreeMap<(u32, i64), Exact>) -> Result<Vec<[Money; 2]>> {
        let order = |(it, _): &(Line, Exact)| (it.month, turns[it.group as usize], it.is_provisional);
        // The lines of one day's sums lie together, and are sorted as one.
        let alike = self.lines.iter().flat_map(|lines| lines.chunk_by(|a, b| order(a) == order(b)));
        let mut sorted = Vec::from_iter(alike.map(|lines| (order(&lines[0]), lines)));
        sorted.sort_unstable_by_key(|(order, _)| *order);
        // For each owner: the month of their running total, that total, and what it was rounded to.
        let mut totals = vec![(None, Exact::default(), Money(0)); self.owners.count()];
        let mut due = vec![[Money(0); 2]; turns.len()];
        for ((month, turn, is_provisional), lines) in sorted {
            let due = &mut due[turn as usize][usize::from(is_provisional)];
            for (Line { owner, .. }, cost) in lines {
                let (began, total, charged) = &mut totals[*owner as usize];
                if began.replace(month) != Some(month) {
                    *total = carried.get(&(*owner, month)).copied().unwrap_or_default();
                    *charged = total.rounded()?;
                }
                *total += *cost;
                let before = mem::replace(charged, total.rounded()?);
                *due = *due + (*charged - before);
            }
        }
        Ok(due)
    }

    pub fn charge(mut self, groups: &mut [Group], grouping: &Grouping, pricing: &Pricing) -> Result<()> {
        let ((order, turns), mut carried) = (turns(groups, grouping), BTreeMap::new());
        for (owner, (began, cost)) in pricing.carried.iter().filter(|_| grouping.whole_at.is_none()) {
            carried.extend(self.owners.find(owner).map(|owner| ((owner, *began), *cost)));
        }
        let due = self.due(&turns, &carried)?;
        for (places, due) in order.chunk_by(|a, b| turns[*a] == turns[*b]).zip(due) {
            for (is_provisional, due) in [false, true].into_iter().zip(due) {
                let mut charge = |place: usize, cents| {
                    groups[place].totals.books.get_or_insert_default().charge(cents, is_provisional)
                };
                if let [only] = places {
                    charge(*only, due);
                } else {
                    let costs = Vec::from_iter(
                        places.iter().map(|place| self.costs[*place][usize::from(is_provisional)]),
                    );
                    places
                        .iter()
                        .zip(Exact::divide(due, &costs))
                        .for_each(|(place, cents)| charge(*place, cents));
                }
            }
        }
        groups.iter_mut().for_each(|group| group.totals.books.get_or_insert_default().close(&pricing.tariff));
        Ok(())
    }
}

/// The groups' places in the order of the running totals, and each group's turn: by time, and then by its labels.
/// Groups that differ only in their node have the same turn.
fn turns(groups: &[Group], grouping: &Grouping) -> (Vec<usize>, Vec<u32>) {
    let nodes = grouping.split_by_nodes();
    let time = |place: usize| {
        let labels = groups[place].labels.iter().zip(&grouping.splits);
        let of_time = labels.filter(|(_, split)| matches!(split, Split::Period(_) | Split::Between(_)));
        of_time.map(|(label, _)| label.as_ref().map(|label| (label.len(), label)))
    };
    let labels =
        |place: usize| groups[place].labels.iter().enumerate().filter(|(split, _)| Some(*split) != nodes);
    let (mut order, mut turns) = (Vec::from_iter(0..groups.len()), vec![0; groups.len()]);
    // They are in the order of their labels already, and no two have the same.
    if !grouping.splits.iter().any(Split::cuts_time) && nodes.is_none() {
        return (order, Vec::from_iter(0..groups.len() as u32));
    }
    // Many groups have the same time, and its rank is quicker to compare than its labels.
    let (mut times, mut key) = (FxHashMap::<Vec<_>, usize>::default(), Vec::new());
    let numbers = Vec::from_iter(order.iter().map(|place| {
        key.clear();
        key.extend(time(*place));
        let next = times.len();
        times.get(&key).copied().unwrap_or_else(|| *times.entry(key.clone()).or_insert(next))
    }));
    let mut ranks = vec![0; times.len()];
    BTreeMap::from_iter(times).into_values().zip(0..).for_each(|(number, rank)| ranks[number] = rank);
    let rank = |place: &usize| ranks[numbers[*place]];
    let compare = |a: &usize, b: &usize| {
        rank(a)
            .cmp(&rank(b))
            .then_with(|| if nodes.is_some() { labels(*a).cmp(labels(*b)) } else { a.cmp(b) })
    };
    order.sort_by(compare);
    for (places, turn) in order.chunk_by(|a, b| compare(a, b).is_eq()).zip(0..) {
        places.iter().for_each(|place| turns[*place] = turn);
    }
    (order, turns)
}
