//! Adds up what jobs held and used, from the grouped query.

use std::collections::BTreeSet;

use anyhow::Result;
use sledger_model::{
    condition::{Comparison, Condition, Step},
    grouping::Split,
    inquiry::Inquiry,
    key::Key,
    machine::{Resource, as_of},
    query::Filter,
    spans::Span,
    totals::Gaps,
};
use sledger_record::{Text, Timestamp};

use super::{
    Machine,
    grid::{Grid, Pool},
    hours::{Cell, Use},
    node_sets::{NodeSet, NodeSets},
};

pub const RESERVATION: &str = "reservation";

pub struct Demand<'a> {
    pub inquiry: Inquiry<'a>,
    pub cluster: Option<&'a Text>,
    pub machine: &'a Machine,
    /// Runs are cut at these too, so that a later calculation can use the same totals.
    pub further_cuts: Vec<i64>,
}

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

    /// For any resource.
    pub fn in_window(&self, grid: &Grid, filter: &Filter) -> Filter {
        let [since, until] = [grid.cuts.first(), grid.cuts.last()].map(|cut| cut.copied().map(Timestamp));
        let Filter { clusters, nodes, .. } = grid.calculation.filter.clone();
        let clusters = self.filtered_cluster().map_or(clusters, |own| vec![own.clone()]);
        Filter { since, until, clusters, nodes, partitions: Vec::new(), ..filter.clone() }
    }

    pub fn narrowed(&self, grid: &Grid, filter: &Filter) -> Filter {
        match grid.calculation.resource {
            Resource::Gpu => self.in_window(grid, filter).and(may_hold_gpus()),
            Resource::Cpu | Resource::Mem => self.in_window(grid, filter),
        }
    }

    /// Where there is no other, a split is quicker than a filter, which looks at every association.
    fn filtered_cluster(&self) -> Option<&Text> {
        self.cluster.filter(|_| self.machine.clusters.len() > 1)
    }

    /// The values that a field has among some runs.
    pub fn values_of(&self, field: &str, filter: Filter) -> Result<BTreeSet<Text>> {
        let totals =
            self.machine.answered.totals(self.inquiry, filter, vec![Split::Field(field.into())], &[], &[])?;
        Ok(totals.groups.iter().filter_map(|group| group.labels[0].clone()).collect())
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
            self.filtered_cluster().is_none().then(|| Key::Cluster.split()),
            calculation.needs_partitions().then(|| Key::Partition.split()),
            is_by_reservation.then(|| Split::Field(RESERVATION.into())),
            calculation.is_by(Key::GpuType).then_some(Split::GpuType),
            (!sets.sets.is_empty())
                .then(|| Split::NodeSet(sets.sets.iter().map(|(_, list)| list.clone()).collect())),
        ];
        let asked = splits.iter().flatten().cloned().collect();
        let totals = self.machine.answered.totals(
            self.inquiry,
            filter.clone(),
            asked,
            &grid.cuts,
            &self.further_cuts,
        )?;
        for group in &totals.groups {
            let mut labels = group.labels.iter();
            let [cluster, partition, reservation, gpu_type, set] =
                splits.each_ref().map(|split| split.as_ref().and_then(|_| labels.next()?.as_ref()));
            let Some(index) = totals.start_of(group).and_then(|start| grid.stretch_at(start)) else {
                continue;
            };
            let set = set.and_then(|set| sets.sets.get(set.parse::<usize>().ok()?)).map(|(set, _)| set);
            let hours = Use::of(&group.totals, calculation.resource);
            let is_elsewhere = cluster.or(self.filtered_cluster()) != self.cluster
                || (calculation.nodes.is_some() && set.is_none());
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
        Ok(totals.gaps)
    }
}

/// Runs whose GPUs are unknown must be seen too, since they leave unknown what was idle.
fn may_hold_gpus() -> Condition {
    let mut condition = Condition::compare("gpu_share", Comparison::Greater, 0.0);
    condition.steps.extend(Condition::is_known("gpu_share").steps.into_iter().chain([Step::Not, Step::Or]));
    condition
}
