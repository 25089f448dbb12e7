//! Totals of what was allocated and used, by any keys and over any periods.

use std::sync::Arc;

use anyhow::Result;
use jiff::{civil::Date, tz::TimeZone};
use rustc_hash::FxHashMap;
use sledger_record::{Association, Gpus, State, Text, Timestamp};

use super::totals::Totals;
use crate::model::{
    calendar::Period,
    key::Key,
    query::{Filter, Summable},
    run::Run,
    sums::{Gaps, Sums},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Group {
    /// An index into `Usage::labels`.
    association: usize,
    name: Option<Text>,
    state: Option<State>,
    gpu_type: Option<Text>,
    first_day: Option<Date>,
}

/// What is summed up for each group.
pub trait Tally: Copy + Default {
    /// Adds a part of a run's hours, from 0 to 1. Of all its parts, one is counted as the run.
    fn add_part(&mut self, run: &Run, part: f64, is_counted: bool);
}

/// A group's value for each key, and its sums.
pub type Row<T> = (Vec<Option<Text>>, T);

pub struct Usage<T = Totals> {
    keys: Vec<Key>,
    window: (Timestamp, Timestamp),
    zone: TimeZone,
    /// Each combination of the keys that an association gives.
    labels: FxHashMap<Vec<Option<Text>>, usize>,
    /// By address, which is quicker than by content. Holding the `Arc` keeps the address taken.
    label_of: FxHashMap<*const Association, (Arc<Association>, usize)>,
    /// The last stretch of time looked up; runs come in order, so the next one is mostly in it too.
    stretch: Option<(Date, Timestamp, Timestamp)>,
    groups: FxHashMap<Group, T>,
    pub total: T,
    pub gaps: Gaps,
}

impl<T: Tally> Usage<T> {
    pub fn new(keys: &[Key], filter: &Filter, zone: &TimeZone) -> Self {
        Self {
            keys: keys.to_vec(),
            window: (
                filter.since.unwrap_or(Timestamp(i64::MIN)),
                filter.until.unwrap_or(Timestamp(i64::MAX)),
            ),
            zone: zone.clone(),
            labels: FxHashMap::default(),
            label_of: FxHashMap::default(),
            stretch: None,
            groups: FxHashMap::default(),
            total: T::default(),
            gaps: Gaps::default(),
        }
    }

    pub fn add(&mut self, run: &Run) -> Result<()> {
        self.gaps.add(Gaps::of(run), 1);
        if !run.is_from_slurm() {
            return Ok(());
        }
        let (since, until) = self.window;
        let Some((start, end)) = run.credited_span() else {
            self.credit(run, None, 1.0, true);
            return Ok(());
        };
        let (mut from, to) = (start.max(since), end.min(until));
        while from <= to && from < until {
            let (first_day, stretch_end) = self.stretch_around(from)?;
            let ends_here = end < stretch_end.min(until);
            let held = to.min(stretch_end).0.abs_diff(from.0);
            let part = if start == end { 1.0 } else { held as f64 / end.0.abs_diff(start.0) as f64 };
            if ends_here || held > 0 {
                self.credit(run, first_day, part, ends_here);
            }
            from = stretch_end;
        }
        Ok(())
    }

    /// The first day and the end of the longest stretch around `time` that no period key divides.
    fn stretch_around(&mut self, time: Timestamp) -> Result<(Option<Date>, Timestamp)> {
        if !self.stretch.is_some_and(|(_, from, to)| (from..to).contains(&time)) {
            let periods = self.keys.iter().filter_map(|key| key.period());
            let bounds = periods.map(|period| period.around(time, &self.zone)).collect::<Result<Vec<_>>>()?;
            self.stretch = bounds.into_iter().reduce(|a, b| (a.0.max(b.0), a.1.max(b.1), a.2.min(b.2)));
        }
        Ok(self.stretch.map_or((None, Timestamp(i64::MAX)), |(day, _, to)| {
            (Some(day), to.max(Timestamp(time.0.saturating_add(1))))
        }))
    }

    fn credit(&mut self, run: &Run, first_day: Option<Date>, part: f64, ends_here: bool) {
        let group = Group {
            association: self.label(&run.association),
            name: run.request.name.as_ref().filter(|_| self.keys.contains(&Key::Name)).cloned(),
            state: run.state().filter(|_| self.keys.contains(&Key::State)),
            gpu_type: None,
            first_day,
        };
        self.total.add_part(run, part, ends_here);

        // A run with a mix of GPUs is shared out by their numbers, and counted under the first type.
        let by_type = run.gpus_by_type().filter(|gpus| !gpus.is_empty() && self.keys.contains(&Key::GpuType));
        let Some(by_type) = by_type else { return self.credit_group(group, run, part, ends_here) };
        let all = f64::from(run.gpus().unwrap_or(1));
        for (index, Gpus { count, kind }) in by_type.iter().enumerate() {
            let group = Group { gpu_type: kind.clone(), ..group.clone() };
            self.credit_group(group, run, part * f64::from(*count) / all, ends_here && index == 0);
        }
    }

    fn credit_group(&mut self, group: Group, run: &Run, part: f64, counted: bool) {
        self.groups.entry(group).or_default().add_part(run, part, counted);
    }

    fn label(&mut self, association: &Arc<Association>) -> usize {
        let (_, label) = self.label_of.entry(Arc::as_ptr(association)).or_insert_with(|| {
            let values = self.keys.iter().map(|key| key.of_association(association)).collect();
            let next = self.labels.len();
            (Arc::clone(association), *self.labels.entry(values).or_insert(next))
        });
        *label
    }

    /// One row a group, sorted by the keys' values.
    pub fn into_rows(self) -> Vec<Row<T>> {
        let labels: FxHashMap<usize, &Vec<Option<Text>>> =
            self.labels.iter().map(|(values, label)| (*label, values)).collect();
        let value = |group: &Group, index: usize, key: Key| match key {
            Key::Name => group.name.clone(),
            Key::State => group.state.map(|state| state.name().into()),
            Key::GpuType => group.gpu_type.clone(),
            _ => match key.period() {
                Some(period) => group.first_day.map(|day| period.label(day).into()),
                None => labels[&group.association][index].clone(),
            },
        };
        let values = |group: &Group| {
            self.keys.iter().enumerate().map(|(index, key)| value(group, index, *key)).collect()
        };
        let mut rows: Vec<Row<T>> =
            self.groups.into_iter().map(|(group, totals)| (values(&group), totals)).collect();
        rows.sort_by(|a, b| a.0.cmp(&b.0));
        rows
    }
}

impl Usage {
    /// How far runs may have been added up before they come here.
    pub fn summable(&self) -> Option<Summable> {
        let allows = |key: &Key| match key.period() {
            Some(Period::Month | Period::Year) => Some(Summable::ByMonth),
            Some(Period::Day | Period::Week) => None,
            None => (![Key::Name, Key::State, Key::GpuType].contains(key)).then_some(Summable::ByAssociation),
        };
        self.keys.iter().map(allows).min().flatten()
    }

    /// `month` is a moment in the month in which all these runs lie.
    pub fn add_sums(
        &mut self,
        association: &Arc<Association>,
        month: Option<Timestamp>,
        sums: &Sums,
    ) -> Result<()> {
        self.gaps.add(sums.gaps, 1);
        if let Ok(jobs @ 1..) = u64::try_from(sums.jobs) {
            let first_day = month.map(|time| self.stretch_around(time)).transpose()?.and_then(|(day, _)| day);
            let group = Group { association: self.label(association), first_day, ..Group::default() };
            for totals in [&mut self.total, self.groups.entry(group).or_default()] {
                totals.add_terms(jobs, sums.terms());
            }
        }
        Ok(())
    }
}
