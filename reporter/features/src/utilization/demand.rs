//! Adds up what jobs held and used, from the grouped query.

use std::{cell::RefCell, rc::Rc};

use anyhow::Result;
use sledger_model::{
    condition::{Comparison, Condition, Step},
    grouping::{Grouped, Grouping, Groupings, Hours, Split},
    inquiry::Inquiry,
    key::Key,
    machine::{Resource, as_of},
    query::Filter,
    spans::Span,
    totals::Gaps,
};
use sledger_record::{Text, Timestamp};

use super::{
    grid::{Grid, Pool},
    hours::{Cell, Use},
    node_sets::{NodeSet, NodeSets},
};

pub const RESERVATION: &str = "reservation";

pub struct Demand<'a> {
    pub inquiry: Inquiry<'a>,
    pub cluster: Option<&'a Text>,
    pub answered: &'a Answered,
}

/// The totals so far. Those of CPUs have the memory's too.
pub type Answered = RefCell<Vec<((Filter, Vec<Split>), Rc<Grouped>)>>;

/// What alike runs held in one cell.
pub struct Held<'a> {
    pub hours: Use,
    /// Whether they are of the row's partition.
    is_own: bool,
    pub stretch: Span,
    pub set: Option<&'a NodeSet<'a>>,
    pub reservation: Option<&'a Text>,
}

impl Demand<'_> {
    /// Idle is what nobody held, so a filter on jobs needs a second query, for everyone's.
    pub fn add(&self, grid: &mut Grid, sets: &NodeSets) -> Result<Gaps> {
        let (everyones, chosen) =
            (self.narrowed(grid, &Filter::default()), self.narrowed(grid, grid.calculation.filter));
        let mut add = |filter, [are_all, are_chosen]: [bool; 2]| {
            self.each_cell(grid, filter, (sets, false), |cell, held| {
                if are_all {
                    cell.taken.add(&held.hours);
                }
                if are_chosen && held.is_own {
                    cell.own.add(&held.hours);
                }
            })
        };
        if everyones == chosen {
            return add(&everyones, [true; 2]);
        }
        add(&chosen, [false, true]).and_then(|_| add(&everyones, [true, false]))
    }

    pub fn narrowed(&self, grid: &Grid, filter: &Filter) -> Filter {
        let [since, until] = [grid.cuts.first(), grid.cuts.last()].map(|cut| cut.copied().map(Timestamp));
        let (clusters, nodes) =
            (Vec::from_iter(self.cluster.cloned()), grid.calculation.filter.nodes.clone());
        let filter = Filter { since, until, clusters, nodes, partitions: Vec::new(), ..filter.clone() };
        match grid.calculation.resource {
            Resource::Gpu => filter.and(may_hold_gpus()),
            Resource::Cpu | Resource::Mem => filter,
        }
    }

    fn totals(&self, question: (Filter, Vec<Split>)) -> Result<Rc<Grouped>> {
        let mut answered = self.answered.borrow_mut();
        if let Some((_, grouped)) = answered.iter().find(|(asked, _)| *asked == question) {
            return Ok(Rc::clone(grouped));
        }
        let grouping = Grouping { splits: question.1.clone(), hours: Hours::Usage, ..Grouping::default() };
        let grouped = Rc::new(
            self.inquiry.group(&question.0, &Groupings { each: vec![grouping], ..Groupings::default() })?,
        );
        answered.push((question, Rc::clone(&grouped)));
        Ok(grouped)
    }

    pub fn each_cell(
        &self,
        grid: &mut Grid,
        filter: &Filter,
        (sets, is_by_reservation): (&NodeSets, bool),
        visit: impl Fn(&mut Cell, &Held),
    ) -> Result<Gaps> {
        let calculation = grid.calculation;
        let splits = [
            self.cluster.is_none().then(|| Key::Cluster.split()),
            calculation.needs_partitions().then(|| Key::Partition.split()),
            is_by_reservation.then(|| Split::Field(RESERVATION.into())),
            Some(Split::Between(grid.cuts.iter().copied().map(Timestamp).collect())),
            calculation.is_by(Key::GpuType).then_some(Split::GpuType),
            (!sets.sets.is_empty())
                .then(|| Split::NodeSet(sets.sets.iter().map(|(_, list)| list.clone()).collect())),
        ];
        let grouped = self.totals((filter.clone(), splits.iter().flatten().cloned().collect()))?;
        let number = |label: Option<&Text>| label?.parse::<usize>().ok();
        for group in grouped.groups.iter().flatten() {
            let mut labels = group.labels.iter();
            let [other_cluster, partition, reservation, passed, gpu_type, set] =
                splits.each_ref().map(|split| split.as_ref().and_then(|_| labels.next()?.as_ref()));
            let Some(passed) = number(passed).filter(|passed| (1..grid.cuts.len()).contains(passed)) else {
                continue;
            };
            let set = number(set).and_then(|set| sets.sets.get(set)).map(|(set, _)| set);
            let (index, hours) = (passed - 1, Use::of(&group.totals, calculation.resource));
            let is_elsewhere = other_cluster.is_some() || (calculation.nodes.is_some() && set.is_none());
            if is_elsewhere || (hours.allocated == 0.0 && !hours.is_short) {
                continue;
            }
            let stretch = grid.stretch(index);
            let place = set.and_then(|set| as_of(&set.places, stretch.start)).copied().unwrap_or_default();
            let mut partitions = place.partitions.to_vec();
            partitions.extend(partition.filter(|own| !place.partitions.contains(own)).cloned());
            for pool in grid.pools_of(&partitions, gpu_type.or(place.gpu_type).or(sets.only_gpu_type)) {
                let is_own = match &pool {
                    Pool::Row { partition: own, .. } if calculation.is_by(Key::Partition) => {
                        own.as_ref() == partition
                    }
                    _ => calculation.has_partition(partition),
                };
                visit(
                    &mut grid.cells(pool)[index],
                    &Held { hours, is_own, stretch: stretch.clone(), set, reservation },
                );
            }
        }
        Ok(grouped.gaps)
    }
}

/// Runs whose GPUs are unknown must be seen too, since they leave unknown what was idle.
fn may_hold_gpus() -> Condition {
    let mut condition = Condition::compare("gpu_share", Comparison::Greater, 0.0);
    condition.steps.extend(Condition::is_known("gpu_share").steps.into_iter().chain([Step::Not, Step::Or]));
    condition
}
