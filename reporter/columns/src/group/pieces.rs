//! Puts runs into groups. A run that spans several periods, GPU types or nodes is cut into pieces.

use std::{mem, ops::Range};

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
        // All lists' members end to end, and where those of each are.
        let (mut all, mut cut) = (Vec::new(), Pieces::default());
        let (mut of_lists, mut of_measured) = (vec![0..0; lists.texts.count() + 1], FxHashMap::default());
        cut.each.reserve(pieces.each.len());
        for piece in &pieces.each {
            if all.len() > MEMBERS_REMEMBERED {
                all.clear();
                of_lists.fill(0..0);
                of_measured.clear();
            }
            let list = lists.number(piece.row).map_or(0, |list| list as usize + 1).min(of_lists.len() - 1);
            let own = match measured.and_then(|measured| measured.number(piece.row)) {
                Some(cpu) => of_measured.entry((list, cpu)).or_insert(0..0),
                None => &mut of_lists[list],
            };
            if Range::is_empty(own) {
                let (level, first) = (&mut self.levels[depth], all.len());
                let cpu = measured.and_then(|measured| measured.text(piece.row));
                match (lists.text(piece.row), split, &mut self.node_sets) {
                    (None, ..) => {}
                    (Some(mix), Split::GpuType, _) => all.extend(gpu_types(mix, level)),
                    (Some(list), Split::NodeSet(_), Some(sets)) => all.extend(node_sets(list, sets, level)),
                    (Some(list), ..) => add_nodes(&mut all, list, cpu, level),
                }
                all.extend((all.len() == first).then_some(Member::ALL));
                *own = first..all.len();
            }
            let members = &all[own.clone()];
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

fn gpu_types(mix: &str, level: &mut Level) -> impl Iterator<Item = Member> {
    let all: f64 = inner::read_shares(mix).map(|(count, _)| count).sum();
    let member = move |(count, kind): (f64, &str)| Member {
        label: level.label(Some(kind).filter(|kind| !kind.is_empty())),
        held: [count, all],
        used: [count, all],
    };
    inner::read_shares(mix).filter(move |_| all > 0.0).map(member)
}

fn node_sets(list: &str, sets: &mut NodeSets, level: &mut Level) -> impl Iterator<Item = Member> + use<> {
    let counts = sets.count(list, level).unwrap_or_default();
    let all = counts.iter().map(|(_, nodes)| nodes).sum();
    counts.into_iter().map(move |(label, nodes)| Member { label, held: [nodes, all], used: [nodes, all] })
}

/// Adds none if the list cannot be read.
fn add_nodes(members: &mut Vec<Member>, list: &str, measured: Option<&str>, level: &mut Level) {
    let measured: FxHashMap<&str, f64> =
        inner::read_shares(measured.unwrap_or_default()).map(|(cpu, node)| (node, cpu)).collect();
    let (all, first) = (measured.values().sum::<f64>(), members.len());
    let read = hosts::each(list, |name| {
        let used = [measured.get(name).copied().unwrap_or(0.0), all];
        members.push(Member { label: level.label(Some(name)), used, ..Member::ALL });
    });
    if read.is_err() {
        return members.truncate(first);
    }
    let own = &mut members[first..];
    // Steps may have run on nodes that a resize took away.
    let is_known = all > 0.0 && own.iter().map(|member| member.used[0]).sum::<f64>() == all;
    let held = [1.0, own.len() as f64];
    own.iter_mut()
        .for_each(|member| (member.held, member.used) = (held, if is_known { member.used } else { held }));
}
