//! Totals of what was allocated and used, by any keys and over any periods, and beside those of the period before.

pub mod charts;
pub mod rankings;
pub mod several_partitions;
pub mod text;

use std::{cmp::Ordering, collections::BTreeMap};

use anyhow::{Context, Result};
use jiff::{ToSpan, civil::Time, tz::TimeZone};
use sledger_model::{
    books::{self, Books, HasBooks},
    calendar,
    distribution::Distribution,
    grouping::{Group, Grouped, Grouping, Groupings, Hours, Method, roll_up},
    key::Key,
    money::Money,
    table::{Column, Value, human::count},
    totals::{Gaps, Totals},
};
use sledger_record::Timestamp;
use sledger_site::diagnostics::warn;

use crate::books::{billing_gap, energy_gaps, gpu_gap, unpriced};

/// Answers groupings for the runs that were selected.
pub type Ask<'a> = &'a dyn Fn(&Groupings) -> Result<Grouped>;

#[derive(Clone, Default)]
pub struct Row {
    pub group: Group,
    /// Of the period before, if that was asked for.
    pub before: Option<Totals>,
    /// Whether no run fell into this row in this period, and in that before.
    is_absent: [bool; 2],
}

impl From<Group> for Row {
    fn from(group: Group) -> Self {
        Self { group, ..Self::default() }
    }
}

impl AsRef<Totals> for Row {
    fn as_ref(&self) -> &Totals {
        &self.group.totals
    }
}

pub struct Usage {
    /// In the order of their keys.
    pub rows: Vec<Row>,
    pub total: Row,
    pub gaps: Gaps,
}

/// Waits cost time and memory, and those of the total as much again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Waits {
    None,
    OfRows,
    OfTotalToo,
}

impl Usage {
    pub fn gather(ask: Ask, keys: &[Key], (hours, waits): (Hours, Waits), zone: &TimeZone) -> Result<Self> {
        let grouping = |keys: &[Key], with_waits: bool| Grouping {
            splits: keys.iter().map(|key| key.split()).collect(),
            whole_at: None,
            hours,
            measures: Vec::from_iter(with_waits.then(|| Method::Distribution.of("queued_s"))),
        };
        // A run counts on each of its nodes, but once in the total.
        let total = (waits == Waits::OfTotalToo || keys.contains(&Key::Node))
            .then(|| grouping(&[], waits == Waits::OfTotalToo));
        let each = [grouping(keys, waits != Waits::None)].into_iter().chain(total).collect();
        let Grouped { mut groups, gaps, .. } = ask(&Groupings::new(each, zone))?;
        let rows = groups.remove(0);
        let total = groups.pop().unwrap_or_else(|| roll_up(&rows, &[])).pop().unwrap_or_default();
        Ok(Self { rows: rows.into_iter().map(Row::from).collect(), total: total.into(), gaps })
    }

    pub fn set_beside(&mut self, before: Self) {
        let new = |row: Row| {
            (
                row.group.labels.clone(),
                Row { is_absent: [false, true], before: Some(Totals::default()), ..row },
            )
        };
        let mut rows = BTreeMap::from_iter(self.rows.drain(..).map(new));
        for Row { group: Group { labels, totals, .. }, .. } in before.rows {
            let gone = || Row {
                is_absent: [true; 2],
                ..Group { labels: labels.clone(), ..Group::default() }.into()
            };
            let row = rows.entry(labels.clone()).or_insert_with(gone);
            (row.before, row.is_absent[1]) = (Some(totals), false);
        }
        self.rows.extend(rows.into_values());
        self.total.is_absent = [0, 1].map(|period| self.rows.iter().all(|row| row.is_absent[period]));
        self.total.before = Some(before.total.group.totals);
        self.gaps.add(before.gaps);
        // Where nothing ran, nothing was held. That is known only of the figures that the other period has.
        for row in self.rows.iter_mut().chain([&mut self.total]) {
            let (now, before) = (&mut row.group.totals, row.before.get_or_insert_default());
            match row.is_absent {
                [true, false] => *now = before.nothing_like_it(),
                [false, true] => *before = now.nothing_like_it(),
                _ => {}
            }
        }
    }

    pub fn warn_of_gaps(&self, keys: &[Key]) {
        let left_out = [
            (self.gaps.without_elapsed, "the hours", "their Elapsed is unknown"),
            (self.gaps.without_cpus, "the CPU hours", "their AllocCPUS is unknown"),
            (
                self.gaps.implausible_cpu,
                "the CPU efficiency",
                "implausible, with more CPU time than was allocated",
            ),
            (self.gaps.only_from_nodes, "the totals", "measured on nodes, but not yet reported by Slurm"),
        ];
        for (runs, figures, cause) in left_out.into_iter().filter(|(runs, ..)| *runs > 0) {
            warn(format_args!("{} left out of {figures}: {cause}", count(runs, "run")));
        }
        let mut both_periods = self.total.group.totals.clone();
        self.total.before.iter().for_each(|before| both_periods.add_all(before));
        gpu_gap(&both_periods).into_iter().for_each(warn);
        for (index, key) in keys.iter().enumerate() {
            if !self.rows.is_empty() && self.rows.iter().all(|row| row.group.labels[index].is_none()) {
                warn(format_args!(
                    "no run has a {}: that needs the column {}",
                    key.heading().name,
                    key.sacct_column()
                ));
            }
        }
    }

    /// `needs_billing` is whether to speak of billing hours even if no run has any.
    pub fn warn_of_books(&self, needs_billing: bool) {
        let mut all = Books::default();
        let periods = [Some(&self.total.group.totals), self.total.before.as_ref()];
        periods.into_iter().filter_map(|totals| totals?.books()).for_each(|books| all.add(books));
        let billing = billing_gap(&all).filter(|_| needs_billing || all.billing_hours().is_some());
        unpriced(&all).into_iter().chain(billing).chain(energy_gaps(&all)).for_each(warn);
    }

    /// Keeps `limit` rows: the first by `order`, else the newest periods or the most CPU hours. Says which those are.
    pub fn rank(&mut self, keys: &[Key], order: Option<Order>, limit: usize) -> &'static str {
        let period = keys.iter().position(|key| key.period().is_some());
        let hours = |row: &Row| row.group.totals.cpu_hours().unwrap_or(0.0);
        match (&order, period) {
            (Some(order), _) => self.rows.sort_by(|a, b| order.compare(a, b)),
            (None, Some(period)) => {
                self.rows.sort_by(|a, b| b.group.labels[period].cmp(&a.group.labels[period]))
            }
            (None, None) => self.rows.sort_by(|a, b| hours(b).total_cmp(&hours(a))),
        }
        self.rows.truncate(limit);
        match (order, period) {
            (Some(_), _) => "first",
            (None, None) => "largest",
            (None, Some(_)) => {
                self.rows.sort_by(|a, b| a.group.labels.cmp(&b.group.labels));
                "newest"
            }
        }
    }
}

/// By a key's place or by a figure. Unknown comes last.
#[derive(Clone, Copy)]
pub struct Order {
    pub by: Result<Column<Row>, usize>,
    pub descending: bool,
}

impl Order {
    fn compare(&self, a: &Row, b: &Row) -> Ordering {
        fn known_first<T: PartialOrd>(a: Option<T>, b: Option<T>, descending: bool) -> Ordering {
            let order = a.partial_cmp(&b).unwrap_or(Ordering::Equal);
            if descending || a.is_none() || b.is_none() { order.reverse() } else { order }
        }
        match self.by {
            Ok(column) => known_first(column.of(a).number(), column.of(b).number(), self.descending),
            Err(key) => {
                known_first(a.group.labels[key].as_ref(), b.group.labels[key].as_ref(), self.descending)
            }
        }
    }
}

impl Row {
    pub fn wait_columns() -> Vec<Column<Self>> {
        fn wait(row: &Row, figure: fn(&Distribution) -> f64) -> Value<'static> {
            row.group.distribution(0).map_or(Value::Unknown, |waits| Value::Seconds(figure(&waits)))
        }
        let column = Column::<Self>::new;
        vec![
            column("wait_median_s", "WAIT", |row| wait(row, |waits| waits.median)),
            column("wait_p90_s", "WAIT 90%", |row| wait(row, |waits| waits.ninth_decile)),
        ]
    }

    pub fn columns() -> Vec<Column<Self>> {
        let failed = Column::<Self>::new("failed_jobs", "FAILED", |row| row.group.totals.failed_jobs.into());
        [Totals::columns(), Self::wait_columns(), vec![failed]].concat()
    }

    /// Those that need `Hours::Books`. They come after all others.
    pub fn book_columns(compares: bool) -> Vec<Column<Self>> {
        fn kwh(totals: &Totals) -> Option<f64> {
            totals.books()?.energy.kwh()
        }
        let column = Column::<Self>::new;
        let comparing = [
            column("previous_billing_hours", "BEFORE", |row| before(row, Totals::billing_hours).into()),
            column("previous_cost", "BEFORE", |row| before(row, Totals::cost).into()),
            column("previous_energy_kwh", "BEFORE", |row| before(row, kwh).into()),
            column("cost_change", "CHANGE", |row| change(row, |totals| totals.cost().map(Money::units))),
        ];
        books::columns().into_iter().chain(comparing.into_iter().filter(|_| compares)).collect()
    }

    pub fn comparing_columns() -> Vec<Column<Self>> {
        let column = Column::<Self>::new;
        vec![
            column("previous_jobs", "BEFORE", |row| row.before.as_ref().map(|before| before.jobs).into()),
            column("previous_cpu_hours", "BEFORE", |row| before(row, Totals::cpu_hours).into()),
            column("previous_cpu_used_hours", "BEFORE", |row| before(row, Totals::cpu_used_hours).into()),
            column("previous_gpu_hours", "BEFORE", |row| before(row, Totals::gpu_hours).into()),
            column("previous_mem_gib_hours", "BEFORE", |row| before(row, Totals::memory_gib_hours).into()),
            column("previous_cpu_efficiency", "BEFORE", |row| {
                Value::fraction(before(row, Totals::cpu_efficiency))
            }),
            column("previous_mem_efficiency", "BEFORE", |row| {
                Value::fraction(before(row, Totals::memory_efficiency))
            }),
            column("cpu_hours_change", "CHANGE", |row| change(row, Totals::cpu_hours)),
            column("gpu_hours_change", "CHANGE", |row| change(row, Totals::gpu_hours)),
        ]
    }
}

fn before<T>(row: &Row, figure: fn(&Totals) -> Option<T>) -> Option<T> {
    figure(row.before.as_ref()?)
}

fn change(row: &Row, figure: fn(&Totals) -> Option<f64>) -> Value<'static> {
    let both = figure(&row.group.totals).zip(before(row, figure).filter(|before| *before > 0.0));
    Value::fraction(both.map(|(now, before)| (now - before) / before))
}

/// When the period before began: as many months or days earlier, where the period is of whole ones.
pub fn start_of_period_before(since: Timestamp, until: Timestamp, zone: &TimeZone) -> Result<Timestamp> {
    let [first, next] = [since, until].map(|time| calendar::local(time, zone));
    if first.time() != Time::midnight() || next.time() != Time::midnight() {
        return Ok(Timestamp(since.0.saturating_sub(until.0.saturating_sub(since.0))));
    }
    let length = match first.day() == 1 && next.day() == 1 {
        true => {
            (i32::from(next.year() - first.year()) * 12 + i32::from(next.month() - first.month())).months()
        }
        false => (next.duration_since(first).as_hours() / 24).days(),
    };
    let start = first.checked_sub(length).and_then(|start| zone.to_timestamp(start));
    Ok(Timestamp(start.context("the period before is outside the calendar")?.as_second()))
}
