//! Use against capacity. docs/admin/utilization.md has the rules.

mod answered;
mod demand;
mod grid;
mod history;
mod hours;
pub mod html;
mod machine;
mod node_sets;
mod nodes;
mod overview;
mod question;
mod remarks;
mod reserved;
mod supply;
pub mod text;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_model::{
    calendar, hosts,
    inquiry::Inquiry,
    key::Key,
    machine::{LONGEST_GAP_S, Purgeable, Resource},
    query::Filter,
    spans::{Span, Spans},
    totals::Gaps,
};
use sledger_record::{Text, Timestamp};

use self::{
    demand::Demand,
    grid::{Grid, Pool},
    history::History,
    hours::Cell,
    node_sets::NodeSets,
    nodes::Nodes,
    reserved::Reserved,
};
pub use self::{hours::Hours, machine::Machine, overview::Overview, question::Question};
use crate::usage::caveats_of_gaps;

pub const KEYS: [Key; 7] =
    [Key::Cluster, Key::Partition, Key::GpuType, Key::Day, Key::Week, Key::Month, Key::Year];

/// Every run is cut at each. With more, a run counts as inside its reservation for all of a period that has it.
const MOST_CUTS_FOR_RESERVATIONS: usize = 4000;

#[derive(Debug, thiserror::Error)]
#[error(
    "utilisation is worked out from everyone's jobs, which only the site's admins may see; `sledger usage` totals yours"
)]
pub struct NotEveryonesJobs;

pub struct Calculation<'a> {
    keys: &'a [Key],
    resource: Resource,
    filter: &'a Filter,
    zone: &'a TimeZone,
    nodes: Option<BTreeSet<String>>,
    /// The key of a later calculation, which is to be spared reading the same runs.
    next_key: Option<Key>,
}

#[derive(Clone, Debug, Default)]
pub struct UtilizationRow {
    /// One for each key.
    pub labels: Vec<Option<Text>>,
    pub hours: Hours,
}

impl AsRef<Hours> for UtilizationRow {
    fn as_ref(&self) -> &Hours {
        &self.hours
    }
}

#[derive(Default)]
pub struct Utilization {
    /// In the order of their labels.
    pub rows: Vec<UtilizationRow>,
    pub total: Hours,
    pub window: Span,
    gaps: Gaps,
    /// By cluster.
    unknown: Vec<(Option<Text>, Spans)>,
    /// By cluster, the times whose capacity is known, and of which slurmdbd may have purged something.
    purged: Vec<(Option<Text>, Purgeable, Spans)>,
    /// Until when partitions are taken as they were first seen.
    assumed_until: Option<i64>,
    /// How many cloud nodes are in no capacity, since nothing has told their size.
    sizeless_nodes: u64,
    has_uncounted_gpus: bool,
    has_runs_without_nodes: bool,
}

impl<'a> Calculation<'a> {
    pub fn new(keys: &'a [Key], resource: Resource, filter: &'a Filter, zone: &'a TimeZone) -> Result<Self> {
        let nodes = (!filter.nodes.is_empty()).then(|| hosts::expand(&filter.nodes.join(","))).transpose()?;
        Ok(Self { keys, resource, filter, zone, nodes: nodes.map(BTreeSet::from_iter), next_key: None })
    }

    fn is_by(&self, key: Key) -> bool {
        self.keys.contains(&key)
    }

    fn needs_partitions(&self) -> bool {
        self.is_by(Key::Partition) || !self.filter.partitions.is_empty()
    }

    fn has_partition(&self, name: Option<&Text>) -> bool {
        let listed = &self.filter.partitions;
        listed.is_empty() || name.is_some_and(|name| listed.iter().any(|own| own.eq_ignore_ascii_case(name)))
    }

    fn has_node(&self, name: &str) -> bool {
        self.nodes.as_ref().is_none_or(|nodes| nodes.contains(name))
    }

    pub fn ask(&self, inquiry: Inquiry, now: Timestamp) -> Result<Utilization> {
        self.ask_of(inquiry, &Machine::read(inquiry, self.filter)?, now)
    }

    /// Of each resource that the cluster had, if its capacity is known for all of the filter's period.
    pub fn totals(
        inquiry: Inquiry,
        filter: &Filter,
        zone: &TimeZone,
        resources: [Resource; 2],
    ) -> Result<[Option<Hours>; 2]> {
        let machine = Machine::read(inquiry, filter)?;
        let total = |resource| {
            if machine.clusters.values().all(|history| history.rosters.is_empty()) {
                return anyhow::Ok(None);
            }
            let total = Calculation::new(&[], resource, filter, zone)?
                .ask_of(inquiry, &machine, Timestamp::now())?
                .total;
            Ok((total.unknown_s == 0 && total.capacity() > Some(0.0)).then_some(total))
        };
        Ok([total(resources[0])?, total(resources[1])?])
    }

    pub fn ask_of(&self, inquiry: Inquiry, machine: &Machine, now: Timestamp) -> Result<Utilization> {
        let mut answer = Utilization { window: window(self.filter, machine, now), ..Utilization::default() };
        let mut rows = BTreeMap::<_, Hours>::new();
        for (cluster, history) in
            machine.clusters.iter().filter(|_| !answer.window.is_empty()).collect::<Vec<_>>()
        {
            let further_cuts = self.with_periods(Vec::new(), self.next_key.as_slice(), &answer.window)?;
            let demand = Demand { inquiry, cluster: cluster.as_ref(), machine, further_cuts };
            for (labels, hours) in self.of_cluster(demand, history, &mut answer)? {
                let row = match labels {
                    Some(labels) => rows.entry(labels).or_default(),
                    None => &mut answer.total,
                };
                let unknown_s = row.unknown_s.max(hours.unknown_s);
                row.add(&hours);
                row.unknown_s = unknown_s;
            }
        }
        inquiry.caveats.extend(caveats_of_gaps(answer.gaps));
        answer.rows = rows.into_iter().map(|(labels, hours)| UtilizationRow { labels, hours }).collect();
        Ok(answer)
    }

    /// The total has no labels.
    fn of_cluster(
        &self,
        demand: Demand,
        history: &History,
        answer: &mut Utilization,
    ) -> Result<BTreeMap<Option<Vec<Option<Text>>>, Hours>> {
        let (window, cluster) = (answer.window.clone(), demand.cluster);
        let nodes = Nodes::of(history, self.resource, &window)?;
        let mut known = history.known();
        if self.needs_partitions() || self.nodes.is_some() {
            known = known.and(&nodes.with_strangers.gaps_in(&window));
        }
        let is_assumed =
            |look: &i64| self.needs_partitions() && known.meets(&(window.start..look - LONGEST_GAP_S));
        answer.assumed_until = answer.assumed_until.max(history.first_look().filter(is_assumed));
        answer.unknown.push((cluster.cloned(), known.gaps_in(&window)));

        let known_in_window = known.and(&Spans::from_iter([window.clone()]));
        let is_left_out = |(span, name): &&(Span, Text)| {
            known_in_window.meets(span) && !nodes.stays.contains_key(name.as_str())
        };
        answer.sizeless_nodes += history.hidden.iter().filter(is_left_out).count() as u64;
        let purged = Purgeable::ALL.map(|what| history.lost(what).and(&known_in_window));
        answer
            .purged
            .extend(Purgeable::ALL.map(|what| (cluster.cloned(), what, purged[what as usize].clone())));

        let (sets, without_controller) = (NodeSets::of(&nodes, self), history.controller_outages());
        let uncounted = history
            .rosters
            .iter()
            .filter(|(_, roster)| self.resource == Resource::Gpu && !roster.counts_gpus);
        let uncounted = Spans::from_iter(uncounted.map(|(span, _)| span.clone()));
        let reserved = history.reservations.iter().flat_map(|(span, ..)| [span.start, span.end]);
        let mut cuts = Vec::from_iter(BTreeSet::from_iter(reserved.filter(|cut| window.contains(cut))));
        if cuts.len() > MOST_CUTS_FOR_RESERVATIONS {
            cuts.clear();
        }
        cuts.extend(
            [&known, &without_controller, &uncounted]
                .into_iter()
                .chain(&purged)
                .flat_map(Spans::bounds)
                .chain(sets.changes()),
        );
        let mut grid = Grid {
            calculation: self,
            cuts: self.with_periods(cuts, self.keys, &window)?,
            pools: BTreeMap::new(),
        };
        supply::add(&mut grid, history, &nodes)?;
        answer.gaps.add(demand.add(&mut grid, &sets)?);
        Reserved { demand: &demand, history, nodes: &nodes }.take_off_jobs(&mut grid)?;
        if grid.pools.is_empty() && !known.meets(&window) {
            grid.pools_of(&self.filter.partitions, None).into_iter().for_each(|pool| _ = grid.cells(pool));
        }

        let mut rows = BTreeMap::<_, Hours>::new();
        for index in 0..grid.cuts.len() - 1 {
            let stretch = grid.stretch(index);
            let day = calendar::local(Timestamp(stretch.start), self.zone).date();
            let cells = || grid.pools.iter().map(|(pool, cells)| (pool, cells[index]));
            // GPUs of no known type were some type's.
            let is_unplaced = |(pool, cell): (&Pool, Cell)| {
                matches!(pool, Pool::Row { gpu_type: None, .. })
                    && cell.capacity == 0.0
                    && (cell.taken.allocated > 0.0 || cell.taken.is_short)
            };
            let has_unplaced = self.is_by(Key::GpuType) && cells().any(is_unplaced);
            for (pool, mut cell) in cells() {
                cell.taken.is_short |= has_unplaced && *pool != Pool::Total;
                if uncounted.meets(&stretch) && cell.capacity > 0.0 {
                    answer.has_uncounted_gpus = true;
                    cell.taken.is_short |= cell.taken.allocated == 0.0;
                    cell.own.is_short |= cell.taken.allocated == 0.0;
                }
                if without_controller.meets(&stretch) {
                    cell.withheld.down = cell.capacity;
                }
                let hours = match known.contains(stretch.start) {
                    true if cell.capacity == 0.0 && cell.taken.allocated == 0.0 => continue,
                    true if cell.capacity == 0.0 => {
                        answer.has_runs_without_nodes = true;
                        Hours { while_unknown: cell.own, ..Hours::default() }
                    }
                    true => Hours {
                        known: Some(cell.parts(|what| purged[what as usize].meets(&stretch))),
                        ..Hours::default()
                    },
                    false => Hours {
                        known: None,
                        while_unknown: cell.own,
                        unknown_s: stretch.end.abs_diff(stretch.start),
                    },
                };
                rows.entry(self.labels(cluster, pool, day)).or_default().add(&hours);
            }
        }
        Ok(rows)
    }

    /// The cuts inside the window, its ends, and the beginnings of the periods, in order.
    fn with_periods(&self, mut cuts: Vec<i64>, keys: &[Key], window: &Span) -> Result<Vec<i64>> {
        for period in keys.iter().filter_map(|key| key.period()) {
            let mut time = window.start;
            while time < window.end {
                time = period.around(Timestamp(time), self.zone)?.2.0.max(time + 1);
                cuts.push(time);
            }
        }
        cuts.retain(|cut| window.contains(cut));
        Ok(BTreeSet::from_iter(cuts.into_iter().chain([window.start, window.end])).into_iter().collect())
    }

    fn labels(
        &self,
        cluster: Option<&Text>,
        pool: &Pool,
        day: jiff::civil::Date,
    ) -> Option<Vec<Option<Text>>> {
        let Pool::Row { partition, gpu_type } = pool else { return None };
        let label = |key: &Key| match key {
            Key::Cluster => cluster.cloned(),
            Key::Partition => partition.clone(),
            Key::GpuType => gpu_type.clone(),
            _ => key.period().map(|period| period.label(day).into()),
        };
        Some(self.keys.iter().map(label).collect())
    }
}

/// What the filter leaves open is as the history, or else as the runs.
fn window(filter: &Filter, Machine { clusters, known, with_runs, .. }: &Machine, now: Timestamp) -> Span {
    let whole = known.clone().or(with_runs.clone()).unwrap_or(now.0..now.0);
    let mut until = filter.until.map_or(now.0, |until| until.0.min(now.0));
    if filter.until.is_none() && known.is_none() {
        until = until.min(whole.end);
    } else if until == now.0 {
        // Each cluster's last poll is always a moment ago, and that moment is not worth a word.
        let ends = clusters.values().filter_map(|history| history.known().extent()).map(|known| known.end);
        until = ends.chain([whole.end]).filter(|end| now.0 - end < LONGEST_GAP_S).fold(until, i64::min);
    }
    filter.since.map_or(whole.start, |since| since.0).max(0)..until
}
