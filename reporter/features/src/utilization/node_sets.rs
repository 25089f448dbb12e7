//! Sorts nodes into sets that were alike at all times, so that runs can be grouped by set and not by node.

use std::collections::{BTreeMap, BTreeSet};

use sledger_model::key::Key;
use sledger_record::Text;

use super::{
    Calculation,
    nodes::{Nodes, Stay},
};

/// What a run's nodes tell that the run does not.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeTraits<'a> {
    pub partitions: &'a [Text],
    /// Where a node has one type. slurmdbd mostly keeps none with the job.
    pub gpu_type: Option<&'a Text>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeSet<'a> {
    /// Each from when it held.
    pub places: Vec<(i64, NodeTraits<'a>)>,
    /// Those that had its nodes, by their places in the history.
    pub reservations: Vec<usize>,
}

/// Without any, the nodes make no difference.
pub struct NodeSets<'a> {
    /// Each with the list of its nodes.
    pub sets: Vec<(NodeSet<'a>, Text)>,
    pub only_gpu_type: Option<&'a Text>,
}

impl<'a> NodeSets<'a> {
    pub fn of(nodes: &'a Nodes, calculation: &Calculation) -> Self {
        let are_alike = !calculation.needs_partitions() && !has_mixed_gpus(nodes, calculation);
        let names: Vec<&String> = match &calculation.nodes {
            Some(named) => named.iter().collect(),
            None => nodes.stays.keys().filter(|_| !are_alike).collect(),
        };
        Self::among(nodes, calculation, names.into_iter().map(|name| (name.as_str(), Vec::new())))
    }

    /// Of these nodes, each with its reservations.
    pub fn among<'n>(
        nodes: &'a Nodes,
        calculation: &Calculation,
        members: impl Iterator<Item = (&'n str, Vec<usize>)>,
    ) -> Self {
        let (has_partitions, are_mixed) =
            (calculation.needs_partitions(), has_mixed_gpus(nodes, calculation));
        let place = |stay: &'a Stay| NodeTraits {
            partitions: if has_partitions { stay.partitions } else { &[] },
            gpu_type: if let ([(kind, _)], true) = (&stay.amounts[..], are_mixed) {
                kind.as_ref()
            } else {
                None
            },
        };
        let mut sets = BTreeMap::<_, Vec<&str>>::new();
        for (name, reservations) in members {
            let mut places = Vec::from_iter(
                nodes.stays.get(name).into_iter().flatten().map(|stay| (stay.span.start, place(stay))),
            );
            places.dedup_by_key(|(_, place)| *place);
            places.iter_mut().take(1).for_each(|(from, _)| *from = i64::MIN);
            sets.entry(NodeSet { places, reservations }).or_default().push(name);
        }
        let types = gpu_types(nodes);
        Self {
            sets: sets.into_iter().map(|(set, names)| (set, names.join(",").into())).collect(),
            only_gpu_type: types.first().copied().flatten().filter(|_| types.len() == 1),
        }
    }

    pub fn changes(&self) -> impl Iterator<Item = i64> {
        self.sets.iter().flat_map(|(set, _)| &set.places).map(|(from, _)| *from)
    }
}

fn gpu_types<'a>(nodes: &'a Nodes) -> BTreeSet<Option<&'a Text>> {
    nodes.stays.values().flatten().flat_map(|stay| &stay.amounts).map(|(kind, _)| kind.as_ref()).collect()
}

fn has_mixed_gpus(nodes: &Nodes, calculation: &Calculation) -> bool {
    calculation.is_by(Key::GpuType) && gpu_types(nodes).len() > 1
}
