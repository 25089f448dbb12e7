//! Shares runs out among sets of nodes. That makes far fewer pieces and groups than a split by node.

use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxHashMap;
use sledger_record::Text;

use super::{
    labels::Level,
    sums::{Piece, Pieces, Share},
};
use crate::{
    columns::cells::Cells,
    model::{
        grouping::{Grouping, Split},
        hosts,
    },
};

pub struct NodeSets {
    place_of: FxHashMap<Text, usize>,
    /// Of each set, once it has turned up.
    labels: Vec<Option<u32>>,
}

impl NodeSets {
    /// `None` unless the grouping is split by them.
    pub fn of(grouping: &Grouping) -> Result<Option<Self>> {
        let Some(Split::NodeSet(lists)) =
            grouping.splits.iter().find(|split| matches!(split, Split::NodeSet(_)))
        else {
            return Ok(None);
        };
        let mut place_of = FxHashMap::default();
        for (place, list) in lists.iter().enumerate() {
            hosts::each(list, |node| place_of.extend([(node.into(), place)]))?;
            anyhow::ensure!(place_of.len() <= hosts::MOST, hosts::BadHosts::TooMany);
        }
        Ok(Some(Self { place_of, labels: vec![None; lists.len()] }))
    }

    /// Nodes that are in no set, and runs without nodes, have no label.
    pub fn share_out(&mut self, lists: &Cells, pieces: &Pieces, level: &mut Level) -> Pieces {
        // Each list's labels with their numbers of nodes lie side by side, and are found by the list's code.
        let (mut members, mut of_list) = (vec![(0, 1.0)], vec![None; lists.texts.count()]);
        let mut cut = Pieces { each: Vec::with_capacity(pieces.each.len()), shares: Vec::new() };
        for piece in &pieces.each {
            let known = lists.number(piece.row).and_then(|code| of_list.get_mut(code as usize));
            let own = known.zip(lists.text(piece.row)).map_or(0..1, |(known, list)| {
                known.get_or_insert_with(|| self.count(list, level, &mut members)).clone()
            });
            let (own, share) = (&members[own], pieces.share(piece));
            let (all, mut before) = (own.iter().map(|(_, nodes)| nodes).sum::<f64>(), 0.0);
            for (index, &(label, nodes)) in own.iter().enumerate() {
                let (group, part) = (level.group(piece.group, label), [nodes, all]);
                match share {
                    None if own.len() == 1 => cut.each.push(Piece::whole(piece.row, group)),
                    _ => cut.push(
                        piece.row,
                        group,
                        share.unwrap_or(&Share::ALL).part(before, part, part, index == 0),
                    ),
                }
                before += nodes;
            }
        }
        cut
    }

    fn count(&mut self, list: &str, level: &mut Level, members: &mut Vec<(u32, f64)>) -> Range<usize> {
        let first = members.len();
        let counted = hosts::each(list, |node| {
            let label = self.place_of.get(node).map_or(0, |place| {
                *self.labels[*place].get_or_insert_with(|| level.label(Some(&place.to_string())))
            });
            match members[first..].iter_mut().find(|(own, _)| *own == label) {
                Some((_, nodes)) => *nodes += 1.0,
                None => members.push((label, 1.0)),
            }
        });
        if counted.is_ok() && members.len() > first { first..members.len() } else { 0..1 }
    }
}
