//! Totals of what was allocated and used, by any keys and over any periods, and beside those of the period before.

pub mod charts;
pub mod html;
pub mod question;
pub mod several_partitions;
pub mod text;
mod users;

use std::{
    cmp::{Ordering, Reverse},
    collections::BTreeMap,
};

use anyhow::{Context, Result};
use clap::ValueEnum;
use jiff::{ToSpan, civil::Time, tz::TimeZone};
use sledger_model::{
    answer::Caveat,
    books,
    books::HasBooks,
    calendar,
    distribution::Distribution,
    fields,
    grouping::{Group, Grouped, Grouping, Groupings, Hours, Method, roll_up},
    key::Key,
    money::Money,
    table::{Column, Value, human::count},
    totals::{Gaps, Totals},
};
use sledger_record::Timestamp;
use sledger_site::diagnostics::WrongUsage;

pub use self::{
    question::{Question, distinct},
    users::Users,
};

/// Answers groupings for the runs that were selected.
pub type Ask<'a> = &'a dyn Fn(&Groupings) -> Result<Grouped>;

#[derive(Clone, Default)]
pub struct UsageRow {
    pub group: Group,
    /// Of the period before, if that was asked for.
    pub before: Option<Totals>,
    /// If they were counted.
    pub users: Option<Users>,
    /// Whether no run fell into this row in this period, and in that before.
    is_absent: [bool; 2],
}

impl From<Group> for UsageRow {
    fn from(group: Group) -> Self {
        Self { group, ..Self::default() }
    }
}

impl AsRef<Totals> for UsageRow {
    fn as_ref(&self) -> &Totals {
        &self.group.totals
    }
}

#[derive(Clone, Default)]
pub struct Usage {
    pub keys: Vec<Key>,
    /// In the order of their keys.
    pub rows: Vec<UsageRow>,
    pub total: UsageRow,
    pub gaps: Gaps,
    /// How many rows there are besides `rows`.
    pub left_out: usize,
}

/// Waits cost time and memory, and those of the total as much again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Waits {
    None,
    OfRows,
    OfTotalToo,
}

/// How hours are to be split, and which figures are needed.
#[derive(Clone)]
pub struct Breakdown {
    pub keys: Vec<Key>,
    pub hours: Hours,
    pub waits: Waits,
}

impl Breakdown {
    /// The cheapest that has these columns.
    pub fn for_columns(keys: &[Key], columns: &[Column<UsageRow>], has_rates: bool) -> Self {
        let names = || columns.iter().map(|column| column.heading.name);
        let has_any =
            |of: Vec<Column<UsageRow>>| of.iter().any(|own| names().any(|name| name == own.heading.name));
        let hours = match () {
            _ if has_rates && has_any(UsageRow::book_columns(false)) => Hours::Books,
            _ if has_any(crate::waste::hours_columns()) => Hours::UsageAndWaste,
            _ if names().all(|name| name.ends_with("jobs") || name.starts_with("wait_")) => Hours::None,
            _ => Hours::Usage,
        };
        let waits = if has_any(UsageRow::wait_columns()) { Waits::OfRows } else { Waits::None };
        Self { keys: keys.into(), hours, waits }
    }

    fn groupings(&self) -> impl Iterator<Item = Grouping> {
        let grouping = |keys: &[Key], with_waits: bool| Grouping {
            splits: keys.iter().map(|key| key.split()).collect(),
            whole_at: None,
            hours: self.hours,
            measures: Vec::from_iter(with_waits.then(|| Method::Distribution.of("queued_s"))),
        };
        let total = self.asks_for_total().then(|| grouping(&[], self.waits == Waits::OfTotalToo));
        [grouping(&self.keys, self.waits != Waits::None)].into_iter().chain(total)
    }

    /// A run counts on each of its nodes, but once in the total.
    fn asks_for_total(&self) -> bool {
        self.waits == Waits::OfTotalToo || self.keys.contains(&Key::Node)
    }
}

pub fn caveats_of_gaps(gaps: Gaps) -> impl Iterator<Item = Caveat> {
    let left_out = [
        (gaps.without_elapsed, "the hours", "their Elapsed is unknown"),
        (gaps.without_cpus, "the CPU hours", "their AllocCPUS is unknown"),
        (gaps.implausible_cpu, "the CPU efficiency", "implausible, with more CPU time than was allocated"),
        (gaps.only_from_nodes, "the totals", "measured on nodes, but not yet reported by Slurm"),
    ];
    let caveat = |(runs, figures, cause)| {
        Caveat::Unknown(format!("{} left out of {figures}: {cause}", count(runs, "run")))
    };
    left_out.into_iter().filter(|(runs, ..)| *runs > 0).map(caveat)
}

impl Usage {
    /// From one pass over the runs.
    pub fn gather<const N: usize>(ask: Ask, each: [Breakdown; N], zone: &TimeZone) -> Result<[Self; N]> {
        let Grouped { groups, gaps, .. } =
            ask(&Groupings::new(each.iter().flat_map(Breakdown::groupings).collect(), zone).lumping_rates())?;
        let mut groups = groups.into_iter();
        Ok(each.map(|breakdown| {
            let rows = groups.next().unwrap_or_default();
            let total = if breakdown.asks_for_total() { groups.next() } else { Some(roll_up(&rows, &[])) };
            let total = total.into_iter().flatten().next().unwrap_or_default().into();
            Self {
                keys: breakdown.keys,
                rows: rows.into_iter().map(UsageRow::from).collect(),
                total,
                gaps,
                left_out: 0,
            }
        }))
    }

    pub fn of_groups(key: Key, groups: Vec<Group>) -> Self {
        let total = roll_up(&groups, &[]).pop().unwrap_or_default().into();
        Self {
            keys: vec![key],
            rows: groups.into_iter().map(UsageRow::from).collect(),
            total,
            ..Self::default()
        }
    }

    pub fn totals(&self) -> &Totals {
        self.total.as_ref()
    }

    pub fn set_beside(&mut self, before: Self) {
        let new = |row: UsageRow| {
            (
                row.group.labels.clone(),
                UsageRow { is_absent: [false, true], before: Some(Totals::default()), ..row },
            )
        };
        let mut rows = BTreeMap::from_iter(self.rows.drain(..).map(new));
        for UsageRow { group: Group { labels, totals, .. }, .. } in before.rows {
            let gone = || UsageRow {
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

    /// `needs_billing` is whether to speak of billing hours even if no run has any.
    pub fn caveats(&self, needs_billing: bool) -> Vec<Caveat> {
        let mut both_periods = self.totals().clone();
        self.total.before.iter().for_each(|before| both_periods.add_all(before));
        let is_lacking = |(index, _): &(usize, &Key)| {
            !self.rows.is_empty() && self.rows.iter().all(|row| row.group.labels[*index].is_none())
        };
        let lacking = self.keys.iter().enumerate().filter(is_lacking).map(|(_, key)| {
            let (name, column) = (key.heading().name, key.sacct_column());
            let article = if *key == Key::Hour { "an" } else { "a" };
            Caveat::Unknown(format!("no run has {article} {name}: that needs the column {column}"))
        });
        caveats_of_gaps(self.gaps)
            .chain(lacking)
            .chain(crate::books::caveats_of(&both_periods, needs_billing))
            .collect()
    }

    /// Keeps `limit` rows: the first by `order`, else the newest periods or the most CPU hours. Says which those are.
    pub fn rank(&mut self, order: Option<Sort>, limit: usize) -> &'static str {
        let period = self.keys.iter().position(|key| key.period().is_some());
        // None is negative, so their bits sort as they do.
        let hours = |row: &UsageRow| row.group.totals.cpu_hours().map_or(0, f64::to_bits);
        match (&order, period) {
            (Some(order), _) => self.rows.sort_by(|a, b| order.compare(a, b)),
            (None, Some(period)) => {
                self.rows.sort_by(|a, b| b.group.labels[period].cmp(&a.group.labels[period]))
            }
            (None, None) => self.rows.sort_by_cached_key(|row| Reverse(hours(row))),
        }
        self.rows.truncate(limit);
        if order.is_none() && period.is_none() && self.keys.iter().any(|key| key.is_a_scale()) {
            self.rows.sort_by(|a, b| a.group.labels.cmp(&b.group.labels));
        }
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
pub struct Sort {
    pub by: Result<Column<UsageRow>, usize>,
    pub descending: bool,
}

impl Sort {
    pub fn parse(field: &str, keys: &[Key], columns: &[Column<UsageRow>]) -> Result<Self, WrongUsage> {
        let (name, descending) = (field.trim_start_matches(['-', '+']), field.starts_with('-'));
        if let Some(key) = keys.iter().position(|key| key.heading().name.eq_ignore_ascii_case(name)) {
            return Ok(Self { by: Err(key), descending });
        }
        let is_comparing = |column: &Column<UsageRow>| column.heading.name == name;
        if name.contains(',') {
            return Err(WrongUsage("--sort takes one field".into()));
        } else if Key::from_str(name, true).is_ok() {
            return Err(WrongUsage(format!("--sort {name} needs --by {name}")));
        } else if !columns.iter().any(is_comparing)
            && [UsageRow::comparing_columns(), UsageRow::book_columns(true)].concat().iter().any(is_comparing)
        {
            return Err(WrongUsage(format!("--sort {name} needs --compare")));
        }
        match fields::select(columns, name).map_err(|error| WrongUsage(error.to_string()))?[..] {
            [column] => Ok(Self { by: Ok(column), descending }),
            _ => Err(WrongUsage("--sort takes one field".into())),
        }
    }

    fn known_first<T: PartialOrd>(&self, a: Option<T>, b: Option<T>) -> Ordering {
        let order = a.partial_cmp(&b).unwrap_or(Ordering::Equal);
        if self.descending || a.is_none() || b.is_none() { order.reverse() } else { order }
    }

    pub fn compare(&self, a: &UsageRow, b: &UsageRow) -> Ordering {
        match self.by {
            Ok(column) => self.known_first(column.of(a).number(), column.of(b).number()),
            Err(key) => self.known_first(a.group.labels[key].as_ref(), b.group.labels[key].as_ref()),
        }
    }
}

impl UsageRow {
    pub fn wait_columns() -> Vec<Column<Self>> {
        fn wait(row: &UsageRow, figure: fn(&Distribution) -> f64) -> Value<'static> {
            row.group.distribution(0).map_or(Value::Unknown, |waits| Value::Seconds(figure(&waits)))
        }
        let column = Column::<Self>::new;
        vec![
            column("wait_median_s", "WAIT", |row| wait(row, |waits| waits.median)),
            column("wait_p90_s", "WAIT 90%", |row| wait(row, |waits| waits.ninth_decile)),
        ]
    }

    /// The sum of its jobs' waits.
    pub fn wait_hours(&self) -> Option<f64> {
        self.group.distribution(0).map(|waits| (waits.mean * waits.count as f64).round() / 3600.0)
    }

    /// In `usage`, these come last.
    pub fn later_columns() -> Vec<Column<Self>> {
        let waited = Column::<Self>::new("wait_hours", "HOURS WAITED", |row| row.wait_hours().into());
        [Users::columns(), vec![waited]].concat()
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

fn before<T>(row: &UsageRow, figure: fn(&Totals) -> Option<T>) -> Option<T> {
    figure(row.before.as_ref()?)
}

fn change(row: &UsageRow, figure: fn(&Totals) -> Option<f64>) -> Value<'static> {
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
