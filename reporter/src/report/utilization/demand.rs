//! Adds up what jobs held and used, from the grouped query.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use sledger_record::{Text, Timestamp};

use super::{
    Question,
    grid::{Grid, Pool},
    history::as_of,
    hours::Use,
    nodes::{Nodes, Stay},
};
use crate::model::{
    condition::{Comparison, Condition},
    grouping::{Group, Grouping, Groupings, Hours, Split},
    key::Key,
    machine::Resource,
    query::{Filter, Ledger},
    spans::Spans,
    totals::Gaps,
};

/// What a run's nodes tell that the run does not.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Place<'a> {
    partitions: &'a [Text],
    /// Where a node has one type. slurmdbd mostly keeps none with the job.
    gpu_type: Option<&'a Text>,
}

/// Nodes that were alike at all times, with each place from when it held. Without any, the nodes make no difference.
pub struct NodeSets<'a> {
    sets: Vec<(Vec<(i64, Place<'a>)>, Text)>,
    only_gpu_type: Option<&'a Text>,
}

impl<'a> NodeSets<'a> {
    pub fn of(nodes: &'a Nodes, question: &Question) -> Self {
        let stays = || nodes.stays.values().flatten();
        let has_partitions = question.needs_partitions();
        let types =
            BTreeSet::from_iter(stays().flat_map(|stay| &stay.amounts).map(|(kind, _)| kind.as_ref()));
        let are_mixed = question.is_by(Key::GpuType) && types.len() > 1;
        let only_gpu_type = types.first().copied().flatten().filter(|_| types.len() == 1);
        let place = |stay: &'a Stay| Place {
            partitions: if has_partitions { stay.partitions } else { &[] },
            gpu_type: if let ([(kind, _)], true) = (&stay.amounts[..], are_mixed) {
                kind.as_ref()
            } else {
                None
            },
        };
        let names: Vec<&String> = match &question.nodes {
            Some(named) => named.iter().collect(),
            None => nodes.stays.keys().filter(|_| has_partitions || are_mixed).collect(),
        };
        let mut sets = BTreeMap::<_, Vec<&str>>::new();
        for name in names {
            let mut places = Vec::from_iter(
                nodes.stays.get(name).into_iter().flatten().map(|stay| (stay.span.start, place(stay))),
            );
            places.dedup_by_key(|(_, place)| *place);
            places.iter_mut().take(1).for_each(|(from, _)| *from = i64::MIN);
            sets.entry(places).or_default().push(name);
        }
        Self {
            sets: sets.into_iter().map(|(places, names)| (places, names.join(",").into())).collect(),
            only_gpu_type,
        }
    }

    pub fn changes(&self) -> impl Iterator<Item = i64> {
        self.sets.iter().flat_map(|(places, _)| places).map(|(from, _)| *from)
    }
}

pub struct Demand<'a> {
    pub cluster: Option<&'a Text>,
    pub sets: &'a NodeSets<'a>,
    /// By name and by whether it is for maintenance.
    pub reserved_times: &'a BTreeMap<(Text, bool), Spans>,
}

impl Demand<'_> {
    /// Idle is what nobody held, so a filter on jobs needs a second query, for everyone's.
    pub fn add(&self, grid: &mut Grid, ledger: &dyn Ledger) -> Result<Gaps> {
        let question = grid.question;
        let [since, until] = [grid.cuts.first(), grid.cuts.last()].map(|cut| cut.copied().map(Timestamp));
        let narrowed = |filter: &Filter| {
            let (clusters, nodes) = (Vec::from_iter(self.cluster.cloned()), question.filter.nodes.clone());
            let filter = Filter { since, until, clusters, nodes, partitions: Vec::new(), ..filter.clone() };
            match question.resource {
                Resource::Gpu => filter.and(Condition::compare("gpu_share", Comparison::Greater, 0.0)),
                Resource::Cpu | Resource::Mem => filter,
            }
        };
        let (everyones, chosen) = (narrowed(&Filter::default()), narrowed(question.filter));
        let splits = [
            self.cluster.is_none().then(|| Key::Cluster.split()),
            question.needs_partitions().then(|| Key::Partition.split()),
            (!self.reserved_times.is_empty()).then(|| Split::Field("reservation".into())),
            Some(Split::Between(grid.cuts.iter().copied().map(Timestamp).collect())),
            question.is_by(Key::GpuType).then_some(Split::GpuType),
            (!self.sets.sets.is_empty())
                .then(|| Split::NodeSet(self.sets.sets.iter().map(|(_, list)| list.clone()).collect())),
        ];
        let grouping = Grouping {
            splits: splits.iter().flatten().cloned().collect(),
            hours: Hours::Usage,
            ..Grouping::default()
        };
        let groupings = Groupings::new(vec![grouping], question.zone);
        let mut add = |filter, counts_as| {
            let grouped = ledger.group(filter, &groupings)?;
            for group in grouped.groups.iter().flatten() {
                let mut labels = group.labels.iter();
                let labels =
                    splits.each_ref().map(|split| split.as_ref().and_then(|_| labels.next()?.as_ref()));
                self.add_group(grid, group, labels, counts_as);
            }
            Ok(grouped.gaps)
        };
        if everyones == chosen {
            return add(&everyones, [true; 2]);
        }
        add(&chosen, [false, true]).and_then(|_| add(&everyones, [true, false]))
    }

    fn add_group(
        &self,
        grid: &mut Grid,
        group: &Group,
        labels: [Option<&Text>; 6],
        [are_all, are_chosen]: [bool; 2],
    ) {
        let [other_cluster, partition, reservation, passed, gpu_type, set] = labels;
        let number = |label: Option<&Text>| label?.parse::<usize>().ok();
        let (question, set) = (grid.question, number(set).and_then(|set| self.sets.sets.get(set)));
        let Some(index) =
            number(passed).filter(|passed| (1..grid.cuts.len()).contains(passed)).map(|passed| passed - 1)
        else {
            return;
        };
        if other_cluster.is_some() || (question.nodes.is_some() && set.is_none()) {
            return;
        }
        let (stretch, held) = (grid.stretch(index), Use::of(&group.totals, question.resource));
        if held.allocated == 0.0 && !held.is_short {
            return;
        }
        let place = set.and_then(|(places, _)| as_of(places, stretch.start)).copied().unwrap_or_default();
        let mut partitions = place.partitions.to_vec();
        partitions.extend(partition.filter(|own| !place.partitions.contains(own)).cloned());
        let is_inside = |is_maintenance| {
            let times = reservation.and_then(|name| self.reserved_times.get(&(name.clone(), is_maintenance)));
            times.is_some_and(|times| times.meets(&stretch))
        };
        let inside = [is_inside(true), is_inside(false)];
        for pool in grid.pools_of(&partitions, gpu_type.or(place.gpu_type).or(self.sets.only_gpu_type)) {
            let is_own = match &pool {
                Pool::Row { partition: own, .. } if question.is_by(Key::Partition) => {
                    own.as_ref() == partition
                }
                _ => question.has_partition(partition),
            };
            let cell = &mut grid.cells(pool)[index];
            if are_all {
                cell.take(&held, inside);
            }
            if are_chosen && is_own {
                cell.own.add(&held);
            }
        }
    }
}
