//! Takes off each reservation what its jobs held on its nodes. `FLEX` and `ANY_NODES` let them have other nodes too.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use sledger_model::{
    condition::{Comparison, Condition, MOST_STEPS, Step},
    hosts,
    machine::Reservation,
    query::Filter,
    spans::{Span, overlap},
};
use sledger_record::Text;

use super::{
    demand::{Demand, Held, RESERVATION},
    grid::Grid,
    history::History,
    hours::Cell,
    node_sets::NodeSets,
    nodes::Nodes,
    supply,
};

/// Each takes four steps of a condition, and a server allows twice `MOST_STEPS`.
const STARTS_A_QUERY: usize = MOST_STEPS / 3;

type Dated = (Span, Text, Reservation);

pub struct Reserved<'a> {
    pub demand: &'a Demand<'a>,
    pub history: &'a History,
    pub nodes: &'a Nodes<'a>,
}

impl<'a> Reserved<'a> {
    pub fn take_off_jobs(&self, grid: &mut Grid) -> Result<()> {
        if self.history.reservations.is_empty() {
            return Ok(());
        }
        self.take_off_named(grid)?;
        self.take_off_unnamed(grid)
    }

    fn take_off_named(&self, grid: &mut Grid) -> Result<()> {
        let named = Filter::default().and(Condition::is_known(RESERVATION));
        let used = self.demand.values_of(RESERVATION, self.demand.in_window(grid, &named))?;
        let sets =
            self.sets(grid, self.history.reservations.iter().map(|(_, name, _)| used.contains(name)))?;
        self.take_off(grid, &self.demand.narrowed(grid, &named), &sets, |held, (span, name, _)| {
            Some(name) == held.reservation && !overlap(span, &held.stretch).is_empty()
        })
    }

    /// sacct names no reservation for a job that started in its first second, as those that waited for it do.
    /// On a node that is reserved whole, no other job can have started.
    fn take_off_unnamed(&self, grid: &mut Grid) -> Result<()> {
        let is_whole = |(span, _, reservation): &Dated| {
            Ok(supply::has_whole_nodes(reservation, (&hosts::expand(&reservation.nodes)?, span), self.nodes))
        };
        let are_whole = self.history.reservations.iter().map(is_whole).collect::<Result<Vec<_>>>()?;
        let sets = self.sets(grid, are_whole.iter().copied())?;
        let whole = self.history.reservations.iter().zip(are_whole).filter(|(_, is_whole)| *is_whole);
        let starts = Vec::from_iter(BTreeSet::from_iter(whole.map(|((span, ..), _)| span.start)));
        // Few of them have such a job. All of a page's calculations share the search for those.
        let mut used = BTreeSet::new();
        for starts in starts.chunks(STARTS_A_QUERY) {
            let found = self.demand.values_of("start", self.demand.in_window(grid, &unnamed_from(starts)))?;
            used.extend(found.iter().filter_map(|start| start.parse::<i64>().ok()));
        }
        for starts in Vec::from_iter(used).chunks(STARTS_A_QUERY) {
            self.take_off(
                grid,
                &self.demand.narrowed(grid, &unnamed_from(starts)),
                &sets,
                |held, (span, ..)| overlap(span, &held.stretch) == held.stretch,
            )?;
        }
        Ok(())
    }

    /// Of the nodes of some reservations. `are_chosen` says of each in the history whether it is one.
    fn sets(&self, grid: &Grid, are_chosen: impl Iterator<Item = bool>) -> Result<NodeSets<'a>> {
        let mut members = BTreeMap::<&str, Vec<usize>>::new();
        let all = self.history.reservations.iter().enumerate();
        for ((place, (.., reservation)), _) in all.zip(are_chosen).filter(|(_, is_chosen)| *is_chosen) {
            hosts::each(&reservation.nodes, |node| {
                let known = self.nodes.stays.get_key_value(node).filter(|_| grid.calculation.has_node(node));
                known.into_iter().for_each(|(node, _)| members.entry(node).or_default().push(place));
            })?;
        }
        Ok(NodeSets::among(self.nodes, grid.calculation, members.into_iter()))
    }

    fn take_off(
        &self,
        grid: &mut Grid,
        filter: &Filter,
        sets: &NodeSets,
        is_inside: impl Fn(&Held, &Dated) -> bool,
    ) -> Result<()> {
        if sets.sets.is_empty() {
            return Ok(());
        }
        let take_off = |cell: &mut Cell, held: &Held| {
            let of_nodes = held.set.iter().flat_map(|set| &set.reservations);
            let own =
                of_nodes.map(|place| &self.history.reservations[*place]).filter(|it| is_inside(held, it));
            match own.map(|(.., reservation)| reservation.is_maintenance).max() {
                Some(true) => cell.withheld.maintenance -= held.hours.allocated,
                Some(false) => cell.withheld.reserved -= held.hours.allocated,
                None => {}
            }
        };
        self.demand.each_cell(grid, filter, (sets, true), take_off).map(drop)
    }
}

/// The runs without a reservation that started at one of these moments, which are in order. The bounds spare most chunks.
fn unnamed_from(starts: &[i64]) -> Filter {
    let start = |comparison, moment: i64| Condition::compare("start", comparison, moment as f64);
    let mut unnamed = Condition::is_known(RESERVATION);
    unnamed.steps.push(Step::Not);
    for (place, moment) in starts.iter().enumerate() {
        unnamed.steps.extend(
            start(Comparison::Equal, *moment).steps.into_iter().chain((place > 0).then_some(Step::Or)),
        );
    }
    unnamed.steps.push(Step::And);
    let bounds = [start(Comparison::AtLeast, starts[0]), start(Comparison::AtMost, starts[starts.len() - 1])];
    bounds.into_iter().chain([unnamed]).fold(Filter::default(), Filter::and)
}
