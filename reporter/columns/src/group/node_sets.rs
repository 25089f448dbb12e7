//! Shares runs out among sets of nodes. That makes far fewer pieces and groups than a split by node.

use anyhow::Result;
use rustc_hash::FxHashMap;
use sledger_model::{
    grouping::{Grouping, Split},
    hosts,
};
use sledger_record::Text;

use super::labels::Level;

/// Of an entry in the map, besides its name.
const BYTES_A_NODE: usize = 80;

pub struct NodeSets {
    place_of: FxHashMap<Text, usize>,
    /// Of each set, once it has turned up.
    labels: Vec<Option<u32>>,
    /// For `count`: how many nodes have each label. All are zero between two calls.
    counts: Vec<u32>,
    pub bytes: usize,
}

impl NodeSets {
    /// `None` unless the grouping is split by them.
    pub fn of(grouping: &Grouping) -> Result<Option<Self>> {
        let Some(Split::NodeSet(lists)) =
            grouping.splits.iter().find(|split| matches!(split, Split::NodeSet(_)))
        else {
            return Ok(None);
        };
        let mut place_of = FxHashMap::<Text, _>::default();
        for (place, list) in lists.iter().enumerate() {
            hosts::each(list, |node| place_of.extend([(node.into(), place)]))?;
            anyhow::ensure!(place_of.len() <= hosts::MOST, hosts::BadHosts::TooMany);
        }
        let bytes = place_of.keys().map(|name| BYTES_A_NODE + name.len()).sum();
        Ok(Some(Self { place_of, labels: vec![None; lists.len()], counts: vec![0; lists.len() + 1], bytes }))
    }

    /// Each set's label, and how many of the list's nodes it has. Nodes that are in no set have the label of unknown.
    pub fn count(&mut self, list: &str, level: &mut Level) -> Option<Vec<(u32, f64)>> {
        let mut found = Vec::new();
        let counted = hosts::each(list, |node| {
            let label = self.place_of.get(node).map_or(0, |place| {
                *self.labels[*place].get_or_insert_with(|| level.label(Some(&place.to_string())))
            });
            found.extend((self.counts[label as usize] == 0).then_some((label, 0.0)));
            self.counts[label as usize] += 1;
        });
        found
            .iter_mut()
            .for_each(|(label, nodes)| *nodes = std::mem::take(&mut self.counts[*label as usize]).into());
        counted.ok().map(|()| found)
    }
}
