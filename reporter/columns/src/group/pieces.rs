//! Puts runs into groups. A run that spans several periods, GPU types or nodes is cut into pieces.

use std::mem;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;
use sledger_model::{
    accounts::{ALWAYS, Span, Subtree},
    clock::Clock,
    fields::inner,
    grouping::{Grouping, NeedsByAccount, Split, TooManyGroups},
    hosts,
    query::Filter,
    totals::Traits,
};
use sledger_record::Text;

use super::{
    labels::Level,
    node_sets::NodeSets,
    periods::Periods,
    sums::{Inputs, Piece, Pieces, Share},
};
use crate::{
    catalog::ColumnId,
    chunk::Chunk,
    under::{NeededStretches, Stays},
};

/// Long and wide runs make many pieces, so they are added up once there are this many.
const PIECES_AT_ONCE: usize = 1 << 16;

/// Runs often have the same nodes, so a list's members are remembered, up to this many of all lists.
const MEMBERS_REMEMBERED: usize = 1 << 16;

/// Takes pieces, and the splitter that knows their groups.
type Sink<'a> = &'a mut dyn FnMut(&Pieces, &Splitter) -> Result<()>;

pub struct Splitter<'a> {
    grouping: &'a Grouping,
    /// The places of the splits, in the order in which they are made. All periods are one split.
    order: Vec<usize>,
    levels: Vec<Level>,
    periods: Periods<'a>,
    node_sets: Option<NodeSets>,
    window: Span,
    /// If accounts have entered or left it, the window is narrower for their runs.
    under: Option<Subtree>,
    most_groups: u64,
    pub needs: Option<&'a NeedsByAccount>,
}

impl<'a> Splitter<'a> {
    pub fn new(grouping: &'a Grouping, filter: &Filter, clock: &'a Clock, most_groups: u64) -> Result<Self> {
        let stage = |place: &usize| match grouping.splits[*place] {
            Split::Field(_) => 0,
            Split::Period(_) | Split::Between(_) | Split::Cycle(_) => 1,
            Split::GpuType => 2,
            Split::Node | Split::NodeSet(_) => 3,
        };
        let mut order = Vec::from_iter(0..grouping.splits.len());
        order.sort_by_key(stage);
        order.dedup_by(|a, b| stage(a) == 1 && stage(b) == 1);
        ensure!(
            order.windows(2).all(|pair| stage(&pair[0]) < stage(&pair[1]).max(1)),
            "a split is named twice"
        );
        let levels = (0..order.len()).map(|index| Level::new(index == 0)).collect();
        let periods = Periods::new(grouping, clock);
        let moments = grouping.splits.iter().filter(|split| matches!(split, Split::Between(_)));
        ensure!(moments.count() <= 1, "a split is named twice");
        let node_sets = NodeSets::of(grouping)?;
        Ok(Self {
            grouping,
            order,
            levels,
            periods,
            node_sets,
            window: filter.window().0.0..filter.window().1.0,
            under: filter.under.has_moves().then(|| filter.under.clone()),
            most_groups,
            needs: None,
        })
    }

    /// Only `windows` count, if they are given. They are parts of the filter's window, in order.
    pub fn split(
        &mut self,
        (chunk, inputs): (&Chunk, &Inputs),
        rows: &[u32],
        windows: Option<&[Span]>,
        sink: Sink,
    ) -> Result<()> {
        let own = [self.window.clone()];
        let windows = windows.unwrap_or(&own);
        let counts =
            |row: &&u32| self.grouping.whole_at.is_some() || inputs.traits(**row).has(Traits::FROM_SLURM);
        let mut each = Vec::with_capacity(rows.len());
        each.extend(rows.iter().filter(counts).map(|row| Piece::whole(*row, 0)));
        let mut depth = 0;
        while let Some(Split::Field(name)) = self.split_at(depth) {
            let column = ColumnId::named(name)?;
            let groups = each.iter_mut().map(|piece| (piece.row, &mut piece.group));
            self.levels[depth].split(chunk.cells(column)?, column.kind(), groups);
            depth += 1;
        }
        let pieces = Pieces { each, shares: Vec::new() };
        let has_periods = self.split_at(depth).is_some_and(Split::cuts_time);
        match &self.grouping.whole_at {
            Some(time) if has_periods => self.place_in_periods(chunk, pieces, (time, depth), sink),
            None if has_periods || self.under.is_some() || windows != [ALWAYS] => {
                self.cut_by_time(chunk, (&pieces, windows), (has_periods, depth), sink)
            }
            _ => self.share_out(chunk, pieces, depth, sink),
        }
    }

    fn split_at(&self, depth: usize) -> Option<&'a Split> {
        self.order.get(depth).map(|place| &self.grouping.splits[*place])
    }

    fn place_in_periods(
        &mut self,
        chunk: &Chunk,
        mut pieces: Pieces,
        (time, depth): (&str, usize),
        sink: Sink,
    ) -> Result<()> {
        let (times, level) = (chunk.cells(ColumnId::named(time)?)?, &mut self.levels[depth]);
        for piece in &mut pieces.each {
            let label = times.number(piece.row).map(|time| self.periods.around(time, level)).transpose()?;
            piece.group = level.group(piece.group, label.map_or(0, |(label, _)| label));
        }
        self.share_out(chunk, pieces, depth + 1, sink)
    }

    /// A run is counted in the period in which it ends, and not at all if that is after the window.
    fn cut_by_time(
        &mut self,
        chunk: &Chunk,
        (whole, windows): (&Pieces, &[Span]),
        (has_periods, depth): (bool, usize),
        sink: Sink,
    ) -> Result<()> {
        let [starts, ends] =
            [inner::CREDITED_FROM, inner::CREDITED_UNTIL].map(|name| chunk.cells(ColumnId::named(name)?));
        let under = self.under.clone();
        let mut stays = under.as_ref().map(|under| Stays::new(under, chunk)).transpose()?;
        let needed = self.needs.map(|all| NeededStretches::new(all, chunk)).transpose()?;
        let (starts, ends, next) = (starts?, ends?, depth + usize::from(has_periods));
        let mut cut = Pieces { each: Vec::with_capacity(whole.each.len()), shares: Vec::new() };
        for &Piece { row, group, .. } in &whole.each {
            let Some((start, end)) = starts.number(row).zip(ends.number(row)) else {
                cut.each.push(Piece::whole(
                    row,
                    if has_periods { self.levels[depth].group(group, 0) } else { group },
                ));
                continue;
            };
            let stays = stays.as_mut().map_or(&[ALWAYS][..], |stays| stays.of(row));
            let met = windows[windows.partition_point(|window| window.end <= start)..].iter();
            let met = met.take_while(|window| window.start <= end);
            for (window, stay) in met.flat_map(|window| stays.iter().map(move |stay| (window, stay))) {
                let (since, until) = (window.start.max(stay.start), window.end.min(stay.end));
                let (mut from, to) = (start.max(since), end.min(until));
                while from <= to && from < until {
                    let (mut group, mut period_end) = (group, i64::MAX);
                    if has_periods {
                        let joined = needed.as_ref().and_then(|needed| needed.around(row, from));
                        if let Some((unneeded, false)) = joined {
                            from = unneeded.end;
                            continue;
                        }
                        let first = joined.as_ref().map_or(from, |(stretch, _)| stretch.start);
                        let (label, end) = self.periods.around(first, &mut self.levels[depth])?;
                        let end = joined.map_or(end, |(stretch, _)| stretch.end);
                        (group, period_end) = (self.levels[depth].group(group, label), end);
                    }
                    match Share::of_time((start, end), (from, period_end.min(until))) {
                        None => cut.each.push(Piece::whole(row, group)),
                        Some(share) => cut.push(row, group, share),
                    }
                    if cut.each.len() >= PIECES_AT_ONCE {
                        self.share_out(chunk, mem::take(&mut cut), next, sink)?;
                    }
                    from = period_end;
                }
            }
        }
        self.share_out(chunk, cut, next, sink)
    }

    /// Makes the splits from `depth` on, which are by GPU type and by node.
    fn share_out(&mut self, chunk: &Chunk, pieces: Pieces, depth: usize, sink: Sink) -> Result<()> {
        let Some(split) = self.split_at(depth) else {
            ensure!(self.groups() as u64 <= self.most_groups, TooManyGroups);
            return sink(&pieces, self);
        };
        let cells = |name| chunk.cells(ColumnId::named(name)?);
        let is_by_node = *split == Split::Node;
        let lists = cells(if *split == Split::GpuType { inner::GPU_MIX } else { "node_list" })?;
        let measured = is_by_node.then(|| cells(inner::NODE_CPU)).transpose()?;
        let (mut members, mut remembered, mut cut) = (FxHashMap::default(), 0, Pieces::default());
        for piece in &pieces.each {
            if remembered > MEMBERS_REMEMBERED {
                (members, remembered) = Default::default();
            }
            let key = (lists.number(piece.row), measured.and_then(|measured| measured.number(piece.row)));
            let members: &Vec<Member> = members.entry(key).or_insert_with(|| {
                let level = &mut self.levels[depth];
                let found = lists.text(piece.row).and_then(|list| match (split, &mut self.node_sets) {
                    (Split::GpuType, _) => Some(gpu_types(list, level)),
                    (Split::NodeSet(_), Some(sets)) => node_sets(list, sets, level),
                    _ => nodes(list, measured?.text(piece.row), level),
                });
                let found = found.filter(|members| !members.is_empty()).unwrap_or_else(|| vec![Member::ALL]);
                remembered += found.len();
                found
            });
            let (share, mut before) = (pieces.share(piece), 0.0);
            for (index, member) in members.iter().enumerate() {
                let group = self.levels[depth].group(piece.group, member.label);
                match share {
                    None if members.len() == 1 => cut.each.push(Piece::whole(piece.row, group)),
                    _ => cut.push(
                        piece.row,
                        group,
                        share.unwrap_or(&Share::ALL).part(
                            before,
                            member.held,
                            member.used,
                            is_by_node || index == 0,
                        ),
                    ),
                }
                before += member.held[0];
            }
            if cut.each.len() >= PIECES_AT_ONCE {
                self.share_out(chunk, mem::take(&mut cut), depth + 1, sink)?;
            }
        }
        self.share_out(chunk, cut, depth + 1, sink)
    }

    /// How many there are by now.
    pub fn groups(&self) -> usize {
        self.levels.last().map_or(1, Level::count)
    }

    /// What it holds that does not grow with the number of groups.
    pub fn bytes(&self) -> usize {
        let of_sets = self.node_sets.as_ref().map_or(0, |sets| sets.bytes);
        self.levels.iter().map(Level::bytes).sum::<usize>() + self.periods.bytes() + of_sets
    }

    /// If the last split is by nodes, it: its parents are the groups that there would be without it.
    pub fn level_of_nodes(&self) -> Option<&Level> {
        self.grouping.split_by_nodes().and(self.levels.last())
    }

    /// In the order of the grouping's splits.
    pub fn labels_of(&self, mut group: u32) -> Vec<Option<Text>> {
        let (mut labels, mut stretch) = (vec![None; self.grouping.splits.len()], None);
        for (level, place) in self.levels.iter().zip(&self.order).rev() {
            (group, labels[*place]) = level.origin(group);
            if self.grouping.splits[*place].cuts_time() {
                stretch = labels[*place].clone();
            }
        }
        let mut words = stretch.iter().flat_map(|label| label.split(' '));
        let (first_day, passed) = (words.next(), words.next());
        for (label, split) in labels.iter_mut().zip(&self.grouping.splits) {
            match split {
                Split::Period(period) => {
                    *label = first_day.and_then(|day| Some(period.label(day.parse().ok()?).into()))
                }
                Split::Between(_) => *label = passed.map(Text::from),
                Split::Cycle(_) => *label = words.next().map(Text::from),
                _ => {}
            }
        }
        labels
    }
}

/// A GPU type, a node or a set of nodes of a run, with its part of what the run held, and of the CPU time that it used.
struct Member {
    label: u32,
    held: [f64; 2],
    used: [f64; 2],
}

impl Member {
    const ALL: Self = Self { label: 0, held: [1.0; 2], used: [1.0; 2] };
}

fn gpu_types(mix: &str, level: &mut Level) -> Vec<Member> {
    let all: f64 = inner::read_shares(mix).map(|(count, _)| count).sum();
    let member = |(count, kind): (f64, &str)| Member {
        label: level.label(Some(kind).filter(|kind| !kind.is_empty())),
        held: [count, all],
        used: [count, all],
    };
    inner::read_shares(mix).filter(|_| all > 0.0).map(member).collect()
}

fn node_sets(list: &str, sets: &mut NodeSets, level: &mut Level) -> Option<Vec<Member>> {
    let counts = sets.count(list, level)?;
    let all = counts.iter().map(|(_, nodes)| nodes).sum();
    Some(
        counts
            .into_iter()
            .map(|(label, nodes)| Member { label, held: [nodes, all], used: [nodes, all] })
            .collect(),
    )
}

fn nodes(list: &str, measured: Option<&str>, level: &mut Level) -> Option<Vec<Member>> {
    let names = hosts::expand(list).ok()?;
    let measured: FxHashMap<&str, f64> =
        inner::read_shares(measured.unwrap_or_default()).map(|(cpu, node)| (node, cpu)).collect();
    let cpu_of = |name: &String| measured.get(name.as_str()).copied().unwrap_or(0.0);
    let (all, held) = (measured.values().sum::<f64>(), [1.0, names.len() as f64]);
    // Steps may have run on nodes that a resize took away.
    let is_known = all > 0.0 && names.iter().map(cpu_of).sum::<f64>() == all;
    let member = |name: &String| Member {
        label: level.label(Some(name)),
        held,
        used: if is_known { [cpu_of(name), all] } else { held },
    };
    Some(names.iter().map(member).collect())
}
